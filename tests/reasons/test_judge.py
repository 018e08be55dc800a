"""The judge of `make letters` finds the faults that are planted in letters written by hand."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.judge import Judge

# The score is the debt, so a cutoff of 994.5 declines the last five rows. `idle` does nothing.
X = pd.DataFrame({"debt": np.arange(1000.0), "idle": np.arange(1000.0)})


def test_each_planted_fault_is_counted():
    lines = [
        (995, "DEBT_HIGH", ["debt"]),
        (996, "DEBT_HIGH", ["debt"]),
        (996, "DEBT", ["debt"]),  # The same factor twice.
        (997, "IDLE_HIGH", ["idle"]),  # It is high, but changes nothing.
        (998, "DEBT_LOW", ["debt"]),  # It is high, and more debt does not help.
    ]
    reasons = pd.DataFrame(lines, columns=["row", "code", "features"]).assign(helps_alone=True)
    notices = pd.Series(["not_due"] * 995 + ["ready"] * 4 + ["hold"])
    findings = Judge(lambda frame: frame["debt"].to_numpy(), X, 994.5).findings(reasons, notices)
    assert findings._asdict() == pytest.approx(
        {
            "false_helps_alone": 2 / 5,
            "at_odds": 2 / 5,
            "held": 1 / 5,
            "helps_neither_way": 1 / 5,
            "approved_after_reset": 3 / 5,
        }
    )
