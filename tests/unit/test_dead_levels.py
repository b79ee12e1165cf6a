"""With a window or a half-life, memory and limits follow the levels that are live."""

import pickle

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob

Counts = ob.NegativeBinomialRegression

pytestmark = pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")

MODELS = {
    "counts": lambda f: Counts(f, half_life=100),
    "timed counts": lambda f: Counts(f, half_life=100, time="t"),
    "quantiles": lambda f: ob.QuantileRegression(f, window=300, seed=0),
    "timed quantiles": lambda f: ob.QuantileRegression(f, window=300, time="t", seed=0),
    "fading quantiles": lambda f: ob.QuantileRegression(f, half_life=40, seed=0),
    "exact": lambda f: ob.NegativeBinomialMCMC(f, window=300, seed=0),
    "system": lambda f: ob.SUR([f], errors="normal", window=300, seed=0),
}


def passing(n, each):
    """Each level has `each` rows and then never comes again. Its mean is 5, 15 or 45."""
    rng = np.random.default_rng(0)
    code = np.arange(n) // each
    rows = pd.DataFrame({"g": [f"v{c:05}" for c in code], "x": rng.random(n), "t": np.arange(n)})
    return rows.assign(mean=5 * 3 ** (code % 3), y=lambda d: rng.poisson(d["mean"]))


def feed(model, rows, size):
    for start in range(0, len(rows), size):
        model.update(rows[start : start + size])
    return model


def n_levels(model):
    return sum(map(len, model.engine.encoder.levels.values()))


def assert_forecasts(model, rows):
    np.testing.assert_allclose(np.ravel(model.predict(rows)), rows["mean"], rtol=0.35)


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x + (1 | g)"])
@pytest.mark.parametrize("name", MODELS)
def test_levels_that_are_long_gone_are_dropped(name, formula):
    rows = passing(12_000, 100)
    model = feed(MODELS[name](formula), rows[:6000], 500)
    size = len(model.to_bytes())
    model = feed(ob.from_bytes(model.to_bytes()), rows[6000:], 500)
    assert len(model.to_bytes()) < 1.3 * size and n_levels(model) < 30 and model.n_rows == 12_000
    assert_forecasts(model, rows[-200::50])
    assert_forecasts(ob.from_bytes(model.to_bytes()), rows[-200::50])


@pytest.mark.parametrize("name", ["counts", "quantiles", "system"])
def test_one_batch_may_pass_through_more_levels_than_the_limit(name):
    rows = passing(21_000, 20)
    model = MODELS[name]("y ~ x:g + g").update(rows)
    assert n_levels(model) < 120 and model.n_rows == 21_000
    assert_forecasts(model, rows[-40::10])


@pytest.mark.parametrize("new", [
    lambda: Counts("y ~ x * g", half_life=1e6, approximation="polya-gamma"),
    lambda: ob.QuantileRegression("y ~ g", half_life=1e6, max_rows=100_000),
])  # fmt: skip
def test_promise_4_too_many_live_levels_are_refused_and_nothing_is_learned(new):
    rows = passing(4000, 2)
    model = new().update(rows[:20])
    before = model.to_bytes()
    with pytest.raises(ob.DataError, match=r"levels|columns"):
        model.update(rows[20:])
    assert model.to_bytes() == before


@pytest.mark.parametrize("name", ["counts", "quantiles", "exact", "system"])
@pytest.mark.parametrize("formula", ["y ~ g", "y ~ (1 | g)"])
def test_forecasts_between_row_dicts_follow_the_new_codes(name, formula):
    rows = passing(2400, 100)
    model = MODELS[name](formula).update(rows[:300])
    for row in rows[300:].to_dict("records"):
        model.update(row)
        if row["t"] % 100 == 99:
            assert np.ravel(model.predict(row))[0] == pytest.approx(row["mean"], rel=0.35)
    assert n_levels(model) < rows.g.nunique()


@pytest.mark.parametrize("name", ["counts", "quantiles"])
def test_a_dead_reference_gives_way_unless_it_is_held(name):
    rows = passing(3000, 150)
    model = MODELS[name]("y ~ g").update(rows[:300])
    model.summary()
    feed(model, rows[300:], 100)
    with pytest.warns(ob.FitWarning, match="reference level of 'g' changed from 'v00000'"):
        model.summary()
    held = feed(MODELS[name]("y ~ C(g, ref='v00000')"), rows, 100)
    assert held.engine.posterior().bases[0].references == {"g": "v00000"}
    assert n_levels(held) == n_levels(model) + 1


