"""Several models of any frameworks that make one score, as a weighted sum.

This package reads a `WeightedAverage` and a `LinearStack`. The framework `scikit_learn` reads its
own votes, stacks and calibration folds into the same `EnsembleSource`.
"""

from triad_server.frameworks.ensembles.linear_stack import LinearStack
from triad_server.frameworks.ensembles.weighted_average import WeightedAverage
from triad_server.frameworks.protocol import ModelFile, Trained

OBJECTS = "a triad_server.WeightedAverage or LinearStack of any of these"
FILES = ""
FITS = ()


def read_object(model: object) -> Trained | None:
    if not isinstance(model, WeightedAverage | LinearStack):
        return None
    from triad_server.frameworks.ensembles.reading import TrainedAverage, read_members
    from triad_server.frameworks.ensembles.stacking import TrainedLinearStack

    numbered = {str(number): member for number, member in enumerate(model.models, start=1)}
    members = read_members(model, numbered)
    if isinstance(model, LinearStack):
        return TrainedLinearStack(model, members)
    return TrainedAverage(model, members, model.weights)


def read_file(file: ModelFile) -> Trained | None:
    return None
