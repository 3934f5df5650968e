"""A row of weight 0 equals no row, but still has its place in what is given for each row."""

import pickle
from dataclasses import replace

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from problems import FAMILIES, on_rows, over_families, simulated
from reference.adapter import fit_problem
from scipy import sparse

import penreg
from penreg.sklearn import PenalizedClassifier

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=4)
ROWS = 60
some_rows = st.lists(st.integers(0, ROWS - 1), min_size=1, max_size=12, unique=True)
strange_numbers = st.sampled_from([0.0, -1.0, 1e9, 1e200, np.inf, -np.inf, np.nan])
SHORT = {"n_lambdas": 6, "lambda_min_ratio": 0.05}


def other_facts(result):
    return [fact for fact in result.summary().facts if fact[0] not in ("Call", "Rows")]


def assert_same(path, expected):
    assert_allclose(path.lambdas, expected.lambdas, rtol=1e-9)
    assert path.coef().index.equals(expected.coef().index)
    assert_allclose(path.coef(), expected.coef(), rtol=1e-7, atol=1e-9)
    assert_frame_equal(path.criteria(), expected.criteria(), rtol=1e-7)
    assert_frame_equal(path.cv(3).table, expected.cv(3).table, rtol=1e-7)
    assert other_facts(path) == other_facts(expected)


@over_families(FAMILIES)
@seeded
@given(rows=some_rows, value=strange_numbers, store=st.sampled_from([np.array, sparse.csr_array]))
def test_the_law_holds_for_arrays_whatever_such_rows_hold(family, rows, value, store):
    problem = simulated(family, ROWS, 4, weights=True, offset=True)
    counted = on_rows(problem, ~np.isin(np.arange(ROWS), rows))
    expected = fit_problem(replace(counted, X=store(counted.X)), **SHORT)
    problem.weights[rows] = 0
    problem.X[rows, 0] = problem.offset[rows] = value
    y = problem.y.astype(float)
    y[rows] = value

    assert_same(fit_problem(replace(problem, X=store(problem.X), y=y), **SHORT), expected)


def table():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(ROWS, 3)), columns=["a", "b", "c"])
    data["g"] = rng.choice(list("uvw"), ROWS)
    data["y"] = 2 * data.a - data.b + rng.normal(size=ROWS)
    data["kind"] = pd.cut(data.y + rng.normal(size=ROWS), [-99, -1, 1, 99], labels=False)
    data["time"] = rng.exponential(np.exp(-data.a))
    data["died"] = (rng.random(ROWS) < 0.8).astype(int)
    data["years"] = rng.uniform(1, 2, ROWS)
    data["w"] = rng.uniform(0.5, 2, ROWS)
    data.loc[[7, 31], "c"] = np.nan
    return data.set_axis(np.arange(ROWS) + 100)


def spoiled(rows, value):
    """Return the table with weight 0, and values that no other row has, in some rows."""
    data = table()
    labels = data.index[rows]
    data.loc[labels, ["a", "c", "y", "time"]] = value
    data.loc[labels, ["w", "years"]] = 0
    data.loc[labels, ["g", "kind"]] = "first", 7
    return data


FORMULAS = [
    ("y ~ a + b + c + g", "gaussian"),
    ("y ~ ns(a, 3) + bs(b, df=4) + scale(c) + a:g", "gaussian"),
    ("died ~ poly(a, 2) + I(c > median(c)) + g", "binomial"),
    ("kind ~ a + b + c + offset(log(years))", "poisson"),
    ("kind ~ a + c + g", "multinomial"),
    ("Surv(time, died) ~ a + c + strata(g)", "cox"),
]


@pytest.mark.parametrize("formula, family", FORMULAS)
@seeded
@given(rows=some_rows, value=strange_numbers, missing=st.sampled_from(["mean", "drop"]))
def test_the_law_holds_for_all_that_a_formula_learns(formula, family, rows, value, missing):
    data = spoiled(rows, value)
    options = SHORT | {"family": family, "weights": "w", "missing": missing}
    path = penreg.fit(formula, data, **options)
    expected = penreg.fit(formula, data[data.w > 0], **options)

    assert_same(path, expected)
    assert_allclose(path.predict(table(), 0.01), expected.predict(table(), 0.01))


