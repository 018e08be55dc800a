"""Versions that outlive a restart, withdrawals, the default model, and a bad bundle at start."""

import asyncio
import errno
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.service.harness import InProcess, Scrape, failure, kind, messages, request
from tests.support.portfolios import columns_of, requests_of
from tests.support.processes import Server, wait_until
from triad_server import TriadExplainer
from triad_server.atomic import write_atomically
from triad_server.bundle import file as bundle_file
from triad_server.decisions.files import bundle_path
from triad_server.errors import BundleError, TriadError
from triad_server.service import loading
from triad_server.service.registry import NotLoadedError, Registry
from triad_server.service.settings import Settings
from triad_server.service.watcher import Watcher
from triad_server.wire.generated.v1 import service_pb2 as pb

CUTOFFS = (0, -1.5, -0.75)


@pytest.fixture(scope="module")
def versions(exact_bundle, tmp_path_factory):
    """One model with approved wording, at each of three cutoffs."""
    made, path = [], tmp_path_factory.mktemp("cutoffs") / "m.triad"
    for cutoff in CUTOFFS:
        TriadExplainer.load(exact_bundle).with_policy(cutoff=cutoff).save(path)
        model = bundle_file.load(path).model
        approved = replace(model, catalog=replace(model.catalog, placeholder=False))
        made.append(bundle_file.bundle_of(approved))
    return made


@pytest.fixture
def files(tmp_path, versions):
    """A bundles' folder that holds the first version, and an empty record."""
    folder, record = tmp_path / "models", tmp_path / "record"
    folder.mkdir()
    bundle_path(record, "").parent.mkdir(parents=True)
    versions[0].save(folder / "exact.triad")
    return SimpleNamespace(folder=folder, record=record)


def reason_of(method, asked):
    return kind(failure(method.future(asked)))[1]


def test_pins_and_withdrawals_hold_on_a_running_and_a_restarted_server(
    files, versions, gam, portfolio, exact_bundle
):
    old, new, challenger = versions
    X = portfolio[0][:25]
    scores = gam.booster.predict(X, raw_score=True)
    flags = ["--record", files.record, "--default-model", "exact", "--require-approved"]
    flags += ["--reload-interval", "0.02", "--http", "127.0.0.1:0"]

    def declined(server, **fields):
        batch = server.stub.BatchExplain(pb.BatchExplainRequest(columns=columns_of(X), **fields))
        return batch.model.name, [each.explanation.declined for each in batch.results]

    with Server(files.folder, *flags) as running:
        first = running.stub.Explain(request())
        challenger.save(files.folder / "challenger.triad")
        new.save(files.folder / "exact.triad")
        (files.folder / "torn.triad").write_bytes(old.data[:-1])
        wait_until(
            lambda: running.logged("reload failed") and len(running.logged("model loaded")) == 3
        )
        # The record also has a placeholder's bundle, and one under another's digest.
        placeholder = bundle_file.load(exact_bundle)
        placeholder.save(bundle_path(files.record, placeholder.digest))
        old.save(bundle_path(files.record, "a" * 64))
        with Server(files.folder, *flags) as restarted:
            assert Scrape(restarted).total("triad_bundles_rejected") == 1
            # Each of these is the first call for its version, by a stream and then by a batch.
            (reply,) = restarted.stub.ExplainStream(messages([request(expected_digest=old.digest)]))
            assert (reply.response.model, reply.response.explanation) == (
                first.model,
                first.explanation,
            )
            for fields, name, cutoff in (
                ({"model": "exact", "expected_digest": challenger.digest}, "exact", -0.75),
                ({"expected_digest": challenger.digest}, "challenger", -0.75),
                ({"expected_digest": old.digest}, "exact", 0),
                ({"expected_model_digest": old.model_digest}, "exact", -1.5),
                ({}, "exact", -1.5),
            ):
                expected = name, (scores > cutoff).tolist()
                assert declined(restarted, **fields) == declined(running, **fields) == expected
            escape = "../../models/exact"
            for digest in placeholder.digest, "a" * 64, "a" * 64, "b" * 64, escape, "\0":
                asked = request(expected_digest=digest)
                assert reason_of(restarted.stub.Explain, asked) == "DIGEST_MISMATCH"
            assert reason_of(restarted.stub.Explain, request(model="torn")) == "MODEL_NOT_FOUND"

            for digest in old.digest, challenger.digest[:12].upper():
                (files.folder / f"{digest}.withdrawn").touch()
            for server in running, restarted:
                wait_until(lambda s=server: len(s.logged("version withdrawn")) == 2)
                for digest in old.digest, challenger.digest:
                    error = failure(server.stub.Explain.future(request(expected_digest=digest)))
                    assert kind(error)[1] == "DIGEST_MISMATCH" and "withdrawn" in error.message
                asked = request(model="challenger")
                assert reason_of(server.stub.Explain, asked) == "MODEL_NOT_FOUND"
                listed = server.stub.ListModels(pb.ListModelsRequest())
                assert [ref.digest for ref in (*listed.models, *listed.previous_models)] == [
                    new.digest
                ]
    assert len(restarted.logged("pinned version refused")) == 2
    assert len(restarted.logged("pinned version loaded")) == 2


