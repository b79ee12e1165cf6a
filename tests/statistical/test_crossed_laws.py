"""Several large terms, held sparsely, under a law with several predictors."""

import warnings

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from tests.reference.compound_counts import simulate
from tests.reference.crossed import (
    assert_alike,
    assert_exact,
    densely,
    is_sparse,
    law_table,
    sparsely,
)

pytestmark = [
    pytest.mark.filterwarnings("error::onlinebayes.FitWarning"),
    pytest.mark.usefixtures("unsampled"),
]

TERMS = "x + (1 | g) + (1 | h)"
LAWS = {
    "inflated": ("sparse", {"zero_inflation": "~ x"}),
    "hurdle": ("sparse", {"hurdle": "~ x + (1 | h)"}),
    "censored": ("capped", {"censored": "is_capped"}),
    "linear": ("y", {"variance": "linear"}),
    "kappa": ("y", {"kappa": "~ x"}),
}


@pytest.mark.parametrize("law", LAWS)
def test_each_law_matches_its_dense_fit(law):
    response, options = LAWS[law]
    rows = law_table(8000, 200, 140)
    ours, theirs = (fit(f"{response} ~ {TERMS}", rows, **options) for fit in (sparsely, densely))
    assert_alike(ours.summary(), theirs.summary())
    assert_alike(ours.group_effects("g"), theirs.group_effects("g"))
    assert ours.predict(rows[:400]) == pytest.approx(theirs.predict(rows[:400]), rel=0.02)


@pytest.mark.parametrize(
    ("terms", "options", "n_g"),
    [
        (TERMS, {"zero_inflation": "~ x + (1 | h)"}, 400),
        (TERMS, {"zero_inflation": "~ x + (1 | h)"}, 140),
        ("x + h + (1 | g)", {"hurdle": "~ x + (1 | h)"}, 140),
    ],
)
def test_parts_that_share_a_factor_have_the_dense_fits_effects(terms, options, n_g):
    """With 140 levels of g, the shared tier is the last."""
    rows = law_table(8000, n_g, 140)
    both = [fit(f"sparse ~ {terms}", rows, **options) for fit in (sparsely, densely)]
    both[0] = ob.from_bytes(both[0].posterior().to_bytes())
    assert_alike(*(m.group_effects("g") for m in both))
    assert_alike(*(m.linear_predictor(rows[:400]) for m in both))
    assert_alike(*(m.linear_predictor(rows[:400], "(1|h)", part="zero") for m in both))
    assert both[0].predict(rows[:400]) == pytest.approx(both[1].predict(rows[:400]), rel=0.02)


@pytest.mark.parametrize("law", ["hurdle", "inflated", "censored"])
def test_groups_of_one_or_two_rows_settle_where_the_plain_law_does(law):
    """Kappa and the sds then explain the same spread."""
    warnings.filterwarnings("ignore", "Every row is censored")
    response, options = LAWS[law]
    options = {"hurdle": "~ x"} if law == "hurdle" else options
    rows = law_table(2500, 1500, 1200, log_mean=1.2, sd=0.6)
    found = sparsely(f"{response} ~ {TERMS}", rows, **options).summary()
    plain = sparsely(f"y ~ {TERMS}", rows).summary()["mean"]
    for name in ("sd(1|g)", "sd(1|h)"):
        assert abs(found.loc[name, "mean"] - plain[name]) < 3 * found.loc[name, "sd"]
    assert abs(found.loc["kappa", "mean"] - plain["kappa"]) < 2 * found.loc["kappa", "sd"]


def test_small_groups_among_extra_zeros_have_the_exact_samplers_kappa_and_sds():
    """Those are from four chains of 1,500 draws. A group of zeros alone may curve upward."""
    rng = np.random.default_rng(21)
    a, b = rng.normal(size=(2, 10_000))
    g, h = rng.integers(3500, size=len(a)), rng.integers(200, size=len(a))
    noise = rng.normal(size=3960)
    effects = 0.6 * noise[g] + 0.3 * noise[3500 + h]
    y = simulate(rng, (1, 1), 1 + 0.4 * a - 0.3 * b + effects, 0.7 + 0 * a, 0.5 * a - 1)
    rows = pd.DataFrame({"y": y, "a": a, "b": b, "g": g, "h": h})
    model = sparsely("y ~ a + b + (1 | g) + (1 | h)", rows, zero_inflation="~ a")
    exact = {"kappa": (1.873, 0.118), "sd(1|g)": (0.587, 0.0214), "sd(1|h)": (0.282, 0.0213)}
    assert_exact(model, exact)


def test_the_means_small_groups_leave_a_hurdles_own_effects_alone():
    rows = law_table(4000, 1000, 5, log_mean=2, sd=1)
    formulas = "sparse ~ (x | g)", "sparse ~ x"
    fits = (densely(each, rows, hurdle="~ (1 | g)") for each in formulas)
    assert_alike(*(each.linear_predictor(rows[:200], part="zero") for each in fits))


