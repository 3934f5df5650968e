"""The measures and their intervals, against scikit-learn, statsmodels and SciPy."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from assessment_cases import FAMILIES, fit, model, rows
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn import metrics
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.miscmodels.ordinal_model import OrderedModel

import penreg

NEW = rows(seed=1)
LOG = sm.families.links.Log()


@pytest.mark.parametrize("name", ["gaussian", "poisson", "gamma", "huber"])
def test_rmse_and_r2_are_those_of_scikit_learn(name):
    fitted = model(name)
    given = (NEW[FAMILIES[name][0]], fitted.predict(NEW))

    found = fitted.assess(NEW, weights="w")

    weights = {"sample_weight": NEW.w}
    assert found["rmse"] == pytest.approx(metrics.root_mean_squared_error(*given, **weights))
    assert found["r2"] == pytest.approx(metrics.r2_score(*given, **weights))


def test_r2_of_several_responses_weighs_them_by_their_variance():
    fitted = model("mgaussian")
    given = (NEW[["y", "cost"]], fitted.predict(NEW))
    wanted = metrics.r2_score(*given, multioutput="variance_weighted")
    assert fitted.assess(NEW)["r2"] == pytest.approx(wanted)


def test_pinball_is_that_of_scikit_learn():
    fitted = model("quantile")
    wanted = metrics.mean_pinball_loss(NEW.y, fitted.predict(NEW), alpha=0.8, sample_weight=NEW.w)
    assert fitted.assess(NEW, weights="w")["pinball"] == pytest.approx(wanted)


def lorenz_area(ranking, amounts, exposures):
    by_rank = pd.DataFrame({"x": exposures, "y": amounts}).groupby(np.round(ranking, 9)).sum()
    curve = by_rank.cumsum() / by_rank.sum()
    return 0.5 - metrics.auc(np.append(0, curve.x), np.append(0, curve.y))


@pytest.mark.parametrize("right", ["a + b", "I(a > 0) + g"])
def test_gini_is_the_area_of_the_lorenz_curve_over_exposure_as_a_share_of_the_best(right):
    fitted = model("poisson", f"{right} + offset(log(years))")
    totals = (NEW["count"] * NEW.w, NEW.years * NEW.w)
    best = lorenz_area(NEW["count"] / NEW.years, *totals)

    found = fitted.assess(NEW, weights="w")["gini"]

    assert found == pytest.approx(lorenz_area(fitted.predict(NEW) / NEW.years, *totals) / best)


def test_exposure_alone_earns_no_gini_and_no_slope():
    found = model("poisson", "a + offset(log(years))", lam=100).assess(NEW)
    assert found["gini"] == 0
    assert np.isnan(found["calibration_slope"])
    assert "same prediction" in str(found)


def test_gini_of_two_classes_is_somers_d():
    fitted = model("binomial", "I(a > 0) + g")
    wanted = stats.somersd(NEW.sick, fitted.predict(NEW)).statistic
    assert fitted.assess(NEW)["gini"] == pytest.approx(wanted)


def test_gini_follows_the_mean_under_a_falling_link():
    falling = sm.families.Gamma(sm.families.links.InversePower())
    fitted = penreg.fit("cost ~ I(a > 0)", rows(), family=falling).at(0.01)
    assert fitted.assess(NEW)["gini"] > 0.2


@pytest.mark.parametrize(
    ("name", "peer"),
    [
        ("gaussian", lambda fitted: sm.families.Gaussian()),
        ("binomial", lambda fitted: sm.families.Binomial()),
        ("poisson", lambda fitted: sm.families.Poisson()),
        ("gamma", lambda fitted: sm.families.Gamma(LOG)),
        ("tweedie", lambda fitted: sm.families.Tweedie(LOG, 1.5)),
        ("negbin", lambda fitted: sm.families.NegativeBinomial(alpha=1 / fitted.theta)),
    ],
)
def test_calibration_is_a_regression_on_the_link_that_leaves_the_offset_alone(name, peer):
    fitted = model(name, "a + b + offset(log(years))", lam=0.1)
    link = fitted.predict(NEW, type="link")
    offset = np.log(NEW.years)

    def regression(X, offset):
        y = NEW[FAMILIES[name][0]]
        glm = sm.GLM(y, X, peer(fitted), offset=offset, var_weights=NEW.w)
        return glm.fit(tol=1e-13).params.iloc[-1]

    found = fitted.assess(NEW, weights="w")

    slope = regression(sm.add_constant(link - offset), offset)
    assert found["calibration_slope"] == pytest.approx(slope, abs=1e-6)
    assert found["calibration_intercept"] == pytest.approx(regression(NEW.w**0, link), abs=1e-6)


def test_the_slope_of_an_ordinal_model_is_that_of_statsmodels():
    fitted = model("ordinal")
    peer = OrderedModel(NEW.grade, fitted.predict(NEW, type="link").to_frame(), distr="logit")
    wanted = peer.fit(method="newton", disp=False).params.iloc[0]
    assert fitted.assess(NEW)["calibration_slope"] == pytest.approx(wanted, abs=1e-5)


def test_the_slope_of_a_conditional_model_is_that_of_statsmodels():
    fitted = model("clogit")
    mixed = NEW[NEW.groupby("set").sick.transform("nunique") > 1]
    peer = ConditionalLogit(mixed.sick, fitted.predict(mixed, type="link"), groups=mixed.set)
    wanted = peer.fit(method="newton", disp=False).params.iloc[0]
    assert fitted.assess(NEW)["calibration_slope"] == pytest.approx(wanted, abs=1e-5)


def test_the_slope_of_a_huber_model_minimizes_its_loss():
    fitted = penreg.fit("y ~ a + b", rows(), family=penreg.Huber(0.5)).at(0.1)
    link = fitted.predict(NEW)
    wanted = optimize.least_squares(
        lambda line: NEW.y - line[0] - line[1] * link, [0, 1], loss="huber", f_scale=0.5, ftol=1e-14
    )
    assert fitted.assess(NEW)["calibration_slope"] == pytest.approx(wanted.x[1], abs=1e-5)


def test_the_calibration_of_a_quantile_is_a_quantile_regression_but_for_smoothing():
    new = rows(3000, seed=1)
    fitted = model("quantile")
    link = fitted.predict(new)

    found = fitted.assess(new)

    wanted = sm.QuantReg(new.y, sm.add_constant(link)).fit(0.8).params.iloc[1]
    assert found["calibration_slope"] == pytest.approx(wanted, abs=0.03)
    assert found["calibration_intercept"] == pytest.approx(np.quantile(new.y - link, 0.8), abs=0.03)


@pytest.mark.parametrize("name", ["binomial", "poisson", "ordinal", "cox", "finegray", "clogit"])
def test_an_unpenalized_model_has_a_slope_of_1_on_its_own_rows(name):
    assert model(name, lam=0).assess(rows())["calibration_slope"] == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "new", "lacking", "reason"),
    [
        (
            "binomial",
            NEW[NEW.sick == 1],
            ["auc", "gini", "calibration_slope", "calibration_intercept"],
            "only one class",
        ),
        ("binomial", NEW.assign(sick=1 * (NEW.a > 0)), ["calibration_slope"], "separate"),
        ("gaussian", NEW.assign(y=2.0), ["r2", "gini", "calibration_slope"], "same in every row"),
        ("gaussian", NEW[:1], ["r2", "gini", "calibration_slope"], "same in every row"),
        (
            "poisson",
            NEW.assign(a=2000 * NEW.a),
            ["calibration_slope", "calibration_intercept"],
            "not finite",
        ),
        ("ordinal", NEW[NEW.grade == 1], ["calibration_slope"], "only one class"),
        ("cox", NEW.assign(status=0), ["deviance", "concordance", "calibration_slope"], "no event"),
        ("cox", NEW.assign(time=np.exp(-NEW.a)), ["calibration_slope"], "separate"),
        (
            "clogit",
            NEW.assign(sick=0),
            ["deviance", "concordance", "calibration_slope"],
            "no event",
        ),
    ],
)
def test_a_measure_without_a_value_is_nan_with_its_reason(name, new, lacking, reason):
    found = model(name, "a").assess(new)

    assert found.measures.index[found.measures.isna()].tolist() == lacking
    assert reason in " ".join(str(found).split())


@pytest.mark.parametrize(("name", "times"), [("binomial", None), ("finegray", [0.5, 1])])
def test_many_rows_are_sorted_and_shared_among_threads_with_the_same_result(
    name, times, monkeypatch
):
    wanted = model(name).assess(NEW, times=times, weights="w").measures
    monkeypatch.setattr("penreg.assessing.scores._MANY_ROWS", 1)
    assert_allclose(model(name).assess(NEW, times=times, weights="w").measures, wanted)


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_has_intervals_that_pickle(name):
    found = model(name).assess(NEW, interval=0.99, repeats=30)

    table = pickle.loads(pickle.dumps(found)).to_frame()

    assert table.equals(found.to_frame())
    if name in ("cox", "finegray"):
        assert "No interval for deviance" in str(found)
        table = table.drop("deviance")
    assert (table.lower < table.value).all() and (table.value < table.upper).all()
    assert b"penreg.assessing" not in pickle.dumps(found)


def test_an_interval_of_a_mean_is_that_of_scipy():
    fitted = model("gaussian")
    errors = (NEW.y - fitted.predict(NEW)).abs()
    wanted = stats.bootstrap([errors], np.mean, confidence_level=0.8, method="percentile", rng=0)

    found = fitted.assess(NEW, interval=0.8).to_frame().loc["mae", ["lower", "upper"]]

    assert_allclose(found, wanted.confidence_interval, atol=0.2 * wanted.standard_error)


def test_copies_of_rows_do_not_narrow_an_interval_by_groups():
    fitted = model("binomial")
    copied = NEW.assign(id=NEW.index).loc[NEW.index.repeat(4)]

    found = fitted.assess(copied, interval=0.9, repeats=40, groups="id").to_frame()

    assert_allclose(found, fitted.assess(NEW, interval=0.9, repeats=40).to_frame(), atol=1e-7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"interval": 95}, "such as 0.95"),
        ({"interval": True}, "such as 0.95"),
        ({"interval": 0.9, "repeats": 3}, "at least 20"),
        ({"interval": 0.9, "groups": np.zeros(len(NEW))}, "two groups"),
        ({"interval": 0.9, "groups": "sets"}, "'set'"),
        ({"groups": "set"}, "Give interval="),
        ({"times": 1}, "for survival models"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(penreg.PenregError, match=message):
        model("gaussian").assess(NEW, **options)


def test_an_unknown_measure_is_a_key_error_that_lists_the_known():
    with pytest.raises(KeyError, match="give times="):
        fit("cox", NEW).at(0.1).assess(NEW)["auc"]
