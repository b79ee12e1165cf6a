"""SUR's own calls: the joint predictive law, the errors' law, scores, options and doubts."""

import functools

import numpy as np
import pytest
from scipy import integrate, stats

import onlinebayes as ob
from examples.sur_paper_table import FORMULAS, SLOPES, simulate
from onlinebayes.families.joint.components import Components
from onlinebayes.families.joint.law import JointPredictive, chunks, conditioned
from onlinebayes.numerics.draw_stream import DrawStream
from onlinebayes.posterior.assessment import scores

LAWS = ["normal", "student-t", "dp-mixture"]
pytestmark = pytest.mark.filterwarnings("ignore:The chains have not converged")


@functools.cache
def fitted(errors):
    return ob.SUR(FORMULAS, errors=errors, chains=2, seed=0).update(simulate(200)).sample(500)


@pytest.mark.parametrize("df", [0.7, 3.0, 150.0, np.inf])
def test_one_component_is_scipys_law(df):
    scale, locations = np.array([[2.0, 0.9], [0.9, 1.0]]), np.array([[0.0, 1.0], [5.0, -3.0]])
    components = Components.single(scale[None], np.array([df]))
    parts = functools.partial(chunks, lambda rows: locations[rows].T[:, :, None], 2, components)
    law = JointPredictive(parts, 2, ["a", "b"], DrawStream(0))
    exact = stats.t(df, locations, np.sqrt(scale.diagonal()))
    q = np.array([0, 1e-9, 1e-3, 0.2, 0.5, 0.9, 1 - 1e-6, 1])[:, None, None]
    points = exact.ppf(q)
    assert np.allclose(law.ppf(q), points, rtol=1e-4, atol=1e-5)
    assert np.allclose(law.cdf(points), exact.cdf(points), rtol=1e-3, atol=0)
    assert np.allclose(law.sf(points), exact.sf(points), rtol=1e-3, atol=0)
    assert np.allclose(law.cdf(points), exact.cdf(points), rtol=0, atol=2e-7)
    joint = stats.multivariate_t(shape=scale, df=df)
    assert np.allclose(law.logpdf([1.0, 2.0]), joint.logpdf([1.0, 2.0] - locations))
    given = JointPredictive(
        lambda: conditioned(parts, [0], np.ones((2, 1))), 2, ["b"], DrawStream(0)
    )
    assert np.allclose(given.logpdf(2.0), law.logpdf([1.0, 2.0]) - exact.logpdf(1.0)[:, 0])


@pytest.mark.parametrize("errors", LAWS)
@pytest.mark.parametrize("given", [None, "y1"])
def test_the_predictive_methods_describe_one_law(errors, given):
    model, rows = fitted(errors), simulate(3, seed=1)
    law = model.predictive(rows, given=given)
    samples, (lower, upper) = law.rvs(40_000, random_state=0), law.interval(0.8)
    assert samples.shape == (40_000, 3, 1 if given else 2)
    assert np.array_equal(law.mean(), model.predict(rows, given=given))
    assert np.allclose(samples.mean(axis=0), law.mean(), atol=0.05)
    assert np.allclose(samples.std(axis=0), law.std(), rtol=0.06)
    assert np.allclose(((lower < samples) & (samples < upper)).mean(axis=0), 0.8, atol=0.01)
    assert np.allclose(law.cdf(lower), 0.1) and np.allclose(law.sf(upper), 0.1)
    grid = np.linspace(lower[:, -1:], upper[:, -1:], 101)
    mass = integrate.simpson(law.marginal("y2").pdf(grid), x=grid[..., 0], axis=0)
    assert np.allclose(mass, 0.8, atol=1e-4)


def test_intervals_cover_and_a_known_response_sharpens_the_other():
    model = ob.SUR(FORMULAS, chains=1, seed=0).update(simulate(2000)).sample(200)
    rows, widths = simulate(1000, seed=1), []
    for law in (model.predictive(rows).marginal("y2"), model.predictive(rows[:300], given="y1")):
        (lower, upper), observed = law.interval(0.9), rows[["y2"]].to_numpy()[: law.shape[0]]
        assert 0.85 < ((lower < observed) & (observed < upper)).mean() < 0.95
        widths.append((upper - lower).mean())
    assert widths[1] < 0.5 * widths[0]


