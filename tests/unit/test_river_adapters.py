"""What the river adapters add to their models: features, batches, laws and errors."""

import collections
import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import onlinebayes as ob

pytest.importorskip("river")

from onlinebayes.adapters.river import NegativeBinomialRegressor, QuantileRegressor, SURRegressor

pytestmark = pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")

single = pytest.mark.parametrize("kind", [NegativeBinomialRegressor, QuantileRegressor])
START = datetime.datetime(2024, 1, 1)


def table(count=300, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(count, 2)), columns=["a", "b"])
    X["g"] = rng.choice(["p", "q", "r"], count)
    means = np.exp(2.5 + 0.4 * X["a"] + 0.5 * (X["g"] == "q"))
    return X, pd.Series(rng.negative_binomial(10, 10 / (10 + means)))


def taught(model, X, y):
    for x, value in zip(X.to_dict("records"), list(y), strict=True):
        model.learn_one(x, value)
    return model


def count_median(model):
    return lambda x: model.predict_dist_one(x).law.median().item()


def pairs(X, y):
    return pd.DataFrame({"u": y + X["b"], "v": y - 3 * X["b"] + np.cos(np.arange(len(y)))})


def test_the_row_path_gives_the_bits_of_the_model_itself():
    X, y = table(3000)
    terms = "s(a) + b + g"
    adapter = NegativeBinomialRegressor(terms, half_life=1000)
    model = ob.NegativeBinomialRegression(f"y ~ {terms}", half_life=1000)
    for x, count in zip(X.to_dict("records"), y.tolist(), strict=True):
        assert adapter.predict_one(x) == model.predict(x)[0]
        adapter.learn_one(x, count)
        model.update(x | {"y": count})


def test_a_row_is_learned_as_it_is_and_not_as_it_was_forecast():
    X, y = table()
    model, twin = (taught(NegativeBinomialRegressor(seed=0), X[["a", "b"]], y) for _ in range(2))
    x = {"a": 1.0, "b": 2.0}
    for change in ({}, {"a": -1.0}, {"c": 1.0}):
        model.predict_one(x)
        model.model.predict({"a": 5.0, "b": 5.0})
        x.update(change)
        for each in (model, twin):
            each.learn_one(x, 7)
    assert model.model.to_bytes() == twin.model.to_bytes()


@single
def test_promise_2_a_feature_is_zero_where_it_is_absent(kind):
    X, y = table(600)
    X = X[["a", "b"]].assign(a=X["a"] * (X.index >= 100), b=X["b"] * (X.index % 3 > 0))
    sparse = kind(seed=0)
    for x, count in zip(X.to_dict("records"), y, strict=True):
        sparse.learn_one({name: value for name, value in x.items() if value}, count)
    ours, dense = sparse.model.summary(), taught(kind("b + a", seed=0), X, y).model.summary()
    assert (abs(ours["mean"] - dense["mean"]) < 0.2 * dense["sd"]).all()
    assert sparse.predict_one({"unseen": 5}) == sparse.predict_one({"a": 0, "b": 0})


@single
def test_one_feature_may_replace_another_in_a_row_of_the_same_length(kind):
    X, y = table()
    model = taught(kind(), X[["a", "b"]], y)
    model.learn_one({"a": 1.0, "c": 1.0}, 9)
    model.learn_one(collections.Counter(a=1, b=1, d=1), 9)
    assert model.model.formula == "target ~ a + b + c + d"


@single
def test_features_may_have_any_name(kind):
    names = ["target", "y", "Intercept", "kappa", 1, "1", ("a", 2), "a`b", "", "x ~ z", "s", None]
    rng = np.random.default_rng(1)
    X, slopes = rng.normal(size=(500, len(names))), np.linspace(-0.2, 0.2, len(names))
    model = kind(seed=0)
    for values, count in zip(X.tolist(), rng.poisson(np.exp(5 + X @ slopes)), strict=True):
        model.learn_one(dict(zip(names, values, strict=True)), count)
    found = [model.predict_one({name: 1.0}) for name in names]
    assert np.corrcoef(found, slopes)[0, 1] > 0.99
    assert model.model.summary().index.is_unique


def test_terms_may_use_a_feature_named_target():
    X, y = table()
    model = taught(
        NegativeBinomialRegressor("target + y"), X.set_axis(["target", "y", "g"], axis=1), y
    )
    assert model.model.summary().loc["target", "mean"] == pytest.approx(0.4, abs=0.08)


@single
def test_promise_2_text_is_one_hot_and_an_unseen_level_lies_between(kind):
    model = taught(kind(seed=0), *table())
    centre = model.predict_one if kind is QuantileRegressor else count_median(model)
    p, q, unseen = (centre({"g": level}) for level in ("p", " q ", "new"))
    assert 1.05 * p < unseen < q / 1.05


