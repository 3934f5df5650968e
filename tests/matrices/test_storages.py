"""Every way to hold X in memory gives the same products and the same fits."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import certified, simulated, violations
from reference.adapter import fit_problem
from scipy import sparse

from penreg.inputs.arrays import as_matrix
from penreg.matrices.products import product


def strided(values):
    return np.repeat(np.repeat(values, 2, axis=0), 3, axis=1)[::2, ::3]


def read_only(values):
    return np.broadcast_to(values.copy(), values.shape)


def with_split_entries(values):
    half = sparse.coo_array(values / 2)
    positions = (np.tile(half.row, 2), np.tile(half.col, 2))
    return sparse.coo_array((np.tile(half.data, 2), positions), shape=values.shape)


def with_long_indices(values):
    X = sparse.csc_array(values)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


STORAGES = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "strided": strided,
    "backwards": lambda values: values[::-1].copy()[::-1],
    "backwards columns": lambda values: values[:, ::-1].copy()[:, ::-1],
    "inner columns": lambda values: np.pad(values, ((0, 0), (1, 2)))[:, 1:-2],
    "read-only": read_only,
    "big-endian": lambda values: values.astype(">f8"),
    "int8": lambda values: values.astype(np.int8),
    "float32": lambda values: np.asfortranarray(values, dtype=np.float32),
    "csc": sparse.csc_array,
    "csr matrix of int8": lambda values: sparse.csr_matrix(values.astype(np.int8)),
    "coo with split entries": with_split_entries,
    "csc with long indices": with_long_indices,
}
# Untiled; then tall and wide past the tile size, with remainders on every loop.
SHAPES = [(31, 7), (9001, 37), (131, 2111)]
over_storages = pytest.mark.parametrize("storage", STORAGES)


def small_integers(shape):
    rng = np.random.default_rng(0)
    values = rng.integers(-100, 101, shape) * (rng.random(shape) < 0.3)
    values[:, 1] = 120 + rng.integers(0, 3, shape[0])
    return values.astype(float)


@over_storages
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_products_are_numpys(storage, shape):
    values, rng = small_integers(shape), np.random.default_rng(1)
    matrix = as_matrix(STORAGES[storage](values))
    (n, p), X = shape, values - matrix.origin
    weights, centre = rng.random(n), rng.normal(size=p)

    for count in (1, 3, 8, 17):
        coefficients, vectors = rng.normal(size=(count, p)), rng.normal(size=(count, n))
        assert_allclose(matrix.times(coefficients), coefficients @ X.T, atol=1e-8)
        assert_allclose(matrix.transpose_times(vectors), vectors @ X, atol=1e-8)
    assert_allclose(matrix.moments(weights), [weights @ X, weights @ X**2], atol=1e-8)
    some, rows = np.arange(0, min(p, 90), 3), np.arange(1, n, 2)
    assert_array_equal(matrix.columns(some).to_array(), X[:, some])
    assert_array_equal(matrix.rows(rows).to_array(), X[rows])
    if n > p:
        scale, Y = rng.random(p), rng.normal(size=(2, n))
        Z = np.column_stack([np.ones(n), (X - centre) * scale, Y.T])
        assert_allclose(matrix.cross(weights, centre, scale, Y), (Z.T * weights) @ Z, atol=1e-6)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    "shape", [(1, 9000), (9000, 1), (5, 1700), (1700, 5), (517, 1027)], ids=str
)
def test_eight_lane_product_handles_every_remainder(order, shape):
    rng = np.random.default_rng(0)
    matrix = np.array(rng.normal(size=shape), order=order)

    for count in (2, 7, 8, 9, 96, 97):
        vectors = np.array(rng.normal(size=(count, shape[0])), order=order)
        assert_allclose(product(vectors, matrix), vectors @ matrix, atol=1e-10)


@over_storages
@pytest.mark.parametrize(("family", "shape"), [("gaussian", SHAPES[2]), ("poisson", SHAPES[1])])
def test_fit_is_optimal_predicts_alike_and_leaves_the_data_alone(storage, family, shape):
    values = small_integers(shape)
    problem, X = simulated(family, X=values, alpha=0.8, weights=True), STORAGES[storage](values)

    path = fit_problem(replace(problem, X=X), n_lambdas=4, lambda_min_ratio=0.1, tol=1e-7)
    assert violations(problem, path).max() < 1.1e-7
    coef = path.coef(path.lambdas[-1]).to_numpy()
    link = path.predict(X, path.lambdas[-1], type="link")
    assert_allclose(link, coef[0] + values @ coef[1:], atol=1e-9)
    assert_array_equal(X.toarray() if sparse.issparse(X) else X, values)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "cox", "multinomial"])
@pytest.mark.parametrize("storage", ["C", "Fortran", "csc"])
@pytest.mark.parametrize("shape", [(200, 7), (60, 2500)], ids=str)
def test_huge_means_change_no_slope_and_no_held_out_error(family, storage, shape):
    problem = simulated(family, X=small_integers(shape), alpha=0.9)
    shifted = STORAGES[storage](problem.X + 1e12 * (np.arange(shape[1]) % 2 == 0))
    options = {"n_lambdas": 4, "lambda_min_ratio": 0.2, "tol": 1e-8}

    plain, far = certified(problem, **options), fit_problem(replace(problem, X=shifted), **options)
    slopes = slice(-shape[1], None)
    assert_allclose(far.coef()[slopes], plain.coef()[slopes], atol=1e-8)
    assert_allclose(far.cv(3).table["mean"], plain.cv(3).table["mean"], rtol=1e-6)


@pytest.mark.parametrize("row", [0, 59])
def test_a_far_column_is_fitted_when_its_one_stray_value_has_no_weight(row):
    problem = simulated("gaussian", X=small_integers((60, 4)), weights=np.arange(60) != row)
    X = problem.X + [1e12, 0, 0, 0]
    X[row, 0] = 0

    far, plain = (fit_problem(one).coef(0.01) for one in (replace(problem, X=X), problem))
    assert_allclose(far[1:], plain[1:], atol=1e-8)
