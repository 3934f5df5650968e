import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.linear_model import ElasticNet, LogisticRegression, MultiTaskLasso, PoissonRegressor
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import parametrize_with_checks

import penreg
from penreg import PenregError
from penreg.sklearn import PenalizedClassifier, PenalizedRegressor

AS_IN_SKLEARN = {"lambda_scale": "mean", "standardize": False, "tol": 1e-9}


def rows(n=200):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 5))
    return X, X @ [1, -2, 0, 0, 0.5] + rng.normal(size=n), rng.uniform(0.5, 2, n)


@parametrize_with_checks(
    [
        PenalizedRegressor(),
        PenalizedClassifier(),
        PenalizedRegressor(lam=0.01, alpha=0.5),
        PenalizedClassifier(lam=0.01, alpha=0.5),
    ]
)
def test_the_wrappers_pass_scikit_learns_checks(estimator, check):
    check(estimator)


def test_scikit_learn_is_imported_only_when_the_attribute_is_used():
    script = (
        "import sys, penreg; assert 'sklearn' not in sys.modules;"
        "print(penreg.sklearn.PenalizedRegressor())"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert printed.stdout.strip() == b"PenalizedRegressor()"


@pytest.mark.parametrize("storage", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_fixed_lambda_gives_scikit_learns_weighted_elastic_net(storage, intercept):
    X, y, weights = rows()
    ours = PenalizedRegressor(lam=0.2, alpha=0.7, fit_intercept=intercept, **AS_IN_SKLEARN)
    theirs = ElasticNet(alpha=0.2, l1_ratio=0.7, fit_intercept=intercept, tol=1e-12)
    ours.fit(storage(X), y, weights), theirs.fit(X, y, weights)
    assert ours.coef_ == pytest.approx(theirs.coef_, abs=1e-7)
    assert ours.intercept_ == pytest.approx(theirs.intercept_, abs=1e-7)
    assert ours.predict(storage(X)) == pytest.approx(theirs.predict(X), abs=1e-6)


@pytest.mark.parametrize("formula", [None, "~ ."])
def test_several_responses_give_the_multi_task_lasso(formula):
    X, y, _ = rows()
    Y = np.column_stack([y, X[:, 2] - y])
    ours = PenalizedRegressor(lam=0.2, formula=formula, **AS_IN_SKLEARN).fit(X, Y)
    theirs = MultiTaskLasso(alpha=0.2, tol=1e-12).fit(X, Y)
    assert ours.coef_ == pytest.approx(theirs.coef_, abs=1e-6)
    assert ours.predict(X) == pytest.approx(theirs.predict(X), abs=1e-6)


def test_another_family_predicts_on_the_scale_of_the_response():
    X, y, _ = rows()
    counts = np.exp(y / 3).round()
    ours = PenalizedRegressor(lam=0.1, alpha=0, family="poisson", **AS_IN_SKLEARN).fit(X, counts)
    theirs = PoissonRegressor(alpha=0.1, tol=1e-10).fit(X, counts)
    assert ours.predict(X) == pytest.approx(theirs.predict(X), rel=1e-5)


@pytest.mark.parametrize("formula", [None, "~ ."])
@pytest.mark.parametrize("cuts", [[0], [-1, 1]])
def test_the_classifier_gives_scikit_learns_ridge_logistic_regression(cuts, formula):
    X, y, _ = rows()
    labels = np.array(["low", "Mid", "high"])[np.digitize(y, cuts)]
    ours = PenalizedClassifier(lam=0.05, alpha=0, formula=formula, **AS_IN_SKLEARN).fit(X, labels)
    theirs = LogisticRegression(C=1 / (0.05 * len(X)), tol=1e-10).fit(X, labels)
    assert ours.coef_ == pytest.approx(theirs.coef_, abs=1e-5)
    assert ours.predict_proba(X) == pytest.approx(theirs.predict_proba(X), abs=1e-5)
    assert ours.predict(X).tolist() == theirs.predict(X).tolist()


@pytest.mark.parametrize("lam", ["1se", "min"])
def test_lambda_is_chosen_as_by_cv(lam):
    X, y, _ = rows()
    groups = np.arange(len(X)) // 20
    path = penreg.fit_xy(X, y)
    for ours, cv in [
        (PenalizedRegressor(lam=lam).fit(X, y), path.cv()),
        (PenalizedRegressor(lam=lam, cv=list(KFold(3).split(X))).fit(X, y), path.cv(KFold(3))),
        (
            PenalizedRegressor(lam=lam, cv=GroupKFold(4)).fit(X, y, groups=groups),
            path.cv(GroupKFold(4), groups=groups),
        ),
    ]:
        assert ours.lambda_ == cv.at(lam).lam
        assert ours.cv_table_["mean"].to_numpy() == pytest.approx(cv.table["mean"], rel=1e-4)


def test_a_grid_search_tunes_a_pipeline():
    X, y, _ = rows()
    pipeline = make_pipeline(PolynomialFeatures(include_bias=False), PenalizedClassifier())
    grid = {"polynomialfeatures__degree": [1, 2], "penalizedclassifier__lam": [0.01, 10.0]}
    search = GridSearchCV(pipeline, grid, cv=3, scoring="roc_auc", error_score="raise")
    search.fit(X, X[:, 0] * X[:, 1] > 0)
    assert search.best_params_ == {
        "polynomialfeatures__degree": 2,
        "penalizedclassifier__lam": 0.01,
    }
    assert search.best_score_ > 0.95


@pytest.fixture
def messy():
    X, y, _ = rows()
    frame = pd.DataFrame({"a": X[:, 0], "y": X[:, 1], "g": np.where(X[:, 4] > 0, "up", "down")})
    return frame.set_axis(np.arange(len(X))[::-1] // 2), y


def test_a_formula_gives_the_fit_that_penreg_gives_and_leaves_x_alone(messy):
    X, y = messy
    before = X.copy()
    ours = PenalizedRegressor(lam=0.05, formula="~ . + I(a^2)").fit(X, y)
    model = penreg.fit("r ~ . + I(a^2)", X.assign(r=y), tol=1e-8).at(0.05)
    assert ours.predict(X[["g", "y", "a"]]) == pytest.approx(model.predict(X).to_numpy(), abs=1e-5)
    assert ours.feature_names_in_.tolist() == ["a", "y", "g"]
    assert cross_val_score(ours, X, y, error_score="raise").min() > 0.6
    assert X.equals(before)


def test_the_column_that_a_formula_names_as_response_is_not_a_predictor(messy):
    X, y = messy
    ours = PenalizedRegressor(lam=0.05, formula="cost ~ .").fit(X.assign(cost=y), y)
    assert ours.model_.coef().index.tolist() == ["Intercept", "a", "y", "g[T.up]"]


@pytest.mark.parametrize("formula", [None, "~ ."])
def test_gaps_are_refused_unless_they_are_imputed(formula):
    X, y, _ = rows()
    gappy = np.where(np.arange(5) == 0, np.nan, X[:2])
    with pytest.raises(ValueError, match="NaN"):
        PenalizedClassifier(lam=0.1, formula=formula).fit(X, y > 0).predict(gappy)
    imputing = PenalizedRegressor(lam=0.1, formula=formula, missing="mean").fit(X, y)
    filled = np.nan_to_num(gappy, nan=X[:, 0].mean())
    assert imputing.predict(gappy) == pytest.approx(imputing.predict(filled))


@pytest.mark.parametrize("formula", [None, "~ . + poly(x0, 2)"])
def test_a_fitted_wrapper_keeps_no_training_rows(formula):
    X, y, _ = rows(20_000)
    assert len(pickle.dumps(PenalizedRegressor(formula=formula).fit(X, y))) < len(X)


@pytest.mark.parametrize(("estimator", "message"), [
    (PenalizedRegressor(alpha=5), "scikit-learn's alpha is the strength"),
    (PenalizedRegressor(lam="best"), "lam must be one of"),
    (PenalizedRegressor(lam=0.1, relax=True), "relax=True needs"),
    (PenalizedRegressor(formula="log(y) ~ ."), "cannot compute log"),
    (PenalizedRegressor(formula="y > 0 ~ ."), "cannot compute y > 0"),
    (PenalizedRegressor(family="binomial"), "use PenalizedClassifier"),
    (PenalizedClassifier(family="poisson"), "use PenalizedRegressor"),
])  # fmt: skip
def test_a_bad_parameter_is_named_at_fit(estimator, message):
    X, y, _ = rows()
    with pytest.raises(PenregError, match=message):
        estimator.fit(X, y > 0)


def test_a_formula_calls_the_functions_that_are_passed_and_no_others(messy):
    def hinge(x):
        return x.clip(lower=0)

    X, y = messy
    ours = PenalizedRegressor(lam=0.05, formula="~ hinge(a) + y", functions={"hinge": hinge})
    expected = penreg.fit("r ~ hinge(a) + y", X.assign(r=y), tol=1e-8).predict(X, 0.05)
    assert clone(ours).fit(X, y).predict(X) == pytest.approx(expected.to_numpy(), abs=1e-5)
    with pytest.raises(PenregError, match="no function 'hinge'.*functions="):
        ours.set_params(functions=None).fit(X, y)


@pytest.mark.parametrize("lam", ["min", "bic"])
@pytest.mark.parametrize("seed", range(3))
def test_a_year_and_its_square_are_fitted_though_rounding_exceeds_the_default_tol(lam, seed):
    rng = np.random.default_rng(seed)
    year = rng.integers(1995, 2024, 1500)
    z = rng.normal(size=1500)
    y = 0.004 * (year - 2009) ** 2 + z + rng.normal(size=1500)

    regressor = PenalizedRegressor(lam=lam).fit(np.column_stack([year, year**2, z]), y)

    assert regressor.coef_[1] == pytest.approx(0.004, rel=0.3)


@pytest.mark.parametrize("penalty", ["mcp", "scad"])
def test_a_concave_penalty_keeps_the_model_that_cross_validation_chose(penalty):
    rng = np.random.default_rng(9)
    X = rng.normal(size=(100, 500)) + 2 * rng.normal(size=(100, 1))
    y = X[:, :8].sum(axis=1) + 2 * rng.normal(size=100)
    chosen = penreg.fit_xy(X, y, penalty=penalty).cv().coef()
    np.testing.assert_allclose(PenalizedRegressor(penalty=penalty).fit(X, y).coef_, chosen[1:])


@pytest.mark.parametrize("formula", [None, "~ .", "~ . - id", "~ . - Q('id')"])
def test_the_column_that_names_the_groups_is_no_feature(formula):
    X, y, _ = rows()
    X = pd.DataFrame(X).add_prefix("x")
    ids = y.argsort().argsort() // 5
    named = PenalizedRegressor(formula=formula).fit(X.assign(id=ids), y, groups="id")
    expected = PenalizedRegressor().fit(X, y, groups=ids).predict(X)
    np.testing.assert_allclose(named.predict(X), expected)
    np.testing.assert_allclose(named.predict(X.assign(id=0)), expected)
