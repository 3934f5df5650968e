"""A response as the user gave it, and the checks that families share."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Indices, Mask
from penreg.design import Surv
from penreg.errors import PenregError, listing
from penreg.reading.labelled import order_by_name
from penreg.reading.levels import as_factor, label_of
from penreg.reading.numbers import refuse_times

_NOT_NUMBERS = "Correct those values or, for classes, use family='binomial' or 'multinomial'."


def as_label(level: Any) -> Any:
    """Return a whole number as an integer, since a formula reads all numbers as floats."""
    return int(level) if isinstance(level, float) and level.is_integer() else level


@dataclass(frozen=True)
class Response:
    """Equally long columns, with their weights and offset. `index` names the rows in errors."""

    name: str
    columns: Sequence[Any]
    column_names: Sequence[Any]
    weights: Floats | None = None
    offset: Floats | None = None
    index: pd.Index | None = None
    survival: Surv | None = None
    strata: pd.Categorical | None = None
    #: Among competing risks, the status of interest.
    cause: Any = None

    def __post_init__(self) -> None:
        if not self.columns or any(column.dtype.kind == "c" for column in self.columns):
            raise PenregError(f"The response {self.name!r} must have columns of real values.")

    def __len__(self) -> int:
        return len(self.columns[0])

    def refuse(self, bad: Mask, fault: str, remedy: str, subject: str | None = None) -> None:
        """Raise, naming the rows, if any is `bad`. The last axis is the rows."""
        if bad.any():
            rows = np.flatnonzero(bad.reshape(-1, bad.shape[-1]).any(axis=0))
            labels = rows if self.index is None else self.index[rows]
            subject = subject or f"The response {self.name!r}"
            where = "row" if len(rows) == 1 else "rows"
            raise PenregError(f"{subject} {fault} in {where} {listing(labels.tolist())}. {remedy}")

    def require_columns(self, family: str, counts: Sequence[int], remedy: str) -> None:
        if len(self.columns) not in counts:
            raise PenregError(
                f"The response {self.name!r} has {len(self.columns)} columns, which "
                f"family={family!r} cannot use. {remedy}"
            )

    def ordered_like(self, family: str, names: Sequence[Any] | None) -> "Response":
        """Return the columns in a model's order, if they have its names."""
        if names is None:
            return self
        self.require_columns(family, [len(names)], f"The model has {len(names)}.")
        order = order_by_name("The response", self.column_names, names)
        return replace(self, columns=[self.columns[k] for k in order], column_names=names)

    def numbers(self, family: str, remedy: str = _NOT_NUMBERS) -> Floats:
        """Return a copy of the columns as finite numbers, (columns, rows)."""
        numbers = np.empty((len(self.columns), len(self)))
        for row, column in zip(numbers, self.columns, strict=True):
            if column.dtype.kind in "biuf" and isinstance(column, np.ndarray):
                row[:] = column
            else:
                refuse_times(f"The response {self.name!r}", column)
                row[:] = self._read_numbers(pd.Series(column).astype(object), family, remedy)
        self._require_finite(numbers)
        return numbers

    def _read_numbers(self, values: pd.Series, family: str, remedy: str) -> Floats:
        numbers = pd.to_numeric(values, errors="coerce")
        unread = values[numbers.isna() & values.notna()]
        if len(unread):
            raise PenregError(
                f"The response {self.name!r} holds {listing(unread.unique(), 3)}, but "
                f"family={family!r} needs numbers. {remedy}"
            )
        return numbers.to_numpy(dtype=float, na_value=np.nan)

    def _require_finite(self, values: Floats, subject: str | None = None) -> None:
        remedy = "Correct those rows or leave them out."
        self.refuse(~np.isfinite(values), "is missing or infinite", remedy, subject)

    def labels(self, classes: Sequence[Any] | None) -> tuple[Indices, list[Any]]:
        """Return each row's class number and the classes: those given, or those seen, in order."""
        column = self.columns[0]
        if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
            self._require_finite(column)
            # A formula reads all floats in double precision.
            column = column.astype(float, copy=False) if column.dtype.kind == "f" else column
        factor = as_factor(column).used()
        self.refuse(factor.codes < 0, "is missing", "Correct those rows or leave them out.")
        if classes is None:
            seen = [as_label(level) for level in factor.levels]
            self.require_one_spelling(seen)
            return factor.codes.astype(np.intp, copy=False), seen
        codes = factor.with_levels(classes).codes
        remedy = f"The model knows {listing(classes, 10)}."
        self.refuse(codes < 0, "has a class that the model has not seen", remedy)
        return codes, list(classes)

    def require_one_spelling(self, classes: Sequence[Any]) -> None:
        spellings = defaultdict(list)
        for label in classes:
            spellings[label_of(label).casefold()].append(label)
        for alike in spellings.values():
            if len(alike) > 1:
                raise PenregError(
                    f"The response {self.name!r} spells one class in several ways: "
                    f"{listing(alike)}. Make them the same, as with .str.strip().str.lower(), or "
                    "rename them if they are different classes."
                )

    def shares(self, family: str) -> tuple[Floats, Floats]:
        """Return columns of counts as shares of each row's total, and the totals."""
        counts = self.numbers(family)
        self.refuse(counts < 0, "has a negative count", "Give one column of counts per class.")
        trials = counts.sum(axis=0)
        return counts / np.where(trials > 0, trials, 1), trials

    def checked_weights(self, trials: Floats | None = None) -> Floats:
        weights = np.ones(len(self)) if self.weights is None else np.array(self.weights)
        if self.weights is not None:
            self._require_finite(weights, "weights")
            self.refuse(weights < 0, "is negative", "Weights must be 0 or more.", "weights")
        if trials is not None:
            weights *= trials
        if not weights.any():
            raise PenregError("Every row has weight 0 or no counts, so there is nothing to fit.")
        return weights

    def checked_offset(self, outputs: int) -> Floats | None:
        if self.offset is None:
            return None
        offset = self.offset.reshape(len(self), -1).T
        if len(offset) not in (1, outputs):
            raise PenregError(
                f"offset has {len(offset)} columns, but the model has {outputs} outputs. "
                "Give one column, or one per output."
            )
        self._require_finite(offset, "offset")
        return np.broadcast_to(offset, (outputs, len(self))).copy()

    @staticmethod
    def require_variation(y: Floats, weights: Floats, offset: Floats | None, name: str) -> None:
        counted = y if weights.all() else y[:, weights > 0]
        is_constant = (counted.min(axis=1) == counted.max(axis=1)).all()
        if is_constant and (offset is None or not counted.any() or not np.ptp(offset)):
            raise PenregError(
                f"The response {name!r} is constant ({counted[0, 0]:g} in every row that is "
                "used), so there is nothing to explain. Check the response column."
            )