def test_a_dot_takes_the_features_that_the_terms_and_options_leave():
    X, y = table()
    X["when"], X["w"] = pd.date_range(START, periods=len(X), freq="h"), 2.0
    model = NegativeBinomialRegressor(". + (1 | g)", time="when", half_life="30d", weights="w")
    assert taught(model, X, y).model.formula == "target ~ a + b + (1 | g)"
    assert taught(NegativeBinomialRegressor(), X, y).predict_many(X).corr(y) > 0.6


@pytest.mark.parametrize(
    "model",
    [
        NegativeBinomialRegressor(half_life=30),
        NegativeBinomialRegressor(half_life="30h", time="when"),
        NegativeBinomialRegressor(". + drift()"),
        NegativeBinomialRegressor(". + drift() + drift(half_life='6h')", time="when"),
        QuantileRegressor(window=100, seed=0),
        QuantileRegressor(window="100h", time="when", seed=0),
        SURRegressor(window=100, seed=0),
        SURRegressor(errors="normal", window="100h", time="when", seed=0),
    ],
    ids=lambda model: str(model),
)
def test_each_way_of_forgetting_follows_a_change(model):
    rng, is_sur = np.random.default_rng(0), isinstance(model, SURRegressor)
    for i in range(600):
        x = {"when": START + datetime.timedelta(hours=i)} if model.time else {}
        x |= {"a": rng.normal()} | ({"late": rng.normal()} if i > 200 else {})
        count = rng.poisson(10 if i < 300 else 50)
        found = model.predict_one(x)
        model.learn_one(x, {"u": count, "v": rng.normal()} if is_sur else count)
    assert (found["u"] if is_sur else found) == pytest.approx(50, rel=0.15)


@single
@pytest.mark.parametrize("terms", [None, "a + g"])
@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pa.table])
def test_promise_1_batches_agree_with_rows(kind, terms, library):
    X, y = table()
    many, one = kind(terms, seed=0), taught(kind(terms, seed=0), X, y)
    for part in (slice(2), slice(2, 2), slice(2, None)):
        frame = library(X[part].assign(y=y[part]))
        many.learn_many(library(X[part]), frame["y"])
    ours, theirs = many.model.summary(), one.model.summary()
    assert (abs(ours["mean"] - theirs["mean"]) / theirs["sd"] < 0.2).all()
    rows = [many.predict_one(x) for x in X.to_dict("records")]
    assert np.asarray(many.predict_many(library(X))) == pytest.approx(rows)


@single
def test_forecasts_keep_the_index_and_need_no_rows(kind):
    X, y = table()
    X, model = X.set_axis(X.index[::-1] + 7).set_axis([0, 1, "g"], axis=1), kind()
    assert model.predict_many(X).tolist() == [model.predict_one({})] * len(X)
    model.learn_many(X, y.set_axis(X.index))
    assert model.predict_many(X).index.equals(X.index)
    assert np.corrcoef(model.predict_many(X), y)[0, 1] > 0.6


@pytest.mark.parametrize(
    "formulas", [None, ["u ~ a + b", "v ~ a + b"], {"U": "u ~ a", "V": "v ~ b"}]
)
def test_promise_1_sur_batches_agree_with_rows(formulas):
    X, y = table()
    Y, many = pairs(X, y), SURRegressor(formulas, seed=0)
    many.learn_many(X, Y)
    one = taught(SURRegressor(formulas, seed=0), X, Y.to_dict("records"))
    rows = pd.DataFrame([one.predict_one(x) for x in X.to_dict("records")])
    assert list(rows) == ["u", "v"]
    assert (abs(many.predict_many(X) - rows) < 0.1 * Y.std()).all(axis=None)


@single
@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ({"a": "high", "new": 1}, 1, "'a'.*'high'"),
        ({"a": float("inf"), "new": 1}, 1, "'a'.*inf"),
        ({"a": None, "b": 1.0, "g": "p"}, 1, "'a'.*missing"),
        ({"a": [1, 2], "b": 1.0, "g": "p"}, 1, r"'a'.*\[1, 2\]"),
        ({"g": 3}, 1, "'g' held text.*3"),
        ({"g": None}, 1, "'g' is missing"),
        ({"new": "3.5"}, 1, "numbers held as text"),
        ({"new": {1, 2}}, 1, "not a number"),
        ({f"n{i}": 1 for i in range(600)}, 1, "may have 500"),
        ({"new": 1}, "many", "'target'.*'many'"),
        ({"a": 1.0, "b": 1.0, "g": "p"}, float("nan"), "'target'.*missing"),
    ],
)
def test_promise_4_a_bad_row_changes_nothing(kind, x, y, message):
    model, twin = (taught(kind(seed=0), *table(12)) for _ in range(2))
    with pytest.raises(ob.DataError, match=message):
        model.learn_one(x, y)
    for each in (model, twin):
        taught(each, *table(5, seed=1))
    assert model.model.to_bytes() == twin.model.to_bytes()


