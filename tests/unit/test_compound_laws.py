"""Count laws with several linear predictors: derivatives, forecasts, options and hard cases."""

import itertools
import math

import numpy as np
import pytest

import onlinebayes as ob
from onlinebayes.families.compound.family import HURDLE, QUADRATIC
from onlinebayes.families.compound.sites import row_sites
from onlinebayes.posterior.assessment.compound_laws import independent_law
from onlinebayes.posterior.compound_counts import _temper_rows
from tests.reference.compound_counts import FORMS, OPTIONS, TERMS, probability, table

Model = ob.NegativeBinomialRegression


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_sites_are_the_derivatives_of_scipys_log_probability(form):
    cases = np.array(list(itertools.product([0, 1, 4, 30], [0, 1], [-1.0, 2.5], [-1.0, 3.0])))
    y, censored = cases[:, :2].T.copy()
    at = np.column_stack([cases[:, 2:], np.full(len(y), -0.7)])
    slopes, curvatures = row_sites(form, y, censored, at, np.zeros((len(y), 3, 3)))

    def height(step):
        return np.log(probability(form, y, *(at + 1e-3 * step).T, censored > 0))

    for (j, one), (k, other) in itertools.product(enumerate(np.eye(3)), repeat=2):
        rise = height(one) - height(-one)
        bend = (
            height(one + other) + height(-one - other) - height(one - other) - height(other - one)
        )
        np.testing.assert_allclose(slopes[:, j], rise / 2e-3, 1e-4, 1e-5)
        np.testing.assert_allclose(curvatures[:, j, k], -bend / 4e-6, 1e-4, 1e-5)


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize(("log_mean", "sd"), [(-1.0, 0.05), (1.5, 0.4), (3.5, 0.3)])
def test_the_predictive_law_has_scipys_calls_and_matches_a_grid(form, log_mean, sd):
    mean = np.array([log_mean, 1.5, -0.5])
    root = np.array([[sd, 0, 0], [0.05, 0.2, 0], [0.2, -0.1, 0.5]])
    law = independent_law(form, mean[None], (root @ root.T)[None])
    rules = [np.polynomial.hermite_e.hermegauss(size) for size in (60, 7, 7)]
    points = np.array(list(itertools.product(*(nodes for nodes, _ in rules))))
    shares = np.prod(list(itertools.product(*(w / w.sum() for _, w in rules))), axis=1)
    at = (mean + points @ root.T)[shares > 1e-16].T
    shares = shares[shares > 1e-16]
    k = np.unique(np.round(math.exp(log_mean) * np.array([0, 0.5, 1, 2, 3]) + [0, 0, 0, 1, 2]))
    pmf = probability(form, k[:, None], *at) @ shares
    sf = probability(form, k[:, None] + 1, *at, True) @ shares
    np.testing.assert_allclose(law.pmf(k), pmf, 1e-4)
    np.testing.assert_allclose(law.logpmf(k), np.log(pmf), atol=1e-4)
    np.testing.assert_allclose(law.sf(k), sf, 1e-4)
    np.testing.assert_allclose(law.cdf(k), 1 - sf, 1e-4, 1e-9)
    np.testing.assert_array_equal(law.ppf(1 - sf - pmf / 2), k)
    np.testing.assert_array_equal(law.isf(sf + pmf / 2), k)
    assert law.interval(0.8) == (law.ppf(0.1), law.ppf(0.9)) and law.median() == law.ppf(0.5)

    counts = np.arange(law.isf(1e-9).item())
    shares = law.pmf(counts)
    assert law.mean() == pytest.approx(shares @ counts, 1e-4)
    assert law.std() ** 2 == pytest.approx(shares @ (counts - law.mean()) ** 2, 1e-3)
    drawn = law.rvs(20_000, random_state=0)
    np.testing.assert_allclose((drawn > k).mean(axis=0), sf, atol=0.015)


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_many_rows_have_the_quantiles_that_each_has_alone(form):
    """The log mean is wide, and kappa is narrow and nearly a function of it."""
    means = np.random.default_rng(0).normal([1, 1, -0.5], 1.5, (40, 3))
    root = np.array([[1.1, 0, 0], [-0.05, 0.01, 0], [0.2, -0.1, 0.5]])
    law = independent_law(form, means, np.tile(root @ root.T, (40, 1, 1)))
    levels = np.array([[0], [0.05], [0.5], [0.95], [1]])
    np.testing.assert_array_equal(law.ppf(levels), law.ppf(levels.repeat(40, axis=1)))


