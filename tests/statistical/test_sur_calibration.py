"""Geweke's joint-distribution test of the three SUR samplers, hyperparameters included.

Parameters are drawn from the prior and data from them. Sweeps must then leave the joint law of the
two unchanged. Each replicate starts afresh, so the replicates are independent and the z scores are
exact. The full designs have a smooth's block, group effects in both equations, and a constraint.
One has correlated slopes too, both among the levels and, by another factor, in the dense part.
"""

import functools

import numpy as np
import pytest
from scipy import stats

import onlinebayes as ob
from onlinebayes.design.components import encode
from onlinebayes.engines.sur.inputs import (
    CovariancePrior,
    MixturePrior,
    Products,
    StackedRows,
    StackedTerms,
    SURChain,
)
from onlinebayes.engines.sur.leaps import Leaps, run_leaps
from onlinebayes.engines.sur.mixture import run_mixture
from onlinebayes.engines.sur.normal import run_normal
from onlinebayes.engines.sur.student import run_student
from onlinebayes.engines.sur.student_density import LOWEST_NU
from onlinebayes.engines.sur.student_mode import Laplace
from onlinebayes.numerics.components import Needs
from tests.reference.components import components_of, draw_component, summaries

ROWS, LEVELS, SWEEPS, LIMIT = 8, 3, 15, 4.0
SCALE = np.array([[1.0, 0.4], [0.4, 2.0]])
COVARIANCE_PRIOR = CovariancePrior(4.0, SCALE, 2.0, 0.4)
MIXTURE_PRIOR = MixturePrior(4.0, 3.0, SCALE, np.array([0.5, 0.3]), 2.0, 1.5, 3.0, 4.0)
# Any proposal keeps the law. This one is about as wide as the prior, so it takes many tries.
CENTRE, ROOT = np.array([1.0, -1.0, 0.5, 0.0, 1.5, -0.3, 1.3, 1.3]), 0.7 * np.eye(8)
LEAPS = Leaps(Laplace(CENTRE, ROOT, np.linalg.inv(ROOT)), 100)
CAUCHY, LOG_NORMAL, NORMAL = ob.HalfCauchy(0.25), ob.LogNormal(-1, 0.7), ob.Normal(0.2, 0.4)
SHAPES = {
    "plain": [],
    "full": [(3, [CAUCHY], False), (LEVELS, [CAUCHY], False), (LEVELS, [CAUCHY], False)],
    "slopes": [
        (3, [NORMAL], False),
        (2, [CAUCHY, LOG_NORMAL], True),
        (LEVELS, [LOG_NORMAL], False),
        (LEVELS, [NORMAL, CAUCHY], True),
    ],
}
EQUATIONS = {"plain": ("0101", ""), "full": ("0101111", "01"), "slopes": ("01011110000", "011")}


