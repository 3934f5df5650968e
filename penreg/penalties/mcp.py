"""The minimax concave penalty (Zhang 2010): its slope falls in a straight line to 0."""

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
    rate = 1 / concavity
    for i in range(len(sizes)):
        flat_from = concavity * thresholds[i]
        curved = min(sizes[i], flat_from)
        slopes[i] = -rate * curved
        values[i] = slopes[i] * (sizes[i] - curved / 2)
        curvatures[i] = -rate if sizes[i] < flat_from else 0.0


@dataclass(frozen=True)
class MCP(Concave):
    """Shrinks less the larger a coefficient is, and above `concavity * lambda` not at all."""

    concavity: float = 3.0

    name = "mcp"
    least_concavity = 1.0

    @property
    def remainder(self) -> Routine:
        return _remainder
