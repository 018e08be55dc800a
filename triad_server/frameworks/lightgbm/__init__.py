"""LightGBM: boosters, their scikit-learn wrappers, and their model text."""

from triad_server.frameworks.protocol import ModelFile, Trained, is_from

OBJECTS = "a LightGBM Booster or its scikit-learn wrapper"
FILES = "LightGBM's text, from save_model()"
FITS = ("gam", "boosted")


def read_object(model: object) -> Trained | None:
    if not is_from(model, "lightgbm"):
        return None
    from triad_server.frameworks.lightgbm.reading import from_object

    return from_object(model)


def read_file(file: ModelFile) -> Trained | None:
    if file.text[:80].partition("\n")[0].rstrip() != "tree":
        return None
    from triad_server.frameworks.lightgbm.reading import from_text

    return from_text(file.text)
