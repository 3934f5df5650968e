"""Pose the specification of a fit again: on other rows, on another response, or altered."""

from dataclasses import replace
from typing import Any

import numpy as np

from penreg.arrays import Indices
from penreg.design import Design, Omissions
from penreg.errors import PenregError
from penreg.families import Outcome, choose_family
from penreg.formula import Encoder
from penreg.inputs.arrays import ArrayEncoder, as_matrix
from penreg.parallel import single_threaded_blas
from penreg.results.posing import Posed, describe, pose_formula
from penreg.results.training import Training
from penreg.selection.samples import posed_again


@single_threaded_blas()
def reposed(
    posed: Posed,
    rows: Indices | None = None,
    *,
    counts: Indices | None = None,
    outcome: Outcome | None = None,
    relearn: bool = False,
    **changes: Any,
) -> Posed:
    """Return the fit, unsolved, with what is given in place of its own.

    Args:
        rows: Sorted positions among the rows that the fit used.
        counts: For each row that the fit used, the number that multiplies its weight.
        outcome: Another response, for all of the rows that the fit used.
        relearn: Learn the encoding from `rows` too: levels, knots, scales and imputed means. By
            default the columns stay as they are, and only their standardization is new.
        changes: Options of `fit`.
    """
    posed.training.require_unchanged()
    if changes:
        options = replace(posed.specification.options, **changes)
        posed = posed._replace(specification=replace(posed.specification, options=options))
    assert outcome is None or not relearn, "An encoding is learned with the data's own response."
    if counts is not None:
        outcome = (outcome or posed.problem.outcome).reweighted(counts)
    if relearn and rows is None:
        rows = np.arange(posed.problem.matrix.shape[0])
    encoder = posed.description.encoder
    if relearn and isinstance(encoder, Encoder) and not encoder.recipe.suits_any_rows:
        return _encoded_again(posed, rows, counts)
    on_rows = _on_same_columns(posed, rows, outcome, has_new_family="family" in changes)
    if relearn and isinstance(encoder, ArrayEncoder) and encoder.means is not None:
        return _imputed_again(posed, on_rows, rows, encoder)
    return on_rows


def _on_same_columns(
    posed: Posed, rows: Indices | None, outcome: Outcome | None, has_new_family: bool
) -> Posed:
    specification, description, training, problem = posed
    options = specification.options
    family = choose_family(options.family, options.ties) if has_new_family else problem.family
    options = options.settled(family, description.layout, None)
    problem = posed_again(
        problem,
        rows,
        outcome=outcome,
        family=family,
        settings=options.settings(description.layout, family),
    )
    family.require_information(problem.outcome, problem.outcome.name)
    if rows is not None:
        index = training.index[training.kept][rows]
        design = Design(None, index, np.ones(len(rows), dtype=bool))
        training = Training(problem, False, design, None)
    return Posed(
        replace(specification, options=options),
        describe(specification.call, description.encoder, problem, Omissions()),
        training,
        problem,
    )


def _encoded_again(posed: Posed, rows: Any, counts: Indices | None) -> Posed:
    specification, description, training, _ = posed
    if specification.formula is None or training.frame is None:
        raise _cannot_relearn()
    data = training.frame.take(np.flatnonzero(training.kept)[rows])
    weights: Any = specification.weights
    if weights is None and training.weights is not None:
        weights = training.weights[rows]
    encoded = pose_formula(specification, data, weights, written_for=description.layout)
    if counts is None:
        return encoded
    return reposed(encoded, counts=counts[rows][encoded.training.kept])


def _imputed_again(whole: Posed, on_rows: Posed, rows: Any, encoder: ArrayEncoder) -> Posed:
    """An array's encoding has learned only the means that fill its gaps."""
    training = whole.training
    if training.filled_cells is None:
        raise _cannot_relearn()
    is_gap = training.filled_cells[np.flatnonzero(training.kept)[rows]].toarray()
    matrix = on_rows.problem.matrix
    X = matrix.to_array() + (0.0 if matrix.origin is None else matrix.origin)
    means = X.sum(axis=0, where=~is_gap) / np.maximum(np.count_nonzero(~is_gap, axis=0), 1)
    problem = posed_again(on_rows.problem, matrix=as_matrix(np.where(is_gap, means, X)))
    encoder = replace(encoder, means=means)
    description = describe(on_rows.specification.call, encoder, problem, Omissions())
    return on_rows._replace(description=description, problem=problem)


def _cannot_relearn() -> PenregError:
    return PenregError(
        "This path lacks what its encoding was learned from: it was stored by penreg 0.1.0, or "
        "imputes a Dask array. Fit it again, on data in memory."
    )
