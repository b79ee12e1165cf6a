"""One vocabulary and one layout for shards that each saw different rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from onlinebayes.design.encoder import Vocabulary
from onlinebayes.design.knots import FIRST_ROWS, Curve
from onlinebayes.design.layout import Layout
from onlinebayes.design.levels import Levels
from onlinebayes.errors import DataError, warn
from onlinebayes.numerics.arrays import Floats, Ints

Codes = Mapping[int, Ints]
"""For each factor's slot, what a shard's own level codes become in the union."""


def unite_vocabularies(named: Sequence[tuple[str, Vocabulary]]) -> tuple[Vocabulary, list[Codes]]:
    """Levels are coded as one stream of the shards would code them. Errors use the names."""
    first = named[0][1]
    united = {slot: Levels() for slot, _, _ in first.levels}
    recodings: list[Codes] = []
    for name, vocabulary in named:
        _check_same_kinds(*named[0], name, vocabulary)
        recodings.append(
            {slot: _learn(united[slot], labels, order) for slot, labels, order in vocabulary.levels}
        )
    levels = [(slot, each.labels, each.declared) for slot, each in united.items()]
    return replace(first, levels=levels), recodings


def _learn(levels: Levels, labels: list, declared: list) -> Ints:
    for each in labels:
        if each not in levels.codes:
            levels.add(each)
    levels.declare(declared)
    return np.array([levels.codes[each] for each in labels], np.int64)


def _check_same_kinds(first_name: str, first: Vocabulary, name: str, other: Vocabulary) -> None:
    def kind(vocabulary: Vocabulary, column: str) -> str:
        holds = vocabulary.holds.get(column)
        is_coded = holds != "text" and column in vocabulary.factor_columns
        return f"{holds} as categories" if is_coded else str(holds)

    for column, holds in first.holds.items():
        if holds != other.holds.get(column) or (
            first.slots != other.slots and kind(first, column) != kind(other, column)
        ):
            raise DataError(
                f"Column {column!r} holds {kind(first, column)} in {first_name}, but "
                f"{kind(other, column)} in {name}. Give it one type throughout."
            )
    if first.slots != other.slots:
        raise DataError(f"The columns came to {first_name} and to {name} in different orders.")


def warn_of_twins(vocabulary: Vocabulary, known: Vocabulary) -> None:
    """Of levels that differ only in case, where the later one is not `known`."""
    counts = {slot: len(labels) for slot, labels, _ in known.levels}
    for slot, labels, _ in vocabulary.levels:
        count = counts.get(slot, 0)
        levels = Levels(labels[:count])
        twins = [f"{twin!r} and {each!r}" for each in labels[count:] if (twin := levels.add(each))]
        if twins:
            column = vocabulary.slots[slot][0].replace("`", "")
            warn(
                f"Column {column!r} has levels that differ only in case, and are kept apart: "
                f"{', '.join(twins[:3])}. If they are the same, spell them one way."
            )


def recoded(rows: Floats, codes: Codes) -> Floats:
    """A copy of a shard's coded rows, in the union's codes."""
    rows = rows.copy()
    for slot, new in codes.items():
        rows[:, slot] = new[rows[:, slot].astype(np.intp)]
    return rows


def unite_layouts(
    layouts: Sequence[Layout], codes: Sequence[Codes], curves: tuple[Curve, ...]
) -> Layout:
    """The layout of all their rows, on the given knots and about the first one's origin."""
    lows, highs = (np.array([getattr(each, end) for each in layouts]) for end in ("low", "high"))
    for slot in codes[0]:
        highs[:, slot] = [own[slot].max() for own in codes]
    n_seen = sum(each.n_seen for each in layouts)
    return spanning(replace(layouts[0], curves=curves), lows.min(0), highs.max(0), n_seen)


def spanning(layout: Layout, low: Floats, high: Floats, n_seen: int) -> Layout:
    """For so many rows within these bounds. The origin and the knots stay."""
    counts = {slot: int(high[slot]) + 1 for slot in layout.counts}
    sizes = [(len(each.slopes), counts[each.factor]) for each in layout.groupings]
    eliminated = sizes.index(max(sizes)) if layout.eliminated >= 0 else -1
    wider = replace(layout, counts=counts, eliminated=eliminated, low=low, high=high, n_seen=n_seen)
    wider.check_limits()
    return wider


def common_curves(layouts: Sequence[Layout], texts: Sequence[str]) -> tuple[Curve, ...]:
    """The knots that the shards share, ready for more rows. `texts` are the smooths as typed.

    Knots that may still move take account of every value whose row is still kept for their sake.
    """
    largest, *others = sorted(layouts, key=lambda each: -each.n_seen)
    curves = []
    for place, curve in enumerate(largest.curves):
        if not all(each.curves[place].spline.equals(curve.spline) for each in others):
            low = min(each.low[curve.slot] for each in layouts)
            high = max(each.high[curve.slot] for each in layouts)
            raise DataError(
                f"{texts[place]} has different knots in these models, as each placed them from its "
                "own rows. Fit the shards with one range= in that term, wide enough for all of "
                f"them: they hold values from {low:.10g} to {high:.10g}."
            )
        n_seen = largest.n_seen
        for other in others:
            theirs = other.curves[place]
            curve = curve.grow(theirs.first if other.n_seen < FIRST_ROWS else theirs.strays, n_seen)
            n_seen += other.n_seen
        curves.append(curve)
    return tuple(curves)
