"""The exact count model's own calls, and the accuracy score."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import onlinebayes as ob
from examples import count_paper_ragweed as ragweed
from onlinebayes.posterior.accuracy import accuracy_score
from tests.reference.count_streams import PAPER, counts, grouped, paper_design


@pytest.mark.parametrize(
    "q",
    [
        *[stats.norm(), stats.norm(0.05), stats.norm(0, 0.9), stats.norm(0.5, 0.6)],
        *[stats.t(3), stats.norm(0.3, 0.02), stats.norm(0, 30), stats.norm(9)],
    ],
)
def test_the_score_is_within_a_point_of_the_integral(q):
    x = np.linspace(-8, 8, 200_001)
    truth = 100 * np.trapezoid(np.minimum(stats.norm.pdf(x), q.pdf(x)), x)
    draws = np.random.default_rng(0).standard_normal((20, 20_000))
    scores = [accuracy_score(each, 20_000, q.cdf) for each in draws]
    assert np.mean(scores) == pytest.approx(truth, abs=0.6)
    assert np.std(scores) < 0.5


@pytest.fixture(scope="module")
def paper():
    rows = paper_design(500, shift=3.0)
    return rows, ob.NegativeBinomialMCMC(PAPER, seed=0).update(rows)


def test_the_default_fit_is_accurate_where_the_papers_is_not(paper):
    rows, exact = paper
    default = ob.NegativeBinomialRegression(PAPER).update(rows)
    polya = ob.NegativeBinomialRegression(PAPER, approximation="polya-gamma").update(rows)
    scores = ob.accuracy(default, exact)
    assert list(scores.index) == list(default.summary().index)
    assert scores["accuracy"].min() > 96 and scores["ess"].min() >= 10_000
    for term in (None, "s(x1)"):
        assert ob.accuracy(default, exact, at=rows[:40], term=term)["accuracy"].mean() > 97
    narrow = ob.accuracy(polya, exact, at=rows[:40])
    assert narrow["accuracy"].mean() < 90 and narrow["sd_ratio"].mean() < 0.8


def test_the_rows_alone_will_do_with_slopes_by_group_and_offsets():
    rows, _ = grouped(40, 12, 6.0)
    rng = np.random.default_rng(1)
    slopes = rng.normal(0, 0.4, 40)[rows["g"]]
    rows["y"] = counts(rng, np.exp(2 + np.sin(rows["g"]) + slopes * rows["x"]), 5)
    rows["x"], rows["o"] = 100 + 10 * rows["x"], np.linspace(1, 2, len(rows))
    model = ob.NegativeBinomialRegression("y ~ x + (1 + x | g) + offset(o)", seed=0).update(rows)
    scores = ob.accuracy(model, rows, ess=1000)
    assert list(scores.index) == list(model.summary().index)
    assert scores["shift"].abs().max() < 1 and scores.loc["x", "accuracy"] > 88
    assert ob.accuracy(model, rows, at=rows[:9], ess=1000)["accuracy"].mean() > 90


def test_models_of_different_things_are_refused(paper):
    rows, exact = paper
    for formula, seen, options, message in [
        (PAPER, rows[:99], {}, "99 rows"),
        ("y ~ x1", rows, {}, "formulas differ"),
        (PAPER, rows, {"half_life": 100}, "half_life"),
    ]:
        with pytest.raises(ob.OptionError, match=message):
            ob.accuracy(ob.NegativeBinomialRegression(formula, **options).update(seen), exact)


def test_priors_and_forecasts_agree_with_the_variational_models():
    """Promise 2: each unseen group has an effect of its own."""
    rows, _ = grouped(60, 15, 8.0)
    options = {"prior": {"x": ob.Normal(0.2, 1), "sd(1|g)": ob.HalfCauchy(2)}, "seed": 0}
    exact = ob.NegativeBinomialMCMC("y ~ x + (1 | g)", **options).update(rows)
    model = ob.NegativeBinomialRegression("y ~ x + (1 | g)", **options).update(rows)
    pd.testing.assert_frame_equal(exact.prior_summary(), model.prior_summary())
    new = {"x": [0.0, 2.0, 0.0, 0.0, 0.0], "g": [3, 7, 100, 100, 101]}
    np.testing.assert_allclose(exact.predict(new), model.predict(new), rtol=0.03)
    law = exact.predictive(new)
    np.testing.assert_allclose(law.cdf(8), model.predictive(new).cdf(8), atol=0.02)
    draws = law.rvs(20_000)
    np.testing.assert_allclose((draws <= 8).mean(axis=0), law.cdf(8), atol=0.015)
    correlations = np.corrcoef(draws.T)
    assert correlations[2, 3] > 0.3 and abs(correlations[2, 4]) < 0.05


def test_too_many_groups_are_refused_under_another_law():
    """Promise 10."""
    model = ob.NegativeBinomialMCMC("y ~ (1 | g)", hurdle="~ 1")
    with pytest.raises(ob.DataError, match="sample of the groups"):
        model.update({"y": np.ones(30_000), "g": np.arange(30_000)})
    assert model.n_rows == 0


def test_the_ragweed_example_finds_what_the_paper_did(data):
    rows = data("ragweed.csv")
    model = ob.NegativeBinomialRegression(ragweed.FORMULA).update(rows)
    assert (model.summary().loc[ragweed.LINEAR, "lower"] > 0).all()
    assert model.kappa_atoms.loc[2.0:5.0].sum() > 0.99
    assert all(15 < curve["mean"].idxmax() < 32 for _, curve in ragweed.curves(model, rows))
