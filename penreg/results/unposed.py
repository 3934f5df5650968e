"""The inputs of a problem, which stand for it until something asks for more."""

from functools import cached_property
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

    @cached_property
    def posed(self) -> Problem:
        if self.products is None:
            self.training.require_unchanged()
        return pose(self.matrix, self.outcome, self.family, self.settings, self.products)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "posed":
            raise AttributeError(name)
        return getattr(self.posed, name)
