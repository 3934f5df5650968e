"""Effective degrees of freedom: the trace of the hat matrix, without the intercepts.

Source: Zou, Hastie and Tibshirani (2007), who show that the lasso's is its number of coefficients.
"""

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.solver.degrees.hat_traces import HatTraces
from penreg.solver.degrees.interpolated import interpolated
from penreg.solver.degrees.spectrum import RidgeSpectrum, is_linear_smoother
from penreg.solver.path.wide_ridge import is_wide_ridge, reduction_of
from penreg.solver.problem.entry import entry_point
from penreg.solver.problem.posed import Problem
from penreg.solver.problem.solutions import Solutions

# In multiplications, of which the first takes about a twentieth of a second.
_WORK_ALWAYS_DONE = 2e9
_WORK_ON_NODES = 7e8
_WORK_ON_SMALL_MODELS = 1e8
_FEWEST_INTERPOLATED = 10
_NOISE_OF_AN_ESTIMATE = 0.01
_TRACES_IN_A_SPECTRUM = 6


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


@entry_point
def degrees_of_freedom(problem: Problem, solutions: Solutions) -> Floats:
    if are_counts(problem):
        return free_coefficients(problem, solutions)
    free_outputs = problem.outputs - 1 if problem.family.ignores_common_shift else problem.outputs
    intercepts = free_outputs if problem.settings.intercept else 0
    return np.maximum(_traces(problem, solutions) - intercepts, 0)


def _traces(problem: Problem, solutions: Solutions) -> Floats:
    strengths = problem.strengths(solutions.lambdas)
    if is_wide_ridge(problem):
        ridge = reduction_of(problem)
        reduced = ridge.reduced(problem)
        points = ridge.reduce(problem.as_points(solutions))
        hats = HatTraces(reduced, reduced.loss.variables, points, strengths)
    else:
        hats = HatTraces(problem, *problem.as_compact_points(solutions), strengths)
    does_spectrum_pay = len(solutions) > _TRACES_IN_A_SPECTRUM and hats.is_exact.all()
    if does_spectrum_pay and is_linear_smoother(problem):
        spectrum = RidgeSpectrum(problem, strengths.l2, with_axes=False)
        return spectrum.gains(strengths.l2) @ spectrum.shares

    def one_by_one(rows: Indices) -> Floats:
        return np.array(problem.matrix.in_parallel(hats.at, rows.tolist(), None))

    traces = np.full(len(solutions), np.nan)
    costly = _costly_rows(hats, solutions.lambdas)
    if len(costly) > _FEWEST_INTERPOLATED:
        traces[costly] = interpolated(
            np.log(solutions.lambdas[costly]),
            lambda places: one_by_one(costly[places]),
            lambda place: hats.curvature(costly[place]).eigenvalues(),
            hats.most,
            affordable=_WORK_ON_NODES / hats.work[costly].mean(),
            noise=0.0 if hats.is_exact.all() else _NOISE_OF_AN_ESTIMATE,
        )
    rest = np.flatnonzero(np.isnan(traces))
    traces[rest] = one_by_one(rest)
    return np.minimum(traces, hats.most)


def _costly_rows(hats: HatTraces, lambdas: Floats) -> Indices:
    """Return the solutions whose traces are too much work to find one by one."""
    if hats.work.sum() <= _WORK_ALWAYS_DONE:
        return np.zeros(0, dtype=np.intp)
    order = np.argsort(hats.work, kind="stable")
    costly = np.sort(order[hats.work[order].cumsum() > _WORK_ON_SMALL_MODELS])
    return costly[lambdas[costly] > 0]
