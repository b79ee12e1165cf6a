"""Comparisons, checks and tests against refits, the exact sampler and R."""

import json
import math

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from benchmarks.after_accuracy import counts, width_cases, width_ratios
from benchmarks.after_sizes import TERM_CASES, sizes, term_p_values
from tests.conftest import DATA
from tests.reference.crossed import assert_alike, law_table

pytestmark = pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")
OWLS = "calls ~ food * sex + arrival + offset(log(brood)) + (1 | nest)"


def fit(formula, rows, **options):
    return ob.NegativeBinomialRegression(formula, seed=0, **options).update(rows)


def test_the_cavity_agrees_with_refits_among_small_groups():
    formula, rows = "y ~ x + (1 | group)", counts(np.random.default_rng(0), 60, 5, 5, 15)
    refits = [fit(formula, rows.drop(i)).score(rows.loc[[i]])["log_score"] for i in rows.index]
    found = fit(formula, rows).loo(rows)
    assert found["p_loo"] > 5
    assert found["elpd_loo"] == pytest.approx(sum(refits), abs=1.5)


def test_a_quantile_left_out_loses_what_refits_do():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(60, 5)), columns=list("abcdy"))

    def median(rows):
        return ob.QuantileRegression("y ~ a + b + c + d", seed=0, chains=1).update(rows).sample(500)

    refits = sum(median(rows.drop(i)).score(rows.loc[[i]])["pinball"].item() for i in rows.index)
    found = median(rows).loo()
    assert -found["elpd_loo"] == pytest.approx(refits, abs=0.35 * found["p_loo"])


def test_the_cavity_agrees_with_importance_sampling(data):
    formula, rows = "seizures ~ lbase + trt + (1 | subject)", data("epil.csv")
    exact = ob.NegativeBinomialMCMC(formula, seed=0).update(rows).loo()
    found = fit(formula, rows).loo(rows)
    np.testing.assert_allclose(found[:3], exact[:3], atol=1.5)


def test_the_owls_have_too_many_zeros(data):
    zeros = fit(OWLS, data("owls.csv")).check().loc["zeros"]
    assert zeros["observed"] == 156 and 100 < zeros["expected"] < 117 and zeros["p_value"] < 1e-3


def test_a_stream_finds_its_faults_in_its_live_sample():
    rng = np.random.default_rng(0)
    rows = counts(rng, 30_000, 6, 4)
    assert fit("y ~ x", rows).check()["p_value"].min() > 0.01
    assert fit("y ~ x", rows, kappa=math.inf).check().loc["dispersion", "p_value"] < 1e-6
    inflated = rows.assign(y=rows.y * (rng.random(len(rows)) > 0.15))
    for batch in (None, inflated):
        zeros = fit("y ~ x", inflated).check(batch).loc["zeros"]
        assert zeros["observed"] == pytest.approx((inflated.y == 0).sum(), rel=0.15)
        assert zeros["p_value"] < 1e-4


def test_terms_that_do_nothing_are_rejected_at_the_level():
    assert sizes(term_p_values, TERM_CASES["counts"], 300).between(0.03, 0.08).all()


@pytest.mark.parametrize("name", ["epil_smooth", "bei_additive", "bei_surface"])
def test_terms_have_the_verdicts_of_mgcv(name, data):
    data("epil.csv")
    theirs = json.loads((DATA / "families.json").read_text())[name]
    formula = theirs["formula"].replace("s(subject, bs = 're')", "(1 | subject)")
    found = fit(formula, data(theirs["file"])).term_summary()["p_value"]
    ours = {term.replace(" ", "").replace("(1|", "s("): p for term, p in found.items()}
    for term, p_value in theirs["p_value"].items():
        assert ours[term] < 1e-4 if p_value < 1e-4 else ours[term] > 0.05


def test_marginal_means_are_those_of_emmeans(data):
    """From glmmTMB's nbinom2 fit. It takes the sites' sd as known, so its errors are smaller."""
    rows = data("salamanders.csv")
    model = fit("count ~ spp + mined + (1 | site)", rows)
    for by, means, errors in [
        ("mined", [0.5823, -1.6810], [0.1731, 0.2282]),
        (
            "spp",
            [0.2413, -0.2396, -0.1830, -1.2614, 0.0198, -0.5516, -1.8713],
            [0.1913, 0.2063, 0.2012, 0.2359, 0.1955, 0.2071, 0.2737],
        ),
    ]:
        found = model.marginal_means(rows, by)
        np.testing.assert_array_less(abs(found["mean"] - means), 0.25 * np.array(errors))
        np.testing.assert_allclose(found["sd"], errors, rtol=0.2)
    rates = model.marginal_means(rows, "mined", exp=True)["mean"]
    np.testing.assert_allclose(rates, [1.7901, 0.1862], rtol=0.06)
    adjusted = model.average_prediction(rows, vary={"mined": ["no", "yes"]}, groups=False)
    np.testing.assert_allclose(adjusted["mean"], [2.5032, 0.2604], rtol=0.15)  # with bias.adjust
    ratio = model.average_prediction(rows, vary={"mined": ["no", "yes"]}, compare="ratio")
    assert np.log(ratio.loc["yes", "mean"]) == pytest.approx(-2.263, abs=0.1)
    assert ratio.loc["yes", "sd"] / ratio.loc["yes", "mean"] == pytest.approx(0.284, rel=0.15)


