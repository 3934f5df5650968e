"""Every constant that trades one kind of work against another.

None of them can change a solution, only the time and memory that it takes. Costs are rough seconds
on one core, of which only the ratios matter.
"""

import numpy as np

from penreg.matrices.base import Matrix
from penreg.matrices.dense import Dense
from penreg.matrices.sparse import Sparse
from penreg.simd.vectors import LANES

#: A call from Python, and an operation in a matrix product.
CALL = 3e-5
FLOP = 1e-11
# Moving one number through memory, and all that a step does to one variable for eight lambdas.
_MOVE = 50 * FLOP
_VARIABLE = 1500 * FLOP
# Adding one entry of a column to its running sums.
_AVERAGED_ENTRY = 4 * _MOVE

_ENTRIES_IN_CACHE = 2**18
#: Factoring a Hessian of more variables may keep Ctrl-C waiting.
LARGEST_QUICK_HESSIAN = 1500


def has_long_kernels(matrix: Matrix, outputs: int, is_spectral: bool = False) -> bool:
    """Say whether a problem usually needs such a Hessian."""
    needs_hessian = is_spectral or isinstance(matrix, Dense)
    return needs_hessian and min(matrix.shape) * outputs > LARGEST_QUICK_HESSIAN


# Hessians

#: The most variables whose Hessian is ever formed.
LARGEST_HESSIAN = 6000
#: An unpenalized fit on sparse columns forms its Hessian up to this size.
LARGEST_SPARSE_HESSIAN = 1000
LEAST_HESSIAN_WORTH_ROUNDING = 3 * CALL
# A short path leaves most columns out, and a dozen checks then cost less than their products.
_END_OF_A_SHORT_PATH = 0.02
# However few the rows, so many products cost less than the calls that working sets would take.
_SMALL_GRAM = 450
_SEARCH_FOR_EQUAL_ROWS = 20 * CALL
_FEWEST_AVERAGES = 8
_MOST_AVERAGED_ENTRIES = 2**21
_SPARSE_COLUMNS_PER_ROW_IF_DUAL = 15


def _pass_in_products(matrix: Matrix) -> int:
    """Return how many entries of cross-products cost as much as a pass over the rows."""
    return 10 * (matrix.stored + matrix.shape[0]) if matrix.is_sparse else matrix.stored


def scoring_by_rows_pays(matrix: Matrix, n_held_out: int) -> bool:
    """A few rows take less room than their cross-products, and are scored sooner."""
    n, p = matrix.shape
    on_rows = _pass_in_products(matrix) * n_held_out / n
    return on_rows < p * (p - _SMALL_GRAM / 2) and not matrix.passes_are_costly


def cross_products_pay(
    matrix: Matrix, n_variables: int, least_ratio: float = 0.0, n_frames: int = 1
) -> bool:
    """Say whether squared error should be solved from the products of all columns.

    `least_ratio` is the path's last lambda as a share of its first. The rows may be a stack of
    `n_frames` imputed frames, which let in no more columns than one does.
    """
    n = matrix.shape[0]
    is_quick = n_variables <= LARGEST_QUICK_HESSIAN
    leaves_most_out = least_ratio >= _END_OF_A_SHORT_PATH or n < n_frames * n_variables
    if leaves_most_out and not (is_quick or matrix.passes_are_costly):
        return False
    if matrix.is_sparse:
        return is_quick and n_variables**2 <= _SMALL_GRAM**2 / 2 + _pass_in_products(matrix)
    is_tall = n_variables <= max(n, _SMALL_GRAM) or matrix.split_by_rows
    return is_tall and n_variables <= LARGEST_HESSIAN


def dual_ridge_pays(matrix: Matrix) -> bool:
    """Say whether a ridge should be restated on as many columns as there are rows."""
    n, p = matrix.shape
    return p > 1.5 * n and n <= (500 if matrix.is_sparse else LARGEST_HESSIAN)


def dual_path_pays(matrix: Matrix) -> bool:
    """Say whether that also speeds up its path. It gives up the zeros of sparse columns."""
    n, p = matrix.shape
    return (
        matrix.passes_are_costly or not matrix.is_sparse or p > _SPARSE_COLUMNS_PER_ROW_IF_DUAL * n
    )


