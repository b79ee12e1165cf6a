"""One vocabulary and one layout for shards that each saw different rows."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from onlinebayes.design import levels as factor_levels
from onlinebayes.design.columns import Holds
from onlinebayes.design.eliminating import absorbing, largest_of
from onlinebayes.design.encoder import Vocabulary
from onlinebayes.design.knots import Curve
from onlinebayes.design.labels import Label
from onlinebayes.design.layout import Layout
from onlinebayes.design.levels import AmbiguousLevel, Levels
from onlinebayes.design.limits import check_limits
from onlinebayes.design.tiering import tiered
from onlinebayes.design.ties import Ties
from onlinebayes.design.zones import Zone
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats, Ints

Codes = Mapping[int, Ints]
"""For each factor's slot, what a shard's own level codes become in the union."""


def unite_vocabularies(named: Sequence[tuple[str, Vocabulary]]) -> tuple[Vocabulary, list[Codes]]:
    """Levels are coded as one stream of the shards would code them. Errors use the names."""
    first = named[0][1]
    holds = _united_holds(named)
    united = {slot: Levels(labels, order) for slot, labels, order in first.levels}
    recodings: list[Codes] = [{slot: np.arange(len(each)) for slot, each in united.items()}]
    for name, vocabulary in named[1:]:
        codes = {}
        for slot, labels, order in vocabulary.levels:
            columns = _columns(first, slot)
            try:
                codes[slot] = _learn(united[slot], labels, [holds[each] for each in columns])
            except AmbiguousLevel as error:
                raise DataError(f"Column {':'.join(columns)!r}, in {name}: {error}") from None
            united[slot].declare(order)
        recodings.append(codes)
    levels = [(slot, each.labels, each.declared) for slot, each in united.items()]
    return replace(first, holds=holds, levels=levels, zones=_united_zones(named)), recodings


def _columns(vocabulary: Vocabulary, slot: int) -> list[str]:
    """Those of a factor, from its key."""
    return vocabulary.slots[slot][0][1:-1].split("`:`")


def _learn(levels: Levels, labels: list[Label], holds: list[Holds]) -> Ints:
    has_spellings = len(holds) > 1 or float in map(type, labels)
    by_value = tuple(each == "mixed" or (each == "numbers" and has_spellings) for each in holds)
    codes, _ = levels.encode(labels, by_value, learn=True)
    if any(by_value):  # what a shard has summed apart cannot become one level
        places: dict[int, int] = {}
        for place, code in enumerate(codes.tolist()):
            if places.setdefault(code, place) != place:
                raise AmbiguousLevel(place, labels[places[code]], labels[place])
    return codes


def _united_holds(named: Sequence[tuple[str, Vocabulary]]) -> dict[str, Holds]:
    """A column that serves as levels alone may be text in one shard and numbers in another."""

    def described(vocabulary: Vocabulary, column: str) -> str:
        held = vocabulary.holds.get(column)
        is_coded = held != "text" and column in vocabulary.factor_columns
        return f"{held} as categories" if is_coded else str(held)

    first_name, first = named[0]
    holds = dict(first.holds)
    for name, other in named[1:]:
        for column, held in first.holds.items():
            theirs = other.holds.get(column)
            may_mix = "dates" not in (held, theirs) and all(
                kind == "factor" for key, kind in first.slots + other.slots if f"`{column}`" in key
            )
            if may_mix:
                holds[column] = holds[column] if held == theirs else "mixed"
            elif held != theirs or (
                first.slots != other.slots and described(first, column) != described(other, column)
            ):
                raise DataError(
                    f"Column {column!r} holds {described(first, column)} in {first_name}, but "
                    f"{described(other, column)} in {name}. Give it one type throughout."
                )
        if first.slots != other.slots:
            raise DataError(f"The columns came to {first_name} and to {name} in different orders.")
    return holds


def _united_zones(named: Sequence[tuple[str, Vocabulary]]) -> dict[str, list[str]]:
    """Shards agree on instants in any zones, but on a period only if their wall clocks agree."""
    zones: dict[str, tuple[str, Zone]] = {}
    for name, vocabulary in named:
        for column, texts in vocabulary.zones.items():
            theirs = Zone.from_texts(texts)
            first_name, ours = zones.setdefault(column, (name, theirs))
            both = ours.united(theirs)
            has_period = any(
                kind == "clock" and f"`{column}`" in key for key, kind in vocabulary.slots
            )
            if both is None and (has_period or Zone() in (ours, theirs)):
                raise DataError(
                    f"Column {column!r} has {ours} in {first_name}, but {theirs} in {name}. "
                    "Convert its times to one zone throughout."
                )
            zones[column] = first_name, both or ours
    return {column: zone.texts() for column, (_, zone) in zones.items()}


def warn_of_twins(vocabulary: Vocabulary, known: Vocabulary) -> None:
    """Of levels that differ only in case, where the later one is not `known`."""
    counts = {slot: len(labels) for slot, labels, _ in known.levels}
    for slot, labels, _ in vocabulary.levels:
        count = counts.get(slot, 0)
        levels = Levels(labels[:count])
        twins = [(twin, each) for each in labels[count:] if (twin := levels.add(each))]
        factor_levels.warn_of_twins(":".join(_columns(vocabulary, slot)), twins)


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
    lows = np.array([each.low for each in layouts])
    highs = np.array([each.high for each in layouts])
    for slot in codes[0]:
        highs[:, slot] = [own[slot].max() for own in codes]
    n_seen = sum(each.n_seen for each in layouts)
    ties = {
        slot: functools.reduce(Ties.joined, (each.ties[slot] for each in layouts))
        for slot in layouts[0].ties
        if all(slot in each.ties for each in layouts)
    }
    first = replace(layouts[0], curves=curves, ties=ties)
    return spanning(first, lows.min(0), highs.max(0), n_seen)


def spanning(layout: Layout, low: Floats, high: Floats, n_seen: int) -> Layout:
    """For so many rows within these bounds. The origin and the knots stay."""
    counts = {slot: int(high[slot]) + 1 for slot in layout.counts}
    eliminated = largest_of(layout, counts) if layout.eliminated >= 0 else -1
    wider = replace(layout, counts=counts, eliminated=eliminated, low=low, high=high, n_seen=n_seen)
    wider = tiered(absorbing(wider))
    check_limits(wider)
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
            curve = curve.joined(other.curves[place], n_seen)
            n_seen += other.n_seen
        curves.append(curve)
    return tuple(curves)
