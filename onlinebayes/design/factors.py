"""A batch's columns as the levels of a factor: what is refused, and what is warned of."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onlinebayes.design import checked
from onlinebayes.design.columns import Holds, factorize
from onlinebayes.design.formula import Formula
from onlinebayes.design.labels import Label, common_disguise, disguise, parsed
from onlinebayes.design.levels import AmbiguousLevel, ByValue, Levels, warn_of_twins
from onlinebayes.design.terms import Drift
from onlinebayes.design.terms.tensor import TensorTerm
from onlinebayes.design.variables import Variable
from onlinebayes.errors import warn
from onlinebayes.numerics.arrays import Floats, Ints

_LARGEST_ID = 2.0**64
_LEVELS_JUDGED = 1000  # enough to say whether a column is numbers held as text
_MOST_REMEMBERED = 1000  # unseen levels, after which a model warns of no more
_UNSEEN_SHOWN = 3
_MOST_SEARCHES = 30  # for a near match: each takes as long as hundreds of rows
_NEAR_ENOUGH = 0.6  # difflib's own default


def encode(
    variable: Variable, rows: checked.Rows, levels: Levels, holds: Mapping[str, Holds], learn: bool
) -> tuple[Floats, list[Label]]:
    """Each row's level code, and the labels that `levels` did not have before."""
    if _has_only_known_text(variable, rows, levels, holds):
        column = rows.columns[variable.columns[0]]
        codes, labels = column.values, column.labels or []
        by_value: ByValue = (False,)
    else:
        codes, labels, by_value = _labels(variable, rows, holds)
    n_known = len(levels)
    lost_spelling = any(rows.columns[n].holds == "numbers" != holds[n] for n in variable.columns)
    try:
        if lost_spelling and len(variable.columns) > 1:
            levels.refuse_ambiguous(labels, by_value)
        found, twins = levels.encode(labels, by_value, learn)
    except AmbiguousLevel as error:
        name = variable.columns[by_value.index(True)]
        rows.fail(name, int((codes == error.place).argmax()), str(error))
    warn_of_twins(variable.columns[0], twins)
    order = rows.columns[variable.columns[0]].order
    if learn and order is not None and len(variable.columns) == 1:
        levels.declare(order)
    coded = found.astype(float).take(codes)
    if learn:
        return coded, levels.labels[n_known:]
    return coded, [labels[place] for place in np.flatnonzero(found >= n_known)]


def _has_only_known_text(
    variable: Variable, rows: checked.Rows, levels: Levels, holds: Mapping[str, Holds]
) -> bool:
    """If so, the column's own codes serve: the order in which its labels arrive is of no use."""
    name, *others = variable.columns
    column = rows.columns[name]
    if others or column.by_arrival or not column.holds == holds[name] == "text":
        return False
    labels = column.labels or []
    return len(labels) <= rows.length and all(map(levels.codes.__contains__, labels))


def _labels(
    variable: Variable, rows: checked.Rows, holds: Mapping[str, Holds]
) -> tuple[Ints, list[Label], ByValue]:
    """Codes into the batch's own labels. Those of a combination are joined by colons."""
    parts = [rows.columns[name].levels() for name in variable.columns]
    by_value = []
    for name, (_, own) in zip(variable.columns, parts, strict=True):
        _refuse_inexact(name, variable, rows)
        is_mixed = holds[name] == "mixed" or holds[name] != rows.columns[name].holds
        # A fraction or a boolean has several spellings, even among numbers.
        is_respelled = holds[name] == "numbers" and (
            float in map(type, own) or (len(parts) > 1 and set(own) <= {0, 1})
        )
        by_value.append(is_mixed or is_respelled)
    codes, labels = parts[0]
    for inner, names in parts[1:]:
        codes, pairs = factorize(codes * len(names) + inner)
        outer_places, inner_places = divmod(pairs, len(names))
        labels = [
            f"{labels[a]}:{names[b]}" for a, b in zip(outer_places, inner_places, strict=True)
        ]
    if len(parts) > 1:
        _refuse_collisions(variable, rows, codes, labels, [own for _, own in parts])
    return codes, labels, tuple(by_value)


def _refuse_collisions(
    variable: Variable, rows: checked.Rows, codes: Ints, labels: list[Label], parts: list[Any]
) -> None:
    """("a:b", "c") and ("a", "b:c") join to one label. That takes colons in two columns."""
    texts = [own for own in parts if isinstance(own[0], str)]
    if len(texts) < 2 or sum(":" in "".join(map(str, own)) for own in texts) < 2:
        return
    places: dict[Label, int] = {}
    for place, each in enumerate(labels):
        if places.setdefault(each, place) != place:
            reason = f"two combinations of {variable.name} both read {each!r}. Replace the colons."
            rows.fail(variable.columns[0], int((codes == place).argmax()), reason)


