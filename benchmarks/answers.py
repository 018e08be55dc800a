"""What a Python caller reads from an explanation, and so what the benchmark times."""

import pandas as pd

from triad_server import TriadExplanation
from triad_server.model.arrays import Floats
from triad_server.reasons.rulebook import COMPILED


def frames_and_reasons(result: TriadExplanation) -> tuple[pd.DataFrame, ...]:
    return result.channels, result.scores, result.reasons()


def contributions_in(channels: pd.DataFrame) -> Floats:
    """Sum each feature's channels, as row by feature."""
    sums: Floats = channels[["I", "D", "M"]].sum(axis=1).to_numpy()
    return sums.reshape(channels["row"].nunique(), -1)


def warm_up() -> None:
    """Switch to the compiled reason rules, as a process does after some thousands of rows."""
    COMPILED.values_in_batches = 10**9
    COMPILED.rules.prepare()
