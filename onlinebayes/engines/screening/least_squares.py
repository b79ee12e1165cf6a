"""A plain weighted least-squares fit on a model's own columns, by which rows are judged.

It has no priors, and treats groups as fixed. So it is the same for every model, and it follows from
sums alone, whatever the order of the rows.
"""

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design.layout import CHUNK, Block, Layout
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.runs import runs

_MOST_COLUMNS = 1500  # more would take a second to invert, so only the groups are then fitted
_MOST_CELLS = 20_000_000  # groups times columns
_RIDGE = 1e-10  # of each column's sum of squares, as stored columns are collinear


class Columns(NamedTuple):
    """A layout's stored columns, and the slot of any grouping that it eliminates, or else -1.

    A level past `last_codes` is taken for the last one.
    """

    layout: Layout
    group: int
    last_codes: Floats

    @staticmethod
    def of(layout: Layout) -> "Columns":
        grouping = layout.grouping
        group = grouping.factor if grouping and grouping.intercept else -1
        last_codes = np.full(len(layout.low), np.inf)
        last_codes[list(layout.counts)] = [count - 1 for count in layout.counts.values()]
        if layout.size > _MOST_COLUMNS or layout.size * layout.counts.get(group, 0) > _MOST_CELLS:
            layout = replace(layout, terms=(Block(),), groupings=(), eliminated=-1, absorbed=-1)
        return Columns(layout, group, last_codes)

    def known(self, rows: Floats) -> Floats:
        has_new_level = any((rows[:, s] > self.last_codes[s]).any() for s in self.layout.counts)
        return np.minimum(rows, self.last_codes) if has_new_level else rows

    def codes(self, rows: Floats) -> Ints:
        return rows[:, self.group].astype(np.intp)


class Sums(NamedTuple):
    """The weighted cross-products of [columns, response], and each group's sums of the same."""

    matrix: Floats
    groups: Floats
    n_rows: float

    @staticmethod
    def of(columns: Columns, rows: Floats, responses: Floats, weights: Floats) -> "Sums":
        layout = columns.layout
        rows = columns.known(rows)
        p = layout.size
        weighted = weights * responses
        matrix = np.empty((p + 1, p + 1))
        matrix[:p, :p] = layout.gram(rows, weights)
        matrix[p, :p] = matrix[:p, p] = layout.sums(rows, weighted[None])[0]
        matrix[p, p] = weighted @ responses
        groups = np.zeros((layout.counts.get(columns.group, 0), p + 1))
        if len(groups):
            codes = columns.codes(rows)
            groups[:, p] = np.bincount(codes, weighted, len(groups))
            for run in runs(len(rows), CHUNK):
                index, value, _ = layout.expand(rows[run])
                cells = codes[run, None] * (p + 1) + index
                np.add.at(groups.reshape(-1), cells.ravel(), (value * weights[run, None]).ravel())
        return Sums(matrix, groups, float(np.sign(weights).sum()))

    def plus(self, other: "Sums") -> "Sums":
        groups = self.groups + other.groups
        return Sums(self.matrix + other.matrix, groups, self.n_rows + other.n_rows)


class LeastSquares:
    """`freedom` is the residuals' degrees of freedom, and `residual_sum` their sum of squares."""

    def __init__(self, columns: Columns, sums: Sums) -> None:
        self.columns = columns
        self._group_weights = np.maximum(sums.groups[:, 0], _RIDGE)
        self._group_means = sums.groups / self._group_weights[:, None]
        within = sums.matrix - sums.groups.T @ self._group_means
        gram = within[:-1, :-1]
        linear = within[:-1, -1]
        sizes = sums.matrix.diagonal()[:-1]
        ridge = _RIDGE * np.where(sizes > 0, sizes, 1)
        self._inverse = np.linalg.inv(gram + np.diag(ridge))
        slopes = self._inverse @ linear
        slopes += self._inverse @ (linear - gram @ slopes)  # which undoes the ridge's shrinkage
        self._slopes = slopes
        self._effects = self._group_means[:, -1] - self._group_means[:, :-1] @ slopes
        rank = len(gram) - ridge @ self._inverse.diagonal()
        n_groups = np.count_nonzero(self._group_weights > _RIDGE)
        self.freedom = round(sums.n_rows - rank - n_groups)
        self.residual_sum = float(within[-1, -1] - slopes @ (2 * linear - gram @ slopes))

    @functools.cached_property
    def _plane(self) -> tuple[Floats, float] | None:
        """A slope for each slot, and an intercept, if the columns are just the rows' numbers."""
        layout = self.columns.layout
        is_bent = any(each.factors or each.curves or each.numerics[1:] for each in layout.columns)
        if is_bent or len(self._effects):
            return None
        slopes = np.zeros(len(layout.origin))
        for block, place in layout.columns.items():
            slopes[list(block.numerics)] = self._slopes[place]
        return slopes, float(self._slopes[0] - layout.origin @ slopes)

    def fitted(self, rows: Floats) -> Floats:
        if self._plane is not None:
            slopes, intercept = self._plane
            return rows @ slopes + intercept
        rows = self.columns.known(rows)
        found = self.columns.layout.multiply(rows, self._slopes[:, None])[:, 0]
        return found + self._effects[self.columns.codes(rows)] if len(self._effects) else found

    def variances(self, rows: Floats) -> Floats:
        """Of the fitted values at a few rows, if a row of weight one has a variance of one."""
        rows = self.columns.known(rows)
        index, value, _ = self.columns.layout.expand(rows)
        dense = np.zeros((len(rows), len(self._slopes)))
        np.add.at(dense, (np.arange(len(rows))[:, None], index), value)
        found = np.zeros(len(rows))
        if len(self._effects):
            codes = self.columns.codes(rows)
            dense -= self._group_means[codes, :-1]
            found += 1 / self._group_weights[codes]
        return found + (dense @ self._inverse * dense).sum(axis=1)
