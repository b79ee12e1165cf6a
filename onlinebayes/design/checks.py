"""Whether a file's vocabulary, layouts and coded rows suit its formulas and one another."""

import numpy as np

from onlinebayes.design.absorbed import absorbable
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.knots import FIRST_ROWS, STRIDE, Curve
from onlinebayes.design.layout import CHUNK, Layout
from onlinebayes.design.limits import check_limits
from onlinebayes.design.placement import OUTLIERS_TO_MOVE
from onlinebayes.design.rows import LARGEST, LARGEST_COUNT, LARGEST_LOG
from onlinebayes.design.tally import Tally
from onlinebayes.design.tiering import movable
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.checks import expect, expect_covariance, expect_finite, expect_within

MOST_ROWS = 2**47  # years of the fastest stream, and within the positions that are hashed

_RANGES = {
    "count": (0, LARGEST_COUNT),
    "amount": (0, LARGEST_COUNT),
    "flag": (0, 1),
    "log": (-LARGEST, LARGEST_LOG),
}
_FARTHEST_KNOT = 100 * LARGEST  # knots reach a little past the values


def check_vocabulary(encoder: Encoder) -> None:
    """Of an encoder that has read rows: each variable has a slot, and each factor its levels."""
    features = [each for formula in encoder.formulas for each in formula.features]
    variables = [*features, *encoder.responses, *(e.variable for e in encoder.extras.values())]
    expect({encoder.slot(each) for each in variables} == set(range(encoder.width)), "variables")
    expect(all(name in encoder.holds for each in variables for name in each.columns), "columns")
    factors = {slot for slot, each in enumerate(encoder.slots) if each.kind == "factor"}
    expect(factors == encoder.levels.keys(), "factors")


def check_rows(rows: Floats, encoder: Encoder, layout: Layout | None = None) -> None:
    """Each value is one that the encoder could have given, and in the range of any `layout`."""
    expect(rows.shape[1] == encoder.width, "rows")
    for start in range(0, len(rows), CHUNK):
        columns = np.ascontiguousarray(rows[start : start + CHUNK].T)  # quicker to scan
        lows = columns.min(axis=1)
        highs = columns.max(axis=1)
        _check_range(lows, highs, encoder)
        for slot in encoder.levels:
            expect((columns[slot] == np.rint(columns[slot])).all(), "level codes")
        if layout is not None:
            expect(((layout.low <= lows) & (highs <= layout.high)).all(), "rows' values")


def _check_range(lows: Floats, highs: Floats, encoder: Encoder) -> None:
    for slot, (low, high) in enumerate(zip(lows.tolist(), highs.tolist(), strict=True)):
        if slot in encoder.levels:
            expect(0 <= low <= high < len(encoder.levels[slot]), "level codes")
        else:
            least, most = _RANGES.get(encoder.slots[slot].kind, (-LARGEST, LARGEST))
            expect(least <= low <= high <= most, "rows' values")


def check_columns(layout: Layout, encoder: Encoder, equation: int, eliminate: bool) -> Layout:
    """The stored columns are those of this formula. Returns the formula's layout of no rows."""
    first = Layout.start(encoder, equation, eliminate)
    for name in ("terms", "groupings", "offsets", "factor_names"):
        expect(getattr(layout, name) == getattr(first, name), f"layout's {name}")
    expect(len(layout.origin) == encoder.width, "layout's slots")
    expect(layout.counts.keys() == first.counts.keys(), "layout's factors")
    expect(all(n <= len(encoder.levels[s]) for s, n in layout.counts.items()), "counts of levels")
    if layout.absorbable:
        expect(eliminate and {*layout.absorbable} <= {*absorbable(first, encoder)}, "factors")
    if layout.movable:
        expect({*layout.movable} <= {*movable(first, encoder)}, "factors")
    if layout.sparse:
        _check_tiers(layout)
    else:
        _check_eliminated(layout, first)
    for curve, first_curve in zip(layout.curves, first.curves, strict=True):
        _check_knots(curve, first_curve)
    for slot, ties in layout.ties.items():
        expect(slot in first.ties and ties.response == first.ties[slot].response, "smooths")
        expect((np.diff(ties.values) > 0).all() and (ties.sums[0] >= 1).all(), "tied values")
        expect_within("tied values", np.append(ties.sums, ties.values), -LARGEST, LARGEST)
        step, kind = ties.verdict
        expect(bool(kind) <= step <= 2 * LARGEST, "tied values")
    check_limits(layout)
    return first


