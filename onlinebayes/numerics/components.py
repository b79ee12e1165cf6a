"""Variance components for kernels: the prior of penalised coefficients, and that of their sds.

A *span* is `WIDTH` blocks of `COUNT` coefficients, from `START`. Each of its levels has one
coefficient in each block, and these are N(0, Ω), independently of the other levels. A smooth is a
span of width one. The *parameters* of Ω stand from `FIRST`: the log sds, and then, row by row, the
entries below the diagonal of a unit lower-triangular matrix. With its rows scaled to length one,
that matrix is a root of the correlation.

`design.components` builds all this from a formula.
"""

import math
from typing import NamedTuple

from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.arrow import Arrow
from onlinebayes.numerics.jit import inline, leaf
from onlinebayes.numerics.linalg import invert

START, COUNT, WIDTH, FIRST = range(4)
KIND, CENTRE, SCALE, SLOPE, SHIFT, LOW, HIGH = range(7)  # see `Law.encoded`
HALF_CAUCHY, LOG_NORMAL, NORMAL = range(3)


class Components(NamedTuple):
    """A row of `spans` for each span, and of `laws` for each parameter."""

    spans: Ints
    laws: Floats


class Needs(NamedTuple):
    """Whether there are any spans, and any correlated ones: True, or else None.

    Numba drops a branch on an argument that is None, so a model compiles only the moves it makes.
    """

    spans: bool | None
    correlations: bool | None

    @staticmethod
    def of(components: Components) -> "Needs":
        widths = components.spans[:, WIDTH].tolist()
        return Needs(bool(widths) or None, max(widths, default=1) > 1 or None)


@inline
def count_parameters(width: int) -> int:
    return width * (width + 1) // 2


@inline
def parameter_range(spans: Ints, s: int) -> tuple[int, int]:
    return spans[s, FIRST], spans[s, FIRST] + count_parameters(spans[s, WIDTH])


@leaf
def log_law(law: Floats, parameter: float) -> float:
    """The log prior density of one parameter, up to a constant."""
    if not law[LOW] <= parameter <= law[HIGH]:
        return -math.inf
    log_x = law[SLOPE] * parameter + law[SHIFT]
    if law[KIND] == HALF_CAUCHY:
        return log_x - math.log1p((math.exp(log_x) / law[SCALE]) ** 2)
    if law[KIND] == LOG_NORMAL:
        return -0.5 * ((log_x - law[CENTRE]) / law[SCALE]) ** 2
    return log_x - 0.5 * ((math.exp(log_x) - law[CENTRE]) / law[SCALE]) ** 2


@leaf
def level_precision(parameters: Floats, first: int, width: int, scratch: Floats) -> float:
    """Leave Ω⁻¹ at the top left of `scratch[0]`, and return ½ log |Ω|.

    `scratch` is `(2, w, w)`, for any w of at least `width`.
    """
    precision = scratch[0]
    root = scratch[1][:width]
    entry = first + width
    half_log_determinant = 0.0
    for i in range(width):
        length = 1.0
        for j in range(i):
            length += parameters[entry + j] * parameters[entry + j]
        log_pivot = parameters[first + i] - (0.5 * math.log(length) if i else 0.0)
        root[i, i] = math.exp(log_pivot)
        for j in range(i):
            root[i, j] = root[i, i] * parameters[entry + j]
        entry += i
        half_log_determinant += log_pivot
    invert(root, precision)
    return half_log_determinant


@leaf
def log_prior(
    components: Components,
    parameters: Floats,
    coefficients: Floats,
    gradient: Floats,
    scratch: Floats,
) -> float:
    """Of the penalised coefficients and the parameters, with every row of `laws` counted.

    It sets those coefficients' entries of `gradient`. `scratch` is as for `level_precision`.
    """
    spans = components.spans
    total = 0.0
    for s in range(len(spans)):
        start, count, width = spans[s, START], spans[s, COUNT], spans[s, WIDTH]
        total -= count * level_precision(parameters, spans[s, FIRST], width, scratch)
        for j in range(width):
            own = coefficients[start + j * count :]
            pulls = gradient[start + j * count :]
            for g in range(count):
                pull = 0.0
                for k in range(width):
                    pull -= scratch[0, j, k] * coefficients[start + k * count + g]
                pulls[g] = pull
                total += 0.5 * pull * own[g]
    for j in range(len(components.laws)):
        total += log_law(components.laws[j], parameters[j])
    return total


@leaf
def add_precision(arrow: Arrow, spans: Ints, parameters: Floats, scratch: Floats) -> None:
    """Add the spans' prior precision to the lower triangles. A span is in the core or the levels.

    `scratch` is as for `level_precision`.
    """
    size = len(arrow.core)
    for s in range(len(spans)):
        start, count, width = spans[s, START], spans[s, COUNT], spans[s, WIDTH]
        level_precision(parameters, spans[s, FIRST], width, scratch)
        for j in range(width):
            for k in range(j + 1):
                entry = scratch[0, j, k]
                if start < size:
                    for g in range(count):
                        arrow.core[start + j * count + g, start + k * count + g] += entry
                else:
                    slot = (start - size) // count
                    for g in range(count):
                        arrow.blocks[g, slot + j, slot + k] += entry
