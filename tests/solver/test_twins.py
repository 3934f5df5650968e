"""Of equal columns a lasso takes the first, unless the optimum needs another too."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import certified, columns, over_families, simulated, violations
from reference.adapter import fit_problem
from scipy import sparse

import penreg

N_ROWS = 60
N_COMMON = 5
N_RARE = 900


def words():
    """Return a few common words, and many that are in one document each; and those documents."""
    rng = np.random.default_rng(0)
    documents = rng.integers(N_ROWS, size=N_RARE)
    rare = np.eye(N_ROWS)[:, documents] * rng.integers(1, 4, N_RARE)
    return np.hstack([rng.poisson(1, (N_ROWS, N_COMMON)), rare]), documents


def sparse_path(problem):
    path = fit_problem(replace(problem, X=sparse.csc_array(problem.X)), n_lambdas=30, tol=1e-6)
    assert violations(problem, path).max() < 1.1e-6
    return path


def rare_words_in(path):
    return np.flatnonzero(path.coef().iloc[-N_RARE:].any(axis=1))


@over_families(["gaussian", "binomial", "poisson", "cox"])
def test_only_the_first_of_a_documents_own_words_enters(family):
    X, documents = words()
    used = rare_words_in(sparse_path(simulated(family, X=X)))

    assert len(used) > 10
    assert set(used) <= set(np.unique(documents, return_index=True)[1])


@over_families(["multinomial", "multinomial_grouped", "mgaussian"])
def test_equal_columns_are_solved_with_several_outputs(family):
    path = sparse_path(simulated(family, X=words()[0]))

    assert len(path.lambdas) > 20


@pytest.mark.parametrize(
    "options",
    [
        {"standardize": False},
        {"penalty_factor": np.resize([2, 1, 1], N_COMMON + N_RARE)},
        {"weights": np.arange(N_ROWS) % 4},
    ],
)
def test_columns_are_equal_only_under_an_equal_penalty(options):
    path = sparse_path(simulated("gaussian", X=words()[0], **options))

    assert len(rare_words_in(path)) > 10


def test_a_second_of_equal_columns_enters_once_the_first_is_at_its_bound():
    X, documents = words()
    bounds = np.full(X.shape[1], 0.2)
    used = rare_words_in(sparse_path(simulated("gaussian", X=X, lower=-bounds, upper=bounds)))

    assert len(used) > len(set(documents[used]))


def test_an_elastic_net_shares_an_effect_among_equal_columns():
    X, documents = words()
    slopes = sparse_path(simulated("gaussian", X=X, alpha=0.5)).coef().iloc[-N_RARE:, -1]
    effects = slopes.to_numpy() * X[:, N_COMMON:].sum(axis=0)

    of_one_document = effects[documents == documents[np.abs(effects).argmax()]]
    assert len(of_one_document) > 1
    assert_allclose(of_one_document, of_one_document[0], rtol=1e-3)


def test_of_groups_that_span_all_rows_one_enters():
    problem = simulated("gaussian", X=columns(20, 1200), group=np.arange(1200) // 24)
    slopes = certified(problem, 1e-6, n_lambdas=20).coef().iloc[1:]

    assert np.flatnonzero(slopes.any(axis=1)).tolist() == list(range(24))


@over_families(["gaussian", "binomial", "cox", "multinomial"])
@pytest.mark.parametrize("p", [6, 300])
def test_repeated_dense_columns_change_neither_the_fit_nor_its_degrees_of_freedom(family, p):
    X = columns(100, p)
    options = {"n_lambdas": 20, "lambda_min_ratio": 0.05}
    once = certified(simulated(family, X=X), 1e-8, **options)
    repeated = np.hstack([X, 3 - 2 * X[:, :4], X[:, :2]])
    twice = certified(simulated(family, X=repeated), 1e-8, **options)

    assert_allclose(twice.table["df"], once.table["df"])
    assert not twice.coef().iloc[-6:].any(axis=None)


@over_families(["gaussian", "binomial"])
def test_a_county_with_one_town_is_solved(family):
    towns = np.random.default_rng(0).permutation(1500) % 300
    counties = np.where(towns < 200, towns // 5, towns - 160)
    X = np.hstack([np.eye(300)[towns, 1:], np.eye(140)[counties, 1:]])

    for order in (X, X[:, ::-1]):
        sparse_path(simulated(family, X=order))


def test_levels_on_one_side_of_a_quantile_are_no_twins():
    levels = np.repeat(np.arange(5), 20)
    y = np.array([50.0, 10, 20, 80, 90])[levels] + np.random.default_rng(0).normal(size=100)
    X = np.eye(5)[levels, 1:]

    model = penreg.fit_xy(X, y, family="quantile", lambdas=[1e-3]).at(1e-3)

    assert_allclose(model.coef(), [50, -40, -30, 30, 40], atol=1)


@pytest.mark.parametrize(
    ("family", "scale"), [("quantile", 1), ("quantile", 1e5), ("gaussian", 1e12), ("huber", 1e-12)]
)
@pytest.mark.parametrize("n", [60, 500])
def test_indicators_whose_gradients_tie_are_no_twins(family, scale, n):
    rng = np.random.default_rng(0)
    X = 1.0 * (rng.random((n, 600)) < 3 / n)
    X = X[:, X.any(axis=0)]
    y = scale * (X[:, :50].sum(axis=1) + rng.integers(4, size=n))

    certified(replace(simulated(family, X=X), y=y), n_lambdas=20, lambda_min_ratio=0.1)


@over_families(["gaussian", "binomial", "cox"])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csc_array])
def test_a_column_in_other_units_is_a_twin_though_its_mean_is_large(family, storage):
    for seed in range(10):
        problem = simulated(family, 300, 5, seed=seed)
        centimetres = np.round(170 + 8 * problem.X, 1)
        X = np.hstack([centimetres, centimetres / 2.54])

        path = fit_problem(replace(problem, X=storage(X)), n_lambdas=10)

        assert not path.coef().iloc[-5:].any(axis=None)
