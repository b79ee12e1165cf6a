"""The sampler that the chain driver runs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from onlinebayes.design.part_layouts import spans
from onlinebayes.engines.exact.fitting import Sites, find_mode, fit_sites
from onlinebayes.engines.exact.moves import MOST_LEAPFROGS, Proposals, Work, advance, place
from onlinebayes.engines.exact.surrogate import Surrogate
from onlinebayes.families.family import Family
from onlinebayes.families.polya_gamma import PolyaGamma
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.components import HALF_CAUCHY, HIGH, LOG_NORMAL, LOW
from onlinebayes.records import saved

STAGES = (10, 10, 20, 40, 120)  # sweeps of warm-up
_RATES = (1.0, 0.7, 0.4, 0.1, 0.0)  # at which the steps adapt after each stage
_EARLY_STAGES = 3  # their chains are still on the way in, so half their draws are dropped
_FIRST_STEP = 0.5
_SCATTER = 0.3  # of the chains' first hyperparameters, so that R-hat can tell if they meet
_MOST_GROWTH = 4  # of the rows: past it, too little is left of what the chains knew
_EDGE = 2.0  # how far the posterior's bulk reaches past the deviates' usual length
_REFRESH_SWEEPS, _REFRESH_RATE = 32, 0.3
_MOST_AVERAGED = 100  # draws over which sites are averaged
_WIDE_DISPERSION = 0.2  # an sd of its logarithm, past which θ's spread follows it


@saved("exact_state")
@dataclass
class ExactCountState:
    """`names` are the hyperparameters', and `n_groups` counts the eliminated groups.

    `gamma_sizes` are by formula, with any tiers' effects, and `sites` give the surrogate.
    `positions` and `steps` have a row for each chain. The rest is as in `Proposals`.
    """

    positions: Floats
    steps: Floats
    sites: Any
    centres: Floats
    spreads: Floats
    rate: float
    names: list[str]
    gamma_sizes: tuple[int, ...]
    n_groups: int

    @property
    def n_gamma(self) -> int:
        return sum(self.gamma_sizes)

    @property
    def size(self) -> int:
        """The length of θ."""
        return self.positions.shape[1] - len(self.names)


class ExactCountSampler:
    """A draw is a position. With `PolyaGamma`, θ moves by Gibbs steps, not Hamiltonian ones."""

    _ROW_SECONDS = 2e-8  # of one row's log density

    def __init__(self, family: Family, target: Any, names: list[str]) -> None:
        self.target = target
        self.size = target.size
        self.width = self.size + len(names)
        self._gibbs = family if isinstance(family, PolyaGamma) else None
        self._family = family.without_bound()
        self._names = names
        self._n_gamma = target.transform.shape[1]

    def start(self, rngs: Sequence[Generator]) -> ExactCountState:
        centre = self._first_guess()
        sites = self._find_mode(centre, afresh=True)
        surrogate = sites.surrogate(self.target)
        positions = np.tile(centre, (len(rngs), 1))
        for position, rng in zip(positions, rngs, strict=True):
            position[self.size :] += _SCATTER * rng.standard_normal(len(self._names))
            self._confine(position)
            self._place(surrogate, position, rng.standard_normal(self.size))
        return self._before_warm_up(positions, self._first_steps(len(rngs)), sites)

    def _find_mode(self, position: Floats, afresh: bool) -> Any:
        return find_mode(self._family, self.target, position, afresh)

    def _fit_sites(self, draws: Floats, log_dispersion: float, holds_dispersion: bool) -> Any:
        """If it `holds_dispersion`, the surrogate does not follow that."""
        etas = map(self.target.linear_predictor, draws)
        sites = fit_sites(self._family, self.target.counts, etas, math.exp(log_dispersion))
        return sites._replace(share=0.0) if holds_dispersion else sites

    def _gamma_sizes(self) -> tuple[int, ...]:
        return (self._n_gamma,)

    def _place(self, surrogate: Surrogate, position: Floats, deviates: Floats) -> Floats:
        return place(self._family, self.target, surrogate, position, deviates)

    def _first_guess(self) -> Floats:
        """Each hyperparameter is in the bulk of its prior, and moderate if that is vague."""
        position = np.zeros(self.width)
        for j, (kind, centre, scale, slope, shift, *_) in enumerate(self.target.components.laws):
            if kind == HALF_CAUCHY:
                typical = min(math.log(scale) - shift, 0.0) - math.log(2)
            elif kind == LOG_NORMAL:
                typical = centre - shift
            else:
                typical = math.log(max(centre, scale / 2)) - shift
            position[self.size + j] = typical / (slope or 1.0)
        self._confine(position)
        return position

    def _confine(self, position: Floats) -> None:
        """Bring the hyperparameters within their bounds, and the dispersion to an atom."""
        laws = self.target.components.laws
        atoms = self.target.atoms
        position[self.size :] = position[self.size :].clip(laws[:, LOW], laws[:, HIGH])
        if len(atoms):
            position[-1] = atoms[np.abs(atoms - position[-1]).argmin()]

    def _first_steps(self, chains: int) -> Floats:
        return np.full((chains, len(self._names) + 1), _FIRST_STEP)

    def carry(
        self,
        state: ExactCountState,
        kept: Ints,
        move: Callable[[int, Floats], Floats],
        rngs: Sequence[Generator],
    ) -> ExactCountState:
        """A chain that the new rows leave far behind is drawn in to the edge of the posterior."""
        target = self.target
        if len(target.counts) > _MOST_GROWTH * len(kept):
            return self.start(rngs)
        positions = np.tile(self._first_guess(), (len(rngs), 1))
        gammas = [
            move(j, state.positions[:, own]) for j, own in enumerate(spans(state.gamma_sizes))
        ]
        positions[:, : self._n_gamma] = np.hstack(gammas)
        steps = self._first_steps(len(rngs))
        steps[:, -1] = state.steps[:, -1]
        for j, name in enumerate(self._names):
            if name in state.names:
                old = state.names.index(name)
                positions[:, self.size + j] = state.positions[:, state.size + old]
                steps[:, j] = state.steps[:, old]
        shared = min(target.n_groups, state.n_groups)
        for j in range(target.n_effects):
            effects = state.positions[:, state.n_gamma + j * state.n_groups :][:, :shared]
            positions[:, self._n_gamma + j * target.n_groups :][:, :shared] = effects
        sites = self._find_mode(positions[0].copy(), afresh=False)
        surrogate = sites.surrogate(target)
        edge = math.sqrt(self.size) + _EDGE
        for position in positions:
            deviates = self._place(surrogate, position, np.zeros(self.size))
            deviates *= edge / max(float(np.linalg.norm(deviates)), edge)
            self._place(surrogate, position, deviates)
        return self._before_warm_up(positions, steps, sites)

    def _before_warm_up(self, positions: Floats, steps: Floats, sites: Any) -> ExactCountState:
        unused = np.ones(len(self._names))
        sizes = self._gamma_sizes(), self.target.n_groups
        return ExactCountState(positions, steps, sites, unused, unused, 1.0, self._names, *sizes)

    def warm_up(self, state: ExactCountState, carried: bool) -> Sequence[int]:
        return STAGES

    def adapt(self, state: ExactCountState, stage: int, draws: Floats) -> ExactCountState:
        dropped = draws.shape[1] // (2 if stage < _EARLY_STAGES else 8)
        recent = draws[:, dropped:].reshape(-1, self.width)
        centres = recent[:, self.size :].mean(axis=0)
        spreads = recent[:, self.size :].std(axis=0) + 1e-12
        averaged = recent[:: math.ceil(len(recent) / _MOST_AVERAGED)]
        holds_dispersion = _RATES[stage] == 0 and spreads[-1] < _WIDE_DISPERSION
        sites = self._fit_sites(averaged, centres[-1], holds_dispersion)
        return replace(
            state,
            positions=state.positions.copy(),
            steps=np.tile(np.exp(np.log(state.steps).mean(axis=0)), (len(state.steps), 1)),
            sites=sites,
            centres=centres,
            spreads=spreads,
            rate=_RATES[stage],
        )

    def prepare(self, state: ExactCountState) -> float:
        """Returns the seconds that a sweep should take, from measured costs of its parts."""
        target = self.target
        self._surrogate = state.sites.surrogate(target)
        rows = len(target.counts)
        dense = self._n_gamma
        effects = self.size - self._n_gamma
        one_pass = rows * (self._ROW_SECONDS + 1e-9 * target.n_entries) + 1e-9 * dense * self.size
        factor = 1e-10 * dense**2 * (dense + 3 * effects) + 5e-8 * effects
        leapfrogs = min(math.pi / 2 / state.steps[0, -1], MOST_LEAPFROGS) * (state.rate == 0)
        seconds = len(self._names) * (one_pass + factor) + 1e-6
        return seconds + (3e-4 + 5e-6 * rows if self._gibbs else 2 * one_pass * (1 + leapfrogs))

    def run(self, state: ExactCountState, chain: int, rng: Generator, out: Floats) -> None:
        target = self.target
        position = state.positions[chain]
        marginals = state.centres, state.spreads
        proposals = Proposals(state.steps[chain], *marginals, float(state.rate), not self._gibbs)
        work = Work.of(target, self._surrogate)
        for part in out[:, None] if self._gibbs else [out]:
            if self._gibbs:
                eta = target.linear_predictor(position)
                drawn = self._gibbs.draw_sites(rng, target.counts, eta, position[-1])
                sites = Sites(np.array(drawn))
                self._place(sites.surrogate(target), position, rng.standard_normal(self.size))
            advance(rng, self._family, target, self._surrogate, proposals, work, position, part)

    def refresh(
        self, state: ExactCountState, rngs: Sequence[Generator]
    ) -> tuple[ExactCountState, Floats, None]:
        """Only the first chain moves. The others go on from earlier draws of it."""
        state = replace(
            state, positions=state.positions.copy(), steps=state.steps.copy(), rate=_REFRESH_RATE
        )
        draws = np.empty((_REFRESH_SWEEPS, self.width))
        self.prepare(state)
        self.run(state, 0, rngs[0], draws)
        sweeps = np.linspace(len(draws) - 1, len(draws) // 2, len(rngs)).astype(int)
        state.positions[:] = draws[sweeps]
        state.steps[:] = state.steps[0]
        return self.adapt(state, 0, draws[None, ::2]), draws, None
