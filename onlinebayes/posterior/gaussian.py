"""The Gaussian posterior of the stored coefficients, theta, and of the eliminated group effects."""

from dataclasses import dataclass

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.dense import moments, suits_tiles
from onlinebayes.design.expansion import SUPPORT, TILE, expand, unsigned
from onlinebayes.design.layout import Layout
from onlinebayes.design.plans import band_entries
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, kernel
from onlinebayes.numerics.lanes import load_four
from onlinebayes.numerics.panels import total_of_four
from onlinebayes.numerics.runs import parts
from onlinebayes.numerics.threads import ordered_map
from onlinebayes.records import saved

_ROWS_A_THREAD = 16_384  # fewer take less time than starting the thread


@saved("gaussian")
@dataclass(frozen=True, eq=False)
class Gaussian:
    """`dense` is the covariance of theta, with its mean as a last row.

    `groups[g]` is [K | V | a]: given theta, that group's effects are N(a - K theta, V). The last
    entry is the prior, which serves every group that is not listed.
    """

    dense: Floats
    groups: Floats

    @property
    def mean(self) -> Floats:
        return self.dense[-1]

    @property
    def cov(self) -> Floats:
        return self.dense[:-1]

    def marginal_groups(self) -> Floats:
        """For each group, [covariance with theta | own covariance | mean]."""
        found = self.groups.copy()
        if found.size:
            gains = found.reshape(-1, found.shape[2])[:, : len(self.mean)]
            _marginalise(found, gains @ self.dense.T)
        return found

    def with_groups(self, count: int) -> "Gaussian":
        """A copy that lists exactly `count` groups before the prior."""
        kept = np.append(np.minimum(np.arange(count), len(self.groups) - 1), -1)
        return Gaussian(self.dense.copy(), self.groups[kept])

    def moved(self, transfer: Floats, inverse: Floats, root: Floats | None = None) -> "Gaussian":
        """In other columns: new = `transfer @ old + root @ noise`, and old = `inverse @ new`."""
        p = len(self.mean)
        cov = transfer @ self.cov @ transfer.T
        if root is not None:
            cov += root @ root.T
        groups = np.concatenate([self.groups[:, :, :p] @ inverse, self.groups[:, :, p:]], axis=2)
        return Gaussian(np.vstack([cov, transfer @ self.mean]), groups)

    def recentred(self, matrix: Floats) -> "Gaussian":
        """With each group's effects multiplied by this matrix."""
        own = slice(len(self.mean), -1)
        groups = matrix @ self.groups
        groups[:, :, own] = groups[:, :, own] @ matrix.T
        return Gaussian(self.dense, groups)

    def updated(self, sites: Floats) -> "Gaussian":
        """Times further sites [H | b], whose precision is H + H'. There must be no groups."""
        added = sites[:, :-1] + sites[:, :-1].T
        cov = np.linalg.solve(np.eye(len(added)) + self.cov @ added, self.cov)
        mean = self.mean + cov @ (sites[:, -1] - added @ self.mean)
        return Gaussian(np.vstack([(cov + cov.T) / 2, mean]), self.groups)

    def points(self, layout: Layout, rows: Floats) -> tuple[Floats, Floats]:
        """The mean and the variance of each row's linear predictor."""
        groups = self.marginal_groups()
        if suits_tiles(layout, len(rows)):
            m, v = moments(layout, rows, self.mean, self.cov, groups)
            return m + layout.offset(rows) if layout.offsets else m, v
        reading = *coded.reading(layout), *band_entries(layout)
        dense = np.ascontiguousarray(self.dense)
        m, v = np.empty((2, len(rows)))

        def one(part: slice) -> None:
            _points(*reading, rows[part], dense, groups, m[part], v[part])

        list(ordered_map(one, parts(len(rows), _ROWS_A_THREAD)))
        return m, v


@kernel
def _marginalise(groups: Floats, moved: Floats) -> None:
    """In place. Each line of `moved` is a line of K times theta's covariance, and then its mean."""
    d = groups.shape[1]
    p = moved.shape[1] - 1
    for g in range(len(groups)):
        for i in range(d):
            for j in range(d):
                through_theta = 0.0
                for k in range(p):
                    through_theta += moved[g * d + i, k] * groups[g, j, k]
                groups[g, i, p + j] += through_theta
        for i in range(d):
            for k in range(p):
                groups[g, i, k] = -moved[g * d + i, k]
            groups[g, i, p + d] -= moved[g * d + i, p]


@kernel
def _points(
    plan: Ints,
    numbers: Floats,
    roles: Ints,
    first_band: int,
    end_of_bands: int,
    rows: Floats,
    dense: Floats,
    groups: Floats,
    ms: Floats,
    vs: Floats,
) -> None:
    shape = TILE, roles[coded.N_ENTRIES]
    index = np.empty(shape, np.uint16)
    value = np.empty(shape)
    effects = np.empty(roles[coded.N_EFFECTS])
    bands = first_band, end_of_bands
    for start in range(0, len(rows), TILE):
        tile = rows[start : start + TILE]
        expand(plan, numbers, tile, index, value)
        for i in range(len(tile)):
            group, offset = coded.read_extras(numbers, roles, tile[i], effects)
            own = groups[unsigned(min(group, len(groups) - 1))]
            m, v = _moments(index[i], value[i], bands, effects, dense, own)
            ms[unsigned(start + i)] = m + offset
            vs[unsigned(start + i)] = v


@inline
def _moments(
    index: Ints, value: Floats, bands: tuple[int, int], effects: Floats, dense: Floats, own: Floats
) -> tuple[float, float]:
    """Each band of four entries, in the range `bands`, is one vector."""
    p = unsigned(dense.shape[1])
    d = unsigned(len(effects))
    m = half = 0.0
    for start, stop in (0, bands[0]), (bands[1], len(index)):
        for a in range(unsigned(start), unsigned(stop)):
            line = dense[index[a]]
            inner = 0.5 * value[a] * line[index[a]]
            for b in range(a):
                inner += value[b] * line[index[b]]
            m = m + value[a] * dense[p, index[a]]
            half = half + value[a] * inner
    for band in range(bands[0], bands[1], SUPPORT):
        column = unsigned(index[unsigned(band)])
        with_band = 0.5 * value[unsigned(band)] * load_four(dense, column * p + column)
        for j in range(1, SUPPORT):
            at = unsigned(band + j)
            with_band = with_band + 0.5 * value[at] * load_four(dense, index[at] * p + column)
        for b in range(unsigned(band)):
            with_band = with_band + value[b] * load_four(dense, index[b] * p + column)
        splines = load_four(value, band)
        m += total_of_four(splines * load_four(dense, p * p + column))
        half += total_of_four(splines * with_band)
    for j in range(d):
        m += effects[j] * own[j, p + d]
        for a in range(len(index)):
            half += effects[j] * value[a] * own[j, index[a]]
        for k in range(d):
            half += 0.5 * effects[j] * effects[k] * own[j, p + k]
    return m, max(2 * half, 0.0)


def overflowed(dense: Floats) -> bool:
    """Whether rank-one updates by wild rows have ruined these moments. A refit mends them."""
    return not np.isfinite(dense).all()
