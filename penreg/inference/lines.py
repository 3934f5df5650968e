"""One column's step from a fit: the minimum of the loss along a line of linear predictors.

Newton's step finds it if the curvature holds along the way. For a rare column it does not: five
rows with two events, where one in a hundred is usual, get an odds ratio of 1e14. There the line
is searched. Firth's (1993) penalty keeps the minimum finite where the rows separate. It may only
shrink an estimate: otherwise it would find a raised risk in a few rows without any event.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from penreg.arrays import Floats
from penreg.families import Family, Outcome
from penreg.inference.standard_errors import Rows

# Newton's step stands if it changes the log of the line's information by less than this.
_MOST_DRIFT = 0.1
# No row's linear predictor is moved further. It is a ratio of 1e13.
_FARTHEST_MOVE = 30.0
_SCANNED_SHARES = np.array([0, 1 / 16, 1 / 4, 1 / 2, 1])
_SEARCH_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Start:
    """A fit of one output. `scale` is its variance of a slope per unit of information."""

    family: Family
    outcome: Outcome
    eta: Floats
    rows: Rows
    scale: float

    def step(self, line: Floats, score: float, position: float) -> tuple[float, Rows]:
        """Return how many times `line` to add to the predictor, and the rows after that.

        `score` is minus the loss's slope along the line, without the pull of the penalty.
        `position` is the column's coefficient, in lengths of the line. Unless it is 0, the
        leverages already count the line.
        """
        squares = line**2
        before = self.rows.information
        length = score / float(squares @ before)
        slopes = self.rows.slopes
        after = before
        if not self.family.is_quadratic:
            if not self._is_nearly_quadratic(line, length):
                length = self._search(line, score, position)
            slopes = self.family.gradient(self.eta + length * line, self.outcome)
            after = self.family.information(self.eta + length * line, self.outcome)

        # What the line itself explains is not noise.
        along = squares @ after
        slopes = slopes - after * line * (line @ slopes) / along
        leverages = self.rows.leverages + after * squares / along
        if position:
            leverages -= before * squares / (squares @ before)
        return length, Rows(slopes, after, leverages)

    def _log_information(self, line: Floats, length: float) -> float:
        information = self.family.information(self.eta + length * line, self.outcome)
        return float(np.log(line**2 @ information))

    def _is_nearly_quadratic(self, line: Floats, length: float) -> bool:
        if np.abs(length * line).max() > _FARTHEST_MOVE:
            return False
        drift = self._log_information(line, length) - np.log(line**2 @ self.rows.information)
        return bool(abs(drift) < _MOST_DRIFT)

    def _search(self, line: Floats, score: float, position: float) -> float:
        # The selected columns' slopes are held off 0 by their penalty, which is not this column's.
        tilt = score + line @ self.rows.slopes

        def loss(length: float) -> float:
            value = self.family.evaluate((self.eta + length * line)[None], self.outcome)[0]
            return (value - tilt * length) / self.scale

        def firths_loss(length: float) -> float:
            return loss(length) - self._log_information(line, length) / 2

        farthest = np.sign(score) * _FARTHEST_MOVE / np.abs(line).max()
        likeliest = _minimum_between(0.0, farthest, loss)
        return _minimum_between(-position, likeliest, firths_loss)


def _minimum_between(begin: float, end: float, function: Callable[[float], float]) -> float:
    """Scan first, since a loss that is flat far out would mislead Brent's method."""
    from scipy.optimize import minimize_scalar

    points = begin + (end - begin) * _SCANNED_SHARES
    best = int(np.argmin([function(point) for point in points]))
    around = points[max(best - 1, 0) : best + 2]
    options = {"xatol": _SEARCH_TOLERANCE * np.ptp(around)}
    return float(minimize_scalar(function, bounds=(around.min(), around.max()), options=options).x)
