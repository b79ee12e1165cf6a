"""A young stream puts off its refits, and no caller can tell but by the time that it takes."""

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.engines.streaming import stream

FORMULAS = ["y ~ x + f", "y ~ s(x) + f + (1 | g)", "y ~ x + (1 + x | g) + (1 + x | f)"]
pytestmark = pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")


def table(n=600):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.random(n), "g": rng.integers(20, size=n)})
    rows["f"] = rng.choice(list("abcd"), n, p=[0.5, 0.3, 0.19, 0.01])
    return rows.assign(y=rng.poisson(rng.gamma(4, np.exp(rows.x + np.cos(rows.g) / 2) / 4)))


def cut(rows, sizes=(12, 7, 30, 1, 12)):
    ends = np.cumsum(np.resize(sizes, len(rows)))
    return [rows[a:b] for a, b in zip([0, *ends], ends, strict=False) if a < len(rows)]


def fed(formula, batches, between=lambda model, batch: model):
    model = ob.NegativeBinomialRegression(formula, seed=0)
    for batch in batches:
        model = between(model.update(batch), batch)
    return model


def forecasting(model, batch):
    model.predict(batch[:1].to_dict("records")[0])
    return model


def reloading(model, batch):
    return ob.from_bytes(model.to_bytes())


@pytest.mark.parametrize("formula", FORMULAS)
def test_promise_5_reading_and_saving_change_no_bit(formula):
    batches = cut(table(300))
    ordered = pd.CategoricalDtype(list("cabd"))
    batches[-3:] = [each.astype({"f": ordered}) for each in batches[-3:]]
    unread = fed(formula, batches).to_bytes()
    assert fed(formula, batches, forecasting).to_bytes() == unread
    assert fed(formula, batches, reloading).to_bytes() == unread


def test_batches_that_nothing_reads_cost_few_refits(monkeypatch):
    refits = []
    refit = stream.refit
    monkeypatch.setattr(stream, "refit", lambda *given: refits.append(1) or refit(*given))
    rows = table(2000)
    streamed = fed(FORMULAS[1], cut(rows, [20])).summary()
    assert len(refits) <= 3
    whole = fed(FORMULAS[1], [rows]).summary()
    assert (abs(streamed["mean"] - whole["mean"]) < 0.02 * whole["sd"]).all()


@pytest.mark.parametrize("wild", [{"x": 500.0}, {"x": 15.0}, {"y": 5000}])
def test_promise_11_a_wild_row_is_set_aside_at_once(wild):
    rows = table()
    rows.loc[len(rows) - 3, list(wild)] = list(wild.values())
    model = fed(FORMULAS[0], cut(rows[:-20], [20]))
    with pytest.warns(ob.FitWarning, match="aside"):
        model.update(rows[-20:])
    assert model.set_aside.index.tolist() == [len(rows) - 3]


def test_promise_4_a_refused_batch_leaves_the_backlog_as_it_was():
    batches = cut(table(), [20])
    formula = "y ~ x + f:C(g)"
    model = fed(formula, batches)
    with pytest.raises(ob.DataError, match="negative"):
        model.update(batches[0].assign(f="new", y=-1))
    many = table(2000).assign(f=[f"f{j}" for j in range(2000)], g=np.arange(2000))
    with pytest.raises(ob.DataError, match="may have"):
        model.update(many)
    assert model.to_bytes() == fed(formula, batches).to_bytes()
