"""Series are paired by their index, unused columns do no harm, and river's weights count."""

import datetime
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from river import compose, tree

import onlinebayes as ob
from onlinebayes.adapters import river
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.formula import parse

X = pd.Series([1.0, 2.0, 3.0], index=list("abc"))
Y = 10 * X


def read(batch):
    return Encoder([parse("y ~ x")], missing="drop").read(batch)


def test_series_are_aligned_by_their_index():
    rows, _ = read({"unused": pd.Series([0]), "x": X[::-1], "y": Y})
    assert rows.tolist() == [[3, 30], [2, 20], [1, 10]]


def test_one_index_may_repeat_its_labels():
    assert len(read({"x": X.set_axis([0, 0, 1]), "y": Y.set_axis([0, 0, 1])})[0]) == 3


@pytest.mark.parametrize(
    ("y", "message"),
    [(Y.reset_index(drop=True), "'y' has no row 'a'"), (Y.set_axis(list("aab")), "repeat")],
)
def test_indexes_that_cannot_be_aligned_are_refused(y, message):
    with pytest.raises(ob.DataError, match=f"cannot be aligned: .*{message}"):
        read({"x": X, "y": y})


def test_an_array_beside_series_in_different_orders_is_refused():
    with pytest.raises(ob.DataError, match="'z' has none"):
        Encoder([parse("y ~ x + z")]).read({"x": X, "y": Y[::-1], "z": [1, 2, 3]})


UNUSED = [
    pa.array([[1], [2, 3], None]),
    pa.array([{"a": 1}, {"a": 2}, None]),
    pa.array([b"\xff", b"b", None]),
    pa.array([datetime.time(1), datetime.time(2), None]),
    pa.array([uuid.UUID(int=1).bytes, uuid.UUID(int=2).bytes, None], pa.uuid()),
    pa.array([10**15, 1, None], pa.timestamp("s", "UTC")),
    pa.array([2**30, 1, None], pa.date32()),
    pa.array([1, 2, None], pa.decimal128(30, 2)),
    pa.array([[("a", 1)], [], None], pa.map_(pa.string(), pa.int8())),
    pa.nulls(3),
]


@pytest.mark.parametrize("unused", UNUSED, ids=lambda each: str(each.type))
@pytest.mark.parametrize(
    "form",
    [
        pa.table,
        pl.from_arrow,
        lambda t: t.to_pandas(types_mapper=pd.ArrowDtype),
        lambda t: dict(zip(t.column_names, t.columns, strict=True)),
    ],
)
def test_an_unused_column_does_no_harm(form, unused):
    table = pa.table({"unused": unused, "x": [1.0, None, None], "y": [1, 2, None]})
    rows, dropped = read(form(table))
    assert (rows.tolist(), dropped) == ([[1, 1]], 1)


def test_an_unused_entry_of_a_dict_may_have_any_shape():
    batch = {"tags": ["a"], "image": np.ones((5, 5)), "x": [1.0, None], "y": [1, 2]}
    assert read(batch)[0].tolist() == [[1, 1]]


def table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=120)
    y = rng.poisson(np.exp(1 + 0.5 * x))
    return pd.DataFrame({"x": x, "y": y, "z": x + rng.random(120), "w": 1 + 2 * (y > 3)})


ESTIMATORS = {
    "counts": lambda: river.NegativeBinomialRegressor("x"),
    "every feature": river.NegativeBinomialRegressor,
    "quantiles": lambda: river.QuantileRegressor("x", seed=0),
    "sur": lambda: river.SURRegressor(errors="normal", seed=0),
}


def learned(name, rows, **more):
    estimator = ESTIMATORS[name]()
    targets = more.pop("targets", rows)
    estimator.learn_many(rows[["x"]], targets[["y", "z"] if name == "sur" else "y"], **more)
    return estimator


@pytest.mark.parametrize("name", ESTIMATORS)
def test_learn_many_aligns_targets_by_their_index(name):
    rows = table()
    shuffled = learned(name, rows, targets=rows.sort_values("y"))
    assert shuffled.predict_one({"x": 1.0}) == learned(name, rows).predict_one({"x": 1.0})
    with pytest.raises(ob.DataError, match="cannot be aligned"):
        learned(name, rows, targets=rows.set_axis(rows.index + 1))


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_whole_w_is_so_many_rows_and_any_other_is_refused(name):
    rows = table()
    weighted = learned(name, rows, w=rows["w"][::-1])
    repeated = learned(name, rows.loc[rows.index.repeat(rows["w"])])
    assert weighted.predict_one({"x": 1.0}) == repeated.predict_one({"x": 1.0})
    y = {"y": 1, "z": 1.0} if name == "sur" else 1
    for w in (0, 3):
        weighted.learn_one({"x": 1.0}, y, w=w)
    for w in (0.5, -1, np.nan, 1e9):
        with pytest.raises(ob.DataError, match='weights="w"'):
            weighted.learn_one({"x": 1.0}, y, w=w)
    assert weighted.model.n_rows == repeated.model.n_rows + 3


@pytest.mark.parametrize("many", [True, False])
@pytest.mark.parametrize(
    "build",
    [
        lambda: river.NegativeBinomialRegressor(weights="w"),
        lambda: river.QuantileRegressor("x", sampling_weights="w", seed=0),
    ],
)
def test_a_pipeline_passes_w_to_the_column_of_weights(build, many):
    rows = table().assign(w=lambda rows: rows["w"] / 4)
    pipeline, direct = compose.Select("x") | build(), build()
    if many:
        pipeline.learn_many(rows[["x"]], rows["y"], w=rows["w"])
        direct.learn_many(rows[["x", "w"]], rows["y"])
    else:
        for row in rows.to_dict("records"):
            pipeline.learn_one({"x": row["x"]}, row["y"], w=row["w"])
            direct.learn_one({"x": row["x"], "w": row["w"]}, row["y"])
    assert pipeline.predict_one({"x": 1.0}) == direct.predict_one({"x": 1.0})


def test_a_tree_may_pass_whole_weights_to_its_leaves():
    leaf = river.NegativeBinomialRegressor()
    model = tree.HoeffdingTreeRegressor(leaf_prediction="model", leaf_model=leaf)
    for y, w in [(2, 1), (10, 3)] * 20:
        model.learn_one({"x": 1.0}, y, w=w)
    assert model.predict_one({"x": 1.0}) == pytest.approx(8, rel=0.05)


def test_a_uuid_feature_is_its_text():
    estimator, key = river.NegativeBinomialRegressor(), uuid.UUID(int=10)
    estimator.learn_one({"g": key}, 3)
    estimator.learn_many(pd.DataFrame({"g": [str(key), key]}), [3, 4])
    assert estimator.model.formula == f"target ~ `g={key}`"
