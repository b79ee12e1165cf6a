"""Where the rows say little, a law with several predictors has the true posterior's widths."""

import functools
import math

import numpy as np
import pandas as pd
import pytest
from scipy import special

import onlinebayes as ob
from onlinebayes.engines.streaming.parts import thinning
from tests.reference.compound_counts import probability, simulate, table

Model = ob.NegativeBinomialRegression
pytestmark = [
    pytest.mark.filterwarnings("ignore:The rows give little sign"),
    pytest.mark.usefixtures("full_runs"),
]

WIDTH = 2.5  # of both intercepts' priors
STILL = " + drift(half_life=50)"
HELD_STILL = {"sd(drift(half_life=50))": ob.LogNormal(math.log(0.003), 0.01)}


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
        ("hurdle", 2000, (0.0, 0.0, 3.0), "1"),
        ("hurdle", 2000, (0.0, 0.0, 3.0), "1" + STILL),
        ("zero_inflation", 600, (0.0, -0.5, 0.0), "1"),
        ("zero_inflation", 600, (0.0, -0.5, 0.0), "1" + STILL),
        ("zero_inflation", 20_000, (-1.0, -0.7, -0.5), "1"),
    ],
    ids=["100 events", "100 events, drift", "ridge", "ridge, drift", "ridge, frozen rows"],
)
def test_few_events_and_a_curved_ridge_have_the_widths_of_quadrature(
    option, n, truth, terms, monkeypatch
):
    monkeypatch.setattr(thinning, "_LEAST_ROWS", 1024)
    form = 1, 1 + (option == "hurdle")
    y = simulate(np.random.default_rng(0), form, *np.outer(truth, np.ones(n)))
    prior = {"Intercept": ob.Normal(0, WIDTH), "zero(Intercept)": ob.Normal(0, WIDTH)}
    model = Model(
        f"y ~ {terms}", prior=prior | HELD_STILL if STILL in terms else prior, **{option: "~ 1"}
    )
    draws = model.update({"y": y}).draws()
    found = np.array([draws["Intercept"], np.log(draws["kappa"]), draws["zero(Intercept)"]])
    means, sds = grid_moments(form, y, BOXES[n])
    np.testing.assert_allclose(found.std(axis=1), sds, 0.1)
    np.testing.assert_array_less(abs(found.mean(axis=1) - means), 0.15 * sds)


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
}


@functools.cache
def exact(name):
    terms, rows, options = CASES[name]
    return ob.NegativeBinomialMCMC(f"y ~ {terms}", seed=0, **options).update(rows).sample(2500)


@pytest.mark.parametrize("name", CASES)
def test_the_intervals_are_the_exact_samplers(name):
    terms, rows, options = CASES[name]
    theirs = exact(name).summary()
    ours = Model(f"y ~ {terms}", **options).update(rows).summary()
    np.testing.assert_allclose(ours["sd"], theirs["sd"], 0.1)
    for column in "mean", "lower", "upper":
        assert (abs(ours[column] - theirs[column]) < 0.5 * theirs["sd"]).all()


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
