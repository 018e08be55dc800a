"""scikit-learn Pipelines: preprocessing around a model that another framework reads.

`steps` says what each kind of step does to a column, and `tracing` follows every raw field through
the steps. That gives the values of a field at which a column can jump. `probing` then runs the
fitted steps on one value between each two jumps, to learn what the column holds there.
"""

from triad_server.frameworks.protocol import ModelFile, Trained, is_from

OBJECTS = "a scikit-learn Pipeline around any of these"
FILES = ""
FITS = ()


def read_object(model: object) -> Trained | None:
    if not (is_from(model, "sklearn") and hasattr(model, "named_steps")):
        return None
    from triad_server.frameworks.pipelines.reading import from_object

    return from_object(model)


def read_file(file: ModelFile) -> Trained | None:
    return None
