"""The rows of a table in partitions that are impossible given the others, found once it is fitted.

A partition alone cannot tell: it may have too few rows of a level, or of a stretch of a covariate.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from onlinebayes.engines.screening.gate import Gate, Watch
from onlinebayes.engines.screening.influence import FARTHEST, USUAL_SCORE
from onlinebayes.engines.screening.ranges import ENOUGH_ALIKE
from onlinebayes.engines.screening.review import Evidence, review, strictness_of
from onlinebayes.engines.screening.rules import Rules
from onlinebayes.engines.screening.screen import Wild
from onlinebayes.numerics.arrays import Floats


def farthest(watches: Sequence[Watch], rows: Floats) -> Floats:
    """The rows that lie farthest from each response's pilot."""
    is_far = np.zeros(len(rows), bool)
    for slot, pilot, *_ in watches:
        assert pilot is not None
        gaps = np.abs(rows[:, slot] - pilot.fitted(rows))
        is_far[gaps.argpartition(-min(FARTHEST, len(rows)))[-FARTHEST:]] = True
    return rows[is_far]


def wild_rows(rules: Rules, evidence: Evidence, gather: Callable[[list[Watch]], Floats]) -> Wild:
    """Counts keep their farthest rows live. For another response, `gather` takes one more pass for
    them, if its range leaves room for a wild one."""
    gate = Gate(0, 0)
    found = review(rules, evidence, 0, gate)
    if watches := [each for each in gate.watches if _may_be_wild(rules, evidence, each)]:
        evidence = evidence.with_rows(gather(watches))
        found = review(rules, evidence, 0, Gate(0, 0))
    return Wild(evidence.rows[list(found.wild)], list(found.wild.values()))


def _may_be_wild(rules: Rules, evidence: Evidence, watch: Watch) -> bool:
    """The pilot's sd includes any wild rows, so those seem less far than they are."""
    if watch.pilot is None:
        return False
    least = strictness_of(rules, evidence).impossible(USUAL_SCORE)
    seeming = least / math.sqrt(1 + (ENOUGH_ALIKE - 1) * least**2 / evidence.n_rows)
    layout = evidence.layouts[0]
    span = layout.high[watch.slot] - layout.low[watch.slot]
    has_offsets = any(each.offsets for each in evidence.layouts)
    return has_offsets or bool(watch.pilot.noise.bounds(np.zeros(1), seeming)[1] < span)
