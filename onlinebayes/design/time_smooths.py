"""Smooths of time, in a model of counts that has several rows a day, or in each longer unit.

Such rows share shocks, which a plain smooth would chase and then extrapolate. So the fit also has
*shocks*: noise in the smooth's own columns that is white over the rows. Curves leave them out,
and so do forecasts, but for times within a long history. A long season is scaled over its whole
period, and a trend levels off past the last knot.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from onlinebayes.design.penalties import Penalty
from onlinebayes.design.terms import Smooth, Term
from onlinebayes.design.time_columns import days_in_unit
from onlinebayes.numerics.arrays import Floats

if TYPE_CHECKING:
    from onlinebayes.design.basis import Basis

SHOCK = "[shock]"  # follows a smooth's name

_ROWS_A_DAY = 3  # with fewer, a day's shock is hardly more than its rows' own noise
_FEWEST_DAYS = 3  # over a shorter span, a smooth describes the days themselves
_SHORTEST_SEASON = 28  # days: a shorter cycle comes round so often that shocks average out
_MOST_CYCLES = 3  # of a season: past that, what recurs is a real pattern, however sharp
_YEAR = 365.0  # a trend over less cannot be told from a season, and is trusted in proportion
_TIMES_A_COLUMN = 2  # with no more, shocks are those of single days, and belong in the dispersion
_UNINFORMED = 1e-9  # of the largest sum of squares: no row has reached such a direction


class TimeSmooths:
    """Those among a basis's terms. It needs only the basis's layout, gram, encoder and formula."""

    def __init__(self, basis: Basis) -> None:
        self._basis = basis
        self._spans: dict[Term, tuple[float, float]] = {}  # in days, and the days in a unit
        self._ends: list[tuple[int, float]] = []  # a trend's last stored column, and its trust
        self._past: list[tuple[slice, Floats]] = []  # a trend's columns, and `_within_rows`
        encoder, layout = basis.encoder, basis.layout
        if encoder.responses[0].kind == "number" or not encoder.shocks_in_time:
            return
        for term in basis.formula.smooths:
            if not isinstance(term, Smooth):
                continue
            slot = encoder.slot(term.x)
            low, high = float(layout.low[slot]), float(layout.high[slot])
            ties = layout.ties.get(slot)
            if (unit := days_in_unit(encoder, term.x, low, high)) is None:
                if ties is None or not ties.are_times:
                    continue
                unit = 1 / ties.step
            days = (high - low) * unit
            n_times = days / max(unit, unit * ties.step if ties else 0, 1)
            is_shared = _FEWEST_DAYS <= n_times <= layout.n_seen / _ROWS_A_DAY
            if is_shared and _is_long(term, days, unit):
                self._spans[term] = days, unit

    def restated(self, term: Term, penalty: Penalty) -> Iterator[tuple[str, Penalty]]:
        """The penalty with its term's name, and then any shocks with theirs."""
        if not (isinstance(term, Smooth) and term in self._spans):
            yield term.name, penalty
            return
        assert penalty.gram is not None
        root = penalty.root
        if term.period is not None:
            root = root / np.sqrt(root.var(axis=0).sum())
        else:
            root = np.column_stack([root, self._new_trend(term, penalty)])
        yield term.name, penalty._replace(root=root)
        columns = self._columns(penalty)
        gram = self._basis.gram[columns, columns]
        if term.period is None:  # a season's columns serve the years to come too
            self._past.append((columns, self._within_rows(term, penalty, gram)))
        white = _white(gram)
        yield term.name + SHOCK, penalty._replace(name=f"{penalty.name[:-1]}{SHOCK})", root=white)

    def level_off(self, transform: Floats) -> Floats:
        """In place: keep only the trusted share of each trend's slope at its last knot."""
        for last, trust in self._ends:
            transform[last] += (1 - trust) * (transform[last - 1] - transform[last])
        return transform

    def of_the_past(self, shocks: Floats) -> Floats:
        """What forecasts keep of these columns of a transform."""
        kept = np.zeros_like(shocks)
        for columns, projection in self._past:
            kept[columns] = projection @ shocks[columns]
        return kept

    def _within_rows(self, term: Smooth, penalty: Penalty, gram: Floats) -> Floats:
        """Least squares on the B-splines that vanish before the first row and after the last.

        Where rows are scarcer than on average, the missing ones count as having no shock.
        """
        from scipy.linalg import eigh

        layout = self._basis.layout
        slot = self._basis.encoder.slot(term.x)
        low = layout.low[slot]
        high = layout.high[slot]
        spline = layout.splines(penalty.block)[0]
        inner = spline.between(low, high)
        days, unit = self._spans[term]
        share = 1 - _TIMES_A_COLUMN * len(inner) * max(unit, 1) / days
        projection = np.zeros_like(gram)
        if share > 0 and len(inner) and gram.any():
            square = np.ix_(inner, inner)
            if_even = spline.overlaps[square] * gram.sum() / (high - low)
            densities, axes = eigh(gram[square], if_even)
            projection[inner] = share * (axes / densities.clip(1)) @ axes.T @ gram[inner]
        return projection

    def _new_trend(self, term: Smooth, penalty: Penalty) -> Floats:
        """A slope from the last knot on, by which the smooth moves its own sd in as long again,
        or in a season. It lets the interval widen where the trend has levelled off."""
        days, unit = self._spans[term]
        trust = days / (days + _YEAR)
        self._ends.append((self._columns(penalty).stop - 1, trust))
        knots = self._basis.layout.splines(penalty.block)[0].knots
        column = np.zeros(len(penalty.root))
        column[-1] = (knots[-1] - knots[-2]) * unit / 3 / max(days, _SHORTEST_SEASON) / trust
        return column

    def _columns(self, penalty: Penalty) -> slice:
        first = self._basis.layout.columns[penalty.block].start + penalty.first
        return slice(first, first + len(penalty.root))


def _is_long(term: Smooth, days: float, unit: float) -> bool:
    """Whether it is a trend, or a season whose shocks do not average out."""
    return term.period is None or term.period * unit >= max(_SHORTEST_SEASON, days / _MOST_CYCLES)


def _white(gram: Floats) -> Floats:
    """Coefficients of curves that are uncorrelated over the rows, and whose squares average one."""
    values, vectors = np.linalg.eigh(gram)
    informed = values > _UNINFORMED * values.max()
    root = np.zeros_like(gram)
    root[:, informed] = vectors[:, informed] * np.sqrt(
        gram.sum() / informed.sum() / values[informed]
    )
    return root @ vectors.T
