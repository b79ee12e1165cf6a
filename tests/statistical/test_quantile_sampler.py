"""Every move of the quantile sampler leaves the posterior as it is.

Geweke's test, with independent replicates: parameters drawn from the prior are a draw from the
posterior of data simulated from them, and must still be one after any number of sweeps.
"""

import functools

import numpy as np
import pytest

from onlinebayes.engines.quantile.approximation import approximate
from onlinebayes.engines.quantile.folding import fold
from onlinebayes.engines.quantile.grouped import run_grouped
from onlinebayes.engines.quantile.leaps import Schedule, run_leaps, surrogate_of
from onlinebayes.engines.quantile.problem import (
    Groups,
    Prior,
    Problem,
    block_bounds,
    count_coefficients,
    linear_predictor,
)
from onlinebayes.engines.quantile.sampler import QuantileSampler
from onlinebayes.posterior.diagnostics import diagnose
from tests.reference.quantile_gibbs import plain_gibbs

TAU, REPLICATES, SWEEPS, LIMIT = 0.25, 1200, 12, 4.0
PRIOR_MEAN = np.array([0.5, -1.0])
SMALL_RADIUS = 0.8  # most of the posterior lies outside it
SCHEDULES = {
    "gibbs": (0, 0, 1.0, 0),
    "leaps": (1, 0, 0.0, 0),
    "kicks": (0, 3, 0.0, 0),
    "strides": (0, 0, 0.0, 2),
}


def skeleton(kind, rows=24):
    """A problem with no response yet: two fixed columns, then what `kind` adds."""
    rng = np.random.default_rng(0)
    dense = 2 if kind in ("linear", "fixed scale") else 5
    design = np.column_stack([np.ones(rows), rng.normal(size=(rows, dense - 1))])
    groups = Groups.none(rows)
    if kind == "grouped":
        effects = np.array([np.arange(rows) % 6, 6 + rng.integers(4, size=rows)])
        groups = Groups(effects, np.array([np.ones(rows), design[:, 1]]), np.array([0, 6, 10]))
    blocks = np.array([[2, 5]] * (dense > 2), np.int64).reshape(-1, 2)
    precision, linear = np.zeros((dense, dense)), np.zeros(dense)
    precision[:2, :2], linear[:2] = np.eye(2), PRIOR_MEAN
    scales = np.full(len(blocks) + len(groups.effects), 0.5)
    stretches = np.array([1.0, 1.0, 0.4, 1.0, 2.0])[:dense]
    prior = Prior(
        precision, linear, blocks, stretches, scales, 0.7 * (kind == "fixed scale"), 4.0, 2.0
    )
    return Problem(design, groups, np.zeros(rows), TAU, prior)


def simulate(rng, problem):
    """A position from the prior, and the problem with a response drawn at it."""
    prior, rows = problem.prior, len(problem.response)
    sds = prior.block_scales * np.abs(rng.standard_cauchy(len(prior.block_scales)))
    coefficients = rng.standard_normal(count_coefficients(problem))
    coefficients[: len(prior.stretches)] *= prior.stretches
    coefficients[:2] += PRIOR_MEAN
    for (start, stop), sd in zip(block_bounds(problem), sds, strict=True):
        coefficients[start:stop] *= sd
    scale = prior.fixed_scale or prior.rate / rng.gamma(prior.shape)
    errors = scale * (rng.exponential(size=rows) / TAU - rng.exponential(size=rows) / (1 - TAU))
    response = linear_predictor(problem, coefficients) + errors
    return np.concatenate([coefficients, sds, [scale]]), problem._replace(response=response)


@functools.cache
def replicates(kind):
    rng, bare = np.random.default_rng(1), skeleton(kind)
    pairs = [simulate(rng, bare) for _ in range(REPLICATES)]
    return [(at, p, None if kind == "grouped" else approximate(p, 0.3)) for at, p in pairs]


