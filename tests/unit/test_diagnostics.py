"""Our R-hat and ESS against arviz-stats."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from onlinebayes.posterior.diagnostics import diagnose


@pytest.mark.parametrize("chains", [2, 4])
@pytest.mark.parametrize("length", [4, 7, 10, 13, 50, 301, 2000])
def test_diagnostics_equal_those_of_arviz(chains, length):
    rng = np.random.default_rng(length)
    noise = rng.normal(size=(chains, length))
    offsets = np.arange(chains)[:, None]
    columns = [lfilter([1], [1, -memory], noise) for memory in (0, -0.7, 0.5, 0.9, 0.999)]
    columns += [noise + offsets, noise * (1 + offsets), np.exp(3 * noise)]
    columns += [np.round(noise * 4)] * (length > 10)
    ess, r_hat = diagnose(np.stack(columns, axis=2))
    np.testing.assert_allclose(ess, [array_stats.ess(c, method="bulk") for c in columns], 1e-9)
    np.testing.assert_allclose(r_hat, [array_stats.rhat(c, method="rank") for c in columns], 1e-9)


def test_promise_9_fixed_stuck_and_broken_parameters_give_no_nan():
    draws = np.random.default_rng(0).normal(size=(4, 100, 4))
    draws[:, :, 0] = 3.0
    draws[:, :, 1] = np.arange(4)[:, None]
    draws[1, 5, 2] = np.nan
    ess, r_hat = diagnose(draws)
    assert (ess[0], r_hat[0]) == (400, 1)
    assert ess[1] < 10 and r_hat[1] > 100
    assert (ess[2], r_hat[2]) == (0, np.inf)
    assert ess[3] > 200 and r_hat[3] < 1.05
    assert np.isinf(diagnose(draws[:, :3]).r_hat).all()