@single
def test_promise_4_a_bad_batch_changes_nothing(kind):
    X, y = table(20)
    model = taught(kind(seed=0), X, y)
    before = model.model.to_bytes()
    for bad, targets, message in [
        (X.assign(new=1.0, a=X["a"].where(X.index != 7)), y, "'a', row 7"),
        (X.assign(new=1.0, g=X["g"].where(X.index != 3)), y, "'g=.', row 3"),
        (X.assign(g=1), y, "'g' held text"),
        (X, y[:5], "20 rows"),
        (X.to_numpy(), y, "X should be a pandas"),
    ]:
        with pytest.raises(ob.DataError, match=message):
            model.learn_many(bad, targets)
        assert model.model.to_bytes() == before


def test_promise_4_a_negative_count_is_refused_on_the_row_path():
    X, y = table()
    model = taught(NegativeBinomialRegressor("a"), X, y)
    with pytest.raises(ob.DataError, match="-1 is negative"):
        model.learn_one({"a": 1.0}, -1)


@single
@pytest.mark.parametrize("terms", [None, "a + g"])
def test_promise_4_incomplete_rows_may_be_dropped(kind, terms):
    model = taught(kind(terms, missing="drop"), *table(30))
    for x in ({"a": None, "g": "p"}, {"a": 1.0, "g": None}):
        assert model.predict_one(x) is None
        model.learn_one(x, 3)
    assert (model.model.n_rows, model.model.n_dropped) == (30, 2)


def test_sur_refuses_a_change_of_targets():
    model = SURRegressor()
    with pytest.raises(ob.DataError):
        model.learn_one({"a": 1.0}, {"wrong": "text"})
    model.learn_one({"a": 1.0}, {1: 1.0, "a": 2.0})
    for y, message in [({1: 1.0}, "missing"), ({1: 1, "a": 1, "b": 1}, "new target"), (1, "dict")]:
        with pytest.raises(ob.DataError, match=message):
            model.learn_one({"a": 1.0}, y)
    assert model.predict_one({"a": 1.0}).keys() == {1, "a"}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: NegativeBinomialRegressor("y ~ x"), "right side"),
        (lambda: NegativeBinomialRegressor(["x"]), "is text"),
        (lambda: NegativeBinomialRegressor(confidence_level=95), "between 0 and 1"),
        (lambda: QuantileRegressor(quantile=[0.1, 9]), "between 0 and 1"),
        (lambda: QuantileRegressor().predict_one({}, with_interval=True), "confidence_level"),
        (lambda: SURRegressor(errors="cauchy"), "errors="),
    ],
)
def test_bad_arguments_are_explained_at_once(build, message):
    with pytest.raises(ob.Error, match=message):
        build()


def test_the_count_distribution_is_the_predictive_law():
    model, x = taught(NegativeBinomialRegressor("a", seed=0), *table()), {"a": 0.5}
    law, counts = model.predict_dist_one(x), np.arange(400)
    shares = np.array([law(count) for count in counts])
    assert shares == pytest.approx(model.model.predictive([x]).pmf(counts), abs=1e-9)
    assert (law.mode, law.n_samples) == (shares.argmax(), 300)
    assert law.mu == pytest.approx(model.predict_one(x)) == pytest.approx(shares @ counts, 1e-4)
    assert law.cdf(12) == pytest.approx(shares[:13].sum(), 1e-4)
    draws = [law.sample() for _ in range(400)]
    assert np.mean(draws) == pytest.approx(law.mu, abs=4 * law.sigma / 20) and np.std(draws) > 0


@single
def test_intervals_cover_new_targets(kind):
    X, y = table(3000)
    model, inside = kind("a + g", confidence_level=0.8, seed=0), []
    for x, count in zip(X.to_dict("records"), 10 * y + np.arange(len(y)) % 10, strict=True):
        inside.append(count in model.predict_one(x, with_interval=True))
        model.learn_one(x, count)
    assert np.mean(inside) == pytest.approx(0.8, abs=0.03)


def test_the_joint_distribution_matches_a_known_normal():
    from scipy.stats import multivariate_normal

    truth = multivariate_normal([1, -2], [[1, 0.8], [0.8, 4]], seed=0)
    model = SURRegressor(["u ~ 1", "v ~ 1"], errors="normal", confidence_level=0.9, seed=0)
    model.learn_many(
        pd.DataFrame({"a": np.zeros(9999)}), pd.DataFrame(truth.rvs(9999), columns=["u", "v"])
    )
    law, point = model.predict_dist_one({}), {"v": -1.0, "u": 1.5}
    assert law(point) == pytest.approx(truth.pdf([1.5, -1]), rel=0.05)
    assert law.cdf(point) == pytest.approx(truth.cdf([1.5, -1]), abs=0.025)
    assert law.mode == pytest.approx({"u": 1, "v": -2}, abs=0.1)
    assert law.sigma == pytest.approx({"u": 1, "v": 2}, rel=0.03)
    assert law.sample() != law.sample()
    assert model.predict_one({}, with_interval=True)["v"].width == pytest.approx(6.58, rel=0.03)
