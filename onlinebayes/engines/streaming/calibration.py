"""Reweigh the live sample so that it matches totals over all rows.

After a move of the fit, a row's slope differs from its frozen site's by nearly a mix of its slope
and its curvature. So a sample that has the right totals of those, times each column and in each
group, follows the frozen rows far more closely than a random one. This is Deville and Särndal's
calibration. The totals are known, as the frozen sums are what the sample leaves of them.
"""

from dataclasses import replace

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.layout import Layout
from onlinebayes.design.penalties import add_to_diagonal
from onlinebayes.engines.streaming.likelihood import Likelihood
from onlinebayes.engines.streaming.memory import Memory
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.streaming.thinning import risks
from onlinebayes.numerics.arrays import Floats, Ints

_RIDGE = 1e-4  # of each total's variance: the columns are collinear, and some have few rows
SLACK = 0.3  # of a column's information: a total need not be matched far within its own noise
_GROUP_RIDGE = 0.02  # more in a group, whose sample may be a row or two
_MOST_CUT = 0.75  # of the weight that a row has gained
_MOST_RISK = 2.5  # times the usual: a total that few rows could match must not come to rest on one
ROUNDS = 3  # each makes up for the last one's bounds, and for the other kind of total


class ColumnRegression:
    """Weighted least squares on the stored columns times each of some `factors` of the rows.

    `slack` is a ridge for each of those products.
    """

    def __init__(
        self,
        layout: Layout,
        rows: Floats,
        weights: Floats,
        factors: Floats,
        slack: Floats | float = 0.0,
    ) -> None:
        self.layout = layout
        self.rows = rows
        self.weights = weights
        self.factors = factors
        normal = np.block([[layout.gram(rows, weights * a * b) for a in factors] for b in factors])
        add_to_diagonal(normal, slack)
        self._scales = 1 / np.sqrt(np.where(normal.diagonal() > 0, normal.diagonal(), np.inf))
        self._normal = normal * self._scales * self._scales[:, None]
        add_to_diagonal(self._normal, _RIDGE)

    def solve(self, totals: Floats) -> Floats:
        scales = self._scales[:, None]
        return scales * np.linalg.solve(self._normal, scales * totals)

    def changes(self, totals: Floats) -> Floats:
        """The least changes of the rows' weights that add `totals`, one line for each factor."""
        coefficients = self.solve(totals.reshape(-1, 1)).reshape(totals.shape)
        fitted = self.layout.multiply(self.rows, coefficients.T).T
        return self.weights * (fitted * self.factors).sum(axis=0)


def group_fits(codes: Ints, weights: Floats, factors: Floats, totals: Floats) -> Floats:
    """Each row's fitted value, from normal equations with these `totals` in each group."""
    count = totals.shape[1]
    sums = [[np.bincount(codes, weights * a * b, count) for a in factors] for b in factors]
    normal = np.array(sums).T * (1 + _GROUP_RIDGE * np.eye(len(factors)))
    normal += np.eye(len(factors)) * (normal == 0)
    coefficients = np.linalg.solve(normal, totals.T[:, :, None])[codes, :, 0]
    return (coefficients.T * factors).sum(axis=0)


def bounds_of_changes(weights: Floats, gained: Floats, risk: Floats) -> tuple[Floats, Floats]:
    """How far each row's weight may fall, as a negative number, and rise."""
    room = _MOST_RISK * np.median(risk[gained > 0]) / risk - 1
    return -_MOST_CUT * gained, np.minimum(weights * room, _MOST_RISK * gained).clip(0)


def calibrated(spec: Spec, memory: Memory) -> Memory:
    """The same likelihood about the present fit, with a better sample for the next move."""
    frozen, posterior, hyper = memory.frozen, memory.posterior, memory.hyper
    if frozen is None or posterior is None or not memory.anchors.gained.any():
        return memory
    layout, rows = memory.layout, memory.rows
    live = Likelihood(spec, layout, frozen, rows, memory.weights)
    points = live.points(posterior)
    factors = np.array(live.sites(hyper, points))
    gained = np.minimum(memory.anchors.gained, memory.weights)
    variances = memory.weights * gained
    information = layout.gram(rows, memory.weights * factors[1]).diagonal()
    columns = ColumnRegression(layout, rows, variances, factors, np.tile(SLACK * information, 2))
    changes = np.zeros(len(rows))
    bounds = bounds_of_changes(memory.weights, gained, risks(memory.weights, points[1], *factors))
    rest = frozen = live.frozen_at(hyper.centre(frozen)) or frozen
    steps = [False] if layout.grouping is None or not layout.grouping.intercept else [False, True]
    for in_groups in steps * ROUNDS:
        column_totals, group_totals = _totals(spec, replace(memory, frozen=rest))
        if in_groups and layout.grouping is not None:
            codes = rows[:, layout.grouping.factor].astype(np.intp)
            changes += variances * group_fits(codes, variances, factors, group_totals)
        else:
            changes += columns.changes(column_totals)
        changes = changes.clip(*bounds)
        rest = live.sums(-changes, hyper, points)
        rest.include(frozen)
    anchors = memory.anchors.calibrated(1 + changes / np.where(gained > 0, gained, 1))
    return replace(memory, frozen=rest, weights=memory.weights + changes, anchors=anchors)


def _totals(spec: Spec, memory: Memory) -> tuple[Floats, Floats]:
    """The frozen sites' slopes and curvatures: summed times each column, and in each group."""
    frozen, posterior = memory.frozen, memory.posterior
    assert frozen is not None and posterior is not None
    dense, groups = frozen.at(memory.hyper.lanes(spec.family, frozen))
    p = len(dense)
    mean = posterior.mean
    precision = dense[:, :p] + dense[:, :p].T
    slopes = dense[:, p] - precision @ mean
    in_groups = np.zeros((2, coded.n_groups(memory.layout)))
    if groups.size:
        effects = posterior.with_groups(len(groups)).marginal_groups()[:-1, :, -1]
        slopes -= np.einsum("gjp,gj->p", groups[:, :, :p], effects)
        first = groups[:, 0]
        own = first[:, -1] - first[:, :p] @ mean - (first[:, p:-1] * effects).sum(axis=1)
        in_groups[:, : len(groups)] = own, first[:, p]  # later groups have no frozen rows
    return np.array([slopes, precision[0]]), in_groups
