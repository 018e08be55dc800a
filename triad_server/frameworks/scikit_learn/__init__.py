"""scikit-learn's own estimators and wrappers. A Pipeline is read by the framework `pipelines`."""

from triad_server.errors import ModelError
from triad_server.frameworks.protocol import ModelFile, Trained

OBJECTS = (
    "scikit-learn's gradient boosting, forests, trees, and logistic and linear regressions; a "
    "search, a FrozenEstimator, a CalibratedClassifierCV, a soft vote or a linear stack around "
    "any of these models"
)
FILES = ""
FITS = ()


def read_object(model: object) -> Trained | None:
    # A subclass from elsewhere may score in any way, so only scikit-learn's own classes count.
    if type(model).__module__.partition(".")[0] != "sklearn":
        return None
    if (name := type(model).__name__) in ("SVC", "NuSVC", "SVR", "NuSVR"):
        raise ModelError(
            f"cannot explain a {name}: its kernel compares an applicant with training rows, "
            "which a bundle must not hold. Of the support vector machines, TRIAD takes LinearSVC"
        )
    from triad_server.frameworks.scikit_learn.reading import from_object
    from triad_server.frameworks.scikit_learn.wrappers import from_wrapper

    return from_object(model) or from_wrapper(model)


def read_file(file: ModelFile) -> Trained | None:
    return None
