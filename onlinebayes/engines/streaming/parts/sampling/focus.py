"""The few directions to sample, where a fit has many. It stays normal in the others."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onlinebayes.engines.streaming.parts.sampling.normality import doubts
from onlinebayes.families.compound.family import Form
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.part_predictors import diagonals

MOST_AXES = 128
"""With more, a sample of a thousand rows would say too little about each."""

_FOCUSED_AXES = 32
_INDEPENDENT = 1e-6  # a unit direction with less outside the earlier ones adds nothing


def focus(
    form: Form, matrices: Sequence[Any], moves: Floats, variances: Floats, curvatures: Floats
) -> Floats:
    """Orthonormal directions among the fit's noises, which make these `moves` of the columns.

    First come those that read, and those that raise, each predictor in all rows at once: ridges run
    there. Then come those that doubtful rows decide. `curvatures` are the rows' weighted sites'.
    """
    informations = np.abs(diagonals(curvatures))
    leading = [each.T @ own for each, own in zip(matrices, informations.T, strict=True)]
    for raised in curvatures.T:
        leading.append(sum(each.T @ own for each, own in zip(matrices, raised, strict=True)))
    first = moves.T @ np.column_stack(leading)
    first /= np.linalg.norm(first, axis=0).clip(1e-300)
    weights = informations * doubts(form, variances)
    products = sum((x.T * own) @ x for x, own in zip(matrices, weights.T, strict=True))
    doubtful = np.linalg.eigh(moves.T @ (products @ moves))[1][:, ::-1]
    directions, sizes, _ = np.linalg.svd(first, full_matrices=False)
    first = directions[:, sizes > _INDEPENDENT]
    return np.linalg.qr(np.hstack([first, doubtful])[:, :_FOCUSED_AXES])[0]
