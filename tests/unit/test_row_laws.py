"""The law of one row: from a dict, from a frame, and in the replay of a stream."""

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.engines.streaming.engine import StreamingEngine

CASES = {
    "plain": ("y ~ x + (1 | g)", {"half_life": 5000}),
    "inflated": ("y ~ x + (1 | g)", {"half_life": 5000, "zero_inflation": "~ x"}),
    "drift": ("y ~ x + drift()", {}),
    "hurdle and drift": ("y ~ x + drift()", {"hurdle": "~ x"}),
}


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=600), rng.integers(8, size=600)
    counts = rng.poisson(rng.gamma(3, np.exp(1.5 + 0.3 * x + 0.1 * g) / 3))
    return pd.DataFrame({"x": x, "g": g, "y": counts * (rng.random(600) > 0.2)})


@pytest.mark.parametrize(("formula", "options"), CASES.values(), ids=CASES)
def test_a_dict_has_the_law_of_its_row_in_a_frame(rows, formula, options):
    model = ob.NegativeBinomialRegression(formula, **options).update(rows)
    counts = np.arange(20)[:, None]
    laws = [model.predictive(row) for row in rows[:3].to_dict("records")]
    found = np.hstack([law.pmf(counts) for law in laws])
    np.testing.assert_allclose(found, model.predictive(rows[:3]).pmf(counts), 1e-9)
    assert laws[0].rvs(4000).mean() == pytest.approx(laws[0].mean().item(), rel=0.1)


@pytest.mark.parametrize(("formula", "options"), CASES.values(), ids=CASES)
@pytest.mark.usefixtures("unsampled")
def test_a_replay_leaves_the_row_path_only_to_refit(rows, formula, options, monkeypatch):
    model = ob.NegativeBinomialRegression(formula, **options).update(rows)
    calls = []
    absorbed = StreamingEngine.absorbed
    monkeypatch.setattr(
        StreamingEngine, "absorbed", lambda *given: calls.append(1) or absorbed(*given)
    )
    assert np.isfinite(model.loo(rows)["elpd_loo"])
    assert len(calls) < len(rows) / 10
