"""The manual's table of refused pairs: each of its rows is refused here, with its reason."""

import functools
import math
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes import SUR
from onlinebayes import NegativeBinomialMCMC as Exact
from onlinebayes import NegativeBinomialRegression as Counts
from onlinebayes import QuantileRegression as Quantiles

pytestmark = pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")

PAGE = Path(__file__).parents[2] / "docs/limits.md"
SLOPES = "y ~ x + (f | g)"
DRIFTING = f"{SLOPES} + drift()"
EQUATIONS = ["y ~ x", "v ~ x"]
POLYA = {"approximation": "polya-gamma"}


def table(n_rows):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.random(n_rows), "v": rng.normal(size=n_rows)})
    rows["f"] = rng.choice(["a", "b"], n_rows)
    rows["g"] = rng.integers(12, size=n_rows)
    return rows.assign(y=rng.negative_binomial(2, 0.3, n_rows), w=1.5, t=np.arange(n_rows))


FEW = table(200)
MANY = table(20_000)  # more than any stream holds as rows
GROSS = MANY.assign(y=MANY.y.where(MANY.index % 20 > 0, 9999))
NEW_LEVEL = FEW.assign(f="c")


@functools.cache
def summed(kind, formula, **options):
    return kind(formula, **options).update(MANY)


def merged(model):
    return ob.merge([model, model.blank()])


def merged_halves(formula, first, second):
    return ob.merge([Counts(formula).update(first), Counts(formula).update(second)])


