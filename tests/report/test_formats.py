"""Each format is read back by a program that is not ours."""

import shutil
import subprocess
import unicodedata
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from penreg.report import Summary, Table
from penreg.report.formats.latex_text import escape

AWKWARD = [
    "[0, 1)",
    "*star*",
    "a_b & 5% #1",
    "_under_ __score__",
    "$x^2$ {~}",
    r"\input{none} \\",
    r"a|b\|c",
    "<b>bold</b> &amp;",
    "[link](page) ![x](y) [1]",
    "`tick` \"q\" 'q' it's",
    "a--b---c ,, <<",
    "1. first",
    "- dash",
    "~~gone~~",
    "Größe Łódź ç",
    "β ≥ 5 µg/m²",
    "日本語 доход 🙂",
]
needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")


def everywhere(name):
    frame = pd.DataFrame({(name, name): [name]}, index=[name])
    return Summary(name, [(name, name)], [Table(frame, name, footer=name)], [name])


def from_markdown(written):
    rendered = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(written)
    return ElementTree.fromstring(f"<div>{rendered}</div>")


def rows_of(page):
    return [["".join(cell.itertext()).strip() for cell in row] for row in page.iter("tr")]


def compiled(folder, body, setup=""):
    """Return the log of a document that has only booktabs."""
    preamble = r"\documentclass{article}\usepackage{booktabs}" + setup + r"\begin{document}"
    (folder / "paper.tex").write_text(f"{preamble}\n{body}\\end{{document}}", encoding="ascii")
    command = ["pdflatex", "-draftmode", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout[-2000:]
    return run.stdout


@pytest.fixture
def summary():
    frame = pd.DataFrame(
        {"coef": [12.5, 0, -0.25], "p_value": [1e-7, 0.5, 0.07]}, index=["a", "b", "g[T.u]"]
    )
    return Summary("Title", [("Rows", "9")], [Table(frame, "Fit", zeros_as_dots=True)], ["Care."])


@pytest.mark.parametrize("name", AWKWARD)
def test_names_stay_text_in_html_and_markdown(name):
    summary = everywhere(name)
    assert summary.to_html().isascii() and summary.to_markdown().isascii()
    for page in ElementTree.fromstring(summary.to_html()), from_markdown(summary.to_markdown()):
        assert "".join(page.itertext()).count(name) == 10
        assert rows_of(page)[-1] == [name, name]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text("a1é \\`*_[]()<>|&;#!~$:.-+=", min_size=1).map(str.strip).filter(bool))
def test_any_punctuation_stays_text_in_markdown(name):
    page = from_markdown(everywhere(name).to_markdown())
    texts = ["".join(part.itertext()).strip() for part in page if part.tag != "table"]
    assert texts == [name, f"{name}: {name}", name, name, f"Note: {name}"]
    assert rows_of(page) == [["", f"{name}, {name}"], [name, name]]


def test_a_line_break_in_a_name_does_not_end_its_row():
    summary = everywhere("a\n\n# b")
    assert rows_of(from_markdown(summary.to_markdown()))[-1] == [r"a\n\n# b"] * 2
    assert "\n# b" not in summary.to_latex()


def test_html_and_markdown_hold_the_printed_cells(summary):
    expected = [
        ["", "coef", "p_value"],
        ["a", "12.500", "1.0e-07 ***"],
        ["b", ".", "0.50000"],
        ["g[T.u]", "-0.250", "0.07000 ."],
    ]
    assert rows_of(ElementTree.fromstring(summary.to_html(facts=False))) == expected
    assert rows_of(from_markdown(summary.to_markdown())) == expected


def test_latex_sets_signs_powers_and_stars_as_mathematics(summary):
    lines = summary.to_latex().splitlines()
    assert lines[lines.index(r"\toprule") : lines.index(r"\bottomrule")] == [
        r"\toprule",
        r" & coef & p\_value \\",
        r"\midrule",
        r"a & 12.500 & $1.0{\times}10^{-7}$\rlap{$^{***}$} \\",
        r"b & $\cdot$ & 0.50000 \\",
        r"g[T.u] & $-$0.250 & 0.07000\rlap{$^{\cdot}$} \\",
    ]


@pytest.mark.parametrize("method", ["to_latex", "to_markdown", "to_html"])
def test_without_facts_only_the_tables_remain(summary, method):
    for word in "Title", "Rows", "Care":
        assert word in getattr(summary, method)()
        assert word not in getattr(summary, method)(facts=False)


@pytest.mark.parametrize(
    "name, expected",
    [
        ("a_b & 5%", r"a\_b \& 5\%"),
        (r"\par", r"\textbackslash{}par"),
        ("[0, 1)", "{}[0, 1)"),
        ("a--b", "a-{}-b"),
        ("Größe", r"Gr\"{o}\ss{}e"),
        (unicodedata.normalize("NFD", "é"), r"\'{e}"),
        ("β≥m²", r"$\beta$$\geq$m$^{2}$"),
        ("д", r"\penregchar{0434}{^^d0^^b4}"),
    ],
)
def test_latex_spells_out_what_it_would_interpret(name, expected):
    assert escape(name) == expected


def test_nothing_is_cut_for_its_size():
    names = [f"{'long' * 200}{k}" for k in range(70)]
    summary = Summary("", [], [Table(pd.DataFrame(np.ones((70, 35)), index=names))])
    rows = rows_of(ElementTree.fromstring(summary.to_html()))
    assert [row[0] for row in rows[1:]] == names
    assert len(rows[0]) == 36


@needs_latex
def test_latex_compiles_with_any_letter(tmp_path):
    codes = [*range(0x500), *range(0x1E00, 0x2800), *range(0xFB00, 0xFB07), 0xFEFF, 0x1F642]
    letters = "".join(map(chr, codes))
    names = [letters[start : start + 8] for start in range(0, len(letters), 8)]
    summaries = [*map(everywhere, AWKWARD), Summary("", [], [Table(pd.DataFrame(1, names, ["n"]))])]
    compiled(tmp_path, "".join(summary.to_latex() for summary in summaries))


@needs_latex
def test_a_letter_that_the_document_has_set_up_is_used(tmp_path):
    setup = r"\DeclareUnicodeCharacter{0434}{\typeout{the letter was set}}"
    assert "the letter was set" in compiled(tmp_path, everywhere("д").to_latex(), setup)


@needs_latex
def test_a_long_wide_table_with_long_names_stays_on_the_page(tmp_path):
    values = np.random.default_rng(0).normal(size=(100, 12))
    names = [f"a_very_long_name_{'of_a_column_' * 5}[T.{k}]" for k in range(100)]
    summary = Summary("Title", [("Call", names[0] * 3)], [Table(pd.DataFrame(values, names))])
    assert "Overfull" not in compiled(tmp_path, summary.to_latex())
