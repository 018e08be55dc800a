"""Each manifest's command, on the image that .ci/image builds."""

import json
import os
import stat
from dataclasses import replace
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.support.portfolios import applicants_of
from tests.support.processes import wait_until
from tests.system.support.image import Image
from tests.system.support.manifests import (
    default_bundle_name,
    environment,
    probes,
    pruning_pod_spec,
)
from tests.system.support.pod import POD_ADDRESS, Pod
from tests.system.support.sandbox import output
from triad_server.bundle import file as bundle_file

EXPLAIN, HEALTH = "triad.v1.TriadService/Explain", "grpc.health.v1.Health/Check"
LOOPBACK, OUTSIDE = "127.0.0.1:50051", f"{POD_ADDRESS}:50051"


def approved(path):
    """Return the bundle's bytes, with its wording marked as the lender's own."""
    model = bundle_file.load(path).model
    catalog = replace(model.catalog, placeholder=False)
    return bundle_file.bundle_of(replace(model, catalog=catalog)).data


@pytest.fixture(scope="module")
def image():
    assert "BUILT_IMAGE" in os.environ, "run these tests with .ci/image"
    return Image(Path(os.environ["BUILT_IMAGE"]))


@pytest.fixture
def launch(sandbox, image, certificates):
    def launch(variant, bundle, prepare=lambda _: None):
        pod = Pod(sandbox, image, variant)
        pod.project("triad-bundles", {default_bundle_name(): bundle} if bundle else {})
        prepare(pod)
        if variant.startswith("standalone"):
            names = ("tls.crt", "tls.key", "ca.crt")
            pod.project("triad-tls", {name: (certificates / name).read_bytes() for name in names})
        pod.start()
        return pod

    return launch


@pytest.fixture
def tls(certificates):
    """Return grpcurl's options for trusting the server, and for its own client certificate."""
    trust = ["-cacert", certificates / "ca.crt", "-authority", "triad"]
    return trust, ["-cert", certificates / "client.crt", "-key", certificates / "client.key"]


@pytest.fixture
def explain(sandbox, portfolio):
    request = json.dumps({"features": applicants_of(portfolio[0])[0] | {"income": None}})
    return lambda *to: json.loads(output(sandbox.run("grpcurl", "-d", request, *to, EXPLAIN)))


def test_the_image_holds_only_what_serving_needs(sandbox, image):
    absent = ["pandas", "interpret", "matplotlib", "sklearn", "pyarrow", "lightgbm", "pip"]
    script = "import importlib.util as u, sys; print(*filter(u.find_spec, sys.argv[1:]))"
    found = Pod(sandbox, image, "sidecar").execute("python", "-c", script, "numba", *absent)
    assert output(found).split() == ["numba"]
    assert not (image.root / "src").exists()


def test_the_image_describes_itself_and_its_bundles(sandbox, image, approximate_bundle):
    pod = Pod(sandbox, image, "sidecar")
    pod.project("triad-bundles", {"loans.triad": approximate_bundle.read_bytes()})
    assert "inspect" in output(pod.execute("triad", "--help"))
    assert output(pod.execute("triad", "--version")).strip() == version("triad-server")
    digest = bundle_file.load(approximate_bundle).digest
    assert digest in output(pod.execute("triad", "inspect", "/models/loans.triad"))
    exported = pod.execute("triad", "export", "/models/loans.triad", "--out", "/record/export")
    assert "Wrote /record/export/model_digest" in output(exported)


@pytest.mark.parametrize(
    "command",
    [
        "demo",
        "fit DATA --target BAD --adverse 1 --out /record/new.triad",
        "pack BUNDLE --data DATA --target BAD --adverse 1 --out /record/new.triad",
        "catalog BUNDLE --out /record/catalog.toml",
        "explain BUNDLE DATA --out /record/reasons.csv",
        "waterfall BUNDLE DATA --row 1 --out /record/waterfall.png",
        "report BUNDLE DATA --out /record/report.html",
        "compare BUNDLE BUNDLE DATA --out /record/comparison.html",
    ],
)
def test_a_modelling_command_says_that_the_image_cannot_run_it(
    sandbox, image, exact_bundle, command
):
    pod = Pod(sandbox, image, "sidecar")
    pod.project("triad-bundles", {"loans.triad": exact_bundle.read_bytes(), "d.csv": b"BAD\n1\n"})
    arguments = command.replace("BUNDLE", "/models/loans.triad").replace("DATA", "/models/d.csv")
    result = pod.execute("triad", *arguments.split())
    assert result.returncode == 2
    assert result.stderr.startswith("error: this command needs a Python package that is not")
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize("variant", ["sidecar", "standalone"])
def test_the_container_has_no_privilege_and_only_its_record_to_write(sandbox, image, variant):
    pod = Pod(sandbox, image, variant)
    assert output(pod.execute("sh", "-c", "echo $(id -u):$(id -g)")).strip() == image.user != "0:0"
    assert "CapBnd:\t0000000000000000" in output(pod.execute("cat", "/proc/self/status"))
    mounts = map(str.split, output(pod.execute("cat", "/proc/mounts")).splitlines())
    writable = {path for _, path, _, options, *_ in mounts if not options.startswith("ro")}
    assert writable == {"/record", "/proc", "/dev/null", "/dev/zero", "/dev/urandom"}


