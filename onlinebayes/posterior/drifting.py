"""The linear predictor with drifting levels, each carried to the time of the row."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design import expansion
from onlinebayes.design import roles as coded
from onlinebayes.design.basis import Basis
from onlinebayes.design.expansion import TILE
from onlinebayes.design.layout import Layout
from onlinebayes.design.parts import places_of
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, kernel, leaf
from onlinebayes.posterior import levels as columns
from onlinebayes.posterior.filtering import FLOOR, add, project, workspace
from onlinebayes.posterior.levels import Levels
from onlinebayes.posterior.normal import (
    GaussianAtRows,
    GaussianCoefficients,
    GaussianPredictor,
    conditional_deviations,
)
from onlinebayes.posterior.paths import add_paths
from onlinebayes.posterior.predictor import Moments, Predictor
from onlinebayes.posterior.tables import normal_rows
from onlinebayes.posterior.tiers import COUNT, PART, Tier
from onlinebayes.records import saved


@saved("drifts")
class Drifts(NamedTuple):
    """The levels, and the `table` of how they move.

    A row's time is in the slot `clock`. If that is -1, every row counts as the one at `next_row`.
    """

    levels: Levels
    table: Floats
    clock: int
    next_row: int

    def times(self, rows: Floats) -> Floats:
        if self.clock < 0:
            return np.full(len(rows), float(self.next_row))
        return np.ascontiguousarray(rows[:, self.clock])

    def steady(self) -> "Drifts":
        """Every level that reverts, unless slowly, counts as one that no row has touched."""
        table = self.table.copy()
        passing = (table[:, columns.RATE] > 0) & (table[:, columns.PACE] != columns.SLOW)
        table[passing, COUNT] = 0
        return self._replace(table=table)

    def of_rows(self, rows: Floats) -> tuple["Drifts", Floats]:
        """A copy of just the blocks that the rows touch, and the rows in its codes."""
        levels = self.levels
        apart = {slot for slot in levels.slots if slot >= 0 and slot not in levels.linked}
        if not apart:
            copied = replace(levels, lines=levels.lines.copy(), clocks=levels.clocks.copy())
            return self._replace(levels=copied), rows
        rows = rows.copy()
        kept = {}
        for slot in apart:
            codes, rows[:, slot] = np.unique(rows[:, slot].astype(np.intp), False, True)
            kept[slot] = codes[codes < levels.counts[levels.slots.index(slot)]]
        levels = levels.keeping(kept)
        table = self.table.copy()
        table[:, : columns.RATE] = levels.places()[table[:, PART].astype(np.intp)]
        table[self.table[:, COUNT] == 0, COUNT] = 0
        return self._replace(levels=levels, table=table), rows


class DriftAtRows(NamedTuple):
    """`drifts` has just the blocks of the rows, whose codes there are in `coded`.

    With `alone`, the stored columns are left out.
    """

    static: GaussianAtRows
    drifts: Drifts
    coded: Floats
    alone: bool

    def moments(self) -> Moments:
        layout, gaussian, rows, _ = self.static
        plan, numbers, roles = coded.reading(layout)
        if self.alone:
            plan = plan[:0]
            roles[coded.N_ENTRIES] = 0
        levels, table = self.drifts.levels, self.drifts.table
        found = np.empty((3, len(rows)))
        state = gaussian.dense, levels.lines, levels.clocks, table
        _moments(
            plan, numbers, roles, *state, rows, self.coded, self.drifts.times(self.coded), found
        )
        return Moments(*found)

    def summarise(self, level: float) -> Floats:
        mean, variance, _ = self.moments()
        return normal_rows(mean, np.sqrt(variance), level)

    def deviations(self, rng: np.random.Generator, picks: Floats) -> Floats:
        levels = self.drifts.levels
        theta = self.static.theta(rng, len(picks))
        present = level_deviations(rng, levels, theta)
        found = self.static.layout.multiply(self.static.rows, theta) * (not self.alone)
        times = self.drifts.times(self.coded)
        add_paths(rng, self.drifts.table, present, levels.clocks, self.coded, times, found)
        return found.T


def level_deviations(rng: np.random.Generator, levels: Levels, theta: Floats) -> Floats:
    """Draws `(levels, draws)` less their mean, given those of theta."""
    tiers = [conditional_deviations(rng, _floored(levels, tier), theta) for tier in levels.tiers]
    return np.concatenate([each.reshape(-1, theta.shape[1]) for each in tiers])


def _floored(levels: Levels, tier: Tier) -> Floats:
    """Its blocks. A level that is known exactly has only the filter's `FLOOR` for covariances,
    which must not be read as correlations."""
    p = levels.n_columns
    return levels.blocks(tier) + FLOOR * np.eye(tier.size, p + tier.size + 1, p)


class DriftPredictor(NamedTuple):
    static: GaussianPredictor
    drifts: Drifts
    alone: bool = False

    @property
    def layout(self) -> Layout:
        return self.static.layout

    def at(self, rows: Floats) -> DriftAtRows:
        static = self.static.at(rows)
        drifts, coded_rows = self.drifts.of_rows(rows)
        levels = drifts.levels
        if (layout := self.static.layout) is not static.layout:
            levels = levels.about(np.zeros(layout.size), layout.transfer(static.layout))
        return DriftAtRows(static, drifts._replace(levels=levels), coded_rows, self.alone)

    def steady(self) -> "DriftPredictor":
        return self._replace(drifts=self.drifts.steady())


@saved("drift_coefficients")
@dataclass(frozen=True, eq=False)
class DriftCoefficients:
    static: GaussianCoefficients
    drifts: Drifts

    def predictor(self, basis: Basis, term: str | None = None) -> Predictor:
        if term is None:
            return DriftPredictor(self.static.predictor(basis), self.drifts)
        if not (places := places_of(basis.formula, term)):
            return self.static.predictor(basis, term)
        only = self.drifts._replace(table=self.drifts.table[places])
        return DriftPredictor(self.static.predictor(basis), only, alone=True)

    def group_effects(self, basis: Basis, position: int, level: float) -> Floats:
        return self.static.group_effects(basis, position, level)

    def moved(self, old: Basis, new: Basis, gamma_map: Floats) -> "DriftCoefficients":
        back = old.layout.transfer(new.layout)
        drifts = self.drifts._replace(levels=self.drifts.levels.about(np.zeros(len(back)), back))
        return replace(self, static=self.static.moved(old, new, gamma_map), drifts=drifts)


Drifting = tuple[Basis, DriftCoefficients]


@leaf
def row_moments(
    plan: Ints,
    numbers: Floats,
    roles: Ints,
    dense: Floats,
    rows: Floats,
    index: Ints,
    work: Floats,
) -> tuple[float, float, float]:
    """A single row's offset, its mean, and its variance from theta.

    `work[0]` holds the pull of its levels, and loses its design row. Sigma times that goes below.
    """
    p = dense.shape[1]
    pull = work[0]
    spread = work[1]
    expansion.expand(plan, numbers, rows, index, work[1:])
    for a in range(index.shape[1]):
        pull[index[0, a]] -= spread[a]
    _, offset = coded.read_extras(numbers, roles, rows[0], spread)
    m = offset + pull[-1]
    v = 0.0
    for k in range(p):
        spread[k] = 0.0
    for j in range(p):
        if pull[j]:
            add(spread, pull[j], dense[j], p)
    for j in range(p):
        m -= pull[j] * dense[p, j]
        v += pull[j] * spread[j]
    return offset, m, max(v, 0.0)


@kernel
def _moments(
    plan: Ints,
    numbers: Floats,
    roles: Ints,
    dense: Floats,
    lines: Floats,
    clocks: Floats,
    table: Floats,
    rows: Floats,
    level_rows: Floats,
    times: Floats,
    out: Floats,
) -> None:
    index = np.empty((TILE, roles[coded.N_ENTRIES]), np.uint16)
    value = np.empty((TILE, roles[coded.N_ENTRIES]))
    work, spreads, latest = workspace(table, dense.shape[1])
    for start in range(0, len(rows), TILE):
        expansion.expand(plan, numbers, rows[start : start + TILE], index, value)
        for i in range(start, min(start + TILE, len(rows))):
            pull = work[0]
            own = project(table, lines, clocks, level_rows[i], times[i], pull, spreads, latest)
            for a in range(index.shape[1]):
                pull[index[i - start, a]] -= value[i - start, a]
            m, v = _over_theta(dense, pull)
            out[0, i] = m + coded.read_extras(numbers, roles, rows[i], work[1])[1]
            out[1, i] = v + own
            out[2, i] = own


@inline
def _over_theta(dense: Floats, pull: Floats) -> tuple[float, float]:
    """The mean and the variance of a - K theta, where `pull` is [K | a]."""
    p = dense.shape[1]
    m = float(pull[p])
    v = 0.0
    for j in range(p):
        spread = 0.0
        for k in range(p):
            spread += dense[j, k] * pull[k]
        m -= pull[j] * dense[p, j]
        v += pull[j] * spread
    return m, max(v, 0.0)
