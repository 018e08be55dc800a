"""The rules of docs/method.md, in exact fractions. It shares no code with the product."""

from collections import defaultdict
from fractions import Fraction


def expected_letter(inputs, terms, codes, policy, declined, inquiries, rules):
    """Return the status, the baseline, and each reason's code, gap, subtype and features.

    `terms` maps a tuple of names to its (f, w, means), where `means` has an (overall, observed)
    pair under each baseline's name.
    """
    sign = 1 if policy.adverse == "high" else -1
    code_of = {name: each.own_code(name) for name, each in inputs.items()}

    def share(name, term):
        bearers = [each for each in term if inputs[each].missing] or term
        return Fraction(name in bearers, len(bearers))

    def gap_of(name, baseline):
        overall, observed = (
            sum(
                sign * (Fraction(f) - Fraction(means[baseline][which])) * share(name, term)
                for term, (f, _, means) in terms.items()
            )
            for which in (0, 1)
        )
        may_count = inputs[name].missing or (observed > 0 and not inputs[name].clean)
        return overall if may_count else min(overall, 0)

    def subtype_of(name):
        own = inputs[name]
        sizes = [
            (abs(Fraction(f)) or Fraction(1, 10**150), Fraction(w)) for f, w, _ in terms.values()
        ]
        shares = [share(name, term) for term in terms]
        information = sum(s * size * w for s, (size, w) in zip(shares, sizes, strict=True))
        density = sum(s * size * (1 - w) for s, (size, w) in zip(shares, sizes, strict=True))
        if own.missing:
            return "missing"
        return "density" if own.thin or (density > information and not own.borne_out) else "none"

    def reasons_against(baseline):
        gaps, by_code = {name: gap_of(name, baseline) for name in inputs}, defaultdict(int)
        for name, gap in gaps.items():
            by_code[code_of[name]] += gap
        ranked = sorted((c for c in codes if by_code[c] > 0), key=lambda code: -by_code[code])
        total = sum(by_code[code] for code in ranked)
        # Today a code is large enough if its adverse features are, or those of a lower code.
        adverse_sums = [sum(max(gaps[n], 0) for n in inputs if code_of[n] == c) for c in ranked]
        material = []
        for code in ranked:
            adverse = [name for name in inputs if code_of[name] == code and gaps[name] > 0]
            features = sorted(adverse, key=lambda name: -gaps[name])
            subtype, least = subtype_of(features[0]), policy.min_share
            if subtype == "missing" or (subtype == "density" and rules == "format 1"):
                least = max(least, policy.min_insufficient_share)
            if rules == "today" and not inputs[features[0]].helps:
                continue
            is_large = max(adverse_sums[ranked.index(code) :]) >= Fraction(policy.min_share) * total
            if rules == "today" and (code in inquiries or is_large):
                least = 0
            is_top, gap = not material, by_code[code]
            has_share = gap >= Fraction(least) * total
            if (is_top or has_share) and (gap >= policy.min_gap or (is_top and declined)):
                worded = subtype == "density" and inputs[features[0]].density_code
                material.append((code, (worded or code, gap, subtype, features)))
        late = [reason for code, reason in material[policy.max_reasons :] if code in inquiries]
        return [reason for _, reason in material[: policy.max_reasons]] + late[:1]

    baseline = policy.baseline
    if declined and not reasons_against(baseline):
        baseline = "cutoff"
    reasons = reasons_against(baseline)
    untrue = any(inputs[features[0]].unworded for *_, features in reasons)
    if (declined and not reasons) or (
        untrue and (declined or policy.cutoff is None or rules == "today")
    ):
        return "needs_review", baseline, []
    return "found" if reasons else "no_material_factor", baseline, reasons
