"""The public way to say that a linear model, fitted by hand, combines other models' outputs."""

from collections.abc import Iterable
from typing import Literal

from triad_server.errors import InputError


class LinearStack:
    """Fitted models under a linear model that you fitted on their outputs, as in Platt scaling.

    Pass it to `fit_bagged`. The raw score and the probability are those of `final`.

    Parameters
    ----------
    models : list
        Fitted models that `fit_bagged` takes, of any libraries, in the order of `final`'s columns.
    final : object
        A fitted linear model, such as a `LogisticRegression`, with one column for each model.
    reads : {"probability", "raw_score"}
        What those columns held: `predict_proba(X)[:, 1]` (a regressor's prediction), or the score
        before the link, such as the log-odds. TRIAD cannot tell this from `final`, so compare a
        few probabilities with your own.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from triad_server import LinearStack, fit_bagged, fit_lgbm_gam, make_missingness
    >>> X, y = make_missingness(500)
    >>> model = fit_lgbm_gam(X, y, n_bags=2, n_rounds=10).booster
    >>> platt = LogisticRegression().fit(model.predict(X, raw_score=True)[:, None], y)
    >>> len(fit_bagged(LinearStack([model], platt, reads="raw_score"), X, y, n_bags=2).replicas)
    2
    """

    def __init__(
        self, models: Iterable[object], final: object, *, reads: Literal["probability", "raw_score"]
    ) -> None:
        if not isinstance(models, list | tuple) or not models:
            raise InputError("a LinearStack takes a list of one or more fitted models")
        if reads not in ("probability", "raw_score"):
            raise InputError('`reads` must be "probability" or "raw_score"')
        self.models, self.final, self.reads = list(models), final, reads

    def __repr__(self) -> str:
        kinds = ", ".join(type(model).__name__ for model in self.models)
        return f"LinearStack([{kinds}], {type(self.final).__name__}, reads={self.reads!r})"
