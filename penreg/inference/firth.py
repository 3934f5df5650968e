"""Firth's (1993) penalty: half the log determinant of the information.

It keeps estimates finite where the rows separate, and removes the leading term of the bias of
maximum likelihood.
"""

from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.inference.expansion import Variables
from penreg.matrices.triangular import root_of_inverse

# Of the gradient, in standard errors.
_TOLERANCE = 1e-5
# As a share of the objective.
_LEAST_GAIN = 1e-11


def penalty_slopes(variables: Variables, root: Floats) -> Floats:
    """Return the gradient of the penalty along the columns of `root`, a root of the inverse."""
    slopes = variables.fit.log_determinant_slopes(variables.lines(root.T)) / 2
    return np.concatenate([lines @ slopes for lines in variables.lines(root.T)])


def firths_step(start: Variables, root: Floats, scale: float) -> Floats:
    """Return the change in the variables from a start to Firth's estimate.

    `root @ root.T` is the inverse information there, and `scale` the variance per unit of it.
    """
    from scipy.optimize import minimize

    # In these coordinates the Hessian starts near the identity, which is BFGS's first guess.
    axes = root * np.sqrt(scale)

    def objective(point: Floats) -> tuple[float, Floats]:
        fit = start.fit.moved(start.line(axes @ point))
        loss = fit.loss() / scale
        if not np.isfinite(loss):
            return np.inf, np.zeros(len(point))
        variables = Variables(fit)
        try:
            turns = root_of_inverse(root.T @ variables.information() @ root)
        except np.linalg.LinAlgError:
            return np.inf, np.zeros(len(point))
        lines = variables.lines((root @ turns).T)
        slopes = fit.slopes / scale - fit.log_determinant_slopes(lines) / 2
        return loss + np.log(turns.diagonal()).sum(), variables.products(slopes[None])[0] @ axes

    least = np.inf

    def stop_at_rounding(intermediate_result: Any) -> None:
        """A line search within the rounding error would take dozens of trials to give up."""
        nonlocal least
        if least - intermediate_result.fun < _LEAST_GAIN * abs(intermediate_result.fun):
            raise StopIteration
        least = intermediate_result.fun

    origin = np.zeros(root.shape[1])
    with np.errstate(all="ignore"):
        found = minimize(
            objective, origin, jac=True, method="BFGS", tol=_TOLERANCE, callback=stop_at_rounding
        )
    return np.asarray(axes @ found.x)
