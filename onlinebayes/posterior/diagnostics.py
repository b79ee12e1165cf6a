"""Rank-normalised split R-hat and bulk effective sample size (Vehtari et al., 2021).

They equal ArviZ's, at the cost of little more than one sort a parameter: the folded ranks come
from the same sort, and only slow chains need more than their first few autocovariances.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import kernel, leaf
from onlinebayes.numerics.linalg import dot
from onlinebayes.records import saved

FEWEST_DRAWS = 4  # each half of a chain needs a variance
_DIRECT_LAGS = 32  # past these, an FFT is quicker than sums
_TINY = 1e-20  # added to variances, so that a ratio of two zeros is one
_VALUES_AT_ONCE = 2**17  # these stay in the processor's cache


@saved("diagnostics")
class Diagnostics(NamedTuple):
    """One value for each parameter."""

    ess: Floats
    r_hat: Floats


def diagnose(draws: Floats) -> Diagnostics:
    """Judge draws `(chains, draws, parameters)`.

    A parameter that never moves counts as exact. Too few draws, or any that are not finite,
    give an ESS of zero and an infinite R-hat.
    """
    chains, length, count = draws.shape
    ess = np.zeros(count)
    r_hat = np.full(count, np.inf)
    if length < FEWEST_DRAWS:
        return Diagnostics(ess, r_hat)
    half = length // 2
    step = max(1, _VALUES_AT_ONCE // (chains * length))
    for start in range(0, count, step):
        part = draws[:, :, start : start + step].transpose(2, 0, 1)
        halves = np.empty((len(part), 2 * chains, half))
        halves[:, :chains], halves[:, chains:] = part[:, :, :half], part[:, :, -half:]
        ess[start : start + step], r_hat[start : start + step] = _diagnose_halves(halves)
    return Diagnostics(ess, r_hat)


def _diagnose_halves(halves: Floats) -> tuple[Floats, Floats]:
    """`halves` are `(parameters, half chains, draws)`, and are spoiled."""
    values = halves.reshape(len(halves), -1)
    found = np.empty((len(halves), 4))
    _judge(halves, np.argsort(values), _normal_scores(values.shape[1]), found)
    ess, r_hat, within, pooled = found.T
    for k in np.flatnonzero(ess < 0):
        ess[k] = _effective_size(halves[k], _autocovariances(halves[k]), within[k], pooled[k])
    return ess, r_hat


@functools.lru_cache(maxsize=4)
def _normal_scores(size: int) -> Floats:
    """Blom's scores for the ranks 1, 1.5, 2, ..., size. Ties share their mean rank."""
    from scipy.special import ndtri

    lower = ndtri((np.arange(size) / 2 + 0.625) / (size + 0.25))
    return np.concatenate([lower, -lower[-2::-1]])


def _autocovariances(centred: Floats) -> Floats:
    length = centred.shape[1]
    padded = 1 << (2 * length - 1).bit_length()
    power = (np.abs(np.fft.rfft(centred, padded)) ** 2).sum(axis=0)
    return np.fft.irfft(power)[:length] / centred.size


@kernel
def _judge(halves: Floats, orders: Ints, table: Floats, out: Floats) -> None:
    """Each parameter's ESS, R-hat and `_variances`. Its draws become their centred normal scores.

    An ESS of -1 is as for `_effective_size`.
    """
    count, pieces, length = halves.shape
    size = pieces * length
    ordered = np.empty(size)
    distances = np.empty(size)
    folded = np.empty(size)
    places = np.empty(size, np.int64)
    firsts = np.empty(size, np.int64)
    for k in range(count):
        values = halves[k].reshape(size)
        is_finite = True
        for i in range(size):
            ordered[i] = values[np.uint64(orders[k, i])]
            is_finite &= math.isfinite(ordered[i])
        if not is_finite or ordered[0] == ordered[-1]:
            out[k, 0] = size if is_finite else 0.0
            out[k, 1] = 1.0 if is_finite else math.inf
            continue
        _score_sorted(ordered, orders[k], table, firsts, values)
        _fold(ordered, orders[k], distances, places)
        _score_sorted(distances, places, table, firsts, folded)
        within, pooled = _variances(values, pieces)
        folded_within, folded_pooled = _variances(folded, pieces)
        ratio = (pooled + _TINY) / (within + _TINY)
        folded_ratio = (folded_pooled + _TINY) / (folded_within + _TINY)
        out[k, 0] = _effective_size(halves[k], folded[:0], within, pooled)
        out[k, 1] = math.sqrt(max(ratio, folded_ratio))
        out[k, 2] = within
        out[k, 3] = pooled


