import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from penreg.report import text

seeded = settings(derandomize=True, database=None, deadline=None)
numbers = st.floats(-1e300, 1e300) | st.floats(-100, 100)


@seeded
@given(st.lists(numbers, min_size=1, max_size=6))
def test_numbers_in_any_units_read_back_to_three_digits_and_align_on_the_point(values):
    cells = text.number_cells(values)
    assert [float(cell) for cell in cells] == pytest.approx(values, rel=5.01e-3, abs=0)
    assert max(map(len, cells)) <= 17
    points = {(cell.rstrip() + ".").rjust(20 - cell.count(" ")).index(".") for cell in cells}
    assert len(points) == 1


def test_only_exact_zeros_print_as_dots():
    cells = text.number_cells([0.0, -0.0, 1e-30, math.nan, -math.inf], dot_for=0)
    assert [cell.strip() for cell in cells] == [".", ".", "1.000e-30", "NA", "-Inf"]


def test_p_values_get_the_stars_of_their_legend():
    cells = text.p_value_cells([0, 3e-7, 0.002, 0.03, 0.05, 0.5, math.nan])
    expected = [
        "<2e-16 ***",
        "3.0e-07 ***",
        "0.00200 **",
        "0.03000 *",
        "0.05000 .",
        "0.50000",
        "NA",
    ]
    assert [cell.strip() for cell in cells] == expected


def test_rounding_noise_is_not_a_negative_percentage():
    assert text.percent_cells([-1e-16, 0.66341]) == ["0.00%", "66.34%"]


def test_a_shortened_name_keeps_its_level():
    short = text.shorten("question" * 20 + "[T.yes]", 30)
    assert len(short) == 30 and short.startswith("question") and short.endswith("[T.yes]")


@pytest.mark.parametrize(
    ("near_zero", "expected"),
    [
        (-0.000123, ["1.250000", "0.031000", "-0.000123"]),
        (1.23e-7, ["1.2500", "0.0310", "1.23e-07"]),
    ],
)
def test_one_value_near_zero_leaves_the_others_their_shared_decimals(near_zero, expected):
    assert [cell.strip() for cell in text.number_cells([1.25, 0.031, near_zero])] == expected
