"""A quantile model with `max_rows` or `half_life` answers as the fit of all its rows would."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import onlinebayes as ob
from onlinebayes.checkpoint.format import loads
from onlinebayes.engines.quantile import moves
from onlinebayes.engines.quantile.densities import pooled_density

pytestmark = pytest.mark.filterwarnings("ignore:The chains have not converged")
ROWS, HELD = 40_000, 5000
LINEAR = "y ~ x + z + f"


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, z, errors = rng.standard_normal((3, ROWS))
    f = rng.choice(["a", "b", "rare"], ROWS, p=[0.5, 0.495, 0.005])
    g = rng.integers(140, size=ROWS)
    y = x + (f == "b") + (1 + 0.3 * abs(z)) * errors
    return pd.DataFrame({"x": x, "z": z, "f": f, "g": g, "y": y, "w": rng.uniform(0, 2, ROWS)})


def model_of(formula=LINEAR, **options):
    return ob.QuantileRegression(formula, **{"quantiles": [0.5, 0.9], "seed": 0} | options)


@pytest.fixture(scope="module")
def batch(table):
    return model_of().update(table)


def streamed(model, table, step=4000):
    for start in range(0, len(table), step):
        model.update(table[start : start + step])
        assert model.engine.state.stream.rows.held <= HELD
    return model


def assert_agree(model, batch, gap=0.15, ratio=1.2):
    ours, theirs = model.sample(1000).summary(), batch.sample(1000).summary()
    assert model.n_rows == batch.n_rows
    assert np.sqrt((((ours["mean"] - theirs["mean"]) / theirs["sd"]) ** 2).mean()) < gap
    assert (abs(np.log(ours["sd"] / theirs["sd"])) < np.log(ratio)).all()


@pytest.mark.parametrize("order", [None, "x", "f"])
def test_promise_1_a_bounded_stream_ends_at_the_batch_fit(table, batch, order):
    rows = table.sort_values(order) if order else table
    assert_agree(streamed(model_of(max_rows=HELD), rows), batch)


def test_a_far_tail_of_a_rare_level_keeps_its_sds(table):
    """Two of that level's rows lie beyond the quantile."""
    rows = table.assign(y=table.x + np.exp((table.y - table.x) / 2)).sort_values("x")
    bounded = streamed(model_of(quantiles=0.99, max_rows=HELD), rows, 10_000)
    assert_agree(bounded, model_of(quantiles=0.99).update(rows), gap=0.05, ratio=1.1)


def test_a_samples_far_rows_do_not_move_its_pooled_density():
    errors = stats.norm.ppf((np.arange(100_000) + 0.5) / 100_000) - stats.norm.ppf(0.99)
    weights = np.where(errors > 0.8, 4.0, 1.0)  # the few furthest rows count for too many
    density = pooled_density(errors, weights, 0.99, at_zero=True)
    assert density == pytest.approx(stats.norm.pdf(stats.norm.ppf(0.99)), rel=0.03)


@pytest.mark.parametrize("options", [{"sampling_weights": "w"}, {"half_life": 5000}])
def test_weights_and_ages_survive_thinning(table, options):
    bounded = streamed(model_of(max_rows=HELD, **options), table)
    assert_agree(bounded, model_of(**options).update(table))


def test_quiet_rows_survive_thinning(table):
    rows = table.assign(y=table.y * np.where(table.f == "b", 1000, 1))
    bounded = streamed(model_of("y ~ f", max_rows=HELD), rows)
    assert_agree(bounded, model_of("y ~ f").update(rows), gap=0.25, ratio=1.4)


def test_unequal_spreads_keep_their_sds_in_a_small_sample():
    rng = np.random.default_rng(0)
    f = rng.integers(3, size=100_000)
    x = rng.lognormal(0, 1, len(f))
    rows = pd.DataFrame({"f": f, "x": x, "y": 100.0**f * (5 + x) * rng.gamma(2, size=len(f))})
    sds = [
        model_of("y ~ 0 + C(f) + C(f):x", quantiles=0.9, **options).update(rows).summary()["sd"]
        for options in ({"max_rows": 4000}, {})
    ]
    assert abs(np.log(sds[0] / sds[1]).mean()) < 0.08


