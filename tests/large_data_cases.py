"""Data, a counter of chunk reads and a comparison, for the tests of Dask data."""

from collections import Counter

import dask.array as da
import numpy as np
from numpy.testing import assert_allclose

import penreg

TALL, WIDE = (600, 8), (60, 300)
EXACT = {"tol": 1e-9, "n_lambdas": 8, "lambda_min_ratio": 0.1}


def simulated(shape, family="gaussian", seed=0):
    rng, n = np.random.default_rng(seed), shape[0]
    X = rng.normal(size=shape)
    eta = X[:, 0] - X[:, 3] + 0.5 * X[:, -1]
    noisy = eta + rng.normal(size=n)
    return X, {
        "gaussian": noisy,
        "binomial": noisy > 0,
        "poisson": rng.poisson(np.exp(eta / 2)),
        "gamma": rng.gamma(3, np.exp(eta / 2)),
        "multinomial": np.digitize(noisy, [-0.7, 0.7]),
        "mgaussian": np.column_stack([noisy, X[:, 1] + rng.normal(size=n)]),
        "cox": penreg.Surv(rng.exponential(np.exp(-eta)), rng.random(n) < 0.8),
    }[family]


class Store:
    """An array that counts how often each of its chunks is read."""

    def __init__(self, values, chunks):
        self.values, self.reads = values, Counter()
        self.shape, self.dtype, self.ndim = values.shape, values.dtype, values.ndim
        self.array = da.from_array(self, chunks, name=False, meta=values[:0, :0])

    def __getitem__(self, at):
        self.reads[at[0].start, at[1].start] += 1
        return self.values[at].copy()

    def passes(self):
        """Return the most reads of any chunk since the last call."""
        most = max(self.reads.values(), default=0)
        self.reads.clear()
        return most


def assert_same_path(path, expected, atol=1e-6):
    assert_allclose(path.lambdas, expected.lambdas, rtol=1e-7)
    assert list(path.coef().index) == list(expected.coef().index)
    assert_allclose(path.coef(standardized=True), expected.coef(standardized=True), atol=atol)


def assert_same_cv(path, expected, *folds, **options):
    cv, wanted = path.cv(*folds, **options), expected.cv(*folds, **options)
    assert_allclose(cv.table, wanted.table, rtol=1e-5, atol=1e-8)
    return cv, wanted
