"""Equal rows are solved as one, and the oracle judges the result on all rows."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from problems import FAMILIES, certified, columns, over_families, simulated, violations
from reference.adapter import fit_problem
from scipy import sparse

from penreg.solver import costs
from penreg.solver.path import solve
from penreg.solver.path.pooling import pooled

N_ROWS = 600
N_DISTINCT = 40
NOT_POOLED = ("cox", "cox_breslow", "quantile", "huber", "ordinal", "finegray", "clogit")
POOLED = [family for family in FAMILIES if family not in NOT_POOLED]


def repeated(values, seed=0):
    return values[np.random.default_rng(seed).permutation(N_ROWS) % len(values)]


def pooling_small_problems(monkeypatch):
    """Return a list that gets the number of pools of each path, or None."""
    counts = []

    def counted(*args):
        problem = pooled(*args)
        counts.append(problem and problem.matrix.shape[0])
        return problem

    monkeypatch.setattr(costs, "pooling_may_pay", lambda *_: True)
    monkeypatch.setattr(costs, "cross_products_pay", lambda *_: False)
    monkeypatch.setattr(solve, "pooled", counted)
    return counts


@pytest.fixture
def n_pools(monkeypatch):
    return pooling_small_problems(monkeypatch)


@over_families()
@pytest.mark.parametrize("storage", [np.asarray, sparse.csc_array])
def test_every_family_is_solved_on_repeated_rows(family, storage, n_pools, monkeypatch):
    problem = simulated(family, X=repeated(columns(N_DISTINCT, 6)), weights=True)
    stored = replace(problem, X=storage(problem.X))

    path = fit_problem(stored, n_lambdas=10, tol=1e-8)
    assert violations(problem, path).max() < 2e-8
    assert n_pools[-1] == (N_DISTINCT if family in POOLED else None)

    monkeypatch.setattr(costs, "pooling_may_pay", lambda *_: False)
    on_all_rows = fit_problem(stored, n_lambdas=10, tol=1e-8)
    explained = [each.table["deviance_explained"] for each in (path, on_all_rows)]
    assert_allclose(*explained, atol=1e-7)


@over_families(POOLED)
def test_rows_with_other_offsets_are_pooled_only_where_that_is_exact(family, n_pools):
    problem = simulated(family, X=repeated(columns(N_DISTINCT, 6)), offset=True, weights=True)

    certified(problem, 1e-7, n_lambdas=10)
    is_exact = family in ("poisson", "gaussian", "mgaussian", "mgaussian_standardized")
    assert n_pools[-1] == (N_DISTINCT if is_exact else None)


@over_families(["binomial", "negbin", "gamma", "multinomial"])
def test_rows_with_the_same_offset_are_pooled(family, n_pools):
    problem = simulated(family, X=repeated(columns(N_DISTINCT, 6)), offset=True)
    offset = problem.offset[np.arange(N_ROWS) % 2]

    certified(replace(problem, offset=offset), 1e-7, n_lambdas=10)
    assert n_pools[-1] == 2 * N_DISTINCT


def test_rows_that_differ_by_a_hair_stay_apart(n_pools):
    X = repeated(columns(N_DISTINCT, 6))
    X[:7, 5] += 1e-10 * np.arange(1, 8)

    certified(simulated("binomial", X=X), n_lambdas=10)
    assert n_pools == [N_DISTINCT + 7]


def test_folds_pool_their_own_rows(n_pools, monkeypatch):
    problem = simulated("binomial", X=repeated(columns(N_DISTINCT, 6)))
    # Each fold lacks some of the distinct rows altogether.
    folds = np.unique(problem.X[:, 0], return_inverse=True)[1] % 4

    on_pools = fit_problem(problem, n_lambdas=10, tol=1e-8).cv(folds=folds)
    assert n_pools == [N_DISTINCT, *[30] * 4]
    monkeypatch.setattr(costs, "pooling_may_pay", lambda *_: False)
    on_all_rows = fit_problem(problem, n_lambdas=10, tol=1e-8).cv(folds=folds)
    assert_allclose(
        on_pools.table.select_dtypes(float), on_all_rows.table.select_dtypes(float), atol=1e-6
    )


def test_a_large_table_of_factors_is_pooled_by_default(monkeypatch):
    sizes = []

    class Watched(solve.PathLoop):
        def __init__(self, problem, *args, **options):
            sizes.append(problem.matrix.shape[0])
            super().__init__(problem, *args, **options)

    monkeypatch.setattr(solve, "PathLoop", Watched)
    X = np.random.default_rng(0).integers(2, size=(20_000, 5)).astype(np.int8)

    certified(simulated("poisson", X=X, offset=True))
    assert sizes == [2**5]


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(st.data())
def test_pooling_serves_any_options(data):
    def draw(*choices):
        return data.draw(st.sampled_from(choices))

    seed = draw(*range(50))
    p = draw(3, 9, 90)
    X = repeated(columns(draw(5, 60), p, seed=seed) + draw(0, 3), seed)
    options = draw(
        {"alpha": 0.0},
        {"alpha": 0.5, "standardize": False},
        {"intercept": False},
        {"group": np.arange(p) // 3},
        {"lower": np.zeros(p)},
        {"penalty_factor": np.arange(p) / p},
    )
    weights = np.random.default_rng(seed).integers(3, size=N_ROWS)
    problem = simulated(draw("gaussian", "binomial", "poisson"), X=X, weights=weights, **options)

    with pytest.MonkeyPatch.context() as monkeypatch:
        n_pools = pooling_small_problems(monkeypatch)
        certified(problem, 1e-6, n_lambdas=8)
    assert n_pools[-1] <= 60
