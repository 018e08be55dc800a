"""scikit-learn's soft votes, linear stacks and calibration folds, around any models."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.linear_model import LinearRegression

from triad_server.data.names import match_columns
from triad_server.errors import ModelError
from triad_server.frameworks.ensembles.reading import (
    TrainedAverage,
    TrainedEnsemble,
    blaming_member,
    read_members,
)
from triad_server.frameworks.ensembles.source import Addend, EnsembleSource
from triad_server.frameworks.ensembles.stacking import FinalEstimator
from triad_server.frameworks.protocol import Source, Trained
from triad_server.frameworks.registry import read_model
from triad_server.frameworks.scikit_learn.calibration import Calibrated, mean_calibration
from triad_server.frameworks.scikit_learn.linear import LinearSource
from triad_server.frameworks.scikit_learn.wrapper_proof import answers_of, require_its_predictions
from triad_server.frameworks.training import Training
from triad_server.model.arrays import Floats
from triad_server.model.link import Link, LinkKind


class TrainedVote(TrainedAverage):
    def tie(self, frame: pd.DataFrame, categorical: Collection[str]) -> EnsembleSource:
        return _proved(super().tie(frame, categorical), self.feature_names, frame)


class TrainedFolds(TrainedVote):
    """A CalibratedClassifierCV that averages the calibrated probabilities of its folds."""

    def tie(self, frame: pd.DataFrame, categorical: Collection[str]) -> EnsembleSource:
        source = super().tie(frame, categorical)
        # Refitted on one resample, the folds would all be one model. So a replica has one member.
        first, curves = source.addends[0], [each.link.calibration for each in source.addends]
        link = replace(first.link, calibration=mean_calibration(list(filter(None, curves))))
        source.refitted_addends = [Addend(first.source, link, 1.0)]
        source.monotone = first.source.monotone
        return source


class TrainedStack(TrainedEnsemble):
    """A stack whose final estimator is linear. The raw score and link are that estimator's."""

    whole: Any

    def tie(self, frame: pd.DataFrame, categorical: Collection[str]) -> Source:
        stack, members = self.whole, self.tied_members(frame, categorical)
        stacked = answers_of(stack, "transform", self.feature_names, frame)
        stacked = stacked.toarray() if hasattr(stacked, "toarray") else stacked
        final = FinalEstimator(stack, stack.final_estimator_, np.asarray(stacked, np.float64))
        line = final.line
        methods = [method for method in stack.stack_method_ if method != "drop"]
        weights, addends = line.coefficients.tolist(), []
        for (name, member), method, weight in zip(members.items(), methods, weights, strict=False):
            with blaming_member(stack, name):
                addends.append(_stacked(member, method, weight))
        if stack.passthrough:
            known = getattr(stack, "feature_names_in_", self.feature_names or frame.columns)
            names = match_columns(list(known), list(frame.columns))
            passed = _PassedThrough(line.coefficients[len(addends) :], frame[names])
            addends.append(Addend.of_prediction(passed, 1.0))
        source = EnsembleSource(stack, addends, final.link, frame, self.derive, line.base_score)
        return _proved(source, self.feature_names, frame)


class _PassedThrough(LinearSource):
    """The part of a stack's final estimator that reads the applicant's own fields."""

    def __init__(self, coefficients: Floats, frame: pd.DataFrame) -> None:
        line = LinearRegression()
        line.coef_, line.intercept_ = coefficients, 0.0
        super().__init__(line, frame)

    def refit(self, training: Training) -> list[Source]:
        return training.fit_each(lambda _: self)


def from_vote(vote: Any) -> Trained:
    if getattr(vote, "voting", "soft") != "soft":
        raise ModelError(
            "the VotingClassifier counts its members' decisions (voting='hard'), so it has no "
            "score to explain. TRIAD takes voting='soft', which averages their probabilities"
        )
    given = [1.0] * len(vote.estimators) if vote.weights is None else vote.weights
    pairs = zip(vote.estimators, given, strict=True)
    weights = np.array([weight for (_, member), weight in pairs if member != "drop"], np.float64)
    return TrainedVote(vote, _members_of(vote), (weights / weights.sum()).tolist())


def from_stack(stack: Any) -> Trained:
    return TrainedStack(stack, _members_of(stack))


def from_folds(wrapper: Any) -> Trained:
    folds = wrapper.calibrated_classifiers_
    members = [Calibrated(wrapper, fold, read_model(fold.estimator)) for fold in folds]
    if len(members) == 1:
        return members[0]
    numbered = {str(number): member for number, member in enumerate(members, start=1)}
    return TrainedFolds(wrapper, numbered, [1 / len(folds)] * len(folds))


def _members_of(whole: Any) -> Mapping[str, Trained]:
    names = (f"'{name}'" for name, member in whole.estimators if member != "drop")
    return read_members(whole, dict(zip(names, whole.estimators_, strict=True)))


def _stacked(member: Source, method: str, weight: float) -> Addend:
    if method == "decision_function":
        return Addend(member, Link(LinkKind.IDENTITY), weight)
    if method == "predict" and member.binary:
        raise ModelError(
            "the stack reads its decision, which is no score that features can share. TRIAD takes "
            "stack_method='predict_proba' or 'decision_function'"
        )
    return Addend.of_prediction(member, weight)


def _proved(source: EnsembleSource, names: Sequence[str], frame: pd.DataFrame) -> EnsembleSource:
    """Give the source its wrapper's labels, and prove it against the wrapper's predictions."""
    wrapper = source.library_object
    source.binary = is_classifier(wrapper)
    source.classes = wrapper.classes_.tolist() if source.binary else None
    source.packages = tuple(dict.fromkeys([*source.packages, "scikit-learn"]))
    require_its_predictions(wrapper, source, names, frame)
    return source
