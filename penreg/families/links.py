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
    from penreg.families.probit import fill_tails

    tails = np.empty((3, *eta.shape))
    fill_tails(np.array(eta, dtype=float, order="C").ravel(), tails.reshape(3, -1))
    return tails[0], tails[1], tails[2]


def _cloglog(eta: Floats) -> Tails:
    capped = np.minimum(eta, 300)
    hazard = np.exp(np.maximum(capped, -300))
    return np.where(eta < -300, eta, np.log(-np.expm1(-hazard))), -hazard, capped - hazard


def _loglog(eta: Floats) -> Tails:
    other, event, density = _cloglog(-eta)
    return event, other, density


LOG_TAILS = {"logit": _logit, "probit": _probit, "cloglog": _cloglog, "loglog": _loglog}
