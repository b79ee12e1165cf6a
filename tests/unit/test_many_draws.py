"""The log-likelihood at many draws at once, against the one that takes a draw at a time."""

import itertools

import numpy as np
import pytest

from onlinebayes.design.part_layouts import PartRows
from onlinebayes.engines.streaming.parts.sampling.rows import Rows
from onlinebayes.families.compound.sites import row_sites
from onlinebayes.numerics.particles import CHAINS
from tests.reference.compound_counts import FORMS, probability

NO_EFFECTS = np.empty((0, 0, CHAINS))


def rows_of(form, y, censored):
    """Each has the three coefficients for its predictors."""
    n = len(y)
    columns = np.tile(np.arange(3, dtype=np.uint16), (n, 1))
    no_groups = np.zeros(n, np.int64), np.empty((n, 0)), np.zeros(4, np.int64)
    design = PartRows(columns, np.ones((n, 3)), np.arange(4), *no_groups, np.zeros((n, 3)))
    return Rows.of(form, design, y, censored, np.ones(n))


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_values_and_slopes_are_those_of_one_draw(form):
    pairs = itertools.product([0, 0, 1, 2, 2, 5, 17, 64, 65, 900], [0, 1])
    rows = rows_of(form, *np.array(list(pairs), float).T)
    noise = np.random.default_rng(0).normal(size=(3, CHAINS))
    draws = np.array([[1.0], [1.0], [-1.0]]) + 2.5 * noise
    values = rows.each(draws, NO_EFFECTS)
    total = 0
    for y, censored, found in zip(rows.y, rows.censored, values, strict=True):
        chances = probability(form, y, *draws, censored=censored > 0)
        is_told = chances > 1e-200
        assert np.ptp((found - np.log(chances + 1e-300))[is_told]) < 1e-5
        observed = np.full(CHAINS, y), np.full(CHAINS, censored)
        total += row_sites(form, *observed, draws.T.copy(), np.zeros((CHAINS, 3, 3)))[0].T
    summed, slopes, _ = rows.summed(draws, NO_EFFECTS)
    np.testing.assert_allclose(summed, values.sum(axis=0))
    np.testing.assert_allclose(slopes, total, 1e-4, 1e-4)
