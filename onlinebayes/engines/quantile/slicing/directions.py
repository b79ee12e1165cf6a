"""Which directions to move along, so that steps are cheap and nearly independent of one another."""

import itertools
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.quantile.curvature import Curvature
from onlinebayes.engines.quantile.products import weighted_gram
from onlinebayes.engines.quantile.sparse_design import Design, SparseDesign, sparse_rows
from onlinebayes.engines.quantile.target import QuantileTarget
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.elimination import factorise

_FEWEST_CELLS = 3  # with fewer, lines that move every row cost no more
_EXACT = 1e-7  # of a column's size: a direction this close to it is the same in single precision
_RIDGE = 1e-13  # a level with one row leaves its slope unknown, and the regression singular
_LEFT_OVER = 1e-10  # of a cell's sum of squares: what rounding leaves when a projection takes all
_MOST_OWN = 0.9  # of the rows: a curve that has more may as well move them all
_SLOW = 0.4  # of an independent draw: what a pass of cheap steps must achieve in each direction


class Cells(NamedTuple):
    """Columns that share no row: row i has `values[i]` in column `members[i]`, of `size`."""

    members: Ints
    values: Floats
    size: int
    listed: Ints | slice = slice(None)

    def lengths(self) -> Ints:
        """The rows in each column."""
        return np.bincount(self.members, minlength=self.size)

    def sums(self, multipliers: Floats) -> Floats:
        """Σ multiplier × value, in each column that is `listed`."""
        return np.bincount(self.members, multipliers * self.values, self.size).astype(float)[
            self.listed
        ]


class Spans(NamedTuple):
    """`axes` for the dense coefficients, a column each, and for each span its blocks as `cells`.

    A smooth has no cells. Along its axes the prior is spherical, and the curvature diagonal. Curves
    by level share no row, and `curves` has the span of each row's own, or -1.
    """

    axes: Floats
    cells: list[list[Cells]]
    curves: Ints


def penalised_spans(target: QuantileTarget, densities: Floats) -> Spans:
    dense = target.design.shape[1]
    effects, values, bounds = target.groups
    axes = np.diag(target.prior.stretches)
    found = []
    curves = np.full(len(densities), -1)
    for span, (start, count, width, _) in enumerate(target.prior.components.spans):
        if start >= dense:
            first = int(np.searchsorted(bounds, start - dense))
            members = effects[first] - bounds[first]
            found.append([Cells(members, each, count) for each in values[first : first + width]])
            continue
        own = slice(start, start + count * width)
        columns = target.design @ axes[:, own]
        blocks = columns.reshape(-1, width, count)
        is_touched = blocks.any(axis=1)
        if is_touched.sum(axis=1).max() <= 1:
            members = is_touched.argmax(axis=1)
            found.append([Cells(members, each, count) for each in blocks.sum(axis=2).T])
        else:
            axes[:, own] = axes[:, own] @ np.linalg.eigh(weighted_gram(columns, densities))[1]
            found.append([])
            is_own = columns.any(axis=1)
            if is_own.mean() < _MOST_OWN and (curves[is_own] < 0).all():
                curves[is_own] = span
    return Spans(axes, found, curves)


def factor_levels(design: Design, n_fixed: int, densities: Floats) -> list[tuple[Cells, Floats]]:
    """The cells of each plain factor or interaction, and the directions that move one cell each.

    Those are found by regression on the first `n_fixed` columns, and kept if it is exact.
    """
    if not isinstance(design, SparseDesign):
        return []
    weights = design.value[:, 0]
    unweighted = SparseDesign(design.index, design.value, design.transform[:, :n_fixed])
    unweighted = unweighted / weights[:, None]
    ones = np.ones(len(design))
    gram = weighted_gram(unweighted, ones)
    root = factorise(gram + _RIDGE * gram.max(initial=0.0) * np.eye(n_fixed))[1]
    found: list[tuple[Cells, Floats]] = []
    for index, values in zip(design.index.T, design.value.T, strict=True):
        members = (index - index.min()).astype(np.int64)
        if members.max() + 1 < _FEWEST_CELLS or not unweighted.transform[np.unique(index)].any():
            continue
        cells = _apart(Cells(members, values, members.max() + 1), found, densities)
        wanted = cells.values / weights
        columns = sparse_rows(members[:, None], wanted[:, None], cells.size)
        directions = unweighted.cross(columns, ones) @ root.T @ root
        probe = np.random.default_rng(0).standard_normal(cells.size)
        misses = unweighted @ (probe @ directions) - wanted * probe[members]
        if np.abs(misses).max() < _EXACT * np.abs(wanted).max():
            padding = (0, 0), (0, design.shape[1] - n_fixed)
            found.append((cells, np.pad(directions[cells.listed], padding)))
    return found


def _apart(cells: Cells, earlier: list[tuple[Cells, Floats]], densities: Floats) -> Cells:
    """Less its regression on earlier columns of the same cells, as a slope on its level's constant.

    Only cells that have something left are listed.
    """
    sizes = cells.sums(cells.values)
    for other, _ in earlier:
        if np.array_equal(other.members, cells.members):
            other = other._replace(listed=slice(None))
            weighted = (densities + _LEFT_OVER) * other.values
            slopes = cells.sums(weighted) / (other.sums(weighted) + 1e-300)
            cells = cells._replace(values=cells.values - slopes[cells.members] * other.values)
    is_left = cells.sums(cells.values) > _LEFT_OVER * sizes
    values = cells.values * is_left[cells.members]
    return cells._replace(values=values, listed=np.flatnonzero(is_left))


def remaining_directions(
    curvature: Curvature, cheap: Floats, information: Floats, prior_precision: Floats
) -> Floats:
    """Independent directions, one sd long, in which the `cheap` ones make little headway.

    The cheap ones are rows of dense coefficients, with this `information` from the likelihood.
    In the result the sparse group effects follow, so as to stay as far from their conditional mean.
    """
    directions = curvature.root
    if len(cheap):
        precisions = information + ((cheap @ prior_precision) * cheap).sum(axis=1)
        steps = cheap @ curvature.factor / np.sqrt(precisions)[:, None]
        headway, axes = np.linalg.eigh(steps.T @ steps)
        directions = axes[:, headway < _SLOW].T @ directions
    return np.hstack([directions, -directions @ curvature.coupling.T])


def nests_among(spans: list[list[Cells]]) -> tuple[Ints, Ints]:
    """`nests` and `parents` of `Lines`: where one span's columns are sums of another's."""
    nests = []
    parents = []
    most = max((blocks[0].size for blocks in spans if blocks), default=0)
    for (outer, own), (inner, blocks) in itertools.permutations(enumerate(spans), 2):
        for j, child in enumerate(blocks if len(own) == 1 else ()):
            parent_of = np.zeros(most, np.int64)
            parent_of[child.members] = own[0].members
            is_within = np.array_equal(parent_of[child.members], own[0].members)
            if is_within and np.array_equal(child.values, own[0].values):
                nests.append((outer, inner, j))
                parents.append(parent_of)
    shape = len(nests), most
    return np.array(nests, np.int64).reshape(-1, 3), np.array(parents, np.int64).reshape(shape)
