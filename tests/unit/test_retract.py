"""Rows that are taken back leave the fit of a model that never saw them."""

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.engines.streaming import ledger
from onlinebayes.engines.streaming.journal import keeper
from onlinebayes.engines.streaming.journal.engine import JournalingEngine
from tests.reference.hourly import MODELS, Counts, changed, feed, hours, normal_sur

pytestmark = pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")


def reloaded(model):
    return ob.from_bytes(model.to_bytes())


def distance(model, twin, rows):
    """The largest, over the parameters and some rows' linear predictors, in posterior sds."""
    ours, theirs = (pd.concat([m.summary(), m.linear_predictor(rows)]) for m in (model, twin))
    return (abs(ours["mean"] - theirs["mean"]) / theirs["sd"]).max()


@pytest.mark.parametrize("n", [20, 300])
@pytest.mark.parametrize("name", [name for name in MODELS if name != "normal"])
def test_a_model_that_holds_its_rows_is_as_if_it_never_saw_them(name, n):
    rows = hours(n)
    model = feed(MODELS[name](), rows, 7)
    assert model.retract(rows[10:15]).retract(rows.iloc[9].to_dict(), {"undone": 6}) is model
    twin = MODELS[name]().update(rows.drop(range(9, 15)), {"undone": 6})
    twin.engine.seed, twin.engine.batches = model.engine.seed, model.engine.batches
    assert model.to_bytes() == twin.to_bytes()


@pytest.mark.parametrize("terms", ["x + g", "s(x) + (1 | g)"])
def test_normal_sur_is_exact_and_goes_on(terms):
    rows = hours(3000)
    gone = rows[1100:].sample(200, random_state=0)
    model, twin = (ob.SUR([f"y ~ {terms}", "w ~ z"], errors="normal", seed=0) for _ in range(2))
    feed(model.update(rows[:2990]), rows[2990:], 1).predict(rows[:1])
    model = reloaded(model.retract(gone)).update(hours(50, 1))
    twin.update(rows.drop(gone.index)).update(hours(50, 1))
    ours, theirs = (each.engine.present()[1].stack.sums.matrix for each in (model, twin))
    np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-7)
    assert model.n_rows == twin.n_rows == model.posterior().n_rows == 2850
    assert ob.merge([model, model]).n_rows == 5700


SPOILERS = {
    "ordinary": lambda rows: rows,
    "tripled": lambda rows: rows.assign(y=3 * rows.y),
    "zeros": lambda rows: rows.assign(y=0),
    "a level": lambda rows: rows.assign(g="mistake", y=2 * rows.y),
}


@pytest.mark.parametrize("spoil", SPOILERS)
@pytest.mark.parametrize(
    ("terms", "options", "is_run"),
    [
        ("s(x) + (1 | g)", {}, False),
        ("x + z + (1 | g)", {"kappa": np.inf}, True),
        ("half + (1 | g)", {}, False),
        ("s(x) + (1 | g)", {"time": "ts", "half_life": "1y"}, True),
    ],
)
def test_a_twentieth_of_frozen_counts(terms, options, is_run, spoil):
    rows = hours(30_000).assign(half=lambda table: (table.x > 0.5) * 1.0)
    places = rows.index[12_000:13_500] if is_run else rows.index[7::20]
    rows.loc[places] = SPOILERS[spoil](rows.loc[places])
    model = feed(Counts(f"y ~ {terms}", **options), rows, 1000).retract(rows.loc[places])
    twin = Counts(f"y ~ {terms}", **options).update(rows.drop(places))
    assert reloaded(model).n_rows == 28_500
    assert distance(model, twin, rows[:7]) < 0.5


PLACES = {
    "scattered": slice(7, None, 20),
    "a run": slice(12_000, 13_500),
    "the start": slice(1500),
}


