"""What a formula leaves for the data to say: the columns of `.`, and the levels of a factor
whose slopes vary by group. They are written into its text, so that a file needs nothing more.
"""

import ast
from collections.abc import Sequence
from typing import Any

from onlinebayes.design.batches import Table, open_batch
from onlinebayes.design.columns import Column
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.formula import Formula
from onlinebayes.design.labels import Label, common_disguise, label, parsed
from onlinebayes.design.syntax import signed_parts, spelled
from onlinebayes.design.terms import MAX_SLOPES, Product
from onlinebayes.design.terms.groups import OpenSlope
from onlinebayes.design.terms.transforms import Transform
from onlinebayes.design.terms.varying import Varying
from onlinebayes.errors import DataError


def completed(encoder: Encoder, batch: Any) -> list[str] | None:
    """The encoder's formulas as a batch or a `Table` spells them out; or None if they are whole."""
    formulas = encoder.formulas
    if not any(each.reader.dots or each.reader.open_slopes for each in formulas):
        return None
    if not (table := _opened(formulas, batch)).length:
        return None
    texts = [_completed(each, encoder, table) for each in formulas]
    return None if texts == [each.text for each in formulas] else texts


def with_new_levels(encoder: Encoder, batch: Any, may_reorder: bool) -> list[str]:
    """The formulas with a later batch's levels added to their open lists; or none, if it has none.

    They go last, unless we `may_reorder` a list that is sorted.
    """
    table = _opened(encoder.formulas, batch)
    replacements: list[dict[ast.expr, str]] = [{} for _ in encoder.formulas]
    for formula, own in zip(encoder.formulas, replacements, strict=True):
        for node, slope in formula.reader.open_slopes.items():
            if slope.levels and slope.column in table.names and table.length:
                levels = _united(slope.levels, _present(table.column(slope.column)), may_reorder)
                if len(levels) > len(slope.levels):
                    own[node] = _with_levels(slope, levels)
    if not any(replacements):
        return []
    pairs = zip(encoder.formulas, replacements, strict=True)
    return [formula.reader.source.rewritten(own) for formula, own in pairs]


def declared_slopes(encoder: Encoder) -> set[str]:
    """The columns whose levels `completed` needs, even if they hold numbers."""
    slopes = [slope for each in encoder.formulas for slope in each.reader.open_slopes.values()]
    return {slope.column for slope in slopes if slope.declared}


def _opened(formulas: Sequence[Formula], batch: Any) -> Table:
    used = [
        name for each in formulas for v in (each.response, *each.features) for name in v.columns
    ]
    return batch if isinstance(batch, Table) else open_batch(batch, used)


def _completed(formula: Formula, encoder: Encoder, table: Table) -> str:
    reader = formula.reader
    replacements: dict[ast.expr, str] = {}
    if reader.dots:
        taken = _spoken_for(formula, encoder)
        total = _sum_of([name for name in table.names if name not in taken])
        added = [part for is_added, part in signed_parts(reader.source.right) if is_added]
        replacements = {dot: total if dot in added else f"({total})" for dot in reader.dots}
    for node, slope in reader.open_slopes.items():
        if slope.column in table.names:  # or else the encoder says that it is missing
            column = table.column(slope.column)
            if slope.declared or column.categorical or _holds_words(column):
                found = _present(column) if column.order is None else column.order
                if levels := _united(slope.levels, found, may_reorder=bool(slope.levels)):
                    replacements[node] = _with_levels(slope, levels)
    return reader.source.rewritten(replacements)


def _spoken_for(formula: Formula, encoder: Encoder) -> set[str]:
    """What `.` leaves out: responses, options' columns, and what another term already spans."""
    variables = [*encoder.responses, *(extra.variable for extra in encoder.extras.values())]
    curves = [term for term in formula.smooths if not isinstance(term, Varying)]
    variables += [axis.x for term in curves for axis in term.axes]
    variables += [each.factor for each in formula.groups]
    variables += [by for each in formula.drifts if (by := each.by) is not None]
    variables += formula.offsets
    for term in formula.terms:
        if isinstance(term, Product) and len(term.members) == 1:
            (member,) = term.members
            if isinstance(member, Transform) or member.kind == "factor":
                variables += term.variables
    return {name for each in variables for name in each.columns}


def _sum_of(names: Sequence[Any]) -> str:
    for name in names:
        if not isinstance(name, str) or not name or "`" in name:
            raise DataError(
                f"'.' cannot stand for the column {name!r:.80}: a formula names a column by a "
                "text with no backtick. Rename it, or drop it."
            )
    if not names:
        raise DataError("The batch has no other column for '.' to stand for.")
    return " + ".join(map(spelled, names))


def _holds_words(column: Column) -> bool:
    """Numbers held as text are left for the encoder to refuse."""
    return column.holds == "text" and not common_disguise(column.labels or [])


def _present(column: Column) -> list[Label]:
    complete = (~column.missing()).nonzero()[0]
    return _sorted(column.take(complete).levels()[1]) if len(complete) else []


def _sorted(levels: Sequence[Label]) -> list[Label]:
    return sorted(levels, key=lambda each: (isinstance(each, str), each))


def _united(known: Sequence[Label], found: Sequence[Label], may_reorder: bool) -> list[Label]:
    """A level is the same in any dtype."""
    listed = {parsed(label(each)) for each in known}
    levels = [*known, *(each for each in found if parsed(label(each)) not in listed)]
    return _sorted(levels) if may_reorder and list(known) == _sorted(known) else levels


def _with_levels(slope: OpenSlope, levels: Sequence[Label]) -> str:
    name = spelled(slope.column)
    if slope.reference is not None:  # its rows may be yet to come
        levels = _united(levels, [slope.reference], may_reorder=True)
    if len(levels) > MAX_SLOPES + 1:
        raise DataError(
            f"Column {slope.column!r} has {len(levels):,} levels, and a factor left of a bar may "
            f"have {MAX_SLOPES + 1}. Write (1 | g) + (1 | g:{name}), which takes any number."
        )
    reference = "" if slope.reference is None else f", ref={slope.reference!r}"
    return f"C({name}, levels=[{', '.join(map(repr, levels))}, ...]{reference})"
