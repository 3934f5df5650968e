"""Every constant that trades one kind of work against another.

None of them can change a solution, only the time and memory that it takes. Costs are rough seconds
on one core, of which only the ratios matter.
"""

import numpy as np

from penreg.matrices.base import Matrix
from penreg.matrices.dense import Dense
from penreg.simd.vectors import LANES

#: A call from Python, and an operation in a matrix product.
CALL = 3e-5
FLOP = 1e-11


#: Factoring a Hessian of more variables may keep Ctrl-C waiting.
LARGEST_QUICK_HESSIAN = 1500


def has_long_kernels(matrix: Matrix, outputs: int) -> bool:
    """Say whether a problem usually needs such a Hessian."""
    is_dense = isinstance(matrix, Dense)
    return is_dense and min(matrix.shape) * outputs > LARGEST_QUICK_HESSIAN


# Hessians

#: The most variables whose Hessian is ever formed.
LARGEST_HESSIAN = 6000
#: An unpenalized fit on sparse columns forms its Hessian up to this size.
LARGEST_SPARSE_HESSIAN = 1000
LEAST_HESSIAN_WORTH_ROUNDING = 3 * CALL
#: Cross-products are extended, and not made afresh, while at most this share of columns is new.
MOST_NEW_SHARE_OF_A_GRAM = 0.5
# A short path leaves most columns out, and a dozen checks then cost less than their products.
_END_OF_A_SHORT_PATH = 0.02
_LARGEST_GRAM_OF_A_SHORT_PATH = 1500
_LARGEST_GRAM_IF_WIDE = 600


def cross_products_pay(
    matrix: Matrix, n_variables: int, has_groups: bool, least_ratio: float = 0.0
) -> bool:
    """Say whether squared error should be solved from the products of all columns.

    `least_ratio` is the path's last lambda as a share of its first.
    """
    n = matrix.shape[0]
    is_short = least_ratio >= _END_OF_A_SHORT_PATH
    if is_short and n_variables > _LARGEST_GRAM_OF_A_SHORT_PATH and not matrix.passes_are_costly:
        return False
    if matrix.is_sparse:
        # An entry of the products costs about a tenth of a row's or an entry's part in a pass.
        return n_variables <= 300 or n_variables**2 <= min(10 * (matrix.stored + n), 1500**2)
    is_tall = n_variables <= n or matrix.split_by_rows
    # Then all products cost less than the calls that a lasso's working sets would take.
    most_if_wide = 0 if has_groups else min(4 * n, _LARGEST_GRAM_IF_WIDE)
    is_small = n_variables <= max(LARGEST_GRAM_IN_ONE_BATCH, most_if_wide)
    return (is_tall or is_small) and n_variables <= LARGEST_HESSIAN


def dual_ridge_pays(matrix: Matrix) -> bool:
    """Say whether a ridge should be restated on as many columns as there are rows."""
    n, p = matrix.shape
    return p > 1.5 * n and n <= (500 if matrix.is_sparse else LARGEST_HESSIAN)


def factorization(hessian: float, size: int) -> float:
    """Return the cost of making a Hessian and factoring it, given that of making it."""
    return hessian + CALL + 0.4 * FLOP * size**3


def row_hessian(matrix: Matrix, size: int, n_terms: int) -> float:
    """Return the cost of the products for a Hessian that has so many terms of row weights."""
    n = matrix.shape[0]
    if matrix.is_sparse:
        products = 0.0
        copying = matrix.stored * (200 + 40 * matrix.stored / n)
    else:
        products = 0.75 * n * size**2
        copying = 50 * matrix.stored
    return n_terms * (CALL + FLOP * (copying + 80 * size**2)) + FLOP * products


def copy_for_hessian_pays(n_used: int, width: int) -> bool:
    """Say whether to copy the columns that one term of a Hessian uses, out of `width`."""
    return 1.5 * n_used < width


