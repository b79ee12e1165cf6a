"""How the location model's sds compete for the same spread, by Fisher's information in their logs.

What two sds share is their average information (Gilmour, Thompson and Cullis, 1995), which takes
one solve for each.
"""

from collections.abc import Sequence

import numpy as np

from onlinebayes.design.components import Component
from onlinebayes.engines.quantile.curvature import Curvature
from onlinebayes.engines.quantile.target import QuantileTarget, linear_predictor, sum_rows
from onlinebayes.engines.variances.steps import scoring_step
from onlinebayes.numerics.arrays import Floats

_MOST_SHARED = 0.95  # in a step: two terms may have the same levels
_GROWTHS = 0.25, 4.0  # of a variance in one step
_LEAST_APART = 0.01  # with one row a level nothing tells the sds apart, but their sum bounds them


class Rivalry:
    """Of the group `terms`, in a Gaussian whose rows have these `precisions`."""

    def __init__(
        self,
        target: QuantileTarget,
        terms: Sequence[Component],
        mean: Floats,
        parameters: Floats,
        curvature: Curvature,
        precisions: Floats,
    ) -> None:
        self._terms = terms
        self._steps: list[Floats] = []
        self.informations: list[Floats] = []  # each term's own, with its prior's
        self._informed = np.empty(len(terms))  # how many of its effects the rows decide
        for t, each in enumerate(terms):
            own = parameters[each.parameters]
            covariances = curvature.level_covariances(each.places)
            step, information = scoring_step(each, own, mean[each.places], covariances)
            self._steps.append(step)
            self.informations.append(information)
            left = np.linalg.solve(each.covariance(own), covariances.sum(axis=0))
            self._informed[t] = each.places.size - np.trace(left)

        pairs = zip(terms, self.informations, strict=True)
        self._own = np.concatenate([own.diagonal()[: each.width] for each, own in pairs])
        self._owners = np.repeat(np.arange(len(terms)), [each.width for each in terms])
        self._shared = np.zeros((len(self._own),) * 2)
        if len(terms) > 1:
            average = _average_information(target, terms, mean, curvature, precisions)
            kept = np.sqrt(self._own / np.maximum(average.diagonal(), self._own))
            self._shared = average * np.outer(kept, kept) * (self._owners[:, None] != self._owners)

    def replace_steps(self, steps: Floats) -> None:
        """In place, for these terms. Taken one by one, nested terms' sds would creep."""
        pairs = list(zip(self._terms, self._steps, strict=True))
        growths = np.expm1(2.0 * np.concatenate([own[: each.width] for each, own in pairs]))
        joint = np.diag(self._own) + _MOST_SHARED * self._shared
        growths = np.linalg.solve(joint, self._own * growths)
        growths /= max(1.0, growths.max() / (_GROWTHS[1] - 1.0))
        log_steps = 0.5 * np.log((1.0 + growths).clip(*_GROWTHS))
        for t, (each, own) in enumerate(pairs):
            steps[each.parameters] = np.append(log_steps[self._owners == t], own[each.width :])

    def apart(self, freedom: float) -> tuple[Floats, float]:
        """The share of each term's information that the others and the errors' sd leave it.

        Also what they leave that sd. `freedom` is the rows' count less the hat matrix's trace.
        """
        members = np.eye(len(self._terms))[self._owners]
        among = members.T @ (np.diag(self._own) + self._shared) @ members
        with_errors = 2.0 * self._informed - among.sum(axis=1)
        of_errors = max(2.0 * freedom - with_errors.sum(), 2.0)
        joint = np.block([[among, with_errors[:, None]], [with_errors, of_errors]])
        sds = np.sqrt(joint.diagonal())
        values, vectors = np.linalg.eigh(joint / np.outer(sds, sds))
        shares = 1.0 / (vectors**2 @ (1.0 / values.clip(_LEAST_APART)))
        return shares[:-1], shares[-1] * of_errors


def _average_information(
    target: QuantileTarget,
    terms: Sequence[Component],
    mean: Floats,
    curvature: Curvature,
    precisions: Floats,
) -> Floats:
    """From what each sd's effects add to the rows, less the part that all coefficients can undo."""
    parts = []
    for places in (column for each in terms for column in each.places.T):
        own = np.zeros(len(mean))
        own[places] = mean[places]
        parts.append(linear_predictor(target, own))
    weighted = precisions * np.array(parts)
    sums = np.array([sum_rows(target, each) for each in weighted])
    return 2.0 * (np.inner(weighted, parts) - np.inner(sums, list(map(curvature.solve, sums))))