def pooling_may_pay(matrix: Matrix, evaluation: float) -> bool:
    """Say whether to look for equal rows, given the cost of one evaluation at every lambda."""
    n, p = matrix.shape
    return isinstance(matrix, Dense | Sparse) and n > 2 * p and evaluation > _SEARCH_FOR_EQUAL_ROWS


def factorization(hessian: float, size: float) -> float:
    """Return the cost of making a Hessian and factoring it, given that of making it."""
    return hessian + CALL + FLOP * size**3 / 2


def row_hessian(matrix: Matrix, size: int, n_terms: int) -> float:
    """Return the cost of the products for a Hessian that has so many terms of row weights."""
    n = matrix.shape[0]
    if matrix.is_sparse:
        # Each entry is put in its row, and then multiplied by the others there.
        return n_terms * (CALL + _MOVE * (matrix.stored * (4 + matrix.stored / n) + size**2))
    return n_terms * (CALL + _MOVE * (matrix.stored + size**2)) + FLOP * n * size**2


def copy_for_hessian_pays(n_used: int, width: int) -> bool:
    """Say whether to copy the columns that one term of a Hessian uses, out of `width`."""
    return 2 * n_used <= width


def curvature_rank(matrix: Matrix, size: int, rough: bool = False, n_strata: int = 1) -> int:
    """Return how many vectors of averages a family's curvature may hold."""
    # What a rough one leaves out matters only as the variables come near the rows in number.
    entries = 2 * size**2 if rough else max(_ENTRIES_IN_CACHE, matrix.stored // 8, 2 * size**2)
    # Each stratum needs some of its own. So many are never held as rows.
    affordable = max(matrix.stored, _MOST_AVERAGED_ENTRIES) // size
    of_strata = min(_FEWEST_AVERAGES * n_strata, affordable)
    return max(_FEWEST_AVERAGES, of_strata, min(size, entries // matrix.shape[0]))


def _averaging_by_column(matrix: Matrix, size: int) -> float:
    return CALL + _AVERAGED_ENTRY * size * matrix.shape[0]


def averaging_by_column_pays(matrix: Matrix, size: int, rank: int) -> bool:
    """Say whether to take so many averages of each column, and not each average of all columns."""
    return _averaging_by_column(matrix, size) < row_evaluation(matrix, rank, 1, is_compiled=False)


def averages_in_hessian(matrix: Matrix, size: int, n_strata: int) -> float:
    """Return what the averages add to the cost of a Hessian, of a loss that compares rows."""
    rank = min(curvature_rank(matrix, size, True, n_strata), matrix.shape[0])
    by_average = row_evaluation(matrix, rank, 1, is_compiled=False)
    return min(by_average, _averaging_by_column(matrix, size)) + FLOP * rank * size**2


# Evaluating the loss


def gram_evaluation(n_entries: int, n_vectors: int) -> float:
    return CALL + 2 * FLOP * n_entries * max(LANES, n_vectors)


def row_evaluation(matrix: Matrix, n_points: int, outputs: int, is_compiled: bool) -> float:
    if matrix.passes_are_costly:
        return 750 * FLOP * matrix.stored
    n_vectors = -(-n_points // LANES) * LANES * outputs
    per_entry = 22 if matrix.is_sparse else 4.5
    per_row = 110 if is_compiled else 400
    return CALL + FLOP * n_vectors * (per_entry * matrix.stored + per_row * matrix.shape[0])


# The Newton loop

#: The iterations that a batch takes with a fresh Hessian.
USUAL_ITERATIONS = 2
#: After so many conjugate steps or sweeps, the Newton loop takes stock.
MOST_STEPS = 150
#: Splitting needs about half of these iterations, if few groups come or go.
MOST_SPLITS = 24
# After so many, a search for the low-rank part would have cost no more.
_STEPS_BEFORE_LOW_RANK = 16
#: Before its first sweep, a proposal costs as much as a few of them.
SWEEPS_TO_START = 5
#: The iterations that a Hessian usually serves, of a batch whose loss is not quadratic.
ITERATIONS_A_HESSIAN = 3
#: What the 16-bit copies of a working set gain in each product.
SPEEDUP_BY_ROUNDING = 3


def usual_steps(is_ridge: bool, has_kinks: bool) -> int:
    """Return the steps to expect of a batch. Conjugate ones stumble on the kinks of a lasso."""
    return 10 if is_ridge else 120 if has_kinks else 40


def may_round_whole(matrix: Matrix) -> bool:
    """Say whether two 16-bit copies take no more room than a Hessian, or on wide data, two."""
    n, p = matrix.shape
    n_hessians = 2 if n < p else 1
    return matrix.stored <= 2 * n_hessians * min(n, p, LARGEST_HESSIAN) ** 2


def hessian_pays_for_pairs(matrix: Matrix, size: int) -> bool:
    """Pairs share their main effects, which takes some ten times the usual conjugate steps."""
    return size <= matrix.shape[0]


def active_set_step(size: int, n_nonzero: float) -> float:
    return size * (2 * _VARIABLE + 20 * FLOP * n_nonzero)


def exchanges_are_dear(size: int) -> bool:
    """Say whether the arithmetic of an active-set step outweighs its calls."""
    return active_set_step(size, size) > 2 * CALL


def active_set_batch(size: int, n_lambdas: int, is_quadratic: bool) -> float:
    """Return the cost of all steps of a batch, in which many variables come and go."""
    iterations = 1 if is_quadratic else ITERATIONS_A_HESSIAN
    return 2 * iterations * n_lambdas * active_set_step(size, size)


def sweep(matrix: Matrix, outputs: int) -> float:
    """Return the cost of a sweep of coordinate descent."""
    n, p = matrix.shape
    return outputs * (2 * _MOVE * (matrix.stored + 2 * n) + _VARIABLE * p)


def hessian_product(size: int, copies: int) -> float:
    """The Hessian may consist of several `copies` of a smaller one."""
    return CALL / 3 + FLOP * LANES * size**2 / copies


def conjugate_step(product: float, size: int) -> float:
    return product + _VARIABLE * size


def splitting_factor(size: int) -> float:
    """Return the cost of choosing a metric, and of a Cholesky factor and its inverse."""
    return 2 * group_newton_step(size)


def split(step: float) -> float:
    """Return the cost of an iteration of splitting, given that of a conjugate step."""
    return 4 * (step + CALL)


def usual_splitting(step: float, is_quadratic: bool) -> float:
    """Return what to expect of splitting for eight lambdas, counted in conjugate steps."""
    iterations = 1 if is_quadratic else ITERATIONS_A_HESSIAN
    return iterations * MOST_SPLITS / 2 * split(step) / step


def group_newton_step(n_free: float) -> float:
    return factorization(6 * (CALL + _MOVE * n_free**2), n_free)


def steps_before_newton(newton: float, step: float) -> int:
    """Return how many conjugate steps to try before Newton steps of this cost."""
    return int(30 + newton / step)


def steps_in_a_run(step: float, may_have_low_rank: bool = False) -> int:
    """Return how many steps or sweeps to take in one call, between which Ctrl-C gets through."""
    steps = int(1 + 0.1 / step)
    return min(steps, _STEPS_BEFORE_LOW_RANK) if may_have_low_rank else steps


# The path

#: A batch shares a Hessian and a working set, so its lambdas lie within this factor.
BATCH_SPAN = 4.5
LONG_BATCH_SPAN = 10.0
MOST_PANELS_ON_ONE_HESSIAN = 3
_CALLS_OF_A_BATCH = 6 * CALL
#: Past this many rows, the predictors of a whole batch no longer fit in cache.
MANY_ROWS = 2**14
#: With this many rows for each column, the curvature changes slowly along the path.
ROWS_PER_COLUMN_IF_TALL = 10
#: Checks on a rounded copy are given up once they leave this share of the variables in doubt.
MOST_DOUBTFUL_SHARE = 0.1
#: A standardized copy of so few entries is made without a second thought.
ENTRIES_WORTH_COPYING = 2**17
SMALL_WORKING_COPY = 2**20
# With more candidates, the steps that they add would outweigh the costly pass that they spare.
_COLUMNS_PER_CANDIDATE = 20


def panels_in_a_batch(evaluation: float, size: int) -> int:
    """Return for how many panels of lambdas an iteration costs less than a batch's own calls."""
    arithmetic = evaluation - CALL + LANES * active_set_step(size, size)
    return max(1, int(_CALLS_OF_A_BATCH / arithmetic))


def lambdas_in_a_costly_pass(matrix: Matrix, outputs: int) -> int:
    return int(np.clip(matrix.vectors_per_pass // outputs, 4, 24))


def rounded_checks_pay(matrix: Matrix, n_passes: int) -> bool:
    """Say whether so many more checks of all columns should go through a 16-bit copy."""
    n, p = matrix.shape
    # The bound on a rounded product grows with the rows: at 8000, it is 5% of a lasso's threshold.
    if not isinstance(matrix, Dense) or n > min(8000, 2 * p):
        return False
    return matrix.stored > _ENTRIES_IN_CACHE and (n_passes > 4 or matrix.rounded is not None)


def lambdas_among_pairs(size: int, n_nonzero: int) -> int:
    """Each lambda of a batch holds a gradient on all variables, and pairs may have millions.

    Once pairs begin to enter, a full batch would need several times the working set.
    """
    return int(np.clip(2**22 // size, 2, LANES if n_nonzero <= 100 else LANES // 2))


def screening_pays(matrix: Matrix, width: int, is_gram: bool, has_groups: bool) -> bool:
    return width > 64 and not matrix.split_by_rows and (has_groups or not is_gram)


def working_copy_pays(matrix: Matrix, width: int, n_columns: int) -> bool:
    """Say whether to copy a working set of so many columns, out of `width`."""
    is_small = 2 * n_columns <= width or matrix.shape[0] * n_columns <= SMALL_WORKING_COPY
    return is_small or matrix.is_sparse or matrix.passes_are_costly


def largest_working_share(matrix: Matrix, width: int, may_copy: bool) -> float:
    """Return the share of the variables up to which a working set pays for its checks."""
    is_dense = not matrix.is_sparse
    if is_dense and may_copy and matrix.shape[0] < 4 * width:
        return 0.8
    if is_dense and matrix.stored > SMALL_WORKING_COPY:
        # Folds hold a copy each, and two while it grows.
        return 1 / 3
    return 0.5


def candidates(matrix: Matrix, n_kept: int, group_size: float) -> tuple[int, float]:
    """Return how many groups may join a working set, and from what share of their threshold."""
    n, p = matrix.shape
    if matrix.passes_are_costly:
        affordable = min(2**24 // n, p // _COLUMNS_PER_CANDIDATE)
        return int(np.clip(affordable, 100, 2000)), 0.85
    return int(max(max(n / 4, 128) / np.sqrt(group_size), n_kept)), 0.96


# Fixed effects and random intercepts

#: Up to so many levels outside the largest factor, their system is inverted.
MOST_LEVELS_INVERTED = 2000


def dense_table_pays(n_down: int, n_across: int, n_rows: int) -> bool:
    """Say whether the table of two sets of levels is too full for a sparse matrix."""
    return n_across <= MOST_LEVELS_INVERTED and n_down * n_across <= max(3 * n_rows, 2**16)


def level_inverse(n_others: int) -> float:
    return 7 * FLOP * n_others**3 if n_others <= MOST_LEVELS_INVERTED else np.inf


def level_step(n_rows: int, n_vectors: int) -> float:
    """Return the cost of a conjugate step on the levels' system."""
    return 2 * CALL + 2 * _MOVE * n_rows * n_vectors


def steps_worth_a_level_system(n_others: int, n_rows: int) -> int:
    """Return after how many steps a search makes a new system, given the levels to invert."""
    inverted = n_others if n_others <= MOST_LEVELS_INVERTED else 0
    return int(5 + inverted**3 / (20 * inverted**2 + 2000 * n_rows))


def level_search(n_entries: int, n_points: int, is_quadratic: bool) -> float:
    """Return the cost of finding the effects, given the number of ones among the indicators."""
    n_passes = (2 if is_quadratic else 12) * -(-n_points // LANES)
    return n_passes * (5 * CALL + 600 * FLOP * n_entries)


def blocks_of_levels(n_levels: int, width: int, n_rows: int) -> int:
    """Return in how many passes to sum by level, so that the sums take less room than a column."""
    return int(np.clip(2 * n_levels * width // max(n_rows, 2**17), 1, 8))
