"""A posterior on its own, and the draws of forecasts, for every model."""

import dataclasses
import io
import pickle

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from tests.contract.cases import advanced, each, each_case, table

pytestmark = pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")
each_law = each(lambda case: case.model != "QuantileRegression")

SLOPES = "x * g + s(z, by=g, k=6) + (1 + x | site)"
OTHERS = {
    "count slopes": lambda: ob.NegativeBinomialRegression(f"count ~ {SLOPES} + offset(z)"),
    "count drifts": lambda: ob.NegativeBinomialRegression(
        "count ~ x + s(z, k=6) + drift(by=site) + drift(half_life=9)"
    ),
    "exact slopes": lambda: ob.NegativeBinomialMCMC(f"count ~ {SLOPES}", seed=0),
    "quantile slopes": lambda: ob.QuantileRegression(f"y ~ {SLOPES}", quantiles=[0.7, 0.2], seed=0),
}


def new_rows():
    """With a level and a group that no model has seen."""
    rows = table(12, seed=5)
    rows.loc[0, "g"], rows.loc[1, "site"] = "unseen", "unseen"
    return rows


def assert_same_answers(posterior, model):
    rows = new_rows()
    pd.testing.assert_frame_equal(posterior.summary(), model.summary())
    pd.testing.assert_frame_equal(posterior.cov(), model.cov())
    for term in [None, *posterior.bases[0].terms]:
        ours, theirs = (each.linear_predictor(rows[2:], term) for each in (posterior, model))
        pd.testing.assert_frame_equal(ours, theirs, atol=1e-7)
    if "site)" in str(model.formula) and "drift" not in model.formula:
        pd.testing.assert_frame_equal(posterior.group_effects(), model.group_effects(), atol=1e-7)
    ours, theirs = (each.linear_predictor(rows[:2]) for each in (posterior, model))
    np.testing.assert_allclose(ours["mean"], theirs["mean"], atol=1e-7)


@each_case
def test_a_saved_posterior_answers_as_its_model(case, tmp_path):
    model = case.fitted()
    model.posterior().save(tmp_path / "posterior.npz")
    posterior, rows = ob.load(tmp_path / "posterior.npz"), new_rows()
    assert_same_answers(posterior, model)
    assert posterior.n_rows == model.n_rows and not hasattr(posterior, "update")
    # A count model's own forecasts come from its running fit, a fraction of an sd away.
    gap = 1e-7 if case.chain else 0.02
    if case.drifts:  # the tolerance of a rough fit, in the sds that a drift widens
        gap = 0.3 * model.linear_predictor(rows).sd.min()
    np.testing.assert_allclose(posterior.predict(rows), model.predict(rows), rtol=gap, atol=1e-7)
    row = rows.iloc[3].to_dict()
    np.testing.assert_allclose(posterior.predict(row)[0], posterior.predict(rows)[3])


@pytest.mark.parametrize("name", OTHERS)
def test_so_does_one_with_slopes_or_drifts(name):
    model = advanced(OTHERS[name]().update(table()))
    assert_same_answers(pickle.loads(pickle.dumps(model.posterior())), model)


@each_case
def test_a_posterior_holds_no_row(case):
    rows = table(600)
    model = advanced(case.with_terms("x + g + s(z, k=6) + (1 | site)").update(rows))
    numbers = np.load(io.BytesIO(model.posterior().to_bytes()))["float64"]
    held = {name: np.isin(rows[name], numbers) for name in "xzyw"}
    assert not held["y"].any() and not held["w"].any()
    assert set(rows.x[held["x"]]) <= {rows.x.min(), rows.x.max()}
    assert held["z"].sum() <= 4  # the knots
    assert np.isin(rows.x[0], np.load(io.BytesIO(model.to_bytes()))["float64"])


def test_nor_the_names_of_survey_clusters():
    model = ob.QuantileRegression("y ~ x", cluster="site", seed=0).update(table())
    assert b'"s7"' in model.to_bytes() and b'"s7"' not in model.posterior().to_bytes()


@each_case
def test_a_posterior_never_changes(case):
    model, rows = case.fitted(), new_rows()
    posterior = model.posterior()
    before = posterior.summary(), posterior.predict(rows)
    for row in rows.to_dict("records"):
        model.update(row)
    assert posterior.summary().equals(before[0])
    assert np.array_equal(posterior.predict(rows), before[1])
    with pytest.raises(dataclasses.FrozenInstanceError):
        posterior.n_rows = 0


@each_case
def test_a_model_keeps_its_formula(case):
    model = case.new()
    with pytest.raises(AttributeError):
        model.formula = "y ~ x + z"
    if isinstance(model.formula, list):
        model.formula.append("z ~ x")
    assert model.formula == case.formula


@each_law
def test_a_total_of_separate_forecasts_has_the_right_spread(case):
    model, rows = case.fitted(), table(24, seed=1).to_dict("records")
    laws = [model.predictive(row) for row in rows]
    total = sum(law.rvs(2000) for law in laws)
    expected = np.sqrt(sum(law.var() for law in laws))
    np.testing.assert_allclose(total.std(axis=0), expected, rtol=0.15)


@each_law
def test_promise_5_draws_advance_and_repeat_across_a_save(case):
    model, rows = case.fitted(), new_rows()
    first = model.predictive(rows).rvs(20)
    copy = ob.from_bytes(model.to_bytes())
    second = model.predictive(rows).rvs(20)
    assert not np.array_equal(first, second)
    assert np.array_equal(second, copy.predictive(rows).rvs(20))
    assert np.array_equal(first, case.fitted().predictive(rows).rvs(20))
    more = table(30, seed=2)
    ours, unread = (advanced(each.update(more)).summary() for each in (model, case.fitted()))
    assert ours.equals(unread)


@each_law
def test_pickled_laws_are_the_same_laws_with_draws_of_their_own(case):
    model, rows = case.fitted(), new_rows()
    law = model.predictive(rows)
    first, second = (pickle.loads(pickle.dumps(law)) for _ in range(2))
    assert np.array_equal(first.cdf(4), law.cdf(4))
    draws = [each.rvs(20).tobytes() for each in (first, second, law)]
    assert len(set(draws)) == 3


def test_models_that_share_a_seed_do_not_share_their_draws():
    models = [
        ob.NegativeBinomialRegression("count ~ 1", seed=0).update(table(seed=k)) for k in (0, 1)
    ]
    first, second = (model.predictive({"x": 0}).rvs(4000).ravel() for model in models)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.05


@each(lambda case: "rich" in case.name)
def test_no_wald_test_of_a_positive_parameter(case):
    model = case.fitted()
    for parameter in model.posterior().parameters:
        if parameter.kind in ("sd", "dispersion"):
            with pytest.raises(ob.OptionError, match="positive"):
                model.contrast({parameter.key: 1, case.key("x"): -1})


@pytest.mark.parametrize("n", [30, 300, 3000])
@pytest.mark.parametrize("terms", ["x", "x + drift()", "exact"])
def test_kappa_of_poisson_counts_lies_in_its_interval(n, terms):
    rng = np.random.default_rng(n)
    rows = {"x": rng.random(n), "y": rng.poisson(6, n)}
    model = ob.NegativeBinomialRegression(f"y ~ {terms}")
    if terms == "exact":
        model = ob.NegativeBinomialMCMC("y ~ x", seed=0)
    kappa = model.update(rows).summary().loc["kappa"]
    assert kappa["lower"] < kappa["mean"] < kappa["upper"]
    assert model.cov().loc["kappa", "kappa"] == pytest.approx(kappa["sd"] ** 2)
