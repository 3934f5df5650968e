"""Quadratic models of the loss. Each proposes the next trial points of the Newton loop."""

from abc import ABC, abstractmethod

import numpy as np

from penreg.arrays import Floats
from penreg.penalty import Penalty
from penreg.solver.active_set import empty_factor, minimize_quadratics
from penreg.solver.losses import CALL, FLOP, Loss
from penreg.solver.steps import Task

#: The most variables whose Hessian is ever formed.
LARGEST_HESSIAN = 6000
# Added to the Hessian's diagonal, as a share of it: just above its rounding error.
_DAMPING, _ROUGH_DAMPING = 1e-12, 1e-5
_LARGEST_REFACTORED_PER_LAMBDA = 100


class Model(ABC):
    #: Rough seconds to make it anew, and to propose one trial.
    cost: float
    step_cost = 0.0
    #: Whether its steps gain from a start that already follows the path.
    needs_a_guess = True

    @classmethod
    def depth(cls, loss: Loss) -> int:
        """Return how many past steps are worth combining, which is fewer the truer the model."""
        return 2 if loss.is_quadratic else 4

    @abstractmethod
    def __init__(self, loss: Loss, penalty: Penalty, point: Floats, rough: bool) -> None:
        """Model the loss around `point`. `rough` allows single precision."""

    @abstractmethod
    def propose(self, task: Task, count: int, known: int) -> None:
        """Overwrite the task's first `count` trials.

        Rows after the first `known` are only copies of the one before, as yet.
        """


def factor_cost(loss: Loss) -> float:
    return loss.hessian_cost() + CALL + 0.4 * FLOP * len(loss.variables) ** 3


def positive(diagonal: Floats) -> Floats:
    return np.maximum(diagonal, max(1e-6 * diagonal.max(), 1e-300))


class Factored(Model):
    """A Hessian, whose penalized quadratic the active-set method solves exactly."""

    needs_a_guess = False

    def __init__(self, loss: Loss, penalty: Penalty, point: Floats, rough: bool) -> None:
        rough = rough and not loss.is_quadratic
        hessian = loss.hessian(point, rough)
        damping = (_ROUGH_DAMPING if rough else _DAMPING) * positive(hessian.diagonal())
        self._factor, self._penalty = empty_factor(hessian, damping), penalty
        self._is_exact = loss.is_quadratic and len(point) <= _LARGEST_REFACTORED_PER_LAMBDA
        self._ridge, self._backwards = -1.0, True
        self.cost = factor_cost(loss)
        self.step_cost = FLOP * len(point) * (3000 + 20 * np.count_nonzero(point))

    def propose(self, task: Task, count: int, known: int) -> None:
        most = task.strengths.item(1, 0)
        # With under half of the true ridge in the factor, a step could overshoot.
        if not self._is_exact and self._ridge < 0.6 * most:
            self._ridge = max(0.6 * most, most**0.5 * task.strengths.item(1, count - 1) ** 0.5)
        # Every other sweep runs back, from where the last one left the factor.
        self._backwards = known == count and not self._backwards
        minimize_quadratics(
            self._factor, self._penalty, task.strengths, self._ridge, task.centres[:known],
            task.gradients, self._backwards, task.trials[:count],
        )  # fmt: skip
