"""`triad serve` with the conformance models, three of which are given a fault.

Usage: python -m tests.conformance.server FOLDER [FLAGS OF triad serve]
"""

import fcntl
import shutil
import sys
from functools import partial
from pathlib import Path

from triad_server.cli.main import main
from triad_server.service import engine
from triad_server.service.recorder import Receipt
from triad_server.service.served import ServedModel

MODELS = ("loans", "draft", "no_cutoff", "ratio", "unbalanced", "broken", "unrecorded")


def prepare(folder):
    """Fill the folder once, however many servers start in it together."""
    folder.mkdir(parents=True, exist_ok=True)
    bundles = [folder / f"{name}.triad" for name in MODELS]
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not bundles[-1].exists():
            # Slow to import, and a restart needs neither.
            from tests.conformance.certificates import write_certificates
            from tests.conformance.model import write_bundle

            write_certificates(folder)
            write_bundle(bundles[0])
            write_bundle(bundles[1], 'placeholder = true\ninquiries = ["YEAR"]\n')
            write_bundle(bundles[2], cutoff=None)
            write_bundle(bundles[3], 'levers = { owed = "down" }\n', derives_debt=True)
            for copy in bundles[4:]:
                shutil.copy(bundles[0], copy)
    return bundles


def inject_faults():
    """The faults come after the checks at load, so the server's own handling has to meet them."""
    load = ServedModel.__init__

    def load_and_damage(served, name, bundle):
        load(served, name, bundle)
        scores = served.model.scorer.raw_scores
        faults = {"unbalanced": lambda rows: scores(rows) + 1, "broken": _crash}
        if name in faults:
            vars(served.model.scorer)["raw_scores"] = faults[name]

    def answer_and_lose_records(answer, waiting, *arguments, **options):
        (lost := Receipt()).settle(on_disk=False)
        outcomes = zip(waiting, answer(waiting, *arguments, **options), strict=True)
        return [
            outcome._replace(receipt=lost) if applicant.served.ref.name == "unrecorded" else outcome
            for applicant, outcome in outcomes
        ]

    ServedModel.__init__ = load_and_damage
    engine.explain_applicants = partial(answer_and_lose_records, engine.explain_applicants)
    engine.search_for_changes = partial(answer_and_lose_records, engine.search_for_changes)


def _crash(_rows):
    raise RuntimeError("an injected fault")


if __name__ == "__main__":
    program, folder, *flags = sys.argv
    listen = [] if "--listen" in flags else ["--listen", "127.0.0.1:0"]
    sys.argv = [program, "serve", *map(str, prepare(Path(folder))), *flags, *listen]
    inject_faults()
    main()
