"""Small fits that between them call every kernel, in each form that it is compiled in.

A kernel is compiled for each family, and for each kind of variance component that it has to move.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import onlinebayes as ob

# No variance components, independent ones, and correlated ones.
_TERMS = ("x + g", "x + g + s(z) + (1 | site)", "x + s(z, k=6) + (1 + x | site)")
_CROSSED = "x + (1 | site) + (1 | shop)"  # which has tiers
_COUNT_FAMILIES: tuple[dict[str, Any], ...] = (
    {},
    {"approximation": "polya-gamma"},
    {"kappa": math.inf},
)
_PARTS: dict[str, Any] = {"zero_inflation": "~ x", "kappa": "~ x"}
_ROWS = 2500  # enough for the methods that only many rows get
_LONG = 70_000  # rows: enough to be forecast in runs
_DRAWS = 10  # enough to reach every kernel, as the answer is not used
_WARDS = 60  # enough for a sparse design, and few beside the rows
_SITES = 300  # enough for their effects to be eliminated
_PEOPLE = 1001  # too many for a plain factor to have stored columns
_COLUMNS = [f"c{number}" for number in range(30)]  # enough to be summed by BLAS


def _table(count: int = _ROWS) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x, z = rng.random((2, count))
    y, w = x + rng.standard_t(5, (2, count))
    factors = {"g": rng.choice(list("abc"), count), "site": rng.integers(_SITES, size=count)}
    factors["ward"] = factors["site"] % _WARDS
    factors["person"] = np.arange(count) % _PEOPLE
    factors["shop"] = np.arange(count) % _SITES
    events = rng.negative_binomial(4, 4 / (4 + np.exp(1 + x)))
    columns = {name: rng.random(count) for name in _COLUMNS}
    return pd.DataFrame({"x": x, "z": z, "y": y, "w": w, "events": events, **factors, **columns})


def _use(model: Any, count: int = _ROWS) -> None:
    """Learn and forecast from a frame, from columns and from single rows."""
    rows = _table(count)
    model.update(rows)
    columns = {name: np.array(rows[name][:100]) for name in rows}
    for batch in (columns, *rows[:2].to_dict("records")):
        model.predict(batch)
        model.update(batch)
    if hasattr(model, "sample"):
        model.sample(_DRAWS)
    model.summary()
    model.predict(rows[:1].to_dict("records")[0])
    model.linear_predictor(rows)
    model.score(rows[:400])
    if not isinstance(model, ob.QuantileRegression):
        law = model.predictive(rows)
        law.cdf(law.interval(0.9)[0])
        law.ppf(np.multiply.outer(np.linspace(0.1, 0.9, 9), np.ones_like(law.mean())))
        law.rvs(random_state=0)
    ob.from_bytes(model.to_bytes()).predict(rows)


def counts() -> None:
    drifting = "x + drift() + drift(by=site)"
    wide = " + ".join([*_COLUMNS, "g", "(1 | site)"])
    for family, terms in itertools.product(_COUNT_FAMILIES, (*_TERMS, wide, drifting)):
        if terms != drifting or "approximation" not in family:
            _use(ob.NegativeBinomialRegression(f"events ~ {terms}", seed=0, **family))
    for terms in ("x + z", *_TERMS, drifting):
        _use(ob.NegativeBinomialRegression(f"events ~ {terms}", seed=0, **_PARTS))
    for family in (each for each in (*_COUNT_FAMILIES, _PARTS) if "approximation" not in each):
        _use(
            ob.NegativeBinomialRegression(
                "events ~ (1 + x | site) + (1 + z | shop)", seed=0, **family
            )
        )
    _use(ob.NegativeBinomialRegression("events ~ drift()", seed=0, **_PARTS), _ROWS // 50)
    _huge_counts_and_long_batches()
    _sums_from_before_tiers()


def _sums_from_before_tiers() -> None:
    rows = _table(4 * _ROWS)
    model = ob.NegativeBinomialRegression("events ~ (1 | site) + (1 | shop)", seed=0)
    model.update(rows.assign(shop=0)).update(rows.assign(shop=rows.index % _SITES))


def _huge_counts_and_long_batches() -> None:
    x = np.linspace(0, 1, _LONG)
    rows = pd.DataFrame({"x": x, "events": np.rint(1e6 * np.exp(x))})
    model = ob.NegativeBinomialRegression("events ~ x", seed=0)
    model.update(rows[::100]).update(rows[1::100]).predict(rows)


def exact() -> None:
    families: tuple[dict[str, Any], ...] = ({}, {"kappa": math.inf}, _PARTS)
    for family, terms in itertools.product(families, _TERMS):
        _use(ob.NegativeBinomialMCMC(f"events ~ {terms}", seed=0, **family), _ROWS // 10)
    on_a_ridge = ob.NegativeBinomialMCMC("events ~ 1", hurdle="~ 1", chains=1, seed=0)
    on_a_ridge.update({"events": [0, 1, 1, 1, 2, 2, 3, 6] * 5}).sample(_DRAWS)
    for family in families[:2]:
        _use(ob.NegativeBinomialMCMC(f"events ~ {_CROSSED}", chains=1, seed=0, **family))


def quantiles() -> None:
    nested = ("x + (1 | site) + (1 | ward)", "x + (1 + x | site) + (1 | ward)")
    well_informed = ("s(z, k=6) + (1 | g)", "x + (1 + x | g)")  # which take Hamiltonian moves
    formulas = (*_TERMS, *nested, *well_informed, "x + drift()", "x + C(site)", "x + C(ward)")
    for terms, count in itertools.product(formulas, (_ROWS, _ROWS // 10)):
        _use(ob.QuantileRegression(f"y ~ {terms}", quantiles=[0.5, 0.8], seed=0), count)
    _use(ob.QuantileRegression("y ~ x + C(person) + (1 | site)", chains=1, seed=0))
    served = ob.QuantileRegression("y ~ x", seed=0).update(_table(_ROWS))
    served.predict({"x": 0.0})
    served.engine.row_path()


def sur() -> None:
    laws = ("normal", "student-t", "dp-mixture")
    for errors, terms, constraints in itertools.product(laws, _TERMS, ([], ["y:x = w:x"])):
        model = ob.SUR([f"y ~ {terms}", "w ~ x"], errors=errors, constraints=constraints, seed=0)
        if terms == _TERMS[0]:  # with few rows it sweeps, where with many it leaps
            _use(model.blank(), _ROWS // 10)
        _use(model)
    for errors in laws:
        _use(ob.SUR([f"y ~ {_CROSSED}", "w ~ x"], errors=errors, chains=1, seed=0))


EXERCISES: dict[str, Callable[[], None]] = {
    each.__name__: each for each in (counts, exact, quantiles, sur)
}
