"""Policy rules, the caller's decision and the notice, in Python, in every RPC and in the record."""

import math
from dataclasses import replace
from pathlib import Path

import grpc
import pandas as pd
import pytest

from tests.service.harness import InProcess, failure, kind, messages
from tests.support.portfolios import applicants_of, columns_of
from tests.support.records import records_in, run_replay
from triad_server import TriadError, TriadExplainer
from triad_server.reasons.catalog import Catalog, FeatureCodes
from triad_server.wire.generated.v1 import explanation_pb2 as answers
from triad_server.wire.generated.v1 import service_pb2 as pb
from triad_server.wire.generated.v1.batch_pb2 import PolicyCodes

CODES = ["INCOME", "DEBT_HIGH", "LATE", "JOB", "OTHER", "NONE", "BANKRUPT", "TOO_YOUNG"]
CATALOG = Catalog(
    {code: code.capitalize() for code in CODES},
    {
        "income": FeatureCodes("INCOME", "NONE", either_way=True),
        "debt ratio": FeatureCodes("OTHER", "NONE", high_code="DEBT_HIGH"),
        "late": FeatureCodes("LATE", "NONE", either_way=True),
        "job": FeatureCodes("JOB", "NONE"),
        "noise": FeatureCodes("OTHER", "NONE", either_way=True),
    },
    policy_codes=("BANKRUPT", "TOO_YOUNG"),
)
GOOD = {"income": 60000.0, "debt ratio": 0.05, "late": 0.0, "job": "office", "noise": 0.0}
BAD = {"income": math.nan, "debt ratio": 0.95, "late": 2.0, "job": "self", "noise": 0.0}
# The applicant, the rules that fired, and the caller's decision. Then the notice and the cautions
# with a cutoff, and without one.
CASES = [
    (BAD, [], None, "ready", "hold no_decision"),
    (BAD, [], True, "ready", "ready"),
    (GOOD, [], False, "not_due", "not_due"),
    (GOOD, ["TOO_YOUNG", "BANKRUPT", "TOO_YOUNG"], None, "ready", "ready"),
    (BAD, ["BANKRUPT"], True, "ready", "ready"),
    (GOOD | {"late": math.nan}, [], False, "not_due unseen_missing", "not_due unseen_missing"),
    (BAD | {"job": "pilot"}, [], True, "ready unseen_level", "ready unseen_level"),
    (GOOD | {"job": "Of fice"}, [], False, *["hold unseen_level misspelt_level"] * 2),
]


@pytest.fixture(scope="module", params=[0.0, None], ids=["cutoff", "no cutoff"])
def explainer(request, gam, portfolio):
    return TriadExplainer(gam, portfolio[0], adverse="high", cutoff=request.param, catalog=CATALOG)


def refusal(method, request):
    with pytest.raises(grpc.RpcError) as caught:
        method(request)
    return kind(failure(caught.value))


def in_words(explanation):
    names = [
        answers.Notice.Name(explanation.notice),
        *map(answers.Caution.Name, explanation.cautions),
    ]
    return " ".join(name.partition("_")[2].lower() for name in names)


def test_every_rpc_gives_the_notice_and_the_record_replays(explainer, tmp_path, capsys):
    explainer.save(tmp_path / "m.triad")
    sent = [
        pb.ExplainRequest(
            features=values, policy_codes=codes, expected_declined=declined, max_reasons=1
        )
        for values, codes, declined, *_ in CASES
    ]
    decided = [case for case in CASES if case[2] is not None]
    batch = pb.BatchExplainRequest(
        columns=columns_of(pd.DataFrame([case[0] for case in decided])),
        policy_codes=[PolicyCodes(codes=case[1]) for case in decided],
        expected_declined=[case[2] for case in decided],
        max_reasons=1,
    )
    with InProcess(tmp_path / "m.triad", tmp_path / "record") as server:
        server.served.slice_rows = 4
        alone = [server.stub.Explain(each).explanation for each in sent]
        assert [r.response.explanation for r in server.stub.ExplainStream(messages(sent))] == alone
        batched = [result.explanation for result in server.stub.BatchExplain(batch).results]

    has_cutoff = explainer.cutoff is not None
    assert list(map(in_words, alone)) == [case[3 if has_cutoff else 4] for case in CASES]
    declined = [each.declined if each.HasField("declined") else None for each in alone]
    assert declined == [has_cutoff or None, True, False, True, True, False, True, False]
    assert [reason.code for reason in alone[3].reasons] == ["TOO_YOUNG", "BANKRUPT"]
    rule, *others = alone[4].reasons
    assert (rule.code, rule.text, rule.group) == (
        "BANKRUPT",
        "Bankrupt",
        answers.REASON_GROUP_POLICY,
    )
    assert not rule.features and not rule.HasField("helps_alone")
    assert others == list(alone[1].reasons) * has_cutoff and alone[1].reasons[0].helps_alone
    for each in alone:
        each.ClearField("features")
    assert batched == [each for each, case in zip(alone, CASES, strict=True) if case in decided]

    options = [record["options"] for record in records_in(tmp_path / "record")]
    recorded = [(each["policy_codes"], each["expected_declined"]) for each in options]
    assert recorded == [case[1:3] for case in 2 * CASES + decided]
    status, printed = run_replay(capsys, tmp_path / "record")
    assert status == 0 and "22 reproduced" in printed


