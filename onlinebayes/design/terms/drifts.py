"""Levels that move over time. They have no stored columns: the drift engine tracks them."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from onlinebayes.design.terms.arguments import call_of, read_factor, read_length, read_options
from onlinebayes.design.terms.groups import Group
from onlinebayes.design.terms.protocol import Term
from onlinebayes.design.variables import Variable, combination

if TYPE_CHECKING:
    from onlinebayes.design.reader import Reader


@dataclass(frozen=True)
class Drift(Term):
    """`drift()`: a level that moves. `half_life` is in rows, or in days if `timed`.

    With None, the level has a part that lasts and a part that reverts at a learned rate. With
    infinity it is a pure walk, and with zero a new shock at each time.

    `version=1` spells a term as files of that format meant it: a walk unless it has a half-life,
    beside group terms in stored columns. Its name leaves that out.
    """

    name: str = field(compare=False)
    by: Variable | None
    half_life: float | None
    timed: bool
    version_1: bool = False

    @classmethod
    def read(cls, reader: Reader, node: ast.expr) -> list[Drift]:
        source = reader.source
        if not (call := call_of(source, node, "drift")):
            return []
        options = read_options(source, call, 0, ("by", "half_life", "version"))
        by = read_factor(source, options["by"]) if "by" in options else None
        name = source.typed(call)
        if "half_life" in options and source.name(options["half_life"]) == "inf":
            half_life: float | None = math.inf
            timed = False
        else:
            half_life, timed = read_length(source, options.get("half_life"))
        if "version" not in options:
            return [cls(name, by, half_life, timed)]
        if source.literal(options["version"]) != 1:
            source.fail(f"{name} takes no version but 1. Leave it out")
        name = re.sub(r"version=1(, )?", "", name, count=1)
        return [cls(name, by, half_life or math.inf, timed, version_1=True)]

    @property
    def is_shock(self) -> bool:
        return self.half_life == 0

    @property
    def spellings(self) -> tuple[str, ...]:
        return (self.name[1:-1],) if self.is_shock else ()

    @property
    def variables(self) -> tuple[Variable, ...]:
        return () if self.by is None else (self.by,)


def beside_drifts(terms: Sequence[Term], time: str | None) -> tuple[Term, ...]:
    """The terms, with group terms as the drifts' filter holds them, if there is one.

    An intercept for each value of the `time` column becomes a shock, of which only the latest is
    kept. Other group effects become levels that never move.
    """
    drifts = [term for term in terms if isinstance(term, Drift)]
    if not drifts or any(term.version_1 for term in drifts):
        return tuple(terms)
    return tuple(_filtered(term, time) if isinstance(term, Group) else term for term in terms)


def _filtered(group: Group, time: str | None) -> Term:
    if group.slopes or time not in group.factor.columns:
        return replace(group, filtered=True)
    others = tuple(name for name in group.factor.columns if name != time)
    return Drift(group.name, combination(others) if others else None, half_life=0.0, timed=False)
