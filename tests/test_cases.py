"""Small inputs that break other tools, through a whole fit."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import penreg


def test_dot_uses_odd_names_and_leaves_out_the_weights(d):
    names = ["class", "body mass", "a-b", "C", "0", 'x")']
    data = pd.DataFrame(np.random.default_rng(1).normal(size=(60, 6)), columns=names)
    cv = penreg.fit("np.exp(y) ~ .", data.assign(y=d.y, w=1.0), weights="w").cv()

    assert cv.coef().index.tolist() == ["Intercept", *names]
    assert cv.predict(data).notna().all()


def test_every_coding_of_a_binary_response_gives_the_same_positive_slope(d):
    codings = [d.y > 0, (d.y > 0).astype(int), np.where(d.y > 0, "yes", "no")]
    coefs = [penreg.fit("y ~ .", d.assign(y=y), family="binomial").coef(0.05) for y in codings]

    assert coefs[0]["a"] > 0
    assert_array_equal(coefs[1:], coefs[:1] * 2)


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_other_dtypes_give_the_same_fit(d, backend):
    other = d.convert_dtypes(dtype_backend=backend)

    assert_frame_equal(
        penreg.fit("y ~ .", other).cv("g").table, penreg.fit("y ~ .", d).cv("g").table
    )
    assert_allclose(*(penreg.fit_xy(one[["a", "b"]], one.y).coef() for one in (other, d)))


def test_empty_rows_and_columns_and_a_lone_level_are_left_out_and_reported(d):
    path = penreg.fit("y ~ .", d.assign(site="here").reindex(range(63)).assign(blank=np.nan))

    assert_frame_equal(path.coef(), penreg.fit("y ~ .", d).coef())
    assert all(word in str(path.summary()) for word in ("blank", "site", "3 empty"))


def test_a_gap_is_the_same_as_deleting_its_row_from_weights_and_folds(d):
    weights, folds, kept = np.linspace(1, 2, 60), np.arange(60) % 4, np.arange(60) != 7
    with pytest.warns(penreg.PenregWarning):
        path = penreg.fit("y ~ .", d.assign(a=d.a.where(kept)), weights=weights)
    cv, deleted = (
        path.cv(folds),
        penreg.fit("y ~ .", d[kept], weights=weights[kept]).cv(folds[kept]),
    )

    assert_allclose(cv.table, deleted.table)
    assert_allclose(cv.out_of_fold(), deleted.out_of_fold().reindex(d.index))
    assert cv.folds.isna().tolist() == (~kept).tolist()
    assert_allclose(path.cv(cv.folds).table, cv.table)
    splits = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(4)]
    assert_allclose(path.cv(splits).table, cv.table)


def test_doubling_the_exposure_doubles_the_prediction(d):
    data = d.assign(k=np.round(np.exp(d.a)), e=np.linspace(1, 3, 60))
    model = penreg.fit("k ~ a + offset(log(e))", data, family="poisson").at(0.01)

    assert_allclose(model.predict(data.assign(e=2 * data.e)), 2 * model.predict(data))
    with pytest.raises(penreg.PenregError, match="'e'"):
        model.predict(d)


def test_new_rows_are_read_by_name_one_prediction_each(d):
    model = penreg.fit("y ~ scale(a) + bs(b, df=4) + poly(c, 2) + g", d).at(0.01)
    whole = model.predict(d)
    new = (
        d[["g", "c", "b", "a"]][:3].assign(extra=1, a=[d.a[0], np.nan, d.a[2]]).set_axis([5, 5, 1])
    )

    assert model.predict(new).index.tolist() == [5, 5, 1]
    assert_allclose(model.predict(new), [whole[0], np.nan, whole[2]])
    assert_allclose(model.predict(d.iloc[[4]]), whole[4])


def test_assessing_a_formula_takes_weights_for_all_of_the_new_rows(d):
    model, weights = penreg.fit("y ~ .", d).at(0.1), np.linspace(1, 5, 60)
    errors = (d.y - model.predict(d))[1:] ** 2

    assessment = model.assess(d.assign(a=d.a.where(d.index > 0)), weights=weights)
    assert assessment["mse"] == pytest.approx(np.average(errors, weights=weights[1:]))


def test_ridge_far_below_the_grid_is_the_closed_form(d):
    Z = (d[["a", "b", "c"]] - d[["a", "b", "c"]].mean()).to_numpy()
    ridge = 1e-5 / d.y.std(ddof=0) * np.diag(Z.var(axis=0))

    coef = penreg.fit("y ~ a + b + c", d, alpha=0).coef(1e-5)
    assert_allclose(coef[1:], np.linalg.solve(Z.T @ Z / 60 + ridge, Z.T @ d.y / 60), rtol=1e-7)


def test_shifting_the_response_changes_no_slope(d):
    paths = [penreg.fit("y ~ .", d.assign(y=d.y + shift), alpha=0.5) for shift in (0, 1000)]

    assert_allclose(paths[0].coef()[1:], paths[1].coef()[1:], atol=1e-10)


def test_lambda_0_on_longleys_data_is_least_squares():
    longley = sm.datasets.longley.load_pandas()
    expected = sm.OLS(longley.endog, sm.add_constant(longley.exog)).fit().params

    assert_allclose(penreg.fit("TOTEMP ~ .", longley.data).coef(0), expected, rtol=1e-7)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_constant_and_nearly_constant_columns_leave_no_nan(d, family):
    data = d.assign(tenth=0.1, once=(d.index == 3) * 1.0, y=(d.y > 0) * 1.0)
    cv = penreg.fit("y ~ .", data, family=family).cv()

    assert not cv.path.coef().loc["tenth"].any()
    assert cv.table.notna().all(axis=None) and cv.out_of_fold().notna().all()


def test_identical_columns_give_the_same_converged_path_every_time(d):
    first, second = (penreg.fit("y ~ .", d.assign(twin=d.a)) for _ in range(2))

    assert_frame_equal(first.coef(), second.coef(), check_exact=True)
    assert_allclose(first.predict(d.assign(twin=d.a)), penreg.fit("y ~ .", d).predict(d), atol=1e-3)


def test_path_starts_at_least_squares_on_a_forced_column(d):
    start = penreg.fit("y ~ .", d, penalty_factor={"a": 0}).coef().iloc[:, 0]

    assert_allclose(start[start != 0], np.polyfit(d.a, d.y, 1)[::-1])


def test_one_predictor_that_is_unrelated_to_the_response_gives_an_empty_model():
    data = pd.DataFrame({"x": [1, -1, 1, -1] * 5, "y": [1, 1, -1, -1] * 5})
    cv = penreg.fit("y ~ x", data).cv()

    assert not cv.path.coef().loc["x"].any()
    assert "is empty" in str(cv.summary())


def test_cox_takes_any_coding_of_the_status_any_order_and_time_0(d):
    data = d.assign(t=np.floor(3 * np.exp(-d.y / 2)), s=(d.c > -0.5) * 1)
    forms = [data, data.assign(s=data.s + 1), data.assign(s=data.s > 0), data[::-1]]
    coefs = [penreg.fit("Surv(t, s) ~ a + b", form, tol=1e-9).coef(0.02) for form in forms]

    assert data.t.min() == 0
    assert_allclose(coefs[1:], coefs[:1] * 3, atol=1e-8)


def test_a_design_with_its_own_intercept_column_can_be_summarized(d):
    cv = penreg.fit_xy(d[["a", "b"]].assign(Intercept=1.0), d.y).cv()

    assert "constant" in str(cv.summary())
    assert_allclose(cv.coef().iloc[:3], penreg.fit("y ~ a + b", d).cv().coef())