@pytest.mark.parametrize("mode", ["exact", "approximate"])
@pytest.mark.parametrize("variant", ["sidecar", "sidecar+require-reasons", "standalone"])
def test_each_manifest_serves(request, launch, explain, tls, variant, mode):
    pod = launch(variant, approved(request.getfixturevalue(f"{mode}_bundle")))
    pod.wait_until_ready()
    for probe in probes(pod.container).values():
        assert pod.get(**probe["httpGet"]) == "ok\n"

    to = [*tls[0], *tls[1], OUTSIDE] if variant == "standalone" else ["-plaintext", LOOPBACK]
    answer = explain(*to)
    assert answer["model"]["mode"] == f"MODE_{mode.upper()}"
    reasons = answer["explanation"]["reasons"]
    assert (["income"], "REASON_SUBTYPE_MISSING") in [
        (reason["features"], reason.get("subtype")) for reason in reasons
    ]

    replayed = output(pod.execute("triad", "replay", environment(pod.container)["TRIAD_RECORD"]))
    assert reasons[0]["text"] in replayed and "1 found: 1 reproduced" in replayed

    metrics = dict(line.rsplit(" ", 1) for line in pod.get("/metrics").splitlines())
    requested = int(pod.container["resources"]["requests"]["memory"].removesuffix("Mi")) * 2**20
    assert float(metrics["process_resident_memory_bytes"]) < requested
    assert {json.loads(line)["level"] for line in pod.log().splitlines()} <= {"info", "warning"}


def test_the_sidecar_keeps_grpc_from_the_pods_address(sandbox, launch, exact_bundle):
    """A gRPC probe dials the Pod's address, so this is why the manifests use HTTP probes."""
    launch("sidecar", approved(exact_bundle)).wait_until_ready()
    assert "refused" in sandbox.run("grpcurl", "-plaintext", OUTSIDE, HEALTH).stderr


def test_the_standalone_server_admits_only_its_clients_and_drains(
    sandbox, launch, tls, exact_bundle
):
    # test_rollout.py waits out the manifest's own delay.
    pod = launch(
        "standalone", approved(exact_bundle), lambda pod: pod.set(TRIAD_SHUTDOWN_DELAY="2")
    )
    pod.wait_until_ready()
    trust, identity = tls
    # A gRPC probe speaks plaintext, and so could never pass.
    for stranger in (["-plaintext"], trust):
        refused = sandbox.run("grpcurl", "-connect-timeout=1", *stranger, OUTSIDE, HEALTH)
        assert "Failed to dial" in refused.stderr
    assert "SERVING" in output(sandbox.run("grpcurl", *trust, *identity, OUTSIDE, HEALTH))
    pod.terminate()
    assert pod.process.wait(60) == 0
    times = {line["message"]: line["time"] for line in map(json.loads, pod.log().splitlines())}
    began, ended = (datetime.fromisoformat(times[name]) for name in ("stopping", "stopped"))
    assert (ended - began).seconds >= int(environment(pod.container)["TRIAD_SHUTDOWN_DELAY"])


def test_the_sidecars_container_outlives_a_bad_start_and_follows_its_config_map(
    launch, explain, exact_bundle, demo
):
    pod = launch("sidecar", None)
    wait_until(lambda: '"status": 2' in pod.log())
    assert "no .triad file" in pod.log()
    name = default_bundle_name()
    pod.project("triad-bundles", {name: (demo[0] / "triad-demo" / name).read_bytes()})
    pod.wait_until_ready()

    pod.project("triad-bundles", {name: approved(exact_bundle)})
    wait_until(lambda: 'triad_reloads_total{result="loaded"} 1.0' in pod.get("/metrics"))
    assert explain("-plaintext", LOOPBACK)["explanation"]["features"][0]["name"] == "income"

    pod.terminate()
    assert pod.process.wait(60) == 0
    assert json.loads(pod.log().splitlines()[-1])["message"] == "stopped"


