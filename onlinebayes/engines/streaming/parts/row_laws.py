"""The laws of single rows, for engines whose law has several linear predictors."""

import functools
from abc import abstractmethod
from typing import Any

import numpy as np

from onlinebayes.design.part_layouts import N_PARTS
from onlinebayes.engines.streaming.engine import StreamingEngine
from onlinebayes.engines.streaming.parts.spec import PartSpec
from onlinebayes.engines.streaming.replay import steps, unscreened
from onlinebayes.families.compound.law import CompoundLaw
from onlinebayes.families.compound.taylor import MEAN
from onlinebayes.families.counts.law import CountLaw
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.assessment.compound_laws import independent_law
from onlinebayes.posterior.counts import WIDEST_LAW


class CompoundEngine(StreamingEngine):
    """The forecasts of its row path leave the row's tempered `moments`."""

    spec: PartSpec

    @functools.cached_property
    def moments(self) -> tuple[Floats, Floats]:
        """The means and the covariance of one row's predictors. Hold the lock."""
        return np.zeros(N_PARTS), np.zeros((N_PARTS, N_PARTS))

    @abstractmethod
    def law_at(self, state: Any, rows: Floats, reverting: bool = True) -> CompoundLaw:
        """Of any coded rows."""

    def predictive(self, batch: Any, reverting: bool) -> CountLaw:
        with self.lock:
            if self.state is None:
                return super().predictive(batch, reverting)
            if (path := self._path_holding(batch)) is None:
                return self.law_at(self.state, self.encoder.read_features(batch), reverting)
            (path.forecast if reverting else path.steady)()
            means, covs = (each[None].copy() for each in self.moments)
            return independent_law(self.spec.compound.form, means, covs, self.stream)

    def replay(self, rows: Floats) -> CompoundLaw:
        fresh = unscreened(self)
        offsets = self.approximation().basis.layout.offset(rows)
        means = np.zeros((len(rows), N_PARTS)) + self.spec.compound.constants
        means[:, MEAN] = offsets
        covs = np.zeros((len(rows), N_PARTS, N_PARTS))
        covs[:, MEAN, MEAN] = WIDEST_LAW
        for i, path in steps(fresh, rows, offsets):
            if path is not None:
                path.forecast()
                means[i], covs[i] = fresh.moments
            else:
                (means[i],), (covs[i],) = fresh.law_at(fresh.state, rows[i : i + 1]).predictors
        return independent_law(self.spec.compound.form, means, covs)
