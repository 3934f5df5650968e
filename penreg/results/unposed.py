"""The inputs of a problem, which stand for it until something asks for more."""

from typing import Any

from penreg.results.training import Training
from penreg.solver import Problem, pose

#: All that a problem is posed from, and the statistics that spare a pass over the rows.
INPUTS = ("matrix", "outcome", "family", "settings", "moments", "products")


class Unposed(Problem):
    """The problem of an unpickled path. Coefficients and predictions need only its `INPUTS`."""

    def __init__(self, training: Training, **inputs: Any) -> None:
        vars(self).update(inputs)
        self.outputs = len(self.outcome.y)
        self.training = training

    def __getattr__(self, name: str) -> Any:
        """Pose the problem, since `name` is not among the inputs."""
        if name.startswith("__"):
            raise AttributeError(name)
        if self.products is None:
            self.training.require_unchanged()
        posed = pose(self.matrix, self.outcome, self.family, self.settings, self.products)
        vars(self).update(vars(posed))
        return getattr(posed, name)
