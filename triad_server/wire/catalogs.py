"""A catalog and its levers, to protobuf and back."""

from triad_server.errors import InputError, name_some
from triad_server.reasons.catalog import Catalog, FeatureCodes, SpecialValue
from triad_server.reasons.levers import Lever, Move
from triad_server.wire.by_name import instance_of, message_of
from triad_server.wire.generated.v1 import model_pb2 as pb

_MOVE_NUMBERS = {
    None: pb.MOVE_UNSPECIFIED,
    Move.DOWN: pb.MOVE_DOWN,
    Move.UP: pb.MOVE_UP,
    Move.EITHER: pb.MOVE_EITHER,
    Move.SUPPLY: pb.MOVE_SUPPLY,
}
_MOVES = {number: move for move, number in _MOVE_NUMBERS.items()}


def catalog_message(catalog: Catalog) -> pb.Catalog:
    codes = (pb.ReasonCode(code=code, text=text) for code, text in catalog.codes.items())
    features = (
        message_of(pb.FeatureCodes, entry, feature=name) for name, entry in catalog.features.items()
    )
    levers = map(lever_message, catalog.levers)
    return message_of(pb.Catalog, catalog, codes=codes, features=features, levers=levers)


def catalog_from(message: pb.Catalog) -> Catalog:
    def specials(owner: pb.Catalog | pb.FeatureCodes) -> tuple[SpecialValue, ...]:
        return tuple(instance_of(SpecialValue, each) for each in owner.special)

    def entry_from(entry: pb.FeatureCodes) -> FeatureCodes:
        names = "code", "density_code", "high_code", "low_code"
        optional = {name: getattr(entry, name) or None for name in names}
        return instance_of(FeatureCodes, entry, special=specials(entry), **optional)

    return instance_of(
        Catalog,
        message,
        codes={entry.code: entry.text for entry in message.codes},
        features={entry.feature: entry_from(entry) for entry in message.features},
        special=specials(message),
        levers=tuple(map(lever_from, message.levers)),
    )


def lever_message(lever: Lever) -> pb.Lever:
    return message_of(pb.Lever, lever, move=_MOVE_NUMBERS[lever.move])


def lever_from(message: pb.Lever) -> Lever:
    if message.move not in _MOVES:
        raise InputError(
            f"lever {name_some([message.field])} has a move that this release does not know of"
        )
    return instance_of(Lever, message, move=_MOVES[message.move])
