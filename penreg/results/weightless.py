"""Predict the training rows of weight 0, which no fit has seen."""

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Indices
from penreg.design import Weightless
from penreg.formula.table import InfiniteValues
from penreg.inputs.arrays import ArrayEncoder
from penreg.inputs.kept_rows import rows_of
from penreg.inputs.lazy import computed
from penreg.inputs.weightless import rows_in_memory
from penreg.results.model import Model
from penreg.results.training import Training


def fill_weightless_rows(values: Floats, model: Model, training: Training, type: str) -> None:
    """Write their predictions into `values`, which is (all of the user's rows, outputs).

    A row with an infinite value is passed over: `predict` refuses it, but the fit has accepted it.
    """
    for rows in training.weightless:
        if isinstance(model._description.encoder, ArrayEncoder):
            _fill_from_array(values, model, rows, type)
            continue
        done = 0
        for frame in rows_in_memory(training.frame, rows.positions):
            _fill_from_frame(values, model, frame, rows.positions[done : done + len(frame)], type)
            done += len(frame)


def _fill_from_array(values: Floats, model: Model, rows: Weightless, type: str) -> None:
    n_infinite = computed((abs(rows.X) == np.inf).sum(axis=1))
    is_usable = np.asarray(n_infinite).ravel() == 0
    if rows.offset is not None:
        is_usable &= np.isfinite(rows.offset).reshape(len(is_usable), -1).all(axis=1)
    if is_usable.any():
        offset = None if rows.offset is None else rows.offset[is_usable]
        predicted = model.predict(rows_of(rows.X, is_usable), type=type, offset=offset)
        values[rows.positions[is_usable]] = pd.DataFrame(predicted)


def _fill_from_frame(
    values: Floats, model: Model, frame: pd.DataFrame, positions: Indices, type: str
) -> None:
    while len(positions):
        try:
            values[positions] = pd.DataFrame(model.predict(frame, type=type, unseen="average"))
            return
        except InfiniteValues as error:
            frame = frame.iloc[~error.rows]
            positions = positions[~error.rows]
