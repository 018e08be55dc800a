"""InterpretML's Explainable Boosting Machines, and their JSON exports."""

from triad_server.frameworks.protocol import ModelFile, Trained, is_from

OBJECTS = "an InterpretML EBM"
FILES = "an EBM's export, from to_json()"
FITS = ("ebm",)


def read_object(model: object) -> Trained | None:
    is_export = isinstance(model, dict) and "ebm" in model
    if not (is_export or (is_from(model, "interpret") and hasattr(model, "term_scores_"))):
        return None
    from triad_server.frameworks.ebm.reading import from_object

    return from_object(model)


def read_file(file: ModelFile) -> Trained | None:
    start = file.text[:4096].lstrip()
    if not (start.startswith("{") and '"ebm"' in start):
        return None
    from triad_server.frameworks.ebm.reading import from_text

    return from_text(file.text)
