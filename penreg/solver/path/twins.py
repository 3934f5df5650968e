"""Find the columns that repeat an earlier one but for sign and scale, and hold them at 0.

A lasso fits as well without them. With them its Hessian is singular, and it spreads an effect over
all, which would count as that many degrees of freedom. Words that are in one document are such
twins, and so are orthonormal groups that span all rows.

Invariant: twins have gradients of one size at every point, so one is optimal when the other is.
They are told by their products with random rows. The loss's own gradient would not do: a quantile's
is the same for all indicators with as many rows above the fit and below it.
"""

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Indices, Mask
from penreg.penalties import PosedPenalty
from penreg.solver.problem.posed import Problem
from penreg.solver.problem.solutions import Point

# Products count as equal if they differ by less than this share of the largest.
_ROUNDING = 1e-10


def without_twins(problem: Problem, start: Point) -> PosedPenalty:
    """Return the problem's penalty, with bounds of 0 on the later of any twins."""
    penalty = problem.penalty
    settings = problem.settings
    # The invariant holds only for a norm alone, whose groups do not repeat main effects.
    if settings.alpha < 1 or not penalty.kind.is_convex or settings.parents is not None:
        return penalty
    if problem.matrix.passes_are_costly and problem.products is None:
        # The search would read all the data twice more.
        return penalty
    sizes = np.sort(penalty.dual_norms(start.gradient))
    if not np.count_nonzero(_is_tied_with_next(sizes) & (sizes[1:] > 0)):
        return penalty
    is_held = penalty.of_variables(_later_twins(problem, start))
    lower = np.where(is_held, 0.0, penalty.lower)
    upper = np.where(is_held, 0.0, penalty.upper)
    return penalty.with_weights(lower=lower, upper=upper)


def _is_tied_with_next(sorted_sizes: Floats) -> Mask:
    return sorted_sizes[1:] - sorted_sizes[:-1] <= _ROUNDING * sorted_sizes[-1]


def _ranks(penalty: PosedPenalty, gradient: Floats) -> Indices:
    """Rank the groups by the size of their gradient. Ties share a rank, and a size of 0 has 0."""
    sizes = penalty.dual_norms(gradient)
    order = np.argsort(sizes)
    ranks = np.empty(len(sizes), dtype=np.intp)
    ranks[order] = np.cumsum(~_is_tied_with_next(np.append(0, sizes[order])))
    return ranks


def _later_twins(problem: Problem, start: Point) -> Mask:
    penalty = problem.penalty
    products = problem.loss.random_products(np.random.default_rng(0), 2)
    first, second = (_ranks(penalty, row) for row in products)
    lasso = penalty.of_groups(penalty.lasso)
    keys = {
        "first": first,
        "second": second,
        "gradient": _ranks(penalty, start.gradient),
        "lasso": lasso,
        "units": penalty.of_groups(penalty.units),
        "output": penalty.starts[:-1] % problem.outputs,
    }
    # A column at its bound would need its twin's help.
    is_bounded = penalty.any_in_group((penalty.lower > -np.inf) | (penalty.upper < np.inf))
    can_be_twin = (first > 0) & (second > 0) & (lasso > 0) & ~is_bounded
    (tied,) = (can_be_twin & pd.Index(first).duplicated(keep=False)).nonzero()
    is_later = np.zeros(penalty.n_groups, dtype=bool)
    if len(tied):
        is_later[tied] = pd.DataFrame({name: key[tied] for name, key in keys.items()}).duplicated()
    return is_later & ~penalty.any_in_group(start.x != 0)
