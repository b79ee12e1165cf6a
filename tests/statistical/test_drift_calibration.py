"""Drifts' spreads are learned, and intervals cover."""

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from tests.reference.drift_process import TERMS, counts, drifting, panel

WALK_TERMS = "y ~ x + drift(half_life=inf) + drift(half_life=5)"


def progressive(model, rows, response="y"):
    """Each row's forecast and randomised PIT, from the rows before it."""
    found, rng = [], np.random.default_rng(0)
    for row in rows.to_dict("records"):
        below, through = model.predictive(row).cdf([[row[response] - 1], [row[response]]])[:, 0]
        found.append((model.predict(row)[0], below + rng.random() * (through - below)))
        model.update(row)
    return np.transpose(found)


@pytest.mark.parametrize(("n", "base"), [(1000, 3.0), (6500, 3.0), (6500, 0.0)])
def test_intervals_cover_the_truth(n, base):
    truth = {"x": 0.5, "kappa": 10, "sd(drift(half_life=inf))": 0.01, "sd(drift(half_life=5))": 0.3}
    values, covered = list(truth.values()), []
    for seed in range(40):
        model = ob.NegativeBinomialRegression(WALK_TERMS).update(drifting(n, seed, base))
        table = model.summary().loc[list(truth)]
        covered.append((table["lower"] < values) & (table["upper"] > values))
    assert np.mean(covered, axis=0).min() >= 0.8 and np.mean(covered) >= 0.88


@pytest.mark.parametrize(
    ("terms", "n_groups", "base"),
    [
        ("x + z + (1 | g)", 5, 1.5),
        ("x + z + (1 | g)", 12, -3.3),
        ("x + (1 + x | g)", 6, 1.5),
        ("x + z + drift(by=g)", 5, 1.5),
        ("s(x)", 5, -3.3),
    ],
)
def test_few_groups_or_events_are_as_wide_beside_an_idle_drift(terms, n_groups, base):
    """The static model's widths are tested against the exact sampler's."""
    rng = np.random.default_rng(1)
    g, x = rng.integers(0, n_groups, 600), rng.normal(size=600)
    z, effects = rng.normal(0, 0.4, (2, n_groups))
    rows = pd.DataFrame({"y": counts(rng, base + 0.3 * x + effects[g], 8.0), "x": x, "g": g})
    rows["z"] = z[g]
    drift = "drift(by=g)" if "drift" in terms else "drift()"
    idle = dict.fromkeys([f"sd({drift})", f"sd({drift}[fast])"], ob.LogNormal(-9, 0.1))
    drifting = ob.NegativeBinomialRegression(f"y ~ {terms} + {drift}", prior=idle)
    static = ob.NegativeBinomialRegression(f"y ~ {terms.replace(drift, '(1 | g)')}")
    new = rows[:5].assign(x=[-2, -1, 0, 1, 2])
    found, wanted = (
        [model.update(rows).summary()["sd"]["Intercept"], *model.linear_predictor(new)["sd"]]
        for model in (drifting, static)
    )
    np.testing.assert_allclose(found, wanted, rtol=0.1)


def test_absent_drifts_are_found_small():
    model = ob.NegativeBinomialRegression(WALK_TERMS).update(drifting(30_000, walk=0, fast=0))
    upper = model.summary()["upper"]
    assert upper["sd(drift(half_life=inf))"] < 0.001 and upper["sd(drift(half_life=5))"] < 0.06


def test_many_groups_share_their_spreads():
    walks = "drift(by=g, half_life=inf)"
    table = (
        ob.NegativeBinomialRegression(f"y ~ {walks}", time="t").update(panel(2000, 40)).summary()
    )
    assert list(table.index) == ["Intercept", "kappa", f"sd({walks})", f"sd({walks}[start])"]
    assert np.abs((table["mean"] - [2, 10, 0.05, 0.7]) / table["sd"]).max() < 3


@pytest.mark.parametrize("base", [-1.0, 3.0])
def test_one_step_laws_are_calibrated(base):
    _, pit = progressive(
        ob.NegativeBinomialRegression(TERMS), drifting(6000, base=base, walk=0.005)
    )
    shares = np.histogram(pit, [0, 0.05, 0.25, 0.5, 0.75, 0.95, 1])[0] / len(pit)
    np.testing.assert_allclose(shares, [0.05, 0.2, 0.25, 0.25, 0.2, 0.05], atol=0.018)


def test_bike_forecasts_are_sharp_and_calibrated(data):
    rows = data("bike_hourly.csv").assign(t=lambda table: 24 * table.day + table.hour)
    model = ob.NegativeBinomialRegression(
        "count ~ s(hour, by=workingday) + s(temp) + s(humidity) + weather"
        " + drift() + drift(half_life=2) + drift(by=hour:workingday)",
        time="t",
    )
    (forecasts, pit), y = progressive(model, rows, "count"), rows["count"]
    assert np.mean(2 * (y * np.log(y / forecasts) - y + forecasts)) < 6.3
    assert 0.87 < np.mean(np.abs(pit - 0.5) < 0.45) < 0.93
