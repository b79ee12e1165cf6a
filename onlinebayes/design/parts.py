"""The parts of a formula that the drifts' filter holds. Each has a level for each of its groups."""

import math
from typing import Literal, NamedTuple

from onlinebayes.design.encoder import Encoder
from onlinebayes.design.formula import Formula
from onlinebayes.design.terms import MAX_SLOPES, Drift, Group
from onlinebayes.design.variables import Variable

Kind = Literal["start", "slow", "fast", "walk", "reverting", "effect"]


class Part(NamedTuple):
    """A drift with a given half-life is one part, a "walk" or "reverting". A learned one has a
    "slow" and a "fast" part, which move about a "start". A drift with the same `by` and a
    given half-life takes the fast part's place. A group term has each "effect".
    """

    term: Drift | Group
    by: Variable | None
    kind: Kind


def parts_of(formula: Formula) -> list[Part]:
    """The drifts' in the formula's order, and then the group terms'."""
    found = []
    for drift in formula.drifts:
        kinds: list[Kind] = ["walk" if drift.half_life == math.inf else "reverting"]
        if drift.half_life is None:
            kinds = ["start", "slow"] if needs_start(formula, drift) else ["slow"]
            given = [each.half_life for each in formula.drifts if each.by == drift.by]
            if not any(half_life and half_life < math.inf for half_life in given):
                kinds.append("fast")
        found += [Part(drift, drift.by, kind) for kind in kinds]
    for group in formula.groups:
        if group.filtered:
            found += [Part(group, group.factor, "effect") for _ in group.effects]
    return found


def needs_start(formula: Formula, drift: Drift) -> bool:
    """Whether no intercept says where its levels start: the formula's, or a filtered group's."""
    if drift.by is None:
        return not formula.intercept
    groups = formula.groups
    return not any(each.filtered and each.intercept and each.factor == drift.by for each in groups)


def part_slots(encoder: Encoder) -> tuple[int, ...]:
    """The slot of a coded row that names each part's group, or -1."""
    parts = parts_of(encoder.formulas[0])
    return tuple(-1 if part.by is None else encoder.slot(part.by) for part in parts)


def slope_slots(encoder: Encoder) -> list[list[int]]:
    """For each part, the slots of its term's slopes, filled up with -1."""
    found = []
    for part in parts_of(encoder.formulas[0]):
        slots = list(map(encoder.slot, part.term.slopes)) if isinstance(part.term, Group) else []
        found.append(slots + [-1] * (MAX_SLOPES - len(slots)))
    return found


def places_of(formula: Formula, name: str) -> list[int]:
    """Of the parts of the term with this name."""
    return [place for place, part in enumerate(parts_of(formula)) if part.term.name == name]
