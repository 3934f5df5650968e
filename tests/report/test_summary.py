import pickle
import subprocess
import sys
from dataclasses import FrozenInstanceError
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from penreg.errors import PenregError
from penreg.report import Summary, Table


@pytest.fixture
def frame():
    return pd.DataFrame({"coef": [12.3456, 0, -0.5], "share": [0.5, 0.25, 1]}, index=list("abc"))


def test_a_summary_prints_aligned_text(frame):
    table = Table(frame, "Fit", zeros_as_dots=True, headers={"share": "part"}, percent=["share"])
    summary = Summary("Title", [("Call", "fit()"), ("Family", "cox")], [table], ["Take care."])
    assert repr(summary) == str(summary)
    assert str(summary).splitlines() == [
        "Title",
        "",
        "Call:   fit()",
        "Family: cox",
        "",
        "Fit",
        "     coef     part",
        "a  12.346   50.00%",
        "b    .      25.00%",
        "c  -0.500  100.00%",
        "",
        "Note: Take care.",
    ]


def test_a_summary_cannot_be_changed_and_survives_pickling(frame):
    expected = frame.copy()
    summary = Summary("Title", [], [Table(frame.T), Table(frame, main=True, shown=[0])])
    frame.iloc[0, 0] = 7
    handed_out = summary.to_frame()
    handed_out.iloc[0, 0] = 8
    with pytest.raises(FrozenInstanceError):
        summary.title = "Other"
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(summary)).to_frame(), expected)


def test_a_summary_without_tables_has_no_frame():
    with pytest.raises(PenregError, match="no table"):
        Summary("Title", [], []).to_frame()


def test_users_text_stays_text_in_html():
    name = "<u>a & $b$</u>"
    frame = pd.DataFrame({(name, name): [name]}, index=[name])
    summary = Summary(name, [(name, name)], [Table(frame, name, footer=name)], [name])
    page = ElementTree.fromstring(summary._repr_html_())
    assert page.find(".//u") is None
    assert "".join(page.itertext()).count(name) == 10


def test_a_long_wide_table_is_cut_with_counts_and_fits_the_line():
    printed = str(Table(pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 200)))))
    assert max(map(len, printed.splitlines())) <= 100
    assert printed.endswith("Not shown: 940 more rows and 170 more columns.")


def test_wide_letters_and_line_breaks_in_names_keep_the_columns_straight():
    printed = str(Table(pd.DataFrame({"n": [1, 2]}, index=["日本語", "a\nb"])))
    assert printed.splitlines() == ["        n", "日本語  1", "a\\nb    2"]


def test_missing_values_of_every_dtype_print():
    frame = pd.DataFrame(
        {"n": pd.array([1, None], "Int64"), "s": ["a", None], "b": [True, False], "p_value": np.nan}
    )
    lines = str(Table(frame, show_index=False)).splitlines()
    assert lines[2].split() == ["NA", "False", "NA"]
    assert lines[3].startswith("Signif. codes")


def test_importing_the_report_does_not_import_matplotlib():
    script = "import sys, penreg.report; print('matplotlib' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
