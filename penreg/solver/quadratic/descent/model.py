"""The model for sparse columns. Each lambda has the curvature of its own point, at every step."""

import numpy as np

from penreg.arrays import Floats
from penreg.matrices.sparse import Sparse
from penreg.parallel import check_cancelled
from penreg.penalties import PosedPenalty
from penreg.simd.panels import single_panels, zero_panels
from penreg.simd.vectors import LANES
from penreg.solver import costs
from penreg.solver.losses.base import Loss
from penreg.solver.losses.rows import RowLoss
from penreg.solver.quadratic.descent import sweeps, transfer
from penreg.solver.quadratic.descent.columns import arranged, blocks_of
from penreg.solver.quadratic.descent.state import (
    HUGE,
    ByColumn,
    ByRow,
    Classes,
    Lanes,
    State,
    Variables,
)
from penreg.solver.quadratic.model import QuadraticModel, Task, goals


def _has_constant(loss: RowLoss, penalty: PosedPenalty) -> bool:
    """A family without an intercept ignores a constant, so it may as well have one."""
    has_intercepts = np.array_equal(loss.variables[: loss.outputs], np.arange(loss.outputs))
    return not loss.family.has_intercept or (has_intercepts and penalty.lower[0] < 0)


def _classes(weights: Floats, outputs: int) -> Classes:
    n = len(weights) if outputs > 1 else 0
    chances, eta = single_panels(2, outputs * n)
    return Classes(chances, eta, single_panels(1, n)[0], weights[:n].astype(np.float32))


class Descent(QuadraticModel):
    cost = np.inf

    @classmethod
    def serves(cls, loss: Loss, penalty: PosedPenalty) -> bool:
        if not isinstance(loss, RowLoss) or penalty.has_groups or not penalty.kind.is_convex:
            return False
        scaling = loss.matrix.scaling
        if not isinstance(loss.matrix.matrix, Sparse) or scaling.basis is not None:
            return False
        if loss.outputs > 1 and not loss.family.ignores_common_shift:
            return False
        return _has_constant(loss, penalty) or not scaling.centre.any()

    @classmethod
    def is_exact_for(cls, loss: Loss) -> bool:
        """Where rows are compared with each other, their own weights are only an upper bound."""
        return isinstance(loss, RowLoss) and loss.family.is_sum_over_rows

    @classmethod
    def memory(cls, loss: Loss) -> int:
        return 1 if cls.is_exact_for(loss) else super().memory(loss)

    @classmethod
    def step_cost_on(cls, loss: Loss) -> float:
        assert isinstance(loss, RowLoss)
        return costs.sweep(loss.matrix.matrix, loss.outputs)

    def __init__(self, loss: Loss, penalty: PosedPenalty, point: Floats, rough: bool) -> None:
        assert isinstance(loss, RowLoss) and isinstance(loss.matrix.matrix, Sparse)
        self._loss = loss
        self.follows_curvature = self.is_exact_for(loss) and not loss.is_quadratic
        matrix = loss.matrix.matrix
        n, width = loss.matrix.shape
        size = loss.outputs * width
        has_constant = bool(_has_constant(loss, penalty))
        columns, place_of_column, factor_begins = arranged(
            matrix, loss.matrix.scaling, loss.outcome.weights > 0, loss.outputs, has_constant
        )
        column_of_variable, output_of_variable = loss.coordinates.columns_and_outputs()
        places = output_of_variable * width + place_of_column[column_of_variable]
        self._frame = transfer.Frame(
            places, penalty.weights, *zero_panels(2, size), *np.zeros((3, LANES))
        )

        is_used = penalty.lower < penalty.upper
        is_bounded = (penalty.lower > -np.inf) | (penalty.upper < np.inf)
        variables = Variables(
            is_used=np.zeros(size, dtype=bool),
            units=np.zeros(size, dtype=np.float32),
            has_bounds=bool((is_used & is_bounded).any()),
        )
        variables.is_used[places] = is_used
        variables.units[places] = np.minimum(penalty.units / penalty.units[0], HUGE)
        self._state = State(
            columns,
            blocks_of(columns, factor_begins, may_nest=not variables.has_bounds),
            variables,
            ByColumn(*single_panels(len(ByColumn._fields), size)),
            ByRow(single_panels(1, 2 * n)[0], single_panels(1, loss.outputs * n)[0]),
            _classes(loss.outcome.weights, loss.outputs),
            Lanes(*np.zeros((len(Lanes._fields), LANES), dtype=np.float32)),
            is_tied=np.zeros(width, dtype=bool),
        )
        #: What a row weight of 1 stands for.
        self._weight_unit = 1.0
        if not loss.is_quadratic and loss.outputs == 1:
            self._weight_unit = float(loss.row_weights(point[None]).sum()) or 1.0
        if loss.is_quadratic:
            weights = np.ascontiguousarray(loss.outcome.weights)
            self._take_weights(0, np.broadcast_to(weights, (LANES, 1, n)))
        self._sweep_cost = self.step_cost_on(loss)

    def propose(self, task: Task, count: int, known: int, is_cautious: bool) -> None:
        self.n_steps = 0
        for first in range(0, count, LANES):
            self.n_steps += self._propose(task, slice(first, min(first + LANES, count)))
        self.step_cost = self.n_steps * self._sweep_cost / count

    def _take_weights(self, first: int, weights: Floats) -> None:
        """Give each lane the weights of some rows, from row `first` on."""
        state = self._state
        if self._loss.outputs == 1:
            pairs = state.by_row.pairs[2 * first :]
            transfer.read_weights(weights[:, 0], self._weight_unit, False, pairs)
            return
        for output in range(self._loss.outputs):
            chances = state.classes.chances[output * state.columns.n_rows + first :]
            transfer.read_weights(weights[:, output], 1.0, True, chances)

    def _propose(self, task: Task, rows: slice) -> int:
        """Fill in up to eight trials, and return the sweeps that this has cost."""
        trials = task.trials[rows]
        unit = self._weight_unit
        if not self._loss.is_quadratic:
            self._loss.hand_row_weights(trials, self._take_weights)
        transfer.start(self._state, self._frame, task, rows.start, len(trials), unit)
        goal = self._state.lanes.goal
        goal.fill(np.inf)
        goal[: len(trials)] = goals(task, rows, self._loss.is_quadratic) / task.violations[rows]
        count = 0
        is_far = True
        while is_far and count < costs.MOST_STEPS:
            check_cancelled()
            at_once = min(costs.steps_in_a_run(self._sweep_cost), costs.MOST_STEPS - count)
            more, is_far = sweeps.run(self._state, count, at_once)
            count += more
        transfer.finish(self._state, self._frame, trials, unit)
        if self._loss.is_quadratic and self._state.columns.has_constant:
            # With centred columns, and weights that add up to 1, the intercept is known to every
            # digit. So the residuals add up to 0.
            trials[:, 0] = task.centres[rows, 0] - task.gradients[rows, 0]
        return count + costs.SWEEPS_TO_START
