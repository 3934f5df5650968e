import pandas as pd
import pytest

from penreg.errors import PenregError, PenregWarning
from penreg.report import Summary, Table
from penreg.report.labels import Labels, covering_names

LABELS = {"a": "Age", "g": "Group", "my var": "Mine", "g[T.w]": "West", "df": "no", "log": "no"}


@pytest.mark.parametrize(
    "name, expected",
    [
        ("a", "Age"),
        ("aa", "aa"),
        ("g[T.u]", "Group: u"),
        ("g[u]", "Group: u"),
        ("g[T.w]", "West"),
        ("h[T.a]", "h[T.a]"),
        ("g[T.12:30]", "Group: 12:30"),
        ("g[T.(0, 1]]:a", "Group: (0, 1] × Age"),
        ("g[T.it's (a]", "Group: it's (a"),
        ("C(g, ref='a')[T.u]", "Group: u"),
        ("log(a):b", "log(Age) × b"),
        ("ns(a, df=3)[2]", "ns(Age, df=3): 2"),
        ("I(h == 'a')", "I(h == 'a')"),
        ("`my var`:log(`my var`)", "Mine × log(Mine)"),
        ("chr1:1234", "chr1:1234"),
        ("", ""),
    ],
)
def test_a_label_reaches_levels_calls_and_interactions(name, expected):
    assert Labels(LABELS)(name) == expected


def test_a_column_is_covered_by_its_term_and_its_variables():
    assert covering_names("log(a):g[T.u]") == {"log(a):g[T.u]", "log(a):g", "log(a)", "a", "g"}


def test_labels_rename_rows_and_headers_and_leave_the_summary_alone():
    frame = pd.DataFrame({"odds_ratio": [1.5]}, index=["age"])
    summary = Summary("Title", [], [Table(frame, headers={"odds_ratio": "odds ratio"})])
    for key in ("odds_ratio", "odds ratio"):
        written = summary.to_markdown(labels={"age": "Age", key: "OR", "other": "Other"})
        assert "| Age |" in written and " OR |" in written
    assert "age" in str(summary)


def test_labels_that_rename_nothing_are_reported():
    summary = Summary("Title", [], [Table(pd.DataFrame({"x": [1]}, index=["weight"]))])
    with pytest.warns(PenregWarning, match="Did you mean 'weight'"):
        summary.to_html(labels={"wieght": "Weight"})
    with pytest.raises(PenregError, match="must be a dict"):
        summary.to_latex(labels=["Weight"])
