import decimal
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from penreg import PenregError
from penreg.formula import as_frame, encode


def assert_same_design(data, clean):
    encoder, design, omissions = encode("y ~ .", data, missing="drop")
    clean_encoder, clean_design, _ = encode("y ~ .", clean, missing="drop")
    assert encoder.layout.columns == clean_encoder.layout.columns
    assert_allclose(design.X, clean_design.X, rtol=1e-12)
    assert_allclose(design.response, clean_design.response, rtol=1e-12)
    assert_allclose(clean_encoder.transform(data).X, clean_encoder.transform(clean).X, rtol=1e-12)
    return omissions


def read(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


FORMS = {
    "nullable": lambda d: d.convert_dtypes(),
    "arrow dtypes": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "arrow dictionary": lambda d: d.astype(
        {"g": pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))}
    ),
    "objects": lambda d: d.astype(object),
    "objects with NA": lambda d: d.convert_dtypes().astype(object),
    "decimals": lambda d: d.assign(a=[None if np.isnan(a) else decimal.Decimal(a) for a in d.a]),
    "category": lambda d: d.astype({"g": "category", "flag": "category"}),
    "unused category": lambda d: d.assign(g=pd.Categorical(d.g, list("tuvw"))),
    "sparse": lambda d: d.astype({"k": "Sparse[float]"}),
    "float32": lambda d: d.astype({"k": "float32"}),
    "dict": lambda d: d.to_dict("list"),
    "polars": pl.from_pandas,
    "polars categorical": lambda d: pl.from_pandas(d.assign(g=d.g + " ")).cast(
        {"g": pl.Categorical}
    ),
    "arrow table": pa.Table.from_pandas,
    "spaces in names": lambda d: d.rename(columns={"a": "\ufeffa", "g": " g", "y": "y\xa0"}),
    "spaces in levels": lambda d: d.assign(g=d.g.fillna(" ") + np.array(["", " "] * 30, object)),
    "blank among numbers": lambda d: d.assign(a=[" " if np.isnan(a) else a for a in d.a]),
    "index saved to CSV": lambda d: read(read(d.to_csv()).to_csv()),
    "spaces after commas": lambda d: read(d.to_csv(index=False).replace(",u", ", u")),
}


@pytest.mark.parametrize("with_gaps", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_data_gives_the_same_design(d, form, with_gaps):
    clean = d.assign(g=list("wuv") * 20, k=np.arange(60) % 7, flag=d.c > 0)
    if with_gaps:
        for row, name in enumerate(["a", "g", "k", "flag", "y"]):
            clean[name] = clean[name].where(clean.index != row + 10)

    assert_same_design(FORMS[form](clean), clean)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (np.ones((3, 2)), "fit_xy"),
        ("data.csv", "read_csv"),
        ({"a": [1], "y": [1, 2]}, "one length"),
    ],
)
def test_what_is_not_a_table_is_refused(data, words):
    with pytest.raises(PenregError, match=words):
        as_frame(data)


def test_levels_sort_as_in_r_unless_a_category_orders_them(d):
    text = d.assign(g=["b", "C", "a"] * 20)
    ordered = text.assign(g=pd.Categorical(text.g, ["C", "b", "a"], ordered=True))

    assert encode("y ~ g", text)[0].layout.columns == ("g[T.b]", "g[T.C]")
    assert encode("y ~ g", ordered)[0].layout.columns == ("g[T.b]", "g[T.a]")


@pytest.mark.parametrize("odd", ["1,5", "n/a", "12%", "1,234.5", "$3", "<0.1", "?", " ", "−2"])
@pytest.mark.parametrize("n_distinct", [2, 20])
@pytest.mark.parametrize("formula", ["y ~ .", "y ~ x", "y ~ log(x)", "x ~ a"])
def test_numbers_read_as_text_are_refused_by_column_and_value(d, formula, n_distinct, odd):
    cells = [f"{row % n_distinct}.5" for row in range(60)]
    cells[7] = odd

    with pytest.raises(PenregError) as caught:
        encode(formula, d.assign(x=cells))

    assert f"'x' looks like numbers, but is text: row 7 has {odd!r}" in str(caught.value)


