"""Long count streams: calibration, many groups, rare levels and shifts."""

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from tests.reference.count_streams import (
    PAPER,
    counts,
    gap,
    grouped,
    paper_design,
    quiet_summary,
    streamed,
    whole,
)


@pytest.mark.parametrize("size", [1, 3000, 30_000])
def test_promise_1_rows_in_random_order_give_the_batch_fit(size):
    rows = paper_design(30_000)
    assert gap(streamed(PAPER, rows, size), whole(PAPER, rows), rows) < 0.05


@pytest.mark.parametrize(
    ("mean", "kappa"), [(0.05, 0.2), (0.05, np.inf), (4, 3), (1e4, 0.2), (1e4, np.inf)]
)
def test_intervals_cover_after_a_long_stream(mean, kappa):
    """2,400 independent intervals, so 93-97% is 4.5 standard errors to each side."""
    inside = []
    for seed in range(24):
        rng = np.random.default_rng(seed)
        truth, g = np.log(mean) + rng.normal(0, 0.2, 100), rng.integers(100, size=50_000)
        rows = pd.DataFrame({"y": counts(rng, np.exp(truth[g]), kappa), "g": g})
        found = streamed("y ~ C(g)", rows, 5000).linear_predictor({"g": np.arange(100)})
        inside.append((found.lower < truth) & (truth < found.upper))
    assert 0.93 <= np.mean(inside) <= 0.97


@pytest.mark.parametrize(("mean", "interleaved"), [(0.5, True), (5, False)])
def test_many_small_groups(mean, interleaved):
    rows, effects = grouped(20_000, 20, mean, interleaved)
    model = streamed("y ~ x + (1 | g)", rows, 20_000)
    ours, batch = model.summary(), whole("y ~ x + (1 | g)", rows).summary()
    assert ours.loc["sd(1|g)", "mean"] == pytest.approx(0.7, rel=0.05)
    assert abs((ours - batch).loc["Intercept", "mean"]) < 0.5 * batch.loc["Intercept", "sd"]
    table = model.group_effects()
    assert 0.93 <= np.mean((table.lower < effects) & (effects < table.upper)) <= 0.97


def test_promise_1_groups_with_far_more_rows_than_are_kept():
    rows, _ = grouped(300, 400, 0.5)
    formula = "y ~ x + (1 | g)"
    assert gap(streamed(formula, rows, 1), whole(formula, rows), rows) < 0.05


@pytest.mark.parametrize("first", [2, 300, 6000])
def test_promise_2_a_large_batch_may_bring_most_of_the_groups(first):
    rows, _ = grouped(200, 300, 2, interleaved=False)
    formula = "y ~ x + (1 | g)"
    model = ob.NegativeBinomialRegression(formula).update(rows[:first]).update(rows[first:])
    assert gap(model, whole(formula, rows), rows) < 0.05


def test_slopes_by_group_and_a_crossed_factor():
    rng = np.random.default_rng(0)
    g, h, x = (
        rng.integers(1500, size=60_000),
        rng.integers(40, size=60_000),
        rng.normal(3, 2, 60_000),
    )
    effects = rng.multivariate_normal([0, 0], [[0.36, -0.06], [-0.06, 0.04]], 1500)
    crossed = rng.normal(0, 0.3, 40)
    eta = 0.5 + 0.1 * x + effects[g, 0] + effects[g, 1] * x + crossed[h]
    rows = pd.DataFrame({"y": counts(rng, np.exp(eta), 5), "x": x, "g": g, "h": h})
    model = streamed("y ~ x + (1 | h) + (1 + x | g)", rows, 4000)
    table = model.summary()
    truth = {
        "sd(1|g)": 0.6,
        "sd(x|g)": 0.2,
        "cor(1,x|g)": -0.5,
        "sd(1|h)": 0.3,
        "kappa": 5,
        "x": 0.1,
    }
    assert ((table["mean"] - pd.Series(truth)) / table["sd"]).dropna().abs().max() < 3
    slopes = model.group_effects("g").loc["x"]
    assert 0.93 <= np.mean((slopes.lower < effects[:, 1]) & (effects[:, 1] < slopes.upper)) <= 0.97
    assert np.corrcoef(model.group_effects("(1 | h)")["mean"], crossed)[0, 1] > 0.99