def test_another_decision_or_an_unknown_code_is_refused(explainer, tmp_path):
    explainer.save(tmp_path / "m.triad")
    mismatch, invalid = (
        ("FAILED_PRECONDITION", "DECISION_MISMATCH"),
        ("INVALID_ARGUMENT", "INVALID_REQUEST"),
    )
    with InProcess(tmp_path / "m.triad") as server:
        for options, expected in [
            ({"policy_codes": ["BANKRUPT"], "expected_declined": False}, mismatch),
            ({"cutoff": 0.0, "expected_declined": True}, mismatch),
            ({"policy_codes": ["LATE"], "expected_declined": False}, invalid),
        ]:
            assert (
                refusal(server.stub.Explain, pb.ExplainRequest(features=GOOD, **options))
                == expected
            )
        batch = pb.BatchExplainRequest(
            columns=columns_of(pd.DataFrame([GOOD] * 3)), expected_declined=[True]
        )
        assert refusal(server.stub.BatchExplain, batch) == invalid


def test_python_takes_the_same_and_says_what_is_wrong(explainer):
    frame = pd.DataFrame([GOOD, BAD, GOOD])
    result = explainer.explain(
        frame, policy_codes=[["BANKRUPT"], [], []], expected_declined=[True, True, False]
    )
    assert result.decisions["notice"].tolist() == ["ready", "ready", "not_due"]
    assert result.reasons().query("row == 0")[["code", "group"]].to_numpy().tolist() == [
        ["BANKRUPT", "policy"]
    ]
    with pytest.raises(TriadError, match="a list of codes for each of the 3 rows"):
        explainer.explain(frame, policy_codes=["BANKRUPT"] * 3)
    with pytest.raises(TriadError, match=r"expected_declined is not what.*first being row 2"):
        explainer.explain(
            frame, policy_codes=[[], [], ["BANKRUPT"]], expected_declined=[False, True, False]
        )


def test_a_reason_with_no_true_wording_is_withheld_from_declines_and_approvals(explainer):
    features = CATALOG.features | {"debt ratio": FeatureCodes(None, "NONE", low_code="DEBT_HIGH")}
    one_ended = explainer._of_model(
        replace(explainer._model, catalog=replace(CATALOG, features=features))
    )
    frame = pd.DataFrame([BAD, GOOD | {"debt ratio": 0.95}, BAD])
    result = one_ended.explain(frame, cutoff=0.0, policy_codes=[[], [], ["BANKRUPT"]])
    assert result.decisions["notice"].tolist() == ["hold", "not_due", "hold"]
    assert result.decisions["cautions"].tolist() == [["no_wording"]] * 3
    assert result.reasons()["code"].tolist() == ["BANKRUPT"]


def test_placeholder_wording_holds_only_declines(exact_bundle):
    decisions = TriadExplainer.load(exact_bundle).explain(pd.DataFrame([BAD, GOOD])).decisions
    assert decisions[["notice", "cautions"]].to_numpy().tolist() == [
        ["hold", ["placeholder"]],
        ["not_due", ["placeholder"]],
    ]


@pytest.mark.parametrize("number", [1, 2])
def test_an_older_bundle_gains_the_notice_and_no_check_by_the_model(number, portfolio):
    older = TriadExplainer.load(Path(__file__).parents[1] / f"fixtures/format-{number}-gam.triad")
    result = older.explain(pd.DataFrame(applicants_of(portfolio[0][:40])))
    notices = result.decisions.groupby("declined")["notice"].agg(set).to_dict()
    assert notices == {True: {"ready"}, False: {"not_due"}}
    assert "helps_alone" not in result.reasons()
