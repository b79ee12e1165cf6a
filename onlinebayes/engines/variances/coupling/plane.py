"""Boxes of a *total*, one over kappa plus the groups' variance, and of the groups' *share* in it.

The log evidence is smooth in those two, so a polynomial through a few nodes gives it over a box.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from onlinebayes.engines.streaming.derivatives import Derivatives
from onlinebayes.engines.variances.coupling.terms import Term
from onlinebayes.families.family import LARGEST_ETA
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.elimination import Indefinite
from onlinebayes.numerics.grids import Grid

NEGLIGIBLE = 9.0  # a log density this far below the peak need not be in the box
_POINTS = 128, 384  # in the total and in the share, at which the polynomial is summed
_LEAST = 1e-8  # of either share, and of the total over the Poisson noise: as good as none
_LARGEST_TOTAL = 400.0  # an sd of 20 in a log mean
_TAILS = np.array([1e-4, 0.5, 1 - 1e-4])
_STRETCHES = np.array([[1.2], [2.0]])  # of the separate laws' tails: one box then mostly serves
_BIASES = np.array([[0.02], [0.06]])  # of a fit to small counts, however many they are


class Axis(NamedTuple):
    """One side of a box, with `order` of Chebyshev's nodes."""

    low: float
    high: float
    order: int

    @property
    def nodes(self) -> Floats:
        return self.low + (self.high - self.low) * (1 + chebyshev.chebpts1(self.order)) / 2

    @property
    def to_terms(self) -> Floats:
        """From values at the nodes to Chebyshev's coefficients."""
        return np.linalg.inv(self._terms(self.nodes))

    def lines(self, places: Floats) -> Floats:
        """The nodes' weights in the polynomial at each of these."""
        return self._terms(places) @ self.to_terms

    def about(self, heights: Floats) -> Floats:
        """The ends that the nodes' own log evidence allows, where no polynomial can be trusted."""
        alive = np.flatnonzero(heights > heights.max() - 2 * NEGLIGIBLE)
        return np.array([self.low, *self.nodes, self.high])[[alive[0], alive[-1] + 2]]

    def _terms(self, places: Floats) -> Floats:
        scaled = 2 * (places - self.low) / (self.high - self.low) - 1
        return chebyshev.chebvander(scaled, self.order - 1)


class Points(NamedTuple):
    """A fine grid of cells, with their `edges` and the nodes' `lines` along each axis."""

    edges: list[Floats]
    lines: list[Floats]
    log_kappas: Floats
    log_sds: Floats
    log_density: Floats

    def chances(self) -> Floats:
        found = np.exp(self.log_density - self.log_density.max())
        return np.asarray(found / found.sum())

    def polynomial(self, values: Floats) -> Floats:
        """Through these at the nodes."""
        across, along = self.lines
        return across @ values.reshape(across.shape[1], -1) @ along.T

    def of_nodes(self) -> tuple[Floats, Floats]:
        """The posterior mean and covariance of their weights in a polynomial."""
        across, along = (each[:, :, None] * each[:, None] for each in self.lines)
        products = np.tensordot(across, np.tensordot(self.chances(), along, 1), (0, 0))
        products = products.swapaxes(1, 2).reshape(across.shape[1] * along.shape[1], -1)
        weights = products.sum(axis=1)
        return weights, products - np.outer(weights, weights)

    def bulk(self) -> Floats:
        """The box that holds all but a negligible part."""
        alive = np.nonzero(self.log_density > self.log_density.max() - NEGLIGIBLE)
        if not len(alive[0]):
            raise Indefinite
        pairs = zip(self.edges, alive, strict=True)
        return np.array([edges[[own.min(), own.max() + 1]] for edges, own in pairs])


class Plane:
    """A box has the ends of log(total + Poisson noise), and then those of the share."""

    def __init__(self, rows: Derivatives, term: Term) -> None:
        self._rows = rows
        self._sds = sds = term.sds
        weights = rows.live.weights
        self._square = np.average(term.loadings[0] ** 2, weights=weights)
        variance = sds.prior.covariance(sds.parameters).item() * self._square
        self._unit = sds.prior.report(sds.parameters).item() / math.sqrt(variance)
        noises = poisson_noises(rows)
        precisions = 1 / (noises + variance + math.exp(-rows.hyper.dispersion.centre))
        self._noise = min(float(np.average(noises, weights=weights * precisions**2)), 1.0)
        totals = np.array([_LEAST * self._noise, _LARGEST_TOTAL])
        self.bounds = np.array([np.log(totals + self._noise), [_LEAST, 1 - _LEAST]])

    def first_box(self, dispersion: Grid) -> Floats:
        """From the two separate laws, which are too narrow along the ridge."""
        assert self._sds.law is not None
        of_kappa = 1 / dispersion.quantiles(_TAILS)[::-1]
        of_groups = (self._sds.law.quantiles(_TAILS) / self._unit) ** 2
        heights = np.log(of_kappa + of_groups + self._noise)
        shares = of_groups / (of_groups + of_kappa[::-1])
        box = np.array([heights, shares])
        middle = box[:, 1:2]
        return self.within(middle + _STRETCHES * (box[:, ::2] - middle) + _BIASES * [-1, 1])

    def within(self, box: Floats) -> Floats:
        return box.clip(self.bounds[:, :1], self.bounds[:, 1:])

    def parameters(self, height: Floats, share: Floats) -> tuple[Floats, Floats]:
        """Kappa, and the variance of the stored effects."""
        total = np.exp(height) - self._noise
        return 1 / (total * (1 - share)), total * share / self._square

    def points(self, box: Floats, axes: list[Axis], values: Floats) -> Points:
        """They are even in the log total and the log odds, where the priors need no Jacobian."""
        ends = np.log(np.exp(box[0]) - self._noise), np.log(box[1] / (1 - box[1]))
        sides = zip(ends, _POINTS, strict=True)
        logs, odds = (np.linspace(low, high, 2 * count + 1) for (low, high), count in sides)
        places = [np.log(np.exp(logs) + self._noise), 1 / (1 + np.exp(-odds))]
        for each, own in zip(places, box, strict=True):
            each[[0, -1]] = own
        lines = [axis.lines(each[1::2]) for axis, each in zip(axes, places, strict=True)]
        kappas, variances = self.parameters(places[0][1::2, None], places[1][1::2])
        log_kappas = np.log(kappas)
        log_sds = np.log(self._unit * np.sqrt(variances * self._square))
        log_density = lines[0] @ values @ lines[1].T
        log_density += self._rows.live.spec.family.log_prior(log_kappas.ravel()).reshape(_POINTS)
        log_density += self._sds.prior.laws[0].log_density_of_log(log_sds)
        return Points([each[::2] for each in places], lines, log_kappas, log_sds, log_density)


def poisson_noises(rows: Derivatives) -> Floats:
    """The variance that each gives to a log count."""
    return np.exp(-rows.means.clip(-LARGEST_ETA, LARGEST_ETA))


def polynomial_error(axes: list[Axis], values: Floats) -> float:
    """The largest term that the polynomial lacks, if its last ones go on falling as they do."""
    terms = np.abs(axes[0].to_terms @ values @ axes[1].to_terms.T)
    before, last = np.transpose([terms[-2:].max(axis=1), terms[:, -2:].max(axis=0)])
    return float((last**2 / np.maximum(before, last + _LEAST)).max())
