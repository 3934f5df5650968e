"""The smoothly clipped absolute deviation (Fan and Li 2001): its slope is flat, then falls."""

from dataclasses import dataclass

from penreg.arrays import Floats
from penreg.penalties.concave import Concave
from penreg.penalties.weights import Routine, remainder_routine


@remainder_routine
def _remainder(
    concavity: float,
    sizes: Floats,
    thresholds: Floats,
    values: Floats,
    slopes: Floats,
    curvatures: Floats,
) -> None:
    rate = 1 / (concavity - 1)
    for i in range(len(sizes)):
        beyond = max(sizes[i] - thresholds[i], 0.0)
        flat_from = (concavity - 1) * thresholds[i]
        curved = min(beyond, flat_from)
        slopes[i] = -rate * curved
        values[i] = slopes[i] * (beyond - curved / 2)
        curvatures[i] = -rate if 0 < beyond < flat_from else 0.0


@dataclass(frozen=True)
class SCAD(Concave):
    """Is the lasso up to lambda, and does not shrink coefficients above `concavity * lambda`."""

    concavity: float = 3.7

    name = "scad"
    least_concavity = 2.0

    @property
    def remainder(self) -> Routine:
        return _remainder
