"""Which covariates bring a journal."""

import numpy as np
import pytest

from onlinebayes.engines.streaming.journal.pull import Standing
from onlinebayes.engines.streaming.journal.strays import pulled_slots


@pytest.mark.parametrize(("tilt", "pulled"), [(0.01, []), (0.1, [0])])
def test_a_sure_tilt_must_also_matter(tilt, pulled):
    rng = np.random.default_rng(0)
    x = rng.standard_t(8, 20_000)
    y = rng.poisson(np.exp(6 + tilt * x)).astype(float)
    standing = Standing(y, np.full(len(x), 6.0), np.zeros(len(x)), np.ones(len(x)), False)
    assert standing.tilt(x[:, None]) > 0
    assert pulled_slots([0], x[:, None], standing) == pulled