def started(files, default=None, paths=None):
    watcher = Watcher(
        paths or [files.folder], registry := Registry(4, default), 60, record=files.record
    )
    watcher.load_all()
    return watcher, registry


def test_a_withdrawal_holds_at_start_and_beside_a_named_file_until_it_is_removed(files, versions):
    versions[1].save(bundle_path(files.record, digest := versions[1].digest))
    (mark := files.folder / f"{digest}.withdrawn").write_text("The cutoff was a mistake.")
    (typo := files.folder / "v2.withdrawn").touch()
    watcher, registry = started(files, paths=[files.folder / "exact.triad"])
    assert list(watcher.rejected) == [typo]
    away = files.folder.rename(files.folder.with_name("away"))
    for _ in range(2):
        with pytest.raises(TriadError, match="is withdrawn"):
            registry.find("", None, digest)
        watcher.poll()
    away.rename(files.folder)
    mark.unlink()
    watcher.poll()
    with pytest.raises(TriadError, match="is not loaded"):
        registry.find("", None, digest)


def test_a_withdrawn_version_does_not_outlive_its_file(files, versions):
    watcher, registry = started(files)
    write_atomically(files.folder / "exact.triad", b"torn")
    watcher.poll()
    assert registry.find("", None).ref.digest == versions[0].digest
    (files.folder / f"{versions[0].digest}.withdrawn").touch()
    watcher.poll()
    assert not registry.loaded()


def test_a_passing_fault_of_the_disk_is_not_remembered(files, versions, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    watcher, registry = started(files)
    versions[1].save(files.folder / "exact.triad")
    versions[2].save(bundle_path(files.record, digest := versions[2].digest))
    loader = loading.PinnedLoader(Settings((), record=files.record), registry)
    wanted = NotLoadedError("exact", digest)
    with monkeypatch.context() as broken:
        broken.setattr(Path, "read_bytes", fail)
        watcher.poll()
        watcher.poll()
        with pytest.raises(TriadError, match="cannot be served"):
            asyncio.run(loader.load(wanted))
    assert watcher.reloads["failed"] == 1 and not registry.files.recorded
    watcher.poll()
    assert registry.find("", None).ref.digest == versions[1].digest and not watcher.rejected
    assert list(registry.files.recorded) == [digest]
    assert asyncio.run(loader.load(wanted)).ref.digest == digest


def test_a_challenger_never_answers_for_a_champion_that_is_bad_at_start(files, versions):
    versions[1].save(files.folder / "challenger.triad")
    with pytest.raises(BundleError, match="'exakt', but the models are 'challenger', 'exact'"):
        started(files, "exakt")
    (files.folder / "exact.triad").write_bytes(b"torn")
    with pytest.raises(BundleError, match=r"cannot load .*exact\.triad"):
        started(files, "exact")
    with pytest.raises(TriadError, match="set `model` to one of 'challenger', 'exact'"):
        started(files)[1].find("", None)


def test_a_slow_load_is_shared_and_leaves_room_for_other_calls(
    files, versions, portfolio, monkeypatch
):
    versions[1].save(bundle_path(files.record, digest := versions[1].digest))
    release, loads, load = threading.Event(), [], loading.load_version

    def slowly(*arguments):
        loads.append(release.wait(60))
        return load(*arguments)

    monkeypatch.setattr(loading, "load_version", slowly)
    (pinned,) = requests_of(portfolio[0][:1], expected_digest=digest)
    with InProcess(files.folder / "exact.triad", files.record, max_in_flight=6) as server:
        Watcher([files.folder], server.registry, 0, record=files.record).load_all()
        try:
            abandoned, *waiting = [server.stub.Explain.future(pinned) for _ in range(3)]
            wait_until(lambda: server.inside("calls") == 3)
            assert reason_of(server.stub.Explain, pinned) == "OVERLOADED"
            unknown = request(expected_digest="0" * 64)
            assert reason_of(server.stub.Explain, unknown) == "DIGEST_MISMATCH"
            assert server.stub.Explain(request()).model.digest == versions[0].digest
            abandoned.cancel()
            wait_until(lambda: server.inside("calls") == 2)
        finally:
            release.set()
        assert [call.result().model.digest for call in waiting] == [digest] * 2
        assert loads == [True]
