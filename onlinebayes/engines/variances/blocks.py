"""The priors of gamma's penalised blocks, and the steps by which their sds are learned.

A smooth, or a stored group term with no slopes, is a block with a *lone* sd. A stored group term
with slopes has a block for each effect, and those share one covariance.
"""

import math
from collections.abc import Mapping

import numpy as np

from onlinebayes.design.basis import Basis, Penalised
from onlinebayes.design.components import Component, VarianceComponents
from onlinebayes.design.priors import Law
from onlinebayes.engines.streaming.priors import LOG_SD_BOUNDS, SD_PRIOR
from onlinebayes.engines.variances.group_sds import GroupSds
from onlinebayes.engines.variances.groups import GroupPrior, terms_at_mode
from onlinebayes.engines.variances.marginal import Smoothing, sweep
from onlinebayes.engines.variances.steps import scoring_step
from onlinebayes.engines.variances.stored_slopes import StoredSds
from onlinebayes.numerics.arrays import Floats

BlockFits = list[Smoothing | StoredSds]
"""One for each of the `lone_blocks`, and then one for each stored term with slopes."""


def lone_blocks(basis: Basis) -> list[Penalised]:
    groups = basis.formula.groups
    return [b for b in basis.blocks if b.kind == "smooth" or not groups[b.position].slopes]


class BlockPriors:
    """The *parameters* are the lone blocks' log sds, and then those of each term with slopes."""

    def __init__(
        self,
        basis: Basis,
        prior: Mapping[str, Law],
        mean_field: bool = False,
        reach: float | None = None,
    ) -> None:
        self._reach = reach
        self._prior = prior
        self._mean_field = mean_field
        self._at_mode = terms_at_mode(basis)
        self._lone = lone_blocks(basis)
        self._first = {block.name: 0.0 for block in self._lone}
        self._sloped: list[tuple[Component, slice]] = []
        if len(self._lone) < len(basis.blocks):
            terms = {block.term for block in basis.blocks} - {block.term for block in self._lone}
            for each in VarianceComponents(basis, prior, SD_PRIOR.scale).components:
                if each.term in terms:
                    start = len(self._first)
                    self._first |= zip(each.names, GroupPrior.of(each).start(), strict=True)
                    self._sloped.append((each, slice(start, len(self._first))))

    def start(self, named: Mapping[str, float]) -> Floats:
        return np.array([named.get(name, first) for name, first in self._first.items()])

    def named(self, parameters: Floats) -> dict[str, float]:
        return dict(zip(self._first, parameters.tolist(), strict=True))

    def add(self, precision: Floats, parameters: Floats, first: int = 0) -> None:
        """To the precision of a gamma in which this one starts at `first`."""
        diagonal = precision.reshape(-1)[first * (len(precision) + 1) :: len(precision) + 1]
        for block, log_sd in zip(self._lone, parameters, strict=False):
            diagonal[block.start : block.stop] += math.exp(-2 * log_sd)
        for term, own in self._sloped:
            inverse = np.linalg.inv(term.covariance(parameters[own]))
            places = term.coefficients
            precision[first:, first:][places, places] += np.kron(inverse, np.eye(term.count))

    def step(
        self, mean: Floats, root: Floats, parameters: Floats, share: float, tolerance: float
    ) -> tuple[BlockFits, bool]:
        """In place, by this `share` of a step. Also says whether that was within `tolerance`.

        Gamma's posterior at the parameters has this `mean` and `root`.
        """
        log_sds = parameters[: len(self._lone)]
        smoothings = sweep(
            self._lone,
            mean,
            root,
            log_sds,
            self._prior,
            self._mean_field,
            self._at_mode,
            self._reach,
        )
        settled = True
        for place, each in enumerate(smoothings):
            change = each.log_sd - log_sds[place]
            settled &= abs(change) < tolerance * each.law.spread
            log_sds[place] += share * change
        found: BlockFits = [*smoothings]
        for term, own in self._sloped:
            step, information = scoring_step(term, parameters[own], *_by_group(term, mean, root))
            step = (parameters[own] + step).clip(*LOG_SD_BOUNDS) - parameters[own]
            settled &= step @ information @ step < tolerance**2
            parameters[own] += share * step
            sds = GroupSds(GroupPrior.of(term), parameters[own].copy(), information, None)
            found.append(StoredSds(term.coefficients, sds))
        return found, bool(settled)


def _by_group(term: Component, mean: Floats, root: Floats) -> tuple[Floats, Floats]:
    """Each group's mean and covariance."""
    shape = term.width, term.count
    roots = root[term.coefficients].reshape(*shape, -1)
    return mean[term.coefficients].reshape(shape).T, np.einsum("igk,jgk->gij", roots, roots)
