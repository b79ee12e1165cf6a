"""What forgetting must leave to the levels that never move: group effects, and drifts' starts.

Only their prior parts them from theta, and a group's first rows carry that evidence. Were it
forgotten with them, the levels could all move one way and theta the other, and their sd would grow
without end. So it is made up again, for as long as each group has recent rows.
"""

from typing import NamedTuple

import numpy as np

from onlinebayes.design.parts import parts_of
from onlinebayes.engines.streaming.drift.scale_evidence import ScaleEvidence
from onlinebayes.engines.streaming.drift.scales import Scales, variances_after
from onlinebayes.engines.streaming.drift.sums import DriftSums
from onlinebayes.engines.streaming.drift.window import Filtered, Window, row_squares
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.levels import START

_LEAST_KNOWN = 0.05  # of a level's prior variance, which may have shrunk since it was filtered
_RIDGE = 1e-9  # for columns that are collinear or empty


class FixedLevels(NamedTuple):
    """A part's levels are `means - pulls @ theta`, in units of their prior sd. The rows have taken
    the share `known` off their variances. Each is to count for so much more, its `weight`.
    The share `of_start` of that variance is the start's: a walk has gained the rest."""

    part: int
    of_start: float
    pulls: Floats
    means: Floats
    known: Floats
    weights: Floats

    @property
    def quadratic(self) -> tuple[Floats, Floats]:
        """The precision and the linear term of theta."""
        weighted = self.pulls.T * (self.weights / self.known)
        return weighted @ self.pulls, weighted @ self.means


def forgotten(
    window: Window, table: Floats, filtered: Filtered, sums: DriftSums
) -> list[FixedLevels]:
    """Those whose evidence the `sums` lack in part."""
    formula = window.spec.encoder.formulas[0]
    if window.spec.half_life is None or formula.drifts[0].version_1:
        return []
    levels = filtered.given_theta()
    clock = window.spec.encoder.extra_slot("time")
    first = np.zeros(1) if clock is None else window.layout.low[[clock]]
    most = 1 - window.shares_at(first)[0]
    variances = variances_after(table, window.now - first[0])
    found = []
    for j, part in enumerate(parts_of(formula)):
        if part.kind in ("start", "effect", "walk") and part.by is not None:
            lines = levels.of_parts([j])[:, 0] / np.sqrt(variances[j])
            known = np.maximum(1 - lines[:, -2] / np.sqrt(variances[j]), _LEAST_KNOWN)
            recency = window.shares_at(levels.clocks_of(levels.slots[j]))
            whole = FixedLevels(
                j, table[j, START] / variances[j], lines[:, :-2], lines[:, -1], known, recency
            )
            lack = min(_lack(sums.precision, whole.quadratic[0]), most)
            found.append(whole._replace(weights=lack * recency))
    return found


def _lack(precision: Floats, wanted: Floats) -> float:
    """The share of what is wanted that the precision lacks, where it lacks most."""
    both = precision + wanted
    both.flat[:: len(both) + 1] += _RIDGE * (1 + both.diagonal())
    share = np.linalg.eigvals(np.linalg.solve(both, wanted)).real.max()
    return 2 - 1 / max(share, 0.5)


def for_theta(sums: DriftSums, fixed: list[FixedLevels]) -> DriftSums:
    for each in fixed:
        sums = sums.plus(*each.quadratic)
    return sums


def for_starts(
    evidence: ScaleEvidence, fixed: list[FixedLevels], scales: Scales, mean: Floats, probes: Floats
) -> ScaleEvidence:
    """With what they say of the sds of the starts. Group terms' sds forget nothing."""
    places = {each.part: at for at, each in enumerate(scales.drifts, 1) if each.column == START}
    gradient, information = np.zeros((2, len(evidence.logs)))
    for part, of_start, pulls, means, known, weights in fixed:
        if part in places:
            squares = (means - pulls @ mean) ** 2 + row_squares(pulls @ probes)
            gradient[places[part]] = of_start * weights @ (squares - known)
            information[places[part]] = 2 * of_start**2 * weights @ known**2
    return evidence.plus(gradient, np.diag(information)) if fixed else evidence
