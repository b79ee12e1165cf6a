"""Chain models with terms in tiers: against their dense samplers, and past the limits."""

import warnings

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.design import sampled_tiering
from onlinebayes.engines.chains import digest, draws, run
from onlinebayes.posterior.sampled import SampledCoefficients


def table(n=500, sizes=(18, 16), seed=0):
    """`a` has very unequal groups, `c` is nested in it, and `z` is constant within them."""
    rng = np.random.default_rng(seed)
    shares = 1 / np.arange(1, sizes[0] + 1)
    a = rng.choice(sizes[0], n, p=shares / shares.sum())
    a[: 2 * sizes[0]] = np.arange(2 * sizes[0]) // 2
    b = rng.integers(sizes[1], size=n)
    h = np.arange(n) % 2
    c = 2 * a + h

    def by(codes, sd):
        return rng.normal(0, sd, codes.max() + 1)[codes]

    x = rng.normal(size=n) + by(a, 0.5)
    z = by(a, 1.0)
    t = rng.random(n)
    eta = 0.4 * x + 0.3 * z + by(a, 0.5) + by(b, 0.4) + by(c, 0.3) + x * by(b, 0.3)
    noise = 0.6 * rng.standard_t(6, (2, n))
    codes = {"a": a, "b": b, "c": c, "h": h}
    return pd.DataFrame(
        {name: [f"{name}{code}" for code in each] for name, each in codes.items()}
        | {"x": x, "z": z, "t": t, "y": 5 + eta + noise[0], "w": eta + noise.sum(axis=0)}
        | {"k": rng.negative_binomial(4, 4 / (4 + np.exp(1.5 + eta)))}
    )


def tiers_of(model):
    return [each.sparse for each in model.engine.state.stream.layouts]


@pytest.fixture(autouse=True)
def short_runs():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The chains have not converged|Column 'a' has had no")
        yield


@pytest.fixture
def small_limit(monkeypatch):
    """Call it, and all that can go into tiers does."""
    return lambda: monkeypatch.setattr(sampled_tiering, "MAX_COLUMNS", 12)


def priors(intercept):
    """Each pulls against the rows, and one all but fixes its coefficient."""
    named = {"Intercept": (intercept, 0.1), "a[T.a3]": (1, 0.1), "a[T.a5]": (0, 1e-3)}
    return {name: ob.Normal(*law) for name, law in named.items()}


