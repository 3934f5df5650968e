"""LaTeX that needs only booktabs. It is no float, so it can stand in the text or inside one."""

import re
import statistics
from collections.abc import Iterator

from penreg.report import text
from penreg.report.formats.latex_text import ANY_LETTER, ANY_LETTER_DEFINITION, escape
from penreg.report.grid import GAP, Column, Grid, Page, blocks, groups, span

# What a page of the article class holds: rows, and characters in normal and in small type.
_MOST_ROWS = 40
_NORMAL_ROOM = 64
SMALL_ROOM = 80
# Longer text is wrapped to about this many characters.
_LONGEST_LINE = 34
_EMS_PER_CHARACTER = 0.48
# Signs and stars hang outside a centered column, so it needs more space on each side.
_HANGING_ROOM = "1em"
_USUAL_ROOM = "0.5em"
_LONG_WORD = re.compile(r"\S{20,}")
# A long word may break after a separator, or else after this many letters.
_SYLLABLE = re.compile(r"[^_:.,/(\[]{0,15}.", re.DOTALL)

_NUMBER = re.compile(
    r"(?P<open>\(?)(?P<sign>[-<]?)(?P<whole>\d[\d,]*)(?P<decimals>\.\d+|)"
    r"(?P<close>\)?) ?(?P<stars>\*+|\.)?"
)
_SIGN_OR_POWER = re.compile(r"((?<![\w.])-?(?:\d[\d.]*e[-+]\d+|Inf\b)|(?<![\w.])-(?=\d)|\*+$| \.$)")


def page(content: Page, width: int) -> str:
    """A table of over `width` characters is split into blocks of columns."""
    parts = []
    if content.title:
        parts.append(rf"{{\large\bfseries {_prose(content.title)}\par}}\nopagebreak\medskip")
    if content.facts:
        rows = [
            rf"{_prose(label)} & \raggedright {_prose(value)} \tabularnewline"
            for label, value in content.facts
        ]
        opening = r"\begin{tabular}{@{}p{0.24\linewidth}@{}p{0.76\linewidth}@{}}"
        parts.append("\n".join([opening, *rows, r"\end{tabular}\par\bigskip"]))
    parts += [_table(grid, width) for grid in content.grids]
    parts += [rf"\emph{{Note:}} {_prose(note)}\par\smallskip" for note in content.notes]
    body = "\n\n".join(parts)
    lines = [
        r"% Needs \usepackage{booktabs}",
        r"\begingroup\setlength{\parindent}{0pt}\sloppy\par\smallskip",
    ]
    if ANY_LETTER + "{" in body:
        lines.append(ANY_LETTER_DEFINITION)
    return "\n".join([*lines, body, r"\endgroup", ""])


def _prose(content: str) -> str:
    """Escape text that is to be wrapped."""
    pieces = re.split(f"({_LONG_WORD.pattern})", text.one_line(" ".join(content.splitlines())))
    return "".join(
        r"\allowbreak{}".join(map(escape, _SYLLABLE.findall(piece)))
        if _LONG_WORD.fullmatch(piece)
        else escape(piece)
        for piece in pieces
    )


def _name(content: str, side: str = "left") -> str:
    if text.width(content) <= _LONGEST_LINE:
        return escape(content)
    alignment = r"\raggedright" if side == "left" else r"\centering"
    size = _LONGEST_LINE * _EMS_PER_CHARACTER
    return rf"\parbox[t]{{{size:.0f}em}}{{{alignment} {_prose(content)}\strut}}"


def _as_wide_as_set(column: Column) -> Column:
    """Return a stand-in for `blocks` and `span`, which count the characters of each cell."""
    size = min(column.width, _LONGEST_LINE)
    return Column(column.group[:_LONGEST_LINE], "0" * size, [], column.side)


def _table(grid: Grid, width: int) -> str:
    index_width = sum(_as_wide_as_set(column).width + GAP for column in grid.row_names)
    stand_ins = blocks(list(map(_as_wide_as_set, grid.columns)), width - index_width)
    is_wide = index_width + max(map(span, stand_ins)) > _NORMAL_ROOM
    size = r"\footnotesize" if is_wide else ""
    is_centered = any(column.side == "center" for column in grid.columns)
    settings = rf"{size}\setlength{{\tabcolsep}}{{{_HANGING_ROOM if is_centered else _USUAL_ROOM}}}"
    tabulars: list[str] = []
    start = 0
    for block in stand_ins:
        tabulars += _tabulars(grid, grid.row_names + grid.columns[start : start + len(block)])
        start += len(block)
    lines = []
    if grid.caption:
        lines.append(rf"\textbf{{{_prose(grid.caption)}}}\par\nopagebreak\smallskip")
    lines += ["{" + settings, "\\par\\medskip\n".join(tabulars) + r"\par}"]
    if grid.remarks:
        # With nothing to hold on to, it would forbid a break before whatever comes next.
        lines.append(r"\nopagebreak\smallskip")
    lines += [rf"{{\footnotesize {_prose(remark)}\par}}" for remark in grid.remarks]
    return "\n".join([*lines, r"\bigskip"])


