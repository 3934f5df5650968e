import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import penreg
from penreg import PenregError
from penreg.formula import encode
from penreg.sklearn import PenalizedRegressor

N = 60
BAD = {
    "id": [f"p{row}" for row in range(N)],
    "day": pd.date_range("2020-01-01", periods=N),
    "typed day": [f"2020-01-{row % 9 + 1:02}" for row in range(N)],
    "power": ["?"] + [f"{60 + row % 20} bhp" for row in range(N - 1)],
    "city": ["Rio", "rio", "Lima"] * (N // 3),
    "ratio": [np.inf] + [1.0, 2.0] * (N // 2 - 1) + [3.0],
    "slope": [1.0, -np.inf] * (N // 2),
    "cabin": [None] * (N - 10) + ["A", "B"] * 5,
    "Unnamed: 7": np.linspace(0, 1, N),
}


def message_of(formula, data, **options):
    with pytest.raises(PenregError) as caught:
        penreg.fit(formula, data, **options)
    return str(caught.value)


def offered(message):
    *_, lead, formula = message.splitlines()
    assert lead.startswith("This formula")
    return formula.strip()


def test_one_error_names_every_bad_column_and_its_formula_works(d):
    data = d.assign(**BAD)

    message = message_of("y ~ .", data)

    assert f"has {len(BAD)} problems" in message
    assert all(repr(name) in message for name in BAD)
    assert penreg.fit(offered(message), data).coef().equals(penreg.fit("y ~ .", d).coef())


@pytest.mark.parametrize(
    ("formula", "wanted"),
    [
        ("y ~ .^2", "y ~ (. - power - city)^2"),
        ("y ~ . - c + a:city - 1", "y ~ . - power - city - c - 1"),
        ("y ~ a * power + b:city + log(power) + g", "y ~ a + g"),
        ("log(abs(y)) ~ (a + b + city) * g + nothing", "log(abs(y)) ~ (a + b) * g"),
        ("y ~ power + a + offset(b) + city / b", "y ~ a + offset(b)"),
    ],
)
def test_the_offered_formula_keeps_all_that_can_be_used(d, formula, wanted):
    data = d.assign(power=BAD["power"], city=BAD["city"], nothing=np.nan)

    assert offered(message_of(formula, data)) == wanted
    assert len(penreg.fit(wanted, data).lambdas) > 1


def test_a_text_response_is_reported_with_the_columns(d):
    data = d.assign(y=np.where(d.y > 0, "yes", "no"), id=BAD["id"], day=BAD["day"])

    message = message_of("y ~ .", data)

    assert "has 3 problems" in message and "family='binomial'" in message
    assert "once the rest is put right" in message
    assert "has 2 problems" in message_of("y ~ .", data, family="binomial")
    assert penreg.fit(offered(message), data, family="binomial").at(0.01).selected


def test_a_misread_response_and_a_row_of_totals_are_reported_with_the_columns(d):
    data = d.assign(y=[*map(str, d.y[1:]), "n/a"], g=[*d.g[1:], "Total"], day=BAD["day"])

    message = message_of("y ~ .", data)

    assert all(words in message for words in ("'y' looks like numbers", "totals", "'day'"))


def test_columns_whose_gaps_cost_over_half_of_the_rows_are_left_out_together(d):
    row = np.arange(N)
    data = d.assign(a=d.a.mask(row < 25), b=d.b.mask(row >= 34), c=d.c.mask(row % 3 > 0))

    assert offered(message_of("y ~ .", data)) == "y ~ . - b - c"
    assert "This formula" not in message_of("y ~ .", data, missing="raise")


def test_no_formula_is_offered_if_no_term_would_be_left(d):
    assert "This formula" not in message_of("y ~ .", d[["y"]].assign(id=BAD["id"], day=BAD["day"]))


def test_hundreds_of_bad_columns_are_all_named(d):
    bad = pd.DataFrame({f"x{k}": BAD["power"] for k in range(200)})

    message = message_of("y ~ .", d.join(bad))

    assert all(repr(name) in message for name in bad) and len(message.splitlines()) < 45


def test_dask_frames_and_estimators_get_the_same_report(d):
    data = d.assign(**{name: BAD[name] for name in ("id", "day", "power")})
    wanted = message_of("y ~ .", data)

    assert message_of("y ~ .", dd.from_pandas(data, npartitions=2)) == wanted
    with pytest.raises(PenregError) as caught:
        PenalizedRegressor(formula="~ .").fit(data.drop(columns="y"), data.y)
    assert str(caught.value) == wanted


def column_of(pattern, n_distinct=15):
    return [pattern.format(10 + row % n_distinct) for row in range(N)]


@pytest.mark.parametrize(
    "pattern",
    ["{} bhp", "USD {}", "{} EUR", "1.{}K", "${}M", "Rs. {},000", "R$ {},50", "{} km/h", "{} m2",
     "{} m²", "{}°C", "-{}.5 dB", "{} sq ft", "2h {}min", "5' {}\"", "pH 7.{}", "₹{} Lakh"],
)  # fmt: skip
@pytest.mark.parametrize("others", [[], ["?"], ["?"] * 35, ["unknown", "n.a.", "-", "7"]])
def test_numbers_with_units_are_refused(d, pattern, others):
    cells = (others + column_of(pattern))[:N]

    with pytest.raises(PenregError, match="'x' looks like numbers"):
        encode("y ~ a + x", d.assign(x=cells))


def test_numbers_with_several_multipliers_are_refused(d):
    cells = [f"{row % 20}.5{['', 'K', 'M'][row % 3]}" for row in range(N)]

    with pytest.raises(PenregError, match="looks like numbers"):
        encode("y ~ x", d.assign(x=cells))


@pytest.mark.parametrize(
    "cells",
    [
        *map(column_of, ["week {}", "Q{}", "SITE {}", "{}th", "{0} to {0}9", "{0}-{0}9 years"]),
        column_of("{} mg", 5),
        [f"{row // 6 + 1}{'ABCDEF'[row % 6]}" for row in range(N)],
    ],
)
def test_names_ranks_ranges_and_a_few_doses_stay_factors(d, cells):
    assert encode("y ~ x", d.assign(x=cells))[1].X.shape[1] == len(set(cells)) - 1


def test_an_identifier_is_called_so_even_if_two_values_are_spelled_alike(d):
    assert "like an identifier" in message_of("y ~ .", d.assign(id=["P1", *BAD["id"][1:]]))
