"""The linear predictor at new rows, with the levels carried to each row's time."""

from typing import NamedTuple

import numpy as np

from onlinebayes.engines.streaming import rows as coded
from onlinebayes.engines.streaming.drift import levels as columns
from onlinebayes.engines.streaming.drift import running
from onlinebayes.engines.streaming.drift.levels import Levels
from onlinebayes.engines.streaming.drift.stream import DriftStream
from onlinebayes.engines.streaming.forecast import WIDEST_LAW, AtRows
from onlinebayes.engines.streaming.gaussian import Gaussian
from onlinebayes.families.counts.law import CountLaw
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.grids import Grid
from onlinebayes.numerics.jit import uncompiled


class DriftAtRows(NamedTuple):
    """`static` has every level of the rows' factors, and `levels` are given its coefficients."""

    static: AtRows
    levels: Levels
    table: Floats
    dials: Floats

    @staticmethod
    def build(
        spec: coded.Spec, stream: DriftStream, rows: Floats, reverting: bool = True
    ) -> "DriftAtRows":
        layout, levels = stream.layout, stream.levels
        posterior = Gaussian(stream.dense, np.empty((1, 0, layout.size + 1)))
        static = AtRows.build(spec, layout, posterior, rows)
        if static.layout is not layout:
            levels = levels.about(np.zeros(layout.size), layout.transfer(static.layout))
        return DriftAtRows(static, levels, stream.table_of(reverting), stream.dials)

    def forecasts(self, only: int | None = None) -> Floats:
        """The four lines of `running.forecast`. With `only`, of that drift term and the offset."""
        (spec, layout, posterior, rows), table = self.static, self.table
        plan, numbers, roles = spec.reading(layout)
        if only is not None:
            plan, table, roles[coded.N_ENTRIES] = plan[:0], table[only : only + 1], 0
        out, state = np.empty((4, len(rows))), (self.levels.lines, self.levels.clocks, table)
        running.forecast(plan, numbers, roles, posterior.dense, *state, self.dials, out, rows)
        return out

    def law(self, kappa: Grid, rng: np.random.Generator) -> CountLaw:
        _, m, whole, _ = self.forecasts()
        v, own = np.minimum(whole, WIDEST_LAW), self._alone()

        def simulate(rng: np.random.Generator, size: int) -> tuple[Floats, Floats]:
            kappas = np.exp(rng.choice(kappa.logs, size, p=kappa.probabilities))
            return m + np.sqrt(v / whole.clip(1e-300)) * own.deviations(rng, size), kappas

        return CountLaw(m, v, np.exp(kappa.logs), kappa.probabilities, simulate, rng=rng)

    def _alone(self) -> "DriftAtRows":
        """A copy of the rows' own blocks, which later updates leave as it is."""
        rows, slot = self.static.rows.copy(), int(self.table[0, columns.BLOCK])
        blocks, levels = np.zeros(1, np.intp), self.levels
        if slot >= 0:
            blocks = np.unique(rows[:, slot]).astype(np.intp)
        known = np.minimum(blocks, len(levels.lines) - 1)
        clocks = np.where((blocks == known)[:, None], levels.clocks[known], -np.inf)
        own = Levels(levels.slots, levels.counts, levels.lines[known], clocks)
        return DriftAtRows(self.static, own, self.table, self.dials.copy())

    def deviations(self, rng: np.random.Generator, size: int) -> Floats:
        """Joint draws `(size, rows)` of eta less its mean, once `_alone` has been called."""
        (spec, layout, posterior, rows), (blocks, count) = self.static, self.levels.clocks.shape
        p, lines, slot = layout.size, self.levels.lines, spec.encoder.extra_slot("time")
        theta = _root(posterior.cov) @ rng.standard_normal((p, size))
        noise = rng.standard_normal((blocks, count, size))
        present = _root(lines[:, :, p:-1]) @ noise - lines[:, :, :p] @ theta
        step = self.dials[running.SEEN] + self.dials[running.RECENT]
        times = np.full(len(rows), step) if slot is None else rows[:, slot]
        found = layout.multiply(rows, theta)
        for term, by in zip(self.table, self.levels.slots, strict=True):
            codes = rows[:, by] if by >= 0 else np.zeros(len(rows))
            for place, own in enumerate(members(codes)):
                block, code = (place, 0) if term[columns.BLOCK] >= 0 else (0, int(codes[own[0]]))
                level = int(term[columns.FIRST]) + code
                clock = self.levels.clocks[block, level] if code < term[columns.COUNT] else -np.inf
                start = present[block, level] if clock > -np.inf else np.zeros(size)
                found[own] += _path(rng, term, start, clock, times[own])
        return found.T


def members(codes: Floats) -> list[Ints]:
    """The rows of each code, in rising order of codes."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if len(codes) else []


def _path(
    rng: np.random.Generator, term: Floats, start: Floats, clock: float, times: Floats
) -> Floats:
    """Draws of one level at these times, going outward from its value at `clock`."""
    distinct, places = np.unique(times, return_inverse=True)
    path, split = rng.standard_normal((len(distinct), len(start))), np.searchsorted(distinct, clock)
    for side in (range(split, len(distinct)), range(split - 1, -1, -1)):
        value, then = start, clock
        for place in side:
            gap = abs(distinct[place] - then)
            keep, noise = uncompiled(columns.transition)(term[None], 0, gap)
            path[place] = keep * value + np.sqrt(noise) * path[place]
            value, then = path[place], distinct[place]
    return path[places]


def _root(cov: Floats) -> Floats:
    """Of each covariance, which may be singular and badly scaled."""
    scales = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1).clip(1e-50))[..., None]
    values, vectors = np.linalg.eigh(cov / scales / scales.swapaxes(-1, -2))
    return scales * vectors * np.sqrt(values.clip(0))[..., None, :]