@pytest.mark.parametrize(
    "cells", [["0", "1", "?"] * 20, ["1", "2"] * 30, [f"{k} kg" for k in range(30)] * 2]
)
def test_text_that_may_be_numbers_is_a_factor_only_when_declared(d, cells):
    data = d.assign(x=cells)

    with pytest.raises(PenregError, match=r"- x \+ C\(x\)"):
        encode("y ~ .", data)
    for design in (encode("y ~ C(x)", data)[1], encode("y ~ x", data.astype({"x": "category"}))[1]):
        assert design.X.shape[1] == len(set(cells)) - 1


@pytest.mark.parametrize(
    "levels",
    [
        ["0", "1", "2", "3+"],
        ["<18", "18-40", "41-65", ">65"],
        ["<65", "≥65"],
        ["5mg", "10mg", "placebo"],
        ["AA", "Aa", "aa"],
        ["A+", "A-", "B+"],
        ["NaN", "None", "x"],
        ["partial", "total"],
    ],
)
def test_honest_levels_are_a_factor(d, levels):
    design = encode("y ~ . - a - b - c - g", d.assign(x=np.resize(levels, 60)))[1]

    assert design.X.shape == (60, len(levels) - 1)


def test_both_encodings_of_an_accent_are_one_level(d):
    data = d.assign(g=["a", "\xe9", "e\u0301"] * 20)

    assert encode("y ~ g", data)[0].layout.columns == ("g[T.\xe9]",)


def test_strata_may_be_numbers_as_text(d):
    design = encode("y ~ a + strata(k)", d.assign(k=["01", "02"] * 30))[1]

    assert design.strata.categories.tolist() == ["01", "02"]


def test_spellings_of_a_response_are_shown(d):
    with pytest.raises(PenregError, match="'yes', 'Yes', 'yes '"):
        encode("r ~ a", d.assign(r=["yes", "Yes", "yes ", "no"] * 15))


@pytest.mark.parametrize("twin", ["SÃO PAULO", "São  Paulo", "São Paulo.", "Sa\u0303o\xa0Paulo"])
def test_levels_that_differ_only_in_spelling_are_refused(d, twin):
    with pytest.raises(PenregError, match="several ways"):
        encode("y ~ .", d.assign(city=["São Paulo", twin, "Rio"] * 20))


DATES = pd.Series(pd.date_range("2020-01-01", periods=6).repeat(10))


@pytest.mark.parametrize(
    "cells",
    [
        DATES,
        DATES.dt.tz_localize("UTC"),
        DATES.dt.date,
        DATES - DATES[0],
        DATES.dt.strftime("%d/%m/%Y"),
        [f"id{row}" for row in range(60)],
        np.arange(60) * 1j,
        [[row] for row in range(60)],
    ],
)
def test_dot_refuses_dates_and_identifiers_and_says_how_to_leave_them_out(d, cells):
    data = d.assign(**{"my x": cells})

    with pytest.raises(PenregError, match="'- `my x`'"):
        encode("y ~ .", data)
    assert encode("y ~ . - `my x`", data)[1].X.shape == (60, 5)


def test_empty_rows_and_columns_are_left_out_and_reported(d):
    lines = [line + ",," for line in d.to_csv(index=False).splitlines()]
    data = read("\n".join([*lines[:9], ",,,,,,", *lines[9:], ",,,,,,"])).assign(
        notes=None, z=np.nan
    )

    omissions = assert_same_design(data, d)

    assert (omissions.empty_rows, omissions.incomplete_rows) == (2, 0)
    assert omissions.reason_by_unused_column == dict.fromkeys(
        ["Unnamed: 5", "Unnamed: 6", "notes", "z"], "empty"
    )
    assert encode("y ~ .^2", data)[1].X.shape == encode("y ~ .^2", d)[1].X.shape


def test_saved_row_labels_are_reported_and_can_be_asked_for(d):
    data = read(d.to_csv())

    assert encode("y ~ .", data)[2].reason_by_unused_column == {"Unnamed: 0": "row labels"}
    assert_array_equal(encode("y ~ . + `Unnamed: 0`", data)[1].X[:, 0], np.arange(60))


