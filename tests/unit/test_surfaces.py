"""`te(x, z)` and `s(x, y)`: their penalties, and their fits in every model."""

import itertools

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.adapters import dask as on_dask
from onlinebayes.design import bending
from onlinebayes.design.formula import parse
from onlinebayes.design.splines import Spline

Counts = ob.NegativeBinomialRegression
SURFACES = ["te(x, z, k=6)", "s(x, z, k=25)"]


def frame(n, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.random((n, 2)), columns=["x", "z"])
    rows["g"] = rng.choice(["a", "b"], n)
    rows["truth"] = 2 + np.sin(3 * rows.x) * np.cos(4 * rows.z)
    rows["y"] = rng.negative_binomial(10, 10 / (10 + np.exp(rows.truth)))
    rows["v"] = rows.truth + rng.normal(0, 0.3, n)
    return rows


def error(predicted, truth):
    return np.sqrt(np.mean((np.ravel(predicted) - truth) ** 2))


@pytest.mark.parametrize("knots", [np.linspace(0, 1, 5), np.array([0, 1e-4, 3e-4, 0.5, 1])])
def test_a_thin_plate_costs_the_integral_of_its_squared_second_derivatives(knots):
    first, second = Spline(3 * knots + 5), Spline(np.linspace(0, 1, 4))
    along = np.concatenate([np.linspace(a, b, 4) for a, b in itertools.pairwise(knots)])
    x, y = (each.ravel() for each in np.meshgrid(3 * along, np.linspace(0, 1, 9)))
    design = (first._matrix(x + 5)[:, :, None] * second._matrix(y)[:, None, :]).reshape(len(x), -1)
    columns = np.column_stack([x**0, x, y, design @ bending.thin_plate(first, second)])
    sizes = np.linalg.norm(columns, axis=0)

    def cost(values):
        return np.sum((np.linalg.lstsq(columns / sizes, values)[0] / sizes)[3:] ** 2)

    costs = np.array([cost(f) for f in (x**2, y**2, x * y, (x + y) ** 2 / 2, y**3)])
    np.testing.assert_allclose(costs / costs[0], np.array([4, 4, 2, 4, 12]) / 4, rtol=1e-4)


def test_the_smoothest_modes_ignore_rounding_on_a_square():
    knots = np.linspace(0, 1, 7)
    for rank in range(4, 20):
        one = bending.smoothest_modes(Spline(knots), Spline(knots), rank)
        other = bending.smoothest_modes(Spline(knots * 0.3 + 7), Spline(knots * 0.3 - 2), rank)
        assert rank - 3 <= one.shape[1] <= rank - 2
        np.testing.assert_allclose(one, other, atol=1e-6 * np.abs(one).max())


def test_options_are_for_both_axes_or_for_each():
    (term,) = parse("y ~ te(h, x, k=c(5, 7), period=(24, None), range=(NA, c(0, 2)))").smooths
    assert [(a.k, a.period, a.span) for a in term.axes] == [(5, 24, None), (7, None, (0, 2))]
    (term,) = parse("y ~ s(x, z, range=(0, 2), by=g)").smooths
    assert term.name == "s(x, z, by=g)" and [a.span for a in term.axes] == [(0, 2)] * 2


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("te(x)", "two variables"),
        ("s(x, z, w)", "two variables"),
        ("te(x, x)", "different variables"),
        ("te(x, z, k=100)", "along each axis.*4 to 30"),
        ("s(x, z, k=(5, 5))", "in all"),
        ("te(x, z, period=(1, 2, 3))", "one for each"),
    ],
)
def test_a_bad_surface_is_explained(terms, message):
    with pytest.raises(ob.FormulaError, match=message):
        parse(f"y ~ {terms}")


@pytest.mark.parametrize("surface", SURFACES)
def test_promises_1_and_2_a_stream_whose_ranges_grow_ends_near_the_batch(surface):
    rows, new = frame(8000), frame(500, seed=1)
    early = rows[(rows.x < 0.6) & (rows.z < 0.6)].index[:1200]
    rows = pd.concat([rows.loc[early], rows.drop(early)])
    stream = Counts(f"y ~ {surface}")
    for row in rows[:12].to_dict("records"):
        assert np.isfinite(stream.update(row).predict(row)).all()
    for start in range(12, len(rows), 1000):
        stream = ob.from_bytes(stream.update(rows[start : start + 1000]).to_bytes())
    whole = Counts(f"y ~ {surface}").update(rows).linear_predictor(new)
    assert error(whole["mean"], new.truth) < 0.05
    assert error(stream.linear_predictor(new)["mean"], whole["mean"]) < 0.05 * whole["sd"].mean()
    np.testing.assert_allclose(stream.posterior().predict(new), stream.predict(new), rtol=0.01)


