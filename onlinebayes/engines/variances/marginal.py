"""The posterior of a penalised block's sd, with all coefficients integrated out.

Let the block's posterior at precision L0 have covariance eigenvalues s and mean u along their
vectors. At precision L the evidence changes by half the sum of

    log(L / L0) - log(1 + (L - L0) s) - (L - L0) u² / (1 + (L - L0) s).
"""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Penalised
from onlinebayes.design.priors import Law
from onlinebayes.engines.streaming.priors import LOG_SD_BOUNDS, SD_PRIOR
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid, locate, through_few_points

_MANY_INFORMED = 50  # coefficients, in effect: the law of their log sd is then nearly normal
_ROOM = 1.5  # times that normal law's sd, for a first guess that holds the true one

# Where the rows explain less than `_WEAK` of a direction's variance, its site is believed up to a
# trusted sd, and past that for `_MOST_GAIN` in the log evidence. That matches the exact laws.
_WEAK, _MOST_GAIN = 0.5, 0.5
TRUSTED_GROUP_SD = 1.0  # a row's log-likelihood bends over about a unit of its log mean

_UNINFORMED = 1e-12  # a direction whose variance the rows lower by less is lost in rounding

# A group whose rows curve upward, as a lone zero's may, has up to twice the prior's variance.
# So its site has no integral once the log sd has risen by 0.35, and is believed only for this rise.
_UPWARD_REACH = 0.2
_UPWARD = 1e-9  # a variance that exceeds the prior's by a smaller share is rounding


class Smoothing(NamedTuple):
    """`log_sd` is the value that the fit uses, and `freedom` the block's effective size."""

    log_sd: float
    law: Grid
    freedom: float


def block_smoothing(
    variances: Floats,
    means: Floats,
    log_sd: float,
    prior: Law,
    mean_field: bool,
    unit: float = 1.0,
    trusted_sd: float | None = None,
) -> Smoothing:
    """From the block's posterior at `log_sd`, along its eigenvectors. `prior` is for sd / `unit`.

    With `mean_field`, the fixed point and the inverse-gamma law of the paper's own step.

    A site may have a slope and hardly any curvature, as where a count lies far below its mean or a
    zero may be an extra one. It promises an endless gain, which is capped past any `trusted_sd`.
    """
    log_unit = math.log(unit)
    before = np.exp(-2 * log_sd)
    is_capped = trusted_sd is not None
    upward = np.flatnonzero((before * variances > 1 + _UPWARD) & is_capped)
    upward_variances, upward_squares = variances[upward].clip(max=2 / before), means[upward] ** 2
    variances = variances.clip(1e-300, 1 / before)
    informed = 1 - before * variances
    squares = np.where(informed > _UNINFORMED, means**2, 0)

    is_rash = (informed < _WEAK) & (before * squares > 2 * _MOST_GAIN * informed)
    rash = np.flatnonzero(is_rash & is_capped)

    def rash_gains(precision: Floats | float) -> Floats:
        shrink = informed[rash] + precision * variances[rash]
        return (before - precision) * squares[rash] / shrink / 2

    caps = rash_gains(trusted_sd**-2 if trusted_sd else 0.0).clip(_MOST_GAIN)

    def upward_gains(log_sds: Floats) -> Floats:
        precision = np.exp(-2 * np.minimum(log_sds, log_sd + _UPWARD_REACH))[:, None]
        shrink = 1 + (precision - before) * upward_variances
        fit = np.log(shrink * before / precision) + (precision - before) * upward_squares / shrink
        return -fit.sum(axis=1) / 2

    def log_density(log_sds: Floats) -> Floats:
        precision = np.exp(-2 * log_sds)
        shrink = informed + precision[:, None] * variances
        fit = np.log(shrink).sum(axis=1) + (precision - before) * ((1 / shrink) @ squares)
        found = -len(means) * log_sds - fit / 2
        if len(rash):
            found -= (rash_gains(precision[:, None]) - caps).clip(0).sum(axis=1)
        if len(upward):
            found += upward_gains(log_sds)
        return found + prior.log_density_of_log(log_sds - log_unit)

    if informed @ informed < _MANY_INFORMED:
        law = locate(log_density, LOG_SD_BOUNDS)
    else:
        near = Grid.normal(log_sd, _ROOM / math.sqrt(2 * informed @ informed))
        law = locate(lambda logs: through_few_points(log_density, logs), LOG_SD_BOUNDS, near)
    if not mean_field:
        return Smoothing(law.centre, law, float(informed.sum()))
    peak = law.peak
    size = len(means) + 1
    law = locate(lambda logs: -size * (logs + np.exp(2 * (peak - logs)) / 2), LOG_SD_BOUNDS)
    return Smoothing(peak, law, float(informed.sum()))


def sweep(
    blocks: list[Penalised],
    mean: Floats,
    root: Floats,
    log_sds: Floats,
    prior: Mapping[str, Law],
    mean_field: bool,
    at_mode: Collection[str] = (),
    reach: float | None = None,
) -> list[Smoothing]:
    """Update each block's sd in turn, from the posterior of gamma at `log_sds`.

    The terms in `at_mode` are fitted at the mode of their log sd, and not at its mean. A smooth's
    sites are trusted up to a log sd that is larger by any `reach`.
    """
    found = []
    mean = mean.copy()
    cov = root @ root.T
    for block, log_sd in zip(blocks, log_sds.tolist(), strict=True):
        own = slice(block.start, block.stop)
        later = slice(block.stop, None)
        variances, vectors = np.linalg.eigh(cov[own, own])
        means = mean[own] @ vectors
        law = prior.get(block.name, SD_PRIOR)
        trusted = None if reach is None else math.exp(log_sd + reach)
        trusted = TRUSTED_GROUP_SD if block.kind == "group" else trusted
        found.append(block_smoothing(variances, means, log_sd, law, mean_field, trusted_sd=trusted))
        if block.term in at_mode and not mean_field:
            found[-1] = found[-1]._replace(log_sd=found[-1].law.peak)
        if block.stop == len(mean):  # no later coefficient is left to move
            continue
        before = np.exp(-2 * log_sd)
        after = np.exp(-2 * found[-1].log_sd)
        informed = np.maximum(1 - before * variances, _UNINFORMED)
        gain = (after - before) / (informed + after * np.maximum(variances, 0))
        cross = cov[later, own] @ vectors
        mean[later] -= cross @ (gain * means)
        cov[later, later] -= (cross * gain) @ cross.T
    return found
