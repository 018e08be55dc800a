"""statsmodels: the results of fitting a Logit, a Probit or a binomial GLM."""

from triad_server.frameworks.protocol import ModelFile, Trained, is_from

OBJECTS = "the results of statsmodels' Logit, Probit or binomial GLM"
FILES = ""
FITS = ()


def read_object(model: object) -> Trained | None:
    if not is_from(model, "statsmodels"):
        return None
    from triad_server.frameworks.statsmodels.reading import from_object

    return from_object(model)


def read_file(file: ModelFile) -> Trained | None:
    return None
