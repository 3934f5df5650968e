"""Fixed effects and random intercepts in formulas, resampling, estimators and files."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from level_cases import panel

import penreg
from penreg import PenregError
from penreg.sklearn import PenalizedRegressor

BOTH = "a + b + c + (1 | person) | year"


@pytest.mark.parametrize(
    ("response", "family", "measure"), [("y", "gaussian", "mse"), ("count", "poisson", "deviance")]
)
def test_each_fold_is_scored_by_a_fit_that_never_saw_it(response, family, measure):
    data = panel()
    folds = np.arange(len(data)) % 3
    data.loc[0, "year"] = 1999
    formula = f"{response} ~ {BOTH}"
    options = {"family": family, "lambdas": [0.1, 0.02], "weights": "w", "tol": 1e-8}
    cv = penreg.fit(formula, data, **options).cv(folds)
    out_of_fold = cv.out_of_fold(0.02)
    for fold in range(3):
        held_out = data[folds == fold]
        model = penreg.fit(formula, data[folds != fold], **options).at(0.02)
        expected = model.predict(held_out, unseen="average")
        np.testing.assert_allclose(out_of_fold[folds == fold], expected, rtol=1e-4, atol=1e-6)
        score = model.assess(held_out, unseen="average")[measure]
        assert cv.scores.iloc[1, fold] == pytest.approx(score, rel=1e-4)
    summary = " ".join(str(cv.summary()).split())
    assert "Levels of year absent from some fold's training rows: 1." in summary
    assert "in 1 of 400 held-out rows" in summary


def test_a_held_out_event_in_a_level_without_any_does_not_swamp_the_curve():
    data = panel()
    rows = np.flatnonzero(data.person == 0)
    data.loc[rows, "count"] = 0
    data.loc[rows[0], "count"] = 3
    cv = penreg.fit("count ~ a + b + c | person", data, family="poisson", n_lambdas=12).cv(4)
    assert cv.table["mean"].max() < 2
    assert {"a", "b"} <= set(cv.at("min").selected)
    assert "Levels of person predicted perfectly in some" in " ".join(str(cv.summary()).split())


def test_cox_folds_score_as_with_dummies():
    data = panel()
    folds = np.arange(len(data)) % 3
    options = {"lambdas": [0.0]}
    cv = penreg.fit("Surv(time, status) ~ a + b | year", data, **options).cv(folds)
    expected = penreg.fit("Surv(time, status) ~ a + b + C(year)", data, **options).cv(folds)
    np.testing.assert_allclose(cv.scores, expected.scores, rtol=1e-6)


def test_ridge_leaves_one_out_by_refitting_and_counts_df_within_levels():
    data = panel(n=30, people=4)
    path = penreg.fit("y ~ a + b | person", data, alpha=0, lambda_scale="mean", lambdas=[0.5])
    columns = data[["a", "b"]] / data[["a", "b"]].std(ddof=0)
    within = (columns - columns.groupby(data.person).transform("mean")).to_numpy()
    variances = np.linalg.eigvalsh(within.T @ within / 30)
    assert path.at(0.5).df == pytest.approx((variances / (variances + 0.5)).sum())
    np.testing.assert_allclose(path.cv("loo").table["mean"], path.cv(np.arange(30)).table["mean"])


def test_relaxing_all_the_way_gives_the_unpenalized_fit():
    data = panel()
    path = penreg.fit("count ~ a + b + c | person", data, family="poisson", n_lambdas=8, relax=True)
    expected = penreg.fit("count ~ a + b | person", data, family="poisson", lambdas=[0]).at(0)
    np.testing.assert_allclose(path.predict(data, 0.2, gamma=0), expected.predict(data), rtol=1e-6)
    assert np.isfinite(path.cv(3).table["mean"]).all()


def test_stability_finds_what_acts_within_levels():
    data = panel()[["y", "b", "c", "person"]]
    rng = np.random.default_rng(0)
    data["y"] += 3 * (data.person % 3)
    data["proxy"] = data.person % 3 + rng.normal(scale=0.1, size=len(data))
    assert penreg.fit("y ~ . | person", data).stability(20, n_features=1).selected == ["b"]


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("event", "binomial")])
def test_files_and_pickles_predict_the_same(tmp_path, response, family):
    data = panel()
    data.loc[data.year == 2000, "event"] = 0
    cv = penreg.fit(f"{response} ~ {BOTH}", data, family=family, n_lambdas=6).cv(3)
    cv.save(tmp_path / "model.json")
    new = data.assign(person=data.person + 3)
    for copy in (penreg.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(cv.at()))):
        pd.testing.assert_series_equal(copy.predict(new), cv.predict(new), check_exact=True)
        pd.testing.assert_series_equal(copy.variances, cv.variances)
        assert str(copy.summary()) == str(cv.at().summary())
    copy = pickle.loads(pickle.dumps(cv))
    pd.testing.assert_frame_equal(copy.path.predict(new), cv.path.predict(new))
    pd.testing.assert_series_equal(copy.out_of_fold(), cv.out_of_fold())


def test_an_estimator_takes_both():
    data = panel()
    estimator = PenalizedRegressor(formula=f"~ {BOTH}", lam=0.05).fit(data, data.y)
    expected = penreg.fit(f"y ~ {BOTH}", data, tol=1e-9).predict(data, 0.05)
    np.testing.assert_allclose(estimator.predict(data), expected, atol=1e-6)
    assert estimator.coef_.shape == (3,)


def test_dask_rows_can_be_predicted_but_not_fitted():
    data = panel()
    lazy = dd.from_pandas(data, npartitions=3)
    model = penreg.fit(f"y ~ {BOTH}", data).at(0.05)
    np.testing.assert_allclose(model.predict(lazy), model.predict(data))
    with pytest.raises(PenregError, match="not supported on Dask data"):
        penreg.fit(f"y ~ {BOTH}", lazy)


def test_gaps_drop_their_rows_or_become_a_level():
    data = panel()
    gappy = data.assign(year=data.year.where(data.year > 2000))
    dropped = penreg.fit("y ~ a | year", gappy, missing="drop").at(0)
    imputed = penreg.fit("y ~ a | year", gappy, missing="mean").at(0)
    complete = penreg.fit("y ~ a | year", data[data.year > 2000]).at(0)
    np.testing.assert_allclose(dropped.coef(), complete.coef())
    assert dropped.predict(gappy).isna().equals(gappy.year.isna())
    np.testing.assert_allclose(
        imputed.predict(gappy), penreg.fit("y ~ a | year", data).predict(data, 0)
    )


def test_rows_of_weight_0_teach_nothing_and_can_be_predicted():
    data = panel().assign(w=lambda d: d.w * (d.year > 2000) * (d.person > 0))
    model = penreg.fit(f"y ~ {BOTH}", data, weights="w").at(0.02)
    expected = penreg.fit(f"y ~ {BOTH}", data[data.w > 0], weights="w").at(0.02)
    np.testing.assert_allclose(model.predict(data), expected.predict(data, unseen="average"))


def test_the_dot_leaves_out_the_factors_and_products_cross_them():
    data = panel()[["y", "a", "person", "year"]].assign(team=lambda d: d.person // 5)
    model = penreg.fit("y ~ . + (1 | team/person) | team:year", data).at(0)
    assert model.coef().index.tolist() == ["Intercept", "a"]
    assert model.variances.index.tolist() == ["team", "team:person", "Residual"]
    assert model.level_effects("team:year").index[0] == "0:2000"


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ a + (a | person)", "no random slopes"),
        ("y ~ a + (1 + a | person)", "no random slopes"),
        ("y ~ a * (1 | person)", "a term of its own"),
        ("y ~ a - (1 | person)", "a term of its own"),
        ("y ~ a | person | year", "Join them with +"),
        ("y ~ a | year + (1 | person)", "go before the |"),
        ("y ~ a | person + offset(o)", "before the |"),
        ("y ~ a | .", "name the factors"),
        ("y ~ a | persn", "person"),
        ("y ~ a + (1 | person) | person", "twice"),
        ("y ~ a | b", "Each row has its own level of 'b'"),
        ("y ~ a + (1 | b)", "Each row has its own level of 'b'"),
    ],
)
def test_a_misused_bar_is_explained(formula, message):
    with pytest.raises(PenregError) as error:
        penreg.fit(formula, panel())
    assert message in str(error.value)


def test_several_outputs_are_refused():
    with pytest.raises(PenregError, match="several outputs"):
        penreg.fit("cbind(y, cost) ~ a | person", panel(), family="mgaussian")


def test_a_mended_formula_keeps_its_bars():
    data = panel()[["y", "a", "person", "year"]].assign(name=[f"n{k}x" for k in range(400)])
    with pytest.raises(PenregError, match=r"y ~ \. - name \+ \(1 \| person\) \| year"):
        penreg.fit("y ~ . + (1 | person) | year", data)
