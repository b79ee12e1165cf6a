"""Batch and stream agree for SUR, with factors, smooths, groups and constraints."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onlinebayes as ob
from examples.sur_paper_table import simulate

pytestmark = pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")
FORMULAS = ["y1 ~ s(x1, k=6, range=(0, 1)) + x2 + f", "y2 ~ x3 + x4 + (1 | g)"]


@functools.cache
def table(n):
    rng, rows = np.random.default_rng(0), simulate(n)
    g = rng.integers(6, size=n)
    rows = rows.assign(f=rng.choice(list("abc"), n), g=g, y2=rows.y2 + g / 2)
    return rows.assign(wide=rng.standard_t(3, n), y1=rows.y1 + np.sin(6 * rows.x1))


def pieces(rows, order, cuts):
    rows = rows if order is None else rows.sort_values(order, kind="stable")
    ends = [*sorted(round(cut * len(rows)) for cut in cuts), len(rows)]
    return [rows[start:stop] for start, stop in zip([0, *ends], ends, strict=False)]


orders = st.sampled_from([None, "x1", "x3", "f", "g", "y1"])
cuts = st.lists(st.floats(0, 1), min_size=1, max_size=4)


@given(orders, cuts)
def test_promise_1_normal_statistics_are_exact_for_any_cuts_and_order(order, cuts):
    def sums(batches):
        """The residuals' sums of squares depend on every cross-product, and on no coding."""
        model = ob.SUR(FORMULAS, errors="normal")
        for batch in batches:
            model.update(batch)
        stack = model.engine.present()[1].stack
        matrix = stack.sums.matrix
        fitted = np.linalg.lstsq(matrix[:-2, :-2], matrix[:-2, -2:], rcond=1e-12)[0]
        noise = [pilot.noise for pilot in stack.pilots]
        return [stack.count, *noise, *(matrix[-2:, -2:] - matrix[-2:, :-2] @ fitted).ravel()]

    assert np.allclose(sums(pieces(table(150), order, cuts)), sums([table(150)]), rtol=1e-8)


@settings(max_examples=8)
@given(cuts, st.sampled_from([None, "x3"]))
def test_promise_1_normal_statistics_are_exact_while_knots_move(cuts, order):
    matrices = []
    for each in (cuts, []):
        model = ob.SUR(["y1 ~ s(wide, k=8) + f", "y2 ~ s(x3, k=8)"], errors="normal")
        for batch in pieces(table(6000), order, each):
            model.update(batch)
        matrices.append(model.engine.present()[1].stack.sums.matrix)
    assert np.allclose(*matrices, rtol=1e-8, atol=1e-8)


@functools.cache
def at_once(errors):
    return fresh(errors, 0).update(table(150)).sample(3000).summary()


def fresh(errors, seed):
    return ob.SUR(FORMULAS, errors=errors, constraints="y1:x2 = y2:x3", chains=2, seed=seed)


@pytest.mark.parametrize("errors", ["normal", "student-t", "dp-mixture"])
@settings(max_examples=8)
@given(order=orders, cuts=cuts, forecasts=st.booleans())
def test_promise_1_chains_reach_the_batch_posterior(errors, order, cuts, forecasts):
    model = fresh(errors, 1)
    for place, batch in enumerate(pieces(table(150), order, cuts)):
        if len(batch) and model.update(batch):
            model.predict(batch) if forecasts and place else model.sample(30)
    ours, theirs = model.sample(1000).summary(), at_once(errors)
    error = theirs["sd"] * np.sqrt(1 / ours["ess"] + 1 / theirs["ess"])
    assert (abs(ours["mean"] - theirs["mean"]) < 4.5 * error).all()
    assert np.allclose(ours["upper"] - ours["lower"], theirs["upper"] - theirs["lower"], rtol=0.3)


@pytest.mark.parametrize("errors", ["normal", "student-t", "dp-mixture"])
def test_promise_8_a_window_is_the_fit_to_its_rows(errors):
    formulas, rows = ["y1 ~ x1 + x2", "y2 ~ x3 + x4"], table(900).copy()
    rows.loc[:599, "y1"] -= 10 * rows.x1
    model = ob.SUR(formulas, errors=errors, window=200, chains=2, seed=0)
    for batch in pieces(rows, None, np.arange(1, 18) / 18):
        model.update(batch).predict(batch)
    ours = model.sample(1000).summary()
    theirs = ob.SUR(formulas, errors=errors, seed=0).update(rows[-200:]).summary()
    assert (abs(ours["mean"] - theirs["mean"]) < 0.2 * theirs["sd"]).all()
