"""The normal distribution's tails on eight lanes, and the probit loss that is made of them.

Source: a Chebyshev series for the scaled Mills ratio, as in Shepherd and Laframboise (1981).
"""

import math
from typing import Any

from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from penreg.arrays import Floats
from penreg.families.kernels import compiled_loss
from penreg.simd.compiled import inlined, kernel
from penreg.simd.functions import exp, log, polynomial
from penreg.simd.panels import get, put
from penreg.simd.vectors import LANES, lesser, load_some, store_some, where

_SHIFT = 5.0
_DEGREE = 21
_FARTHEST = 1e150
# Below this, log(1 - x) comes from its series.
_SMALL = 1e-6
_LOG_PEAK = -math.log(2 * math.pi) / 2


def _smooth_part(u: Floats) -> Floats:
    """Return (t + shift) * tail(t) / density(t), where u = (t - shift) / (t + shift)."""
    t = _SHIFT * (1 + u) / (1 - u)
    return (t + _SHIFT) * erfcx(t / math.sqrt(2)) * math.sqrt(math.pi / 2)


_SERIES = tuple(
    Chebyshev.interpolate(_smooth_part, _DEGREE).convert(kind=Polynomial).coef[::-1].tolist()
)


@inlined
def _tail(eta: Any) -> tuple[Any, Any]:
    """Return the log of the density, and the lesser tail as a multiple of the density."""
    t = lesser(abs(eta), _FARTHEST)
    inverse = 1.0 / (t + _SHIFT)
    return _LOG_PEAK - t * t * 0.5, inverse * polynomial(_SERIES, (t - _SHIFT) * inverse)


@inlined
def _log_of_rest(small: Any) -> Any:
    series = -small * (1.0 + small * (0.5 + small * (1 / 3)))
    return where(small < _SMALL, series, log(1.0 - small))


@kernel
def fill_tails(eta: Floats, out: Floats) -> None:
    """Fill the rows of `out` with the logs of the event's chance, the other's and the density."""
    for i in range(0, len(eta), LANES):
        left = len(eta) - i
        value = load_some(eta, i, 0, left)
        log_density, ratio = _tail(value)
        low = log_density + log(ratio)
        high = _log_of_rest(exp(log_density) * ratio)
        store_some(out[0], i, where(value > 0, high, low), left)
        store_some(out[1], i, where(value > 0, low, high), left)
        store_some(out[2], i, log_density, left)


@compiled_loss
def loss(eta: Floats, y: Floats, weights: Floats, shape: Floats, totals: Floats) -> None:
    total = get(totals, 0)
    for i in range(len(weights)):
        value = get(eta, i)
        log_density, ratio = _tail(value)
        density = exp(log_density)
        # The share of the row's response that is in the less likely class.
        unlikely = where(value > 0, 1 - y[0, i], y[0, i])
        low = log_density + log(ratio)
        high = _log_of_rest(density * ratio)
        total -= weights[i] * (unlikely * low + (1.0 - unlikely) * high)
        slope_in_size = unlikely / ratio - (1.0 - unlikely) * density / (1.0 - density * ratio)
        put(eta, i, where(value > 0, weights[i], -weights[i]) * slope_in_size)
    put(totals, 0, total)
