"""The CRPS from a mixture's recurrence, against the sum over the law's own cdf."""

import numpy as np
import pytest

from onlinebayes.families.compound.family import HURDLE, INFLATED, LINEAR, NO_EXTRA_ZEROS, QUADRATIC
from onlinebayes.families.compound.law import CompoundLaw
from onlinebayes.families.counts.crps import crps
from onlinebayes.families.counts.law import NegativeBinomialLaw
from onlinebayes.families.counts.mixtures import RULES

N = 60


def assert_every_rule_is_right(law, y):
    with np.errstate(all="ignore"):
        served = np.array([law._mixture(*rules)[1] for rules in RULES])
    assert set(served.argmax(axis=0)[served.any(axis=0)]) == set(range(len(RULES)))
    np.testing.assert_allclose(law.crps(y), crps(law, y), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("kappa", [5.0, 1e6])
def test_narrow_and_wide_log_means(kappa):
    rng = np.random.default_rng(0)
    mean, variance = rng.uniform(-2, 4, N), np.exp(rng.uniform(-6, 0.5, N))
    law = NegativeBinomialLaw(mean, variance, kappa, 1.0, None, stream=None)
    assert_every_rule_is_right(law, rng.poisson(np.exp(mean + rng.normal(size=N))))


@pytest.mark.parametrize(
    "form", [(QUADRATIC, HURDLE), (QUADRATIC, INFLATED), (LINEAR, NO_EXTRA_ZEROS)]
)
def test_doubtful_zeros_and_kappas(form):
    rng = np.random.default_rng(0)
    means = rng.uniform([-1, 1, -4], [3, 5, 1], (N, 3))
    sds = np.exp(rng.uniform([-2, -1, -1], [0, 0.6, 0.6], (N, 3)) - rng.uniform(0, 1.5, (N, 1)))
    covs = sds[:, :, None] * sds[:, None] * (0.3 + 0.7 * np.eye(3))
    law = CompoundLaw(form, means, covs, None, stream=None)
    assert_every_rule_is_right(law, rng.poisson(np.exp(means[:, 0] + rng.normal(size=N))))
