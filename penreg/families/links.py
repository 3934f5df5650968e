"""For links of a binary response: the logs of the event's chance, the other's and the density.

statsmodels works with the chances themselves, which round to 0 and 1. A confident miss would then
stop pulling on the fit.
"""

import numpy as np

from penreg.arrays import Floats

Tails = tuple[Floats, Floats, Floats]


def _logit(eta: Floats) -> Tails:
    event, other = -np.logaddexp(0, -eta), -np.logaddexp(0, eta)
    return event, other, event + other


def _probit(eta: Floats) -> Tails:
    from scipy.special import log_ndtr, ndtr

    tail = ndtr(-np.abs(eta))
    lesser, greater = np.log(np.maximum(tail, 1e-300)), np.log1p(-tail)
    if (is_far := tail < 1e-300).any():
        lesser[is_far] = log_ndtr(-np.abs(eta[is_far]))
    event, other = np.where(eta > 0, greater, lesser), np.where(eta > 0, lesser, greater)
    return event, other, (eta * eta + np.log(2 * np.pi)) / -2


def _cloglog(eta: Floats) -> Tails:
    capped = np.minimum(eta, 300)
    hazard = np.exp(np.maximum(capped, -300))
    return np.where(eta < -300, eta, np.log(-np.expm1(-hazard))), -hazard, capped - hazard


def _loglog(eta: Floats) -> Tails:
    other, event, density = _cloglog(-eta)
    return event, other, density


LOG_TAILS = {"logit": _logit, "probit": _probit, "cloglog": _cloglog, "loglog": _loglog}
