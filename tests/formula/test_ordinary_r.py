import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import penreg
from penreg import PenregError
from penreg.formula import encode


@pytest.mark.parametrize(
    ("right", "words"),
    [
        (". - c(a, b)", "write '- a - b'"),
        (". - C(g)", "write '- g'"),
        (". - log(typo)", "no column 'typo'"),
        (". - a:c", "write '- a - c'"),
        (". - (a + log(b))", "write '- b'"),
        (". - a * log(b)", "write '- b'"),
        ("a + ns(b, 3) - ns(b, 4)", "not among the terms"),
        ("-a + .", "Subtract it last"),
        ("(a - a) * b", "has no terms"),
    ],
)
def test_a_subtraction_that_would_leave_nothing_out_is_refused(d, right, words):
    with pytest.raises(PenregError, match=words):
        encode(f"y ~ {right}", d)


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        (". - y - g - g", "a b c"),
        (". - (a + g)", "b c"),
        ("a + b - c", "a b"),
        ("-a + b + a", "b a"),
        ("a + log(b^2) - log(b ^ 2)", "a"),
        ("a * b - a * c", "b a:b"),
    ],
)
def test_a_subtraction_whose_terms_end_up_absent_is_accepted(d, right, terms):
    assert encode(f"y ~ {right}", d)[0].layout.terms == tuple(terms.split())


@pytest.mark.parametrize("family", ["mgaussian", "binomial", "multinomial"])
def test_a_sum_of_responses_points_to_cbind(d, family):
    with pytest.raises(PenregError, match=r"cbind\(y, log\(c\^2\)\)"):
        penreg.fit("y + log(c^2) ~ a", d, family=family)


@pytest.mark.parametrize(
    ("left", "family"),
    [("y + c", "gaussian"), ("I(y + c)", "mgaussian"), ("cbind(y + c)", "mgaussian")],
)
def test_a_sum_that_is_meant_is_one_response(d, left, family):
    coef = penreg.fit(f"{left} ~ a", d, family=family).coef(0)

    assert_allclose(np.ravel(coef), np.polyfit(d.a, d.y + d.c, 1)[::-1])


@pytest.mark.parametrize(
    ("term", "words"),
    [
        ("I(g > 'u')", "no order"),
        ("I(ordered(g) > 'x')", "no level 'x'"),
        ("I(a %in% b)", "use =="),
        ("I(g == c('u', 'v'))", "%in%"),
        ("I(a * c(1, 2))", "not a list"),
        ("I(a - max(a, 0))", "pmin or pmax"),
        ("as.numeric(g)", r"as.integer\(factor"),
        ("cut(sign(a), quantile(sign(a)))", "unique"),
        ("mgcv::s(a)", "knows only"),
        ("I(a * T)", "no column 'T'"),
    ],
)
def test_what_has_no_safe_meaning_names_the_remedy(d, term, words):
    with pytest.raises(PenregError, match=words):
        encode(f"y ~ {term}", d)


def test_a_package_name_gives_the_built_in_function(d):
    X = encode("y ~ base::abs(a) + abs(b)", d, functions={"abs": lambda x: 2 * x})[1].X

    assert_array_equal(X, np.column_stack([d.a.abs(), 2 * d.b]))


def test_relevel_takes_a_label_where_a_number_is_no_position_in_a_factor(d):
    data = d.assign(k=[2, 4, 6] * 20)

    layout = encode("y ~ relevel(factor(k), 6) + relevel(k, 2) + C(k, ref=2)", data)[0].layout

    assert list(layout.reference_levels.values()) == ["6", "2", "2"]


def test_equal_intervals_are_remembered_and_their_ends_take_what_lies_beyond():
    encoder = encode("y ~ 0 + cut(a, 3)", {"a": [0, 0.5, 1], "y": [1, 3, 2]})[0]

    labels = [name.removeprefix("cut(a, 3)") for name in encoder.layout.columns]
    assert labels == ["[(-0.001,0.333333]]", "[(0.333333,0.666667]]", "[(0.666667,1.001]]"]
    assert_array_equal(encoder.transform({"a": [-9, 0.4, 9]}).X, np.eye(3))


