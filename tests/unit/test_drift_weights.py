"""Heavy weights beside `drift()`: tables of frequencies, and rows that stand for others."""

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from tests.reference.drift_process import counts, reverting


def new(**options):
    return ob.NegativeBinomialRegression("y ~ drift()", seed=0, **options)


def tabled(rows):
    return rows.groupby(["t", "y"]).size().rename("w").reset_index()


def rare(n_times, n_each, mean, sd=0.0):
    rng = np.random.default_rng(0)
    eta = np.log(mean) + reverting(rng, n_times, sd, 2).repeat(n_each)
    return pd.DataFrame({"y": counts(rng, eta, 1.0), "t": np.arange(len(eta)) // n_each})


def surveyed(rows):
    return rows.assign(w=np.random.default_rng(1).integers(1, 1000, len(rows)))


def with_few_zeros(rows):
    return rows.assign(w=np.where(rows.y, 1, 100))[(rows.y > 0) | (rows.index % 100 == 0)]


CASES = {
    "a table": lambda: tabled(rare(60, 1000, 0.05)),
    "lone rows": lambda: surveyed(rare(300, 1, 0.3)),
    "three rows a day": lambda: surveyed(rare(100, 3, 0.3)),
    "equal weights": lambda: rare(100, 50, 0.01).assign(w=100),
    "few zeros kept": lambda: with_few_zeros(rare(30_000, 1, 0.01)),
    "few zeros kept a day": lambda: with_few_zeros(rare(400, 70, 0.01)),
}


@pytest.mark.parametrize("options", [{}, {"time": "t"}], ids=["in order", "timed"])
@pytest.mark.parametrize("case", CASES)
def test_heavy_rows_of_mostly_zeros_forecast_their_mean(case, options):
    rows = CASES[case]()
    model = ob.from_bytes(new(weights="w", **options).update(rows[:-20]).to_bytes())
    for row in rows[-20:].to_dict("records"):
        model.update(row)
    forecasts = model.predict({"t": rows.t.max() + np.array([1, 10])})
    np.testing.assert_allclose(forecasts, np.average(rows.y, weights=rows.w), rtol=0.25)


def test_a_table_is_fitted_as_its_rows_are():
    rows = rare(60, 400, 0.2, sd=0.4)
    names = ["Intercept", "kappa", "sd(drift()[fast])"]
    table = new(time="t", weights="w").update(tabled(rows)).summary().loc[names]
    wanted = new(time="t").update(rows).summary().loc[names]
    np.testing.assert_array_less(abs(table["mean"] - wanted["mean"]), 0.4 * wanted["sd"])
    np.testing.assert_allclose(table["sd"], wanted["sd"], rtol=0.3)


def test_means_of_many_rows_show_their_level_as_the_rows_do():
    rows = rare(60, 400, 0.2, sd=0.4)
    means = rows.groupby("t", as_index=False).y.mean().assign(w=400)
    options = {"time": "t", "kappa": 1e6}
    found = new(weights="w", fractional=True, **options).update(means).predict({"t": [60]})
    assert found == pytest.approx(new(**options).update(rows).predict({"t": [60]}), rel=0.02)


@pytest.mark.parametrize(
    "days",
    [
        [2, 3, 33, 35, 37, 38, 41, 51, 66, 93, 97, 98, 99, 99],
        [5, 19, 30, 48, 62, 77, 98, 99, 99, 99],
    ],
)
def test_a_burst_among_few_events_forecasts_near_the_exact_mean(days):
    """The prior's draws of a fast part are weighed, with the intercept integrated out."""
    y = np.bincount(days)
    rng = np.random.default_rng(0)
    sds, half_lives = 0.3 * abs(rng.standard_cauchy(60_000)), rng.lognormal(np.log(2), 1.5, 60_000)
    is_allowed = (sds < 2.2) & (half_lives > 0.05) & (half_lives < 4)
    sds, keeps = sds[is_allowed], 2 ** (-1 / half_lives[is_allowed])
    levels = sds * rng.normal(size=(len(y) + 1, len(sds)))
    for t in range(1, len(levels)):
        levels[t] = keeps * levels[t - 1] + np.sqrt(1 - keeps**2) * levels[t]
    exposures = np.exp(levels[:-1]).mean(axis=0)
    weights = np.exp(y @ levels[:-1]) / exposures ** y.sum()
    wanted = np.average(y.mean() * np.exp(levels[-1]) / exposures, weights=weights)

    t, place = np.divmod(np.arange(2000), 20)
    rows = pd.DataFrame({"y": (place < y[t]).astype(int), "t": t})
    whole, streamed = new(time="t").update(rows), new(time="t").update(rows[:-60])
    for row in rows[-60:].to_dict("records"):
        streamed.predict(row)
        streamed.update(row)
    for model in (whole, streamed):
        assert 1 / 1.4 < 20 * model.predict({"t": [100]})[0] / wanted < 1.4