@pytest.mark.parametrize("missing", ["mean", "drop"])
@pytest.mark.parametrize("by_name", [True, False])
def test_the_law_holds_for_a_dask_frame(missing, by_name):
    # The second partition has no weight at all.
    data = spoiled([0, *range(15, 30), 59], np.inf)
    formula, options = "y ~ ns(b, 2) + a + c + g", {"missing": missing, "lambdas": [0.5, 0.05]}
    lazy = dd.from_pandas(data, npartitions=4)
    path = penreg.fit(formula, lazy, weights="w" if by_name else data.w, tol=1e-9, **options)
    expected = penreg.fit(formula, data[data.w > 0], weights="w", tol=1e-9, **options)

    assert_frame_equal(path.coef(), expected.coef(), atol=1e-7)
    assert_frame_equal(path.cv(3).table, expected.cv(3).table, atol=1e-7)


def memory_map(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


STORAGES = {
    "dense": lambda X, folder: X,
    "sparse": lambda X, folder: sparse.csc_array(X),
    "dask": lambda X, folder: da.from_array(X, chunks=(25, 2)),
    "memory map": memory_map,
}


@pytest.mark.parametrize("storage", STORAGES)
def test_a_far_column_that_is_coded_0_in_such_rows_is_not_taken_for_constant(storage, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, 2)) * [0.3, 1] + [2_460_000, 0]
    y = 3 * (X[:, 0] - 2_460_000) + rng.normal(size=ROWS)
    weights = np.ones(ROWS)
    X[[0, 50], 0] = weights[[0, 50]] = 0
    centred = X[weights > 0] - X[weights > 0].mean(axis=0)
    least_squares = np.linalg.lstsq(centred, y[weights > 0], rcond=None)[0]

    path = penreg.fit_xy(STORAGES[storage](X, tmp_path), y, weights=weights, lambdas=[0])
    assert_allclose(path.coef(0)[1:], least_squares, rtol=1e-6)


def test_the_default_grid_and_imputed_means_count_only_rows_with_weight():
    problem = simulated("gaussian", 40, 30)
    X, weights = problem.X, (np.arange(40) < 20).astype(float)
    X[20:] += 100
    X[3, 0] = np.nan

    assert_same(
        penreg.fit_xy(X, problem.y, weights=weights, missing="mean"),
        penreg.fit_xy(X[:20], problem.y[:20], weights=weights[:20], missing="mean"),
    )


def test_a_row_of_counts_without_trials_equals_no_row(d):
    rng = np.random.default_rng(0)
    d["trials"] = np.arange(len(d)) % 5
    d["hits"] = rng.binomial(d.trials, 1 / (1 + np.exp(-d.a)))
    d["far"] = np.where(d.trials > 0, 2_460_000 + 0.3 * d.b, 0)
    formula = "cbind(hits, trials - hits) ~ a + far"

    assert_same(
        penreg.fit(formula, d, family="binomial", **SHORT),
        penreg.fit(formula, d[d.trials > 0], family="binomial", **SHORT),
    )


@pytest.mark.parametrize("is_lazy", [False, True])
def test_rows_without_trials_bear_on_no_knot_or_level(is_lazy):
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"a": rng.normal(size=200), "g": rng.choice(list("uvw"), 200), "w": 1.0})
    d["trials"] = rng.integers(0, 4, 200)
    d["hits"] = rng.binomial(d.trials, 1 / (1 + np.exp(-d.a)))
    d.loc[d.trials == 0, "a"] += 50
    d.loc[d.trials == 0, "g"] = "b"
    d.loc[:9, "w"] = 0
    formula = "cbind(hits, trials - hits) ~ s(a) + g"
    options = {"family": "binomial", "weights": "w", "tol": 1e-9, **SHORT}

    path = penreg.fit(formula, dd.from_pandas(d, npartitions=3) if is_lazy else d, **options)
    expected = penreg.fit(formula, d[d.trials * d.w > 0], **options)
    assert path.coef().index.equals(expected.coef().index)
    assert_allclose(path.coef(), expected.coef(), atol=1e-6)


