"""Survival measures at a time, against R's survival package (reference/make_assessment.R)."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from assessment_cases import fit, rows
from numpy.testing import assert_allclose
from sklearn import metrics

import penreg

R = json.loads((Path(__file__).parents[1] / "reference" / "assessment.json").read_text())
TRAIN = pd.DataFrame(R["train"])
TEST = pd.DataFrame(R["test"])
FORMULAS = {
    "cox": "Surv(time, status == 1) ~ a + b",
    "stratified": "Surv(time, status == 1) ~ a + b + strata(g)",
    "fine_gray": "Surv(time, status, cause=1) ~ a + b",
}


def unpenalized(name, data=TRAIN):
    return penreg.fit(FORMULAS[name], data, lambdas=[0], tol=1e-10).at(0)


@pytest.mark.parametrize("name", FORMULAS)
def test_auc_brier_and_observed_risk_are_those_of_r(name):
    wanted = pd.DataFrame(R[name])

    found = unpenalized(name).assess(TEST, times=R["times"], weights="w")

    assert_allclose(found["auc"], wanted.auc, atol=1e-7)
    assert_allclose(found["brier"], wanted.brier, atol=1e-7)
    observed = [found.calibration(time=time, bins=1).observed.item() for time in R["times"]]
    assert_allclose(observed, wanted.observed, atol=1e-10)


@pytest.mark.parametrize("name", FORMULAS)
def test_the_calibration_slope_is_that_of_r(name):
    found = unpenalized(name).assess(TEST)["calibration_slope"]
    assert found == pytest.approx(R["slopes"][name], abs=1e-6)


def test_without_censoring_they_are_the_measures_of_a_classifier():
    model = unpenalized("fine_gray")
    new = TEST[TEST.status > 0]
    is_case = (new.status == 1) & (new.time <= 5)
    risks = model.predict(new, type="incidence", times=5)[5]

    found = model.assess(new, times=5)

    assert found["auc"] == found["auc", 5] == found["auc at 5"]
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(is_case, risks))
    assert found["brier"] == pytest.approx(metrics.brier_score_loss(is_case, risks))


def test_arrays_with_strata_give_what_a_formula_does():
    def given(d):
        return d[["a", "b"]], penreg.Surv(d.time, d.status == 1, strata=d.g)

    model = penreg.fit_xy(*given(TRAIN), lambdas=[0], tol=1e-10).at(0)
    wanted = unpenalized("stratified").assess(TEST, times=5).measures
    assert_allclose(model.assess(*given(TEST), times=5).measures, wanted)


def test_a_time_outside_follow_up_is_nan_with_its_reason():
    found = unpenalized("cox", TRAIN[TRAIN.time < 9]).assess(TEST, times=[0.5, 5, 10, 99])

    assert found["auc"].isna().tolist() == [True, False, True, True]
    assert found["brier"].isna().tolist() == [False, False, True, True]
    notes = found.summary().notes
    assert "auc at 0.5: no row has had the event" in notes[0]
    assert "brier at 10: 150 of 150 rows have no predicted risk" in notes[1]
    assert "brier at 99: no row is followed beyond" in notes[2]
    with pytest.raises(penreg.PenregError, match="Use an earlier time"):
        found.calibration(time=99)


@pytest.mark.parametrize("times", [-1, [], np.nan, np.inf, "soon", pd.Timedelta(days=3)])
def test_bad_times_are_refused(times):
    with pytest.raises(penreg.PenregError, match="times"):
        unpenalized("cox").assess(TEST, times=times)


def cohort(n):
    """Return subjects with the time at which they would enter, if they are still at risk."""
    rng = np.random.default_rng(0)
    a = rng.normal(size=n)
    entry = rng.uniform(-0.5, 1.5, n).clip(0)
    death = rng.exponential(np.exp(-a))
    time = np.minimum(death, entry + rng.uniform(0, 2, n))
    return pd.DataFrame(
        {"a": a, "entry": entry, "death": death, "time": time, "died": time == death}
    )


def test_with_late_entry_they_are_those_of_the_whole_population():
    everyone = cohort(100_000)
    seen = everyone[everyone.time > everyone.entry]
    model = penreg.fit("Surv(entry, time, died) ~ a", seen[:500], lambdas=[0]).at(0)
    risks = 1 - model.predict(everyone, type="survival", times=1)[1]

    found = model.assess(seen, times=1)

    is_case = everyone.death <= 1
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(is_case, risks), abs=0.004)
    assert found["brier"] == pytest.approx(metrics.brier_score_loss(is_case, risks), abs=0.002)


def test_with_late_entry_the_observed_risk_is_kaplan_and_meiers():
    seen = cohort(300).round(1).query("time > entry")
    cv = penreg.fit("Surv(entry, time, died) ~ a", seen, lambdas=[0.01]).cv(
        3, measure="brier", times=1
    )

    found = cv.validate(times=1).calibration(bins=1)

    surviving = 1.0
    for time in set(seen.time[seen.time <= 1]):
        at_risk = seen[(seen.entry < time) & (time <= seen.time)]
        surviving *= 1 - (at_risk.died & (at_risk.time == time)).mean()
    assert found.observed.item() == pytest.approx(1 - surviving)


def test_a_time_that_late_entry_hides_is_nan_with_its_reason():
    seen = cohort(300).query("time > entry")
    model = penreg.fit("Surv(entry, time, died) ~ a", seen, lambdas=[0]).at(0)
    new = pd.DataFrame({"a": 0, "entry": [0, 0.5, 0.6], "time": [0.2, 1, 2], "died": True})

    notes = model.assess(new, times=[0.3, 1.5]).summary().notes

    assert "brier at 0.3: no row is at risk" in notes[-2]
    assert "brier at 1.5: at an earlier time" in notes[-1]


def test_several_intervals_of_a_subject_are_refused_at_a_time():
    earlier = TRAIN.assign(entry=0, time=TRAIN.time / 2, status=0)
    data = pd.concat([earlier, TRAIN.assign(entry=TRAIN.time / 2)])
    model = penreg.fit("Surv(entry, time, status == 1) ~ a", data).at(0.01)
    with pytest.raises(penreg.PenregError, match="one row for each subject"):
        model.assess(data, times=5)


@pytest.mark.parametrize(
    ("name", "right", "options"),
    [
        ("cox", "a + b + strata(g)", {"type": "survival", "times": [0.3, 1]}),
        ("cox", "a + b + (1 | g)", {"type": "survival", "times": [0.3, 1]}),
        ("finegray", "a + offset(b)", {"type": "incidence", "times": [0.3, 1]}),
        ("clogit", "a + b", {"type": "probability"}),
    ],
)
def test_out_of_fold_curves_are_those_of_a_fit_to_the_other_rows(name, right, options):
    data = rows(120)
    data.loc[3, "a"] = np.nan
    folds = data.set % 3
    grid = {"lambdas": [0.05], "tol": 1e-8, "missing": "drop"}

    found = fit(name, data, right, **grid).cv(folds, measure="concordance").out_of_fold(**options)

    for fold in range(3):
        model = fit(name, data[folds != fold], right, **grid).at(0.05)
        wanted = model.predict(data[folds == fold], **options)
        assert_allclose(found[folds == fold], wanted, atol=1e-4)


def test_out_of_fold_curves_of_a_wide_fit_have_every_event_time_and_repeat():
    data = rows(40)
    X = np.random.default_rng(0).normal(size=(40, 60))
    path = penreg.fit_xy(X, penreg.Surv(data.time, data.status == 1), alpha=0, lambdas=[1])

    found = path.cv(4, measure="concordance", repeats=2).out_of_fold(type="survival")

    assert found[2].columns.tolist() == sorted(data.time[data.status == 1])
    assert found[2].iloc[:, 0].between(0.5, 1).all()


def test_the_end_of_follow_up_is_measured_as_the_moment_before_it():
    end = TEST.time.median() + 0.01
    new = TEST.assign(time=TEST.time.clip(upper=end), status=TEST.status * (TEST.time <= end))

    found = unpenalized("cox").assess(new, times=[end - 1e-6, end])

    for measure in ("auc", "brier"):
        assert found[measure].iloc[1] == pytest.approx(found[measure].iloc[0])