@leaf
def _fold(ordered: Floats, order: Ints, distances: Floats, places: Ints) -> None:
    """Sort the `distances` from the median, by merging its two sides inwards. Spoils `ordered`."""
    size = len(ordered)
    median = (ordered[size // 2 - 1] + ordered[size // 2]) / 2
    for i in range(size):
        ordered[i] = abs(ordered[i] - median)
    low, high = 0, size - 1
    for i in range(size - 1, -1, -1):
        left, right = ordered[np.uint64(low)], ordered[np.uint64(high)]
        is_left = left > right
        distances[i] = max(left, right)
        places[i] = order[np.uint64(high - is_left * (high - low))]
        low += is_left
        high -= not is_left


@leaf
def _variances(scores: Floats, pieces: int) -> tuple[float, float]:
    """Within the half chains, and with that between them pooled in. Each is centred in place."""
    length = len(scores) // pieces
    total, squares = 0.0, 0.0  # of their means
    for piece in range(pieces):
        own = scores[piece * length : (piece + 1) * length]
        mean = 0.0
        for i in range(length):
            mean += own[i]
        mean /= length
        for i in range(length):
            own[i] -= mean
        total += mean
        squares += mean * mean
    within = dot(scores, scores) / (pieces * (length - 1))
    between = max(squares - total * total / pieces, 0.0) / (pieces - 1)
    return within, within * (length - 1) / length + between


@leaf
def _score_sorted(keys: Floats, places: Ints, table: Floats, firsts: Ints, out: Floats) -> None:
    """Write each key's score at its place. `firsts` is left with where each run of ties begins."""
    first = firsts[0] = 0
    for i in range(1, len(keys)):
        first = firsts[i] = max(first, i * (keys[i] != keys[i - 1]))
    last = len(keys) - 1
    for i in range(len(keys) - 1, -1, -1):
        out[np.uint64(places[i])] = table[np.uint64(firsts[i] + last)]
        last = i - 1 if firsts[i] == i else last


@kernel
def _effective_size(centred: Floats, lags: Floats, within: float, pooled: float) -> float:
    """Geyer's initial monotone sequence. With no `lags` given, -1 means that many are needed."""
    pieces, length = centred.shape
    correlations = np.ones(2)
    total = 0.0
    ceiling = np.inf
    lag = 0
    while True:
        if len(lags) == 0 and lag >= _DIRECT_LAGS:
            return -1.0
        for t in range(max(lag, 1), lag + 2):
            covariance = lags[t] if len(lags) else 0.0
            for piece in range(0 if len(lags) else pieces):
                early, late = centred[piece], centred[piece, t:]
                product = 0.0
                for i in range(len(late)):
                    product += early[i] * late[i]
                covariance += product / centred.size
            correlations[t - lag] = 1 - (within - covariance) / pooled
        pair = correlations[0] + correlations[1]
        if pair <= 0 or lag + 4 >= length:
            break
        ceiling = min(ceiling, pair)
        total += ceiling
        lag += 2
    last = correlations[0] if pair >= 0 else max(correlations[0], 0.0)
    return centred.size / max(2 * total - 1 + last, 1 / np.log10(centred.size))