SIZES = ["small", "mid", "big"]
IN_ARROW = pa.DictionaryArray.from_arrays([2, 0, 1], SIZES, ordered=True)


@pytest.mark.parametrize(
    "data",
    [
        pa.table({"o": IN_ARROW, "y": [1, 3, 2]}),
        pd.DataFrame({"o": pd.arrays.ArrowExtensionArray(IN_ARROW), "y": [1, 3, 2]}),
        pl.DataFrame({"o": pl.Series(IN_ARROW.to_pylist(), dtype=pl.Enum(SIZES)), "y": [1, 3, 2]}),
    ],
)
def test_an_ordered_factor_keeps_its_order_in_any_container(data):
    X = encode("y ~ as.integer(o) + I(o >= 'mid')", data)[1].X

    assert X.T.tolist() == [[3, 1, 2], [1, 0, 1]]


def test_a_new_level_has_no_place_in_an_order(d):
    encoder = encode("y ~ I(ordered(g) > 'u')", d)[0]

    with pytest.raises(PenregError, match="'x' has no place"):
        encoder.transform({"g": ["x"]})


def test_pmin_can_skip_gaps():
    data = {"a": [1, np.nan, 5], "b": [2, 4, 3], "y": [1, 3, 2]}

    assert encode("y ~ pmin(a, b, na.rm=TRUE)", data)[1].X[:, 0].tolist() == [1, 4, 3]


DAYS = [datetime.date(1970, 1, day) for day in (2, 4, 11)]


@pytest.mark.parametrize(
    "data",
    [
        pd.DataFrame({"day": DAYS, "y": [1, 3, 2]}),
        pd.DataFrame({"day": pd.to_datetime(DAYS).as_unit("ns"), "y": [1, 3, 2]}),
        pd.DataFrame({"day": pd.to_datetime(DAYS, utc=True).tz_convert("+09:00"), "y": [1, 3, 2]}),
        pd.DataFrame({"day": pd.array(DAYS, "date32[pyarrow]"), "y": [1, 3, 2]}),
        pl.DataFrame({"day": DAYS, "y": [1, 3, 2]}),
    ],
)
def test_a_date_is_its_days_since_1970_in_any_container(data):
    encoder, design, _ = encode("y ~ as.numeric(day)", data)

    assert design.X[:, 0].tolist() == [1, 3, 10]
    assert encoder.transform({"day": ["1970-01-02 12:00Z", None]}).X.tolist() == [[1.5]]
    with pytest.raises(PenregError, match="needs a date"):
        encoder.transform({"day": [3]})


def test_durations_and_dates_in_text_are_counted_in_days():
    data = {"t": pd.to_timedelta([12, 24, 72], "h"), "s": list(map(str, DAYS)), "y": [1, 3, 2]}

    formula = "y ~ as.numeric(t) + as.numeric(t, units='hours') + as.numeric(as.Date(s) + t)"

    assert encode(formula, data)[1].X.T.tolist() == [[0.5, 1, 3], [12, 24, 72], [1.5, 4, 13]]


@pytest.mark.parametrize("term", ["log(day)", "I(day)", "I(2 * day)", "I(day - min(day))"])
def test_a_date_is_not_taken_for_a_number(term):
    with pytest.raises(PenregError, match=r"as.numeric\(\) counts"):
        encode(f"y ~ {term}", {"day": DAYS, "y": [1, 3, 2]})


def test_a_missing_date_gets_the_mean():
    data = {"day": [*DAYS[:2], None], "y": [1, 3, 2]}

    assert encode("y ~ as.numeric(day)", data, missing="mean")[1].X[:, 0].tolist() == [1, 3, 2]
