"""Laws with several linear predictors beside `drift()`: one row's evidence, and every way in."""

import itertools
import math
import pickle

import numba
import numpy as np
import pytest
from scipy import stats

import onlinebayes as ob
from onlinebayes.adapters.river import NegativeBinomialRegressor
from onlinebayes.engines.streaming.drift import compound_sampling, sweep
from onlinebayes.engines.streaming.drift.scoring import scores_of
from onlinebayes.families.compound.evidence import summed_evidence
from onlinebayes.numerics.particles import CHAINS
from tests.reference.compound_counts import FORMS, OPTIONS, probability, table

Model = ob.NegativeBinomialRegression
FORMULA = "y ~ a + b + drift()"
LAWS = OPTIONS | {"censored-poisson": {"censored": "out", "kappa": math.inf}}


@numba.njit
def row_evidence(y, law, weight, m, v):
    return summed_evidence(y, law, weight, m, v, m)


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_one_rows_evidence_matches_a_fine_grid(form):
    rows = [(0, False, 1), (3, False, 1), (3, True, 1), (400, True, 1), (0, False, 9), (8, True, 9)]
    scores = np.linspace(-9, 9, 2001)
    for (y, censored, weight), away, v in itertools.product(rows, (-1, 1.5), (0.003, 0.5)):
        m = math.log(y + 1) + away * math.sqrt(v)
        eta = m + math.sqrt(v) * scores

        def joint(log_kappa=1.5, logit=-1.0):
            likelihood = probability(form, y, eta, log_kappa, logit, censored) ** weight  # noqa: B023
            return likelihood * stats.norm.pdf(scores) * (scores[1] - scores[0])

        law = form, censored, 1.5, -1.0
        found, by_kappa, by_logit = row_evidence(float(y), law, float(weight), m, v)
        evidence, slope, curvature, *_ = found
        mean = np.average(eta, weights=joint())
        variance = np.average((eta - mean) ** 2, weights=joint())
        assert evidence == pytest.approx(np.log(joint().sum()), abs=0.01)
        assert m + v * slope == pytest.approx(mean, abs=0.02 * math.sqrt(variance))
        assert v / (1 + v * curvature) == pytest.approx(variance, rel=0.05)
        rises = np.log([joint(log_kappa=1.501).sum(), joint(logit=-0.999).sum()] / joint().sum())
        np.testing.assert_allclose([by_kappa[0], by_logit[0]], rises / 0.001, 0.02, 0.01)


def test_scores_are_the_slopes_of_the_filters_evidence():
    engine = Model(FORMULA, **OPTIONS["all"]).update(table(OPTIONS["all"], 400)).engine
    present, fit = engine.state.view(engine.spec)
    window = present.window(engine.spec, len(present.rows))
    logs, mean, coefficients = fit.estimate.logs, fit.estimate.mean, fit.estimate.coefficients
    at = np.concatenate([logs, coefficients])

    def filtered(at):
        logs, coefficients = np.split(at, [len(fit.estimate.logs)])
        moves = fit.scales.table(logs, window.levels)
        return window.filter(moves, logs, mean, coefficients, scored=True)

    found = scores_of(
        window, fit.scales, filtered(at), coefficients, mean, np.zeros((len(mean), 1))
    )
    rises = [filtered(at + h).found - filtered(at - h).found for h in 0.01 * np.eye(len(at))]
    np.testing.assert_allclose(found.own, np.array(rises)[:, sweep.EVIDENCE] / 0.02, 0.01, 0.003)


@pytest.mark.parametrize("name", LAWS)
def test_rows_batches_files_and_a_posterior_forecast_alike(name):
    options = LAWS[name]
    rows = table(options, 700, groups=5, sd=0.4)
    model = Model(f"{FORMULA} + (1 + a | g)", seed=0, **options).update(rows[:600])
    twin = ob.from_bytes(model.to_bytes())
    for row in rows[600:].to_dict("records"):
        model.update(row)
    assert twin.update(rows[600:]).summary().equals(model.summary())

    new = rows[["a", "b", "g"]][:6].assign(g=[0, 1, 2, 3, 4, 99])
    forecasts = model.predict(new)
    alone = [model.predict(row).item() for row in new.to_dict("records")]
    np.testing.assert_allclose(alone, forecasts, 1e-9)
    law = model.predictive(new)
    np.testing.assert_allclose(law.mean(), forecasts, 0.01)
    np.testing.assert_allclose((law.rvs(20_000) == 0).mean(axis=0), law.pmf(0), atol=0.015)
    assert (model.predictive(new, reverting=False).predictors[1] >= law.predictors[1]).all()
    np.testing.assert_allclose(model.totals(new)["mean"], forecasts.sum(), 0.05)
    posterior = ob.from_bytes(model.posterior().to_bytes())
    np.testing.assert_allclose(posterior.predict(new), forecasts, 0.08)


def test_the_right_law_scores_best_and_passes_its_checks():
    options = OPTIONS["inflated-poisson"]
    rows = table(options, 1200)
    known, later = rows[:600], rows[600:]
    right = Model(FORMULA, seed=0, **options).update(known)
    wrong = Model(FORMULA, seed=0, kappa=math.inf).update(known)
    assert right.score(later)["log_score"] > wrong.score(later)["log_score"] + 0.05
    assert right.check(known)["p_value"].min() > 0.001 > wrong.check(known)["p_value"].min()


@pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")
def test_the_other_parts_take_new_levels_and_priors_after_rows_are_frozen():
    rows = table(OPTIONS["hurdle"], 5000)
    rows["kind"] = np.where(rows.index < 4500, np.where(rows.index % 2, "p", "q"), "r")
    rows.loc[(rows.kind == "r") & (rows.index % 2 == 0), "y"] = 0
    prior = {"zero(b)": ob.Normal(2, 0.001), "sd(drift())": ob.HalfCauchy(0.01)}
    model = Model(FORMULA, hurdle="~ a + b + kind", prior=prior).update(rows[:4490])
    assert np.isfinite(model.predict(rows[-1:].to_dict("records")[0])).all()
    for row in rows[4490:].to_dict("records"):
        model.update(row)
    found = ob.from_bytes(model.to_bytes()).summary()
    assert found.loc["zero(b)", "mean"] == pytest.approx(2, abs=0.01)
    assert found.loc["zero(kind[T.r])", "mean"] > 1
    assert "zero(b)" in model.prior_summary().index
    with pytest.raises(ob.OptionError, match="none of"):
        Model(FORMULA, hurdle="~ a", prior={"zero(c)": ob.Normal(0, 1)}).update(rows[:50])


def test_too_many_columns_in_the_other_parts_are_refused():
    rows = table(OPTIONS["hurdle"], 400).assign(kind=[f"k{i}" for i in range(400)])
    with pytest.raises(ob.DataError, match="300 columns"):
        Model(FORMULA, hurdle="~ kind").update(rows)


def test_dead_groups_go_and_the_other_parts_keep_their_levels():
    rows = table(OPTIONS["inflated"], 7000)
    rows = rows.assign(g=rows.index // 100, kind=np.where(rows.index % 2, "p", "q"))
    model = Model("y ~ a + b + drift(by=g)", zero_inflation="~ a + kind", half_life=150)
    for start in range(0, len(rows), 1000):
        model = ob.from_bytes(model.update(rows[start : start + 1000]).to_bytes())
    assert len(model.group_effects()) < 50
    found = model.summary().loc["zero(a)"]
    assert abs(found["mean"] - 0.5) < 3 * found["sd"]


def test_river_learns_stock_outs_as_features_come():
    rows = table(OPTIONS["censored"], 2600)
    estimator = NegativeBinomialRegressor(". + drift()", censored="out", seed=0)
    for i, (y, a, b, out) in enumerate(rows[["y", "a", "b", "out"]].itertuples(False)):
        x = {"a": a, "b": b} | ({"late": i % 2} if i > 2400 else {})
        estimator.predict_one(x)
        estimator.learn_one(x | {"out": out}, y)
    estimator = pickle.loads(pickle.dumps(estimator))
    x = {"a": 1.0, "b": 0.0, "late": 0}
    assert estimator.predict_one(x) == pytest.approx(math.exp(1.4), rel=0.15)


@pytest.mark.parametrize("law", ["hurdle", "zero_inflation"])
def test_a_smooth_of_time_for_zeros_has_the_static_fits_shocks(law, unsampled):
    rng = np.random.default_rng(0)
    day = np.arange(1400) // 40
    is_zero = rng.logistic(size=len(day)) < rng.normal(-0.5, 0.8, 35)[day]
    rows = {"day": day, "y": (1 + rng.poisson(4, len(day))) * ~is_zero}
    ours, theirs = (
        Model(f"y ~ {terms}", time="day", **{law: "~ s(day)"})
        .update(rows)
        .linear_predictor({"day": [17, 34, 50]}, part="zero")
        for terms in ("drift()", "1")
    )
    np.testing.assert_array_less(abs(ours["mean"] - theirs["mean"]), theirs["sd"])
    np.testing.assert_allclose(ours["sd"], theirs["sd"], 0.2)


def test_sampled_levels_have_the_prior_of_a_reverting_drift(monkeypatch):
    targets = []
    monkeypatch.setattr(
        compound_sampling, "_from_whole", lambda _, found, __: targets.append(found)
    )
    rows = table({"zero_inflation": 1}, 40).assign(day=np.arange(40) ** 1.5)
    Model("y ~ drift(half_life=9)", time="day", zero_inflation="~ 1").update(rows).posterior()
    ((motion, _),), (walks,) = targets[0]._terms, targets[0]._effects.tiers
    sds = np.linspace(0.1, 2, CHAINS)
    steps, constants = motion.prior(np.log(sds)[None])
    shape = walks.shape([(motion, steps)])
    levels = np.random.default_rng(0).normal(size=(40, CHAINS))
    values, slopes = walks.log_prior(shape, levels)
    values += constants - ob.HalfCauchy(1.0).log_density_of_log(np.log(sds))
    smoothed = walks.coloured(shape.roots, walks.whitened(shape.roots, levels))
    days = rows.day.to_numpy()
    for c in 0, CHAINS - 1:
        cov = sds[c] ** 2 * 2 ** (-abs(days - days[:, None]) / 9)
        density = stats.multivariate_normal(cov=cov).logpdf(levels[:, c])
        assert values[c] == pytest.approx(density + 20 * math.log(2 * math.pi))
        np.testing.assert_allclose(slopes[:, c], -np.linalg.solve(cov, levels[:, c]))
        precision = np.linalg.inv(cov) + np.diag(walks.curvatures.ravel())
        np.testing.assert_allclose(smoothed[:, c], np.linalg.solve(precision, levels[:, c]))
        assert shape.log_volume[c] == pytest.approx(-np.linalg.slogdet(precision)[1] / 2)
