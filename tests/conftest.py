"""Real data, read in place, and Hypothesis made repeatable."""

import gc
import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

from onlinebayes.checkpoint import trusted
from tests.slow import SLOW

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

gc.set_threshold(100_000, 20, 50)  # the compiler's many objects make each collection slow

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW.search(item.nodeid):
            item.add_marker("slow")


@pytest.fixture(autouse=True)
def checked_loads(monkeypatch):
    """Files are checked even where this process wrote them, so every test would see a sound state
    being refused."""
    monkeypatch.setattr(trusted, "knows", lambda data: False)


def _existing(name):
    if not (DATA / name).exists():
        pytest.skip(f"../shared/data/{name} is absent")
    return DATA / name


@pytest.fixture(scope="session")
def data():
    """`data("engel.csv")` is that table."""
    return lambda name: pd.read_csv(_existing(name))


@pytest.fixture(scope="session")
def families():
    """glmmTMB's fits, by name."""
    return json.loads(_existing("families.json").read_text())


@pytest.fixture(scope="session")
def reference():
    """R's fits, by id."""
    return {fit["id"]: fit for fit in json.loads(_existing("reference.json").read_text())["fits"]}


@pytest.fixture
def plain_widths(monkeypatch):
    """Count models report the fit itself, with no allowance for skewness or unknown sds."""
    never = property(lambda self: False, lambda self, value: None)
    path = "onlinebayes.engines.streaming.approximation.Approximation.widens"
    monkeypatch.setattr(path, never, raising=False)


@pytest.fixture(autouse=True)
def short_runs(request, monkeypatch):
    """A count law that has to be sampled gets little time, unless the test asks for `full_runs`."""
    if "full_runs" not in request.fixturenames:
        monkeypatch.setattr("onlinebayes.engines.streaming.parts.sampling.run._MOST_WORK", 2e7)
        monkeypatch.setattr("onlinebayes.engines.streaming.drift.compound_whole._MOST_LEVELS", 200)


@pytest.fixture
def full_runs():
    """For tests of a sampled law's widths."""


@pytest.fixture
def unsampled(monkeypatch):
    """Count laws report their widened fit, which has no Monte Carlo error."""
    path = "onlinebayes.engines.streaming.parts.sampling.normality._FELT_LEVERAGE"
    monkeypatch.setattr(path, float("inf"))
