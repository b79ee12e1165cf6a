"""The sampler that the chain driver runs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from onlinebayes.engines.exact.fitting import Sites, find_mode, fit_sites, place
from onlinebayes.engines.exact.moves import MOST_STEPS, Tuning, Work, advance
from onlinebayes.engines.exact.problem import HALF_CAUCHY, LOG_NORMAL, Problem
from onlinebayes.engines.exact.problem import linear_predictor as eta_at
from onlinebayes.families.polya_gamma import PolyaGamma
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.records import saved

STAGES = (10, 10, 20, 40, 120)
_RATES = (1.0, 0.7, 0.4, 0.1, 0.0)  # at which the steps adapt after each stage
_REFRESH_SWEEPS = 32
_MOST_AVERAGED = 100  # draws over which sites are averaged
_WIDE_KAPPA = 0.2  # an sd of log κ past which θ's spread follows κ


@saved("exact_state")
@dataclass
class ExactCountState:
    """`names` are the hyperparameters', and `n_groups` counts the eliminated groups."""

    positions: Floats
    steps: Floats
    sites: Sites
    centres: Floats
    spreads: Floats
    rate: float
    names: list[str]
    n_gamma: int
    n_groups: int

    @property
    def size(self) -> int:
        """The length of θ."""
        return self.positions.shape[1] - len(self.names)


