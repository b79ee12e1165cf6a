"""Passes over the live rows, which follow what the frozen ones left behind."""

import copy
import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.engines.streaming.drift import closures, runs, stacks, sweep
from onlinebayes.engines.streaming.drift.groups import FilteredGroups
from onlinebayes.engines.streaming.drift.other_parts import OtherRows, dense_design
from onlinebayes.engines.streaming.drift.scale_evidence import NO_COEFFICIENTS
from onlinebayes.engines.streaming.drift.scales import dispersion_of
from onlinebayes.engines.streaming.drift.sums import DriftSums
from onlinebayes.engines.streaming.spec import LEAST_WEIGHT, Spec
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.levels import Levels
from onlinebayes.posterior.tiers import Numbers

_LEAST_NET_CURVATURE = 0.5  # the share that rows which curve upward must leave of the others'

WIDEST = 2.0
"""Of a row's variance from theta, as far as it moves the row's site."""


class Filtered(NamedTuple):
    """A sweep with all of theta's columns, about `mean`. `levels` stand after the last row, and are
    given theta less that mean."""

    logs: Floats
    mean: Floats
    levels: Levels
    innovations: Floats
    found: Floats
    responses: Floats
    run_sites: Floats
    cavities: Floats

    def given_theta(self) -> Levels:
        return self.levels.about(-self.mean)


class Window:
    """Live rows in time order, after `levels` and `sums`. Forgetting counts back from `now`.

    They come in `runs`, whose rows have the same groups in the `shared` slots. If any stands for
    several, they also come in `stacks`. Their weights are divided by the `design_effect`.
    """

    def __init__(
        self,
        spec: Spec,
        layout: Layout,
        levels: Levels,
        sums: DriftSums,
        rows: Floats,
        times: Floats,
        now: float,
        shared: Numbers,
        design_effect: float,
    ) -> None:
        self.spec = spec
        self.layout = layout
        self.levels = levels
        self.rows = rows
        self.now = now
        self.shared = shared
        self.design_effect = design_effect
        self.runs = runs.run_bounds(spec.encoder, shared, rows)
        self.shocks = closures.shock_variances(spec, rows, shared, self.runs)
        self.are_shared = runs.are_shared(spec.encoder, shared)
        self.shared_first = np.argsort(~self.are_shared, kind="stable")
        self.stacks = stacks.stack_bounds(spec, rows) if stacks.has_stacks(spec, rows) else None
        frequencies = spec.frequencies(rows) / design_effect
        self.given = np.array([spec.response(rows), frequencies, times])
        self.shares = self.shares_at(times)
        self.design = dense_design(layout, rows)
        self.offsets = layout.offset(rows)
        weights = np.maximum(frequencies * self.shares, LEAST_WEIGHT)
        self.others = OtherRows(spec, sums.others, rows, weights) if sums.others else None
        self.sums = replace(
            sums,
            gram=sums.gram + self._gram(weights),
            totals=sums.totals + np.array([weights @ self.given[sweep.Y], weights @ self.offsets]),
            others=self.others.sums if self.others else None,
        )
        self._modes = np.full(len(rows), np.nan)

    def shares_at(self, times: Floats) -> Floats:
        """What forgetting has left of a row's weight."""
        if self.spec.half_life is None:
            return np.ones(len(times))
        return np.exp2((times - self.now) / self.spec.half_life)

    def _gram(self, weights: Floats) -> Floats:
        if not self.layout.is_dense:
            return self.layout.gram(self.rows, weights)
        scaled = self.design * np.sqrt(weights)[:, None]
        return scaled.T @ scaled

    def under(self, groups: FilteredGroups, parameters: Floats) -> "Window":
        """As if the frozen rows' group effects had had the prior with these parameters."""
        if groups.are_in_force(parameters, self.levels):
            return self
        window = copy.copy(self)
        window.levels, precision, linear = groups.exchanged(parameters, self.levels)
        window.sums = self.sums.plus(precision, linear)
        return window

    def filter(
        self,
        table: Floats,
        logs: Floats,
        mean: Floats,
        coefficients: Floats = NO_COEFFICIENTS,
        *,
        scored: bool = False,
        paths: bool = False,
    ) -> Filtered:
        """If it is to be `scored`, it also finds the rows' responses; and with `paths`, each part's
        level after each row."""
        family = self.spec.family
        size = len(self.rows)
        levels = self.levels.about(mean)
        innovations = np.empty_like(self.design)
        found = np.empty((sweep.LEVELS + paths * len(table), size))
        found[sweep.MODE] = self._modes
        n_responses = 2 if len(coefficients) else int(family.parameter is not None)
        responses = np.empty((size, scored * n_responses, 3))
        run_sites = np.empty((len(self.runs) - 1, len(mean) + 2))
        state = table[self.shared_first], int(self.are_shared.sum()), levels.lines, levels.clocks
        law = dispersion_of(logs), self.others.at(coefficients) if self.others else None
        theta = self.design @ mean + self.offsets, self.design
        out = innovations, found, responses, run_sites, stacks.unsettled(self.stacks)
        rows = self.rows, self.given, self.runs, self.shocks
        sweep.filter_levels(family, *state, *rows, *law, *theta, *out)
        self._modes[:] = found[sweep.MODE]
        return Filtered(logs, mean, levels, *out)

    def sites(self, filtered: Filtered, variances: Floats) -> tuple[Floats, Floats]:
        """The slope and curvature of each row's evidence, averaged over its variance from theta."""
        slope, curvature, skew = filtered.found[sweep.SLOPE : sweep.SKEW + 1]
        shift = 0.5 * np.minimum(variances, WIDEST) * skew
        curvatures = self.shares * curvature * (1 + shift * skew)
        slopes = self.shares * (slope - shift * curvature)
        return slopes, _downward(curvatures) if self.others else curvatures

    def summed(self, filtered: Filtered, variances: Floats) -> DriftSums:
        """With these rows' evidence for theta."""
        slopes, curvatures = self.sites(filtered, variances)
        scaled = filtered.innovations * np.sqrt(curvatures)[:, None]
        precision = scaled.T @ scaled
        linear = self.sums.linear + slopes @ filtered.innovations + precision @ filtered.mean
        return replace(self.sums, precision=self.sums.precision + precision, linear=linear)


def _downward(curvatures: Floats) -> Floats:
    """None negative, and with much the same sum. A zero that may be an extra one curves upward."""
    positive = np.maximum(curvatures, 0)
    return positive * max(curvatures.sum() / (positive.sum() + 1e-300), _LEAST_NET_CURVATURE)


@functools.lru_cache(8)
def mixer(size: int, most: int) -> Floats:
    """A matrix M of at `most` so many columns, with E[MM'] = I: the identity, or random signs."""
    if size <= most:
        return np.eye(size, max(size, 1))
    return np.random.default_rng(0).choice([-1.0, 1.0], (size, most)) / np.sqrt(most)


def row_squares(matrix: Floats) -> Floats:
    return np.einsum("ij,ij->i", matrix, matrix)
