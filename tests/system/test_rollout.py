"""Each client calls the standalone Service, by name and over mutual TLS, throughout a rollout."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.conformance.model import write_bundle
from tests.support.processes import wait_until
from tests.system.support.manifests import default_bundle_name
from tests.system.support.rollout import StandaloneDeployment
from tests.system.support.sandbox import REPOSITORY, Sandbox, output, run

CLIENTS = ("go", "java", "typescript")
OVERRIDES = {
    "shipped": {},
    "hasty": {"TRIAD_SHUTDOWN_DELAY": "10", "TRIAD_MAX_CONNECTION_AGE": "120"},
}


@pytest.fixture(scope="module")
def callers(tmp_path_factory):
    """Build the callers, and return each one's command."""
    folder = tmp_path_factory.mktemp("callers")
    output(run(REPOSITORY / "tests/system/rollout/build", folder))
    target = folder / "clients/java/target"
    java = ["java", "-XX:TieredStopAtLevel=1", "-cp", f"{target}/classes:{target}/dependency/*"]
    return {
        "go": [folder / "caller"],
        "java": [*java, "Caller"],
        "typescript": ["node", folder / "clients/caller.cjs"],
    }


@pytest.fixture(scope="module")
def lost_calls(tmp_path_factory, callers, certificates):
    """Play the rollouts side by side, since they mostly wait, and return a future for each."""
    models = tmp_path_factory.mktemp("models")
    write_bundle(models / default_bundle_name())
    with ThreadPoolExecutor() as pool:
        futures = {}
        for name, overrides in OVERRIDES.items():
            folder = shutil.copytree(certificates, tmp_path_factory.mktemp(name) / "sandbox")
            (folder / "tls").symlink_to(certificates)
            (folder / "models").symlink_to(models)
            (folder / "record").mkdir()
            futures[name] = pool.submit(play_rollout, folder, callers, overrides)
        yield futures


def play_rollout(folder, callers, overrides):
    """Return the calls that each client lost, from its first answer until after the rollout."""
    with Sandbox(folder) as sandbox:

        def outcomes(client):
            lines = sandbox.log(client).splitlines()
            return [line for line in lines if line.startswith(("answered", "lost:"))]

        deployment = StandaloneDeployment(sandbox, overrides)
        with closing(deployment.service):
            for client, command in callers.items():
                sandbox.start(client, *command)
            wait_until(lambda: all("answered" in outcomes(client) for client in callers))
            deployment.roll()
            before = {client: len(outcomes(client)) for client in callers}
            wait_until(lambda: all(len(outcomes(each)) >= before[each] + 5 for each in callers))
        # On a busy machine, a JVM's first call can miss its deadline while classes load.
        since_first_answer = {
            client: outcomes(client)[outcomes(client).index("answered") :] for client in callers
        }
    return {
        client: [outcome for outcome in calls if outcome != "answered"]
        for client, calls in since_first_answer.items()
    }


@pytest.mark.parametrize("client", CLIENTS)
def test_a_rollout_loses_no_call(lost_calls, client):
    assert lost_calls["shipped"].result()[client] == []


@pytest.mark.parametrize("client", CLIENTS)
def test_calls_are_lost_if_old_pods_exit_before_clients_find_the_new_ones(lost_calls, client):
    assert lost_calls["hasty"].result()[client]