CASES = {
    "quantiles": lambda: ob.QuantileRegression("y ~ x + a * h", quantiles=[0.4, 0.6], seed=0),
    "quantiles with priors": lambda: ob.QuantileRegression(
        "y ~ x + a + b", prior=priors(5.5), seed=0
    ),
    "constrained levels": lambda: ob.SUR(
        ["y ~ x + a", "w ~ x + a"],
        errors="normal",
        prior={("y", name): law for name, law in priors(5.5).items()},
        constraints=["y:a[T.a2] = w:a[T.a2]", "w:Intercept + w:a[T.a7] = -1"],
        seed=0,
    ),
    "quantiles of groups": lambda: ob.QuantileRegression("y ~ z + (1 | a) + (1 | b)", seed=0),
    "groups within levels": lambda: ob.QuantileRegression("y ~ x + a + (1 | c)", seed=0),
    "normal errors": lambda: ob.SUR(
        ["y ~ x + z + (1 | a) + (1 | c)", "w ~ x + (1 + x | b)"],
        errors="normal",
        constraints=["y:x = w:x"],
        seed=0,
    ),
    "t errors": lambda: ob.SUR(["y ~ x + a + b", "w ~ 0 + a"], errors="student-t", seed=0),
    "a mixture": lambda: ob.SUR(["y ~ x + a", "w ~ z + (1 | b)"], seed=0),
    "counts": lambda: ob.NegativeBinomialMCMC(
        "k ~ x + a * h + (1 + x | b)", prior=priors(1), seed=0
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_tiers_give_the_dense_posterior(case, small_limit):
    """Two runs of 1,000 effective draws differ by 0.045 sd in a mean, and by 3% in an sd."""
    rows = table()
    new = pd.concat([rows[:100], rows[:3].assign(a="new", c="new")])

    total = 1200 if case == "groups within levels" else 400  # its sd mixes the slowest

    def fitted():
        model = CASES[case]().update(rows).sample(total, threads=1)
        summary = model.summary().sort_index()
        coefficients = [not str(name).count("sd(") for name in summary.index]
        return model, summary, pd.concat([summary[coefficients], model.linear_predictor(new)])

    dense, dense_summary, wanted = fitted()
    small_limit()
    tiered, summary, found = fitted()
    assert any(tiers_of(tiered))
    assert not any(tiers_of(dense))
    assert summary.index.equals(dense_summary.index)
    assert ((summary["mean"] - dense_summary["mean"]).abs() < 0.25 * summary["sd"]).all()
    gaps = (found["mean"].to_numpy() - wanted["mean"].to_numpy()) / wanted["sd"].to_numpy()
    ratios = found["sd"].to_numpy() / wanted["sd"].to_numpy()
    assert np.sqrt(np.mean(gaps**2)) < 0.06
    assert np.sqrt(np.mean((ratios - 1) ** 2)) < 0.05
    assert np.abs(ratios - 1).max() < 0.15


def adjusted_sds(formula, rows, **options):
    """Of the coefficients and of some rows, from draws with just the approximation's covariance."""
    model = ob.QuantileRegression(formula, quantiles=0.8, **options).update(rows)
    assembly = model.engine.present()[1]
    target, fit = assembly.fits[0].estimate
    covariance = np.array(list(map(fit.curvature.solve, np.eye(assembly.size))))
    noise = np.random.default_rng(0).normal(size=(8000, assembly.size))
    noise = np.linalg.qr(noise - noise.mean(axis=0))[0] * np.sqrt(len(noise))
    positions = np.ones((len(noise), 1, assembly.width))
    draws = positions[:, 0, : assembly.size]
    draws[:] = noise @ np.linalg.cholesky(covariance).T
    if target.tiers:
        assembly.columns.rows.centre(draws, -1)
    assembly.adjust(positions)
    basis = model.engine.present()[0].bases[0]
    named = assembly.report(positions)[:, 0, : len(basis.all_names)]
    at_rows = SampledCoefficients(draws, 1.0).predictor(basis).at(assembly.rows[:80]).moments()
    return np.append(named.std(axis=0), np.sqrt(at_rows.variance))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + a + b", {}),
        ("y ~ x + a", {"sampling_weights": "weight"}),
        ("y ~ x + a * h", {"cluster": "c"}),
        ("y ~ x + a + b", {"cluster": "b"}),
        ("y ~ a + s(t, by=b, k=4)", {"cluster": "day"}),
    ],
)
def test_a_quantiles_tiers_have_the_dense_sandwich(formula, options, small_limit):
    rows = table(1200, (40, 16)).assign(day=np.arange(1200) % 47, weight=lambda d: 0.2 + d.t)
    wanted = adjusted_sds(formula, rows, **options)
    small_limit()
    errors = np.abs(adjusted_sds(formula, rows, **options) / wanted - 1)
    assert np.quantile(errors, 0.95) < 0.04
    assert errors.max() < 0.1  # each fit stops while the curvature of a few tiny cells still moves


LARGE = "x + a + s(t, by=h, k=5) + (1 | b) + (1 | c)"
MODELS = {
    "quantiles": lambda terms, **options: ob.QuantileRegression(
        f"y ~ {terms}", chains=1, seed=0, **options
    ),
    "sur": lambda terms, **options: ob.SUR(
        [f"y ~ {terms}", "w ~ x"], errors="student-t", chains=1, seed=0, **options
    ),
    "counts": lambda terms, **options: ob.NegativeBinomialMCMC(
        f"k ~ {terms}", chains=1, seed=0, **options
    ),
}