# By a row's first two cells: for each pair in it, the call and some words of the error.
REFUSED = {
    ("`hurdle=`", "`zero_inflation=`, `fractional=True`"): [
        (lambda: Counts("y ~ x", hurdle="~ 1", zero_inflation="~ 1"), "every zero"),
        (lambda: Counts("y ~ x", hurdle="~ 1", fractional=True), "whole counts"),
    ],
    ('`variance="linear"`', "`kappa=math.inf`"): [
        (lambda: Counts("y ~ x", variance="linear", kappa=math.inf), "Poisson"),
    ],
    ('`"polya-gamma"`', "`kappa=math.inf`, another law, `drift()`"): [
        (lambda: Counts("y ~ x", kappa=math.inf, **POLYA), "finite kappa"),
        (lambda: Counts("y ~ x", hurdle="~ 1", **POLYA), "plain negative binomial"),
        (lambda: Counts("y ~ drift()", **POLYA), "gaussian"),
    ],
    ("A list for `kappa=`", "Another law"): [
        (lambda: Counts("y ~ x", kappa=[1, 2], hurdle="~ 1"), "plain negative binomial"),
    ],
    ("`kappa_atoms`", "Another law"): [
        (lambda: Counts("y ~ x", variance="linear").update(FEW).kappa_atoms, "no atoms"),
    ],
    (
        "Terms for zeros or κ",
        "`drift()`, `offset()`",
    ): [
        (lambda: Counts("y ~ x", hurdle="~ drift()"), "Only the mean"),
        (lambda: Counts("y ~ x", kappa="~ offset(x)"), "Only the mean"),
    ],
    ("`drift()`", "`SUR`, `NegativeBinomialMCMC`"): [
        (lambda: SUR(["y ~ drift()"]), "window="),
        (lambda: Exact("y ~ drift()"), "window="),
    ],
    ("A quantile's `drift()`", "`by=`, its own `half_life=`, a number for `max_rows=`"): [
        (lambda: Quantiles("v ~ drift(by=g)"), "one plain drift"),
        (lambda: Quantiles("v ~ drift(half_life=5)"), "one plain drift"),
        (lambda: Quantiles("v ~ drift()", max_rows=2000), "window="),
    ],
    ("`max_rows=`", "`window=`, `cluster=`"): [
        (lambda: Quantiles("v ~ x", max_rows=2000, window=100), "every row"),
        (lambda: Quantiles("v ~ x", max_rows=2000, cluster="g"), "every row"),
    ],
    ("A quantile's `half_life=`", "`window=`"): [
        (lambda: Quantiles("v ~ x", half_life=50, window=100), "what to forget"),
    ],
    ("`cluster=`", "`adjust=False`"): [
        (lambda: Quantiles("v ~ x", cluster="g", adjust=False), "adjustment"),
    ],
    ("Mixture SUR", "No intercept, or a constraint on one"): [
        (lambda: SUR(["y ~ 0 + x", "v ~ x"]).update(FEW).summary(), "mean"),
        (lambda: SUR(EQUATIONS, constraints="y:Intercept = 1").update(FEW).summary(), "mean"),
    ],
    ("`sur_mle`", "Smooths, groups"): [
        (lambda: ob.sur_mle(["y ~ s(x)"], FEW), "use SUR"),
        (lambda: ob.sur_mle(["y ~ (1 | g)"], FEW), "use SUR"),
    ],
    ("`ob.merge`, Dask", "`drift()`"): [(lambda: merged(Counts("y ~ drift()")), "in order")],
    (
        "`ob.merge`, Dask",
        "Exact counts, `window=`, Student-t and mixture SUR, quantiles with `half_life=` or no "
        "`max_rows=`",
    ): [
        (lambda: merged(Exact("y ~ x")), "keeps its rows"),
        (lambda: merged(SUR(EQUATIONS, errors="normal", window=100)), "keeps its rows"),
        (lambda: merged(SUR(EQUATIONS, errors="student-t")), "keeps its rows"),
        (lambda: merged(SUR(EQUATIONS)), "keeps its rows"),
        (lambda: merged(Quantiles("v ~ x", max_rows=2000, half_life=50)), "keeps its rows"),
        (lambda: merged(Quantiles("v ~ x")), "keeps its rows"),
    ],
    ("`ob.merge`", "Knots that differ, or levels left of a bar that differ"): [
        (lambda: merged_halves("y ~ s(x)", FEW[:100], FEW[100:]), "range="),
        (lambda: merged_halves("y ~ (f | g)", FEW, NEW_LEVEL), "one formula"),
    ],
    ("`retract`", "Summed rows, with `drift()`"): [
        (lambda: summed(Counts, DRIFTING).retract(MANY[:5]), "drift"),
    ],
    ("`retract`", "Old rows that still count, with `half_life=` and no `time=`"): [
        (
            lambda: summed(Quantiles, "v ~ x", half_life=5000, max_rows=4000).retract(MANY[:99]),
            "time=",
        ),
    ],
    ("`retract`", "Summed counts that had pulled the fit far, where no journal kept them apart"): [
        (lambda: Counts("y ~ x", half_life=9000).update(GROSS).retract(GROSS[::20]), "pulled"),
    ],
    ("`predictive`, `totals`", "Quantiles"): [
        (lambda: Quantiles("v ~ x").update(FEW).predictive(FEW), "working one"),
        (lambda: Quantiles("v ~ x").update(FEW).totals(FEW, by="f"), "working one"),
    ],
    ("`totals`, `ob.backtest`", "`SUR`"): [
        (lambda: SUR(EQUATIONS, errors="normal").update(FEW).totals(FEW, by="f"), "of counts"),
        (lambda: ob.backtest(SUR(EQUATIONS), FEW, time="t", horizon=10), "of counts"),
    ],
    ("`loo`, `check`, `term_summary`", "The fitted rows of a quantile's `drift()`"): [
        (lambda: Quantiles("v ~ x + drift()").update(FEW).loo(), "present value"),
        (lambda: Quantiles("v ~ x + drift()").update(FEW).check(), "present value"),
        (lambda: Quantiles("v ~ s(x) + drift()").update(FEW).term_summary(), "present value"),
    ],
    ("`loo`", "A quantile's `half_life=`"): [
        (lambda: Quantiles("v ~ x", half_life=50).update(FEW).loo(FEW), "forgotten"),
    ],
    ("`ob.compare`", "One model that drifts or forgets, and a chain model"): [
        (
            lambda: ob.compare(
                {"a": Counts("y ~ drift()").update(FEW), "b": Exact("y ~ x").update(FEW)}, FEW
            ),
            "held_out=True",
        ),
    ],
    (
        "`term_summary` of smooths and groups",
        "`cluster=`, rows past `max_rows=`, a posterior on its own",
    ): [
        (lambda: Quantiles("v ~ s(x)", cluster="g").update(FEW).term_summary(), "independent"),
        (lambda: summed(Quantiles, "v ~ (1 | g)", max_rows=2000).term_summary(), "likelihood"),
        (lambda: Counts("y ~ s(x)").update(FEW).posterior().term_summary(), "likelihood"),
    ],
    ("`to_arviz(batch)`", "`drift()`, fractional weights"): [
        (lambda: Counts("y ~ drift()").update(FEW).to_arviz(FEW), "past levels"),
        (lambda: Counts("y ~ x", weights="w").update(FEW).to_arviz(FEW), "fractional"),
    ],
    ("`contrast`", "An sd, `kappa`"): [
        (lambda: Counts("y ~ (1 | g)").update(FEW).contrast({"sd(1|g)": 1}), "skewed"),
        (lambda: Counts("y ~ x").update(FEW).contrast("kappa"), "skewed"),
    ],
    ("`ob.accuracy`", "`weights=`, `half_life=`, `drift()`"): [
        (lambda: ob.accuracy(Counts("y ~ x", weights="w").update(FEW), FEW), "exact model"),
        (lambda: ob.accuracy(Counts("y ~ x", half_life=50).update(FEW), FEW), "exact model"),
        (lambda: ob.accuracy(Counts("y ~ drift()").update(FEW), FEW), "exact model"),
    ],
}


def test_the_manual_lists_just_these_pairs():
    section = PAGE.read_text(encoding="utf-8").split("\n## ")[1]
    rows = re.findall(r"^\| (.+?) \| (.+?) \| .+ \|$", section, re.MULTILINE)
    assert rows[1:] == list(REFUSED)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        pytest.param(*case, id=f"{pair[0]}, {place}")
        for pair, cases in REFUSED.items()
        for place, case in enumerate(cases)
    ],
)
def test_a_pair_is_refused_with_its_reason(call, reason):
    with pytest.raises(ob.Error, match=reason):
        call()
