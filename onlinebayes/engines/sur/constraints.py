"""Linear constraints on the named coefficients of a stack."""

from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.contrasts import combinations
from onlinebayes.design.named_contrasts import check_named
from onlinebayes.engines.sur.stack import Stack
from onlinebayes.errors import OptionError
from onlinebayes.numerics.arrays import Floats, Ints

# What rounding can leave, on rows of length one:
_IMPLIED = 1e-10  # of a constraint that the earlier ones imply
_AGREEMENT = 1e-9  # of a right side or a sum that should be zero
_PINNED = 1e-14  # of the freedom of a coefficient that the constraints fix


class Constraints(NamedTuple):
    rows: Floats  # independent rows [C | r]: on the dense part of θ, or with tiers on those `named`
    named: Ints  # places among `every_name`
    pinned: dict[tuple[str, str], float]  # the coefficients that they fix outright
    on_intercepts: bool


def named_coefficients(stack: Stack, equations: list[str]) -> tuple[list[tuple[str, str]], Floats]:
    """The reported coefficients' names, and the matrix that makes them from θ + centre."""
    pairs = list(zip(equations, stack.bases, strict=True))
    names = [(equation, name) for equation, basis in pairs for name in basis.names]
    matrix = np.zeros((len(names), stack.n_dense))
    row = 0
    for basis, places in zip(stack.bases, stack.places, strict=True):
        matrix[row : row + len(basis.names), places[: basis.n_fixed]] = basis.report
        row += len(basis.names)
    return names, matrix


def every_name(stack: Stack, equations: list[str]) -> list[tuple[str, str]]:
    """With those that depend on the effects in tiers."""
    pairs = zip(equations, stack.bases, strict=True)
    return [(equation, name) for equation, basis in pairs for name in basis.all_names]


def read_constraints(given: Any, stack: Stack, equations: list[str]) -> Constraints:
    """Constraints that others imply are dropped, and ones that contradict others are refused."""
    if not given:
        return Constraints(np.empty((0, stack.n_dense + 1)), np.empty(0, np.int64), {}, False)
    stored, report = named_coefficients(stack, equations)
    names = every_name(stack, equations) if stack.has_tiers else stored
    labels, matrix, value = combinations(given, names)
    named = np.arange(len(names))
    if stack.has_tiers:
        named = np.flatnonzero(matrix.any(axis=0))
        names, matrix = [names[k] for k in named], matrix[:, named]
        check_named("constraints", len(set(names) - set(stored)))
        lines = dict(zip(stored, report, strict=True))
        report = np.array([lines.get(name, np.zeros(stack.n_dense)) for name in names])
    units = np.where(matrix.any(axis=0), np.abs(matrix).max(axis=0), 1)
    chosen: list[int] = []
    span = np.empty((0, len(names) + 1))  # orthonormal, each with its right side
    for place, row in enumerate(np.column_stack([matrix / units, value])):
        row = row / np.linalg.norm(row[:-1])
        overlaps = span[:, :-1] @ row[:-1]
        rest = row - overlaps @ span
        if (length := np.linalg.norm(rest[:-1])) > _IMPLIED:
            span = np.vstack([span, rest / length])
            chosen = [*chosen, place]
        elif abs(rest[-1]) > _AGREEMENT * (abs(row[-1]) + np.abs(span[:, -1]).max()):
            raise OptionError(f"The constraint {labels[place]!r} contradicts those before it.")
    fixed = (span[:, :-1] ** 2).sum(axis=0) > 1 - _PINNED
    pinned = {names[k]: float(span[:, k] @ span[:, -1] / units[k]) for k in np.flatnonzero(fixed)}
    rows, sides = matrix[chosen], value[chosen]
    if not stack.has_tiers:
        rows = rows @ report
        sides = sides - rows @ stack.centre[: stack.n_dense]
    levels = (report @ stack.constants[:, : stack.n_dense].T).round(6)  # 1 for an intercept
    on_intercepts = (np.abs(matrix @ levels) > _AGREEMENT * np.abs(matrix) @ levels).any()
    return Constraints(np.column_stack([rows, sides]), named, pinned, bool(on_intercepts))
