"""One column's step from a fit: the minimum of the loss along a line of linear predictors.

Newton's step finds it if the curvature holds along the way. For a rare column it does not: five
rows with two events, where one in a hundred is usual, get an odds ratio of 1e14. There the line
is searched. Firth's (1993) penalty keeps the minimum finite where the rows separate. It may only
shrink an estimate: otherwise it would find a raised risk in a few rows without any event.
"""

from collections.abc import Callable

import numpy as np

from penreg.arrays import Floats
from penreg.inference.corners import steadied
from penreg.inference.expansion import Expansion

# Newton's step stands if it changes the log of the line's information by less than this, and ends
# within so many standard errors of the minimum.
_MOST_DRIFT = 0.1
_MOST_SHORTFALL = 0.1
# No row's linear predictor is moved further on a link. It is a ratio of 1e13.
_FARTHEST_MOVE = 30.0
# A predictor in the response's units is searched for so many of Newton's steps.
_MOST_NEWTON_STEPS = 64
_SCANNED_SHARES = np.array([0, 1 / 64, 1 / 16, 1 / 4, 1 / 2, 1])
_SEARCH_TOLERANCE = 1e-3
# Of the log likelihood. Less is under one standard error.
_LEAST_TESTED_GAIN = 0.5


class Line:
    """`score` is minus the loss's slope along the line, without the pull of the penalty.

    `scale` is the fit's variance of a slope per unit of information.
    """

    def __init__(self, start: Expansion, values: Floats, score: float, scale: float) -> None:
        if start.family.has_corner:
            axis = values / np.sqrt(start.outcome.weights @ values**2)
            start = steadied(start, [axis[None]])
        self._start = start
        self._values = values
        self._score = score
        self._scale = scale
        self.information = start.along(values)
        # The selected columns' slopes are held off 0 by their penalty, which is not this column's.
        self._tilt = score + values @ start.slopes

    def step(self, position: float) -> tuple[float, Expansion, float]:
        """Return how many times the line to add, the fit after that, and the information there.

        `position` is the column's coefficient, in lengths of the line.
        """
        length = self._score / self.information
        if self._start.family.is_quadratic:
            return length, self._start, self.information
        farthest = _MOST_NEWTON_STEPS * length
        if self._start.is_on_link:
            farthest = np.sign(length) * _FARTHEST_MOVE / np.abs(self._values).max()
        if abs(length) <= abs(farthest):
            end, information = self._at(length)
            shortfall = abs(self._values @ end.slopes - self._tilt)
            is_near = shortfall < _MOST_SHORTFALL * np.sqrt(self._scale * self.information)
            if is_near and abs(np.log(information / self.information)) < _MOST_DRIFT:
                return length, end, information
        length = _minimum_between(0.0, farthest, self._loss)
        if not self._start.is_on_link:
            return length, *self._at(length)
        length = _minimum_between(-position, length, self._firths_loss)
        end, information = self._at(length)
        # Two events in ten rows look clearer to Wald's test than to the likelihood ratio.
        gain = self._loss(-position) - self._loss(length)
        if gain > _LEAST_TESTED_GAIN:
            information = min(information, 2 * self._scale * gain / (length + position) ** 2)
        return length, end, information

    def _at(self, length: float) -> tuple[Expansion, float]:
        end = self._start.moved(length * self._values)
        if not self._start.is_on_link:
            return end, self.information
        # Far out, a difference of slopes is all rounding error.
        return end, max(end.along(self._values), np.finfo(float).eps * self.information)

    def _loss(self, length: float) -> float:
        loss = self._start.moved(length * self._values).loss()
        return float(loss - self._tilt * length) / self._scale if np.isfinite(loss) else np.inf

    def _firths_loss(self, length: float) -> float:
        return float(self._loss(length) - np.log(self._at(length)[1]) / 2)


def _minimum_between(begin: float, end: float, function: Callable[[float], float]) -> float:
    """Scan first, since a loss that is flat far out would mislead Brent's method."""
    from scipy.optimize import minimize_scalar

    points = begin + (end - begin) * _SCANNED_SHARES
    with np.errstate(invalid="ignore", over="ignore"):
        values = [function(point) for point in points]
        best = int(np.argmin(values))
        around = points[max(best - 1, 0) : best + 2]
        options = {"xatol": _SEARCH_TOLERANCE * np.ptp(around)}
        found = minimize_scalar(function, bounds=(around.min(), around.max()), options=options)
    # Brent's method only comes near an end.
    return begin if values[0] <= found.fun else float(found.x)
