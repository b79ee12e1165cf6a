"""The exact count sampler draws from the right law, and mixes at every mean count."""

import math

import numba
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import onlinebayes as ob
from onlinebayes.engines.exact.density import Scratch, log_density
from onlinebayes.engines.exact.sampler import ExactCountSampler
from onlinebayes.engines.exact.target import variance_components
from onlinebayes.families.choice import count_family
from onlinebayes.families.counts.polya_draws import draw_polya_gamma
from onlinebayes.families.negative_binomial import LOG_KAPPA_BOUNDS, NegativeBinomial
from onlinebayes.posterior.diagnostics import diagnose
from tests.reference.count_streams import PAPER, counts, grouped, paper_design

RICH = "y ~ x + s(z, k=5, range=(0, 1)) + (1 + x | g) + (1 | h) + offset(o)"


def small_target(prior, kappa=None, formula=RICH):
    rng, n = np.random.default_rng(0), 12
    rows = dict(zip("xzo", rng.random((3, n)), strict=True))
    rows |= {"y": rng.poisson(3, n), "g": np.arange(n) % 3, "h": np.arange(n) % 2}
    model = ob.NegativeBinomialMCMC(formula, prior=prior, kappa=kappa).update(rows)
    data, sampler = model.engine.present()
    return data.bases[0], sampler.target


@numba.njit
def density(family, target, position, scratch):
    return log_density(family, target, position, scratch, position.size > 0, position.size > 0)


@pytest.mark.parametrize("bar", ["|", "||"])
@pytest.mark.parametrize("atoms", [None, [math.inf]], ids=["learned", "poisson"])
def test_the_density_is_scipys_with_the_variational_models_priors(atoms, bar):
    prior = {"sd(x|g)": ob.Normal(0.5, 2), "sd(1|h)": ob.LogNormal(1, 2), "x": ob.Normal(1, 0.3)}
    basis, target = small_target(prior, atoms, RICH.replace("x | g", f"x {bar} g"))
    family, size = count_family(atoms, False, prior), target.size
    components = variance_components(basis, prior)
    assert ("cor(1,x|g)" in components.names) == (bar == "|")

    def naive(position):
        kappa, mean = np.exp(position[-1]), np.exp(target.linear_predictor(position))
        law = stats.poisson(mean) if atoms else stats.nbinom(kappa, kappa / (kappa + mean))
        fixed = position[: basis.n_fixed]
        total = law.logpmf(target.counts).sum() + family.log_prior(position[-1])
        total += fixed @ (target.fixed_linear - target.fixed_precision @ fixed / 2)
        for each in components.components:
            own = position[size:][each.parameters]
            levels = position[each.coefficients].reshape(each.width, -1).T
            total += stats.multivariate_normal.logpdf(levels, cov=each.covariance(own)).sum()
            for law, log_sd in zip(each.laws, own[: each.width] - np.log(each.units), strict=True):
                total += law.log_density_of_log(log_sd)
            total -= own[each.width :] @ own[each.width :] / 2
        return total

    scratch, width = Scratch.of(target), size + len(components.names) + 1
    positions = 0.5 * np.random.default_rng(1).standard_normal((5, width))
    if atoms:
        positions[:, -1] = target.atoms[0]
    gaps = [density(family, target, at, scratch) - naive(at) for at in positions]
    assert np.ptp(gaps) < 1e-8
    nudges = 1e-6 * np.eye(width)[:size]
    slopes = [(naive(positions[-1] + h) - naive(positions[-1] - h)) / 2e-6 for h in nudges]
    np.testing.assert_allclose(scratch.gradient, slopes, atol=1e-5)