def of_law(law, terms=TERMS):
    response, options = LAWS[law]
    return f"{response} ~ {terms}", options


@pytest.mark.parametrize(("law", "size"), [("inflated", 1), ("hurdle", 370)])
def test_promise_1_a_stream_ends_at_the_batch_fit(law, size):
    formula, options = of_law(law)
    rows = law_table(4000, 200, 140)
    stream = sparsely(formula, rows[:3000], **options)
    for start in range(3000, len(rows), size):
        stream.update(rows[start : start + size].to_dict("list"))
    batch = sparsely(formula, rows, **options)
    assert np.std(np.log(stream.predict(rows) / batch.posterior().predict(rows))) < 0.05
    assert stream.predict(rows.iloc[0].to_dict()) == pytest.approx(stream.predict(rows[:1]))
    assert_alike(stream.summary(), batch.summary())


def test_promise_1_sums_from_before_the_terms_grew_still_count():
    formula, options = of_law("hurdle")
    rows = law_table(40_000, 150, 200)
    rows = rows.iloc[np.argsort(pd.factorize(rows.h)[0], kind="stable")]
    model = sparsely(formula, rows, 4000, **options)
    assert model.engine.state.held.sealed
    model = ob.from_bytes(model.to_bytes())
    assert_alike(model.summary(), sparsely(formula, rows, **options).summary(), sds=0.1)


def test_promise_5_a_file_goes_on_bit_for_bit_and_a_posterior_stands_alone():
    formula, options = of_law("hurdle", "s(z) + g + (1 + x | h)")
    rows = law_table(7000, 200, 140)
    model = sparsely(formula, rows[:4000], **options)
    copy = ob.from_bytes(model.to_bytes())
    model.summary()
    for each in (model, copy):
        each.update(rows[4000:4100]).update(rows[4100:])
    assert model.to_bytes() == copy.to_bytes()
    alone = ob.from_bytes(model.posterior().to_bytes())
    assert_alike(alone.summary(), model.summary(), 1e-6, 1e-6)
    assert alone.predict(rows[:50]) == pytest.approx(model.posterior().predict(rows[:50]))


def test_weights_retraction_and_forgetting_count_rows_as_they_should():
    formula, options = of_law("inflated")
    rows = law_table(6000, 200, 140)
    twice = sparsely(formula, pd.concat([rows, rows[:2000]]), **options)
    weighted = sparsely(formula, rows.assign(n=1 + (rows.index < 2000)), weights="n", **options)
    assert_alike(twice.summary(), weighted.summary())
    assert_alike(twice.retract(rows[:2000]).summary(), sparsely(formula, rows, **options).summary())
    faded = rows.assign(n=2.0 ** ((rows.index - rows.index[-1]) / 4000))
    assert_alike(
        sparsely(formula, rows, 2000, half_life=4000, **options).summary(),
        sparsely(formula, faded, weights="n", **options).summary(),
    )


def test_merging_and_dask_give_the_batch_fit():
    dd = pytest.importorskip("dask.dataframe")
    from onlinebayes.adapters import dask

    formula, options = of_law("hurdle")
    rows = law_table(8000, 200, 140)
    whole = sparsely(formula, rows, **options).summary()
    parts = [part for _, part in rows.groupby(pd.factorize(rows.h)[0] % 20 > 0)]
    shards = [ob.NegativeBinomialRegression(formula, **options).update(part) for part in parts]
    assert sorted(map(is_sparse, shards)) == [False, True]
    assert_alike(ob.merge(shards).summary(), whole)
    model = ob.NegativeBinomialRegression(formula, **options)
    assert_alike(dask.update(model, dd.from_pandas(rows, 3), scheduler="sync").summary(), whole)


def test_the_calls_after_the_fit_agree_with_the_dense_fit():
    formula, options = of_law("hurdle", "x + f + (1 | g) + (1 | h)")
    rows = law_table(6000, 200, 140)
    both = [fit(formula, rows, **options) for fit in (sparsely, densely)]
    ours, theirs = both
    assert ours.loo(rows)["elpd_loo"] == pytest.approx(theirs.loo(rows)["elpd_loo"], abs=2)
    np.testing.assert_allclose(*(m.term_summary()["edf"] for m in both), rtol=0.05, atol=2)
    assert_alike(*(m.average_prediction(rows[:500], by="f") for m in both), 0.15, 0.08)
    assert ours.prior_summary().index.equals(theirs.prior_summary().index)
    assert ours.check().index.equals(theirs.check().index)
    asked = rows[:40].assign(g="new")
    np.testing.assert_allclose(*(m.predictive(asked).cdf(2) for m in both), atol=0.01)
