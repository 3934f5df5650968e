import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_iris

import penreg
from penreg.sklearn import PenalizedRegressor


def nearly_collinear(n=150, p=8, seed=0):
    """The signal lies in the small differences between columns, as it does in spectra."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 1)) + 0.003 * rng.normal(size=(n, p))
    return X, 3 * X[:, 0] + 100 * (X[:, 1] - X[:, 2]) + 0.05 * rng.normal(size=n)


def deeper(path):
    lambdas = path.lambdas
    return lambdas[0] * (lambdas[1] / lambdas[0]) ** np.arange(250)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("alpha", [0, 0.5, 1])
def test_the_best_error_is_that_of_a_far_deeper_grid(alpha, storage):
    X, y = nearly_collinear()
    path = penreg.fit_xy(storage(X), y, alpha=alpha)
    deep = penreg.fit_xy(X, y, alpha=alpha, lambdas=deeper(path)).cv()

    cv = path.cv()

    assert cv.table["mean"].min() < 1.02 * deep.table["mean"].min()
    assert "smallest lambda" not in str(cv.summary())


@pytest.mark.parametrize("folds", [5, 50, "loo"])
@pytest.mark.parametrize("options", [{"alpha": 0}, {"alpha": 0.02, "relax": True}])
def test_a_continued_cross_validation_is_that_of_its_own_lambdas(options, folds):
    X, y = nearly_collinear(60)
    path = penreg.fit_xy(X, y, tol=1e-8, n_lambdas=25, **options)

    cv = path.cv(folds)

    lambdas = cv.path.lambdas
    assert len(lambdas) > len(path.lambdas)
    np.testing.assert_allclose(lambdas[1:] / lambdas[:-1], lambdas[1] / lambdas[0])
    whole = penreg.fit_xy(X, y, tol=1e-8, lambdas=lambdas, **options).cv(folds)
    pd.testing.assert_frame_equal(cv.table, whole.table, rtol=1e-4)
    pd.testing.assert_series_equal(cv.out_of_fold("min"), whole.out_of_fold("min"), atol=1e-4)


def test_a_multinomial_ridge_on_iris_finds_its_best_lambda():
    X, y = load_iris(return_X_y=True)
    path = penreg.fit_xy(X, y, alpha=0, family="multinomial")

    errors = path.cv().table["mean"]

    assert errors.argmin() < len(errors) - 1
    assert errors.min() < errors[len(path.lambdas) - 1] / 3


def test_a_forced_column_that_explains_nearly_all_does_not_hide_the_others():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 6))
    y = 300 * X[:, 0] + 2 * X[:, 1] + rng.normal(size=200)
    path = penreg.fit_xy(X, y, penalty_factor={"x0": 0})

    assert path.cv().table["mean"].min() < 1.2
    assert path.at(criterion="bic").coef()["x1"] == pytest.approx(2, abs=0.3)


def test_a_dip_before_the_end_does_not_hide_a_better_model():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 1)) + 0.01 * rng.normal(size=(80, 4))
    y = X[:, 0] + 20 * (X[:, 1] - X[:, 2]) + 0.02 * rng.normal(size=80)
    path = penreg.fit_xy(X, y, alpha=0)

    assert path.cv().table["mean"].min() < 2 * 0.02**2


@pytest.mark.parametrize("criterion", ["aic", "bic", "gcv"])
def test_criteria_and_estimators_continue_the_grid(criterion):
    X, y = nearly_collinear()
    path = penreg.fit_xy(X, y, alpha=0)
    deep = penreg.fit_xy(X, y, alpha=0, lambdas=deeper(path)).criteria(criterion)[criterion]

    table, model = path.criteria(criterion), path.at(criterion=criterion)

    assert table[criterion].min() < 1.02 * deep.min()
    assert model.lam == table["lambda"][table[criterion].argmin()] < path.lambdas[-1]
    assert PenalizedRegressor(alpha=0, lam=criterion).fit(X, y).lambda_ == model.lam
    assert PenalizedRegressor(alpha=0).fit(X, y).score(X, y) > 0.999


@pytest.mark.parametrize(
    ("limit", "remedy"),
    [
        ({"alpha": 0, "lambda_min_ratio": 1e-4}, "leave out lambda_min_ratio"),
        ({"alpha": 0, "lambdas": [10, 1, 0.1]}, "leave out lambdas"),
        ({"alpha": 1, "max_features": 2}, "over 2 features"),
    ],
)
def test_the_users_own_limits_hold(limit, remedy):
    X, y = nearly_collinear()
    path = penreg.fit_xy(X, y, **limit)

    cv = path.cv()

    assert cv.path.table["nonzero"].max() <= limit.get("max_features", X.shape[1])
    if "max_features" not in limit:
        np.testing.assert_array_equal(cv.path.lambdas, path.lambdas)
        assert len(path.criteria()) == len(path.lambdas)
    assert remedy in " ".join(str(cv.summary()).split())


def test_a_grid_that_holds_its_best_is_left_alone(d):
    path = penreg.fit("y ~ .", d)

    assert path.cv().path is path


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_perfect_fit_ends_the_search(family):
    X = np.random.default_rng(0).normal(size=(60, 3))
    X[:, 0] += np.sign(X[:, 0])
    y = X[:, 0] if family == "gaussian" else X[:, 0] > 0

    cv = penreg.fit_xy(X, y, family=family).cv()

    assert cv.table["mean"].min() < 1e-3
    assert cv.path.table["kkt"].max() <= 1e-4


@pytest.mark.parametrize("cause", ["penalty factor", "units"])
def test_wide_data_is_followed_past_a_column_that_enters_long_before_the_rest(cause):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 500))
    y = X[:, :3] @ [2, 0.6, 0.6] + rng.normal(size=100)
    options = {"penalty_factor": np.append(1e-4, np.ones(499))}
    if cause == "units":
        X[:, 0] *= 1e4
        options = {"standardize": False}

    path = penreg.fit_xy(X, y, **options)

    assert path.table["nonzero"].max() == 1
    for model in (path.cv().at("min"), path.at(criterion="bic")):
        assert {"x0", "x1", "x2"} <= set(model.selected)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_path_does_not_end_while_its_only_coefficient_waits_at_a_bound(family):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 120))
    y = X[:, :3] @ [3, 0.7, 0.7] + rng.normal(size=200)
    y = y if family == "gaussian" else y > 0

    path = penreg.fit_xy(X, y, family=family, upper=np.append(0.1, np.full(119, 9)))

    assert path.table["deviance_explained"].iloc[3:5].nunique() == 1
    assert (path.coef().loc[["x1", "x2"]].iloc[:, -1] > 0).all()


@pytest.mark.parametrize(("n", "n_columns", "effect"), [(300_000, 2, 0.005), (20_000, 40, 0.015)])
def test_a_criterion_finds_a_small_but_certain_gain_on_many_rows(n, n_columns, effect):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(n, n_columns))).add_prefix("x")
    frame["year"] = rng.integers(2010, 2024, n)
    frame["y"] = effect * (frame["year"] - 2017) ** 2 + 0.3 * frame["x0"] + rng.normal(size=n)

    model = penreg.fit("y ~ . + I(year^2)", frame).at(criterion="bic")

    assert model.coef()["I(year^2)"] == pytest.approx(effect, rel=0.1)


@pytest.mark.parametrize("options", [{"adaptive": True}, {"penalty": "mcp"}])
def test_small_but_certain_effects_are_found_beside_a_dominant_column(options):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100_000, 10))
    y = X[:, :4] @ [100, 0.03, 0.03, 0.03] + rng.normal(size=len(X))

    path = penreg.fit_xy(X, y, **options)

    for model in (path.cv().at("min"), path.at(criterion="bic")):
        assert {"x0", "x1", "x2", "x3"} <= set(model.selected)
