import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from penreg import PenregError, PenregWarning
from penreg.formula import encode


@pytest.mark.parametrize("name", ["a", "b", "c", "g", "y"])
def test_a_gap_is_the_same_as_deleting_its_row_from_everything(d, name):
    formula, weights = "y ~ a * g + I(b > 0) + offset(c)", np.arange(1.0, 61)
    expected = encode(formula, d.drop(7), weights=np.delete(weights, 7))[1]
    d.loc[7, name] = np.nan

    with pytest.warns(PenregWarning, match=f"1 of 60 rows .* 1 in '{name}'") as caught:
        _, design, omissions = encode(formula, d, weights=weights)

    assert len(caught) == 1
    assert (omissions.incomplete_rows, omissions.missing_by_column) == (1, {name: 1})
    assert np.flatnonzero(~design.kept).tolist() == [7]
    for field in ("X", "response", "offset", "weights"):
        assert_array_equal(getattr(design, field), getattr(expected, field))


def test_missing_weights_and_undefined_results_are_counted(d):
    weights = [None, *[1] * 59]

    omissions = encode("y ~ log(a + 1)", d, weights=weights, missing="drop")[2]

    assert omissions.missing_by_column == {"log(a + 1)": (d.a < -1).sum(), "(weights)": 1}


def test_gaps_outside_the_model_cost_no_rows(d):
    d.loc[:40, "c"] = np.nan

    assert encode("y ~ . - c", d)[1].kept.all()
    assert encode("y ~ is.na(c) + ifelse(is.na(c), 0, c)", d)[1].kept.all()


def test_own_function_cannot_turn_a_gap_into_false(d):
    d.loc[7, "a"] = np.nan

    design = encode("y ~ up(a)", d, functions={"up": lambda x: x > 0}, missing="drop")[1]

    assert np.flatnonzero(~design.kept).tolist() == [7]


def test_losing_over_half_of_the_rows_must_be_asked_for(d):
    d.loc[:30, "c"] = np.nan

    with pytest.raises(PenregError, match="31 in 'c'.*'- c'"):
        encode("y ~ .", d)
    assert len(encode("y ~ .", d, missing="drop")[1].X) == 29


@pytest.mark.parametrize(
    ("formula", "missing", "words"),
    [
        ("y ~ a", "raise", "30 in 'a'"),
        ("y ~ a + b", "drop", "No complete row"),
        ("y ~ z", "mean", "'z' is empty"),
        ("y ~ c", "omit", "missing must be one of"),
    ],
)
def test_gaps_that_cannot_be_dealt_with_are_refused(d, formula, missing, words):
    data = d.assign(a=d.a.where(d.index < 30), b=d.b.where(d.index >= 30), z=np.nan)

    with pytest.raises(PenregError, match=words):
        encode(formula, data, missing=missing)


def test_level_only_in_dropped_rows_is_dropped_too(d):
    d.loc[d.g == "u", "a"] = np.nan

    assert encode("y ~ a + g", d, missing="drop")[0].layout.columns == ("a", "g[T.w]")


def test_mean_fills_predictors_and_gives_a_factor_a_level(d):
    d.loc[[1, 2], "a"] = d.loc[3, "b"] = d.loc[4, "g"] = d.loc[5, "y"] = np.nan
    filled = d.fillna({"a": d.a.mean(), "b": d.b.mean(), "g": "z"})
    formula = "y ~ a * g + poly(b, 2) + c"

    encoder, design, omissions = encode(formula, d, missing="mean")

    assert_allclose(design.X, encode(formula, filled, missing="drop")[1].X, atol=1e-14)
    assert "g[T.(missing)]" in encoder.layout.columns
    assert omissions.imputed_by_column == {"a": 2, "b": 1, "g": 1}
    assert omissions.missing_by_column == {"y": 1}
    assert_array_equal(encoder.transform(d.iloc[:5]).X, design.X[:5])


def test_mean_fills_new_rows_in_columns_that_were_complete(d):
    encoder = encode("y ~ a + exp(b)", d, missing="mean")[0]

    X = encoder.transform(pd.DataFrame({"a": [None], "b": [np.nan]})).X

    assert_allclose(X, [[d.a.mean(), np.exp(d.b.mean())]])


def test_mean_never_becomes_a_level(d):
    data = d.assign(k=[1, 2, np.nan] * 20)

    columns = encode("y ~ C(k)", data, missing="mean")[0].layout.columns

    assert columns == ("C(k)[T.2]", "C(k)[T.(missing)]")


@pytest.fixture
def gappy_factors():
    grade = pd.Categorical(["low", "high", None, "high", "mid"], ["low", "mid", "high"], True)
    smokes = pd.array([True, False, None, True, True])
    days = ["1970-01-02", "1970-01-04", None, "1970-01-06", "1970-01-08"]
    columns = {"grade": grade, "smokes": smokes, "day": days}
    return pd.DataFrame(columns | {"x": [1.0, 2, 4, 8, 16], "y": [1, 3, 2, 5, 4]})


@pytest.mark.parametrize(
    ("term", "filled"),
    [
        ("as.integer(grade)", 9 / 4),
        ("I(as.integer(grade)^2)", (9 / 4) ** 2),
        ("ifelse(grade == 'high', x, 0)", 10 / 4),
        ("as.numeric(smokes)", 3 / 4),
        ("I(smokes * x)", 3 / 4 * 4),
        ("as.numeric(as.Date(day))", 4),
        ("as.numeric(is.na(as.Date(day)))", 1),
    ],
)
def test_a_number_that_comes_from_a_factor_gets_its_mean(gappy_factors, term, filled):
    encoder, design, _ = encode(f"y ~ {term}", gappy_factors, missing="mean")
    assert design.kept.all()
    assert design.X[2, 0] == pytest.approx(filled)
    assert encoder.transform(gappy_factors.iloc[[2]]).X[0, 0] == pytest.approx(filled)


def test_rows_that_no_mean_can_fill_are_not_dropped_in_silence(gappy_factors):
    with pytest.warns(PenregWarning, match=r"not defined: 2 in 'sqrt\(x - 3\)'"):
        design = encode("y ~ sqrt(x - 3)", gappy_factors, missing="mean")[1]
    assert design.kept.tolist() == [False, False, True, True, True]
