"""Small frames of numbers are read all at once, and must mean what their columns do."""

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.adapters.river import NegativeBinomialRegressor
from onlinebayes.design import matrices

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
    monkeypatch.setattr(matrices, "_MOST_ROWS", 0)
    assert quick == outcome(call, FRAMES[name])


def test_a_plain_frame_is_read_at_once():
    encoder = ob.NegativeBinomialRegression("y ~ x + offset(o)").update(DATA).engine.encoder
    np.testing.assert_array_equal(encoder.matrix_reader(True)(SMALL), encoder.read(dict(SMALL))[0])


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
