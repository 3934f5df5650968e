"""Firth's (1993) penalty: half the log determinant of the information.

It keeps estimates finite where the rows separate, and removes the leading term of the bias of
maximum likelihood.
"""

import numpy as np

from penreg.arrays import Floats
from penreg.inference.expansion import Variables

# Of the gradient, in standard errors.
_TOLERANCE = 1e-5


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
        amounts, turns = np.linalg.eigh(root.T @ variables.information() @ root)
        if not amounts[0] > 0:
            return np.inf, np.zeros(len(point))
        lines = variables.lines((root @ turns / np.sqrt(amounts)).T)
        slopes = fit.slopes / scale - fit.log_determinant_slopes(lines) / 2
        return loss - np.log(amounts).sum() / 2, variables.products(slopes[None])[0] @ axes

    with np.errstate(all="ignore"):
        origin = np.zeros(root.shape[1])
        found = minimize(objective, origin, jac=True, method="BFGS", tol=_TOLERANCE)
    return np.asarray(axes @ found.x)
