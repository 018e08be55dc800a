"""scikit-learn's own estimators. A Pipeline is read by the framework `pipelines`."""

from triad_server.frameworks.protocol import ModelFile, Trained

OBJECTS = "scikit-learn's logistic and linear regressions"
FILES = ""
FITS = ()


def read_object(model: object) -> Trained | None:
    # A subclass from elsewhere may score in any way, so only scikit-learn's own classes count.
    if type(model).__module__.partition(".")[0] != "sklearn":
        return None
    from triad_server.frameworks.scikit_learn.reading import from_object

    return from_object(model)


def read_file(file: ModelFile) -> Trained | None:
    return None