def test_promise_2_the_large_grouping_may_show_itself_late():
    rows, _ = grouped(2500, 40, 2, interleaved=False)
    rows["h"] = np.random.default_rng(0).integers(30, size=len(rows))
    formula = "y ~ x + (1 | h) + (1 | g)"
    model, batch = streamed(formula, rows, 1000), whole(formula, rows)
    assert gap(model, batch, rows) < 0.05
    assert list(model.summary().index[-2:]) == ["sd(1|h)", "sd(1|g)"]


def test_nested_groups_and_a_forecast_for_a_new_one():
    rng = np.random.default_rng(0)
    school, pupil = rng.integers(30, size=20_000), rng.integers(80, size=20_000)
    eta = 1 + rng.normal(0, 0.5, 30)[school] + rng.normal(0, 0.8, (30, 80))[school, pupil]
    rows = pd.DataFrame({"y": counts(rng, np.exp(eta), 8), "school": school, "pupil": pupil})
    model = streamed("y ~ (1 | school/pupil)", rows, 5000)
    table = model.summary()
    assert table.loc["sd(1|school:pupil)", "mean"] == pytest.approx(0.8, rel=0.05)
    new = {"school": [0, 99], "pupil": [999, 999]}
    both = np.hypot(*table.loc[["sd(1|school)", "sd(1|school:pupil)"], "mean"])
    np.testing.assert_allclose(model.linear_predictor(new)["sd"], [0.8, both], rtol=0.06)
    assert model.predict(new)[1] == pytest.approx(rows.y.mean(), rel=0.1)


@pytest.mark.parametrize("size", [1, 1000])
def test_a_rare_level_that_starts_with_zeros(size):
    rows, position = paper_design(60_000, shift=-1), np.arange(60_000)
    rows["g"] = np.where(position % 3000 == 7, "rare", np.where(position % 2, "a", "b"))
    rows.loc[(rows.g == "rare") & (position < 20_000), "y"] = 0
    formula = "y ~ s(x1) + s(x2) + g"
    assert gap(streamed(formula, rows, size), whole(formula, rows), rows[rows.g == "rare"]) < 0.1


@pytest.mark.parametrize("size", [1, 100, 5000])
def test_thousands_of_zeros_and_then_ordinary_counts(size):
    rows = paper_design(25_000)
    rows.loc[:4999, "y"] = 0
    model, batch = streamed(PAPER, rows, size), whole(PAPER, rows)
    assert gap(model, batch, rows) < 2
    kappas = [quiet_summary(each).loc["kappa", "mean"] for each in (model, batch)]
    assert kappas[0] == pytest.approx(kappas[1], rel=0.1)


def test_kappa_follows_a_fall_and_its_atoms_narrow():
    rows = pd.concat([paper_design(20_000, kappa=200), paper_design(20_000, 1, kappa=1)])
    early, model = streamed(PAPER, rows[:300], 300), streamed(PAPER, rows, 1000)
    expected = quiet_summary(whole(PAPER, rows)).loc["kappa", "mean"]
    atoms = model.kappa_atoms
    assert atoms @ atoms.index == pytest.approx(expected, rel=0.01)
    assert len(atoms) > 10
    assert np.ptp(np.log(atoms.index)) < np.ptp(np.log(early.kappa_atoms.index)) / 10


def test_promise_8_memory_and_files_stop_growing():
    model, sizes = ob.NegativeBinomialRegression(PAPER), []
    for seed in range(30):
        sizes.append(len(model.update(paper_design(20_000 + 7 * seed, seed)).to_bytes()))
    assert max(sizes[2:]) < 1.1 * min(sizes[2:])
