"""How much of each move a sweep makes, so that successive draws are nearly independent.

Everything follows from the approximation and from sizes, so it needs no trial runs and no clock.
The constants were fitted to linear designs with 30 to 1,000,000 rows and 2 to 120 coefficients.
"""

import enum
import math

import numpy as np

from onlinebayes.engines.quantile.approximation import Approximation
from onlinebayes.engines.quantile.hamiltonian.reduced_loss import ReducedLoss, usual_radius
from onlinebayes.engines.quantile.hamiltonian.surrogate import Surrogate
from onlinebayes.engines.quantile.hamiltonian.sweep import WALK_STEPS, Schedule
from onlinebayes.engines.quantile.slicing.far_rows import NEAR_REACH
from onlinebayes.engines.quantile.slicing.lines import Lines
from onlinebayes.engines.quantile.sparse_design import SparseDesign
from onlinebayes.engines.quantile.target import QuantileTarget
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.components import START, count_parameters
from onlinebayes.numerics.jit import uncompiled
from onlinebayes.numerics.variance_moves import SLICE_WIDTH

_PROBES = 6  # directions in which tails are looked for
_PROBE_SDS = 4.0
_HEAVY = 3.5  # in log density over the Gaussian's, so far out: a lighter tail repays no steps
_ROUGHNESS_COST = 0.105  # a rotation is accepted with chance erfc(this × √roughness)
_LEAST_ACCEPTANCE = 0.35  # below it, kicks are cheaper than more rotations
_ROTATIONS = 0.6  # over the cube of the acceptance: so many leave successive draws independent
_FEWEST_KICKS, _MOST_KICKS = 4, 40
_GIBBS_SHARE, _GIBBS_SHARE_WITH_TAILS = 0.1, 0.25  # of the time: insurance against a poor Gaussian
# Dense coefficients: with fewer, trajectories are never much slower.
_FEWEST_SLICED, _FEWEST_PENALISED_SLICED = 6, 32
_MOST_SLICED_ROUGHNESS = 8.0  # for each coefficient: past it, a posterior is all edges and corners
_SLICE_SECONDS, _ENTRY_SECONDS, _COEFFICIENT_SECONDS = 4e-8, 1.5e-10, 3e-10  # of a step on a line
_PENALISED_SECONDS = 1e-7  # more for a penalised line, which each try of its sd moves too
_SLICE_PASSES = 1.5  # for an independent draw
_PENALISED_SLICE_PASSES = 10.0  # each try of an sd reads its term's entries again
_SAMPLED_ROWS = 8  # enough to count the entries of one, as all have about as many
_MOST_NEAR = 0.8  # of the rows: with more, testing the others costs what leaving them out saves
_SLICE_SDS = 14.0  # a narrower slice takes fewer tries, but shorter steps
_CORRELATION_SDS = 2.0  # the sd of a correlation's parameter, over that of a log sd


class Effort(enum.IntEnum):
    USUAL = 0
    WARMING = 1  # a dispersed start lies in the tails, which rotations alone seldom leave
    CAUTIOUS = 2  # the usual sweep stood still in warm-up: make a Gibbs step on all rows every time


def suits_hamiltonian(target: QuantileTarget, approximation: Approximation) -> bool:
    """Whether trajectories give independent draws sooner than steps along lines."""
    (rows, size) = target.design.shape
    n_penalised = size - target.prior.components.spans[:, START].min(initial=size)
    has_short_lines = isinstance(target.design, SparseDesign) and 2 * n_penalised < size
    if len(target.groups.effects) or has_short_lines:  # a smooth's lines move every row
        return False
    roughness = approximation.roughness
    fewest = _FEWEST_PENALISED_SLICED if n_penalised else _FEWEST_SLICED
    if size < fewest or roughness > _MOST_SLICED_ROUGHNESS * size:
        return True
    is_near = np.abs(approximation.residuals) < usual_radius(size) * approximation.spreads
    evaluations = _rotations(roughness) or 2 * _kicks(roughness)
    evaluations += 2 * len(approximation.parameters)
    seconds = evaluations * _evaluation_seconds(size, int(is_near.sum()))
    passes = _PENALISED_SLICE_PASSES if len(approximation.parameters) else _SLICE_PASSES
    penalised = np.asarray(target.design[:_SAMPLED_ROWS])[:, size - n_penalised :]
    entries = size - n_penalised + np.count_nonzero(penalised, axis=1).max()
    return seconds < passes * _pass_seconds(size, rows * entries, size * size)


def has_far_rows(target: QuantileTarget, approximation: Approximation) -> bool:
    """Whether lines would all move every row, and many of those rows are far from the fit."""
    if target.components or isinstance(target.design, SparseDesign):
        return False
    is_near = np.abs(approximation.residuals) < NEAR_REACH * approximation.spreads
    return bool(is_near.mean() < _MOST_NEAR)


