"""Small fits that between them run every kernel and routine. It prints any that they miss.

test_checked_kernels.py runs it with PENREG_CHECK_KERNELS=1. Sizes are no multiples of eight.
"""

import importlib
import pkgutil
from unittest import mock

import numpy as np
import pandas as pd
from problems import columns, response, simulated
from reference.adapter import family_arguments, fit_problem
from scipy import sparse

import penreg
from penreg.families.huber import Huber
from penreg.families.negbin import NegativeBinomial
from penreg.families.quantile import Quantile
from penreg.families.tweedie import Tweedie
from penreg.matrices.paired import Paired
from penreg.simd import checks
from penreg.solver import costs

FEW = {"n_lambdas": 11}


def fit(family, X, **options):
    y = response(family, X[:, :3].toarray() if sparse.issparse(X) else X)
    y = penreg.Surv(*y.T) if family == "cox" else y
    return penreg.fit_xy(X, y, family=family, **FEW | options)


def sparse_columns(n, p, density):
    return sparse.random_array((n, p), density=density, format="csc", rng=0)


def two_factors(n, levels):
    codes = np.random.default_rng(0).integers(levels, size=(2, n))
    return sparse.csc_array(np.hstack([np.eye(levels)[one, 1:] for one in codes]))


def families():
    X = columns(141, 13)
    for family in ("gaussian", "binomial", "poisson", "gamma", "multinomial", "mgaussian", "cox"):
        fit(family, X).cv(3)
    fit("binomial", X, offset=X[:, 0], weights=1 + X[:, 1] ** 2).cv(3, measure="auc")
    fit("cox", X).cv(3, measure="concordance")
    y = response("probit", X)
    penreg.fit_xy(X, y, **family_arguments("probit"), **FEW).cv(3)
    for family in (Huber(1.0), Quantile(), NegativeBinomial(2.0), Tweedie(1.5)):
        penreg.fit_xy(X, response("poisson", X), family=family, **FEW)


def ranked_families():
    for family in ("ordinal", "finegray", "clogit"):
        fit_problem(simulated(family, 141, 13), **FEW).cv(3)


def dense_storage():
    for order in "CF":
        for n, p in [(5, 1), (9, 3), (1031, 67), (67, 301)]:
            X = np.array(columns(n, p), order=order)
            fit("gaussian", X, lower=-0.2, upper=0.3)
            fit("binomial", X, alpha=0.5).summary()


def sparse_storage():
    for family in ("gaussian", "binomial", "multinomial"):
        fit(family, sparse_columns(4301, 21, 0.1)).cv(3)
        fit(family, sparse_columns(301, 1501, 0.03), alpha=0.05)
        fit(family, two_factors(1201, 401))
    fit("mgaussian", sparse_columns(301, 1501, 0.03), alpha=0.05)


def rounded_copies_and_low_rank():
    X = columns(203, 1501, correlation=0.7)
    for family in ("gaussian", "binomial"):
        fit(family, X, n_lambdas=60)
        fit(family, X, alpha=0.02)
        fit(family, X, group=np.arange(1501) // 7)


def product_columns():
    rng = np.random.default_rng(0)
    for n, count in [(31, 5), (4501, 7), (91, 71)]:
        matrix = Paired(rng.normal(size=(count, n)), *np.triu_indices(count, 1))
        p = matrix.shape[1]
        matrix.times(rng.normal(size=(3, p)))
        matrix.moments(np.ones(n))
        matrix.crosses(rng.integers(p, size=(7, 3)), np.ones(n), np.zeros(p))


def level_effects():
    X = columns(301, 3)
    data = pd.DataFrame(X, columns=["a", "b", "c"])
    data["person"] = np.arange(301) % 23
    data["year"] = np.arange(301) % 5
    for family in ("gaussian", "poisson"):
        data["y"] = response(family, X)
        penreg.fit("y ~ a + b + c | person + year", data, family=family, **FEW)
        penreg.fit("y ~ a + b + c + (1 | person)", data, family=family, **FEW)


def ridges():
    for family in ("gaussian", "binomial"):
        fit(family, columns(43, 131), alpha=0).summary()


def penalties():
    X = columns(141, 29, correlation=0.8)
    group = np.arange(29) // 3
    for family in ("gaussian", "binomial"):
        for penalty in (None, "mcp", "scad", penreg.SparseGroup()):
            fit(family, X, group=group, penalty=penalty).summary()
        fit(family, X, penalty="mcp").summary()
    with mock.patch.object(costs, "steps_before_newton", return_value=2):
        fit("gaussian", X, group=group)
    with mock.patch.multiple(
        costs, splitting_factor=lambda size: 0.0, usual_splitting=lambda *given: 1.0
    ):
        fit("gaussian", X, group=group)


TOUR = [
    families,
    ranked_families,
    dense_storage,
    sparse_storage,
    rounded_copies_and_low_rank,
    product_columns,
    level_effects,
    ridges,
    penalties,
]

if __name__ == "__main__":
    for module in pkgutil.walk_packages(penreg.__path__, "penreg."):
        importlib.import_module(module.name)
    for part in TOUR:
        part()
    print("never run:", checks.never_run())
