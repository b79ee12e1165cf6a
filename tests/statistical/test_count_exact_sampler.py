"""The exact count sampler draws from the right law, and mixes at every mean count."""

import numba
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import onlinebayes as ob
from onlinebayes.engines.exact.density import Scratch, log_density
from onlinebayes.engines.exact.problem import group_prior, linear_predictor
from onlinebayes.engines.exact.sampler import ExactCountSampler
from onlinebayes.engines.streaming import priors
from onlinebayes.families.counts.polya_draws import draw_polya_gamma
from onlinebayes.families.negative_binomial import LOG_KAPPA_BOUNDS, NegativeBinomial
from onlinebayes.posterior.diagnostics import diagnose
from tests.reference.count_streams import PAPER, counts, grouped, paper_design

RICH = "y ~ x + s(z, k=5, range=(0, 1)) + (1 + x | g) + (1 | h) + offset(o)"


def small_problem(prior):
    rng, n = np.random.default_rng(0), 12
    rows = dict(zip("xzo", rng.random((3, n)), strict=True))
    rows |= {"y": rng.poisson(3, n), "g": np.arange(n) % 3, "h": np.arange(n) % 2}
    data, sampler = ob.NegativeBinomialMCMC(RICH, prior=prior).update(rows).engine.present()
    return data.bases[0], sampler


def test_the_density_is_scipys_with_the_variational_models_priors():
    prior = {"sd(x|g)": ob.Normal(0.5, 2), "sd(1|h)": ob.LogNormal(1, 2), "x": ob.Normal(1, 0.3)}
    basis, sampler = small_problem(prior)
    problem, groups, size = sampler.problem, group_prior(basis, prior), sampler.size
    standard = groups._replace(to_stored=np.eye(2))

    def naive(position):
        log_sds, group, log_kappa = np.split(position[size:], [2, 5])
        kappa, mean = np.exp(log_kappa), np.exp(linear_predictor(problem, position))
        fixed, effects = position[: basis.n_fixed], position[basis.size : size].reshape(2, -1).T
        total = stats.nbinom.logpmf(problem.counts, kappa, kappa / (kappa + mean)).sum()
        total += fixed @ (problem.fixed_linear - problem.fixed_precision @ fixed / 2)
        for block, log_sd in zip(basis.blocks, log_sds, strict=True):
            total += stats.norm.logpdf(position[block.start : block.stop], 0, np.exp(log_sd)).sum()
            total += prior.get(block.name, priors.SD_PRIOR).log_density_of_log(log_sd)
        total += stats.multivariate_normal.logpdf(effects, cov=standard.covariance(group)).sum()
        for law, log_sd in zip(groups.laws, group[:2] - groups.log_scales, strict=True):
            total += law.log_density_of_log(log_sd)
        return total - group[2] ** 2 / 2 + NegativeBinomial().log_prior(log_kappa)[0]

    scratch = Scratch.of(problem)
    positions = 0.5 * np.random.default_rng(1).standard_normal((5, sampler.width))
    density = numba.njit(
        lambda rows, at, work: log_density(rows, at, work, at.size > 0, at.size > 0)
    )
    gaps = [density(problem, at, scratch) - naive(at) for at in positions]
    assert np.ptp(gaps) < 1e-8
    nudges = 1e-6 * np.eye(sampler.width)[:size]
    slopes = [(naive(positions[-1] + h) - naive(positions[-1] - h)) / 2e-6 for h in nudges]
    np.testing.assert_allclose(scratch.gradient, slopes, atol=1e-5)


def geweke(gibbs, sweeps, fault=0.0):
    """The largest z-score of the moments of a chain that redraws its data, against the prior's."""
    names = ["kappa", "sd(s(z))", "sd(1|h)", "sd(1|g)", "sd(x|g)"]
    prior = dict.fromkeys(names, ob.LogNormal(-1, 0.5)) | {"kappa": ob.LogNormal(1, 0.8)}
    basis, sampler = small_problem(prior)
    rng, fixed, size = np.random.default_rng(2), basis.n_fixed, sampler.size
    problem = sampler.problem._replace(
        fixed_precision=4 * np.eye(fixed), fixed_linear=np.zeros(fixed)
    )
    sampler = ExactCountSampler(problem, sampler._names, gibbs)
    state, laws = sampler.start([rng]), problem.laws
    centres, spreads = laws[:, 1] - laws[:, 4], laws[:, 2]
    state.rate, state.centres, state.spreads = 0.0, centres + 0.2, spreads
    sampler.prepare(state)
    draws = np.empty((sweeps, sampler.width))
    for sweep in range(sweeps):
        mean = np.exp(linear_predictor(problem, state.positions[0]))
        y = counts(rng, mean, np.exp(state.positions[0, -1] + fault)).astype(float)
        sampler.problem = problem._replace(counts=y, distinct=np.array([y, np.ones(len(y))]))
        sampler.run(state, 0, rng, draws[sweep : sweep + 1])
    hypers = draws[:, size:]
    normals = [2 * draws[:, :fixed], (hypers - centres) / spreads]  # each is N(0, 1) a priori
    normals += [
        draws[:, b.start : b.stop] / np.exp(hypers[:, [j]]) for j, b in enumerate(basis.blocks)
    ]
    standard = group_prior(basis, prior)._replace(to_stored=np.eye(2))
    roots = np.linalg.cholesky(standard.covariance(hypers[:, 2:5]))
    effects = np.linalg.solve(roots, draws[:, basis.size : size].reshape(sweeps, 2, -1))
    z = np.hstack([*normals, effects.reshape(sweeps, -1)])
    moments = np.hstack([z, z**2 - 1])
    errors = moments.std(axis=0) / np.sqrt(diagnose(moments[None]).ess)
    return np.abs(moments.mean(axis=0) / errors).max()


