"""The families that have a shape work with every storage, penalty and term, and as estimators."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from problems import certified, over_families, simulated
from reference.adapter import family_arguments, fit_problem
from scipy import sparse

import penreg
from penreg.sklearn import PenalizedRegressor

over_shaped = over_families(["quantile", "huber", "negbin", "tweedie_by_name"])


@over_shaped
@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 0},
        {"p": 150, "alpha": 0.5},
        {"intercept": False, "standardize": False},
        {"penalty_factor": np.array([0, 1, 3, np.inf, 1, 1]), "lower": -0.2, "upper": 0.5},
        {"group": np.array([0, 0, 1, 1, 2, 2])},
    ],
    ids=lambda options: ", ".join(options),
)
def test_paths_are_optimal_under_every_option(family, options):
    path = certified(simulated(family, weights=True, offset=True, **options), n_lambdas=10)

    assert path.table["deviance_explained"].iloc[-1] > 0.1


@over_shaped
@pytest.mark.parametrize(("n", "p", "chunks"), [(120, 6, (60, 6)), (40, 80, (40, 40))])
def test_sparse_and_dask_data_give_the_same_path(family, n, p, chunks):
    problem = simulated(family, n, p)
    options = {"n_lambdas": 3, "lambda_min_ratio": 0.3, "tol": 1e-7, **family_arguments(family)}
    expected = penreg.fit_xy(problem.X, problem.y, **options).coef()

    for X in (sparse.csc_array(problem.X), da.from_array(problem.X, chunks)):
        assert_allclose(penreg.fit_xy(X, problem.y, **options).coef(), expected, atol=1e-5)


@over_shaped
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ .", {"penalty": "mcp"}),
        ("y ~ .", {"penalty": "scad"}),
        ("y ~ .", {"adaptive": True}),
        ("y ~ .", {"penalty": penreg.SparseGroup(), "group": {"u": ["a", "d"], "v": ["b", "d"]}}),
        ("y ~ s(a) + steps(b) + c + d", {}),
    ],
    ids=str,
)
def test_every_penalty_and_term_finds_the_signal(family, formula, options):
    problem = simulated(family, 200, 4)
    data = pd.DataFrame(problem.X, columns=list("abcd")).assign(y=problem.y)
    cv = penreg.fit(formula, data, n_lambdas=12, **family_arguments(family), **options).cv(3)

    predicted = cv.predict(data, "min", type="link")
    assert np.corrcoef(predicted, problem.X[:, :3] @ [0.8, -0.6, 0.4])[0, 1] > 0.9


@over_shaped
def test_the_regressor_is_the_same_fit(family):
    problem = simulated(family)
    regressor = PenalizedRegressor(lam=0.02, **family_arguments(family)).fit(problem.X, problem.y)
    expected = fit_problem(problem, lambdas=[0.02], tol=1e-10).predict(problem.X, 0.02)

    assert_allclose(regressor.predict(problem.X), expected, atol=1e-7)
