"""Count laws with several linear predictors: against R, a batch, the truth and the exact chain."""

import math
import re

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.engines.streaming.parts import thinning
from onlinebayes.families.compound.law import draw_counts
from onlinebayes.posterior.diagnostics import diagnose
from tests.reference.compound_counts import OPTIONS, TRUTH, gap, table

Model = ob.NegativeBinomialRegression
_PARTS = {"mean": "{}", "zero": "zero({})", "dispersion": "log_kappa({})"}


def as_in_r(data, fit):
    options = {"kappa": math.inf} if fit["family"] == "poisson" else {}
    options |= {"variance": "linear"} if fit["family"] == "nbinom1" else {}
    options |= {"kappa": fit["dispformula"]} if fit["dispformula"] != "~ 1" else {}
    if fit["ziformula"] != "~ 0":
        options["hurdle" if "truncated" in fit["family"] else "zero_inflation"] = fit["ziformula"]
    rows = data(fit["file"])
    return rows, Model(fit["formula"], seed=0, **options).update(rows)


@pytest.mark.parametrize(
    "names",
    [
        [f"salamanders_{law}" for law in ("poisson", "nb2", "nb1", "zip", "dispersion")],
        ["owls_nb2", "owls_zinb", "owls_zinb1"],
        ["biochemists_nb2", "biochemists_zip", "biochemists_hurdle"],
    ],
    ids=lambda names: names[0].split("_")[0],
)
def test_fits_and_their_ranks_are_glmmtmbs_or_else_the_exact_samplers(
    data, families, names, full_runs
):
    models, aic = {}, {}
    for name in names:
        fit = families[name]
        rows, models[name] = as_in_r(data, fit)
        aic[name] = fit["aic"]
        summary = models[name].summary()
        ours = {re.sub(r"\[T\.(.*?)\]", r"\1", each): each for each in summary.index}
        apart, wider = [], []
        for part, pattern in _PARTS.items():
            for term, value in fit.get(part, {}).get("coef", {}).items():
                row = summary.loc[ours[pattern.format(term.strip("()"))]]
                error = fit[part]["se"][term]
                wider += [row.name] * (row["sd"] != pytest.approx(error, 0.2))
                apart += [row.name] * int(abs(row["mean"] - value) > 0.3 * error)
        if apart or wider:
            found = ob.accuracy(models[name], rows, ess=1000)
            assert (found.loc[apart, "shift"].abs() < 0.15).all()
            np.testing.assert_allclose(found.loc[wider, "sd_ratio"], 1, atol=0.1)
    elpd = ob.compare(models, rows)["elpd"]
    assert all(elpd[a] > elpd[b] for a in names for b in names if aic[a] < aic[b] - 10)


@pytest.fixture
def small_sample(monkeypatch):
    """An eighth of the live rows, so that a short stream freezes most of its own."""
    monkeypatch.setattr(thinning, "_LEAST_ROWS", 1024)


def whole(monkeypatch, formula, rows, **options):
    with monkeypatch.context() as patch:
        patch.setattr(thinning, "_LEAST_ROWS", len(rows))
        return Model(formula, **options).update(rows)


@pytest.mark.parametrize("name", OPTIONS)
def test_a_stream_stays_near_the_batch_and_the_truth(name, monkeypatch, small_sample):
    options = OPTIONS[name]
    rows = table(options, 12_000)
    batch = whole(monkeypatch, "y ~ a + b", rows, **options)
    summary = batch.summary()
    assert (abs(summary["mean"] - pd.Series(TRUTH)) / summary["sd"]).max() < 3.5
    for order, allowed in (rows, 0.1), (rows.sort_values("a"), 0.5):
        model = Model("y ~ a + b", **options)
        for start in range(0, len(rows), 1000):
            model.update(order[start : start + 1000])
        assert model.engine.state.memory.frozen is not None
        assert gap(model, batch) < allowed


def test_shards_and_partitions_add_up_with_groups_in_two_parts(monkeypatch, small_sample):
    import dask.dataframe as dd

    from onlinebayes.adapters import dask as adapter

    formula, options = "y ~ a + b + (1 + a | g)", {"zero_inflation": "~ a + b + (1 | g)"}
    rows = table(options, 12_000, groups=20, sd=0.4)
    batch = whole(monkeypatch, formula, rows, **options)
    shards = [Model(formula, **options).update(rows[j::3]) for j in range(3)]
    assert all(each.engine.state.memory.frozen for each in shards)
    assert gap(ob.from_bytes(ob.merge(shards).to_bytes()), batch) < 0.1
    parts = dd.from_pandas(rows.sort_values("a", ignore_index=True), npartitions=3)
    assert gap(adapter.update(Model(formula, **options), parts, scheduler="sync"), batch) < 0.1


def test_frozen_sites_follow_a_change_of_the_eliminated_grouping(monkeypatch, small_sample):
    monkeypatch.setattr(thinning, "_MOST_EXCESS", 2)  # or else every row would stay live
    formula, options = "y ~ a + (1 | g) + (1 | h)", OPTIONS["inflated"]
    rows = table(options, 8000, groups=12, sd=0.4)
    rows["h"] = np.where(rows.index < 5000, rows.index % 5, rows.index % 251)
    model = Model(formula, **options).update(rows[:5000])
    assert model.engine.state.memory.frozen is not None
    assert model.update(rows[5000:]).engine.state.memory.layouts.layouts[0].eliminated == 1
    assert gap(model, whole(monkeypatch, formula, rows, **options)) < 0.1


