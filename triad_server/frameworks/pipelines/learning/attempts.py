"""Learning the steps again where a proof fails, and saying which applicants are left unscored."""

import numpy as np

from triad_server import notices
from triad_server.errors import name_some
from triad_server.frameworks.pipelines.learning.black_box import BlackBox
from triad_server.frameworks.pipelines.learning.blanks import BlankProbe
from triad_server.frameworks.pipelines.learning.learner import behind_steps
from triad_server.frameworks.pipelines.learning.mixing import may_follow_a_derived_feature
from triad_server.frameworks.pipelines.learning.proof import Unproved, unproved
from triad_server.frameworks.pipelines.learning.study import Study, study_of
from triad_server.model.arrays import Floats
from triad_server.model.derivation import Derive
from triad_server.model.scoring_model import ScoringModel

_MOST_UNSCORED_SHARE = 0.05


def learnt(box: BlackBox, derive: Derive) -> tuple[Study, ScoringModel]:
    """Put the steps, as data, in front of the final model. Every attempt is proved in full."""
    mixed, narrowed = set[int](), set[str]()
    while True:
        study = study_of(box, derive, mixed, narrowed)
        try:
            (model,) = behind_steps(study, [box.final.model])
        except Unproved as error:
            narrowed_before = set(narrowed)
            for target in error.targets:
                field = study.sources[target.feature]
                if field is None or field in study.schema.expressions:
                    raise unproved(study, target) from None
                name = study.schema.names[field]
                if may_follow_a_derived_feature(study, target.feature, field):
                    # The column showed its second field only on made-up rows.
                    mixed.add(target.feature)
                elif name not in narrowed_before and _are_whole(_numbers_of(study, field)):
                    # Code for whole numbers often wraps around, or reads their digits.
                    narrowed.add(name)
                else:
                    raise unproved(study, target) from None
        else:
            _warn_of_errors(study, model, sorted(narrowed))
            return study, model


def _warn_of_errors(study: Study, model: ScoringModel, narrowed: list[str]) -> None:
    """Warn of ordinary applicants who will get an error, though the user's code may score them."""
    steps, names = study.box.steps.name, study.schema.names
    if narrowed:
        notices.warn(
            f"what {steps} makes of {name_some(narrowed)} could be proved only within the "
            "training range, so an applicant outside it gets an error"
        )
    if patchy := [names[at] for at in range(len(study.domains)) if _is_patchy(study, model, at)]:
        notices.warn(
            f"many values of {name_some(patchy)} within the training range have no score behind "
            f"{steps}, so applicants with those get an error"
        )
    if strict := [
        names[at] for at in study.schema.expressions if BlankProbe(study, at).refuses_needlessly()
    ]:
        notices.warn(
            f"an applicant with a blank input of {name_some(strict)} gets an error, though {steps} "
            "can score one. Give a blank a value by fill at each use, as in fill(age < 30, 0)"
        )


def _is_patchy(study: Study, model: ScoringModel, field: int) -> bool:
    """Tell whether many of the values between neighbouring training values have no score."""
    values = _numbers_of(study, field)
    between = (values[:-1] + values[1:]) / 2
    between = np.floor(between) if _are_whole(values) else between
    return bool(model.is_unscored(field, between).sum() > _MOST_UNSCORED_SHARE * len(between))


def _numbers_of(study: Study, field: int) -> Floats:
    """List a field's distinct numbers in training. A field with levels has none."""
    values = study.rows[:, field]
    return np.unique(values[~np.isnan(values) & (not study.schema.features[field].categorical)])


def _are_whole(values: Floats) -> bool:
    return bool(len(values) and (values == np.trunc(values)).all())
