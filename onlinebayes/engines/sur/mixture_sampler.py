"""The sampler for errors from a mixture, and how its chains start."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from onlinebayes.engines.sur.inputs import SURChain
from onlinebayes.engines.sur.mixture import run_mixture
from onlinebayes.engines.sur.samplers import NormalSampler, Records, RowSampler, SURState
from onlinebayes.numerics.arrays import Floats, Ints

_MANY_CLUSTERS = 12  # more than most posteriors have, so that the chains start on both sides
_FIRST_ROWS = 250  # and at least so many for each coefficient and each level:
_ROWS_A_COEFFICIENT, _ROWS_A_LEVEL = 5, 20
_GROWTH = 4
_GROWING_SWEEPS = (150, 60, 40, 20)  # each on `_GROWTH` times the rows of the last
_MOST_GROWING_ROWS = 50_000  # by then the spare clusters are gone
_MOST_NARROWING = 4  # many clusters start with at most this much less variance than the errors
_FIRST_SCALARS = (1.0, 0.2)  # α and 1/τ: few clusters, whose means lie well apart
JUMPS = 0.25  # split–merge tries in a sweep
_USUAL_CLUSTERS = 5  # for the cost of a sweep
_TUNING_SWEEPS = (3, 15)  # which show how many clusters there are; the first cost the most
_FEWEST_TUNED_ROWS = 2000  # with fewer, the labels are not what takes the time
_MOST_GIBBS_CLUSTERS = 18  # with no more, Metropolis steps save little time and need more draws
_GIBBS_DENSITIES = 3  # then Gibbs steps get about so many densities for each row of a sweep
_LEAST_GIBBS_SHARE = 0.06  # with less, rows in the small clusters of the tails seldom move


class MixtureSampler(RowSampler):
    """The extras are the errors' mean, α, 1/τ and the number of clusters.

    That mean is moved into each draw's intercepts, so that the recorded errors have mean zero.
    """

    warm_up_sweeps = (250, 100)

    @property
    def extras(self) -> int:
        return self.n_equations + 3

    @property
    def _first_rows(self) -> int:
        """How many a new chain starts on."""
        stack = self.stack
        return max(_FIRST_ROWS, _ROWS_A_COEFFICIENT * stack.n_dense, _ROWS_A_LEVEL * stack.n_levels)

    def warm_up(self, state: SURState, carried: bool) -> Sequence[int]:
        (sweeps,) = super().warm_up(state, carried)
        if self.n_rows < _FEWEST_TUNED_ROWS:
            return [sweeps]
        if _GROWTH * self._first_rows < self.n_rows:  # a new chain has swept two samples already
            sweeps = self.warm_up_sweeps[1]
        return [*_TUNING_SWEEPS, sweeps - sum(_TUNING_SWEEPS)]

    def adapt(self, state: SURState, stage: int, draws: Floats) -> SURState:
        clusters = float(draws[..., -1].mean())
        many = self.n_rows >= _FEWEST_TUNED_ROWS and clusters > _MOST_GIBBS_CLUSTERS
        share = max(_GIBBS_DENSITIES / clusters, _LEAST_GIBBS_SHARE) if many else 1.0
        return dataclasses.replace(state, gibbs_share=share)

    def run(self, state: SURState, chain: int, rng: Generator, out: Floats) -> Records:
        sweep = functools.partial(self._sweep, gibbs_share=state.gibbs_share)
        return self._advance(sweep, state, chain, rng, out)

    def prepare(self, state: SURState) -> float:
        return self._sweep_seconds()

    def _sweep_seconds(self) -> float:
        core = self.stack.n_dense + _USUAL_CLUSTERS * self.n_equations
        labels = self.n_rows * 5e-9 * self.n_equations
        return super()._sweep_seconds() + 2 * self._algebra_seconds(core) + labels

    @staticmethod
    def law_parameters(draws: Floats) -> dict[str, Floats]:
        return {"clusters": draws[..., -1], "alpha": draws[..., -3], "tau": 1 / draws[..., -2]}

    def _dispersed(self, rng: Generator, number: int) -> SURChain:
        """Even chains start from one cluster and odd ones from many, on a growing sample of rows.

        Spare clusters that overlap take about as many sweeps to drain as they have rows. So they
        are left to go while the rows are few, and the other rows are then seated in what remains.
        """
        order = rng.permutation(self.n_rows)
        size = self._first_rows
        chain = self.scattered(rng, _MANY_CLUSTERS if number % 2 else 1, order[:size])
        for sweeps in _GROWING_SWEEPS:
            if size >= min(self.n_rows, _MOST_GROWING_ROWS):
                break
            some = order[:size]
            rows = self.rows.take(some)
            sample = chain._replace(labels=chain.labels[some])
            run_mixture(
                rng, rows, self.terms, self.prior, sample, 1.0, 1.0, np.empty((sweeps, self.width))
            )
            chain.labels[some] = sample.labels
            size *= _GROWTH
        return chain

    def _unseated(self, rng: Generator) -> SURChain:
        """A chain with no labels."""
        return NormalSampler._dispersed(self, rng, 0)

    def scattered(self, rng: Generator, clusters: int, seated: Ints) -> SURChain:
        """A chain with some rows seated, each with the nearest of `clusters` random ones."""
        chain = self._unseated(rng)
        labels = np.full(self.n_rows, -1, np.int32)
        points = (chain.factor @ self.rows.responses[:, seated]).T
        centres = points[rng.integers(len(points), size=clusters)]
        labels[seated] = (points @ centres.T - 0.5 * (centres**2).sum(axis=1)).argmax(axis=1)
        factor = np.diag(np.sqrt(self.prior.df * self.variances / min(clusters, _MOST_NARROWING)))
        return chain._replace(factor=factor, scalars=np.array(_FIRST_SCALARS), labels=labels)

    def _sweep(
        self, rng: Generator, chain: SURChain, out: Floats, gibbs_share: float = 1.0
    ) -> Records:
        components = run_mixture(
            rng, self.rows, self.terms, self.prior, chain, JUMPS, gibbs_share, out
        )
        return self._with_mean_errors(out, components)

    def _with_mean_errors(self, out: Floats, components: Floats) -> Records:
        """Move the errors' mean into the intercepts of `out`, and count the components."""
        dense = self.stack.n_dense
        out[:, :dense] += out[:, self.covariance.stop : -3] @ self.stack.constants[:, :dense]
        counts = out[:, -1].astype(np.int64) + 1
        return counts, components[: counts.sum()]