def geweke(sweeps, atoms=None, gibbs=False, fault=0.0):
    """The largest z-score of the moments of a chain that redraws its data, against the prior's."""
    prior = dict.fromkeys(["sd(s(z))", "sd(1|h)", "sd(1|g)", "sd(x|g)"], ob.LogNormal(-1, 0.5))
    prior |= {} if atoms else {"kappa": ob.LogNormal(1, 0.8)}
    basis, target = small_target(prior, atoms)
    rng, fixed, size = np.random.default_rng(2), basis.n_fixed, target.size
    target = target._replace(fixed_precision=4 * np.eye(fixed), fixed_linear=np.zeros(fixed))
    components, laws = variance_components(basis, prior), target.components.laws
    family = count_family(atoms, gibbs, prior)
    sampler = ExactCountSampler(family, target, [*components.names, "kappa"])
    state = sampler.start([rng])
    centres, spreads = laws[:, 1] - laws[:, 4], laws[:, 2].copy()
    if atoms:
        centres[-1], spreads[-1] = target.atoms.mean(), target.atoms.std() or 1.0
    state.rate, state.centres, state.spreads = 0.0, centres + 0.2, spreads
    sampler.prepare(state)
    draws = np.empty((sweeps, sampler.width))
    for sweep in range(sweeps):
        mean = np.exp(target.linear_predictor(state.positions[0]))
        if atoms == [math.inf]:
            y = counts(rng, mean, 1 / fault) if fault else rng.poisson(mean)
        else:
            y = counts(rng, mean, np.exp(state.positions[0, -1] + fault))
        sampler.target = target.with_counts(y.astype(float))
        sampler.run(state, 0, rng, draws[sweep : sweep + 1])
    hypers = draws[:, size:]
    moving = hypers.std(axis=0) > 1e-9
    assert moving[:-1].all() and moving[-1] == (atoms != [math.inf])
    standard = [2 * draws[:, :fixed], ((hypers - centres) / spreads)[:, moving]]  # mean 0, sd 1
    for each in components.components:
        levels = draws[:, each.coefficients].reshape(sweeps, each.width, -1)
        standard += [np.linalg.solve(each.root(hypers[:, each.parameters]), levels)]
    z = np.hstack([values.reshape(sweeps, -1) for values in standard])
    moments = np.hstack([z, z**2 - 1])
    errors = moments.std(axis=0) / np.sqrt(diagnose(moments[None]).ess)
    return np.abs(moments.mean(axis=0) / errors).max()


@pytest.mark.parametrize(
    "atoms", [None, [0.5, 1, 3, 4, 30], [math.inf]], ids=["learned", "atoms", "poisson"]
)
def test_geweke_hamiltonian(atoms):
    assert geweke(15_000, atoms) < 4


def test_geweke_polya_gamma():
    pytest.importorskip("polyagamma")
    assert geweke(5000, gibbs=True) < 4


@pytest.mark.parametrize("atoms", [None, [math.inf]], ids=["learned", "poisson"])
def test_geweke_notices_a_wrong_likelihood(atoms):
    assert geweke(4000, atoms, fault=0.5) > 5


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
    log_kappa = np.linspace(*LOG_KAPPA_BOUNDS, 521)
    kappa, height = np.exp(log_kappa), NegativeBinomial().log_prior(log_kappa)
    height = height + stats.norm.logpdf(eta, prior["mean"], prior["sd"])
    for count, times in zip(*np.unique(y, return_counts=True), strict=True):
        logit = eta - log_kappa  # SciPy's own law rounds its probability to one at a huge kappa
        height -= times * (special.betaln(kappa, count + 1) + np.log(kappa + count))
        height -= times * (kappa * np.logaddexp(0, logit) + count * np.logaddexp(0, -logit))
    mass = np.exp(height - np.nanmax(height)) * np.gradient(eta, axis=0)
    mass = np.nan_to_num(mass) / np.nansum(mass)
    for values, grid, own in [
        (draws["Intercept"], eta[:, 0], mass.sum(axis=1)),
        (np.log(draws["kappa"]), log_kappa, mass.sum(axis=0)),
    ]:
        assert stats.kstest(np.interp(values, grid, own.cumsum() - own / 2), "uniform")[0] < 0.05
