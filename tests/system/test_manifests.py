"""The manifests and the documented kubectl commands, against a real API server."""

import base64
import json
import shutil

import pytest
import yaml

from tests.support.processes import TRIAD, Server, wait_until
from tests.system.support.cluster import Cluster
from tests.system.support.manifests import (
    VARIANTS,
    containers,
    default_bundle_name,
    environment,
    objects,
    pod_template,
    probes,
)
from tests.system.support.pages import blocks
from tests.system.support.sandbox import REPOSITORY, Sandbox, output

KIB = 1024


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("cluster")) as sandbox:
        yield Cluster(sandbox)


def pod_of(variant, name="trial"):
    template = pod_template(variant)
    template["metadata"]["name"] = name
    return {"apiVersion": "v1", "kind": "Pod", **template}


def holds(stored, sent):
    """Tell whether the API server kept every field that was sent. It may add defaults."""
    if isinstance(sent, dict):
        return all(key in stored and holds(stored[key], value) for key, value in sent.items())
    if isinstance(sent, list):
        return len(stored) == len(sent) and all(map(holds, stored, sent))
    return stored == sent


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_object_is_admitted_whole_at_the_restricted_level(cluster, variant):
    for manifest in objects(variant).values():
        assert holds(json.loads(output(cluster.check(manifest))), manifest)
    output(cluster.check(pod_of(variant)))


def test_a_pod_that_breaks_the_level_is_refused(cluster):
    pod = pod_of("sidecar")
    containers(pod["spec"])["triad"]["securityContext"]["allowPrivilegeEscalation"] = True
    result = cluster.submit(pod, "--dry-run=server")
    assert result.returncode and 'forbidden: violates PodSecurity "restricted' in result.stderr


def test_a_deployment_that_breaks_it_fails_only_when_warnings_are_errors(cluster):
    deployment = objects("standalone")["Deployment"]
    del deployment["spec"]["template"]["spec"]["containers"][0]["securityContext"]["capabilities"]
    output(cluster.submit(deployment, "--dry-run=server"))
    result = cluster.check(deployment)
    assert result.returncode and "would violate PodSecurity" in result.stderr


def test_an_image_volume_is_dropped_without_a_word(cluster):
    deployment = objects("sidecar")["Deployment"]
    volume = {"name": "triad-bundles", "image": {"reference": "registry.example/bundles:1"}}
    pod = deployment["spec"]["template"]["spec"]
    pod["volumes"] = [volume, *(each for each in pod["volumes"] if each["name"] != volume["name"])]
    stored = json.loads(output(cluster.check(deployment)))
    assert "registry.example/bundles" not in json.dumps(stored)
    assert not holds(stored, deployment)


@pytest.mark.parametrize(
    ("size", "how", "refusal"),
    [
        (1024 * KIB, "--server-side", ""),
        (1024 * KIB + 1, "--server-side", "1048576 bytes"),
        (200 * KIB, "--server-side=false", "262144 bytes"),
    ],
)
def test_how_large_a_bundle_a_config_map_takes(cluster, size, how, refusal):
    config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "large"}}
    config_map["binaryData"] = {"loans.triad": base64.b64encode(bytes(size)).decode()}
    result = cluster.kubectl("apply", how, "--dry-run=server", "-f-", input=json.dumps(config_map))
    assert bool(result.returncode) == bool(refusal) and refusal in result.stderr


@pytest.mark.parametrize("variant", VARIANTS)
def test_rules_that_the_api_server_does_not_check(variant):
    spec = pod_template(variant)["spec"]
    for container in containers(spec).values():
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert container["image"].startswith("registry.example/")
        assert all("httpGet" in probe for probe in probes(container).values())
        assert not any("subPath" in mount for mount in container.get("volumeMounts", []))
    (bundles,) = (volume for volume in spec["volumes"] if volume["name"] == "triad-bundles")
    assert ("persistentVolumeClaim" in bundles) == ("bundle-volume" in variant)
    triad = containers(spec)["triad"]
    assert environment(triad)["TRIAD_REQUIRE_APPROVED"] == "true"
    assert environment(triad)["TRIAD_DEFAULT_MODEL"] + ".triad" == default_bundle_name()
    mounts = {mount["name"]: mount["mountPath"] for mount in triad["volumeMounts"]}
    volumes = {volume["name"]: volume for volume in spec["volumes"]}
    assert mounts.keys() == volumes.keys()
    if "no-record" in variant:
        assert "triad-record" not in volumes and "TRIAD_RECORD" not in environment(triad)
    else:
        claim = yaml.safe_load((REPOSITORY / "deploy/record-claim.yaml").read_text())["metadata"]
        assert volumes["triad-record"]["persistentVolumeClaim"] == {"claimName": claim["name"]}
        assert environment(triad)["TRIAD_RECORD"].startswith(mounts["triad-record"] + "/")


def test_only_on_request_does_the_sidecar_gate_scoring():
    spec = pod_template("sidecar")["spec"]
    (sidecar,) = spec["initContainers"]
    assert sidecar["restartPolicy"] == "Always"
    assert not probes(sidecar) and "lifecycle" not in sidecar
    assert spec["volumes"][0]["configMap"]["optional"]
    (gating,) = pod_template("sidecar+require-reasons")["spec"]["initContainers"]
    assert probes(gating).keys() == {"startupProbe", "readinessProbe", "livenessProbe"}