def slice_seconds(lines: Lines) -> float:
    """About how long a sweep takes."""
    coefficients = lines.fixed.size + lines.penalised.size
    seconds = _pass_seconds(len(lines.extents), len(lines.entries), coefficients)
    return seconds + _PENALISED_SECONDS * len(lines.by_size)


def slice_widths(lines: Lines, spans: Ints, parameters: Floats) -> Floats:
    """For the variance components' `parameters`: some sds of each, by Fisher's information."""
    widths = np.empty(len(parameters))
    for start, count, width, first in spans:
        blocks = lines.within_levels[start - spans[0, START] :][: count * width, :width]
        curvatures = blocks.reshape(width, count, width).diagonal(axis1=0, axis2=2)
        ratios = curvatures * (np.exp(parameters[first : first + width]) / lines.unit) ** 2
        sds = (2.0 * ((ratios / (1.0 + ratios)) ** 2).sum(axis=0) + 1e-300) ** -0.5
        widths[first : first + uncompiled(count_parameters)(width)] = _CORRELATION_SDS * sds.max()
        widths[first : first + width] = sds
    return np.minimum(_SLICE_SDS * widths, SLICE_WIDTH)


def _pass_seconds(lines: int, entries: int, coefficients: int) -> float:
    return _SLICE_SECONDS * lines + _ENTRY_SECONDS * entries + _COEFFICIENT_SECONDS * coefficients


def _evaluation_seconds(size: int, near: int) -> float:
    return 3e-7 + 1e-9 * size**2 + 5e-11 * near * size


def _rotations(roughness: float) -> int:
    """How many make a sweep, or none if too few would be accepted."""
    acceptance = math.erfc(_ROUGHNESS_COST * math.sqrt(roughness))
    return math.ceil(_ROTATIONS / acceptance**3) if acceptance > _LEAST_ACCEPTANCE else 0


def _kicks(roughness: float) -> int:
    return min(_FEWEST_KICKS + math.ceil(math.sqrt(roughness)), _MOST_KICKS)


def plan(
    approximation: Approximation, reduced: ReducedLoss, tails: Floats, effort: int
) -> tuple[Schedule, float]:
    """A Hamiltonian sweep, and about how many seconds it takes."""
    size = len(reduced.centre)
    near = len(reduced.gaps)
    gibbs_seconds = 2e-6 + near * (6e-8 + 1e-10 * size**2) + 1e-10 * size**3

    rotations = _rotations(approximation.roughness)
    kicks = 0
    may_have_more_tails = len(tails) == _PROBES
    if not rotations or may_have_more_tails or effort != Effort.USUAL:
        rotations = min(rotations, 2)
        kicks = _kicks(approximation.roughness)
    evaluations = (
        rotations + 2 * kicks + 2 * len(approximation.parameters) + WALK_STEPS * len(tails)
    )
    seconds = _evaluation_seconds(size, near) * evaluations
    share = (seconds + 2e-6) * (_GIBBS_SHARE_WITH_TAILS if len(tails) else _GIBBS_SHARE)
    chance = 1.0 if effort == Effort.CAUTIOUS else min(1.0, share / gibbs_seconds)
    return Schedule(rotations, kicks, chance, tails), seconds + chance * gibbs_seconds


def heavy_tails(approximation: Approximation, reduced: ReducedLoss, surrogate: Surrogate) -> Floats:
    """Directions, one sd long, along which the posterior's tail far exceeds the Gaussian's.

    A rare level or a row of high leverage makes one. Gaussian proposals seldom reach such a tail.
    """
    rows = reduced.order[: reduced.ends[len(reduced.ends) // 4]]
    if len(rows) < _PROBES:
        return approximation.curvature.root[:_PROBES].copy()
    spreads = approximation.spreads[rows]
    leverages = spreads * np.exp(-0.5 * (reduced.residuals[rows] / spreads) ** 2)
    root = approximation.curvature.root
    whitened = reduced.design[rows[np.argpartition(-leverages, _PROBES - 1)[:_PROBES]]] @ root.T
    moves = whitened @ root * (_PROBE_SDS / np.linalg.norm(whitened, axis=1))[:, None]
    moves = np.concatenate([moves, -moves])
    crossings = (moves / reduced.unit).astype(np.float32) @ reduced.hinges - reduced.gaps
    excess = np.maximum(crossings, 0.0, out=crossings).sum(axis=1)
    excess = excess + moves @ (reduced.slope / reduced.unit + surrogate.pull)
    excess -= 0.5 * (moves @ surrogate.information * moves).sum(axis=1)
    return moves[:_PROBES][excess.reshape(2, -1).min(axis=0) < -_HEAVY] / _PROBE_SDS