class Design:
    def __init__(self, kind):
        rng, full = np.random.default_rng(0), kind != "plain"
        dense, slots = map(len, EQUATIONS[kind])
        self.dense, self.grouped = rng.normal(size=(dense, ROWS)), np.ones((slots, ROWS))
        self.dense[:2] = 1.0
        if kind == "full":
            self.dense[5:] += 1.5 * self.dense[4]  # correlated, as a smooth's columns are
        if kind == "slopes":
            other = np.arange(ROWS) % 2 == [[0], [1]]
            self.dense[7:] = np.vstack([other, other * self.dense[2]])
            self.grouped[2] = 0.5 + self.dense[3]
        self.levels = (np.arange(ROWS if full else 0) % LEVELS).astype(np.int32)
        self.mean = np.array([1.0, -1.0, 0.5, 0.0])
        constraints = np.zeros((int(full), dense + 1))
        constraints[:, [2, 3, -1]] = 1.0, -2.0, 0.5
        # The mean meets the constraint, so conditioning only projects.
        self.spread = np.eye(4) - constraints[:, :4].T @ constraints[:, :4] / 5
        self.components = components_of(4, *SHAPES[kind])
        self.terms = StackedTerms(
            np.array([*map(int, "".join(EQUATIONS[kind]))]),
            np.diag([1.0] * 4 + [0.0] * (dense - 4)),
            np.r_[self.mean, np.zeros(dense - 4)],
            constraints if full else None,
            encode(self.components),
            Needs.of(encode(self.components)),
        )
        indicators = self.levels == np.arange(LEVELS)[:, None] if full else np.empty((0, ROWS))
        self.columns = np.vstack([self.dense, *(self.grouped * row for row in indicators)])
        equations = self.terms.equations
        self.owner = np.r_[equations[:dense], np.tile(equations[dense:], LEVELS)] == [[0], [1]]
        by_level = dense + np.arange(slots * LEVELS).reshape(LEVELS, slots)
        self.by_blocks = np.r_[np.arange(dense), by_level.T.ravel()]

    def draw(self, rng):
        drawn = [draw_component(rng, each) for each in self.components]
        fixed, theta = self.mean + self.spread @ rng.normal(size=4), np.empty(len(self.columns))
        theta[self.by_blocks] = np.r_[fixed, *(each.ravel() for _, each in drawn)]
        return theta, np.concatenate([[], *(record for record, _ in drawn)])

    def fit(self, theta):
        return (self.owner * theta) @ self.columns

    def products(self, responses, count):
        both = np.vstack([self.dense, responses])
        slots = len(self.grouped)
        grouped = np.zeros((LEVELS if slots else 0, slots, slots + len(both)))
        for level, block in enumerate(grouped):
            own = self.grouped * (self.levels == level)
            block[:] = own @ np.vstack([own, both]).T
        return Products(count, both @ both.T, grouped)


def wishart(rng, df, rate):
    normals = rng.normal(size=(int(df), 2)) @ np.linalg.cholesky(np.linalg.inv(rate)).T
    return normals.T @ normals


def one_covariance(rng, design, heavy):
    theta, sds = design.draw(rng)
    covariance = np.linalg.inv(wishart(rng, COVARIANCE_PRIOR.df, SCALE))
    factor, nu = np.linalg.cholesky(covariance), 0.0
    while nu < LOWEST_NU:
        nu = rng.gamma(COVARIANCE_PRIOR.nu_shape) / COVARIANCE_PRIOR.nu_rate
    errors = factor @ rng.normal(size=(2, ROWS))
    if heavy:
        errors /= np.sqrt(rng.gamma(nu / 2, 2 / nu, ROWS))
    whitener = np.ascontiguousarray(np.tril(np.linalg.inv(factor)))
    chain = SURChain(theta, sds, whitener, np.array([nu]), np.empty(0, np.int32))
    return chain, design.fit(theta) + errors


def mixture(rng, design):
    prior, (theta, sds), factor = MIXTURE_PRIOR, design.draw(rng), np.zeros((2, 2))
    while (np.diag(factor) ** 2 < prior.floors).any():
        factor = np.linalg.cholesky(wishart(rng, prior.scale_df, prior.scale_rate))
    alpha = rng.gamma(prior.alpha_shape) / prior.alpha_rate
    kappa = rng.gamma(prior.tau_shape) / prior.tau_rate
    labels, errors = np.zeros(ROWS, np.int32), rng.normal(size=(2, ROWS))
    for i in range(1, ROWS):
        seat = rng.random() * (i + alpha)
        labels[i] = labels[int(seat)] if seat < i else labels.max() + 1
    for k in range(labels.max() + 1):
        root = np.linalg.cholesky(np.linalg.inv(wishart(rng, prior.df, factor @ factor.T)))
        shift = rng.normal(size=(2, 1)) / np.sqrt(kappa)
        errors[:, labels == k] = root @ (errors[:, labels == k] + shift)
    return SURChain(theta, sds, factor, np.array([alpha, kappa]), labels), design.fit(
        theta
    ) + errors


