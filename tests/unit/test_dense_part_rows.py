"""The kernels for dense rows of several parts agree with the sparse ones."""

import numpy as np
import pytest

import onlinebayes as ob
from onlinebayes.engines.streaming.parts import dense_rows
from tests.reference.compound_counts import OPTIONS, table


@pytest.mark.parametrize("name", OPTIONS)
def test_points_and_sums_are_the_sparse_kernels(name, monkeypatch):
    model = ob.NegativeBinomialRegression("y ~ a * b + offset(a)", **OPTIONS[name])
    engine = model.update(table(OPTIONS[name], 700)).engine
    memory = engine.state.memory
    weights = np.random.default_rng(0).normal(size=700)
    first = memory.likelihood(engine.spec)
    sites = first.sites(first.points(memory.posterior))  # they magnify the points' last digits

    def results(is_dense):
        live = memory.likelihood(engine.spec)
        assert (live._dense is not None) == is_dense
        points = live.points(memory.posterior)
        sums = live.sums(weights, points[0], sites)
        half = sums.dense[:, :-1]
        return *points, half + half.T, sums.dense[:, -1], *sums.arrays()[1:]

    dense = results(True)
    monkeypatch.setattr(dense_rows, "_LEAST_ROWS", 701)
    for ours, theirs in zip(dense, results(False), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-9, 1e-10)
