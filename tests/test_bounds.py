"""The versions that `.ci/versions lowest` tests are the lower bounds that users are promised."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[1]
LIBRARIES = ("catboost", "optbinning", "xgboost")


def versions(lines, operator):
    """Map each package to the versions that follow the operator in its requirement."""
    return {
        canonicalize_name(each.name): [
            Version(limit.version) for limit in each.specifier if limit.operator == operator
        ]
        for each in map(Requirement, lines)
    }


def test_the_lowest_lock_pins_every_lower_bound():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    libraries = [line for name in LIBRARIES for line in project["optional-dependencies"][name]]
    bounds = versions(project["dependencies"] + libraries, ">=")
    pins = versions((ROOT / "requirements" / "lowest.txt").read_text().splitlines(), "==")
    assert {name: pins.get(name) for name in bounds} == bounds, "run `make lock`"
