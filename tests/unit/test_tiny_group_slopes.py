"""Group slopes that the rows hardly inform still get a law with some width."""

import numpy as np
import pytest

import onlinebayes as ob
from tests.reference.crossed import table


def test_weights_on_one_candidate_leave_the_sds_their_spread():
    model = ob.NegativeBinomialRegression("y ~ x + (1 + x | g)").update(table(200, 20, 1))
    (sds,) = model.engine.approximation().widths.groups
    lone = sds._replace(weights=np.eye(len(sds.weights))[5])
    assert lone.draws(4000).std(axis=0) == pytest.approx(sds.draws(4000).std(axis=0), rel=0.1)