def test_samples_share_parameters_across_rows():
    model = ob.SUR(FORMULAS, errors="normal", seed=0).update(simulate(30, "normal"))
    law = model.predictive(simulate(300, seed=1))
    totals = law.rvs(2000).sum(axis=1)
    assert (totals.var(axis=0) > 8 * law.var().sum(axis=0)).all()  # about 1 + 300 / 30 times


def test_promise_2_an_unseen_group_is_the_average_one_with_a_wider_law():
    rows = simulate(300, "normal").assign(g=np.arange(300) % 10)
    rows["y1"] += rows.g
    model = ob.SUR([f"{FORMULAS[0]} + (1 | g)", FORMULAS[1]], errors="normal", seed=0).update(rows)
    law = model.predictive(rows[:1].loc[[0] * 11].assign(g=range(11)))
    assert law.mean()[10] == pytest.approx(law.mean()[:10].mean(axis=0))
    assert law.std()[10, 0] > 2 * law.std()[:10, 0].max()


def test_the_errors_law_is_reported():
    model = fitted("dp-mixture")
    correlation, counts = model.error_correlation(), model.cluster_counts()
    assert correlation["lower"].loc["y1", "y2"] < -0.78 < correlation["upper"].loc["y2", "y1"] < 0
    assert correlation["mean"].iloc[0, 1] == pytest.approx(model.error_summary()["mean"].iloc[2])
    assert counts.idxmax() == 3 and counts.sum() == pytest.approx(1)
    modes, valley = model.error_law(2).pdf([[2, -2], [-1.5, 1.5]])
    assert modes > 0.1 > 100 * valley and np.allclose(model.error_law().mean(), 0)


def test_fits_with_the_own_cluster_leave_the_spread_within_clusters():
    x, y = np.split(simulate(200).to_numpy(), [4], axis=1)
    errors = y - [1.5, 3.5] - (x * SLOPES).reshape(-1, 2, 2).sum(axis=2)
    within = ((errors[:, None] - [[0, 0], [-3, 3], [2, -2]]) ** 2).mean(axis=2).min(axis=1)
    found = scores.rmse(y, fitted("dp-mixture").fitted_with_own_cluster())
    assert found == pytest.approx(np.sqrt(within.mean()), rel=0.05)


def test_leps_and_rmse_by_hand():
    observed, forecast = np.array([[1.0], [2], [3], [4]]), np.array([[1.0], [3.5], [0], [4]])
    assert scores.leps(observed, forecast) == (0 + 1 + 3 + 0) / 16
    assert scores.rmse(observed, forecast) == pytest.approx(np.sqrt((1.5**2 + 9) / 4))


@pytest.mark.parametrize("errors", LAWS)
def test_the_plot_shows_the_errors_and_each_smooth(errors):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    formulas = {"a $b$": "y1 ~ s(x1, k=6)", "_c": "y2 ~ x3"}
    figure = ob.SUR(formulas, errors=errors, seed=0).update(simulate(80)).sample(20).plot()
    titles = [axis.get_title() for axis in figure.axes]
    assert r"a \$b\$: s(x1)" in titles and "Error density of _c" in titles
    assert ("Number of clusters" in titles) == (errors == "dp-mixture")
    pyplot.close(figure)


@pytest.mark.filterwarnings("ignore:The residual sd")
def test_priors_take_an_equation_or_hold_for_all():
    prior = {"x1": ob.Normal(1, 1e-3), ("b", "x1"): ob.Normal(2, 1e-3), "a:x2": ob.Normal(3, 1e-3)}
    formulas = {"a": "y1 ~ x1 + x2", "b": "y2 ~ x1"}
    model = ob.SUR(formulas, prior=prior, hyperprior={"alpha": (3, 1)}, seed=0).update(simulate(30))
    assert np.allclose(model.summary()["mean"].iloc[[1, 4, 2]], [1, 2, 3], atol=1e-3)
    table = model.prior_summary()
    assert table.index[table["source"] == "given"].tolist() == [
        ("a", "x1"),
        ("a", "x2"),
        ("b", "x1"),
        ("(errors)", "alpha"),
    ]


