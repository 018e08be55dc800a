import gc
import itertools
import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.service.harness import InProcess, Scrape, failure, kind, messages, request
from tests.support.portfolios import columns_of, requests_of
from tests.support.processes import Server, wait_until
from triad_server import TriadExplainer, fit_lgbm_gam
from triad_server.atomic import write_atomically
from triad_server.bundle import file as bundle_file
from triad_server.errors import BundleError, TriadError
from triad_server.service.registry import Registry
from triad_server.service.watcher import Watcher
from triad_server.wire.generated.v1 import service_pb2 as pb


@pytest.fixture(scope="module")
def versions(portfolio, tmp_path_factory):
    """Three models, each with LightGBM's own score for the portfolio's first applicant."""
    made = []
    for rounds in (10, 20, 30):
        fitted = fit_lgbm_gam(*portfolio, n_bags=2, n_rounds=rounds, progress=False)
        explainer = TriadExplainer(fitted, portfolio[0], adverse="high")
        explainer.save(path := tmp_path_factory.mktemp("version") / "m.triad")
        (score,) = fitted.booster.predict(portfolio[0][:1], raw_score=True)
        digests = {"digest": explainer.model_digest, "bundle": explainer.digest}
        made.append(SimpleNamespace(data=path.read_bytes(), score=score, **digests))
    return made


class Folder:
    def __init__(self, path, first, unload_after=3600):
        self.path, self.registry = path, Registry(max_versions=2)
        path.mkdir()
        (path / "m.triad").write_bytes(first.data)
        self.watcher = Watcher([path], self.registry, unload_after)
        self.watcher.load_all()

    def put(self, data, name="m.triad"):
        write_atomically(self.path / name, data)
        self.watcher.poll()

    def remove(self, name):
        (self.path / name).unlink()
        self.watcher.poll()

    @property
    def serving(self):
        return {name: v.ref.model_digest for name, v in self.registry.files.current.items()}


@pytest.fixture
def folder(tmp_path, versions):
    return Folder(tmp_path / "models", versions[0])


def test_new_changed_and_removed_bundles(tmp_path, versions):
    folder = Folder(tmp_path / "models", versions[0], unload_after=0)
    a, b, c = versions
    folder.put(b.data, "n.triad")
    folder.put(c.data)
    for ignored in (".hidden.triad", "notes.txt", "n.triad.part"):
        folder.put(a.data, ignored)
    folder.put(c.data)
    assert folder.serving == {"m": c.digest, "n": b.digest}
    folder.remove("m.triad")
    assert folder.serving == {"n": b.digest}
    assert folder.watcher.reloads == {"loaded": 2, "failed": 0, "unloaded": 1}


def test_bytes_that_are_loaded_already_are_not_decoded_again(folder, versions, monkeypatch):
    a, b, c = versions
    decode, decoded = bundle_file.from_bytes, []
    monkeypatch.setattr(
        bundle_file, "from_bytes", lambda data: decoded.append(data) or decode(data)
    )
    first = folder.registry.find("m", None)
    (folder.path / "m.triad").touch()
    folder.watcher.poll()
    folder.put(a.data)
    assert (decoded, folder.watcher.reloads["loaded"]) == ([], 0)
    for data in b.data, a.data, a.data[:-1], a.data:  # A rollback, then a torn copy mended.
        folder.put(data)
    assert decoded == [b.data, a.data[:-1]]
    assert folder.registry.find("m", None) is first
    assert not folder.watcher.rejected
    folder.put(c.data)
    assert folder.serving == {"m": c.digest}


def test_a_model_outlives_its_folder_for_a_while(folder, versions, caplog):
    shutil.rmtree(folder.path)
    folder.watcher.poll()
    folder.watcher.poll()
    assert folder.serving == {"m": versions[0].digest}
    assert caplog.messages.count("bundle is gone") == 1
    folder.path.mkdir()
    folder.put(versions[1].data)
    assert folder.serving == {"m": versions[1].digest}


@pytest.mark.parametrize("left", [None, b"torn"])
def test_replicas_that_saw_other_versions_last_both_refuse_in_the_end(tmp_path, versions, left):
    for number, version in enumerate(versions[:2]):
        folder = Folder(tmp_path / str(number), version, unload_after=0)
        folder.put(left) if left else folder.remove("m.triad")
        for pins in ("", None), ("m", None), ("m", version.digest), ("", version.digest):
            with pytest.raises(TriadError):
                folder.registry.find(*pins)


def test_delete_then_copy_unloads_nothing(folder, versions):
    folder.put(versions[1].data, "n.triad")
    folder.remove("m.triad")
    assert set(folder.serving) == {"m", "n"}


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:-9] + bytes(9),
        lambda data: b"",
        lambda data: b"tree\nversion=v4\n",
    ],
    ids=["torn", "damaged", "empty", "foreign"],
)
def test_a_bad_bundle_is_counted_once_and_the_old_model_serves(folder, versions, spoil, caplog):
    folder.put(spoil(versions[1].data))
    folder.watcher.poll()
    assert folder.serving == {"m": versions[0].digest}
    assert folder.watcher.reloads["failed"] == len(folder.watcher.rejected) == 1
    assert caplog.messages.count("reload failed") == 1
    (folder.path / "m.triad").write_bytes(versions[1].data)
    folder.watcher.poll()
    assert folder.serving == {"m": versions[1].digest}
    assert not folder.watcher.rejected


