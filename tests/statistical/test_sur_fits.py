"""The SUR posteriors against a twin, R, the paper's claims and known truths."""

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from examples.sur_paper_table import FORMULAS, SLOPES, simulate
from onlinebayes.posterior.diagnostics import diagnose
from tests.reference.sur_paper import paper_chain

LAWS = ["normal", "student-t", "dp-mixture"]
pytestmark = pytest.mark.filterwarnings("ignore:The chains have not converged")


def slopes(table):
    return table.drop("Intercept", level=1)


def z_scores(first, second):
    """Of the differences in mean between two sets of draws (chains, draws, parameters)."""
    variances = [each.var(axis=(0, 1)) / diagnose(each).ess for each in (first, second)]
    return (first.mean(axis=(0, 1)) - second.mean(axis=(0, 1))) / np.sqrt(sum(variances))


def test_the_mixture_sampler_matches_the_papers_sweep():
    rows = simulate(20, seed=4)
    rows[["x1", "x2", "x3", "x4"]] -= 0.5  # or the twin would mix slowly
    hyperprior = {"alpha": (2, 2), "tau": (3, 12), "s": 5, "q": 3, "Q": np.eye(2)}
    prior = dict.fromkeys(["Intercept", "x1", "x2", "x3", "x4"], ob.Normal(0, 5))
    model = ob.SUR(FORMULAS, hyperprior=hyperprior, prior=prior, seed=0).update(rows).sample(5000)
    fit = model.engine.drawn()
    extras = [
        fit.sample.draws[..., -1],
        fit.sample.draws[..., -3],
        -np.log(fit.sample.draws[..., -2]),
    ]
    ours = np.dstack([fit.raw.values[..., [1, 2, 4, 5]], *extras])

    X = rows.to_numpy()[:, None, :4] * np.array([[1, 1, 0, 0], [0, 0, 1, 1]])
    rng = np.random.default_rng(0)
    twin = paper_chain(rng, X, rows[["y1", "y2"]].to_numpy(), 5000, sd=5, **hyperprior)[None, 500:]
    centre = ours.mean(axis=(0, 1))
    assert np.abs(z_scores(ours, twin)).max() < 3.5
    assert np.abs(z_scores(np.abs(ours - centre), np.abs(twin - centre))).max() < 3.5


def chains_from_one_and_many(model, warm_up, draws):
    """Every row is seated at once, without the growing sample that `sample` starts on."""
    sampler, found = model.engine.present()[1], []
    for clusters in (1, 12):
        rngs = np.random.default_rng(clusters).spawn(2)
        state, out = sampler.start(rngs), np.empty((2, warm_up + draws, sampler.width))
        for chain, rng in enumerate(rngs):
            state.chains[chain] = sampler.scattered(rng, clusters, np.arange(model.n_rows))
            sampler.run(state, chain, rng, out[chain])
        assert clusters / 2 < out[:, 0, -1].min() <= clusters
        found.append(out[:, warm_up:])
    return found


def test_chains_from_one_cluster_and_from_many_agree_on_ten_thousand_rows():
    one, many = chains_from_one_and_many(ob.SUR(FORMULAS).update(simulate(10_000)), 500, 300)
    assert np.abs(z_scores(one[..., :-3], many[..., :-3])).max() < 3.5
    assert abs(one[..., -1].mean() - many[..., -1].mean()) < 1


def test_chains_from_one_cluster_and_from_many_agree_on_twelve_equations_of_29_rows():
    rng = np.random.default_rng(0)
    x, errors = rng.normal(size=(2, 29, 12))
    errors += rng.normal(size=(29, 1)) + 3 * (np.arange(29) < 8)[:, None] * rng.choice([-1, 1], 12)
    rows = {f"x{j}": x[:, j] for j in range(12)} | {f"y{j}": (x + errors)[:, j] for j in range(12)}
    model = ob.SUR([f"y{j} ~ x{j}" for j in range(12)]).update(rows)
    one, many = chains_from_one_and_many(model, 250, 3000)
    kept = [*range(24), -3, -2, -1]
    assert np.abs(z_scores(one[..., kept], many[..., kept])).max() < 3.5


