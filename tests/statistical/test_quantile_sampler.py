"""Every move of the quantile sampler leaves the posterior as it is.

Geweke's test, with independent replicates: parameters drawn from the prior are a draw from the
posterior of data simulated from them, and must still be one after any number of sweeps.
"""

import functools

import numpy as np
import pytest

import onlinebayes as ob
from onlinebayes.design.components import encode
from onlinebayes.engines.quantile.approximation import approximate
from onlinebayes.engines.quantile.hamiltonian.reduced_loss import reduce_loss
from onlinebayes.engines.quantile.hamiltonian.surrogate import surrogate_of
from onlinebayes.engines.quantile.hamiltonian.sweep import Schedule, run_hamiltonian
from onlinebayes.engines.quantile.moves import NearSliceMoves, SliceMoves
from onlinebayes.engines.quantile.sampler import QuantileSampler
from onlinebayes.engines.quantile.target import (
    Groups,
    QuantilePrior,
    QuantileTarget,
    count_coefficients,
    linear_predictor,
)
from onlinebayes.numerics.components import SCALE, Needs
from onlinebayes.posterior.diagnostics import diagnose
from tests.reference.components import components_of, draw_component, summaries
from tests.reference.quantile_gibbs import plain_gibbs

TAU, REPLICATES, SWEEPS, LIMIT = 0.25, 1200, 12, 4.0
PRIOR_MEAN = np.array([0.5, -1.0])
SMALL_RADIUS = 0.8  # most of the posterior lies outside it
SCHEDULES = {
    "gibbs": (0, 0, 1.0, 0),
    "rotations": (1, 0, 0.0, 0),
    "kicks": (0, 3, 0.0, 0),
    "random walks": (0, 0, 0.0, 2),
}
CAUCHY, LOG_NORMAL, NORMAL = ob.HalfCauchy(0.25), ob.LogNormal(-1, 0.7), ob.Normal(0.2, 0.4)
SMOOTH = (3, [CAUCHY], False)
SHAPES = {
    "linear": [],
    "fixed scale": [],
    "smooth": [SMOOTH],
    "grouped": [SMOOTH, (6, [CAUCHY], False), (4, [CAUCHY], False)],
    "slopes": [(3, [NORMAL], False), (3, [LOG_NORMAL, NORMAL, CAUCHY], True)],
    "grouped slopes": [(3, [LOG_NORMAL], False), (6, [NORMAL], False), (4, [CAUCHY, NORMAL], True)],
    "grouped independent slopes": [(4, [NORMAL, LOG_NORMAL], False)],
    "nested grouped slopes": [(2, [NORMAL], False), (6, [LOG_NORMAL, NORMAL], True)],
}


def skeleton(kind, rows=24):
    """A problem with no response yet: two fixed columns, then what `kind` adds."""
    rng, components = np.random.default_rng(0), components_of(2, *SHAPES[kind])
    columns, effects, values, bounds = [np.ones(rows), rng.normal(size=rows)], [], [], [0]
    stretches = [1.0, 1.0]
    for each in components:
        if (each.count, each.width) == (3, 1):
            columns += list(rng.normal(size=(3, rows)))
            stretches += [0.4, 1.0, 2.0]
            continue
        levels = (np.arange(rows) if "nested" in kind else rng.permutation(rows)) % each.count
        for loading in [np.ones(rows), 0.5 + columns[1], rng.normal(size=rows)][: each.width]:
            if "grouped" in kind:
                effects.append(bounds[-1] + levels)
                values.append(loading)
                bounds.append(bounds[-1] + each.count)
            else:
                columns += [loading * (levels == level) for level in range(each.count)]
                stretches += [1.0] * each.count
    groups = Groups(*map(np.array, (effects, values, bounds))) if effects else Groups.none(rows)
    precision, linear = np.zeros((len(columns),) * 2), np.zeros(len(columns))
    precision[:2, :2], linear[:2] = np.eye(2), PRIOR_MEAN
    scale = 0.7 * (kind == "fixed scale")
    prior = QuantilePrior(
        precision, linear, np.array(stretches), encode(components), scale, 4.0, 2.0
    )
    return QuantileTarget(np.column_stack(columns), groups, np.zeros(rows), TAU, prior, components)


def simulate(rng, target):
    """A position from the prior, and the problem with a response drawn at it."""
    prior, rows = target.prior, len(target.response)
    drawn = [draw_component(rng, each) for each in target.components]
    sds = np.concatenate([[], *(record for record, _ in drawn)])
    coefficients = np.r_[PRIOR_MEAN + rng.normal(size=2), *(each.ravel() for _, each in drawn)]
    coefficients[: len(prior.stretches)] *= prior.stretches
    scale = prior.fixed_scale or prior.rate / rng.gamma(prior.shape)
    errors = scale * (rng.exponential(size=rows) / TAU - rng.exponential(size=rows) / (1 - TAU))
    response = linear_predictor(target, coefficients) + errors
    return np.concatenate([coefficients, sds, [scale]]), target._replace(response=response)


@functools.cache
def replicates(kind):
    rng, bare = np.random.default_rng(1), skeleton(kind)
    pairs = [simulate(rng, bare) for _ in range(REPLICATES)]
    return [(at, p, approximate(p, 0.3)) for at, p in pairs]


def statistics(target, position):
    size = count_coefficients(target)
    residuals = target.response - linear_predictor(target, position[:size])
    scores, sds = TAU - (residuals < 0), position[size:-1]
    unstretched = position[:size].copy()
    unstretched[: len(target.prior.stretches)] /= target.prior.stretches
    penalised = [
        summaries(each, sds[each.parameters], unstretched[each.coefficients])
        for each in target.components
    ]
    return [
        *position[:2],
        *(position[:2] - PRIOR_MEAN) ** 2,
        *np.concatenate([[], *penalised]),
        np.log(position[-1]),
        *(scores @ target.design[:, :2]) ** 2,
        scores.sum(),
        scores @ residuals / position[-1],
    ]


