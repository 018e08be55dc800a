"""Refuse a model that no bundle can hold, before the long work on its replicas."""

from collections.abc import Sequence

from triad_server.bundle import container
from triad_server.bundle.scoring_models import scoring_message
from triad_server.errors import ModelError
from triad_server.frameworks.protocol import Source
from triad_server.model.scoring_model import ScoringModel


def require_room(source: Source, replicas: Sequence[ScoringModel] | int) -> None:
    """Refuse a model that is too large with its replicas.

    `replicas` are those that the bundle keeps, or how many will be refitted. A refit has the
    model's parameters and number of trees, and so about its size.
    """
    model, native = source.model, source.native
    served = _bytes_of(model)
    sizes = [served] * replicas if isinstance(replicas, int) else list(map(_bytes_of, replicas))
    alone = served + len(model.identity) + (len(native.content) if native else 0)
    if (total := alone + sum(sizes)) <= container.MAX_BYTES:
        return
    fitting = (container.MAX_BYTES - alone) // max(sizes, default=served)
    way_out = f"at most {fitting} replicas, or " if sizes and fitting >= 2 else ""
    raise ModelError(
        f"with {len(sizes)} replicas the bundle would hold about {total:,} bytes, and the limit is "
        f"{container.MAX_BYTES:,}. Use {way_out}a model with fewer trees or leaves"
    )


def require_room_for_refits(source: Source, n_bags: int) -> None:
    """Do the same before refitting. An additive model's replicas are kept only as small tables."""
    require_room(source, 0 if source.model.is_additive else n_bags)


def _bytes_of(model: ScoringModel) -> int:
    return scoring_message(model).ByteSize()
