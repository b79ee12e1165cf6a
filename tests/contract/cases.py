"""Every model, as the contract and crash tests see it. A new model adds a line to `CASES`."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob

RICH = "x + g + s(z, k=8, range=(0, 1)) + (1 | site)"


@dataclass(frozen=True)
class Case:
    """`outputs` label the columns of its forecasts, if there are several."""

    name: str
    model: str
    formula: Any
    options: dict[str, Any] = field(default_factory=dict)
    outputs: tuple[Any, ...] = ()
    keeps_rows: bool = True

    @property
    def chain(self):
        return self.model != "NegativeBinomialRegression"

    @property
    def drifts(self):
        """Then the order of the rows matters."""
        return "drift(" in self.formula

    @property
    def counts(self):
        return self.model.startswith("NegativeBinomial")

    @property
    def absorbs_factors(self):
        """Then one factor may have far more than 1,000 levels."""
        if self.chain:
            keeper = self.new().engine.keeper
            return keeper.tiering is not None and keeper.accumulate is None
        return not self.drifts and self.options.get("approximation") != "polya-gamma"

    @property
    def has_zero_part(self):
        """Then a forecast is not the exponent of the linear predictor."""
        return bool(self.options.keys() & {"zero_inflation", "hurdle"})

    @property
    def response(self):
        return self.formula.split()[0] if self.counts else "y"

    def new(self, **options):
        return getattr(ob, self.model)(self.formula, **{"seed": 1} | self.options | options)

    def with_terms(self, terms, **options):
        """The same model with another right side."""
        terms += " + drift()" * self.drifts
        formula = _system(terms) if self.model == "SUR" else f"{self.response} ~ {terms}"
        return getattr(ob, self.model)(formula, **{"seed": 1} | self.options | options)

    def key(self, name):
        """The row of `summary()` for a coefficient of the first output."""
        outer = self.outputs or ((0.5,) if self.model == "QuantileRegression" else ())
        return (outer[0], name) if outer else name

    def fitted(self):
        """A model of its own that has seen `table()`, and has converged."""
        return ob.from_bytes(_fitted(self.name))


def _system(terms):
    return [f"y ~ {terms}", "w ~ x + z"]


def _sur(name, errors, terms):
    return Case(name, "SUR", _system(terms), {"errors": errors}, ("y", "w"), errors != "normal")


def _counts(name, terms, **options):
    response = "events" if "poisson" in name else "sparse" if "inflated" in name else "count"
    formula = f"{response} ~ {terms}"
    return Case(name, "NegativeBinomialRegression", formula, options, keeps_rows=False)


CASES = [
    _counts("counts", "x + g"),
    _counts("counts-rich", RICH),
    _counts("polya-gamma-counts", "x + g", approximation="polya-gamma"),
    _counts("polya-gamma-counts-rich", RICH, approximation="polya-gamma", kappa=[2, 4, 6, 9, 20]),
    _counts("drifting-counts", "x + g + drift()"),
    _counts("drifting-counts-rich", f"{RICH} + drift(half_life=5) + drift(by=site)"),
    _counts("poisson", "x + g", kappa=math.inf),
    _counts("poisson-rich", RICH, kappa=math.inf),
    _counts("drifting-poisson-rich", f"{RICH} + drift()", kappa=math.inf),
    _counts("inflated", "x + g", zero_inflation="~ x"),
    _counts("hurdle-rich", RICH, hurdle="~ s(z, k=6, range=(0, 1)) + (1 | site)", kappa="~ x"),
    _counts("linear-variance", "x + g", variance="linear"),
    _counts("drifting-linear-variance", "x + g + drift()", variance="linear"),
    _counts(
        "drifting-inflated-rich",
        f"{RICH} + drift()",
        zero_inflation="~ x + s(z, k=6, range=(0, 1)) + (1 | site)",
    ),
    Case("exact-poisson", "NegativeBinomialMCMC", "events ~ x + g", {"kappa": math.inf}),
    Case("exact-inflated", "NegativeBinomialMCMC", "sparse ~ x + g", {"zero_inflation": "~ x"}),
    Case(
        "exact-hurdle-rich",
        "NegativeBinomialMCMC",
        f"sparse ~ {RICH}",
        {"hurdle": "~ x + (1 | site)", "kappa": "~ x"},
    ),
    Case("exact-counts", "NegativeBinomialMCMC", "count ~ x + g"),
    Case("exact-counts-rich", "NegativeBinomialMCMC", f"count ~ {RICH}"),
    Case("median", "QuantileRegression", "y ~ x + g"),
    Case(
        "quantiles-rich", "QuantileRegression", f"y ~ {RICH}", {"quantiles": [0.3, 0.8]}, (0.3, 0.8)
    ),
    _sur("sur-normal", "normal", "x + g"),
    _sur("sur-normal-rich", "normal", RICH),
    _sur("sur-t", "student-t", "x + g"),
    _sur("sur-mixture", "dp-mixture", "x + g"),
    _sur("sur-mixture-rich", "dp-mixture", RICH),
]


def each(condition=lambda case: True):
    """Run a test on every case that meets the condition."""
    chosen = list(filter(condition, CASES))
    return pytest.mark.parametrize("case", chosen, ids=[case.name for case in chosen])


# Each of these goes the same way as some other case, which is enough for the slower tests.
ALIKE = {"counts", "poisson-rich", "polya-gamma-counts-rich", "drifting-poisson-rich", "median"}
ALIKE |= {"exact-poisson", "exact-counts-rich", "sur-normal", "sur-t", "sur-mixture-rich"}
ALIKE |= {"exact-inflated", "drifting-linear-variance", "drifting-counts"}

each_case = each()
each_chain = each(lambda case: case.chain)
each_plain = each(lambda case: "rich" not in case.name)


def table(n=240, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=n), rng.random(n)
    g, site = rng.integers(3, size=n), rng.integers(10, size=n)
    eta = 1.5 + 0.5 * x + 0.4 * g + 0.3 * np.sin(6 * z) + 0.3 * np.cos(2.0 * site)
    noise = rng.standard_t(8, (2, n))
    rows = pd.DataFrame(
        {
            "y": eta + 0.5 * noise[0],
            "w": 2 - x + z + 0.3 * noise[0] + 0.4 * noise[1],
            "count": rng.negative_binomial(6, 6 / (6 + np.exp(eta))),
            "x": x,
            "z": z,
            "g": np.array(["a", "b", "c"])[g],
            "site": [f"s{number}" for number in site],
            "events": rng.poisson(np.exp(eta)),
        }
    )
    return rows.assign(sparse=rows["count"] * (rng.logistic(size=n) > x / 2 - 1))


def advanced(model, draws=30):
    """After a short run, if it is a chain."""
    return model.sample(draws) if hasattr(model, "sample") else model


@functools.cache
def _fitted(name):
    model = next(case for case in CASES if case.name == name).new().update(table())
    model.summary()
    return model.to_bytes()
