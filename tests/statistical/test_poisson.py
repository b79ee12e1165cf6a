"""Poisson counts: against R, against SciPy, and in every interface."""

import json
import math
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import onlinebayes as ob
from tests.conftest import DATA
from tests.reference.count_streams import gap, paper_design, quiet_summary, streamed, whole

Counts = ob.NegativeBinomialRegression
BOTH = pytest.mark.parametrize("kind", [Counts, ob.NegativeBinomialMCMC])


def assert_like_r(summary, coefficients, errors):
    names = [re.sub(r"\[T\.(.*?)\]", r"\1", n).replace("C(", "factor(") for n in summary.index]
    summary = summary.set_axis(names).rename({"Intercept": "(Intercept)"})
    coefficients, errors = pd.Series(coefficients), pd.Series(errors)
    assert {name for name in summary.index if name[:3] != "sd("} == set(coefficients.index)
    assert ((summary["mean"] - coefficients) / errors).abs().max() < 0.3
    assert (summary["sd"] / errors).dropna().between(0.85, 1.2).all()


@BOTH
@pytest.mark.parametrize("name", ["ships_poisson", "salamanders_poisson"])
def test_it_matches_glmmtmb(kind, name, data):
    rows = data(f"{name.split('_')[0]}.csv")
    fit = json.loads((DATA / "families.json").read_text())[name]
    rows = rows[rows.service > 0] if "service" in rows else rows
    summary = kind(fit["formula"].replace("factor(", "C("), kappa=math.inf, seed=0)
    summary = summary.update(rows).summary()
    assert_like_r(summary, fit["mean"]["coef"], fit["mean"]["se"])
    if "group_sd" in fit:
        assert summary.loc["sd(1|site)", "mean"] == pytest.approx(fit["group_sd"], rel=0.2)


@BOTH
def test_it_matches_glm(kind, data, reference):
    fit = reference["insurance_glm"]
    model = kind(fit["formulas"][0], kappa=math.inf, seed=0).update(data(fit["file"]))
    assert_like_r(model.summary(), fit["extras"]["poisson_coef"], fit["extras"]["poisson_se"])


@BOTH
def test_the_law_is_a_poisson_mixed_over_the_log_mean(kind):
    model = kind("y ~ x1", kappa=math.inf, seed=0).update(paper_design(15, kappa=np.inf))
    law, counts = model.predictive({"x1": 0.9}), np.arange(40)
    variance = np.log1p((law.var() - law.mean()) / law.mean() ** 2).item()
    assert variance == pytest.approx(model.linear_predictor({"x1": 0.9}).sd.item() ** 2, rel=0.15)
    points, shares = np.polynomial.hermite_e.hermegauss(80)
    plain = stats.poisson(law.mean() * np.exp(variance**0.5 * points[:, None] - variance / 2))
    for call in ("pmf", "cdf", "sf"):
        expected = shares @ getattr(plain, call)(counts) / shares.sum()
        np.testing.assert_allclose(getattr(law, call)(counts), expected, rtol=1e-5)
    np.testing.assert_array_equal(law.ppf(law.cdf(counts[:12]) - 1e-4), counts[:12])
    assert law.rvs(50_000).var() == pytest.approx(law.var().item(), rel=0.05)


@pytest.mark.parametrize("size", [1, 500])
@pytest.mark.parametrize("shift", [-3, 3])
@pytest.mark.parametrize("order", [None, "x1"])
def test_promise_1_a_stream_stays_with_the_batch(order, shift, size):
    formula = "y ~ s(x1, range=(0, 1)) + s(x2, range=(0, 1))"
    rows = paper_design(20_000, shift=shift, kappa=np.inf)
    rows = rows.sort_values(order) if order else rows
    model = streamed(formula, rows, size, kappa=math.inf)
    assert gap(model, whole(formula, rows, kappa=math.inf), rows) < 0.05
    assert "kappa" not in quiet_summary(model).index


def test_merged_shards_match_the_batch():
    rows = paper_design(20_000, kappa=np.inf)
    formula = "y ~ s(x1, range=(0, 1)) + s(x2, range=(0, 1))"
    shards = [Counts(formula, kappa=math.inf).update(rows[k::4]) for k in range(4)]
    assert gap(ob.merge(shards), whole(formula, rows, kappa=math.inf), rows) < 0.05
    with pytest.raises(ob.OptionError, match="kappa"):
        ob.merge([shards[0], Counts(formula).update(rows[:100])])


def test_accuracy_scores_it_against_the_exact_poisson_model():
    rows = paper_design(300, kappa=np.inf)
    model = Counts("y ~ x1 + x2", kappa=math.inf, seed=0).update(rows)
    scores = ob.accuracy(model, rows, ess=3000)
    assert list(scores.index) == ["Intercept", "x1", "x2"] and scores.accuracy.min() > 96


@BOTH
def test_it_has_no_kappa_to_show_or_to_give_a_prior(kind):
    model = kind("y ~ x1", kappa=math.inf, seed=0).update(paper_design(50, kappa=np.inf))
    for names in (model.summary().index, model.prior_summary().index, model.draws().columns):
        assert list(names) == ["Intercept", "x1"]
    with pytest.raises(ob.OptionError, match="Poisson"):
        kind("y ~ x1", kappa=math.inf, prior={"kappa": ob.LogNormal(0, 1)})
    with pytest.raises(ob.OptionError, match="finite kappa"):
        kind(
            "y ~ x1",
            kappa=math.inf,
            **{"approximation" if kind is Counts else "method": "polya-gamma"},
        )
    with pytest.raises(ob.OptionError, match="kappa"):
        kind("y ~ x1", kappa=[2, math.inf])


def test_river_learns_and_pickles_it():
    pytest.importorskip("river")
    from onlinebayes.adapters.river import NegativeBinomialRegressor

    regressor = NegativeBinomialRegressor(kappa=math.inf)
    for y in np.random.default_rng(0).poisson(20, 3000).tolist():
        regressor.learn_one({"x": 1.0}, y)
    interval = pickle.loads(pickle.dumps(regressor)).predict_one({"x": 1.0}, with_interval=True)
    assert (interval.lower, interval.upper) == stats.poisson(20).interval(0.95)
    assert regressor.clone().kappa == math.inf
    assert regressor.model.kappa_atoms.to_dict() == {math.inf: 1.0}


@pytest.mark.parametrize("kappa", [3.0, [0.5, 3.0, 4.0, 50.0]])
def test_the_exact_model_keeps_to_given_values_of_kappa(kappa):
    rows = paper_design(300, kappa=3.0)
    exact = ob.NegativeBinomialMCMC("y ~ eta", kappa=kappa, seed=0).update(rows)
    atoms = Counts("y ~ eta", kappa=kappa).update(rows).kappa_atoms
    shares = exact.draws()["kappa"].round(9).value_counts(normalize=True)
    assert set(shares.index) <= set(np.atleast_1d(kappa))
    assert (shares - atoms).abs().max() < 0.06