def check_layout(layout: Layout, encoder: Encoder, equation: int, eliminate: bool) -> None:
    """It is the layout of this formula, as some rows could have grown it."""
    first = check_columns(layout, encoder, equation, eliminate)
    expect(layout.n_seen < MOST_ROWS, "counts of rows")
    for curve, first_curve in zip(layout.curves, first.curves, strict=True):
        expect(curve.fixed == first_curve.fixed, "smooths")
        if not curve.fixed:
            _check_moving_knots(curve, layout.n_seen)
    if not layout.n_seen:
        for name in ("origin", "low", "high"):
            expect(np.array_equal(getattr(layout, name), getattr(first, name)), "layout's ranges")
        expect(layout.counts == first.counts, "counts of levels")
        return
    _check_range(layout.low, layout.high, encoder)
    expect(((layout.low <= layout.origin) & (layout.origin <= layout.high)).all(), "origins")
    expect(all(layout.high[slot] + 1 == n for slot, n in layout.counts.items()), "counts of levels")


def check_gram(gram: Floats, layout: Layout) -> None:
    expect(gram.shape == (layout.size, layout.size) and gram[0, 0] > 0, "cross-products")
    expect_covariance("cross-products", gram)


def _check_eliminated(layout: Layout, first: Layout) -> None:
    """Any grouping may be the eliminated one, unless another has slopes."""
    sloped = [place for place, each in enumerate(layout.groupings) if each.slopes]
    allowed = (sloped if layout.n_seen else []) or range(len(layout.groupings))
    eliminates = first.eliminated >= 0 and layout.absorbed < 0
    expect(layout.eliminated in (allowed if eliminates else [-1]), "group terms")
    expect(layout.absorbed in (-1, *([] if sloped else layout.absorbable)), "absorbed factors")


def _check_knots(curve: Curve, first: Curve) -> None:
    knots = curve.spline.knots
    finest = first.response.finest if first.response else first.k
    expect(curve.response in (None, first.response) and curve.resolution <= finest, "smooths")
    expect((curve.slot, curve.k) == (first.slot, first.k), "smooths")
    expect(curve.spline.periodic == first.spline.periodic, "smooths")
    expect(2 <= len(knots) <= 2 * finest and (knots[1:] > knots[:-1]).all(), "knots")
    if first.fixed:  # another machine may round them otherwise
        declared = first.spline.knots
        expect(np.allclose(knots, declared, rtol=1e-12, atol=1e-9 * np.ptp(declared)), "knots")
    else:
        expect_within("knots", knots, -_FARTHEST_KNOT, _FARTHEST_KNOT)


def _check_moving_knots(curve: Curve, n_seen: int) -> None:
    for values in (curve.first[0], curve.outliers):
        expect_within("values that place knots", values, -LARGEST, LARGEST)
    expect_finite("values that place knots", curve.first)
    expect(len(curve.first) == 2 and curve.first.shape[1] < FIRST_ROWS, "values that place knots")
    expect(len(curve.outliers) == len(curve.outlier_rows) < OUTLIERS_TO_MOVE, "knots' outliers")
    expect_within("knots' outliers", np.diff(curve.outlier_rows, prepend=0), 0, MOST_ROWS)
    expect(0 < curve.stride <= STRIDE and curve.next_review < 4 * MOST_ROWS, "counters")
    if (tally := curve.tally) is None:
        expect(n_seen < FIRST_ROWS and not len(curve.shares), "counts between knots")
        return
    knots = curve.spline.knots
    expect(np.array_equal(tally.edges, Tally.empty(knots).edges), "counts between knots")
    expect(len(curve.shares) == len(knots) - 1, "counts between knots")
    expect(tally.places.shape == (3, 2 * len(curve.shares)), "counts between knots")
    expect(tally.responses.shape == (4, 2 * len(curve.shares)), "counts between knots")
    for counts in (tally.places, curve.shares):
        expect_within("counts between knots", counts, 0, MOST_ROWS)
    expect_finite("sums between knots", tally.responses, np.array(tally.centre))


def _check_tiers(layout: Layout) -> None:
    tiers = list(layout.sparse or ())
    possible = {each.factors for each in layout.terms} | {(g.factor,) for g in layout.groupings}
    expect(tiers == sorted(set(tiers)) and set(tiers) <= possible - {()}, "tiers")
    expect(layout.eliminated == layout.absorbed == -1, "group terms")
