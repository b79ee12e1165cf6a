"""Long moves along the curved ridges on which one part's intercept makes up for another's.

A likelihood levels off as kappa grows or falls, and as extra zeros grow rare. A ridge's course is
the other intercepts' mode at each *height* of that one. A slide follows the course from wherever
the chain stands. That is a shear, which keeps volumes, so Metropolis's rule accepts it.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.part_layouts import N_PARTS
from onlinebayes.engines.exact.density import Scratch, log_density
from onlinebayes.engines.exact.moves import Work
from onlinebayes.engines.exact.parts.fitting import KAPPA_PRIOR_CURVATURE, UNUSED, PartSites
from onlinebayes.engines.exact.parts.target import PartTarget
from onlinebayes.families.compound.sites import row_sites
from onlinebayes.families.compound.taylor import LOG_KAPPA, MEAN
from onlinebayes.families.family import Family
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import inline, leaf_kernel
from onlinebayes.numerics.linalg import copy_vector, dot
from onlinebayes.numerics.ridges import random_steps

SLIDES = 2
"""Along each ridge in a sweep. Each costs one density, and the rest of a sweep ten or more."""

_LEAST_SD = 0.15  # of a height: a narrower ridge is straight
_LEAST_CORRELATION = 0.7  # of a height with the other intercepts: with less there is no ridge
_SPACING = 0.2  # of a course's heights
_MOST_HEIGHTS = 75  # on either side: the priors end a ridge sooner
_DEPTH = 12.0  # of the log density, at which a course ends
_NEWTON_STEPS = 2  # at each height, from the last two heights' line
_LONGEST_STEP = 1.0


class Course(NamedTuple):
    """Gamma's height is `reading @ gamma`, and a move in the `direction` raises it by one.

    At heights that rise evenly from the `lowest`, the other intercepts move gamma by the `shifts`.
    The heights have about this `spread`.
    """

    reading: Floats
    direction: Floats
    lowest: float
    shifts: Floats
    spread: float


class _Intercepts:
    """The log density as a function of shifts in them, from the mean that the sites have."""

    def __init__(self, target: PartTarget, sites: PartSites, constants: Floats) -> None:
        self._target = target
        self._means = sites.means
        self._certain = np.zeros((len(sites.means), N_PARTS, N_PARTS))
        self._slopes = constants @ (target.fixed_linear - target.fixed_precision @ sites.gamma)
        self.precision = constants @ target.fixed_precision @ constants.T
        self.precision[LOG_KAPPA, LOG_KAPPA] += KAPPA_PRIOR_CURVATURE * (target.kappa_column >= 0)

    def at(self, shifts: Floats) -> tuple[Floats, Floats]:
        """Its slopes and its curvature."""
        target = self._target
        observed = target.form, target.counts, target.censored
        slopes, curvatures = row_sites(*observed, self._means + shifts, self._certain)
        prior = self._slopes - self.precision @ shifts
        return slopes.sum(axis=0) + prior, curvatures.sum(axis=0) + self.precision

    def followed(self, part: int, others: list[int], step: float) -> Iterator[tuple[Floats, float]]:
        """The shifts and the log density at each height, from zero, in steps of this part's."""
        shifts = np.zeros(N_PARTS)
        last = None
        value = peak = 0.0
        for _ in range(_MOST_HEIGHTS):
            for _ in range(_NEWTON_STEPS):
                slopes, curvature = self.at(shifts)
                move = _inverse(curvature[np.ix_(others, others)]) @ slopes[others]
                shifts[others] += move.clip(-_LONGEST_STEP, _LONGEST_STEP)
            if not np.isfinite(slopes).all() or value < peak - _DEPTH:
                return
            yield shifts, value
            value += step * (slopes[part] - curvature[part, others] @ move)
            peak = max(peak, value)
            change = step * np.eye(N_PARTS)[part] if last is None else shifts - last
            last, shifts = shifts, shifts + change


def courses(target: PartTarget, sites: PartSites, constants: Floats) -> Iterator[Course]:
    """`constants` are the moves of gamma that raise each predictor by one, or zeros."""
    parts = np.flatnonzero(constants.any(axis=1)).tolist()
    intercepts = _Intercepts(target, sites, constants)
    curvature = sites.curvatures.sum(axis=0) + intercepts.precision
    curvature = curvature[np.ix_(parts, parts)]
    variances = _inverse(curvature).diagonal()
    for part, variance, own in zip(parts, variances, curvature.diagonal(), strict=True):
        is_tied = variance * abs(own) * (1 - _LEAST_CORRELATION**2) > 1
        if part == MEAN or variance < _LEAST_SD**2 or not is_tied:
            continue
        others = [each for each in parts if each != part]
        down, up = (list(intercepts.followed(part, others, step)) for step in (-_SPACING, _SPACING))
        if len(up) < 2:
            continue
        shifts, values = map(np.array, zip(*down[:0:-1], *up, strict=True))
        spread = np.cov(shifts[:, part], aweights=np.exp(values - values.max()), bias=True) ** 0.5
        reading = constants[part] / (constants[part] @ constants[part])
        lowest = float(reading @ sites.gamma + shifts[0, part])
        moves = shifts[:, others] @ constants[others]
        yield Course(reading, constants[part], lowest, moves, max(float(spread), _LEAST_SD))


def _inverse(curvature: Floats) -> Floats:
    """As if it had a peak."""
    values, vectors = np.linalg.eigh(np.nan_to_num(curvature))
    return vectors / (np.abs(values) + 1e-9) @ vectors.T


def slide(
    rng: np.random.Generator, target: PartTarget, course: Course, position: Floats, work: Work
) -> None:
    """In place."""
    steps = random_steps(rng, course.spread, SLIDES)
    allowances = rng.standard_exponential(SLIDES)
    _slide(UNUSED, target, course, steps, allowances, position, work.trial, work.scratch)


@leaf_kernel
def _slide(
    family: Family,
    target: Any,
    course: Course,
    steps: Floats,
    allowances: Floats,
    position: Floats,
    trial: Floats,
    scratch: Scratch,
) -> None:
    """A step is accepted unless the log density falls by more than its allowance."""
    yes, no = len(trial) >= 0, len(trial) < 0  # literals would compile `log_density` again
    value = log_density(family, target, position, scratch, yes, no)
    for j in range(len(steps)):
        copy_vector(position, trial)
        height = dot(course.reading, position)
        for k in range(len(course.direction)):
            trial[k] += steps[j] * course.direction[k]
        _add_shifts(course, height + steps[j], 1.0, trial)
        _add_shifts(course, height, -1.0, trial)
        found = log_density(family, target, trial, scratch, yes, no)
        if found > value - allowances[j]:
            value = found
            copy_vector(trial, position)


@inline
def _add_shifts(course: Course, height: float, sign: float, gamma: Floats) -> None:
    """They are interpolated, and level past the course's ends."""
    last = len(course.shifts) - 1
    place = min(max((height - course.lowest) / _SPACING, 0.0), last)
    below = min(int(place), last - 1)
    share = place - below
    for k in range(len(course.direction)):
        gamma[k] += sign * (
            (1 - share) * course.shifts[below, k] + share * course.shifts[below + 1, k]
        )