class ExactCountSampler:
    """A draw is a position. With `gibbs`, θ moves by Pólya-Gamma steps, not Hamiltonian ones."""

    def __init__(self, problem: Problem, names: list[str], gibbs: bool) -> None:
        self.problem, self._names, self._gibbs = problem, names, gibbs
        self._n_gamma = problem.transform.shape[1]
        self.size = self._n_gamma + len(problem.loadings) * problem.n_groups
        self.width = self.size + len(names)

    def start(self, rngs: Sequence[Generator]) -> ExactCountState:
        centre = self._first_guess()
        sites = find_mode(self.problem, centre, afresh=True)
        surrogate, laws = sites.surrogate(self.problem), self.problem.laws
        positions = np.tile(centre, (len(rngs), 1))
        for position, rng in zip(positions, rngs, strict=True):
            moved = position[self.size :] + 0.3 * rng.standard_normal(len(laws))
            position[self.size :] = moved.clip(laws[:, 5], laws[:, 6])
            place(self.problem, surrogate, position, rng.standard_normal(self.size))
        return self._warming(positions, np.full((len(rngs), len(laws) + 1), 0.5), sites)

    def _first_guess(self) -> Floats:
        """Each hyperparameter is in the bulk of its prior."""
        position = np.zeros(self.width)
        for j, (kind, centre, scale, slope, shift, low, high) in enumerate(self.problem.laws):
            typical = min(scale, 1.0) / 2 if kind == HALF_CAUCHY else max(centre, scale / 2)
            log_typical = centre if kind == LOG_NORMAL else math.log(typical)
            position[self.size + j] = min(max((log_typical - shift) / slope, low), high)
        return position

    def carry(
        self,
        state: ExactCountState,
        kept: Ints,
        move: Callable[[int, Floats], Floats],
        rngs: Sequence[Generator],
    ) -> ExactCountState:
        """A chain that the new rows leave far behind is drawn in to the edge of the posterior."""
        if len(self.problem.counts) > 4 * len(kept):  # too little is left of what the chains knew
            return self.start(rngs)
        positions = np.tile(self._first_guess(), (len(rngs), 1))
        steps = np.full((len(rngs), len(self._names) + 1), 0.5)
        gamma = move(0, state.positions[:, : state.n_gamma])
        positions[:, : self._n_gamma], steps[:, -1] = gamma, state.steps[:, -1]
        for j, name in enumerate(self._names):
            if name in state.names:
                old = state.names.index(name)
                positions[:, self.size + j] = state.positions[:, state.size + old]
                steps[:, j] = state.steps[:, old]
        shared = min(self.problem.n_groups, state.n_groups)
        for j in range(len(self.problem.loadings)):
            effects = state.positions[:, state.n_gamma + j * state.n_groups :][:, :shared]
            positions[:, self._n_gamma + j * self.problem.n_groups :][:, :shared] = effects
        sites = find_mode(self.problem, positions[0].copy(), afresh=False)
        surrogate, edge = sites.surrogate(self.problem), math.sqrt(self.size) + 2.0
        for position in positions:
            deviates = place(self.problem, surrogate, position, np.zeros(self.size))
            deviates *= edge / max(float(np.linalg.norm(deviates)), edge)
            place(self.problem, surrogate, position, deviates)
        return self._warming(positions, steps, sites)

    def _warming(self, positions: Floats, steps: Floats, sites: Sites) -> ExactCountState:
        unused, sizes = np.ones(len(self._names)), (self._n_gamma, self.problem.n_groups)
        return ExactCountState(positions, steps, sites, unused, unused, 1.0, self._names, *sizes)

    def warm_up(self, state: ExactCountState, carried: bool) -> Sequence[int]:
        return STAGES

    def adapt(self, state: ExactCountState, stage: int, draws: Floats) -> ExactCountState:
        rate, recent = _RATES[stage], draws[:, draws.shape[1] // (2 if stage < 3 else 8) :]
        flat = recent.reshape(-1, self.width)
        hypers, chosen = flat[:, self.size :], flat[:: math.ceil(len(flat) / _MOST_AVERAGED)]
        centres, spreads = hypers.mean(axis=0), hypers.std(axis=0) + 1e-12
        etas = (eta_at(self.problem, position) for position in chosen)
        sites = fit_sites(self.problem, etas, math.exp(centres[-1]))
        if rate == 0 and spreads[-1] < _WIDE_KAPPA:
            sites = sites._replace(share=0.0)
        steps = np.tile(np.exp(np.log(state.steps).mean(axis=0)), (len(state.steps), 1))
        tuned: dict[str, Any] = {"centres": centres, "spreads": spreads, "rate": rate}
        return replace(state, positions=state.positions.copy(), steps=steps, sites=sites, **tuned)

    def prepare(self, state: ExactCountState) -> float:
        self._surrogate, problem = state.sites.surrogate(self.problem), self.problem
        rows, dense, effects = len(problem.counts), self._n_gamma, self.size - self._n_gamma
        one_pass = rows * (2e-8 + 1e-9 * problem.values.shape[1]) + 1e-9 * dense * self.size
        factor = 1e-10 * dense**2 * (dense + 3 * effects) + 5e-8 * effects
        flight = one_pass * (1 + min(1.6 / state.steps[0, -1], MOST_STEPS) * (state.rate == 0))
        seconds = len(self._names) * (one_pass + factor) + 1e-6
        return seconds + (3e-4 + 5e-6 * rows if self._gibbs else 2 * flight)

    def run(self, state: ExactCountState, chain: int, rng: Generator, out: Floats) -> None:
        problem, surrogate, position = self.problem, self._surrogate, state.positions[chain]
        marginals = state.centres, state.spreads
        tuning = Tuning(state.steps[chain], *marginals, float(state.rate), not self._gibbs)
        work = Work.of(problem, surrogate)
        for part in out[:, None] if self._gibbs else [out]:
            if self._gibbs:
                eta = eta_at(problem, position)
                drawn = PolyaGamma().draw_sites(rng, problem.counts, eta, position[-1])
                given = Sites(np.array(drawn), 1.0).surrogate(problem)
                place(problem, given, position, rng.standard_normal(self.size))
            advance(rng, problem, surrogate, tuning, work, position, part)

    def refresh(
        self, state: ExactCountState, rngs: Sequence[Generator]
    ) -> tuple[ExactCountState, Floats, None]:
        """Only the first chain moves. The others go on from earlier draws of it."""
        state = replace(state, positions=state.positions.copy(), steps=state.steps.copy(), rate=0.3)
        draws = np.empty((_REFRESH_SWEEPS, self.width))
        self.prepare(state)
        self.run(state, 0, rngs[0], draws)
        chains = np.linspace(len(draws) - 1, len(draws) // 2, len(rngs)).astype(int)
        state.positions[:], state.steps[:] = draws[chains], state.steps[0]
        return self.adapt(state, 0, draws[None, ::2]), draws, None
