"""No events in no exposure is an ordinary row, which says nothing; and its forecast is zero."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.adapters import dask as on_dask
from onlinebayes.adapters.river import NegativeBinomialRegressor, TailProbabilityScorer

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

TERMS = "x + g + (1 | shop) + offset(log(hours))"
MODELS = {
    "stream": lambda: ob.NegativeBinomialRegression(f"y ~ {TERMS}", seed=0),
    "drift": lambda: ob.NegativeBinomialRegression(f"y ~ {TERMS} + drift()", seed=0),
    "exact": lambda: ob.NegativeBinomialMCMC(f"y ~ {TERMS}", seed=0),
}
each_model = pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)


def table(n=400):
    """The first row has no exposure, and only such rows have the level "closed"."""
    rng = np.random.default_rng(0)
    hours = np.arange(n) % 5
    x = rng.normal(size=n)
    g = np.where(hours > 0, rng.choice(["a", "b"], n), "closed")
    y = rng.poisson(hours * rng.gamma(4, np.exp(0.5 * x) / 4))
    return pd.DataFrame({"x": x, "g": g, "shop": rng.integers(6, size=n), "hours": hours, "y": y})


@each_model
@pytest.mark.parametrize("singly", [True, False])
def test_the_row_is_counted_and_changes_nothing(build, singly):
    every, exposed = build(), build()
    for model, rows in [(every, table(100)), (exposed, table(100).query("hours > 0"))]:
        for batch in rows.to_dict("records") if singly else [rows]:
            model.update(batch)
    every = ob.from_bytes(every.to_bytes())
    assert (every.n_rows, every.n_dropped) == (100, 0)
    np.testing.assert_array_equal(every.predict(table()[1:5]), exposed.predict(table()[1:5]))


@each_model
def test_events_in_no_exposure_are_refused(build):
    model = build().update(table(20))
    before = model.to_bytes()
    with pytest.raises(ob.DataError, match=r"'hours', row 5: 0 .*no exposure.*count of 2"):
        model.update(table(20).assign(y=lambda rows: rows["y"].mask(rows.index == 5, 2)))
    with pytest.raises(ob.DataError, match="'hours', row 0: -1"):
        model.update(table(20).assign(hours=-1))
    assert model.to_bytes() == before


@each_model
@pytest.mark.parametrize("size", [None, 10, 400])
def test_the_forecast_is_a_point_mass_at_zero(build, size):
    model, rows = build().update(table()), table().assign(g="a")
    batch = rows[:size] if size else rows.iloc[0].to_dict()
    none = np.atleast_1d(batch["hours"] == 0)
    law = model.predictive(batch)
    zeros = [model.predict(batch), law.mean(), law.var(), law.sf(0), law.cdf(-1), law.pmf(1)]
    zeros += [law.logpmf(0), 1 - law.cdf(0), *law.interval(0.99), law.isf(0.1), *law.rvs(5)]
    assert not np.array(zeros)[:, none].any() and np.isfinite(zeros).all()
    ends = model.linear_predictor(batch)[["mean", "lower", "upper"]].to_numpy()
    assert np.isneginf(ends[none]).all()
    if size:
        np.testing.assert_array_equal(law.median()[~none], model.predictive(batch[~none]).median())


@pytest.mark.parametrize(
    "fit",
    [
        lambda build, rows: ob.merge([build().update(part) for _, part in rows.groupby("hours")]),
        lambda build, rows: on_dask.update(build(), dd.from_pandas(rows, 5, sort=False)),
    ],
)
def test_shards_count_such_rows(fit):
    rows = table().sort_values("hours")
    model, whole = fit(MODELS["stream"], rows), MODELS["stream"]().update(rows)
    assert model.n_rows == 400
    np.testing.assert_allclose(model.predict(rows[-9:]), whole.predict(rows[-9:]), rtol=0.02)


def test_river_takes_such_rows():
    scorer = TailProbabilityScorer(NegativeBinomialRegressor("x + offset(log(hours))"))
    for x in table(50).to_dict("records"):
        scorer.learn_one(x, x["y"])
    closed = {"x": 0.0, "hours": 0}
    assert (scorer.regressor.model.n_rows, scorer.regressor.predict_one(closed)) == (50, 0)
    assert (scorer.score_one(closed, 0), scorer.classify(scorer.score_one(closed, 3))) == (0, True)


def test_only_a_count_has_an_exposure():
    with pytest.raises(ob.DataError, match="not a finite number"):
        ob.QuantileRegression(f"y ~ {TERMS}").update(table())