def test_factor_with_one_level_is_left_out_and_reported(d):
    encoder, _, omissions = encode("y ~ b + h + a:h", d.assign(h="same"))

    assert encoder.layout.columns == ("b", "a")
    assert omissions.reason_by_unused_column == {"h": "one level"}


def csv(d, **options):
    return d.to_csv(index=False, **options)


MISREADS = {
    "sep=';'": lambda d: read(csv(d, sep=";")),
    "skiprows": lambda d: read("Survey,,,,\n" + csv(d)),
    "decimal=": lambda d: read(csv(d, sep=";", decimal=","), sep=";"),
    "header is repeated in row 60": lambda d: read(csv(d) + csv(d)),
    "totals: 'g' is 'Total'": lambda d: read(csv(d) + "1,2,3,Total,4"),
    "totals: .* hold the sums": lambda d: pd.concat(
        [e := d.drop(columns="g").abs(), e.sum().to_frame().T]
    ),
    "index_col=False": lambda d: read(
        "y,a,b,c\n" + csv(d[["y", "a", "b", "c"]].assign(z=""), header=False)
    ),
    "no name in the file's header": lambda d: d.rename(columns={"b": "Unnamed: 1"}),
    "more than one column named 'a'": lambda d: d.rename(columns={"b": "a "}),
    "reset_index": lambda d: d.set_index("y"),
    "levels of column names": lambda d: pd.concat({"top": d}, axis=1),
    "no rows": lambda d: d.iloc[:0],
    "no predictors": lambda d: d[["y"]],
}


@pytest.mark.parametrize("words", MISREADS)
def test_a_misread_file_is_refused_with_its_cause(d, words):
    with pytest.raises(PenregError, match=words):
        encode("y ~ .", MISREADS[words](d))


def test_levels_that_are_named_like_their_columns_are_no_header():
    levels = {"a": list("abab") * 5, "b": list("bbaa") * 5, "c": list("caac") * 5}

    assert encode("y ~ .", {**levels, "y": range(20)})[1].X.shape == (20, 3)


def test_small_whole_numbers_that_add_up_by_chance_are_no_totals():
    column = [1, -1, 1, -1, 1, -1, 1, 1]

    assert encode("y ~ .", {"y": column, "a": column, "b": column})[1].X.shape == (8, 2)


@pytest.mark.parametrize(
    ("formula", "term"),
    [("y ~ .", "c"), ("y ~ bs(c)", "c"), ("c ~ a", "c"), ("y ~ log(z)", "log(z)"),
     ("y ~ poly(log(z), 2)", "log(z)"), ("y ~ a + offset(1/z)", "1/z")],
)  # fmt: skip
def test_infinity_is_refused_by_term_and_row(d, formula, term):
    data = d.assign(z=np.abs(np.arange(60) - 7)).set_axis(np.arange(100, 160))
    data.loc[107, "c"] = np.inf

    with pytest.raises(PenregError) as caught:
        encode(formula, data)

    assert f"{term!r} is infinite in row 107" in str(caught.value)


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        (np.ones(59), "60 rows"),
        (2.0, "one value per row"),
        ("aa", "Did you mean 'a'"),
        ("g", "numbers"),
        (["x"] * 60, "numbers"),
        ([[1], [1, 2]] * 30, "not a regular array"),
        (pd.Series(np.ones(60), index=np.arange(60)[::-1]), "different indexes"),
    ],
)
def test_bad_weights_are_refused(d, weights, words):
    with pytest.raises(PenregError, match=words):
        encode("y ~ a", d, weights=weights)


def test_response_and_weights_do_not_share_the_users_memory(d):
    weights = np.ones(60)

    design = encode("y ~ a + offset(b)", d, weights=weights)[1]

    assert not np.shares_memory(design.weights, weights)
    assert not np.shares_memory(design.offset, d.b.to_numpy())
    assert not np.shares_memory(design.response.y.to_numpy(), d.y.to_numpy())
