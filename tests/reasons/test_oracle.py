"""The reason rules against an independent statement of them, on seeded random applicants."""

import random
from itertools import pairwise

import numpy as np
import pytest

from tests.reasons.letters import RULES_OF, Input, both_ways, described_terms, rank
from tests.reasons.oracle import expected_letter
from triad_server.bundle import file as bundle_file
from triad_server.data.frames import encode_all
from triad_server.engine.deciding import decide
from triad_server.reasons.policy import ReasonPolicy
from triad_server.reasons.rules import Status

CODES = "PQRSTUV"


def random_case(draw):
    """Eighths add exactly, so ties and thresholds are met often and without roundoff."""

    def eighth():
        return draw.randint(-6, 8) / 8

    inputs = {
        f"f{at}": Input(
            *draw.choice(
                [(eighth(), 0), (0, eighth()), (f := eighth(), f), (f, 3 * f), (3 * f, f)]
            ),
            code=draw.choice(CODES[:-1]),
            density_code=draw.choice([None, None, CODES[-1]]),
            **{name: eighth() / 2 for name in ("baseline", "where_observed", "cutoff_baseline")},
            **{name: draw.random() < 0.2 for name in ("missing", "thin", "borne_out", "clean")},
            unworded=draw.random() < 0.04,
            helps=draw.random() < 0.8,
        )
        for at in range(draw.randint(4, 12))
    }
    terms = {
        tuple(draw.sample(list(inputs), draw.choice([1, 2, 3]))): (
            3 * eighth(),
            draw.randint(0, 4) / 4,
        )
        for _ in range(draw.choice([0, 0, 3, 9]))
    }
    cutoff = draw.choice([None, 0.0, 0.0])
    settings = {
        "adverse": draw.choice(["high", "low"]),
        "cutoff": cutoff,
        "baseline": "all" if cutoff is None else draw.choice(["all", "cutoff"]),
        "max_reasons": draw.randint(1, 4),
        "min_gap": draw.choice([0, 0.01, 0.25, 2]),
        "min_share": draw.choice([0, 1 / 16, 1 / 4]),
        "min_insufficient_share": draw.choice([0, 1 / 8, 1 / 2]),
    }
    return inputs, terms, settings, draw.choice([-1.0, 0.0, 1.0]), draw.sample(CODES[:-1], 2)


@pytest.mark.parametrize("rules", RULES_OF)
def test_the_rules_agree_with_the_oracle(rules):
    draw, seen = random.Random(0), set()
    for _ in range(1000):
        inputs, terms, settings, score, inquiries = random_case(draw)
        policy, names = ReasonPolicy(**settings), list(inputs)
        declined = policy.cutoff is not None and score == {"high": 1, "low": -1}[policy.adverse]
        status, baseline, expected = expected_letter(
            inputs, described_terms(inputs, terms), CODES, policy, declined, inquiries, rules
        )
        lines, reasons = rank(inputs, score, 0, CODES, terms, inquiries, rules, **settings)
        cited = [reasons.features[start:end] for start, end in pairwise(reasons.feature_starts)]
        assert lines == [(code, round(float(gap), 9), kind) for code, gap, kind, _ in expected]
        assert [[names[at] for at in each] for each in cited] == [each[-1] for each in expected]
        assert Status(reasons.status.item()).name.lower() == status
        assert reasons.against_cutoff.item() == (baseline == "cutoff")
        seen |= {status, *(kind for _, _, kind in lines)}
        seen |= {"fell back"} if baseline != policy.baseline else set()
        seen |= {"late inquiry"} if len(lines) > policy.max_reasons else set()
    assert len(seen) == 8, "every status, subtype and special case is met"


@pytest.mark.parametrize("bundle", ["exact_bundle", "approximate_bundle"])
def test_a_batch_with_a_limit_for_each_row_gets_the_reasons_of_its_rows(bundle, portfolio, request):
    model = bundle_file.load(request.getfixturevalue(bundle)).model
    decisions, limits = (
        decide(model, encode_all(portfolio[0][:200], model.encoders)),
        np.arange(200) % 4,
    )
    batch = both_ways(model.rulebook, decisions.rows, decisions.parts, decisions.declined, limits)
    for row, (start, end) in enumerate(pairwise(batch.row_starts)):
        alone = decisions[row : row + 1]
        reasons = model.rulebook.reasons(alone.rows, alone.parts, alone.declined, limits[row])
        assert reasons.code.tolist() == batch.code[start:end].tolist()
        assert reasons.channels.tolist() == batch.channels[:, start:end].tolist()
