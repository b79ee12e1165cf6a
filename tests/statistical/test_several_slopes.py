"""Several small group terms with slopes, all but one of which have stored columns."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes import NegativeBinomialRegression as Counts
from onlinebayes.engines.streaming.regrouping import regrouped
from tests.reference.crossed import assert_alike, is_sparse

pytestmark = pytest.mark.filterwarnings("error::onlinebayes.FitWarning")

BOTH = "y ~ x + z + (1 + x | g) + (1 + z | h)"


def table(n, n_g, n_h, zeros=0.0):
    rng = np.random.default_rng(0)
    g, h = rng.integers(n_g, size=n), rng.integers(n_h, size=n)
    x, z = rng.normal(size=n), rng.normal(5, 2, n)
    eta = 1 + rng.normal(0, 0.5, n_g)[g] + rng.normal(0.3, 0.3, n_g)[g] * x
    eta += rng.normal(0, 0.5, n_h)[h] + rng.normal(0, 0.15, n_h)[h] * (z - 5)
    y = rng.negative_binomial(3, 3 / (3 + np.exp(eta))) * (rng.random(n) >= zeros)
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": g, "h": h})


def streamed(formula, rows, size, **options):
    model = Counts(formula, seed=0, **options)
    for start in range(0, len(rows), size):
        model.update(rows[start : start + size])
    return model


@pytest.mark.parametrize(
    "options", [{}, {"zero_inflation": "~ 1"}, {"approximation": "polya-gamma"}]
)
def test_either_term_may_be_the_eliminated_one(options, unsampled):
    rows = table(600, 8, 8, zeros=0.25 * ("zero_inflation" in options))
    one, other = (
        Counts(formula, **options).update(rows)
        for formula in (BOTH, "y ~ x + z + (1 + z | h) + (1 + x | g)")
    )
    assert_alike(one.summary(), other.summary().loc[one.summary().index])
    assert_alike(one.linear_predictor(rows), other.linear_predictor(rows))
    for term in "gh":
        assert_alike(one.group_effects(term), other.group_effects(term))
    tests = one.term_summary(), other.term_summary().loc[one.term_summary().index]
    np.testing.assert_allclose(tests[0]["edf"], tests[1]["edf"], rtol=0.05)
    np.testing.assert_allclose(tests[0]["statistic"], tests[1]["statistic"], rtol=0.05)


@pytest.mark.parametrize(
    "terms",
    [
        "(1 + x | g) + (1 + z | h)",
        "(0 + x | g) + (0 + z | h) + (1 | h)",
        "z:C(h) + (0 + z | h) + (x | g)",
    ],
)
def test_sums_are_the_same_function_whichever_term_is_eliminated(terms):
    rows = table(300, 5, 4)
    engine = Counts(f"y ~ {terms}").update(rows).engine
    memory = engine.state.memory
    live = memory.likelihood(engine.spec, memory.rows[:0], memory.weights[:0])
    points = live.points(memory.posterior)
    layouts = [replace(memory.layout, eliminated=j) for j in (0, 1)]
    sums = [live._replace(layout=each).sums(live.weights, memory.hyper, points) for each in layouts]
    fits = []
    for frozen in sums[1], regrouped(sums[0], *layouts):
        solver = type(engine.approximation().solver)(engine.spec, layouts[1], sums[1].plain_sums())
        hyper = replace(memory.hyper, group=None, log_sds={})
        fits.append(solver.solve(frozen.at(hyper.lanes(engine.spec.family, frozen)), hyper))
    for ours, theirs in zip(
        *(each.posterior.points(layouts[1], live.rows) for each in fits), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("options", [{}, {"variance": "linear"}])
def test_promise_1_shards_that_eliminate_different_terms_merge(options):
    rows = table(36_000, 12, 8)
    shards = [Counts(BOTH, **options).update(rows[rows.g % 2 == j]) for j in range(2)]
    merged = ob.from_bytes(ob.merge(shards).to_bytes())
    assert_alike(merged.summary(), Counts(BOTH, **options).update(rows).summary(), sds=0.1)


def test_promise_8_the_rows_are_summed_and_can_be_retracted():
    rows = table(60_000, 12, 9)
    model = streamed(BOTH, rows, 3000)
    assert not is_sparse(model)
    assert len(model.engine.state.memory.rows) < 8000
    model = ob.from_bytes(model.retract(rows[:2000]).to_bytes())
    assert_alike(model.summary(), Counts(BOTH).update(rows[2000:]).summary(), sds=0.2)


def test_a_hurdle_has_slopes_beside_another_grouping_in_the_mean(unsampled):
    rows = table(4000, 30, 6)
    rng = np.random.default_rng(1)
    logits = rng.normal(0, 0.5, 30)[rows.g] + rng.normal(0, 0.8, 30)[rows.g] * rows.x / 10
    rows["y"] = (rows.y + 1) * (rng.logistic(size=len(rows)) > logits)
    rows["x"] /= 10
    beside, alone = (
        Counts(formula, hurdle="~ (1 + x | g)").update(rows) for formula in ("y ~ (1 | h)", "y ~ 1")
    )
    names = [name for name in alone.summary().index if name.startswith("zero(")]
    assert len(names) == 4
    assert_alike(beside.summary().loc[names], alone.summary().loc[names])


def test_a_drift_that_does_not_move_leaves_the_terms_as_they_were():
    rows = table(2000, 40, 30)
    still = Counts(BOTH).update(rows).summary()
    drifting = Counts(f"{BOTH} + drift(half_life=100)").update(rows).summary()
    assert_alike(drifting.loc[still.index], still, sds=0.5, widths=0.2)


def test_curves_that_multiply_a_number_share_a_factor_with_slopes():
    rows = table(1500, 4, 40).assign(u=lambda t: t.index % 97 / 97)
    found = Counts(f"{BOTH} + z:s(u, by=C(g), k=5)").update(rows).summary()
    assert abs(found.loc["sd(z|h)", "mean"] - 0.15) < 3 * found.loc["sd(z|h)", "sd"]