def test_the_law_holds_for_resampling_and_inference():
    data = spoiled([0, 5, 40], 1e9).assign(team=np.arange(ROWS) // 2)
    data.loc[data.w == 0, "team"] = np.nan
    path, expected = (
        penreg.fit("y ~ a + b + g", rows, weights="w") for rows in (data, data[data.w > 0])
    )

    for result in (
        lambda one: one.cv(4, groups="team", repeats=2).table,
        lambda one: one.cv("loo").table,
        lambda one: one.stability(10, n_features=2).table,
        lambda one: one.inference().to_frame(),
        lambda one: one.inference("split").to_frame(),
    ):
        assert_frame_equal(result(path), result(expected))
    assert path.inference("split").rows.equals(expected.inference("split").rows)


def test_the_summary_counts_such_rows_apart():
    path = penreg.fit("y ~ a + c", spoiled([0, 7], 0.0), weights="w", missing="drop")

    rows = dict(path.summary().facts)["Rows"]
    assert rows == "57 used, 1 dropped for missing values, 2 of weight 0 ignored"


@pytest.mark.parametrize("storage", STORAGES)
def test_such_rows_of_an_array_are_predicted_out_of_fold_by_the_whole_fit(storage, tmp_path):
    problem = simulated("poisson", ROWS, 4, weights=True, offset=True)
    problem.weights[[2, 9, 30]] = 0
    problem.X[9, 0] = np.inf
    cv = fit_problem(replace(problem, X=STORAGES[storage](problem.X, tmp_path)), **SHORT).cv(3)
    coef, predicted = cv.coef("min").to_numpy(), cv.out_of_fold("min")

    eta = coef[0] + problem.X[[2, 30]] @ coef[1:] + problem.offset[[2, 30]]
    assert_allclose(predicted[[2, 30]], np.exp(eta))
    assert np.flatnonzero(predicted.isna()).tolist() == [9]
    assert np.flatnonzero(cv.folds.isna()).tolist() == [2, 9, 30]


@pytest.mark.parametrize("store", [pd.DataFrame, lambda data: dd.from_pandas(data, npartitions=4)])
def test_such_rows_of_a_frame_are_predicted_out_of_fold_unless_a_term_is_infinite(store):
    data = spoiled([2, 9, 50], 0.5)
    data.loc[[102, 150], "years"] = 1.0
    formula = "kind ~ a + g + offset(log(years))"
    cv = penreg.fit(formula, store(data), family="poisson", weights="w", **SHORT).cv(3)
    predicted = cv.out_of_fold("min")

    assert predicted.index.equals(data.index)
    assert predicted.index[predicted.isna()].tolist() == [109]
    assert_allclose(predicted[[102, 150]], cv.predict(data.loc[[102, 150]], "min"))


def test_a_level_that_only_such_rows_have_gets_the_average_effect_even_once_saved(tmp_path):
    data = spoiled([2, 9], 0.5)
    model = penreg.fit("y ~ a + g", data, weights="w").at(0.001)
    model.save(tmp_path / "model.json")
    coef, shares = model.coef(), data.groupby("g").w.sum() / data.w.sum()
    average = coef["g[T.v]"] * shares["v"] + coef["g[T.w]"] * shares["w"]

    for one in (model, penreg.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert_allclose(one.predict(data)[102], coef["Intercept"] + 0.5 * coef["a"] + average)
        with pytest.raises(penreg.PenregError, match="'typo'"):
            one.predict(data.assign(g="typo"))


@pytest.mark.parametrize("formula, family", FORMULAS)
def test_the_whole_training_frame_can_be_predicted(formula, family):
    data = spoiled([2, 9], 0.5).assign(years=1.0)
    cv = penreg.fit(formula, data, family=family, weights="w", missing="mean", **SHORT).cv(3)

    assert np.isfinite(cv.predict(data, "min").to_numpy()).all()
    assert np.isfinite(cv.out_of_fold("min").to_numpy()).all()


@pytest.mark.parametrize("formula, family", FORMULAS)
def test_the_law_holds_for_an_assessment(formula, family):
    path = penreg.fit(formula, table(), family=family, weights="w", missing="mean", **SHORT)
    model, new = path.at(path.lambdas[-1]), spoiled([2, 9], np.inf)
    expected = model.assess(new[new.w > 0])

    for found in (model.assess(new), model.assess(new.assign(w=1), weights=new.w)):
        assert_allclose(found.measures, expected.measures)
        assert dict(found.summary().facts)["Rows"] == "58 used, 2 of weight 0 ignored"


def test_the_law_holds_for_an_assessment_of_arrays():
    problem = simulated("binomial", ROWS, 4, weights=True)
    model = fit_problem(problem).at(0.01)
    X, y, weights = problem.X.copy(), problem.y.copy(), problem.weights
    X[0], y[0], weights[0] = np.inf, 7, 0

    expected = model.assess(X[1:], y[1:], weights=weights[1:])
    found = model.assess(X, y, weights=weights)
    assert_allclose(found.measures, expected.measures)
    assert_frame_equal(found.roc, expected.roc)


def test_a_class_that_only_such_rows_have_is_no_class_of_an_estimator():
    problem = simulated("multinomial", ROWS, 4)
    X, y, counts = problem.X, problem.y, problem.y > 0
    found = PenalizedClassifier(cv=3).fit(X, y, sample_weight=counts.astype(float))
    expected = PenalizedClassifier(cv=3).fit(X[counts], y[counts])

    assert found.classes_.tolist() == [1, 2]
    assert_allclose(found.predict_proba(X), expected.predict_proba(X))
