"""TRIAD and its extras, installed from the package index into new environments."""

import sys

import pytest

from tests.support.processes import Server
from tests.system.support.sandbox import REPOSITORY, output, run
from triad_server.wire.generated.v1.service_pb2 import ListModelsRequest

BUNDLE = REPOSITORY / "tests/fixtures/format-2-scorecard.triad"
INSTALLERS = {
    "pip": lambda python: [
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-compile",
    ],
    "uv": lambda python: [sys.executable, "scripts/uv_pip.py", "install", "--python", python],
}


class Environment:
    def __init__(self, folder, installer):
        output(run(sys.executable, "-m", "venv", "--without-pip", folder))
        self.python, self.triad = folder / "bin/python", folder / "bin/triad"
        self._install = INSTALLERS[installer](self.python)

    def install(self, *requirements):
        output(run(*self._install, *requirements, cwd=REPOSITORY))

    def check_that_all_of_it_works(self):
        output(run(sys.executable, "-m", "pip", "--python", self.python, "check"))
        # optbinning imports its solver, which is the package that limits protobuf.
        output(run(self.python, "-c", "import catboost, optbinning, xgboost"))
        with Server(BUNDLE, command=[self.triad]) as server:
            assert len(server.stub.ListModels(ListModelsRequest(), timeout=60).models) == 1


@pytest.mark.parametrize("installer", INSTALLERS)
def test_the_extras_can_be_added_after_triad(tmp_path, installer):
    """This is the harder order, because an installer tries to keep the versions that it finds."""
    environment = Environment(tmp_path, installer)
    environment.install(".")
    environment.install(".[models]")
    environment.check_that_all_of_it_works()


# With protobuf 5, generated code raises VersionError. With protobuf 4, it raises ImportError.
@pytest.mark.parametrize("protobuf", ["5.29.5", "4.25.8"])
def test_a_replaced_protobuf_gets_a_message_whose_advice_works(tmp_path, protobuf):
    environment = Environment(tmp_path, "uv")
    environment.install(".[models]")
    environment.install(f"protobuf=={protobuf}")
    for command in (["serve", BUNDLE, "--listen", "127.0.0.1:0"], ["inspect", BUNDLE]):
        result = run(environment.triad, *command)
        assert result.returncode == 2
        assert result.stderr.startswith("error: the installed Python packages do not work together")
        assert "pip install '.[models]'" in result.stderr and result.stderr.count("\n") == 1
    environment.install(".[models]")
    environment.check_that_all_of_it_works()