@pytest.mark.parametrize("name", OPTIONS)
def test_every_law_merges_and_runs_on_dask_and_in_river(name, monkeypatch, small_sample):
    import dask.dataframe as dd

    from onlinebayes.adapters import dask as adapter
    from onlinebayes.adapters.river import NegativeBinomialRegressor

    formula, options = "y ~ a + b", OPTIONS[name]
    rows = table(options, 6000)
    batch = whole(monkeypatch, formula, rows, **options)
    assert (
        gap(ob.merge([Model(formula, **options).update(rows[j::2]) for j in (0, 1)]), batch) < 0.1
    )
    parts = dd.from_pandas(rows, npartitions=2)
    assert gap(adapter.update(Model(formula, **options), parts, scheduler="sync"), batch) < 0.1
    regressor = NegativeBinomialRegressor("a + b", **options)
    for row in rows.to_dict("records"):
        y = row.pop("y")
        regressor.learn_one(row, y)
    assert gap(regressor.model, batch) < 0.1


@pytest.mark.parametrize("name", OPTIONS)
def test_weights_are_copies_and_forgetting_is_weights(name, unsampled):
    options = OPTIONS[name]
    rows = table(options, 2000).assign(w=lambda each: 1 + each.index % 3)
    copies = Model("y ~ a + b", **options).update(rows.loc[rows.index.repeat(rows.w)])
    assert gap(Model("y ~ a + b", weights="w", **options).update(rows), copies) < 0.02
    forgetful = Model("y ~ a + b", half_life=1000, **options).update(rows[:700]).update(rows[700:])
    aged = rows.assign(w=2 ** ((rows.index - 1999) / 1000))
    assert gap(forgetful, Model("y ~ a + b", weights="w", **options).update(aged)) < 0.02


def test_the_sd_of_groups_with_two_rows_counts_those_with_only_zeros():
    rows = table(OPTIONS["inflated"], 12_000, groups=6000, sd=0.6)
    found = Model("y ~ a + b + (1 | g)", **OPTIONS["inflated"]).update(rows).summary()
    assert abs(found.loc["sd(1|g)", "mean"] - 0.6) < 3 * found.loc["sd(1|g)", "sd"]


def geweke(options, sweeps=6000, fault=0.0):
    """The largest z-score of the moments of a chain that redraws its data, against the prior's."""
    rng = np.random.default_rng(2)
    has_kappa = "kappa" not in options
    prior = {"sd(1|g)": ob.LogNormal(-1, 0.5)}
    prior |= {"kappa": ob.LogNormal(0, 0.5)} if has_kappa else {}
    model = ob.NegativeBinomialMCMC("y ~ a + (1 | g)", prior=prior, **options)
    sampler = model.update(table(options, 10, groups=3)).engine.present()[1]
    target, n_gamma = sampler.target, sampler.target.transform.shape[1]
    precisions = 4.0 * (np.arange(n_gamma) != (2 if has_kappa else -1))
    target = target._replace(fixed_precision=np.diag(precisions), fixed_linear=np.zeros(n_gamma))
    sampler.target = target
    state = sampler.start([rng])
    state.rate, state.centres, state.spreads = 0.0, np.array([-0.8, 0]), np.array([0.5, 1])
    sampler.prepare(state)
    stock = 2.0 if "censored" in options else np.inf
    draws = np.empty((sweeps, sampler.width))
    for sweep in range(sweeps):
        eta, log_kappa, logit = target.linear_predictor(state.positions[0]).T
        y = draw_counts(rng, target.form, np.column_stack([eta, log_kappa, logit + fault]))
        sampler.target = target._replace(counts=np.minimum(y, stock), censored=1.0 * (y >= stock))
        sampler.run(state, 0, rng, draws[sweep : sweep + 1])
    log_sd = draws[:, -2:-1]
    effects = draws[:, n_gamma:-2] / np.exp(log_sd)
    z = np.hstack([2 * draws[:, :n_gamma], effects, 2 * (log_sd + 1)])
    moments = np.hstack([z, z**2 - 1])
    errors = moments.std(axis=0) / np.sqrt(diagnose(moments[None]).ess)
    return np.abs(moments.mean(axis=0) / errors).max()


@pytest.mark.parametrize("name", OPTIONS)
def test_the_exact_sampler_passes_gewekes_test(name):
    assert geweke(OPTIONS[name]) < 4


def test_gewekes_test_fails_when_the_law_is_wrong():
    assert geweke(OPTIONS["inflated"], fault=0.5) > 6


@pytest.mark.parametrize("terms", [" + ".join(f"x{j}" for j in range(40)), "C(g)"], ids=len)
def test_zero_inflation_with_many_idle_terms_in_both_parts_names_the_cause(terms, unsampled):
    """The columns pick out single zeros, and then rounding decides whether the steps settle."""
    rng = np.random.default_rng(0)
    n = 3000 if terms == "C(g)" else 400
    rows = {f"x{j}": rng.normal(size=n) for j in range(40)} | {"g": rng.integers(130, size=n)}
    rows["y"] = rng.negative_binomial(2, 2 / 3, n) * (rng.random(n) > 0.12)
    model = ob.NegativeBinomialRegression(f"y ~ {terms}", zero_inflation=f"~ {terms}").update(rows)
    assert model.engine.approximation().converged or terms != "C(g)"
    assert model.predict(rows).mean() == pytest.approx(rows["y"].mean(), 0.2)
    assert any("fewer" in each for each in model.engine.approximation().cautions())


def test_zeros_that_may_be_extra_ones_do_not_run_off_with_a_smooths_sd(unsampled):
    for seed in range(3):
        rows = table(OPTIONS["inflated"], 80, seed, groups=4)
        model = Model("y ~ s(a, by=C(g))", zero_inflation="~ 1").update(rows)
        found = model.engine.approximation().found
        assert found.converged
        assert max(found.solution.sds[0].log_sds.values()) < 1
