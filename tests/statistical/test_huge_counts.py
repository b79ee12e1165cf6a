"""Counts up to the stated limit of 1e15, in every way that a model can learn them."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import onlinebayes as ob
from tests.reference.count_streams import streamed

Counts = ob.NegativeBinomialRegression
N = 6000


def table(n, level, kappa, seed=0):
    """The slope is a half. Past 1e10 a Poisson count is normal, and NumPy's own draws are not."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, n)
    rate = level * np.exp(x / 2) * (1 if kappa == math.inf else rng.gamma(kappa, 1 / kappa, n))
    y = rng.poisson(rate) if level < 1e10 else np.round(rng.normal(rate, np.sqrt(rate)))
    return pd.DataFrame({"x": x, "y": np.minimum(y, 1e15)})


def merged(rows, **options):
    return ob.merge([Counts("y ~ x", **options).update(rows[part::2]) for part in (0, 1)])


WAYS = {
    "batch": lambda rows, **options: Counts("y ~ x", **options).update(rows),
    "stream": lambda rows, **options: streamed("y ~ x", rows, 200, **options),
    "rows": lambda rows, **options: streamed("y ~ x", rows, 1, **options),
    "merge": merged,
    "drift": lambda rows, **options: streamed("y ~ x + drift()", rows, 500, **options),
    "exact": lambda rows, **options: ob.NegativeBinomialMCMC("y ~ x", seed=0, **options).update(
        rows[:500]
    ),
}


def assert_calibrated(model, level, kappa):
    model = ob.from_bytes(model.to_bytes())
    summary, n = model.summary(), model.n_rows
    slope, own_sd = summary.loc["x"], math.sqrt(1 / kappa + 1 / level)
    assert slope["sd"] == pytest.approx(own_sd * math.sqrt(3 / n), rel=0.15)
    assert abs(slope["mean"] - 0.5) < 3.5 * slope["sd"]
    if kappa < math.inf:
        assert abs(math.log(summary.loc["kappa", "mean"] / kappa)) < 3.5 * math.sqrt(2 / n) + 0.1
    later = table(1000, level, kappa, seed=1)
    lower, upper = model.predictive(later).interval(0.9)
    assert 0.86 < later.y.between(lower, upper).mean() < 0.94


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("level", "kappa"), [(1e6, 2), (1e9, 2), (5e13, 2), (5e14, 1e7)])
def test_kappa_the_slope_and_forecasts_are_right(way, level, kappa):
    assert_calibrated(WAYS[way](table(N, level, kappa)), level, kappa)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("level", "kappa"), [(1e6, math.inf), (5e14, math.inf), (5e14, None)])
def test_poisson_counts_are_right(way, level, kappa):
    assert_calibrated(WAYS[way](table(N, level, math.inf), kappa=kappa), level, math.inf)


@pytest.mark.parametrize("terms", ["drift()", "drift(half_life=inf)", "drift(by=g)"])
@pytest.mark.parametrize("level", [1e8, 1e11, 9e14])
def test_steady_poisson_counts_beside_a_drift_have_sharp_forecasts(terms, level):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"g": np.arange(5000) % 3})
    rate = level / (1 + rows.g * ("by" in terms))
    rows["y"] = np.round(rng.normal(rate, np.sqrt(rate)))
    model = Counts(f"y ~ {terms}", kappa=math.inf).update(rows[:4800])
    for row in rows[4800:].to_dict("records"):
        model.update(row)
    law = ob.from_bytes(model.to_bytes()).predictive({"g": 0})
    lower, upper = law.interval(0.9)
    assert (upper - lower) / math.sqrt(level) == pytest.approx(2 * 1.645, rel=0.02)
    assert abs(law.mean() - level) < 0.3 * math.sqrt(level)


@pytest.mark.parametrize("level", [1e6, 5e14])
def test_poisson_counts_about_a_walk_are_right(level):
    rng = np.random.default_rng(0)
    rate = level * np.exp(np.cumsum(rng.normal(0, 0.003, 3000)))
    rows = pd.DataFrame({"y": np.round(rng.normal(rate, np.sqrt(rate)))})
    model, inside = Counts("y ~ drift()", kappa=math.inf).update(rows[:2400]), []
    for row in rows[2400:].to_dict("records"):
        lower, upper = model.predictive(row).interval(0.9)
        inside.append(lower <= row["y"] <= upper)
        model.update(row)
    assert 0.86 < np.mean(inside) < 0.94
    walk = ob.from_bytes(model.to_bytes()).summary().loc["sd(drift())", "mean"]
    assert walk == pytest.approx(0.003, rel=0.1)


