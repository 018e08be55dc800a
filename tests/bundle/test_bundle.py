import hashlib
import json
import struct
import zlib
from dataclasses import replace

import lightgbm
import numpy as np
import pytest

from triad_server import ReconciliationError, TriadExplainer, fit_lgbm_gam
from triad_server.atomic import replacing
from triad_server.bundle import container
from triad_server.bundle import file as bundle_file
from triad_server.bundle.export import export
from triad_server.bundle.scoring_models import model_digest
from triad_server.engine.deciding import decide
from triad_server.errors import BundleError, InputError
from triad_server.model.schema import Schema
from triad_server.wire.generated.bundle.v3 import bundle_pb2 as pb
from triad_server.wire.packing import delimited


def opened(path):
    bundle = pb.Bundle.FromString(bytes(container.unwrap(path.read_bytes())[1]))
    return bundle, pb.Content.FromString(bundle.content)


def sealed(bundle, content):
    """A file whose checksum is right, whatever it holds."""
    bundle.content = content.SerializeToString()
    return container.wrap(bundle.SerializeToString())


def test_the_same_data_and_seed_give_the_same_bytes(portfolio, tmp_path):
    X, y = portfolio
    for name, seed in ("a", 0), ("b", 0), ("c", 1):
        fitted = fit_lgbm_gam(X, y, n_bags=2, seed=seed, n_rounds=20)
        TriadExplainer(fitted, X, adverse="high").save(tmp_path / name)
    a, b, c = ((tmp_path / name).read_bytes() for name in "abc")
    assert a == b != c


def test_settings_change_the_digest_and_not_the_model_digest(gam, portfolio):
    settings = [{}, {"cutoff": 0.0}, {"tau2": "mle"}, {"decay": 2}, {"min_gap": 0.1}]
    explainers = [TriadExplainer(gam, portfolio[0], adverse="high", **each) for each in settings]
    assert len({explainer.digest for explainer in explainers}) == len(settings)
    assert len({explainer.model_digest for explainer in explainers}) == 1


def test_the_digest_is_the_hash_of_the_content(exact_bundle):
    content = opened(exact_bundle)[0].content
    assert TriadExplainer.load(exact_bundle).digest == hashlib.sha256(content).hexdigest()


def test_saving_needs_a_direction(gam, portfolio, tmp_path):
    with pytest.raises(InputError, match="adverse='high'"):
        TriadExplainer(gam, portfolio[0]).save(tmp_path / "m.triad")
    assert not list(tmp_path.iterdir())


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    (tmp_path / "m.triad").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "m.triad") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_bundle_holds_no_applicants_record(exact_bundle, portfolio):
    rows = bundle_file.load(exact_bundle).model.check_rows.values
    assert not {row[1] for row in rows} & set(portfolio[0]["debt ratio"])


def test_every_truncation_and_flipped_bit_is_refused(exact_bundle):
    data = exact_bundle.read_bytes()
    for at in [*range(60), *range(60, len(data), 97)]:
        with pytest.raises(BundleError, match="truncated" if at else "not a TRIAD bundle"):
            bundle_file.from_bytes(data[:at])
        with pytest.raises(BundleError):
            bundle_file.from_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])


def test_a_newer_format_says_to_upgrade(exact_bundle):
    data = exact_bundle.read_bytes()
    with pytest.raises(BundleError, match=r"version 4.*upgrade"):
        bundle_file.from_bytes(data[:8] + struct.pack("<I", 4) + data[12:])


def test_a_small_file_that_inflates_past_the_limit_is_refused(monkeypatch):
    data = container.wrap(bytes(2000))
    monkeypatch.setattr(container, "MAX_BYTES", 1000)
    with pytest.raises(BundleError, match="limit of 1000"):
        container.unwrap(data)


@pytest.mark.parametrize("size", [0, 1, 2**16, 300_000])
def test_a_payload_of_exactly_the_limit_is_read_whole(size, monkeypatch):
    payload = np.random.default_rng(size).bytes(size)
    data = container.wrap(payload)
    monkeypatch.setattr(container, "MAX_BYTES", size)
    assert container.unwrap(data)[1] == payload
    monkeypatch.setattr(container, "MAX_BYTES", size - 1)
    with pytest.raises(BundleError, match="over the limit"):
        container.unwrap(data)


@pytest.mark.parametrize("identity", ["short", 'a "é"\n\\😀' * 100_000], ids=["short", "long"])
def test_the_model_digest_is_the_hash_of_one_json_list(exact_bundle, identity):
    scorer = replace(bundle_file.load(exact_bundle).model.scorer, identity=identity)
    encoding = [
        [f.name, f.categorical, f.levels, f.codes, f.truncates] for f in scorer.schema.features
    ]
    whole = json.dumps([identity, scorer.link.kind.value, scorer.link.scale, encoding])
    assert model_digest(scorer) == hashlib.sha256(whole.encode()).hexdigest()


