"""Summaries of draws: the quick ones equal NumPy's, and a kept one cannot be spoiled."""

import numpy as np
import pytest

import onlinebayes as ob
from onlinebayes.posterior.outer_draws import bell_shaped_rows
from onlinebayes.posterior.tables import draw_rows


@pytest.mark.parametrize("summarise", [draw_rows, bell_shaped_rows])
@pytest.mark.parametrize("level", [0.1, 0.7, 0.95, 0.9999])
@pytest.mark.parametrize("count", [2, 17, 401, 3000])
def test_summaries_equal_numpys_whatever_the_shape(summarise, level, count):
    rng = np.random.default_rng(0)
    size = 20, count
    shapes = [
        1e6 + rng.standard_normal(size),
        rng.standard_cauchy(size),
        rng.exponential(size=size),
        rng.random(size),
        rng.poisson(2.0, size),
        rng.choice([-1.0, 0.0, 1.0], size, p=[0.15, 0.7, 0.15]),
        np.full(size, 3.0),
    ]
    draws = np.concatenate(shapes)
    found = summarise(draws, level)
    ends = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=1)
    expected = np.column_stack([draws.mean(axis=1), draws.std(axis=1, ddof=1), *ends])
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


def test_changing_a_summary_leaves_the_next_one_alone():
    rng = np.random.default_rng(0)
    rows = {"x": rng.random(200), "y": rng.standard_normal(200)}
    model = ob.QuantileRegression("y ~ x", seed=0).update(rows)
    table = model.summary()
    before = table.copy(deep=True)
    narrow = model.summary(0.5)
    model.summary(exp=True)
    table.iloc[:] = 0.0
    table.index.names = ["a", "b"]
    table.columns.name = "c"
    after = model.summary()
    assert after.equals(before)
    assert (after.index.names, after.columns.name) == (["quantile", None], None)
    assert (narrow["upper"] < after["upper"]).all()
