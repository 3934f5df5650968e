"""Decide which quadratic model a search gets, and when a new one is due.

A batch gets the model whose work is least, if it takes as many steps or Hessians as the last one
did. A model is remade when the iterations that it has wasted would have paid for a new one. So a
search costs at most about twice what the best choice in hindsight would.
"""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from penreg.penalties import PosedPenalty
from penreg.simd.vectors import LANES
from penreg.solver import costs
from penreg.solver.losses.base import Loss
from penreg.solver.losses.rows import RowLoss
from penreg.solver.newton.search import Standing
from penreg.solver.quadratic.descent.model import Descent
from penreg.solver.quadratic.factored import Factored
from penreg.solver.quadratic.iterated import MatrixFree, OnHessian, copies_in_hessian
from penreg.solver.quadratic.model import QuadraticModel
from penreg.solver.quadratic.splitting import Split

ModelKind = type[QuadraticModel]

# After so many iterations without progress, shortened steps or rounded copies are given up on.
_SHORT_WAIT = 5
# After so many, it may be the lack of a Hessian that holds a search back.
_LONG_WAIT = 15
# With no violation above this multiple of its tolerance, the old Hessian will do for one more step.
_NEARLY_SOLVED = 8
# So many models within one batch may be in single precision.
_MOST_ROUGH_REMAKES = 2


