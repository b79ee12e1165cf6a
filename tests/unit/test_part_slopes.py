"""The terms of an option may leave a factor's levels, or a dot, to the data."""

import numpy as np
import pytest

import onlinebayes as ob
from tests.unit.test_new_slopes import streamed, table

Counts = ob.NegativeBinomialRegression


@pytest.mark.parametrize(
    ("terms", "n_rows"), [("x", 600), ("x + (f | g)", 30_000), ("x + drift(half_life=5)", 600)]
)
def test_promise_2_the_part_for_zeros_gains_slopes(terms, n_rows):
    rows = table(n_rows)
    rows["y"] *= np.random.default_rng(1).logistic(size=n_rows) < 1 + np.sin(
        rows.g * (rows.f > "a")
    )
    model = streamed(Counts(f"y ~ {terms}", hurdle="~ (f | g)"), rows, n_rows // 6)
    model = ob.from_bytes(model.to_bytes())
    whole = Counts(f"y ~ {terms}", hurdle="~ (C(f, levels=['a', 'b', 'c']) | g)").update(rows)
    found, expected = (each.linear_predictor(rows[::50], part="zero") for each in (model, whole))
    assert ((found["mean"] - expected["mean"]) / expected["sd"]).abs().max() < 0.25


def test_a_dot_in_an_option_is_spelled_out_and_saved():
    rows = table(300)[["y", "x", "v"]]
    model = ob.from_bytes(Counts("y ~ x", hurdle="~ .").update(rows).to_bytes())
    assert list(model.summary().filter(like="zero", axis=0).index) == [
        "zero(Intercept)",
        "zero(x)",
        "zero(v)",
    ]
