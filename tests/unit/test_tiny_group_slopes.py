"""Group slopes that the rows hardly inform still get a law with some width."""

import numpy as np
import pytest

from onlinebayes.engines.variances.group_sds import GroupSds


class Reported:
    """Stands for a `GroupPrior` of two sds and a correlation."""

    laws = None, None

    def draws(self, parameters, information, size):
        covariance = np.linalg.inv(information)
        return np.random.default_rng(0).multivariate_normal(parameters, covariance, size)

    def report(self, parameters):
        return parameters


def test_weights_on_one_candidate_leave_the_sds_their_spread():
    sds = GroupSds(Reported(), np.zeros(3), 4 * np.eye(3), None, weights=np.eye(64)[5])
    assert sds.draws(4000).std(axis=0) == pytest.approx([0.5] * 3, rel=0.1)
