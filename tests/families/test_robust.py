"""Quantile and Huber regression, against linear programs, R, statsmodels and scikit-learn."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from problems import columns
from scipy.optimize import linprog
from sklearn.linear_model import HuberRegressor, QuantileRegressor
from sklearn.metrics import mean_pinball_loss

import penreg
from penreg import Huber, Quantile

REFERENCE = Path(__file__).parents[1] / "reference"
FROM_R = json.loads((REFERENCE / "robust.json").read_text())
PROSTATE = pd.read_csv(REFERENCE / "data" / "prostate.csv")
over_losses = pytest.mark.parametrize("family", [Quantile(), Quantile(0.9), Huber()], ids=repr)


def sample(n=400, p=5, kind="heavy tails", seed=0):
    rng = np.random.default_rng([seed, 1])
    X = columns(n, p, seed=seed)
    signal = X[:, :3] @ [1, -1, 0.5]
    noise = rng.normal(size=n)
    return X, {
        "heavy tails": signal + rng.standard_t(2, n),
        "skewed": np.exp(signal + noise),
        "mostly zeros": np.maximum(signal + noise - 1, 0),
        "counts": rng.poisson(np.exp(signal / 2)).astype(float),
        "little noise": 1000 * signal + noise,
        "no noise": signal,
    }[kind]


def objective(coef, X, y, tau, lam):
    coef = np.asarray(coef)
    penalty = lam * np.abs(coef[1:]) @ X.std(axis=0)
    return mean_pinball_loss(y, coef[0] + X @ coef[1:], alpha=tau) + penalty


def least_objective(X, y, tau, lam):
    """Solve the dual of the exact quantile lasso."""
    n, p = X.shape
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    limits = np.full(2 * p, n * lam)
    return (
        -linprog(-y, np.vstack([Z.T, -Z.T]), limits, np.ones((1, n)), [0], (tau - 1, tau)).fun / n
    )


def shape_of(result):
    return result._description.family.shape[-1]


@pytest.mark.parametrize("tau", [0.05, 0.5, 0.9])
@pytest.mark.parametrize(
    "kind", ["heavy tails", "skewed", "mostly zeros", "counts", "little noise"]
)
def test_a_tall_quantile_path_is_within_0_3_percent_of_the_exact_objective(kind, tau):
    X, y = sample(kind=kind)
    path = penreg.fit_xy(X, y, family=Quantile(tau))

    for lam in [*path.lambdas[::12], 0]:
        ratio = objective(path.coef(lam), X, y, tau, lam) / least_objective(X, y, tau, lam)
        assert 1 - 1e-7 < ratio < 1.003


def test_quantiles_reach_the_objective_of_quantreg():
    X, y = PROSTATE.iloc[:, 2:].to_numpy(), PROSTATE["y.lpsa"]
    for case in FROM_R["quantile"]:
        coef = penreg.fit_xy(X, y, family=Quantile(case["tau"])).coef(case["lambda"])
        ratio = objective(coef, X, y, case["tau"], case["lambda"]) / case["objective"]
        assert 1 - 1e-7 < ratio < 1.003


def test_quantiles_agree_with_statsmodels_and_scikit_learn():
    X, y = sample(1000)
    path = penreg.fit_xy(X, y, family=Quantile(0.8), standardize=False)
    unpenalized = sm.QuantReg(y, sm.add_constant(X)).fit(0.8)
    lasso = QuantileRegressor(quantile=0.8, alpha=0.02).fit(X, y)

    assert (np.abs(path.coef(0) - unpenalized.params) < unpenalized.bse / 2).all()
    assert (np.abs(path.coef(0.02)[1:] - lasso.coef_) < unpenalized.bse[1:] / 2).all()
    assert np.mean(y < path.predict(X, 0.02)) == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize("tau", [0.5, 0.9])
def test_the_gap_on_wide_data_is_as_documented(tau):
    X, y = sample(100, 300)
    cv = penreg.fit_xy(X, y, family=Quantile(tau)).cv(5)

    for lam, most in [(cv.lambda_min, 1.03), (cv.path.lambdas[-1], 1.2)]:
        assert objective(cv.path.coef(lam), X, y, tau, lam) < most * least_objective(X, y, tau, lam)


def test_huber_at_lambda_0_is_rlm_of_r_and_of_statsmodels():
    X, y = PROSTATE.iloc[:, 2:], PROSTATE["y.psa"]
    model = penreg.fit_xy(X, y, family="huber").at(0)
    expected = sm.RLM(y, sm.add_constant(X)).fit(conv="coefs", tol=1e-12, maxiter=500)

    assert_allclose(model.coef(), expected.params, rtol=1e-5)
    assert shape_of(model) == pytest.approx(1.345 * expected.scale, rel=1e-5)
    # R rounds the normal's median absolute value to 0.6745, so its threshold differs a little.
    threshold = 1.345 * FROM_R["huber"]["scale"]
    assert shape_of(model) == pytest.approx(threshold, rel=1e-4)
    coef = penreg.fit_xy(X, y, family=Huber(threshold)).coef(0)
    assert_allclose(coef, FROM_R["huber"]["coef"], rtol=1e-6)


def test_a_given_threshold_is_scikit_learns_epsilon_times_its_scale():
    X, y = sample()
    expected = HuberRegressor(alpha=0, tol=1e-10).fit(X, y)
    path = penreg.fit_xy(X, y, family=Huber(expected.epsilon * expected.scale_))

    assert_allclose(path.coef(0), np.r_[expected.intercept_, expected.coef_], atol=1e-4)


@over_losses
@pytest.mark.parametrize("shape", [(200, 5), (60, 100)])
@pytest.mark.parametrize("options", [{}, {"alpha": 0.5}, {"alpha": 0}], ids=str)
def test_results_follow_the_units_and_the_origin_of_y(family, shape, options):
    X, y = sample(*shape)
    options = {"family": family, "n_lambdas": 6, "lambda_min_ratio": 0.1, "tol": 1e-8, **options}
    expected = penreg.fit_xy(X, y, **options).coef().to_numpy()

    for unit, origin in [(1e-9, 0), (1e9, 0), (1, 1e8)]:
        coef = penreg.fit_xy(X, origin + unit * y, **options).coef().to_numpy(copy=True)
        coef[0] -= origin
        assert_allclose(coef / unit, expected, atol=1e-5)


@pytest.mark.parametrize("family", ["quantile", "huber"])
@pytest.mark.parametrize("alpha", [1, 0.5])
def test_gross_outliers_hardly_move_the_cross_validated_model(family, alpha):
    X, y = sample()
    clean = penreg.fit_xy(X, y, family=family, alpha=alpha).cv(5).at("min").coef()
    y[::40] = 1e9

    coef = penreg.fit_xy(X, y, family=family, alpha=alpha).cv(5).at("min").coef()
    assert_allclose(coef, clean, atol=0.15)


@over_losses
@pytest.mark.parametrize("n", [30, 300])
def test_an_exact_line_is_found(family, n):
    X, y = sample(n, 3, "no noise")

    assert_allclose(penreg.fit_xy(X, y, family=family).coef(0), [0, 1, -1, 0.5], atol=1e-3)


def test_a_flat_minimum_is_not_taken_for_separation():
    x = np.repeat([0.0, 1.0], 20)
    y = np.tile([0.0, 10.0], 20) + x

    fitted = penreg.fit_xy(x[:, None], y, family="quantile").predict(x[:, None], 0)
    assert np.abs(y - fitted).mean() == pytest.approx(5)


def test_the_threshold_on_wide_data_is_not_that_of_an_overfitted_model():
    X = columns(150, 600)
    noise = np.random.default_rng(1).normal(size=150)
    path = penreg.fit_xy(X, 3 * X[:, 0] - 3 * X[:, 1] + noise, family="huber")

    assert shape_of(path) == pytest.approx(1.345 * sm.robust.mad(noise), rel=0.25)


@over_losses
def test_each_fold_is_a_fit_of_its_own_scored_by_the_named_loss(family):
    X, y = sample(200)
    folds = np.arange(200) % 4
    options = {"family": family, "lambdas": [0.03], "tol": 1e-9}
    scores = []
    for fold in range(4):
        model = penreg.fit_xy(X[folds != fold], y[folds != fold], **options).at(0.03)
        predicted = model.predict(X[folds == fold])
        if isinstance(family, Quantile):
            scores.append(mean_pinball_loss(y[folds == fold], predicted, alpha=family.tau))
        else:
            norm = sm.robust.norms.HuberT(shape_of(model))
            scores.append(norm.rho(y[folds == fold] - predicted).mean())
        assessment = model.assess(X[folds == fold], y[folds == fold])
        assert assessment[family.measures[0]] == pytest.approx(scores[-1])

    table = penreg.fit_xy(X, y, **options).cv(folds).table
    assert table["mean"].item() == pytest.approx(np.mean(scores), rel=1e-7)


@pytest.mark.parametrize("family", [Quantile(), Quantile(0.8), Huber()], ids=repr)
def test_standard_errors_are_near_those_of_statsmodels_on_the_same_rows(family):
    X, y = sample(6000, 3)
    result = penreg.fit_xy(X, y, family=family, lambdas=[0.01]).inference()
    rows = (y[result.rows], sm.add_constant(X[result.rows]))
    expected = sm.RLM(*rows).fit() if family == Huber() else sm.QuantReg(*rows).fit(family.tau)

    assert_allclose(result.to_frame()["se"], expected.bse, rtol=0.25)


def test_inference_on_a_thin_tail_is_refused():
    with pytest.raises(penreg.PenregError, match="about 20 rows beyond it"):
        penreg.fit_xy(*sample(), family=Quantile(0.95)).inference()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Quantile(90), r"Quantile\(0.9\)"),
        (lambda: Quantile(1), "below 1"),
        (lambda: Quantile([0.1, 0.9]), "each quantile by itself"),
        (lambda: Huber(0), "above 0"),
        (lambda: Huber(-1), "units of the response"),
    ],
)
def test_an_impossible_parameter_is_refused(make, message):
    with pytest.raises(penreg.PenregError, match=message):
        make()


@pytest.mark.parametrize("seed", range(4))
def test_rows_that_a_fit_passes_through_do_not_narrow_the_corner(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200, 30))
    y = X[:, :3].sum(axis=1) + rng.normal(size=200)
    populations = rng.lognormal(sigma=2.5, size=200)

    def width(family, weights):
        path = penreg.fit_xy(X, y, family=family, weights=weights, n_lambdas=3)
        return path._description.family.shape[-1]

    assert width("huber", populations) > width("huber", None) / 4
    assert width("quantile", populations) > width("quantile", None) / 40


def working_hours():
    """Most people work exactly 20 or 40 hours, so most residuals are 0."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"full": rng.integers(0, 2, 1000)})
    frame["z"] = rng.normal(size=1000)
    frame["u"] = rng.normal(size=1000)
    deviations = (rng.random(1000) < 0.3) * rng.integers(-8, 9, 1000)
    return frame.assign(hours=20 + 20 * frame["full"] + deviations, g=rng.integers(30, size=1000))


