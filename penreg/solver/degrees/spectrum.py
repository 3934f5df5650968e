"""A gaussian ridge at every lambda, from one eigendecomposition (Demmler and Reinsch 1975)."""

from functools import partial

import numpy as np

from penreg.arrays import Floats
from penreg.matrices.standardized import Standardized
from penreg.matrices.triangular import forward_solved
from penreg.solver import costs
from penreg.solver.degrees.hat_traces import regularizer
from penreg.solver.losses.rows import RowLoss
from penreg.solver.path.wide_ridge import is_wide_ridge, reduction_of
from penreg.solver.problem.cross_products import shifted_response
from penreg.solver.problem.entry import entry_point
from penreg.solver.problem.posed import Problem

# Shares this near to 1 or to 0 differ from it by rounding alone.
_NEARLY_ALL = 1 - 1e-10
_NEARLY_NONE = 1e-13
_NEARLY_FULL_LEVERAGE = 1 - 1e-9
_ROWS_AT_ONCE = 4096


def is_linear_smoother(problem: Problem) -> bool:
    """Say whether this is a gaussian ridge, small enough one way for one decomposition."""
    settings = problem.settings
    is_ridge = problem.family.is_quadratic and settings.alpha == 0 and settings.bounds is None
    has_few_variables = len(problem.loss.variables) <= costs.LARGEST_HESSIAN
    return is_ridge and (has_few_variables or is_wide_ridge(problem))


class RidgeSpectrum:
    """Axes on which both the loss and the ridge are diagonal, which serve every lambda.

    The loss has curvature `shares` on them, and at a reference strength the ridge has the rest.
    """

    def __init__(self, problem: Problem, l2: Floats, with_axes: bool = True) -> None:
        self.problem = reduction_of(problem).reduced(problem) if is_wide_ridge(problem) else problem
        penalty = self.problem.penalty
        size = len(penalty.ridge)
        free = np.flatnonzero(penalty.lower < penalty.upper)
        hessian = self.problem.loss.hessian(np.zeros(size))[np.ix_(free, free)]
        self._reference = float(np.median(l2[l2 > 0])) if l2.any() else 1.0
        ridge = self._reference * penalty.ridge[free]
        root = np.linalg.cholesky(hessian + np.diag(ridge + regularizer(hessian.diagonal(), ridge)))
        whitened = forward_solved(root, np.ascontiguousarray(forward_solved(root, hessian).T))
        if with_axes:
            shares, rotation = np.linalg.eigh(whitened)
            self.axes = np.zeros((len(free), size))
            self.axes[:, free] = rotation.T @ forward_solved(root, np.eye(len(root))).T
        else:
            shares = np.linalg.eigvalsh(whitened)
        shares[shares > _NEARLY_ALL] = 1
        shares[shares <= _NEARLY_NONE] = 0
        self.shares = shares

    def gains(self, l2: Floats) -> Floats:
        """Return the inverse of the penalized curvature, as (lambdas, axes)."""
        curvatures = self.shares + (l2[:, None] / self._reference) * (1 - self.shares)
        return np.reciprocal(curvatures, where=curvatures > 0, out=np.zeros_like(curvatures))


@partial(entry_point, is_spectral=True)
def left_out_predictors(problem: Problem, lambdas: Floats) -> Floats:
    """Return the linear predictor of each row from the fit without it, as (lambdas, 1, rows).

    The standardization and the penalty's strength against the sum of squares are held at their
    values on all rows. The coefficients and the intercept are exactly as if refitted.
    """
    outcome = problem.outcome
    l2 = problem.strengths(lambdas).l2
    spectrum = RidgeSpectrum(problem, l2)
    loss = spectrum.problem.loss
    gains = spectrum.gains(l2)
    gradient_at_zero = loss.evaluate(np.zeros((1, len(loss.variables))))[1][0]
    coefficients = -gains * (spectrum.axes @ gradient_at_zero)
    residuals = np.repeat(shifted_response(outcome, problem.y_origin), len(lambdas), axis=0)
    n = problem.matrix.shape[0]
    is_reduced = spectrum.problem is not problem
    for rows in np.array_split(np.arange(n), 1 if is_reduced else 1 + n // _ROWS_AT_ONCE):
        if is_reduced and isinstance(loss, RowLoss):
            matrix = loss.matrix
        else:
            matrix = Standardized(problem.matrix.rows(rows), problem.scaling)
        on_axes = matrix.times(spectrum.axes)
        leverages = outcome.weights[rows] * (gains @ on_axes**2)
        # A row that alone fixes an unpenalized coefficient has no prediction without it.
        leverages[leverages >= _NEARLY_FULL_LEVERAGE] = np.nan
        residuals[:, rows] = (residuals[:, rows] - coefficients @ on_axes) / (1 - leverages)
    return (outcome.y - residuals)[:, None]
