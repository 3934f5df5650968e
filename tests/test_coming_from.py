"""Each scikit-learn row of docs/coming-from.md gives the same coefficients."""

import numpy as np
import pytest
import sklearn
from sklearn import linear_model
from sklearn.utils.fixes import parse_version

import penreg

N = 300
A = 0.05
C = 1 / (A * N)
TIGHT = {"tol": 1e-10, "max_iter": 100_000}
IS_BEFORE_1_8 = parse_version(sklearn.__version__) < parse_version("1.8")
SAGA = {"solver": "saga", **TIGHT} | ({"penalty": "elasticnet"} if IS_BEFORE_1_8 else {})

rng = np.random.default_rng(0)
X = rng.normal(size=(N, 4)) * [1, 2, 0.5, 1] + 1
signal = X @ [0.5, -0.25, 0.3, 0]
number = signal + rng.normal(size=N)
counts = rng.poisson(np.exp(signal))
two = number > 0.5
three = np.digitize(number, [0, 1])

ROWS = {
    "Lasso": ({"alpha": A, **TIGHT}, number, {}),
    "ElasticNet": ({"alpha": A, "l1_ratio": 0.3, **TIGHT}, number, {"alpha": 0.3}),
    "Ridge": ({"alpha": A * N}, number, {"alpha": 0}),
    "LogisticRegression ridge": ({"C": C, **TIGHT}, two, {"alpha": 0, "family": "binomial"}),
    "LogisticRegression mixed": (
        {"C": C, "l1_ratio": 0.3, **SAGA},
        two,
        {"alpha": 0.3, "family": "binomial"},
    ),
    "LogisticRegression of classes": (
        {"C": C, "l1_ratio": 0.3, **SAGA},
        three,
        {"alpha": 0.3, "family": "multinomial"},
    ),
    "PoissonRegressor": ({"alpha": A, **TIGHT}, counts, {"alpha": 0, "family": "poisson"}),
    "GammaRegressor": ({"alpha": A, **TIGHT}, np.exp(number), {"alpha": 0, "family": "gamma"}),
    "TweedieRegressor": (
        {"power": 1.4, "alpha": A, **TIGHT},
        counts,
        {"alpha": 0, "family": penreg.Tweedie(1.4)},
    ),
    "MultiTaskLasso": (
        {"alpha": A, **TIGHT},
        np.column_stack([number, counts]),
        {"family": "mgaussian"},
    ),
}


def fitted(y, **options):
    same_scale = {"standardize": False, "lambda_scale": "mean", "lambdas": [A], "tol": 1e-8}
    return penreg.fit_xy(X, y, **same_scale, **options).at(A)


@pytest.mark.parametrize("row", ROWS)
def test_a_row_gives_scikit_learns_coefficients(row):
    arguments, y, options = ROWS[row]
    theirs = getattr(linear_model, row.split()[0])(**arguments).fit(X, y)

    slopes = fitted(y, **options).coef().drop("Intercept")

    np.testing.assert_allclose(slopes, np.squeeze(theirs.coef_).T, atol=1e-6)


def test_the_quantile_row_comes_near_scikit_learns_exact_minimum():
    theirs = linear_model.QuantileRegressor(quantile=0.8, alpha=A).fit(X, number)
    ours = fitted(number, family=penreg.Quantile(0.8))

    def objective(predicted, slopes):
        residuals = number - predicted
        return np.maximum(0.8 * residuals, -0.2 * residuals).mean() + A * np.abs(slopes).sum()

    exact = objective(theirs.predict(X), theirs.coef_)
    assert objective(ours.predict(X), ours.coef().iloc[1:]) == pytest.approx(exact, rel=0.003)
