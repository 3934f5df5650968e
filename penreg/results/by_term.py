"""New rows taken apart: into the columns of the design, or into what each term adds."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Indices
from penreg.design import Design
from penreg.errors import PenregError
from penreg.formula import Encoder
from penreg.formula.averages import with_average_levels
from penreg.formula.limits import beyond_memory
from penreg.formula.origins import without_origins
from penreg.inputs.arrays import ArrayEncoder, as_matrix
from penreg.inputs.kept_rows import is_sparse
from penreg.inputs.lazy import computed, is_dask
from penreg.results.description import Description
from penreg.results.effect_terms import named_groupings
from penreg.results.predictors import Stack


def design_frame(
    description: Description, encoder: Encoder | ArrayEncoder, new: Any, unseen: str
) -> pd.DataFrame:
    """Return a column for each coefficient. `encoder` knows the shares of its levels."""
    n_columns = len(description.layout.columns)
    transfers = None
    if isinstance(encoder, ArrayEncoder):
        design = replace(encoder, has_offset=False).transform(new)
    else:
        recipe = without_origins(encoder.recipe)
        recipe = replace(recipe, offsets=[], strata=[], fixed=[], random=[])
        may_average = unseen == "average" or recipe.means is not None or recipe.weightless_levels
        if recipe.factors and may_average:
            recipe, transfers = with_average_levels(recipe, np.arange(n_columns))
        design = type(encoder)(recipe).transform(new, unseen=unseen)
    values = _zeros(design, len(description.index), "columns")
    X = _in_memory(design.X, np.arange(design.X.shape[1]))
    if transfers is not None:
        from scipy import sparse

        places = (transfers.targets, transfers.sources)
        X = X @ sparse.csc_array((transfers.weights, places), shape=(X.shape[1], n_columns))
    n_intercepts = int(description.has_intercept)
    values[:, :n_intercepts] = 1
    values[design.kept, n_intercepts:] = X.toarray() if is_sparse(X) else X
    values[~design.kept] = np.nan
    return pd.DataFrame(values, design.index.view(), description.index.view(), copy=False)


def term_frames(
    description: Description,
    whole: Stack,
    encoder: Encoder | ArrayEncoder,
    stack: Stack,
    design: Design,
    etas: Floats,
) -> list[pd.DataFrame]:
    """Return, for each model, what each term adds to `etas`, its linear predictors.

    `encoder`, `stack` and `design` have only the terms that some model of `whole` uses.
    """
    from scipy import sparse

    layout = description.layout
    terms = stack.columns
    if isinstance(encoder, Encoder):
        used = np.unique(layout.term_of_column[whole.columns[whole.slopes.any(axis=(0, 1))]])
        terms = used[encoder.layout.term_of_column[stack.columns]]
    used, term_of_column = np.unique(terms, return_inverse=True)
    X = _in_memory(design.X, stack.columns)
    names = _names(description, design)
    rows = np.flatnonzero(design.kept)
    n_outputs = stack.slopes.shape[1]
    offsets = None if design.offset is None else np.broadcast_to(design.offset.T, etas[0].shape)

    def parts(model: int, output: int, values: Floats) -> None:
        values[:, 0] = stack.intercepts[model, output]
        places = (np.arange(len(terms)), term_of_column)
        by_term = sparse.csc_array((stack.slopes[model, output], places), (len(terms), len(used)))
        added = X @ by_term
        values[np.ix_(rows, 1 + used)] = added.toarray() if is_sparse(added) else added
        for k, (grouping, effects) in enumerate(stack.effects.items(), 1 + len(layout.terms)):
            # The code after the last level is that of a new one.
            values[rows, k] = np.append(effects[model], 0)[design.level_codes[grouping]]
        if offsets is not None:
            values[rows, -1] = offsets[output]
        values[~design.kept] = np.nan
        values[rows[np.isnan(etas[model, output])]] = np.nan

    columns = pd.Index(names)
    if description.family.has_many_outputs:
        columns = pd.MultiIndex.from_product([description.outputs, names], names=["output", "term"])
    everything = _zeros(design, len(etas) * len(columns), "terms")
    frames = []
    for model, values in enumerate(np.hsplit(everything, len(etas))):
        for output, own in enumerate(np.hsplit(values, n_outputs)):
            parts(model, output, own)
        frames.append(pd.DataFrame(values, design.index.view(), columns, copy=False))
    return frames


def _names(description: Description, design: Design) -> list[str]:
    encoder = description.encoder
    # A column may be called "Intercept" where the model has none of its own.
    terms = [f"`{name}`" if name == "Intercept" else name for name in description.layout.terms]
    names = ["Intercept", *terms]
    if isinstance(encoder, Encoder):
        names += named_groupings(encoder.recipe, set(names))
    if design.offset is not None:
        names.append("(offset)" if "offset" in names else "offset")
    return names


def _in_memory(X: Any, columns: Indices) -> Any:
    """Return an array, dense or sparse. `X` has all columns, or just these."""
    if X.shape[1] == len(columns):
        columns = np.arange(len(columns))
    if not len(columns):
        return np.zeros((X.shape[0], 0))
    if is_sparse(X):
        return X.tocsc()[:, columns]
    if is_dask(X):
        return computed(X[:, columns])
    return as_matrix(X, near_zero=False).columns(columns).to_array()


def _zeros(design: Design, width: int, what: str) -> Floats:
    n_rows = len(design.kept)
    if excess := beyond_memory(8 * n_rows * width):
        raise PenregError(f"{width:,} {what} of {n_rows:,} rows need {excess}. Give fewer rows.")
    return np.zeros((n_rows, width), order="F")
