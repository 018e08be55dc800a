"""The manifests as Kustomize renders them, alone and with components."""

import os
import tempfile
from functools import cache
from pathlib import Path

import yaml

from tests.system.support.sandbox import REPOSITORY, output, run

VARIANTS = [
    "sidecar",
    "sidecar+require-reasons",
    "sidecar+bundle-volume",
    "sidecar+no-record",
    "sidecar+http-api+prune-record",
    "standalone",
    "standalone+http-api+prune-record",
    "standalone+no-record",
    "standalone+bundle-volume",
]


@cache
def rendered(variant):
    base, *components = variant.split("+")
    with tempfile.TemporaryDirectory() as folder:
        deploy = os.path.relpath(REPOSITORY / "deploy", folder)
        overlay = {
            "resources": [f"{deploy}/{base}"],
            "components": [f"{deploy}/components/{name}" for name in components],
        }
        Path(folder, "kustomization.yaml").write_text(yaml.safe_dump(overlay))
        return output(run("kubectl", "kustomize", folder))


def objects(variant):
    return {each["kind"]: each for each in yaml.safe_load_all(rendered(variant))}


def pod_template(variant):
    return objects(variant)["Deployment"]["spec"]["template"]


def pruning_pod_spec():
    job = objects("standalone+prune-record")["CronJob"]["spec"]["jobTemplate"]
    return job["spec"]["template"]["spec"]


def containers(pod_spec):
    every = pod_spec.get("initContainers", []) + pod_spec["containers"]
    return {container["name"]: container for container in every}


def environment(container):
    return {variable["name"]: variable["value"] for variable in container["env"]}


def probes(container):
    return {name: probe for name, probe in container.items() if name.endswith("Probe")}


def default_bundle_name():
    """Return the file name of the model that the manifests make the default."""
    container = containers(pod_template("standalone")["spec"])["triad"]
    return environment(container)["TRIAD_DEFAULT_MODEL"] + ".triad"
