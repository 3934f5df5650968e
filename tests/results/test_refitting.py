"""A path fits its specification again, as a new call on the same rows would."""

import pickle
from dataclasses import replace

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import penreg

GRID = {"lambdas": [0.2, 0.05], "tol": 1e-9}
SOME = np.arange(0, 110, 2)
REPEATED = np.sort(np.random.default_rng(1).integers(110, size=110))
STORAGES = {"dense": np.array, "sparse": sparse.csr_array, "dask": lambda X: da.from_array(X, 30)}


def hinge(x):
    return np.maximum(x, 0)


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(120, 3)), columns=["a", "b", "c"])
    frame["g"] = rng.choice(["p", "q", "r"], size=120)
    frame["w"] = rng.uniform(1, 3, size=120)
    return frame.assign(y=frame.a + frame.b**2 + (frame.g == "q") + rng.normal(size=120))


def assert_same(path, wanted):
    pd.testing.assert_frame_equal(path.coef(), wanted.coef(), atol=1e-7)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("options", [{"adaptive": True}, {"family": "poisson", "upper": 0.1}])
def test_on_some_rows_it_is_the_fit_of_those_rows(data, storage, options):
    X, y, w = data[["a", "b", "c"]].to_numpy(), data.y.abs().to_numpy(), data.w.to_numpy()
    path = penreg.fit_xy(STORAGES[storage](X), y, weights=w, **GRID, **options)

    counts = np.bincount(REPEATED, minlength=len(data))
    drawn = np.flatnonzero(counts)

    wanted = penreg.fit_xy(X[SOME], y[SOME], weights=w[SOME], **GRID, **options)
    assert_same(path._refitted(SOME), wanted)
    wanted = penreg.fit_xy(X[drawn], y[drawn], weights=(w * counts)[drawn], **GRID, **options)
    assert_same(path._refitted(drawn, counts=counts), wanted)


def test_by_default_what_the_formula_learned_is_kept(data):
    path = penreg.fit("y ~ center(a)", data, **GRID)
    X = (data.a - data.a.mean()).to_numpy()[SOME, None]

    wanted = penreg.fit_xy(X, data.y.to_numpy()[SOME], **GRID)

    np.testing.assert_allclose(path._refitted(SOME).coef(), wanted.coef(), atol=1e-7)


def test_on_another_response_with_other_options(data):
    path = penreg.fit("y > 1 ~ a + b + g", data, family="binomial", **GRID)
    other = penreg.fit("c ~ a + b + g", data, alpha=0.5, **GRID)

    refitted = path._refitted(outcome=other._posed.outcome, family="gaussian", alpha=0.5)

    assert_same(refitted, other)


@pytest.mark.parametrize("weights", ["column", "values"])
@pytest.mark.parametrize("is_lazy", [False, True])
def test_knots_levels_and_imputed_means_can_be_learned_again(data, weights, is_lazy):
    data.loc[::7, "a"] = np.nan
    data.loc[3, "w"] = 0
    formula = "y ~ a + ns(b, 3) + hinge(c) + g"
    options = {"missing": "mean", "contrasts": "onehot", **GRID}
    part = data[data.w > 0].iloc[SOME]
    of_all, of_part = ("w", "w") if weights == "column" else (data.w.to_numpy(), part.w.to_numpy())
    given = dd.from_pandas(data, npartitions=3) if is_lazy else data
    path = pickle.loads(pickle.dumps(penreg.fit(formula, given, weights=of_all, **options)))

    refitted = path._refitted(SOME, relearn=True)

    wanted = penreg.fit(formula, part, weights=of_part, **options)
    assert_same(refitted, wanted)
    np.testing.assert_allclose(refitted.predict(data), wanted.predict(data), atol=1e-6)


def test_options_by_column_follow_their_columns_when_a_level_is_gone(data):
    rows = np.flatnonzero(data.g != "q")
    path = penreg.fit(
        "y ~ g + a + b", data, penalty_factor=[1, 2, 0, 3], group=list("uvwx"), **GRID
    )

    wanted = penreg.fit("y ~ g + a + b", data.iloc[rows], penalty_factor=[2, 0, 3], **GRID)

    assert_same(path._refitted(rows, relearn=True), wanted)


def test_the_means_that_fill_an_array_can_be_learned_again(data):
    X, y = data[["a", "b", "c"]].to_numpy() + [0, 1e4, 0], data.y.to_numpy()
    X[::5, 1] = np.nan

    refitted = penreg.fit_xy(X, y, missing="mean", **GRID)._refitted(SOME, relearn=True)

    wanted = penreg.fit_xy(X[SOME], y[SOME], missing="mean", **GRID)
    np.testing.assert_allclose(refitted.predict(X), wanted.predict(X), atol=1e-6)


def test_a_path_that_does_not_know_its_formula_refuses_to_learn_it_again(data):
    path = penreg.fit("y ~ scale(a)", data)
    released = replace(path, _specification=replace(path._specification, formula=None))
    with pytest.raises(penreg.PenregError, match="Fit it again"):
        released._refitted(SOME, relearn=True)


def test_a_path_keeps_its_own_options_and_only_the_functions_that_it_calls(data):
    unused = lambda x: x  # noqa: E731, F841
    factors = {"a": 2.0}
    path = penreg.fit("y ~ a + hinge(b)", data, penalty_factor=factors, **GRID)
    factors["a"] = 100.0

    assert path._specification.functions == {"hinge": hinge}
    assert_same(path._refitted(), path)