@dataclass
class Experience:
    """What the last batches have taken, which the next is expected to take too."""

    needs_hessian: bool = False
    is_ridge: bool = False
    #: The conjugate steps or sweeps for eight lambdas. None until there have been any.
    steps: float | None = None
    #: The work of splitting, counted in such steps.
    splitting: float | None = None
    hessians: float = 1.0
    #: The steps that each kind has itself taken, on a working set of some size. Later lambdas of
    #: the path will need no fewer.
    own_steps: dict[tuple[ModelKind, int], float] = field(default_factory=dict)

    def best_kind(self, loss: Loss, penalty: PosedPenalty, count: int) -> ModelKind:
        """Return the kind of model that should solve a batch of `count` lambdas soonest."""
        implicit: ModelKind = Descent if Descent.serves(loss, penalty) else MatrixFree
        kinds = self.explicit_kinds(loss, penalty)
        if self.needs_hessian and kinds:
            return kinds[0]
        return min([*kinds, implicit], key=lambda kind: self._cost(kind, loss, penalty, count))

    def explicit_kinds(self, loss: Loss, penalty: PosedPenalty) -> list[ModelKind]:
        """Return the kinds that use this loss's Hessian, the surest first."""
        if len(loss.variables) > costs.LARGEST_HESSIAN:
            return []
        if penalty.has_groups:
            return [OnHessian, Split] if penalty.kind.is_convex else [OnHessian]
        return [Factored, OnHessian] if self.is_ridge else [Factored]

    def _cost(self, kind: ModelKind, loss: Loss, penalty: PosedPenalty, count: int) -> float:
        size = len(loss.variables)
        if kind is Factored:
            is_exact = loss.is_quadratic and not self.is_ridge
            solving = costs.active_set_batch(size, count, is_exact)
            return self.hessians * (costs.factorization(loss.hessian_cost(), size) + solving)
        n_panels = -(-count // LANES)
        step = kind.step_cost_on(loss)
        if kind is Split:
            factor = costs.splitting_factor(size // copies_in_hessian(loss))
            splitting = self.splitting or costs.usual_splitting(step, loss.is_quadratic)
            return self.hessians * (loss.hessian_cost() + factor) + n_panels * splitting * step
        steps = self.steps
        if steps is None:
            has_kinks = kind is MatrixFree and not (penalty.has_groups or self.is_ridge)
            steps = self.hessians * costs.usual_steps(self.is_ridge, has_kinks)
        is_sparse = isinstance(loss, RowLoss) and loss.matrix.matrix.is_sparse
        if kind is MatrixFree and is_sparse and not loss.is_quadratic:
            # These are on the true gradient, so they need not start again with each iteration.
            steps /= costs.ITERATIONS_A_HESSIAN
        steps = max(steps, self.own_steps.get((kind, size), 0))
        stepping = n_panels * steps * step
        return stepping + (self.hessians * loss.hessian_cost() if kind is OnHessian else 0)


def _hessian_budget(loss: Loss, penalty: PosedPenalty, count: int) -> float:
    """Return the rough seconds of steps on `count` lambdas that would have paid for a Hessian."""
    size = len(loss.variables)
    factorization = costs.factorization(loss.hessian_cost(), size)
    # Groups need a factorization for each lambda.
    if penalty.has_groups:
        return 2 * count * factorization
    return 2 * (factorization + costs.active_set_batch(size, count, loss.is_quadratic))


class Upkeep:
    """The account, in rough seconds, of what one search has wasted on its models."""

    def __init__(
        self, loss: Loss, penalty: PosedPenalty, experience: Experience, kind: ModelKind, count: int
    ) -> None:
        self._loss = loss
        self._experience = experience
        self._n_panels = -(-count // LANES)
        self._fallbacks = experience.explicit_kinds(loss, penalty)
        is_matrix_free = kind in (MatrixFree, Descent)
        #: Even a fresh model needs this many more iterations, so they are no waste.
        self._free_iterations = 1 if loss.is_quadratic or is_matrix_free else costs.USUAL_ITERATIONS
        #: What matrix-free steps may cost, for each Hessian that would be needed in their place.
        self._budget = _hessian_budget(loss, penalty, count) if is_matrix_free else np.inf
        self._hessians = experience.hessians
        self._n_iterations = 0
        self._is_shortening = False
        self._on_this_model = 0.0
        self._on_last_iteration = 0.0
        #: Of the kind that the search has now.
        self._n_models = 1
        self._n_rough_left = _MOST_ROUGH_REMAKES
        self._steps: dict[ModelKind, float] = defaultdict(float)

    def note_step(self, model: QuadraticModel) -> None:
        self._steps[type(model)] += model.n_steps / self._n_panels
        self._n_iterations += 1
        if model.follows_curvature:
            # Its iterations then show how much the curvature turns, and so would outdate Hessians.
            self._hessians = max(self._hessians, self._n_iterations / costs.ITERATIONS_A_HESSIAN)

    def charge(self, model: QuadraticModel, count: int) -> float:
        """Note an iteration on `count` lambdas, and return what it has wasted."""
        self._free_iterations -= 1
        waste = 0.0
        if self._free_iterations <= 0:
            waste = self._loss.evaluation_cost(count) + count * model.step_cost
        self._on_last_iteration = waste
        self._on_this_model += waste
        return waste

    def due_kind(self, model: QuadraticModel, standing: Standing, waited: int) -> ModelKind | None:
        """Return the kind of the model to make now, if any. `waited` counts idle iterations."""
        has_cut_back = self._is_shortening and not standing.n_shortened
        self._is_shortening = standing.n_shortened > 0
        if self._is_shortening and waited < _SHORT_WAIT:
            return None
        # A search that stands still may need a Hessian, however soon that is stale.
        is_moving = model.follows_curvature and waited <= _LONG_WAIT
        hessians = 1 + self._hessians if is_moving else 1
        if self._on_this_model > hessians * self._budget and self._fallbacks:
            self._budget = np.inf
            # About as many steps again would have followed.
            self._steps[type(model)] *= 2
            self._n_models = 0
            return self._fallbacks[0]
        if model.is_rounded and waited > _SHORT_WAIT:
            self._n_rough_left = 0
            return type(model)
        # A shortened step has just entered the curvature that the model lacked.
        is_stale = waited % _LONG_WAIT == 0 or has_cut_back
        # However dear a Hessian is, a search must not stall on a stale one.
        if waited >= _SHORT_WAIT and is_stale and model.cost < np.inf:
            return type(model)
        price = max(model.cost, costs.ITERATIONS_A_HESSIAN * self._on_last_iteration)
        is_nearly_solved = standing.furthest <= _NEARLY_SOLVED and waited <= 1
        return type(model) if self._on_this_model > price and not is_nearly_solved else None

    def note_remake(self) -> bool:
        """Open the account of a new model; return whether that may be in single precision."""
        self._n_models += 1
        self._n_rough_left -= 1
        self._on_this_model = 0.0
        self._free_iterations = 1
        return self._n_rough_left >= 0

    def close(self, kind: ModelKind) -> None:
        """Tell the experience what the search has taken, which ended with a model of this kind."""
        experience = self._experience
        experience.splitting = self._steps.pop(Split, experience.splitting)
        experience.steps = sum(self._steps.values()) or experience.steps
        for used, steps in self._steps.items():
            experience.own_steps[used, len(self._loss.variables)] = steps
        if kind in self._fallbacks:
            self._experience.hessians = self._n_models
        else:
            self._experience.hessians = self._hessians