@pytest.mark.parametrize("is_even", [True, False])
def test_curves_and_many_groups_survive_thinning(table, is_even):
    rng = np.random.default_rng(1)
    spread = 1.0 if is_even else np.exp(table.z.clip(-2, 2))
    errors = spread * rng.standard_normal(ROWS)
    rows = table.assign(y=np.sin(2 * table.x) + rng.standard_normal(140)[table.g] + errors)
    forecasts = []
    for options, step in ({"max_rows": 16_000}, 10_000), ({}, ROWS):
        formula = "y ~ z + s(x, k=8, range=(-5, 5)) + (1 | g)"
        model = model_of(formula, quantiles=0.8, chains=1, **options).update(rows[:5])
        model.predict(rows[:1])  # so that the next forecast needs no chains
        for start in range(5, ROWS, step):
            model.update(rows[start : start + step])
        forecasts.append(model.predict(rows[:300]))
    gaps = np.subtract(*forecasts) / model.sample(100).linear_predictor(rows[:300])["sd"]
    assert np.sqrt((gaps**2).mean()) < 0.1


@pytest.mark.parametrize("takes_trajectories", [True, False])
def test_the_chains_draw_sds_that_allow_for_frozen_rows(table, takes_trajectories, monkeypatch):
    monkeypatch.setattr(moves, "suits_hamiltonian", lambda *_: takes_trajectories)
    rows = table[:16_000].assign(h=table.g % 12)
    formula = "y ~ f + s(x, k=10, range=(-5, 5)) + (1 | h)"
    bounded = streamed(model_of(formula, quantiles=0.5, max_rows=3000), rows)
    fits = [
        m.sample(500).summary() for m in (bounded, model_of(formula, quantiles=0.5).update(rows))
    ]
    assert (abs(fits[0]["mean"] - fits[1]["mean"]) < 0.25 * fits[1]["sd"]).all()


@pytest.mark.parametrize("terms", ["(1 | g)", "C(g)"])
def test_the_tails_of_many_levels_hold_with_few_rows_for_each(terms):
    rng = np.random.default_rng(0)
    g = rng.integers(60, size=15_000)
    effects = 2 * rng.standard_normal(60)
    rows = pd.DataFrame({"g": g, "y": effects[g] + rng.standard_normal(len(g))})
    model = model_of(f"y ~ {terms}", quantiles=[0.05, 0.95], max_rows=3000, chains=1)
    fit = streamed(model, rows, 3000).sample(200).linear_predictor({"g": np.arange(60)})
    errors = fit["mean"] - np.add.outer([-1.645, 1.645], effects).ravel()
    assert np.sqrt((errors**2).mean()) < 0.35 and (abs(errors) < 2 * fit["sd"]).mean() > 0.88


def test_after_a_shift_the_intervals_carry_the_samples_error(table):
    rows = table.assign(y=table.y + 2.0 * (np.arange(ROWS) > ROWS / 2))
    with pytest.warns(ob.FitWarning, match=r"has shifted.*drift\(\)"):
        ours = streamed(model_of(max_rows=2000), rows, 1000).summary()
    theirs = model_of().update(rows).summary()
    extra = np.sqrt(np.maximum(ours["sd"] ** 2 - theirs["sd"] ** 2, 0.25 * theirs["sd"] ** 2))
    assert (ours["sd"] / theirs["sd"]).median() > 1.3
    assert (abs(ours["mean"] - theirs["mean"]) < 3 * extra).all()


def test_a_rounded_response_is_jittered_throughout(table):
    rows = table.assign(y=table.y.round())
    model = streamed(model_of(max_rows=HELD), rows)
    assert_agree(model, model_of().update(rows), gap=1.0)  # each has its own noise
    assert model.summary().attrs["jitter"] == 1


def test_promises_5_and_8_a_file_is_bounded_and_changes_no_bit(table):
    first = streamed(model_of(max_rows=HELD), table[:20_000]).sample(50)
    second = ob.from_bytes(first.to_bytes())
    for each in first, second:
        streamed(each, table[20_000:]).sample(50)
    assert first.draws().equals(second.draws())
    assert len(first.to_bytes()) < 130 * HELD


def test_shards_merge(table, batch):
    parts = [table[start::4].sort_values("f", ascending=start < 2) for start in range(4)]
    shards = [model_of(max_rows=HELD).update(part) for part in [*parts[:3], parts[3][:-99]]]
    merged = ob.merge([*shards, model_of(max_rows=HELD).update(parts[3][-99:])])
    assert merged.engine.state.stream.rows.held <= HELD
    assert_agree(ob.from_bytes(merged.to_bytes()), batch)


@pytest.mark.parametrize(("order", "earlier"), [("y", 0), ("f", 9000), ("x", 50)])
def test_partitions_in_any_order_give_the_batch_fit(table, batch, order, earlier):
    dd = pytest.importorskip("dask.dataframe")
    from onlinebayes.adapters.dask import update

    model = model_of(max_rows=2500).update(table[:earlier])
    partitions = dd.from_pandas(table[earlier:].sort_values(order), npartitions=5, sort=False)
    update(model, partitions, scheduler="synchronous")
    assert model.engine.state.stream.rows.held <= 2500
    assert_agree(ob.from_bytes(model.to_bytes()), batch, ratio=1.3)


