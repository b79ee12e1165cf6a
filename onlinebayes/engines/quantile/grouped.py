"""The sweep of a model with many groups: Gibbs steps at a cost linear in rows and in groups.

Given the latent precisions the model is Gaussian. Each sparse span in turn moves together with the
dense coefficients θ. The Gaussian draws are over-relaxed, which about halves the autocorrelation.
"""

import numpy as np

from onlinebayes.engines.quantile.gibbs import draw_precisions, draw_scale
from onlinebayes.engines.quantile.products import weighted_gram
from onlinebayes.engines.quantile.target import Groups, QuantilePrior
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.components import COUNT, START, WIDTH, Components
from onlinebayes.numerics.gibbs import System, gibbs_step, new_system
from onlinebayes.numerics.jit import kernel, leaf
from onlinebayes.numerics.linalg import dot

STEPS = 3  # Gibbs steps in a sweep
_RELAXATION = -0.8  # nearer to −1, a draw's distance from the mean would hardly change


@kernel
def run_grouped(
    rng: np.random.Generator,
    design: Floats,
    groups: Groups,
    response: Floats,
    tau: float,
    prior: QuantilePrior,
    tilt: Floats,
    position: Floats,
    out: Floats,
    correlations: bool | None,
) -> None:
    """Advance `position` by one sweep for each row of `out`, and record it there.

    `tilt` is the target's, and zero for θ. `correlations` is as in `Needs`.
    """
    rows, dense = design.shape
    spans, laws = prior.components
    sds = position[dense + groups.bounds[-1] : -1]
    residuals = np.empty(rows)
    precisions = np.empty(rows)
    for i in range(rows):
        residuals[i] = response[i] - dot(design[i], position)
        for block in range(len(groups.effects)):
            residuals[i] -= groups.values[block, i] * position[dense + groups.effects[block, i]]
    smooths = 0
    while spans[smooths, START] < dense:
        smooths += 1
    for sweep in range(len(out)):
        for _ in range(STEPS):
            loss = 0.0
            for i in range(rows):
                loss += residuals[i] * (tau - (residuals[i] < 0.0))
            position[-1] = draw_scale(rng, prior, rows, loss)
            draw_precisions(rng, residuals, position[-1], precisions)
            gram = weighted_gram(design, precisions)
            skew = (tau - 0.5) / position[-1]
            block = 0
            for s in range(smooths, len(spans)):
                count, width = spans[s, COUNT], spans[s, WIDTH]
                system = new_system(Components(spans[: smooths + 1], laws), dense, count, width)
                for k in range(spans.shape[1]):
                    system.spans[smooths, k] = spans[s, k]
                system.spans[smooths, START] = dense
                own = Groups(
                    groups.effects[block : block + width],
                    groups.values[block : block + width],
                    groups.bounds[block:],
                )
                _fill(system, design, own, prior, gram, precisions, skew, position, residuals)
                for k in range(count * width):
                    system.linear[dense + k] += tilt[dense + own.bounds[0] + k] / position[-1]
                gibbs_step(rng, system, sds, None, _RELAXATION, 1.0, True, correlations)
                _read(system, design, own, prior, position, residuals)
                block += width
        for j in range(len(position)):
            out[sweep, j] = position[j]


@leaf
def _fill(
    system: System,
    design: Floats,
    own: Groups,
    prior: QuantilePrior,
    gram: Floats,
    precisions: Floats,
    skew: float,
    position: Floats,
    residuals: Floats,
) -> None:
    """The equations of θ and one span. Residuals become the working response of those two.

    θ is divided by its stretches, so that a smooth's prior is spherical.
    """
    (core, blocks, border), linear = system.arrow, system.linear
    count, width, dense = border.shape
    effects = position[dense:]
    stretches = prior.stretches
    for i in range(len(design)):
        level = np.uint64(own.effects[0, i] - own.bounds[0])
        working = residuals[i] + dot(design[i], position)
        for j in range(width):
            working += own.values[j, i] * effects[np.uint64(own.effects[j, i])]
        residuals[i] = working
        pull = precisions[i] * working + skew
        for a in range(dense):
            linear[a] += pull * design[i, a]
        for j in range(width):
            weighted = precisions[i] * own.values[j, i]
            linear[np.uint64(dense + j * count) + level] += pull * own.values[j, i]
            for k in range(j + 1):
                blocks[level, j, k] += weighted * own.values[k, i]
            for a in range(dense):
                border[level, j, a] += weighted * design[i, a]
    for a in range(dense):
        linear[a] = (linear[a] + prior.linear[a]) * stretches[a]
        system.values[a] = position[a] / stretches[a]
        for b in range(a + 1):
            core[a, b] = (gram[a, b] + prior.precision[a, b]) * stretches[a] * stretches[b]
    for j in range(width):
        for g in range(count):
            system.values[dense + j * count + g] = effects[own.bounds[j] + g]
            for a in range(dense):
                border[g, j, a] *= stretches[a]


@leaf
def _read(
    system: System,
    design: Floats,
    own: Groups,
    prior: QuantilePrior,
    position: Floats,
    residuals: Floats,
) -> None:
    """Take the system's values, and make the working response into residuals again."""
    count, width, dense = system.arrow.border.shape
    effects = position[dense:]
    for a in range(dense):
        position[a] = system.values[a] * prior.stretches[a]
    for k in range(count * width):
        effects[own.bounds[0] + k] = system.values[dense + k]
    for i in range(len(design)):
        residuals[i] -= dot(design[i], position)
    for j in range(width):
        for i in range(len(design)):
            residuals[i] -= own.values[j, i] * effects[np.uint64(own.effects[j, i])]
