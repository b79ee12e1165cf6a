"""The drifting levels, given the static coefficients theta, and the steps that filter them.

A level is stepped only when a row touches it, so each has a clock. That is exact, since levels
move independently of one another.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, leaf, uncompiled
from onlinebayes.records import saved

# A *table* has a line for each term. The slots of a coded row that pick its block and its level
# there, or -1; its first level and how many it has; the rate at which it reverts; its variance,
# stationary or for a unit of time; and the variance of a level that no row has touched.
BLOCK, SLOT, FIRST, COUNT, RATE, VARIANCE, START = range(7)
_WIDEST = 1e4  # a walk's variance over any gap: more would only cost precision
_MOST_DECAY = 50.0  # a level that has decayed by exp(-50) is gone, and more would underflow
_FLOOR = 1e-60  # holds entries that decay for ever above the denormal numbers, which are slow


@saved("drift_levels")
@dataclass(frozen=True, eq=False)
class Levels:
    """`lines[block]` is [K | V | a]: given theta, that block's levels are N(a - K theta, V).

    If all terms have the same `by`, each of its groups is a block, and costs nothing to the others.
    Otherwise there is one block. `slots` has each term's `by`, or -1, and `counts` its levels.
    """

    slots: tuple[int, ...]
    counts: tuple[int, ...]
    lines: Floats
    clocks: Floats

    @staticmethod
    def untouched(slots: tuple[int, ...], counts: tuple[int, ...], p: int) -> "Levels":
        blocks, size = shape(slots, counts)
        lines = np.zeros((blocks, size, p + size + 1))
        clocks = np.full((blocks, size), -np.inf)
        return Levels(slots, counts, lines, clocks)

    @property
    def n_columns(self) -> int:
        return self.lines.shape[2] - self.lines.shape[1] - 1

    def places(self) -> Floats:
        """The table's columns up to COUNT."""
        if len(set(self.slots)) == 1:
            return np.array([(slot, -1, j, 1) for j, slot in enumerate(self.slots)], float)
        firsts = np.cumsum([0, *self.counts[:-1]])
        return np.array([np.full(len(firsts), -1), self.slots, firsts, self.counts], float).T

    def grown(self, counts: tuple[int, ...]) -> "Levels":
        """With more groups."""
        if counts == self.counts:
            return self
        p = self.n_columns
        blocks = len(self.lines)
        grown = Levels.untouched(self.slots, counts, p)
        spans = zip(grown.places()[:, FIRST], self.places()[:, COUNT], strict=True)
        kept = np.concatenate([first + np.arange(count) for first, count in spans]).astype(np.intp)
        grown.lines[:blocks, kept[:, None], np.r_[:p, p + kept, -1]] = self.lines
        grown.clocks[:blocks, kept] = self.clocks
        return grown

    def of_blocks(self, blocks: Ints) -> "Levels":
        """A copy of some blocks. One past the known ones has levels that no row has touched."""
        known = np.minimum(blocks, len(self.lines) - 1)
        is_known = (blocks == known)[:, None]
        lines = self.lines[known] * is_known[:, :, None]
        return replace(self, lines=lines, clocks=np.where(is_known, self.clocks[known], -np.inf))

    def about(self, origin: Floats, move: Floats | None = None) -> "Levels":
        """A copy for other coefficients, where theta = `origin + move @ those`."""
        p = self.n_columns
        gain = self.lines[:, :, :p].reshape(-1, p)
        moved = gain if move is None else gain @ move
        moved = moved.reshape(*self.clocks.shape, moved.shape[1])
        lines = np.concatenate([moved, self.lines[:, :, p:]], axis=2)
        lines[:, :, -1] -= (gain @ origin).reshape(self.clocks.shape)
        return replace(self, lines=np.ascontiguousarray(lines), clocks=self.clocks.copy())


def shape(slots: tuple[int, ...], counts: tuple[int, ...]) -> tuple[int, int]:
    """The number of blocks, and of levels in each."""
    return (counts[0], len(slots)) if len(set(slots)) == 1 else (1, sum(counts))


