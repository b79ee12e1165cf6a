"""The rows and the priors, as plain arrays.

A *position* holds θ and then the hyperparameters. θ is gamma and then the eliminated grouping's
effects, all its intercepts first. The hyperparameters are each penalised block's log sd, the
parameters of that grouping's covariance as in `GroupPrior`, and log κ.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.effects import GroupEffects
from onlinebayes.design.priors import HalfCauchy, Law, LogNormal, Normal
from onlinebayes.engines.streaming import priors
from onlinebayes.engines.streaming.rows import Spec
from onlinebayes.engines.variances.groups import GroupPrior
from onlinebayes.families.negative_binomial import NegativeBinomial
from onlinebayes.numerics.arrays import Floats, Ints

HALF_CAUCHY, LOG_NORMAL, NORMAL = range(3)
_KINDS: dict[type, int] = {HalfCauchy: HALF_CAUCHY, LogNormal: LOG_NORMAL, Normal: NORMAL}


class Problem(NamedTuple):
    """A hyperparameter x has a row (kind, centre, scale, slope, shift, low, high) in `laws`.

    That law is for exp(slope x + shift), with x between the bounds.
    """

    columns: Ints  # sparse design rows, for `transform @ gamma`
    values: Floats
    transform: Floats
    members: Ints  # each row's group, and its values (effects, rows)
    loadings: Floats
    n_groups: int
    offsets: Floats
    counts: Floats
    distinct: Floats  # the distinct counts, over how often each occurs
    fixed_precision: Floats
    fixed_linear: Floats
    blocks: Ints
    laws: Floats


def group_prior(basis: Basis, prior: Mapping[str, Law]) -> GroupPrior:
    return GroupPrior.build(Spec(basis.encoder, False, None, prior, None), basis)


def hyperparameter_names(basis: Basis, prior: Mapping[str, Law]) -> list[str]:
    return [*(block.name for block in basis.blocks), *group_prior(basis, prior).names, "kappa"]


def build(basis: Basis, rows: Floats, prior: Mapping[str, Law]) -> Problem:
    """With the variational model's priors."""
    effects = GroupEffects(basis)
    columns, values, offsets = basis.layout.expand(rows)
    counts = np.array(rows[:, basis.encoder.response_slot(0)])
    members, loadings = effects.entries(rows)
    precision, linear = priors.coefficient_prior(basis, prior, counts.sum(), offsets.sum())
    return Problem(
        columns,
        values,
        np.ascontiguousarray(basis.transform),
        members,
        loadings,
        effects.count,
        offsets,
        counts,
        np.array(np.unique(counts, return_counts=True)),
        np.ascontiguousarray(precision),
        linear,
        np.array([(block.start, block.stop) for block in basis.blocks], np.int64).reshape(-1, 2),
        _laws(basis, prior),
    )


def _laws(basis: Basis, prior: Mapping[str, Law]) -> Floats:
    groups, bounds = group_prior(basis, prior), priors.LOG_SD_BOUNDS
    rows = [encode(prior.get(block.name, priors.SD_PRIOR), bounds) for block in basis.blocks]
    for law, log_scale in zip(groups.laws, groups.log_scales, strict=True):
        rows.append(encode(law, bounds, shift=-log_scale))
    rows += [encode(LogNormal(0, 1), bounds)] * (len(groups.names) - len(groups.laws))
    family = NegativeBinomial(law=prior.get("kappa"))
    kappa, slope = family.prior() or (LogNormal(0, 1), 0.0)
    return np.array([*rows, encode(kappa, family.log_bounds, slope)])


def encode(
    law: Law, bounds: tuple[float, float], slope: float = 1.0, shift: float = 0.0
) -> tuple[float, ...]:
    """One row of `Problem.laws`."""
    numbers = (0.0, *vars(law).values())[-2:]
    return _KINDS[type(law)], *numbers, slope, shift, *bounds


def linear_predictor(problem: Problem, position: Floats) -> Floats:
    """At the rows, offset included."""
    size, shape = problem.transform.shape[1], (len(problem.loadings), problem.n_groups)
    stored = problem.transform @ position[:size]
    eta = problem.offsets + np.einsum("ij,ij->i", problem.values, stored[problem.columns])
    effects = position[size : size + shape[0] * shape[1]].reshape(shape)
    for values, each in zip(problem.loadings, effects, strict=True):
        eta += values * each[problem.members]
    return eta
