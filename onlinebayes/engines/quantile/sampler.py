"""The sampler that the chain driver runs: an independent posterior for each quantile."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from onlinebayes.design.components import recorded, sd_mask
from onlinebayes.engines.quantile import grouped
from onlinebayes.engines.quantile.approximation import Approximation
from onlinebayes.engines.quantile.catching_up import NewtonSteps
from onlinebayes.engines.quantile.folding import fold
from onlinebayes.engines.quantile.leaps import run_leaps
from onlinebayes.engines.quantile.schedule import Effort, heavy_tails, plan
from onlinebayes.engines.quantile.surrogate import surrogate_of
from onlinebayes.engines.quantile.target import QuantileTarget, count_coefficients, for_sampling
from onlinebayes.engines.quantile.tracking import Trackers
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.components import Needs
from onlinebayes.numerics.jit import entry_point
from onlinebayes.posterior.new_groups import NewGroups
from onlinebayes.records import saved

_DISPERSION = 1.5  # of starting points, in posterior sds
_PARAMETER_SD = 0.3  # a guess at the posterior sd of a log sd
# Sweeps in each stage of warm-up. Leaps forget their start at once, sds and Gibbs steps do not.
_LINEAR_STAGES, _PENALISED_STAGES, _GROUPED_STAGES = (5, 20), (20, 40), (100,)
_LEAST_MOVING = 0.3  # share of sweeps: chains that move less often fall back on Gibbs steps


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


class DenseMoves:
    """Leaps and folded Gibbs steps. `radius` overrides the fold's."""

    def __init__(
        self, target: QuantileTarget, approximation: Approximation, radius: float | None = None
    ) -> None:
        self._target, self._approximation = target, approximation
        self._fold = fold(target, approximation, radius)
        self._surrogate = surrogate_of(target, approximation)
        self._tails = heavy_tails(approximation, self._fold, self._surrogate)
        self._needs = Needs.of(target.prior.components)
        self._run: Callable[..., None] | None = None

    def prepare(self, effort: int) -> float:
        if effort == Effort.CAUTIOUS:
            self._fold = fold(self._target, self._approximation, math.inf)
        self.schedule, seconds = plan(self._approximation, self._fold, self._tails, effort)
        return seconds

    def run(self, rng: Generator, position: Floats, out: Floats) -> None:
        fixed = self._fold, self._surrogate, self._target.prior, self.schedule
        arguments = rng, *fixed, position, out, *self._needs
        self._run = self._run or entry_point(run_leaps, *arguments)
        self._run(*arguments)


class GroupedMoves:
    """Gibbs steps on every row."""

    def __init__(self, target: QuantileTarget) -> None:
        self._target = target
        self._tilt = np.zeros(count_coefficients(target)) if target.tilt is None else target.tilt

    def prepare(self, effort: int) -> float:
        (rows, dense) = self._target.design.shape
        blocks = len(self._target.groups.effects)
        # Fitted to timings. It only sets how often the driver looks up from its work.
        row_seconds = 3e-8 + 1e-10 * dense**2 + blocks * (1e-8 + 2e-9 * dense)
        return grouped.STEPS * (rows * row_seconds + 1e-7 * count_coefficients(self._target))

    def run(self, rng: Generator, position: Floats, out: Floats) -> None:
        design, groups, response, tau, prior = self._target[:5]
        correlations = Needs.of(prior.components).correlations
        grouped.run_grouped(
            rng, design, groups, response, tau, prior, self._tilt, position, out, correlations
        )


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
        self._is_grouped = len(targets[0].groups.effects) > 0
        self._moves: list[DenseMoves | GroupedMoves] = []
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
        if self._is_grouped:
            return _GROUPED_STAGES
        return _PENALISED_STAGES if len(self.approximations[0].parameters) else _LINEAR_STAGES

    def adapt(self, state: QuantileState, stage: int, draws: Floats) -> QuantileState:
        """After the first stage the usual sweep is tried, and it is kept if the chains moved."""
        efforts = np.full(len(self.approximations), Effort.USUAL.value)
        if stage > 0:
            first_coefficients = self.split(draws)[..., 0]
            moving = (first_coefficients[:, 1:] != first_coefficients[:, :-1]).mean(axis=(0, 1))
            efforts[moving < _LEAST_MOVING] = Effort.CAUTIOUS
        return replace(state, efforts=efforts)

    def prepare(self, state: QuantileState) -> float:
        self._moves = self._moves or [
            GroupedMoves(target) if self._is_grouped else DenseMoves(target, approximation)
            for target, approximation in zip(self.targets, self.approximations, strict=True)
        ]
        return sum(m.prepare(e) for m, e in zip(self._moves, state.efforts, strict=True))

    def run(self, state: QuantileState, chain: int, rng: Generator, out: Floats) -> None:
        records = np.empty((len(out), self._centres.shape[1]))
        for k, moves in enumerate(self._moves):
            moves.run(rng, state.positions[chain, k], records)
            np.add(records, self._shifts[k], out=self.split(out)[:, k])

    def refresh(
        self, state: QuantileState, rngs: Sequence[Generator]
    ) -> tuple[QuantileState, Floats, None]:
        """Forecasts need only the posterior mean, which the approximation has without noise."""
        return state, (self._centres + self._shifts).reshape(1, -1), None

    def split(self, draws: Floats) -> Floats:
        """View draws `(..., width)` as `(..., quantiles, position)`."""
        return draws.reshape(*draws.shape[:-1], *self._centres.shape)