def test_a_model_in_use_stays_reachable_even_after_rewording(folder, versions):
    a, b, c = versions
    folder.put(b.data)
    folder.put(c.data)
    folder.registry.find("m", None, b.bundle)
    model = bundle_file.from_bytes(c.data).model
    wording = {code: text + "!" for code, text in model.catalog.codes.items()}
    reworded = replace(model, catalog=replace(model.catalog, codes=wording))
    folder.put(bundle_file.bundle_of(reworded).data)
    assert folder.registry.find("m", c.digest).model.catalog.codes == wording
    assert folder.registry.find("m", None, b.bundle).ref.model_digest == b.digest
    with pytest.raises(TriadError, match="no version has"):
        folder.registry.find("m", None, a.bundle)


def test_two_files_cannot_share_a_name(tmp_path, folder, versions):
    other = tmp_path / "other"
    other.mkdir()
    watcher = Watcher([folder.path, other], registry := Registry(), 0)
    watcher.load_all()
    (other / "m.triad").write_bytes(versions[1].data)
    with pytest.raises(BundleError, match="would both be the model 'm'"):
        Watcher([folder.path, other], Registry(), 0).load_all()
    watcher.poll()
    assert len(watcher.rejected) == 2 and not registry.files.current
    folder.remove("m.triad")
    watcher.poll()
    assert registry.find("m", None).ref.model_digest == versions[1].digest


@pytest.mark.parametrize("mode", ["exact", "approximate"])
def test_a_model_that_has_served_is_freed(mode, versions, portfolio, tmp_path, request):
    path = shutil.copy(request.getfixturevalue(f"{mode}_bundle"), tmp_path / "m.triad")
    X = portfolio[0][:3]
    applicants = [*requests_of(X, model="m"), pb.ExplainRequest(model="m")]
    (other := tmp_path / "other.triad").write_bytes(versions[2].data)
    with InProcess(other) as server:
        watcher = Watcher([path], server.registry, 0)
        watcher.load_all()
        served = server.registry.find("m", None)
        parts = (served, served.model, served.model.scorer, served.model.attribution)
        references = list(map(weakref.ref, parts))
        del served, parts
        # The server freezes what it loads at start, so no cycle may hold a model.
        gc.disable()
        try:
            server.stub.Explain(applicants[0])
            server.stub.BatchExplain(pb.BatchExplainRequest(model="m", columns=columns_of(X)))
            assert len(list(server.stub.ExplainStream(messages(applicants)))) == 4
            for version in versions[:2]:
                write_atomically(path, version.data)
                watcher.poll()
            wait_until(lambda: not any(reference() for reference in references), 20)
        finally:
            gc.enable()


def test_config_map_swaps_fail_no_call(tmp_path, versions, portfolio):
    def publish(number, data):
        """As the kubelet does it: a new folder, a renamed link, and the old folder removed."""
        (tmp_path / f"..{number}").mkdir()
        (tmp_path / f"..{number}" / "exact.triad").write_bytes(data)
        (tmp_path / "..data_tmp").symlink_to(f"..{number}")
        (tmp_path / "..data_tmp").rename(tmp_path / "..data")
        shutil.rmtree(tmp_path / f"..{number - 1}", ignore_errors=True)

    publish(0, versions[0].data)
    (tmp_path / "exact.triad").symlink_to("..data/exact.triad")
    (applicant,) = requests_of(portfolio[0][:1])
    done, answers = threading.Event(), set()

    def keep(responses):
        for response in responses:
            answers.add((response.model.model_digest, response.explanation.raw_score))

    def applicants():
        return itertools.takewhile(lambda _: not done.wait(0.005), itertools.repeat(applicant))

    flags = ["--reload-interval", "0.02", "--http", "127.0.0.1:0", "--max-versions", "2"]
    with Server(tmp_path, *flags) as server, ThreadPoolExecutor(2) as pool:
        streamed = (reply.response for reply in server.stub.ExplainStream(messages(applicants())))
        clients = [
            pool.submit(keep, streamed),
            pool.submit(keep, map(server.stub.Explain, applicants())),
        ]
        try:
            for number in range(1, 6):
                publish(number, versions[number % 3].data)
                wait_until(lambda n=number: len(server.logged("model loaded")) == n + 1)
            publish(6, versions[0].data[:-1])
            wait_until(lambda: server.logged("reload failed") and len(answers) > 1)
        finally:
            done.set()
        for client in clients:
            client.result()
        assert answers <= {(version.digest, version.score) for version in versions}

        _, previous, current = (version.digest for version in versions)
        listed = server.stub.ListModels(pb.ListModelsRequest())
        assert [ref.model_digest for ref in (*listed.models, *listed.previous_models)] == [
            current,
            previous,
        ]
        applicant.expected_digest = versions[1].bundle
        assert server.stub.Explain(applicant).explanation.raw_score == versions[1].score
        error = failure(server.stub.Explain.future(request(expected_digest=versions[0].bundle)))
        assert (kind(error)[1], error.metadata["model_digest"]) == ("DIGEST_MISMATCH", current)
        scrape = Scrape(server)
        counts = [scrape.total("triad_reloads_total", result=r) for r in ("loaded", "failed")]
        assert (counts, scrape.total("triad_bundles_rejected")) == ([5, 1], 1)
        digests = {s.labels["digest"] for s in scrape.samples if "digest" in s.labels}
        assert digests == {ref.digest[:12] for ref in (*listed.models, *listed.previous_models)}