@pytest.mark.parametrize("places", PLACES)
@pytest.mark.parametrize(
    ("terms", "options", "factor"),
    [
        ("x + g", {}, 10),
        ("s(x) + (1 | g)", {}, 1000),
        ("x + g", {"kappa": np.inf}, 30),
        ("x", {"time": "ts", "half_life": "2y"}, 1000),
    ],
)
def test_a_twentieth_of_counts_that_were_grossly_wrong(terms, options, factor, places):
    rows = hours(30_000)
    places = rows.index[PLACES[places]]
    rows.loc[places, "y"] *= factor
    model = reloaded(feed(Counts(f"y ~ {terms}", **options), rows, 1000))
    model = reloaded(model.retract(rows.loc[places[:700]])).retract(rows.loc[places[700:]])
    twin = Counts(f"y ~ {terms}", **options).update(rows.drop(places))
    assert reloaded(model).n_rows == 28_500
    assert distance(model, twin, rows[:7]) < 0.5


@pytest.mark.parametrize(
    ("terms", "places", "scale", "shift", "most_cells"),
    [
        ("s(x)", "scattered", 0, -999, keeper.MOST_CELLS),
        ("x + g", "the start", 10, 0, keeper.MOST_CELLS),
        ("x", "scattered", 1, 3, 20_000),
        ("x", "a run", 1000, 0, 10_000),
    ],
)
def test_a_twentieth_of_wrong_covariates(terms, places, scale, shift, most_cells, monkeypatch):
    monkeypatch.setattr(keeper, "MOST_CELLS", most_cells)
    rows = hours(30_000)
    places = rows.index[PLACES[places]]
    rows.loc[places, "x"] = scale * rows.x[places] + shift
    model = feed(Counts(f"y ~ {terms}"), rows, 2500).retract(rows.loc[places])
    assert distance(model, model.blank().update(rows.drop(places)), rows[-7:]) < 0.5


def test_counts_that_tilt_the_fit_or_sink_it():
    rows = hours(12_000).assign(exposure=1.0, y=lambda table: 10 * table.y)
    is_wrong = (rows.x > 0.8) & (rows.z < 0.25)
    for column, options in ("y", {}), ("exposure", {"kappa": np.inf}):
        wrong = changed(rows, is_wrong, column, 1000 * rows[column])
        model = Counts("y ~ x + offset(log(exposure))", **options)
        model = feed(model, wrong, 3000).retract(wrong[is_wrong])
        assert distance(model, model.blank().update(rows[~is_wrong]), rows[:7]) < 0.5


@pytest.mark.parametrize(
    ("terms", "options", "place", "column", "scale", "shift"),
    [
        ("x + g", {"kappa": np.inf}, "level", "exposure", 1000, 0),
        ("x", {"kappa": np.inf}, "scattered", "exposure", 1000, 0),
        ("x + g", {}, "region", "y", 1000, 0),
        ("s(x)", {}, "start", "x", 1, 3),
        ("s(x)", {}, "level", "x", 0, 0),
    ],
)
def test_wrong_rows_that_the_fit_follows(terms, options, place, column, scale, shift):
    rng = np.random.default_rng(0)
    x, lots = rng.random((2, 12_000))
    rows = pd.DataFrame({"x": x, "g": np.where(lots < 0.25, "a", "b"), "exposure": 1.0})
    rows["y"] = rng.poisson(np.exp(2 * x - 1))
    is_wrong = {
        "level": lots < 0.05,
        "scattered": lots < 0.005,
        "region": (x > 0.8) & (rng.random(len(x)) < 0.25),
        "start": rows.index < 600,
    }[place]
    rows.loc[is_wrong, column] = scale * rows[column][is_wrong] + shift
    model = Counts(f"y ~ {terms} + offset(log(exposure))", **options)
    model = feed(model, rows, 3000).retract(rows[is_wrong])
    assert distance(model, model.blank().update(rows[~is_wrong]), rows[-7:]) < 0.1


@pytest.mark.parametrize("draw", ["lognormal", "standard_exponential", "sorted"])
def test_honest_covariates_bring_no_journal(draw):
    rng = np.random.default_rng(0)
    x = np.sort(rng.normal(size=12_000)) if draw == "sorted" else getattr(rng, draw)(size=12_000)
    rows = pd.DataFrame({"x": x, "y": rng.poisson(rng.gamma(2, np.exp(2 + x / 10) / 2))})
    assert feed(Counts("y ~ x"), rows, 3000).engine.state.journal is None