def test_the_standalone_objects_fit_together():
    specs = {kind: each["spec"] for kind, each in objects("standalone").items()}
    template = pod_template("standalone")
    (container,) = template["spec"]["containers"]
    settings = environment(container)
    for selector in (
        specs["Service"]["selector"],
        specs["PodDisruptionBudget"]["selector"]["matchLabels"],
        specs["NetworkPolicy"]["podSelector"]["matchLabels"],
    ):
        assert selector == template["metadata"]["labels"]
    target = specs["HorizontalPodAutoscaler"]["scaleTargetRef"]
    assert objects("standalone")[target["kind"]]["metadata"]["name"] == target["name"]
    assert "replicas" not in specs["Deployment"]

    grpc, http = (int(settings[name].split(":")[1]) for name in ("TRIAD_LISTEN", "TRIAD_HTTP"))
    assert [rule["ports"][0]["port"] for rule in specs["NetworkPolicy"]["ingress"]] == [grpc, http]
    # A headless Service maps no ports: clients dial the Pod at the Service's number.
    assert (specs["Service"]["clusterIP"], specs["Service"]["ports"][0]["port"]) == ("None", grpc)
    shutdown = sum(int(settings[f"TRIAD_SHUTDOWN_{part}"]) for part in ("DELAY", "GRACE"))
    assert shutdown < template["spec"]["terminationGracePeriodSeconds"]


def test_the_http_api_is_open_to_the_same_callers_as_grpc():
    variant = "standalone+http-api"
    (container,) = pod_template(variant)["spec"]["containers"]
    ports = [
        int(environment(container)[f"TRIAD_{n}"].split(":")[1]) for n in ("LISTEN", "HTTP_API")
    ]
    from_clients = objects(variant)["NetworkPolicy"]["spec"]["ingress"][0]
    for spec in (from_clients, objects(variant)["Service"]["spec"]):
        assert [each["port"] for each in spec["ports"]] == ports


def test_the_pages_kubectl_commands_and_overlay_are_accepted(cluster, demo, certificates):
    folder = cluster.sandbox.folder
    shutil.copytree(REPOSITORY / "deploy", folder / "deploy")
    shutil.copytree(certificates, folder, dirs_exist_ok=True)
    shutil.copytree(demo[0], folder, dirs_exist_ok=True)
    (folder / "production").mkdir()
    (overlay,) = blocks("kubernetes.md", "yaml")
    (folder / "production/kustomization.yaml").write_text(overlay)
    commands = [block for block in blocks("kubernetes.md", "sh") if not block.startswith("docker")]
    output(cluster.sandbox.run(*cluster.env, "bash", "-eo", "pipefail", "-c", "".join(commands)))

    listed = output(cluster.kubectl("get", "configmaps,secrets,deployments", "-oname")).split()
    wanted = ["configmap/triad-bundles", "secret/triad-tls", "deployment.apps/triad"]
    assert set(wanted) <= set(listed)
    bundles = json.loads(output(cluster.kubectl("get", "configmap/triad-bundles", "-ojson")))
    assert default_bundle_name() in bundles["binaryData"]
    scoring = json.loads(output(cluster.kubectl("get", "deployment/scoring", "-ojson")))
    sidecar = containers(scoring["spec"]["template"]["spec"])["triad"]
    assert sidecar["image"].startswith(yaml.safe_load(overlay)["images"][0]["newName"])
    assert probes(sidecar)


def test_the_runbooks_kubectl_commands_get_as_far_as_they_can_with_no_node(cluster):
    output(cluster.submit(pod_of("sidecar", "incident")))
    shell = [*cluster.env, "POD=incident", "TOOLS=registry.example/tools:1", "bash", "-c"]
    lines = "".join(blocks("runbook.md", "sh")).splitlines()
    commands = {line.split()[1]: line for line in lines if line.startswith("kubectl")}
    assert commands.keys() == {"logs", "port-forward", "debug", "exec"}
    assert "does not have a host" in cluster.sandbox.run(*shell, commands["exec"]).stderr
    output(cluster.sandbox.run(*shell, commands["logs"]))
    assert "pod is not running" in cluster.sandbox.run(*shell, commands["port-forward"]).stderr
    output(cluster.sandbox.run(*shell, commands["debug"].replace(" -it ", " ")))
    pod = json.loads(output(cluster.kubectl("get", "pod/incident", "-ojson")))
    assert pod["spec"]["ephemeralContainers"][0]["image"] == "registry.example/tools:1"


def test_prometheus_discovers_the_sidecar_and_scrapes_it(cluster, demo):
    sandbox = cluster.sandbox
    output(cluster.submit(pod_of("sidecar", "scraped")))
    status = json.dumps({"status": {"podIP": "127.0.0.1", "podIPs": [{"ip": "127.0.0.1"}]}})
    output(cluster.kubectl("patch", "pod/scraped", "--subresource=status", "--patch", status))
    config = yaml.safe_load((REPOSITORY / "deploy/prometheus/prometheus.yaml").read_text())
    (job,) = config["scrape_configs"]
    job["kubernetes_sd_configs"][0]["kubeconfig_file"] = str(cluster.kubeconfig)
    job["scrape_interval"] = "1s"
    (sandbox.folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    shutil.copy(REPOSITORY / "deploy/prometheus/alerts.yaml", sandbox.folder)
    sandbox.start("prometheus", "prometheus", "--web.listen-address=127.0.0.1:9090")

    def query():
        body = sandbox.get("http://127.0.0.1:9090/api/v1/query?query=triad_model_info")
        return body and json.loads(body)["data"]["result"]

    http = environment(containers(pod_template("sidecar")["spec"])["triad"])["TRIAD_HTTP"]
    with Server(demo[0] / "triad-demo", "--http", http, command=[*sandbox.enter, *TRIAD]):
        (series,) = wait_until(query, 120)
    labels = {"job": "triad", "namespace": "default", "pod": "scraped", "model": "thin_file"}
    assert labels.items() <= series["metric"].items()
    assert "TriadGuardFailed" in sandbox.get("http://127.0.0.1:9090/api/v1/rules")
