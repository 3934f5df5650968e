"""Pose a problem again: on a sample of its rows, on another response, or with other settings.

Every refit goes through `posed_again`. All that a problem learns from its rows is learned anew
(the standardization, adaptive weights, a family's shape), while the columns stay as they were
encoded.
"""

import numpy as np

from penreg.arrays import Indices, Mask
from penreg.families import Family, Outcome
from penreg.matrices.base import Matrix
from penreg.selection.folds import Fold
from penreg.solver import CrossProducts, Problem, Settings, pose

#: Some rows, in whichever form costs least. Sorted row numbers are copied, which pays if they are
#: few. A mask copies nothing: the other rows get weight 0. Cross-products need no rows at all.
Sample = Indices | Mask | CrossProducts


def posed_again(
    problem: Problem,
    sample: Sample | None = None,
    *,
    matrix: Matrix | None = None,
    outcome: Outcome | None = None,
    family: Family | None = None,
    settings: Settings | None = None,
) -> Problem:
    """Return the problem with what is given in place of its own, and then on the sample."""
    matrix = matrix or problem.matrix
    outcome = outcome or problem.outcome
    family = family or problem.family
    settings = settings or problem.settings
    has_same_data = matrix is problem.matrix and outcome is problem.outcome
    if sample is None and has_same_data and family is problem.family:
        sample = problem.products
    family = family.without_estimate()
    if sample is None or isinstance(sample, CrossProducts):
        return pose(matrix, outcome, family, settings, sample, problem.least_ratio)
    if sample.dtype == bool:
        outcome = outcome.reweighted(sample)
    else:
        matrix = matrix.rows(np.asarray(sample, dtype=np.intp))
        outcome = outcome[sample].reweighted()
    if not family.is_quadratic:
        family.require_information(outcome, outcome.name)
    return pose(matrix, outcome, family, settings, None, problem.least_ratio)


def training_sample(
    problem: Problem, fold: Fold, held_out: CrossProducts | None = None
) -> tuple[Sample, CrossProducts | None]:
    """Return a fold's training rows without a copy, and its held-out rows' cross-products.

    Those may be known from an earlier call.
    """
    whole = problem.products
    if whole is not None and fold.train is None:
        if held_out is None:
            rows = problem.matrix.rows(fold.test)
            held_out = CrossProducts.of(rows, problem.outcome[fold.test], whole.origin)
        rest = _remainder(problem, fold, whole, whole - held_out)
        if rest is not None:
            return rest, held_out
    return fold.training_mask(problem.matrix.shape[0]), held_out


def _remainder(
    problem: Problem, fold: Fold, whole: CrossProducts, rest: CrossProducts
) -> CrossProducts | None:
    """Return `rest`, the whole less the fold, unless extreme rows in the fold make it inexact."""
    variations = rest.sums.diagonal() - rest.sums[0] ** 2 / rest.weight
    is_doubtful = variations < 1e-6 * whole.sums.diagonal()
    if not np.count_nonzero(is_doubtful[1:]):
        return rest
    if is_doubtful[whole.of_y].any():
        return None
    doubtful = np.flatnonzero(is_doubtful[whole.of_x] & (problem.moments.spreads > 0))
    if len(doubtful):
        weights = problem.outcome.weights * fold.training_mask(problem.matrix.shape[0])
        if problem.matrix.columns(doubtful).moments(weights)[1].any():
            return None
        # They are 0 in every training row, as the dummy of a rare level is.
        rest.sums[1 + doubtful] = rest.sums[:, 1 + doubtful] = 0
    return rest
