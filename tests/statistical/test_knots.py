"""Knots serve the rows in any order, and come where the response asks."""

import warnings

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.formula import parse
from onlinebayes.design.layout import Layout
from tests.reference.count_streams import counts, paper_design, streamed

GRID = np.linspace(0.01, 0.99, 99)

ORDERS = {
    "a sentinel first": lambda u, rng: np.r_[np.full(1100, -999.0), u],
    "a far sentinel first": lambda u, rng: np.r_[np.full(1100, -999_999.0), u],
    "a sentinel midway": lambda u, rng: np.r_[u[:5000], np.full(300, -9999.0), u[5000:]],
    "a second site": lambda u, rng: np.r_[rng.random(2000) - 100, u],
    "a second site, sorted": lambda u, rng: np.r_[rng.random(2000) - 100, np.sort(u)],
    "a third site": lambda u, rng: np.r_[rng.random(5000) - 100, rng.random(5000) + 50, u],
    "between two sites": lambda u, rng: np.r_[rng.random(6000) + rng.choice([-99, 50], 6000), u],
    "two new sites at once": lambda u, rng: np.r_[
        rng.random(2000) - 100, rng.permutation(np.r_[u, u + 300])
    ],
    "a stuck sensor": lambda u, rng: np.r_[np.full(1100, 0.5), u],
    "two values first": lambda u, rng: np.r_[rng.integers(2, size=1500), u],
    "descending": lambda u, rng: np.sort(u)[::-1],
    "from the outside in": lambda u, rng: u[np.argsort(-abs(u - 0.5))],
    "a wide range first": lambda u, rng: np.r_[100 * rng.random(1500) - 50, u],
}

SITES_GRID = np.r_[np.linspace(0.2, 9.8, 50), np.linspace(50.2, 59.8, 50)]

# What the rows of two sites, from 0 to 10 and from 50 to 60, are sorted by.
SWEEPS = {
    "sorted": lambda x: x,
    "inside out": lambda x: abs(x - 55),
    "each from both ends": lambda x: -abs(x % 50 - 5),
    "one and then the other from both ends": lambda x: x // 50 * 10 - abs(x % 50 - 5),
    "each from its middle": lambda x: abs(x % 50 - 5),
    "in eight bands at once": lambda x: x % 2.5,
}

# Each with the rows that it takes at once.
LEARNERS = {
    "counts": (lambda: ob.NegativeBinomialRegression("y ~ s(x)"), 250),
    "row dicts": (lambda: ob.NegativeBinomialRegression("y ~ s(x)"), 1),
    "system": (lambda: ob.SUR(["w ~ s(x)"], errors="normal", seed=0, chains=2), 1000),
}


def wave(x):
    return 2 + np.sin(6 * x) * ((x >= 0) & (x <= 1))


def rows_at(x, truth, rng):
    return pd.DataFrame({"x": x, "y": counts(rng, np.exp(truth(x)), 20)})


def ordered(name):
    rng = np.random.default_rng(0)
    return rows_at(ORDERS[name](rng.random(10_000), rng), wave, rng)


def error(model, truth):
    return np.sqrt(np.mean((model.linear_predictor({"x": GRID})["mean"] - truth(GRID)) ** 2))


def laid_out(formula, rows, cuts=()):
    encoder = Encoder([parse(formula)], response_kind="count")
    coded, _ = encoder.read(rows)
    layout = Layout.start(encoder)
    for part in np.split(coded, cuts):
        layout = layout.grow(part)
    return layout


@pytest.mark.parametrize("formula", ["y ~ s(x)", "y ~ s(x, k=15)"])
@pytest.mark.parametrize("name", ORDERS)
def test_any_order_fits_nearly_as_well_as_the_shuffled_rows(name, formula):
    rows = ordered(name)
    shuffled = streamed(formula, rows.sample(frac=1, random_state=0), 500)
    assert error(streamed(formula, rows, 500), wave) < 1.5 * error(shuffled, wave)


def two_sites(seed):
    rng = np.random.default_rng(seed)
    x = 10 * rng.random(6000) + rng.choice([0, 50], 6000)
    eta = 1.5 + np.sin(2 * x)
    return pd.DataFrame({"x": x, "y": rng.poisson(np.exp(eta)), "w": rng.normal(eta, 0.4)})


def forecast_error(learner, rows):
    """Of `predict`, which for counts does not wait for a refit."""
    start, size = LEARNERS[learner]
    model = start()
    batches = (rows[i : i + size] for i in range(0, len(rows), size))
    for batch in rows.to_dict("records") if size == 1 else batches:
        model.update(batch)
    found = np.ravel(model.predict({"x": SITES_GRID}))
    eta = found if learner == "system" else np.log(found)
    return np.sqrt(np.mean((eta - 1.5 - np.sin(2 * SITES_GRID)) ** 2))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("learner", LEARNERS)
