"""The posterior that is to be sampled: its rows and its priors, as plain arrays.

A *position* holds θ and then the hyperparameters. θ is gamma and then the eliminated grouping's
effects, all its intercepts first. The hyperparameters are those of the variance components, and
last the family's log dispersion, which stays put if it has only one atom.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.components import VarianceComponents
from onlinebayes.design.effects import GroupEffects
from onlinebayes.design.priors import Law, LogNormal
from onlinebayes.engines.streaming import priors
from onlinebayes.families.family import Family
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.components import Components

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


def variance_components(basis: Basis, prior: Mapping[str, Law]) -> VarianceComponents:
    return VarianceComponents(basis, prior, priors.SD_PRIOR.scale)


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
        transform=np.ascontiguousarray(basis.transform),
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
