"""Guard double selection against confounders that are each too weak to select, yet many.

Those bias its estimate (Wuthrich and Zhu 2023). Its theory allows further controls, so more are
added where the data show that bias. The test for it is one more column in the last fit: the sum of
the controls that were left out, each weighted by its product with the treatment's residual.

That test has little power unless rows far outnumber columns. But where the lassos keep more than a
handful of controls, more are likely to lie just under the threshold. Slight evidence is then
enough, since needless controls only widen the interval.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from penreg.arrays import Floats, Indices, Mask, reciprocal
from penreg.inference.blocks import Block
from penreg.inference.estimates import Request
from penreg.inference.refit import refit, with_further_columns
from penreg.matrices.standardized import Standardized
from penreg.selection.plugin import PlugIn
from penreg.selection.score_noise import slopes_and_information
from penreg.solver import CrossProducts, Problem, solve

# The bias must be both beyond doubt and, in standard errors, large enough to matter.
_LEVEL = 0.002
_LEAST_SHIFT = 0.5
# In standard errors of the difference between two estimates.
_BEYOND_CHANCE = 3
#: In simulations, the lassos keep about 3 controls if effects decay as 1/j^2, and 8 to 13 as 1/j.
_FEW_CONTROLS = 5
_LEVEL_IF_MANY = 0.3
#: Of the plug-in lambda. The last admits a column at about 1.4 standard errors.
_SHARES = np.geomspace(1, 0.35, 10)
_ROWS_PER_CONTROL = 4


def leaves_confounding(
    problem: Problem,
    columns: Indices,
    references: Mapping[str, Floats],
    is_candidate: Mask,
    lassos: list[PlugIn],
    blocks: list[Block],
    request: Request,
) -> bool:
    """Say whether the columns that are left out move the `blocks` of the fit on those given."""
    is_left_out = is_candidate.copy()
    is_left_out[columns] = False
    if not is_left_out.any():
        return False
    terms = [columns.searchsorted(block.columns) for block in blocks]
    if problem.products is not None and problem.settings.intercept:
        # As a rule this settles it, and no row is read.
        moved = _moved_by_products(problem.products, columns, is_left_out, lassos)
        if not _has_moved(moved, terms, blocks):
            return False
    sums = {f"sum {k}": _weighted_sum(lasso, is_left_out) for k, lasso in enumerate(lassos)}
    extended = with_further_columns(problem, columns, {**references, **sums})
    everything = np.arange(extended.matrix.shape[1])
    with_sums = [*terms, *everything[-len(sums) :, None]]
    found = refit(extended, everything, replace(request, terms=with_sums)).blocks

    of_sums = [block for block in found if block.columns[0] >= len(columns)]
    level = _LEVEL_IF_MANY if np.count_nonzero(is_candidate[columns]) > _FEW_CONTROLS else _LEVEL
    if not any(block.test().p_value < level / len(lassos) for block in of_sums):
        return False
    moved = np.full(len(everything), np.nan)
    for block in found:
        moved[block.columns] = block.values
    return _has_moved(moved, terms, blocks)


def may_differ_from_all_controls(problem: Problem, every: Indices, blocks: list[Block]) -> bool:
    """Rule that out by cross-products where possible, so that no row is read."""
    if problem.products is None or not problem.settings.intercept:
        return True
    moved = _moved_by_products(problem.products, every, np.zeros(0, dtype=bool), [])
    terms = [every.searchsorted(block.columns) for block in blocks]
    return _has_moved(moved, terms, blocks)


def differs_from_all_controls(blocks: list[Block], with_all: list[Block]) -> bool:
    """Say whether the estimates beside all controls differ beyond doubt (Hausman 1978).

    No lasso finds controls that matter only together, such as a year and its square.
    """
    for block, full in zip(blocks, with_all, strict=True):
        by_chance = np.sqrt(np.maximum(full.errors**2 - block.errors**2, 0))
        if (abs(full.values - block.values) > _BEYOND_CHANCE * by_chance + full.errors).any():
            return True
    return False


def _has_moved(moved: Floats, terms: list[Indices], blocks: list[Block]) -> bool:
    return any(
        (abs(moved[at] - block.values) > _LEAST_SHIFT * block.errors).any()
        for at, block in zip(terms, blocks, strict=True)
    )


def _moved_by_products(
    products: CrossProducts, columns: Indices, is_left_out: Mask, lassos: list[PlugIn]
) -> Floats:
    """Return the least squares slopes of `columns`, and then of each lasso's weighted sum."""
    # Each regressor is a combination of [1, X, y]. The ones are the last.
    regressors = np.zeros((len(columns) + len(lassos) + 1, len(products.sums)))
    regressors[np.arange(len(columns)), 1 + columns] = 1
    regressors[-1, 0] = 1
    for row, lasso in enumerate(lassos, len(columns)):
        own = lasso.problem
        scores = own.point_at(np.inf, own.as_points(lasso.refitted)[0]).gradient[1:]
        regressors[row, products.of_x] = scores * own.scaling.inverse_scale * is_left_out
    crossed = regressors @ products.sums
    gram = crossed @ regressors.T
    scales = np.sqrt(reciprocal(gram.diagonal()))
    gram *= np.outer(scales, scales)
    return scales * np.linalg.lstsq(gram, crossed[:, -1] * scales, rcond=None)[0]


def _weighted_sum(lasso: PlugIn, is_left_out: Mask) -> Floats:
    columns = Standardized(lasso.problem.matrix, lasso.problem.scaling)
    slopes = slopes_and_information(lasso.problem, lasso.refitted)[0]
    return np.asarray(columns.times(columns.transpose_times(slopes) * np.append(0, is_left_out))[0])


def weak_controls(problem: Problem, lassos: list[PlugIn], n_kept: int) -> Indices:
    """Return what the treatments' lassos select at a much lower lambda, as the rows allow."""
    outcome = problem.outcome if problem.fixed is None else problem.fixed.outcome
    n_rows = min(problem.family.informative_rows(outcome), problem.rows_used() - problem.fixed_df)
    room = max(int(n_rows / _ROWS_PER_CONTROL - n_kept) // len(lassos), 0)
    found = []
    for lasso in lassos:
        most = int(lasso.solution.sizes[0]) + room
        path = solve(lasso.problem, lasso.solution.lambdas * _SHARES, most_features=most)
        found.append(path[len(path) - 1].columns if len(path) else lasso.solution.columns)
    return np.unique(np.concatenate(found))
