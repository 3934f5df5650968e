"""Predictions and assessments, against brute force, scikit-learn and statsmodels."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from problems import FAMILIES, MAIN_FAMILIES, on_rows, over_families, simulated, y_of
from reference.adapter import fit_problem
from sklearn import metrics

import penreg


def assessed(family, **options):
    """Return held-out rows, with ties among them, their predictions and their assessment."""
    problem = simulated(family, 200, weights=True, **options)
    problem.X[:] = problem.X.round()
    model, new = (
        fit_problem(on_rows(problem, slice(100))).at(0.05),
        on_rows(problem, slice(100, 200)),
    )
    assessment = model.assess(new.X, y_of(new), weights=new.weights, offset=new.offset)
    return new, model.predict(new.X, offset=new.offset).to_numpy(), assessment


@over_families(FAMILIES)
def test_link_is_the_coefficients_times_the_row_and_nan_for_an_incomplete_one(family):
    problem = simulated(family, offset=True)
    problem.X[:, 0] += 1e3
    model = fit_problem(problem, lambdas=[0.05]).at(0.05)
    X, offset = problem.X[:4].copy(), problem.offset[:4].copy()
    X[1, 0], offset[2] = np.nan, np.nan

    coef = model.coef().to_numpy()
    constant = coef[0] if problem.has_intercept else -problem.X.mean(axis=0) @ coef
    if family == "ordinal":
        constant = 0
    expected = X @ coef[-6:] + offset + constant
    assert_allclose(model.predict(X, type="link", offset=offset), expected, atol=1e-9)
    assert np.isnan(model.predict(X[1:3], offset=offset[1:3]).to_numpy()).all()
    assert len(model.predict(X[:0], offset=offset[:0])) == 0


@over_families(MAIN_FAMILIES)
@pytest.mark.parametrize("p", [6, 40, 400])
def test_predictions_along_a_path_are_those_of_each_model(family, p):
    problem = simulated(family, 40, p, offset=True)
    path = fit_problem(problem, n_lambdas=4, lambda_min_ratio=0.3)
    problem.X[1, 0] = np.nan

    together = path.predict(problem.X, offset=problem.offset)
    for lam in path.lambdas:
        assert_allclose(together[lam], path.predict(problem.X, lam, offset=problem.offset))


@over_families(MAIN_FAMILIES)
def test_standardized_coefficients_are_those_of_standardized_columns(family):
    problem = simulated(family, weights=True)
    problem.X[:] = (problem.X + [0, 1, 1e3, 5, 0, 0]) * np.arange(1, 7)
    scaled = replace(problem, X=(problem.X - problem.means) / problem.sds)
    path, expected = (fit_problem(one, lambdas=[0.1, 0.02], tol=1e-9) for one in (problem, scaled))

    assert_allclose(path.coef(standardized=True), expected.coef(), atol=1e-7)
    assert_allclose(path.coef(0.02, standardized=True), expected.coef(0.02), atol=1e-7)


@pytest.mark.parametrize(
    "labels", [["b", "a"], [False, True], [3, 7], ["x", "z", "y"], [0.5, 1, 2]]
)
def test_classes_come_back_as_the_users_labels(labels):
    problem = simulated("binomial" if len(labels) == 2 else "multinomial")
    y = np.array(labels)[problem.y.astype(int)]
    model = penreg.fit_xy(problem.X, y, family=problem.family).at(0.01)

    chances = model.predict(problem.X).to_numpy()
    likeliest = chances.argmax(axis=1) if chances.ndim == 2 else (chances > 0.5).astype(int)
    assert_array_equal(model.predict(problem.X, type="class"), np.sort(labels)[likeliest])
    assert model.predict(np.full((1, 6), np.nan), type="class").isna().all()


@pytest.mark.parametrize(
    ("family", "power"), [("gaussian", 0), ("poisson", 1), ("tweedie", 1.5), ("gamma", 2)]
)
def test_measures_of_a_numeric_response(family, power):
    new, means, assessment = assessed(family, offset=True)

    given = {"y_true": new.y, "y_pred": means, "sample_weight": new.weights}
    assert assessment["mse"] == pytest.approx(metrics.mean_squared_error(**given))
    assert assessment["mae"] == pytest.approx(metrics.mean_absolute_error(**given))
    assert assessment["deviance"] == pytest.approx(
        metrics.mean_tweedie_deviance(**given, power=power)
    )


@over_families(["binomial", "probit"])
def test_measures_confusion_and_roc_of_two_classes(family):
    new, chances, assessment = assessed(family)
    weights = {"sample_weight": new.weights}

    assert assessment["auc"] == pytest.approx(metrics.roc_auc_score(new.y, chances, **weights))
    assert assessment["mse"] == pytest.approx(metrics.brier_score_loss(new.y, chances, **weights))
    assert assessment["deviance"] == pytest.approx(2 * metrics.log_loss(new.y, chances, **weights))
    assert_allclose(assessment.confusion, metrics.confusion_matrix(new.y, chances > 0.5, **weights))
    false, true, thresholds = metrics.roc_curve(new.y, chances, drop_intermediate=False, **weights)
    assert_allclose(assessment.roc, np.column_stack([thresholds, false, true]))


def test_measures_confusion_and_roc_of_several_classes():
    new, chances, assessment = assessed("multinomial", offset=True)
    weights, classes = {"sample_weight": new.weights}, chances.argmax(axis=1)

    assert assessment["class"] == pytest.approx(metrics.zero_one_loss(new.y, classes, **weights))
    assert assessment["deviance"] == pytest.approx(2 * metrics.log_loss(new.y, chances, **weights))
    assert_allclose(assessment.confusion, metrics.confusion_matrix(new.y, classes, **weights))
    curve = assessment.roc[assessment.roc["class"] == 2]
    area = metrics.auc(curve["false_positive_rate"], curve["true_positive_rate"])
    assert area == pytest.approx(metrics.roc_auc_score(new.y == 2, chances[:, 2], **weights))


def test_rows_of_one_class_have_every_measure_but_auc():
    problem = simulated("binomial")
    rows = problem.y == 1
    assessment = fit_problem(problem).at(0.05).assess(problem.X[rows], problem.y[rows])

    assert assessment.measures.isna().tolist() == [False] * 4 + [True] * 4
    assert assessment.confusion.sum(axis=1).tolist() == [0, rows.sum()]


@pytest.mark.parametrize("family", ["mgaussian", "multinomial"])
def test_columns_of_a_new_response_are_matched_by_name(family):
    problem = simulated("mgaussian")
    y = pd.DataFrame(abs(problem.y).round(), columns=list("uvw"))
    model = penreg.fit_xy(problem.X, y, family=family).at(0.01)

    expected = model.assess(problem.X, y).measures
    assert_allclose(model.assess(problem.X, y[list("wuv")]).measures, expected)
    assert_allclose(model.assess(problem.X, y.to_numpy()).measures, expected)


@pytest.mark.parametrize("seed", range(4))
def test_concordance_counts_every_comparable_pair(seed):
    problem = simulated("cox", 70, weights=True, seed=seed)
    X, stop, status = problem.X.round(), np.ceil(problem.y[:, 0] / 4), problem.y[:, 1]
    start = np.floor(stop * np.random.default_rng(seed).random(70)) * (seed % 2)
    strata = np.arange(70) % (1 + seed // 2 * 2)
    y = penreg.Surv(start, stop, status, strata=strata)
    model = penreg.fit_xy(X, y).at(n_features=2)

    eta, time = model.predict(X, type="link").to_numpy(), stop[:, None]
    at_risk = (start < time) & ((time < stop) | (time == stop) & (status == 0))
    pairs = (
        np.outer(status * problem.weights, problem.weights) * at_risk * (strata[:, None] == strata)
    )
    expected = (pairs * (1 + np.sign(eta[:, None] - eta)) / 2).sum() / pairs.sum()
    assert model.assess(X, y, weights=problem.weights)["concordance"] == pytest.approx(expected)


@pytest.mark.parametrize("ties", ["breslow", "efron"])
def test_survival_curves_are_the_sum_of_each_times_hazard(ties):
    problem = simulated("cox", weights=True, offset=True)
    X, (stop, status), weights = problem.X + 500, problem.y.T, problem.weights
    start, strata = np.floor(stop * np.linspace(0, 0.8, 120)), np.array(["b", "a"] * 60)
    y = penreg.Surv(start, stop, status, strata=strata)
    model = penreg.fit_xy(X, y, weights=weights, offset=problem.offset, ties=ties).at(0.02)
    risks = np.exp(problem.X @ model.coef().to_numpy() + problem.offset)

    def hazard(time, stratum):
        at_risk = (strata == stratum) & (start < time) & (time <= stop)
        tied = at_risk & (stop == time) & (status == 1)
        gone = np.arange(tied.sum()) / max(tied.sum(), 1) * (ties == "efron")
        totals = weights[at_risk] @ risks[at_risk] - gone * (weights[tied] @ risks[tied])
        return (weights[tied] / totals.size * (1 / totals).sum()).sum()

    times = [30.5, 0, 1, 7, 1e4]
    curves = model.predict(
        X[:2], type="survival", times=times, offset=problem.offset[:2], strata=strata[:2]
    )
    for row in range(2):
        hazards = [
            sum(hazard(t, strata[row]) for t in np.unique(stop) if t <= end) for end in times
        ]
        is_followed = times <= stop[strata == strata[row]].max()
        expected = np.where(is_followed, np.exp(-risks[row] * np.array(hazards)), np.nan)
        assert_allclose(curves.iloc[row], expected)


def test_survival_curve_at_lambda_0_is_phregs():
    problem = simulated("cox")
    phreg = sm.PHReg(problem.y[:, 0], problem.X, problem.y[:, 1], ties="breslow").fit()
    times, hazard, _ = phreg.baseline_cumulative_hazard[0]

    # statsmodels gives the hazard just before each time.
    model = fit_problem(replace(problem, family="cox_breslow")).at(0)
    curve = model.predict(np.zeros((1, 6)), type="survival", times=times - 0.5)
    assert_allclose(curve.iloc[0], np.exp(-hazard), rtol=1e-6)


@over_families([*MAIN_FAMILIES, "probit", "negative_binomial"])
@pytest.mark.parametrize("p", [6, 200])
def test_results_work_alike_after_pickling(family, p):
    problem = simulated(family, 40, p, alpha=0.5 * (family != "gaussian"))
    path = fit_problem(problem, n_lambdas=4, lambda_min_ratio=0.1)
    cv = path.cv("loo" if family == "gaussian" else 3)
    their_path, their_cv, model = pickle.loads(pickle.dumps((path, cv, cv.at("min"))))

    assert_allclose(their_path.coef(0.123), path.coef(0.123))
    assert_allclose(their_path.cv(3).table, path.cv(3).table)
    assert_allclose(their_cv.out_of_fold(), cv.out_of_fold())
    assert_array_equal(model.predict(problem.X), cv.predict(problem.X, "min"))
    assert str(their_cv.summary()) == str(cv.summary())


@pytest.mark.parametrize("censored", [0, 1])
def test_new_rows_of_one_status_are_read_in_the_training_rows_coding(censored, tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=50), "t": rng.random(50), "s": np.arange(50) % 2})
    by_flag = penreg.fit("Surv(t, s) ~ x", data.astype({"s": bool})).at(0.01)
    penreg.fit("Surv(t, s) ~ x", data.assign(s=data.s + censored)).at(0.01).save(tmp_path / "m")

    for status in (0, 1):
        new = data[data.s == status]
        measures = penreg.load(tmp_path / "m").assess(new.assign(s=new.s + censored)).measures
        assert_allclose(measures, by_flag.assess(new.astype({"s": bool})).measures)
        assert (measures["deviance"] > 0) == status


def test_relaxed_coefficients_of_a_whole_path_are_least_squares_or_nan():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(15, 40)), rng.normal(size=15)
    path = penreg.fit_xy(X, y, alpha=0.3)

    refits, is_too_large = path.coef(gamma=0), path.table["nonzero"].to_numpy() > 12

    assert is_too_large.any() and refits.loc[:, is_too_large].isna().all(axis=None)
    for lam in path.lambdas[~is_too_large]:
        used = path.coef(lam).to_numpy() != 0
        expected = np.linalg.lstsq(np.column_stack([np.ones(15), X])[:, used], y, rcond=None)[0]
        assert_allclose(refits[lam][used], expected, atol=1e-8)
