import os
from pathlib import Path

import lightgbm
import pytest
from hypothesis import HealthCheck, settings

from tests.support.portfolios import make_portfolio
from triad_server import TriadExplainer, fit_bagged, fit_lgbm_gam

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def portfolio():
    return make_portfolio()


@pytest.fixture(scope="session")
def gam(portfolio):
    return fit_lgbm_gam(*portfolio, n_rounds=80)


@pytest.fixture(scope="session")
def boosted(portfolio):
    X, y = portfolio
    parameters = {"objective": "binary", "num_leaves": 8, "verbosity": -1, "num_threads": 1}
    return fit_bagged(lightgbm.train(parameters, lightgbm.Dataset(X, y), 30), X, y, n_bags=4)


@pytest.fixture(scope="session")
def exact_bundle(gam, portfolio, tmp_path_factory):
    path = tmp_path_factory.mktemp("exact") / "exact.triad"
    TriadExplainer(gam, portfolio[0], adverse="high", cutoff=0.0, points=(600, 50, 20)).save(path)
    return path


@pytest.fixture(scope="session")
def approximate_bundle(boosted, portfolio, tmp_path_factory):
    path = tmp_path_factory.mktemp("approximate") / "approximate.triad"
    TriadExplainer(boosted, portfolio[0], adverse="high").save(path)
    return path


@pytest.fixture(scope="session")
def data_dir():
    """The folder with hmeq.csv and taiwan.csv. CI always has it, and fails without."""
    if "TRIAD_DATA_DIR" not in os.environ:
        pytest.skip("set TRIAD_DATA_DIR to test on the real credit files")
    return Path(os.environ["TRIAD_DATA_DIR"])