def test_spare_clusters_are_gone_after_the_default_warm_up():
    model = ob.SUR(FORMULAS, chains=2, seed=0).update(simulate(10_000, "normal")).sample(100)
    counts, records = model.engine.drawn().sample.records
    assert np.maximum.reduceat(records[:, 0], counts.cumsum() - counts).mean() > 0.8


@pytest.mark.parametrize("refresh_only", [False, True])
def test_a_cluster_that_first_comes_in_a_late_batch_is_found(refresh_only):
    early, late = simulate(2000, "normal"), simulate(200, "normal", seed=1)
    late.loc[:59, ["y1", "y2"]] += [5.0, -5.0]
    model = ob.SUR(FORMULAS, chains=2, seed=0).update(early).sample(100)
    fresh = simulate(50, "normal", seed=2)
    fresh[["y1", "y2"]] += [5.0, -5.0]
    before = model.score(fresh)["log_score"]
    model.update(late)
    if not refresh_only:
        assert model.sample(200).cluster_counts().index.min() >= 2
    best = np.log(60 / 2200) - np.log(2 * np.pi * np.e * 1.2)
    assert before < best - 5 and model.score(fresh)["log_score"] > best - 0.5


def test_nothing_caps_the_number_of_clusters():
    rng = np.random.default_rng(0)
    centres = 30.0 * np.array([(a, b) for a in range(9) for b in range(9)])
    errors = np.repeat(centres, 15, axis=0) + rng.normal(size=(81 * 15, 2))
    rows = {"y1": errors[:, 0], "y2": errors[:, 1]}
    model = ob.SUR(["y1 ~ 1", "y2 ~ 1"], chains=1, seed=0, hyperprior={"Q": np.eye(2) / 100})
    model.update(rows)
    sampler, rng = model.engine.present()[1], np.random.default_rng(1)
    state = sampler.start([rng])
    chain = sampler.scattered(rng, 1, np.arange(1))  # the other rows must open their own clusters
    state.chains[0] = chain._replace(factor=2 * np.eye(2), scalars=np.array([10.0, 1e-4]))
    out = np.empty((50, sampler.width))
    counts, records = sampler.run(state, 0, rng, out)
    assert out[-1, -1] >= 81 and records[-counts[-1] :, 0].sum() == pytest.approx(1)


def pooled(law, errors, replicates=20):
    squares, scores = [], []
    for seed in range(replicates):
        model = ob.SUR(FORMULAS, errors=errors, chains=1, seed=seed)
        model.update(simulate(100, law, seed)).sample(500)
        squares.append((slopes(model.summary())["mean"] - SLOPES) ** 2)
        scores.append(model.score(simulate(100, law, 1000 + seed))["log_score"])
    return np.sqrt(np.mean(squares)), np.mean(scores)


def test_the_mixture_wins_under_the_papers_mixture_and_loses_little_under_normal_errors():
    mixture, normal = pooled("mixture", "dp-mixture"), pooled("mixture", "normal")
    assert mixture[0] < 0.4 * normal[0] and mixture[1] > normal[1] + 1.1
    mixture, normal = pooled("normal", "dp-mixture"), pooled("normal", "normal")
    assert mixture[0] < 1.1 * normal[0] and mixture[1] > normal[1] - 0.05


def test_student_errors_learn_their_degrees_of_freedom_or_keep_those_given():
    rows = simulate(1500, "t")
    nu = ob.SUR(FORMULAS, errors="student-t", seed=0).update(rows).error_summary().loc["nu"]
    assert nu["lower"] < 2 < nu["upper"] < 2.5
    fixed = ob.SUR(FORMULAS, errors="student-t", nu=7, seed=0).update(rows).sample(50)
    assert fixed.error_summary().loc["nu", ["mean", "sd"]].tolist() == [7, 0]


