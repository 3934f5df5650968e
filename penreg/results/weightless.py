"""Predict the training rows of weight 0, which no fit has seen."""

import numpy as np

from penreg.arrays import Floats
from penreg.inputs.arrays import ArrayEncoder
from penreg.results.model import Model
from penreg.results.training import Training


def fill_weightless_rows(values: Floats, model: Model, training: Training, type: str) -> None:
    """Write their predictions into `values`, which is (all of the user's rows, outputs)."""
    for rows in training.weightless:
        if isinstance(model._description.encoder, ArrayEncoder):
            predicted = model.predict(rows.X, type=type, offset=rows.offset)
        else:
            predicted = model.predict(training.frame.take(rows.positions), type=type, unseen="nan")
        values[rows.positions] = np.reshape(predicted.to_numpy(), (len(predicted), -1))
