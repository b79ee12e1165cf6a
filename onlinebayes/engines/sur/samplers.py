"""The three samplers, as the chain driver wants them."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from onlinebayes.engines.sur.components import StackedComponents
from onlinebayes.engines.sur.mixture import run_mixture
from onlinebayes.engines.sur.normal import run_normal
from onlinebayes.engines.sur.problem import Rows, SURChain, Terms
from onlinebayes.engines.sur.stack import Stack
from onlinebayes.engines.sur.student import run_student
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.records import saved

Move = Callable[[int, Floats], Floats]
Records = tuple[Ints, Floats] | None

_REFRESH_SECONDS = 0.001
_REFRESH_SWEEPS = (16, 400)
_STALE = 0.1  # a chain that has swept less than this share of the rows starts afresh
_MANY_CLUSTERS = 12
_FIRST_ROWS = 250
_GROWING_SWEEPS = (150, 60, 40, 20)  # each on four times the rows of the last
_MOST_GROWING_ROWS = 50_000
_JUMPS = 0.25  # split–merge tries in a sweep


@saved("sur_state")
@dataclass(frozen=True)
class SURState:
    """The chains, and what is needed to read them once the design has moved on."""

    chains: list[SURChain | None]  # None until it first runs: a stream may never need it
    swept: Ints  # how many of the first rows each chain has seen
    centre: Floats
    places: list[Ints]
    sd_names: list[tuple[int, str]]


class NormalSampler:
    """A draw is θ + centre, the sds, the triangle of the errors' covariance, and then `extras`."""

    warm_up_sweeps = (150, 100)  # from a dispersed start, and after new rows

    def __init__(
        self,
        stack: Stack,
        components: StackedComponents,
        terms: Terms,
        prior: Any,
        variances: Floats,
    ) -> None:
        self.stack = stack
        self.components = components
        self.terms = terms
        self.prior = prior
        self.variances = variances
        self.n_equations = len(stack.bases)
        self.n_rows = round(stack.count)
        self.sd_names = components.names
        first = stack.size + len(self.sd_names)
        self.covariance = slice(first, first + self.n_equations * (self.n_equations + 1) // 2)

    @property
    def extras(self) -> int:
        return 0

    @property
    def width(self) -> int:
        return self.covariance.stop + self.extras

    def start(self, rngs: Sequence[Generator]) -> SURState:
        return self._state([None] * len(rngs), np.zeros(len(rngs), np.int64))

    def carry(
        self,
        state: SURState,
        kept: Ints,
        move: Move,
        rngs: Sequence[Generator],
    ) -> SURState:
        swept = self._still_swept(state.swept, kept)
        swept[swept < _STALE * self.n_rows] = 0
        chains = [
            self._carried(chain, state, kept, move) if chain and count else None
            for chain, count in zip(state.chains, swept, strict=True)
        ]
        return self._state(chains, swept)

    def _carried(self, chain: SURChain, state: SURState, kept: Ints, move: Move) -> SURChain:
        before, theta = chain.coefficients + state.centre, np.empty(self.stack.size)
        for j, (old, new) in enumerate(zip(state.places, self.stack.places, strict=True)):
            theta[new] = move(j, before[old])
        known = dict(zip(state.sd_names, chain.sds, strict=True))
        sds = np.array([*map(known.get, self.sd_names, self.components.near_prior_mode())], float)
        labels = chain.labels
        if len(labels):
            labels = np.concatenate([labels[kept], np.full(self.n_rows - len(kept), -1, np.int32)])
        theta -= self.stack.centre
        return SURChain(theta, sds, chain.factor.copy(), chain.scalars.copy(), labels)

    def warm_up(self, state: SURState, carried: bool) -> Sequence[int]:
        return [self.warm_up_sweeps[bool(state.swept.min() >= 0.5 * self.n_rows)]]

    def adapt(self, state: SURState, stage: int, draws: Floats) -> SURState:
        return state

    def prepare(self, state: SURState) -> float:
        self.stack.products  # noqa: B018  (built here, on one thread)
        return self._algebra_seconds(self.stack.n_dense)

    def run(self, state: SURState, chain: int, rng: Generator, out: Floats) -> Records:
        try:
            state.chains[chain] = own = state.chains[chain] or self._dispersed(rng, chain)
            records = self._sweep(rng, own, out)
        except FloatingPointError:
            raise DataError(
                "The equations are singular to rounding error. Look for wild values, and for a "
                "response that the regressors or the other responses determine exactly."
            ) from None
        state.swept[chain] = self.n_rows
        out[:, : self.stack.size] += self.stack.centre
        return records

    def refresh(
        self, state: SURState, rngs: Sequence[Generator]
    ) -> tuple[SURState, Floats, Records]:
        sweeps = int(np.clip(_REFRESH_SECONDS / self.prepare(state), *_REFRESH_SWEEPS))
        settling = sweeps // 4 if state.swept[0] >= 0.5 * self.n_rows else self.warm_up_sweeps[1]
        chains = [copy.deepcopy(state.chains[0]), *state.chains[1:]]
        state, out = self._state(chains, state.swept.copy()), np.empty((sweeps, self.width))
        self.run(state, 0, rngs[0], np.empty((settling, self.width)))
        return state, out, self.run(state, 0, rngs[0], out)

    @staticmethod
    def law_parameters(draws: Floats) -> dict[str, Floats]:
        """The draws of the error law's own parameters, by name."""
        return {}

    def _state(self, chains: list[SURChain | None], swept: Ints) -> SURState:
        return SURState(chains, swept, self.stack.centre, self.stack.places, self.sd_names)

    def _still_swept(self, swept: Ints, kept: Ints) -> Ints:
        """With no latent variables, a chain's state suits any rows well enough."""
        return np.where(swept > 0, self.n_rows, 0)

    def _dispersed(self, rng: Generator, number: int) -> SURChain:
        """A few standard errors from least squares."""
        stack, theta = self.stack, np.empty(self.stack.size)
        for places, pilot, variance in zip(stack.places, stack.pilots, self.variances, strict=True):
            reach = 3 * np.sqrt(variance / self.n_rows)
            theta[places] = pilot.gamma + reach * rng.standard_normal(len(places))
        sds = self.components.near_prior_mode(rng.standard_normal(len(self.sd_names)))
        whitener = np.diag(self.variances**-0.5)
        return SURChain(theta - stack.centre, sds, whitener, np.empty(0), np.empty(0, np.int32))

    def _algebra_seconds(self, core: int) -> float:
        levels = self.stack.size - self.stack.n_dense
        blocks = sum((block.stop - block.start) * (50 + core) for _, block in self.stack.blocks)
        return 1e-6 + 4e-9 * core**2 + 4e-11 * core**3 + 1e-9 * (blocks + levels * (100 + core**2))

    def _sweep(self, rng: Generator, chain: SURChain, out: Floats) -> Records:
        run_normal(rng, self.stack.products, self.terms, self.prior, chain, out)
        return None


class StudentSampler(NormalSampler):
    """The extra is ν. It starts at `nu` if that is given, and the prior says if it stays there."""

    warm_up_sweeps = (200, 100)

    def __init__(
        self,
        stack: Stack,
        components: StackedComponents,
        terms: Terms,
        prior: Any,
        variances: Floats,
        rows: Rows,
        nu: float | None = None,
    ) -> None:
        super().__init__(stack, components, terms, prior, variances)
        self.rows, self.nu = rows, nu

    @property
    def extras(self) -> int:
        return 1

    def prepare(self, state: SURState) -> float:
        return self._algebra_seconds(self.stack.n_dense) + self._pass_seconds()

    @staticmethod
    def law_parameters(draws: Floats) -> dict[str, Floats]:
        return {"nu": draws[..., -1]}

    def _pass_seconds(self) -> float:
        columns = self.stack.n_dense + self.n_equations
        return self.n_rows * (
            4e-8 + 1e-10 * columns * (columns + 20 + 15 * len(self.stack.grouped))
        )

    def _still_swept(self, swept: Ints, kept: Ints) -> Ints:
        return np.searchsorted(kept, swept)

    def _dispersed(self, rng: Generator, number: int) -> SURChain:
        nu = self.nu or np.exp(rng.uniform(1, 3.5))
        return super()._dispersed(rng, number)._replace(scalars=np.array([nu]))

    def _sweep(self, rng: Generator, chain: SURChain, out: Floats) -> Records:
        run_student(rng, self.rows, self.terms, self.prior, chain, out)
        return None


class MixtureSampler(StudentSampler):
    """The extras are the errors' mean, α, 1/τ and the number of clusters.

    That mean is moved into each draw's intercepts, so that the recorded errors have mean zero.
    """

    warm_up_sweeps = (250, 100)

    @property
    def extras(self) -> int:
        return self.n_equations + 3

    def prepare(self, state: SURState) -> float:
        return 2 * self._algebra_seconds(self.stack.n_dense + 5 * self.n_equations) + (
            self._pass_seconds() + self.n_rows * 5e-9 * self.n_equations
        )

    @staticmethod
    def law_parameters(draws: Floats) -> dict[str, Floats]:
        return {"clusters": draws[..., -1], "alpha": draws[..., -3], "tau": 1 / draws[..., -2]}

    def _dispersed(self, rng: Generator, number: int) -> SURChain:
        """Even chains start from one cluster and odd ones from many, on a growing sample of rows.

        Spare clusters that overlap take about as many sweeps to drain as they have rows. So they
        are left to go while the rows are few, and the other rows are then seated in what remains.
        """
        order = rng.permutation(self.n_rows)
        size = max(_FIRST_ROWS, 5 * self.stack.n_dense, 20 * self.stack.n_levels)
        chain = self.scattered(rng, _MANY_CLUSTERS if number % 2 else 1, order[:size])
        for sweeps in _GROWING_SWEEPS:
            if size >= min(self.n_rows, _MOST_GROWING_ROWS):
                break
            some = order[:size]
            rows = self.rows.take(some)
            sample = chain._replace(labels=chain.labels[some])
            run_mixture(
                rng, rows, self.terms, self.prior, sample, 1.0, np.empty((sweeps, self.width))
            )
            chain.labels[some], size = sample.labels, 4 * size
        return chain

    def scattered(self, rng: Generator, clusters: int, seated: Ints) -> SURChain:
        """A chain with some rows seated, each with the nearest of `clusters` random ones."""
        chain, labels = NormalSampler._dispersed(self, rng, 0), np.full(self.n_rows, -1, np.int32)
        points = (chain.factor @ self.rows.responses[:, seated]).T
        centres = points[rng.integers(len(points), size=clusters)]
        labels[seated] = (points @ centres.T - 0.5 * (centres**2).sum(axis=1)).argmax(axis=1)
        factor = np.diag(np.sqrt(self.prior.df * self.variances / min(clusters, 4)))
        return chain._replace(factor=factor, scalars=np.array([1.0, 0.2]), labels=labels)

    def _sweep(self, rng: Generator, chain: SURChain, out: Floats) -> Records:
        components = run_mixture(rng, self.rows, self.terms, self.prior, chain, _JUMPS, out)
        dense = self.stack.n_dense
        out[:, :dense] += out[:, self.covariance.stop : -3] @ self.stack.constants[:, :dense]
        counts = out[:, -1].astype(np.int64) + 1
        return counts, components[: counts.sum()]
