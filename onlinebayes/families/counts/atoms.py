"""Fewer atoms of κ that give the same probabilities: Gauss rules in log κ."""

import functools
import math

import numpy as np

from onlinebayes.numerics.arrays import Floats

_TOLERANCE = 1e-6  # a probability's relative error
_REACHES = (6.0, 20.0)  # for a law's bulk, and for tails down to 1e-8
_LONGEST_LOG_REACH = 7.0  # past the log of any probability that a float can hold


def ladder(kappas: Floats, probabilities: Floats) -> Floats:
    """Rows (κ, probability, reach) of ever finer rules, the last being the atoms themselves.

    A probability P changes with log κ at a relative rate of up to about 2 + |log P|. A rule
    serves where that is within its reach, so far tails get every atom.
    """
    return _ladder(kappas.tobytes(), probabilities.tobytes())


@functools.lru_cache(maxsize=1024)
def _ladder(kappa_bytes: bytes, probability_bytes: bytes) -> Floats:
    kappas = np.frombuffer(kappa_bytes)
    weights = np.frombuffer(probability_bytes)
    kappas = kappas[weights > 0]
    weights = weights[weights > 0] / weights.sum()
    rules = [*_gauss_rules(np.log(kappas), weights), (kappas, weights, math.inf)]
    return np.vstack([np.column_stack([k, w, np.full(len(k), reach)]) for k, w, reach in rules])


def _gauss_rules(points: Floats, weights: Floats) -> list[tuple[Floats, Floats, float]]:
    """The smallest rule for each of `_REACHES`, by Lanczos steps, if it halves the atoms."""
    rules = []
    wanted = _REACHES[0]
    log_norm = 0.0
    vectors = np.zeros((len(points) // 2 + 1, len(points)))
    vectors[0] = np.sqrt(weights)
    for size in range(1, len(vectors)):
        basis = vectors[:size]
        rest = points * basis[-1]
        rest -= basis @ rest @ basis
        rest -= basis @ rest @ basis  # twice, for what rounding left
        norm = max(math.sqrt(rest @ rest), 1e-300)
        vectors[size] = rest / norm
        log_norm += 2.0 * math.log(norm)
        log_reach = (math.log(_TOLERANCE) + math.lgamma(2 * size + 1) - log_norm) / (2 * size)
        reach = math.exp(min(log_reach, _LONGEST_LOG_REACH))
        if reach >= wanted:
            nodes, rotation = np.linalg.eigh((basis * points) @ basis.T)
            rules.append((np.exp(nodes), rotation[0] ** 2, reach))
            wanted = _REACHES[1]
        if reach >= _REACHES[1] or norm < 1e-12:
            break
    return rules
