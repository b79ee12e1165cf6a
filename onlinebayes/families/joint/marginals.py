"""One response's predictive distribution function and quantiles.

Row i's law is the average over draws s of F_s(y − location[i, s]). All rows share the F_s, so each
is evaluated at the nodes of a fine grid as they are needed, remembered, and joined by cubics. The
error is below 1e-7, and a row costs a few nanoseconds a draw however many clusters there are.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.families.joint.components import Components
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import kernel, leaf

FAR = 1e140
"""Beyond any response, yet its square is finite."""

_NODES_AN_SD = 12  # cubics between them are good to 1e-7
_MANY_ROWS = 64
_REMEMBERED = 4, 32, 256  # nodes for one row, a few and many: powers of two, for the bit mask
_MOST_STEPS = 2000  # bisection from FAR down to rounding takes fewer, and so does the fraction
_LAST_GAP = 1e-4  # in log F: Newton's next step then squares the error
_LARGEST_NODE = 1e18  # fits an int64
_FRACTION_TOLERANCE = 1e-13  # a few hundred roundings


class Marginal(NamedTuple):
    starts: Ints
    weights: Floats
    dfs: Floats
    means: Floats
    sds: Floats
    steps: Floats  # of each draw's grid
    memory: Floats  # (nodes, draws, 3): a node's number, and F and its slope in steps there


def marginal(law: Components, response: int, sign: float, rows: int) -> Marginal:
    """The law of `sign` times one response's error."""
    sds = np.sqrt(law.scales[:, response, response])
    steps = np.minimum.reduceat(sds, law.starts[:-1]) / _NODES_AN_SD
    nodes = _REMEMBERED[(rows > 1) + (rows >= _MANY_ROWS)]
    memory = np.full((nodes, len(steps), 3), np.nan)
    dfs = np.ascontiguousarray(law.dfs)
    return Marginal(law.starts, law.weights, dfs, sign * law.means[:, response], sds, steps, memory)


@kernel
def evaluate(law: Marginal, locations: Floats, points: Floats, invert: bool, out: Floats) -> None:
    """Each row's cdf at its point, or if `invert` its quantile for a probability up to a half."""
    offset = 0.0
    for i in range(len(points)):
        if not invert:
            out[i] = _average(law, locations[i], min(max(points[i], -FAR), FAR))[0]
        elif points[i] == 0.0:
            out[i] = -math.inf
        else:
            centre = 0.0
            for location in locations[i]:
                centre += location / locations.shape[1]
            out[i] = _quantile(law, locations[i], points[i], centre + offset)
            offset = out[i] - centre


@kernel
def by_draw(law: Marginal, points: Floats) -> Floats:
    """F_s at each of `points[:, s]`."""
    out = np.zeros(points.shape)
    found = np.zeros(3)
    for i in range(len(points)):
        for s in range(points.shape[1]):
            _remember(law, s, points[i, s] / law.steps[s], found)
            out[i, s] = found[1]
    return out


@leaf
def _quantile(law: Marginal, locations: Floats, probability: float, point: float) -> float:
    """Newton's method on log F, kept within a bracket."""
    low = -math.inf
    high = math.inf
    reach = _NODES_AN_SD * law.steps[0]
    for _ in range(_MOST_STEPS):
        value, slope = _average(law, locations, point)
        gap = math.log(probability / value)
        low, high = (point, high) if gap > 0.0 else (low, point)
        new = point + gap * value / slope
        if abs(gap) < _LAST_GAP and low <= new <= high:
            return new
        if high - low < math.inf:
            if not (low < new < high and abs(new - point) < 0.5 * (high - low)):
                new = 0.5 * (low + high)
        elif not abs(new - point) < reach:
            new = point + math.copysign(reach, gap)
            reach = 3.0 * reach
        if new == point or gap == 0.0 or abs(new) > FAR:
            break
        point = new
    return point


@leaf
def _average(law: Marginal, locations: Floats, point: float) -> tuple[float, float]:
    """The cdf and the density."""
    memory = law.memory
    mask = len(law.memory) - 1
    value = 0.0
    slope = 0.0
    for s in range(len(locations)):
        inverse = 1.0 / law.steps[s]
        place = (point - locations[s]) * inverse
        node = np.floor(place)
        left = np.uint32(int(min(max(node, -_LARGEST_NODE), _LARGEST_NODE)) & mask)
        right = np.uint32((left + 1) & mask)
        u = place - node
        if memory[left, s, 0] != node:
            _remember(law, s, node, memory[left, s])
        if memory[right, s, 0] != node + 1.0:
            _remember(law, s, node + 1.0, memory[right, s])
        rise = memory[right, s, 1] - memory[left, s, 1]
        first = memory[left, s, 2]
        last = memory[right, s, 2]
        square = 3.0 * rise - 2.0 * first - last
        cube = first + last - 2.0 * rise
        value += memory[left, s, 1] + min(
            max(u * (first + u * (square + u * cube)), 0.0), abs(rise)
        )
        slope += max(first + u * (2.0 * square + 3.0 * u * cube), 0.0) * inverse
    return min(value / len(locations), 1.0), slope / len(locations)


@leaf
def _remember(law: Marginal, draw: int, node: float, out: Floats) -> None:
    value, slope = 0.0, 0.0
    for c in range(law.starts[draw], law.starts[draw + 1]):
        z = (node * law.steps[draw] - law.means[c]) / law.sds[c]
        df = law.dfs[c]
        if df < math.inf:
            below, density = _student(z, df)
        else:
            below = 0.5 * math.erfc(-z * 0.5**0.5)
            density = math.exp(-0.5 * z * z) / math.tau**0.5
        value += law.weights[c] * below
        slope += law.weights[c] * density / law.sds[c]
    out[0] = node
    out[1] = value
    out[2] = slope * law.steps[draw]


@leaf
def _student(z: float, df: float) -> tuple[float, float]:
    """The cdf and density of Student's t, by the continued fraction of the incomplete beta."""
    a = 0.5 * df
    ratio = min(z * z / df, 1e300)
    peak = math.lgamma(a + 0.5) - math.lgamma(a) - 0.5 * math.log(math.pi * df)
    density = math.exp(peak - (a + 0.5) * math.log1p(ratio))
    central = ratio * (a + 1.0) < 1.5
    a, b, x = (0.5, a, ratio / (1.0 + ratio)) if central else (a, 0.5, 1.0 / (1.0 + ratio))
    c = 1.0
    d = 1.0 / (1.0 - (a + b) * x / (a + 1.0))
    fraction = d
    for term in range(2, _MOST_STEPS):
        k = term // 2
        top = -(a + k) * (a + b + k) if term % 2 else k * (b - k)
        top *= x / ((a + term - 1.0) * (a + term))
        c = 1.0 + top / c
        d = 1.0 / (1.0 + top * d)
        fraction *= c * d
        if term % 2 and abs(c * d - 1.0) < _FRACTION_TOLERANCE:
            break
    mass = density * abs(z) * fraction
    tail = 0.5 - mass if central else mass / df
    return (tail if z < 0.0 else 1.0 - tail), density
