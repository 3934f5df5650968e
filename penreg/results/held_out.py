"""Predict some rows of a path's data by a model that was fitted to others."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Indices
from penreg.assessing.predictions import Predictions
from penreg.design import Design
from penreg.errors import PenregError
from penreg.families.baseline import MOST_CURVE_VALUES
from penreg.formula import Encoder
from penreg.results.model import Model
from penreg.results.predictors import linear_predictors
from penreg.results.solved_path import SolvedPath
from penreg.selection.curves import Choice, Curves


def from_nuisances(
    path: SolvedPath, curves: Curves, choice: Choice, type: str, times: Any
) -> Iterator[pd.Series | pd.DataFrame]:
    """Yield each repeat's held-out predictions of a type that the nuisance parameters give."""
    problem = path._problem(reads_rows=True)
    outcome: Any = problem.outcome
    training = path._training
    if times is None and problem.family.reads_survival:
        times = np.unique(outcome.stop[outcome.y[0] > 0])
    if np.size(times) * len(training.kept) > MOST_CURVE_VALUES:
        raise PenregError(
            f"times must give at most {MOST_CURVE_VALUES:,} values over all rows; there are "
            f"{np.size(times):,} times and {len(training.kept):,} rows. Pass a few times."
        )
    used = np.flatnonzero(training.kept)
    scores = iter(curves.scores[choice.curve])
    for folds in curves.rounds:
        values = None
        for fold in folds:
            nuisance, eta = next(scores).with_nuisance(problem, fold, choice.row)
            n_rows = len(fold.test)
            strata = outcome[fold.test].strata_labels()
            rows = Design(None, pd.RangeIndex(n_rows), np.ones(n_rows, dtype=bool), strata=strata)
            predicted, columns = nuisance.predict(type, eta, rows, times, "nan")
            if values is None:
                values = np.full((len(training.kept), predicted.shape[1]), np.nan)
            values[used[fold.test]] = predicted
        assert values is not None
        if columns is None:
            yield path._description.per_output(values, training.index)
        else:
            yield pd.DataFrame(values, training.index.view(), columns, copy=False)


def predicted_rows(
    path: SolvedPath, model: Model, rows: Indices, times: Floats
) -> tuple[Indices, Predictions]:
    """Return those of the rows that the model can predict, and its predictions for them.

    `rows` are sorted positions among those that the path used. A new level gets the average effect.
    """
    encoder = path._description.encoder
    if isinstance(encoder, Encoder) and not encoder.recipe.suits_any_rows:
        rows, eta = _from_frame(path, model, rows)
    else:
        eta = _from_matrix(path, model, rows)
    outcome = path._posed.outcome[rows].reweighted()
    return rows, Predictions.of(model._description.family, model._nuisance, eta, outcome, times)


def _from_frame(path: SolvedPath, model: Model, rows: Indices) -> tuple[Indices, Floats]:
    training = path._training
    frame = training.frame.take(np.flatnonzero(training.kept)[rows])
    encoder, stack = model._narrowed(model._stack(), "average")
    assert isinstance(encoder, Encoder)
    design = encoder.transform(frame, unseen="average")
    return rows[design.kept], linear_predictors(design, stack)[0]


def _from_matrix(path: SolvedPath, model: Model, rows: Indices) -> Floats:
    problem = path._posed
    columns, slopes, intercepts = model._coefficients.on_scale(False)
    eta = np.zeros((len(slopes), len(rows))) + intercepts[:, None]
    if problem.outcome.offset is not None:
        eta += problem.outcome.offset[:, rows]
    if not len(columns):
        return eta
    matrix = problem.matrix
    part = matrix if len(rows) == matrix.shape[0] else matrix.rows(rows)
    on_all_columns = np.zeros((len(slopes), matrix.shape[1]))
    on_all_columns[:, columns] = slopes
    eta += part.times(on_all_columns)
    if matrix.origin is not None:
        eta += (slopes @ matrix.origin[columns])[:, None]
    training = path._training
    if training.filled_cells is not None:
        # The path's matrix has the means of all rows in its gaps.
        own: Any = model._description.encoder
        whole: Any = path._description.encoder
        gaps = training.filled_cells[np.flatnonzero(training.kept)[rows]][:, columns]
        eta += (gaps @ (slopes * (own.means - whole.means)[columns]).T).T
    return eta
