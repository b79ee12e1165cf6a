"""Where zeros are few, their coefficients' skewed posterior is that of the exact sampler."""

import functools
import math

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.numerics.particles import hamiltonian_draws
from tests.reference.compound_counts import table

Model = ob.NegativeBinomialRegression
pytestmark = pytest.mark.filterwarnings("ignore:The rows give little sign")

CASES = {
    "none": (table({}, 500), {"zero_inflation": "~ 1"}),
    "slope": (table({"kappa": math.inf}, 500), {"zero_inflation": "~ a", "kappa": math.inf}),
    "hurdle": (table({}, 300, groups=3).query("y > 0 or g < 2"), {"hurdle": "~ C(g)"}),
}


@functools.cache
def exact(name):
    rows, options = CASES[name]
    return ob.NegativeBinomialMCMC("y ~ a + b", seed=0, **options).update(rows).sample(1500)


@pytest.mark.parametrize("terms", ["a + b", "a + b + drift()"])
@pytest.mark.parametrize("name", CASES)
def test_the_intervals_are_the_exact_samplers(name, terms):
    rows, options = CASES[name]
    ours = Model(f"y ~ {terms}", **options).update(rows).summary().filter(like="zero", axis=0)
    theirs = exact(name).summary().loc[ours.index]
    np.testing.assert_allclose(ours["sd"], theirs["sd"], 0.2)
    for column in "mean", "lower", "upper":
        assert (abs(ours[column] - theirs[column]) < 0.5 * theirs["sd"]).all()


def test_every_table_has_the_same_skewed_law():
    rows, options = CASES["slope"]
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


def half_zeros(log_mean, kappa):
    rng = np.random.default_rng(2)
    a = rng.normal(size=800)
    rates = np.exp(log_mean) * rng.gamma(kappa, 1 / kappa, 800)
    return pd.DataFrame({"a": a, "y": rng.poisson(rates) * (rng.logistic(size=800) > 0)})


def test_many_extra_zeros_beside_small_counts_do_not_slide_into_the_tail():
    rows = half_zeros(-1, 1e6)
    options = {"zero_inflation": "~ 1", "kappa": math.inf, "seed": 0}
    found = ob.accuracy(Model("y ~ a", **options).update(rows), rows, ess=500)
    assert found["shift"].abs().max() < 0.4


def test_zeros_that_a_small_kappa_would_give_too_are_named():
    with pytest.warns(ob.FitWarning, match="hardly tell extra zeros"):
        Model("y ~ a", zero_inflation="~ a").update(half_zeros(0, 1)).summary()


def test_short_chains_draw_a_skewed_law():
    def log_gamma(points, valued):
        return (2 * points - np.exp(points)).sum(axis=1), 2 - np.exp(points)

    draws = np.exp(hamiltonian_draws(log_gamma, 3, 250))
    np.testing.assert_allclose(draws.mean(axis=0), 2, 0.05)
    np.testing.assert_allclose(np.log(draws).var(axis=0), math.pi**2 / 6 - 1, 0.1)
