"""The sampler of a formula with plain terms or curves in tiers.

Their effects stand among the target's `groups`. The fits and the chains hold them centred, as
`engines.chains.tiered` has it, and the draws do not.
"""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from onlinebayes.design.basis import Basis
from onlinebayes.design.sampled_names import plain_prior
from onlinebayes.design.sampled_tiers import sampled_tiers
from onlinebayes.engines.chains.tiered import CollapsedRows
from onlinebayes.engines.quantile.approximation import Start, approximate
from onlinebayes.engines.quantile.assembly import Assembly, Settings
from onlinebayes.engines.quantile.bread import bread_of
from onlinebayes.engines.quantile.calibration import stretches_of
from onlinebayes.engines.quantile.columns import Columns
from onlinebayes.engines.quantile.fitting import QuantileFit
from onlinebayes.engines.quantile.moves import Moves
from onlinebayes.engines.quantile.responses import Extent
from onlinebayes.engines.quantile.sampler import PENALISED_STAGES, QuantileState
from onlinebayes.engines.quantile.target import Groups, Nest, QuantileTarget, TierPlaces, penalties
from onlinebayes.engines.quantile.tiered.moves import TierMoves
from onlinebayes.numerics.arrays import Bools, Floats

_ROUNDING = 1e-9  # of a loading


class TierColumns(Columns):
    def __init__(self, basis: Basis, rows: Floats) -> None:
        self.rows = CollapsedRows([basis], rows)
        dense, *others = self.rows.tiers
        self.design = dense.rows.loadings
        self.size = self.rows.size
        self.n_shared = self.design.shape[1]
        self.n_effects = 0, 0
        self.n_smooths = sum(block.kind == "smooth" for block in basis.blocks)
        effects = np.vstack(
            [(each.places.T - self.n_shared)[:, each.rows.cells] for each in others]
        )
        values = np.vstack([each.rows.loadings.T for each in others])
        bounds = np.array([0, self.size - self.n_shared])
        self.groups = Groups(np.ascontiguousarray(effects), np.ascontiguousarray(values), bounds)
        is_plain = plain_prior(basis, 1.0, 0.0)[0] > 0
        places = [each.places for each in others]
        margins = self._margins(is_plain)
        nests = self._nests(is_plain, margins)
        self.tiers = TierPlaces(
            places, np.flatnonzero(is_plain), np.concatenate(margins[1:]), nests, self._partners()
        )

    def _partners(self) -> list[tuple[int, int | None]]:
        """The finest tier that is nested in each, or else the finest of all."""
        sizes = [len(each.places) for each in self.rows.tiers[1:]]
        order = sorted(range(len(sizes)), key=lambda place: -sizes[place])
        nested = {(outer - 1, inner - 1) for outer, inner, _ in self.rows.nestings}
        found: list[tuple[int, int | None]] = [(order[0], None)]
        for turn, place in enumerate(order[1:], 1):
            within = (each for each in order[:turn] if (place, each) in nested)
            found.append((place, next(within, order[0])))
        return found

    def _nests(self, is_plain: Bools, margins: list[Bools]) -> list[Nest]:
        """Each tier with the finest groups within it. No tier is in two."""
        places = [each.places - self.n_shared for each in self.rows.tiers]
        has_plain = [is_plain[each.places].any() for each in self.rows.tiers]
        found = []
        is_free = [not each.any() for each in margins]
        for outer, inner, parents in self.rows.nestings[::-1]:
            if outer and not has_plain[inner] and is_free[outer] and is_free[inner]:
                is_free[outer] = is_free[inner] = False
                found.append(Nest(places[outer], places[inner], parents))
        return found

    def _margins(self, is_plain: Bools) -> list[Bools]:
        """Those whose loadings are a combination of the plain ones of a tier nested in theirs."""
        tiers = self.rows.tiers
        found = [np.zeros(each.places.shape[1], bool) for each in tiers]
        for outer, inner, _ in (each for each in self.rows.nestings if each.outer):
            if not found[inner].any():  # of two tiers with the same cells, one is no margin
                finer = tiers[inner].rows.loadings[:, is_plain[tiers[inner].places[0]]]
                own = tiers[outer].rows.loadings
                missed = own - finer @ np.linalg.lstsq(finer, own)[0]
                found[outer] |= np.abs(missed).max(axis=0) < _ROUNDING * np.abs(own).max(axis=0)
        return found


