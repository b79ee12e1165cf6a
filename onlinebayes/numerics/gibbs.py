"""The Gibbs step of a model that is Gaussian given its latent variables: sds, then coefficients."""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.arrow import (
    Arrow,
    colour_levels,
    eliminate,
    whiten_levels,
)
from onlinebayes.numerics.components import (
    COUNT,
    START,
    WIDTH,
    Components,
    add_precision,
    parameter_range,
)
from onlinebayes.numerics.jit import inline, spliced, subroutine
from onlinebayes.numerics.linalg import (
    cholesky,
    dot,
    solve_lower,
    solve_transposed,
)
from onlinebayes.numerics.smooth_moves import is_smooth, move_smooth
from onlinebayes.numerics.variance_moves import SpanLikelihood, move_span, take_logs, undo_logs

_SLICE_COST = 8  # for a smooth's size cubed: more slices are taken where other algebra costs more,
_MOST_SLICES = 3  # until successive sds are nearly independent


class System(NamedTuple):
    """Normal equations that lack only the spans' priors, and the unknowns' present values."""

    arrow: Arrow
    linear: Floats
    values: Floats
    spans: Ints  # those in the core come first
    laws: Floats
    scratch: Floats


@subroutine
def new_system(components: Components, size: int, levels: int, effects: int) -> System:
    """All zero, and with a copy of the spans that the caller may shift."""
    spans = np.zeros(components.spans.shape, np.int64)
    widest = 1
    for s in range(len(spans)):
        widest = max(widest, effects, components.spans[s, WIDTH])
        for k in range(len(spans[s])):
            spans[s, k] = components.spans[s, k]
    blocks = np.zeros((levels, effects, effects))
    border = np.zeros((levels, effects, size))
    linear = np.zeros(size + levels * effects)
    values = np.zeros(size + levels * effects)
    arrow = Arrow(np.zeros((size, size)), blocks, border)
    return System(arrow, linear, values, spans, components.laws, np.zeros((2, widest, widest)))


@inline
def gibbs_step(
    rng: np.random.Generator,
    system: System,
    sds: Floats,
    constraints: Floats | None,
    inflation: float,
    any_spans: bool | None,
    correlations: bool | None,
) -> bool:
    """Move `sds`, a chain's record of the parameters, and `system.values`. Spoils the equations.

    The core is moved with the levels integrated out. It obeys `constraints`, [C | r] for Cθ = r.
    Pivots are multiplied by `inflation`, against rounding. Returns False if that was not enough.
    The last two arguments are as in `Needs`.
    """
    arrow, linear, values, spans, _, scratch = system
    core = arrow.core
    size = len(arrow.core)
    if any_spans is not None:
        take_logs(spans, sds)
        in_core = 0
        for s in range(len(spans)):
            in_core += spans[s, START] < size
        for s in range(len(spans)):
            if s >= in_core or spans[s, WIDTH] > 1:  # elimination would couple its levels
                _move(rng, system, s, sds, correlations)
        add_precision(arrow, spans[in_core:], sds, scratch)
        for g in range(len(arrow.blocks)):
            for j in range(arrow.blocks.shape[1]):
                arrow.blocks[g, j, j] *= inflation
        if not eliminate(arrow):
            undo_logs(spans, sds)
            return False
        whiten_levels(arrow, linear)
        _renew(rng, values[size:], linear[size:])
        for s in range(in_core):
            if spans[s, WIDTH] == 1:
                _move(rng, system, s, sds, correlations)
        add_precision(arrow, spans[:in_core], sds, scratch)
        undo_logs(spans, sds)

    for i in range(size):
        core[i, i] *= inflation
    definite = cholesky(core)
    if definite:
        solve_lower(core, linear)
        _renew(rng, values[:size], linear)
        if constraints is not None:
            _project(core, constraints, values[:size])
        solve_transposed(core, values)
    if any_spans is not None:
        colour_levels(arrow, values)
    return definite


@inline
def _renew(rng: np.random.Generator, values: Floats, means: Floats) -> None:
    """New values for independent normals with sd one."""
    for i in range(len(values)):
        values[i] = means[i] + rng.standard_normal()


@subroutine
def _move(
    rng: np.random.Generator, system: System, s: int, parameters: Floats, correlations: bool | None
) -> None:
    """Move span s, and its own among the `parameters`."""
    likelihood = _span_likelihood(system, s, correlations)
    first, last = parameter_range(system.spans, s)
    if last == first + 1 and is_smooth(likelihood):
        levels, effects, size = system.arrow.border.shape
        algebra = size * size * (size // 3 + levels * effects) // len(system.spans)
        slices = min(1 + algebra // (_SLICE_COST * len(likelihood.values) ** 3), _MOST_SLICES)
        move_smooth(rng, likelihood, system.laws[first], parameters[first:last], slices)
    else:
        move_span(rng, likelihood, system.laws[first:last], parameters[first:last], correlations)


@spliced
def _span_likelihood(system: System, s: int, correlations: bool | None) -> SpanLikelihood:
    """That of span s, given all else. For a lone sd in the core, the levels are eliminated."""
    core, blocks, border = system.arrow
    levels, effects, size = border.shape
    values = system.values
    start, count, width = system.spans[s, START], system.spans[s, COUNT], system.spans[s, WIDTH]
    gradient = np.zeros(count * width)
    own = np.zeros((count, width, width))
    for j in range(width):
        slot = (start - size) // count + j
        for g in range(count):
            i = start + j * count + g
            total = system.linear[i]
            if start < size:
                total -= dot(values[:i], core[i])
                for k in range(i, size):
                    total -= core[k, i] * values[k]
                if correlations is not None:
                    for k in range(levels * effects if width > 1 else 0):
                        total -= border[k % levels, k // levels, i] * values[size + k]
                for k in range(j + 1):
                    own[g, j, k] = core[i, start + k * count + g]
            else:
                total -= dot(border[g, slot], values)
                for k in range(effects):
                    total -= blocks[g, max(slot, k), min(slot, k)] * values[size + k * count + g]
                for k in range(j + 1):
                    own[g, j, k] = blocks[g, slot, slot - j + k]
            gradient[j * count + g] = total
    coupling = core[start : start + count]  # no rows, for a span among the levels
    return SpanLikelihood(values[start : start + count * width], gradient, own, coupling, start)


@subroutine
def _project(factor: Floats, constraints: Floats, whitened: Floats) -> None:
    """Condition a whitened draw on the constraints, which is an orthogonal projection."""
    size = len(whitened)
    normals = np.zeros((len(constraints), size + 1))  # orthonormal, each with its right side
    for c in range(len(constraints)):
        normal = normals[c]
        for a in range(constraints.shape[1] - 1):
            normal[a] = constraints[c, a]
        normal[size] = constraints[c, -1]
        solve_lower(factor, normal)
        for earlier in range(2 * c):  # twice over, against rounding
            other = normals[earlier % c]
            overlap = dot(normal[:size], other)
            for a in range(size + 1):
                normal[a] -= overlap * other[a]
        length = math.sqrt(dot(normal[:size], normal))
        for a in range(size + 1):
            normal[a] /= length
        gap = normal[size] - dot(whitened, normal)
        for a in range(size):
            whitened[a] += gap * normal[a]
