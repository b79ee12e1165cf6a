"""Smooths of time, in a model of counts that has several rows a day, or in each longer unit.

Such rows share shocks, which a plain smooth would chase and then extrapolate. So the fit also has
*shocks*: noise in the smooth's own columns that is white over the rows. Curves leave them out,
and so do forecasts, but for times within a long history. A long season is scaled over its whole
period, and a trend levels off past the last row. Where the values may not be times at all,
curves and forecasts keep the shocks at every value that was seen.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from onlinebayes.design.penalties import Penalty
from onlinebayes.design.splines import REACH, Spline
from onlinebayes.design.terms import Smooth, Term
from onlinebayes.design.ties import ROUGH, SMOOTH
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
_SCARCE = 0.25  # of the usual density of rows: whole numbers alone leave a curve this much


class _Span(NamedTuple):
    days: float
    unit: float  # in days
    may_recur: bool


class TimeSmooths:
    """Those among a basis's terms. It needs only the basis's layout, gram, encoder and formula."""

    def __init__(self, basis: Basis) -> None:
        self._basis = basis
        self._spans: dict[Term, _Span] = {}
        self._ends: list[tuple[int, Floats]] = []  # a trend's `_end`, and the steps that follow it
        self._past: list[tuple[slice, Floats]] = []  # a smooth's columns, and what is `_kept`
        encoder, layout = basis.encoder, basis.layout
        if encoder.responses[0].kind == "number" or not encoder.shocks_in_time:
            return
        for term in basis.formula.smooths:
            if not isinstance(term, Smooth):
                continue
            slot = encoder.slot(term.x)
            low, high = float(layout.low[slot]), float(layout.high[slot])
            ties = layout.ties.get(slot)
            may_recur = False
            if (unit := days_in_unit(encoder, term.x, low, high)) is None:
                if ties is None or ties.kind == SMOOTH:
                    continue
                may_recur = ties.kind == ROUGH or not _is_season_of_times(term, high - low)
                if may_recur and term.period is not None and high - low + ties.step >= term.period:
                    continue
                unit = 1 / ties.step
            days = (high - low) * unit
            n_times = days / max(unit, unit * ties.step if ties else 0, 1)
            is_shared = _FEWEST_DAYS <= n_times <= layout.n_seen / _ROWS_A_DAY
            if is_shared and _is_long(term, days, unit):
                self._spans[term] = _Span(days, unit, may_recur)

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
        if gram.any() and (kept := self._kept(term, penalty, gram)) is not None:
            self._past.append((columns, kept))
        white = _white(gram)
        if self._spans[term].may_recur and gram.any():  # its curve keeps them, and stays centred
            white -= gram.sum(axis=0) @ white / gram.sum()
        yield term.name + SHOCK, penalty._replace(name=f"{penalty.name[:-1]}{SHOCK})", root=white)

    def may_recur(self, name: str) -> bool:
        """Whether that term's shocks may be lasting effects of its values."""
        return any(term.name == name and span.may_recur for term, span in self._spans.items())

    def level_off(self, transform: Floats) -> Floats:
        """In place: keep only the trusted share of each trend's slope where the rows end."""
        for last, steps in self._ends:
            rises = np.outer(steps, transform[last + 1] - transform[last])
            transform[last + 1 : last + 1 + len(steps)] = transform[last] + rises
        return transform

    def of_the_past(self, shocks: Floats) -> Floats:
        """What forecasts keep of these columns of a transform."""
        kept = np.zeros_like(shocks)
        for columns, projection in self._past:
            kept[columns] = projection @ shocks[columns]
        return kept

    def _kept(self, term: Smooth, penalty: Penalty, gram: Floats) -> Floats | None:
        """The matrix that takes shocks to those that forecasts keep."""
        spline, low, high = self._spline(term, penalty)
        days, unit, may_recur = self._spans[term]
        curves = np.eye(spline.size)
        if may_recur:
            if term.period is None:  # the last value's fades away
                last, beyond = _end(spline, high)
                curves[last + 1 :, last] = 1 - beyond / _reach(spline, high)
                curves = curves[:, : last + 1]
            return _least_squares(spline, curves, gram, high - low, _SCARCE)
        if term.period is not None:  # a season's columns serve the years to come too
            return None
        inner = spline.between(low, high)
        share = 1 - _TIMES_A_COLUMN * len(inner) * max(unit, 1) / days
        if share <= 0 or not len(inner):
            return None
        return share * _least_squares(spline, curves[:, inner], gram, high - low, 1.0)

    def _new_trend(self, term: Smooth, penalty: Penalty) -> Floats:
        """A slope from the rows' end on, by which the smooth moves its own sd in as long again,
        or in a season. It lets the interval widen where the trend has levelled off."""
        days, unit, _ = self._spans[term]
        trust = days / (days + _YEAR)
        spline, _, high = self._spline(term, penalty)
        last, beyond = _end(spline, high)
        first_step = spline.centres[last + 1] - spline.centres[last]
        self._ends.append((self._columns(penalty).start + last, trust * beyond / first_step))
        column = np.zeros(len(penalty.root))
        column[last + 1 :] = first_step * unit / max(days, _SHORTEST_SEASON) / trust
        return column

    def _spline(self, term: Smooth, penalty: Penalty) -> tuple[Spline, float, float]:
        """With the least and the greatest value that the rows have had."""
        layout = self._basis.layout
        slot = self._basis.encoder.slot(term.x)
        return layout.splines(penalty.block)[0], layout.low[slot], layout.high[slot]

    def _columns(self, penalty: Penalty) -> slice:
        first = self._basis.layout.columns[penalty.block].start + penalty.first
        return slice(first, first + len(penalty.root))


def _is_season_of_times(term: Smooth, span: float) -> bool:
    """Ages may come sorted or balanced too. But places in a cycle fill much of it, and no more."""
    return term.period is not None and not term.period / 2 <= span <= term.period


def _is_long(term: Smooth, days: float, unit: float) -> bool:
    """Whether it is a trend, or a season whose shocks do not average out."""
    return term.period is None or term.period * unit >= max(_SHORTEST_SEASON, days / _MOST_CYCLES)


def _end(spline: Spline, high: float) -> tuple[int, Floats]:
    """The last B-spline that is centred among the rows, but for the outermost. And how far the
    curve has run on at each later one: as past its knots, it soon goes flat."""
    centres = spline.centres
    last = int(np.clip(centres.searchsorted(high, "right") - 1, 0, spline.size - 2))
    return last, np.minimum(centres[last + 1 :] - centres[last], _reach(spline, high))


def _reach(spline: Spline, high: float) -> float:
    return REACH * abs(high - spline.knots[0]) or 1.0


def _least_squares(
    spline: Spline, curves: Floats, gram: Floats, span: float, scarce: float
) -> Floats:
    """The projection on these curves. Where rows are scarcer than this share of their mean density
    over the `span`, the missing ones count as zeros."""
    from scipy.linalg import eigh

    if_even = curves.T @ spline.overlaps @ curves * gram.sum() / span
    densities, axes = eigh(curves.T @ gram @ curves, if_even)
    axes = curves @ axes
    return (axes / densities.clip(scarce)) @ axes.T @ gram


def _white(gram: Floats) -> Floats:
    """Coefficients of curves that are uncorrelated over the rows, and whose squares average one."""
    values, vectors = np.linalg.eigh(gram)
    informed = values > _UNINFORMED * values.max()
    root = np.zeros_like(gram)
    root[:, informed] = vectors[:, informed] * np.sqrt(
        gram.sum() / informed.sum() / values[informed]
    )
    return root @ vectors.T
