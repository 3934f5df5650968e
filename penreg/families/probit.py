"""The normal distribution's tails on eight lanes, and the probit loss that is made of them."""

import math
from typing import Any

from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from penreg.arrays import Floats
from penreg.families.kernels import compiled_loss
from penreg.simd.compiled import inlined, kernel
from penreg.simd.functions import exp, log, polynomial
from penreg.simd.vectors import LANES, lesser, load, load_some, store, store_some, where

_SHIFT, _FARTHEST = 5.0, 1e150
_LOG_PEAK = -math.log(2 * math.pi) / 2


def _smooth_part(u: Floats) -> Floats:
    """Return (t + shift) * tail(t) / density(t), where u = (t - shift) / (t + shift)."""
    t = _SHIFT * (1 + u) / (1 - u)
    return (t + _SHIFT) * erfcx(t / math.sqrt(2)) * math.sqrt(math.pi / 2)


_SERIES = tuple(
    Chebyshev.interpolate(_smooth_part, 21).convert(kind=Polynomial).coef[::-1].tolist()
)


@inlined
def _tail(eta: Any) -> tuple[Any, Any]:
    """Return the log of the density, and the lesser tail as a multiple of the density."""
    t = lesser(abs(eta), _FARTHEST)
    inverse = 1.0 / (t + _SHIFT)
    return _LOG_PEAK - t * t * 0.5, inverse * polynomial(_SERIES, (t - _SHIFT) * inverse)


@inlined
def _log_of_rest(small: Any) -> Any:
    return where(small < 1e-6, -small * (1.0 + small * (0.5 + small * (1 / 3))), log(1.0 - small))


@kernel
def fill_tails(eta: Floats, out: Floats) -> None:
    """Fill the rows of `out` with the logs of the event's chance, the other's and the density."""
    for i in range(0, len(eta), LANES):
        value, left = load_some(eta, i, 0, len(eta) - i), len(eta) - i
        log_density, ratio = _tail(value)
        low, high = log_density + log(ratio), _log_of_rest(exp(log_density) * ratio)
        store_some(out[0], i, where(value > 0, high, low), left)
        store_some(out[1], i, where(value > 0, low, high), left)
        store_some(out[2], i, log_density, left)


@compiled_loss
def loss(eta: Floats, y: Floats, weights: Floats, shape: Floats, totals: Floats) -> None:
    total = load(totals, 0)
    for i in range(len(weights)):
        value = load(eta, i * LANES)
        log_density, ratio = _tail(value)
        density, surprise = exp(log_density), where(value > 0, 1 - y[0, i], y[0, i])
        low, high = log_density + log(ratio), _log_of_rest(density * ratio)
        total -= weights[i] * (surprise * low + (1.0 - surprise) * high)
        pull = surprise / ratio - (1.0 - surprise) * density / (1.0 - density * ratio)
        store(eta, i * LANES, where(value > 0, weights[i], -weights[i]) * pull)
    store(totals, 0, total)