@pytest.mark.parametrize(("kappa", "groups"), [(None, 30), (math.inf, 24)])
def test_groups_from_a_few_counts_to_huge_ones(kappa, groups):
    rng = np.random.default_rng(0)
    g, x = rng.integers(groups, size=N), rng.uniform(-1, 1, N)
    rate = np.exp(g + x / 2) * (1 if kappa else rng.gamma(3, 1 / 3, N))
    y = np.where(rate < 1e10, rng.poisson(rate), np.round(rng.normal(rate, np.sqrt(rate))))
    rows = pd.DataFrame({"y": y, "x": x, "g": g})
    model = streamed("y ~ x + (1 | g)", rows, 50, kappa=kappa)
    summary = ob.from_bytes(model.to_bytes()).summary()
    assert abs(summary.loc["x", "mean"] - 0.5) < 3.5 * summary.loc["x", "sd"]
    assert kappa or summary.loc["kappa", "mean"] == pytest.approx(3, rel=0.08)


def test_poisson_groups_keep_their_intercept_up_to_their_limit():
    rows = table(N, 1e9, math.inf).assign(g=np.arange(N) % 30)
    effects = np.linspace(-1, 1, 30)
    rows["y"] = np.random.default_rng(0).poisson(1e9 * np.exp(rows.x / 2 + effects[rows.g]))
    intercept = streamed("y ~ x + (1 | g)", rows, 500, kappa=math.inf).summary().loc["Intercept"]
    assert intercept["sd"] == pytest.approx(effects.std() / math.sqrt(30), rel=0.1)
    assert intercept["mean"] == pytest.approx(math.log(1e9), abs=0.2 * intercept["sd"])


def test_a_released_file_whose_kappa_was_inflated_gives_the_right_one():
    """Version 0.1.0 streamed 6,000 such rows, froze most of them, and put kappa at 3e6."""
    model = ob.load(Path(__file__).with_name("released") / "huge-counts.npz")
    assert model.summary().loc["kappa", "mean"] == pytest.approx(2, rel=0.06)
    assert_calibrated(model.update(table(2000, 5e13, 2, seed=5)), 5e13, 2)


def test_promise_10_groups_are_refused_past_the_limit_when_kappa_is_learned_too():
    rows = table(3000, 1e11, math.inf).assign(g=np.arange(3000) % 9)
    with pytest.raises(ob.DataError, match="may add up to 1e"):
        Counts("y ~ x + (1 | g)").update(rows)


def test_promise_10_poisson_groups_are_refused_past_their_limit():
    rows = table(300, 1e12, math.inf).assign(g=np.arange(300) % 9)
    model = Counts("y ~ x + (1 | g)", kappa=math.inf)
    with pytest.raises(ob.DataError, match="may add up to 1e"):
        model.update(rows)
    assert model.n_rows == 0
    with pytest.raises(ob.DataError, match="may add up to 1e"):
        ob.NegativeBinomialMCMC(model.formula, kappa=math.inf).update(rows).summary()


@pytest.mark.parametrize(("kappa", "level"), [(math.inf, 1e9), (math.inf, 5e14), (1e12, 5e14)])
def test_the_law_and_its_draws_are_normal_where_they_should_be(kappa, level):
    model = Counts("y ~ x", kappa=kappa, seed=0).update(table(N, level, kappa))
    law = model.predictive({"x": 0.0})
    normal = stats.norm(law.mean().item(), law.std().item())
    assert normal.std() == pytest.approx(math.sqrt(level + level**2 / kappa), rel=0.01)
    ends = normal.ppf([0.001, 0.3, 0.5, 0.99]).round()
    np.testing.assert_allclose(law.cdf(ends), [0.001, 0.3, 0.5, 0.99], rtol=2e-3)
    np.testing.assert_allclose(law.pmf(ends), normal.pdf(ends), rtol=2e-3)
    assert stats.kstest(law.rvs(200_000).ravel(), normal.cdf).statistic < 0.004