@pytest.mark.parametrize("kind", MODELS)
def test_promise_5_a_stream_grows_into_tiers_and_resumes(kind):
    rows = table(2400, (1010, 20))
    model = MODELS[kind](LARGE).update(rows[:40]).sample(4)
    assert not any(tiers_of(model))
    model.update(rows[40:]).sample(10)
    assert len(tiers_of(model)[0]) == 3
    copy = ob.from_bytes(model.to_bytes())
    summary = model.sample(20).summary()
    assert summary.equals(copy.sample(20).summary())
    assert sum("a[T." in str(name) for name in summary.index) == 1009

    new = rows[:4].assign(a=["a0", "new", "a1", "a1"], b=["b0", "b0", "new", "b1"])
    shared = ob.from_bytes(model.posterior().to_bytes())
    np.testing.assert_allclose(shared.predict(new), model.posterior().predict(new), rtol=1e-6)
    np.testing.assert_allclose(model.predict(new.iloc[2].to_dict()), model.predict(new)[2:3])
    assert len(model.group_effects("b")) == 20
    assert np.isfinite(model.score(rows[-50:]).to_numpy()).all()
    assert model.term_summary()["p_value"].between(0, 1).all()


@pytest.mark.parametrize("kind", MODELS)
def test_promise_8_wide_draws_are_few_and_summaries_are_of_them_all(kind, monkeypatch, small_limit):
    small_limit()
    monkeypatch.setattr(run, "_BLOCK_VALUES", 2000)
    monkeypatch.setattr(digest, "_MOST_WAITING", 5000)
    monkeypatch.setattr(digest, "_TRACED_OF_A_TERM", 4)
    rows = table()
    every = MODELS[kind]("x + a + (1 | b)").update(rows).sample(300)
    wanted = every.summary()
    monkeypatch.setattr(draws, "MOST_WIDE_BYTES", 1000)
    monkeypatch.setattr(draws, "FEWEST_WIDE", 64)
    paused = MODELS[kind]("x + a + (1 | b)").update(rows).sample(150)
    model = ob.from_bytes(paused.to_bytes()).sample(300)
    np.testing.assert_array_equal(model.predict(rows), paused.sample(300).predict(rows))
    assert model.to_bytes() == paused.to_bytes()
    assert len(model.draws()) == 75

    found = ob.from_bytes(model.posterior().to_bytes()).summary()
    assert found.equals(paused.summary())
    slack = 0.1 if kind == "quantiles" else 1e-9  # the adjustment is of the kept draws alone
    np.testing.assert_allclose(*(m.linear_predictor(rows)["mean"] for m in (model, every)))
    np.testing.assert_allclose(found["mean"], wanted["mean"], atol=1e-9)
    np.testing.assert_allclose(found["sd"], wanted["sd"], rtol=slack)
    np.testing.assert_allclose(*(m.group_effects("b")["sd"] for m in (model, every)), rtol=slack)
    is_traced = ["[" not in str(name) for name in found.index]
    np.testing.assert_allclose(found[is_traced], wanted[is_traced], rtol=slack)
    if kind == "sur":
        np.testing.assert_allclose(model.error_summary(), every.error_summary())


@pytest.mark.parametrize("kind", MODELS)
def test_promise_10_what_tiers_cannot_take_is_refused_by_update(kind):
    rows = table(2400, (1010, 1500))
    model = MODELS[kind]("a * b").update(rows[:4])
    with pytest.raises(ob.DataError, match="limit is 1,500,000"):
        model.update(rows)
    assert model.n_rows == 4
    model = MODELS[kind]("x + a", prior={"a": ob.Normal(0, 1)}).update(rows[:40])
    with pytest.raises(ob.OptionError, match="may name 50"):
        model.update(rows)


def test_promise_9_a_covariate_that_is_constant_within_levels_is_named(small_limit):
    small_limit()
    model = MODELS["sur"]("x + z + a").update(table()).sample(10)
    with pytest.warns(ob.FitWarning, match="cannot identify z"):
        model.summary()


def test_normal_errors_keep_their_rows_only_if_the_first_need_tiers():
    rows = table(2400, (1010, 20))
    first, second = (ob.SUR(["y ~ a", "w ~ x"], errors="normal") for _ in range(2))
    with pytest.raises(ob.DataError, match="window="):
        first.update(rows[:100]).update(rows[100:])
    second.update(rows).update(rows[:100])
    assert second.engine.state.stream.rows.held == 2500
    with pytest.raises(ob.OptionError, match="keeps its rows"):
        ob.merge([second, second])