def members(codes: Floats) -> list[Ints]:
    """The rows of each code, in rising order of codes."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if len(codes) else []


def path(
    rng: np.random.Generator, term: Floats, start: Floats, clock: float, times: Floats
) -> Floats:
    """Draws of one level at these times, going outward from its draws `start` at `clock`."""
    distinct, places = np.unique(times, return_inverse=True)
    values = rng.standard_normal((len(distinct), len(start)))
    split = np.searchsorted(distinct, clock)
    step = uncompiled(transition)
    for side in (range(split, len(distinct)), range(split - 1, -1, -1)):
        value, then = start, clock
        for place in side:
            keep, noise = step(term[None], 0, abs(distinct[place] - then))
            values[place] = keep * value + np.sqrt(noise) * values[place]
            value = values[place]
            then = distinct[place]
    return values[places]


@inline
def block_of(table: Floats, row: Floats) -> int:
    return int(row[int(table[0, BLOCK])]) if table[0, BLOCK] >= 0 else 0


@inline
def level_of(table: Floats, j: int, row: Floats) -> int:
    """The row's level of term j in its block, or -1 if there is none."""
    code = row[int(table[j, SLOT])] if table[j, SLOT] >= 0 else 0.0
    return int(table[j, FIRST] + code) if code < table[j, COUNT] else -1


@inline
def transition(table: Floats, j: int, gap: float) -> tuple[float, float]:
    """What is kept of a level across a gap in time, either way, and the variance that is added."""
    if gap == np.inf:
        return 0.0, table[j, START]
    if table[j, RATE] == 0 or gap == 0:
        return 1.0, min(table[j, VARIANCE] * gap, _WIDEST)
    keep = math.exp(-min(table[j, RATE] * gap, _MOST_DECAY))
    return keep, table[j, VARIANCE] * (1 - keep * keep)


@inline
def add(target: Floats, scale: float, source: Floats, count: int) -> None:
    for k in range(count):
        target[k] += scale * source[k]


@leaf
def advance(table: Floats, lines: Floats, clocks: Floats, row: Floats, time: float) -> None:
    """Step the row's levels up to its time. A level that is past it already stays."""
    block = block_of(table, row)
    size = lines.shape[1]
    for j in range(len(table)):
        level = level_of(table, j, row)
        if time > clocks[block, level]:
            keep, noise = transition(table, j, time - clocks[block, level])
            own = lines.shape[2] - size - 1 + level
            if keep != 1:
                for k in range(lines.shape[2]):
                    lines[block, level, k] *= keep
                for k in range(size):
                    lines[block, k, own] *= keep
            lines[block, level, own] += noise
            clocks[block, level] = time


@leaf
def project(
    table: Floats, lines: Floats, clocks: Floats, row: Floats, time: float, pull: Floats
) -> float:
    """The variance, given theta, of the row's summed drifts. Their summed line goes in `pull`.

    A row before or after a level's clock sees that level through a transition.
    """
    block = block_of(table, row)
    variance = 0.0
    for k in range(len(pull)):
        pull[k] = _FLOOR
    for j in range(len(table)):
        level = level_of(table, j, row) if block < len(lines) else -1
        gap = abs(time - clocks[block, level]) if level >= 0 else np.inf
        keep, noise = transition(table, j, gap)
        variance += noise
        if keep:
            own = lines.shape[2] - lines.shape[1] - 1 + level
            variance += keep * (2 * pull[own] + keep * lines[block, level, own])
            add(pull, keep, lines[block, level], len(pull))
    return max(variance, 0.0)


@leaf
def correct(block: Floats, pull: Floats, slope: float, curvature: float) -> None:
    """Learn a row, whose design row has been taken from `pull`.

    Given theta, its log evidence has this slope at theta = 0, and this curvature.
    """
    last = len(pull) - 1
    for level in range(len(block)):
        spread = pull[last - len(block) + level]
        add(block[level], -curvature * spread, pull, last)
        block[level, last] += slope * spread
