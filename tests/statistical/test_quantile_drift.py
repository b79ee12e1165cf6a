"""Quantiles that move."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import onlinebayes as ob
from tests.reference import quantile_studies as studies

ROWS = 4000


def stream(kind, seed=0):
    """With each row's true 0.9 quantile."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(1, 3, ROWS)
    wander = signal.lfilter([0.06], [1, -0.997], rng.standard_normal(ROWS))
    level = 3 * wander * (kind == "level")
    scale = np.exp(wander * (kind in ("scale", "spread")))
    centre = 0 if kind == "spread" else 4 * x
    y, truth = (level + scale * (centre + e) for e in (rng.normal(size=ROWS), stats.norm.ppf(0.9)))
    return pd.DataFrame({"x": x, "y": y, "truth": truth})


def loss(formula, table):
    model = ob.QuantileRegression(formula, quantiles=0.9, seed=0).update(table[:5])
    model.predict(table[:1])
    model.update(table[5:1500])
    errors = []
    for row in table[1500:].to_dict("records"):
        errors.append(row["y"] - model.predict(row)[0])
        model.update(row)
    return studies.pinball(np.array(errors), 0.9)


@pytest.mark.parametrize("kind", ["level", "scale", "spread"])
def test_a_drift_closes_most_of_the_gap_to_the_truth(kind):
    table = stream(kind)
    best = studies.pinball((table.y - table.truth)[1500:].to_numpy(), 0.9)
    assert loss("y ~ x + drift()", table) - best < 0.5 * (loss("y ~ x", table) - best)


def test_a_drift_costs_little_where_nothing_moves():
    table = stream("none")
    assert loss("y ~ x + drift()", table) < 1.01 * loss("y ~ x", table)


def test_flight_delays(data):
    flights = data("flight_delays.csv.gz").astype({"planned": "M8[s]", "known": "M8[s]"})
    assert studies.delayed_pinball(flights, f"{studies.FLIGHT_TERMS} + drift()") < 10.9


def test_promise_5_files_and_cuts_change_no_forecast():
    table = stream("scale")
    model = ob.QuantileRegression("y ~ x + drift()", quantiles=[0.5, 0.9], seed=0)
    before = model.update(table[:3000]).predict(table[:3])
    level, scale = model.drift().to_numpy().T
    steady = model.linear_predictor(table[:3])["mean"].to_numpy().reshape(2, 3).T
    np.testing.assert_allclose(before, level + scale * steady, rtol=1e-6)
    np.testing.assert_allclose(
        ob.from_bytes(model.posterior().to_bytes()).predict(table[:3]), before
    )
    twin = ob.from_bytes(model.to_bytes()).update(table[3000:3100])
    for row in table[3000:3100].to_dict("records"):
        model.update(row).predict(row)
    for each in twin, ob.from_bytes(model.to_bytes()):
        np.testing.assert_array_equal(each.predict(table[:3]), model.predict(table[:3]))
    assert not np.allclose(model.predict(table[:3]), before)


def test_the_intercepts_interval_allows_for_the_drift():
    fits = [ob.QuantileRegression(f"y ~ x{more}", seed=0) for more in ("", " + drift()")]
    steady, drifting = (
        each.update(stream("level")).linear_predictor({"x": 2})["sd"].item() for each in fits
    )
    assert drifting > 4 * steady


def test_what_a_drift_cannot_do_is_refused():
    with pytest.raises(ob.FormulaError, match="one plain drift"):
        ob.QuantileRegression("y ~ x + drift(by=g)")
    with pytest.raises(ob.OptionError, match="window="):
        ob.QuantileRegression("y ~ x + drift()", max_rows=5000)
    model = ob.QuantileRegression("y ~ x + drift()", seed=0).update(stream("level")[:300])
    for call in model.loo, model.check, lambda: model.linear_predictor({"x": 1}, term="drift()"):
        with pytest.raises(ob.OptionError, match="drift"):
            call()
    with pytest.raises(ob.OptionError, match="keeps its rows"):
        ob.merge([model, model])
