"""The count model's options, and awkward data."""

import warnings

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from tests.reference.count_streams import PAPER, counts, gap, grouped, paper_design, streamed, whole

pytestmark = pytest.mark.filterwarnings("error")


def simulate(x, eta, kappa=4):
    return pd.DataFrame(
        {"y": counts(np.random.default_rng(5), np.exp(eta), kappa), "x": x, "eta": eta}
    )


def error(model, rows):
    """The rms distance from the truth, in posterior sds."""
    found = model.linear_predictor(rows)
    return np.sqrt(np.mean(((found["mean"] - rows.eta) / found["sd"]) ** 2))


@pytest.mark.parametrize("size", [1, 700, 20_000])
@pytest.mark.parametrize("kind", ["rising", "falling", "steps", "skewed", "skewed and sorted"])
def test_sorted_and_skewed_covariates(kind, size):
    rng = np.random.default_rng(0)
    x = np.exp(rng.normal(0, 1.2, 20_000)) if "skewed" in kind else rng.uniform(0, 9, 20_000)
    x = {"skewed": x, "falling": -np.sort(-x), "steps": np.sort(x.round())}.get(kind, np.sort(x))
    rows = simulate(x, 1 + (np.log1p(x) / 2 if "skewed" in kind else np.sin(x)))
    assert error(streamed("y ~ s(x)", rows, size), rows) < 1.6


@pytest.mark.parametrize("size", [1, 6000])
@pytest.mark.parametrize("place", [0, 500, 4000])
@pytest.mark.parametrize("wild", [1e9, -1e5])
def test_one_wild_value_leaves_a_smooth_alone(wild, place, size):
    x = np.random.default_rng(0).uniform(0, 9, 6000)
    rows = simulate(x, 1 + np.sin(x))
    spoiled = rows.assign(x=rows.x.mask(rows.index == place, wild))
    assert error(streamed("y ~ s(x)", spoiled, size, screen=False), rows) < 1.6


@pytest.mark.parametrize("column", ["x", "y"])
@pytest.mark.parametrize("place", [0, 4000])
def test_one_wild_value_gives_a_stream_the_batch_fit(column, place):
    x = np.random.default_rng(0).normal(size=6000)
    rows = simulate(x, 1 + 0.3 * x)
    rows.loc[place, column] = 10**7
    models = streamed("y ~ x", rows, 1, screen=False), whole("y ~ x", rows, screen=False)
    assert gap(*models, rows.drop(place)) < 0.5


def test_a_constant_column_warns_and_spoils_nothing():
    rows = paper_design(5000).assign(same=736_000.0)
    model = streamed("y ~ same + x1 + s(same)", rows, 1)
    with pytest.warns(ob.FitWarning, match=r"cannot identify.*same"):
        model.summary()
    assert gap(model, whole("y ~ x1", rows), rows) < 0.05


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
def test_a_quadratic_in_the_year(order):
    year = np.random.default_rng(0).integers(2000, 2021, 8000)
    year = np.sort(year) if order == "sorted" else year
    rows = simulate(year, 2 - 0.01 * (year - 2012.0) ** 2)
    table = streamed("y ~ x + I(x**2)", rows, 1).summary()
    assert abs(table.loc["I(x**2)", "mean"] + 0.01) < 3 * table.loc["I(x**2)", "sd"] < 0.001


@pytest.mark.parametrize("seed", range(6))
def test_the_first_forecasts_are_sane(seed):
    warnings.filterwarnings("ignore", "Column .* has had no row with|Set aside")
    rng = np.random.default_rng(seed)
    rows = paper_design(60, seed).assign(a=rng.lognormal(0, 3, 60), g=rng.choice(list("pqrs"), 60))
    model, largest = ob.NegativeBinomialRegression(PAPER + " + a * g + (1 | x1)"), 0
    for row in rows.to_dict("records"):
        assert 0 <= model.predict(row)[0] < 200 * (largest + 1)
        assert model.predictive(row).interval(0.9)[1][0] < 2000 * (largest + 1)
        largest = max(largest, row["y"])
        model.update(row)


