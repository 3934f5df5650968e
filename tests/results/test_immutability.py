"""Nothing that a user passes in or gets back can change a result."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_array_equal
from problems import columns, simulated
from scipy import sparse

import penreg


def everything(path, cv, new):
    model = cv.at("min")
    return [
        path.lambdas, path.table, path.coef(), path.coef(path.lambdas[1]), path.coef(0.0123),
        path.criteria(), path.summary().to_frame(), cv.table, cv.scores, cv.folds, cv.out_of_fold(),
        cv.coef(), cv.summary().to_frame(), model.selected, model.coef(standardized=True),
        model.predict(new), path.cv(3).table,
    ]  # fmt: skip


def described(values):
    return [one.to_csv() if hasattr(one, "to_csv") else str(list(one)) for one in values]


def spoil(value):
    if isinstance(value, pd.Series | pd.DataFrame):
        value.iloc[:] = value.to_numpy()[::-1] if value.ndim == 1 else value.iloc[::-1].to_numpy()
        for axis in value.axes:
            axis.names = [f"spoilt {k}" for k in range(axis.nlevels)]
    else:
        value[:] = value[::-1].copy()


@pytest.mark.parametrize("family", ["gaussian", "multinomial"])
def test_changing_what_came_back_changes_nothing(family):
    problem = simulated(family)
    path = penreg.fit_xy(problem.X, problem.y, family=family, n_lambdas=6)
    cv = path.cv(3)
    first = everything(path, cv, problem.X)
    before = described(first)

    for value in first:
        spoil(value)
    assert described(everything(path, cv, problem.X)) == before


@pytest.mark.parametrize("storage", [np.array, sparse.csc_array])
@pytest.mark.parametrize("family", ["gaussian", "cox", "negative_binomial"])
def test_changing_what_went_in_changes_nothing(family, storage):
    problem = simulated(family, weights=True)
    X, y, strata, folds = (
        storage(problem.X.copy()),
        problem.y,
        np.arange(120) // 50,
        np.arange(120) // 40,
    )
    given = {
        "weights": problem.weights,
        "lambdas": np.array([0.2, 0.1, 0.01]),
        "penalty_factor": np.arange(1.0, 7),
        "lower": -np.arange(6.0),
    }
    chosen = sm.families.NegativeBinomial(alpha=0.5) if family == "negative_binomial" else family
    response = penreg.Surv(*y.T, strata=strata) if family == "cox" else y
    path = penreg.fit_xy(X, response, family=chosen, **given)
    cv = path.cv(folds)
    before = described(everything(path, cv, problem.X))

    for value in (X.data if sparse.issparse(X) else X, y, strata, folds, *given.values()):
        spoil(value)
    if family == "negative_binomial":
        chosen.alpha = 5.0
    assert described(everything(path, cv, problem.X)) == before


@pytest.mark.parametrize("n", [50, 30_000])
def test_changing_a_frame_after_the_fit_changes_nothing_silently(n):
    data = pd.DataFrame(columns(n, 6), columns=list("abcdey")).assign(site=np.arange(n) % 3)
    path = penreg.fit("y ~ . - site", data, n_lambdas=5)
    before = path.cv("site").table

    data.loc[0, ["a", "y", "site"]] = 1
    data["b"] *= 2
    try:
        assert_array_equal(path.cv("site").table, before)
    except penreg.PenregError as error:
        assert n > 50 and "has changed since the fit" in str(error)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("change", ["one entry", "two rows swapped", "nan"])
def test_a_large_array_that_has_changed_is_noticed(family, change):
    problem = simulated(family, 30_000)
    X, new = problem.X, problem.X[:3].copy()
    path = penreg.fit_xy(X, problem.y, family=family, n_lambdas=5)
    before = path.predict(new, path.lambdas[2])

    if change == "two rows swapped":
        X[[0, 1]] = X[[1, 0]]
    else:
        X[7, 2] += 1e-3 if change == "one entry" else np.nan
    with pytest.raises(penreg.PenregError, match="has changed since the fit.*'x2'"):
        path.cv()
    assert_array_equal(path.predict(new, path.lambdas[2]), before)


def test_attributes_cannot_be_set():
    problem = simulated("gaussian")
    path = penreg.fit_xy(problem.X, problem.y)

    for result, name in [(path, "lambdas"), (path.cv(), "lambda_min"), (path.at(0.1), "lam")]:
        with pytest.raises(AttributeError):
            setattr(result, name, 1.0)
