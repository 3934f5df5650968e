"""Give a factor one more level, whose effect is the training rows' average effect of the others.

A row at that level gets the mean of the linear predictors that it would get at each known level,
weighted by the levels' shares of the training weight. The mean is taken of the coefficients, not
of the rows, so a design that is sparse or lazy stays so. Each factor is averaged by itself.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.formula.coding import Block, Coded, CodedTerm, Plain, Product, width_of
from penreg.formula.recipe import Recipe
from penreg.formula.variables import AVERAGE_LEVEL, Variable


class Transfers(NamedTuple):
    """Each adds `weights` times the slope at a position in `sources` to a column in `targets`."""

    sources: Indices
    targets: Indices
    weights: Floats


def level_shares(
    recipe: Recipe, level_codes: Mapping[Variable, Indices], weights: Floats
) -> dict[Variable, Floats]:
    """Return the share of the weight that each level of each factor has."""
    shares = {}
    for factor in recipe.factors:
        totals = np.bincount(level_codes[factor], weights, len(factor.code_of_level))
        shares[factor] = totals / totals.sum()
    return shares


def shares_from_means(recipe: Recipe, columns: Indices, means: Floats) -> dict[Variable, Floats]:
    """Return the shares that the means of some columns reveal, and NaN for the others.

    The mean of a main effect's dummy is its level's share.
    """
    mean_of = dict(zip(columns.tolist(), means.tolist(), strict=True))
    shares = {factor: np.full(len(factor.code_of_level), np.nan) for factor in recipe.factors}
    for piece, start, end in _pieces(recipe.blocks):
        if isinstance(piece, Plain) or len(piece) > 1 or piece[0].variable not in shares:
            continue
        known = [mean_of.get(column, np.nan) for column in range(start, end)]
        shares[piece[0].variable][_first_level(piece[0]) :] = known
    for factor_shares in shares.values():
        is_unknown = np.isnan(factor_shares)
        if np.count_nonzero(is_unknown) == 1:
            factor_shares[is_unknown] = 1 - np.nansum(factor_shares)
        np.clip(factor_shares, 0, 1, out=factor_shares)
    return shares


def with_average_levels(recipe: Recipe, columns: Indices) -> tuple[Recipe, Transfers]:
    """Return a recipe with the average levels, and how its slopes follow from those of `columns`.

    `columns` is sorted. A factor gets no such level if a share that it needs is unknown.
    """
    known = recipe.shares or {}
    shares = {factor: known[factor] for factor in recipe.factors if factor in known}
    for piece, _, places in _used_pieces(recipe.blocks, columns):
        if isinstance(piece, Plain):
            continue
        for coded, positions in zip(piece, _unravelled(piece, places), strict=True):
            if coded.variable in shares and np.isnan(_shares_at(coded, positions, shares)).any():
                del shares[coded.variable]

    extended = {factor: _with_average_level(factor, shares[factor]) for factor in shares}
    blocks = [_with_variables(block, extended) for block in recipe.blocks]
    transfers = []
    pieces = zip(_used_pieces(recipe.blocks, columns), _pieces(blocks), strict=True)
    for (piece, sources, places), (_, new_start, _) in pieces:
        if isinstance(piece, Plain):
            within = Transfers(sources, places, np.ones(len(places)))
        else:
            within = _averaged(piece, sources, places, shares)
        transfers.append(within._replace(targets=within.targets + new_start))
    joined = Transfers(*map(np.concatenate, zip(*transfers, strict=True)))
    return replace(recipe, blocks=blocks), joined


def _averaged(
    product: Product, sources: Indices, places: Indices, shares: Mapping[Variable, Floats]
) -> Transfers:
    """Send each slope to its own column, and a share of it to those that average over it."""
    origins = np.arange(len(places))
    targets = np.zeros(len(places), dtype=np.intp)
    weights = np.ones(len(places))
    stride = 1
    for coded, positions in zip(product, _unravelled(product, places), strict=True):
        own = targets + stride * positions[origins]
        # A margin has a value at the average level, and so needs no column for it.
        if coded.variable not in shares or coded.is_margin:
            targets = own
            stride *= coded.width
            continue
        share = _shares_at(coded, positions[origins], shares)
        targets = np.append(own, targets + stride * coded.width)
        weights = np.append(weights, weights * share)
        origins = np.append(origins, origins)
        stride *= coded.width + 1
    return Transfers(sources[origins], targets, weights)


def _pieces(blocks: Sequence[Block]) -> list[tuple[Plain | Product, int, int]]:
    """Return each run of plain columns and each product, with its first and last column + 1."""
    pieces: list[tuple[Plain | Product, int, int]] = []
    start = 0
    for block in blocks:
        for piece in block.products if isinstance(block, CodedTerm) else [block]:
            end = start + (len(piece.names) if isinstance(piece, Plain) else width_of(piece))
            pieces.append((piece, start, end))
            start = end
    return pieces


def _used_pieces(
    blocks: Sequence[Block], columns: Indices
) -> list[tuple[Plain | Product, Indices, Indices]]:
    """Return each piece, the positions in `columns` that fall in it, and their places in it."""
    used = []
    for piece, start, end in _pieces(blocks):
        positions = np.arange(*np.searchsorted(columns, [start, end]))
        used.append((piece, positions, columns[positions] - start))
    return used


def _unravelled(product: Product, places: Indices) -> tuple[Indices, ...]:
    """Return, for each member of a product, which of its own columns these columns have."""
    return np.unravel_index(places, [coded.width for coded in product], order="F")


def _first_level(coded: Coded) -> int:
    return 0 if coded.full else 1


def _shares_at(coded: Coded, positions: Indices, shares: Mapping[Variable, Floats]) -> Floats:
    """Return the means of some of a factor's columns."""
    means = shares[coded.variable]
    if coded.variable.shape == "steps":
        n_bands = len(coded.variable.bands)
        means = np.append(np.cumsum(means[:n_bands][::-1])[::-1], means[n_bands:])
    return means[positions + _first_level(coded)]


def _with_average_level(factor: Variable, shares: Floats) -> Variable:
    extended = copy.copy(factor)
    if factor.margin is not None:
        extended.margin = np.vstack([factor.margin, shares @ factor.margin])
    extended.code_of_level = factor.code_of_level | {AVERAGE_LEVEL: len(factor.code_of_level)}
    extended.levels = list(extended.code_of_level)
    return extended


def _with_variables(block: Block, substitutes: Mapping[Variable, Variable]) -> Block:
    if isinstance(block, Plain):
        return block
    products = [
        tuple(c._replace(variable=substitutes.get(c.variable, c.variable)) for c in product)
        for product in block.products
    ]
    return CodedTerm(tuple(products))
