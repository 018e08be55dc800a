"""The explainer: a prepared model, for use from Python."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import pandas as pd
from numpy.typing import ArrayLike

from triad_server import notices
from triad_server.api.arguments import checked
from triad_server.api.caller_decisions import codes_by_row, flags_by_row
from triad_server.api.changes import AskedLevers, changes_frame
from triad_server.api.explanation import TriadExplanation
from triad_server.api.row_errors import raise_first
from triad_server.build.applicants import ApplicantData, applicant_data
from triad_server.build.fitted import FittedModel, tie_replicas, tie_to_data
from triad_server.build.own_types import require_reading_alike
from triad_server.build.preparation import Preparation, prepare
from triad_server.build.rewording import revised, with_policy
from triad_server.bundle import file as bundle_file
from triad_server.data.frames import Data, as_frame, encode_features, feature_columns
from triad_server.engine.cutoff_summary import cutoff_summary
from triad_server.engine.deciding import decide
from triad_server.engine.fields import Digests
from triad_server.engine.prepared import PreparedModel
from triad_server.engine.provenance import Provenance
from triad_server.engine.score_range import possible_range, training_range
from triad_server.errors import CatalogError, InputError
from triad_server.frameworks.registry import read_model
from triad_server.lazy import lazy
from triad_server.method.attribution import Mode
from triad_server.method.exact import ExactAttribution
from triad_server.method.shrinkage import Tau2Method
from triad_server.model.terms import TermData
from triad_server.reasons.catalog import Catalog
from triad_server.reasons.catalog_file import read_catalog
from triad_server.reasons.policy import Adverse, BaselineName
from triad_server.reasons.scales import PolicyChanges

if TYPE_CHECKING:
    from triad_server.report.comparison.result import Comparison
    from triad_server.report.validation import Report

CatalogLike = Catalog | str | PathLike[str]


class TriadExplainer:
    """Splits a model's scores into Information, Density and Missingness, and ranks reasons.

    It is safe to share between threads, and it pickles as its bundle.

    Parameters
    ----------
    model : FittedModel, object or path
        The result of `fit_lgbm_gam` or `fit_bagged`. A model that brings its own variance, or
        that comes with `replicas`, may be given as it is.
    X : DataFrame or 2-D array
        The model's training rows.
    adverse : {"high", "low"}, optional
        The bad end of the raw score. Channels work without it; reasons and `save` do not. A
        classifier's score rises with `classes_[1]`, which for "Bad" and "Good" is "Good". A
        scorecard's raw score is its points, of which few are usually bad: "low".
    replicas : list, optional
        Two or more models of the same kind, trained elsewhere on bootstrap resamples.
    sample_weight : array-like, optional
        A weight for each row of `X`. By default, those of the fit.
    impute : dict, optional
        By feature, the value that the model was given in place of a missing one. By default, what
        `fit_bagged` was told.
    scores : array-like, optional
        Your own production raw score for each row of `X`. Every one must match the model's.
    keep : list of str, optional
        Features to accept although they look like identifiers, phone numbers, dates of birth or
        postcodes. The bundle then holds their extremes or levels.
    applicants : DataFrame or path, optional
        Recent applicants, declined ones too, with no need of outcomes. They take the place of the
        training rows in the baselines and in drift. The channels stay the same.
    applicants_weight : str, optional
        Their column of sample weights.
    catalog : path, optional
        A TOML file of the lender's codes and wording. Without one, the wording is a placeholder.
    cutoff : float, optional
        The raw score past which an applicant is declined. A score equal to it is approved.
    cutoff_probability, cutoff_points : float, optional
        The same, as a probability of the adverse outcome, or as points.
    baseline : {"all", "cutoff"}, optional
        Whom an applicant is compared with: all of `applicants`, or else of `X`, or those of them
        just approved. By default the latter, if there is a cutoff.
    points : (float, float, float), optional
        A points scale: the base score, the odds of good to adverse there, and the points that
        double those odds.
    mode : {"exact", "approximate"}, optional
        By default exact where the model is additive, and otherwise approximate (TreeSHAP).
    tau2 : {"mom", "mle"}, default "mom"
        How each term's signal variance is estimated. "mle" is steadier with many levels.
    decay : float, default 1
        How fast support fades outside the training range, in exact mode.
    pair_split : {"half"}
        The features of a term share its channels equally. The method defines no other way.
    max_reasons : int, default 4
        The most reasons for one applicant, apart from one for inquiries.
    min_gap : float, default 0.01
        The smallest gap, on the raw score's scale, that makes a reason. Where that is points or a
        probability, the default is 0.01 standard deviations of the training rows' scores.
    min_share : float, default 0.05
        A reason's smallest share of the applicant's summed positive gaps.
    seed : int, default 0
        For the rows on which approximate mode estimates tau2, where there are over 20,000.

    Examples
    --------
    >>> from triad_server import TriadExplainer, fit_lgbm_gam, make_missingness
    >>> X, y = make_missingness(2000, missing_effect=1.0)
    >>> explainer = TriadExplainer(fit_lgbm_gam(X, y), X, adverse="high", cutoff_probability=0.4)
    >>> letters = explainer.explain(X.head(5)).reasons()
    """

    @checked
    def __init__(
        self,
        model: object,
        X: Data,
        *,
        adverse: Adverse | None = None,
        replicas: Sequence[object] | None = None,
        sample_weight: ArrayLike | None = None,
        impute: Mapping[str, object] | None = None,
        scores: ArrayLike | None = None,
        keep: Collection[str] = (),
        applicants: Data | str | PathLike[str] | None = None,
        applicants_weight: str | None = None,
        catalog: CatalogLike | None = None,
        cutoff: float | None = None,
        cutoff_probability: float | None = None,
        cutoff_points: float | None = None,
        baseline: BaselineName | None = None,
        points: tuple[float, float, float] | None = None,
        mode: Mode | None = None,
        tau2: Tau2Method = Preparation.tau2_method,
        decay: float = Preparation.decay,
        pair_split: Literal["half"] = "half",
        max_reasons: int | None = None,
        min_gap: float | None = None,
        min_share: float | None = None,
        seed: int = Preparation.seed,
    ) -> None:
        policy = PolicyChanges(
            cutoff, cutoff_probability, cutoff_points, baseline, points,
            max_reasons, min_gap, min_share,
        )  # fmt: skip
        wording = None if catalog is None else _catalog(catalog)
        population = _applicants(applicants, applicants_weight)
        settings = Preparation(adverse, policy, wording, mode, tau2, decay, seed, (), population)
        if isinstance(model, FittedModel):
            fitted, frame = model, as_frame(X, model.schema.field_names)
        else:
            trained = read_model(model)
            frame = as_frame(X, trained.feature_names)
            fitted = tie_to_data(trained, frame, impute=impute)
            require_reading_alike(fitted, X, frame)
        if impute is not None and fitted.impute and dict(impute) != fitted.impute:
            raise InputError("`impute` is not what fit_bagged was given; give it once")
        inputs = {fitted.schema.names[at] for at in fitted.schema.inputs}
        if not fitted.impute and inputs.intersection(impute or ()):
            raise InputError("give `impute` to fit_bagged, since `derive` reads an imputed field")
        fitted = replace(fitted, impute=impute or fitted.impute, keep=[*fitted.keep, *keep])
        if replicas is not None:
            sources = tie_replicas(fitted, list(map(read_model, replicas)), frame)
            fitted = replace(fitted, replica_sources=sources, seed=None)
        self._model = _with_cutoff_noted(prepare(fitted, frame, sample_weight, settings, scores))

    @classmethod
    @checked
    def load(cls, path: str | PathLike[str]) -> Self:
        """Open a bundle. It is verified, and its check rows are replayed.

        Parameters
        ----------
        path : str or path
            A file from `save`, `triad fit` or `triad pack`, of this or any earlier release.
        """
        return cls._of_bundle(bundle_file.load(Path(path)))

    @checked
    def save(self, path: str | PathLike[str]) -> None:
        """Write the bundle that `triad serve` loads, whole or not at all.

        Parameters
        ----------
        path : str or path
            The file. The server names the model by its stem, and watches folders for `*.triad`.
        """
        self._bundle.save(Path(path))

    @checked
    def explain(
        self,
        X: Data,
        *,
        cutoff: float | None = None,
        policy_codes: Iterable[Iterable[str]] | None = None,
        expected_declined: Iterable[bool] | None = None,
    ) -> TriadExplanation:
        """Explain some applicants. It fails at the first row that cannot be scored.

        Parameters
        ----------
        X : DataFrame or 2-D array
            A frame's columns are matched by name, and others are ignored. An array has the model's
            features in order, and holds levels themselves, not their positions.
        cutoff : float, optional
            A raw score that takes the place of the explainer's cutoff, as for one pricing tier.
        policy_codes : list of lists of str, optional
            For each row, your policy rules that fired, from the catalog's `policy_codes`. They
            decline the applicant, and come first among the reasons.
        expected_declined : list of bool, optional
            For each row, the decision that you made. It is an error if the cutoff and the rules
            give another. Without a cutoff, it is the decision.

        Returns
        -------
        TriadExplanation
        """
        # A copy, so that a waterfall shows the values that were scored even if `X` changes later.
        given = feature_columns(X, self._model.encoders).copy()
        rows = encode_features(given, self._model.encoders)
        decisions = decide(
            self._model,
            rows,
            cutoff=cutoff,
            policy_codes=codes_by_row(policy_codes, len(rows)),
            expected_declined=flags_by_row(expected_declined, len(rows)),
        )
        raise_first(decisions.errors, len(rows))
        return TriadExplanation(decisions, given, self._digests)

    @checked
    def what_would_change(
        self,
        X: Data,
        levers: AskedLevers | None = None,
        *,
        cutoff: float | None = None,
        policy_codes: Iterable[Iterable[str]] | None = None,
    ) -> pd.DataFrame:
        """Find the least changes to the catalog's levers that would get each decline approved.

        Parameters
        ----------
        X, cutoff, policy_codes
            As for `explain`.
        levers : list or dict, optional
            The only levers to change: their names, or a dict like the catalog's table, such as
            ``{"LOAN": {"least": 5000}}``. It may narrow the catalog's levers, and never add one.

        Returns
        -------
        pandas.DataFrame
            A line for each change, and one line for a row that has no plan:

            - ``row``, ``plan``: which applicant, and which plan, from 1. Any one plan is enough.
            - ``field``, ``value``, ``current``: what to change, to what, and from what.
            - ``low``, ``high``, ``levels``: what else would do, if the other changes keep `value`.
            - ``status``: "proved_least" or "valid", with plans; "none_within_three",
              "limit_reached", "already_approved", "declined_by_policy", "no_levers", "no_cutoff",
              "misspelt_level".
            - ``approved_share``, ``intervals``: for a missing value that is to be supplied, the
              share of training values that would be approved, and where those lie.
            - ``raw_score``, ``plan_raw_score``: before and after; also `probability` and `points`.
            - ``shift``, ``text``: the training percentiles that the plan moves; it as a sentence.

        Examples
        --------
        >>> from pathlib import Path
        >>> from triad_server import TriadExplainer, fit_lgbm_gam, make_missingness
        >>> X, y = make_missingness(2000)
        >>> _ = Path("catalog.toml").write_text('''
        ... either_way = true
        ... codes = { DEBT = "Amount owed", NO_DEBT = "No balances on file" }
        ... features.x1 = { code = "DEBT", missing_code = "NO_DEBT" }
        ... levers.x1 = "down"
        ... ''')
        >>> model = fit_lgbm_gam(X[["x1"]], y, n_bags=2)
        >>> explainer = TriadExplainer(model, X, adverse="high", cutoff=0, catalog="catalog.toml")
        >>> explainer.what_would_change([[2.5], [-1.0]])["status"].tolist()
        ['proved_least', 'already_approved']
        """
        return changes_frame(self._model, X, levers, cutoff, policy_codes)

    def report(
        self,
        data: Data | str | PathLike[str],
        *,
        target: str | None = None,
        adverse: Any = None,
        group: str | None = None,
        age: str | None = None,
        as_of: date | str | None = None,
        weight: str | None = None,
        cutoff: float | None = None,
        sample: int = 10_000,
        seed: int = 0,
    ) -> "Report":
        """Make the validation report of `triad report`: letters, fair lending, outcomes and drift.

        Parameters
        ----------
        data : DataFrame or path
            Applicants, best held out of the fit. Rows that cannot be scored are counted and left
            out. A file is read in chunks.
        target : str, optional
            The column of outcomes, which has two values. Rows without one are still explained.
        adverse : optional
            The target's bad value, such as 1 or "Charged Off".
        group : str, optional
            A column of groups to compare, such as sex or race. It need not be a feature.
        age : str, optional
            A column of ages, or of years or dates of birth, for Regulation B's rule on applicants
            of 62 and over.
        as_of : date or str, optional
            The day on which to take ages from birth dates. Today by default.
        weight : str, optional
            A column of sample weights, for every rate, share and mean.
        cutoff : float, optional
            The raw score past which you decline, if the explainer has none.
        sample : int, default 10,000
            The most rows to hold for the costly measurements.
        seed : int, default 0
            The same seed gives the same report.

        Returns
        -------
        Report
            It has `html`, `findings` and `figures`, and `save` writes the page or the JSON.

        Examples
        --------
        >>> from triad_server import TriadExplainer, fit_lgbm_gam, make_missingness
        >>> X, y = make_missingness(2000, missing_effect=1.0)
        >>> explainer = TriadExplainer(fit_lgbm_gam(X[:1000], y[:1000]), X[:1000], adverse="high")
        >>> report = explainer.report(X.assign(bad=y)[1000:], target="bad", adverse=1)
        >>> report.figures["outcomes"]["auc"]["low"] > 0.5
        True
        """
        # The page's libraries are slow to load, and most programs never need them.
        from triad_server.api.reports import report_on

        options: dict[str, Any] = {"sample": sample, "seed": seed, "weight": weight, "as_of": as_of}
        return report_on(self._bundle, data, target, adverse, group, age, cutoff, **options)

    def compare(
        self,
        new: "TriadExplainer",
        data: Data | str | PathLike[str],
        *,
        target: str | None = None,
        adverse: Any = None,
        weight: str | None = None,
    ) -> "Comparison":
        """Find whose decision and letter change if `new` replaces this explainer.

        Parameters
        ----------
        new : TriadExplainer
            It may be of another library, with other features and another scale.
        data : DataFrame or path
            Applicants, with the features of both. Rows that either cannot score are counted.
        target : str, optional
            The column of outcomes, for the bad rates of those who swap.
        adverse : optional
            The target's bad value, such as 1 or "Charged Off".
        weight : str, optional
            A column of sample weights, for every rate, share and mean.

        Returns
        -------
        Comparison
            It has `html`, `summary` and `figures`, and `save` writes the page or the JSON.

        Examples
        --------
        >>> from triad_server import TriadExplainer, fit_lgbm_gam, make_missingness
        >>> X, y = make_missingness(2000)
        >>> old = TriadExplainer(fit_lgbm_gam(X, y, n_bags=2), X, adverse="high", cutoff=-0.5)
        >>> new = old.with_policy(cutoff=0)
        >>> change = old.compare(new, X.assign(bad=y), target="bad", adverse=1)
        >>> change.figures["decisions"]["newly_declined"]["rows"]
        0
        """
        from triad_server.api.reports import comparison_of

        if not isinstance(new, TriadExplainer):
            raise InputError("`new` must be a TriadExplainer; TriadExplainer.load opens a bundle")
        return comparison_of(self._bundle, new._bundle, data, target, adverse, weight)

    @checked
    def with_catalog(
        self,
        catalog: CatalogLike,
        X: Data | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        applicants: Data | str | PathLike[str] | None = None,
        applicants_weight: str | None = None,
    ) -> Self:
        """Return the same model with other codes or wording, without a refit.

        Parameters
        ----------
        catalog : str or path
            The new catalog's TOML file.
        X : DataFrame or 2-D array, optional
            The training rows, needed when the special values change. Any others are refused.
        sample_weight : array-like, optional
            Their weights, if they had any.
        applicants, applicants_weight : optional
            As for the class. Needed when the special values change, if the explainer has any.
        """
        frame = None if X is None else as_frame(X, self.feature_names)
        population = _applicants(applicants, applicants_weight)
        new = revised(self._model, _catalog(catalog), frame, sample_weight, population)
        return self._of_model(new)

    @checked
    def upgraded(
        self,
        X: Data | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        catalog: CatalogLike | None = None,
        applicants: Data | str | PathLike[str] | None = None,
        applicants_weight: str | None = None,
    ) -> Self:
        """Return an older bundle's model with today's reason rules, as `triad upgrade` does.

        Parameters
        ----------
        X : DataFrame or 2-D array, optional
            The training rows. The oldest bundles need them, and the others gain by them.
        sample_weight : array-like, optional
            Their weights, if they had any.
        catalog, applicants, applicants_weight : optional
            As for the class. What is not given stays as it is.
        """
        frame = None if X is None else as_frame(X, self.feature_names)
        wording = None if catalog is None else _catalog(catalog)
        population = _applicants(applicants, applicants_weight)
        new = revised(self._model, wording, frame, sample_weight, population, upgrades=True)
        return self._of_model(new)

    @checked
    def with_policy(
        self,
        *,
        cutoff: float | None = None,
        cutoff_probability: float | None = None,
        cutoff_points: float | None = None,
        baseline: BaselineName | None = None,
        points: tuple[float, float, float] | None = None,
        max_reasons: int | None = None,
        min_gap: float | None = None,
        min_share: float | None = None,
        applicants: Data | str | PathLike[str] | None = None,
        applicants_weight: str | None = None,
    ) -> Self:
        """Return the same model with other settings, without a refit or the training rows.

        Parameters
        ----------
        cutoff, cutoff_probability, cutoff_points, baseline, points : optional
            As for the class. What is not given stays as it is.
        max_reasons, min_gap, min_share, applicants, applicants_weight : optional
            As for the class.
        """
        changes = PolicyChanges(
            cutoff, cutoff_probability, cutoff_points, baseline, points,
            max_reasons, min_gap, min_share,
        )  # fmt: skip
        new = with_policy(self._model, changes, _applicants(applicants, applicants_weight))
        return self._of_model(_with_cutoff_noted(new))

    @property
    def mode(self) -> Mode:
        """ "exact" when contributions are the model's own terms, "approximate" for TreeSHAP."""
        return self._model.attribution.mode

    @property
    def intercept(self) -> float:
        """The raw score of an average applicant, from which contributions are measured."""
        return self._model.attribution.intercept

    @property
    def feature_names(self) -> list[str]:
        """The features that every applicant must have, in the model's order. None is derived."""
        return list(self._model.schema.field_names)

    @property
    def cutoff(self) -> float | None:
        """The cutoff as a raw score, on whichever scale it was given."""
        return self._model.policy.cutoff if self._model.policy else None

    @property
    def terms(self) -> list[TermData]:
        """An exact model's terms. An approximate one has none."""
        attribution = self._model.attribution
        return list(attribution.terms) if isinstance(attribution, ExactAttribution) else []

    @property
    def shrinkage(self) -> pd.DataFrame:
        """tau2, sigma2 and k by term. In approximate mode, tau2 alone, by feature."""
        rows = self._model.shrinkage
        columns = ("tau2", "sigma2", "k") if self.mode == "exact" else ("tau2",)
        table = {name: [getattr(row, name) for row in rows] for name in columns}
        return pd.DataFrame(table, pd.Index([row.term for row in rows], name="term"))

    @property
    def score_range(self) -> pd.DataFrame:
        """For a score disclosure: `low` and `high` on each scale, "possible" and in "training".

        No score can pass the possible bounds. A linear model has none.
        """
        ranges = {"possible": possible_range(self._model), "training": training_range(self._model)}
        lines = [(kind, scale, *ends) for kind in ranges for scale, ends in ranges[kind].items()]
        table = pd.DataFrame(lines, columns=["range", "scale", "low", "high"])
        return table.set_index(["range", "scale"]).sort_index()

    @property
    def provenance(self) -> Provenance:
        """The framework, the training rows' count and fingerprint, the seed and the versions."""
        return self._model.provenance

    @property
    def digest(self) -> str:
        """A SHA-256 of everything that can change an answer."""
        return self._bundle.digest

    @property
    def model_digest(self) -> str:
        """A SHA-256 of the model and its input encoding. Wording and policy leave it alone."""
        return self._bundle.model_digest

    def __repr__(self) -> str:
        return f"TriadExplainer({len(self._model.schema)} features, {self.mode})"

    def __reduce__(self) -> tuple[Callable[[bytes], Self], tuple[bytes]]:
        """Pickle the explainer as its bundle, so that a worker verifies it as a server would."""
        return self._from_bytes, (self._bundle.data,)

    @lazy
    def _bundle(self) -> bundle_file.Bundle:
        return bundle_file.bundle_of(self._model)

    def _digests(self) -> Digests:
        """Return the digests. Results hold this method, as a lambda could not be pickled."""
        return self._bundle.digests

    @classmethod
    def _from_bytes(cls, data: bytes) -> Self:
        return cls._of_bundle(bundle_file.from_bytes(data))

    @classmethod
    def _of_bundle(cls, bundle: bundle_file.Bundle) -> Self:
        explainer = cls._of_model(bundle.model)
        explainer._bundle = bundle
        return explainer

    @classmethod
    def _of_model(cls, model: PreparedModel) -> Self:
        explainer = cls.__new__(cls)
        explainer._model = model
        return explainer


def _catalog(catalog: CatalogLike) -> Catalog:
    try:
        return catalog if isinstance(catalog, Catalog) else read_catalog(Path(catalog))
    except OSError as error:
        raise CatalogError(f"cannot read the catalog {catalog}: {error.strerror}") from None


def _applicants(
    data: Data | str | PathLike[str] | None, weight_column: str | None
) -> ApplicantData | None:
    return applicant_data(Path(data) if isinstance(data, str | PathLike) else data, weight_column)


def _with_cutoff_noted(model: PreparedModel) -> PreparedModel:
    if summary := cutoff_summary(model):
        notices.note(f"the cutoff is {summary}")
    return model
