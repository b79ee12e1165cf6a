"""Quantiles where spreads differ widely, in the tails of small tables, and for new groups."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import onlinebayes as ob
from onlinebayes.posterior.diagnostics import diagnose
from tests.reference import quantile_studies as studies

pytestmark = pytest.mark.filterwarnings("ignore:The chains have not converged")
TAILS = [0.1, 0.9]


@pytest.mark.parametrize(("ratio", "quiet"), [(1e3, 500), (1e6, 500), (1e3, 60), (1e3, 940)])
def test_each_level_gets_its_own_quantiles_and_sds(ratio, quiet):
    is_quiet = np.arange(1000) < quiet
    units = np.where(is_quiet, 1, ratio)
    y = np.random.default_rng(0).lognormal(0, 0.5, 1000) * units
    model = ob.QuantileRegression("y ~ 0 + g", quantiles=TAILS, seed=0)
    table = model.update({"g": np.where(is_quiet, "a", "b"), "y": y}).summary()
    law = stats.lognorm(0.5)
    for level, rows, unit in ("a", is_quiet, 1), ("b", ~is_quiet, ratio):
        own = table.xs(f"g[{level}]", level=1)
        errors = unit * 0.3 / law.pdf(law.ppf(TAILS)) / np.sqrt(rows.sum())
        assert (abs(own["mean"] - np.quantile(y[rows], TAILS)) < 0.5 * errors).all()
        assert (abs(np.log(own["sd"] / errors)) < np.log(1.8)).all()
        np.testing.assert_allclose(model.predict({"g": level})[0], own["mean"])


@pytest.mark.parametrize("rows", [1000, 4000])
def test_a_prior_on_a_loud_level_counts_alike_however_quiet_the_others(rows):
    is_loud = np.arange(rows) % 2 == 1
    errors = np.random.default_rng(0).standard_normal(rows)
    prior = {"g[b]": ob.Normal(0.5, 1.25 / np.sqrt(rows / 2))}  # it knows as much as the rows
    found = []
    for quiet in 1.0, 1e-3:
        table = {"g": np.where(is_loud, "b", "a"), "y": errors * np.where(is_loud, 1, quiet)}
        model = ob.QuantileRegression("y ~ 0 + g", prior=prior, chains=1, seed=0).update(table)
        found.append(model.sample(100).predict({"g": "b"})[0])
    assert min(found) > 0.12 and np.ptp(found) < 0.06


@pytest.mark.parametrize("quiet", [40, 600, 15_000])
def test_quiet_rows_are_found_among_many(quiet):
    rng = np.random.default_rng(0)
    is_quiet = np.arange(30_000) < quiet
    y = rng.standard_normal(30_000) * np.where(is_quiet, 1, 1000)
    model = ob.QuantileRegression("y ~ x", quantiles=0.9, seed=0).update(
        {"x": is_quiet * 1.0, "y": y}
    )
    assert model.sample(100).predict({"x": 1.0}) == pytest.approx(
        np.quantile(y[is_quiet], 0.9), abs=0.2
    )


def test_a_cost_in_proportion_to_size_agrees_with_the_check_loss_in_a_stream_too():
    rng = np.random.default_rng(0)
    size = rng.lognormal(0, 1.5, 2000)
    table = pd.DataFrame({"size": size, "cost": (0.2 + size) * rng.lognormal(0, 0.5, 2000)})
    model = ob.QuantileRegression("cost ~ size", quantiles=0.1, seed=0).update(table[:1000])
    model.predict(table[:1])
    refreshed = model.update(table[1000:]).predict({"size": [0, 1]})
    classical = studies.classical_fit(np.c_[np.ones(2000), size], table.cost.to_numpy(), 0.1)
    summary = model.summary()
    for found in summary["mean"], [refreshed[0], refreshed[1] - refreshed[0]]:
        assert (abs(found - classical) < 0.3 * summary["sd"]).all()
    assert (model.predict(table) > 0).all()


@pytest.mark.parametrize("terms", ["s(x)", "(1 | g)"])
def test_curves_and_groups_serve_their_quiet_rows(terms):
    rng = np.random.default_rng(0)
    x = rng.random(3000)
    g = (10 * x).astype(int)
    spread = 1000.0 ** (x if terms == "s(x)" else g % 2)
    table = pd.DataFrame({"x": x, "g": g, "y": 5 + spread * rng.standard_normal(3000)})
    model = ob.QuantileRegression(f"y ~ {terms}", quantiles=TAILS, seed=0).update(table)
    quiet = table[spread < 4]
    below = (quiet[["y"]].to_numpy() < model.sample(200).predict(quiet)).mean(axis=0)
    np.testing.assert_allclose(below, TAILS, atol=0.04)


def test_tail_sds_are_steady_and_cover_on_engels_incomes(data):
    covered, sds = studies.tail_study(data("engel.csv").income.to_numpy(), 300)
    low, high = np.quantile(sds, [0.025, 0.975], axis=0)
    assert covered.mean() >= 0.92 and (high < 2.5 * low).all()


@pytest.mark.parametrize("study", studies.LEVERAGE_STUDIES)
def test_intervals_cover_under_extreme_leverage(study):
    covered = studies.coverage(study, 120)
    assert covered.min() > 0.89 and 0.93 < covered.mean() < 0.98


@pytest.mark.parametrize("shape", ["rising", "falling", "both ways"])
def test_the_scale_is_followed_out_to_the_last_rows(shape):
    rng = np.random.default_rng(0)
    distance = rng.pareto(1.2, 20_000)
    x = distance * {"rising": 1, "falling": -1, "both ways": rng.choice([-1, 1], 20_000)}[shape]
    y = x + (1 + distance) * rng.standard_normal(20_000)
    model = ob.QuantileRegression("y ~ x", screen=False).update({"x": x, "y": y})
    errors = np.log(model.engine.present()[1].fits[0].scales / (1 + distance))
    assert np.ptp(errors) < np.log(2)


def test_rounding_in_the_fit_gives_no_row_a_scale_of_its_own():
    rng = np.random.default_rng(0)
    g = rng.integers(3, size=20_000)
    y = rng.standard_normal(20_000) * np.where(g == 1, 1000, 1)
    model = ob.QuantileRegression("y ~ C(g)", quantiles=0.9).update({"g": g, "y": y})
    assert len(np.unique(model.engine.present()[1].fits[0].scales)) <= 3


def grouped_rows(rng, groups, each, kind):
    g = np.arange(groups * each) // each
    x = rng.uniform(0, 2, len(g))
    effects = rng.exponential(3, groups) if kind == "skewed" else rng.normal(0, 3, groups)
    y = x + effects[g] + rng.standard_normal(len(g)) * (0.2 + 5 * x if kind == "spread" else 1)
    y += (kind == "slopes") * rng.normal(0, 5, groups)[g] * x
    h = rng.integers(groups, size=len(g))
    y += (kind == "crossed") * rng.normal(0, 3, groups)[h]
    return pd.DataFrame({"x": x, "g": g, "h": h, "y": y})


@pytest.mark.parametrize(
    ("kind", "terms", "each"),
    [
        ("normal", "(1 | g)", 2),
        ("skewed", "(1 | g)", 8),
        ("spread", "(1 | g)", 8),
        ("slopes", "(1 + x | g)", 8),
        ("crossed", "(1 | g) + (1 | h)", 8),
    ],
)
def test_a_new_groups_quantiles_hold_at_each_x(kind, terms, each):
    rng = np.random.default_rng(0)
    table = grouped_rows(rng, 500, each, kind)
    model = ob.QuantileRegression(f"y ~ x + {terms}", quantiles=TAILS, chains=1, seed=0)
    new = grouped_rows(rng, 20_000, 1, kind)
    forecasts = model.update(table).sample(30).predict(new[["x"]], groups=False)
    below = new[["y"]].to_numpy() < forecasts
    for half in new.x < 1, new.x >= 1:
        np.testing.assert_allclose(below[half].mean(axis=0), TAILS, atol=0.035)


@pytest.mark.parametrize(
    ("law", "tau", "each", "sd", "weights"),
    [
        (stats.norm(), 0.9, 2, 3.0, 0.0),
        (stats.norm(), 0.99, 5, 1.0, 0.0),
        (stats.expon(), 0.5, 5, 1.0, 0.0),
        (stats.t(3), 0.1, 5, 1.0, 0.0),
        (stats.norm(), 0.5, 10, 0.3, 1.5),
    ],
)
def test_few_rows_in_each_group_bias_nothing(law, tau, each, sd, weights):
    rng = np.random.default_rng(0)
    g = np.arange(1500 * each) // each
    effects = sd * stats.zscore(rng.standard_normal(1500))[g]
    table = {"g": g, "y": effects + law.rvs(len(g), random_state=rng)}
    table["w"] = rng.lognormal(0, weights, len(g))
    options = {"quantiles": tau, "chains": 1, "sampling_weights": "w" if weights else None}
    model = ob.QuantileRegression("y ~ (1 | g)", seed=0, **options).update(table).sample(100)
    summary = model.summary()
    errors = summary["mean"] - [law.ppf(tau), sd]
    assert (abs(errors) < 3 * summary["sd"]).all() and (abs(errors) < 0.12).all()
    below = law.cdf(ob.from_bytes(model.to_bytes()).predict(table) - effects).mean()
    assert abs(below - tau) < 0.05 * np.sqrt(tau * (1 - tau))


def small_groups(groups, each=5):
    """A table, each row's mean, and its standard normal error."""
    rng = np.random.default_rng(0)
    g = rng.permutation(groups * each) // each
    x, errors = rng.standard_normal((2, len(g)))
    means = x + stats.zscore(rng.standard_normal(groups))[g]
    table = {"g": g, "x": x, "y": means + errors, "chance": rng.random(len(g)), "region": g // 8}
    return pd.DataFrame(table), means, errors


def assert_unbiased(table, truth, terms="", sd=1.0, **options):
    """`truth` is each row's quantile."""
    model = ob.QuantileRegression(f"y ~ x + (1 | g){terms}", chains=1, seed=0, **options)
    summary = model.update(table).sample(60).summary().droplevel(0)
    fit = model.linear_predictor(table).droplevel(0)
    assert abs((fit["mean"] - truth).mean()) < 0.07
    assert abs(summary.loc["sd(1|g)", "mean"] - sd) < 0.1
    assert (abs(fit["mean"] - truth) < 2 * fit["sd"]).mean() > 0.9


@pytest.mark.parametrize(
    "options",
    [{"cluster": "region"}, {"scale": 0.1}, {"prior": {"sd(1|g)": ob.HalfCauchy(2)}}],
    ids=lambda options: next(iter(options)),
)
def test_small_groups_are_unbiased_under_each_option(options):
    table, means, _ = small_groups(1000)
    assert_unbiased(table, means + stats.norm.ppf(0.9), quantiles=0.9, **options)


@pytest.mark.parametrize("tie", ["floor", "cap", "zeros"])
def test_small_groups_are_unbiased_beside_a_heavy_tie(tie):
    table, means, _ = small_groups(1000)
    if tie == "zeros":
        table["y"] = np.where(table.chance < 0.3, 0.0, table.y + 8)
        quantiles = means + 8 + stats.norm.ppf(0.6 / 0.7)
    else:
        ends = (-1.0, None) if tie == "floor" else (None, 2.0)
        table["y"] = table.y.clip(*ends)
        quantiles = (means + stats.norm.ppf(0.9)).clip(*ends)
    sd = pd.Series(quantiles - np.polyfit(table.x, quantiles, 1)[0] * table.x).groupby(table.g)
    assert_unbiased(table, quantiles, sd=sd.mean().std(), quantiles=0.9)


@pytest.mark.parametrize(("tau", "floor"), [(0.1, 0.0), (0.9, 2.5)])
def test_a_cost_that_is_mostly_zero_is_forecast_no_worse_than_by_zero(tau, floor):
    table, means, errors = small_groups(400)
    table["y"] = (table.y - floor).clip(0.0) ** 2
    model = ob.QuantileRegression("y ~ x + (1 | g)", quantiles=tau, chains=1, seed=0)
    forecasts = model.update(table).sample(60).predict(table)
    later = (means + errors[::-1] - floor).clip(0.0) ** 2
    assert studies.pinball(later - forecasts, tau) < 1.03 * studies.pinball(later, tau)
    of_new_groups = model.predict(table[["x"]], groups=False)
    assert min(forecasts.min(), of_new_groups.min()) >= 0.0
    assert (later < of_new_groups - 0.01).mean() < tau < (later < of_new_groups + 0.01).mean()
    with pytest.warns(ob.FitWarning) as caught:
        is_unknown = model.summary().droplevel(0)["mean"].isna()
    assert list(is_unknown.index[is_unknown]) == ["sd(1|g)"]
    assert any("sds cannot be told" in str(each.message) for each in caught)


@pytest.mark.parametrize("name", studies.TIED_RESPONSES)
@pytest.mark.parametrize("sd", [0.0, 1.0])
def test_small_groups_of_a_tied_response_cost_no_forecast_and_help_where_they_differ(name, sd):
    taus = [0.4, 0.97]
    known, new, under, up_to = studies.tied_forecasts(name, taus, sd, each=4, slope=0.5 * sd)
    assert max(known.max(), new.max()) < 1.025
    assert known.min() < 0.99 or not sd
    assert (under - 0.03 < taus).all() and (taus < up_to + 0.03).all()


def test_groups_that_are_alike_leave_a_mostly_zero_cost_its_own_p90():
    rng = np.random.default_rng(0)
    y = rng.normal(8, 1, 900) * (rng.random(900) > 0.85)
    table = {"y": y, "g": np.arange(900) // 3}
    for formula in "y ~ (1 | g)", "y ~ 0 + (1 | g)":
        model = ob.QuantileRegression(formula, quantiles=0.9, chains=1, seed=0).update(table)
        forecasts = model.sample(40).predict(table)
        assert abs(forecasts.mean() - np.quantile(y, 0.9)) < 0.15 and forecasts.std() < 0.2


def test_a_mostly_zero_cost_is_forecast_past_its_greatest_value():
    table = small_groups(200)[0]
    table["y"] = (20 + 5 * table.x) * (table.chance > 0.7)
    model = ob.QuantileRegression("y ~ x + (1 | g)", quantiles=0.9, chains=1, seed=0).update(table)
    forecasts = model.sample(40).predict({"x": [-10.0, 10.0], "g": [0, 0]})
    np.testing.assert_allclose(forecasts, [0, 70], atol=1)


def test_twenty_groups_with_no_rows_in_their_tails_are_not_overfitted():
    rng = np.random.default_rng(0)
    table = {"g": np.arange(200) // 10, "y": rng.lognormal(size=200)}
    model = ob.QuantileRegression("y ~ (1 | g)", quantiles=0.97, chains=1, seed=0).update(table)
    later = rng.lognormal(size=(200, 200))
    forecasts = model.sample(100).predict(table), np.quantile(table["y"], 0.97)
    grouped, pooled = (studies.pinball(later - each, 0.97).mean() for each in forecasts)
    assert grouped < 1.03 * pooled


def test_pairs_of_rows_leave_their_errors_skew_in_doubt():
    """Their differences hide it, and the groups' effects are far wider than the errors."""
    rng = np.random.default_rng(0)
    g = np.arange(6000) // 2
    y = 3 * stats.zscore(rng.standard_normal(3000))[g] + rng.gumbel(size=6000)
    model = ob.QuantileRegression("y ~ (1 | g)", quantiles=[0.5, 0.9], chains=1, seed=0)
    fit = model.update({"g": g, "y": y}).sample(60).summary().xs("Intercept", level=1)
    assert (abs(fit["mean"] - stats.gumbel_r.ppf([0.5, 0.9])) < 1.5 * fit["sd"]).all()
    assert (fit["sd"] < 0.5).all()


def test_small_groups_are_unbiased_beside_a_large_plain_factor():
    table, means, _ = small_groups(700)
    table["f"] = table.index % 350
    effects = np.sin(table.f)
    table["y"] += effects
    assert_unbiased(table, means + effects + stats.norm.ppf(0.9), " + C(f)", quantiles=0.9)


@pytest.mark.parametrize(
    ("shape", "noise"), [("crossed", 0.5), ("crossed", 0.1), ("nested", 0.5), ("plain", 0.5)]
)
def test_small_groups_that_share_rows_with_another_term_get_their_sds(shape, noise):
    """There are 1.5 rows to a group."""
    rng = np.random.default_rng(0)
    g = np.arange(6000) % 4000
    h = g // 3 if shape == "nested" else rng.permutation(6000) % 1010
    x, errors = rng.standard_normal((2, 6000))
    of_g, of_h = (stats.zscore(rng.standard_normal(each.max() + 1))[each] for each in (g, h))
    y = x + 0.5 * of_g + 0.3 * of_h + noise * stats.zscore(errors)
    other = "C(h)" if shape == "plain" else "(1 | h)"
    model = ob.QuantileRegression(f"y ~ x + (1 | g) + {other}", chains=1, seed=0)
    summary = model.update({"g": g, "h": h, "x": x, "y": y}).sample(40).summary().droplevel(0)
    sds = summary.filter(like="sd(", axis=0).sort_index()
    truth = [0.5, 0.3][: len(sds)]
    assert (abs(sds["mean"] - truth) < 0.05).all() and (sds["sd"] < 0.04).all()


def test_small_groups_are_unbiased_among_large_ones_whose_rows_are_frozen():
    rng = np.random.default_rng(0)
    g = rng.permutation(np.r_[np.arange(1500) // 5, 300 + np.arange(13_000) % 5])
    x, errors = rng.standard_normal((2, len(g)))
    means = x + stats.zscore(rng.standard_normal(305))[g]
    model = ob.QuantileRegression("y ~ x + (1 | g)", quantiles=0.9, max_rows=12_500, seed=0)
    model.update({"g": g, "x": x, "y": means + errors}).sample(30)
    fit = model.linear_predictor({"g": g[g < 300], "x": x[g < 300]})
    misses = fit["mean"].to_numpy() - means[g < 300] - stats.norm.ppf(0.9)
    assert model.engine.state.stream.frozen
    assert abs(misses.mean()) < 0.08 and misses.std() < 0.46


@pytest.mark.parametrize("tau", [0.5, 0.9])
def test_many_small_groups_that_are_alike_get_a_small_sd(tau):
    table, _, errors = small_groups(2000)
    model = ob.QuantileRegression("y ~ (1 | g)", quantiles=tau, chains=1, seed=0)
    sd = model.update(table.assign(y=errors)).sample(200).summary().iloc[1]
    assert sd["lower"] < 0.08 and sd["mean"] < 0.17
    reported = diagnose(model.draws().to_numpy()[None, :, 1:])
    assert [sd["ess"], sd["r_hat"]] == pytest.approx(np.ravel(reported))


def test_clusters_of_alike_groups_widen_the_intercept():
    table, _, errors = small_groups(400)
    table["y"] = table.x + stats.zscore(np.sin(np.arange(50.0) ** 2))[table.region] + errors
    model = ob.QuantileRegression("y ~ x + (1 | g)", quantiles=0.9, cluster="region", seed=0)
    assert model.update(table).sample(100).summary()["sd"].iloc[0] == pytest.approx(0.15, rel=0.2)


def test_promise_9_a_plain_factor_with_no_rows_in_its_tails_is_warned_of():
    table = small_groups(40)[0]
    with pytest.warns(ob.FitWarning, match="Too few of the 200 rows"):
        ob.QuantileRegression("y ~ C(g)", quantiles=0.95, seed=0).update(table).sample(20).summary()


def test_intervals_cover_with_few_rows_in_each_group():
    covered = studies.small_groups_coverage(stats.t(3), 100, 5, 40)
    assert covered.min() > 0.84 and 0.91 < covered.mean() < 0.99


def test_a_wild_value_leaves_small_groups_as_they_were():
    table = grouped_rows(np.random.default_rng(0), 100, 5, "normal")
    summaries = []
    for wild in 100.0, 1e12:
        table.loc[7, "y"] = wild
        model = ob.QuantileRegression("y ~ x + (1 | g)", quantiles=0.9, screen=False, seed=0)
        summaries.append(model.update(table).sample(100).summary())
    assert (abs(summaries[0]["mean"] - summaries[1]["mean"]) < summaries[0]["sd"]).all()


def test_small_groups_keep_their_own_spreads():
    rng = np.random.default_rng(0)
    g = np.arange(2400) // 8
    spreads = rng.lognormal(0, 0.7, 300)
    table = {"g": g, "y": spreads[g] * rng.standard_normal(len(g))}
    model = ob.QuantileRegression("y ~ (1 | g)", quantiles=TAILS, chains=1, seed=0).update(table)
    widths = np.diff(model.sample(50).predict({"g": np.arange(300)}))[:, 0]
    assert np.corrcoef(widths, spreads)[0, 1] > 0.85


def test_a_band_for_a_new_boy(data):
    boys, inside = data("oxboys.csv"), []
    for fold in range(13):
        new = boys.boy.factorize()[0] % 13 == fold
        model = ob.QuantileRegression(
            "height ~ age + (1 | boy)", quantiles=[0.05, 0.95], chains=1, seed=1
        )
        band = model.update(boys[~new]).sample(100).predict(boys[new])
        inside.extend(boys.height[new].between(*band.T))
    assert 0.84 < np.mean(inside) < 0.96


def test_a_new_group_is_forecast_alike_by_every_route():
    table = grouped_rows(np.random.default_rng(0), 20, 10, "normal")
    model = ob.QuantileRegression("y ~ x + (1 | g)", quantiles=TAILS, seed=0).update(table)
    rows = {"x": [1.0, 1.0], "g": [99, 3]}
    with warnings.catch_warnings(action="ignore"):
        expected = model.predict(rows)
    assert np.ptp(expected[0]) > 2 * np.ptp(expected[1])
    posterior = ob.from_bytes(model.posterior().to_bytes())
    for each in model, ob.from_bytes(model.to_bytes()), posterior:
        np.testing.assert_allclose(each.predict(rows), expected)
        np.testing.assert_allclose(each.predict({"x": 1.0, "g": 99}), expected[:1])
        np.testing.assert_allclose(each.predict({"x": 1.0, "g": 3}), expected[1:])
        np.testing.assert_allclose(each.predict({"x": 1.0}, groups=False), expected[:1])
