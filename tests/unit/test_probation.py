"""A wild value in a covariate that has seldom varied is taken out once later values show it."""

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from tests.reference.hourly import feed

pytestmark = pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")

WILD = 100
MODELS = {
    "counts": lambda: ob.NegativeBinomialRegression("y ~ x + z"),
    "forgetting": lambda: ob.NegativeBinomialRegression("y ~ x + z", half_life=5000),
    "drift": lambda: ob.NegativeBinomialRegression("y ~ x + z + drift(half_life=inf)"),
    "system": lambda: ob.SUR("w ~ x + z", errors="normal", seed=0),
    "quantile": lambda: ob.QuantileRegression("w ~ x + z", max_rows=2000, seed=0),
}


def table(wild, first_varied=4000, n=5000):
    """But for one early fault, `z` is zero until a late row. It then varies in a fifth of them."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    z = rng.random(n) * (rng.random(n) < 0.2) * (np.arange(n) >= first_varied)
    y = rng.negative_binomial(5, 5 / (5 + np.exp(1 + 0.3 * x + z)))
    rows = pd.DataFrame({"x": x, "z": z, "y": y, "w": x + z + rng.normal(size=n)})
    rows.loc[WILD, "z"] = wild
    return rows


def slope(model):
    return model.summary().filter(like="z", axis=0).iloc[0]


@pytest.mark.parametrize("wild", [50, -1e12])
@pytest.mark.parametrize("name", MODELS)
def test_promise_11_a_stream_ends_as_the_batch_that_caught_it(name, wild):
    rows = table(wild)
    early = feed(MODELS[name](), rows[:3000], 250)
    assert early.set_aside.empty
    stream = feed(ob.from_bytes(early.to_bytes()), rows[3000:], 250)
    batch = MODELS[name]().update(rows)
    assert stream.set_aside.index.tolist() == batch.set_aside.index.tolist() == [WILD]
    assert stream.n_rows == len(rows)
    ours, theirs = slope(stream), slope(batch)
    assert abs(ours["mean"] - theirs["mean"]) < 0.2 * theirs["sd"]
    assert ours["sd"] == pytest.approx(theirs["sd"], rel=0.1)


@pytest.mark.parametrize("size", [1, 7])
def test_it_is_named_and_its_like_wait_too(size):
    rows = table(2500, first_varied=150, n=400)
    rows.loc[390, "z"] = 2400
    with pytest.warns(ob.FitWarning) as caught:
        model = feed(MODELS["system"](), rows, size)
    assert any("row 100, where z = 2500" in str(each.message) for each in caught)
    assert model.set_aside.index.tolist() == [WILD, 390]
    clean = MODELS["system"]().update(rows.drop([WILD, 390]))
    assert abs(slope(model)["mean"] - slope(clean)["mean"]) < 0.1 * slope(clean)["sd"]


def test_it_comes_back_with_others_like_it():
    rows = table(2500, first_varied=150, n=400)
    rows.loc[390:395, "z"] = 2400
    assert feed(MODELS["system"](), rows, 7).set_aside.empty


@pytest.mark.parametrize("name", ["counts", "system"])
def test_a_merge_shows_it(name):
    rows = table(2500, first_varied=300, n=600)
    shards = [MODELS[name]().update(part) for part in (rows[:300], rows[300:])]
    assert all(each.set_aside.empty for each in shards)
    merged = ob.merge(shards)
    assert merged.set_aside.index.tolist() == [WILD]
    assert ob.merge([merged, shards[1]]).set_aside.index.tolist() == [WILD]
    assert abs(slope(merged)["mean"] - 1) < 3 * slope(merged)["sd"] < 1


def test_once_retracted_it_is_not_taken_out_again():
    rows = table(2500, first_varied=300, n=600)
    model = feed(MODELS["system"](), rows[:300], 50).retract(rows[WILD : WILD + 1])
    assert feed(model, rows[300:], 50).set_aside.empty
    assert model.n_rows == len(rows) - 1
    clean = MODELS["system"]().update(rows.drop(WILD))
    assert abs(slope(model)["mean"] - slope(clean)["mean"]) < 0.1 * slope(clean)["sd"]


def test_flags_and_honest_amounts_leave_probation():
    rows = table(0.5, first_varied=150, n=600).assign(flag=lambda rows: 1 * (rows.z > 0.5))
    model = feed(ob.NegativeBinomialRegression("y ~ z + flag"), rows, 10)
    assert model.set_aside.empty
    assert model.engine.screen.probation == ({}, ())


@pytest.mark.parametrize("name", MODELS)
def test_promise_4_a_batch_that_fails_after_disproving_it_changes_nothing(name, monkeypatch):
    rows = table(2500, first_varied=300, n=600)
    model = feed(MODELS[name](), rows[:300], 50)
    before = model.to_bytes()
    absorbed = type(model.engine).absorbed

    def interrupted(engine, state, new):
        if new[:, engine.rules().covariates[1]].any():
            raise KeyboardInterrupt
        return absorbed(engine, state, new)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(type(model.engine), "absorbed", interrupted)
        model.update(rows[300:])
    assert model.to_bytes() == before
    assert model.update(rows[300:]).set_aside.index.tolist() == [WILD]
