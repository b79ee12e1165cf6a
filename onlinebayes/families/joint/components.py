"""The law of a new error, draw by draw: a mixture of normal and Student-t components."""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import kernel

# A component is recorded as these three numbers, its mean, and the triangle of its scale matrix.
WEIGHT, DF, OWNER, MEAN = range(4)  # the owner is the row of a cluster of one, and otherwise -1

_LIFT = 1e-12  # of a diagonal: more than rounding can take from it
_NEGLIGIBLE = 40.0  # a log density so far below the largest adds nothing to their sum


def unpack(packed: Floats, size: int) -> Floats:
    """The symmetric matrices whose lower triangles run, row by row, along the last axis."""
    rows, columns = np.indices((size, size))
    larger = np.maximum(rows, columns)
    return packed[..., larger * (larger + 1) // 2 + np.minimum(rows, columns)]


class Components(NamedTuple):
    """Draw s has the components `starts[s]:starts[s + 1]`, whose weights sum to one."""

    starts: Ints
    weights: Floats
    dfs: Floats  # infinite for a normal
    means: Floats
    scales: Floats
    owners: Ints  # the row that is alone in a cluster, or -1

    @staticmethod
    def single(scales: Floats, dfs: Floats) -> "Components":
        """One component for each draw."""
        count, size, _ = scales.shape
        starts = np.arange(count + 1)
        means = np.zeros((count, size))
        return Components(starts, np.ones(count), dfs, means, scales, np.full(count, -1))

    @staticmethod
    def recorded(ragged: tuple[Ints, Floats], chosen: Ints, size: int) -> "Components":
        """From the mixture sampler's records, for the chosen draws, which are in order."""
        counts, records = ragged
        wanted = np.zeros(len(counts), bool)
        wanted[chosen] = True
        counts, records = counts[wanted], records[np.repeat(wanted, counts)]
        starts = np.concatenate([[0], counts.cumsum()])
        owners = records[:, OWNER].astype(np.int64)
        means = records[:, MEAN : MEAN + size].copy()
        scales = unpack(records[:, MEAN + size :], size)
        weights = records[:, WEIGHT].copy()
        dfs = records[:, DF].copy()
        return Components(starts, weights, dfs, means, scales, owners)

    @property
    def draws(self) -> Ints:
        """The draw that each component belongs to."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def by_draw(self, values: Floats) -> Floats:
        """Each draw's weighted sum of a value for each component."""
        return np.add.reduceat((values.T * self.weights).T, self.starts[:-1])

    def marginal(self, chosen: list[int]) -> "Components":
        scales = self.scales[:, chosen][:, :, chosen]
        return self._replace(means=np.ascontiguousarray(self.means[:, chosen]), scales=scales)

    def factors(self) -> Floats:
        """Of the scale matrices, which one wild row can make singular to rounding."""
        return np.linalg.cholesky(self.scales * (1 + _LIFT * np.eye(self.means.shape[1])))

    def log_peaks(self, factors: Floats) -> Floats:
        """The log of each component's weight times its greatest density."""
        from scipy.special import gammaln

        half = 0.5 * factors.shape[1]
        heavy = np.isfinite(self.dfs)
        constants = np.full(len(heavy), -half * math.log(2 * math.pi))
        shapes = self.dfs[heavy] / 2
        constants[heavy] += gammaln(shapes + half) - gammaln(shapes) - half * np.log(shapes)
        determinants = np.log(factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        return np.log(self.weights.clip(1e-300)) + constants - determinants


class Densities(NamedTuple):
    """Components, made ready for `log_densities`."""

    starts: Ints
    weights: Floats
    dfs: Floats
    means: Floats
    whiteners: Floats
    peaks: Floats
    owners: Ints

    @staticmethod
    def of(law: Components) -> "Densities":
        factors = law.factors()
        whiteners = np.ascontiguousarray(np.linalg.inv(factors))
        peaks = law.log_peaks(factors)
        dfs = np.ascontiguousarray(law.dfs)
        means = np.ascontiguousarray(law.means)
        return Densities(law.starts, law.weights, dfs, means, whiteners, peaks, law.owners)


@kernel
def log_densities(law: Densities, errors: Floats, first: int, out: Floats, centres: Floats) -> None:
    """out[i, s] ← the log density under draw s of `errors[:, i, s]`, with the labels summed out.

    If `first` >= 0, these are the fitted rows from that one on. A cluster that holds only row i
    then hands its weight back to the draw's last component, G₀'s. That makes 1 / density the exact
    importance ratio for leaving the row out, where otherwise its variance is infinite. `centres`,
    unless empty, gains the mean of row i's own cluster, summed over the draws.
    """
    starts, weights, dfs, means, whiteners, peaks, owners = law
    size, count, draws = errors.shape
    logs = np.zeros(len(weights))
    error = np.zeros(size)
    for i in range(count):
        for s in range(draws):
            start, stop = starts[s], starts[s + 1]
            largest, alone = -math.inf, -1
            for c in range(start, stop):
                distance = 0.0
                for j in range(size):
                    error[j] = errors[j, i, s] - means[c, j]
                    whitened = 0.0
                    for k in range(j + 1):
                        whitened += whiteners[c, j, k] * error[k]
                    distance += whitened * whitened
                if dfs[c] < math.inf:
                    distance = (dfs[c] + size) * math.log(1.0 + distance / dfs[c])
                logs[c] = peaks[c] - 0.5 * distance
                if first >= 0 and owners[c] == first + i:
                    logs[c], alone = -math.inf, c
                if alone >= 0 and c == stop - 1:
                    logs[c] += math.log1p(weights[alone] / max(weights[c], 1e-300))
                largest = max(largest, logs[c])
            out[i, s] = largest
            if stop - start == 1 or largest == -math.inf:
                continue
            total = 0.0
            for c in range(start, stop):
                logs[c] = math.exp(logs[c] - largest) if logs[c] > largest - _NEGLIGIBLE else 0.0
                total += logs[c]
            out[i, s] += math.log(total)
            if len(centres):
                occupied = total - logs[stop - 1]
                for c in range(start, stop - 1):
                    share = (c == alone) * 1.0 if alone >= 0 else logs[c] / max(occupied, 1e-300)
                    for j in range(size):
                        centres[i, j] += share * means[c, j]