@pytest.mark.parametrize("options", [{}, {"variance": "linear"}])
@pytest.mark.parametrize(("column", "scale"), [("y", 1000), ("x", 10), ("x", 1e4)])
def test_promise_4_a_retraction_that_would_end_far_off_is_refused(
    options, column, scale, monkeypatch
):
    monkeypatch.setattr(JournalingEngine, "may_journal", False)
    rows = hours(24_000)
    rows.loc[7::20, column] *= scale
    model = Counts("y ~ x", **options).update(rows)
    before = model.to_bytes()
    with pytest.raises(ob.DataError, match="cannot be retracted"):
        model.retract(rows[7::20])
    assert model.to_bytes() == before


@pytest.mark.parametrize(
    ("terms", "options", "size", "places"),
    [
        ("x + g", {"half_life": 1000}, 8000, slice(7600, None)),
        ("x + (1 | h)", {"half_life": 200}, 700, slice(7, None, 20)),
        ("x", {"half_life": 4000, "variance": "linear"}, 3000, slice(7, None, 20)),
    ],
)
def test_a_half_life_that_counts_rows(terms, options, size, places):
    """The second has dropped old groups, and forgotten the oldest rows."""
    rows = hours(8000).assign(h=lambda table: table.index // 100)
    places = rows.index[places]
    rows.loc[places, "y"] *= 3
    model = reloaded(feed(Counts(f"y ~ {terms}", **options), rows, size))
    model = reloaded(model.retract(rows.loc[places[::2]])).retract(rows.loc[places[1::2]])
    ours, theirs = (
        each.linear_predictor(rows[7590:7600])
        for each in (model, model.blank().update(rows.drop(places)))
    )
    assert reloaded(model).n_rows == 7600
    assert (abs(ours["mean"] - theirs["mean"]) < 0.2 * theirs["sd"]).all()
    np.testing.assert_allclose(ours["sd"], theirs["sd"], rtol=0.05)


def test_a_row_of_unknown_age_is_refused(monkeypatch):
    monkeypatch.setattr(ledger, "_MOST_ROWS", 1000)
    rows = hours(4000)
    model = Counts("y ~ x", half_life=1000).update(rows)
    with pytest.raises(ob.DataError, match="age of only its latest 1,000"):
        model.retract(rows[2999:3001])
    assert model.retract(rows[3000:3001]).n_rows == 3999


def test_promise_8_the_rows_kept_for_a_retraction_are_bounded_and_only_where_needed(monkeypatch):
    monkeypatch.setattr(keeper, "MOST_CELLS", 40_000)
    rows = hours(60_000)
    assert feed(Counts("y ~ x"), rows, 2000).engine.state.journal is None
    rows.loc[7::20, "y"] *= 100
    model = feed(Counts("y ~ x"), rows, 2000)
    assert model.engine.state.journal.n_cells <= 40_000
    twin = Counts("y ~ x").update(rows.drop(rows.index[7::20]))
    assert distance(model.retract(rows[7::20]), twin, rows[:7]) < 0.5
    assert model.engine.state.journal is None


LAWS = {"plain": {}, "linear": {"variance": "linear"}}


def in_shards(new, rows, monkeypatch):
    return ob.merge([feed(new("x + g"), rows[i : i + 10_000], 2500) for i in (0, 10_000, 20_000)])


def as_a_shard_of_their_own(new, rows, monkeypatch):
    return ob.merge([new("x + g").update(part) for _, part in rows.groupby("wrong")])


def in_partitions(new, rows, monkeypatch):
    dask = pytest.importorskip("onlinebayes.adapters.dask")
    return dask.update(new("x + g"), dask.dd.from_pandas(rows, npartitions=3), scheduler="sync")


def before_a_new_column(new, rows, monkeypatch):
    rows.loc[:25_000, "w"] = 0.0
    model = feed(new("x + g"), rows[:25_000], 2500)
    model.engine.update(rows[25_000:], formulas=["y ~ x + g + w"])
    return model


def before_a_new_slope(new, rows, monkeypatch):
    rows.loc[(rows.index < 25_000) & (rows.g == "c"), "g"] = "a"
    rows["h"] = rows.index % 7
    return feed(new("x + (1 + g | h)"), rows, 2500)


def while_groups_die(new, rows, monkeypatch):
    rows["h"] = rows.index // 200
    model = feed(new("x + (1 | h)", time="ts", half_life="1200h"), rows, 2500)
    assert len(model.group_effects()) < 140
    return model


def before_many_levels(new, rows, monkeypatch):
    for name, count in ("h", 397), ("j", 401):
        rows[name] = rows.index % np.where(rows.index < 25_000, 3, count)
    model = feed(new("x + (1 | h) + (1 | j)"), rows, 2500)
    assert model.engine.state.held.is_sparse
    return model


def with_a_full_journal(new, rows, monkeypatch):
    monkeypatch.setattr(keeper, "MOST_CELLS", 4000)
    model = feed(new("x + g"), rows, 2500)
    assert len(model.engine.state.journal.memories) == 2
    return model


@pytest.mark.parametrize(
    ("learn", "places", "law"),
    [
        (in_shards, "a run", "plain"),
        (in_shards, "scattered", "linear"),
        (as_a_shard_of_their_own, "a run", "plain"),
        (in_partitions, "scattered", "plain"),
        (before_a_new_column, "a run", "linear"),
        (before_a_new_slope, "a run", "plain"),
        (before_a_new_slope, "a run", "linear"),
        (while_groups_die, "scattered", "plain"),
        (before_many_levels, "scattered", "plain"),
        (with_a_full_journal, "scattered", "plain"),
        (with_a_full_journal, "a run", "linear"),
    ],
)
def test_gross_counts_are_retracted_however_they_were_learned(learn, places, law, monkeypatch):
    rows = hours(30_000).assign(wrong=False)
    places = rows.index[PLACES[places]]
    rows.loc[places, "y"] *= 100
    rows.loc[places, "wrong"] = True
    model = learn(
        lambda terms, **more: Counts(f"y ~ {terms}", **LAWS[law], **more), rows, monkeypatch
    )
    model = reloaded(reloaded(model).retract(rows.loc[places[:700]])).retract(
        rows.loc[places[700:]]
    )
    assert reloaded(model).n_rows == 28_500
    assert distance(model, model.blank().update(rows.drop(places)), rows[-7:]) < 0.5


def test_rows_that_were_summed_before_the_terms_grew_large(monkeypatch):
    """One memory gives them back as a dense model does. Of two, either may have them."""
    monkeypatch.setattr(JournalingEngine, "may_journal", False)
    rows = hours(12_000)
    for name, count in ("h", 397), ("j", 401):
        rows[name] = rows.index % np.where(rows.index < 10_000, 3, count)
    rows.loc[7::20, "y"] *= 10
    blank = Counts("y ~ x + (1 | h) + (1 | j)").blank
    model = reloaded(feed(blank(), rows, 10_000).retract(rows[7::20]))
    assert distance(model, blank().update(rows.drop(rows.index[7::20])), rows[-7:]) < 0.5
    merged = ob.merge([blank().update(rows[i : i + 5000]) for i in (0, 5000, 10_000)])
    with pytest.raises(ob.DataError, match="cannot be retracted"):
        merged.retract(rows[7::20])
    assert merged.retract(rows[8::20]).n_rows == 11_400


@pytest.mark.parametrize("places", ["scattered", "the start"])
def test_false_zeros_that_were_nearly_all_the_zeros(places):
    rows = hours(30_000).assign(y=lambda table: table.y + (table.index % 100 > 0))
    places = rows.index[PLACES[places]]
    rows.loc[places, "y"] = 0
    model = feed(Counts("y ~ x", hurdle="~ z"), rows, 2500).retract(rows.loc[places])
    assert distance(model, model.blank().update(rows.drop(places)), rows[:7]) < 0.5


def merged_from_three(model, rows):
    return ob.merge([feed(model.blank(), rows[i::3], 10_000) for i in range(3)])


@pytest.mark.parametrize(
    ("options", "kappa", "merges"),
    [
        ({}, 1e6, False),
        ({"kappa": "~ z"}, 50, False),
        ({"hurdle": "~ x"}, 3, True),
        ({"zero_inflation": "~ z"}, 20, False),
    ],
)
def test_false_zeros_among_more_rows_than_a_journal_holds(options, kappa, merges, monkeypatch):
    monkeypatch.setattr(keeper, "MOST_CELLS", 60_000)
    rng = np.random.default_rng(0)
    x, z, lots = rng.random((3, 90_000))
    y = rng.poisson(rng.gamma(kappa, np.exp(2.5 + x) / kappa))
    rows = pd.DataFrame({"x": x, "z": z, "y": y * (lots > 0.01 * ("zero_inflation" in options))})
    rows.loc[7::20, "y"] = 0
    model = Counts("y ~ x + z", **options)
    model = reloaded(merged_from_three(model, rows) if merges else feed(model, rows, 10_000))
    model = reloaded(model.retract(rows[7::40])).retract(rows[27::40])
    assert distance(model, model.blank().update(rows.drop(rows.index[7::20])), rows[:7]) < 0.5


def test_a_kappa_that_leaves_its_nodes_far_behind_keeps_the_frozen_sites(monkeypatch):
    """With no journal. Under this seed, the fit swings between two centres of the nodes."""
    monkeypatch.setattr(keeper.Keeper, "is_pulled", lambda *_: False)
    rng = np.random.default_rng(38)
    x = rng.random(200_000)
    rows = pd.DataFrame({"x": x, "y": rng.poisson(np.exp(2 + 1.5 * x))})
    rows.loc[7::20, "y"] = 0
    model = feed(Counts("y ~ x"), rows, 20_000).retract(rows[7::20])
    assert distance(model, model.blank().update(rows.drop(rows.index[7::20])), rows[:7]) < 0.5


@pytest.mark.parametrize(
    ("terms", "law"),
    [("x + (1 + x | h)", "plain"), ("x * C(h)", "plain"), ("x + (1 | h)", "linear")],
)
def test_a_whole_level_that_was_in_the_wrong_units(terms, law):
    rows = hours(30_000).assign(h=lambda table: table.index % 20)
    is_wrong = rows.h == 7
    rows.loc[is_wrong, "y"] *= 1000
    model = feed(Counts(f"y ~ {terms}", **LAWS[law]), rows, 2500).retract(rows[is_wrong])
    assert distance(reloaded(model), model.blank().update(rows[~is_wrong]), rows[:7]) < 0.5


@pytest.mark.parametrize(
    ("screen", "column", "value"), [(True, "y", 999_999), (True, "x", -999.0), (False, "x", -999.0)]
)
def test_a_wild_row_is_taken_back(screen, column, value):
    rows = changed(hours(12_000), 3000, column, value)
    model = feed(Counts("y ~ x + g", screen=screen), rows, 500).retract(rows[3000:3001])
    assert model.set_aside.empty and model.n_rows == 11_999
    assert distance(model, Counts("y ~ x + g").update(rows.drop(3000)), rows[:9]) < 0.5


@pytest.mark.parametrize("spoil", ["ordinary", "tripled"])
def test_a_quantile_model_that_has_let_rows_go(spoil):
    rows = hours(20_000).assign(y=lambda table: table.w + table.x)
    rows[7::20] = SPOILERS[spoil](rows[7::20])
    model = feed(MODELS["quantile"](max_rows=4000), rows, 2000).retract(rows[7::20])
    twin = MODELS["quantile"]().update(rows.drop(rows.index[7::20]))
    assert reloaded(model).n_rows == 19_000 and distance(model, twin, rows[:7]) < 0.5


@pytest.mark.parametrize("options", [{"half_life": "2000h", "time": "ts"}, {"half_life": 50}])
def test_a_bounded_quantile_that_forgets(options):
    rows = hours(8000).assign(y=lambda table: table.w + table.x)
    rows.loc[7::20, "y"] += 2
    model = feed(MODELS["quantile"](max_rows=2000, **options), rows, 2000).retract(rows[7::20])
    twin = MODELS["quantile"](max_rows=8000, **options).update(rows.drop(rows.index[7::20]))
    assert reloaded(model).n_rows == 7600 and distance(model, twin, rows[:7]) < 0.5


def test_rows_that_brought_knots_of_their_own_are_not_taken_for_strangers():
    rows = hours(12_000).assign(y=lambda table: table.w + table.x)
    places = rows.index[3000::20]
    rows.loc[places, "x"] += 3
    model = feed(ob.QuantileRegression("y ~ s(x)", max_rows=2000, seed=0), rows, 2000)
    assert model.retract(rows.loc[places]).n_rows == 11_550


def in_quantile_shards(model, rows):
    return ob.merge([feed(model.blank(), part, 5000) for part in (rows[:11_000], rows[11_000:])])


def in_quantile_partitions(model, rows):
    dask = pytest.importorskip("onlinebayes.adapters.dask")
    return dask.update(model, dask.dd.from_pandas(rows, npartitions=3), scheduler="sync")


def while_forecasting(model, rows):
    for start in range(0, len(rows), 500):
        model.update(rows[start : start + 500]).predict(rows[:1])
    return model


@pytest.mark.parametrize(
    ("learn", "terms", "quantiles", "places", "shift"),
    [
        (while_forecasting, "x + z", 0.9, "scattered", 8),
        (while_forecasting, "x + z", 0.99, "scattered", 1000),
        (in_quantile_shards, "x + z + (1 | g)", 0.9, "a run", 50),
        (in_quantile_partitions, "x + z", [0.1, 0.5], "scattered", -50),
    ],
)
def test_gross_rows_that_had_pulled_a_bounded_quantile(learn, terms, quantiles, places, shift):
    rows = hours(30_000).assign(y=lambda table: table.w + table.x)
    places = rows.index[PLACES[places]]
    rows.loc[places, "y"] += shift
    model = learn(
        ob.QuantileRegression(f"y ~ {terms}", quantiles=quantiles, max_rows=3000, seed=0), rows
    )
    model = reloaded(reloaded(model).retract(rows.loc[places[:700]]))
    twin = ob.QuantileRegression(f"y ~ {terms}", quantiles=quantiles, seed=0).update(
        rows.drop(places)
    )
    assert distance(model.retract(rows.loc[places[700:]]), twin, rows[:7]) < 0.5


@pytest.mark.parametrize(("places", "shift"), [(PLACES["scattered"], 2), (slice(5000), 100)])
def test_a_bounded_quantile_that_cannot_keep_wrong_rows_apart_owns_to_its_error(places, shift):
    """They overlap the others, or are all that it has when it first lets rows go."""
    rows = hours(100_000).assign(y=lambda table: table.w + table.x)
    places = rows.index[places]
    rows.loc[places, "y"] += shift
    model = feed(
        ob.QuantileRegression("y ~ x + z", quantiles=0.9, max_rows=2000, seed=0), rows, 2500
    )
    twin = ob.QuantileRegression("y ~ x + z", quantiles=0.9, seed=0).update(rows.drop(places))
    assert distance(twin, model.retract(rows.loc[places]), rows[:7]) < 3


WITH_A_FACTOR = {
    "counts": MODELS["counts"],
    "linear": lambda: Counts("y ~ x + g", variance="linear"),
    "drift": lambda: Counts("y ~ x + g + drift()"),
    "normal": normal_sur,
    "quantile": lambda: ob.QuantileRegression("y ~ x + g", max_rows=2000, seed=0),
}


@pytest.mark.parametrize("n", [300, 9000])
@pytest.mark.parametrize("name", WITH_A_FACTOR)
def test_a_mistyped_level_goes_with_its_rows(name, n):
    """It sorts first, so it would be the reference."""
    rows = changed(changed(hours(n), [n - 50, n - 45], "g", "A typo"), n - 20, "g", "d")
    is_wrong = rows.g == "A typo"
    model = reloaded(feed(WITH_A_FACTOR[name](), rows, 3000).retract(rows[is_wrong]))
    ours, theirs = model.summary(), model.blank().update(rows[~is_wrong]).summary()
    assert ours.index.equals(theirs.index)
    assert (abs(ours["mean"] - theirs["mean"]) < 0.5 * theirs["sd"]).all()
    assert model.update(rows[is_wrong]).n_rows == n


@pytest.mark.parametrize("size", [7, 600])
@pytest.mark.parametrize("name", WITH_A_FACTOR)
def test_a_level_whose_only_row_is_set_aside_has_no_coefficient(name, size):
    rows = changed(changed(hours(600), [5, 400], "g", ["###", "d"]), 5, "x", -999.0)
    model = reloaded(feed(WITH_A_FACTOR[name](), rows, size))
    assert model.set_aside.g.tolist() == ["###"] and model.n_rows == 600
    assert model.summary().index.equals(model.blank().update(rows.drop(5)).summary().index)
    assert model.retract(rows[5:6]).set_aside.empty


@pytest.mark.parametrize(
    ("places", "value", "most"),
    [([2990], 90, 0.05), ([1900, 2990], 90, 0.2), (list(range(1900, 2000)), 0, 0.5)],
)
def test_a_drift_takes_back_recent_rows_and_refuses_old_ones(places, value, most):
    """Rows up to 2,047 were in the fit at which older ones were frozen."""
    rows = changed(hours(3000), places, "y", value)
    model = reloaded(Counts("y ~ x + drift()", time="ts").update(rows))
    with pytest.raises(ob.DataError, match="only some of the latest"):
        model.retract(rows[:1])
    model = reloaded(model.retract(rows.loc[places]))
    twin = model.blank().update(rows.drop(places))
    assert distance(model, twin, rows[-3:]) < most


@pytest.mark.parametrize("options", [{"window": 100}, {"window": "100h", "time": "ts"}])
def test_a_row_that_has_left_the_window_is_only_counted_off(options):
    rows = hours(400)
    model = reloaded(MODELS["quantile"](**options).update(rows).retract(rows.loc[[5, 350]]))
    assert model.n_rows == 398
    assert model.engine.present()[0].rows[:, 0].tolist() == rows.x[300:].drop(350).tolist()


@pytest.mark.parametrize(("name", "n"), [*((name, 100) for name in MODELS), ("counts", 9000)])
def test_promise_4_rows_that_were_never_learned_are_refused(name, n):
    rows = hours(n)
    model = MODELS[name]().update(rows)
    before = model.to_bytes()
    for batch in changed(rows[:3], 2, "x", 7.0), pd.concat([rows, rows[:1]]):
        with pytest.raises(ob.DataError, match="never learned"):
            model.retract(batch, {"undone": True})
        assert model.to_bytes() == before
    assert reloaded(model.retract(rows)).n_rows == 0 and model.update(rows).n_rows == n


def test_rows_that_rounding_would_leave_nothing_of_are_refused():
    rows = changed(hours(100), 50, "w", 1e12)
    with pytest.raises(ob.DataError, match="rounding"):
        normal_sur(screen=False).update(rows).retract(rows[50:51])


def test_a_checkpoint_from_before_is_not_resumed(tmp_path):
    rows = hours(100)
    model = normal_sur().update(rows).sample(10, checkpoint=tmp_path / "run")
    with pytest.raises(ob.CheckpointError, match="other data"):
        model.retract(rows[:5]).sample(10, checkpoint=tmp_path / "run")


@pytest.mark.parametrize("name", ["NegativeBinomialRegressor", "QuantileRegressor", "SURRegressor"])
def test_river(name):
    estimator = getattr(pytest.importorskip("onlinebayes.adapters.river"), name)(seed=0)
    twin = estimator.clone()
    for place, row in enumerate(hours(60).to_dict("records")):
        x, y = {"x": row["x"]}, {"y": row["y"]} if name == "SURRegressor" else row["y"]
        estimator.learn_one(x, y)
        if place == 59:
            estimator.retract_one(x, y)
        else:
            twin.learn_one(x, y)
    assert estimator.model.n_rows == 59
    assert estimator.predict_one(x) == pytest.approx(twin.predict_one(x), rel=0.02)
