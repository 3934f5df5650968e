"""Names and numbers as short text that lines up."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Sequence

LINE_WIDTH = 100
STAR_LEGEND = "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"
_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
_FIXED_EXPONENTS = range(-4, 7)
_BEFORE_POINT = re.compile(r"[^.]*")


def one_line(name: object) -> str:
    """Return a name with line breaks and other control characters spelled out."""
    text = ", ".join(map(str, name)) if isinstance(name, tuple) else str(name)
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda found: repr(found[0])[1:-1], text)


def shorten(name: object, most: int) -> str:
    """Cut a long name in the middle, since the levels of a factor differ at the end."""
    text = one_line(name)
    if len(text) <= most:
        return text
    head = (most - 3) // 2
    return f"{text[:head]}...{text[len(text) - (most - 3 - head) :]}"


def capitalized(text: str) -> str:
    """Unlike `str.capitalize`, this leaves an abbreviation such as MCP as it is."""
    return text[:1].upper() + text[1:]


def counted(count: int, noun: str) -> str:
    """Return "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(items: Sequence[str], room: int) -> str:
    """Join as many items as fit in `room` characters, at least one, and count the rest."""
    text = ""
    for taken, item in enumerate(items):
        longer = f"{text}, {item}" if taken else item
        if taken and len(longer) > room:
            return f"{text} and {len(items) - taken:,} more"
        text = longer
    return text


def width(text: str) -> int:
    """Return the number of terminal cells that `text` fills."""
    return sum(
        2 if unicodedata.east_asian_width(letter) in "WF" else 1
        for letter in text
        if not unicodedata.combining(letter)
    )


def pad(text: str, size: int, *, left: bool) -> str:
    """Return `text` set to the left or the right of `size` terminal cells."""
    filling = " " * (size - width(text))
    return text + filling if left else filling + text


def wrap(text: str, lead: str = "") -> list[str]:
    """Break prose into lines, the first after `lead` and the others indented to match."""
    lines = [
        line
        for paragraph in text.splitlines()
        for line in textwrap.wrap(
            paragraph, max(LINE_WIDTH - len(lead), 20), break_on_hyphens=False
        )
    ]
    return [(" " * len(lead) if at else lead) + line for at, line in enumerate(lines or [""])]


def number_cells(values: Sequence[float], *, dot_for: float | None = None) -> list[str]:
    """Format a column to about four significant digits. No nonzero value is rounded to zero.

    The value `dot_for` prints as a dot.
    """
    sizes = sorted(abs(v) for v in values if v and v != dot_for and math.isfinite(v))
    decimals, tiny = _shared_decimals(sizes), None
    if decimals is None and len(sizes) > 2 and _exponent(sizes[0]) < -2:
        # One value near zero must not cost the others their shared format.
        decimals = _shared_decimals(sizes[1:])
        tiny = None if decimals is None else sizes[0]

    def cell(value: float) -> str:
        if not math.isfinite(value):
            return not_finite(value)
        if value == dot_for:
            return "."
        if value == 0:
            return f"{0:.{decimals or 0}f}"
        if abs(value) == tiny:
            return f"{value:.2e}"
        if decimals is not None:
            return f"{value:.{decimals}f}"
        exponent = _exponent(value)
        if exponent in _FIXED_EXPONENTS:
            return f"{value:.{max(3 - exponent, 0)}f}"
        return f"{value:.3e}"

    return _align_points([cell(value) for value in values])


def cells_on_scales(values: Sequence[float], scales: Sequence[float]) -> list[str]:
    """Round each value where its scale has four significant digits."""

    def cell(value: float, scale: float) -> str:
        if not math.isfinite(value):
            return not_finite(value)
        exponent = _exponent(scale)
        if exponent not in _FIXED_EXPONENTS:
            return f"{value:.3e}"
        return f"{value:z.{max(3 - exponent, 0)}f}"

    return _align_points(list(map(cell, values, scales)))


def percent_cells(shares: Sequence[float]) -> list[str]:
    """Format shares of 1 as percentages."""
    # Adding zero turns the -0.0 of rounding noise into 0.0.
    return [
        f"{round(share, 4) + 0.0:.2%}" if math.isfinite(share) else not_finite(share)
        for share in shares
    ]


def magnitude_cells(values: Sequence[float]) -> list[str]:
    """Format numbers of which only the order of magnitude matters."""
    return [
        not_finite(value) if not math.isfinite(value) else f"{value:.1e}" if value else "0"
        for value in values
    ]


def p_value_cells(values: Sequence[float]) -> list[str]:
    """Format p-values as R does, each followed by room for three stars."""

    def cell(p: float) -> str:
        if math.isnan(p):
            return "NA"
        return "<2e-16" if p < 2e-16 else f"{p:.1e}" if p < 1e-4 else f"{p:.5f}"

    stars = [next((mark for limit, mark in _STARS if p < limit), "") for p in values]
    return [f"{cell(p)} {mark:<3}" for p, mark in zip(values, stars, strict=True)]


def not_finite(value: float) -> str:
    return "NA" if math.isnan(value) else "Inf" if value > 0 else "-Inf"


def _exponent(value: float) -> int:
    return int(f"{value:.3e}".partition("e")[2])


def _shared_decimals(values: Sequence[float]) -> int | None:
    """Return one number of decimals that suits every value, or None if their sizes differ a lot."""
    if all(value == round(value) and abs(value) < 1e7 for value in values):
        return 0
    exponents = [_exponent(value) for value in values]
    low, high = min(exponents), max(exponents)
    if high - low > 4 or low not in _FIXED_EXPONENTS or high not in _FIXED_EXPONENTS:
        return None
    return max(3 - high, 2 - low, 0)


def _align_points(cells: Sequence[str]) -> list[str]:
    """Pad on the right, so that the decimal points line up once the cells are set flush right."""
    tails = [len(_BEFORE_POINT.sub("", cell, count=1)) for cell in cells]
    longest = max(tails, default=0)
    return [cell + " " * (longest - tail) for cell, tail in zip(cells, tails, strict=True)]
