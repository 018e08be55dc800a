"""An older bundle keeps its rules until it is upgraded, and its scores and channels for ever."""

from dataclasses import replace
from pathlib import Path

import pytest
from pandas.testing import assert_frame_equal

from tests.support.portfolios import make_portfolio
from triad_server import TriadExplainer
from triad_server.errors import CatalogError, DataError, InputError
from triad_server.reasons.catalog import FeatureCodes
from triad_server.reasons.rule_set import Rule, RuleSet
from triad_server.wire.generated.v1.model_pb2 import ModelRef
from triad_server.wire.metadata import model_message

FIXTURES = Path(__file__).parents[1] / "fixtures"
OLDER = [path.stem for path in sorted(FIXTURES.glob("format-[12]-*.triad"))]
OLDER += ["format-3-boosted-weighted", "format-3-gam"]
# The training rows of format 1's samples.
X = make_portfolio(400)[0]


def load(name):
    return TriadExplainer.load(FIXTURES / f"{name}.triad")


def neutral(explainer):
    return replace(explainer._model.catalog, either_way=True)


@pytest.mark.parametrize("name", OLDER)
def test_only_an_upgrade_changes_the_rules(name, tmp_path):
    old = load(name)
    before, rules = old.explain(X), old._model.reference.rule_set
    old.with_catalog(neutral(old)).with_policy(max_reasons=4).save(tmp_path / "kept.triad")
    kept = TriadExplainer.load(tmp_path / "kept.triad")
    assert (kept._model.reference.rule_set, kept._model.policy) == (rules, old._model.policy)
    assert_frame_equal(kept.explain(X).reasons(), before.reasons(), check_exact=True)

    training = X if name.startswith("format-1") else None
    old.upgraded(training, catalog=neutral(old)).save(tmp_path / "new.triad")
    new = TriadExplainer.load(tmp_path / "new.triad")
    after, channels = new.explain(X), ["I", "D", "M", "w"]
    assert_frame_equal(after.scores, before.scores, check_exact=True)
    assert_frame_equal(after.channels[channels], before.channels[channels], check_exact=True)
    assert new.model_digest == old.model_digest and after.reasons()["helps_alone"].any()
    assert new._model.policy.min_insufficient_share == 0
    assert [model_message(e._model, ModelRef()).older_rules for e in (kept, new)] == [True, False]


def test_an_upgrade_with_the_training_rows_gives_a_new_builds_bundle(gam, portfolio):
    today = TriadExplainer(gam, portfolio[0], adverse="high", cutoff=0.0)
    reference, policy = today._model.reference, today._model.policy
    features = [
        replace(f, common_values=f.common_values * float("nan")) for f in reference.profile.features
    ]
    reference = replace(
        reference,
        rule_set=RuleSet(frozenset([Rule.FLAG_UNSEEN_BLANK])),
        profile=replace(reference.profile, features=features),
    )
    older = replace(
        today._model, reference=reference, policy=replace(policy, min_insufficient_share=0.4)
    )
    assert TriadExplainer._of_model(older).upgraded(portfolio[0]).digest == today.digest


def test_format_1_gains_a_profile_from_its_own_training_rows_alone():
    old = load("format-1-gam")
    with pytest.raises(InputError, match="this bundle lacks"):
        old.with_policy(cutoff=0.0)
    with pytest.raises(InputError, match="give the training data"):
        old.upgraded(catalog=neutral(old))
    with pytest.raises(DataError, match="not the model's 400 training rows"):
        old.upgraded(make_portfolio(400, seed=1)[0], catalog=neutral(old))
    with pytest.raises(
        CatalogError, match=r"""'income' is cited .* too low.*low_code = "INCOME" """
    ):
        old.upgraded(X)
    new = old.upgraded(X, catalog=neutral(old)).with_policy(cutoff=-0.6)
    assert "high" in set(new.explain(X).reasons()["direction"])


def test_older_rules_refuse_what_they_cannot_honour():
    old = load("format-2-gam")
    with pytest.raises(InputError, match="triad upgrade"):
        old.with_policy(applicants=X)
    entry = FeatureCodes("HIGH_DEBT", "NONE", high_code="HIGH_DEBT")
    catalog = old._model.catalog
    features = catalog.features | {"debt ratio": entry}
    with pytest.raises(CatalogError, match="would send 'HIGH_DEBT' for both ends"):
        old.with_catalog(replace(catalog, features=features))
    assert str(old.upgraded(applicants=X)._model.population) == "400 applicants"
