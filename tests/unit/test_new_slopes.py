"""A factor left of a bar gains levels as they come."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.adapters import dask as on_dask
from onlinebayes.adapters.river import NegativeBinomialRegressor

Counts = ob.NegativeBinomialRegression
pytestmark = pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")


def table(n_rows, order="abc"):
    """The levels of `f` come one after another."""
    rng = np.random.default_rng(0)
    codes = np.arange(n_rows) * len(order) // n_rows
    groups = rng.integers(20, size=n_rows)
    rows = pd.DataFrame({"f": np.array(list(order))[codes], "g": groups, "x": rng.random(n_rows)})
    effects = rng.normal(0, 0.4, (20, 1)) + rng.normal(0, 0.3, (20, len(order)))
    eta = 1.5 + 0.5 * rows.x + effects[groups, codes]
    rows["y"] = rng.negative_binomial(8, 8 / (8 + np.exp(eta)))
    rows["v"] = eta + rng.normal(0, 0.5, n_rows)
    rows["w"] = rows.v + rng.normal(size=n_rows)
    return rows


def streamed(model, rows, size):
    for start in range(0, len(rows), size):
        model.update(rows[start : start + size])
    return model


def gap(model, whole):
    """The largest, in posterior sds."""
    found, expected = model.summary(), whole.summary()
    assert list(found.index) == list(expected.index)
    return ((found["mean"] - expected["mean"]) / expected["sd"]).abs().max()


@pytest.mark.parametrize("term", ["(1 + f | g)", "(0 + f | g)", "(f + x || g)"])
def test_promise_2_single_rows_give_the_batch_fit_and_its_reference_level(term):
    rows = table(240, "bca")
    formula = f"y ~ x + f + {term}"
    model = Counts(formula)
    for row in rows.to_dict("records"):
        assert np.isfinite(model.predict(row)).all()
        model.update(row)
    whole = Counts(formula).update(rows)
    assert model.formula == whole.formula and model.n_rows == 240
    assert gap(ob.from_bytes(model.to_bytes()), whole) < 0.05


@pytest.mark.parametrize("term", ["(1 + f | g)", "(0 + f | g)", "(f + x || g)"])
@pytest.mark.parametrize("size", [100, 6000])
def test_promise_2_summed_counts_gain_slopes(term, size):
    rows = table(18_000)
    formula = f"y ~ x + f + {term}"
    model = streamed(Counts(formula), rows[:6000], size)
    assert model.engine.every_row() is None
    model = ob.from_bytes(streamed(model, rows[6000:], size).to_bytes())
    assert gap(model, Counts(formula).update(rows)) < 0.05


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("(f | g)", {"hurdle": "~ (1 | g)"}),
        ("(f | g) + (x | h)", {}),
        ("(f | many) + (1 | late)", {}),
        ("(f | many) + (1 | late)", {"variance": "linear"}),
    ],
)
def test_promise_2_sums_gain_slopes_under_any_law_and_beside_other_groups(terms, options):
    """Once `late` has many levels, the model is sparse, and its earlier sums are sealed."""
    rows = table(30_000, "ab").assign(h=lambda t: t.index % 45)
    rows["many"] = rows.g + 20 * (rows.index % 7)
    rows["late"] = rows.index % np.where(rows.index < 14_000, 3, 400)
    rows.loc[27_000:, "f"] = "c"
    rows.loc[:27_000:2, "f"] = "b"
    model = Counts(f"y ~ x + f + {terms}", **options).update(rows[:14_000])
    assert model.update(rows[14_000:27_000]).engine.every_row() is None
    model = ob.from_bytes(model.update(rows[27_000:]).to_bytes())
    assert gap(model, model.blank().update(rows)) < 0.1


@pytest.mark.parametrize("terms", ["(f | g)", "(0 + f || g)", "(f + x | g) + (f | h)"])
def test_promise_2_a_bounded_quantile_gains_slopes(terms):
    rows = table(18_000).assign(h=lambda t: t.index % 5)
    model = ob.QuantileRegression(f"v ~ x + f + {terms}", max_rows=6000, chains=1, seed=0)
    assert model.update(rows[:11_000]).engine.every_row() is None
    model = ob.from_bytes(model.sample(5).update(rows[11_000:12_100]).to_bytes()).update(
        rows[12_100:]
    )
    whole = ob.QuantileRegression(f"v ~ x + f + {terms}", chains=1, seed=0).update(rows)
    found, expected = (each.sample(200).linear_predictor(rows[::50]) for each in (model, whole))
    assert np.sqrt((((found["mean"] - expected["mean"]) / expected["sd"]) ** 2).mean()) < 0.25


def test_sums_keep_their_reference_level():
    rows = table(12_000, "ba")
    model = streamed(Counts("y ~ x + f + (f | g)"), rows, 3000)
    assert model.formula == "y ~ x + f + (C(f, levels=['b', 'a', ...]) | g)"
    assert gap(model, model.blank().update(rows)) < 0.05


@pytest.mark.parametrize(
    "build",
    [
        lambda: Counts("y ~ f + (f | g)", zero_inflation="~ 1"),
        lambda: Counts("y ~ f + (f | g) + drift(half_life=5)"),
        lambda: ob.NegativeBinomialMCMC("y ~ f + (f | g)", seed=0),
        lambda: ob.QuantileRegression("v ~ f + (f | g)", seed=0),
        lambda: ob.QuantileRegression("v ~ f + (f | g)", window=200, seed=0),
        lambda: ob.SUR(["v ~ f + (f | g)", "w ~ x"], errors="normal", seed=0),
    ],
    ids=["zeros", "drift", "exact", "quantile", "window", "sur"],
)
def test_promise_2_every_model_gains_slopes(build):
    rows = table(600)
    model = build()
    for start in (0, 200, 400):
        model.update(rows[start : start + 200]).predict(rows[:1])
    model = ob.from_bytes(model.to_bytes())
    whole = build().update(rows)
    assert model.formula == whole.formula and model.n_rows == 600
    found, expected = model.linear_predictor(rows[-50:]), whole.linear_predictor(rows[-50:])
    assert ((found["mean"] - expected["mean"]) / expected["sd"]).abs().max() < 0.25


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("f + (f | g) + drift()", {}),
        ("f + (f + x | g) + drift(by=g)", {"time": "t"}),
        ("f + (0 + f || g) + (1 | h) + drift() + drift(by=h)", {"time": "t"}),
        ("f + (f | h) + drift()", {"time": "t", "zero_inflation": "~ 1"}),
    ],
)
def test_a_drifting_model_gains_a_slope_after_its_rows_are_summed(terms, options):
    rows = pd.concat([table(6000, "ab"), table(3000)[-1000:]], ignore_index=True)
    rows = rows.assign(t=rows.index // 50, h=rows.index % 7)
    model = Counts(f"y ~ {terms}", **options).update(rows[:6000])
    model = ob.from_bytes(model.update(rows[6000:6500]).to_bytes()).update(rows[6500:])
    whole = Counts(f"y ~ {terms}", **options).update(rows)
    assert model.formula == whole.formula
    found, expected = model.linear_predictor(rows[-50:]), whole.linear_predictor(rows[-50:])
    assert ((found["mean"] - expected["mean"]) / expected["sd"]).abs().max() < 0.25
    np.testing.assert_allclose(found["sd"], expected["sd"], rtol=0.1)


def test_dask_and_river_gain_slopes():
    rows = table(300)
    whole = Counts("y ~ x + (f | g)").update(rows)
    model = Counts("y ~ x + (f | g)").update(rows[:100])
    on_dask.update(model, dd.from_pandas(rows[100:], npartitions=2))
    assert gap(model, whole) < 0.05
    estimator = NegativeBinomialRegressor(". + (f | g)")
    for x, y in zip(rows[["x", "f", "g"]].to_dict("records"), rows.y, strict=True):
        assert estimator.predict_one(x) > 0
        estimator.learn_one(x, y)
    assert gap(estimator.model, whole) < 0.05


def test_a_forecast_takes_an_unseen_level_for_the_average_one():
    model = Counts("y ~ (f | g)").update(table(300))
    means = model.linear_predictor({"f": list("abcz"), "g": 3})["mean"].to_numpy()
    assert means[3] == pytest.approx(means[:3].mean())


@pytest.mark.parametrize(
    ("model", "n_rows", "message"),
    [
        (Counts("y ~ (C(f, levels=['a', 'b']) | g)"), 200, r"'f', row 0: 'z' is not among.*\.\.\."),
        (Counts("y ~ (f + x + w | g)"), 200, r"4 effects at most"),
    ],
    ids=["listed", "too many"],
)
def test_promise_4_a_level_that_is_refused_changes_nothing(model, n_rows, message):
    rows = table(n_rows, "ab")
    before = model.update(rows).to_bytes()
    with pytest.raises(ob.Error, match=message):
        model.update(rows[:5].assign(f="z"))
    assert model.to_bytes() == before


def test_promise_4_a_bad_row_takes_its_new_level_with_it():
    rows = table(300, "ab")
    model = streamed(ob.QuantileRegression("v ~ (f | g)", window=100), rows, 100)
    before = model.to_bytes()
    with pytest.raises(ob.DataError, match="'v', row 1"):
        model.update(rows[:2].assign(f="z", v=[1, np.inf]))
    assert model.to_bytes() == before
