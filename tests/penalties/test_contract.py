"""Every penalty goes through every family, every storage and everything that a result offers."""

import pickle
from dataclasses import replace

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from problems import MAIN_FAMILIES, certified, columns, over_families, response, simulated
from scipy import sparse

import penreg
from penreg.penalties import BY_NAME, choose_penalty
from penreg.sklearn import PenalizedClassifier, PenalizedRegressor

X = columns(200, 9)
Y = response("gaussian", X)
LABELS = [0, 0, 0, 1, 1, 2, 3, 3, 3]
OVERLAPPING = {"first": ["x0", "x1", "x2"], "second": ["x2", "x3"], "third": ["x3", "x4", "x5"]}

# Each penalty's options, and its name in a summary.
PENALTIES = {
    "lasso": {},
    "elastic net": {"alpha": 0.5},
    "adaptive lasso": {"adaptive": True},
    "group lasso": {"group": LABELS},
    "MCP": {"penalty": "mcp"},
    "SCAD": {"penalty": penreg.SCAD(5), "alpha": 0.8},
    "adaptive MCP": {"penalty": "mcp", "adaptive": True},
    "group MCP": {"penalty": penreg.MCP(2), "group": LABELS},
    "group SCAD": {"penalty": "scad", "group": LABELS},
    "sparse group lasso": {"penalty": penreg.SparseGroup(0.3), "group": LABELS},
    "overlapping group lasso": {"group": OVERLAPPING},
    "overlapping group MCP": {"penalty": "mcp", "group": OVERLAPPING},
    "overlapping sparse group lasso": {"penalty": penreg.SparseGroup(), "group": OVERLAPPING},
}
ORACLE_PENALTIES = [("elastic net", 0), ("mcp", 3.0), ("scad", 3.7), ("sparse group", 0.3)]


@pytest.fixture(params=PENALTIES)
def name(request):
    return request.param


def fitted(name, X=X, y=Y, **options):
    return penreg.fit_xy(X, y, **{"n_lambdas": 25, **PENALTIES[name], **options})


def test_every_registered_penalty_is_tested():
    tested = {choose_penalty(options.get("penalty")).name for options in PENALTIES.values()}

    assert tested == BY_NAME.keys() == {name for name, _ in ORACLE_PENALTIES}


