"""Short batches are read all at once, and must mean what their columns do."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import onlinebayes as ob
from onlinebayes.adapters.river import NegativeBinomialRegressor
from onlinebayes.design import short_batches

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=300), "o": RNG.random(300), "y": RNG.poisson(3, 300)})
SMALL = DATA[200:210]

FRAMES = {
    "plain": SMALL,
    "reordered": SMALL[["y", "x", "o"]],
    "float32": SMALL.astype("float32"),
    "integers": SMALL.round().astype("int8"),
    "nullable": SMALL.convert_dtypes(),
    "categorical": SMALL.astype({"y": "category"}),
    "missing": SMALL.assign(x=SMALL.x.mask(SMALL.index == 203)),
    "infinite": SMALL.assign(x=np.inf),
    "fractional count": SMALL.assign(y=0.5),
    "negative count": SMALL.assign(y=-1),
    "huge offset": SMALL.assign(o=60.0),
    "no exposure": SMALL.assign(o=-np.inf, y=0),
    "text": SMALL.astype({"x": str}),
    "repeated name": SMALL.set_axis(["x", "x", "y"], axis=1),
    "other name": SMALL.rename(columns={"x": "z"}),
}


def by_model(frame):
    model = ob.NegativeBinomialRegression("y ~ x + offset(o)").update(DATA[:200])
    return model.predict(frame).tolist(), model.update(frame).summary().to_dict()


def by_adapter(frame):
    adapter = NegativeBinomialRegressor()
    for each in DATA[:200], frame:
        adapter.learn_many(each.drop(columns="y"), each["y"])
    return adapter.model.summary().to_dict()


def outcome(call, frame):
    try:
        return call(frame)
    except ob.DataError as error:
        return str(error)


@pytest.mark.parametrize("call", [by_model, by_adapter])
@pytest.mark.parametrize("name", FRAMES)
def test_the_result_or_the_message_is_that_of_reading_by_columns(name, call, monkeypatch):
    quick = outcome(call, FRAMES[name])
    monkeypatch.setattr(short_batches, "MOST_CELLS", 0)
    assert quick == outcome(call, FRAMES[name])


def test_a_plain_frame_is_read_at_once():
    encoder = ob.NegativeBinomialRegression("y ~ x + offset(o)").update(DATA).engine.encoder
    np.testing.assert_array_equal(encoder.batch_reader(True)(SMALL), encoder.read(dict(SMALL))[0])


LABELLED = DATA.assign(f=RNG.choice(list("abc"), 300), g=RNG.integers(5, size=300), h=DATA.o + 1)
FEW = LABELLED[200:210]
ORDINARY = {
    "text": FEW,
    "objects": FEW.astype({"f": object}),
    "categorical": FEW.astype({"f": "category", "g": "category"}),
    "unused category": FEW.astype({"f": pd.CategoricalDtype(list("abcd"))}),
    "arrays": {name: np.array(FEW[name]) for name in FEW},
    "lists": FEW.to_dict("list"),
    "polars": pl.from_pandas(FEW),
    "polars categorical": pl.from_pandas(FEW).cast({"f": pl.Categorical}),
    "arrow": pa.Table.from_pandas(FEW),
    "arrow dictionary": pa.RecordBatch.from_pandas(FEW.astype({"f": "category"})),
}
UNUSUAL = {
    "new level": FEW.assign(f="d"),
    "new group": FEW.assign(g=9),
    "padded level": FEW.assign(f=" a"),
    "group as a float": FEW.astype({"g": float}),
    "group as text": FEW.astype({"g": str}),
    "missing level": FEW.assign(f=FEW.f.mask(FEW.index == 203)),
    "missing category": FEW.assign(f=FEW.f.mask(FEW.index == 203).astype("category")),
    "declared order": FEW.astype({"f": pd.CategoricalDtype(list("cab"))}),
    "polars enum": pl.from_pandas(FEW).cast({"f": pl.Enum(list("cab"))}),
    "ordered arrow": pa.Table.from_pandas(
        FEW.astype({"f": pd.CategoricalDtype(list("cab"), True)})
    ),
    "polars null": pl.from_pandas(FEW.assign(x=FEW.x.mask(FEW.index == 203))),
    "polars without a column": pl.from_pandas(FEW.drop(columns="x")),
    "gap under a comparison": FEW.assign(o=FEW.o.mask(FEW.index == 203)),
    "log of a negative": FEW.assign(h=-1.0),
    "numerals": FEW.to_dict("list") | {"x": ["1.5"] * 10},
    "one value for all": FEW.to_dict("list") | {"x": 1.5},
    "uneven": FEW.to_dict("list") | {"x": [1.5]},
    "masked": FEW.to_dict("list") | {"x": np.ma.masked_greater(FEW.x, 0)},
    "dates": FEW.assign(x=pd.Timestamp("2024-01-01")),
}


def with_levels():
    formula = "y ~ x + f + I(o > 0.5) + (1 | g) + offset(log(h))"
    return ob.NegativeBinomialRegression(formula).update(LABELLED[:200])


def coded(batch):
    encoder = with_levels().engine.encoder
    features = encoder.read_features(batch).tolist()
    return features, encoder.read(batch)[0].tolist(), encoder.vocabulary()


@pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")
@pytest.mark.parametrize("name", ORDINARY | UNUSUAL)
def test_levels_and_arithmetic_are_coded_as_by_columns(name, monkeypatch):
    batch = (ORDINARY | UNUSUAL)[name]
    assert (with_levels().engine.encoder.batch_reader(True)(batch) is None) == (name in UNUSUAL)
    quick = outcome(coded, batch)
    monkeypatch.setattr(short_batches, "MOST_CELLS", 0)
    assert quick == outcome(coded, batch)


def test_the_many_floats_of_a_mixed_frame_are_read_as_each_would_be():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((40, 14))).add_prefix("x")
    frame = frame.astype({"x3": "float32", "x5": "Float64"}).iloc[:, ::-1]
    frame.insert(4, "f", rng.choice(list("ab"), 40))
    frame = frame.assign(y=rng.poisson(3, 40), unused=np.nan)
    formula = "y ~ f + " + " + ".join(f"x{j}" for j in range(14))
    model = ob.NegativeBinomialRegression(formula).update(frame)
    by_column = {name: frame[name] for name in frame}
    np.testing.assert_array_equal(model.predict(frame), model.predict(by_column))
    frame.loc[7, "x9"] = np.nan
    with pytest.raises(ob.DataError, match="'x9', row 7: the value is missing"):
        model.update(frame)
