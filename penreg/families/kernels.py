"""The exponential and the logistic loss, written so that they compile to vector instructions.

The C library's `exp` and `log1p` take one number at a time, and would cost more than the matrix
products around them.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from penreg.arrays import Floats, Indices, Mask
from penreg.compiled import exact_subroutine, kernel

# log(2) in two parts, the first short enough that its multiples are exact.
_LOG_2_HIGH = 0.693145751953125
_LOG_2_LOW = 1.4286068203094173e-06
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13, -1, -1))
_ATANH_SERIES = tuple(1 / k for k in range(31, 0, -2))
_LARGEST_EXPONENT = 700.0


@intrinsic
def _float_from_bits(typing_context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(types.float64))

    return types.float64(types.int64), generate


@exact_subroutine
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Take the highest power first; odd and even powers are summed apart, which halves the wait."""
    odd = even = 0.0
    for k in range(0, len(coefficients), 2):
        odd, even = odd * (x * x) + coefficients[k], even * (x * x) + coefficients[k + 1]
    return odd * x + even


@exact_subroutine
def _exp(x: float) -> float:
    x = min(max(x, -_LARGEST_EXPONENT), _LARGEST_EXPONENT)
    twos = np.floor(x * (1 / math.log(2)) + 0.5)
    rest = (x - twos * _LOG_2_HIGH) - twos * _LOG_2_LOW
    return _polynomial(_EXP_SERIES, rest) * _float_from_bits(
        (np.int64(np.int32(twos)) + 1023) << 52
    )  # type: ignore


@kernel
def _exp_in_place(values: Floats) -> None:
    for i in range(len(values)):
        values[i] = _exp(values[i])


def exponentiate(values: Floats) -> Floats:
    """Overwrite a C-ordered array with its exponential, kept finite and positive."""
    _exp_in_place(values.reshape(-1))
    return values


@kernel
def logistic_loss(eta: Floats, y: Floats, weights: Floats, losses: Floats) -> None:
    """Fill `losses` for each row of `eta`, and overwrite `eta` with the gradient."""
    smalls = np.empty(eta.shape[1])
    for row in range(len(eta)):
        values, total = eta[row], 0.0
        for i in range(len(values)):
            smalls[i] = _exp(-abs(values[i]))
        for i in range(len(values)):
            value, small = values[i], smalls[i]
            shared = small / ((1 + small) * (2 + small))
            # log(1 + small) is twice the inverse hyperbolic tangent of this ratio.
            ratio = shared * (1 + small)
            series = _polynomial(_ATANH_SERIES, ratio * ratio)
            # Both are measured from the likelier class, so that small tails keep their digits.
            unlikely = shared * (2 + small)
            surprise = 1 - y[i] if value > 0 else y[i]
            total += weights[i] * (2 * ratio * series + surprise * abs(value))
            values[i] = weights[i] * (surprise - unlikely if value > 0 else unlikely - surprise)
        losses[row] = total


@kernel
def spread(
    values: Floats,
    sources: Indices,
    first_of_run: Mask,
    targets: Indices,
    forward: bool,
    out: Floats,
) -> None:
    """Sum each row of `values` between data rows and event times, through runs of cells.

    Data row i enters the cells `sources[:, i]`, and cell c stands for time `targets[c]`. Forward,
    a time gets every data row that enters its run at or after its cell. Otherwise, the transpose.
    """
    cells = np.empty(len(targets) + 1)
    for row in range(len(values)):
        given, result, running = values[row], out[row], 0.0
        for cell in range(len(cells)):
            cells[cell] = 0.0
        if forward:
            for piece in range(len(sources)):
                for i in range(len(given)):
                    cells[np.uintp(sources[piece, i])] += given[i]
            for cell in range(len(targets) - 1, -1, -1):
                running += cells[cell]
                result[np.uintp(targets[cell])] += running
                if first_of_run[cell]:
                    running = 0.0
        else:
            for cell in range(len(targets)):
                if first_of_run[cell]:
                    running = 0.0
                running += given[np.uintp(targets[cell])]
                cells[cell] = running
            for piece in range(len(sources)):
                for i in range(len(result)):
                    result[i] += cells[np.uintp(sources[piece, i])]
