import numpy as np
import pytest
from google.protobuf.message import DecodeError

from triad_server.bundle import parts
from triad_server.bundle.parts import Parts
from triad_server.wire.generated.bundle.v2 import bundle_pb2 as pb

MODEL = pb.ScoringModel(
    forest=pb.Forest(threshold=[0.5] * 40, left=[-1, 300], averaged=True, base_score=2),
    columns=[pb.Column(feature=200), pb.Column()],
    rounding=0.25,
    identity="é" * 100,
)
DATA = MODEL.SerializeToString()


def split(data):
    return Parts(pb.ScoringModel, memoryview(data), "forest", "identity")


def joined(found):
    message = pb.ScoringModel(identity=str(found.one("identity"), "utf-8"))
    if found.each("forest"):
        message.forest.MergeFromString(bytes(found.one("forest")))
        message.forest.SetInParent()
    message.MergeFrom(found.rest)
    return message


def test_the_parts_make_up_the_message():
    found = split(DATA)
    assert found.known() == pb.ScoringModel(columns=MODEL.columns, rounding=0.25)
    assert joined(found) == MODEL


def test_an_absent_field_is_empty():
    assert split(b"").one("identity") == b""
    assert split(b"").each("forest") == []


def test_a_field_that_stands_twice_is_refused():
    with pytest.raises(ValueError, match="its forest stands twice"):
        split(DATA + DATA).one("forest")


def test_a_bulky_field_that_is_a_number_is_refused():
    number = pb.ScoringModel.DESCRIPTOR.fields_by_name["identity"].number
    with pytest.raises(ValueError, match="its identity is of the wrong type"):
        split(bytes([number << 3, 1]))


def test_the_number_of_fields_is_limited(monkeypatch):
    monkeypatch.setattr(parts, "_MOST_FIELDS", 4)
    with pytest.raises(ValueError, match="over 4 fields"):
        split(DATA)


def test_damaged_bytes_are_refused_or_read_as_protobuf_reads_them():
    random, refused = np.random.default_rng(0), 0
    damaged = [DATA[:end] for end in range(len(DATA))]
    for at, byte in zip(range(len(DATA)), random.bytes(len(DATA)), strict=True):
        damaged.append(DATA[:at] + bytes([byte]) + DATA[at + 1 :])
    for data in damaged:
        try:
            ours = joined(split(data))
        except (ValueError, DecodeError):
            refused += 1
        else:
            assert ours == pb.ScoringModel.FromString(data)
    assert len(DATA) - 10 < refused < len(damaged)
