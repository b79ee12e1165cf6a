"""Responses that determine one another up to rounding."""

import warnings

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob

FORMULAS = ["a ~ x", "b ~ x", "c ~ x"]
ROUNDINGS = {
    "four decimals": lambda shares: shares.round(4),
    "two decimals": lambda shares: shares.round(2),
    "whole percentages": lambda shares: (100 * shares).round(),
    "percentages as fractions": lambda shares: (100 * shares).round(1) / 100,
    "truncated": lambda shares: np.floor(1000 * shares) / 1000,
    "single precision": lambda shares: shares.round(3).astype(np.float32),
    "significant digits": np.vectorize(lambda share: float(f"{share / 3:.3g}")),
    "one unrounded": lambda shares: np.column_stack([shares[:, :2].round(3), shares[:, 2]]),
    "a total and its parts": lambda shares: (
        shares[:, :2] @ [[1e4, 0, 1e4], [0, 1e4, 1e4]]
    ).round(),
}


def table(responses):
    x = np.random.default_rng(1).random((2, len(responses)))
    return pd.DataFrame(responses, columns=list("abc")).assign(x=x[0], z=x[1])


def shares(rounding, n=40):
    return table(ROUNDINGS[rounding](np.random.default_rng(0).dirichlet([20, 30, 50], n)))


@pytest.mark.parametrize("n", [15, 40, 3000])
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_sur_mle_refuses_them_until_an_equation_is_dropped(rounding, n):
    with pytest.raises(ob.DataError, match="a, b, c exactly, or up to rounding"):
        ob.sur_mle(FORMULAS, shares(rounding, n))
    assert len(ob.sur_mle(FORMULAS[:2], shares(rounding, n))) == 4


def test_the_equations_may_have_different_regressors():
    with pytest.raises(ob.DataError, match="up to rounding"):
        ob.sur_mle(["a ~ x", "b ~ z", "c ~ x + z"], shares("four decimals"))


@pytest.mark.parametrize("errors", ["normal", "student-t"])
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_sur_warns_of_them(rounding, errors):
    with pytest.warns(ob.FitWarning) as caught:
        ob.SUR(FORMULAS, errors=errors, seed=0).update(shares(rounding)).sample(50).summary()
    assert any("a, b, c exactly, or up to rounding" in str(each.message) for each in caught)


@pytest.mark.parametrize("kind", ["correlated", "rare events", "ratings", "some shares"])
def test_responses_that_are_only_coarse_or_correlated_are_fitted(kind):
    rng = np.random.default_rng(0)
    shared, own = rng.normal(size=(300, 1)), rng.normal(size=(300, 3))
    responses = {
        "correlated": (shared + 0.01 * own).round(3),
        "rare events": (shared + 0.3 * own > 1.7).astype(float),
        "ratings": (3 + shared + 0.5 * own).round().clip(1, 5),
        "some shares": rng.dirichlet([20, 30, 50, 1], 300)[:, :3].round(3),
    }[kind]
    assert len(ob.sur_mle(FORMULAS, table(responses))) == 6
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ob.SUR(FORMULAS, errors="normal", seed=0).update(table(responses)).summary()
