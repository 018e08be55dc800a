"""Scorecards: optbinning's, and plain tables of points. The raw score of either is its points."""

from triad_server.frameworks.protocol import ModelFile, Trained, is_from

OBJECTS = "an optbinning Scorecard"
FILES = "a table of points, with the columns feature, bin and points"
FITS = ()


def read_object(model: object) -> Trained | None:
    if not (is_from(model, "optbinning") and hasattr(model, "binning_process")):
        return None
    from triad_server.frameworks.scorecards.fitted_card import TrainedScorecard

    return TrainedScorecard(model)


def read_file(file: ModelFile) -> Trained | None:
    from triad_server.frameworks.scorecards.table_file import read_points_table
    from triad_server.frameworks.scorecards.table_source import TrainedTable

    table = read_points_table(file)
    return None if table is None else TrainedTable(table)