@pytest.mark.parametrize(
    "name",
    [
        "25 events, a smooth and 10 groups",
        "5 groups, crossed with 4",
        "60 groups with slopes",
        "200 groups of 2",
        "Extra zeros, 5 groups",
    ],
)
def test_widths_are_those_of_the_exact_sampler(name):
    ratios = width_ratios(*width_cases()[name])
    np.testing.assert_allclose(ratios.drop(["intervals, min", "intervals, max"]), 1, atol=0.1)


def test_an_idle_smooth_has_the_exact_mean():
    """Its sd's law is skewed, so the curve at any one sd is off."""
    formula, rows = "y ~ x + s(z)", law_table(500, 1, 1, seed=8)
    exact = ob.NegativeBinomialMCMC(formula, seed=0).update(rows).linear_predictor(rows)
    assert_alike(fit(formula, rows).linear_predictor(rows), exact, sds=0.2, widths=0.15)


def test_a_curved_quantile_left_out_loses_what_refits_do_where_the_spread_is_uneven(data):
    """Ten refits, each without a tenth of the rows, lose 315. The fit loses 249."""
    rows = data("mcycle.csv")
    model = ob.QuantileRegression("accel ~ s(times)", quantiles=0.05, seed=0, chains=1)
    assert model.update(rows).sample(300).loo(rows)["elpd_loo"] == pytest.approx(-315, rel=0.2)


def test_a_slash_in_a_name_reaches_arviz():
    rows = counts(np.random.default_rng(0), 50, 3, 3).rename(columns={"x": "wind (m/s)"})
    tree = fit("y ~ `wind (m/s)`", rows).to_arviz(rows)
    assert any("wind (m_s)" in name for name in tree["posterior"].data_vars)


def test_rows_that_the_fit_skipped_are_skipped_again():
    rows = counts(np.random.default_rng(0), 200, 3, 3).assign(hours=1.0)
    messy = pd.concat([rows, rows[:3].assign(x=np.nan), rows[:2].assign(y=0, hours=0.0)])
    model = fit("y ~ x + offset(log(hours))", messy, missing="drop")
    assert model.loo(messy)["elpd_loo"] == pytest.approx(model.loo(rows)["elpd_loo"])
    np.testing.assert_allclose(model.check(messy), model.check(rows))


def test_a_row_that_is_set_aside_is_not_left_out():
    rows = counts(np.random.default_rng(0), 300, 3, 3)
    wild = pd.concat([rows, rows[:1].assign(x=1e6)])
    model = fit("y ~ x", rows).update(wild[-1:])
    assert len(model.set_aside) == 1
    np.testing.assert_allclose(model.loo(iter(wild.to_dict("records"))), model.loo(rows))


def test_many_fixed_levels_do_not_fail_a_true_model():
    rows = counts(np.random.default_rng(1), 3000, 3, 3, 300)
    assert fit("y ~ x + C(group)", rows).check(rows)["p_value"].min() > 0.01


def test_fractional_responses_have_no_score():
    rows = counts(np.random.default_rng(0), 50, 3, 3).eval("y = y + 0.5")
    with pytest.raises(ob.DataError, match="not a count"):
        fit("y ~ x", rows, fractional=True).score(rows)


def test_models_that_cannot_be_paired_are_refused():
    rows = counts(np.random.default_rng(0), 100, 3, 3)
    plain = fit("y ~ x", rows)
    median = ob.QuantileRegression("y ~ x", seed=0).update(rows).sample(100)
    for other, message in [
        (fit("idle ~ x", rows), "same responses"),
        (median, "cannot be compared"),
        (fit("y ~ x", rows[:50]), "not they"),
    ]:
        with pytest.raises(ob.Error, match=message):
            ob.compare({"plain": plain, "other": other}, rows)


def test_a_summary_prints_what_was_fitted():
    model = fit("y ~ x + (1 | group)", counts(np.random.default_rng(0), 1200, 3, 3, 7))
    assert str(model.summary().round(2)).startswith("y ~ x + (1 | group)\n1,200 rows, 7 groups")


def test_quantile_curves_lie_in_order_over_all_the_rows(data):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    rows = data("mcycle.csv")
    model = ob.QuantileRegression("accel ~ s(times)", quantiles=[0.05, 0.95], seed=0).update(rows)
    figure = model.sample(200).plot()
    (x, low), (_, high) = (line.get_data() for line in figure.axes[0].lines)
    assert (low < high).all() and (x.min(), x.max()) == (rows.times.min(), rows.times.max())
    np.testing.assert_allclose(figure.axes[0].collections[0].get_offsets(), rows, atol=1e-6)
    pyplot.close(figure)
