"""The sampler for Student-t errors: leaps where the posterior is near normal, or else Gibbs."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from onlinebayes.engines.sur.inputs import SURChain
from onlinebayes.engines.sur.leaps import Leaps, plan_leaps, run_leaps
from onlinebayes.engines.sur.samplers import Records, RowSampler, SURState
from onlinebayes.engines.sur.student import run_student
from onlinebayes.numerics.arrays import Floats

_FIRST_LOG_NUS = (1, 3.5)  # from heavy tails to nearly normal ones
_LEAPING_WARM_UP = 20  # draws: the first leap that is taken forgets the start


def first_nu(rng: Generator, nu: float | None) -> Floats:
    """A new chain's `scalars`."""
    return np.array([nu or np.exp(rng.uniform(*_FIRST_LOG_NUS))])


class StudentSampler(RowSampler):
    """The extra is ν. It starts at `nu` if that is given, and the prior says if it stays there.

    A stream's forecasts use Gibbs sweeps alone, which need no mode.
    """

    warm_up_sweeps = (200, 100)

    def __init__(self, *arguments: Any, nu: float | None) -> None:
        super().__init__(*arguments)
        self.nu = nu

    @property
    def extras(self) -> int:
        return 1

    @functools.cached_property
    def leaps(self) -> Leaps | None:
        return plan_leaps(self.rows, self.terms, self.prior, self.variances, self.nu)

    def warm_up(self, state: SURState, carried: bool) -> Sequence[int]:
        return [_LEAPING_WARM_UP] if self.leaps else super().warm_up(state, carried)

    def prepare(self, state: SURState) -> float:
        if self.leaps is None:
            return self._sweep_seconds()
        products = self.stack.n_dense + self.n_equations * (self.n_equations + 5) / 2
        return self.leaps.per_draw * self.n_rows * products * 1.5e-10

    def run(self, state: SURState, chain: int, rng: Generator, out: Floats) -> Records:
        return self._advance(self._leap if self.leaps else self._sweep, state, chain, rng, out)

    @staticmethod
    def law_parameters(draws: Floats) -> dict[str, Floats]:
        return {"nu": draws[..., -1]}

    def _dispersed(self, rng: Generator, number: int) -> SURChain:
        scalars = first_nu(rng, self.nu)
        return super()._dispersed(rng, number)._replace(scalars=scalars)

    def _sweep(self, rng: Generator, chain: SURChain, out: Floats) -> Records:
        run_student(rng, self.rows, self.terms, self.prior, chain, out)
        return None

    def _leap(self, rng: Generator, chain: SURChain, out: Floats) -> Records:
        assert self.leaps is not None
        run_leaps(rng, self.rows, self.terms, self.prior, self.leaps, chain, out)
        return None
