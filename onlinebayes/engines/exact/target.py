"""The posterior that is to be sampled: its rows and its priors, as plain arrays.

A *position* holds θ and then the hyperparameters. θ is gamma and then the eliminated grouping's
effects, all its intercepts first. The hyperparameters are those of the variance components, and
last the family's log dispersion, which stays put if it has only one atom.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.effects import GroupEffects
from onlinebayes.design.priors import Law, LogNormal
from onlinebayes.design.sampled_tiers import SampledComponents
from onlinebayes.engines.streaming import priors
from onlinebayes.families.family import Family
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.components import Components
from onlinebayes.numerics.methods import compiled_for_tuple

_EVEN = LogNormal(0, 1), 0.0  # a law of the zeroth power is the same at every atom


class Target(NamedTuple):
    columns: Ints  # sparse design rows, for `transform @ gamma`
    values: Floats
    transform: Floats
    members: Ints  # each row's eliminated group
    loadings: Floats  # what multiplies that group's effects, (effects, rows)
    n_groups: int
    offsets: Floats
    counts: Floats
    log_counts: Floats  # 0 where the count is
    tally: Floats  # the distinct counts, over how often each occurs
    fixed_precision: Floats
    fixed_linear: Floats
    components: Components  # its laws end with the dispersion's
    atoms: Floats  # the values that the log dispersion may take; empty for any

    @property
    def size(self) -> int:
        """The length of θ."""
        return self.transform.shape[1] + len(self.loadings) * self.n_groups

    @property
    def n_effects(self) -> int:
        return len(self.loadings)

    @property
    def n_entries(self) -> int:
        return self.values.shape[1]

    def with_counts(self, counts: Floats) -> "Target":
        log_counts = np.log(np.where(counts > 0, counts, 1.0))
        tally = np.array(np.unique(counts, return_counts=True), float)
        return self._replace(counts=counts, log_counts=log_counts, tally=tally)

    def linear_predictor(self, position: Floats) -> Floats:
        """At the rows, offset included."""
        n_gamma = self.transform.shape[1]
        stored = self.transform @ position[:n_gamma]
        eta = self.offsets + np.einsum("ij,ij->i", self.values, stored[self.columns])
        effects = position[n_gamma : self.size].reshape(len(self.loadings), self.n_groups)
        for loading, each in zip(self.loadings, effects, strict=True):
            eta += loading * each[self.members]
        return eta

    @compiled_for_tuple
    def log_likelihood(
        self, family: Family, position: Floats, scratch: Any, value: bool, slopes: bool
    ) -> float:
        """Right if `value`. It reads `scratch.stored`, and with `slopes` adds to both gradients."""
        columns = self.columns
        values = self.values
        n_gamma = self.transform.shape[1]
        dispersion = math.exp(position[-1])
        total = family.log_saturated(self.tally, dispersion) if value else 0.0
        for i in range(len(columns)):
            eta = self.offsets[i]
            for a in range(columns.shape[1]):
                eta += values[i, a] * scratch.stored[columns[i, a]]
            for j in range(len(self.loadings)):
                effect = n_gamma + j * self.n_groups + self.members[i]
                eta += self.loadings[j, i] * position[effect]
            mean = math.exp(eta)
            if value:
                total += family.log_ratio(self.counts[i], self.log_counts[i], eta, dispersion)
            if slopes:
                slope = family.derivatives(self.counts[i], mean, dispersion)[0]
                for a in range(columns.shape[1]):
                    scratch.stored_gradient[columns[i, a]] += slope * values[i, a]
                for j in range(len(self.loadings)):
                    effect = n_gamma + j * self.n_groups + self.members[i]
                    scratch.gradient[effect] += slope * self.loadings[j, i]
        return total


def variance_components(basis: Basis, prior: Mapping[str, Law]) -> SampledComponents:
    return SampledComponents(basis, prior, priors.SD_PRIOR.scale)


def build(family: Family, basis: Basis, rows: Floats, prior: Mapping[str, Law]) -> Target:
    """With the variational model's priors."""
    effects = GroupEffects(basis)
    columns, values, offsets = basis.layout.expand(rows)
    counts = np.array(rows[:, basis.encoder.response_slot(0)])
    if basis.layout.groupings:
        family.check_grouped(counts, np.ones(len(counts)))
    precision, linear = priors.coefficient_prior(basis, prior, counts.sum(), offsets.sum())
    spans, laws = variance_components(basis, prior).encoded(priors.LOG_SD_BOUNDS)
    law, power = family.prior() or _EVEN
    members, loadings = effects.entries(rows)
    return Target(
        columns=columns,
        values=values,
        transform=np.ascontiguousarray(basis.fitted_transform),
        members=members,
        loadings=loadings,
        n_groups=effects.count,
        offsets=offsets,
        counts=counts,
        log_counts=np.empty(0),
        tally=np.empty(0),
        fixed_precision=np.ascontiguousarray(precision),
        fixed_linear=linear,
        components=Components(spans, np.vstack([laws, law.encoded(family.log_bounds, power)])),
        atoms=np.empty(0) if family.atoms is None else np.log(family.atoms),
    ).with_counts(counts)
