"""The classical fit of a system of equations, and the arguments that it shares with `SUR`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.completion import completed
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.formula import parse
from onlinebayes.design.layout import Layout
from onlinebayes.engines.sur.cautions import worse_than_least_squares
from onlinebayes.engines.sur.constraints import named_coefficients, read_constraints
from onlinebayes.engines.sur.mle import iterate_gls
from onlinebayes.engines.sur.stack import Stack
from onlinebayes.engines.sur.statistics import CrossProducts
from onlinebayes.errors import DataError, FormulaError, warn
from onlinebayes.models import options as check
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior import tables

if TYPE_CHECKING:
    from onlinebayes.models.sur_estimates import SUREstimates

MOST_EQUATIONS = 100  # each draw records their covariance
_MOST_ITERATIONS = 10_000  # a fit with a maximum takes tens, so this only ends one without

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


def sur_mle(
    formulas: Formulas,
    data: Any,
    *,
    constraints: Any = None,
    level: float = 0.95,
    max_iterations: int | None = None,
    missing: str = "raise",
) -> "SUREstimates":
    """Maximum likelihood under normal errors, by iterated feasible GLS.

    In the table, `mean` is the estimate and `sd` its asymptotic standard error. Its `attrs` hold
    `iterations`, `log_likelihood`, `n_rows` and `residual_covariance`, which divides by n. It also
    has the calls `cov()`, `contrast(combination)` and `predict(batch)`.

    Args:
        formulas: A list, or a dict that names the equations. They take no smooths or groups.
        data: The rows, in any form that a model's `update` takes.
        constraints: Linear equations in the coefficients, as in `"a:price = b:price"`.
        level: The probability inside each interval.
        max_iterations: The most steps. One gives Zellner's two-step estimate.
        missing: `"raise"` refuses an incomplete row, and `"drop"` skips it.

    >>> table = ob.sur_mle(["cost ~ age", "minutes ~ visits"], patients)
    >>> table.loc[("minutes", "visits"), "mean"].round().item()
    2.0
    """
    from onlinebayes.models.sur_estimates import Estimated, SUREstimates

    named = name_equations(formulas)
    tables.tails(level)
    most = check.whole(
        "max_iterations", _MOST_ITERATIONS if max_iterations is None else max_iterations, 1
    )
    with one_blas_thread():
        stack, responses = _read(list(named.values()), data, missing)
        equations = list(named)
        limits = read_constraints(constraints, stack, equations)
        estimate = iterate_gls(stack, limits.rows, responses, equations, most)
        theta = estimate.theta + stack.centre
        gammas = [theta[places] for places in stack.places]
        if caution := worse_than_least_squares(stack, gammas, equations, bool(constraints)):
            warn(caution)
        names, report = named_coefficients(stack, equations)
        means = report @ theta
        root = report @ estimate.root
    if not estimate.converged and most > 1:
        warn(f"The estimates were still moving after {most:,} steps. Raise max_iterations=.")
    for name, value in limits.pinned.items():
        means[names.index(name)] = value
        root[names.index(name)] = 0.0
    rows = tables.normal_rows(means, np.linalg.norm(root, axis=1), level)
    table = SUREstimates(rows, tables.index_of(names, "equation"), tables.COLUMNS)
    table._estimated = Estimated(
        names,
        means,
        root @ root.T,
        list(named.values()),
        stack.bases[0].encoder.vocabulary(),
        [basis.layout for basis in stack.bases],
        [basis.transform @ gamma for basis, gamma in zip(stack.bases, gammas, strict=True)],
    )
    volume = np.linalg.slogdet(math.tau * math.e * estimate.residual_covariance)[1]
    table.attrs.update(
        iterations=estimate.iterations,
        log_likelihood=float(-0.5 * stack.count * volume),
        n_rows=round(stack.count),
        residual_covariance=estimate.residual_covariance.tolist(),
    )
    return table


def _read(texts: list[str], data: Any, missing: str) -> tuple[Stack, Floats]:
    """The equations, and their responses."""
    formulas = [parse(text) for text in texts]
    if any(each.axes or each.groups or each.drifts for each in formulas):
        raise FormulaError("sur_mle takes no s(), (1 | g) or drift(). For the first two, use SUR.")
    encoder = Encoder(formulas, missing=check.one_of("missing", missing, "raise", "drop"))
    data = list(data) if isinstance(data, Iterator) else data  # it is read twice
    if whole := completed(encoder, data):
        return _read(whole, data, missing)
    rows, _ = encoder.read(data)
    if not len(rows):
        raise DataError("The data have no complete row.")
    layouts = [Layout.start(encoder, j).grow(rows) for j in range(len(formulas))]
    sums = CrossProducts.start(encoder, layouts, rows).completed(layouts, rows)
    pairs = enumerate(zip(layouts, sums.grams, strict=True))
    stack = Stack([Basis(layout, gram, encoder, j) for j, (layout, gram) in pairs], sums)
    return stack, rows[:, sums.slots]
