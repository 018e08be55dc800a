"""The table of fields agrees with the contract, and a new line in it reaches every output."""

import doctest
import json
from dataclasses import replace

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.descriptor import FieldDescriptor as Declared

from triad_server.api import explanation as frames
from triad_server.bundle import file as bundle_file
from triad_server.data.frames import encode_all
from triad_server.engine import fields
from triad_server.engine.deciding import decide
from triad_server.engine.fields import Choice, Field, OneOf, Text, TextList
from triad_server.errors import InputError
from triad_server.portfolio import json_lines
from triad_server.portfolio.scoring import ScoredChunk
from triad_server.portfolio.wide import wide_table
from triad_server.reasons.rulebook import Rulebook
from triad_server.wire import batches, explanations, json_answers
from triad_server.wire.generated.v1 import batch_pb2, errors_pb2
from triad_server.wire.generated.v1 import explanation_pb2 as pb

TYPES = {
    "number": {Declared.TYPE_DOUBLE},
    "integer": {Declared.TYPE_UINT32},
    "flag": {Declared.TYPE_BOOL},
    "channels": {Declared.TYPE_MESSAGE},
    Choice: {Declared.TYPE_ENUM},
    Text: {Declared.TYPE_STRING},
    TextList: {Declared.TYPE_STRING},
}
# Each table, its message, and the fields of the message that only give a result its structure.
MESSAGES = [
    (fields.PER_APPLICANT, pb.Explanation, ["reasons", "features"]),
    (fields.PER_REASON, pb.Reason, []),
    (fields.PER_FEATURE, pb.FeatureExplanation, ["name"]),
]


@pytest.fixture(scope="module")
def results(exact_bundle, portfolio):
    model = bundle_file.load(exact_bundle).model
    return decide(model, encode_all(portfolio[0][:30], model.encoders))


def is_repeated(field):
    """protobuf 6.30 has no `is_repeated`, and 7 has no `label`."""
    return field.default_value == []


def holds_lists(kind):
    return isinstance(kind, TextList) or (isinstance(kind, OneOf) and [] in kind.values)


def types_of(kind):
    if isinstance(kind, OneOf):
        return {Declared.TYPE_ENUM if holds_lists(kind) else Declared.TYPE_BOOL}
    return TYPES[kind if isinstance(kind, str) else type(kind)]


@pytest.mark.parametrize(("table", "message", "structure"), MESSAGES)
def test_a_table_and_its_message_have_the_same_fields(table, message, structure):
    declared = message.DESCRIPTOR.fields_by_name
    assert sorted([*(field.name for field in table), *structure]) == sorted(declared)
    for field in table:
        own = declared[field.name]
        assert own.type in types_of(field.kind), field.name
        assert is_repeated(own) == holds_lists(field.kind), field.name
        if field.kind == "channels":
            assert list(own.message_type.fields_by_name) == list(fields.CHANNELS)
        if isinstance(field.kind, Choice):
            numbers = {value.number for value in explanations.enum_values(field.kind.names, own)}
            assert numbers | {0} == set(own.enum_type.values_by_number), field.name
            assert max(numbers) < 128, "an enum is written as one byte"
        if isinstance(field.kind, OneOf) and holds_lists(field.kind):
            names = [value.name.partition("_")[2].lower() for value in own.enum_type.values[1:]]
            assert max(field.kind.values, key=len) == names


def test_a_batchs_columns_have_the_fields_per_feature():
    declared = dict(batch_pb2.FeatureColumn.DESCRIPTOR.fields_by_name)
    del declared["name"]
    kinds = {}
    for field in fields.PER_FEATURE:
        assert not isinstance(field.kind, Text | TextList)
        flat = field.kind == "channels"
        kinds |= dict.fromkeys(fields.CHANNELS, "number") if flat else {field.name: field.kind}
    assert kinds.keys() == declared.keys()
    assert all(is_repeated(own) and own.type in types_of(kinds[n]) for n, own in declared.items())


def test_a_field_that_can_be_absent_is_optional(approximate_bundle, portfolio):
    model = bundle_file.load(approximate_bundle).model
    results = decide(model, encode_all(portfolio[0][:3], model.encoders))
    absent = [
        message.DESCRIPTOR.fields_by_name[field.name]
        for table, message, _ in MESSAGES
        for field in table
        if field.read(results) is None
    ]
    assert {"points", "declined"} <= {own.name for own in absent}
    assert all(own.has_presence for own in absent)


def test_a_choice_refuses_numbers_that_would_index_from_the_end():
    with pytest.raises(ValueError, match="negative"):
        Choice({-1: "low", 1: "high"})


def test_channels_and_scores_rank_nothing(results, monkeypatch):
    monkeypatch.delattr(Rulebook, "reasons")
    result = frames.TriadExplanation(
        decide(replace(results.model, policy=None), results.rows), None, None
    )
    assert list(result.scores)[:4] == ["raw_score", "ES", "ES_signed", "KR"]
    assert list(result.channels)[:8] == ["row", "feature", "I", "D", "M", "w", "oov", "missing"]