@pytest.mark.parametrize("errors", ["student-t", "dp-mixture"])
@pytest.mark.filterwarnings("ignore:The regressors fit")
def test_a_wild_row_leaves_robust_slopes_and_forecasts_alone(errors):
    rows, fresh = simulate(300, "normal"), simulate(200, "normal", seed=1)
    clean = ob.SUR(FORMULAS, errors=errors, chains=2, seed=0).update(rows).sample(500)
    rows.loc[0, ["y1", "y2"]] = 999_999_999
    wild = ob.SUR(FORMULAS, errors=errors, chains=2, seed=0).update(rows).sample(500)
    ours, theirs = slopes(wild.summary()), slopes(clean.summary())
    assert (abs(ours["mean"] - theirs["mean"]) < theirs["sd"]).all()
    assert wild.score(fresh)["log_score"] > clean.score(fresh)["log_score"] - 0.2


@pytest.mark.parametrize("name", ["crsp_daily_sur", "seoul_tmax_sur"])
@pytest.mark.filterwarnings("ignore:The residual sd")
def test_normal_errors_agree_with_maximum_likelihood_on_many_rows(name, data, reference):
    fit = reference[name]
    model = ob.SUR(fit["formulas"], errors="normal", seed=0).update(data(fit["file"]))
    table, (coef, se) = model.summary(), (list(fit[key].values()) for key in ("coef", "se"))
    assert (abs(table["mean"] - coef) < 0.5 * np.array(se)).all()
    assert (table["sd"] / se).between(0.95, 1.6).all()  # R's take the covariance as known
    ours = model.error_correlation()["mean"]
    assert np.allclose(ours, fit["extras"]["residual_correlation"], atol=0.01)


@pytest.mark.parametrize("errors", LAWS)
def test_curves_and_groups_are_recovered_in_each_equation(errors):
    rng = np.random.default_rng(1)
    rows = simulate(500, {"normal": "normal", "student-t": "t", "dp-mixture": "mixture"}[errors])
    g, h, effects = rng.integers(25, size=500), rng.integers(8, size=500), rng.normal(size=(3, 25))
    first = 3 * np.sin(7 * rows.x1) + 2 * effects[0, g]
    second = effects[1, g] + 2 * effects[2, h]
    truth = np.r_[1.5 + rows[["x1", "x2"]] @ SLOPES[:2] + first]
    truth = np.r_[truth, 3.5 + rows[["x3", "x4"]] @ SLOPES[2:] + second]
    rows = rows.assign(g=g, h=h, y1=rows.y1 + first, y2=rows.y2 + second)
    formulas = ["y1 ~ s(x1, k=12) + x2 + (1 | g)", "y2 ~ (1 | h) + s(x3, k=8) + x4 + (1 | g)"]
    model = ob.SUR(formulas, errors=errors, chains=2, seed=0).update(rows).sample(400)
    fitted, table = model.linear_predictor(rows), model.summary()
    assert ((fitted["lower"] < truth) & (truth < fitted["upper"])).mean() > 0.88
    assert fitted["sd"].mean() < 0.5
    for name, sd in [
        (("y1", "sd(1|g)"), 2 * effects[0].std()),
        (("y2", "sd(1|g)"), effects[1].std()),
    ]:
        assert table.loc[name, "lower"] < sd < table.loc[name, "upper"]


def test_the_sds_of_many_weakly_known_groups_mix():
    rows = simulate(600, "normal").assign(g=np.arange(600) % 100)
    formulas = [f"{each} + (1 | g)" for each in FORMULAS]
    model = ob.SUR(formulas, seed=0).update(rows).sample(600)
    assert model.summary().ess.min() > 4 * 600 / 2


