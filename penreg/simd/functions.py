"""The exponential and the logarithm of eight lanes, to the last digit or two.

The C library's take one number at a time, and would cost more than the products around them.

Source: the argument is reduced by powers of two as in Cody and Waite (1980), and what is left goes
into a Taylor series.
"""

import math
from typing import Any

from penreg.simd.compiled import inlined
from penreg.simd.vectors import exponent, filled, larger, lesser, power_of_two, rounded

# log(2) in two parts, the first short enough that its multiples are exact.
_LOG_2_HIGH = 0.693145751953125
_LOG_2_LOW = 1.4286068203094173e-06
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13, -1, -1))
_ATANH_SERIES = tuple(2 / k for k in range(19, 0, -2))
_LARGEST_EXPONENT = 700.0


@inlined
def polynomial(coefficients: tuple[float, ...], x: Any) -> Any:
    """Take the highest power first; odd and even powers are summed apart, which halves the wait."""
    square = x * x
    odd = filled(coefficients[0])
    even = filled(coefficients[1])
    for k in range(2, len(coefficients), 2):
        odd = odd * square + coefficients[k]
        even = even * square + coefficients[k + 1]
    return odd * x + even


@inlined
def exp(x: Any) -> Any:
    """Return the exponential, kept finite and positive."""
    x = lesser(larger(x, -_LARGEST_EXPONENT), _LARGEST_EXPONENT)
    twos = rounded(x * (1 / math.log(2)))
    rest = (x - twos * _LOG_2_HIGH) - twos * _LOG_2_LOW
    return polynomial(_EXP_SERIES, rest) * power_of_two(twos)


@inlined
def twice_atanh(ratio: Any) -> Any:
    """Return log((1 + ratio) / (1 - ratio)), which must be within log(2) / 2 of 0."""
    return ratio * polynomial(_ATANH_SERIES, ratio * ratio)


@inlined
def log(x: Any) -> Any:
    """Return the logarithm of numbers between 1e-307 and 1e307."""
    twos = exponent(x * math.sqrt(2))
    rest = x * power_of_two(-twos)
    return twos * math.log(2) + twice_atanh((rest - 1.0) / (rest + 1.0))


@inlined
def log1p(x: Any) -> Any:
    """Return log(1 + x) for x of 0 or more, with all its digits even if x is tiny."""
    twos = exponent((x + 1.0) * math.sqrt(2))
    unit = power_of_two(twos)
    return twos * math.log(2) + twice_atanh((x + (1.0 - unit)) / (x + (1.0 + unit)))
