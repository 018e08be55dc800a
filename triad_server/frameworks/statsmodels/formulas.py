"""A model that was fitted from a formula, whose design is learnt as any preprocessing is."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
import patsy  # type: ignore[import-untyped]

from triad_server.errors import DataError, ModelError
from triad_server.frameworks.pipelines.learning.black_box import Steps
from triad_server.frameworks.pipelines.probed import ProbedSource, learn
from triad_server.frameworks.protocol import Source, Trained
from triad_server.frameworks.statsmodels.source import require_no_blanks
from triad_server.model.derivation import Derive


@dataclass(eq=False)
class TrainedFormula(Trained):
    """Fitted `results`. `regression` is the same model, read as one of its design's columns."""

    results: Any
    regression: Trained
    derive: Derive = field(default_factory=dict)

    def __post_init__(self) -> None:
        data, self.framework = self.results.model.data, self.regression.framework
        # Before 0.15, statsmodels had the second name.
        self._design = getattr(data, "model_spec", None) or data.design_info
        if not isinstance(self._design, patsy.DesignInfo):
            raise ModelError(
                "TRIAD reads the formulas of patsy, which is statsmodels' default engine. Give the "
                "design matrix as X, or fit the model with that engine"
            )
        terms = self._design.describe()
        named = (re.search(rf"(?<!\w){re.escape(str(name))}(?!\w)", terms) for name in data.frame)
        self.feature_names = [found[0] for found in named if found]
        self.known_categorical = [False] * len(self.feature_names)

    def deriving(self, derive: Derive) -> Trained:
        return replace(self, derive=derive)

    def tie(self, frame: pd.DataFrame, categorical: Collection[str]) -> Source:
        # A column may merely share its name with a function or a level in the formula.
        data = frame[[name for name in frame.columns if name in self.feature_names]]
        steps = Steps("the formula", self._design, self._design_matrix)
        try:
            study, model = learn(steps, data, self.regression, self.derive)
        except DataError:
            require_no_blanks(data)
            raise
        return ProbedSource(self.results, study, model)

    def _design_matrix(self, frame: pd.DataFrame) -> Any:
        """Make the design's columns. A blank stays NaN, where patsy would drop its row."""
        keep_blanks = patsy.NAAction(NA_types=[])
        return patsy.dmatrix(self._design, frame, NA_action=keep_blanks, return_type="dataframe")
