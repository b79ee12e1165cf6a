"""The engine of a count model with `drift()` terms and a compound law."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from onlinebayes.engines.streaming.drift import compound_running
from onlinebayes.engines.streaming.drift.compound_joint import JointFit
from onlinebayes.engines.streaming.drift.compound_sampling import sampled
from onlinebayes.engines.streaming.drift.engine import DriftApproximation, DriftEngine
from onlinebayes.engines.streaming.drift.stream import DriftStream
from onlinebayes.engines.streaming.engine import RowCalls
from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.parts import cautions
from onlinebayes.engines.streaming.parts.approximation import JoinedParts, part_alone
from onlinebayes.engines.streaming.parts.priors import check_part_names
from onlinebayes.engines.streaming.parts.row_laws import CompoundEngine
from onlinebayes.engines.streaming.parts.sampling.sampled import Sampled
from onlinebayes.engines.streaming.parts.spec import PartSpec
from onlinebayes.engines.streaming.parts.widening import shares_of, widen_parts
from onlinebayes.engines.streaming.solver import Solution
from onlinebayes.engines.variances.groups import GroupPrior
from onlinebayes.engines.variances.noise import Noise
from onlinebayes.families.compound.law import CompoundLaw
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import bound
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior.compound_counts import CompoundCounts
from onlinebayes.posterior.forecaster import Forecaster
from onlinebayes.posterior.panels import Paths
from onlinebayes.posterior.part_predictors import PartsAtRows
from onlinebayes.posterior.predictor import Part


class CompoundDriftEngine(CompoundEngine, DriftEngine):
    """The filter moves the log mean. The other predictors are learned at each refit."""

    spec: PartSpec

    def _check_prior(self, found: Any) -> None:
        of_drifts = [each.name for each in found.mean.fit.scales.drifts]
        check_part_names(self.spec.compound, self.prior, found.bases, of_drifts)

    def _bind(self, state: DriftStream, row: Floats) -> RowCalls:
        learn, arguments = state.for_lone_rows(self.spec).learning(self.spec)
        parts = arguments[1]
        shared = state.arguments(self.spec)
        steady = state.arguments(self.spec, reverting=False)
        record = state.buffer.progress.record
        return RowCalls(
            bound(learn, *arguments, row),
            bound(compound_running.forecast_row, parts, *shared, record, row, *self.moments),
            bound(compound_running.forecast_row, parts, *steady, record, row, *self.moments),
        )

    def _converge(self, state: DriftStream) -> Any:
        return CompoundDriftApproximation(self.spec, state)

    def _other_parts(self, found: Any) -> dict[str, Part]:
        return found.other_parts()

    def _response(self, state: DriftStream) -> Any:
        return CompoundCounts(self.spec.compound, state.buffer.progress.top)

    def forecaster(self) -> Forecaster:
        others = self.require_rows().estimate.others.predictors()
        return replace(super().forecaster(), other_parts=others)

    def _points(self, state: DriftStream, rows: Floats) -> Floats:
        return self._response(state).points(*self._at(state, rows))

    def law_at(self, state: DriftStream, rows: Floats, reverting: bool = True) -> CompoundLaw:
        return self._response(state).law(*self._at(state, rows, reverting), self.stream)

    def _at(
        self, state: DriftStream, rows: Floats, reverting: bool = True
    ) -> tuple[PartsAtRows, Floats]:
        """The predictors at the rows, and the mean's offsets."""
        assert state.estimate.others is not None
        predictors = [self._predictor(state), *state.estimate.others.predictors()]
        return self._response(state).joined(predictors, rows, reverting), state.layout.offset(rows)


class CompoundDriftApproximation(JoinedParts):
    def __init__(self, spec: PartSpec, state: DriftStream) -> None:
        self.mean = mean = DriftApproximation(spec, state)
        others = mean.fit.others
        assert others is not None and mean.fit.estimate.others is not None
        estimate = mean.fit.estimate.others
        parts: list[Any] = [mean]
        for j, predictor in enumerate(estimate.predictors()):
            hyper = replace(Hyperparameters.start(spec.family), log_sds=estimate.sds[j].log_sds)
            moments = others.gamma[others.spans[j]], others.root[others.spans[j]]
            own = Solution(predictor.gaussian, hyper, *moments, others.blocks[j], np.eye(0), True)
            basis = others.bases[j]
            priors = others.priors[j], GroupPrior.build(spec, basis)
            parts.append(part_alone(basis, *priors, own, mean.converged, mean.top))
        self._fit = fit = JointFit.of(mean.fit)
        noise = Noise(fit.beside(mean.coefficients().static), fit.transform)
        self._joint = widen_parts(noise, parts[1:], fit.gammas[1:], fit.layouts.effects[1:])
        response = CompoundCounts(spec.compound, mean.top, self._joint.gaussian)
        super().__init__(
            spec.family, parts, response, shares_of(self._joint, fit.layouts, fit.gammas)
        )

    @functools.cached_property
    def sampled(self) -> Sampled | None:
        with one_blas_thread():
            return sampled(self._fit, self.mean.present, self._joint)

    def paths(self) -> dict[str, Paths]:
        return self.mean.paths()

    def cautions(self) -> Iterator[str]:
        yield from super().cautions()
        estimate: Any = self.mean.fit.estimate.others
        rows = self.mean.present.rows
        spec: Any = self.mean.solver.spec
        joint = estimate.gaussian
        weights = spec.frequencies(rows)
        yield from cautions.weak_parts(spec, self.basis, estimate.layouts, joint, rows, weights)
