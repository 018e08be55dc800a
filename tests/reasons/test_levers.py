import math
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from triad_server import TriadExplainer
from triad_server.build.from_files import fit_file
from triad_server.build.preparation import Preparation
from triad_server.build.rewording import revised
from triad_server.build.training_file import Roles
from triad_server.build.wording import starter_catalog
from triad_server.bundle import file as bundle_file
from triad_server.data import open_table
from triad_server.errors import CatalogError, InputError
from triad_server.frameworks.training import Bagging
from triad_server.model.expressions import Expression
from triad_server.model.schema import Feature, Schema
from triad_server.reasons.catalog import Catalog
from triad_server.reasons.catalog_file import asked_levers, catalog_toml, read_catalog
from triad_server.reasons.levers import Lever, Move, narrowed
from triad_server.wire.catalogs import catalog_from, catalog_message, lever_from
from triad_server.wire.generated.v1 import model_pb2 as pb
from triad_server.wire.metadata import model_message

FIXTURES = Path(__file__).parents[1] / "fixtures"
TERM = Feature.of_levels("term", ["24", "36", "60"])
SCHEMA = Schema((Feature("loan"), Feature("debt"), Feature("income"), TERM, Feature("late")))
LEVERS = """
loan = { move = "either", least = 0, most = 50000 }
debt = { move = "down", or_supply = true }
income = "supply"
term = { move = "either", levels = [24, "36.0"] }
other_segments = "up"
"""
LISTED = (
    Lever("loan", Move.EITHER, 0, 50000),
    Lever("debt", Move.DOWN, or_supply=True),
    Lever("income", Move.SUPPLY),
    Lever("term", Move.EITHER, levels=("24", "36.0")),
    Lever("other_segments", Move.UP),
)


def catalog_with(levers, folder):
    """Read a starter catalog to which the user has added a [levers] table."""
    starter = catalog_toml(Catalog.from_names([*SCHEMA.names, "other_segments"]))
    (path := folder / "catalog.toml").write_text(f"{starter}\n[levers]\n{levers}")
    catalog = read_catalog(path)
    catalog.check_fits(SCHEMA, set(range(len(SCHEMA))))
    return catalog


def test_levers_are_read_and_survive_toml_and_protobuf(tmp_path):
    catalog = catalog_with(LEVERS, tmp_path)
    assert catalog.levers == LISTED
    assert catalog_from(catalog_message(catalog)) == catalog
    (tmp_path / "again.toml").write_text(catalog_toml(catalog))
    assert read_catalog(tmp_path / "again.toml") == catalog
    assert catalog.with_direction_codes(["loan"]).levers == LISTED
    assert LISTED[3].level_codes(TERM) == (0, 1)
    assert Lever("term", Move.EITHER).level_codes(TERM) == (0, 1, 2)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ('laon = "down"', "levers.laon: the model has no such field"),
        ('loan = "lower"', "'down', 'up', 'either' or 'supply'"),
        ("loan = { least = 1 }", "have a move"),
        ('loan = { move = "down", min = 1 }', "levers.loan.min"),
        ('loan = { move = "down", least = 2, most = 1 }', "least is above"),
        ('loan = { move = "down", least = nan }', "finite"),
        ('loan = { move = "down", levels = [1] }', "no levels"),
        ('term = "down"', "categorical"),
        ('term = { move = "either", most = 36 }', "categorical"),
        ('term = { move = "either", levels = [48] }', "does not have"),
        ('term = { move = "either", levels = [] }', "at least 1"),
        ('AGE = "up"', "named for age"),
        ('date_of_birth = "supply"', "named for age"),
        ('MaritalStatus = "either"', "named for marital status"),
        ('inquiries = ["late"]', "top of the file"),
    ],
)
def test_a_lever_that_cannot_be_is_refused(line, problem, tmp_path):
    with pytest.raises(CatalogError, match=problem):
        catalog_with(line, tmp_path)


def test_a_derived_feature_is_no_lever():
    ratio = Feature("ratio", expression=Expression("input", position=0))
    assert "derived" in Lever("ratio", Move.DOWN).why_unfit(ratio)


def test_a_lever_may_be_a_field_that_only_feeds_a_derived_feature(tmp_path):
    lines = (f"{10 + row % 17},{20 + row % 7},{int(row % 17 > 9)}" for row in range(200))
    (tmp_path / "data.csv").write_text("\n".join(["loan,value,bad", *lines]))
    catalog = replace(Catalog.from_names(["value", "ltv"]), levers=(Lever("loan", Move.DOWN),))
    roles = Roles("bad", "1", drop=["loan"], derive={"ltv": "loan / value"})
    table, settings = open_table(tmp_path / "data.csv"), Preparation(catalog=catalog)
    model = fit_file(table, roles, "gam", {}, Bagging(2), settings)
    assert narrowed(model.catalog.levers, (), model.schema) == catalog.levers


