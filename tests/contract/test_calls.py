"""The calls that every model answers in the same way."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import onlinebayes as ob
from tests.contract.cases import advanced, each, each_case, each_chain, each_plain, table

pytestmark = pytest.mark.filterwarnings("ignore:The chains")

COLUMNS = ["mean", "sd", "lower", "upper"]
FORMS = [
    pl.from_pandas,
    pa.Table.from_pandas,
    lambda rows: rows.to_dict("list"),
    lambda rows: rows.to_dict("records"),
]


def stacked(case, forecasts):
    """In the order of the rows of `linear_predictor`."""
    return forecasts.T.ravel() if case.outputs else forecasts


@each_case
def test_summary_finds_the_truth_and_draws_agree_with_it(case):
    model = case.fitted()
    summary, narrow, draws = model.summary(), model.summary(level=0.5), model.draws()
    assert list(summary) == COLUMNS + ["ess", "r_hat"] * case.chain
    assert np.isfinite(summary).all(axis=None)
    for name, truth in {"x": 0.5, "g[T.b]": 0.4, "g[T.c]": 0.8}.items():
        row = summary.loc[case.key(name)]
        assert abs(row["mean"] - truth) < 4 * row["sd"] < 0.7
    assert (summary.lower <= narrow.lower).all() and (narrow.upper <= summary.upper).all()
    assert list(draws.index.names) == ["chain", "draw"] and list(draws) == list(summary.index)
    if "kappa" in draws:  # its mean is taken within a fence
        draws["kappa"] = draws["kappa"].clip(upper=4 * summary.loc["kappa", "upper"])
    assert (abs(draws.mean() - summary["mean"]) <= 0.2 * summary.sd).all()
    assert not case.chain or model.converged


@each_case
def test_arviz_reads_the_draws(case):
    import arviz_stats

    model = case.fitted()
    theirs = arviz_stats.summary(model.to_arviz(), kind="stats", round_to="none")
    np.testing.assert_allclose(theirs["mean"], model.draws().mean())


@each_case
def test_forecasts_agree_with_the_linear_predictor_row_by_row_and_in_batches(case):
    model, rows = case.fitted(), table(7, seed=1).drop(columns=["y", "w", "count", "events"])
    forecasts, linear = model.predict(rows), model.linear_predictor(rows)
    assert forecasts.shape == ((7, len(case.outputs)) if case.outputs else (7,))
    assert list(linear) == COLUMNS
    assert ((linear.lower < linear["mean"]) & (linear["mean"] < linear.upper)).all()
    link = np.log if case.counts else np.asarray
    if not case.has_zero_part:
        assert (abs(link(stacked(case, forecasts)) - linear["mean"]) < 0.3 * linear.sd).all()
    singly = np.concatenate([model.predict(row) for row in rows.to_dict("records")])
    np.testing.assert_allclose(singly, forecasts, rtol=1e-6)
    assert len(model.predict(rows[:0])) == len(model.linear_predictor(rows[:0])) == 0


@each_case
def test_a_term_needs_only_its_own_columns(case):
    model = case.fitted()
    effect = model.linear_predictor({"x": [0.0, 1.0]}, term="x")["mean"].to_numpy()
    assert effect[1] - effect[0] == pytest.approx(model.summary()["mean"][case.key("x")])
    with pytest.raises(ob.OptionError, match="absent"):
        model.linear_predictor(table(2), term="absent")


@each(lambda case: "rich" in case.name)
def test_a_smooth_and_a_group_effect_find_their_shapes(case):
    model, z, site = case.fitted(), np.linspace(0.05, 0.95, 20), np.arange(10)
    curve = model.linear_predictor({"z": z}, term="s(z)")["mean"][:20]
    effects = model.linear_predictor({"site": [f"s{n}" for n in site]}, term="(1 | site)")
    assert np.corrcoef(curve, np.sin(6 * z))[0, 1] > 0.8
    assert np.corrcoef(effects["mean"][:10], np.cos(2 * site))[0, 1] > 0.7
    listed = model.group_effects("site")["mean"].to_numpy()
    np.testing.assert_allclose(listed, effects["mean"], atol=1e-8)
    assert case.key("sd(1|site)") in model.summary().index


@each_plain
def test_an_offset_is_added_whole(case):
    model = advanced(case.with_terms("x + offset(z)").update(table()))
    rows = {"x": [0.0, 0.0], "z": [0.0, 1.0]}
    linear = model.linear_predictor(rows)["mean"].to_numpy()
    link = np.log if case.counts else np.asarray
    forecasts = link(stacked(case, model.predict(rows)))
    assert linear[1] - linear[0] == pytest.approx(1) == forecasts[1] - forecasts[0]


@each_plain
def test_every_form_of_batch_gives_the_same_model(case):
    rows = table(60)
    model = advanced(case.new().update(rows))
    for form in FORMS:
        assert advanced(case.new().update(form(rows))).summary().equals(model.summary())
        assert np.array_equal(model.predict(form(rows)), model.predict(rows))


@each(lambda case: case.model != "QuantileRegression")
def test_the_predictive_law_covers_new_responses(case):
    rows = table(200, seed=2)
    law = case.fitted().predictive(rows)
    observed = rows[list(case.outputs) or case.response].to_numpy()
    lower, upper = law.interval(0.8)
    assert 0.7 < np.mean((lower <= observed) & (observed <= upper)) < 0.93
    np.testing.assert_allclose(law.cdf(observed) + law.sf(observed), 1, atol=1e-6)
    assert (law.cdf(law.ppf(0.3)) > 0.3 - 1e-4).all()
    density = law.logpmf if case.counts else law.logpdf
    assert np.isfinite(density(observed)).all()
    draws = law.rvs(300)
    assert draws.shape == (300, *observed.shape)
    assert (abs(draws.mean(axis=0) - law.mean()) < 0.35 * law.std()).all()


@each_plain
@pytest.mark.filterwarnings("ignore:The residual sd")
def test_a_prior_is_obeyed_shown_and_checked(case):
    model = advanced(case.new(prior={case.key("x"): ob.Normal(-1, 1e-3)}).update(table()), 100)
    assert model.summary()["mean"][case.key("x")] == pytest.approx(-1, abs=0.01)
    assert model.prior_summary().loc[case.key("x"), "mean"] == pytest.approx(-1)
    with pytest.raises(ob.Error, match="absent"):
        case.new(prior={case.key("absent"): ob.Normal(0, 1)}).update(table())


@each_plain
def test_contrasts_follow_from_the_covariance(case):
    model, b, c = case.fitted(), case.key("g[T.b]"), case.key("g[T.c]")
    means, cov = model.summary()["mean"], model.cov()
    gap = model.contrast({c: 1, b: -1}).iloc[0]
    assert gap["mean"] == pytest.approx(means[c] - means[b])
    assert gap["sd"] ** 2 == pytest.approx(cov[b][b] + cov[c][c] - 2 * cov[b][c])


@each_case
def test_a_plot_draws_users_text_as_text(case):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    rows = table().replace({"g": {"b": r"b$\oops{$"}})
    figure = advanced(case.new().update(rows)).plot()
    figure.draw_without_rendering()
    assert any(axis.has_data() for axis in figure.axes)
    pyplot.close(figure)


@each(lambda case: case.chain and "rich" not in case.name)
def test_traces_have_a_panel_for_each_parameter_and_a_line_for_each_chain(case):
    pyplot, model = pytest.importorskip("matplotlib.pyplot"), case.fitted()
    figure = model.plot_traces()
    assert [len(axis.lines) for axis in figure.axes] == [4] * len(model.summary())
    pyplot.close(figure)


@each_plain
def test_metadata_and_counts_are_saved_with_the_rows(case):
    model = case.new()
    assert model.update(table(20), metadata={"offset": np.int64(20)}) is model
    model.metadata["note"] = "é"
    copy = ob.from_bytes(model.update(table(20)).to_bytes())
    assert json.dumps(copy.metadata) == json.dumps({"offset": 20, "note": "é"})
    assert (type(copy), copy.n_rows) == (type(model), 40)


@each_plain
def test_a_model_with_no_rows_says_so_and_can_be_saved(case):
    model = ob.from_bytes(case.new().update(table(0)).to_bytes())
    for call in (model.summary, model.draws, lambda: model.linear_predictor(table(1))):
        with pytest.raises(ob.DataError, match="no rows"):
            call()


@each_plain
@pytest.mark.filterwarnings("ignore:The model has no rows")
def test_a_loop_may_predict_before_it_learns(case):
    first = case.new().predict(table(3))
    assert np.isfinite(first).all() and first.shape == case.fitted().predict(table(3)).shape


@each_plain
def test_changing_a_result_does_not_change_the_model(case):
    model, row = case.fitted(), table(1).to_dict("records")[0]
    calls = (model.summary, model.draws, lambda: pd.DataFrame(model.predict(row), copy=False))
    for call in calls:
        result = call()
        before = result.copy()
        result.iloc[:] = 0.0
        assert call().equals(before)


@each_chain
def test_draws_count_for_the_present_rows_alone(case):
    model = case.new(chains=3).update(table(100)).sample(40)
    draws = model.draws()
    assert draws.index.levshape == (3, 40) and model.sample(40).draws().equals(draws)
    assert len(model.update(table(5, seed=1)).sample(10).draws()) == 30
