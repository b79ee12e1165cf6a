"""The log posterior density, and its gradient in θ."""

from typing import NamedTuple

import numpy as np

from onlinebayes.engines.exact.target import Target
from onlinebayes.families.family import Family
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.components import WIDTH, log_prior
from onlinebayes.numerics.jit import leaf
from onlinebayes.numerics.linalg import dot


class Scratch(NamedTuple):
    """`gradient` is θ's, and `level` has room for one level of any variance component."""

    gradient: Floats
    stored: Floats
    stored_gradient: Floats
    level: Floats

    @staticmethod
    def of(target: Target) -> "Scratch":
        stored = np.empty((2, len(target.transform)))
        width = target.components.spans[:, WIDTH].max(initial=0)
        return Scratch(np.empty(target.size), stored[0], stored[1], np.empty((2, width, width)))


@leaf
def log_density(
    family: Family, target: Target, position: Floats, scratch: Scratch, value: bool, slopes: bool
) -> float:
    """Right if `value`, up to a constant. With `slopes`, it leaves `scratch.gradient` right."""
    stored, stored_gradient, gradient = scratch.stored, scratch.stored_gradient, scratch.gradient
    transform = target.transform
    n_gamma = transform.shape[1]

    for j in range(len(target.fixed_linear)):
        gradient[j] = 0.0
    hyperparameters = position[len(gradient) :]
    total = log_prior(target.components, hyperparameters, position, gradient, scratch.level)
    for j in range(len(target.fixed_linear)):
        slope = target.fixed_linear[j] - dot(target.fixed_precision[j], position)
        gradient[j] += slope
        total += 0.5 * position[j] * (slope + target.fixed_linear[j])

    for j in range(len(stored)):
        stored[j] = dot(transform[j], position)
        stored_gradient[j] = 0.0
    total += target.log_likelihood(family, position, scratch, value, slopes)
    for j in range(len(stored) if slopes else 0):
        for k in range(n_gamma):
            gradient[k] += stored_gradient[j] * transform[j, k]
    return total
