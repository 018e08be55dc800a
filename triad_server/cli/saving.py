"""Write a bundle, and say what it holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from triad_server.cli.console import note, say
from triad_server.errors import CatalogError

if TYPE_CHECKING:
    from triad_server.engine.prepared import PreparedModel


def save_and_tell(model: "PreparedModel", out: Path) -> None:
    from triad_server.bundle.file import bundle_of
    from triad_server.engine.cutoff_summary import cutoff_summary

    bundle = bundle_of(model)
    bundle.save(out)
    if model.catalog.placeholder:
        note(
            "the reasons have placeholder wording; `triad catalog` starts a file for your own, "
            "which counts as approved once you delete its line `placeholder = true`"
        )
    if model.has_older_rules:
        note("the bundle keeps its older reason rules; `triad upgrade` gives it today's")
    for name, value in model.provenance.facts().items():
        say(f"{name[0].upper()}{name[1:]}: {value}")
    if model.reference.applicants:
        say(f"Baselines and drift: {model.population}")
    if summary := cutoff_summary(model):
        say(f"Cutoff: {summary}")
    n_derived = len(model.schema.expressions)
    derived = f", {n_derived} of them derived" if n_derived else ""
    say(f"Wrote {out}: {model.attribution.mode} mode, {len(model.schema)} features{derived}")
    say(f"  digest       {bundle.digest}")
    say(f"  model_digest {bundle.model_digest}")


@contextmanager
def keeping_a_draft(out: Path) -> Iterator[None]:
    """Save a draft if a catalog is refused after the fit, so that `reword` can finish the work."""
    from triad_server.build.wording import WordingError
    from triad_server.bundle.file import bundle_of

    try:
        yield
    except WordingError as error:
        # Its suffix keeps a server that watches the folder from loading it.
        draft = out.with_name(f"{out.name}.draft")
        bundle_of(error.draft).save(draft)
        raise CatalogError(
            f"{error}. The fit is kept in {draft}: once the catalog is mended, run `triad reword "
            f"{draft} --catalog FILE --out {out}`"
        ) from None