def _refuse_inexact(name: str, variable: Variable, rows: checked.Rows) -> None:
    """Infinity is no level, and nor is an id that its float dtype has rounded."""
    column = rows.columns[name]
    if column.holds != "numbers" or column.values.dtype.kind != "f":
        return
    sizes = np.abs(column.values)
    exact_below = 2.0 ** (np.finfo(sizes.dtype).nmant + 1)
    if sizes.max() < exact_below:
        return
    if np.isinf(sizes).any():
        checked.numbers_of(replace(variable, kind="number", columns=(name,)), rows)
    rounded = (sizes >= exact_below) & (sizes.astype(float) <= _LARGEST_ID)
    if rounded.any():
        row = int(rounded.argmax())
        rows.fail(
            name,
            row,
            f"{column.value(row)!r} is too large for {sizes.dtype} to hold exactly, so different "
            "ids may have become one. pandas does this to integers beside a null: read the column "
            'with dtype="Int64" or dtype=str.',
        )


def refuse_disguised(name: str, rows: checked.Rows, levels: Levels, new: Sequence[Label]) -> None:
    """A bare column that is mostly numbers or dates held as text, unless it was already so."""
    column = rows.columns[name]
    if column.categorical or not any(map(disguise, column.labels or ())):
        return
    guise = common_disguise(levels.labels[:_LEVELS_JUDGED])
    if guise and not common_disguise(levels.labels[: min(len(levels) - len(new), _LEVELS_JUDGED)]):
        row = checked.telling_row(column)
        rows.fail(
            name,
            row,
            f"{column.value(row)!r} is text, in a column that looks like {guise} held as "
            f"text. Convert the column, or write C({name}) if its values are levels.",
        )


def has_numerals(levels: Levels) -> bool:
    """Whether numbers could be more such levels: 101 may follow "A7", but hardly "north"."""
    return any(
        any(map(str.isdigit, str(each))) or parsed(each) != each
        for each in levels.labels[:_LEVELS_JUDGED]
    )


def bare_by_columns(formulas: Sequence[Formula]) -> dict[str, str]:
    """Each column that a `by=` names without `C(...)`, and what to write if it has fractions."""
    advice = {}
    for formula in formulas:
        terms: list[Drift | TensorTerm] = [*formula.drifts, *formula.smooths]
        for term in terms:
            if term.by is not None and term.by.columns == (name := term.by.name,):
                advice[name] = f"Write by=C({name}) if its values are levels"
                if term.axes:
                    along = ", ".join(axis.x.name for axis in term.axes)
                    advice[name] += f", or {name}:s({along}) for a curve that it multiplies"
    return advice


def refuse_fractions(
    name: str, rows: checked.Rows, levels: Levels, new: Sequence[Label], advice: str
) -> None:
    """`by=dose` may be meant as a multiplier, unless fractions are among its levels already."""
    column = rows.columns[name]
    if column.categorical or float not in map(type, new):
        return
    if float not in map(type, map(parsed, levels.labels[: len(levels) - len(new)])):
        codes, labels = column.levels()
        row = int(np.array([type(each) is float for each in labels])[codes].argmax())
        reason = f"{column.value(row)!r} is a fraction, and by= makes a level of each value."
        rows.fail(name, row, f"{reason} {advice}.")


class UnseenLevels:
    """Warns, once for each, of the levels that forecasts meet and no row has had."""

    def __init__(self) -> None:
        self._warned: set[tuple[str, int]] = set()
        self._searches_left = _MOST_SEARCHES

    def warn(self, variable: Variable, levels: Levels, unseen: Sequence[Label]) -> None:
        room = _MOST_REMEMBERED - len(self._warned)
        fresh = [each for each in unseen if (variable.key, hash(each)) not in self._warned]
        if not fresh or not room:
            return
        self._warned.update((variable.key, hash(each)) for each in fresh[:room])
        shown = [self._shown(each, levels) for each in fresh[:_UNSEEN_SHOWN]]
        more = f" or {len(fresh) - len(shown):,} more" if len(fresh) > len(shown) else ""
        warn(
            f"Column {':'.join(variable.columns)!r} has had no row with {', '.join(shown)}{more}. "
            "The forecast takes an unseen level for the average one, with more uncertainty."
        )

    def _shown(self, unseen: Label, levels: Levels) -> str:
        self._searches_left -= 1
        return _with_near_match(unseen, levels) if self._searches_left >= 0 else f"{unseen!r:.80}"


def _with_near_match(unseen: Label, levels: Levels) -> str:
    numbers = [each for each in levels.labels if not isinstance(each, str)]
    if numbers and not isinstance(unseen, str):
        return f"{unseen!r} (the nearest is {min(numbers, key=lambda each: abs(each - unseen))!r})"
    known = {str(each).casefold(): each for each in levels.labels}
    near = difflib.get_close_matches(str(unseen).casefold(), known, 1, _NEAR_ENOUGH)
    return f"{unseen!r:.80}" + (f" (did you mean {known[near[0]]!r:.80}?)" if near else "")
