"""What a fit's spread gains from the unknown covariance of a stored group term with slopes.

It is the mixture of `mixing.over_groups`, for effects that are coefficients of gamma.
"""

from typing import NamedTuple

import numpy as np

from onlinebayes.engines.variances.group_sds import GroupSds
from onlinebayes.engines.variances.mixing import normalised
from onlinebayes.engines.variances.noise import Noise, Spread
from onlinebayes.numerics import elimination
from onlinebayes.numerics.arrays import Floats

_MOST_EFFECTS = 300  # mixing more would take a fifth of a second
_ENTRIES_A_GROUP = 10  # of the effects' covariance: they cost as much as one eliminated group


class StoredSds(NamedTuple):
    """Gamma at `places` has every group's first effect, then its second, and so on."""

    places: slice
    law: GroupSds

    def shifted(self, first: int) -> "StoredSds":
        return self._replace(places=slice(first + self.places.start, first + self.places.stop))


def over_stored(noise: Noise, term: StoredSds) -> tuple[Spread | None, Floats | None]:
    """The change, and the candidates' probabilities."""
    sds = term.law
    mean = noise.fit.mean[term.places]
    if len(mean) > _MOST_EFFECTS:
        return None, None
    root = noise.fit.root[term.places]
    width = len(sds.prior.laws)
    count = len(mean) // width
    candidates = sds.candidates(max(count, len(mean) ** 2 // _ENTRIES_A_GROUP))
    fitted = sds.prior.covariance(sds.parameters)
    changes = np.linalg.inv(candidates.covariances) - np.linalg.inv(fitted)

    # The effects are `lines` times (w, 1), where w is standard normal under the fit.
    factor, to_w = elimination.factorise(root @ root.T)
    lines = np.column_stack([factor, mean]).reshape(width, count, -1)
    quadratics = np.tensordot(changes, lines.mT[:, None] @ lines, 2)
    precisions = np.eye(len(mean)) + quadratics[:, :-1, :-1]
    covariances = np.linalg.inv(precisions)
    shifts = -np.matvec(covariances, quadratics[:, :-1, -1])

    evidence = -np.vecdot(quadratics[:, :-1, -1], shifts) - quadratics[:, -1, -1]
    evidence -= np.linalg.slogdet(precisions)[1]
    evidence -= count * np.linalg.slogdet(candidates.covariances)[1]
    weights = normalised(candidates.log_weights + evidence / 2, covariances)
    if weights is None:
        return None, None
    shift = weights @ shifts
    shifts -= shift
    mixture = np.tensordot(weights, covariances, 1) + (shifts.T * weights) @ shifts
    in_z = (to_w @ root).T
    return Spread(in_z @ (mixture - np.eye(len(mean))) @ in_z.T, shared_mean=in_z @ shift), weights
