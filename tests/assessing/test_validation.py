"""Validation of the whole procedure, against loops over the public interface."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from assessment_cases import FAMILIES, fit, rows
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import metrics
from sklearn.model_selection import TimeSeriesSplit

import penreg
from penreg.results.solved_path import SolvedPath

DATA = rows(120)
FOLDS = DATA.set % 3
SHORT = {"n_lambdas": 6, "lambda_min_ratio": 0.02}


@pytest.fixture
def samples(monkeypatch):
    """Note the rows of each resample, and the rows that its inner folds hold out and train on."""
    noted = []
    refitted = SolvedPath._refitted
    run = penreg.results.procedure.run_folds

    def noting_rows(path, rows=None, **changes):
        noted.append({"rows": rows, "counts": changes.get("counts")})
        return refitted(path, rows, **changes)

    def noting_folds(*arguments):
        cv = run(*arguments)
        rows = noted[-1]["rows"]
        noted[-1]["splits"] = [
            (rows[fold.training_mask(len(rows))], rows[fold.test]) for fold in cv._curves.rounds[0]
        ]
        return cv

    monkeypatch.setattr(SolvedPath, "_refitted", noting_rows)
    monkeypatch.setattr(penreg.results.procedure, "run_folds", noting_folds)
    return noted


def by_hand(fitted, predicted, **cv_options):
    """Return each row's prediction by the procedure on the other folds."""
    values = np.empty(len(DATA))
    for fold in range(3):
        is_held_out = (fold == FOLDS).to_numpy()
        cv = fitted(~is_held_out).cv(FOLDS[~is_held_out].to_numpy(), **cv_options)
        values[is_held_out] = predicted(cv.at("min"), is_held_out)
    return values


def test_nested_validation_learns_gaps_knots_levels_and_all_choices_again():
    data = DATA.assign(a=DATA.a.where(DATA.index % 7 > 0), g=DATA.g.where(DATA.index != 4, "lone"))
    options = {"missing": "mean", "relax": True, "weights": "w", **SHORT}

    def fitted(chosen):
        return penreg.fit("y ~ a + ns(b, 3) + scale(c) + g", data[chosen], **options)

    predicted = by_hand(
        fitted, lambda model, new: model.predict(data[new], unseen="average"), alphas=[0.3, 1]
    )

    cv = fitted(np.ones(len(data), dtype=bool)).cv(FOLDS, alphas=[0.3, 1])
    found = cv.validate(lam="min")

    given = {"y_true": data.y, "y_pred": predicted, "sample_weight": data.w}
    assert found["mse"] == pytest.approx(metrics.mean_squared_error(**given))
    assert found["r2"] == pytest.approx(metrics.r2_score(**given))
    assert_allclose(found.to_frame().apparent, cv.assess(data, lam="min").measures, atol=1e-9)


@pytest.mark.parametrize("storage", ["gaps", "far", "sparse"])
def test_nested_validation_of_arrays_is_the_loop_over_them(storage):
    X = DATA[["a", "b", "c"]].to_numpy(copy=True) + (1000 if storage == "far" else 0)
    if storage == "gaps":
        X[::4, 0] = np.nan
    X = sparse.csr_array(X) if storage == "sparse" else X
    y = DATA.sick.to_numpy()
    offset = DATA.years.to_numpy()
    options = {"family": "binomial", "missing": "mean" if storage == "gaps" else None, **SHORT}

    def fitted(chosen):
        return penreg.fit_xy(X[chosen], y[chosen], offset=offset[chosen], **options)

    chances = by_hand(fitted, lambda model, new: model.predict(X[new], offset=offset[new]))

    found = fitted(np.ones(len(y), dtype=bool)).cv(FOLDS).validate(lam="min")

    assert found["deviance"] == pytest.approx(2 * metrics.log_loss(y, chances), rel=1e-4)
    aucs = [metrics.roc_auc_score(y[k == FOLDS], chances[k == FOLDS]) for k in range(3)]
    assert found["auc"] == pytest.approx(np.mean(aucs))


def with_copies(counts):
    """Repeat the rows of DATA. A set that is drawn again is a new set."""
    drawn = DATA.iloc[np.repeat(DATA.index, counts)]
    return drawn.assign(set=drawn.set + 1000 * drawn.groupby(level=0).cumcount().to_numpy())


