"""Steady the information of a loss with a corner, which only the rows near the fit supply.

A matrix made of a few such rows a column has a far too large inverse, and a rare level may have no
such row at all. So rows borrow information, the more the higher their leverage.
"""

from collections.abc import Iterable

import numpy as np

from penreg.arrays import Floats, reciprocal
from penreg.inference.expansion import Expansion

_LEAST_SHARE_IN_CORNER = 0.6
# With so many rows in the corner for each coefficient, a row borrows half of its information.
_ROWS_IF_HALF_BORROWED = 3


def _share_in_corner(fit: Expansion) -> float:
    curvatures = fit.information * reciprocal(fit.outcome.weights)
    return float(fit.information.sum() ** 2 / (curvatures @ fit.information))


def is_in_few_rows(fit: Expansion) -> bool:
    """Say whether a loss's corner holds so few rows that regressions on them would be noisy."""
    return fit.family.has_corner and _share_in_corner(fit) < _LEAST_SHARE_IN_CORNER


def evened(fit: Expansion) -> Expansion:
    """Return the expansion in which each row has the average curvature."""
    return _borrowing(fit, fit.outcome.weights, 1.0)


def steadied(fit: Expansion, axes: Iterable[Floats]) -> Expansion:
    """`axes` are batches of lines that span the fitted columns, orthonormal under the weights."""
    weights = fit.outcome.weights
    log_sizes = np.log(fit.family.residual_sizes(fit.eta, fit.outcome))
    log_sizes -= log_sizes @ weights
    leverages = np.zeros(len(weights))
    log_spreads = np.zeros(len(weights))
    for lines in axes:
        leverages += weights * np.einsum("ki,ki->i", lines, lines)
        log_spreads += lines @ (weights * log_sizes) @ lines
    if not is_in_few_rows(fit):
        # Most rows have the same curvature, so only those of rare columns need any.
        excesses = leverages - leverages[weights > 0].mean()
        return _borrowing(fit, weights, excesses.clip(0))
    # A density is inverse to the spread, which a regression of all residuals' sizes gives.
    shares = leverages / (leverages + _share_in_corner(fit) / _ROWS_IF_HALF_BORROWED)
    return _borrowing(fit, weights * np.exp(-log_spreads), shares)


def _borrowing(fit: Expansion, pattern: Floats, shares: Floats | float) -> Expansion:
    """Each row takes its share from the same total of information, spread like `pattern`."""
    borrowed = pattern * (fit.information.sum() / pattern.sum())
    blended = Expansion(fit.problem, fit.eta)
    blended.information = shares * borrowed + (1 - shares) * fit.information
    return blended
