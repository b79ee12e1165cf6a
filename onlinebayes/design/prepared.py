"""Batches that say themselves how they are coded. `Encoder.read_features` takes them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from onlinebayes.design.formula import Formula
from onlinebayes.design.variables import Variable
from onlinebayes.numerics.arrays import Floats

if TYPE_CHECKING:
    from onlinebayes.design.encoder import Encoder


class Prepared(ABC):
    @abstractmethod
    def code(self, encoder: "Encoder", wanted: Sequence[Variable]) -> Floats:
        """Coded rows that the caller may change."""


@dataclass(frozen=True)
class Coded(Prepared):
    """Rows that are coded already."""

    rows: Floats

    def code(self, encoder: "Encoder", wanted: Sequence[Variable]) -> Floats:
        return self.rows.copy()


@dataclass(frozen=True)
class InNewGroup(Prepared):
    """Rows that all have one unseen level of each grouping, whose column is not read."""

    batch: Any

    def code(self, encoder: "Encoder", wanted: Sequence[Variable]) -> Floats:
        slots = {encoder.slot(each) for formula in encoder.formulas for each in _groupings(formula)}
        others = [each for each in wanted if encoder.slot(each) not in slots]
        rows = encoder.read_features(self.batch, others)
        for slot in slots:
            rows[:, slot] = len(encoder.levels[slot])
        return rows


def _groupings(formula: Formula) -> list[Variable]:
    """Those of group terms, and of drifts by a factor that has no fixed effects."""
    fixed = {each.key for product in formula.products for each in product}
    drifting = [term.by for term in formula.drifts if term.by and term.by.key not in fixed]
    return [group.factor for group in formula.groups] + drifting