@pytest.mark.parametrize("clock", [{}, {"time": "t"}])
def test_a_half_life_weighs_rows_by_their_age(table, clock):
    rows = table[:3000].assign(t=np.arange(3000.0), y=table.y[:3000] + np.linspace(0, 3, 3000))
    weighted = model_of("y ~ x", sampling_weights="w").update(rows.assign(w=2 ** (rows.t / 200)))
    model = streamed(model_of("y ~ x", half_life=200, **clock), rows, 500)
    assert_agree(ob.from_bytes(model.to_bytes()), weighted, gap=0.3, ratio=1.3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_rows": 10}, "from 2000 up"),
        ({"max_rows": "all"}, "should be 'auto' or None"),
        ({"max_rows": HELD, "window": 100}, "window= needs every row"),
        ({"max_rows": HELD, "cluster": "g"}, "cluster= needs every row"),
        ({"half_life": 10, "window": 100}, "not both"),
        ({"half_life": "7d"}, "needs time="),
    ],
)
def test_options_that_cannot_be_met_are_refused(options, message):
    with pytest.raises(ob.OptionError, match=message):
        model_of(**options)


def test_promise_10_too_few_rows_for_the_groups_are_refused(table):
    model = model_of("y ~ (1 | g)", max_rows=2000).update(table[:1000])
    with pytest.raises(ob.DataError, match="too few for the model's 141 coefficients"):
        model.update(table[1000:3000])
    assert model.n_rows == 1000


def test_knots_that_follow_sorted_rows_keep_the_frozen_loss(table):
    rows = table.assign(y=table.y + np.sin(2 * table.x)).sort_values("x")
    grid = {"x": np.linspace(-2.5, 2.5, 21)}
    model = streamed(model_of("y ~ s(x, k=8)", quantiles=0.8, max_rows=HELD), rows)
    ours = model.sample(300).linear_predictor(grid)
    theirs = model_of("y ~ s(x, k=8)", quantiles=0.8).update(rows).sample(300).predict(grid)
    assert np.sqrt((((ours["mean"] - theirs) / ours["sd"]) ** 2).mean()) < 0.5


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ s(x, k=5) + f + (1 + z | h)", {"max_rows": 2000}),
        ("y ~ x + f", {"max_rows": 2000, "half_life": 900.0, "time": "t"}),
        ("y ~ x + f", {"max_rows": 2000}),
        ("y ~ x + (1 | h) + drift()", {"max_rows": "auto"}),
    ],
)
def test_a_sound_file_passes_its_checks_and_an_edited_one_does_not(table, formula, options):
    rows = table[:5000].assign(t=np.arange(5000.0), h=table.g % 5)
    model = model_of(formula, quantiles=0.7, **options).update(rows[:5])
    for part in rows[5:2500], rows[2500:4990], rows[4990:].assign(f="new", h=9):
        model.predict(rows[:1])
        tree = loads(model.update(part).to_bytes())
        model.blank().engine.check(tree)
    stream = tree["state"].stream
    if frozen := stream.frozen:
        for edited in (
            frozen._replace(slopes=frozen.slopes[:, 1:]),
            frozen._replace(live=frozen.live._replace(counts=-frozen.live.counts)),
            frozen._replace(live=frozen.live.taken(np.arange(1, len(frozen.live.counts)))),
        ):
            state = tree["state"]._replace(stream=stream._replace(frozen=edited))
            with pytest.raises(ob.CheckpointError):
                model.blank().engine.check(tree | {"state": state})


def test_a_feature_may_come_after_rows_were_frozen(table):
    from onlinebayes.adapters.river import QuantileRegressor

    model = QuantileRegressor(max_rows=2000, seed=0)
    model.learn_many(table[["x"]][:5000], table.y[:5000])
    model.learn_one({"x": 0.0, "z": 1.0}, 3.0)
    model.model.blank().engine.check(loads(model.model.to_bytes()))
    model.learn_many(table[["x", "z"]][5000:9000], (table.y + 2 * table.z)[5000:9000])
    assert model.model.summary()["mean"].tolist() == pytest.approx([0.5, 1, 2], abs=0.12)


def test_a_merged_file_passes_its_checks(table):
    merged = ob.merge([model_of(max_rows=2000).update(table[k:9000:2]) for k in (0, 1)])
    merged.blank().engine.check(loads(merged.sample(20).to_bytes()))
