"""The count kernels against their plain twins."""

import numpy as np
import pytest
from scipy.linalg import block_diag

import onlinebayes as ob
from onlinebayes.engines.streaming.sites import fill_sites, settled_site
from onlinebayes.engines.streaming.sums import accumulate
from onlinebayes.families.counts import histograms
from onlinebayes.families.negative_binomial import NegativeBinomial
from onlinebayes.families.polya_gamma import PolyaGamma
from onlinebayes.numerics.jit import kernel
from tests.reference import count_batch
from tests.reference.count_streams import grouped, paper_design


@pytest.mark.parametrize("polya", [False, True])
@pytest.mark.parametrize("kappa", [0.2, 4.0, 3000.0])
def test_sites_match_quadrature(kappa, polya):
    rng = np.random.default_rng(0)
    m, v = rng.uniform(-4, 6, 2000), np.exp(rng.uniform(-9, 0.4, 2000))
    y, (g, w) = rng.poisson(np.exp(m)).astype(float), np.empty((2, 2000))
    fill_sites(PolyaGamma() if polya else NegativeBinomial(), y, kappa, m, v, g, w)
    weight, linear = count_batch.sites(y, kappa, m, v, polya)
    np.testing.assert_allclose(w, weight, rtol=5e-3)
    np.testing.assert_allclose((g + w * m - linear) / w, 0, atol=2e-2)


@kernel
def _one_row(family, y, kappa, m, v):
    return settled_site(family, y, kappa, m, v, 1.0)


def test_a_surprising_row_does_not_overshoot():
    g, w = _one_row(NegativeBinomial(), 1000.0, 1000.0, 0.0, 1.0)
    assert g / (1 + w) == pytest.approx(np.log(1000), abs=0.05)


@pytest.mark.parametrize("shift", [-4, 0, 7])
def test_histograms_know_the_likelihood_at_every_kappa(shift):
    table = paper_design(400, shift=shift)
    model = ob.NegativeBinomialRegression("y ~ x1").update(table)
    rows, memory = model.engine.encoder.read(table)[0], model.engine.state.memory
    m, v = table.eta.to_numpy().copy(), np.geomspace(1e-5, 0.2, 400)
    sums = accumulate(model.engine.spec, memory.layout, rows, np.ones(400), (m, v), 1, np.ones(1))
    kappas, found = np.geomspace(0.05, 1e6, 9), np.zeros(9)
    histograms.add_log_likelihood(sums.family_sums, kappas, found)
    expected = [count_batch.expected_log_likelihood(table.y.to_numpy(), k, m, v) for k in kappas]
    np.testing.assert_allclose(found - found[2], expected - expected[2], rtol=1e-3, atol=0.02)


@pytest.mark.parametrize("approximation", ["gaussian", "polya-gamma"])
def test_the_fit_with_eliminated_groups_matches_a_dense_one(approximation):
    table = grouped(30, 12, 3.0)[0].assign(z=np.linspace(0, 1, 360), e=np.linspace(1, 2, 360))
    formula = "y ~ s(z, k=8) + x + (1 + x | g) + offset(log(e))"
    model = ob.NegativeBinomialRegression(formula, kappa=2.5, approximation=approximation)
    solver, solution = model.update(table).engine.state.view(model.engine.spec)[1:3]
    basis, hyper, rows = solver.basis, solution.hyper, model.engine.encoder.read(table)[0]
    effects = np.column_stack([np.ones(360), table.x - table.x[0]])
    members = rows[:, basis.layout.grouping.factor, None] == np.arange(30)
    matrix = np.hstack(
        [basis.matrix(rows), (members[:, :, None] * effects[:, None]).reshape(360, -1)]
    )
    precision = block_diag(
        solver.fixed_prior[0],
        np.eye(6) * np.exp(-2 * hyper.log_sds["sd(s(z))"]),
        *[np.linalg.inv(solver.group_prior.covariance(hyper.group))] * 30,
    )
    linear = np.pad(solver.fixed_prior[1], (0, 66))
    offset, polya = np.log(table.e.to_numpy()), approximation != "gaussian"
    mean, cov = count_batch.fit(matrix, table.y.to_numpy(), offset, 2.5, precision, linear, polya)
    sd = np.sqrt(np.sum(matrix @ cov * matrix, axis=1))
    means, variances = solution.posterior.points(basis.layout, rows)  # given the fitted sds
    np.testing.assert_allclose((means - matrix @ mean - offset) / sd, 0, atol=0.02)
    np.testing.assert_allclose(np.sqrt(variances), sd, rtol=0.01)