def features(design, chain, responses):
    residuals = responses - design.fit(chain.coefficients)
    plain = [chain.coefficients, np.abs(chain.coefficients), chain.scalars]
    for each in design.components:
        own = chain.coefficients[design.by_blocks][each.coefficients]
        plain.append(summaries(each, chain.sds[each.parameters], own))
    plain += [chain.factor[[0, 1, 1], [0, 0, 1]], (residuals**2).sum(axis=1)]
    plain.append([residuals[0] @ residuals[1], ((chain.factor @ residuals) ** 2).sum()])
    if len(chain.labels):
        counts, together = np.bincount(chain.labels), chain.labels[:, None] == chain.labels
        gaps = np.log(((residuals[:, 1:] - residuals[:, :1]) ** 2).sum(axis=0))
        used = np.count_nonzero(counts)
        plain.append([used, counts.max(), (counts == 1).sum(), gaps @ together[0, 1:]])
        plain.append([used / chain.scalars[0]])
    return np.concatenate(plain)


@functools.cache
def replicates(law, kind, count):
    rng, design = np.random.default_rng(1), Design(kind)
    if law == "dp-mixture":
        return design, [mixture(rng, design) for _ in range(count)]
    return design, [one_covariance(rng, design, law != "normal") for _ in range(count)]


def largest_z(law, kind, count=3000, jumps=1.0, gibbs_share=1.0, **slips):
    """The largest |z| for a change in any feature's mean rank. `slips` break a conditional."""
    design, cases = replicates(law, kind, count)
    rng, before, after = np.random.default_rng(2), [], []
    out = np.empty((SWEEPS, design.owner.shape[1] + len(cases[0][0].sds) + 8))
    for start, responses in cases:
        chain = SURChain(*(part.copy() for part in start))
        rows = StackedRows(responses, design.dense, design.levels, design.grouped)
        if law == "normal":
            products = design.products(responses, float(ROWS))
            run_normal(rng, products, design.terms, COVARIANCE_PRIOR._replace(**slips), chain, out)
        elif law == "student-t":
            run_student(rng, rows, design.terms, COVARIANCE_PRIOR._replace(**slips), chain, out)
        elif law == "leaps":
            run_leaps(
                rng, rows, design.terms, COVARIANCE_PRIOR._replace(**slips), LEAPS, chain, out
            )
        else:
            prior = MIXTURE_PRIOR._replace(**slips)
            run_mixture(rng, rows, design.terms, prior, chain, jumps, gibbs_share, out)
        before.append(features(design, start, responses))
        after.append(features(design, chain, responses))
    ranks = stats.rankdata(np.array(before + after), axis=0)
    changes = ranks[count:] - ranks[:count]
    moving = changes[:, changes.std(axis=0) > 0]
    assert moving.shape[1] >= changes.shape[1] - 1  # normal errors have no ν
    return np.abs(moving.mean(axis=0) / moving.std(axis=0)).max() * np.sqrt(count)


@pytest.mark.parametrize("kind", SHAPES)
@pytest.mark.parametrize("law", ["normal", "student-t", "dp-mixture"])
def test_sweeps_keep_the_joint_law(law, kind):
    assert largest_z(law, kind) < LIMIT


@pytest.mark.parametrize("kind", SHAPES)
def test_metropolis_steps_for_the_labels_and_overrelaxation_keep_it(kind):
    assert largest_z("dp-mixture", kind, jumps=0.0, gibbs_share=0.2) < LIMIT


def test_leaps_keep_it():
    assert largest_z("leaps", "plain") < LIMIT


@pytest.mark.parametrize("jumps", [0.0, 12.0])
def test_label_passes_and_split_merge_moves_each_keep_it(jumps):
    assert largest_z("dp-mixture", "plain", jumps=jumps) < LIMIT


@pytest.mark.parametrize(
    ("law", "slip"),
    [
        ("normal", {"df": 5.0}),
        ("student-t", {"df": 5.0}),
        ("student-t", {"nu_shape": 1.0}),
        ("leaps", {"df": 5.0}),
        ("leaps", {"nu_shape": 1.0}),
        ("dp-mixture", {"alpha_shape": 3.0}),
        ("dp-mixture", {"tau_shape": 4.0}),
        ("dp-mixture", {"scale_df": 4.0}),
    ],
)
def test_a_conditional_that_is_off_by_one_is_caught(law, slip):
    assert largest_z(law, "plain", **slip) > 2 * LIMIT
