"""The sweep where a prior or a constraint ties some cells together.

The plain effects that it involves, the *anchors*, move with the dense tier. In its own tier each
leaves a stand-in that no row loads, which is drawn from its prior and thrown away. A curve is
involved only through its mean in a cell, so while a sweep runs the anchors hold those means.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.numerics.collapsed.sums import TierRows
from onlinebayes.numerics.collapsed.sweep import CollapsedGibbs, Point, Surrogate
from onlinebayes.numerics.collapsed.tiers import Nesting, Prior, Tier
from onlinebayes.numerics.restrictions import Restrictions


class AnchoredGibbs(CollapsedGibbs):
    """The `constraints` are sparse rows, whose products with the coefficients stay as they are."""

    def __init__(
        self,
        tiers: Sequence[Tier],
        nestings: Sequence[Nesting],
        prior: Prior,
        restrictions: Restrictions | None,
        constraints: Any,
    ) -> None:
        from scipy.sparse import vstack

        self._size = len(prior.linear)
        involved = [
            each
            for each in (restrictions and restrictions.weights, constraints)
            if each is not None
        ]
        self._weights = vstack(involved, format="csc")
        self._is_penalised = np.zeros(self._size, bool)
        for start, count, width, _ in prior.components.spans:
            self._is_penalised[start : start + count * width] = True
        self._anchors: list[int] = []
        self._columns: list[Floats] = []
        self._outputs: list[int] = []
        self._curve_means: list[tuple[Ints, Ints, Floats]] = []
        others = list(map(self._without_anchors, tiers[1:]))

        (places,), (cells, loadings, outputs) = tiers[0].places, tiers[0].rows
        places = np.append(places, np.array(self._anchors, np.int64))
        outputs = np.append(outputs, np.array(self._outputs, np.int64))
        dense = Tier(places[None], TierRows(cells, np.hstack([loadings, *self._columns]), outputs))
        self._stand_in_sds = prior.precisions[self._anchors] ** -0.5
        super().__init__(
            [dense, *others], nestings, self._restricted(prior, places, restrictions, constraints)
        )

    def _without_anchors(self, tier: Tier) -> Tier:
        is_involved: Bools = np.diff(self._weights.indptr)[tier.places] > 0
        if not is_involved.any():
            return tier
        cells, loadings, outputs = tier.rows
        places, loadings = tier.places.copy(), loadings.copy()
        involved = np.flatnonzero(is_involved.any(axis=1))
        for cell, output in itertools.product(involved, np.unique(outputs)):
            is_own = is_involved[cell] & (outputs == output)
            is_curve = self._is_penalised[tier.places[cell]]
            plain, curves = np.flatnonzero(is_own & ~is_curve), np.flatnonzero(is_own & is_curve)
            anchors = places[cell, plain]
            members = np.flatnonzero(cells == cell)[:, None]
            self._columns.append(loadings[:, plain] * (cells == cell)[:, None])
            if len(curves):
                weights = (self._weights[:, at].toarray() for at in (anchors, places[cell, curves]))
                means = np.linalg.lstsq(*weights)[0]
                loadings[members, curves] -= loadings[members, plain] @ means
                self._curve_means.append((anchors, places[cell, curves], means))
            loadings[members, plain] = 0.0
            places[cell, plain] = self._size + len(self._anchors) + np.arange(len(plain))
            self._anchors += anchors.tolist()
            self._outputs += [output] * len(plain)
        return Tier(places, TierRows(cells, loadings, outputs))

    def _restricted(
        self, prior: Prior, places: Ints, restrictions: Restrictions | None, constraints: Any
    ) -> Prior:
        """For the stand-ins too, and for a dense tier with these `places`."""
        precisions = np.append(prior.precisions, prior.precisions[self._anchors])
        linear = np.pad(prior.linear, (0, len(self._anchors)))
        dense = np.pad(prior.dense, (0, len(self._anchors)))
        free = None
        if restrictions is not None:
            weights = restrictions.weights[:, places].toarray()
            dense += weights.T @ restrictions.precision @ weights
            linear[places] += restrictions.linear @ weights
        if constraints is not None:
            matrix = constraints[:, places].toarray()
            free = np.eye(len(places)) - np.linalg.pinv(matrix) @ matrix
        return Prior(precisions, linear, prior.components, dense, free)

    def sweep(
        self, rng: np.random.Generator, surrogate: Surrogate, point: Point, *others: Any
    ) -> None:
        stand_ins = self._stand_in_sds * rng.standard_normal(len(self._anchors))
        coefficients = np.append(point.coefficients, stand_ins)
        self._add_curve_means(coefficients, 1)
        super().sweep(rng, surrogate, point._replace(coefficients=coefficients), *others)
        self._add_curve_means(coefficients, -1)
        point.coefficients[:] = coefficients[: self._size]

    def _add_curve_means(self, coefficients: Floats, sign: int) -> None:
        for anchors, curves, means in self._curve_means:
            coefficients[anchors] += sign * means @ coefficients[curves]
