"""Effective degrees of freedom: the trace of the hat matrix, without the intercepts.

Source: Zou, Hastie and Tibshirani (2007), who show that the lasso's is its number of coefficients.
"""

import numpy as np

from penreg.arrays import Floats
from penreg.parallel import single_threaded_blas
from penreg.solver.degrees.hat_traces import HatTraces
from penreg.solver.degrees.spectrum import RidgeSpectrum, is_linear_smoother
from penreg.solver.path.wide_ridge import is_wide_ridge, reduction_of
from penreg.solver.problem.posed import Problem
from penreg.solver.problem.solutions import Solutions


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
    most = (problem.rows_used() - problem.fixed_df - problem.settings.intercept) * problem.outputs
    return np.minimum(counts, most).astype(float)


@single_threaded_blas()
def degrees_of_freedom(problem: Problem, solutions: Solutions) -> Floats:
    if are_counts(problem):
        return free_coefficients(problem, solutions)
    free_outputs = problem.outputs - 1 if problem.family.ignores_common_shift else problem.outputs
    intercepts = free_outputs if problem.settings.intercept else 0
    return np.maximum(_traces(problem, solutions) - intercepts, 0)


def _traces(problem: Problem, solutions: Solutions) -> Floats:
    l1, l2, _ = problem.strengths(solutions.lambdas)
    if is_linear_smoother(problem):
        spectrum = RidgeSpectrum(problem, l2, with_axes=False)
        return spectrum.gains(l2) @ spectrum.shares
    if is_wide_ridge(problem):
        ridge = reduction_of(problem)
        points = ridge.reduce(problem.as_points(solutions))
        problem = ridge.reduced(problem)
        variables = problem.loss.variables
    else:
        variables, points = problem.as_compact_points(solutions)
    traces = HatTraces(problem, variables, points)
    rows = range(len(solutions))
    return np.array(problem.matrix.in_parallel(lambda k: traces.at(k, l1[k], l2[k]), rows, None))
