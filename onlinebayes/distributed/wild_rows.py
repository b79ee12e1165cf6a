"""The rows of a table in partitions that are impossible given the others, found once it is fitted.

A partition alone cannot tell: it may have too few rows of a level, or of a stretch of a covariate.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onlinebayes.design.union import Codes
from onlinebayes.engines.merger import Chunk, Statistic, Table
from onlinebayes.engines.screening.gate import Gate, Watch
from onlinebayes.engines.screening.influence import FARTHEST, USUAL_SCORE
from onlinebayes.engines.screening.ranges import ENOUGH_ALIKE
from onlinebayes.engines.screening.review import Evidence, Wild, review, strictness_of
from onlinebayes.numerics.arrays import Floats


@dataclass
class _Farthest(Statistic):
    """The rows that lie farthest from each response's pilot."""

    watches: Sequence[Watch]

    def measure(self, engine: Any, chunk: Chunk) -> Floats:
        return self._of(chunk.rows)

    def join(self, engine: Any, found: Sequence[Floats], codes: Sequence[Codes]) -> Floats:
        return self._of(np.concatenate(found))

    def _of(self, rows: Floats) -> Floats:
        is_far = np.zeros(len(rows), bool)
        for slot, pilot, *_ in self.watches:
            assert pilot is not None
            gaps = np.abs(rows[:, slot] - pilot.fitted(rows))
            is_far[gaps.argpartition(-min(FARTHEST, len(rows)))[-FARTHEST:]] = True
        return rows[is_far]


def wild_rows(engine: Any, state: Any, table: Table) -> Wild:
    """Of a `state` that has taken the table. Counts keep their farthest rows live; for another
    response they take one more pass, if its range leaves room for a wild one."""
    rules = engine.rules()
    evidence, _ = engine.evidence(state, np.empty((0, engine.encoder.width)))
    gate = Gate(0, 0)
    found = review(rules, evidence, 0, gate)
    watches = [each for each in gate.watches if _may_be_wild(engine, evidence, each)]
    if watches:
        farthest = table.next_pass(_Farthest(watches))
        evidence = evidence.with_rows(farthest)
        found = review(rules, evidence, 0, Gate(0, 0))
    return Wild(evidence.rows[list(found.wild)], list(found.wild.values()))


def _may_be_wild(engine: Any, evidence: Evidence, watch: Watch) -> bool:
    """The pilot's sd includes any wild rows, so those seem less far than they are."""
    if watch.pilot is None:
        return False
    least = strictness_of(engine.rules(), evidence).impossible(USUAL_SCORE)
    seeming = least / math.sqrt(1 + (ENOUGH_ALIKE - 1) * least**2 / evidence.n_rows)
    layout = evidence.layouts[0]
    span = layout.high[watch.slot] - layout.low[watch.slot]
    has_offsets = any(each.offsets for each in evidence.layouts)
    return has_offsets or bool(watch.pilot.noise.bounds(np.zeros(1), seeming)[1] < span)