def test_the_examples_in_help(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own = vars(frames.TriadExplanation)
    members = [own[name] for name in own if not name.startswith("_")]
    # The class's example comes first, as it makes the `result` that the others use.
    public = [frames.TriadExplanation, *members, frames.channel_mass, frames.reconciliation_error]
    assert all(">>>" in each.__doc__ for each in public)
    text = "\n\n".join(each.__doc__ for each in public)
    test = doctest.DocTestParser().get_doctest(text, dict(vars(frames)), "help", None, None)
    assert doctest.DocTestRunner().run(test).failed == 0


# What follows extends a copy of the contract, and the tables, with a field of each kind.
COUNTS = [0, 1, 127, 128, 16_384, 2**31, 2**32 - 1]
SIDE = Choice({0: None, 1: "up", 2: "down"})


def cycle(values, like):
    return np.resize(values, like.shape)


def extended_contract():
    pool = descriptor_pool.DescriptorPool()
    files = [
        descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        for module in (errors_pb2, pb, batch_pb2)
    ]
    side = files[1].enum_type.add(name="Side")
    for number, name in (0, "UNSPECIFIED"), (5, "UP"), (3, "DOWN"):
        side.value.add(name=f"SIDE_{name}", number=number)
    messages = {message.name: message for file in files for message in file.message_type}
    for name in "Reason", "FeatureExplanation", "FeatureColumn":
        message, many = messages[name], name == "FeatureColumn"
        label = Declared.LABEL_REPEATED if many else Declared.LABEL_OPTIONAL
        message.field.add(name="side", number=90, type_name=".triad.v1.Side", label=label)
        count = message.field.add(name="new_count", number=91, label=label)
        count.type = Declared.TYPE_UINT32
        if not many:
            count.proto3_optional, count.oneof_index = True, len(message.oneof_decl)
            message.oneof_decl.add(name="_new_count")
    messages["Explanation"].field.add(name="new_flag", number=90, type=Declared.TYPE_BOOL)
    for file in files:
        pool.Add(file)
    found = (pool.FindMessageTypeByName(f"triad.v1.{n}") for n in ("Explanation", "FeatureColumn"))
    return map(message_factory.GetMessageClass, found)


@pytest.fixture
def extended(monkeypatch):
    """The new message classes, and a list that makes the counts absent while it is empty."""
    explanation, column = extended_contract()
    monkeypatch.setattr(explanations, "Explanation", explanation)
    monkeypatch.setattr(json_answers, "Explanation", explanation)
    monkeypatch.setattr(batches, "FeatureColumn", column)
    counts = list(COUNTS)

    def added(like):
        return (
            Field("side", SIDE, lambda r: cycle([0, 1, 2], like(r))),
            Field("new_count", "integer", lambda r: cycle(counts, like(r)) if counts else None),
        )

    for table, lines in {
        "PER_APPLICANT": (Field("new_flag", "flag", lambda r: np.arange(len(r)) % 2 == 1),),
        "PER_REASON": added(lambda r: r.reasons.gap),
        "PER_FEATURE": added(lambda r: r.parts.weight),
    }.items():
        monkeypatch.setattr(fields, table, getattr(fields, table) + lines)
    return explanation, column, counts


def repeats(actual, pattern):
    return len(actual) > len(pattern) and all(
        value == pattern[at % len(pattern)] for at, value in enumerate(actual)
    )


def test_new_fields_reach_every_output_and_may_come_and_go(results, extended):
    explanation, _, counts = extended
    model = results.model
    printer = json_answers.JsonPrinter(model, canonical=True)
    writer = explanations.ExplanationWriter(model)
    scored = ScoredChunk(np.arange(30), [None] * 30, results, 1.0)
    digests, named = fields.Digests("a", "b"), {"digest": "a", "modelDigest": "b"}
    for expected in COUNTS, [None], COUNTS:
        counts[:] = [count for count in expected if count is not None]
        answers = list(map(explanation.FromString, writer.write(results, True)))
        assert repeats([answer.new_flag for answer in answers], [False, True])
        for name in "reasons", "features":
            entries = [entry for answer in answers for entry in getattr(answer, name)]
            assert repeats([entry.side for entry in entries], [0, 5, 3])
            sent = [entry.new_count if entry.HasField("new_count") else None for entry in entries]
            assert repeats(sent, expected)

        lines = map(json.loads, json_lines.json_lines(printer, digests, scored).splitlines())
        for row, (line, answer) in enumerate(zip(lines, answers, strict=True)):
            assert line == {"row": row, "id": None, **json_format.MessageToDict(answer), **named}

        result = frames.TriadExplanation(results, None, None)
        wide = wide_table(digests, scored, len(model.schema), True).to_pylist()
        assert repeats(result.decisions["new_flag"].tolist(), [False, True])
        assert repeats([line["new_flag"] for line in wide], [False, True])
        for frame, prefix in (
            (result.reasons(), "reason_{rank}_"),
            (
                result.channels,
                "feature_{feature}_",
            ),
        ):
            records = frame.to_dict("records")
            for name, pattern in ("side", [None, "up", "down"]), ("new_count", expected):
                assert repeats([record.get(name) for record in records], pattern)
                cells = [wide[r["row"]].get(prefix.format(**r) + name) for r in records]
                assert repeats(cells, pattern)


def test_new_fields_reach_a_batchs_columns(results, extended):
    class Response:
        features = tuple(extended[1]() for _ in results.model.schema.names)

    batches.add_feature_columns(
        Response, decide(results.model, results.rows, refused={1: InputError("no")})
    )
    for name, pattern in ("side", [0, 5, 3]), ("new_count", COUNTS):
        expected = np.insert(cycle(pattern, results.parts.weight[1:]), 1, 0, axis=0)
        assert [list(getattr(each, name)) for each in Response.features] == expected.T.tolist()
