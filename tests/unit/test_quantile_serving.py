"""The quantile adapter in a predict-then-learn loop."""

import pickle

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.adapters.river import QuantileRegressor
from onlinebayes.engines.quantile.serving import ServingEngine

LISTED = [0.9, 0.5, 0.99]


def events(n, shift_at=None):
    x, z, errors = np.random.default_rng(0).standard_normal((3, n))
    y = x + errors + 5.0 * (np.arange(n) >= (shift_at or n))
    return pd.DataFrame({"x": x, "z": z}), y


def served(model, X, y):
    forecasts = []
    for x, target in zip(X.to_dict("records"), y.tolist(), strict=True):
        forecasts.append(model.predict_one(x))
        model.learn_one(x, target)
    return forecasts


def assert_near_batch(model, table, **options):
    batch = ob.QuantileRegression("y ~ x + z", seed=0, **options).update(table)
    X = table[:50].drop(columns="y")
    fit = batch.linear_predictor(X)
    gaps = (model.predict_many(X).to_numpy() - fit["mean"]) / fit["sd"]
    assert np.sqrt((gaps**2).mean()) < 0.5
    return batch


def test_a_list_gives_a_dict_that_never_crosses():
    X, y = events(300)
    model = QuantileRegressor(quantile=LISTED, confidence_level=0.8, seed=0)
    forecasts = served(model, X, y)
    assert all(list(f) == LISTED and f[0.5] <= f[0.9] <= f[0.99] for f in forecasts)
    far = {"x": -40.0, "z": 40.0}
    table = model.predict_many(pd.DataFrame([far], index=[7]))
    assert table.loc[7].to_dict() == pytest.approx(model.predict_one(far))
    assert model.predict_one(far, with_interval=True).upper == model.predict_one(far)[0.9]
    assert model.clone().predict_many(X).shape == (300, 3)


@pytest.mark.parametrize("bad", [[], [0.5, 0.5], [0.5, 1], "0.5"])
def test_a_bad_list_is_refused(bad):
    with pytest.raises(ob.OptionError, match="quantile="):
        QuantileRegressor(quantile=bad)


def test_forecasts_never_wait_for_a_fit(monkeypatch):
    X, y = events(1500)
    model = QuantileRegressor(quantile=0.9, seed=0)
    served(model, X[:5], y[:5])
    for x, target in zip(X[5:].to_dict("records"), y[5:].tolist(), strict=True):
        model.learn_one(x, target)
        with monkeypatch.context() as patch:
            patch.setattr(ServingEngine, "_refreshed", None)
            patch.setattr(ServingEngine, "_stepped", None)
            assert np.isfinite(model.predict_one(x))


@pytest.mark.parametrize("shift_at", [None, 2000])
def test_steps_between_refits_stay_near_the_batch_fit(shift_at):
    X, y = events(3000, shift_at)
    model = QuantileRegressor(quantile=0.8, refresh=0.002, seed=0)
    served(model, X[:5], y[:5])
    model.learn_many(X[5:1800], y[5:1800])
    served(model, X[1800:], y[1800:])
    assert (model.model.engine.state.ensemble.snapshot.n_rows == 1800) == (shift_at is None)
    assert_near_batch(model, X.assign(y=y), quantiles=0.8)


def test_steps_serve_a_skewed_stream_too():
    X, y = events(6000)
    y = np.exp(y)
    model = QuantileRegressor(quantile=0.8, seed=0)
    served(model, X[:5], y[:5])
    model.learn_many(X[5:4000], y[5:4000])
    served(model, X[4000:], y[4000:])
    assert model.model.engine.state.ensemble.snapshot.n_rows == 4000
    batch = assert_near_batch(model, X.assign(y=y), quantiles=0.8)
    assert batch.engine.present()[1].fits[0].local is not None