def test_sweeps_of_two_sites_forecast_nearly_as_well_as_the_shuffled_rows(learner, seed):
    rows = two_sites(seed)
    shuffled = forecast_error(learner, rows)
    for name, key in SWEEPS.items():
        assert forecast_error(learner, rows.sort_values("x", key=key)) < 1.5 * shuffled, name


def test_rows_that_outrun_the_knots_bring_a_refit_beside_a_drift(monkeypatch):
    drifting = lambda: ob.NegativeBinomialRegression("y ~ s(x) + drift()")  # noqa: E731
    monkeypatch.setitem(LEARNERS, "drift", (drifting, 200))
    rows = two_sites(0)
    assert forecast_error("drift", rows.sort_values("x")) < 1.5 * forecast_error("drift", rows)


def test_knots_that_were_gained_never_make_max_rows_too_few():
    rows = two_sites(0).sort_values("x")
    model = ob.QuantileRegression("w ~ s(x)", max_rows=2000, seed=0)
    for start in range(0, len(rows), 500):
        model.update(rows[start : start + 500])
    found = model.predict({"x": SITES_GRID})
    assert np.sqrt(np.mean((found - 1.5 - np.sin(2 * SITES_GRID)) ** 2)) < 0.1


@pytest.mark.parametrize("name", SWEEPS)
def test_promise_1_knots_ignore_cuts_in_sweeps_of_two_sites(name):
    rows = two_sites(0).sort_values("x", key=SWEEPS[name])
    cuts = np.sort(np.random.default_rng(1).choice(len(rows), 60, replace=False))
    whole, cut = (laid_out("y ~ s(x)", rows, each).curves[0] for each in ((), cuts))
    np.testing.assert_array_equal(whole.spline.knots, cut.spline.knots)


@pytest.mark.parametrize("name", ORDERS)
def test_promise_1_knots_ignore_cuts_in_any_order(name):
    rows = ordered(name)
    cuts = np.sort(np.random.default_rng(1).choice(len(rows), 60, replace=False))
    whole, cut = (laid_out("y ~ s(x)", rows, each).curves[0] for each in ((), cuts))
    np.testing.assert_array_equal(whole.spline.knots, cut.spline.knots)


@pytest.mark.parametrize("name", ["a sentinel first", "a second site", "between two sites"])
def test_a_system_sums_rows_exactly_as_knots_come_to_an_empty_place(name):
    rows = ordered(name)
    model = ob.SUR(["y ~ s(x, k=12)"], errors="normal")
    for start in range(0, len(rows), 100):
        model.update(rows[start : start + 100])
    stream = model.engine.state.stream
    sums = model.engine.keeper.statistics(stream).completed(stream.layouts)
    exact = stream.layouts[0].gram(model.engine.encoder.read(rows)[0])
    np.testing.assert_allclose(sums.grams[0], exact, atol=1e-4 * exact.max())


@pytest.mark.parametrize("order", [np.asarray, np.sort])
def test_knots_come_where_the_response_asks(order):
    def truth(x):
        return 2 + np.sin(60 * x)

    rng = np.random.default_rng(0)
    rows = rows_at(order(rng.random(30_000)), truth, rng)
    model = streamed("y ~ s(x)", rows, 500)
    ample = ob.NegativeBinomialRegression("y ~ s(x, k=100, range=(0, 1))").update(rows)
    assert error(model, truth) < 1.5 * error(ample, truth)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model.summary()
    assert laid_out("y ~ s(x, k=26)", rows).curves[0].spline.size <= 52


def test_calm_rows_keep_their_first_knots():
    for seed in range(5):
        layout = laid_out("y ~ s(x1) + s(x2)", paper_design(100_000, seed))
        assert [curve.spline.size for curve in layout.curves] == [26, 26]


def test_promise_3_asked_knots_ignore_units():
    rng = np.random.default_rng(0)
    rows = rows_at(rng.random(20_000), lambda x: 2 + np.sin(60 * x * x), rng)
    plain, scaled = (
        laid_out("y ~ s(x)", each).curves[0].spline.knots
        for each in (rows, rows.assign(x=1e4 + 50 * rows.x))
    )
    assert len(plain) > 24
    np.testing.assert_allclose(scaled, 1e4 + 50 * plain, rtol=1e-12)


@pytest.mark.parametrize("name", ["a sentinel first", "between two sites", "two values first"])
def test_promise_5_knots_move_alike_after_loading(name):
    rows = ordered(name)
    unbroken = streamed("y ~ s(x)", rows, 507)
    model = ob.NegativeBinomialRegression("y ~ s(x)")
    for start in range(0, len(rows), 507):
        model = ob.from_bytes(model.update(rows[start : start + 507]).to_bytes())
    np.testing.assert_array_equal(model.predict({"x": GRID}), unbroken.predict({"x": GRID}))
