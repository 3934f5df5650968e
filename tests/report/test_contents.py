import numpy as np
import pandas as pd
import pytest

from penreg.design import Layout, Omissions
from penreg.report import coefficient_table, data_facts, path_digest


def facts_of(call, layout, omissions):
    return dict(
        data_facts(
            call=call,
            family="binomial",
            n_rows=1200,
            layout=layout,
            omissions=omissions,
            response_facts=[("Event", "yes")],
        )
    )


def table_of(coefficients, standardized, has_intercept=True):
    return coefficient_table(
        coefficients, standardized, has_intercept=has_intercept, ratio_name="odds_ratio", caption=""
    )


def test_facts_account_for_every_row_and_column():
    layout = Layout(("g[T.b]", "g[T.c]"), ("g",), np.array([0, 0]), True, {"g": "a"})
    omissions = Omissions(4, {"g": 1, "y": 3}, {"x": 2}, 1, {"site": "one level"})
    assert facts_of("y ~ .", layout, omissions) == {
        "Call": "y ~ .",
        "Family": "binomial",
        "Event": "yes",
        "Rows": "1,200 used, 4 dropped for missing values, 1 empty row ignored",
        "Missing": "y (3), g (1)",
        "Imputed": "x (2)",
        "Columns": "2 from 1 term, and an intercept",
        "Not used": "site (one level)",
        "Reference": "g = a",
    }


def test_facts_stay_short_with_thousands_of_factors():
    names = tuple(f"x{number}" for number in range(5000))
    layout = Layout(names, names, np.arange(5000), False, dict.fromkeys(names, "a"))
    counts = dict.fromkeys(names, 1)
    omissions = Omissions(9, counts, counts, 0, dict.fromkeys(names, "empty"))
    facts = facts_of(" + ".join(names), layout, omissions)
    assert sum(map(len, facts.values())) < 1200
    assert facts["Reference"].endswith(f"and {5000 - facts['Reference'].count('='):,} more")


def test_one_model_gives_plain_columns_and_a_huge_ratio_is_inf():
    coefficients = pd.DataFrame({"m": [0.0, np.log(2), 1e4]}, index=["Intercept", "a", "b"])
    frame = table_of(coefficients, 3 * coefficients).frame
    assert list(frame) == ["coef", "standardized", "odds_ratio"]
    assert frame["odds_ratio"].tolist() == pytest.approx([1, 2, np.inf])


def test_several_models_keep_their_names_under_each_quantity():
    coefficients = pd.DataFrame({"lambda_min": [1.5, 2], "lambda_1se": [1.0, 0]}, index=["a", "b"])
    table = table_of(coefficients, 3 * coefficients, has_intercept=False)
    pd.testing.assert_frame_equal(table.frame["standardized"], 3 * coefficients)
    assert str(table).splitlines()[-1].split()[:5] == ["b", "2.000", ".", "6.000", "."]


def test_a_wide_model_prints_its_largest_standardized_rows_and_counts_the_rest():
    standardized = pd.DataFrame({"m": np.zeros(20_001)})
    standardized.iloc[101:201, 0] = -np.arange(1.0, 101)
    table = table_of(standardized.clip(lower=-1), standardized)
    assert table.shown == (0, *range(200, 160, -1))
    assert "60 smaller nonzero rows and 19,900 rows of zeros" in table.footer
    assert len(table.frame) == 20_001


@pytest.mark.parametrize("n_lambdas", [1, 15, 16, 100])
def test_a_digest_shows_both_ends_and_each_name_once_at_or_after_its_entry(n_lambdas):
    table = pd.DataFrame({"lambda": np.geomspace(1, 0.01, n_lambdas), "kkt": 1e-7})
    entering = [[f"x{row}"] if row % 5 == 0 else [] for row in range(n_lambdas)]
    digest = path_digest(table, entering)
    assert (digest.shown[0], digest.shown[-1]) == (0, n_lambdas - 1)
    assert len(set(digest.shown)) == len(digest.shown) <= 15
    for before, row in zip([-1, *digest.shown], digest.shown, strict=False):
        expected = [f"x{step}" for step in range(before + 1, row + 1) if step % 5 == 0]
        assert digest.frame["entering"][row] == ", ".join(expected)


def test_a_digest_counts_the_names_that_do_not_fit():
    digest = path_digest(pd.DataFrame({"lambda": [1.0]}), [[f"gene{n}" for n in range(20_000)]])
    assert "gene0, gene1, gene2, gene3 and 19,996 more" in str(digest)


def test_the_ratio_of_a_zero_coefficient_is_a_dot_and_one_that_underflows_is_not():
    coefficients = pd.DataFrame({"m": [0.0, -1e4]}, index=["a", "b"])
    table = table_of(coefficients, coefficients, has_intercept=False)
    assert [line.split()[-1] for line in str(table).splitlines()[-2:]] == [".", "0"]
    assert table.frame["odds_ratio"].tolist() == [1, 0]
