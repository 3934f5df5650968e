import numpy as np
import pandas as pd
import pytest

import penreg
from penreg import PenregError, Surv
from penreg.sklearn import PenalizedClassifier, PenalizedRegressor

COLUMNS = ["a", "b", "c"]


@pytest.mark.parametrize("names", [COLUMNS, [7, 3, 5], [2, 0, 1]])
@pytest.mark.parametrize(
    ("argument", "values"),
    [
        ("group", ["p", "p", "q"]),
        ("penalty_factor", [5, 1, 0]),
        ("lower", [-9, -0.1, 0]),
        ("upper", [0.5, 9, 0]),
    ],
)
def test_a_series_per_column_is_read_by_name(d, names, argument, values):
    X = d[COLUMNS].set_axis(names, axis=1)
    wanted = penreg.fit_xy(X, d.y, **{argument: values}).coef(0.1)
    series = pd.Series(values, index=names)
    for given in (series[::-1], series.sort_index()):
        assert penreg.fit_xy(X, d.y, **{argument: given}).coef(0.1).equals(wanted)
        estimator = PenalizedRegressor(lam=0.1, **{argument: given}).fit(X, d.y)
        np.testing.assert_allclose(estimator.coef_, wanted.iloc[1:], atol=1e-3)


def test_a_series_that_is_only_numbered_is_read_in_order(d):
    wanted = penreg.fit("y ~ a + b + c", d, penalty_factor=[5, 1, 0]).coef(0.1)
    given = pd.Series([5, 1, 0])
    assert penreg.fit("y ~ a + b + c", d, penalty_factor=given).coef(0.1).equals(wanted)


def test_group_may_name_terms(d):
    wanted = penreg.fit("y ~ a + g + b", d, group=[1, 2, 2, 1]).coef(0.1)
    given = pd.Series({"g": 2, "b": 1, "a": 1})
    assert penreg.fit("y ~ a + g + b", d, group=given).coef(0.1).equals(wanted)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty_factor": pd.Series([5, 1, 0], [2, 1, 0])}, "names 2, which is no term"),
        ({"penalty_factor": pd.Series([5, 1, 0], ["a", "b", "a"])}, "gives 'a' two values"),
        ({"group": pd.Series({"a": 1, "b": 1})}, "a label for every column. See 'c'"),
        ({"group": pd.Series({"a": 1, "b": 1, "z": 2})}, "names 'z'"),
    ],
)
def test_labels_that_do_not_fit_the_columns_are_refused(d, options, message):
    with pytest.raises(PenregError, match=message):
        penreg.fit("y ~ a + b + c", d, **options)


def test_series_in_different_orders_are_refused_beside_an_array(d):
    X, other = d[COLUMNS].to_numpy(), np.exp(d.a)[::-1]
    time, event = np.exp(d.y), d.b > -1
    path = penreg.fit_xy(X, d.y)
    cox = penreg.fit_xy(X, Surv(time, event, strata=d.g), offset=d.c).at(0.1)
    calls = [
        lambda: penreg.fit_xy(X, d.y, weights=other),
        lambda: penreg.fit_xy(X, d.y, offset=other),
        lambda: penreg.fit_xy(X, d.y.to_numpy(), offset=d.c, weights=other),
        lambda: penreg.fit_xy(X, Surv(time, event[::-1])),
        lambda: penreg.fit_xy(X, Surv(time, event, strata=d.g[::-1])),
        lambda: penreg.fit("y ~ a + b", {"y": d.y, "a": other, "b": d.b.to_numpy()}),
        lambda: path.at(0.1).assess(X, d.y, weights=other),
        lambda: path.cv(d.g[::-1]),
        lambda: path.cv(2, groups=d.g[::-1]),
        lambda: path.stability(groups=d.g[::-1]),
        lambda: cox.predict(X, type="survival", offset=d.c, strata=d.g[::-1]),
    ]
    for call in calls:
        with pytest.raises(PenregError, match="different indexes"):
            call()


def test_series_that_agree_may_have_any_labels_beside_an_array(d):
    shuffled = d.sample(frac=1, random_state=0)
    X, weights = shuffled[COLUMNS].to_numpy(), np.exp(shuffled.a)
    labelled = penreg.fit_xy(X, shuffled.y, weights=weights).cv(shuffled.g)
    plain = penreg.fit_xy(X, shuffled.y.to_numpy(), weights=weights.to_numpy()).cv(shuffled.g)
    pd.testing.assert_frame_equal(labelled.table, plain.table)


def test_a_dict_of_series_is_aligned_by_label(d):
    wanted = penreg.fit("y ~ a + b", d).coef(0.1)
    aligned = penreg.fit("y ~ a + b", {"y": d.y, "a": d.a[::-1], "b": d.b})
    np.testing.assert_allclose(aligned.coef(0.1), wanted)
    # An array beside them follows the first.
    y = d.y[::-1].to_numpy()
    np.testing.assert_allclose(penreg.fit_xy({"a": d.a[::-1], "b": d.b}, y).coef(0.1), wanted)


@pytest.mark.parametrize("formula", [None, "~ a + b"])
@pytest.mark.parametrize("kind", [PenalizedRegressor, PenalizedClassifier])
def test_an_estimator_refuses_the_same_rows_in_another_order(d, kind, formula):
    X, y, estimator = d[COLUMNS], (d.y > 0) * 1, kind(formula=formula, cv=3)
    for arguments in ((y[::-1],), (y, np.exp(d.a)[::-1]), (y, None, d.g[::-1])):
        with pytest.raises(PenregError, match="different indexes"):
            estimator.fit(X, *arguments)
    # A step of a pipeline may number the rows anew.
    wanted = estimator.fit(X, y).coef_
    assert (estimator.fit(X, y.set_axis(y.index + 100)).coef_ == wanted).all()


def test_the_columns_of_an_offset_or_a_response_are_read_by_name(d):
    offset = d[COLUMNS].set_axis(list("uvw"), axis=1)
    X = d[["y"]]
    wanted = penreg.fit_xy(X, d.g, family="multinomial", offset=offset.to_numpy()).at(0.01)
    backwards = offset[list("wvu")]
    model = penreg.fit_xy(X, d.g, family="multinomial", offset=backwards).at(0.01)
    assert model.coef().equals(wanted.coef())
    assert model.predict(X, offset=backwards).equals(model.predict(X, offset=offset.to_numpy()))
    assert model.assess(X, d.g, offset=backwards).measures.equals(
        model.assess(X, d.g, offset=offset.to_numpy()).measures
    )

    several = penreg.fit_xy(X, d[["a", "b"]], family="mgaussian").at(0.1)
    assert several.assess(X, d[["b", "a"]])["mse"] == several.assess(X, d[["a", "b"]])["mse"]
    with pytest.raises(PenregError, match="has the columns 'b', 'c', but the model has 'a', 'b'"):
        several.assess(X, d[["b", "c"]])


def test_new_columns_are_read_by_name_even_if_the_names_are_numbers(d):
    X = d[["a", "b"]]
    model = penreg.fit_xy(X.to_numpy(), d.y).at(0.1)
    wanted = model.predict(X.to_numpy())
    # In pandas 2 the columns lie in another order in memory, which changes the last bit of a sum.
    pd.testing.assert_series_equal(
        model.predict({"x1": d.b, "x0": d.a}), wanted, rtol=0, atol=1e-14
    )

    numbered = X.set_axis([1, 0], axis=1)
    estimator = PenalizedRegressor(lam=0.1).fit(numbered, d.y)
    np.testing.assert_allclose(estimator.predict(numbered[[0, 1]]), wanted, atol=1e-3)
