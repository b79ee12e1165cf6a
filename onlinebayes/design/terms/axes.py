"""One direction in which a term bends: its options, its first knots, and its points in figures."""

from __future__ import annotations

import ast
import datetime
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from onlinebayes.design.knots import Curve, KnotResponse
from onlinebayes.design.splines import Spline
from onlinebayes.design.syntax import Source
from onlinebayes.design.terms.arguments import read_length
from onlinebayes.design.times import as_dates, moment_days
from onlinebayes.design.variables import Variable, variable
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats

if TYPE_CHECKING:
    from onlinebayes.design.encoder import Encoder
    from onlinebayes.design.layout import Layout

MIN_K = 4  # a single cubic
MAX_K = 200
_NARROWEST = 1e-12  # a range's width over the size of its ends: any less, and knots would coincide
_SMALLEST_END = 1e-80  # stands in for that size near zero, so that one over the width stays finite
_OVERSHOOT = 0.01  # the share of a declared range by which values may pass it unremarked
_FIRST_MONDAY = 4  # days after the start of 1970
_LONGEST_IN_HOURS = 2  # days: a longer period is drawn in days


class Points(NamedTuple):
    """Along an axis: as coded rows hold them, as the user reads them, and what those are called."""

    coded: Floats
    shown: np.ndarray
    label: str


@dataclass(frozen=True)
class Axis:
    """A cubic spline in `x` with `k` coefficients. `text` is its whole term, as typed.

    Its knots are even and fixed if it has a `period` or a `span`, and otherwise follow the rows.
    """

    text: str = field(compare=False)
    x: Variable
    period: float | None
    k: int = field(compare=False)
    span: tuple[float, float] | None = field(compare=False)
    needs_dates: bool = field(compare=False)
    k_given: bool = field(compare=False)

    @property
    def follows_rows(self) -> bool:
        return self.period is None and self.span is None

    @property
    def finest(self) -> int | None:
        """How far the response may raise `k`; or None if it has no say in the knots."""
        return None

    def first_curve(self, encoder: Encoder, equation: int, offsets: tuple[int, ...]) -> Curve:
        """Its knots before any row. `offsets` are the slots of that equation's."""
        if self.needs_dates and all(encoder.holds[name] != "dates" for name in self.x.columns):
            raise DataError(
                f"{self.text} is stated in time, but {self.x.name!r} holds plain numbers. "
                "Convert the column to dates, or give a number in the column's own units."
            )
        if self.period is not None:
            spline = Spline(np.linspace(0, self.period, self.k + 1), periodic=True)
        else:
            low, high = self.span or (0.0, 1.0)
            spline = Spline(np.linspace(low, high, self.k - 2))
        response = None
        if self.follows_rows and self.finest is not None:
            is_count = encoder.responses[equation].kind == "count"
            response = KnotResponse(encoder.response_slot(equation), is_count, offsets, self.finest)
        return Curve(encoder.slot(self.x), self.k, spline, not self.follows_rows, response=response)

    def range_cautions(self, layout: Layout, curve: Curve) -> Iterator[str]:
        low = layout.low[curve.slot]
        high = layout.high[curve.slot]
        first, last = self.span or (low, high)
        if max(first - low, high - last) > _OVERSHOOT * (last - first):
            yield (
                f"{self.text} has had values from {low:g} to {high:g}, and cannot bend "
                "outside its range. Widen the range, or leave it out."
            )

    def points(self, encoder: Encoder, layout: Layout, curve: Curve, count: int) -> Points:
        """Evenly over one period, or over the range of the rows."""
        name = self.x.name
        if self.period is None:
            x = np.linspace(layout.low[curve.slot], layout.high[curve.slot], count)
        else:
            x = np.linspace(0, self.period, count)
        if self.x.arithmetic is not None or encoder.holds[self.x.columns[0]] != "dates":
            return Points(x, x, name)
        if self.period is None:
            return Points(x, as_dates(x), name)
        if self.period == 7:
            return Points(x + _FIRST_MONDAY, x, f"{name}, days from Monday")
        if self.period <= _LONGEST_IN_HOURS:
            return Points(x, 24 * x, f"{name}, hours")
        return Points(x, x, f"{name}, days")


def read_axis(
    source: Source, call: ast.Call, x: ast.expr, options: Mapping[str, ast.expr], default_k: int
) -> Axis:
    """The axis of `call` along `x`, from the options `k`, `range` and `period`."""
    text = source.typed(call)
    k = source.literal(options["k"]) if "k" in options else default_k
    if not isinstance(k, int) or not MIN_K <= k <= MAX_K:
        source.fail(f"k in {text} should be a whole number from {MIN_K} to {MAX_K}")
    if "range" in options and "period" in options:
        source.fail(f"{text} may have a range or a period, not both")
    period, is_duration = read_length(source, options.get("period"))
    span, is_dates = _read_span(source, options["range"]) if "range" in options else (None, False)
    along = variable(source, x, "clock" if period else "number")
    return Axis(text, along, period, k, span, is_duration or is_dates, "k" in options)


def _read_span(source: Source, node: ast.expr) -> tuple[tuple[float, float], bool]:
    """`(low, high)`, and whether they were ISO dates."""
    ends = [source.literal(end) for end in source.items(node) or ()]
    try:
        low, high = (
            moment_days(datetime.datetime.fromisoformat(end)) if isinstance(end, str) else end
            for end in ends
        )
    except (ValueError, OverflowError):
        low = high = 0
    if not high - low > _NARROWEST * max(abs(low), abs(high), _SMALLEST_END):
        source.fail(f"range={source.typed(node)} should be (low, high), as numbers or ISO dates")
    return (float(low), float(high)), any(isinstance(end, str) for end in ends)