def _tabulars(grid: Grid, columns: list[Column]) -> Iterator[str]:
    """Yield a tabular for each pageful of rows, since one cannot break across pages."""
    if not columns:
        return
    rows = [" & ".join(row) + r" \\" for row in zip(*map(_cells, columns), strict=True)]
    head = _head(columns)
    for part in _pagefuls(grid, columns):
        lines = list(head)
        for position in part:
            if position in grid.rules and position != part.start:
                lines.append(r"\midrule")
            lines.append(rows[position])
        yield "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _pagefuls(grid: Grid, columns: list[Column]) -> Iterator[range]:
    start = 0
    n_lines = 0
    for position, row in enumerate(zip(*(column.cells for column in columns), strict=True)):
        # A row without a name holds the errors of the row above it.
        is_continuation = bool(grid.row_names) and not row[0]
        if n_lines >= _MOST_ROWS and not is_continuation:
            yield range(start, position)
            start = position
            n_lines = 0
        n_lines += 1 + max(map(text.width, row)) // (_LONGEST_LINE + 1)
    yield range(start, len(columns[0].cells))


def _head(columns: list[Column]) -> list[str]:
    sides = "".join(column.side[0] for column in columns)
    lines = [rf"\begin{{tabular}}{{@{{}}{sides}}}", r"\toprule"]
    if any(column.group for column in columns):
        labels = []
        rules = []
        first = 1
        for group in groups(columns):
            if label := _name(group[0].group, "center"):
                labels.append(rf"\multicolumn{{{len(group)}}}{{c}}{{{label}}}")
                rules.append(rf"\cmidrule(lr){{{first}-{first + len(group) - 1}}}")
            else:
                labels += [""] * len(group)
            first += len(group)
        lines += [" & ".join(labels) + r" \\", " ".join(rules)]
    headers = [_name(column.header, column.side) for column in columns]
    return [*lines, " & ".join(headers) + r" \\", r"\midrule"]


def _cells(column: Column) -> list[str]:
    if column.side == "left":
        return [_name(cell) for cell in column.cells]
    cells = [cell.strip() for cell in column.cells]
    numbers = [_NUMBER.fullmatch(cell) for cell in cells]
    set_number = _flush_right if column.side == "right" else _centered
    written = set_number([number for number in numbers if number])
    return [
        next(written) if number else _unaligned(cell)
        for cell, number in zip(cells, numbers, strict=True)
    ]


def _parts(number: re.Match[str]) -> tuple[str, str, str]:
    """Return what stands before the digits, the digits, and what follows them."""
    before = number["open"] + (f"${number['sign']}$" if number["sign"] else "")
    after = number["close"] + _stars(number["stars"] or "")
    return before, number["whole"] + number["decimals"], after


def _flush_right(numbers: list[re.Match[str]]) -> Iterator[str]:
    """Line up the points. In most fonts all digits are equally wide, and nothing else is."""
    longest = max((len(number["decimals"]) for number in numbers), default=0)
    for number in numbers:
        before, digits, after = _parts(number)
        unused = ("." + "0" * longest)[len(number["decimals"]) : longest]
        yield before + digits + _command("rlap", after) + _command("phantom", unused)


def _centered(numbers: list[re.Match[str]]) -> Iterator[str]:
    """Line up the points, by padding only the numbers that differ from the usual form."""
    leads = [len(number["whole"]) - len(number["decimals"]) for number in numbers]
    with_point = [lead for lead, number in zip(leads, numbers, strict=True) if number["decimals"]]
    usual = statistics.mode(with_point or [0])
    for number, lead in zip(numbers, leads, strict=True):
        before, digits, after = _parts(number)
        if not number["decimals"]:
            yield before + digits + after
            continue
        start = _command("phantom", "0" * max(usual - lead, 0))
        end = _command("phantom", "0" * max(lead - usual, 0))
        if number["open"] and number["close"]:
            yield start + before + digits + after + end
        else:
            yield start + _command("llap", before) + digits + _command("rlap", after) + end


def _command(name: str, argument: str) -> str:
    return f"\\{name}{{{argument}}}" if argument else ""


def _stars(marks: str) -> str:
    marks = marks.replace(".", r"\cdot")
    return f"$^{{{marks}}}$" if marks else ""


def _unaligned(cell: str) -> str:
    """Set a dot, an interval, a power of ten, or a word that stands among numbers."""
    if cell == ".":
        return r"$\cdot$"
    if text.width(cell) > _LONGEST_LINE:
        return _name(cell, "center")
    pieces = _SIGN_OR_POWER.split(re.sub(r" (?=\*+$)", "", cell))
    return "".join(
        _mathematics(piece) if position % 2 else escape(piece)
        for position, piece in enumerate(pieces)
    )


def _mathematics(piece: str) -> str:
    if piece.endswith(("*", ".")):
        return _command("rlap", _stars(piece.strip()))
    mantissa, _, exponent = piece.replace("Inf", r"\infty").partition("e")
    return rf"${mantissa}{{\times}}10^{{{int(exponent)}}}$" if exponent else f"${mantissa}$"
