"""One row's predictive law, in the form of `river.proba`. The model's own law is `.law`."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from river.proba import base

from onlinebayes.errors import OptionError
from onlinebayes.families.counts.law import CountLaw
from onlinebayes.families.joint.law import JointPredictive
from onlinebayes.numerics.arrays import Floats

_DRAWS = 10_000  # for a joint cdf, whose standard error is then 0.005 at most
_MODE_DRAWS = 200  # each costs a density under the whole posterior


class _Forecast(base.Distribution):
    law: Any
    _n_rows: int

    def __str__(self) -> str:
        return repr(self)

    @property
    def n_samples(self) -> float:
        """The rows that the model had learned."""
        return self._n_rows

    def update(self, x: Any) -> NoReturn:
        raise OptionError("A forecast does not change. Call the regressor's learn_one instead.")

    revert = update


class CountDistribution(_Forecast, base.DiscreteDistribution):
    """Calling it gives a count's probability. `mu` and `sigma` are the mean and the sd."""

    def __init__(self, law: CountLaw, n_samples: int) -> None:
        self.law = law
        self._n_rows = n_samples

    def __repr__(self) -> str:
        return f"Count(μ={self.mu:.3f}, σ={self.sigma:.3f})"

    def __call__(self, x: float) -> float:
        return self.law.pmf(x).item()

    def cdf(self, x: float) -> float:
        return self.law.cdf(x).item()

    def interval(self, confidence: float) -> tuple[float, float]:
        """Bounds with equal tails. Counts are whole, so they hold at least this probability."""
        lower, upper = self.law.interval(confidence)
        return lower.item(), upper.item()

    def sample(self) -> int:
        return self.law.rvs().item()

    @property
    def mu(self) -> float:
        return self.law.mean().item()

    @property
    def sigma(self) -> float:
        return self.law.std().item()

    @property
    def mode(self) -> int:
        low, high = 0, int(self.law.median().item()) + 1  # the law leans to the right
        while low < high:
            middle = (low + high) // 2
            here, after = self.law.logpmf([middle, middle + 1])
            low, high = (middle + 1, high) if after > here else (low, middle)
        return low


class JointDistribution(_Forecast, base.MultivariateContinuousDistribution):
    """Calling it on a dict gives the joint density. `mu` and `sigma` are dicts by target."""

    def __init__(self, law: JointPredictive, targets: Sequence[Hashable], n_samples: int) -> None:
        self.law = law
        self.targets = targets
        self._n_rows = n_samples

    def __repr__(self) -> str:
        return f"Joint(μ={self.mu}, σ={self.sigma})"

    def __call__(self, x: Mapping[Any, float]) -> float:
        return self.law.pdf([[x[target] for target in self.targets]]).item()

    def cdf(self, x: Mapping[Any, float]) -> float:
        """The probability that no target exceeds its value, from 10,000 draws."""
        bounds = [x.get(target, math.inf) for target in self.targets]
        return (self.law.rvs(_DRAWS, random_state=0) <= bounds).all(axis=-1).mean().item()

    def interval(self, confidence: float) -> dict[Any, tuple[float, float]]:
        """Each target's own central interval."""
        lower, upper = map(self._by_target, self.law.interval(confidence))
        return {target: (lower[target], upper[target]) for target in self.targets}

    def sample(self) -> dict[Any, float]:
        return self._by_target(self.law.rvs())

    @property
    def mu(self) -> dict[Any, float]:
        return self._by_target(self.law.mean())

    @property
    def sigma(self) -> dict[Any, float]:
        return self._by_target(self.law.std())

    @property
    def mode(self) -> dict[Any, float]:
        """Approximate: whichever is densest of the mean and 200 draws."""
        draws = self.law.rvs(_MODE_DRAWS, random_state=0)
        points = np.concatenate([self.law.mean()[None], draws])
        return self._by_target(points[self.law.logpdf(points).argmax()])

    def _by_target(self, values: Floats) -> dict[Any, float]:
        return dict(zip(self.targets, values.ravel().tolist(), strict=True))
