"""Probabilities and quantiles of the predictive law, mixed over κ, for many rows."""

import math

import numpy as np

from onlinebayes.families.counts.integrals import integrate
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import inline, kernel, leaf

# SMOOTH_PPF is the real a at which P(count < a) = q, whose ceiling is PPF + 1.
LOGPMF, CDF, SF, PPF, ISF, SMOOTH_PPF = range(6)
LARGEST = 1e150  # a count whose square is finite

_SECANT_STEPS = 12  # after so many, the search for a quantile bisects
_MOST_STEPS = 400
_LONGEST_STEP = 4.0  # in the log count
_SHORTEST_STEP = 1e-7  # the search for a smooth quantile has then converged
_WIDENING = 8.0  # of a bracket that is still open
_MARGIN = 1e-4  # of a tail: far above its error, when the next count is taken unchecked


@leaf
def _mix(
    a: float, m: float, v: float, tails: bool, atoms: Floats, work: Floats
) -> tuple[float, float, float]:
    """`integrate`, averaged over the first rule of the ladder `atoms` that reaches so far."""
    top, height, lower, upper = -1e308, 0.0, 0.0, 0.0
    for j in range(len(atoms)):
        weight, reach = atoms[j, 1], atoms[j, 2]
        log_density, below, above = integrate(a, atoms[j, 0], m, v, tails, work)
        if log_density > top:
            top, height = log_density, height * math.exp(top - log_density) + weight
        else:
            height += weight * math.exp(log_density - top)
        lower = lower + weight * below
        upper = upper + weight * above
        if j + 1 < len(atoms) and atoms[j + 1, 2] != reach:
            depth = math.log(min(lower, upper)) if tails else top + math.log(height)
            if 2.0 + abs(depth) <= reach:
                break
            top, height, lower, upper = -1e308, 0.0, 0.0, 0.0
    log_density = top + math.log(height)
    return (log_density, lower, 1.0 - lower) if lower < upper else (log_density, 1.0 - upper, upper)


@leaf
def _guess(q: float, from_above: bool, m: float, v: float, atoms: Floats) -> float:
    """A rough quantile: a lognormal times Wilson and Hilferty's cube for the rest."""
    depth = -math.log(4.0 * q * (1.0 - q))
    z = math.sqrt(depth * (2.0 - 0.43 / (1.0 + 0.05 * depth)))  # nearly the normal quantile
    z = z if (q > 0.5) != from_above else -z
    own = min(1.0 / atoms[0, 0] + math.exp(-m), 4.0)
    z /= math.sqrt(own + v)
    return math.exp(m + z * v) * max(1.0 - own / 9.0 + z * own / 3.0, 0.2) ** 3 + 0.5


@leaf
def _search(
    what: int, q: float, a: float, m: float, v: float, atoms: Floats, work: Floats
) -> float:
    """The least a with P(count < a) >= q, or P(count >= a) <= q: secant steps in a bracket."""
    whole = what != SMOOTH_PPF
    from_above = what == ISF
    target = math.log(q / (1.0 - q)) * (-1.0 if from_above else 1.0)
    low = 0.0
    high = math.inf
    last = last_gap = math.nan
    for attempt in range(_MOST_STEPS):
        if whole:
            a = min(max(np.floor(a), low + 1.0), high - 1.0)
        log_density, lower, upper = _mix(a, m, v, a > 0.0, atoms, work)
        density = math.exp(log_density)
        missing = upper - q if from_above else q - lower
        if missing <= 0.0:
            high = a
        elif whole and missing + _MARGIN * min(lower, upper) + 1e-15 * q < 0.999 * density / a:
            return a + 1.0
        else:
            low = a
        if high - low <= max(1.0 * whole, 1e-15 * low) or low > LARGEST:
            return high
        gap = math.log(lower / upper) - target
        slope = (gap - last_gap) / math.log(a / last)
        step = -gap / (slope if 0.0 < slope < math.inf else density / (lower * upper))
        if not whole and abs(step) < _SHORTEST_STEP:
            return a * math.exp(step)
        last, last_gap = a, gap
        a *= math.exp(min(max(step, -_LONGEST_STEP), _LONGEST_STEP))
        if not (low <= a <= high and abs(step) < math.inf) or attempt > _SECANT_STEPS:
            a = math.sqrt(low * high) if low > 0.0 else high / _WIDENING
            a = a if high < math.inf else _WIDENING * low
    return math.nan


@leaf
def _of_certain_zero(what: int, x: float) -> float:
    """With no exposure, the law is a point mass at zero."""
    if what >= PPF:
        return 0.0
    if what == LOGPMF:
        return 0.0 if x == 0.0 else -math.inf
    return 1.0 * ((x < 0.0) == (what == SF))


@inline
def needs_no_integral(what: int, x: float, m: float, v: float) -> tuple[bool, float]:
    """Whether the answer is the same for every count law with this log mean, and that answer."""
    if m == -math.inf and not math.isnan(x):
        return True, _of_certain_zero(what, x)
    if math.isnan(x + m + v) or (what >= PPF and not 0.0 <= x <= 1.0):
        return True, math.nan
    if what >= PPF:
        return x == 0.0 or x == 1.0, -1.0 if (x == 0.0) != (what == ISF) else math.inf
    if what == LOGPMF:
        return x != np.floor(x) or not 0.0 <= x < LARGEST, -math.inf
    return not 0.0 <= x < LARGEST, 1.0 * ((x < 0.0) == (what == SF))


@kernel
def evaluate(
    what: int, values: Floats, mean: Floats, variance: Floats, atoms: Floats, work: Floats
) -> None:
    """Overwrite each value with that function of it. The rows repeat along `values`."""
    for i in range(len(values)):
        x = values[i]
        m = mean[i % len(mean)]
        v = variance[i % len(mean)]
        is_known, known = needs_no_integral(what, x, m, v)
        if is_known:
            x = known
        elif what >= PPF:
            x = _search(what, x, _guess(x, what == ISF, m, v, atoms), m, v, atoms, work)
            x -= what != SMOOTH_PPF
        else:
            a = np.floor(x) + (what != LOGPMF)
            log_density, lower, upper = _mix(a, m, v, what != LOGPMF, atoms, work)
            x = lower if what == CDF else upper
            if what == LOGPMF:
                x = min(log_density - math.log(max(a, 1.0)), 0.0)
        values[i] = x


@leaf
def _cubic_weights(t: float) -> tuple[float, float, float, float]:
    """Lagrange's weights at t for the points −1, 0, 1 and 2."""
    inner = t * (t - 1.0) / 6.0
    outer = (t + 1.0) * (t - 2.0) / 2.0
    return inner * (2.0 - t), outer * (t - 1.0), -outer * t, inner * (t + 1.0)


@kernel
def look_up(table: Floats, errors: Floats, down: Floats, across: Floats, out: Floats) -> None:
    """Quantiles from a table of log SMOOTH_PPF, or NaN where its error leaves a doubt."""
    for row in range(len(out)):
        i = max(int(down[row]), 1)
        j = max(int(across[row]), 1)
        by_row = _cubic_weights(down[row] - i)
        by_column = _cubic_weights(across[row] - j)
        total = 0.0
        for k in range(4):
            for n in range(4):
                total += by_row[k] * by_column[n] * table[i + k - 1, j + n - 1]
        a = math.exp(total)
        least = np.floor(a * (1.0 - errors[i, j]))
        most = np.floor(a * (1.0 + errors[i, j]))
        out[row] = least if least == most else math.nan
