"""A search's answer as a Counteroffer message."""

from collections.abc import Iterator

import numpy as np

from triad_server.changes.answers import Counteroffer, Plan
from triad_server.engine.prepared import PreparedModel
from triad_server.wire.by_name import message_of
from triad_server.wire.generated.v1 import changes_pb2 as pb


def counteroffer_message(model: PreparedModel, offer: Counteroffer) -> pb.Counteroffer:
    def scales(raw_score: float) -> dict[str, float | None]:
        known = {name: float(each[0]) for name, each in model.scales(np.array([raw_score])).items()}
        return {name: known.get(name) for name in ("probability", "points")}

    plans = [
        message_of(pb.Plan, plan, changes=_changes(plan), **scales(plan.raw_score))
        for plan in offer.plans
    ]
    status = f"CHANGE_STATUS_{offer.status.name}"
    return message_of(pb.Counteroffer, offer, status=status, plans=plans, **scales(offer.raw_score))


def _changes(plan: Plan) -> Iterator[pb.Change]:
    """Convert a plan's changes. An example of a missing value must never read as advice."""
    has_supplied = any(change.is_supplied for change in plan.changes)
    for change in plan.changes:
        message, value = pb.Change(field=change.field), change.value
        if change.is_supplied:
            example = {"string_value" if isinstance(value, str) else "number_value": value}
            message.supply.CopyFrom(message_of(pb.Supply, change, example=example))
        elif isinstance(value, str):
            message.level = value
        else:
            message.number = value
        if not has_supplied:
            message.if_others_hold.CopyFrom(message_of(pb.Alternatives, change))
        yield message