@pytest.mark.parametrize("name", OPTIONS)
def test_one_row_a_batch_and_a_saved_posterior_forecast_alike(name):
    options = OPTIONS[name]
    rows = table(options, 600, groups=8, sd=0.4)
    model = Model("y ~ a + b + (1 + a | g)", seed=0, **options).update(rows)
    new = rows[["a", "b", "g"]][:6].assign(g=[0, 1, 2, 3, 4, 99])
    forecasts = model.predict(new)
    alone = [model.predict(row).item() for row in new.to_dict("records")]
    np.testing.assert_allclose(alone, forecasts, 1e-9)
    np.testing.assert_allclose(model.predictive(new).mean(), forecasts, 0.01)
    np.testing.assert_allclose(model.predictive(new).rvs(20_000).mean(axis=0), forecasts, 0.05)
    saved = ob.from_bytes(model.posterior().to_bytes())
    np.testing.assert_allclose(saved.predict(new[:5]), forecasts[:5], 0.005)
    np.testing.assert_array_equal(saved.predict(new), model.posterior().predict(new))
    average = model.average_prediction(new[:5])["mean"].item()
    assert average == pytest.approx(forecasts[:5].mean(), 0.01)


def test_each_part_has_its_own_names_priors_and_tables():
    rows = table(OPTIONS["all"], 1500, groups=10)
    prior = {"zero(a)": ob.Normal(2, 0.001), "zero(sd(1|g))": ob.LogNormal(-1, 0.001)}
    model = Model("y ~ a", zero_inflation="~ a + (1 | g)", kappa="~ b", prior=prior).update(rows)
    means = model.summary()["mean"]
    assert list(means.index) == [
        *("Intercept", "a", "log_kappa(Intercept)", "log_kappa(b)"),
        *("zero(Intercept)", "zero(a)", "zero(sd(1|g))"),
    ]
    assert means[list(prior)].tolist() == pytest.approx([2, math.exp(-1)], 0.01)
    assert model.prior_summary().query("source == 'given'").index.tolist() == list(prior)
    logit = model.linear_predictor(rows[:1].assign(a=1.0, g=3), part="zero")["mean"].item()
    effect = model.group_effects(part="zero")["mean"].iloc[3]
    assert logit == pytest.approx(means["zero(Intercept)"] + means["zero(a)"] + effect)
    log_kappa = model.linear_predictor(rows[:1].assign(b=0.0), part="log_kappa")["mean"].item()
    assert log_kappa == pytest.approx(means["log_kappa(Intercept)"])
    with pytest.raises(ob.OptionError, match="part= should be 'mean'"):
        Model("y ~ a").update(rows).linear_predictor(rows, part="zero")


@pytest.mark.parametrize(
    ("terms", "options", "reason"),
    [
        ("a", {"hurdle": "~ 1", "zero_inflation": "~ 1"}, "not both"),
        ("a", {"kappa": math.inf, "variance": "linear"}, "Poisson"),
        ("a", {"hurdle": "a"}, "after a"),
        ("a", {"hurdle": "~ 1", "kappa": [1, 2]}, "list of values"),
        ("a", {"hurdle": "~ 1", "approximation": "polya-gamma"}, "plain negative binomial"),
        ("a", {"hurdle": "~ 1", "fractional": True}, "whole counts"),
        ("a", {"hurdle": "~ offset(b)"}, "Only the mean"),
        ("a", {"hurdle": "~ drift()"}, "Only the mean takes drift"),
    ],
)
def test_options_that_do_not_combine_are_refused(terms, options, reason):
    with pytest.raises(ob.Error, match=reason):
        Model(f"y ~ {terms}", **options)


def test_a_flag_of_censoring_is_true_or_false():
    rows = table(OPTIONS["censored"], 50)
    model = Model("y ~ a", censored="out").update(rows)
    for batch in rows.assign(out=3), {"y": 1, "a": 0.0, "out": 0.5}:
        with pytest.raises(ob.DataError, match="neither true nor false"):
            model.update(batch)
    assert model.n_rows == 50


