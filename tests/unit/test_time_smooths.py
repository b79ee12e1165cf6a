"""Smooths of dates, where a day's rows share a shock."""

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob

Counts = ob.NegativeBinomialRegression


def days(n_days, log_mean=lambda t: 2 + 0 * t, shock=0.2, seed=0):
    rng, t = np.random.default_rng(seed), np.arange(n_days).repeat(60)
    mean = np.exp(log_mean(t))
    y = rng.poisson(mean * np.exp(rng.normal(-(shock**2) / 2, shock, n_days))[t])
    day = pd.Timestamp("2025-01-01") + pd.to_timedelta(t, "D")
    return pd.DataFrame({"y": y, "day": day, "t": t, "mean": mean, "g": np.arange(len(t)) % 2})


def streamed(formula, rows):
    model = Counts(formula).update(rows[:-200])
    for row in rows[-200:].to_dict("records"):
        model.update(row)
    return model


WAYS = {
    "batch": lambda formula, rows: Counts(formula).update(rows),
    "rows": streamed,
    "merged": lambda f, rows: ob.merge([Counts(f).update(rows[part::2]) for part in (0, 1)]),
    "shared": lambda f, rows: ob.from_bytes(Counts(f).update(rows).posterior().to_bytes()),
    "drifting": lambda f, rows, **law: Counts(f"{f} + drift(by=g)", time="day", **law).update(rows),
    "exact": lambda f, rows: ob.NegativeBinomialMCMC(f, seed=0).update(rows[::4]),
    "hurdle": lambda f, rows: Counts(f, hurdle="~ 1").update(rows),
    "inflated, drifting": lambda f, rows: WAYS["drifting"](f, rows, zero_inflation="~ 1"),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("term", ["s(day)", "s(day, period='1y')"])
def test_a_flat_month_forecasts_a_flat_month(term, way):
    rows = days(63)
    model = ob.from_bytes(WAYS[way](f"y ~ {term}", rows[rows.t < 35]).to_bytes())
    ahead = rows[rows.t >= 35]
    assert 0.75 < model.predict(ahead).sum() / ahead["mean"].sum() < 1.3
    near, far = model.linear_predictor(ahead.iloc[[0, -1]])["sd"]
    assert far > near


@pytest.mark.parametrize("term", ["s(day)", "s(day, period='1y')", "s(day, by=C(g))"])
def test_a_real_season_is_still_found(term):
    rows = days(500, lambda t: 2 + 0.5 * np.sin(2 * np.pi * t / 365.2425))
    model = Counts(f"y ~ {term}").update(rows)
    curve = model.linear_predictor(rows[::60], term=model.term_summary().index[-1])
    truth = np.log(rows["mean"][::60])
    errors = curve["mean"] - (truth - truth.mean())
    assert np.sqrt(np.mean(errors**2)) < 0.045
    assert np.mean(np.abs(errors) < 2 * curve["sd"]) > 0.8


@pytest.mark.parametrize("seed", range(4))
def test_another_law_learns_the_plain_one_where_that_holds(seed):
    rows = days(63, seed=seed)
    past, ahead = rows[rows.t < 35], rows[rows.t >= 35]
    plain, hurdle = (Counts("y ~ s(day)", **law).update(past) for law in ({}, {"hurdle": "~ 1"}))
    np.testing.assert_allclose(hurdle.predict(ahead), plain.predict(ahead), rtol=0.03)
    kappas = [each.summary().loc["kappa", "mean"] for each in (plain, hurdle)]
    assert kappas[1] == pytest.approx(kappas[0], rel=0.1)


def test_a_long_history_keeps_its_shocks_but_not_in_a_gap_or_beyond():
    rows = days(430)
    is_known = (rows.t < 400) & ~rows.t.between(120, 200)
    model = Counts("y ~ s(day)").update(rows[is_known])
    forecasts = pd.Series(model.predict(rows))
    np.testing.assert_allclose(forecasts[~is_known], rows["mean"][~is_known], rtol=0.1)
    misses = rows.y - forecasts, rows.y - rows["mean"]
    ours, without_shocks = (each[is_known].groupby(rows.t // 10).mean().std() for each in misses)
    assert ours < 0.75 * without_shocks


def test_held_out_hours_of_known_days_score_as_well_as_in_mgcv(data):
    rows = data("bike_hourly.csv")
    folds = np.random.default_rng(0).integers(5, size=len(rows))
    folds[rows.weather == "heavy_rain_snow"] = -1
    formula = "count ~ weather + s(hour, by=workingday) + s(day) + s(temp) + s(humidity)"
    scores = [
        Counts(formula).update(rows[folds != k]).score(rows[folds == k])["log_score"]
        for k in range(5)
    ]
    assert np.mean(scores) > -4.675  # mgcv's, from `benchmarks.counts_accuracy`


def test_a_trend_of_years_goes_on():
    rows = days(1150, lambda t: 1 + t / 700, shock=0.05)
    model, ahead = Counts("y ~ s(day)").update(rows[rows.t < 1095]), rows[rows.t >= 1095]
    np.testing.assert_allclose(model.predict(ahead), ahead["mean"], rtol=0.05)


@pytest.mark.parametrize("start_and_days", [(0, 10), (0, 35), (100, 35), (0, 239)])
@pytest.mark.parametrize("term", ["s(day)", "s(day, period='1y')"])
def test_grocery_demand_stays_flat(data, term, start_and_days):
    sales = data("grocery.csv.gz").astype({"day": "datetime64[us]"})
    start, stop = 300 * np.cumsum(start_and_days)
    model = Counts(f"sold ~ weekday + mailer + (1 | item) + {term}").update(sales[start:stop])
    ahead = sales[stop : stop + 300 * 28]
    assert 0.75 < model.predict(ahead).sum() / ahead.sold.sum() < 1.3


@pytest.mark.parametrize(
    ("name", "first", "unit", "options"),
    [
        ("day", 0, 1, {}),
        ("t", 1, 1, {}),
        ("DayIndex", 738_000, 1, {}),
        ("timestamp", 1.7e9, 86_400, {}),
        ("x", 0, 1, {"time": "x"}),
        ("x", 0, 1, {}),
        ("jour", 45_000, 3600, {}),
    ],
)
@pytest.mark.parametrize("is_season", [False, True])
def test_days_as_numbers_are_fitted_as_dates_are(name, first, unit, options, is_season):
    dated = days(63).sample(frac=1, random_state=0)
    numbered = dated.assign(**{name: first + unit * dated.t})
    known = dated.t < 35
    periods = (f", period={365 * unit}", ", period='365d'") if is_season else ("", "")
    model = Counts(f"y ~ s({name}{periods[0]})", **options).update(numbered[known])
    wanted = Counts(f"y ~ s(day{periods[1]})").update(dated[known]).predict(dated[~known])
    np.testing.assert_allclose(model.predict(numbered[~known]), wanted, rtol=0.03)


@pytest.mark.parametrize("way", [way for way in WAYS if "drifting" not in way])
def test_days_under_any_name_stay_flat(way):
    rows = days(63).rename(columns={"t": "x"})
    model = ob.from_bytes(WAYS[way]("y ~ s(x, range=(0, 34))", rows[rows.x < 35]).to_bytes())
    ahead = rows[rows.x >= 35]
    assert 0.75 < model.predict(ahead).sum() / ahead["mean"].sum() < 1.3


@pytest.mark.parametrize(("n_days", "order"), [(10, "x"), (35, "x"), (35, "item"), (239, "item")])
@pytest.mark.parametrize("term", ["s(x)", "s(x, period=365)"])
def test_grocery_days_are_known_by_their_rows(data, term, n_days, order):
    sales = data("grocery.csv.gz").assign(x=lambda rows: rows.index // 300)
    past = sales[sales.x < n_days].sort_values(order, kind="stable")
    model = Counts(f"sold ~ weekday + mailer + (1 | item) + {term}").update(past)
    ahead = sales[sales.x.between(n_days, n_days + 27)]
    assert 0.75 < model.predict(ahead).sum() / ahead.sold.sum() < 1.3


@pytest.mark.filterwarnings("ignore:.*uses nearly all its coefficients")
@pytest.mark.parametrize("order", ["age", "g"])
def test_a_sorted_table_of_ages_keeps_a_plain_smooth(order):
    age, g = np.divmod(np.arange(1800), 20)
    log_mean = 4 + 3 * np.exp(-age / 2) + age / 20 + 0.3 * (age >= 65)
    rows = pd.DataFrame({"y": np.random.default_rng(0).poisson(np.exp(log_mean)), "age": age})
    model = Counts("y ~ s(age, k=40) + (1 | g)").update(rows.assign(g=g).sort_values(order))
    assert not model.summary().index.str.contains("shock").any()


def test_a_monthly_panel_keeps_its_december_and_stays_flat():
    rows = days(132, lambda t: 3 + 0.8 * (t % 12 == 11), shock=0.1)[::3]
    rows = rows.assign(day=pd.date_range("2010", periods=132, freq="MS")[rows.t])
    model = Counts("y ~ s(day) + s(day, period='1y')").update(rows[rows.t < 120])
    assert list(model.summary().filter(like="shock", axis=0).index) == ["sd(s(day)[shock])"]
    np.testing.assert_allclose(model.predict(rows[-240:]), rows["mean"][-240:], rtol=0.2)


@pytest.mark.parametrize("last", [40, 365, 1500])
@pytest.mark.parametrize("n_days", [10, 35])
def test_a_range_past_the_rows_forecasts_as_no_range_does(n_days, last):
    rows = days(n_days + 28, seed=1)
    past, ahead = rows[rows.t < n_days], rows[rows.t >= n_days]
    models = (Counts(f"y ~ s(t{more})").update(past) for more in ("", f", range=(0, {last})"))
    wanted, found = (model.predict(ahead).mean() for model in models)
    assert found == pytest.approx(wanted, rel=0.1)


def test_a_trend_of_years_goes_on_within_its_range():
    rows = days(1150, lambda t: 1 + t / 700, shock=0.05)[::6]
    model = Counts("y ~ s(t, range=(0, 2000))").update(rows[rows.t < 1095])
    ahead = rows[rows.t >= 1095]
    np.testing.assert_allclose(model.predict(ahead), ahead["mean"], rtol=0.07)


@pytest.mark.parametrize("term", ["s(x)", "s(x, period=365)"])
@pytest.mark.parametrize(("n_days", "share"), [(20, 1.0), (20, 0.5), (35, 0.5), (120, 0.5)])
def test_shuffled_days_of_any_size_and_name_stay_flat(n_days, share, term):
    rows = days(n_days + 28).rename(columns={"t": "x"})
    past, ahead = rows[rows.x < n_days], rows[rows.x >= n_days]
    model = Counts(f"y ~ {term}").update(past.sample(frac=share, random_state=0))
    shared = ob.from_bytes(model.posterior().to_bytes())
    assert 0.75 < shared.predict(ahead).sum() / ahead["mean"].sum() < 1.3


@pytest.mark.filterwarnings("ignore:.*uses nearly all its coefficients")
@pytest.mark.parametrize(
    ("n_values", "order", "period"),
    [
        *((n_values, "random", "") for n_values in (13, 31, 60)),
        *((13, "sorted", period) for period in ("", ", period=24")),
        *((60, "balanced", period) for period in ("", ", period=60")),
    ],
)
def test_rough_values_that_recur_are_forecast_as_well_as_by_a_plain_smooth(n_values, order, period):
    rng = np.random.default_rng(0)
    x = rng.integers(n_values, size=6000)
    x = {"random": x, "sorted": np.sort(x), "balanced": np.arange(6000) % n_values}[order]
    truth = 2 + 0.3 * rng.normal(size=n_values)
    rows = pd.DataFrame({"y": rng.poisson(np.exp(truth[x])), "x": x})
    fits = [Counts(f"y ~ s({each}{period})").update(rows) for each in ("x", "I(x)")]
    ours, plain = (np.std(np.log(each.predict(rows)) - truth[x]) for each in fits)
    assert ours < 1.05 * plain + 0.01
    whole, curve = (fits[0].linear_predictor(rows, term=each)["mean"] for each in (None, "s(x)"))
    np.testing.assert_allclose(whole - curve, fits[0].summary()["mean"]["Intercept"], atol=1e-6)
    assert abs(curve.mean()) < 0.01


def test_numbered_weeks_stay_flat():
    rows = days(45).rename(columns={"t": "week"})
    model = Counts("y ~ s(week)").update(rows[rows.week < 35])
    ahead = rows[rows.week >= 35]
    assert 0.75 < model.predict(ahead).sum() / ahead["mean"].sum() < 1.3


@pytest.mark.parametrize(
    ("term", "cycle"),
    [("s(hour)", 24), ("s(day_of_month)", 31), ("s(day)", 7), ("s(month)", 12)],
)
def test_values_that_recur_keep_their_pattern(term, cycle):
    rows = days(99)
    rows[term[2:-1]] = rows.t % cycle
    ours, plain = (Counts(f"y ~ {each}").update(rows) for each in (term, f"s(I{term[1:]})"))
    misses = [np.mean((rows.y - each.predict(rows)) ** 2) for each in (ours, plain)]
    assert misses[0] < 1.01 * misses[1]


@pytest.mark.parametrize("seed", [1, 2])
def test_where_a_drift_takes_the_shocks_another_laws_kappa_is_the_plain_ones(seed):
    rows = days(35, seed=seed)
    fits = (WAYS["drifting"]("y ~ s(day)", rows, **law) for law in ({}, {"hurdle": "~ 1"}))
    plain, hurdle = (each.summary().loc["kappa"] for each in fits)
    assert 0.5 < hurdle["lower"] / plain["lower"] < 2
    assert hurdle["upper"] < 1e7


def test_a_sparse_hurdle_leaves_the_shocks_in_kappa():
    rows = days(35, seed=1)
    rows["u"], rows["v"] = np.random.default_rng(0).integers(300, size=(2, len(rows)))
    laws = {}, {"hurdle": "~ 1"}
    fits = (Counts("y ~ s(day) + (1 | u) + (1 | v)", **law).update(rows) for law in laws)
    plain, hurdle = (each.summary().loc["kappa"] for each in fits)
    assert plain["lower"] < hurdle["mean"] < plain["upper"]


@pytest.mark.parametrize("name", ["day", "t"])
def test_arithmetic_asks_for_a_plain_smooth(name):
    model = ob.from_bytes(Counts(f"y ~ s(I({name}))").update(days(35)).to_bytes())
    assert not model.summary().index.str.contains("shock").any()
