"""Products that are never formed act as those that are."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from penreg.matrices.paired import Paired


@pytest.mark.parametrize(("n", "count"), [(31, 5), (4500, 24), (90, 170)])
def test_every_product_is_numpys(n, count):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(count, n))
    vectors[0] = 1
    vectors[1] += 1000
    left, right = np.triu_indices(count, 1)
    matrix = Paired(vectors, left, right).near_zero()
    X = (vectors[left] * vectors[right]).T - matrix.origin
    p = X.shape[1]
    weights, centre = rng.random(n), rng.normal(size=p)

    assert matrix.origin[0] > 990
    coefficients, residuals = rng.normal(size=(3, p)), rng.normal(size=(3, n))
    coefficients[:, ::3] = 0
    assert_allclose(matrix.times(coefficients), coefficients @ X.T, atol=1e-8)
    assert_allclose(matrix.times(np.zeros((2, p))), np.zeros((2, n)))
    assert_allclose(matrix.transpose_times(residuals), residuals @ X, atol=1e-8)
    assert_allclose(matrix.moments(weights), [weights @ X, weights @ X**2], atol=1e-8)
    some, rows = np.arange(0, p, 3), np.arange(1, n, 2)
    assert_array_equal(matrix.columns(some).to_array(), X[:, some])
    assert_array_equal(matrix.rows(rows).to_array(), X[rows])
    (sums,) = matrix.sum_over_stored(lambda stored, rows: (weights[rows] @ stored.dense,))
    assert_allclose(sums, weights @ X, atol=1e-8)
    sets = rng.integers(p, size=(7, 3))
    within = (X - centre)[:, sets]
    expected = np.einsum("i,igj,igk->gjk", weights, within, within)
    assert_allclose(matrix.crosses(sets, weights, centre), expected, atol=1e-8)
    if n > p:
        scale, Y = rng.random(p), rng.normal(size=(2, n))
        Z = np.column_stack([np.ones(n), (X - centre) * scale, Y.T])
        assert_allclose(matrix.cross(weights, centre, scale, Y), (Z.T * weights) @ Z, atol=1e-6)
