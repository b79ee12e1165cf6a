"""The exact count model's sampler for formulas with tiers: collapsed Gibbs, and a slice for κ."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from onlinebayes.design.basis import Basis
from onlinebayes.design.priors import Law
from onlinebayes.design.sampled_names import plain_prior
from onlinebayes.engines.chains.tiered import CollapsedRows
from onlinebayes.engines.exact.fitting import Sites, fit_sites
from onlinebayes.engines.exact.sampler import ExactCountSampler, ExactCountState
from onlinebayes.engines.exact.target import Target, build
from onlinebayes.engines.streaming import priors
from onlinebayes.families.family import Family
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.collapsed import sums
from onlinebayes.numerics.collapsed.sweep import Point, Surrogate
from onlinebayes.numerics.components import log_law
from onlinebayes.numerics.jit import kernel
from onlinebayes.numerics.methods import compiled_for_tuple
from onlinebayes.numerics.variance_moves import SLICE_WIDTH

_COUNT, _LOG_COUNT, _REFERENCE = range(3)
_TOGETHER = 16  # effects of a cell: the log-likelihood is smooth, so many are near to Gaussian
_FITTING_STEPS = 8  # of Newton's method, each made by one sweep on the sites alone
_LONGEST_STEP = 2.0  # in a row's log mean: a site says little of what lies further off
_SLICE_SDS = 8.0  # of the log dispersion
_NARROWEST = 1e-12  # a slice that shrinks this far has met rounding error


class CountRows(NamedTuple):
    """A `RowLikelihood`. A row's shift is its log mean less a reference near the count."""

    family: Family
    data: Floats
    dispersion: float
    together: int = _TOGETHER

    @compiled_for_tuple
    def log_density(self, data: Floats, i: int, shift: float) -> float:
        eta = data[_REFERENCE, i] + shift
        return self.family.log_ratio(data[_COUNT, i], data[_LOG_COUNT, i], eta, self.dispersion)


class TieredCountSampler(ExactCountSampler):
    """Its sites are fitted and adapted as the dense sampler's are. It has no steps to tune."""

    def __init__(
        self, family: Family, basis: Basis, rows: Floats, prior: Mapping[str, Law], names: list[str]
    ) -> None:
        self._rows = CollapsedRows([basis], rows)
        target: Target = build(family, basis, rows, prior)
        super().__init__(family, target, names)
        self.size = self._n_gamma = self._rows.size
        self.width = self.size + len(names)
        centre = priors.centre(basis, target.counts.sum(), target.offsets.sum())
        precisions, linear = plain_prior(basis, priors.WIDTH, centre)
        fixed = target.fixed_precision, target.fixed_linear
        restrictions = self._rows.restrictions(0, prior, priors.WIDTH, centre)
        self._sweeps = self._rows.gibbs(
            precisions, linear, [fixed], target.components, restrictions
        )
        self._references = self._family.initial_eta(target.counts)
        self._data = np.column_stack([target.counts, target.log_counts, self._references])

    def start(self, rngs: Sequence[Generator]) -> ExactCountState:
        """Each chain climbs to the posterior by itself, so that R-hat can tell if they meet."""
        positions = np.tile(self._first_guess(), (len(rngs), 1))
        for position, rng in zip(positions, rngs, strict=True):
            self._climb(rng, position)
        sites = self._fit_sites(positions, positions[:, -1].mean(), True)
        return self._before_warm_up(positions, self._first_steps(len(rngs)), sites)

    def _climb(self, rng: Generator, position: Floats) -> None:
        counts = self.target.counts
        point = self._point(position)
        eta = self._references
        for _ in range(_FITTING_STEPS):
            sites = fit_sites(self._family, counts, [eta], math.exp(position[-1]))
            self._sweeps.sweep(rng, self._surrogate_of(sites, None), point)
            eta = eta + (self._references + point.shifts[:, 0] - eta).clip(
                -_LONGEST_STEP, _LONGEST_STEP
            )
            if (guess := self._family.guess(counts, eta)) is not None:
                position[-1] = guess
                self._confine(position)
        self._rows.centre(position[None], -1)

    def _point(self, position: Floats) -> Point:
        """Of views of the position, which it centres."""
        self._rows.centre(position[None])
        shifts = self._rows.fitted(position) + (self.target.offsets - self._references)[:, None]
        return Point(position[: self.size], position[self.size :], shifts)

    def _surrogate_of(self, sites: Sites, parameters: Floats | None) -> Surrogate:
        curvatures, slopes = sites.rows
        shifted = sums.Sites.of_one_output(slopes - curvatures * self._references, curvatures)
        return self._sweeps.surrogate(shifted, parameters)

    def _fit_sites(self, draws: Floats, log_dispersion: float, holds_dispersion: bool) -> Any:
        etas = (self._references + self._point(each.copy()).shifts[:, 0] for each in draws)
        return fit_sites(self._family, self.target.counts, etas, math.exp(log_dispersion))

    def prepare(self, state: ExactCountState) -> float:
        is_tuned = state.rate == 0
        self._tuned = self._surrogate_of(state.sites, state.centres if is_tuned else None)
        self._width = min(_SLICE_SDS * state.spreads[-1], SLICE_WIDTH) if is_tuned else SLICE_WIDTH
        return self._sweeps.seconds(2 * self._ROW_SECONDS)

    def run(self, state: ExactCountState, chain: int, rng: Generator, out: Floats) -> None:
        target = self.target
        position = state.positions[chain].copy()
        point = self._point(position)
        likelihood = CountRows(self._family, self._data, math.exp(position[-1]))
        workspace = self._sweeps.workspace(likelihood)
        law = target.components.laws[-1]
        fixed = self._family, self._data, point.shifts, target.tally, target.atoms, law
        for record in out:
            self._sweeps.sweep(rng, self._tuned, point, likelihood, workspace)
            if len(target.atoms) != 1:
                position[-1] = _move_dispersion(rng, *fixed, position[-1], self._width)
                likelihood = likelihood._replace(dispersion=math.exp(position[-1]))
            record[:] = position
        self._rows.centre(out, -1)
        state.positions[chain] = out[-1]


@kernel
def _move_dispersion(
    rng: np.random.Generator,
    family: Family,
    data: Floats,
    shifts: Floats,
    tally: Floats,
    atoms: Floats,
    law: Floats,
    old: float,
    width: float,
) -> float:
    """A slice step in its logarithm; or in a number whose whole part counts the `atoms`."""
    start = old
    if len(atoms):
        width = float(len(atoms))
        start = np.abs(atoms - old).argmin() + rng.random()
    lower = -width * rng.random()
    upper = lower + width
    level = math.nan
    step = 0.0
    while upper - lower > _NARROWEST:
        new = start + step
        height = -math.inf
        if not len(atoms) or 0 <= new < len(atoms):
            new = atoms[int(new)] if len(atoms) else new
            height = log_law(law, new)
        if height > -math.inf:
            dispersion = math.exp(new)
            height += family.log_saturated(tally, dispersion)
            for i in range(len(data)):
                eta = data[i, _REFERENCE] + shifts[i, 0]
                height += family.log_ratio(data[i, _COUNT], data[i, _LOG_COUNT], eta, dispersion)
        if math.isnan(level):  # the first turn only measures the present value
            level = height - rng.standard_exponential()
        elif height > level:
            return new
        else:
            lower, upper = (step, upper) if step < 0.0 else (lower, step)
        step = lower + (upper - lower) * rng.random()
    return old