def worst_z(kind, advance):
    rng, changes = np.random.default_rng(2), []
    for start, target, approximation in replicates(kind):
        position = start.copy()
        advance(rng, target, approximation, position, np.empty((SWEEPS, len(start))))
        changes.append(np.subtract(statistics(target, position), statistics(target, start)))
    changes = np.array(changes)
    assert (changes[:, 0] != 0).mean() > 0.5, "the chains must move"
    return np.abs(changes.mean(axis=0) / (changes.std(axis=0) + 1e-12)).max() * REPLICATES**0.5


def dense_sweeps(counts, radius=SMALL_RADIUS, spoil=lambda reduced, prior: (reduced, prior)):
    def advance(rng, target, approximation, position, out):
        reduced, prior = spoil(reduce_loss(target, approximation, radius), target.prior)
        schedule = Schedule(*counts[:3], approximation.curvature.root[: counts[3]])
        needs = Needs.of(prior.components)
        run_hamiltonian(
            rng,
            reduced,
            surrogate_of(target, approximation),
            prior,
            schedule,
            position,
            out,
            *needs,
        )

    return advance


@pytest.mark.parametrize("move", SCHEDULES)
@pytest.mark.parametrize("kind", ["linear", "fixed scale", "smooth", "slopes"])
def test_moves_are_exact_when_the_ellipsoid_is_often_left(kind, move):
    assert worst_z(kind, dense_sweeps(SCHEDULES[move])) < LIMIT


def test_a_mixed_sweep_is_exact_at_the_default_radius():
    assert worst_z("smooth", dense_sweeps((1, 4, 0.5, 1), radius=None)) < LIMIT


def sliced_sweeps(spoil=lambda target: target):
    def advance(rng, target, approximation, position, out):
        moves = SliceMoves(spoil(target), approximation)
        moves.prepare(0)
        moves.run(rng, position, out)

    return advance


@pytest.mark.parametrize("kind", [kind for kind in SHAPES if kind != "fixed scale"])
def test_steps_along_lines_are_exact(kind):
    assert worst_z(kind, sliced_sweeps()) < LIMIT


def near_slice_sweeps(spoil=lambda moves: None):
    def advance(rng, target, approximation, position, out):
        moves = NearSliceMoves(target, approximation, reach=SMALL_RADIUS)
        spoil(moves)
        moves.prepare(0)
        moves.run(rng, position, out)

    return advance


def test_slices_on_near_rows_are_exact_when_far_rows_often_change_sign():
    assert worst_z("linear", near_slice_sweeps()) < LIMIT
    assert (
        worst_z("linear", near_slice_sweeps(lambda moves: moves._far_rows._hinges.fill(0))) > LIMIT
    )


def with_wider_law(prior, parameter):
    laws = prior.components.laws.copy()
    laws[parameter, SCALE] *= 3
    return prior._replace(components=prior.components._replace(laws=laws))


BREAKAGES = {
    "far rows ignored": lambda f, p: (f._replace(order=f.order[: len(f.gaps)].copy()), p),
    "conditional of the scale": lambda f, p: (f, p._replace(shape=p.shape + 2)),
    "conditional of a block's sd": lambda f, p: (f, with_wider_law(p, 0)),
    "linear term": lambda f, p: (f._replace(slope=f.slope + 0.03 * f.design.sum(axis=0)), p),
}


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_the_test_fails_when_a_conditional_is_broken(breakage):
    advance = dense_sweeps((1, 0, 1.0, 0), spoil=BREAKAGES[breakage])
    assert worst_z("smooth", advance) > LIMIT


def test_the_test_fails_when_the_grouped_conditional_is_broken():
    assert worst_z("grouped", sliced_sweeps(lambda p: p._replace(tau=TAU + 0.03))) > LIMIT


def test_the_test_fails_when_the_conditional_of_a_correlation_is_broken():
    dense = dense_sweeps((1, 0, 0.0, 0), spoil=lambda f, p: (f, with_wider_law(p, -1)))
    sparse = sliced_sweeps(lambda p: p._replace(prior=with_wider_law(p.prior, -1)))
    assert min(worst_z("slopes", dense), worst_z("grouped slopes", sparse)) > LIMIT


@pytest.mark.parametrize("kind", ["linear", "smooth", "grouped"])
def test_the_fast_sampler_matches_the_plain_twin(kind):
    rng = np.random.default_rng(3)
    target = simulate(rng, skeleton(kind, rows=300))[1]
    size = count_coefficients(target)
    design = np.column_stack([linear_predictor(target, unit) for unit in np.eye(size)])
    plain = plain_gibbs(rng, design, target.response, TAU, target.prior, target.components, 8000)[
        500:
    ]

    sampler = QuantileSampler([target], [approximate(target)])
    state, fast = sampler.start([rng]), np.empty((8000, sampler.width))
    sampler.prepare(state)
    sampler.run(state, 0, rng, fast)
    fast = fast[500:]

    for threshold in np.quantile(np.vstack([plain, fast]), [0.1, 0.5, 0.9], axis=0):
        below = [(draws < threshold).astype(float) for draws in (plain, fast)]
        variance = sum(b.var(axis=0) / diagnose(b[None]).ess for b in below)
        gap = below[0].mean(axis=0) - below[1].mean(axis=0)
        assert (np.abs(gap) < LIMIT * np.sqrt(variance)).all()
