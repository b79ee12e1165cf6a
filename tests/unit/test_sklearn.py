"""The scikit-learn estimators."""

import inspect
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import onlinebayes as ob
from onlinebayes.adapters import river, sklearn
from onlinebayes.adapters.sklearn import NegativeBinomialRegressor, QuantileRegressor, SURRegressor

pytestmark = pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")

NOT_TO_SEVEN_DIGITS = {
    NegativeBinomialRegressor: "The fit stops iterating at about five digits.",
    QuantileRegressor: "A survey weight changes the loss, but adds no information as a copy does.",
    SURRegressor: "Chains on rows in another order differ by Monte Carlo error.",
}
ESTIMATORS = [NegativeBinomialRegressor(), QuantileRegressor(), SURRegressor(errors="normal")]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.random(600), "g": rng.choice(list("abc"), 600)})
    return X, rng.poisson(np.exp(2 + np.sin(6 * X["x"]) + 0.5 * (X["g"] == "b")))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_scikit_learns_own_checks(estimator):
    names = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    reasons = dict.fromkeys(names, NOT_TO_SEVEN_DIGITS[type(estimator)])
    results = check_estimator(estimator, expected_failed_checks=reasons)
    assert sum(each["status"] == "passed" for each in results) > 45


@pytest.mark.parametrize("name", sklearn.__all__)
def test_the_parameters_include_rivers(name):
    theirs = inspect.signature(getattr(river, name)).parameters.keys()
    assert theirs <= getattr(sklearn, name)().get_params().keys()
    with pytest.raises(TypeError, match="misspelt"):
        getattr(sklearn, name)(misspelt=1)


def test_text_and_categories_are_factors(table):
    X, y = table
    X = X.assign(h=pd.Categorical(np.arange(len(X)) % 2))
    names = NegativeBinomialRegressor().fit(X, y).model_.summary().index
    assert list(names) == ["Intercept", "x", "g[T.b]", "g[T.c]", "h[T.1]", "kappa"]
    names = NegativeBinomialRegressor(". - g + (1 | h)").fit(X, y).model_.summary().index
    assert list(names) == ["Intercept", "x", "kappa", "sd(1|h)"]


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_a_table_gives_the_models_own_fit(convert, table):
    X, y = table
    model = ob.NegativeBinomialRegression("y ~ s(x) + g").update(X.assign(y=y))
    backwards = pd.Series(y, index=X.index[::-1])  # rows are paired by position
    fitted = NegativeBinomialRegressor("s(x) + g", confidence_level=0.8).fit(convert(X), backwards)
    np.testing.assert_allclose(fitted.predict(convert(X)), model.predict(X))
    ends = fitted.predict_interval(convert(X))
    np.testing.assert_array_equal(ends.T, model.predictive(X).interval(0.8))
    assert np.array_equal(pickle.loads(pickle.dumps(fitted)).predict(X), fitted.predict(X))


def test_an_arrays_columns_are_numbered(table):
    X, y = table
    named = NegativeBinomialRegressor("s(x)").fit(X, y).predict(X)
    for numbers in (X[["x"]].to_numpy(), pd.DataFrame(X[["x"]].to_numpy())):
        found = NegativeBinomialRegressor("s(x0)").fit(numbers, y).predict(numbers)
        np.testing.assert_allclose(found, named)


def test_pipelines_and_searches(table):
    X, y = table
    columns = make_column_transformer(
        (StandardScaler(), ["x"]), (OneHotEncoder(), ["g"]), sparse_threshold=1
    )
    pipeline = make_pipeline(columns, NegativeBinomialRegressor(". + s(x0)"))
    assert cross_val_score(pipeline, X, y, cv=3).min() > 0.7
    for estimator in (NegativeBinomialRegressor(), QuantileRegressor(quantile=0.9)):
        search = GridSearchCV(estimator, {"terms": [None, ". + s(x, k=8)"]}, cv=2).fit(X, y)
        assert search.best_params_ == {"terms": ". + s(x, k=8)"}
    assert np.mean(y <= search.predict(X)) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_weights_are_close_to_copies(estimator, table):
    X, y = table
    weights = np.where(y > 10, 3, np.arange(len(y)) % 2)
    copies = np.repeat(np.arange(len(y)), weights)
    weighted = clone(estimator).fit(X, y, sample_weight=weights).predict(X)
    repeated = clone(estimator).fit(X.iloc[copies], y[copies]).predict(X)
    assert np.abs(weighted - repeated).mean() < 0.2
    assert np.mean(weighted - clone(estimator).fit(X, y).predict(X)) > 2


def test_partial_fit_learns_new_levels_and_fit_starts_again(table):
    X, y = table
    early = (X["g"] != "b").to_numpy()
    stream = NegativeBinomialRegressor(". + s(x, range=(0, 1))")
    stream.partial_fit(X[early], y[early], sample_weight=1.0).partial_fit(X[~early], y[~early])
    with pytest.raises(ob.DataError, match="negative"):
        stream.partial_fit(X, -y)
    assert stream.model_.n_rows == len(y)
    found = stream.predict(X)
    np.testing.assert_allclose(found, stream.fit(X, y).predict(X), rtol=0.01)
    assert stream.model_.n_rows == len(y)
    with pytest.raises(ob.DataError, match="no column 'w'"):
        NegativeBinomialRegressor(weights="w").fit(X, y)


def test_several_targets_keep_the_order_of_y(table):
    X, y = table
    noise = np.random.default_rng(1).normal(0, 0.1, (2, len(X)))
    Y = pd.DataFrame({"up": 5 * X["x"] + noise[0], "down": -5 * X["x"] + noise[1]})
    for formulas, targets in [
        (None, Y),
        (None, Y.to_numpy()),
        (["down ~ x", "up ~ x + g"], Y),
        (["up ~ x", "down ~ ."], Y.to_numpy()),
    ]:
        fitted = SURRegressor(formulas, errors="normal").fit(X, targets)
        assert fitted.score(X, targets) > 0.99
    ends = fitted.predict_interval(X)
    assert np.mean((ends[..., 0] < Y) & (ends[..., 1] > Y)) == pytest.approx(0.95, abs=0.02)
    with pytest.raises(ob.DataError, match="up, down, in order"):
        fitted.partial_fit(X, Y[["down", "up"]])
    with pytest.raises(ob.DataError, match="formulas are for up, but y has up, down"):
        SURRegressor(["up ~ x"]).fit(X, Y)
    with pytest.raises(ob.FormulaError, match="TransformedTargetRegressor"):
        SURRegressor(["log(up) ~ x"]).fit(X, y)


def test_a_quantiles_interval(table):
    X, y = table
    ends = QuantileRegressor("s(x, k=8) + g", confidence_level=0.8).fit(X, y).predict_interval(X)
    assert np.mean((ends[:, 0] <= y) & (y <= ends[:, 1])) == pytest.approx(0.8, abs=0.05)
    with pytest.raises(ob.OptionError, match="confidence_level"):
        QuantileRegressor().fit(X, y).predict_interval(X)
