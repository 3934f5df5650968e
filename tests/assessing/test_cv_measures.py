"""Cross-validation by the added measures, and by a function."""

import pickle

import numpy as np
import pytest
from assessment_cases import fit, rows
from numpy.testing import assert_allclose
from sklearn import metrics

import penreg
from penreg.sklearn import PenalizedRegressor

DATA = rows(150)
FOLDS = DATA.set % 3
GRID = {"lambdas": [0.2, 0.05, 0.01], "tol": 1e-8}


@pytest.mark.parametrize("folds", [5, "loo"])
def test_rmse_and_r2_are_those_of_the_pooled_predictions_and_choose_as_mse_does(folds):
    path = fit("gaussian", DATA, weights="w", alpha=0, n_lambdas=20)
    by_mse = path.cv(folds)
    given = {"y_true": DATA.y, "y_pred": by_mse.out_of_fold("min"), "sample_weight": DATA.w}

    rmse = path.cv(folds, measure="rmse")
    r2 = path.cv(folds, measure="r2")

    assert rmse.table["mean"].min() == pytest.approx(metrics.root_mean_squared_error(**given))
    assert r2.table["mean"].max() == pytest.approx(metrics.r2_score(**given))
    assert rmse.lambda_1se == r2.lambda_1se == by_mse.lambda_1se
    assert_allclose(rmse.scores**2, by_mse.scores)


@pytest.mark.parametrize(("name", "right"), [("poisson", "a + offset(b)"), ("gaussian", "a + b")])
def test_gini_is_that_of_each_fold_and_larger_is_better(name, right):
    cv = fit(name, DATA, right, **GRID).cv(FOLDS, measure="gini")

    model = fit(name, DATA[FOLDS != 1], right, **GRID).at(0.05)
    assert cv.scores.loc[1, 1] == pytest.approx(model.assess(DATA[FOLDS == 1])["gini"])
    assert cv.lambda_min == cv.table["lambda"][cv.table["mean"].idxmax()]


@pytest.mark.parametrize(
    ("name", "right", "function", "measure", "factor"),
    [
        ("gaussian", "a + b + c", metrics.mean_absolute_error, "mae", 1),
        ("gaussian", "a + b + (1 | g)", metrics.mean_absolute_error, "mae", 1),
        ("mgaussian", "a + b + c", metrics.mean_squared_error, "mse", 2),
        ("poisson", "a + offset(log(years))", metrics.mean_poisson_deviance, "deviance", 1),
        ("binomial", "a + b + c", metrics.roc_auc_score, "auc", 1),
        ("multinomial", "a + b + c", metrics.log_loss, "deviance", 2),
        ("ordinal", "a + b + c", metrics.log_loss, "deviance", 2),
    ],
)
def test_a_metric_of_scikit_learn_scores_and_chooses_as_ours(
    name, right, function, measure, factor
):
    path = fit(name, DATA, right, weights="w", **GRID)
    wanted = path.cv(FOLDS, measure=measure)

    found = pickle.loads(pickle.dumps(path.cv(FOLDS, measure=function)))

    assert_allclose(factor * found.scores, wanted.scores, rtol=1e-6)
    assert (found.lambda_min, found.lambda_1se) == (wanted.lambda_min, wanted.lambda_1se)
    direction = "larger" if measure == "auc" else "smaller"
    assert f"{function.__name__} ({direction} is better)" in str(found.summary())


def test_a_function_of_a_survival_model_gets_times_and_statuses():
    def share_of_competing_events(y, predicted):
        assert y.stop.shape == predicted.shape
        return np.mean(y.status == 2)

    cv = fit("finegray", DATA, **GRID).cv(FOLDS, measure=share_of_competing_events)

    assert_allclose(cv.scores.loc[0], (DATA.status == 2).groupby(FOLDS).mean())


def test_an_estimator_takes_a_function():
    given = (DATA[["a", "b", "c"]], DATA.y)
    found = PenalizedRegressor(measure=metrics.mean_absolute_error).fit(*given)
    assert_allclose(found.coef_, PenalizedRegressor(measure="mae").fit(*given).coef_)


@pytest.mark.filterwarnings("ignore:No row of .* has the status 0")
@pytest.mark.parametrize(("name", "type"), [("cox", "survival"), ("finegray", "incidence")])
def test_measures_at_a_time_are_those_of_the_out_of_fold_curves(name, type):
    data = DATA[DATA.status > 0].assign(status=lambda d: d.status if name == "finegray" else 1)
    folds = data.set % 3
    path = fit(name, data, **GRID)
    is_case = (data.status == 1) & (data.time <= 0.5)

    brier = path.cv(folds, measure="brier", times=0.5)
    auc = pickle.loads(pickle.dumps(path.cv(folds, measure="auc", times=0.5)))

    curve = brier.out_of_fold("min", type=type, times=0.5)[0.5]
    risks = curve if type == "incidence" else 1 - curve
    assert brier.table["mean"].min() == pytest.approx(metrics.brier_score_loss(is_case, risks))
    best = brier.table["mean"].idxmin()
    wanted = metrics.roc_auc_score(is_case[folds == 2], risks[folds == 2])
    assert auc.scores.loc[best, 2] == pytest.approx(wanted)
    assert auc.lambda_min == auc.table["lambda"][auc.table["mean"].idxmax()]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("gaussian", {"measure": "calibration_slope"}, "cannot rank models"),
        ("binomial", {"measure": "r2"}, "not available"),
        ("gaussian", {"measure": lambda y, predicted: y - predicted}, "one number"),
        ("gaussian", {"measure": lambda y, predicted: np.nan}, "finite number"),
        ("gaussian", {"measure": metrics.get_scorer("r2")}, r"measure\(y, predicted\)"),
        ("binomial", {"measure": metrics.accuracy_score}, "type='response'"),
        ("cox", {"measure": "brier"}, "Give times="),
        ("cox", {"measure": "auc", "times": 99}, "followed beyond"),
        ("cox", {"times": 1}, "measure='auc'"),
    ],
)
def test_a_measure_that_cannot_serve_is_refused(name, options, message):
    with pytest.raises(penreg.PenregError, match=message):
        fit(name, DATA, **GRID).cv(3, **options)
