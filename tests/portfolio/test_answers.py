"""Each output format holds the server's own answers."""

import csv
import json

import pyarrow.parquet as pq
import pytest
from google.protobuf.json_format import MessageToDict

from tests.support.portfolios import requests_of
from tests.support.processes import Server
from triad_server import TriadExplainer
from triad_server.reasons.catalog import Catalog, FeatureCodes
from triad_server.wire.generated.v1 import explanation_pb2 as pb

pytestmark = pytest.mark.usefixtures("small_chunks")


@pytest.fixture(scope="module")
def bundles(exact_bundle, approximate_bundle, gam, portfolio, tmp_path_factory):
    """The third has several features under a code, awkward wording and the other direction."""
    X, path = portfolio[0], tmp_path_factory.mktemp("grouped") / "grouped.triad"
    codes = {"ALL": 'Say "no",\n\\ 信用 \u2028', "NONE": "Nothing on file"}
    catalog = Catalog(codes, dict.fromkeys(X, FeatureCodes("ALL", "NONE", either_way=True)))
    TriadExplainer(gam, X, adverse="low", catalog=catalog, cutoff=-1, baseline="all").save(path)
    return {"exact": exact_bundle, "approximate": approximate_bundle, "grouped": path}


@pytest.fixture(scope="module")
def server(bundles):
    with Server(*bundles.values()) as running:
        yield running


@pytest.fixture(params=["exact", "approximate", "grouped"])
def case(request, bundles, server, applicants):
    requests = requests_of(applicants, model=request.param, max_reasons=3)
    return bundles[request.param], [server.stub.Explain(each) for each in requests]


def channels_of(channels, prefix=""):
    values = channels.information, channels.density, channels.missingness
    return {prefix + name: value for name, value in zip("IDM", values, strict=True)}


def line_of(row, response):
    answer, model = response.explanation, response.model
    optional = [name for name in ("probability", "points", "declined") if answer.HasField(name)]
    line = {
        "row": row,
        "id": f"{row:03}",
        "notice": pb.Notice.Name(answer.notice).removeprefix("NOTICE_").lower(),
        "cautions": [pb.Caution.Name(c).removeprefix("CAUTION_").lower() for c in answer.cautions],
        "raw_score": answer.raw_score,
        **{name: getattr(answer, name) for name in optional},
        "intercept": answer.intercept,
        **channels_of(answer.totals),
        "ES": answer.epistemic_score,
        "ES_signed": answer.signed_epistemic_score,
        "KR": answer.knowledge_ratio,
        "reason_status": pb.ReasonStatus.Name(answer.reason_status)[14:].lower(),
        "baseline": {pb.BASELINE_ALL: "all", pb.BASELINE_CUTOFF: "cutoff"}[answer.baseline],
        "unseen_missing": answer.unseen_missing,
    }
    directions = {pb.REASON_DIRECTION_HIGH: "high", pb.REASON_DIRECTION_LOW: "low"}
    subtypes = {pb.REASON_SUBTYPE_MISSING: "missing", pb.REASON_SUBTYPE_DENSITY: "density"}
    for rank, reason in enumerate([*answer.reasons, *[pb.Reason()] * 3][:3], start=1):
        fields = {
            "code": reason.code,
            "text": reason.text,
            "gap": reason.gap,
            "group": "A" if reason.group == pb.REASON_GROUP_DEROGATORY else "B",
            "subtype": subtypes.get(reason.subtype),
            "features": list(reason.features),
            "direction": directions.get(reason.direction),
            "training_rows": reason.training_rows,
            "helps_alone": reason.helps_alone,
        }
        line |= {f"reason_{rank}_{k}": v if reason.code else None for k, v in fields.items()}
    for entry in answer.features:
        prefix = f"feature_{entry.name}_"
        line |= channels_of(entry.channels, prefix)
        line |= {prefix + "w": entry.support_weight}
        line |= {prefix + "missing": entry.missing, prefix + "oov": entry.oov}
    return line | {"error": None, "digest": model.digest, "model_digest": model.model_digest}


def test_json_lines_are_what_protobuf_prints_of_the_servers_answers(triad, case, data):
    bundle, answers = case
    out = data.with_name("out.jsonl")
    assert triad("explain", bundle, data, "--out", out, "--max-reasons", 3).exit_code == 0
    digests = {"digest": answers[0].model.digest, "modelDigest": answers[0].model.model_digest}
    assert list(map(json.loads, out.read_bytes().splitlines())) == [
        {"row": row, "id": f"{row:03}", **MessageToDict(answer.explanation), **digests}
        for row, answer in enumerate(answers)
    ]


def test_parquet_holds_the_servers_answers_and_the_digest(triad, case, applicants, tmp_path):
    bundle, answers = case
    data, out = tmp_path / "in.parquet", tmp_path / "out.parquet"
    applicants.to_parquet(data)
    triad("explain", bundle, data, "--out", out, "--max-reasons", 3, "--channels")
    table = pq.read_table(out)
    assert table.to_pylist() == [line_of(*each) for each in enumerate(answers)]
    assert table.schema.metadata[b"triad.digest"].decode() == TriadExplainer.load(bundle).digest


def test_csv_reads_back_as_the_servers_answers_to_the_last_bit(triad, case, data):
    bundle, answers = case
    out = data.with_name("out.csv")
    triad("explain", bundle, data, "--out", out, "--max-reasons", 3, "--channels")
    readers = {
        bool: json.loads,
        list: lambda text: text.split("; ") if text else [],
        type(None): lambda t: t or None,
    }
    with out.open(encoding="utf-8", newline="") as file:
        for row, (line, answer) in enumerate(zip(csv.DictReader(file), answers, strict=True)):
            expected = line_of(row, answer)
            kinds = map(type, expected.values())
            assert list(line) == list(expected)
            read = [readers.get(k, k)(text) for k, text in zip(kinds, line.values(), strict=True)]
            assert read == list(expected.values())


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_chunk_explained_in_parts_gives_the_same_file(
    triad, exact_bundle, applicants, tmp_path, monkeypatch, suffix
):
    frame = applicants.astype({"income": object})
    frame.loc[[0, 17, 59], "income"] = "lots"
    frame.to_csv(tmp_path / "in.csv", index=False)
    whole, parts = tmp_path / f"whole.{suffix}", tmp_path / f"parts.{suffix}"
    assert triad("explain", exact_bundle, tmp_path / "in.csv", "--out", whole).exit_code == 1
    for name in ("_PART_CELLS", "_JSON_PART_CELLS"):
        monkeypatch.setattr(f"triad_server.portfolio.scoring.{name}", 50)
    triad("explain", exact_bundle, tmp_path / "in.csv", "--out", parts)
    assert parts.read_text() == whole.read_text()
    assert parts.read_text().count("is not a number") == 3
