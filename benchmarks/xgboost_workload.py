"""An XGBoost model and its replicas, as UBJSON files."""

from pathlib import Path

import xgboost

from benchmarks.answers import contributions_in
from benchmarks.workloads import REPLICAS, Workload
from triad_server import fit_bagged
from triad_server.model.arrays import Floats

DEPTH = 6


class XgboostWorkload(Workload):
    def _expected(self, n_rows: int) -> Floats:
        """TRIAD's own contributions, so that the peer is shown to do the same work."""
        result = self.explainer.explain(self.portfolio.features.head(n_rows))
        return contributions_in(result.channels)

    @property
    def _name(self) -> str:
        return f"{self.portfolio.name}-xgboost-{xgboost.__version__}-depth-{DEPTH}"

    def _save_models(self, folder: Path) -> None:
        X, y = self.portfolio.features, self.portfolio.defaulted
        model = xgboost.XGBClassifier(
            n_estimators=self.n_trees, max_depth=DEPTH, learning_rate=0.05, n_jobs=1
        )
        fitted = fit_bagged(model.fit(X, y), X, y, REPLICAS, progress=False)
        for number, booster in enumerate([fitted.booster, *fitted.replicas]):
            booster.save_model(folder / f"{number}.ubj")
