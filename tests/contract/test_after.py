"""The calls after a fit, on every model."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri

import onlinebayes as ob
from tests.contract.cases import ALIKE, advanced, each, each_case, table

pytestmark = pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")
each_kind = each(lambda case: case.name not in ALIKE)
each_rich = each(lambda case: "rich" in case.name)


def by_row(case, frame, column):
    """A column of a table by output and row, as `(rows, outputs)`."""
    return frame[column].to_numpy().reshape(max(len(case.outputs), 1), -1).T


@each_case
def test_joint_draws_have_the_moments_of_the_linear_predictor(case):
    model, rows = case.fitted(), table()[:7]
    draws = model.linear_predictor_draws(rows)
    assert draws.shape == (len(model.draws()), *model.predict(rows).shape)
    draws = draws.reshape(len(draws), 7, -1)
    found = model.linear_predictor(rows)
    sd = by_row(case, found, "sd")
    assert (np.abs(draws.mean(axis=0) - by_row(case, found, "mean")) < 0.1 * sd).all()
    np.testing.assert_allclose(draws.std(axis=0), sd, rtol=0.06)


@each(lambda case: "rich" in case.name and not case.drifts)
def test_a_draw_is_the_same_one_in_every_call(case):
    model, rows = case.fitted(), table()[:9]

    def first_output(batch, term=None):
        draws = model.linear_predictor_draws(batch, term)
        return draws.reshape(*draws.shape[:2], -1)[..., 0]

    whole = first_output(rows)
    np.testing.assert_allclose(first_output(rows[4:]), whole[:, 4:], atol=1e-9)
    parts = sum(first_output(rows, term) for term in ("Intercept", "x", "g", "s(z)", "(1|site)"))
    np.testing.assert_allclose(parts, whole, atol=1e-8)
    slope = first_output(rows.assign(x=rows.x + 1)) - whole
    np.testing.assert_allclose(slope[:, 0], model.draws()[case.key("x")], atol=1e-8)


@each_rich
def test_a_new_group_needs_no_label(case):
    model, rows = case.fitted(), table()[:5]
    named, bare = rows.assign(site=rows.site.max() * 2), rows.drop(columns="site")
    for source in (model, model.posterior()):
        np.testing.assert_allclose(source.predict(bare, groups=False), source.predict(named))
        np.testing.assert_allclose(source.predict(rows, groups=False), source.predict(named))
        found = source.linear_predictor(bare, groups=False)
        np.testing.assert_allclose(found, source.linear_predictor(named))
        if case.model != "QuantileRegression":
            law = source.predictive(bare, groups=False)
            np.testing.assert_allclose(law.var(), source.predictive(named).var())
    one = bare.iloc[0].to_dict()
    np.testing.assert_allclose(model.predict(one, groups=False), model.predict(named[:1]))


@each_case
def test_ratios_are_the_exponentials_of_the_coefficients_alone(case):
    model = case.fitted()
    plain, ratios = model.summary(), model.summary(exp=True)
    columns = ["mean", "lower", "upper"]
    for parameter in model.posterior().parameters:
        expected = plain.loc[parameter.key, columns].to_numpy(float)
        expected = np.exp(expected) if parameter.kind == "coefficient" else expected
        np.testing.assert_allclose(ratios.loc[parameter.key, columns], expected)


@each_case
def test_scores_are_those_of_the_forecasts(case):
    model, rows = case.fitted(), table()[:60]
    found = model.score(rows)
    if case.counts:
        law, y = model.predictive(rows), rows[case.response].to_numpy()
        assert found["log_score"] == pytest.approx(law.logpmf(y).mean())
        assert found["rmse"] == pytest.approx(np.sqrt(np.mean((y - model.predict(rows)) ** 2)))
        assert found["crps"] == pytest.approx(law.crps(y).mean())
        lower, upper = law.interval(0.9)
        assert found["coverage_90"] == pytest.approx(np.mean((lower <= y) & (y <= upper)))
    elif case.model == "SUR":
        assert found["log_score"] == pytest.approx(model.predictive(rows).logpdf(rows).mean())
    else:
        errors = rows[["y"]].to_numpy() - model.predict(rows).reshape(60, -1)
        taus = found.index.to_numpy()
        loss = np.maximum(taus * errors, (taus - 1) * errors)
        np.testing.assert_allclose(found["pinball"], loss.mean(axis=0))
        np.testing.assert_allclose(found["share_below"], (errors < 0).mean(axis=0))
    with pytest.raises(ob.DataError, match="no rows"):
        model.score(rows[:0])


@each(lambda case: case.model == "SUR")
def test_a_system_has_the_normal_scores_of_each_response(case):
    model, rows = case.fitted(), table(50, seed=1)
    np.testing.assert_allclose(
        model.residuals(rows), ndtri(model.predictive(rows).cdf(rows)), atol=1e-3
    )


@each(lambda case: "rich" in case.name and case.model != "SUR")
def test_residuals_are_standard_normal_and_repeat(case):
    model, rows = case.fitted(), table(1000, seed=1)
    found = model.residuals(rows)
    error = np.sqrt(1 / model.n_rows + 1 / len(rows))  # of the mean, from the fit and the rows
    assert np.abs(found.mean(axis=0)).max() < 3 * error
    assert np.abs(found.std(axis=0) - 1).max() < 3 * error / np.sqrt(2)
    np.testing.assert_array_equal(found, model.residuals(rows))


def test_a_weight_scores_as_so_many_copies():
    rows = table().assign(copies=lambda frame: 1 + frame.index % 3)
    model = ob.NegativeBinomialRegression("count ~ x", weights="copies").update(rows)
    repeated = rows.loc[rows.index.repeat(rows.copies)].drop(columns="copies")
    np.testing.assert_allclose(model.score(rows), model.score(repeated))


@each_kind
def test_left_out_rows_score_worse_than_fitted_ones_by_about_the_parameters(case):
    model, rows = case.fitted(), table()
    found = model.loo(rows)
    assert np.isfinite(found[["elpd_loo", "se"]]).all()
    if case.keeps_rows:
        np.testing.assert_allclose(model.loo(), found)
    else:
        with pytest.raises(ob.OptionError, match="keep no rows"):
            model.loo()
    for other in (rows[:200], table(seed=1), rows.assign(**{case.response: rows.z.rank()})):
        with pytest.raises(ob.DataError, match="not they"):
            model.loo(other)
    if not case.drifts:
        most = len(model.summary()) + 20 * ("rich" in case.name) + 15
        assert 0 < found["p_loo"] < most
        np.testing.assert_allclose(model.posterior().loo(rows), found, rtol=1e-4)


@each_kind
def test_a_comparison_pairs_the_rows(case):
    rows, later = table(), table(seed=1)
    models = {"flat": advanced(case.with_terms("1").update(rows), 200), "full": case.fitted()}
    for found in (ob.compare(models, rows), ob.compare(models, later, held_out=True)):
        assert found.index.tolist() == ["full", "flat"]
        assert found.loc["full", ["difference", "difference_se"]].tolist() == [0, 0]
        assert found.loc["flat", "difference"] < -2 * found.loc["flat", "difference_se"] < 0
    found = ob.compare(models, rows)
    assert found.loc["full", "elpd"] == pytest.approx(models["full"].loo(rows)["elpd_loo"])
    if not case.drifts:
        np.testing.assert_allclose(ob.compare(models, rows[::-1]), found, rtol=1e-6)


@each(lambda case: case.name in ("counts-rich", "exact-counts", "sur-normal-rich"))
def test_arviz_finds_the_same_loo(case):
    arviz = pytest.importorskip("arviz_stats")
    model, rows = case.fitted(), table()
    tree = model.to_arviz(rows)
    groups = {"posterior", "log_likelihood", "posterior_predictive", "observed_data"}
    assert set(tree.children) == groups
    assert arviz.loo(tree).elpd == pytest.approx(model.loo(rows)["elpd_loo"], abs=1.5)
    replicated = tree["posterior_predictive"][case.response].mean(("chain", "draw"))
    assert np.corrcoef(replicated, model.predict(rows).reshape(len(rows), -1)[:, 0])[0, 1] > 0.99


@each_kind
def test_every_model_checks_itself(case):
    pytest.importorskip("matplotlib").use("agg")
    model = case.fitted()
    batches = [table(), table(seed=1)] + [None] * ("sur-normal" not in case.name)
    for batch in batches:
        found = model.check(batch)
        assert found.columns.tolist() == ["observed", "expected", "p_value"]
        assert np.isfinite(found).all(axis=None) and found.p_value.between(0, 1).all()
    titles = [axis.get_title() for axis in model.plot_check(batches[-1]).axes]
    pytest.importorskip("matplotlib.pyplot").close("all")
    assert any(title.endswith("by x") for title in titles)
    assert ("Rootogram" in titles) == case.counts


@each_case
def test_every_term_has_a_test(case):
    model = case.fitted()
    found = model.term_summary()
    assert found.loc[case.key("g"), "edf"] == 2
    joint = model.contrast([{case.key(f"g[T.{level}]"): 1} for level in "bc"])
    assert found.loc[case.key("g"), "statistic"] == pytest.approx(joint["joint_chi2"].iloc[0])
    if "rich" in case.name:
        assert 1 < found.loc[case.key("s(z)"), "edf"] < 7
        assert found.loc[case.key("s(z)"), "p_value"] < 0.01
        assert found.loc[case.key("(1|site)"), "p_value"] < 0.01


@each(lambda case: "rich" in case.name and not case.has_zero_part)
def test_averages_are_those_of_the_draws(case):
    model, rows = case.fitted(), table()[:40]
    link = np.exp if case.counts else np.asarray
    both = pd.concat([rows.assign(x=0.0), rows.assign(x=1.0)])
    draws = link(model.linear_predictor_draws(both))
    low, high = np.split(draws.reshape(*draws.shape[:2], -1)[..., 0], 2, axis=1)
    own = (rows.g == "b").to_numpy()
    low, high = low[:, own].mean(axis=1), high[:, own].mean(axis=1)
    for compare, expected in {None: high, "difference": high - low, "ratio": high / low}.items():
        found = model.average_prediction(rows, vary={"x": [0, 1]}, by="g", compare=compare)
        found = found.loc[(*case.outputs[:1], "b", 1)]
        np.testing.assert_allclose(found[:2], [expected.mean(), expected.std(ddof=1)], rtol=1e-6)
    slope = model.average_slope(rows, "x")["mean"].iloc[0]
    level = model.average_prediction(rows)["mean"].iloc[0] if case.counts else 1
    assert slope == pytest.approx(level * model.summary().loc[case.key("x"), "mean"], rel=0.02)


@each_rich
def test_a_simultaneous_band_holds_whole_curves(case):
    model, grid = case.fitted(), {"z": np.linspace(0, 1, 30)}
    band = model.linear_predictor(grid, "s(z)", 0.9, simultaneous=True)[:30]
    draws = model.linear_predictor_draws(grid, "s(z)")
    draws = draws.reshape(len(draws), 30, -1)[..., 0]
    inside = (band.lower.to_numpy() <= draws) & (draws <= band.upper.to_numpy())
    assert inside.all(axis=1).mean() == pytest.approx(0.9, abs=0.02)


@each_rich
def test_marginal_means_weigh_the_levels_alike(case):
    model, rows = case.fitted(), table()
    first = slice(None) if not case.outputs else case.outputs[0]
    gaps = model.marginal_means(rows, "g", compare=True).loc[first]
    summary = model.summary().loc[[case.key(f"g[T.{level}]") for level in "bc"]]
    np.testing.assert_allclose(gaps["sd"], summary["sd"], rtol=0.06)
    assert (np.abs(gaps["mean"].to_numpy() - summary["mean"]) < 0.1 * summary["sd"]).all()
    by_level = model.marginal_means(rows, "g").loc[first]["mean"]
    overall = model.marginal_means(rows.assign(x=rows.x.mean()), "x").loc[first]["mean"]
    assert overall.item() == pytest.approx(by_level.mean())


def test_every_part_of_a_law_has_its_terms_tested():
    rows = table(600)
    rows["count"] *= np.random.default_rng(0).random(600) > 0.8 * rows.z**2
    for build in (ob.NegativeBinomialRegression, ob.NegativeBinomialMCMC):
        model = build("count ~ x + s(z)", hurdle="~ s(z) + (1 | site)", kappa="~ g", seed=0)
        found = model.update(rows).term_summary()["p_value"]
        assert found.index[2:].tolist() == ["log_kappa(g)", "zero(s(z))", "zero((1|site))"]
        assert found["zero(s(z))"] < 1e-4 < found["log_kappa(g)"]
    assert "\nzero ~ s(z) + (1 | site)\n600 rows, " in str(model.summary())


def test_later_rows_of_a_drift_with_no_clock_are_checked_in_turn():
    rows = table(400).assign(step=np.arange(400))
    found = [
        ob.NegativeBinomialRegression("count ~ x + drift(half_life=inf)", seed=0, **clock)
        .update(rows[:200])
        .residuals(rows[200:])
        for clock in ({}, {"time": "step"})
    ]
    np.testing.assert_allclose(*found, atol=1e-6)
