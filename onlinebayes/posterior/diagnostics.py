"""Rank-normalised split R-hat and bulk effective sample size (Vehtari et al., 2021).

They equal ArviZ's, at the cost of little more than one sort a parameter: the folded ranks come
from the same sort, and only slow chains need more than their first few autocovariances.
"""

import functools
from typing import NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import kernel, leaf
from onlinebayes.records import saved

FEWEST_DRAWS = 4  # each half of a chain needs a variance
_DIRECT_LAGS = 32  # past these, an FFT is quicker than sums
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
    count, pieces, length = halves.shape
    values = halves.reshape(count, -1)
    lowest = values.min(axis=1)
    highest = values.max(axis=1)
    finite = np.isfinite(lowest) & np.isfinite(highest)
    values[~finite] = 0.0
    moving = finite & (lowest < highest)

    scores = np.empty((2, count, pieces * length))
    _score(values, np.argsort(values), _normal_scores(pieces * length), scores[0], scores[1])
    centred = scores.reshape(2, count, pieces, length)
    means = centred.mean(axis=3)
    centred -= means[..., None]
    within = np.einsum("fkcn,fkcn->fk", centred, centred) / (pieces * (length - 1))
    pooled = within * (length - 1) / length + means.var(axis=2, ddof=1)
    r_hat = np.sqrt(((pooled + 1e-20) / (within + 1e-20)).max(axis=0))

    ess = np.where(finite, float(pieces * length), 0.0)
    for k in np.flatnonzero(moving):
        ess[k] = _effective_size(centred[0, k], np.empty(0), within[0, k], pooled[0, k])
        if ess[k] < 0:
            lags = _autocovariances(centred[0, k])
            ess[k] = _effective_size(centred[0, k], lags, within[0, k], pooled[0, k])
    return ess, np.where(moving, r_hat, np.where(finite, 1.0, np.inf))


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
def _score(values: Floats, orders: Ints, table: Floats, bulk: Floats, folded: Floats) -> None:
    """Normal scores of each row's ranks, and of the ranks of its distances from the median."""
    size = values.shape[1]
    ordered = np.empty(size)
    distances = np.empty(size)
    places = np.empty(size, np.int64)
    firsts = np.empty(size, np.int64)
    for k in range(len(values)):
        order = orders[k]
        for i in range(size):
            ordered[i] = values[k, np.uint64(order[i])]
        _score_sorted(ordered, order, table, firsts, bulk[k])
        median = (ordered[size // 2 - 1] + ordered[size // 2]) / 2
        for i in range(size):
            ordered[i] = abs(ordered[i] - median)
        low, high = 0, size - 1
        for i in range(size - 1, -1, -1):  # merge the two sides, inwards
            left, right = ordered[np.uint64(low)], ordered[np.uint64(high)]
            is_left = left > right
            distances[i] = max(left, right)
            places[i] = order[np.uint64(high - is_left * (high - low))]
            low += is_left
            high -= not is_left
        _score_sorted(distances, places, table, firsts, folded[k])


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
