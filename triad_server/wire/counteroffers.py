"""A search's answer as a Counteroffer message."""

import numpy as np
from google.protobuf.struct_pb2 import Value

from triad_server.changes.answers import Change, Counteroffer
from triad_server.engine.prepared import PreparedModel
from triad_server.wire.by_name import message_of
from triad_server.wire.generated.v1 import changes_pb2 as pb


def counteroffer_message(model: PreparedModel, offer: Counteroffer) -> pb.Counteroffer:
    def scales(raw_score: float) -> dict[str, float | None]:
        known = {name: float(each[0]) for name, each in model.scales(np.array([raw_score])).items()}
        return {name: known.get(name) for name in ("probability", "points")}

    plans = [
        message_of(pb.Plan, plan, changes=map(_change, plan.changes), **scales(plan.raw_score))
        for plan in offer.plans
    ]
    status = f"CHANGE_STATUS_{offer.status.name}"
    return message_of(pb.Counteroffer, offer, status=status, plans=plans, **scales(offer.raw_score))


def _change(change: Change) -> pb.Change:
    value = change.value
    typed = Value(string_value=value) if isinstance(value, str) else Value(number_value=value)
    return message_of(pb.Change, change, value=typed)
