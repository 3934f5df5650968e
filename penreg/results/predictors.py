"""Linear predictors for new rows, which need only the terms with a nonzero coefficient."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.design import Design
from penreg.errors import PenregError
from penreg.families import Nuisance
from penreg.formula import Encoder
from penreg.formula.averages import shares_from_means, with_average_levels
from penreg.formula.variables import Variable
from penreg.inputs.arrays import SHARE_WORTH_COPYING, ArrayEncoder, as_matrix


class Stack(NamedTuple):
    """Several models: their columns, slopes as (models, outputs, columns), and intercepts."""

    columns: Indices
    slopes: Floats
    intercepts: Floats
    #: For each fixed effect or random intercept, the effects as (models, levels).
    effects: Mapping[Variable, Floats] = MappingProxyType({})
    #: Each model's own, if predictions need them. They may be made as they are read.
    nuisances: Iterable[Nuisance] | None = None


def with_recovered_shares(
    encoder: Encoder | ArrayEncoder, columns: Indices, means: Floats
) -> Encoder | ArrayEncoder:
    """Give an encoder that penreg 0.1.0 stored the shares of levels that column means reveal."""
    if isinstance(encoder, ArrayEncoder):
        return encoder
    known = encoder.recipe.shares or {}
    if len(known) == len(encoder.recipe.factors):
        return encoder
    return encoder.with_known_shares(shares_from_means(encoder.recipe, columns, means) | known)


def narrowed(
    encoder: Encoder | ArrayEncoder, stack: Stack, unseen: str
) -> tuple[Encoder | ArrayEncoder, Stack]:
    """Return an encoder of the terms that some model uses, and the models on its columns."""
    used = np.flatnonzero(stack.slopes.any(axis=(0, 1)))
    used = used[np.argsort(stack.columns[used])]
    stack = stack._replace(columns=stack.columns[used], slopes=stack.slopes[:, :, used])
    if isinstance(encoder, ArrayEncoder):
        return replace(encoder, used=stack.columns), stack

    term_of_column = encoder.layout.term_of_column
    is_used_term = np.zeros(len(encoder.layout.terms), dtype=bool)
    is_used_term[term_of_column[stack.columns]] = True
    recipe = encoder.recipe
    if not is_used_term.all():
        recipe = recipe.with_terms(is_used_term)
        new_places = np.cumsum(is_used_term[term_of_column]) - 1
        stack = stack._replace(columns=new_places[stack.columns])
    may_average = unseen == "average" or recipe.means is not None or recipe.weightless_levels
    if recipe.factors and may_average:
        recipe, transfers = with_average_levels(recipe, stack.columns)
        columns, places = np.unique(transfers.targets, return_inverse=True)
        slopes = np.zeros((len(columns), *stack.intercepts.shape))
        by_column = np.moveaxis(stack.slopes, -1, 0)
        np.add.at(slopes, places, by_column[transfers.sources] * transfers.weights[:, None, None])
        stack = stack._replace(columns=columns, slopes=np.moveaxis(slopes, 0, -1))
    return encoder if recipe is encoder.recipe else type(encoder)(recipe), stack


def linear_predictors(design: Design, stack: Stack) -> Floats:
    """Return (models, outputs, kept rows). The design has all columns, or just the stack's."""
    intercepts = stack.intercepts
    products = _products(design, stack).reshape(*intercepts.shape, design.X.shape[0])
    eta = products + intercepts[:, :, None]
    for grouping, effects in stack.effects.items():
        # The code after the last level is that of a new one.
        eta[:, 0] += np.pad(effects, ((0, 0), (0, 1)))[:, design.level_codes[grouping]]
    if design.offset is not None and design.offset.size not in (eta.shape[2], eta[0].size):
        raise PenregError(f"offset must have one column, or one for each of {len(eta[0])} outputs.")
    return eta if design.offset is None else eta + design.offset.T


def _products(design: Design, stack: Stack) -> Floats:
    columns = stack.columns
    if not len(columns):
        return np.zeros((stack.intercepts.size, design.X.shape[0]))
    matrix = as_matrix(design.X, near_zero=False)
    vectors = np.ascontiguousarray(stack.slopes).reshape(-1, len(columns))
    if len(columns) < SHARE_WORTH_COPYING * matrix.shape[1]:
        return matrix.columns(columns).times(vectors)
    if len(columns) == matrix.shape[1]:
        return matrix.times(vectors)
    padded = np.zeros((len(vectors), matrix.shape[1]))
    padded[:, columns] = vectors
    return matrix.times(padded)


def mark_gaps(eta: Floats, design: Design, stack: Stack, encoder: Encoder | ArrayEncoder) -> None:
    """Make each model's predictor NaN in the rows that lack a term which that model uses."""
    if not design.gaps_by_term:
        return
    terms = encoder.layout.term_of_column[stack.columns]
    for term, rows in design.gaps_by_term.items():
        for model in np.flatnonzero(stack.slopes[:, :, terms == term].any(axis=(1, 2))):
            eta[model][:, rows] = np.nan
