"""The training rows of a path, which later calls refit on."""

import copy
from typing import Any, Self

import numpy as np
import pandas as pd

from penreg.arrays import Mask
from penreg.design import Design
from penreg.errors import PenregError, listing
from penreg.formula import as_frame
from penreg.inputs.imputed import first_difference
from penreg.inputs.lazy import is_dask
from penreg.inputs.per_row import column_of
from penreg.reading.labelled import RowReader, labels_of_rows
from penreg.reading.levels import Factor, as_factor, as_groups
from penreg.solver import Problem

ENTRIES_WORTH_COPYING = 2**17


def snapshot(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a frame that later assignments to the user's own leave alone, sharing its numbers.

    From pandas 3 on, that also protects the numbers: pandas copies them before it writes.
    """
    is_small = frame.size <= ENTRIES_WORTH_COPYING
    kept = frame.copy(deep=is_small)
    if not is_small and pd.__version__.startswith("2."):
        # The few columns that look like labels for folds are worth a copy.
        labels = [k for k, dtype in enumerate(frame.dtypes.tolist()) if dtype.kind != "f"]
        for k in labels if len(labels) <= 32 else ():
            kept.isetitem(k, frame.iloc[:, k].array.copy())
    return kept


class Training:
    """A large X is not copied, so it is fingerprinted, and checked before it is read again.

    `index` and `kept` cover every row that the user gave. `frame` is the user's data, if it has
    columns that folds or groups could name. Imputed frames lie one under another in all three.
    """

    n_frames = 1

    def __init__(self, problem: Problem, is_borrowed: bool, design: Design, frame: Any) -> None:
        self.index, self.kept, self.frame = design.index, design.kept, frame
        self.n_frames = problem.outcome.n_frames
        self.weightless = design.weightless
        #: As they were given, for the rows that are used.
        self.weights = None if design.weights is None else design.weights.copy()
        self.filled_cells = design.filled_cells
        #: The labels that came with the response or the weights, if X had none.
        self._row_labels = design.row_labels
        self._fingerprint = problem.matrix.fingerprint() if is_borrowed else None
        self._matrix, self._names = problem.matrix, problem.settings.names
        self._sizes = np.hypot(problem.moments.means, problem.moments.spreads)

    def require_unchanged(self) -> None:
        if self._fingerprint is None:
            return
        with np.errstate(invalid="ignore", over="ignore"):
            now: Any = self._matrix.fingerprint()
            # The sums may be taken in another order.
            rounding = 1e-13 * (self._matrix.shape[0] * self._sizes + np.abs(self._fingerprint))
            changed = np.flatnonzero(~(np.abs(now - self._fingerprint) <= rounding))
        if len(changed):
            raise PenregError(
                f"The training data has changed since the fit, in "
                f"{listing([self._names[j] for j in changed])}, and this call needs it. Fit again, "
                "or fit on a copy of data that you mean to change."
            )

    def of_frame(self, frame: int) -> Self:
        """Return the rows of one imputed frame."""
        if self.n_frames == 1:
            return self
        n_people = len(self.index) // self.n_frames
        rows = slice(frame * n_people, (frame + 1) * n_people)
        part = copy.copy(self)
        part.n_frames = 1
        part.index = self.index[rows]
        part.kept = self.kept[rows]
        part.frame = None if self.frame is None else self.frame.iloc[rows]
        part.weightless = ()
        if self.weights is not None:
            part.weights = np.split(self.weights, self.n_frames)[frame]
        return part

    def labels(self, argument: str, given: Any, in_order: bool = True) -> Any:
        """Return a label for each row that is used, given a column name or a label per row.

        Of imputed frames, those are the rows of one.
        """
        if self.n_frames > 1 and not isinstance(given, str):
            return self.of_frame(0).labels(argument, given, in_order)
        if self.frame is None:
            reader = RowReader(len(self.index), self._row_labels, "the response or weights")
        else:
            reader = RowReader(len(self.index), self.index)
        column = reader.column(argument, column_of(self.frame, argument, given))[self.kept]
        factor = as_factor(column) if in_order else as_groups(column)
        labels = _without_gaps(argument, factor, self.index, self.kept)
        if self.n_frames > 1:
            require_alike(argument, labels, self.index[self.kept], self.n_frames)
        return labels[: len(labels) // self.n_frames]


def require_alike(argument: str, labels: pd.Categorical, index: pd.Index, n_frames: int) -> None:
    if difference := first_difference(labels.codes, n_frames):
        frame, rows = difference
        raise PenregError(
            f"{argument} differs between data[0] and data[{frame}] in row "
            f"{listing(index[np.flatnonzero(rows)].tolist())}. A row's copies stay together, so "
            "give it one label in all imputed frames."
        )


def labels_of_new_rows(argument: str, given: Any, new: Any, design: Design) -> Any:
    """Do as `Training.labels` does, for the rows that `design` has encoded from `new`."""
    if isinstance(given, str) and not (is_dask(new) or hasattr(new, "ndim")):
        new = as_frame(new)
    return labels_in(new, argument, given, design)


def labels_in(table: Any, argument: str, given: Any, design: Design) -> Any:
    reader = RowReader(len(design.index), labels_of_rows(table))
    column = reader.column(argument, column_of(table, argument, given))
    return _without_gaps(argument, as_groups(column[design.kept]), design.index, design.kept)


def _without_gaps(argument: str, labels: Factor, index: pd.Index, kept: Mask) -> Any:
    if (gaps := labels.codes < 0).any():
        rows = listing(index[kept][gaps].tolist())
        raise PenregError(f"{argument} is missing in row {rows}. Give every row a label.")
    return labels.used().to_categorical()
