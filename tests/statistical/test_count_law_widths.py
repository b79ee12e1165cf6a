"""Where the rows say little, a law with several predictors has the true posterior's widths."""

import functools
import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy import special

import onlinebayes as ob
from onlinebayes.design import tiering
from onlinebayes.engines.streaming.drift import past
from onlinebayes.engines.streaming.parts import thinning
from onlinebayes.engines.streaming.parts.sampling import run
from onlinebayes.engines.streaming.parts.sampling import terms as terms_of_sds
from onlinebayes.numerics.elimination import Indefinite
from tests.reference.compound_counts import probability, simulate, table
from tests.reference.crossed import assert_alike, is_sparse
from tests.reference.drift_process import counts, reverting

Model = ob.NegativeBinomialRegression
pytestmark = [
    pytest.mark.filterwarnings("ignore:The rows give little sign"),
    pytest.mark.usefixtures("full_runs"),
]

WIDTH = 2.5  # of both intercepts' priors
STILL = " + drift(half_life=50)"
FADING = " + drift(half_life=60)"  # with forgetting, so that a static model stands in
CROSSED = " + (1 | g) + (1 | h)"

# Terms whose sds are held so near zero that the law with none is the reference.
HELD = {
    "": [],
    STILL: ["sd(drift(half_life=50))"],
    FADING: ["sd(drift(half_life=60))"],
    " + s(day)": ["sd(s(day))", "sd(s(day)[shock])"],
    CROSSED: ["sd(1|g)", "sd(1|h)"],
}


def held_still(terms):
    return dict.fromkeys(HELD[terms], ob.LogNormal(math.log(0.003), 0.01))


