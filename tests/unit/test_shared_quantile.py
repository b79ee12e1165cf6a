"""Quantiles of many rows at once are those of the same law as for a few."""

import numpy as np
import pytest

import onlinebayes as ob
from examples.sur_paper_table import FORMULAS, simulate

pytestmark = pytest.mark.filterwarnings("ignore:The chains have not converged")


@pytest.mark.parametrize("errors", ["normal", "student-t", "dp-mixture"])
@pytest.mark.parametrize("fitted_rows", [15, 300])
def test_the_cdf_gives_each_probability_back(errors, fitted_rows):
    model = ob.SUR(FORMULAS, errors=errors, seed=0).update(simulate(fitted_rows)).sample(100)
    rows = simulate(2100, seed=1)
    rows = rows.sort_values(rows.columns[0])
    rows.iloc[-50:] *= 30  # far from the fitted rows
    law = model.predictive(rows)
    for q in (1e-4, 0.05, 0.5):
        np.testing.assert_allclose(law.cdf(law.ppf(q)), q, rtol=1e-4)
        np.testing.assert_allclose(law.sf(law.ppf(1 - q)), q, rtol=1e-4)
    lower, upper = law.marginal("y2").interval(0.9)
    few = model.predictive(rows[-100:]).interval(0.9)
    np.testing.assert_allclose([lower[-100:, 0], upper[-100:, 0]], np.array(few)[..., 1], atol=1e-4)
    assert np.isinf(law.interval(1)).all()