@over_families([*MAIN_FAMILIES, "multinomial_grouped", "probit", "inverse_gaussian"])
@pytest.mark.parametrize("penalty", ORACLE_PENALTIES, ids=lambda penalty: penalty[0])
@pytest.mark.parametrize(("n", "p"), [(120, 9), (50, 90)])
def test_solutions_are_stationary_on_all_columns(family, penalty, n, p):
    problem = simulated(family, n, p, weights=True, offset=True, penalty=penalty)
    grid = {"n_lambdas": 15, "lambda_min_ratio": 0.02 if n > p else 0.3}

    assert certified(replace(problem, group=np.arange(p) // 3), **grid).table["nonzero"].any()
    if penalty[0] != "sparse group":
        assert certified(problem, **grid).table["nonzero"].any()


@settings(max_examples=40, derandomize=True, database=None, deadline=None)
@given(
    family=st.sampled_from(["gaussian", "binomial", "poisson", "mgaussian", "cox"]),
    penalty=st.tuples(st.just("mcp"), st.floats(1.2, 20))
    | st.tuples(st.just("scad"), st.floats(2.2, 20))
    | st.tuples(st.just("sparse group"), st.floats(0, 1)),
    alpha=st.sampled_from([1, 0.9, 0.3]),
    size=st.integers(1, 5),
    p=st.integers(4, 40),
    seed=st.integers(0, 1000),
)
def test_any_parameters_groups_and_factors_give_stationary_solutions(
    family, penalty, alpha, size, p, seed
):
    rng = np.random.default_rng(seed)
    group = rng.permutation(p) // min(size, p // 2)
    factors = rng.uniform(0.5, 2, p)[group]
    options = {"penalty": penalty, "alpha": alpha, "group": group, "penalty_factor": factors}

    certified(simulated(family, 80, p, seed=seed, **options), n_lambdas=10, lambda_min_ratio=0.1)


@over_families(["gaussian", "binomial", "cox"])
@pytest.mark.parametrize("penalty", ORACLE_PENALTIES[1:], ids=lambda penalty: penalty[0])
def test_bounds_and_forced_columns_hold(family, penalty):
    group = np.arange(9) // 3 if penalty[0] == "sparse group" else None
    factors = np.repeat([1, 0, np.inf], 3)
    options = {"lower": -0.1, "upper": 0.4, "penalty_factor": factors, "group": group}
    slopes = certified(simulated(family, p=9, penalty=penalty, **options)).coef().iloc[-9:]

    assert slopes.iloc[0, -1] == pytest.approx(0.4) and slopes.iloc[1, -1] == pytest.approx(-0.1)
    assert slopes.iloc[3:6, 0].all() and not slopes.iloc[6:].any(axis=None)


def test_a_path_starts_at_the_null_model_and_ends_at_least_squares(name):
    path = fitted(name)
    least_squares = np.linalg.lstsq(np.column_stack([np.ones(len(X)), X]), Y, rcond=None)[0]

    assert path.table["nonzero"][0] == 0 and path.table["nonzero"][1] > 0
    assert_allclose(path.coef(0.0), least_squares, atol=1e-5)


def test_each_way_of_choosing_finds_the_signal(name):
    path = fitted(name, relax=True)
    criteria = path.criteria().columns.drop(["lambda", "df"])
    models = [
        path.cv(4).at("min"),
        fitted(name).cv(4, alphas=[0.5, 1]).at(),
        path.at(n_features=3, gamma=0),
        *(path.at(criterion=criterion) for criterion in criteria),
    ]

    for model in models:
        assert model.coef()["x0"] > 0 > model.coef()["x1"]
    assert path.inference().to_frame().loc["x0", "lower"] > 0


def test_cross_validation_fits_each_fold_with_the_same_penalty(name):
    folds = np.arange(len(X)) % 2
    path = fitted(name, tol=1e-8)
    half = fitted(name, X[folds == 0], Y[folds == 0], lambdas=path.lambdas, tol=1e-8)
    lam = path.lambdas[8]
    held_out = np.ravel(path.cv(folds).out_of_fold(lam))[folds == 1]

    assert_allclose(held_out, np.ravel(half.predict(X[folds == 1], lam)), atol=1e-5)


def test_stability_selects_the_signal_or_its_group(name):
    selected = fitted(name).stability(10, n_features=2).selected

    assert any(label == "first" or "x0" in label for label in selected)


def test_summaries_and_plots_name_the_penalty(name):
    path = fitted(name)
    cv = path.cv(4)

    for result in (path, cv, cv.at(), path.stability(10, n_features=3)):
        assert name.lower().removeprefix("overlapping ") in str(result.summary()).lower()
    assert path.plot_path(ax=Figure().subplots()).has_data()
    assert cv.at().plot_coef(ax=Figure().subplots()).has_data()


def test_stored_results_say_the_same(name, tmp_path):
    cv = fitted(name).cv(4)
    model = cv.at()
    model.save(tmp_path / "model.json")
    between = np.sqrt(cv.path.lambdas[4] * cv.path.lambdas[5])
    path = pickle.loads(pickle.dumps(cv.path))

    for copy in (penreg.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert_allclose(copy.predict(X), model.predict(X))
        assert str(copy.summary()) == str(model.summary())
    pd.testing.assert_series_equal(path.coef(between), cv.path.coef(between))


@over_families(["gaussian", "binomial"])
@pytest.mark.parametrize(
    "store", [sparse.csc_array, lambda X: da.from_array(X, chunks=(70, -1))], ids=["sparse", "dask"]
)
def test_the_storage_does_not_change_the_fit(name, family, store):
    thin = X * (np.abs(X) > 0.5)
    options = {"y": response(family, thin), "family": family, "tol": 1e-8, "n_lambdas": 8}
    expected = fitted(name, thin, **options)

    assert_allclose(fitted(name, store(thin), **options).coef(), expected.coef(), atol=1e-5)


def test_the_estimators_take_the_penalty(name):
    labels = response("binomial", X)
    regressor = PenalizedRegressor(lam=0.2, tol=1e-8, **PENALTIES[name]).fit(X, Y)
    classifier = PenalizedClassifier(lam=0.05, tol=1e-8, **PENALTIES[name]).fit(X, labels)
    logistic = fitted(name, y=labels, family="binomial", tol=1e-8)

    assert_allclose(regressor.coef_, fitted(name, tol=1e-8).coef(0.2)[1:], atol=1e-5)
    assert_allclose(classifier.coef_[0], logistic.coef(0.05)[1:], atol=1e-5)
