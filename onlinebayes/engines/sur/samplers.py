"""The sampler for normal errors, as the chain driver wants it, and what the others share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from onlinebayes.engines.sur.components import StackedComponents
from onlinebayes.engines.sur.inputs import StackedRows, StackedTerms, SURChain
from onlinebayes.engines.sur.normal import run_normal
from onlinebayes.engines.sur.stack import Stack
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.records import saved

Move = Callable[[int, Floats], Floats]
Records = tuple[Ints, Floats] | None
Sweep = Callable[[Generator, SURChain, Floats], Records]

_REFRESH_SECONDS = 0.001  # that a stream's forecast may wait for new draws
_REFRESH_SWEEPS = (16, 400)  # the fewest that give a usable mean, and the most that improve it
_MOST_SETTLING = 20  # sweeps dropped before those: a warm chain has only a few new rows to follow
_STALE = 0.1  # a chain that has swept less than this share of the rows starts afresh
_WARM = 0.5  # one that has swept this share needs only the shorter warm-up
_DISPERSION = 3  # of starting points, in standard errors


@saved("sur_state")
@dataclass(frozen=True)
class SURState:
    """The chains, and what is needed to read them once the design has moved on."""

    chains: list[SURChain | None]  # None until it first runs: a stream may never need it
    swept: Ints  # how many of the first rows each chain has seen
    centre: Floats
    places: list[Ints]
    sd_names: list[tuple[int, str]]
    gibbs_share: float  # of a mixture's labels in a sweep, as tuned in the warm-up


class NormalSampler:
    """A draw is θ + centre, the sds, the triangle of the errors' covariance, and then `extras`."""

    warm_up_sweeps = (150, 100)  # from a dispersed start, and after new rows

    def __init__(
        self,
        stack: Stack,
        components: StackedComponents,
        terms: StackedTerms,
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
        new_sds = self.components.near_prior_mode()
        chains = [
            self._carried(chain, state, kept, move, new_sds) if chain and count else None
            for chain, count in zip(state.chains, swept, strict=True)
        ]
        return self._state(chains, swept)

    def _carried(
        self, chain: SURChain, state: SURState, kept: Ints, move: Move, new_sds: Floats
    ) -> SURChain:
        before = chain.coefficients + state.centre
        theta = np.empty(self.stack.size)
        for j, (old, new) in enumerate(zip(state.places, self.stack.places, strict=True)):
            theta[new] = move(j, before[old])
        known = dict(zip(state.sd_names, chain.sds, strict=True))
        sds = np.array([*map(known.get, self.sd_names, new_sds)], float)
        labels = chain.labels
        if len(labels):
            labels = np.concatenate([labels[kept], np.full(self.n_rows - len(kept), -1, np.int32)])
        theta -= self.stack.centre
        return SURChain(theta, sds, chain.factor.copy(), chain.scalars.copy(), labels)

    def warm_up(self, state: SURState, carried: bool) -> Sequence[int]:
        return [self.warm_up_sweeps[bool(state.swept.min() >= _WARM * self.n_rows)]]

    def adapt(self, state: SURState, stage: int, draws: Floats) -> SURState:
        return state

    def prepare(self, state: SURState) -> float:
        self.stack.products  # noqa: B018  (built here, on one thread)
        return self._sweep_seconds()

    def run(self, state: SURState, chain: int, rng: Generator, out: Floats) -> Records:
        return self._advance(self._sweep, state, chain, rng, out)

    def _advance(
        self, sweep: Sweep, state: SURState, chain: int, rng: Generator, out: Floats
    ) -> Records:
        try:
            state.chains[chain] = own = state.chains[chain] or self._dispersed(rng, chain)
            records = sweep(rng, own, out)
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
        fewest, most = _REFRESH_SWEEPS
        sweeps = min(max(int(_REFRESH_SECONDS / self._sweep_seconds()), fewest), most)
        is_warm = state.swept[0] >= _WARM * self.n_rows
        settling = min(sweeps // 4, _MOST_SETTLING) if is_warm else self.warm_up_sweeps[1]
        first, *others = state.chains
        chains = [first and SURChain._make(map(np.array, first)), *others]
        state = self._state(chains, state.swept.copy())
        out = np.empty((sweeps, self.width))
        self._advance(self._sweep, state, 0, rngs[0], np.empty((settling, self.width)))
        return state, out, self._advance(self._sweep, state, 0, rngs[0], out)

    @staticmethod
    def law_parameters(draws: Floats) -> dict[str, Floats]:
        """The draws of the error law's own parameters, by name."""
        return {}

    def _state(self, chains: list[SURChain | None], swept: Ints) -> SURState:
        return SURState(chains, swept, self.stack.centre, self.stack.places, self.sd_names, 1.0)

    def _still_swept(self, swept: Ints, kept: Ints) -> Ints:
        """With no latent variables, a chain's state suits any rows well enough."""
        return np.where(swept > 0, self.n_rows, 0)

    def _dispersed(self, rng: Generator, number: int) -> SURChain:
        """A few standard errors from least squares."""
        stack = self.stack
        theta = np.empty(self.stack.size)
        for places, pilot, variance in zip(stack.places, stack.pilots, self.variances, strict=True):
            reach = _DISPERSION * np.sqrt(variance / self.n_rows)
            theta[places] = pilot.gamma + reach * rng.standard_normal(len(places))
        sds = self.components.near_prior_mode(rng.standard_normal(len(self.sd_names)))
        whitener = np.diag(self.variances**-0.5)
        return SURChain(theta - stack.centre, sds, whitener, np.empty(0), np.empty(0, np.int32))

    def _sweep_seconds(self) -> float:
        return self._algebra_seconds(self.stack.n_dense)

    def _algebra_seconds(self, core: int) -> float:
        """Fitted to timings, as the other costs of a sweep are."""
        levels = self.stack.size - self.stack.n_dense
        blocks = sum((block.stop - block.start) * (50 + core) for _, block in self.stack.blocks)
        blocks += sum(
            2 * (b.stop - b.start) ** 3 for _, b in self.stack.blocks if b.kind == "smooth"
        )
        return 1e-6 + 4e-9 * core**2 + 4e-11 * core**3 + 1e-9 * (blocks + levels * (100 + core**2))

    def _sweep(self, rng: Generator, chain: SURChain, out: Floats) -> Records:
        run_normal(rng, self.stack.products, self.terms, self.prior, chain, out)
        return None


class RowSampler(NormalSampler):
    """For an error law whose sweeps pass over the rows."""

    def __init__(
        self,
        stack: Stack,
        components: StackedComponents,
        terms: StackedTerms,
        prior: Any,
        variances: Floats,
        rows: StackedRows,
    ) -> None:
        super().__init__(stack, components, terms, prior, variances)
        self.rows = rows

    def _sweep_seconds(self) -> float:
        columns = self.stack.n_dense + self.n_equations
        row = 4e-8 + 1e-10 * columns * (columns + 20 + 15 * len(self.stack.grouped))
        return self._algebra_seconds(self.stack.n_dense) + self.n_rows * row

    def _still_swept(self, swept: Ints, kept: Ints) -> Ints:
        return np.searchsorted(kept, swept)
