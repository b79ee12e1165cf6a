"""Laws with several predictors on long streams: dead levels, corrections and level shifts."""

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.engines.streaming.parts import thinning
from tests.reference.compound_counts import OPTIONS, gap, table

Model = ob.NegativeBinomialRegression


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(thinning, "_LEAST_ROWS", 1024)


def streamed(formula, rows, size=1000, **options):
    model = Model(formula, **options)
    for start in range(0, len(rows), size):
        model.update(rows[start : start + size])
    return model


def whole(formula, rows, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(thinning, "_LEAST_ROWS", len(rows))
        return Model(formula, **options).update(rows)


@pytest.mark.filterwarnings("ignore:.*reference")
@pytest.mark.parametrize(
    ("terms", "zeros", "rows_a_level"),
    [("(1 | g)", "(1 | g)", 50), ("b", "(1 | g)", 50), ("C(g)", "b", 1000), ("b", "C(g)", 1000)],
)
def test_dead_levels_go_and_the_live_ones_are_forecast_as_before(terms, zeros, rows_a_level):
    rows = table(OPTIONS["inflated"], 24_000).assign(g=lambda each: each.index // rows_a_level)
    formula = f"y ~ a + {terms}"
    model = streamed(formula, rows, zero_inflation=f"~ a + {zeros}", half_life=700)
    model = ob.from_bytes(model.to_bytes())
    (levels,) = model.engine.encoder.levels.values()
    assert model.engine.state.memory.frozen is not None
    assert len(levels) < 0.7 * rows.g.nunique()
    recent = rows[rows.g.isin(levels.labels)].assign(w=lambda r: 2 ** ((r.index - 23_999) / 700))
    batch = whole(formula, recent, zero_inflation=f"~ a + {zeros}", weights="w")
    for part in "mean", "zero":
        ours, theirs = (each.linear_predictor(rows[-500:], part=part) for each in (model, batch))
        assert (abs(ours["mean"] - theirs["mean"]) < 0.2 * theirs["sd"]).all()


@pytest.mark.parametrize("name", OPTIONS)
def test_wrong_frozen_rows_are_taken_back(name):
    options = OPTIONS[name]
    rows = table(options, 12_000)
    wrong = rows.index[:600]
    rows.loc[wrong, "y"] = np.where(rows.a[wrong] > 0, 2 * rows.y[wrong] + 1, 0)
    model = streamed("y ~ a + b", rows, **options)
    batch = whole("y ~ a + b", rows.drop(wrong), **options)
    assert gap(model, batch) > 2
    model = ob.from_bytes(model.retract(rows.loc[wrong]).to_bytes())
    assert model.n_rows == 11_400
    assert gap(model, batch) < 0.5


def test_a_whole_group_is_taken_back_once():
    formula, options = "y ~ a + b + (1 | g)", {"hurdle": "~ a + (1 | g)"}
    rows = table(options, 10_000, groups=20, sd=0.4)
    model = streamed(formula, rows, **options).retract(rows[rows.g == 3])
    assert gap(model, whole(formula, rows[rows.g != 3], **options)) < 0.5
    with pytest.raises(ob.DataError, match="never learned"):
        model.retract(rows[rows.g == 3])
    assert model.update(rows[:10]).n_rows == (rows.g != 3).sum() + 10


def shifted(options, n, seed, factor):
    """The second half's counts, and any stocks, are multiplied by about `factor`."""
    rows = table(options, n, seed)
    later = rows.y[n // 2 :]
    risen = np.random.default_rng(seed).poisson(factor * later)
    return rows.assign(y=np.append(rows.y[: n // 2], risen))


@pytest.mark.parametrize("name", ["inflated", "hurdle", "dispersion", "linear"])
def test_after_a_level_shift_the_intervals_hold_the_batch_answer(name):
    options = OPTIONS[name]
    rows = shifted(options, 16_000, 0, 20)
    with pytest.warns(ob.FitWarning, match=r"shifted.*drift\(\)"):
        ours = ob.from_bytes(streamed("y ~ a + b", rows, 2000, **options).to_bytes()).summary()
    theirs = whole("y ~ a + b", rows, **options).summary()
    assert theirs["mean"].between(ours["lower"], ours["upper"]).mean() >= 0.8
    assert (ours["sd"] / theirs["sd"]).median() < 3


def test_groups_beside_counts_that_prove_nearly_poisson_and_huge_are_refused():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"g": np.arange(2000) % 10})
    rows["y"] = np.rint(rng.normal(1e14, 1e7, 2000)) * (rng.random(2000) < 0.8)
    with pytest.raises(ob.DataError, match="Beside a group term"):
        Model("y ~ (1 | g)", hurdle="~ 1", variance="linear").update(rows)
