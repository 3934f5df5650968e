"""The problems on two complementary halves of the rows, balanced by class or event."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.selection.folds import make_folds
from penreg.selection.samples import posed_again, training_sample
from penreg.solver import CrossProducts, Problem

Halving = Callable[[np.random.Generator], Iterator[Problem]]

_BLOCKS = 200
_FEWEST_ROWS_FOR_BLOCKS = 25 * _BLOCKS
_MOST_COLUMNS_FOR_BLOCKS = 200


def _by_rows(problem: Problem, groups: Any, rng: np.random.Generator) -> Iterator[Problem]:
    first, second = make_folds(2, problem.outcome, groups, 1, rng)[0]
    if problem.products is None and not problem.matrix.passes_are_costly:
        yield posed_again(problem, first.test)
        yield posed_again(problem, second.test)
        return
    rest, held_out = training_sample(problem, first)
    yield posed_again(problem, rest)
    yield posed_again(problem, held_out or training_sample(problem, second)[0])


def _by_blocks(
    problem: Problem, origin: Floats, sums: Floats, rows: Indices, rng: np.random.Generator
) -> Iterator[Problem]:
    is_first = rng.permutation(len(sums)) % 2.0
    for shares in (is_first, 1 - is_first):
        products = CrossProducts(origin, np.tensordot(shares, sums, 1), int(shares @ rows))
        yield posed_again(problem, products)


def halving(problem: Problem, groups: Any, rng: np.random.Generator) -> Halving:
    """Return a function that splits the rows at random, and yields each half's problem in turn.

    Tall squared-error problems are read only once: their rows are dealt into small random blocks,
    and a half is the sum of half of the blocks' cross-products.
    """
    matrix, outcome, products = problem.matrix, problem.outcome, problem.products
    is_tall = problem.rows_used() >= _FEWEST_ROWS_FOR_BLOCKS
    is_tall = is_tall and matrix.shape[1] <= _MOST_COLUMNS_FOR_BLOCKS
    has_cheap_rows = not (matrix.is_sparse or matrix.passes_are_costly)
    is_grouped = groups is not None or outcome.clusters is not None
    if products is None or is_grouped or not (is_tall and has_cheap_rows):
        return partial(_by_rows, problem, groups)
    blocks = [
        CrossProducts.of(matrix.rows(block.test), outcome[block.test], products.origin)
        for block in make_folds(_BLOCKS, outcome, None, 1, rng)[0]
    ]
    sums, rows = np.array([one.sums for one in blocks]), np.array([one.rows for one in blocks])
    return partial(_by_blocks, problem, products.origin, sums, rows)
