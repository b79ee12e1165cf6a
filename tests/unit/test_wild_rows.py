"""A response within its column's range waits, if it is impossible for its own covariates."""

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from tests.reference.hourly import Counts, changed, feed

pytestmark = pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")


def two_scales(n, seed=0):
    """Level "big" has responses far above the others'."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": rng.random(n), "g": rng.choice(["a", "b", "big"], n)})
    is_big = rows.g == "big"
    rows["y"] = rng.poisson(rng.gamma(8, np.exp(1 + rows.x + 7 * is_big) / 8))
    rows["w"] = 3 * rows.x + 5000 * is_big + rng.normal(size=n)
    rows["v"] = rng.normal(size=n)
    return rows


def sur(errors, terms="x + g", **more):
    return ob.SUR(["v ~ x", f"w ~ {terms}"], errors=errors, seed=0, **more)


MODELS = {
    "counts": ("y", lambda: Counts("y ~ x + g")),
    "poisson": ("y", lambda: Counts("y ~ s(x) + (1 | g)", kappa=np.inf)),
    "hurdle": ("y", lambda: Counts("y ~ x + g", hurdle="~ 1")),
    "exact": ("y", lambda: ob.NegativeBinomialMCMC("y ~ x + (1 | g)", seed=0)),
    "quantile": ("w", lambda: ob.QuantileRegression("w ~ x + (1 | g)", seed=0)),
    "normal": ("w", lambda: sur("normal")),
    "smooth normal": ("w", lambda: sur("normal", "s(x) + g")),
    "window": ("w", lambda: sur("normal", window=500)),
    "student-t": ("w", lambda: sur("student-t")),
    "mixture": ("w", lambda: sur("dp-mixture")),
}


@pytest.mark.parametrize(("nth", "size"), [(0, 1), (1, 7), (150, 1), (150, 25), (150, 600)])
@pytest.mark.parametrize("name", MODELS)
def test_it_waits_and_is_named(name, nth, size):
    column, build = MODELS[name]
    rows = two_scales(600)
    place = rows.index[rows.g == "b"][nth]
    with pytest.warns(ob.FitWarning, match=f"row {place}, where {column} = 4000") as caught:
        model = feed(build(), changed(rows, place, column, 4000), size)
    model = ob.from_bytes(model.to_bytes()).update(two_scales(100, 1))
    assert model.set_aside.index.tolist() == [place] and model.n_rows == 700
    assert sum("Set aside" in str(each.message) for each in caught) == 1


@pytest.mark.parametrize("size", [1, 40])
@pytest.mark.parametrize("name", ["counts", "exact", "normal", "mixture"])
def test_five_alike_are_believed(name, size):
    column, build = MODELS[name]
    rows = two_scales(600)
    places = rows.index[rows.g == "b"][100:200:22]
    rows = changed(rows, places, column, 4000)
    model = feed(build(), rows[: places[-1]], size)
    assert model.set_aside.index.tolist() == places[:-1].tolist()
    assert feed(model, rows[places[-1] :], size).set_aside.empty and model.n_rows == 600


@pytest.mark.parametrize("size", [1, 5000])
@pytest.mark.parametrize("factor", [0, 3])
@pytest.mark.parametrize("kappa", [None, np.inf])
def test_a_huge_count_that_is_known_closely_may_be_too_low_or_thrice_too_high(kappa, factor, size):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.random(5000)})
    rows["y"] = rng.poisson(np.exp(9 + 4 * rows.x))
    rows.loc[4000, "y"] *= factor
    assert feed(Counts("y ~ x", kappa=kappa), rows, size).set_aside.index.tolist() == [4000]


@pytest.mark.parametrize("size", [1, 25])
def test_a_drift_judges_by_its_own_forecast(size):
    rows = two_scales(600)
    place = rows.index[rows.g == "b"][150]
    model = feed(Counts("y ~ x + g + drift()"), changed(rows, place, "y", 4000), size)
    assert model.set_aside.index.tolist() == [place]


def spoiled(seed, n=700):
    """With a few errors of any size, tails of any weight, and a level that comes late."""
    rng = np.random.default_rng(seed)
    rows = two_scales(n, seed)
    rows["w"] += rng.standard_t(rng.choice([3, 30]), n)
    rows.loc[n - 20 :: 3, ["g", "w"]] = "late", 900.0
    rows.loc[rows.g == "late", "w"] += rng.normal(size=7)
    places = rng.choice([n - 20, *rng.integers(n, size=6)], rng.integers(1, 6), replace=False)
    rows.loc[places, "w"] += np.exp(rng.uniform(np.log(20), np.log(4000), len(places)))
    return rows


@pytest.mark.parametrize(
    "seed", [*range(12), 29, 98, 342]
)  # in the last three, one error hides another
def test_promise_1_normal_sur_ends_with_the_same_rows_in_any_order(seed):
    rows = spoiled(seed)
    batch = sur("normal").update(rows)
    order = rows.sample(frac=1, random_state=seed) if seed % 3 else rows
    stream = feed(sur("normal"), order, [1, 9][seed % 2])
    assert sorted(stream.set_aside.x) == sorted(batch.set_aside.x)
    ours, theirs = (each.engine.present()[1].stack.count for each in (stream, batch))
    assert ours == pytest.approx(theirs) and stream.n_rows == len(rows)


@pytest.mark.parametrize("name", ["NegativeBinomialRegressor", "QuantileRegressor", "SURRegressor"])
def test_river(name):
    estimator = getattr(pytest.importorskip("onlinebayes.adapters.river"), name)(seed=0)
    column = "y" if name == "NegativeBinomialRegressor" else "w"
    rows = two_scales(400)
    place = rows.index[rows.g == "b"][100]
    for row in changed(rows, place, column, 4000).to_dict("records"):
        target = {"w": row["w"]} if name == "SURRegressor" else row[column]
        estimator.learn_one({"x": row["x"], "g": row["g"]}, target)
    assert estimator.model.set_aside.index.tolist() == [place]


HEAVY = {
    "t(2)": lambda rng, n: rng.standard_t(2, n),
    "t(3)": lambda rng, n: rng.standard_t(3, n),
    "lognormal": lambda rng, n: rng.lognormal(0, 1, n),
}


@pytest.mark.filterwarnings("error:Set aside")
@pytest.mark.parametrize("law", HEAVY)
@pytest.mark.parametrize("name", MODELS)
def test_honest_heavy_tails_are_learned(name, law):
    rng = np.random.default_rng(1)
    rows = two_scales(3000)
    errors = HEAVY[law](rng, len(rows))
    rows["w"] += errors * np.where(rows.g == "big", 30, 1)
    rows["y"] = rng.poisson(rows.y * np.abs(errors))
    assert feed(feed(MODELS[name][1](), rows[:300], 1), rows[300:], 300).set_aside.empty


IN_PARTS = {
    **{name: MODELS[name] for name in ("counts", "normal")},
    "bounded": ("w", lambda: ob.QuantileRegression("w ~ x + g", max_rows=2000, seed=0)),
}


def on_dask(build, rows, place):
    dask = pytest.importorskip("onlinebayes.adapters.dask")
    table = dask.dd.from_pandas(rows[100:], npartitions=4)
    return dask.update(build().update(rows[:100]), table, scheduler="sync")


def by_merging(build, rows, place):
    """The shard that has the row is too small to judge it."""
    parts = rows[: place - 3], rows[place - 3 : place + 5], rows[place + 5 :]
    return ob.merge([build().update(each) for each in parts])


@pytest.mark.parametrize(("learn", "n_alike"), [(on_dask, 1), (on_dask, 6), (by_merging, 1)])
@pytest.mark.parametrize("name", IN_PARTS)
def test_promise_1_parts_set_aside_what_one_batch_does(name, learn, n_alike):
    column, build = IN_PARTS[name]
    rows = two_scales(6000)
    places = rows.index[rows.g == "b"][1000::150][:n_alike]
    rows = changed(rows, places, column, 4000)
    model = ob.from_bytes(learn(build, rows, places[0]).to_bytes())
    batch = build().update(rows)
    assert model.set_aside.index.tolist() == ([places[0]] if n_alike == 1 else [])
    assert model.set_aside.equals(batch.set_aside) and model.n_rows == 6000
    if name != "bounded":
        ours, theirs = model.summary(), batch.summary()
        assert (abs(ours["mean"] - theirs["mean"]) < 0.2 * theirs["sd"]).all()


@pytest.mark.parametrize("name", ["counts", "poisson"])
def test_a_levels_first_count_is_taken_out_of_the_sums_once_others_show_it_to_be_wild(name):
    _, build = MODELS[name]
    rows = two_scales(9000)
    rows.loc[(rows.index < 7000) & (rows.g == "b"), "g"] = "a"
    place = rows.index[rows.g == "b"][0]
    rows.loc[place + 1 : 7500, "g"] = rows.g.replace("b", "a")
    model = ob.from_bytes(feed(build(), changed(rows, place, "y", 4000), 250).to_bytes())
    assert model.set_aside.y.tolist() == [4000] and model.n_rows == 9000
    at = {"x": [0.5], "g": ["b"]}
    ours, theirs = (each.linear_predictor(at) for each in (model, build().update(rows.drop(place))))
    assert abs(ours["mean"] - theirs["mean"]).item() < 0.2 * theirs["sd"].item()
