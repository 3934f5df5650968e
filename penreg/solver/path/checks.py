"""Check the optimality conditions of the groups outside a working set, all of which are at 0.

Such a group is optimal while the dual norm of its gradient is within its threshold. On a large
dense matrix the gradient comes from a copy in 16-bit integers, with a bound on its error.

Source: the optimality check that follows the strong rules (Tibshirani et al. 2012).

Invariant: a group is cleared only by its exact gradient, or with that bound added.
"""

from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.penalties import PosedPenalty, Strengths
from penreg.penalties.weights import Weights
from penreg.simd.compiled import call, in_place_kernel, pinned
from penreg.simd.vectors import LANES
from penreg.solver import costs
from penreg.solver.losses.base import Loss
from penreg.solver.losses.rows import RowLoss
from penreg.solver.newton.search import Search

NO_GROUPS = np.zeros(0, dtype=np.intp)


class Verdict(NamedTuple):
    """For each lambda, the gradient on all variables and the worst violation."""

    gradients: Floats
    violations: Floats
    #: If a lambda fails: the groups that are at fault, and how many lambdas each one holds up.
    missed: Indices = NO_GROUPS
    n_held_up: Indices = NO_GROUPS
    is_exact: bool = True


class _ByGroup(NamedTuple):
    lasso: Floats
    units: Floats
    #: What a group's dual norm may be off by, for each 1 of a gradient's rounding error.
    doubts: Floats


class _Gradients(NamedTuple):
    """A row for each lambda."""

    values: Floats
    errors: Floats
    strengths: Strengths


class Checker:
    def __init__(self, loss: Loss, penalty: PosedPenalty, n_lambdas: int) -> None:
        self._loss = loss
        self._penalty = penalty
        self._rounded: RowLoss | None = None
        doubts = np.zeros(penalty.n_groups)
        if isinstance(loss, RowLoss) and costs.rounded_checks_pay(
            loss.matrix.matrix, n_lambdas // LANES
        ):
            self._rounded = loss
            room = np.full(len(penalty.lasso), np.inf)
            doubts = penalty.with_weights(lower=-room, upper=room).dual_norms(loss.rounding_units())
        lasso = penalty.of_groups(penalty.lasso)
        self._by_group = _ByGroup(lasso, penalty.of_groups(penalty.units), doubts)

    def verdict(self, part: Loss, working: Mask, search: Search) -> Verdict:
        """Judge a search on `part`, which has the `working` groups."""
        loss = self._rounded
        no_errors = np.zeros(len(search.points))
        if loss is None:
            gradients = self._loss.gradients_at(part, search.points)
            return self._judged(search, working, gradients, no_errors)[0]
        residuals = loss.residuals_at(part, search.points)
        gradients, errors = loss.rounded_gradients(residuals)
        verdict, is_clear = self._judged(search, working, gradients, errors)
        if len(verdict.missed):
            doubtful = self._penalty.variables_in(~is_clear)
            gradients[:, doubtful] = loss.part(doubtful).gradients(residuals)
            verdict = self._judged(search, is_clear, gradients, no_errors)[0]
            if len(doubtful) > costs.MOST_DOUBTFUL_SHARE * len(loss.variables):
                self._rounded = None
        return verdict._replace(is_exact=False)

    def _judged(
        self, search: Search, is_exempt: Mask, gradients: Floats, errors: Floats
    ) -> tuple[Verdict, Mask]:
        """Return the verdict, and the groups that are clear at every lambda."""
        count = len(gradients)
        violations = search.violations.copy()
        first_faults = np.full(len(is_exempt), count, dtype=np.intp)
        n_passed = _find_faults(
            self._penalty.norm.dual_norms(),
            self._penalty.weights,
            self._by_group,
            is_exempt,
            _Gradients(np.ascontiguousarray(gradients), errors, search.strengths),
            violations,
            first_faults,
            np.empty(gradients.shape[1]),
        )
        is_clear = first_faults == count
        missed = (~is_clear).nonzero()[0] if n_passed < count else NO_GROUPS
        return Verdict(gradients, violations, missed, count - first_faults[missed]), is_clear


@pinned
@in_place_kernel
def _find_faults(
    dual_norms: int,
    weights: Weights,
    by_group: _ByGroup,
    is_exempt: Mask,
    gradients: _Gradients,
    violations: Floats,
    first_faults: Any,
    norms: Floats,
) -> int:
    """Raise `violations` to the groups' own; return how many rows pass before one fails.

    `first_faults` is lowered to the first row at which each group may be in violation.
    """
    lasso, units, doubts = by_group
    count = len(gradients.values)
    n_passed = count
    for row in range(count - 1, -1, -1):
        l1 = gradients.strengths.l1[row]
        error = gradients.errors[row]
        call(dual_norms, (weights, gradients.values[row], l1, norms))
        # Sizes order as their bits do, and a maximum of integers vectorizes.
        worst_bits: Any = np.float64(violations[row]).view(np.int64)
        for group in range(len(lasso)):
            excess = (norms[group] + error * doubts[group] - l1 * lasso[group]) * units[group]
            is_clear = is_exempt[group] | (excess <= 0)
            first_faults[group] = first_faults[group] if is_clear else row
            violation = 0.0 if is_clear else abs(excess)
            worst_bits = max(worst_bits, np.float64(violation).view(np.int64))
        violations[row] = np.int64(worst_bits).view(np.float64)
        if not violations[row] <= gradients.strengths.tolerances[row]:
            n_passed = row
    return n_passed
