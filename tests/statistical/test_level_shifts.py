"""After a level shift, a stream stays near the batch fit and says what it does not know."""

import warnings

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.engines.streaming import calibration, refit, stream
from tests.reference.count_streams import counts, streamed
from tests.reference.hostile_streams import agreement, hostile_stream, mixed_scales

Counts = ob.NegativeBinomialRegression
FORMULA = "y ~ s(x, range=(-5, 5))"


def risen(n, before, kappa=5):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    means = np.exp(1 + x / 2) * np.where(np.arange(n) < before, 1, 20)
    return pd.DataFrame({"x": x, "y": counts(rng, means, kappa)})


def reloading(rows):
    model = Counts(FORMULA)
    for start in range(0, len(rows), 5000):
        model = ob.from_bytes(model.update(rows[start : start + 5000]).to_bytes())
    return model


WAYS = {
    "batches": lambda rows: streamed(FORMULA, rows, 500),
    "row dicts": lambda rows: streamed(FORMULA, rows, 1),
    "two batches": lambda rows: streamed(FORMULA, rows, 50_000),
    "merged": lambda rows: ob.merge(
        [Counts(FORMULA).update(part) for part in (rows[:50_000], rows[50_000:])]
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_twentyfold_rise_leaves_the_stream_near_the_batch(way):
    rows = risen(60_000, 50_000)
    model = WAYS[way](rows)
    coverage, gap, width = agreement(model, Counts(FORMULA).update(rows), rows)
    assert coverage > 0.95 and gap < 1 and width < 1.5
    with pytest.warns(ob.FitWarning, match=r"shifted.*drift\(\)"):
        model.summary()


@pytest.mark.parametrize("options", [{"kappa": np.inf}, {"half_life": 30_000}])
def test_so_it_does_for_poisson_counts_and_with_forgetting(options):
    rows = risen(60_000, 50_000, np.inf)
    model = streamed(FORMULA, rows, 500, **options)
    coverage, gap, _ = agreement(model, Counts(FORMULA, **options).update(rows), rows)
    assert coverage > 0.95 and gap < 1


def test_promise_5_a_shifted_stream_is_the_same_after_loading():
    rows = risen(40_000, 30_000)
    expected = streamed(FORMULA, rows, 5000).linear_predictor(rows[:50])
    pd.testing.assert_frame_equal(reloading(rows).linear_predictor(rows[:50]), expected)


def test_intervals_carry_the_error_of_a_sample_that_was_not_calibrated(monkeypatch):
    monkeypatch.setattr(refit, "calibrated", lambda spec, memory: memory)
    rows = risen(120_000, 100_000)
    batch = Counts(FORMULA).update(rows)
    models = []
    for seed in range(15):  # one live sample's error moves whole stretches of the curve at once
        monkeypatch.setattr(refit, "SEED", seed)
        models.append(streamed(FORMULA, rows, 500))
    coverages, gaps, widths = np.transpose([agreement(each, batch, rows) for each in models])
    assert np.median(widths) > 1.5 and np.median(coverages) > 0.9

    monkeypatch.setattr(stream, "with_sampling_error", lambda fit: fit)
    reloaded = [ob.from_bytes(each.to_bytes()) for each in models]
    coverages, wiggly_gaps, _ = np.transpose([agreement(each, batch, rows) for each in reloaded])
    assert np.median(coverages) < 0.8
    assert np.median(wiggly_gaps / gaps) > 1.5 and (wiggly_gaps / gaps).max() > 3


def test_calibration_leaves_the_fit_where_it_was():
    model = streamed("y ~ s(x) + (1 | g)", hostile_stream(4, 20_000, calm=True)[1], 5000)
    spec, memory = model.engine.spec, model.engine.state.memory
    totals = []
    for each in memory, calibration.calibrated(spec, memory):
        live = each.likelihood(spec, each.rows[:0], each.weights[:0])
        totals.append(live.total(each.hyper, live.points(each.posterior))[0])
    assert not np.allclose(each.weights, memory.weights) and each.weights.min() > 0
    for before, after in zip(totals[0].arrays()[:2], totals[1].arrays()[:2], strict=True):
        np.testing.assert_allclose(after, before, atol=1e-7 * np.abs(before).max())


def test_intervals_hold_the_batch_answer_over_hostile_streams():
    found = []
    for formula, rows, _ in map(hostile_stream, range(12)):
        found.append(agreement(streamed(formula, rows, 500), Counts(formula).update(rows), rows))
    coverage, _, width = np.mean(found, axis=0)
    assert coverage > 0.9 and width < 1.5


@pytest.mark.parametrize("seed", range(6))
def test_a_calm_stream_is_neither_widened_nor_warned_of(seed):
    formula, rows, _ = hostile_stream(seed, 30_000, calm=True)
    model = streamed(formula, rows, 500)
    _, gap, width = agreement(model, Counts(formula).update(rows), rows)
    assert gap < 0.05 and abs(width - 1) < 0.01
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model.summary()


@pytest.mark.parametrize(("level", "kappa"), [(1, 1), (6, 5), (4, 0.2)])
def test_a_poisson_model_does_not_take_overdispersion_for_a_shift(level, kappa):
    rng = np.random.default_rng(level)
    x = rng.normal(size=60_000)
    rows = pd.DataFrame({"x": x, "y": counts(rng, np.exp(level + x / 2), kappa)})
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The stream has shifted")
        for size in 500, 60_000:
            streamed("y ~ x", rows, size, kappa=np.inf).summary()
    rows.loc[50_000:, "y"] *= 3
    with pytest.warns(ob.FitWarning, match="shifted"):
        streamed("y ~ x", rows, 500, kappa=np.inf).summary()


@pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")
@pytest.mark.parametrize("seed", [18, 50, 111, 126, 153])
def test_a_prior_that_is_lost_in_rounding_brings_no_refusal(seed):
    """Of random streams, these drive an sd to its bound, or prove their first rows wild."""
    formula, options, batches = mixed_scales(seed)
    model = Counts(formula, **options)
    for batch in batches:
        model.update(batch)
    assert model.n_rows == sum(len(batch["y"]) for batch in batches)
    assert np.isfinite(model.summary()["mean"]).all()
    assert np.isfinite(ob.from_bytes(model.to_bytes()).predict(batches[-1])).all()


@pytest.mark.parametrize("options", [{}, {"variance": "linear"}])
def test_promise_1_group_slopes_whose_mean_is_left_out(options):
    """The intercept then trades with the correlation, along a ridge that both must follow."""
    formula, rows, _ = hostile_stream(101, 20_000, calm=True)
    batch = ob.NegativeBinomialRegression(formula, **options).update(rows)
    stream = batch.blank()
    for start in range(0, len(rows), 1000):
        stream.update(rows[start : start + 1000])
    ours, theirs = (each.summary().loc[["Intercept", "z"]] for each in (stream, batch))
    assert (abs(ours["mean"] - theirs["mean"]) < 0.05 * theirs["sd"]).all()
    assert agreement(stream, batch, rows)[1] < 0.05
