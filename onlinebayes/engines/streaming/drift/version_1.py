"""The scores of a model with `drift(version=1)`, by a whole sweep for each scale.

Those of `nudged` differ from these by about a percent. That moves a weakly known sd by up to a
twentieth of its own sd, and a file of version 1 must answer more closely than that.
"""

import numpy as np

from onlinebayes.engines.streaming.drift import sweep
from onlinebayes.engines.streaming.drift.scales import Scales
from onlinebayes.engines.streaming.drift.window import Window
from onlinebayes.numerics.arrays import Floats


def swept_scores(
    window: Window, scales: Scales, logs: Floats, mean: Floats, probes: Floats, nudge: float
) -> Floats:
    """`(scales, rows)`, less the saturated scores."""

    def evidence_and_loss(at: Floats) -> tuple[Floats, Floats]:
        filtered = window.filter(scales.table(at, window.levels), at, mean)
        variances = np.sum((filtered.innovations @ probes) ** 2, axis=1)
        return filtered.found[sweep.EVIDENCE], filtered.found[sweep.CURVATURE] * variances

    evidence, loss = evidence_and_loss(logs)
    share = 0.5 / np.maximum(loss, 1.0)
    here = evidence - share * loss
    scores = np.zeros((len(logs), len(window.rows)))
    for place in range(window.spec.family.parameter is None, len(logs)):
        evidence, loss = evidence_and_loss(logs + nudge * np.eye(len(logs))[place])
        scores[place] = (evidence - share * loss - here) / nudge
    return scores
