"""The effects of a term's levels, each given all the other coordinates.

What a level has in common with those hardly changes its own share of a row's variance. Axes are
lettered n for lines, i to l for effects, and last r for rows or g for levels.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.engines.streaming.priors import WIDTH
from onlinebayes.engines.variances.coupling.linearised import summed
from onlinebayes.engines.variances.refitting import tempering_of
from onlinebayes.numerics.arrays import Floats, Ints

_FEWEST_LEVELS = 16  # of a plain term: fewer are too few to matter, each on its own
_MOST_UPWARD = 0.5  # of the prior's precision: as in the fit, rows that curve upward undo no more


class Gap(NamedTuple):
    """The slopes of what a normal law misses of the evidence, where the levels are skewed.

    For a lone effect of variance v, whose rows' third derivatives sum to t, that is t² v³ / 12.
    """

    in_thirds: Floats
    in_covariances: Floats


class Levels:
    """From each row's level, loadings and curvature, and the `precision` of a level's prior."""

    def __init__(
        self, codes: Ints, count: int, loadings: Floats, curvatures: Floats, precision: Floats
    ) -> None:
        self.precision = precision
        self._codes = codes
        self._count = count
        self._loadings = loadings
        self._squares = loadings[:, None] * loadings
        sums = summed(codes, curvatures * self._squares, count)
        upward = (-np.einsum("iig->gi", sums) / precision.diagonal()).max(axis=1)
        whole = sums / np.maximum(upward / _MOST_UPWARD, 1) + precision[..., None]
        self.covariances = 1 / whole if len(precision) == 1 else np.linalg.inv(whole.T).T.copy()
        self.variances = self.at_rows(self.covariances)

    def at_rows(self, covariances: Floats) -> Floats:
        """The variances that they give to the rows' log means."""
        return np.einsum("...ijr,ijr->...r", covariances.take(self._codes, -1), self._squares)

    def changes(self, curvatures: Floats, precisions: Floats) -> Floats:
        """In the covariances, from these in the rows' curvatures and in the levels' precisions."""
        whole = summed(self._codes, curvatures[:, None, None] * self._squares, self._count)
        whole += precisions
        half = np.einsum("ijg,njkg->nikg", self.covariances, whole)
        return -np.einsum("nikg,klg->nilg", half, self.covariances)

    def gap(self, thirds: Floats) -> Gap:
        tempering = tempering_of(self.variances) ** 2
        cubes = tempering * self._loadings[:, None, None] * self._squares
        sums = summed(self._codes, thirds * cubes, self._count)
        twice = self._through_covariances(self._through_covariances(sums))
        thrice = self._through_covariances(twice)
        return Gap(
            np.einsum("ijkr,ijkr->r", thrice.take(self._codes, -1), cubes) / 6,
            np.einsum("ijkg,ljkg->ilg", twice, sums) / 4,
        )

    def _through_covariances(self, tensor: Floats) -> Floats:
        """Along its first axis of effects, which then comes last of those."""
        return np.einsum("ijkg,ilg->jklg", tensor, self.covariances)


def plain_levels(layout: Layout, rows: Floats, curvatures: Floats) -> Iterator[Levels]:
    """Of each large factor or interaction that no finer one holds."""
    terms = {each.factors for each in layout.terms if not (each.numerics or each.curves)}
    for factors in sorted(terms):
        shape = [layout.counts[slot] for slot in factors]
        if math.prod(shape) >= _FEWEST_LEVELS and not any({*factors} < {*e} for e in terms):
            codes = np.ravel_multi_index(tuple(rows[:, factors].T.astype(np.intp)), shape)
            precision = np.full((1, 1), WIDTH**-2)
            yield Levels(codes, math.prod(shape), np.ones((1, len(rows))), curvatures, precision)
