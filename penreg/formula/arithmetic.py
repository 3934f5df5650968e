"""Arithmetic inside a formula, on columns, on single numbers and on lists such as c(1, 2)."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.errors import PenregError
from penreg.formula.values import as_numbers, logical

Function = Callable[..., Any]

_LONGEST_SEQUENCE = 10_000
# The decimal digits that a float always holds.
_FLOAT_DIGITS = 15


def elementwise(function: Function, arity: int) -> Function:
    """Return `function` on numbers, with a gap in its result wherever an argument has one."""

    def apply(*arguments: Any) -> Any:
        # A further argument to a NumPy function would be an array to overwrite.
        if len(arguments) != arity:
            raise PenregError(f"it takes {arity} argument(s), not {len(arguments)}.")
        numbers = [as_numbers(argument) for argument in arguments]
        gives_list = _gives_list(arguments, numbers)
        if any(number.ndim == 2 for number in numbers):
            numbers = [number[:, None] if number.ndim == 1 else number for number in numbers]
        result = function(*numbers)
        gaps = functools.reduce(np.logical_or, map(np.isnan, numbers))
        if gives_list:
            return np.where(gaps, np.nan, result).tolist()
        if result.dtype == bool and result.ndim == 1:
            return logical(result, gaps)
        return np.where(gaps, np.nan, result)[()]

    return apply


def as_typed(x: Any, constants: Any) -> Any:
    """Return a column with each constant in place of its rounding to single precision.

    Stata and Parquet files often hold 0.1 as 0.10000000149, which is then above 0.1.
    """
    if not isinstance(x, np.ndarray) or x.dtype.kind != "f":
        return x
    for constant in constants if isinstance(constants, list) else [constants]:
        if isinstance(constant, float) and abs(constant) < np.inf and not constant.is_integer():
            rounded = np.float32(constant)
            if float(str(rounded)) == constant:
                x = np.where(x == float(rounded), constant, x)
    return x


def _gives_list(arguments: tuple[Any, ...], numbers: list[Floats]) -> bool:
    if not any(isinstance(argument, list) for argument in arguments):
        return False
    pairs = zip(arguments, numbers, strict=True)
    if not any(number.ndim and not isinstance(argument, list) for argument, number in pairs):
        return True
    refuse_lists(*arguments)
    return False


def refuse_lists(*arguments: Any) -> None:
    """Refuse what R would recycle down the rows, which makes a row's value depend on its place."""
    if any(isinstance(argument, list) and len(argument) != 1 for argument in arguments):
        raise PenregError("a column goes with one value, not a list. For 'one of', use %in%.")


def from_numpy(name: str) -> Function:
    function = getattr(np, name)
    return elementwise(function, function.nin)


def combine(*items: Any) -> list[Any]:
    flat = [each for item in items for each in (item if isinstance(item, list) else [item])]
    if not all(map(np.isscalar, flat)):
        raise PenregError("a list holds single numbers or strings, not columns.")
    return flat


def sequence(
    first: Any = 1.0, to: Any = None, by: Any = None, length_out: Any = None, **named: Any
) -> list[float]:
    """Return R's seq(from, to, by, length.out)."""
    first = named.pop("from", first)
    length_out = named.pop("length", length_out)
    given = [each for each in (to, by, length_out) if each is not None]
    if named or not all(isinstance(each, float) for each in (first, *given)):
        raise PenregError("a sequence takes single numbers, as in 1:5 or seq(0, 1, by=0.25).")
    if len(given) == 3 or (to is None and length_out is None):
        raise PenregError("it takes two of to=, by= and length.out=, as in seq(0, 1, by=0.25).")
    if by is None:
        by = -1.0 if to is not None and to < first else 1.0
    count = np.floor((to - first) / by + 1e-10) + 1 if length_out is None else np.ceil(length_out)
    if not 1 <= count <= _LONGEST_SEQUENCE + 1:
        raise PenregError(f"a sequence has from 1 to {_LONGEST_SEQUENCE:,} numbers.")
    if to is not None and length_out is not None:
        return np.linspace(first, to, int(count)).tolist()
    numbers = first + by * np.arange(count)
    if to is not None:
        # Rounding must not carry the last one past the end.
        numbers = np.clip(numbers, min(first, to), max(first, to))
    return numbers.tolist()


def log(x: Any, base: Any = None) -> Any:
    if base is None:
        return from_numpy("log")(x)
    # A ratio of logarithms puts log(1000, 10) just under 3.
    if isinstance(base, float) and base in (2, 10):
        return from_numpy(f"log{base:g}")(x)
    return log_ratio(x, base)


def log_ratio(x: Any, base: Any) -> Any:
    return elementwise(lambda x, base: np.log(x) / np.log(base), 2)(x, base)


def numpy_round(x: Any, digits: float = 0) -> Any:
    return elementwise(lambda x: np.round(x, int(digits)), 1)(x)


def r_round(x: Any, digits: float = 0) -> Any:
    return elementwise(lambda x, digits: _rounded(x, np.floor(digits + 0.5)), 2)(x, digits)


def signif(x: Any, digits: float = 6) -> Any:
    def rounded(x: Floats, digits: Floats) -> Floats:
        decimals = np.maximum(np.rint(digits), 1) - 1 - np.floor(np.log10(np.abs(x)))
        power = 10.0 ** np.abs(decimals)
        result = np.where(decimals > 0, np.rint(x * power) / power, np.rint(x / power) * power)
        return np.where(np.isfinite(result), result, x)

    return elementwise(rounded, 2)(x, digits)


def _rounded(x: Floats, digits: Floats) -> Floats:
    """Return the nearer neighbour with that many decimals, or at a tie the even one, as R 4 does.

    NumPy rounds 10 x, which makes a tie of 0.15 although that float is below 0.15.
    """
    size = np.abs(x)
    power = 10.0**digits
    steps = np.floor(size * power)
    below = steps / power
    above = np.ceil(size * power) / power
    is_tie = above - size == size - below
    goes_up = np.where(is_tie, steps % 2 == 1, above - size < size - below)
    has_more_digits = size * power < 10.0**_FLOAT_DIGITS
    return np.where(has_more_digits, np.copysign(np.where(goes_up, above, below), x), x)


def clip(x: Any, low: Any, high: Any) -> Any:
    low, high = (None if bound is None else as_numbers(bound) for bound in (low, high))
    return np.clip(as_numbers(x), low, high)


def row_extreme(strict: np.ufunc, skipping_gaps: np.ufunc) -> Function:
    """Return R's pmin or pmax."""

    def extreme(first: Any, *others: Any, na_rm: bool = False) -> Any:
        if not na_rm:
            return functools.reduce(elementwise(strict, 2), others, first)
        refuse_lists(first, *others)
        return functools.reduce(skipping_gaps, map(as_numbers, others), as_numbers(first))

    return extreme


def from_scipy(name: str) -> Function:
    def apply(x: Any) -> Any:
        from scipy import special

        return elementwise(getattr(special, name), 1)(x)

    return apply
