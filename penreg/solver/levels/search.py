"""Find the levels' effects for a few predictors at once, by a damped Newton method.

The predictors share one `LevelSystem`, and each has its own curvatures for the largest factor. Near
the optimum the last steps make up the difference, as in L-BFGS (Nocedal 1980).

Invariant: a predictor counts as solved only by its exact gradient.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Mask
from penreg.parallel import check_cancelled
from penreg.solver.levels.objective import LevelObjective
from penreg.solver.levels.system import LevelSystem, column_dots

_MOST_STEPS = 200
_MOST_HALVINGS = 30
# Halving the steps of some levels alone must leave this share of the slope.
_LEAST_SLOPE_KEPT = 0.25
_REMEMBERED_STEPS = 4
# Where rows compete, only past steps show the flat directions, as of levels that follow time.
_REMEMBERED_IF_ROWS_COMPETE = 12
_PRECISION_OF_A_STEP = 1e-3
_ROUNDING = 1e-12
# These two are shares of the predictor's scale. After a shorter step, the curvatures stand.
_SHORT_STEP = 0.02
_DIFFERENCE = 1e-6
# A loss may not be convex, so a level keeps this share of its curvature in the shared system.
_LEAST_CURVATURE = 0.02
_LEAST_ROW_SHARE = 1e-30


class _Step(NamedTuple):
    step: Floats
    change: Floats
    #: Of the product of the two; 0 for a predictor that has not moved.
    reciprocal: Floats


class LevelSearch:
    """After `run`, `effects` has the solutions, and `system` may serve another search."""

    def __init__(
        self, objective: LevelObjective, eta: Floats, starts: Floats, system: LevelSystem | None
    ) -> None:
        self._objective = objective
        self._eta = eta
        self.effects = objective.centred(starts)
        self._values, self._gradients = objective.evaluate(eta, self.effects)
        self._is_finite = np.isfinite(self._values + self._gradients.sum(axis=0))
        self._gradients[:, ~self._is_finite] = 0
        do_compete = not objective.family.is_sum_over_rows
        memory = _REMEMBERED_IF_ROWS_COMPETE if do_compete else _REMEMBERED_STEPS
        self._steps: deque[_Step] = deque(maxlen=memory)
        #: Under a loss with a corner, how far each effect may step. It closes in on the corner.
        self._reach = np.full(starts.shape, np.inf) if objective.family.has_corner else None
        self.system = system

    def run(self) -> Mask:
        """Return which predictors are solved."""
        objective = self._objective
        is_open = self._is_finite.copy()
        if not is_open.any():
            return is_open
        goal = objective.precision**2 * objective.loss_scale
        system = self.system or self._new_system(int(is_open.argmax()))
        diagonals = self._diagonals(system)
        for count in range(1, _MOST_STEPS):
            check_cancelled()
            steps = self._directions(system, diagonals)
            gains = -column_dots(steps, self._gradients)
            # One step is always taken, so that a search that goes on gets ever closer.
            is_open = self._is_finite & ~(np.abs(gains) <= (goal if count > 1 else 0))
            if not is_open.any():
                break
            steps[:, ~is_open] = 0
            is_long = self._move(steps, gains, is_open)
            is_due = count % objective.steps_worth_a_system == 0
            if is_due:
                system = self._new_system(int(np.where(is_open, gains, -np.inf).argmax()))
            if is_long or is_due or objective.family.has_corner:
                diagonals = self._diagonals(system)
        return self._is_finite & ~is_open

    def _least_curvatures(self, levels: slice) -> Floats:
        """Return those that keep a step in bounds where the loss is nearly straight."""
        longest = self._objective.link_scale + np.abs(self.effects[levels])
        if self._reach is not None:
            longest = np.minimum(longest, self._reach[levels])
        return np.abs(self._gradients[levels]) / longest

    def _curvatures(self, lane: int) -> Floats:
        one = slice(lane, lane + 1)
        eta = self._objective.with_effects(self._eta[one], self.effects[:, one])
        # An effect on its way to infinity needs its true curvature, however small.
        return self._objective.curvature(eta[0], least_share=_LEAST_ROW_SHARE)[0]

    def _new_system(self, lane: int) -> LevelSystem:
        curvatures = self._curvatures(lane)
        totals = self._objective.indicators.totals(curvatures)
        damping = np.maximum(self._least_curvatures(slice(None))[:, lane] - totals, 0)
        self.system = self._objective.system(curvatures, damping)
        return self.system

    def _diagonals(self, system: LevelSystem) -> Floats:
        """Return each predictor's curvature in each level of the largest factor."""
        objective = self._objective
        largest = slice(objective.indicators.n_in_largest)
        if objective.family.is_sum_over_rows:
            # Its levels share no row, so one difference serves them all.
            difference = _DIFFERENCE * objective.link_scale
            moved = self.effects.copy()
            moved[largest] += difference
            changes = objective.evaluate(self._eta, moved)[1] - self._gradients
            diagonals = changes[largest] / difference
        else:
            curvatures = np.array([self._curvatures(lane) for lane in range(len(self._eta))])
            diagonals = objective.indicators.sums(curvatures)[largest]
            diagonals += objective.ridge[largest, None]
        np.fmax(diagonals, self._least_curvatures(largest), out=diagonals)
        return np.fmax(diagonals, _LEAST_CURVATURE * system.diagonal[largest, None], out=diagonals)

    def _directions(self, system: LevelSystem, diagonals: Floats) -> Floats:
        sides = -self._gradients
        amounts = []
        for step, change, reciprocal in reversed(self._steps):
            amounts.append(reciprocal * column_dots(step, sides))
            sides -= amounts[-1] * change
        directions = system.solve(sides, diagonals, _PRECISION_OF_A_STEP)
        for (step, change, reciprocal), amount in zip(self._steps, amounts[::-1], strict=True):
            directions += (amount - reciprocal * column_dots(change, directions)) * step
        return self._objective.centred(directions)

    def _halved(self, steps: Floats, gradients: Floats) -> Floats:
        """Return shorter steps, given the gradients at the ends of these.

        Each level meets the corners of its own rows, so the others need not wait for it.
        """
        if not self._objective.family.has_corner:
            return steps / 2
        has_overshot = steps * gradients > 0
        by_level = np.where(has_overshot, steps / 2, steps)
        slopes = column_dots(by_level, self._gradients)
        is_downhill = slopes < _LEAST_SLOPE_KEPT * column_dots(steps, self._gradients)
        return np.where(has_overshot.any(axis=0) & is_downhill, by_level, steps / 2)

    def _note_reach(self, steps: Floats, gradients: Floats) -> None:
        if self._reach is None:
            return
        lengths = np.abs(steps)
        has_turned = (gradients * self._gradients < 0) & (lengths > 0)
        self._reach = np.where(has_turned, lengths / 2, np.maximum(self._reach, 2 * lengths))

    def _move(self, steps: Floats, gains: Floats, is_open: Mask) -> bool:
        """Take these steps, halved until they go downhill; return whether any was long."""
        objective = self._objective
        noise = _ROUNDING * (np.abs(self._values) + objective.loss_scale)
        gains = np.abs(gains)
        is_negligible = gains <= objective.precision**2 * objective.loss_scale
        for _ in range(_MOST_HALVINGS):
            trials = self.effects + steps
            values, gradients = objective.evaluate(self._eta, trials)
            rises = values - self._values
            # A change that drowns in rounding shows in the slopes at the two ends.
            is_level = (rises <= noise) & (is_negligible | (column_dots(steps, gradients) < gains))
            is_refused = is_open & ~((rises < -noise) | is_level)
            if not is_refused.any():
                break
            steps[:, is_refused] = self._halved(steps, gradients)[:, is_refused]
            gains = np.abs(column_dots(steps, self._gradients))
        self._note_reach(steps, gradients)
        self._is_finite &= ~is_refused
        gradients[:, ~self._is_finite] = 0
        is_long = max(steps.max(), -steps.min()) > _SHORT_STEP * objective.link_scale
        # Where rows compete, only past steps tell how flat the loss is, far out.
        if is_long and objective.family.is_sum_over_rows:
            self._steps.clear()
        else:
            changes = gradients - self._gradients
            products = column_dots(steps, changes)
            is_curved = (products > 0) & ~is_negligible
            self._steps.append(_Step(steps, changes, np.where(is_curved, 1 / products, 0)))
        self.effects = trials
        self._values = values
        self._gradients = gradients
        return is_long
