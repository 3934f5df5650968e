import dask.dataframe as dd
import numpy as np
import patsy
import polars as pl
import pytest
from matplotlib.figure import Figure

import penreg
from penreg import PenregError, Surv
from penreg.sklearn import PenalizedRegressor


@pytest.mark.parametrize(
    ("terms", "given", "factors"),
    [
        ("ns(a, 3) + b", {"ns(a,3)": 0}, [0, 0, 0, 1]),
        ("ns(a,3) + b", {" ns( a, 3 ) ": 0}, [0, 0, 0, 1]),
        ("ns(a, 3) + b", {"a": 0}, [0, 0, 0, 1]),
        ("ns(a, 3) + b", {"ns(a,3)[1]": 2, "a": 0}, [0, 2, 0, 1]),
        ("C(g, ref='v') + b", {'C(g,ref="v")': 0}, [0, 0, 1]),
        ("C(g) + b + C(g):b", {"g": 3}, [3, 3, 1, 3, 3]),
        ("exp(a) + I(a^2) + b", {"a": 3, "I(a ^ 2)": 2}, [3, 2, 1]),
        ("a * b", {"b : a": 0}, [1, 1, 0]),
        ("a * b", {"a": 0}, [0, 1, 1]),
        ("a + `body mass`", {"`body mass`": 0}, [1, 0]),
    ],
)
def test_a_term_is_found_however_it_is_spelled(d, terms, given, factors):
    data = d.assign(**{"body mass": d.c})
    wanted = penreg.fit(f"y ~ {terms}", data, penalty_factor=factors).coef()
    assert penreg.fit(f"y ~ {terms}", data, penalty_factor=given).coef().equals(wanted)


def test_bounds_and_highlight_take_the_same_names(d):
    path = penreg.fit("y ~ ns(a, 2) + exp(b)", d, lower={"b": 0}, upper={"ns(a,2)": 0.5})
    assert path.coef(0.01).iloc[1:].tolist() == [0.5, 0.5, 0]

    def colours(highlight):
        ax = path.plot_path(highlight=highlight, ax=Figure().subplots())
        return [text.get_text() for text in ax.texts], [line.get_color() for line in ax.lines]

    assert colours("a") == colours(["ns(a,2)"]) == colours([True, True, False]) != colours("b")


def test_names_that_disagree_or_could_mean_two_terms_are_refused(d):
    with pytest.raises(PenregError, match="gives 'a:b' two values, as 'a' and as 'b'"):
        penreg.fit("y ~ a:b + c", d, penalty_factor={"a": 0, "b": 2})
    data = d.rename(columns={"a": "x y", "b": "xy"})
    with pytest.raises(PenregError, match="could be any of 'x y', 'xy'"):
        penreg.fit("y ~ .", data, penalty_factor={"x  y": 0})


@pytest.mark.parametrize("container", [lambda d: d, pl.from_pandas, dd.from_pandas])
def test_assess_takes_the_name_of_a_column_of_weights(d, container):
    data = d.assign(w=np.exp(d.c))
    model = penreg.fit("y ~ a + b", d).at(0.1)
    wanted = np.average((d.y - model.predict(d)) ** 2, weights=data.w)
    assert model.assess(container(data), weights="w")["mse"] == pytest.approx(wanted)
    # As in a fit, a row without its weight is left out.
    gappy = data.assign(w=data.w.where(d.a > 0))
    wanted = model.assess(data[d.a > 0], weights="w")["mse"]
    assert model.assess(container(gappy), weights="w")["mse"] == pytest.approx(wanted)
    with pytest.raises(PenregError, match="weights='ww' is not a column of the data.*'w'"):
        model.assess(container(data), weights="ww")


def test_a_column_name_stands_for_any_argument_with_a_value_per_row(d):
    data = d.assign(w=np.exp(d.c))
    wanted = penreg.fit_xy(d[["a", "b"]], d.y, weights=data.w, offset=d.c).at(0.1)
    model = penreg.fit_xy(data.drop(columns="g"), "y", weights="w", offset="c").at(0.1)
    assert model.coef().equals(wanted.coef())
    # In pandas 2 the columns lie in another order in memory, which changes the last bit of a sum.
    by_name = model.assess(data, "y", weights="w", offset="c").measures
    by_value = wanted.assess(d, d.y, weights=data.w, offset=d.c).measures
    assert (by_name - by_value).abs().max(skipna=False) < 1e-14
    cox = penreg.fit_xy(d[["a", "b"]], Surv(data.w, d.y > 0, strata=d.g)).at(0.01)
    curves = cox.predict(d, type="survival", times=[1], strata="g")
    assert curves.equals(cox.predict(d, type="survival", times=[1], strata=d.g))


def test_folds_find_a_column_as_the_formula_does(d):
    path = penreg.fit("y ~ a + b", d.rename(columns={"g": "\ufeffg "}))
    assert path.cv("g").table.equals(path.cv(d.g).table)


@pytest.mark.parametrize("formula", [None, "~ ."])
def test_an_estimator_takes_the_names_of_columns(d, formula):
    X = d[["a", "b"]]
    data = X.assign(w=np.exp(d.c), site=np.arange(60) % 6)
    wanted = PenalizedRegressor(formula=formula).fit(X, d.y, data.w, data.site)
    named = PenalizedRegressor(formula=formula).fit(data, d.y, "w", "site")
    np.testing.assert_allclose(named.predict(data), wanted.predict(X))


def test_a_column_named_intercept_is_told_from_the_intercept(d, tmp_path):
    X = patsy.dmatrix("a + b", d, return_type="dataframe")
    model = penreg.fit_xy(X, d.y, penalty_factor={"Intercept": 1}).at(0.1)
    wanted = penreg.fit("y ~ .", X.assign(y=d.y)).coef(0.1)
    assert model.coef().index.tolist() == ["Intercept", "`Intercept`", "a", "b"]
    np.testing.assert_allclose(model.coef(), wanted)
    model.save(tmp_path / "model.json")
    assert penreg.load(tmp_path / "model.json").predict(X).equals(model.predict(X))
