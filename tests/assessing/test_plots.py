"""The bins of an assessment, and what its plots draw."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from assessment_cases import FAMILIES, fit, model, rows
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.calibration import calibration_curve
from statsmodels.stats.proportion import proportion_confint

import penreg

NEW = rows(seed=1)


def axes():
    return Figure().subplots()


def test_the_calibration_of_a_classifier_is_that_of_scikit_learn_with_wilsons_intervals():
    fitted = model("binomial")
    observed, predicted = calibration_curve(
        NEW.sick, fitted.predict(NEW), n_bins=10, strategy="quantile"
    )
    assessment = fitted.assess(NEW)

    table = assessment.calibration()

    assert_allclose(table[["predicted", "observed"]].T, [predicted, observed])
    limits = proportion_confint(np.round(20 * observed), 20, method="wilson")
    assert_allclose(table[["lower", "upper"]].T, limits, atol=1e-12)
    curve = assessment.plot_calibration(ax=axes()).lines[0]
    assert_allclose(curve.get_data(), [predicted, observed])


def test_lift_is_of_rates_in_bins_of_equal_exposure():
    fitted = model("poisson", "a + b + offset(log(years))")
    new = NEW.assign(rate=fitted.predict(NEW) / NEW.years).sort_values("rate")
    assessment = fitted.assess(NEW)

    table = assessment.calibration(bins=5)

    totals = new[["count", "years"]].groupby(np.repeat(table.index, table.rows)).sum()
    assert_allclose(table.observed, totals["count"] / totals.years)
    assert_allclose(table.share, 0.2, atol=new.years.max() / new.years.sum())
    assert_allclose(assessment.plot_lift(bins=5, ax=axes()).lines[0].get_ydata(), table.observed)


def test_equal_predictions_share_a_bin():
    table = model("poisson", "I(a > 0) + offset(log(years))").assess(NEW).calibration()
    assert table.rows.tolist() == [(NEW.a <= 0).sum(), (NEW.a > 0).sum()]


def test_a_quantile_is_calibrated_against_a_quantile():
    table = model("quantile", lam=0).assess(rows(4000, seed=1)).calibration(bins=2)
    assert_allclose(table.observed, table.predicted, atol=0.25)


def test_the_observed_risk_of_a_bin_is_its_kaplan_meier_estimate():
    fitted = model("cox")
    table = fitted.assess(NEW, times=[0.5, 1]).calibration(time=0.5, bins=4)

    for number, part in NEW.groupby(pd.qcut(fitted.predict(NEW), 4, labels=False)):
        curve = sm.SurvfuncRight(part.time, part.status == 1)
        wanted = 1 - curve.surv_prob[curve.surv_times <= 0.5][-1]
        assert table.observed[number + 1] == pytest.approx(wanted)


def test_residuals_are_pearsons_or_martingale_ones():
    def drawn(fitted):
        return fitted.assess(NEW).plot_residuals(ax=axes()).collections[0].get_offsets()[:, 1]

    means = model("poisson").predict(NEW)
    assert_allclose(drawn(model("poisson")), (NEW["count"] - means) / np.sqrt(means))

    risks = model("cox").predict(NEW).to_numpy()
    is_at_risk = NEW.time.to_numpy()[:, None] >= NEW.time[NEW.status == 1].to_numpy()
    expected = risks * (is_at_risk @ (1 / (risks @ is_at_risk)))
    assert_allclose(drawn(model("cox")), (NEW.status == 1) - expected, atol=1e-12)


@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "clogit"])
def test_every_family_has_each_plot(name):
    times = [0.5, 1] if name in ("cox", "finegray") else None
    output = {"multinomial": 2, "ordinal": 2, "mgaussian": "cost"}.get(name)
    n_curves = {"multinomial": 3, "ordinal": 3, "mgaussian": 2, "cox": 2, "finegray": 2}
    assessment = model(name).assess(NEW, times=times)

    calibration = assessment.plot_calibration(ax=axes())
    lift = assessment.plot_lift(time=times and 1, output=output, ax=axes())
    residuals = assessment.plot_residuals(output=None if name == "ordinal" else output, ax=axes())

    assert len(calibration.lines) == 1 + n_curves.get(name, 1)
    assert (np.diff(lift.lines[1].get_ydata()) > 0).all()
    assert len(residuals.collections[0].get_offsets()) == len(NEW)


@pytest.mark.parametrize(
    ("name", "times", "call", "message"),
    [
        ("cox", None, lambda result: result.plot_calibration(), "Give times="),
        ("cox", [1, 2], lambda result: result.plot_lift(), "Choose a time="),
        ("cox", [1, 2], lambda result: result.calibration(time=3), "that were assessed"),
        ("clogit", None, lambda result: result.plot_calibration(), "only how rows compare"),
        ("multinomial", None, lambda result: result.plot_lift(), "Choose an output="),
        ("multinomial", None, lambda result: result.plot_residuals(output=7), "0, 1, 2"),
        ("gaussian", None, lambda result: result.calibration(bins=0), "at least 1"),
        ("gaussian", None, lambda result: result.calibration(time=1), "survival models"),
    ],
)
def test_a_plot_that_has_no_meaning_is_refused(name, times, call, message):
    with pytest.raises(penreg.PenregError, match=message):
        call(model(name).assess(NEW, times=times))


def test_a_nested_validation_has_plots_and_the_bootstrap_points_to_it():
    cv = fit("binomial", NEW, lambdas=[0.02]).cv(3)
    assert cv.validate().calibration().rows.sum() == len(NEW)
    with pytest.raises(penreg.PenregError, match="method='nested'"):
        cv.validate("bootstrap", repeats=1).plot_roc()


def test_rows_of_one_class_have_no_roc_curve():
    found = model("binomial").assess(rows().assign(sick=0))
    with pytest.raises(penreg.PenregError, match="only one class"):
        found.plot_roc()


def test_a_measure_and_its_limits_are_printed_with_the_same_decimals():
    new = rows(seed=1).eval("y = 1000 * y")
    found = model("gaussian").assess(new, interval=0.9, repeats=20)
    (line,) = (line for line in str(found).splitlines() if line.startswith("gini"))
    assert line.split()[1:] == [f"{value:.4f}" for value in found.to_frame().loc["gini"]]


def test_a_summary_points_from_the_columns_of_a_spline_to_its_effects():
    assert "effects('a')" in str(model("cox", "ns(a, 3) + b").summary())
    assert "effects(" not in str(model("cox", "ns(a, 3) + b", lam=9).summary())
    assert "effects(" not in str(model("cox", "log(cost) + g").summary())