@pytest.mark.parametrize("right", ["a + b", "a + log(cost) + g"])
@pytest.mark.parametrize(
    ("name", "options"),
    [("gaussian", {"weights": "w"}), ("cox", {"ties": "breslow"}), ("clogit", {})],
)
def test_the_bootstrap_subtracts_the_mean_gap_between_a_resample_and_all_rows(
    samples, name, options, right
):
    def path(data):
        return fit(name, data, right, lambdas=[0.02], tol=1e-9, **options)

    def measures(trained_on, scored_on):
        return path(trained_on).at(0.02).assess(scored_on, times=times).measures

    times = 1 if name == "cox" else None

    found = path(DATA).cv(3).validate("bootstrap", lam=0.02, repeats=3, times=times)

    drawn = [with_copies(sample["counts"]) for sample in samples]
    gaps = [measures(one, one) - measures(one, DATA) for one in drawn]
    wanted = measures(DATA, DATA) - np.mean(gaps, axis=0)
    if name == "cox":
        wanted["deviance"] = np.nan
        assert "No value for deviance" in str(found)
    assert_allclose(found.measures, wanted, atol=1e-6)


def test_a_function_without_weights_scores_each_copy_of_a_row():
    def squared_error(y, predicted):
        return np.mean((y - predicted) ** 2)

    path = fit("gaussian", DATA, n_lambdas=30, lambda_min_ratio=0.02)
    found = path.cv(3, measure=squared_error).validate("bootstrap", lam="min", repeats=3)
    assert_allclose(found.measures, path.cv(3).validate("bootstrap", lam="min", repeats=3).measures)


def test_on_wide_data_each_resample_leaves_out_a_fold():
    X = np.column_stack([DATA[["a", "b"]], np.random.default_rng(0).normal(size=(120, 23))])
    cv = penreg.fit_xy(X, DATA.y, lambdas=[0.1]).cv(3)

    found = cv.validate("bootstrap", lam=0.1, repeats=20)

    assert_allclose(found.measures, cv.validate(lam=0.1, repeats=2).measures)
    assert "fewer than 5 rows for each column" in str(found)


@pytest.mark.parametrize("name", ["gaussian", "binomial", "cox"])
def test_with_a_weak_signal_each_resample_leaves_out_a_fold(name):
    def summary(right):
        cv = fit(name, rows(), right, lambdas=[0.001]).cv(3)
        return str(cv.validate("bootstrap", lam=0.001, repeats=1))

    assert "The signal is weak" in summary("c + w + years")
    assert "optimism bootstrap" in summary("a + w + years")


