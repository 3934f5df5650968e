"""Effective degrees of freedom: the trace of the hat matrix, without the intercepts."""

import numpy as np

from penreg.arrays import Floats
from penreg.parallel import single_threaded_blas
from penreg.solver.hat_traces import REGULAR, HatTraces
from penreg.solver.models import LARGEST_HESSIAN
from penreg.solver.problem import Problem
from penreg.solver.solutions import Solutions
from penreg.solver.wide_ridge import is_wide_ridge, reduction_of


def are_counts(problem: Problem) -> bool:
    """Say whether the degrees of freedom are the number of free coefficients, as for the lasso."""
    return problem.settings.alpha == 1 and not problem.penalty.has_groups


def free_coefficients(problem: Problem, solutions: Solutions) -> Floats:
    is_free = solutions.slopes != 0
    if problem.settings.bounds is not None:
        lower, upper = problem.settings.bounds[:, solutions.columns]
        is_free &= (lower < solutions.slopes) & (solutions.slopes < upper)
    counts = is_free.sum(axis=(1, 2))
    if problem.family.ignores_common_shift:
        counts -= is_free.all(axis=1).sum(axis=1)
    most = (problem.rows_used() - problem.settings.intercept) * problem.outputs
    return np.minimum(counts, most).astype(float)


@single_threaded_blas()
def degrees_of_freedom(problem: Problem, solutions: Solutions) -> Floats:
    if are_counts(problem):
        return free_coefficients(problem, solutions)
    l1, l2, _ = problem.strengths(solutions.lambdas)
    free_outputs = problem.outputs - 1 if problem.family.ignores_common_shift else problem.outputs
    intercepts = free_outputs if problem.settings.intercept else 0
    if is_linear_smoother(problem):
        spectrum = RidgeSpectrum(problem, l2, with_axes=False)
        return np.maximum(spectrum.gains(l2) @ spectrum.shares - intercepts, 0)
    if is_wide_ridge(problem):
        ridge = reduction_of(problem)
        points, problem = ridge.reduce(problem.as_points(solutions)), ridge.reduced(problem)
        variables = problem.loss.variables
    else:
        variables, points = problem.as_compact_points(solutions)
    traces = HatTraces(problem, variables, points)
    each = problem.matrix.in_parallel(lambda k: traces.at(k, l1[k], l2[k]), range(len(l1)), None)
    return np.maximum(np.array(each) - intercepts, 0)


def _regular(matrix: Floats) -> Floats:
    """Make flat directions, such as softmax's shift, count as nothing."""
    matrix[np.diag_indices(len(matrix))] += REGULAR * matrix.diagonal() + 1e-300
    return matrix


def is_linear_smoother(problem: Problem) -> bool:
    """Say whether this is a gaussian ridge, small enough one way for one decomposition."""
    settings = problem.settings
    is_ridge = problem.family.is_quadratic and settings.alpha == 0 and settings.bounds is None
    return is_ridge and (len(problem.loss.variables) <= LARGEST_HESSIAN or is_wide_ridge(problem))


class RidgeSpectrum:
    """Axes on which both the loss and the ridge are diagonal, which serve every lambda.

    The loss has curvature `shares` on them, and at a reference strength the ridge has the rest.
    """

    def __init__(self, problem: Problem, l2: Floats, with_axes: bool = True) -> None:
        self.problem = reduction_of(problem).reduced(problem) if is_wide_ridge(problem) else problem
        loss, penalty = self.problem.loss, self.problem.penalty
        free = np.flatnonzero(penalty.lower < penalty.upper)
        hessian = loss.hessian(np.zeros(len(penalty.ridge)))[np.ix_(free, free)]
        self._reference = float(np.median(l2[l2 > 0])) if l2.any() else 1.0
        stiffened = _regular(hessian + np.diag(self._reference * penalty.ridge[free]))
        whitening = np.linalg.inv(np.linalg.cholesky(stiffened))
        whitened = whitening @ hessian @ whitening.T
        if with_axes:
            shares, turns = np.linalg.eigh(whitened)
            self.axes = np.zeros((len(free), len(penalty.ridge)))
            self.axes[:, free] = turns.T @ whitening
        else:
            shares = np.linalg.eigvalsh(whitened)
        self.shares = np.where(shares > 1 - 1e-10, 1.0, shares * (shares > 1e-13))

    def gains(self, l2: Floats) -> Floats:
        """Return the inverse of the penalized curvature, as (lambdas, axes)."""
        curvatures = self.shares + (l2[:, None] / self._reference) * (1 - self.shares)
        return np.reciprocal(curvatures, where=curvatures > 0, out=np.zeros_like(curvatures))