@pytest.mark.parametrize(("shift_at", "time"), [(None, None), (None, "t"), (1300, None)])
def test_steps_follow_a_window_and_survive_a_pickle(shift_at, time):
    X, y = events(1700, shift_at)
    X["t"] = np.arange(1700.0)
    prior = {"z": ob.Normal(0.2, 0.03)}
    model = QuantileRegressor("x + z", 0.7, window=1000, time=time, prior=prior, seed=0)
    served(model, X[:1], y[:1])
    model.learn_many(X[1:1100], y[1:1100])
    served(model, X[1100:1400], y[1100:1400])
    twin = pickle.loads(pickle.dumps(model))
    assert served(model, X[1400:], y[1400:]) == served(twin, X[1400:], y[1400:])
    ensemble = model.model.engine.state.ensemble
    assert (ensemble.snapshot.n_rows == 1100) == (shift_at is None)
    renewed_at = ensemble.snapshot.n_rows + ensemble.run.state.steps.n_rows
    assert renewed_at >= 1650
    window = X.assign(y=y)[renewed_at - 1000 : renewed_at]
    assert_near_batch(model, window, quantiles=0.7, prior=prior)


def test_promise_5_a_pickle_between_refits_changes_no_bit():
    X, y = events(4200)
    model = QuantileRegressor(quantile=0.7, max_rows=2000, seed=0)
    for part in np.split(np.arange(4200), [300, 1100, 1990, 2001, 2050, 2900, 3700]):
        twin = pickle.loads(pickle.dumps(model))
        assert served(model, X.iloc[part], y[part]) == served(twin, X.iloc[part], y[part])
    assert model.model.engine.state.stream.rows.held <= 2000


@pytest.mark.parametrize("order", [None, "x", "shift"])
def test_promise_1_rows_frozen_about_a_step_end_at_the_batch_fit(order):
    X, y = events(30_000, 20_000 if order == "shift" else None)
    if order == "x":
        X, y = X.sort_values("x"), y[np.argsort(X.x)]
    model = QuantileRegressor(quantile=0.9, max_rows=4000, seed=0)
    served(model, X, y)
    batch = ob.QuantileRegression("y ~ x + z", quantiles=0.9, seed=0).update(X.assign(y=y))
    ours = model.model.summary()
    gaps = (ours["mean"] - batch.summary()["mean"]).abs() / ours["sd"]
    assert gaps.max() < (3 if order == "shift" else 0.2)


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        (None, {"quantile": LISTED}),
        ("s(x, k=5) + f", {"window": 150}),
        ("x + (1 | f)", {"time": "t", "half_life": 100}),
        ("x + f + drift()", {"time": "t"}),
        ("x + f", {"missing": "drop", "max_rows": 2000}),
    ],
)
@pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")
def test_the_quick_calls_answer_as_the_general_ones(terms, options):
    X, y = events(400)
    rows = X.assign(f=np.where(X.z > 0, "a", "b"), t=np.arange(400.0)).to_dict("records")
    rows[200]["f"] = "new"
    rows[250] |= {"x": 1e6, "f": "wild"}
    if "missing" in options:
        rows[300] |= {"x": None, "f": "dropped"}
        rows[301]["f"] = "dropped"
    quick = QuantileRegressor(terms, seed=0, **options)
    general = quick.clone()
    general._feed._renew_path = lambda: False
    for i, (x, target) in enumerate(zip(rows, y.tolist(), strict=True)):
        assert quick.predict_one(x) == pytest.approx(general.predict_one(x))
        if i % 7 == 0:
            quick.predict_one(rows[0])
        if i % 5 == 0:
            x["z"] += 1.0  # the same dict, changed since its forecast
        quick.learn_one(x, target)
        general.learn_one(x, target)
    held = [each.model.engine.state.stream.rows.values for each in (quick, general)]
    np.testing.assert_array_equal(*held)


def test_the_adapter_is_bounded_by_default():
    X, y = events(40_000)
    model = QuantileRegressor(seed=0)
    model.learn_many(X, y)
    assert model.model.engine.state.stream.rows.held <= 32_000 < model.model.n_rows
    model.retract_one(X.iloc[0].to_dict(), y[0])
    assert model.model.n_rows == 39_999
    checked = model.model.check()
    assert (checked["p_value"] > 0.001).all()
