"""What the scoring pod needs to compute the same score as the sidecar, and to prove it."""

import json
from dataclasses import asdict
from pathlib import Path

from triad_server.atomic import write_atomically
from triad_server.bundle.file import Bundle
from triad_server.engine.check_rows import TOLERANCE
from triad_server.engine.prepared import PreparedModel
from triad_server.model.columns import Column
from triad_server.model.encoding import USUAL_MISSING
from triad_server.model.expression_text import expression_text
from triad_server.model.expressions import Expression
from triad_server.model.schema import Feature, Schema

# How FeatureEncoder finds a level's code, in words, for the author of a scorer in any language.
LEVEL_RULE = (
    "Null and NaN are missing. Write any other value as text: a whole number without a fraction, "
    "and a boolean as True or False.",
    "Text that is exactly a key of `codes` has that code.",
    "Otherwise trim white space from the text and from the keys, and put any of up to 256 "
    "characters in Unicode NFC. Text that is not blank and now matches one key has its code.",
    "Text that is a decimal number under 2^53 in size stands for its value, and true and false, "
    "in any case, for 1 and 0.",
    "The text None is missing, and so is one of `missing_spellings`, in any case or as an equal "
    "number, unless it equals a key.",
    "Where the feature `truncates`, the value must be a number: cut off its fraction. But where "
    "it has `negative_fractions_unseen`, a negative fraction is an unseen level.",
    "A value that now equals one key has its code. One that equals several, that is blank, or "
    "that would equal a key but for a decimal comma or thousands separators, is an error. Any "
    "other is an unseen level.",
)
# How an Expression is evaluated, likewise.
DERIVED_RULE = (
    "Callers send no feature that is in `derived`. Compute each in 64-bit floats, from the other "
    "features as they are encoded, before `impute`. Give the model's file its `model_inputs`.",
    "In a `tree`, a number is itself, and text is that feature's number or its level's code. A "
    "list is an operation, followed by its operands.",
    "A comparison gives 1 or 0, and any number but 0 is true. `if` gives its second operand where "
    "its first is true, and else its third. `round` takes a half to the even number.",
    "A date is its days since 1970-01-01, of which `year` and `month` give the calendar's, with "
    "January as 1.",
    "`fill` gives its first operand, or its second where the first is missing. Evaluate each of "
    "the two as a whole tree, by these rules.",
    "`sum`, `product`, `mean`, `smallest`, `largest`, `median`, `count`, `var` and `std` evaluate "
    "each operand as a whole tree, skip those that are missing, and work from the left. With none "
    "left, `sum` and `count` are 0, `product` is 1, and the others are missing. `var` and `std` "
    "divide by one less than the count, and are missing for a single value.",
    "A tree's value is missing where a feature outside all of those is missing, and where a step "
    "that the value depends on has no finite result, such as a division by zero.",
)


def export(bundle: Bundle, folder: Path) -> list[Path]:
    """Write the scorer's files into a folder, and return their paths."""
    # The digest is written last, so a scorer that sees a new digest finds that model's files.
    contents = {
        **dict([bundle.model.native] if bundle.model.native else []),
        "encoding.json": _json(_encoding(bundle)),
        "test_vectors.json": _json(_test_vectors(bundle)),
        "model_digest": bundle.model_digest.encode(),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        write_atomically(folder / name, content)
    return [folder / name for name in contents]


def _encoding(bundle: Bundle) -> dict[str, object]:
    model, policy = bundle.model, bundle.model.reason_policy
    return {
        "model_digest": bundle.model_digest,
        "library": model.provenance.framework,
        "model_file": model.native.name if model.native else None,
        "link": {name: value for name, value in asdict(model.link).items() if value is not None},
        "adverse": policy.adverse,
        "cutoff": policy.cutoff,
        "points": asdict(policy.points) if policy.points else None,
        "missing_spellings": [*model.missing_spellings, *sorted(USUAL_MISSING)],
        "level_rule": LEVEL_RULE,
        "features": list(map(_feature_encoding, model.schema.features)),
    } | _derivation(model)


def _derivation(model: PreparedModel) -> dict[str, object]:
    """Describe the derived features, and the order in which the model's file takes its inputs."""
    schema = model.schema
    if not schema.expressions:
        return {}
    derived = {
        schema.names[at]: {
            "text": expression_text(each, schema.fields),
            "tree": _tree(each, schema),
        }
        for at, each in schema.expressions.items()
    }
    # A library computes its own combinations of features, so those columns are no inputs.
    inputs = [
        schema.names[each.feature] for each in model.scorer.columns if isinstance(each, Column)
    ]
    return {
        "derived": derived,
        "derived_rule": DERIVED_RULE,
        "model_inputs": inputs if model.native else None,
    }


def _tree(node: Expression, schema: Schema) -> object:
    if node.operation in ("number", "input"):
        return schema.names[node.position] if node.operation == "input" else node.number
    return [node.operation, *(_tree(operand, schema) for operand in node.operands)]


def _feature_encoding(feature: Feature) -> dict[str, object]:
    described: dict[str, object] = {"name": feature.name, "kind": "numeric"}
    if feature.categorical:
        described |= {
            "kind": "categorical",
            "codes": dict(zip(feature.levels, feature.codes, strict=True)),
            "truncates": feature.truncates,
            "takes_unseen": feature.takes_unseen,
        }
    described["takes_missing"] = feature.takes_missing
    optional = {
        "impute": feature.fill,
        "text_form": feature.text_form and feature.text_form.example,
        "missing_marker": feature.missing_marker,
        "negative_fractions_unseen": feature.negative_fractions_unseen or None,
    }
    return described | {name: value for name, value in optional.items() if value is not None}


def _test_vectors(bundle: Bundle) -> dict[str, object]:
    return {
        "model_digest": bundle.model_digest,
        "relative_tolerance": TOLERANCE,
        "rounding": bundle.model.scorer.rounding,
        "applicants": _scored_check_rows(bundle.model),
    }


def _scored_check_rows(model: PreparedModel) -> list[dict[str, object]]:
    """Score the check rows as a request would be, where a spelling of missing means missing."""
    values, policy = model.check_rows.values, model.reason_policy
    rows, refused = model.check_rows.encoded(model.encoders)
    rows = model.schema.with_derived(rows)
    raw_scores, refused = (
        model.scorer.raw_scores(rows),
        model.schema.errors_of_derived(rows) | refused,
    )
    answers = {"raw_score": raw_scores, **model.scales(raw_scores)}
    declined = {} if policy.cutoff is None else {"declined": policy.declined(raw_scores)}
    return [
        {
            "features": {
                each.name: value for each, value in zip(model.schema.fields, row, strict=True)
            }
        }
        | {name: column[at].item() for name, column in (answers | declined).items()}
        for at, row in enumerate(values)
        if at not in refused
    ]


def _json(document: object) -> bytes:
    return (json.dumps(document, indent=2, ensure_ascii=False) + "\n").encode()