@pytest.mark.parametrize("y", [0, 7, 10**12])
def test_identical_counts(y):
    model = streamed("y ~ x1", paper_design(6000).assign(y=y), 1)
    assert model.predict({"x1": 0.5})[0] == pytest.approx(y, rel=0.01, abs=0.01)
    assert np.isfinite(model.summary().to_numpy()).all()


def test_weights_are_frequencies():
    rows = paper_design(900).assign(n=lambda table: table.index % 4)
    formula = "y ~ s(x1, range=(0, 1)) + x2"
    repeated = whole(formula, rows.loc[rows.index.repeat(rows.n)])
    for size in (1, 900):
        model = streamed(formula, rows, size, weights="n")
        assert gap(model, repeated, rows) < 0.02
        np.testing.assert_allclose(model.summary()["sd"], repeated.summary()["sd"], rtol=0.02)


@pytest.mark.parametrize("size", [1, 50, 9000])
def test_forgetting_weighs_rows_by_their_age(size):
    rows = paper_design(9000).assign(ts=pd.date_range("2024", periods=9000, freq="h"))
    rows = rows.assign(n=2.0 ** ((rows.index - 8999) / 480), y=rows.y * (1 + (rows.index > 8000)))
    weighted = whole("y ~ x1 + x2", rows, weights="n")
    assert gap(streamed("y ~ x1 + x2", rows, size, half_life=480), weighted, rows) < 0.05
    late = rows.sample(frac=1, random_state=0)
    timed = streamed("y ~ x1 + x2", late, size, time="ts", half_life="20d")
    assert gap(timed, weighted, rows) < 0.05


def test_running_forecasts_stay_close_to_the_converged_fit():
    rows = paper_design(3000).assign(g=lambda table: table.index % 50)
    model = streamed(PAPER + " + (1 | g)", rows, 1)
    fitted = model.linear_predictor(rows)
    distance = (np.log(model.predict(rows)) - fitted["mean"] - fitted["sd"] ** 2 / 2) / fitted["sd"]
    assert np.sqrt(np.mean(distance**2)) < 0.25
    singly = [model.predict(row)[0] for row in rows[:20].to_dict("records")]
    np.testing.assert_allclose(singly, model.predict(rows[:20]), rtol=1e-9)


def test_the_papers_algorithm_keeps_its_atoms_and_prunes_them():
    atoms, rows = np.geomspace(0.38, 38, 50), paper_design(3000)
    model = ob.NegativeBinomialRegression(PAPER, kappa=atoms, approximation="polya-gamma")
    early = model.update(rows[:100]).kappa_atoms
    late = model.update(rows[100:]).kappa_atoms
    assert set(late.index) < set(early.index) <= set(atoms)
    assert late @ late.index == pytest.approx(3.8, rel=0.15)
    assert error(model, rows) < 1.6


def test_a_fixed_kappa_and_priors_on_kappa_and_an_sd():
    rows = paper_design(200).assign(g=lambda table: table.index % 8)
    fixed = whole(PAPER, rows, kappa=2).summary().loc["kappa"]
    np.testing.assert_allclose(fixed, [2, 0, 2, 2])
    prior = {"kappa": ob.LogNormal(np.log(9), 0.01), "sd(1|g)": ob.LogNormal(np.log(2), 0.01)}
    table = whole(PAPER + " + (1 | g)", rows, prior=prior).summary()
    np.testing.assert_allclose(table.loc[["kappa", "sd(1|g)"], "mean"], [9, 2], rtol=0.03)


def test_promise_9_a_smooth_that_needs_more_knots_says_so():
    with pytest.warns(ob.FitWarning, match=r"s\(x1\) uses nearly all.*k=12"):
        whole("y ~ s(x1, k=6)", paper_design(5000)).summary()
    with pytest.warns(ob.FitWarning, match="cannot bend outside its range"):
        whole("y ~ s(x2, range=(0, 0.5))", paper_design(500)).summary()