def test_geweke_hamiltonian():
    assert geweke(False, 15_000) < 4


def test_geweke_polya_gamma():
    pytest.importorskip("polyagamma")
    assert geweke(True, 5000) < 4


def test_geweke_notices_a_wrong_likelihood():
    assert geweke(False, 4000, fault=0.5) > 5


@pytest.mark.parametrize("shape", [0.05, 2.5, 15.9, 16.0, 1e4, 5e8])
@pytest.mark.parametrize("tilt", [0.0, 1.0, -24.0, 60.0])
def test_polya_gamma_draws_have_the_right_moments(shape, tilt):
    """The package's default method is 4 to 15 standard errors off at 2.5 and at 16."""
    pytest.importorskip("polyagamma")
    n, rng = 100_000 if shape in (2.5, 16.0) else 20_000, np.random.default_rng(3)
    draws = draw_polya_gamma(rng, np.full(n, shape), np.full(n, tilt))
    terms = 1 / (2 * np.pi**2 * (np.arange(10**6) + 0.5) ** 2 + tilt**2 / 2)
    centred = draws - shape * (np.tanh(tilt / 2) / (2 * tilt) if tilt else 0.25)
    for excess in (centred, centred**2 - shape * terms @ terms):
        assert abs(excess.mean()) < 3.5 * excess.std() / np.sqrt(n)


@pytest.mark.filterwarnings("ignore:The chains have not converged")
@pytest.mark.parametrize("shift", [-4.7, 0.0, 3.0, 12.0])
def test_it_mixes_from_a_mean_count_of_a_twentieth_to_a_million(shift):
    model = ob.NegativeBinomialMCMC(PAPER, seed=0).update(paper_design(500, shift=shift))
    assert model.sample(500).summary()["ess"].min() > 200


@pytest.mark.filterwarnings("ignore:The chains have not converged")
@pytest.mark.parametrize("mean", [0.2, 50.0])
def test_it_mixes_with_many_groups(mean):
    rows, _ = grouped(200, 5, mean)
    model = ob.NegativeBinomialMCMC("y ~ x + (1 | g)", seed=0).update(rows)
    assert model.sample(500).summary()["ess"].min() > 150


@pytest.mark.parametrize("y", [[0], [0] * 30, [1000, 1010, 950], [0, 0, 0, 10**6]])
def test_tiny_samples_match_quadrature(y):
    """Promise 2. Kappa is all but unknown here, so the posterior is a funnel."""
    model = ob.NegativeBinomialMCMC("y ~ 1", seed=0).update(pd.DataFrame({"y": y}))
    draws, prior = model.draws(), model.prior_summary().loc["Intercept"]
    eta = prior["mean"] + 0.01 * np.sinh(np.linspace(-8, 8, 1201))[:, None]
    log_kappa = np.linspace(*LOG_KAPPA_BOUNDS, 281)
    kappa, height = np.exp(log_kappa), NegativeBinomial().log_prior(log_kappa)
    height = height + stats.norm.logpdf(eta, prior["mean"], prior["sd"])
    for count, times in zip(*np.unique(y, return_counts=True), strict=True):
        height += times * stats.nbinom.logpmf(count, kappa, kappa / (kappa + np.exp(eta)))
    mass = np.exp(height - np.nanmax(height)) * np.gradient(eta, axis=0)
    mass = np.nan_to_num(mass) / np.nansum(mass)
    for values, grid, own in [
        (draws["Intercept"], eta[:, 0], mass.sum(axis=1)),
        (np.log(draws["kappa"]), log_kappa, mass.sum(axis=0)),
    ]:
        assert stats.kstest(np.interp(values, grid, own.cumsum() - own / 2), "uniform")[0] < 0.05
