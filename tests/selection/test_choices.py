import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, PredefinedSplit, RepeatedKFold, ShuffleSplit

import penreg
from penreg.sklearn import PenalizedRegressor


@pytest.mark.parametrize("measure", ["deviance", "auc"])
@pytest.mark.parametrize("repeats", [1, 3])
def test_paired_is_the_largest_lambda_within_one_error_of_the_differences(d, measure, repeats):
    cv = penreg.fit("y > 0 ~ .", d, family="binomial").cv(5, measure=measure, repeats=repeats)
    losses = cv.scores.to_numpy() * (-1 if measure == "auc" else 1)
    best = cv.table["lambda"].tolist().index(cv.lambda_min)
    differences = (losses - losses[best]).reshape(len(losses), repeats, 5)
    errors = (differences.std(axis=2, ddof=1) / np.sqrt(5)).mean(axis=1)

    wanted = cv.table["lambda"][differences.mean(axis=(1, 2)) <= errors + 1e-15].max()

    assert cv.lambda_paired == cv.at("paired").lam == wanted
    pd.testing.assert_series_equal(cv.coef("lambda.paired"), cv.path.coef(wanted))


def uneven_folds():
    """A plain signal, in folds whose noise differs so much that one standard error hides it."""
    rng = np.random.default_rng(0)
    X, folds = rng.normal(size=(2000, 4)), np.arange(2000) % 10
    return X, X[:, 0] + X[:, 1] + rng.normal(size=2000) * np.where(folds, 1, 20), folds


@pytest.mark.parametrize("options", [{}, {"alpha": 0}, {"penalty_factor": {"x1": 0}}])
def test_the_default_is_paired_where_one_standard_error_hides_a_plain_signal(options):
    X, y, folds = uneven_folds()

    cv = penreg.fit_xy(X, y, **options).cv(folds)

    assert cv.coef("1se")["x0"] < 0.01
    assert cv.at().lam == cv.lambda_paired and cv.coef()["x0"] > 0.5
    assert "x0" in cv.selected
    pd.testing.assert_series_equal(cv.out_of_fold(), cv.out_of_fold("paired"))
    for text in (cv.summary(), cv.at().summary(), cv):
        assert "lambda_paired" in str(text)


def test_an_estimator_takes_the_same_default():
    X, y, folds = uneven_folds()
    splits = PredefinedSplit(folds)

    assert PenalizedRegressor(cv=splits).fit(X, y).coef_[0] > 0.5
    assert not PenalizedRegressor(cv=splits, lam="1se").fit(X, y).coef_.any()


@pytest.mark.parametrize("seed", range(10))
def test_noise_keeps_the_empty_default(seed):
    rng = np.random.default_rng(seed)

    cv = penreg.fit_xy(rng.normal(size=(200, 10)), rng.normal(size=200)).cv()

    assert cv.at().lam == cv.lambda_1se


@pytest.mark.parametrize("seed", range(12))
def test_a_model_that_some_fold_cannot_fit_is_not_chosen(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200, 10))
    X[:, 0] = rng.random(200) < 0.1
    y = rng.random(200) < np.where(X[:, 0], 0.93, 0.3)

    cv = penreg.fit_xy(X, y, family="binomial", relax=True, lambdas=[0.1, 0.07, 0.05]).cv()

    lacks_a_fold = cv.scores.isna().any(axis=1)
    assert cv.table["mean"][lacks_a_fold].isna().all()
    assert cv.table["mean"][~lacks_a_fold].notna().all()
    assert np.isfinite(cv.coef("min")).all()


def test_a_row_that_alone_fixes_a_coefficient_is_left_out_by_refitting(d):
    d["lone"] = (d.index == 0) * 1.0
    path = penreg.fit("y ~ a + b + lone", d, alpha=0, penalty_factor={"lone": 0})

    cv = path.cv("loo")

    assert cv.table["mean"].notna().all() and cv.coef("min")["a"] > 1.5


def test_repeated_splits_are_repeats(d):
    path = penreg.fit("y ~ .", d, lambdas=[0.5, 0.1])
    splitter = RepeatedKFold(n_splits=5, n_repeats=4, random_state=0)
    pairs = list(splitter.split(d))
    each = [path.cv(pairs[k : k + 5]).table for k in range(0, 20, 5)]

    for cv in (path.cv(splitter), path.cv(pairs)):
        for column in ("mean", "se"):
            np.testing.assert_allclose(cv.table[column], np.mean([t[column] for t in each], 0))
        assert cv.folds.shape == cv.out_of_fold().shape == (len(d), 4)


def test_more_overlapping_splits_do_not_shrink_the_standard_error(d):
    path = penreg.fit("y ~ .", d, lambdas=[0.1])
    usual = path.cv(5, repeats=20).table["se"][0]

    shuffled = path.cv(ShuffleSplit(100, test_size=0.2, random_state=0)).table["se"][0]

    assert shuffled == pytest.approx(usual, rel=0.2)


def test_one_validation_split_takes_its_standard_error_over_rows(d):
    train, test = np.arange(40), np.arange(40, 60)
    model = penreg.fit("y ~ .", d.iloc[train], lambdas=[0.1], tol=1e-9).at(0.1)
    losses = (model.predict(d.iloc[test]) - d.y[test]) ** 2

    cv = penreg.fit("y ~ .", d, lambdas=[0.1], tol=1e-9).cv([(train, test)])

    np.testing.assert_allclose(cv.table[["mean", "se"]].iloc[0], [losses.mean(), losses.sem()])
    assert cv.lambda_paired == 0.1 and "single-split" in str(cv.summary())


@pytest.mark.parametrize("measure", ["deviance", "concordance"])
def test_one_validation_split_of_a_cox_model_chooses_the_best(d, measure):
    path = penreg.fit("Surv(exp(-y), c > -1) ~ a + b", d)

    cv = path.cv(ShuffleSplit(1, test_size=0.4, random_state=0), measure=measure)

    assert cv.lambda_1se == cv.lambda_min and "a" in cv.selected


def test_predefined_folds_number_the_dropped_rows_too(d):
    d.loc[[3, 59], "a"] = np.nan
    labels = np.arange(60) % 4
    path = penreg.fit("y ~ .", d, missing="drop")

    pd.testing.assert_frame_equal(path.cv(PredefinedSplit(labels)).table, path.cv(labels).table)
    assert path.cv(KFold(4)).folds.count() == 58
    with pytest.raises(penreg.PenregError, match="folds must be pairs"):
        path.cv(PredefinedSplit(np.arange(70) % 4))


def test_a_random_state_is_a_seed_and_none_the_default_folds(d):
    path, X = penreg.fit("y ~ .", d), d[["a", "b", "c"]]

    first, second = (path.cv(seed=np.random.RandomState(1)).folds for _ in range(2))

    assert first.equals(second) and not first.equals(path.cv().folds)
    assert path.cv(None).folds.equals(path.cv().folds)
    assert "a" in path.stability(10, seed=np.random.RandomState(1)).selected
    assert path.inference(seed=np.random.RandomState(1)).to_frame().p_value["a"] < 1e-6
    estimator = PenalizedRegressor(cv=None, random_state=np.random.RandomState(1)).fit(X, d.y)
    assert "10-fold" in estimator.model_.chosen_by
