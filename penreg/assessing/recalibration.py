"""The intercept and the slope that would correct a predictor (Cox 1958).

Each is an unpenalized fit of the model's own family. It has one or two coefficients and starts near
its answer, so a few Newton steps cost far less than posing a problem for the solver.
"""

import numpy as np

from penreg.arrays import Floats
from penreg.assessing.predictions import Predictions
from penreg.families import Family, Outcome

_MOST_STEPS = 200
_MOST_HALVINGS = 60
# The last step promises less than this share of the loss.
_LEAST_GAIN = 1e-12
_ROUNDING = 1e-14
# Under separation the curvature vanishes while the coefficients grow without end.
_LEAST_SHARE_OF_CURVATURE = 1e-7
# A spread below this share of the predictor's size is left by taking out the offset.
_LEAST_SPREAD = 1e-12


def calibration_intercept(predictions: Predictions) -> float:
    """Return what should be added to every predictor; NaN if nothing finite is best."""
    ones = np.ones((1, len(predictions)))
    return float(_corrections(predictions.family, predictions.outcome, predictions.eta, ones)[0])


def varying_part(predictions: Predictions) -> Floats | None:
    """Return the predictor less its offset and each fit's mean, or None if that leaves nothing.

    A fit's mean is high when its held-out responses are low, which would bias a pooled slope.
    """
    outcome = predictions.outcome
    eta = predictions.eta[0]
    own = eta if outcome.offset is None else eta - outcome.offset[0]
    if predictions.fits is None:
        centred = own - own @ outcome.weights
    else:
        fits = predictions.fits
        means = np.bincount(fits, own * outcome.weights) / np.bincount(fits, outcome.weights)
        centred = own - means[fits]
    size = max(eta.max(), -eta.min())
    return centred if np.ptp(centred) > _LEAST_SPREAD * size else None


def calibration_slope(predictions: Predictions, varying: Floats) -> float:
    """Return what the varying part should be multiplied by; NaN if nothing finite is best."""
    family = predictions.family
    outcome = predictions.outcome
    spread = np.sqrt(varying**2 @ outcome.weights)
    columns = np.ones((2 if family.has_intercept else 1, len(varying)))
    np.divide(varying, spread, out=columns[-1])
    return float(1 + _corrections(family, outcome, predictions.eta, columns)[-1] / spread)


def _hessian(family: Family, outcome: Outcome, eta: Floats, columns: Floats) -> Floats:
    terms, averages = family.curvature(eta, outcome, 1)
    weights, _ = next(iter(terms))
    hessian = np.array([columns @ (weights * column) for column in columns])
    if averages is None:
        return hessian
    taken_up = averages.of(columns)
    return hessian - taken_up @ taken_up.T


@np.errstate(all="ignore")
def _corrections(family: Family, outcome: Outcome, eta: Floats, columns: Floats) -> Floats:
    """Minimize the loss of `eta + corrections @ columns`."""

    def evaluate(predictor: Floats) -> tuple[float, Floats]:
        slopes = predictor[None].copy()
        loss = family.evaluate(slopes, outcome)[0]
        return loss, columns @ slopes[0, 0]

    corrections = np.zeros(len(columns))
    loss, gradient = evaluate(eta)
    hessian = _hessian(family, outcome, eta, columns)
    least_curvature = _LEAST_SHARE_OF_CURVATURE * hessian.trace()
    size = abs(loss)
    for _ in range(_MOST_STEPS):
        is_finite = np.isfinite(hessian).all() and np.isfinite(gradient).all()
        if not is_finite or np.linalg.eigvalsh(hessian)[0] <= least_curvature:
            break
        step = -np.linalg.solve(hessian, gradient)
        gain = -float(gradient @ step)
        size = max(size, gain)
        if family.is_quadratic or gain <= _LEAST_GAIN * size:
            return corrections + step
        for _ in range(_MOST_HALVINGS):
            moved = eta + step @ columns
            new_loss, new_gradient = evaluate(moved)
            if new_loss <= loss + _ROUNDING * size:
                break
            step /= 2
        else:
            break
        if family.is_sum_over_rows:
            hessian = _hessian(family, outcome, moved, columns)
        else:
            # Such a family has no intercept, and its curvature is only a bound. Take the secant.
            hessian = ((new_gradient - gradient) / step)[None]
        corrections += step
        eta = moved
        loss = new_loss
        gradient = new_gradient
    return np.full(len(columns), np.nan)