@pytest.mark.parametrize(
    ("formulas", "options", "message"),
    [
        (FORMULAS, {"errors": "cauchy"}, "errors="),
        (FORMULAS, {"nu": 4}, "student-t"),
        (FORMULAS, {"hyperprior": {"s": 3}}, "no variance"),
        (FORMULAS, {"hyperprior": {"Q": [[1, 2], [2, 1]]}}, "positive definite"),
        (FORMULAS, {"hyperprior": {"scale": 1}}, "keys"),
        (FORMULAS, {"prior": {"y1:x3": ob.Normal(0, 1)}}, "none of"),
        (FORMULAS, {"constraints": 3}, "constraints="),
        (FORMULAS, {"constraints": "y1:x3 = 0"}, "The names are"),
        (FORMULAS, {"constraints": "y1:Intercept = 0"}, "free mean"),
        (["y1 ~ 0 + x1"], {}, "free mean"),
    ],
)
def test_bad_options_are_refused_by_the_first_update(formulas, options, message):
    with pytest.raises(ob.Error, match=message):
        ob.SUR(formulas, **options).update(simulate(20))


def test_bad_questions_are_refused():
    model, rows = fitted("normal"), simulate(5)
    for call, message in [
        (model.cluster_counts, "has clusters"),
        (model.loo, "keep no rows"),
        (lambda: model.loo(simulate(200, seed=1)), "not they"),
        (lambda: model.predict(rows, given=["y1", "y2"]), "nothing is left"),
        (lambda: model.predict(rows, given="y3"), "some of"),
        (lambda: model.predict(rows.drop(columns="y1"), given="y1"), "y1"),
        (lambda: model.predictive(rows).logpdf(np.ones((5, 3))), "shape"),
        (lambda: model.predictive(rows).cdf(np.nan), "missing"),
        (lambda: model.predictive(rows).ppf(2), "probabilities"),
    ]:
        with pytest.raises(ob.Error, match=message):
            call()


def test_promise_10_too_many_columns_are_refused_and_lose_nothing():
    rows = simulate(1500).assign(g=np.arange(1500))
    model = ob.SUR([f"{y} ~ (1 | g)" for y in ("y1", "y2", "x1")], errors="normal").update(rows[:5])
    with pytest.raises(ob.DataError, match="4,503 columns"):
        model.update(rows)
    assert model.n_rows == 5


@pytest.mark.parametrize(
    ("change", "formulas", "errors", "message"),
    [
        ("y2 = 1 - y1", ["y1 ~ x1", "y2 ~ x1"], "normal", "combination of y1, y2 exactly"),
        ("y1 = 2 * x1", FORMULAS, "dp-mixture", "fit y1 exactly"),
        ("y1 = y1 * (x3 < 0.5)", FORMULAS, "dp-mixture", "spikes on the tied values of y1"),
        ("y1 = sin(14 * x1) + y1 / 20", ["y1 ~ s(x1, k=7)"], "normal", "larger k"),
    ],
)
def test_promise_9_doubts_are_said(change, formulas, errors, message):
    model = ob.SUR(formulas, errors=errors, seed=0).update(simulate(300).eval(change)).sample(200)
    with pytest.warns(ob.FitWarning, match=message):
        assert np.isfinite(model.summary().to_numpy()).all()


@pytest.mark.filterwarnings("ignore:The residual sd")
def test_a_response_that_is_another_equations_regressor_is_no_exact_fit():
    model = ob.SUR(["y1 ~ x1 + x2", "y2 ~ y1 + x3 + x4"], errors="normal", seed=0)
    with pytest.warns(ob.FitWarning, match="not converged") as caught:
        model.update(simulate(200)).sample(20).summary()
    assert not any("exactly" in str(each.message) for each in caught)
