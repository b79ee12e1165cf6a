"""Several large terms, held sparsely, give the answers of dense algebra."""

import math
import warnings

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.design import limits, tiering
from onlinebayes.engines.streaming.crossed import skewness
from tests.reference.crossed import (
    assert_alike,
    densely,
    is_sparse,
    law_table,
    sparsely,
    table,
    with_few_columns,
)

pytestmark = pytest.mark.filterwarnings("error::onlinebayes.FitWarning")

GROUPS = "y ~ x + w + (1 | g) + (1 | h)"


def assert_same_fit(ours, theirs, rows, terms=(), **bounds):
    assert_alike(ours.summary(), theirs.summary(), **bounds)
    for term in (None, *terms):
        assert_alike(*(m.linear_predictor(rows[:400], term) for m in (ours, theirs)), **bounds)
        if term and "|" in term:
            assert_alike(ours.group_effects(term), theirs.group_effects(term), **bounds)


@pytest.mark.parametrize("shape", ["random", "nested", "unequal", "clustered"])
def test_groups_match_the_dense_fit(shape):
    rows = table(2400, 600, 150, shape)
    assert_same_fit(sparsely(GROUPS, rows), densely(GROUPS, rows), rows, ["(1|g)", "(1|h)"])


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("y ~ x + g + h", ["g", "h", "Intercept", "x"]),
        ("y ~ 0 + x + g + (1 | h)", ["g", "(1|h)"]),
        ("y ~ f + s(z) + (1 + x | g) + (1 | h) + offset(w)", ["f", "s(z)", "(1+x|g)", "(1|h)"]),
    ],
)
def test_other_terms_match_the_dense_fit(formula, terms):
    rows = table(12_000, 200, 140)
    assert_same_fit(sparsely(formula, rows), densely(formula, rows), rows, terms)


def test_groups_of_an_interaction_match_the_dense_fit():
    rows = table(12_000, 200, 140)
    rng = np.random.default_rng(1)
    rows["y"] = rng.binomial(rows.y, rng.uniform(0.4, 1, 420)[pd.factorize(rows.f + rows.h)[0]])
    formula = "y ~ x + (1 | g) + (1 | h) + (1 | f) + (1 | f:h)"
    terms = ["(1|f)", "(1|h)", "(1|f:h)"]
    assert_same_fit(sparsely(formula, rows), densely(formula, rows), rows, terms)


@pytest.mark.parametrize("n_groups", [6, 20, 50])
def test_effects_whose_sd_may_be_zero_shrink_as_the_exact_ones_do(n_groups, monkeypatch):
    """The groups are eliminated, stored or in a tier."""
    monkeypatch.setattr(tiering, "_MANY_LEVELS", 32)
    rows = law_table(1200, 40, 32).assign(k=lambda t: t.index % n_groups)
    formula = "y ~ x + (1 | k)" + (n_groups > 6) * " + (1 | g) + (1 | h)"
    exact = ob.NegativeBinomialMCMC(formula, seed=0).update(rows).sample(1000)
    theirs = exact.group_effects("k")["mean"]
    for fitted in (densely, sparsely)[: 1 + (n_groups > 6)]:
        ours = fitted(formula, rows).group_effects("k")["mean"]
        assert ours @ theirs / (ours @ ours) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("y ~ x + g * f", ["g", "f", "g:f"]),
        ("y ~ g:f", ["g:f"]),
        ("y ~ g * x", ["g", "x", "g:x"]),
        ("y ~ x + s(z, by=g, k=8)", ["s(z)"]),
    ],
)
def test_interactions_and_curves_by_level_match_the_dense_fit(formula, terms):
    rows = table(24_000, 40, 5)
    with with_few_columns():
        model = sparsely(formula, rows)
    assert_same_fit(model, densely(formula, rows), rows, terms)


