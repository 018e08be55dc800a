"""What --help shows."""

import pytest

from tests.support.processes import run_triad


@pytest.mark.parametrize(
    ("command", "switch"), [([], "--version"), (["explain"], "--channels"), (["fit"], "--help")]
)
def test_a_switch_is_not_shown_as_taking_a_value(command, switch):
    shown = run_triad(*command, "--help").stdout
    assert switch in shown
    assert "bool" not in shown.lower()