def test_the_bootstrap_gives_no_credit_for_the_effects_of_groups_that_are_held_out():
    data = rows(400).assign(set=np.arange(400) // 20)
    data["y"] += 3 * np.random.default_rng(1).normal(size=20)[data.set]
    cv = fit("gaussian", data, "a + b + (1 | set)", lambdas=[0.01]).cv(3, groups="set")

    found = cv.validate("bootstrap", lam=0.01, repeats=10)

    assert found["mse"] > data.groupby("set").y.mean().var()
    assert "fewer than 5 groups" in str(found)


@pytest.mark.parametrize("method", ["nested", "bootstrap"])
@pytest.mark.parametrize("groups", [None, "set"])
def test_no_row_or_group_is_on_both_sides_of_any_split(samples, method, groups):
    unit = DATA[groups].to_numpy() if groups else np.arange(len(DATA))

    fit("gaussian", DATA, **SHORT).cv(4, groups=groups).validate(method, repeats=1)

    assert len(samples) == (10 if method == "nested" else 1)
    for sample in samples:
        is_in = np.isin(DATA.index, sample["rows"])
        copies = pd.Series(is_in if method == "nested" else sample["counts"])
        assert (copies.groupby(unit).nunique() == 1).all()
        assert len(sample["splits"]) == 4
        for train, test in sample["splits"]:
            assert not set(unit[train]) & set(unit[test])


def test_time_ordered_splits_never_train_on_later_rows(samples):
    cv = fit("gaussian", DATA, **SHORT).cv(TimeSeriesSplit(4))

    found = cv.validate()

    assert [sample["rows"].tolist() for sample in samples] == [list(range(n)) for n in (48, 72, 96)]
    assert all(train.max() < test.min() for one in samples for train, test in one["splits"])
    assert "Split 1 is left out" in str(found)
    with pytest.raises(penreg.PenregError, match="time-ordered"):
        cv.validate("bootstrap")


@pytest.mark.parametrize("method", ["nested", "bootstrap"])
@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_is_validated_and_the_result_pickles(name, method):
    times = 1 if name in ("cox", "finegray") else None
    cv = fit(name, DATA, lambdas=[0.05, 0.01]).cv(FOLDS)

    found = cv.validate(method, times=times, repeats=2 if method == "bootstrap" else None)

    table = pickle.loads(pickle.dumps(found)).to_frame()
    assert np.isfinite(table.drop("deviance") if times else table).all(axis=None)
    assert_allclose(table.apparent, cv.assess(DATA, times=times).measures, atol=1e-7)


@pytest.mark.parametrize(
    ("right", "options"),
    [
        ("s(a) + steps(b) + c", {}),
        ("a + b + (1 | set)", {}),
        ("a + b | set", {}),
        ("(a + b + c)^2", {"hierarchy": True}),
        ("a + b + g", {"penalty": "mcp", "group": True, "penalty_factor": {"a": 0}}),
    ],
)
def test_every_kind_of_term_is_validated(right, options):
    cv = fit("gaussian", DATA, right, **options, **SHORT).cv(FOLDS)
    found = cv.validate(lam="min").to_frame().loc["mse"]
    assert found.apparent == pytest.approx(cv.assess(DATA, lam="min")["mse"])
    assert found.apparent < found.value < DATA.y.var()


def test_a_grade_that_a_resample_lacks_keeps_its_place():
    data = DATA.assign(grade=np.where(DATA.index == 0, -1, DATA.grade))
    found = fit("ordinal", data, lambdas=[0.01]).cv(3).validate()
    assert found.confusion.sum(axis=1).tolist() == data.grade.value_counts().sort_index().tolist()
    assert found["class"] < 0.5


def test_resamples_that_cannot_be_fitted_are_counted():
    data = DATA.assign(grade=np.where(DATA.index < 3, -1, DATA.grade))
    found = fit("multinomial", data, lambdas=[0.01]).cv(3).validate("bootstrap", repeats=20)
    assert "The fit failed on" in str(found)


def test_empty_models_are_no_worse_than_chance():
    found = fit("binomial", DATA, lambdas=[9]).cv(FOLDS).validate()
    assert found["auc"] == pytest.approx(0.5)
    assert np.isnan(found["calibration_slope"])


@pytest.mark.parametrize(("method", "repeats"), [("nested", None), ("bootstrap", 2)])
def test_dask_data_is_validated_as_in_memory(method, repeats):
    X = DATA[["a", "b", "c"]]
    wanted = penreg.fit_xy(X, DATA.y, **SHORT).cv(FOLDS).validate(method, repeats=repeats).measures
    for path in (
        penreg.fit_xy(da.from_array(X.to_numpy(), chunks=60), DATA.y.to_numpy(), **SHORT),
        fit("gaussian", dd.from_pandas(DATA[["a", "b", "c", "y"]], npartitions=2), **SHORT),
    ):
        found = path.cv(FOLDS.to_numpy()).validate(method, repeats=repeats)
        assert_allclose(found.measures, wanted, atol=1e-6)


def test_a_seed_fixes_the_result_also_after_pickling(capsys):
    cv = fit("gaussian", DATA, progress=True, **SHORT).cv(3, measure=metrics.r2_score)
    found = cv.validate(seed=1).measures

    assert "Validating" in capsys.readouterr().err
    assert_allclose(pickle.loads(pickle.dumps(cv)).validate(seed=1, n_jobs=1).measures, found)
    assert not cv.validate(seed=2).measures.equals(found)


@pytest.mark.parametrize(("method", "repeats"), [("nested", 1), ("bootstrap", 10)])
def test_validation_finds_nothing_in_wide_noise_that_fits_perfectly(method, repeats):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 400))
    cv = penreg.fit_xy(X, rng.random(200) < 0.5, family="binomial", alpha=0, lambdas=[1, 0.1]).cv(5)

    auc = cv.validate(method, repeats=repeats).to_frame().loc["auc"]

    assert auc.apparent > 0.99
    assert auc.value == pytest.approx(0.5, abs=0.125)


@pytest.mark.parametrize(
    ("folds", "options", "message"),
    [
        (3, {"method": "boot"}, "'nested', 'bootstrap'"),
        (3, {"repeats": 0}, "at least 1"),
        (3, {"method": "bootstrap", "repeats": 0}, "at least 1"),
        (3, {"lam": "best"}, "lam must be"),
        (3, {"times": 3}, "survival"),
        (FOLDS, {"repeats": 2}, "same each time"),
        (FOLDS > 0, {}, "at least 3 folds"),
    ],
)
def test_bad_arguments_are_named(folds, options, message):
    with pytest.raises(penreg.PenregError, match=message):
        fit("gaussian", DATA, **SHORT).cv(folds).validate(**options)