def test_dropping_groups_leaves_the_fit_of_the_live_ones():
    rows = passing(20_000, 10).assign(f=lambda d: "f" + (d.t // 2000).astype(str))
    dropped = feed(Counts("y ~ x + f + (1 | g)", half_life=500), rows, 500)
    kept = Counts(dropped.formula, half_life=500)
    kept.engine.remembers = 0
    ours, theirs = (m.linear_predictor(rows[-2000::10]) for m in (dropped, feed(kept, rows, 500)))
    assert n_levels(dropped) < n_levels(kept) / 2
    assert (abs(ours["mean"] - theirs["mean"]) / theirs["sd"]).max() < 0.1
    np.testing.assert_allclose(ours["sd"], theirs["sd"], rtol=0.03)


@pytest.mark.parametrize(
    "formula", ["y ~ drift(by=g)", "y ~ g + drift()", "y ~ x + (1 | g) + drift(half_life=50)"]
)
def test_drifts_drop_their_dead_groups_too(formula):
    rows = passing(16_000, 200)
    model, kept = (Counts(formula, half_life=200) for _ in range(2))
    kept.engine.remembers = 0
    model = feed(ob.from_bytes(feed(model, rows[:9000], 1000).to_bytes()), rows[9000:], 1000)
    ours, theirs = (m.linear_predictor(rows[-1500::50]) for m in (model, feed(kept, rows, 1000)))
    assert n_levels(model) < n_levels(kept) / 2
    assert (abs(ours["mean"] - theirs["mean"]) / theirs["sd"]).max() < 0.5
    assert_forecasts(ob.from_bytes(model.to_bytes()), rows[-200::50])


def test_drifts_of_groups_with_few_rows_are_dropped():
    model = feed(Counts("y ~ x + drift(by=g)", half_life=100), passing(24_000, 20), 1000)
    assert n_levels(model) < 400


def test_the_other_parts_of_a_law_drop_their_levels_beside_a_drift():
    """They may have 100 columns, and there are 150 levels in all."""
    rows = passing(9000, 60)
    rows.loc[::5, "y"] = 0
    model = feed(Counts("y ~ x + drift()", hurdle="~ g", half_life=100), rows, 500)
    latest = rows[-1500:]
    ours = ob.from_bytes(model.to_bytes()).predict(latest[-200::20])
    np.testing.assert_allclose(ours, model.blank().update(latest).predict(latest[-200::20]), 0.1)


def test_a_level_that_returns_is_learned_again_and_old_posteriors_keep_their_levels():
    rows = passing(4000, 100)
    model = MODELS["counts"]("y ~ g").update(rows[:300])
    early = model.posterior()
    feed(model, rows[300:], 100).update(rows[:100].assign(y=lambda d: 10 * d.y))
    assert model.predict(rows[:1])[0] == pytest.approx(50, rel=0.2)
    assert_forecasts(early, rows[:300:100])


def test_a_checkpoint_knows_its_rows_however_levels_were_dropped(tmp_path):
    rows = passing(2000, 50)
    rows.loc[1500:1600, "g"] = "v00000"
    first = feed(MODELS["quantiles"]("y ~ g"), rows, 70)
    first.sample(checkpoint=tmp_path / "run")
    again = MODELS["quantiles"]("y ~ g").update(rows)
    again.sample(checkpoint=tmp_path / "run")
    np.testing.assert_array_equal(again.predict(rows[-99:]), first.predict(rows[-99:]))
    other = MODELS["quantiles"]("y ~ g").update(rows.replace({"g": {"v00001": "other"}}))
    with pytest.raises(ob.CheckpointError, match="other data"):
        other.sample(checkpoint=tmp_path / "run")


def test_river_learns_through_ever_new_groups():
    from onlinebayes.adapters.river import NegativeBinomialRegressor

    model = NegativeBinomialRegressor("x + (1 | g)", half_life=100)
    rows = passing(6000, 30)
    for x, y in zip(rows[["x", "g"]].to_dict("records"), rows.y.tolist(), strict=True):
        model.predict_one(x)
        model.learn_one(x, y)
    model = pickle.loads(pickle.dumps(model))
    assert n_levels(model.model) < 70
    assert model.predict_one(x) == pytest.approx(rows["mean"].iloc[-1], rel=0.35)


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x + (1 | g)"])
@pytest.mark.parametrize("name", ["counts", "timed counts"])
def test_merge_and_dask_drop_them_too(name, formula):
    dd = pytest.importorskip("dask.dataframe")
    from onlinebayes.adapters.dask import update

    rows = passing(12_000, 100)
    parts = [MODELS[name](formula).update(rows[at : at + 1500]) for at in range(0, 12_000, 1500)]
    table = dd.from_pandas(rows, npartitions=4)
    for model in ob.merge(parts), update(MODELS[name](formula), table, scheduler="sync"):
        model = ob.from_bytes(model.to_bytes())
        assert n_levels(model) < 30 and model.n_rows == 12_000
        assert_forecasts(model, rows[-200::50])