@pytest.mark.parametrize(
    ("terms", "n_g", "n_h", "expected"),
    [
        ("g * h", 15, 15, True),
        ("g * h", 10, 10, False),
        ("h / g", 130, 2, True),
        ("g * x", 110, 2, True),
        ("s(z, by=g, k=12)", 20, 2, True),
        ("s(day, by=g, k=12)", 20, 2, False),
        ("s(serial, by=g, k=12)", 20, 2, False),
        ("(1 | g) + (1 | h)", 20_000, 70, True),
        ("(1 | g) + (1 | h)", 200, 70, False),
    ],
)
def test_wide_terms_are_sparse_unless_they_may_be_smooths_of_time(terms, n_g, n_h, expected):
    rows = table(2400, n_g, n_h).assign(day=lambda t: 50 * t.z, serial=np.arange(2400) // 60)
    assert is_sparse(ob.NegativeBinomialRegression(f"y ~ {terms}").update(rows)) == expected


@pytest.mark.parametrize("n_levels", [4, 50])
def test_slopes_by_level_do_not_depend_on_the_reference(n_levels):
    rows = table(20 * n_levels, n_levels, 2)
    rows["y"] = np.random.default_rng(0).poisson(3 * np.exp(0.6 * rows.x * (rows.g == "g0")))
    rows["x"] += 1000
    fits = (densely(f"y ~ C(g, ref='{each}') * x", rows, kappa=math.inf) for each in ("g0", "g1"))
    assert_alike(*(each.linear_predictor(rows) for each in fits))


@pytest.mark.parametrize("formula", ["y ~ x + g + (1 | h)", "y ~ 0 + x + g + (1 | h)"])
def test_promise_3_a_covariate_may_lie_far_from_zero_and_differ_between_levels(formula):
    rows = table(6000, 200, 140)
    rows["x"] += 2000 + 5 * np.sin(pd.factorize(rows.g)[0])
    assert_same_fit(sparsely(formula, rows), densely(formula, rows), rows)


@pytest.mark.parametrize(
    ("formula", "sizes"), [("y ~ x + g + h", (200, 140)), ("y ~ x + s(z, by=g, k=6)", (40, 5))]
)
def test_priors_on_the_intercept_and_on_levels_match_the_dense_fit(formula, sizes):
    rows = table(8000, *sizes)
    named = {"Intercept": (1, 0.05), "g[T.g7]": (1, 0.1), "g[T.g9]": (0, 1e-4), "x": (0.2, 0.02)}
    prior = {name: ob.Normal(*law) for name, law in named.items()}
    with with_few_columns():
        model = sparsely(formula, rows, prior=prior)
    assert_same_fit(model, densely(formula, rows, prior=prior), rows)


def test_several_terms_have_correlated_slopes():
    rows = table(20_000, 150, 200)
    rng = np.random.default_rng(1)
    codes = pd.factorize(rows.h)[0]
    effects = rng.multivariate_normal([0, 0], [[0.09, 0.042], [0.042, 0.04]], 200)
    eta = 1 + effects[codes, 0] + effects[codes, 1] * rows.x
    eta += rng.normal(0, 0.25, 150)[pd.factorize(rows.g)[0]] * (rows.z - 0.5)
    rows["y"] = rng.negative_binomial(5, 5 / (5 + np.exp(eta)))
    found = sparsely("y ~ x + z + (1 + x | h) + (1 + z | g)", rows).summary()
    truth = {"sd(1|h)": 0.3, "sd(x|h)": 0.2, "cor(1,x|h)": 0.7, "sd(z|g)": 0.25, "kappa": 5}
    for name, value in truth.items():
        assert abs(found.loc[name, "mean"] - value) < 3 * found.loc[name, "sd"] < value / 2


@pytest.mark.parametrize("size", [1, 370])
def test_promise_1_a_stream_ends_at_the_batch_fit(size):
    rows = table(5000, 300, 150)
    assert_same_fit(sparsely(GROUPS, rows, size), sparsely(GROUPS, rows), rows, ["(1|h)"])


@pytest.mark.parametrize("formula", [GROUPS, "y ~ s(z) + f + (1 + x | g) + h"])
def test_promise_1_sums_from_before_the_terms_grew_still_count(formula):
    rows = table(30_000, 150, 200)
    rows = rows.iloc[np.argsort(pd.factorize(rows.h)[0], kind="stable")]
    model = sparsely(formula, rows, 2000)
    assert model.engine.state.held.sealed
    model = ob.from_bytes(model.to_bytes())
    assert_same_fit(model, sparsely(formula, rows), rows, sds=0.1)


def test_promise_8_with_many_rows_for_each_effect_it_turns_dense_and_stays_small():
    rows = table(200_000, 130, 130)
    model = sparsely(GROUPS, rows[:20_000]).update(rows[20_000:])
    assert not is_sparse(model)
    assert len(model.engine.state.memory.rows) < 10_000
    assert_same_fit(model, densely(GROUPS, rows), rows)


@pytest.mark.parametrize("n_parts", [2, 9])
def test_shards_merge_whether_or_not_they_are_sparse(n_parts):
    rows = table(36_000, 150, 200)
    parts = [part for _, part in rows.groupby(pd.factorize(rows.h)[0] % n_parts)]
    merged = ob.merge([ob.NegativeBinomialRegression(GROUPS).update(part) for part in parts])
    assert is_sparse(merged)
    assert_same_fit(merged, sparsely(GROUPS, rows), rows, ["(1|g)"], sds=0.1)


def test_dask_gives_the_same_fit():
    dd = pytest.importorskip("dask.dataframe")
    from onlinebayes.adapters import dask

    rows = table(8000, 300, 150)
    model = ob.NegativeBinomialRegression(GROUPS).update(rows[:100])
    dask.update(model, dd.from_pandas(rows[100:], 4), scheduler="sync")
    assert is_sparse(model)
    assert_same_fit(model, sparsely(GROUPS, rows), rows)


def test_forecasts_between_refits_learn_new_groups():
    rows = table(9000, 300, 150)
    model = sparsely(GROUPS, rows[:8000])
    fitted = model.engine.state.held
    later = rows[8000:].assign(h=lambda t: t.h.where(t.index % 10 > 0, "new"))
    later.loc[later.h == "new", "y"] *= 3
    for row in later.to_dict("records"):
        model.update(row)
    assert model.engine.state.held is fitted
    quick = np.log(model.predict(later))
    exact = np.log(model.posterior().predict(later))
    assert np.sqrt(np.mean((quick - exact) ** 2)) < 0.05
    assert abs((quick - exact)[later.h == "new"].mean()) < 0.1
    one = later.iloc[0].to_dict()
    assert model.predict(one) == pytest.approx(model.predict(later[:1]))


@pytest.mark.parametrize("shape", ["random", "clustered"])
def test_joint_draws_have_the_dense_fits_totals(shape):
    rows = table(8000, 600, 150, shape)
    asked = pd.concat([rows[:300], rows[:300].assign(g=[f"new{j}" for j in range(300)])])
    ours, theirs = (
        m.linear_predictor_draws(asked) for m in (sparsely(GROUPS, rows), densely(GROUPS, rows))
    )
    np.testing.assert_allclose(ours.std(axis=0), theirs.std(axis=0), rtol=0.1)
    for part in (slice(300), slice(300, None), (asked.h == "h3").to_numpy()):
        assert ours[:, part].sum(axis=1).std() == pytest.approx(
            theirs[:, part].sum(axis=1).std(), rel=0.1
        )


def test_an_unseen_level_is_one_more_like_the_others():
    rows = table(12_000, 200, 140)
    formula = "y ~ f + x + g + h"
    asked = rows[:3].assign(g=["new", "g1", "g1"], h=["h1", "new", "h1"], f=["a", "a", "new"])
    with pytest.warns(ob.FitWarning, match="new"):
        found = [
            m.linear_predictor(asked) for m in (sparsely(formula, rows), densely(formula, rows))
        ]
    assert_alike(*found)


def test_promise_5_a_file_goes_on_bit_for_bit_and_a_posterior_stands_alone():
    rows = table(7000, 300, 150)
    formula = "y ~ s(z) + g + (1 + x | h)"
    model = sparsely(formula, rows[:4000], 1000)
    copy = ob.from_bytes(bytearray(model.to_bytes()))
    model.summary()
    for each in (model, copy):
        each.update(rows[4000:4100]).update(rows[4100:])
    assert model.to_bytes() == copy.to_bytes()
    alone = ob.from_bytes(model.posterior().to_bytes())
    for term in (None, "g", "s(z)"):
        assert_alike(*(m.linear_predictor(rows[:50], term) for m in (alone, model)), 1e-6, 1e-6)


def test_retracted_rows_leave_no_trace():
    rows = table(6000, 300, 150)
    model = sparsely(GROUPS, rows, 1000).retract(rows[100:400])
    left = rows.drop(rows.index[100:400])
    assert_same_fit(model, sparsely(GROUPS, left), left)


def test_a_half_life_bounds_the_rows_and_drops_dead_groups():
    rows = table(40_000, 300, 150)
    rows["g"] += "-" + (rows.index // 2000).astype(str)
    model = sparsely(GROUPS, rows, 2000, half_life=1000)
    assert len(model.engine.state.held.rows) < 20_000
    assert len(model.group_effects("g")) < 2500
    weighted = rows[-12_000:].assign(n=lambda t: 2.0 ** ((t.index - t.index[-1]) / 1000))
    twin = sparsely(GROUPS, weighted, weights="n")
    assert_alike(model.summary()[:3], twin.summary()[:3])


def test_the_calls_after_the_fit_agree_with_the_dense_fit():
    rows = table(6000, 300, 150)
    formula = "y ~ x + z + h + (1 | g) + (0 + x | g)"
    ours, theirs = sparsely(formula, rows), densely(formula, rows)
    assert ours.loo(rows)["elpd_loo"] == pytest.approx(theirs.loo(rows)["elpd_loo"], abs=2)
    tests = ours.term_summary(), theirs.term_summary()
    np.testing.assert_allclose(tests[0]["edf"], tests[1]["edf"], rtol=0.05, atol=2)
    np.testing.assert_allclose(tests[0]["statistic"], tests[1]["statistic"], rtol=0.1, atol=2)
    assert_alike(*(m.average_prediction(rows[:500], by="f") for m in (ours, theirs)), 0.15, 0.08)
    assert_alike(*(m.contrast("h[T.h10] - h[T.h11]")[:1] for m in (ours, theirs)))
    assert ours.prior_summary().index.equals(theirs.prior_summary().index)
    assert ours.check().index.equals(theirs.check().index)
    assert ours.predictive(rows[:5]).rvs(7).shape == (7, 5)


@pytest.mark.parametrize(
    ("formula", "shape", "named"),
    [("y ~ w + g + h", "random", "identify w"), ("y ~ g + h", "nested", "h beside g")],
)
def test_promise_9_what_the_rows_cannot_identify_is_named(formula, shape, named):
    with pytest.warns(ob.FitWarning, match=named):
        sparsely(formula, table(8000, 300, 150, shape)).summary()


def test_a_large_interaction_and_many_curves_are_taken():
    rows = table(60_000, 330, 320)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ob.FitWarning)  # many cells are empty
        assert len(sparsely("y ~ g:h", rows, kappa=math.inf).summary()) == 330 * 320
    curves = sparsely("y ~ x + s(z, by=g, k=6)", table(25_000, 500, 5))
    grid = pd.DataFrame({"g": "g7", "z": np.linspace(0, 1, 9)})
    found = curves.linear_predictor(grid, "s(z)")
    assert (abs(found["mean"] - 0.3 * np.sin(5 * grid.z) + 0.04) < 3 * found["sd"]).all()


def test_promise_10_limits_and_priors_are_refused_by_name():
    rows = table(9000, 1300, 1300)
    with pytest.raises(ob.DataError, match=r"effects of levels.*\(1 \| a:b\)"):
        ob.NegativeBinomialRegression("y ~ g:h").update(rows)
    with pytest.raises(ob.OptionError, match="may name 50"):
        sparsely("y ~ g + h", rows, prior={"g": ob.Normal(0, 1)})


def test_promise_10_rows_past_the_memory_are_summed_if_they_can_be_and_else_refused(monkeypatch):
    monkeypatch.setattr(limits, "_MOST_REFIT_NUMBERS", 1_500_000)
    rows = table(40_000, 300, 150)
    assert not is_sparse(sparsely(GROUPS, rows[:8000]).update(rows[8000:]))
    monkeypatch.setattr(limits, "MOST_GROUP_CELLS", 1000)
    model = sparsely(GROUPS, rows[:24_000])
    with pytest.raises(ob.DataError, match=r"keeps its rows.*may have 3\d,\d+"):
        for start in range(24_000, len(rows), 1000):
            before = model.to_bytes()
            model.update(rows[start : start + 1000])
    assert model.to_bytes() == before
    assert model.summary().loc["x", "mean"] == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ((5000, 200, 140), {"log_mean": -2.5, "sd": 1}),
        ((3000, 600, 300), {"log_mean": -1, "seed": 5}),
        ((2000, 200, 140), {"log_mean": -1, "sd": 0, "seed": 12}),
    ],
)
def test_groups_with_few_events_match_the_dense_fit(sizes, options):
    rows = law_table(*sizes, **options)
    assert_same_fit(sparsely(GROUPS, rows), densely(GROUPS, rows), rows, ["(1|g)", "(1|h)"])


@pytest.mark.parametrize("formula", ["y ~ x + g + (1 | h)", "y ~ x + g + h"])
def test_levels_with_few_events_are_widened_for_skewness(formula, monkeypatch):
    """The model is small, since only then does the dense fit correct every row."""
    monkeypatch.setattr(tiering, "_MANY_LEVELS", 16)
    rows = law_table(1200, 40, 32, log_mean=-2, sd=0.5)
    expected = densely(formula, rows).linear_predictor(rows)["sd"]
    np.testing.assert_allclose(sparsely(formula, rows).linear_predictor(rows)["sd"], expected, 0.05)
    monkeypatch.setattr(skewness, "are_skewed", lambda *_: False)
    assert (sparsely(formula, rows).linear_predictor(rows)["sd"] / expected).min() < 0.9
