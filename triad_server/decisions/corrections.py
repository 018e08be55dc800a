"""Corrections to TRIAD that change what an older bundle answers.

When a record differs on replay, each correction that touches its applicant is given as a cause.
To add a correction, write a function that yields its sentences, and list it in `_CORRECTIONS`.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from triad_server.engine.prepared import PreparedModel
from triad_server.model.encoding import FeatureEncoder
from triad_server.model.number_grammar import parse_number


def causes_of_difference(record: Mapping[str, Any], model: PreparedModel) -> list[str]:
    """Say which corrections since the record was written can change its outcome."""
    return [
        cause
        for last_faulty_format, correction in _CORRECTIONS
        if record["format"] <= last_faulty_format
        for cause in correction(record["inputs"], model)
    ]


def _text_is_read_as_in_a_file(inputs: Mapping[str, Any], model: PreparedModel) -> Iterator[str]:
    always_missing = {"nan", *(text.strip().lower() for text in model.missing_spellings)}
    for encoder in model.encoders:
        name, text = encoder.feature.name, inputs.get(encoder.feature.name)
        if not isinstance(text, str) or text in encoder.feature.levels:
            continue
        if encoder.spells_missing(text):
            if text.strip().lower() not in always_missing:
                yield (
                    f"'{name}' was sent as text that spells missing, such as N/A. TRIAD took such "
                    "text for an unseen level or an error, and now takes it for missing"
                )
        elif encoder.feature.categorical and _is_respelled_level(encoder, text):
            yield (
                f"'{name}' was sent as a level with other accents, padding or separators than the "
                "model's. TRIAD now matches such text as it does in a file, or refuses it"
            )


def _is_respelled_level(encoder: FeatureEncoder, text: str) -> bool:
    """Say whether text that is not exactly a level is now matched to one, or refused."""
    _, errors = encoder.encode_column([text])
    return bool(errors) or encoder.levels.find(text) is not None


def _negative_fraction_is_unseen(inputs: Mapping[str, Any], model: PreparedModel) -> Iterator[str]:
    for feature in model.schema.features:
        number = parse_number(str(inputs.get(feature.name)))
        if feature.negative_fractions_unseen and -1 < (number or 0) < 0:
            yield (
                f"'{feature.name}' was sent as a negative fraction. TRIAD took that for code 0, "
                "and now takes it for an unseen level, as the model's library does"
            )


# Each correction, after the last record format that a TRIAD with the fault wrote.
_CORRECTIONS = [(1, _text_is_read_as_in_a_file), (1, _negative_fraction_is_unseen)]