class TieredAssembly(Assembly):
    _columns_of = TierColumns
    columns: TierColumns

    def _with_restrictions(
        self, target: QuantileTarget, settings: Settings, extent: Extent
    ) -> QuantileTarget:
        assert target.tiers is not None
        laws = settings.priors[list(settings.taus).index(target.tau)]
        restrictions = self.columns.rows.restrictions(0, laws, target.prior.width, extent.centre)
        return target._replace(tiers=target.tiers._replace(restrictions=restrictions))

    def _fitted(self, bare: Any, prior: Any, settings: Settings, *others: Any) -> QuantileFit:
        """The curves in tiers get their stretches last, each cell given the other terms."""
        fit = super()._fitted(bare, prior, settings, *others)
        if settings.scale or not settings.adjusts:
            return fit
        target, pilot = fit.target, fit.approximation
        dense = target.design.shape[1]
        penalty = penalties(target, pilot.parameters)
        stretches = np.append(target.prior.stretches, np.ones(len(pilot.mean) - dense))
        for tier, _, places in sampled_tiers(self._basis):
            if curves := [run.effects for run in tier.runs if run.kind == "smooth"]:
                factors = pilot.curvature.group_factor.within(places - dense)
                precisions = factors @ factors.mT
                linear = np.einsum("gjk,gk->gj", precisions, pilot.mean[places])
                own = penalty.within(places)
                information = precisions - own
                sizes = information.diagonal(axis1=1, axis2=2)
                stretches[places] = stretches_of(information, linear, own, sizes, curves)
        if (stretches[dense:] == 1).all():
            return fit
        parameters = pilot.parameters.copy()
        for each in (each for each in target.components if each.start >= dense):
            parameters[each.first] -= 0.5 * np.log(np.mean(stretches[each.coefficients] ** 2))
        target = target._replace(prior=target.prior._replace(stretches=stretches))
        start = Start(pilot.mean, parameters, pilot.spreads)
        return replace(fit, target=target, approximation=approximate(target, start=start))

    @functools.cached_property
    def _moves(self) -> list[Moves]:
        return [
            TierMoves(self.columns.rows, fit.multipliers, target, fit.approximation)
            for fit, target in zip(self.fits, self.targets, strict=True)
        ]

    def warm_up(self, state: QuantileState, carried: bool) -> tuple[int, ...]:
        return PENALISED_STAGES

    def run(self, state: QuantileState, chain: int, rng: Generator, out: Floats) -> None:
        super().run(state, chain, rng, out)
        self._centre(self.split(out), -1)

    def refresh(self, state: QuantileState, rngs: Any) -> tuple[QuantileState, Floats, None]:
        state, draws, _ = super().refresh(state, rngs)
        self._centre(self.split(draws), -1)
        return state, draws, None

    def adjust(self, positions: Floats) -> None:
        """Any restrictions are taken off first, and put back afterwards."""
        self._centre(positions, 1)
        rng = np.random.default_rng(0)
        errors = {}
        for k, fit in enumerate(self.fits):
            if restricted := fit.approximation.curvature.restricted:
                with _about_mean(positions[:, k, : self.size]) as deviations:
                    errors[k] = restricted.release(deviations, rng)
        super().adjust(positions)
        for k, own in errors.items():
            restricted = bread_of(self.fits[k], self.pools_densities).restricted
            assert restricted is not None
            with _about_mean(positions[:, k, : self.size]) as deviations:
                restricted.restrict(deviations, own)
        self._centre(positions, -1)

    def _centre(self, positions: Floats, sign: int) -> None:
        for own in positions.swapaxes(0, 1):
            self.columns.rows.centre(own, sign)


@contextlib.contextmanager
def _about_mean(draws: Floats) -> Iterator[Floats]:
    mean = draws.mean(axis=0)
    draws -= mean
    yield draws
    draws += mean
