"""One wrong date or one wild value waits in `set_aside`, in every model and through every door."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from tests.reference.hourly import MODELS, Counts, changed, feed, hours, normal_sur

YEAR = pd.Timedelta("365D")

pytestmark = pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")


def assert_alike(model, twin, rows):
    """Forecasts of chains have Monte Carlo error, and those of a stream depend on its cuts."""
    np.testing.assert_allclose(model.predict(rows), twin.predict(rows), rtol=0.05, atol=0.1)


TIMED = {
    "half_life": lambda: MODELS["counts"](time="ts", half_life="5d"),
    "drift": lambda: MODELS["drift"](time="ts"),
    "exact": lambda: MODELS["exact"](time="ts", window="10d"),
    "quantile": lambda: MODELS["quantile"](time="ts", window="10d"),
    "normal": lambda: normal_sur(time="ts", window="10d"),
}


@pytest.mark.parametrize(("place", "size"), [(0, 1), (2, 7), (200, 1), (200, 25), (399, 400)])
@pytest.mark.parametrize("name", TIMED)
def test_one_mistyped_year_waits(name, place, size):
    rows = hours(400)
    model = feed(TIMED[name](), changed(rows, place, "ts", rows.ts[place] + YEAR), size)
    model = ob.from_bytes(model.to_bytes())
    assert model.set_aside.index.tolist() == [place]
    assert model.set_aside.ts.item() == rows.ts[place] + YEAR
    assert (model.n_rows, model.n_dropped) == (400, 0)
    if size == 25:
        assert_alike(model, feed(TIMED[name](), rows.drop(place), size), rows[-9:])


@pytest.mark.filterwarnings("error:Set aside")
@pytest.mark.parametrize("size", [1, 101, 400])
@pytest.mark.parametrize("name", TIMED)
def test_a_real_gap_is_believed_within_three_rows(name, size):
    rows = hours(400)
    rows.loc[300:, "ts"] += YEAR
    model = feed(TIMED[name](), rows[:303], size)
    assert model.set_aside.empty and model.engine.now() > 19_723 + 365
    assert feed(model, rows[303:], size).set_aside.empty and model.n_rows == 400


def test_typos_far_apart_do_not_confirm_each_other_and_each_warns_once():
    rows = hours(2000)
    rows.loc[100::150, "ts"] += 100 * YEAR
    with pytest.warns(ob.FitWarning, match=r"Set aside: row .*, where ts = 212") as caught:
        model = feed(TIMED["half_life"](), rows, 1)
    assert model.set_aside.index.tolist() == list(range(100, 2000, 150))
    assert len(caught) == len(model.set_aside)


def test_a_stream_that_slows_down_is_followed():
    rows = hours(120)
    rows.loc[100:, "ts"] += pd.to_timedelta(30 * np.arange(1, 21), "D")
    assert feed(TIMED["half_life"](), rows, 1).set_aside.empty


@pytest.mark.parametrize("screen", [True, False])
@pytest.mark.parametrize("size", [1, 25])
def test_rows_too_late_for_a_window_are_counted(size, screen):
    rows = hours(400)
    rows.loc[[30, 300], "ts"] -= YEAR
    model = feed(MODELS["quantile"](time="ts", window="10d", screen=screen), rows, size)
    assert (model.n_rows, model.n_dropped, len(model.set_aside)) == (398, 2, 0)


@pytest.mark.parametrize(("place", "size"), [(0, 1), (5, 7), (200, 1), (200, 25), (5, 400)])
@pytest.mark.parametrize(("column", "value"), [("y", 999_999), ("x", -999.0)])
@pytest.mark.parametrize("name", MODELS)
def test_one_wild_value_waits(name, column, value, place, size):
    rows = hours(400)
    with pytest.warns(ob.FitWarning, match=f"row {place}, where {column} = {value:g}"):
        model = feed(MODELS[name](), changed(rows, place, column, value), size)
    model = ob.from_bytes(model.to_bytes())
    assert model.set_aside[column].to_dict() == {place: value} and model.n_rows == 400
    if size == 7 and name != "mixture":
        assert_alike(model, feed(MODELS[name](), rows.drop(place), size), rows[-9:])


@pytest.mark.parametrize("size", [1, 50, 3000])
def test_a_count_that_is_wild_only_for_its_own_group_waits(size):
    rows = hours(3000)
    rows["y"] *= np.where(rows.g == "a", 500, 1)
    place = rows.index[rows.g == "b"][600]
    model = feed(Counts("y ~ x + g"), changed(rows, place, "y", 9999), size)
    assert model.set_aside.index.tolist() == [place]
    assert_alike(model, Counts("y ~ x + g").update(rows), rows[-9:])


@pytest.mark.parametrize("name", MODELS)
def test_others_like_it_bring_a_row_back(name):
    rows = changed(hours(400), [100, 150, 200, 250, 300], "x", 500.0)
    model = feed(MODELS[name](), rows[:299], 1)
    assert len(model.set_aside) == 4
    assert feed(model, rows[299:], 1).set_aside.empty and model.engine.n_rows == 400


def test_a_range_that_grows_brings_a_row_back():
    rows = changed(hours(400), 50, "x", 20.0)
    rows.loc[100:, "x"] += np.linspace(0, 1.5, 300)
    model = feed(MODELS["counts"](), rows[:100], 1)
    assert len(model.set_aside) == 1 and feed(model, rows[100:], 1).set_aside.empty


def test_an_exposure_or_a_weight_explains_a_large_count():
    rows = hours(200).assign(days=lambda table: 1 + table.z, copies=1)
    rows.loc[100, ["y", "days", "copies"]] = 4000, 400, 50
    assert Counts("y ~ x + offset(log(days))").update(rows).set_aside.empty
    assert Counts("y ~ x", weights="copies").update(rows).set_aside.empty


@pytest.mark.parametrize("name", MODELS)
def test_it_can_be_turned_off(name):
    model = MODELS[name](screen=False).update(changed(hours(100), 50, "y", 999_999))
    assert ob.from_bytes(model.to_bytes()).set_aside.empty and model.engine.n_rows == 100


@pytest.mark.parametrize("seed", range(6))
def test_promise_1_normal_sur_sets_the_same_rows_aside_in_any_order(seed):
    rng = np.random.default_rng(seed)
    rows = hours(300, seed)
    for column in "x", "w", "y":
        rows.loc[rng.choice(300, rng.integers(7), replace=False), column] *= 10 ** rng.integers(
            1, 6
        )
    batch = normal_sur().update(rows)
    stream = feed(normal_sur(), rows.sample(frac=1, random_state=seed), [1, 9][seed % 2])
    assert sorted(stream.set_aside.z) == sorted(batch.set_aside.z)
    assert stream.engine.n_rows == batch.engine.n_rows


@pytest.mark.parametrize("name", ["counts", "normal"])
def test_merge_and_dask_keep_what_is_set_aside(name):
    dd = pytest.importorskip("dask.dataframe")
    from onlinebayes.adapters.dask import update

    rows = changed(hours(600), 450, ["x", "g"], [-999.0, "only there"])
    parts = [MODELS[name]().update(part) for part in (rows[:300], rows[300:])]
    spread = update(MODELS[name](), dd.from_pandas(rows, npartitions=3), scheduler="sync")
    for model in ob.merge(parts), spread:
        model = ob.from_bytes(model.to_bytes())
        assert model.set_aside.g.to_dict() == {450: "only there"} and model.n_rows == 600
        assert_alike(model, MODELS[name]().update(rows.drop(450)), rows[-9:])
    alike = [MODELS[name]().update(rows[300:]) for _ in range(5)]
    assert ob.merge(alike).set_aside.empty


@pytest.mark.parametrize("estimator", ["NegativeBinomialRegressor", "QuantileRegressor"])
def test_river_rows_are_screened_as_features_come(estimator):
    adapters = pytest.importorskip("onlinebayes.adapters.river")
    regressor = getattr(adapters, estimator)(seed=0)
    rows = changed(changed(hours(300), 3, "y", 999_999), 200, "x", -999.0)
    for place, row in enumerate(rows.to_dict("records")):
        x = {name: row[name] for name in (["x", "z"] if place >= 200 else ["x"])}
        regressor.learn_one(x, row["y"])
        regressor = pickle.loads(pickle.dumps(regressor)) if place == 250 else regressor
    assert regressor.model.set_aside.index.tolist() == [3, 200]
    assert regressor.model.set_aside.z.tolist() == [0, rows.z[200]]
    assert 4 < regressor.predict_one({"x": 0.5, "z": 0.5}) < 10


def test_promise_4_a_refused_batch_sets_nothing_aside():
    model = normal_sur().update(hours(100))
    before = model.to_bytes()
    with pytest.raises(ob.DataError, match="levels"):
        model.update(changed(hours(1200).assign(g=lambda t: t.index.astype(str)), 9, "x", 1e6))
    assert model.to_bytes() == before


@pytest.mark.parametrize("size", [1, 5])
@pytest.mark.parametrize("terms", ["x", "x + (1 | g)", "x + drift()"])
def test_with_no_screen_a_wild_covariate_brings_a_refit(terms, size):
    rows = hours(1010)
    model = Counts(f"y ~ {terms}", screen=False).update(rows[:1000])
    feed(model, changed(rows, 1002, "x", 1e14)[1000:], size)
    row = rows.iloc[0].to_dict()
    assert model.predict(row) == pytest.approx(np.exp(model.linear_predictor(row)["mean"]), rel=0.2)


REAL = {
    "bei.csv": "trees ~ elev + grad",
    "bike_hourly.csv": "count ~ s(hour) + workingday + weather + temp + humidity + windspeed",
    "biochemists.csv": "art ~ kid5 + phd + ment",
    "car_claims.csv": "claims ~ veh_value + offset(log(exposure))",
    "epil.csv": "seizures ~ base + age + (1 | subject)",
    "grocery.csv.gz": "sold ~ mailer + front + display + (1 | item)",
    "insurance.csv": "claims ~ holders",
    "juice.csv.gz": "sold ~ log_price + deal + feature + brand + (1 | store)",
    "owls.csv": "calls ~ arrival + (1 | nest) + offset(log(brood))",
    "quine.csv": "days ~ eth + age",
    "ragweed.csv": "pollen_count ~ s(day_in_season) + temperature + rain + wind_speed",
    "salamanders.csv": "count ~ mined + spp",
    "ships.csv": "incidents ~ year + offset(log(service))",
    "cps1988.csv": ["wage ~ education + experience"],
    "crsp_daily.csv": ["ge ~ crsp", "ibm ~ mobil"],
    "engel.csv": ["foodexp ~ income"],
    "flight_delays.csv.gz": ["delay ~ distance + hour"],
    "grunfeld5.csv": ["invest_gm ~ value_gm"],
    "kmenta.csv": ["consump_demand ~ price + income"],
    "mcycle.csv": ["accel ~ s(times)"],
    "oxboys.csv": ["height ~ age + (1 | boy)"],
    "pnw_temperature.csv": ["obs_ksea ~ fc_ksea"],
    "seoul_tmax.csv": ["obs_01 ~ fc_01"],
}


def models_of(formula):
    if type(formula) is str:
        return Counts(formula), Counts(formula, kappa=np.inf), ob.NegativeBinomialMCMC(formula)
    return ob.SUR(formula, errors="normal"), ob.QuantileRegression(formula[0])


@pytest.mark.parametrize("name", REAL)
def test_no_real_row_is_set_aside(data, name):
    rows = data(name)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Set aside")
        for n_single in 0, 400:
            for model in models_of(REAL[name]):
                feed(model, rows[:n_single], 1)
                feed(model, rows[n_single:], 2000 if n_single else len(rows))
                assert model.set_aside.empty


def test_a_drift_forecasts_as_its_batch_fit_does_right_after_a_long_gap():
    rows = hours(2503)
    rows.loc[2500:, "ts"] += pd.Timedelta("365D")
    rows.loc[2500:, "y"] *= 5
    model = ob.NegativeBinomialRegression("y ~ x + drift()", time="ts").update(rows[:2490])
    ours = feed(model, rows[2490:], 1).predict(rows[-3:])
    np.testing.assert_allclose(ours, model.blank().update(rows).predict(rows[-3:]), rtol=0.15)
