"""The models for the battery of invariants. Each file here lists one framework's `CASES`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from pkgutil import iter_modules

from tests.support.portfolios import make_portfolio

X, BAD = make_portfolio(800)
COUNTS = BAD * 2 + X["late"]


@dataclass
class Case:
    """A fitted model, and what its own library makes of a frame.

    `inputs` turns a portfolio into what the model takes: it may drop or fill what the library
    cannot score. `contributions` gives row by feature; in exact mode the battery centres them.
    `probability` is that of the outcome that the score rises with. `tolerance` is for a library
    that works in float32.
    """

    model: object
    y: object
    mode: str
    raw_scores: Callable
    contributions: Callable | None = None
    probability: Callable | None = None
    inputs: Callable = lambda frame: frame
    adverse: str = "high"
    tolerance: float = 0.0
    fit_options: dict = field(default_factory=dict)


def all_cases():
    """By name, a function that fits the case."""
    modules = (import_module(f"{__name__}.{each.name}") for each in iter_modules(__path__))
    return {name: make for module in modules for name, make in module.CASES.items()}
