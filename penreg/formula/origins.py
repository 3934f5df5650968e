"""Measure a number that lies far from 0 from its mean, within the pairs that it is part of.

The product of such a number with another column is a multiple of that column, but for its last few
digits. The centred product keeps what is new. Together with the main effects the two span the same
space, so under hierarchy they give the same fit, and one's coefficients follow from the other's.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from penreg.arrays import Floats
from penreg.formula.coding import Block, Coded, CodedTerm, Plain
from penreg.formula.recipe import Recipe
from penreg.formula.variables import Variable

# Up to this many standard deviations from 0, a product's variance keeps half of its digits.
_FAR = 1e4

#: Gives the means and the standard deviations of the columns of each variable.
Moments = Callable[[list[Variable]], Iterable[tuple[Floats, Floats]]]


def with_origins(recipe: Recipe, moments_of: Moments) -> Recipe:
    """Return a recipe whose pairs centre the numbers that need it, and set their `origin`."""
    numbers = [one for one in recipe.predictors if one.levels is None and not one.shape]
    if not numbers:
        return recipe
    for variable, (means, spreads) in zip(numbers, moments_of(numbers), strict=True):
        is_far = (spreads > 0) & (np.abs(means) > _FAR * spreads)
        if is_far.any():
            variable.origin = np.where(is_far, means, 0.0)
    if all(variable.origin is None for variable in numbers):
        return recipe
    return replace(recipe, blocks=[_recoded(block, is_centred=True) for block in recipe.blocks])


def without_origins(recipe: Recipe) -> Recipe:
    """Return the recipe of the formula's own columns."""
    if not has_origins(recipe):
        return recipe
    return replace(recipe, blocks=[_recoded(block, is_centred=False) for block in recipe.blocks])


def has_origins(recipe: Recipe) -> bool:
    return any(variable.origin is not None for variable in recipe.predictors)


def _recoded(block: Block, is_centred: bool) -> Block:
    if isinstance(block, Plain) or not _is_pair(block) or block.products[-1][0].is_margin:
        return block
    pair = tuple(
        coded if coded.variable.origin is None else coded._replace(is_centred=is_centred)
        for coded in block.products[-1]
    )
    return CodedTerm((*block.products[:-1], pair))


def _is_pair(term: CodedTerm) -> bool:
    return len(term.products[-1]) == 2


def _pairs(recipe: Recipe) -> Iterator[tuple[Coded, ...]]:
    """Yield the members of each pair, in the order of `Layout.pairs`."""
    for block in recipe.blocks:
        if isinstance(block, CodedTerm) and _is_pair(block):
            yield block.products[-1]


def centred_labels(recipe: Recipe) -> list[str]:
    if not has_origins(recipe):
        return []
    members = (coded for pair in _pairs(recipe) for coded in pair if coded.is_centred)
    return list(dict.fromkeys(coded.variable.label for coded in members))


def uncentre(recipe: Recipe, slopes: Floats) -> Floats:
    """Restate slopes, a row for each column, on the formula's own products, in place.

    Return what that adds to each intercept.
    """
    constants = np.zeros(slopes.shape[1])
    if not has_origins(recipe):
        return constants
    layout = recipe.layout
    starts = layout.term_of_column.searchsorted(np.arange(len(layout.terms) + 1))
    is_used = np.logical_or.reduceat(slopes.any(axis=1), starts[:-1])

    def of_term(term: int) -> Floats:
        return slopes[starts[term] : starts[term + 1]]

    pairs = zip(_pairs(recipe), layout.pairs.terms, layout.pairs.parents, strict=True)
    for (first, second), term, parents in pairs:
        if not (is_used[term] and (first.is_centred or second.is_centred)):
            continue
        # The first member varies fastest.
        table = of_term(term).reshape(second.width, first.width, -1)
        of_first = np.einsum("s,sfk->fk", second.origin, table)
        of_term(parents[0])[:] -= of_first
        of_term(parents[1])[:] -= np.einsum("f,sfk->sk", first.origin, table)
        constants += first.origin @ of_first
    return constants