def test_the_header_is_as_documented(exact_bundle):
    data = exact_bundle.read_bytes()
    assert data[:20] == b"TRIAD\r\n\x1a" + struct.pack("<IQ", 3, len(data) - 52)
    assert data[20:52] == hashlib.sha256(data[52:]).digest()
    assert pb.Bundle.FromString(zlib.decompress(data[52:])).model_digest


def test_the_guard_refuses_a_corrupted_tensor(exact_bundle, portfolio):
    explainer = TriadExplainer.load(exact_bundle)
    explainer._model.attribution._f[0] += 1e-5
    X = portfolio[0]
    assert len(explainer.explain(X[X["income"].notna()]))
    with pytest.raises(RuntimeError, match=r"^TRIAD reconciliation failed:") as caught:
        explainer.explain(X)
    assert isinstance(caught.value, ReconciliationError)


def test_a_corrupted_tensor_is_caught_at_load(exact_bundle):
    bundle, content = opened(exact_bundle)
    content.exact.terms[0].term.f[0] += 1e-5
    with pytest.raises(BundleError, match="reconciliation failed"):
        bundle_file.from_bytes(sealed(bundle, content))


def test_check_rows_catch_a_wrong_encoding_that_the_guard_cannot_see(exact_bundle):
    model = bundle_file.load(exact_bundle).model
    features = [replace(f, levels=f.levels[::-1]) for f in model.schema.features]
    bundle, content = opened(exact_bundle)
    content.features[3].feature.levels.reverse()
    with pytest.raises(BundleError, match="model_digest"):
        bundle_file.from_bytes(sealed(bundle, content))
    bundle.model_digest = model_digest(replace(model.scorer, schema=Schema(tuple(features))))
    with pytest.raises(BundleError, match=r"differs from that of lightgbm\.Booster\.predict"):
        bundle_file.from_bytes(sealed(bundle, content))


def test_check_rows_hold_the_kernel_to_pred_contrib_for_every_replica(approximate_bundle):
    bundle, content = opened(approximate_bundle)
    assert not np.isnan(bundle.check_rows.contributions).any()
    bundle.check_rows.contributions[-1] += 1e-8
    with pytest.raises(BundleError, match="TreeSHAP differs from the library's own"):
        bundle_file.from_bytes(sealed(bundle, content))


def messages_in(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if field.has_presence else list(value)[:1]:
                yield from messages_in(child)


@pytest.mark.parametrize("kind", ["exact_bundle", "approximate_bundle"])
def test_a_sealed_bundle_with_any_field_cleared_is_refused_or_still_answers(kind, request):
    path = request.getfixturevalue(kind)
    shapes = [[f.name for f, _ in message.ListFields()] for message in messages_in(opened(path)[1])]
    refused = 0
    for at, names in enumerate(shapes):
        for name in names:
            bundle, content = opened(path)
            list(messages_in(content))[at].ClearField(name)
            try:
                model = bundle_file.from_bytes(sealed(bundle, content)).model
            except BundleError:
                refused += 1
            else:
                assert not decide(model, np.full((1, 5), np.nan)).errors
    assert refused > 20


@pytest.mark.parametrize("kind", ["exact_bundle", "approximate_bundle"])
def test_an_unknown_field_in_any_message_of_the_content_says_to_upgrade(kind, request):
    path = request.getfixturevalue(kind)
    for at, _ in enumerate(messages_in(opened(path)[1])):
        bundle, content = opened(path)
        list(messages_in(content))[at].MergeFromString(delimited(999, b"new"))
        with pytest.raises(BundleError, match="does not know of; upgrade TRIAD"):
            bundle_file.from_bytes(sealed(bundle, content))


def test_the_export_lets_a_scorer_match_the_sidecar(exact_bundle, portfolio, tmp_path):
    export(bundle_file.load(exact_bundle), tmp_path / "out")
    explainer, X = TriadExplainer.load(exact_bundle), portfolio[0]
    encoding = json.loads((tmp_path / "out" / "encoding.json").read_text())
    columns = [
        X[f["name"]].astype(object).map(f["codes"]) if "codes" in f else X[f["name"]]
        for f in encoding["features"]
    ]
    booster = lightgbm.Booster(model_file=tmp_path / "out" / "model.txt")
    scores = booster.predict(np.array(columns, dtype=float).T, raw_score=True)
    assert (scores == explainer.explain(X).scores["raw_score"]).all()
    assert (tmp_path / "out" / "model_digest").read_text() == explainer.model_digest
