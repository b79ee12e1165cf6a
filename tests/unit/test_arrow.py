"""The arrow solver against dense algebra."""

import numpy as np
import pytest

from onlinebayes.numerics import arrow, elimination
from onlinebayes.numerics.arrow import Arrow
from onlinebayes.numerics.jit import kernel
from tests.reference.arrows import dense_matrix, random_arrow

SHAPES = [(3, 0, 0), (0, 5, 2), (4, 1, 1), (5, 7, 3), (9, 130, 2), (40, 8, 4)]


@kernel
def _every_operation(factor, vectors):
    if not arrow.factorise(factor):
        return np.nan
    arrow.whiten(factor, vectors[0])
    arrow.colour(factor, vectors[1])
    arrow.standardise(factor, vectors[2], vectors[2])
    return arrow.half_log_determinant(factor)


@pytest.mark.parametrize("shape", SHAPES)
def test_every_operation_matches_the_dense_twin(shape):
    rng = np.random.default_rng(0)
    precision = random_arrow(rng, *shape)
    matrix = dense_matrix(precision)
    levels_first = np.roll(np.arange(len(matrix)), -shape[0])
    factor = np.empty_like(matrix)
    both = np.ix_(levels_first, levels_first)
    factor[both] = np.linalg.cholesky(matrix[both])
    vector = rng.normal(size=len(matrix))
    found = np.tile(np.append(vector, 7.0), (3, 1))

    half_log_determinant = _every_operation(precision, found)

    expected = [
        np.linalg.solve(factor, vector),
        np.linalg.solve(factor.T, vector),
        factor.T @ vector,
    ]
    np.testing.assert_allclose(found[:, :-1], expected, atol=1e-9)
    assert (found[:, -1] == 7.0).all()
    assert half_log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1] / 2)


@pytest.mark.parametrize("part", ["core", "blocks"])
@pytest.mark.parametrize("entry", [-1.0, np.nan])
def test_an_indefinite_arrow_is_reported(part, entry):
    rng = np.random.default_rng(0)
    precision = random_arrow(rng, 3, 4, 2)
    getattr(precision, part)[..., 1, 1] = entry
    assert np.isnan(_every_operation(precision, np.zeros((3, 11))))


@pytest.mark.parametrize(("size", "count", "effects"), SHAPES)
def test_the_conditional_form_matches_the_dense_twin(size, count, effects):
    rng = np.random.default_rng(0)
    core, blocks, border = random_arrow(rng, size, count, effects)
    covariance = np.eye(effects) + 0.5
    linear, own = rng.normal(size=size), rng.normal(size=(count, effects))
    matrix = dense_matrix(Arrow(core, blocks + np.linalg.inv(covariance), border))
    joint = np.linalg.inv(matrix)
    mean = joint @ np.append(linear, own.T)

    levels = np.concatenate([border, blocks, own[..., None]], axis=2)
    reduced = elimination.reduce(core, linear, levels, covariance)
    theta, root = elimination.solve(reduced.precision, reduced.linear)

    np.testing.assert_allclose(theta, mean[:size], atol=1e-9)
    np.testing.assert_allclose(root @ root.T, joint[:size, :size], atol=1e-9)
    for g, level in enumerate(reduced.levels[:-1]):
        places, gain = size + g + count * np.arange(effects), level[:, :size]
        marginal = level[:, size:-1] + gain @ root @ root.T @ gain.T
        np.testing.assert_allclose(level[:, -1] - gain @ theta, mean[places], atol=1e-9)
        np.testing.assert_allclose(marginal, joint[np.ix_(places, places)], atol=1e-9)
    np.testing.assert_array_equal(reduced.levels[-1, :, size:-1], covariance)


def test_a_matrix_that_is_singular_to_rounding_is_lifted_and_a_worse_one_refused():
    factor, inverse = elimination.factorise(np.ones((3, 3)))
    np.testing.assert_allclose(factor @ factor.T, 1, atol=1e-10)
    np.testing.assert_allclose(inverse @ factor, np.eye(3), atol=1e-6)
    for matrix in (np.diag([1.0, np.nan, 1.0]), -np.eye(3), np.diag([np.inf, 1.0])):
        with pytest.raises(elimination.Indefinite):
            elimination.factorise(matrix)
