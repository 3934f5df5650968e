"""The compiled products and functions, at their edges and on other processors."""

import ctypes
import mmap
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

from penreg.families.kernels import exponentiate
from penreg.families.links import LOG_TAILS
from penreg.matrices.dense import Dense
from penreg.matrices.rounded import Rounded
from penreg.solver.quadratic.factored import solve_positive

quick = settings(max_examples=40, derandomize=True, database=None, deadline=None)


def test_the_exponential_is_numpys_to_the_last_digits():
    values = np.linspace(-700, 700, 100_003)

    assert_allclose(exponentiate(values.copy()), np.exp(values), rtol=1e-15)


def test_the_logs_of_the_normal_tails_are_scipys_however_far_out():
    eta = np.r_[np.linspace(-37, 37, 10_001), -1e3, -1e8, -1e100]
    event, other, _ = LOG_TAILS["probit"](eta)

    assert_allclose(event, special.log_ndtr(eta), rtol=1e-9)
    assert_allclose(other[:-3], special.log_ndtr(-eta[:-3]), rtol=1e-9)


@quick
@given(
    n=st.integers(1, 300),
    p=st.integers(1, 50),
    order=st.sampled_from("CF"),
    unit=st.sampled_from([1e-140, 1.0, 1e140]),
    seed=st.integers(0, 99),
)
def test_a_rounded_product_is_within_its_bound(n, p, order, unit, seed):
    rng = np.random.default_rng(seed)
    X = np.array(rng.standard_cauchy((n, p)) * 10.0 ** rng.uniform(-6, 6, p), order=order)
    X[:, 0], centre, scale = 1, X[0] / 2, rng.random(p)
    # A vector along a column is the one whose sum comes closest to overflowing.
    vectors = unit * np.vstack([rng.standard_t(2, (9, n)), np.zeros(n), X[:, -1] - X[:, -1].mean()])

    rounded = Rounded.of(Dense(X))
    products, errors = rounded.products(vectors, centre, scale)
    in_floats = 1e-13 * np.abs(vectors) @ (np.abs(X) + np.abs(centre))
    bounds = np.outer(errors, rounded.units[:p] * scale)
    assert (np.abs(products[:, 1:] - vectors @ (X - centre) * scale) <= bounds + in_floats).all()
    lengths = np.outer(np.linalg.norm(vectors / unit, axis=1), np.linalg.norm(X, axis=0))
    assert (bounds / unit <= 1e-3 * lengths + 1e-100).all()


@quick
@given(size=st.integers(1, 70), seed=st.integers(0, 99))
def test_the_packed_factor_solves_as_numpy_does(size, seed):
    rng = np.random.default_rng(seed)
    root, side = rng.normal(size=(size + 5, size)), rng.normal(size=size)

    expected = np.linalg.solve(root.T @ root, side)
    assert_allclose(solve_positive(root.T @ root, side), expected, rtol=1e-7, atol=1e-10)


def fenced(values, order, at_end):
    """Return a copy that lies against memory which it is fatal to read."""
    page, size = mmap.PAGESIZE, -(-values.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), dtype=np.uint8)
    for start in (0, size + page):
        fence = ctypes.c_void_p(memory.ctypes.data + start)
        assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(page), 0) == 0
    begin = page + (size - values.nbytes) * at_end
    copy = memory[begin : begin + values.nbytes].view(float).reshape(values.shape, order=order)
    copy[:] = values
    return copy


@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("at_end", [True, False])
@pytest.mark.parametrize("shape", [(3, 2801), (2801, 3), (131, 67)], ids=str)
def test_no_kernel_reads_beyond_the_users_array(order, at_end, shape):
    (n, p), rng = shape, np.random.default_rng(0)
    X, weights, vectors = rng.normal(size=shape), rng.random(n), rng.normal(size=(3, n))
    matrix, some = Dense(fenced(X, order, at_end)), min(p, 67)

    assert_allclose(matrix.transpose_times(vectors), vectors @ X, atol=1e-9)
    assert_allclose(matrix.times(X[:3]), X[:3] @ X.T, atol=1e-9)
    assert_allclose(matrix.moments(weights)[1], weights @ X**2)
    rough = Rounded.of(matrix).products(vectors, np.zeros(p), np.ones(p))[0]
    assert_allclose(rough[:, 1:], vectors @ X, atol=0.5)
    last = Dense(matrix.values[:, -some:] if at_end else matrix.values[:, :some])
    gram = last.cross(weights, np.zeros(some), np.ones(some), vectors)
    assert_allclose(gram[1:-3, 1:-3], last.values.T * weights @ last.values, atol=1e-9)


def test_products_are_right_on_a_processor_with_narrow_registers(tmp_path):
    script = """
import numpy as np
from penreg.matrices.dense import Dense
from penreg.matrices.rounded import Rounded
rng = np.random.default_rng(0)
X, vectors, ones = rng.normal(size=(301, 37)), rng.normal(size=(11, 301)), np.ones(37)
gram = Dense(X).cross(np.ones(301), 0 * ones, ones, vectors[:0], rough=True)
rough = Rounded.of(Dense(X)).products(vectors, 0 * ones, ones)[0]
for found, true in [(Dense(X).transpose_times(vectors), vectors @ X), (gram[1:, 1:], X.T @ X),
                    (rough[:, 1:], vectors @ X)]:
    print(np.abs(found - true).max())
"""
    generic = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=generic, text=True)

    assert (np.array(printed.split(), dtype=float) < [1e-11, 1e-3, 0.05]).all()
