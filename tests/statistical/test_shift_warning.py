"""A summary warns of a shift in a stream of any length, and only where order means time."""

import math

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.adapters.river import NegativeBinomialRegressor
from tests.reference.count_streams import counts
from tests.reference.hourly import feed

Counts = ob.NegativeBinomialRegression


def table(n=600, factor=20):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.random(n), "t": np.arange(n), "out": rng.random(n) < 0.1})
    rows["y"] = counts(rng, np.exp(1 + np.sin(6 * rows.x)) * np.where(rows.t < n / 2, 1, factor), 5)
    return rows


def has_shifted(model):
    return any("has shifted" in each for each in model.posterior().cautions())


@pytest.mark.parametrize(("n", "size"), [(300, 10), (3000, 100), (7000, 3500)])
@pytest.mark.parametrize("factor", [20, 1 / 20])
def test_a_short_stream_warns_and_names_drift(n, size, factor):
    model = ob.from_bytes(feed(Counts("y ~ s(x)"), table(n, factor), size).to_bytes())
    with pytest.warns(ob.FitWarning, match=r"has shifted.*drift\(\)"):
        model.summary()


@pytest.mark.parametrize("factor", [1, 20])
def test_so_do_row_dicts_and_river(factor):
    model, regressor = Counts("y ~ x"), NegativeBinomialRegressor("x")
    for row in table(300, factor).to_dict("records"):
        model.update(row)
        regressor.learn_one({"x": row["x"]}, row["y"])
    assert has_shifted(model) == has_shifted(regressor.model) == (factor > 1)


@pytest.mark.parametrize(
    "law",
    [
        {"kappa": math.inf},
        {"zero_inflation": "~ 1"},
        {"hurdle": "~ 1"},
        {"variance": "linear", "censored": "out"},
    ],
)
@pytest.mark.parametrize("factor", [1, 20])
def test_so_does_every_law(law, factor):
    assert has_shifted(feed(Counts("y ~ x", **law), table(factor=factor), 300)) == (factor > 1)


@pytest.mark.parametrize("factor", [1, 20])
def test_so_does_a_model_with_several_large_terms(factor):
    rows = table(2000, factor)
    rows["g"], rows["h"] = np.random.default_rng(1).integers(200, size=(2, len(rows)))
    model = feed(Counts("y ~ x + (1 | g) + (1 | h)"), rows, 1000)
    assert model.engine.state.held.is_sparse
    assert has_shifted(model) == (factor > 1)


@pytest.mark.parametrize("factor", [1, 20])
def test_so_does_a_quantile(factor):
    model = ob.QuantileRegression("y ~ x", max_rows="auto", chains=1, seed=0)
    assert has_shifted(feed(model, table(factor=factor), 300)) == (factor > 1)


def test_one_batch_has_no_order_but_that_of_its_times():
    rows = table()
    assert has_shifted(Counts("y ~ x", time="t").update(rows.sample(frac=1, random_state=0)))
    assert not has_shifted(Counts("y ~ x", time="t").update(rows.assign(t=rows.t % 300)))
    model = Counts("y ~ x").update(rows[:500]).update(rows).retract(rows[:500]).update(rows[:5])
    assert not has_shifted(ob.from_bytes(model.to_bytes()))
    assert not has_shifted(ob.merge([model, model]))


def test_a_refused_batch_leaves_the_order_as_it_was():
    rows = table()
    model = feed(Counts("y ~ x"), rows[:50], 10)
    with pytest.raises(ob.DataError):
        model.update(rows.assign(y=-1))
    assert has_shifted(feed(model, rows[50:], 50))


def test_a_model_that_forgets_is_not_warned():
    assert not has_shifted(feed(Counts("y ~ x", half_life=5000), table(), 300))


@pytest.mark.parametrize("column", ["x", "y"])
def test_a_sorted_table_is_no_shift_even_where_the_formula_misses_a_curve(column):
    assert not has_shifted(feed(Counts("y ~ x"), table(2000, 1).sort_values(column), 30))


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("bei", "trees ~ elev + grad"),
        ("biochemists", "art ~ fem + kid5 + ment"),
        ("owls", "calls ~ food + offset(log(brood))"),
        ("salamanders", "count ~ mined"),
    ],
)
def test_real_tables_are_no_shift_in_their_own_order(name, formula, data):
    assert not has_shifted(feed(Counts(formula), data(f"{name}.csv"), 12))
