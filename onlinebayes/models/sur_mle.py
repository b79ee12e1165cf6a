"""The classical fit of a system of equations, and the arguments that it shares with `SUR`."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.formula import parse
from onlinebayes.design.layout import Layout
from onlinebayes.engines.sur.constraints import named_coefficients, read_constraints
from onlinebayes.engines.sur.doubts import worse_than_least_squares
from onlinebayes.engines.sur.mle import iterate_gls
from onlinebayes.engines.sur.stack import Stack
from onlinebayes.engines.sur.statistics import CrossProducts
from onlinebayes.errors import DataError, FormulaError, warn
from onlinebayes.models import options as check
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior import tables

if TYPE_CHECKING:
    import pandas as pd

MOST_EQUATIONS = 100
_MOST_ITERATIONS = 10_000

Formulas = str | Sequence[str] | Mapping[str, str]


def name_equations(formulas: Formulas) -> dict[str, str]:
    """Each equation's formula, by its name: its key in a dict, or else its response."""
    if isinstance(formulas, str):
        formulas = [formulas]
    if not isinstance(formulas, Mapping | Sequence) or not 0 < len(formulas) <= MOST_EQUATIONS:
        raise FormulaError(
            f"Give from 1 to {MOST_EQUATIONS} formulas, as a list or as a dict that names them."
        )
    if isinstance(formulas, Mapping):
        if not all(isinstance(name, str) for name in formulas):
            raise FormulaError("The equations' names should be text.")
        return dict(formulas)
    names = [parse(text).response.name for text in formulas]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise FormulaError(f"Two equations have the response {twice}. Name them, with a dict.")
    return dict(zip(names, formulas, strict=True))


def equation_index(names: Sequence[tuple[str, str]]) -> "pd.MultiIndex":
    """In the order given. Its levels keep that order, so that `.loc[equation]` is quiet."""
    import pandas as pd

    levels = [dict.fromkeys(part) for part in zip(*names, strict=True)] or [{}, {}]
    places = [dict(zip(level, range(len(level)), strict=True)) for level in levels]
    codes = [[place[name[depth]] for name in names] for depth, place in enumerate(places)]
    labels = [list(level) for level in levels]
    return pd.MultiIndex(labels, codes, names=["equation", None], verify_integrity=False)


def sur_mle(
    formulas: Formulas,
    data: Any,
    *,
    constraints: Any = None,
    level: float = 0.95,
    max_iterations: int | None = None,
    missing: str = "raise",
) -> "pd.DataFrame":
    """Maximum likelihood under normal errors, by iterated feasible GLS.

    In the table, `mean` is the estimate and `sd` its asymptotic standard error. Its `attrs` hold
    `iterations`, `log_likelihood`, `n_rows` and `residual_covariance`, which divides by n.
    `max_iterations=1` gives Zellner's two-step estimate.
    """
    named, _ = name_equations(formulas), tables.tails(level)
    most = check.whole(
        "max_iterations", _MOST_ITERATIONS if max_iterations is None else max_iterations, 1
    )
    with one_blas_thread():
        stack, equations = _read(list(named.values()), data, missing), list(named)
        limits = read_constraints(constraints, stack, equations)
        fit = iterate_gls(stack, limits.rows, equations, most)
        theta = fit.theta + stack.centre
        gammas = [theta[places] for places in stack.places]
        if doubt := worse_than_least_squares(stack, gammas, equations, bool(constraints)):
            warn(doubt)
        names, report = named_coefficients(stack, equations)
        means, sds = report @ theta, np.linalg.norm(report @ fit.root, axis=1)
    if not fit.converged and most > 1:
        warn(f"The estimates were still moving after {most:,} steps. Raise max_iterations=.")
    for name, value in limits.pinned.items():
        means[names.index(name)], sds[names.index(name)] = value, 0.0
    table = tables.table(tables.normal_rows(means, sds, level), equation_index(names))
    volume = np.linalg.slogdet(math.tau * math.e * fit.residual_covariance)[1]
    table.attrs.update(
        iterations=fit.iterations,
        log_likelihood=float(-0.5 * stack.count * volume),
        n_rows=round(stack.count),
        residual_covariance=fit.residual_covariance.tolist(),
    )
    return table


def _read(texts: list[str], data: Any, missing: str) -> Stack:
    formulas = [parse(text) for text in texts]
    if any(each.axes or each.groups or each.drifts for each in formulas):
        raise FormulaError("sur_mle takes no s(), (1 | g) or drift(). For the first two, use SUR.")
    encoder = Encoder(formulas, missing=check.one_of("missing", missing, "raise", "drop"))
    rows, _ = encoder.read(data)
    if not len(rows):
        raise DataError("The data have no complete row.")
    layouts = [Layout.start(encoder, j).grow(rows) for j in range(len(formulas))]
    sums = CrossProducts.start(encoder, layouts, rows).completed(layouts, rows)
    pairs = enumerate(zip(layouts, sums.grams, strict=True))
    return Stack([Basis(layout, gram, encoder, j) for j, (layout, gram) in pairs], sums)
