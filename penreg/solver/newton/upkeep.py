"""Decide which quadratic model a search gets, and when a new one is due.

A model is remade when the iterations that it has wasted would have paid for a new one. So a search
costs at most about twice what the best choice in hindsight would.
"""

import numpy as np

from penreg.penalties import PosedPenalty
from penreg.solver import costs
from penreg.solver.losses.base import Loss
from penreg.solver.losses.rows import RowLoss
from penreg.solver.newton.search import Standing
from penreg.solver.quadratic.descent.model import Descent
from penreg.solver.quadratic.factored import Factored
from penreg.solver.quadratic.iterated import Grouped, MatrixFree
from penreg.solver.quadratic.model import QuadraticModel, hessian_budget

ModelKind = type[QuadraticModel]

# A row that is being shortened holds off a new model for so many iterations without progress.
_WAIT_FOR_SHORTENING = 3
# With no violation above this multiple of its tolerance, the old Hessian will do for one more step.
_NEARLY_SOLVED = 8
# So many models within one batch may be in single precision.
_MOST_ROUGH_REMAKES = 2


def explicit_kind(loss: Loss, penalty: PosedPenalty) -> ModelKind | None:
    """Return the kind of model that uses this loss's Hessian, if that is not too large."""
    if len(loss.variables) > costs.LARGEST_HESSIAN:
        return None
    return Grouped if penalty.has_groups else Factored


def best_kind(loss: Loss, penalty: PosedPenalty, count: int, effort: float) -> ModelKind:
    """Return the kind of model that should solve a batch of `count` lambdas soonest.

    `effort` is what doing without a Hessian has lately cost, in evaluations of the loss.
    """
    evaluation = loss.evaluation_cost(count)
    if Descent.serves(loss, penalty):
        assert isinstance(loss, RowLoss)
        implicit: ModelKind = Descent
        usual = costs.USUAL_SWEEPS * costs.sweep(loss.matrix.matrix, loss.outputs)
        if not loss.family.is_sum_over_rows:
            usual *= costs.SWEEPS_FACTOR_IF_COMPARED
        explicit = hessian_budget(loss, penalty, count) / 2
    else:
        implicit = MatrixFree
        usual = costs.EVALUATIONS_IF_MATRIX_FREE * evaluation
        size = len(loss.variables)
        explicit = costs.explicit_batch(loss.hessian_cost(), size, count, penalty.has_groups)
    if explicit < max(usual, effort * evaluation):
        return explicit_kind(loss, penalty) or implicit
    return implicit


class Upkeep:
    """The account, in rough seconds, of what one search has wasted on its models."""

    def __init__(self, loss: Loss, penalty: PosedPenalty, kind: ModelKind, count: int) -> None:
        self._loss = loss
        self._penalty = penalty
        is_matrix_free = kind in (MatrixFree, Descent)
        #: Even a fresh model needs this many more iterations, so they are no waste.
        self._free_iterations = 1 if loss.is_quadratic or is_matrix_free else costs.USUAL_ITERATIONS
        #: What matrix-free steps may still cost before a Hessian would have been cheaper.
        self._hessian_budget = hessian_budget(loss, penalty, count) if is_matrix_free else np.inf
        if kind is Descent and not loss.is_quadratic and Descent.is_exact_for(loss):
            self._hessian_budget *= costs.HESSIANS_IF_SWEEPS_CRAWL
        self._on_this_model = 0.0
        self._on_last_iteration = 0.0
        self._n_remakes = 0

    def charge(self, model: QuadraticModel, count: int) -> float:
        """Note an iteration on `count` lambdas, and return what it has wasted."""
        self._free_iterations -= 1
        waste = 0.0
        if self._free_iterations <= 0:
            waste = self._loss.evaluation_cost(count) + count * model.step_cost
        self._on_last_iteration = waste
        self._on_this_model += waste
        self._hessian_budget -= waste
        return waste

    def due_kind(self, model: QuadraticModel, standing: Standing, waited: int) -> ModelKind | None:
        """Return the kind of the model to make now, if any. `waited` counts idle iterations."""
        if standing.n_shortened and waited <= _WAIT_FOR_SHORTENING:
            return None
        has_outrun_a_hessian = isinstance(model, MatrixFree | Descent) and self._hessian_budget < 0
        if has_outrun_a_hessian and (explicit := explicit_kind(self._loss, self._penalty)):
            return explicit
        price = max(model.cost, costs.LEAST_ITERATIONS_A_MODEL * self._on_last_iteration)
        is_nearly_solved = standing.furthest <= _NEARLY_SOLVED and waited <= 1
        return type(model) if self._on_this_model > price and not is_nearly_solved else None

    def effort_given_up(self, count: int) -> float:
        """Return what the search would have cost without a Hessian: twice what it has so far."""
        return 2 * self._on_this_model / self._loss.evaluation_cost(count)

    def note_remake(self) -> bool:
        """Open the account of a new model; return whether that may be in single precision."""
        self._n_remakes += 1
        self._on_this_model = 0.0
        self._free_iterations = 1
        return self._n_remakes <= _MOST_ROUGH_REMAKES