@pytest.mark.parametrize("surface", SURFACES)
def test_merge_and_dask_agree_with_one_batch(surface):
    rows, new = frame(4000).sort_values("x"), frame(200, seed=1)
    text = f"y ~ {surface[:-1]}, range=(0, 1))"
    whole = Counts(text).update(rows).predict(new)
    shards = [Counts(text).update(part) for part in (rows[:2000], rows[2000:])]
    np.testing.assert_allclose(ob.merge(shards).predict(new), whole, rtol=0.01)
    rows = rows.sort_index()
    found = on_dask.update(Counts(f"y ~ {surface}"), dd.from_pandas(rows, npartitions=3))
    whole = Counts(f"y ~ {surface}").update(rows).predict(new)
    np.testing.assert_allclose(found.predict(new), whole, rtol=0.01)
    with pytest.raises(ob.DataError, match="range="):
        ob.merge([Counts(f"y ~ x + {surface}").update(rows[part::2]) for part in range(2)])


@pytest.mark.parametrize(("surface", "z_unit"), [(SURFACES[0], 1e-3), (SURFACES[1], 3600)])
def test_promise_3_units_and_the_order_of_the_axes_do_not_matter(surface, z_unit):
    rows = frame(500)
    moved = rows.assign(z=1e6 - 3600 * rows.x, x=z_unit * rows.z)
    first, second = (Counts(f"y ~ {surface}").update(each).predict(each) for each in (rows, moved))
    np.testing.assert_allclose(first, second, rtol=2e-3)


def test_promise_9_an_isotropic_surface_warns_of_two_units_and_of_too_few_shapes():
    rows = frame(3000)
    with pytest.warns(ob.FitWarning, match=r"write te\(\)"):
        Counts("y ~ s(x, z)").update(rows[:300].assign(z=1000 * rows.z)).summary()
    with pytest.warns(ob.FitWarning, match="Try k=12"):
        Counts("y ~ s(x, z, k=6)").update(rows).summary()


@pytest.mark.filterwarnings("ignore:.*nearly all its coefficients")
@pytest.mark.parametrize("function", ["te", "s"])
def test_by_and_period(function):
    rng = np.random.default_rng(0)
    rows = frame(4000)
    rows["truth"] = 2 + np.sin(2 * np.pi * rows.x) * rows.z * np.where(rows.g == "a", 1, -1)
    rows["y"] = rng.poisson(np.exp(rows.truth))
    rows["x"] += rng.integers(5, size=len(rows))
    k = 6 if function == "te" else 25
    model = Counts(f"y ~ {function}(x, z, by=g, period=(1, None), k={k})").update(rows)
    assert error(np.log(model.predict(rows)), rows.truth) < 0.06
    np.testing.assert_allclose(model.predict(rows.assign(x=rows.x + 9)), model.predict(rows))
    with pytest.warns(ob.FitWarning, match="no row with 'c'"):
        assert np.isfinite(model.predict(rows[:3].assign(g="c"))).all()
    titles = [axis.get_title().replace("\n", " ") for axis in model.plot().axes]
    assert sum(title.endswith(("[a]", "[b]")) for title in titles) == 2
    plt.close("all")


@pytest.mark.parametrize("surface", SURFACES)
@pytest.mark.parametrize("kind", ["quantile", "sur", "exact", "drift"])
@pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")
def test_every_model_fits_saves_and_draws_a_surface(kind, surface):
    rows, new = frame(1200), frame(300, seed=1)
    model = {
        "quantile": lambda: ob.QuantileRegression(f"v ~ {surface}", quantiles=0.5, seed=0),
        "sur": lambda: ob.SUR([f"v ~ {surface}"], errors="normal", seed=0),
        "exact": lambda: ob.NegativeBinomialMCMC(f"y ~ {surface}", chains=2, seed=0),
        "drift": lambda: Counts(f"y ~ {surface} + drift(half_life=50)"),
    }[kind]().update(rows)
    if kind != "drift":
        model.sample(150)
    found = model.predict(new)
    assert error(np.log(found) if kind in ("exact", "drift") else found, new.truth) < 0.1
    assert np.array_equal(ob.from_bytes(model.to_bytes()).predict(new), found)
    (panel,) = (each for each in model.plot().axes if "(x, z)" in each.get_title())
    filled = panel.collections[0]
    assert -1.3 < filled.zmin < -0.7 and 0.7 < filled.zmax < 1.5
    plt.close("all")


def test_the_trees_of_barro_colorado_are_forecast_as_well_as_by_mgcv(data):
    trees = data("bei.csv")
    text = "trees ~ s(elev) + s(grad) + s(x, y, k = 100)"
    scores = []
    for _, held_out in trees.groupby((trees.index + 1) % 5):
        law = Counts(text).update(trees.drop(held_out.index)).predictive(held_out)
        scores.extend(law.logpmf(held_out.trees.to_numpy()))
    assert np.mean(scores) > -2.205839  # mgcv's, on the same folds
    elevation = Counts(text).update(trees).linear_predictor({"elev": [125, 155]}, term="s(elev)")
    assert (elevation["lower"] < 0).all() and (elevation["upper"] > 0).all()