@pytest.mark.parametrize("choice", [{"criterion": "bic"}, {"criterion": "plugin"}, {"fdr": 0.1}])
def test_a_median_is_selected_for_though_most_rows_are_fitted_exactly(choice):
    path = penreg.fit("hours ~ full + z + u", working_hours(), family="quantile")

    assert path.at(**choice).selected == ["full"]


def test_such_a_median_has_intervals_that_tell_an_effect_from_none():
    path = penreg.fit("hours ~ full + z + u", working_hours(), family="quantile")

    table = path.inference().to_frame()

    assert 15 < table.loc["full", "lower"] < 20 < table.loc["full", "upper"]
    assert table.loc["z", "lower"] < 0 < table.loc["z", "upper"]


def test_the_median_of_a_few_grades_gets_no_intervals():
    X, y = sample()
    path = penreg.fit_xy(X, np.clip(y.round(), -2, 2), family="quantile")

    with pytest.raises(penreg.PenregError, match="only 5 values.*ordinal"):
        path.inference()


def test_hubers_threshold_does_not_vanish_for_a_discrete_response():
    path = penreg.fit("hours ~ full + z + u + (1 | g)", working_hours(), family="huber")

    assert path._description.family.shape[0] == pytest.approx(1.345 / 100)
    assert path.cv(3).selected == ["full"]
