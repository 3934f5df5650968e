"""What the Newton loop may ask of a quadratic model of the loss."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.penalties import PosedPenalty, Strengths
from penreg.solver.losses.base import Loss

_LEAST_DIAGONAL_SHARE = 1e-6
_TINY = 1e-300
# Steps stop a little inside the tolerance.
_GOAL_SHARE = 0.9
# A model that is not true to the loss leaves about this share of a violation anyway.
_LEFT_BY_AN_INEXACT_MODEL = 0.03
#: A share of its diagonal that is just above the rounding error of a Hessian in single precision.
DAMPING_IF_ROUGH = 1e-5
#: Where a concave penalty is flat and the loss nearly so, a step could go any distance. So steps
#: are damped by this share of the null model's curvature, times the violation over l1 + l2,
#: which falls as the solution nears (Levenberg 1944).
DAMPING_IF_CONCAVE = 0.01


class Task(NamedTuple):
    """What a model needs to propose trials. The first entries are those of the unsolved lambdas."""

    #: Where each of those lambdas is in its batch.
    rows: Indices
    strengths: Strengths
    violations: Floats
    #: A copy of each point, for the model to overwrite with its trial.
    trials: Floats
    #: The points about which to expand the loss, and its exact gradient there.
    centres: Floats
    gradients: Floats
    #: After two rejections the centre is a shorter step, which must be the trial.
    is_shortened: Mask


class QuadraticModel(ABC):
    """It need only be near the loss, or above it: the Newton loop judges by the exact gradient."""

    #: Rough seconds to make it anew, and to propose one trial.
    cost: float
    step_cost = 0.0
    #: The conjugate steps or sweeps that the last proposal took.
    n_steps = 0.0
    #: Whether each lambda has the true curvature of a loss that is not quadratic, at every step.
    follows_curvature = False
    #: Whether its products are with rounded copies.
    is_rounded = False
    #: Whether its steps gain from a start that already follows the path.
    needs_a_guess = True

    @classmethod
    def memory(cls, loss: Loss) -> int:
        """Return how many past steps are worth combining, which is fewer the truer the model."""
        return 2 if loss.is_quadratic else 4

    @classmethod
    def step_cost_on(cls, loss: Loss) -> float:
        """Return the rough seconds of one conjugate step or sweep."""
        raise NotImplementedError

    @abstractmethod
    def __init__(self, loss: Loss, penalty: PosedPenalty, point: Floats, rough: bool) -> None:
        """Model the loss around `point`. `rough` allows single precision."""

    @abstractmethod
    def propose(self, task: Task, count: int, known: int, is_cautious: bool) -> None:
        """Overwrite the task's first `count` trials with the minimizers of the penalized model.

        Those after the first `known` are as yet only copies of the one before. `is_cautious` asks
        for trials towards which the objective falls, even if the penalty is concave.
        """


def goals(task: Task, rows: slice, is_true: bool) -> Floats:
    """Return the violations to which to minimize a model that may be true to the loss."""
    inside_tolerance = _GOAL_SHARE * task.strengths.tolerances[rows]
    if is_true:
        return inside_tolerance
    return np.maximum(inside_tolerance, _LEFT_BY_AN_INEXACT_MODEL * task.violations[rows])


def positive(diagonal: Floats) -> Floats:
    return np.maximum(diagonal, max(_LEAST_DIAGONAL_SHARE * diagonal.max(), _TINY))