def test_the_sidecar_stops_while_it_waits_to_try_again(launch):
    pod = launch("sidecar", b"torn")
    wait_until(lambda: '"status": 2' in pod.log())
    pod.terminate()
    assert pod.process.wait(60) == 0


@pytest.mark.parametrize("variant", ["sidecar+require-reasons", "standalone"])
def test_a_bad_bundle_ends_a_container_that_must_give_reasons(launch, variant):
    pod = launch(variant, b"torn")
    assert pod.process.wait(60) == 2
    assert f"/models/{default_bundle_name()}" in pod.log()


def test_placeholder_wording_is_not_served(launch, exact_bundle):
    pod = launch("standalone", exact_bundle.read_bytes())
    assert pod.process.wait(60) == 2
    assert "has placeholder wording" in pod.log()


def test_a_second_bundle_breaks_no_caller(launch, explain, exact_bundle, approximate_bundle):
    files = {default_bundle_name(): approved(exact_bundle), "a.triad": approved(approximate_bundle)}
    launch("sidecar", None, lambda pod: pod.project("triad-bundles", files)).wait_until_ready()
    assert explain("-plaintext", LOOPBACK)["model"]["mode"] == "MODE_EXACT"


def test_a_volume_that_only_root_may_write_stops_the_start(sandbox, launch, exact_bundle):
    """A new ReadWriteMany volume is like this, whatever the Pod's fsGroup."""
    volume = sandbox.folder / "triad-record"
    pod = launch("standalone", approved(exact_bundle), lambda _: os.chown(volume, 0, 0))
    assert pod.process.wait(60) == 2
    assert "/record/decisions" in pod.log()


@pytest.mark.parametrize(
    ("group_read", "modes"), [("false", {0o700, 0o600}), ("true", {0o750, 0o640})]
)
def test_the_record_is_private_unless_its_group_is_to_read_it(
    sandbox, launch, explain, exact_bundle, group_read, modes
):
    bundle = approved(exact_bundle)
    pod = launch("sidecar", bundle, lambda pod: pod.set(TRIAD_RECORD_GROUP_READ=group_read))
    pod.wait_until_ready()
    explain("-plaintext", LOOPBACK)
    made = [path.stat() for path in (sandbox.folder / "triad-record").rglob("*")]
    assert {stat.S_IMODE(each.st_mode) for each in made} == modes
    assert {f"{each.st_uid}:{each.st_gid}" for each in made} == {"65532:65532"}


@pytest.mark.parametrize("form", ["sidecar", "standalone"])
def test_the_http_api_component_serves_json(sandbox, launch, certificates, exact_bundle, form):
    launch(f"{form}+http-api", approved(exact_bundle)).wait_until_ready()
    post = ["--header", "Content-Type: application/json", "--data", "{}"]
    path = "50052/triad.v1.TriadService/ListModels"
    assert sandbox.get(f"http://{POD_ADDRESS}:{path}", *post) is None
    url = f"http://127.0.0.1:{path}"
    if form == "standalone":
        url = f"https://triad:{path}"
        post += ["--resolve", f"triad:50052:{POD_ADDRESS}", "--cacert", certificates / "ca.crt"]
        assert sandbox.get(url, *post) is None
        post += ["--cert", certificates / "client.crt", "--key", certificates / "client.key"]
    assert Path(default_bundle_name()).stem in sandbox.get(url, *post)


def test_the_cron_job_prunes_only_what_is_past_its_period(
    sandbox, image, launch, explain, exact_bundle
):
    server = launch("sidecar", approved(exact_bundle))
    server.wait_until_ready()
    explain("-plaintext", LOOPBACK)
    server.terminate()
    assert server.process.wait(60) == 0
    job = Pod(sandbox, image, spec=pruning_pod_spec())
    output(job.execute(*job.command))
    assert "1 found: 1 reproduced" in output(job.execute("triad", "replay", "/record/decisions"))
    job.set(KEEP_DAYS="-1")
    output(job.execute(*job.command))
    assert "1 found" not in job.execute("triad", "replay", "/record/decisions").stdout
