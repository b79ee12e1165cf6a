"""The sampler that the chain driver runs: an independent posterior for each quantile."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from onlinebayes.design.components import recorded, sd_mask
from onlinebayes.engines.quantile.approximation import Approximation
from onlinebayes.engines.quantile.moves import Moves, moves_for
from onlinebayes.engines.quantile.newton_steps import NewtonSteps
from onlinebayes.engines.quantile.schedule import Effort
from onlinebayes.engines.quantile.target import QuantileTarget, for_sampling
from onlinebayes.engines.quantile.tracking import Trackers
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.posterior.new_groups import NewGroups
from onlinebayes.records import saved

_DISPERSION = 1.5  # of starting points, in posterior sds
_PARAMETER_SD = 0.3  # a guess at the posterior sd of a log sd
# Sweeps in each stage of warm-up. Coefficients forget their start at once, sds do not.
_LINEAR_STAGES, PENALISED_STAGES = (5, 20), (20, 40)


@saved("quantile_state")
@dataclass
class QuantileState:
    positions: Floats  # (chains, quantiles, width)
    efforts: Ints  # an `Effort` for each quantile
    n_gamma: int
    n_effects: tuple[int, int]  # blocks and levels of the eliminated grouping, which follow gamma
    new_groups: list[NewGroups]
    steps: NewtonSteps | None
    trackers: list[Trackers]
    local_scales: bool = True  # as in `Settings`


class QuantileSampler:
    """A draw holds each quantile's position in turn, with its coefficients moved by `shifts`."""

    def __init__(
        self,
        targets: Sequence[QuantileTarget],
        approximations: Sequence[Approximation],
        n_effects: tuple[int, int] = (0, 0),
        shifts: Floats | None = None,
    ) -> None:
        self._n_effects = n_effects
        pairs = zip(targets, approximations, strict=True)
        self.targets = [for_sampling(target, each.scale) for target, each in pairs]
        self.approximations = approximations
        self.size = len(approximations[0].mean)
        self._is_sd = sd_mask(targets[0].components)
        self._centres = np.array(
            [
                np.concatenate([f.mean, recorded(f.parameters, self._is_sd), [f.scale]])
                for f in approximations
            ]
        )
        self._shifts = np.zeros_like(self._centres)
        self._shifts[:, : self.size] = 0.0 if shifts is None else shifts
        self.width = self._centres.size

    def start(self, rngs: Sequence[Generator]) -> QuantileState:
        positions = np.tile(self._centres, (len(rngs), 1, 1))
        size = self.size
        for k, approximation in enumerate(self.approximations):
            noise = _DISPERSION * np.array(
                [rng.standard_normal(positions.shape[2]) for rng in rngs]
            )
            positions[:, k, :size] += approximation.curvature.colour(noise[:, :size])
            parameters = approximation.parameters + _PARAMETER_SD * noise[:, size:-1]
            positions[:, k, size:-1] = recorded(parameters, self._is_sd)
        return self._warming(positions)

    def carry(
        self,
        state: QuantileState,
        kept: Ints,
        move: Callable[[int, Floats], Floats],
        rngs: Sequence[Generator],
    ) -> QuantileState:
        """A chain that the new rows leave far behind is drawn in to the edge of the posterior."""
        positions = np.tile(self._centres, (len(rngs), 1, 1))
        size = self.size
        moved = positions[..., :size].copy()
        gamma = move(0, state.positions[..., : state.n_gamma])
        moved[..., : gamma.shape[-1]] = gamma
        (blocks, levels) = self._n_effects
        (old_blocks, old_levels) = state.n_effects
        for block in range(min(blocks, old_blocks)):
            old = state.positions[..., state.n_gamma + block * old_levels :]
            shared = min(levels, old_levels)
            moved[..., gamma.shape[-1] + block * levels :][..., :shared] = old[..., :shared]
        edge = math.sqrt(size) + 2.0
        for k, approximation in enumerate(self.approximations):
            away = moved[:, k] - approximation.mean
            lengths = np.linalg.norm(approximation.curvature.whiten(away), axis=1, keepdims=True)
            positions[:, k, :size] += away * (edge / np.maximum(lengths, edge))
        return self._warming(positions)

    def _warming(self, positions: Floats) -> QuantileState:
        efforts = np.full(len(self.approximations), Effort.WARMING.value)
        n_gamma = self.size - math.prod(self._n_effects)
        return QuantileState(positions, efforts, n_gamma, self._n_effects, *self.for_forecasts())

    def for_forecasts(self) -> tuple[list[NewGroups], NewtonSteps | None, list[Trackers]]:
        """What the state holds because forecasts have no sampler at hand."""
        return [], None, []

    def warm_up(self, state: QuantileState, carried: bool) -> Sequence[int]:
        return PENALISED_STAGES if len(self.approximations[0].parameters) else _LINEAR_STAGES

    def adapt(self, state: QuantileState, stage: int, draws: Floats) -> QuantileState:
        """After the first stage the usual sweep is tried, and it is kept if the chains moved."""
        efforts = np.full(len(self.approximations), Effort.USUAL.value)
        if stage > 0:
            first_coefficients = self.split(draws)[..., 0]
            moving = (first_coefficients[:, 1:] != first_coefficients[:, :-1]).mean(axis=(0, 1))
            efforts[moving < [each.least_moving for each in self._moves]] = Effort.CAUTIOUS
        return replace(state, efforts=efforts)

    @functools.cached_property
    def _moves(self) -> list[Moves]:
        return list(map(moves_for, self.targets, self.approximations))

    def prepare(self, state: QuantileState) -> float:
        return sum(m.prepare(e) for m, e in zip(self._moves, state.efforts.tolist(), strict=True))

    def run(self, state: QuantileState, chain: int, rng: Generator, out: Floats) -> None:
        for k, moves in enumerate(self._moves):
            own = self.split(out)[:, k]
            records = own if own.flags.c_contiguous else np.empty(own.shape)
            moves.run(rng, state.positions[chain, k], records)
            np.add(records, self._shifts[k], out=own)

    def refresh(
        self, state: QuantileState, rngs: Sequence[Generator]
    ) -> tuple[QuantileState, Floats, None]:
        """Forecasts need only the posterior mean, which the approximation has without noise."""
        return state, (self._centres + self._shifts).reshape(1, -1), None

    def split(self, draws: Floats) -> Floats:
        """View draws `(..., width)` as `(..., quantiles, position)`."""
        return draws.reshape(*draws.shape[:-1], *self._centres.shape)
