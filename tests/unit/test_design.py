"""Stored columns, contrasts and splines, against formulaic and SciPy."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import BSpline

import onlinebayes as ob
from onlinebayes.design import unseen
from onlinebayes.design.basis import Basis
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.formula import parse
from onlinebayes.design.layout import Layout
from onlinebayes.design.priors import fixed_prior, marginal_priors
from onlinebayes.design.splines import Spline


def frame(n=300, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "y": rng.normal(size=n),
            "x": rng.uniform(1, 3, n),
            "z": rng.normal(5, 2, n),
            "g": rng.choice(list("cab"), n),
            "h": rng.choice(["v", "u"], n),
            "year": rng.integers(1991, 1995, n),
        }
    )


def design(text, batch):
    encoder = Encoder([parse(text)])
    rows, _ = encoder.read(batch)
    layout = Layout.start(encoder).grow(rows)
    return Basis(layout, layout.gram(rows), encoder), rows


@pytest.mark.parametrize(
    "terms",
    [
        "x + g",
        "0 + g + x",
        "x * g + h",
        "g * h * x",
        "x:g",
        "g + g:h",
        "g:h",
        "0 + x:z",
        "x * z + log(x) + exp(x):h",
        "C(year) + z - 1",
        "(x + z):(g + h)",
        "x * g - x:g",
    ],
)
def test_coefficients_are_those_of_formulaic(terms):
    batch = frame()
    basis, rows = design(f"y ~ {terms}", batch)
    oracle = formulaic.model_matrix(terms, batch)
    gamma = np.linalg.lstsq(basis.matrix(rows), batch.y)[0]
    expected = pd.Series(np.linalg.lstsq(oracle, batch.y)[0], oracle.columns)
    assert sorted(basis.names) == sorted(expected.index)
    np.testing.assert_allclose(basis.report @ gamma, expected[basis.names], rtol=1e-7, atol=1e-9)
    assert basis.unidentified() == []


def test_splines_and_their_penalty_match_scipy():
    knots = np.array([0, 0.01, 0.3, 1, 1.5, 4, 9.0]) + 2
    spline = Spline(knots)
    padded = np.r_[[knots[0]] * 3, knots, [knots[-1]] * 3]
    x = np.linspace(2, 11, 200_001)
    np.testing.assert_allclose(
        spline._matrix(x[::500]), BSpline.design_matrix(x[::500], padded, 3).toarray(), atol=1e-12
    )
    bends = BSpline(padded, spline.wiggles, 3)(x, 2)
    penalty = np.trapezoid(bends[:, :, None] * bends[:, None, :], x, axis=0)
    np.testing.assert_allclose(penalty / penalty[0, 0], np.eye(len(penalty)), atol=1e-4)


def test_the_kernel_evaluates_the_spline_inside_and_outside_its_knots():
    basis, _ = design("y ~ s(x, k=9)", frame())
    x = np.linspace(-2, 6, 101)
    rows = basis.encoder.read_features({"x": x})
    found = basis.layout.multiply(rows, np.eye(basis.layout.size))[:, 1:]
    np.testing.assert_allclose(found, basis.layout.curves[0].spline._matrix(x), atol=1e-9)


def test_a_periodic_smooth_repeats_and_fits_a_wave():
    batch = frame().assign(y=lambda d: np.sin(d.z * 2 * np.pi / 3))
    basis, rows = design("y ~ s(z, period=3)", batch)
    later = basis.encoder.read_features(batch.assign(z=batch.z - 12))
    np.testing.assert_allclose(basis.matrix(later), basis.matrix(rows), atol=1e-9)
    fitted = basis.matrix(rows) @ np.linalg.lstsq(basis.matrix(rows), batch.y)[0]
    np.testing.assert_allclose(fitted, batch.y, atol=1e-4)


@given(st.lists(st.integers(1, 19_999), max_size=6), st.sampled_from(["sorted", "skewed"]))
def test_promise_1_knots_ignore_cuts_and_statistics_carry_over(cuts, kind):
    batch = frame(20_000)
    batch = batch.sort_values(["g", "z"]) if kind == "sorted" else batch.assign(z=np.exp(batch.z))
    basis, rows = design("y ~ s(z, by=h) + x * g", batch)
    layout, gram, held = Layout.start(basis.encoder), None, rows[:0]
    for piece in np.split(rows, sorted(set(cuts))):
        grown = layout.grow(piece)
        move = layout.transfer(grown) if layout.n_seen else None
        held = np.concatenate([held, piece])
        waiting = grown.unsettled(held)
        gram = grown.gram(held[~waiting]) + (0 if move is None else move.T @ gram @ move)
        layout, held = grown, held[waiting]
    assert layout.same_columns(basis.layout)
    if kind == "sorted":
        np.testing.assert_allclose(gram + layout.gram(held), basis.gram, atol=1e-6)


def test_promise_3_the_prior_ignores_units():
    batch = frame()
    moved = batch.assign(x=batch.x * 3600 + 1.7e9, z=batch.z * -1e-6)
    kernels = []
    for each in (batch, moved):
        basis, rows = design("y ~ x * z + x * g + s(z, by=h, k=8)", each)
        kernels.append(basis.matrix(rows) @ basis.matrix(rows).T)
    np.testing.assert_allclose(*kernels, atol=1e-4)


def test_one_wild_value_places_no_knot():
    batch = frame()
    batch.loc[7, "x"] = 1e9
    assert design("y ~ s(x)", batch)[0].layout.curves[0].spline.knots[-1] < 3


def test_gamma_carries_over_when_the_design_grows():
    batch, text = frame(3000).sort_values("x"), "y ~ s(x, by=h) + z * g + (1 | year)"
    new, rows = design(text, batch)
    layout = Layout.start(new.encoder).grow(rows[:1500])
    old = Basis(layout, layout.gram(rows[:1500]), new.encoder)
    gamma = np.random.default_rng(0).normal(size=old.size)
    carried = new.matrix(rows[:1400]) @ new.carry(old) @ gamma
    np.testing.assert_allclose(carried, old.matrix(rows[:1400]) @ gamma, atol=0.01)


def test_promise_2_an_unseen_level_is_the_average_with_the_spread_between_levels():
    basis, _ = design("y ~ 0 + g", frame())
    stored = basis.transform @ np.linalg.solve(basis.report, [1.0, 2.0, 6.0])
    with pytest.warns(ob.FitWarning, match="no row with 'd'"):
        new = basis.encoder.read_features({"g": ["d", "a"]})
    wide = unseen.widen(basis.layout, new, np.outer(stored, stored), scale=0)
    mean = wide.layout.multiply(wide.rows, (wide.transfer @ stored)[:, None])
    variance = np.sum(wide.layout.multiply(wide.rows, wide.root) ** 2, axis=1)
    np.testing.assert_allclose(mean[:, 0], [3, 1])
    np.testing.assert_allclose(variance, [np.var([1, 2, 6], ddof=1) * 4 / 3, 0], atol=1e-9)


def test_a_given_prior_is_that_coefficients_marginal():
    basis, _ = design("y ~ x * g", frame())
    given = {"x": ob.Normal(2, 0.1), "g[T.b]": ob.Normal(-1, 30)}
    laws = marginal_priors(basis, *fixed_prior(basis, given, 2.5, 1.0))
    for name, law in given.items():
        assert (laws[name].mean, laws[name].sd) == pytest.approx((law.mean, law.sd))


def test_promise_9_unidentified_terms_are_named():
    batch = frame().assign(twice=lambda d: 2 * d.x, same=4.0)
    assert design("y ~ x + twice + z", batch)[0].unidentified() == ["x", "twice"]
    assert design("y ~ z + same", batch)[0].unidentified() == ["Intercept", "same"]
    assert design("y ~ year + I(year**2)", batch)[0].unidentified() == []
