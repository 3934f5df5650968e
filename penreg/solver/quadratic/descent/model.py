"""The model for sparse columns. Each lambda has the curvature of its own point, at every step."""

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.matrices.sparse import Sparse
from penreg.parallel import check_cancelled
from penreg.penalties import PosedPenalty
from penreg.simd.panels import zero_panels
from penreg.simd.vectors import LANES
from penreg.solver import costs
from penreg.solver.losses.base import Loss
from penreg.solver.losses.rows import RowLoss
from penreg.solver.quadratic.descent import sweeps
from penreg.solver.quadratic.descent.state import (
    ByColumn,
    ByRow,
    Columns,
    Lanes,
    State,
    finish,
    number_disjoint_runs,
    start,
)
from penreg.solver.quadratic.model import QuadraticModel, Task, goals, hessian_budget

# A run of disjoint columns is taken for a factor if it covers this share of the rows.
_LEAST_COVER = 0.5
# Below this share, it is the centre that has become better than the point.
_LEAST_SHARE_MET = 0.05


def _has_constant(loss: RowLoss, penalty: PosedPenalty) -> bool:
    """A family without an intercept ignores a constant, so it may as well have one."""
    has_intercepts = np.array_equal(loss.variables[: loss.outputs], np.arange(loss.outputs))
    return not loss.family.has_intercept or (has_intercepts and penalty.lower[0] < 0)


def _order_and_blocks(matrix: Sparse, has_constant: bool) -> tuple[Indices, Indices]:
    """Return the order in which to sweep the columns, and where in it each block begins."""
    n, p = matrix.shape
    lines = matrix.by_columns()
    lengths = np.diff(lines.begins)
    runs = np.empty(p, dtype=np.intp)
    number_disjoint_runs(lines.begins, lines.places, np.full(n, -1, dtype=np.intp), runs)
    is_factor = has_constant & (np.bincount(runs, lengths) > _LEAST_COVER * n)
    factors = np.where(is_factor[runs], runs, -1)
    # With columns of one length together, the processor predicts where each ends.
    order = np.lexsort((lengths, factors))
    factors = factors[order]
    is_first = (factors < 0) | (np.diff(factors, prepend=-1) > 0)
    return order, np.append(np.flatnonzero(is_first), p)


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

    def __init__(self, loss: Loss, penalty: PosedPenalty, point: Floats, rough: bool) -> None:
        assert isinstance(loss, RowLoss) and isinstance(loss.matrix.matrix, Sparse)
        self._loss = loss
        n, width = loss.matrix.shape
        outputs = loss.outputs
        has_constant = bool(_has_constant(loss, penalty))
        order, blocks = _order_and_blocks(loss.matrix.matrix, has_constant)
        lines = loss.matrix.matrix.columns(order).lines
        columns = Columns(
            begins=np.append(0, lines.begins),
            rows=lines.places,
            data=lines.data,
            centre=np.append(0, loss.matrix.scaling.centre[order]),
            scale=np.append(1, loss.matrix.scaling.inverse_scale[order]),
            blocks=1 + blocks,
            n_rows=n,
            outputs=outputs,
            has_constant=has_constant,
        )
        place_of_column = np.zeros(width, dtype=np.intp)
        place_of_column[1 + order] = np.arange(1, width)
        column_of_variable, output_of_variable = loss.coordinates.columns_and_outputs()
        self._places = output_of_variable * width + place_of_column[column_of_variable]
        self._size = outputs * width

        table = [penalty.lasso, penalty.ridge, penalty.lower, penalty.upper, penalty.units]
        in_order = PosedPenalty.of(np.arange(self._size + 1), self._in_order(np.array(table)))
        row_weights, eta, eta_before = zero_panels(3, outputs * n)
        if outputs > 1:
            chances = zero_panels(1, outputs * n)[0]
            mean = zero_panels(1, n)[0]
        else:
            chances, mean = zero_panels(2, 0)
        self._state = State(
            columns,
            in_order.weights,
            ByColumn(*zero_panels(len(ByColumn._fields), self._size)),
            ByRow(row_weights, eta, eta_before, chances, mean),
            Lanes(*np.zeros((len(Lanes._fields), LANES))),
        )
        self._sweep_cost = costs.sweep(loss.matrix.matrix, outputs)
        budget = hessian_budget(loss, penalty, LANES)
        self._most_sweeps = costs.steps_before_review(budget, self._sweep_cost)

    def _in_order(self, rows: Floats) -> Floats:
        ordered = np.zeros((len(rows), self._size))
        ordered[:, self._places] = rows
        return ordered

    def propose(self, task: Task, count: int, known: int, is_cautious: bool) -> None:
        n_sweeps = 0
        for first in range(0, count, LANES):
            n_sweeps += self._propose(task, slice(first, min(first + LANES, count)))
        self.step_cost = n_sweeps * self._sweep_cost / count

    def _propose(self, task: Task, rows: slice) -> int:
        """Fill in up to eight trials, and return the sweeps that this has cost."""
        lanes = self._state.lanes
        used = slice(rows.stop - rows.start)
        lanes.l1[used] = task.strengths.l1[rows]
        lanes.l2[used] = task.strengths.l2[rows]
        lanes.goal.fill(np.inf)
        lanes.goal[used] = goals(task, rows, self._loss.is_quadratic)
        row_weights = self._loss.row_weights(task.trials[rows])
        points = self._in_order(task.centres[rows])
        start(self._state, row_weights, points, self._in_order(task.gradients[rows]))
        del row_weights
        count, _ = sweeps.run(self._state, 1)
        # Where columns nearly repeat, a sweep meets less of a violation than it leaves behind.
        shares_met = lanes.violation[used] / task.violations[rows]
        lanes.goal[used] *= shares_met.clip(_LEAST_SHARE_MET, 1)
        is_far = bool((lanes.violation > lanes.goal).any())
        while is_far and count < self._most_sweeps:
            check_cancelled()
            at_once = min(costs.steps_in_a_run(self._sweep_cost), self._most_sweeps - count)
            more, is_far = sweeps.run(self._state, at_once)
            count += more
        finish(self._state, points)
        task.trials[rows] = points[:, self._places]
        return count + costs.SWEEPS_TO_START