def with_labels(y, n_g, n_h):
    g, h = np.random.default_rng(1).integers([[n_g], [n_h]], size=(2, len(y)))
    return pd.DataFrame({"y": y, "g": g, "h": h, "day": np.arange(len(y)) * 40 // len(y)})


# By the number of rows: where the log mean, log kappa and the logit have their posterior.
BOXES = {
    600: [(-1.5, 1), (-2.5, 7), (-11, 1.5)],
    2000: [(-11, 2), (-12, 8), (2.4, 3.6)],
    20_000: [(-1.7, -0.3), (-1.6, 0.5), (-11, 0.8)],
}


def grid_moments(form, y, box):
    """The means and sds of the log mean, log kappa and the logit, for a law with no covariates."""
    axes = [np.linspace(*ends, 150) for ends in box]
    at = np.meshgrid(*axes, indexing="ij", sparse=True)
    log_density = -(at[0] ** 2 + at[2] ** 2) / (2 * WIDTH**2)
    log_density = log_density + ob.HalfCauchy(1.0).log_density_of_log(-at[1] / 2)
    for count, times in zip(*np.unique(y, return_counts=True), strict=True):
        log_density += times * np.log(probability(form, count, *at) + 1e-300)
    chances = special.softmax(log_density)
    means = np.array([(chances * each).sum() for each in at])
    return means, np.sqrt([(chances * each**2).sum() for each in at] - means**2)


@pytest.mark.parametrize(
    ("option", "n", "truth", "terms"),
    [
        ("hurdle", 2000, (0.0, 0.0, 3.0), ""),
        ("hurdle", 2000, (0.0, 0.0, 3.0), STILL),
        ("hurdle", 2000, (0.0, 0.0, 3.0), " + s(day)"),
        ("zero_inflation", 600, (0.0, -0.5, 0.0), ""),
        ("zero_inflation", 600, (0.0, -0.5, 0.0), FADING),
        ("zero_inflation", 20_000, (-1.0, -0.7, -0.5), ""),
        ("zero_inflation", 20_000, (-1.0, -0.7, -0.5), CROSSED),
    ],
)
def test_few_events_and_a_curved_ridge_have_the_widths_of_quadrature(
    option, n, truth, terms, monkeypatch
):
    """The largest table has frozen rows, or else 1,100 effects."""
    monkeypatch.setattr(thinning, "_LEAST_ROWS", 1024)
    form = 1, 1 + (option == "hurdle")
    y = simulate(np.random.default_rng(0), form, *np.outer(truth, np.ones(n)))
    prior = {"Intercept": ob.Normal(0, WIDTH), "zero(Intercept)": ob.Normal(0, WIDTH)}
    options = {option: "~ 1", "half_life": 1e9 if terms == FADING else None}
    model = Model(f"y ~ 1{terms}", prior=prior | held_still(terms), **options)
    draws = model.update(with_labels(y, 600, 500)).draws()
    found = np.array([draws["Intercept"], np.log(draws["kappa"]), draws["zero(Intercept)"]])
    means, sds = grid_moments(form, y, BOXES[n])
    np.testing.assert_allclose(found.std(axis=1), sds, 0.1)
    np.testing.assert_array_less(abs(found.mean(axis=1) - means), 0.15 * sds)


def test_the_exact_sampler_follows_a_curved_ridge_to_its_end():
    y = simulate(np.random.default_rng(0), (1, 2), *np.outer((0.0, 0.0, 3.0), np.ones(2000)))
    prior = {"Intercept": ob.Normal(0, WIDTH), "zero(Intercept)": ob.Normal(0, WIDTH)}
    rows = {"y": np.append(y[y > 0], [0] * 10)}  # the zeros tell nothing of the other parts
    model = ob.NegativeBinomialMCMC("y ~ 1", hurdle="~ 1", prior=prior, seed=0).update(rows)
    draws = model.sample(1500).draws()
    found = draws["Intercept"].std(), np.log(draws["kappa"]).std()
    np.testing.assert_allclose(found, grid_moments((1, 2), y, BOXES[2000])[1][:2], 0.1)
    assert model.summary()["ess"].min() > 1000


def crossed_table():
    rows = table({"hurdle": 1}, 300, groups=20, sd=0.5)
    return rows.assign(h=rows.index % 15)


CASES = {
    "slope": (
        "a + b",
        table({"kappa": math.inf}, 500),
        {"zero_inflation": "~ a", "kappa": math.inf},
    ),
    "level": ("a + b", table({}, 300, groups=3).query("y > 0 or g < 2"), {"hurdle": "~ C(g)"}),
    "groups": (
        "a + (1 | g)",
        table({"hurdle": 1}, 200, groups=6, sd=0.5),
        {"hurdle": "~ s(a, k=5)"},
    ),
    "crossed": ("a + (1 | g) + (1 | h)", crossed_table(), {"hurdle": "~ a"}),
}


def shocked_table():
    rng = np.random.default_rng(0)
    day = np.arange(150) // 3
    eta = 0.5 + rng.normal(size=50)[day]
    return pd.DataFrame({"y": simulate(rng, (1, 1), eta, 0 * eta + 2, 0 * eta - 1), "day": day})


SHOCKS = {"shocks": ("(1 | day)", shocked_table(), {"zero_inflation": "~ 1"})}


@functools.cache
def exact(name):
    terms, rows, options = (CASES | SHOCKS)[name]
    return ob.NegativeBinomialMCMC(f"y ~ {terms}", seed=0, **options).update(rows).sample(2500)


@pytest.mark.parametrize("name", CASES)
def test_the_intervals_are_the_exact_samplers(name, monkeypatch):
    terms, rows, options = CASES[name]
    theirs = exact(name).summary()
    monkeypatch.setattr(tiering, "_MANY_LEVELS", 10)
    model = Model(f"y ~ {terms}", **options).update(rows)
    assert is_sparse(model) == (name == "crossed")
    ours = model.summary().loc[theirs.index]
    np.testing.assert_allclose(ours["sd"], theirs["sd"], 0.1)
    for column in "mean", "lower", "upper":
        assert (abs(ours[column] - theirs[column]) < 0.5 * theirs["sd"]).all()


@pytest.mark.filterwarnings("ignore:The chains have not converged")
@pytest.mark.parametrize("name", ["groups", "shocks"])
def test_beside_a_drift_the_widths_are_the_exact_samplers(name):
    """Six groups; and a shock on each day, which supplies most of the dispersion."""
    terms, rows, options = (CASES | SHOCKS)[name]
    model = Model(f"y ~ {terms}{STILL}", time="day", prior=held_still(STILL), **options)
    theirs = with_light_tails(exact(name).draws())
    ours = with_light_tails(model.update(rows.assign(day=rows.index // 3)).draws())[theirs.columns]
    np.testing.assert_allclose(ours.std(), theirs.std(), 0.1)
    np.testing.assert_array_less(abs(ours.mean() - theirs.mean()), 0.15 * theirs.std())


@pytest.mark.filterwarnings("ignore:The chains have not converged")
def test_a_model_that_forgets_knows_kappa_as_well_as_the_levels_let_it(monkeypatch):
    monkeypatch.setattr(run, "_MOST_WORK", 2e7)
    terms, rows, options = SHOCKS["shocks"]
    prior = held_still(STILL)
    model = Model(f"y ~ {terms}{STILL}", time="day", half_life=1e9, prior=prior, **options)
    ours, theirs = (each.draws()["kappa"] ** -0.5 for each in (model.update(rows), exact("shocks")))
    assert ours.std() == pytest.approx(theirs.std(), 0.15)
    ends = model.summary().loc["kappa", ["upper", "lower"]] ** -0.5
    np.testing.assert_allclose(ours.quantile([0.025, 0.975]), ends, 0.02)


def drifting_table(n):
    """With no extra zeros, and a kappa of ten."""
    rng = np.random.default_rng(0)
    y = counts(rng, 2 + reverting(rng, n, 0.6, 300), 10.0)
    return pd.DataFrame({"y": y, "a": rng.normal(size=n), "season": np.arange(n) * 4 // n})


def test_doubt_about_a_slow_level_is_not_taken_for_dispersion(monkeypatch):
    monkeypatch.setattr(run, "_MOST_WORK", 2e7)
    model = Model("y ~ a + drift(half_life=300)", zero_inflation="~ 1", half_life=1e9)
    kappa = model.update(drifting_table(2000)).summary().loc["kappa"]
    assert model.posterior().law.scores is not None
    assert 8 < kappa["lower"] < 10 < kappa["upper"] < 15


def test_levels_that_only_frozen_rows_had_keep_their_widths(monkeypatch):
    monkeypatch.setattr(past, "_DOUBTFUL_LAG", 1024)
    formula, rows = "y ~ a:C(season) + drift(half_life=300)", drifting_table(4200)
    model = Model(formula, zero_inflation="~ 1").update(rows)
    ours, plain = (
        each.summary().filter(like="a:", axis=0) for each in (model, Model(formula).update(rows))
    )
    assert len(ours) == 4
    np.testing.assert_allclose(ours["sd"], plain["sd"], 0.1)


def test_kappas_width_allows_for_groups_of_two(unsampled):
    """The exact sampler's is from four chains of 2,500 draws."""
    rng = np.random.default_rng(0)
    g = np.arange(400) // 2
    rows = {"y": counts(rng, 1.6 + rng.normal(0, 0.5, 200)[g], 3.0), "g": g}
    ours = Model("y ~ (1 | g)", variance="linear").update(rows)
    assert np.log(ours.draws()["kappa"]).std() == pytest.approx(0.171, 0.1)


def with_light_tails(draws):
    """The sd of log kappa rests on a few draws, where its likelihood levels off."""
    sds = {name: np.log(draws[name]) for name in draws if "sd(" in name}
    return draws.assign(kappa=draws["kappa"] ** -0.5, **sds)


def test_sampled_tiers_have_the_exact_effects_and_forecast_from_the_fit(monkeypatch):
    terms, rows, options = CASES["crossed"]
    monkeypatch.setattr(tiering, "_MANY_LEVELS", 10)
    model = Model(f"y ~ {terms}", **options).update(rows)
    posterior = ob.from_bytes(model.posterior().to_bytes())
    theirs = exact("crossed")
    for factor in "gh":
        assert_alike(posterior.group_effects(factor), theirs.group_effects(factor), 0.15, 0.1)
    assert_alike(posterior.linear_predictor(rows), theirs.linear_predictor(rows), 0.15, 0.1)
    np.testing.assert_allclose(posterior.predict(rows), model.predict(rows), rtol=0.1)


def test_sds_that_differ_by_more_than_rounding_can_still_be_proposed(monkeypatch):
    model = Model("y ~ a + (a | g)", hurdle="~ 1").update(table({"hurdle": 1}, 200, groups=6))
    found = model.engine.approximation().found
    (term,) = terms_of_sds.dense_terms(found.solver, found.solution.sds)
    corners = np.array(list(itertools.product([-14.0, 0.0, 14.0], repeat=3))).T
    precisions, values = term.prior(corners)
    assert np.isfinite(precisions).all() and np.isfinite(values).all()
    monkeypatch.setattr(terms_of_sds, "_NUGGET", 0)
    with pytest.raises(Indefinite):
        term.prior(corners)


def test_every_table_has_the_same_skewed_law():
    _, rows, options = CASES["slope"]
    model = Model("y ~ a + b", seed=0, **options).update(rows)
    assert ob.accuracy(model, exact("slope"), ess=1000)["accuracy"].min() > 92
    name = "zero(Intercept)"
    row = model.summary().loc[name]
    assert row["mean"] - row["lower"] > 1.2 * (row["upper"] - row["mean"])
    at_zero = {"a": 0.0, "b": 0.0}
    for source in model, ob.from_bytes(model.posterior().to_bytes()):
        draws = source.draws()[name].to_numpy()
        np.testing.assert_allclose(np.quantile(draws, [0.025, 0.975]), row[["lower", "upper"]])
        np.testing.assert_allclose(
            np.ravel(source.linear_predictor_draws(at_zero, part="zero")), draws
        )
        logit = source.linear_predictor(at_zero, part="zero").iloc[0]
        np.testing.assert_allclose(logit[["mean", "sd"]], row[["mean", "sd"]])
        assert source.cov().loc[name, name] == pytest.approx(row["sd"] ** 2)


@pytest.mark.parametrize("terms", ["a", "a + drift()"])
def test_a_posterior_forecasts_from_the_ridge_and_not_from_its_moments(terms):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"a": rng.normal(size=1000)})
    rows["y"] = simulate(rng, (1, 2), 0.3 * rows.a, np.full(1000, -1.0), np.full(1000, 2.0))
    posterior = Model(f"y ~ {terms}", hurdle="~ 1").update(rows).posterior()
    assert posterior.law.scores is not None
    forecasts = ob.from_bytes(posterior.to_bytes()).predict(rows)
    assert forecasts.mean() == pytest.approx(rows.y.mean(), 0.15)


def test_a_few_zeros_among_very_many_rows_leave_kappa_as_well_known_as_it_is():
    rng = np.random.default_rng(1)
    x, z = rng.random((2, 570_000))
    y = rng.poisson(rng.gamma(10, 3 * np.exp(1.5 * (x - 0.5))))
    rows = pd.DataFrame({"x": x, "z": z, "y": y})
    model = Model("y ~ x + z", hurdle="~ z").update(rows[:330_000]).update(rows[330_000:])
    ours, plain = (
        each.summary().loc[["Intercept", "kappa"]]
        for each in (model, Model("y ~ x + z").update(rows))
    )
    assert (abs(ours["mean"] - plain["mean"]) < 0.5 * plain["sd"]).all()
    np.testing.assert_allclose(ours["sd"], plain["sd"], rtol=0.1)