def curvature_rank(matrix: Matrix, size: int, rough: bool = False) -> int:
    """Return how many vectors of averages a family's curvature may hold."""
    # What a rough one leaves out matters only as the variables come near the rows in number.
    entries = 2 * size**2 if rough else max(2**18, matrix.stored // 8, 2 * size**2)
    return max(12 if rough else 8, min(size, entries // matrix.shape[0]))


def averages_in_hessian(matrix: Matrix, size: int) -> float:
    """Return what the averages add to the cost of a Hessian, of a loss that compares rows."""
    rank = min(curvature_rank(matrix, size, rough=True), matrix.shape[0])
    per_entry = 22 if matrix.is_sparse else 3
    per_average = 300 * matrix.shape[0] + per_entry * matrix.stored + 0.75 * size**2
    return 3 * CALL + FLOP * rank * per_average


# Evaluating the loss


def gram_evaluation(n_entries: int, n_vectors: int) -> float:
    return CALL + 2 * FLOP * n_entries * max(6, n_vectors)


def row_evaluation(matrix: Matrix, n_points: int, outputs: int, is_compiled: bool) -> float:
    if matrix.passes_are_costly:
        return 750 * FLOP * matrix.stored
    n_vectors = -(-n_points // LANES) * LANES * outputs
    per_entry = 22 if matrix.is_sparse else 4.5
    per_row = 110 if is_compiled else 400
    return CALL + FLOP * n_vectors * (per_entry * matrix.stored + per_row * matrix.shape[0])


# The Newton loop

#: The iterations that a batch takes with a fresh Hessian, and the fewest that a model is kept for.
USUAL_ITERATIONS = 2
LEAST_ITERATIONS_A_MODEL = 2.5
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
    """Say whether two 16-bit copies take no more room than the Hessian that they spare."""
    return 2 * matrix.stored <= 4 * min(*matrix.shape, LARGEST_HESSIAN) ** 2


def hessian_pays_for_pairs(matrix: Matrix, size: int) -> bool:
    """Pairs share their main effects, which takes some ten times the usual conjugate steps."""
    return size <= matrix.shape[0]


def active_set_step(size: int, n_nonzero: float) -> float:
    return FLOP * size * (3000 + 20 * n_nonzero)


def active_set_batch(size: int, n_lambdas: int, is_quadratic: bool) -> float:
    """Return the cost of all steps of a batch, in which many variables come and go."""
    return (2 if is_quadratic else 6) * n_lambdas * active_set_step(size, size)


def sweep(matrix: Matrix, outputs: int) -> float:
    """Return the cost of a sweep of coordinate descent."""
    n, p = matrix.shape
    return FLOP * outputs * (100 * matrix.stored + 1500 * p + 250 * n)


def hessian_product(size: int, copies: int) -> float:
    """The Hessian may consist of several `copies` of a smaller one."""
    return CALL / 3 + 1.2 * FLOP * LANES * size**2 / copies


def conjugate_step(product: float, size: int) -> float:
    return product + 150 * FLOP * LANES * size


def group_newton_step(n_free: float) -> float:
    return 6 * CALL + FLOP * n_free**2 * (0.5 * n_free + 300)


def steps_before_newton(newton: float, step: float) -> int:
    """Return how many conjugate steps to try before Newton steps of this cost."""
    return int(30 + newton / step)


def steps_before_review(budget: float, step: float) -> int:
    """Return after how many conjugate steps the Newton loop takes stock."""
    return int(min(max(budget / step, 60), 400))


def steps_in_a_run(step: float, may_have_low_rank: bool = False) -> int:
    """Return how many steps or sweeps to take in one call, between which Ctrl-C gets through."""
    steps = 1 + 0.1 / step
    if may_have_low_rank:
        # By then, a search for the low-rank part would have cost no more.
        steps = min(steps, 12 + 10 * CALL / step)
    return int(steps)


# The path

#: A batch shares a Hessian and a working set, so its lambdas lie within this factor.
BATCH_SPAN = 4.5
LONG_BATCH_SPAN = 10.0
#: Up to this many variables, one batch on cross-products takes the whole path.
LARGEST_GRAM_IN_ONE_BATCH = 100
#: Past this many rows, the predictors of a whole batch no longer fit in cache.
MANY_ROWS = 2**14
#: With this many rows for each column, the curvature changes slowly along the path.
ROWS_PER_COLUMN_IF_TALL = 10
#: Checks on a rounded copy are given up once they leave this share of the variables in doubt.
MOST_DOUBTFUL_SHARE = 0.1
#: A standardized copy of so few entries is made without a second thought.
ENTRIES_WORTH_COPYING = 2**17
SMALL_WORKING_COPY = 2**20


def calls_cost_most(matrix: Matrix, outputs: int, is_gram: bool) -> bool:
    """Say whether the calls cost more than the arithmetic. A sparse entry counts as four."""
    entries_of_rows = matrix.stored * (4 if matrix.is_sparse else 1)
    entries = matrix.shape[1] ** 2 if is_gram else entries_of_rows
    return entries * outputs < 2**14


def lambdas_in_a_costly_pass(matrix: Matrix, outputs: int) -> int:
    return int(np.clip(matrix.vectors_per_pass // outputs, 4, 24))


def rounded_checks_pay(matrix: Matrix, n_passes: int) -> bool:
    """Say whether so many more checks of all columns should go through a 16-bit copy."""
    n, p = matrix.shape
    # The bound on a rounded product grows with the rows: at 8000, it is 5% of a lasso's threshold.
    if not isinstance(matrix, Dense) or n > min(8000, 2 * p):
        return False
    return matrix.stored > 2**18 and (n_passes > 4 or matrix.rounded is not None)


def lambdas_among_pairs(size: int, n_nonzero: int) -> int:
    """Each lambda of a batch holds a gradient on all variables, and pairs may have millions.

    Once pairs begin to enter, a full batch would need several times the working set.
    """
    return int(np.clip(2**22 // size, 2, LANES if n_nonzero <= 100 else LANES // 2))


def screening_pays(matrix: Matrix, size: int, is_gram: bool, has_groups: bool) -> bool:
    if size <= 64 or matrix.split_by_rows:
        return False
    if is_gram:
        return has_groups
    return size > 160 or matrix.shape[0] < ROWS_PER_COLUMN_IF_TALL * size


def working_copy_pays(matrix: Matrix, width: int, n_columns: int) -> bool:
    """Say whether to copy a working set of so many columns, out of `width`."""
    is_small = 2 * n_columns <= width or matrix.shape[0] * n_columns <= SMALL_WORKING_COPY
    return is_small or matrix.is_sparse or matrix.passes_are_costly


def largest_working_share(matrix: Matrix, width: int, may_copy: bool) -> float:
    """Return the share of the variables up to which a working set pays for its checks."""
    if matrix.is_sparse:
        return 0.5
    if matrix.shape[0] < 4 * width and may_copy:
        return 0.8
    if matrix.stored > SMALL_WORKING_COPY:
        # Folds hold a copy each, and two while it grows.
        return 1 / 3
    return 0.5


def candidates(matrix: Matrix, n_kept: int, group_size: float) -> tuple[int, float]:
    """Return how many groups may join a working set, and from what share of their threshold."""
    n = matrix.shape[0]
    if matrix.passes_are_costly:
        return int(np.clip(2**24 // n, 100, 2000)), 0.85
    if matrix.is_sparse:
        return max(n // 8, 2 * n_kept, 64), 0.94
    return int(max(min(n / 3, 200) / group_size**0.5, 0.6 * n_kept, 32)), 0.97


# Fixed effects and random intercepts

#: Up to so many levels outside the largest factor, their system is inverted.
MOST_LEVELS_INVERTED = 2000


def dense_table_pays(n_down: int, n_across: int, n_rows: int) -> bool:
    """Say whether the table of two sets of levels is too full for a sparse matrix."""
    return n_across <= MOST_LEVELS_INVERTED and n_down * n_across <= max(3 * n_rows, 2**16)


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
