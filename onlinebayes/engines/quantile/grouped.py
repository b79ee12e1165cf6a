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
from onlinebayes.numerics.jit import kernel, leaf, subroutine
from onlinebayes.numerics.linalg import copy_vector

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
    copy_vector(response, residuals)
    _add_fit(design, groups, position, -1.0, residuals)
    smooths = 0
    while spans[smooths, START] < dense:
        smooths += 1
    for sweep in range(len(out)):
        for _ in range(STEPS):
            loss = 0.0
            for i in range(rows):
                loss += residuals[i] * (tau - (residuals[i] < 0.0))
            position[-1] = draw_scale(rng, prior, rows, loss)
            precisions = draw_precisions(rng, residuals, position[-1])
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
                _add_fit(design, own, position, 1.0, residuals)
                _fill(system, design, own, prior, gram, precisions, skew, position, residuals)
                for k in range(count * width):
                    system.linear[dense + k] += tilt[dense + own.bounds[0] + k] / position[-1]
                gibbs_step(rng, system, sds, None, _RELAXATION, 1.0, True, correlations)
                _read(system, own, prior, position)
                _add_fit(design, own, position, -1.0, residuals)
                block += width
        copy_vector(position, out[sweep])


@subroutine
def _add_fit(design: Floats, groups: Groups, position: Floats, sign: float, out: Floats) -> None:
    """Add to each row, with this sign, what θ and these groups' effects predict for it."""
    dense = design.shape[1]
    fitted = np.dot(design, position[:dense])
    for i in range(len(out)):
        out[i] += sign * fitted[i]
    effects = position[dense:]
    for block in range(len(groups.effects)):
        for i in range(len(out)):
            out[i] += sign * groups.values[block, i] * effects[np.uint64(groups.effects[block, i])]


@subroutine
def _fill(
    system: System,
    design: Floats,
    own: Groups,
    prior: QuantilePrior,
    gram: Floats,
    precisions: Floats,
    skew: float,
    position: Floats,
    working: Floats,
) -> None:
    """The equations of θ and one span, whose `working` response is what the other spans leave.

    θ is divided by its stretches, so that a smooth's prior is spherical.
    """
    (core, blocks, border), linear = system.arrow, system.linear
    count, width, dense = border.shape
    effects = position[dense:]
    stretches = prior.stretches
    pulls = np.empty(len(design))
    for i in range(len(design)):
        pulls[i] = precisions[i] * working[i] + skew
    members = own.effects[0]
    first = own.bounds[0]
    for j in range(width):
        values = own.values[j]
        own_linear = linear[dense + j * count :]
        for i in range(len(design)):
            level = np.uint64(members[i] - first)
            weighted = precisions[i] * values[i]
            own_linear[level] += pulls[i] * values[i]
            blocks[level, j, j] += weighted * values[i]
            for a in range(dense):
                border[level, j, a] += weighted * design[i, a]
        for k in range(j):
            for i in range(len(design)):
                level = np.uint64(members[i] - first)
                blocks[level, j, k] += precisions[i] * values[i] * own.values[k, i]
    dense_pulls = np.dot(pulls, design)
    for a in range(dense):
        linear[a] = (dense_pulls[a] + prior.linear[a]) * stretches[a]
        system.values[a] = position[a] / stretches[a]
        for b in range(a + 1):
            core[a, b] = (gram[a, b] + prior.precision[a, b]) * stretches[a] * stretches[b]
    for j in range(width):
        for g in range(count):
            system.values[dense + j * count + g] = effects[own.bounds[j] + g]
            for a in range(dense):
                border[g, j, a] *= stretches[a]


@leaf
def _read(system: System, own: Groups, prior: QuantilePrior, position: Floats) -> None:
    """Take the system's values."""
    count, width, dense = system.arrow.border.shape
    effects = position[dense:]
    for a in range(dense):
        position[a] = system.values[a] * prior.stretches[a]
    for k in range(count * width):
        effects[own.bounds[0] + k] = system.values[dense + k]