def test_promise_10_a_stream_at_the_limit_of_groups_goes_on_with_those_it_has(monkeypatch):
    monkeypatch.setattr("onlinebayes.design.limits.MOST_GROUP_CELLS", 3 * 40)
    monkeypatch.setattr("onlinebayes.design.limits._MOST_EFFECTS", 50)
    model = ob.NegativeBinomialRegression("y ~ (1 | g)")
    with pytest.raises(ob.DataError, match=r"has 51 effects.*may have 50"):
        for g in range(60):
            model.update({"y": g % 3, "g": g})
    assert len(model.update({"y": range(50), "g": range(50)}).group_effects()) == 50


def test_promise_2_hundreds_of_levels_that_arrive_row_by_row():
    rows = paper_design(1500).assign(g=np.random.default_rng(0).integers(250, size=1500))
    model, singly, together = ob.NegativeBinomialRegression("y ~ x1 + C(g)"), [], []
    for row in rows.to_dict("records"):
        singly.append(model.update(row).predict(row)[0])
        together.append(model.predict([row])[0])
    np.testing.assert_allclose(singly, together, rtol=1e-8)
    assert gap(model, whole(model.formula, rows), rows) < 0.05


def test_an_offset_that_is_not_a_logarithm_is_refused():
    rows = paper_design(100).assign(e=3.0)
    model = whole("y ~ x1 + offset(e)", rows)
    for batch in (rows.assign(e=800.0), {"y": 1, "x1": 0.5, "e": 800.0}):
        with pytest.raises(ob.DataError, match=r"800.0 is too large.*offset\(log"):
            model.update(batch)


def test_a_slope_of_doubtful_sign_does_not_forecast_a_certain_zero_far_away():
    rows = paper_design(500)
    model = whole("y ~ z", pd.concat([rows.assign(z=0), rows.assign(z=1), rows[:3].assign(z=2)]))
    assert 0 < abs(model.contrast("z")["mean"].item()) < model.contrast("z")["sd"].item()
    assert (model.predictive({"z": [-1e6, 1e6]}).interval(0.9)[1] > 0).all()


@pytest.mark.parametrize("seed", range(12))
def test_promise_9_rare_events_in_small_groups_converge(seed):
    rows, _ = grouped(100, 3, 0.05, seed=seed, sd=1.0)
    assert np.isfinite(whole("y ~ x + (1 | g)", rows).summary().to_numpy()).all()


@pytest.mark.parametrize("seed", range(4))
def test_kappa_survives_a_leap_from_zero_to_thousands(seed):
    warnings.filterwarnings("ignore", "Set aside|The stream has shifted")
    rng = np.random.default_rng(seed)
    x = np.sort(rng.random(30_000))
    rows = pd.DataFrame({"x": x, "y": rng.poisson(1500 * np.exp(x)) * (x > 0.34)})
    kappas = [
        m.summary().loc["kappa", "mean"] for m in (streamed("y ~ x", rows, 1), whole("y ~ x", rows))
    ]
    assert kappas[0] == pytest.approx(kappas[1], rel=0.1)


@pytest.mark.parametrize("seed", range(4))
def test_rare_events_are_not_lost_when_common_ones_follow(seed):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.random(30_000))
    rows = pd.DataFrame({"x": x, "y": rng.poisson(np.where(x < 0.67, 0.0007, 2))})
    assert gap(streamed("y ~ s(x)", rows, 2000), whole("y ~ s(x)", rows), rows) < 2


def test_joint_draws_carry_the_shared_uncertainty_into_a_total():
    model = whole("y ~ x1 + (1 | g)", paper_design(40).assign(g=lambda table: table.index % 4))
    law = model.predictive(paper_design(400, 1).assign(g=9))
    totals = law.rvs(4000, random_state=0).sum(axis=1)
    assert totals.mean() == pytest.approx(law.mean().sum(), rel=0.05)
    assert totals.var() > 5 * law.var().sum()


@pytest.mark.parametrize(
    "options",
    [
        {"kappa": 0},
        {"kappa": []},
        {"kappa": "3"},
        {"approximation": "laplace"},
        {"half_life": "3d"},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ob.OptionError, match=next(iter(options))):
        ob.NegativeBinomialRegression("y ~ x", **options)
