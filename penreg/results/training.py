"""The training rows of a path, which later calls refit on."""

from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Mask
from penreg.design import Weightless
from penreg.errors import PenregError, listing, suggestion
from penreg.inputs.rows import one_per_row
from penreg.solver.problem import Problem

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
    columns that folds or groups could name.
    """

    weightless: tuple[Weightless, ...] = ()

    def __init__(
        self,
        problem: Problem,
        is_borrowed: bool,
        index: pd.Index,
        kept: Mask,
        frame: Any = None,
        weightless: tuple[Weightless, ...] = (),
    ) -> None:
        self.weightless = weightless
        self.index, self.kept, self.frame = index, kept, frame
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

    def labels(self, argument: str, given: Any) -> Any:
        """Return a label for each row that is used, given a column name or a label per row."""
        if isinstance(given, str):
            if self.frame is None or given not in self.frame.columns:
                known = () if self.frame is None else map(str, self.frame.columns)
                raise PenregError(
                    f"{argument}={given!r} is not a column of the data.{suggestion(given, known)}"
                )
            given = self.frame[given]
        labels = one_per_row(argument, given, self.index, self.frame is not None)[self.kept]
        if (gaps := np.asarray(pd.isna(labels))).any():
            rows = listing(self.index[self.kept][gaps].tolist())
            raise PenregError(f"{argument} is missing in row {rows}. Give every row a label.")
        return labels
