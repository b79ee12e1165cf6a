"""Promise 1 for quantiles: any pieces, with sampling in between, give the batch posterior."""

import functools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onlinebayes as ob

ROWS = 300
MODELS = {
    "linear": ("y ~ x + g", {"quantiles": [0.2, 0.5]}),
    "jittered": ("whole ~ x + g", {}),
    "survey": ("y ~ x", {"sampling_weights": "w", "cluster": "site"}),
    "additive": ("y ~ s(x, k=10, range=(0, 3)) + (1 | site)", {"quantiles": 0.7}),
    "many groups": ("y ~ x + (1 | person)", {}),
}
pytestmark = pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")


@functools.cache
def table():
    """Sorted by x and g, so that later rows move the posterior far and bring new levels."""
    rng = np.random.default_rng(0)
    x, site = np.sort(rng.uniform(0, 3, ROWS)), rng.integers(20, size=ROWS)
    y = x**2 + 0.5 * np.sin(site) + rng.standard_t(5, ROWS)
    columns = {"x": x, "y": y, "whole": y.round(), "site": site, "w": rng.uniform(1, 4, ROWS)}
    return pd.DataFrame(columns).assign(g=np.repeat([*"cab"], 100), person=np.arange(ROWS) // 2)


def new(name, seed):
    formula, options = MODELS[name]
    return ob.QuantileRegression(formula, seed=seed, **options)


@functools.cache
def batch_summary(name):
    return new(name, 0).update(table()).summary()


def assert_agree(streamed, batch):
    """Means within 4.5 Monte Carlo errors, and sds within what such a sample allows."""
    assert list(streamed.index) == list(batch.index)
    error = np.sqrt(1 / streamed["ess"] + 1 / batch["ess"])
    assert (np.abs(streamed["mean"] - batch["mean"]) < 4.5 * error * batch["sd"]).all()
    assert (np.abs(np.log(streamed["sd"] / batch["sd"])) < 4.5 * error).all()


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=8)
@given(
    cuts=st.sets(st.integers(1, ROWS - 1), max_size=5),
    shuffle=st.booleans(),
    calls=st.lists(st.sampled_from(["sample", "predict", "reload"]), min_size=6, max_size=6),
    seed=st.integers(1, 1000),
)
def test_promise_1_pieces_give_the_batch_posterior(name, cuts, shuffle, calls, seed):
    rows = table().sample(frac=1, random_state=seed) if shuffle else table()
    model, edges = new(name, seed), [0, *sorted(cuts), ROWS]
    for start, stop, call in zip(edges, edges[1:], calls, strict=False):
        model.update(rows[start:stop]).sample(5)
        if call == "predict":
            assert np.isfinite(model.predict(rows[:3])).all()
        model = ob.from_bytes(model.to_bytes()) if call == "reload" else model
    assert_agree(model.sample(500).summary(), batch_summary(name))


def test_promise_1_holds_when_each_region_moves_the_posterior(data):
    wages, formula = data("cps1988.csv"), "log(wage) ~ experience + education + region"
    model = ob.QuantileRegression(formula, quantiles=[0.1, 0.9], seed=1)
    for _, region in wages.groupby("region", sort=False):
        model.update(region).sample(50)
    batch = ob.QuantileRegression(formula, quantiles=[0.1, 0.9], seed=2).update(wages)
    assert_agree(model.sample().summary(), batch.summary())
