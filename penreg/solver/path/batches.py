"""Solutions as the path loop finds them, and their way into the data's units."""

from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.simd.compiled import in_place_kernel
from penreg.solver.path.shift import identify
from penreg.solver.problem.absent_levels import with_absent_levels
from penreg.solver.problem.posed import Problem, UnpenalizedFit
from penreg.solver.problem.solutions import Solutions


class Batch(NamedTuple):
    """Certified solutions at consecutive lambdas. All variables but these are 0."""

    variables: Indices
    points: Floats
    losses: Floats
    #: Each violation as a share of its tolerance.
    accuracies: Floats

    @classmethod
    def of(cls, fit: UnpenalizedFit, tolerance: float) -> "Batch":
        is_used = fit.x != 0
        accuracy = np.array([fit.violation / tolerance])
        return cls(
            fit.loss.variables[is_used], fit.x[None, is_used], np.array([fit.value]), accuracy
        )

    def at(self, rows: slice | Indices) -> "Batch":
        return Batch(self.variables, self.points[rows], self.losses[rows], self.accuracies[rows])

    def last_point(self, size: int) -> Floats:
        """Return the last solution on all `size` variables."""
        x = np.zeros(size)
        x[self.variables] = self.points[-1]
        return x


@in_place_kernel
def _place(points: Floats, places: Indices, out: Floats) -> None:
    """Copy each column of `points` to its place in `out`, unless that is -1."""
    for row in range(len(points)):
        for j in range(len(places)):
            if places[j] >= 0:
                out[row, np.uintp(places[j])] = points[row, j]


def _joined(problem: Problem, batches: list[Batch]) -> Batch:
    """Return all batches as one. The list is emptied on the way, so that none is held twice."""
    is_used = np.zeros(len(problem.loss.variables), dtype=bool)
    for batch in batches:
        is_used[batch.variables[batch.points.any(axis=0)]] = True
    if problem.family.ignores_common_shift:
        is_used = is_used.reshape(-1, problem.outputs).any(axis=1).repeat(problem.outputs)
    variables = is_used.nonzero()[0]
    count = sum([len(batch.points) for batch in batches])
    whole = Batch(variables, np.zeros((count, len(variables))), np.empty(count), np.empty(count))
    place_of_variable = np.where(is_used, is_used.cumsum() - 1, -1)
    begin = 0
    while batches:
        batch = batches.pop(0)
        rows = slice(begin, begin + len(batch.points))
        _place(
            np.ascontiguousarray(batch.points),
            place_of_variable[batch.variables],
            whole.points[rows],
        )
        whole.losses[rows] = batch.losses
        whole.accuracies[rows] = batch.accuracies
        begin = rows.stop
    return whole


def as_solutions(
    problem: Problem,
    lambdas: Floats,
    batches: list[Batch],
    *,
    are_refits: bool = False,
    ending: str | None = None,
    has_failed: bool = False,
) -> Solutions:
    """Return the solutions at the first of these lambdas, which the batches hold."""
    variables, points, losses, accuracies = _joined(problem, batches)
    lambdas = lambdas[: len(points)]
    if problem.family.ignores_common_shift:
        identify(problem, points, variables, (lambdas == 0) | are_refits)
    in_data_units = problem.in_data_units(points, variables)
    copies, slopes, intercepts = with_absent_levels(problem, *in_data_units)
    solutions = Solutions(
        lambdas,
        copies,
        slopes,
        intercepts,
        explained=problem.explained(losses),
        kkt=accuracies * problem.settings.tol,
        sizes=problem.features_in(points != 0, variables),
        ending=ending,
        has_failed=has_failed,
    )
    if problem.settings.repeated is None:
        return solutions
    return solutions.summed(problem.settings.column_of_copy)