def test_a_request_keeps_what_it_does_not_narrow():
    assert narrowed(LISTED, (), SCHEMA) == LISTED[:4]
    assert narrowed(LISTED, asked_levers(["debt", "loan"]), SCHEMA) == LISTED[:2]
    asked = {"loan": {"move": "down", "least": 5000}, "debt": "supply", "term": {"levels": [36]}}
    assert narrowed(LISTED, asked_levers(asked), SCHEMA) == (
        Lever("loan", Move.DOWN, 5000, 50000),
        Lever("debt", Move.SUPPLY),
        Lever("term", Move.EITHER, levels=("36",)),
    )


@pytest.mark.parametrize(
    ("asked", "problem"),
    [
        ({"late": "down"}, "'late' is not a lever"),
        ({"other_segments": "up"}, "is not a lever"),
        ({"debt": "either"}, "wider .* down or supply"),
        ({"income": "up"}, "wider"),
        ({"loan": "supply"}, "wider"),
        ({"loan": {"least": -1}}, "wider .* either, at least 0, at most 50000"),
        ({"loan": {"least": 60000}}, "least is above"),
        ({"loan": {"most": math.nan}}, "finite"),
        ({"term": {"levels": [60]}}, "wider"),
        ({"term": "down"}, "categorical"),
        ({"loan": "sideways"}, "lever loan.move"),
    ],
)
def test_a_request_cannot_widen_a_lever(asked, problem):
    with pytest.raises(InputError, match=problem):
        narrowed(LISTED, asked_levers(asked), SCHEMA)


def test_a_repeated_lever_and_an_unknown_move_are_refused():
    with pytest.raises(InputError, match="twice"):
        narrowed(LISTED, [Lever("loan"), Lever("loan")], SCHEMA)
    with pytest.raises(InputError, match="does not know"):
        lever_from(pb.Lever(field="loan", move=99))


def levers(moves):
    least, most = st.sampled_from([None, 1, 2]), st.sampled_from([None, 2, 3])
    return st.builds(Lever, st.just("loan"), moves, least, most, st.just(()), st.booleans())


def permits(lever, old, new):
    ways = {"down": ["down", "either"], "up": ["up", "either"], "supply": ["supply"]}
    way = "supply" if old is None else "down" if new < old else "up"
    may_move = lever.move in ways[way] or (old is None and lever.or_supply)
    return may_move and (lever.least or 0) <= new <= (lever.most or 9)


@given(levers(st.sampled_from(Move)), levers(st.sampled_from([None, *Move])))
def test_no_request_permits_a_change_that_the_catalog_does_not(own, asked):
    try:
        (lever,) = narrowed([own], [asked], SCHEMA)
    except InputError as error:
        assert "wider" in str(error)
        return
    for old in (None, -1, 10):
        assert all(permits(own, old, new) for new in range(5) if permits(lever, old, new))


def test_saved_levers_open_and_outlive_other_changes_to_the_bundle(tmp_path):
    saved = (
        Lever("debt ratio", Move.DOWN, 0, 0.9, or_supply=True),
        Lever("income", Move.SUPPLY),
        Lever("job", Move.EITHER, levels=("office", "self")),
        Lever("noise", Move.UP),
    )
    explainer = TriadExplainer.load(FIXTURES / "format-3-gam-levers.triad")
    explainer.with_policy(max_reasons=2).upgraded().save(tmp_path / "changed.triad")
    model = bundle_file.load(tmp_path / "changed.triad").model
    assert model.catalog.levers == starter_catalog(model).levers == saved
    described = model_message(model, pb.ModelRef()).catalog.levers
    assert tuple(map(lever_from, described)) == saved


def test_a_new_catalog_that_drops_or_cannot_use_a_lever_gets_a_note(caplog):
    model = bundle_file.load(FIXTURES / "format-3-gam-levers.triad").model
    features = {**model.catalog.features, "rent": model.catalog.features["noise"]}
    levers = (*model.catalog.levers[1:], Lever("rent", Move.DOWN))
    revised(model, replace(model.catalog, features=features, levers=levers))
    assert "no field for the levers 'rent'" in caplog.text
    assert "no longer lists the levers 'debt ratio'" in caplog.text