def test_zero_inflation_with_no_extra_zeros_warns_and_leaves_the_mean_alone():
    rows = table({}, 3000)
    with pytest.warns(ob.FitWarning, match="little sign of extra zeros"):
        found = Model("y ~ a + b", zero_inflation="~ 1").update(rows).summary()
    plain = Model("y ~ a + b").update(rows).summary()
    assert (abs(found["mean"] - plain["mean"]) / plain["sd"])[["a", "b"]].max() < 0.2
    assert found.loc["zero(Intercept)", "upper"] < -2.5


@pytest.mark.parametrize("name", ["inflated", "hurdle"])
def test_a_level_with_only_zeros_is_named(name):
    rows = table(OPTIONS[name], 2000, groups=3)
    rows.loc[rows.g == 2, "y"] = 0
    model = Model("y ~ a + C(g)", **dict.fromkeys(OPTIONS[name], "~ C(g)")).update(rows)
    with pytest.warns(ob.FitWarning, match="only zeros for g = 2"):
        assert np.isfinite(model.summary().to_numpy()).all()
    assert model.predictive({"a": 0.0, "g": 2}).pmf(0) > 0.98


def test_a_group_that_is_always_censored_is_named_and_forecast_above_its_stock():
    rows = table(OPTIONS["censored"], 1000, groups=12, sd=0.4)
    rows.loc[rows.g == 5, ["y", "out"]] = 3, True
    model = Model("y ~ a + b + (1 | g)", censored="out").update(rows)
    with pytest.warns(ob.FitWarning, match="Every row is censored for g = 5"):
        model.summary()
    assert 3 < model.predict({"a": 0.0, "b": 0.0, "g": 5}) < 200


def test_river_learns_features_as_they_come():
    from onlinebayes.adapters.river import NegativeBinomialRegressor

    options = {"zero_inflation": TERMS, "censored": "out"}
    rows = table(options, 800)
    regressor = NegativeBinomialRegressor(**options)
    for x, y in zip(rows[["a", "b", "out"]].to_dict("records"), rows.y, strict=True):
        regressor.predict_one({"a": x["a"], "b": x["b"]})
        regressor.learn_one(x, y)
    batch = Model("y ~ a + b", **options).update(rows)
    ours, theirs = regressor.model.summary(), batch.summary()
    assert (abs(ours["mean"] - theirs["mean"]) < 0.05 * theirs["sd"]).all()
    x = {"a": 0.5, "b": 0.0}
    assert regressor.predict_one(x) == pytest.approx(batch.predict(x).item(), 0.03)


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("size", [5e3, 1e5, 1e9])
@pytest.mark.parametrize("widths", [0.0, 0.2, 30.0])
def test_large_counts_that_are_nearly_poisson_match_a_grid(form, size, widths):
    """The log mean's sd is so many `widths` of a Poisson count's own law."""
    sd = widths / math.sqrt(size)
    mean = np.array([math.log(size), 0.5 + math.log(size) * (form[0] != 2), -0.5])
    law = independent_law(form, mean[None], np.diag([sd**2, 0, 0])[None])
    scores = np.linspace(-7, 7, 1401 if widths > 1 else 29)
    shares = np.exp(-(scores**2) / 2) / np.exp(-(scores**2) / 2).sum()
    k = np.rint(size * np.exp(math.hypot(sd, size**-0.5) * np.array([-3, -1, 0, 1e-3, 2, 3.5])))
    at = mean[0] + sd * scores, *mean[1:]
    sf = probability(form, k[:, None] + 1, *at, True) @ shares
    np.testing.assert_allclose(law.sf(k), sf, 1e-4)
    np.testing.assert_allclose(law.pmf(k), probability(form, k[:, None], *at) @ shares, 1e-4)
    np.testing.assert_array_equal(law.isf((law.sf(k) + law.sf(k - 1)) / 2), k)


def test_counts_that_are_all_zero_are_named():
    with pytest.warns(ob.FitWarning, match="Every count is zero"):
        Model("y ~ a", hurdle="~ 1").update(table({}, 50).assign(y=0)).summary()


def test_a_doubtful_hurdle_with_a_tiny_kappa_forecasts_near_the_counts_seen():
    """Untempered, the mean of a positive count would be in the thousands."""
    means, covs = np.array([[3.0, -6.5, 0.0]]), np.diag([5.0, 5.0, 0.0])[None]
    point = _temper_rows((QUADRATIC, HURDLE), means, covs, np.zeros(1), np.log([23.0]))
    assert point == pytest.approx((1 + 2 * 23) / 2, rel=0.05)
