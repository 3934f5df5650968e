"""Proportional odds."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracle_ranks import ordinal_terms, ordinal_thresholds
from problems import WIDE_OPTIONS, certified, columns, simulated
from reference.ranks import DATA, NEW, R
from scipy import special
from sklearn.model_selection import cross_val_score
from statsmodels.miscmodels.ordinal_model import OrderedModel

import penreg
from penreg import PenregError
from penreg.families.ordinal import Grades, Ordinal
from penreg.sklearn import PenalizedClassifier, PenalizedRegressor

FORMULA = "grade ~ a + b + c"
WORDS = ["poor", "fair", "good", "great", "best"]
TEXT = DATA.assign(grade=np.take(WORDS, DATA.grade))
ORDERED = TEXT.assign(grade=pd.Categorical(TEXT.grade, WORDS, ordered=True))
X = DATA[["a", "b", "c"]]


def fit(data=DATA, formula=FORMULA, **options):
    return penreg.fit(formula, data, family="ordinal", **options)


def test_lambda_0_is_clm_with_weights_and_an_offset():
    model = fit(formula=FORMULA + " + offset(o)", weights="w").at(0)

    assert_allclose(model.coef(), R["ordinal"]["coef"], atol=1e-8)
    assert_allclose(model.thresholds, R["ordinal"]["thresholds"], atol=1e-8)
    assert_allclose(model.predict(NEW.assign(o=0)), R["ordinal"]["chances"], atol=1e-8)


def test_aic_is_that_of_clm():
    path = fit(formula=FORMULA + " + offset(o)", weights="w", lambdas=[0])

    assert path.criteria("aic")["aic"][0] == pytest.approx(R["ordinal"]["aic"])


def test_the_errors_of_a_split_are_those_of_statsmodels_on_its_second_half():
    result = fit().inference("split")
    table = result.to_frame().dropna()
    half = DATA.loc[result.rows]
    expected = OrderedModel(half.grade, half[table.index], distr="logit")
    expected = expected.fit(method="newton", disp=False)

    assert_allclose(table["estimate"], expected.params[table.index], atol=1e-5)
    assert_allclose(table["se"], expected.bse[table.index], rtol=1e-4)


@pytest.mark.parametrize("penalty", [None, "mcp", "scad"])
def test_two_grades_are_logistic_regression(penalty):
    options = {"lambdas": [0.05], "tol": 1e-10, "penalty": penalty}
    model = fit(formula="case ~ a + b + c", **options).at(0.05)
    expected = penreg.fit("case ~ a + b + c", DATA, family="binomial", **options).at(0.05)

    assert_allclose(np.r_[-model.thresholds, model.coef()], expected.coef(), atol=1e-8)
    measures = model.assess(DATA).measures
    assert_allclose(measures, expected.assess(DATA).measures[measures.index])


@pytest.mark.parametrize("spread", [0.1, 30, 3000])
@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("n_grades", [2, 5, 40])
def test_thresholds_are_optimal_however_far_apart_the_predictors(spread, noise, n_grades):
    rng = np.random.default_rng(0)
    eta = spread * rng.standard_t(3, 200)
    grades = pd.qcut(eta + noise * spread * rng.normal(size=200), n_grades, labels=False)
    weights = rng.dirichlet(np.full(200, 0.5))
    outcome = Grades(grades[None] * 1.0, weights, 1.0, ("y",), classes=tuple(range(n_grades)))

    def loss(thresholds):
        ends = np.r_[-np.inf, thresholds, np.inf]
        upper, lower = ends[grades + 1], ends[grades]
        logs = special.log_expit(upper - eta) + special.log_expit(eta - lower)
        return -weights @ (logs + np.log(-np.expm1(lower - upper)))

    best = outcome.thresholds_at(eta[None])
    found = Ordinal().evaluate(eta[None, None].copy(), outcome)[0]
    assert found == pytest.approx(loss(best), rel=1e-10, abs=1e-14)
    step = 1e-3 * np.diff(best).min(initial=1)
    for move in np.r_[np.eye(len(best)), np.tri(len(best))] * step:
        assert min(loss(best + move), loss(best - move)) > loss(best) * (1 - 1e-12) - 1e-18


@pytest.mark.parametrize("options", WIDE_OPTIONS)
def test_a_path_on_wide_data_is_optimal(options):
    certified(simulated("ordinal", 60, 300, **options), n_lambdas=8)


def test_a_fixed_effect_whose_rows_all_have_the_best_grade_takes_them_out():
    is_sure = (DATA.grade == 4) & (DATA.index % 3 == 0)
    data = DATA.assign(g=DATA.g.mask(is_sure, 3))
    model, expected = fit(data, FORMULA + " | g").at(0), fit(data[~is_sure], FORMULA + " + g").at(0)

    assert_allclose(model.predict(data[~is_sure]), expected.predict(data[~is_sure]), atol=1e-7)


@pytest.mark.parametrize("data, formula", [
    (ORDERED, FORMULA),
    (TEXT, f"ordered(grade, levels={WORDS}) ~ a + b + c"),
    (pl.DataFrame(TEXT.to_dict("list")).cast({"grade": pl.Enum(WORDS)}), FORMULA),
])  # fmt: skip
def test_an_order_is_taken_from_the_data_or_the_formula(data, formula):
    model, expected = fit(data, formula).at(0.02), fit().at(0.02)
    chances = model.predict(NEW)

    assert_allclose(chances, expected.predict(NEW))
    assert chances.columns.tolist() == WORDS
    assert model.thresholds.index[0] == "poor|fair"
    assert model.predict(NEW, type="class").tolist() == chances.idxmax(axis=1).tolist()
    assert_allclose(model.assess(TEXT).measures, expected.assess(DATA).measures)


@pytest.mark.parametrize("y", [TEXT.grade, TEXT.grade.astype("category")])
def test_text_without_an_order_is_shown_how_to_get_one(y):
    with pytest.raises(PenregError, match=r"no order.*ordered\(grade, levels=c\("):
        fit(DATA.assign(grade=y))
    with pytest.raises(PenregError, match="no order.*ordered=True"):
        penreg.fit_xy(X, y, family="ordinal")


def test_a_response_that_is_no_grade_is_refused():
    with pytest.raises(PenregError, match=r"not a whole number in row 7\..*ordered\(grade\)"):
        fit(DATA.assign(grade=DATA.grade + 0.5 * (DATA.index == 7)))
    with pytest.raises(PenregError, match="only one grade"):
        fit(DATA.assign(grade=3))
    with pytest.raises(PenregError, match="at most 200 grades"):
        penreg.fit_xy(columns(300, 2), np.arange(300), family="ordinal")


@pytest.mark.parametrize("lone", [-1, 2, 9])
def test_each_fold_is_scored_at_its_own_thresholds_though_it_lacks_a_grade(lone):
    data = DATA.assign(
        grade=np.r_[lone, 2 * DATA.grade[1:] - (DATA.grade[1:] == 1)], b=DATA.b + 1e4
    )
    options = {"lambdas": [0.03], "tol": 1e-10, "weights": "w"}
    cv = fit(data, **options).cv(4)
    chances = cv.out_of_fold(0.03)

    for fold, held_out in data.groupby(cv.folds):
        model = fit(data.drop(held_out.index), **options).at(0.03)
        expected = model.predict(held_out).reindex(columns=chances.columns, fill_value=0)
        assert_allclose(chances.loc[held_out.index], expected, atol=1e-7)
        link = cv.out_of_fold(0.03, type="link")[held_out.index]
        assert_allclose(link, model.predict(held_out, type="link"))
        own = [expected.loc[row, grade] for row, grade in held_out.grade.items()]
        deviance = np.average(-2 * np.log(np.maximum(own, 1e-5)), weights=held_out.w)
        assert cv.scores[fold][0] == pytest.approx(deviance)
    assert chances.loc[0, lone] == 0


def test_the_measures_count_how_many_grades_a_prediction_is_off():
    model = fit().at(0.02)
    chances, assessment = model.predict(DATA).to_numpy(), model.assess(DATA)
    distances = np.abs(np.arange(5) - DATA.grade.to_numpy()[:, None])
    ranked = (chances.cumsum(axis=1) - (DATA.grade.to_numpy()[:, None] <= np.arange(5))) ** 2

    assert assessment["mae"] == pytest.approx((chances * distances).sum(axis=1).mean())
    assert assessment["mse"] == pytest.approx(ranked.sum(axis=1).mean())
    assert assessment["class"] == pytest.approx(1 - np.trace(assessment.confusion) / len(DATA))


def test_each_lambda_predicts_with_its_own_thresholds():
    path = fit(n_lambdas=4)
    together = path.predict(DATA)

    for lam in path.lambdas:
        eta = X.to_numpy() @ path.coef(lam).to_numpy()
        thresholds = ordinal_thresholds(DATA.grade, np.full(len(DATA), 1 / len(DATA)), eta)
        own = together[lam].to_numpy()[DATA.index, DATA.grade]
        assert_allclose(own, ordinal_terms(thresholds, DATA.grade, eta)[0], rtol=1e-7)


def test_separation_needs_a_column_that_orders_all_grades():
    only_best = (DATA.grade == 4) & (DATA.index % 3 == 0)
    only_middle = (DATA.grade == 2) & (DATA.index % 3 == 0)

    with pytest.raises(PenregError, match="separation"):
        fit(DATA.assign(c=only_best)).at(0)
    with pytest.raises(PenregError, match="separation"):
        fit(DATA.assign(c=DATA.grade >= 2), penalty_factor={"c": 0})
    assert fit(DATA.assign(c=only_middle)).coef(0).abs().max() < 2
    assert fit(DATA.assign(c=only_best * 1.0), upper={"c": 3}).coef(0)["c"] == 3


def test_a_path_goes_on_where_a_column_orders_every_row():
    wide = columns(400, 3)
    path = penreg.fit_xy(wide, pd.qcut(wide[:, 0], 4, labels=False), family="ordinal")

    assert path.table["deviance_explained"].iloc[-1] > 0.99
    assert path.table["kkt"].max() <= 1e-4


def test_summaries_and_plots_show_the_grades():
    cv = fit(ORDERED, "grade ~ a + b").cv(4)

    for text in (str(cv.summary()), str(cv.at().summary())):
        assert "poor (" in text and "great|best" in text and "ratio" in text
    assert len(cv.plot(train=True).lines) > 1
    assert [text.get_text() for text in cv.plot_boundary(ORDERED).get_legend().texts] == WORDS
    assert len(cv.assess(ORDERED).plot_roc().get_legend().texts) == len(WORDS)


def test_a_learning_curve_takes_samples_that_lack_a_grade():
    curve = penreg.learning_curve(FORMULA, DATA, family="ordinal", lam=0.1, sizes=[4, 120])

    assert curve.table["held_out"][0] > curve.table["held_out"][1] > 0


def test_saved_thresholds_must_match_the_grades(tmp_path):
    file = tmp_path / "model.json"
    fit().at(0.02).save(file)
    file.write_text(file.read_text().replace('"values": [', '"values": [-99, '))

    with pytest.raises(PenregError, match="'thresholds'"):
        penreg.load(file)


def test_dask_data_is_served_if_wide_and_refused_if_tall():
    problem = simulated("ordinal", 40, 200)
    lazy = da.from_array(problem.X, chunks=(40, 50))
    options = {"family": "ordinal", "lambdas": [0.1]}
    paths = [penreg.fit_xy(one, problem.y, **options) for one in (lazy, problem.X)]

    assert_allclose(*(path.predict(problem.X, 0.1) for path in paths), atol=1e-4)
    with pytest.raises(PenregError, match=r"not supported on tall Dask.*compute\(\)"):
        fit(dd.from_pandas(ORDERED, npartitions=2))


@pytest.mark.parametrize("formula", [None, "~ a + b + c"])
def test_the_classifier_keeps_the_order_and_sorts_its_columns_as_scikit_learn_does(formula):
    estimator = PenalizedClassifier(family="ordinal", lam=0.02, formula=formula)
    estimator.fit(X, ORDERED.grade)
    expected = fit(ORDERED, tol=1e-10).at(0.02)

    assert estimator.classes_.tolist() == sorted(WORDS)
    assert_allclose(estimator.predict_proba(X), expected.predict(X)[sorted(WORDS)], atol=1e-7)
    assert (estimator.predict(X) == expected.predict(X, type="class")).all()
    assert (
        estimator.classes_[estimator.decision_function(X).argmax(1)] == estimator.predict(X)
    ).all()
    assert cross_val_score(estimator, X, DATA.grade, cv=2, scoring="neg_log_loss").min() > -1.6
    with pytest.raises(PenregError, match="no order"):
        estimator.fit(X, TEXT.grade)
    with pytest.raises(PenregError, match="use PenalizedClassifier"):
        PenalizedRegressor(family="ordinal").fit(X, DATA.grade)