def statistics(problem, position):
    size = count_coefficients(problem)
    residuals = problem.response - linear_predictor(problem, position[:size])
    scores, sds = TAU - (residuals < 0), position[size:-1]
    norms = [np.linalg.norm(position[start:stop]) for start, stop in block_bounds(problem)]
    return [
        *position[:2],
        *(position[:2] - PRIOR_MEAN) ** 2,
        *np.log([*sds, *(norms / sds), position[-1]]),
        *(scores @ problem.design[:, :2]) ** 2,
        scores.sum(),
        scores @ residuals / position[-1],
    ]


def worst_z(kind, advance):
    rng, changes = np.random.default_rng(2), []
    for start, problem, fit in replicates(kind):
        position = start.copy()
        advance(rng, problem, fit, position, np.empty((SWEEPS, len(start))))
        changes.append(np.subtract(statistics(problem, position), statistics(problem, start)))
    changes = np.array(changes)
    assert (changes[:, 0] != 0).mean() > 0.5, "the chains must move"
    return np.abs(changes.mean(axis=0) / (changes.std(axis=0) + 1e-12)).max() * REPLICATES**0.5


def dense_sweeps(counts, radius=SMALL_RADIUS, spoil=lambda folded, prior: (folded, prior)):
    def advance(rng, problem, fit, position, out):
        folded, prior = spoil(fold(problem, fit, radius), problem.prior)
        schedule = Schedule(*counts[:3], fit.curvature.root[: counts[3]])
        run_leaps(rng, folded, surrogate_of(problem, fit), prior, schedule, position, out)

    return advance


@pytest.mark.parametrize("move", SCHEDULES)
@pytest.mark.parametrize("kind", ["linear", "fixed scale", "smooth"])
def test_moves_are_exact_when_the_ellipsoid_is_often_left(kind, move):
    assert worst_z(kind, dense_sweeps(SCHEDULES[move])) < LIMIT


def test_a_mixed_sweep_is_exact_at_the_default_radius():
    assert worst_z("smooth", dense_sweeps((1, 4, 0.5, 1), radius=None)) < LIMIT


def test_grouped_sweeps_are_exact():
    assert worst_z("grouped", lambda rng, p, fit, at, out: run_grouped(rng, p, at, out)) < LIMIT


BREAKAGES = {
    "far rows ignored": lambda f, p: (f._replace(order=f.order[: len(f.gaps)].copy()), p),
    "conditional of the scale": lambda f, p: (f, p._replace(shape=p.shape + 2)),
    "conditional of a block's sd": lambda f, p: (f, p._replace(block_scales=3 * p.block_scales)),
    "linear term": lambda f, p: (f._replace(slope=f.slope + 0.03 * f.design.sum(axis=0)), p),
}


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_the_test_fails_when_a_conditional_is_broken(breakage):
    advance = dense_sweeps((1, 0, 1.0, 0), spoil=BREAKAGES[breakage])
    assert worst_z("smooth", advance) > LIMIT


def test_the_test_fails_when_the_grouped_conditional_is_broken():
    def advance(rng, problem, fit, position, out):
        run_grouped(rng, problem._replace(tau=TAU + 0.03), position, out)

    assert worst_z("grouped", advance) > LIMIT


@pytest.mark.parametrize("kind", ["linear", "smooth", "grouped"])
def test_the_fast_sampler_matches_the_plain_twin(kind):
    rng = np.random.default_rng(3)
    problem = simulate(rng, skeleton(kind, rows=300))[1]
    size = count_coefficients(problem)
    design = np.column_stack([linear_predictor(problem, unit) for unit in np.eye(size)])
    plain = plain_gibbs(
        rng, design, problem.response, TAU, problem.prior, block_bounds(problem), 8000
    )[500:]

    sampler = QuantileSampler([problem], [approximate(problem)])
    state, fast = sampler.start([rng]), np.empty((8000, sampler.width))
    sampler.prepare(state)
    sampler.run(state, 0, rng, fast)
    fast = fast[500:]

    for threshold in np.quantile(np.vstack([plain, fast]), [0.1, 0.5, 0.9], axis=0):
        below = [(draws < threshold).astype(float) for draws in (plain, fast)]
        variance = sum(b.var(axis=0) / diagnose(b[None]).ess for b in below)
        gap = below[0].mean(axis=0) - below[1].mean(axis=0)
        assert (np.abs(gap) < LIMIT * np.sqrt(variance)).all()