@pytest.mark.parametrize("errors", LAWS)
def test_constraints_hold_in_every_draw_and_condition_the_posterior(errors):
    rows = simulate(1000, "normal")
    constraints = ["y1:x2 = y2:x3", "y2:x4 = -2.5", "2 * y1:x2 - 2 * y2:x3 + y2:x4 = -2.5"]
    model = ob.SUR(FORMULAS, errors=errors, constraints=constraints, chains=2, seed=0).update(rows)
    draws, table = model.sample(1000).draws(), model.summary()
    assert np.allclose(draws["y1", "x2"], draws["y2", "x3"], atol=1e-12)
    assert (draws["y2", "x4"] == -2.5).all() and table["r_hat"].max() < 1.02
    classical = ob.sur_mle(FORMULAS, rows, constraints=constraints)
    assert (abs(table["mean"] - classical["mean"]) <= 0.4 * classical["sd"]).all()
    assert np.allclose(table["sd"], classical["sd"], rtol=0.1)


@pytest.mark.parametrize("errors", LAWS)
@pytest.mark.filterwarnings("ignore:Leaving out")
def test_leave_one_out_scores_match_refitting(errors):
    rows, options = simulate(24, seed=3), {"errors": errors, "chains": 1, "seed": 0}
    rows.loc[0, "y1"] += 8 * (errors == "dp-mixture")  # a row that sits alone
    key = "Q" if errors == "dp-mixture" else "scale"
    options |= {"hyperprior": {key: np.eye(2)}, "prior": {"x1": ob.Normal(4, 3)}}
    exact = sum(
        ob.SUR(FORMULAS, **options).update(rows.drop(i)).sample(2000).score(rows[i : i + 1])
        for i in rows.index
    )["log_score"]
    model = ob.SUR(FORMULAS, **options).update(rows).sample(20_000)
    scores = model.loo(rows)
    assert np.allclose(scores[["lpml", "elpd_loo"]], exact, atol=0.05 * len(rows))


def seoul(data, extra=""):
    rows = data("seoul_tmax.csv")
    rows["mean_fc"] = rows.filter(like="fc_").mean(axis=1)
    return rows, [f"{name} ~ fc{name[3:]}{extra}" for name in rows.filter(like="obs_")]


def test_promise_9_a_shared_error_that_follows_the_regressors_is_named_and_can_be_cured(data):
    rows, formulas = seoul(data)
    with pytest.warns(ob.FitWarning, match=r"times that of least squares.*mean across equations"):
        plain = ob.SUR(formulas, errors="normal", seed=0).update(rows[:246]).score(rows[246:])
    with np.testing.assert_no_warnings():
        cured = ob.SUR(seoul(data, " + mean_fc")[1], errors="normal", seed=0).update(rows[:246])
        cured.summary()
    assert cured.score(rows[246:])["rmse"] < 0.7 * plain["rmse"]


@pytest.mark.parametrize("errors", LAWS)
def test_grunfeld_draws_no_warning(errors, data, reference):
    model = ob.SUR(reference["grunfeld5_sur"]["formulas"], errors=errors, seed=0)
    with np.testing.assert_no_warnings():
        assert isinstance(model.update(data("grunfeld5.csv")).summary(), pd.DataFrame)
    assert model.converged


@pytest.mark.filterwarnings("ignore:The chains have not converged")
def test_promise_5_a_mixture_tuned_for_many_clusters_resumes_bit_for_bit():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 3000)) / np.sqrt(rng.chisquare(1, 3000))
    rows = {"x": rng.random(3000), "a": a, "b": b}

    def model():
        return ob.SUR(["a ~ x", "b ~ x"], chains=2, seed=0, screen=False).update(rows)

    resumed = ob.from_bytes(model().sample(20).to_bytes()).sample(300)
    assert resumed.engine.state.ensemble.run.state.gibbs_share < 1
    assert resumed.draws().equals(model().sample(300).draws())
