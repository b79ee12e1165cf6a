"""The description of a model's sds and correlations, and its compiled prior."""

import numpy as np
import pytest
from scipy import stats

import onlinebayes as ob
from onlinebayes.design.basis import Basis
from onlinebayes.design.components import VarianceComponents
from onlinebayes.design.effects import GroupEffects
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.formula import parse
from onlinebayes.design.layout import Layout
from onlinebayes.numerics.arrow import Arrow
from onlinebayes.numerics.components import add_precision, log_prior
from onlinebayes.numerics.jit import kernel
from tests.reference.arrows import dense_matrix

PRIOR = {"sd(x|g)": ob.LogNormal(-3, 0.5), "sd(s(w))": ob.Normal(1, 2)}
LAWS = [ob.HalfCauchy(3), ob.LogNormal(1, 0.2), ob.Normal(0, 2), ob.Normal(5, 1), ob.Normal(-4, 1)]


def described(bar):
    rng = np.random.default_rng(0)
    columns = {"x": 50 + 20 * rng.normal(size=200), "z": rng.normal(size=200)}
    columns |= {"g": rng.integers(6, size=200), "h": rng.integers(4, size=200)}
    columns |= {"w": rng.random(200), "y": rng.random(200)}
    encoder = Encoder([parse(f"y ~ s(w, k=6) + (1 + center(x) + z {bar} g) + (1 | h)")])
    rows = encoder.read(columns)[0]
    layout = Layout.start(encoder, eliminate=True).grow(rows)
    basis = Basis(layout, layout.gram(rows), encoder)
    return VarianceComponents(basis, PRIOR, 2.0), basis, rows, columns


@kernel
def _compiled(components, parameters, coefficients, gradient, arrow):
    scratch = np.zeros((2, 4, 4))
    add_precision(arrow, components.spans, parameters, scratch)
    return log_prior(components, parameters, coefficients, gradient, scratch)


def test_names_and_kinds():
    sds = ["sd(s(w))", "sd(1|h)", "sd(1|g)", "sd(x|g)", "sd(z|g)"]
    correlated = described("|")[0]
    assert correlated.names == [*sds, "cor(1,x|g)", "cor(1,z|g)", "cor(x,z|g)"]
    assert correlated.kinds == ["sd"] * 5 + ["correlation"] * 3
    assert described("||")[0].names == correlated.sd_names == sds


def test_reported_values_give_each_row_the_variance_that_the_parameters_do():
    components, basis, rows, columns = described("|")
    parameters = np.random.default_rng(1).normal(size=8)
    reported = components.report(parameters)
    correlation = np.eye(3)
    correlation[np.triu_indices(3, 1)] = correlation[np.tril_indices(3, -1)] = reported[5:]
    raw = np.array([np.ones(200), columns["x"], columns["z"]]) * reported[2:5, None]
    standardised = GroupEffects(basis).entries(rows)[1]
    covariance = components.eliminated.covariance(parameters[2:])
    np.testing.assert_allclose(
        raw.T @ correlation @ raw, standardised.T @ covariance @ standardised, atol=1e-9
    )


@pytest.mark.parametrize("bar", ["|", "||"])
def test_the_compiled_prior_matches_scipy(bar):
    components, basis, _, columns = described(bar)
    rng, gaps = np.random.default_rng(1), []
    for _ in range(3):
        parameters = rng.normal(size=len(components.names))
        coefficients = rng.normal(size=basis.size + 18)
        gradient, arrow = np.zeros(len(coefficients)), Arrow.zeros(basis.size, 6, 3)
        found = _compiled(components.encoded(), parameters, coefficients, gradient, arrow)
        np.testing.assert_allclose(gradient, -dense_matrix(arrow) @ coefficients)

        sds = np.exp(parameters[:5])
        expected = stats.norm(1, 2).logpdf(sds[0]) + stats.cauchy(0, 2).logpdf(sds[[1, 2, 4]]).sum()
        expected += parameters[[0, 1, 2, 4]].sum() + stats.norm.logpdf(parameters[5:]).sum()
        expected += stats.norm(-3, 0.5).logpdf(np.log(sds[3] / columns["x"].std()))
        for each in components.components:
            law = stats.multivariate_normal(cov=each.covariance(parameters[each.parameters]))
            expected += law.logpdf(coefficients[each.coefficients].reshape(each.width, -1).T).sum()
        gaps.append(found - expected)
    np.testing.assert_allclose(gaps, gaps[0])


@pytest.mark.parametrize("law", LAWS, ids=str)
def test_a_law_knows_its_slope_and_its_mode(law):
    for x in (0.3, 4.0):
        low, high = law.log_density_of_log(np.log(x) + np.array([-1e-6, 1e-6]))
        assert np.subtract(*law.slope_parts(x)) == pytest.approx((high - low) / 2e-6, abs=1e-5)
    assert np.subtract(*law.slope_parts(np.exp(law.mode_of_log()))) == pytest.approx(0, abs=1e-9)
