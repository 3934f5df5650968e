"""How a cross-validation was asked for, so that it can be run again on some of its rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.arrays import Indices
from penreg.errors import PenregError
from penreg.families import Outcome
from penreg.selection.folds import Fold, make_folds
from penreg.selection.scorers import Measure

Rounds = Sequence[Sequence[Fold]]
#: However few folds choose lambda. Fits that lack a larger share of the rows do plainly worse.
OUTER_FOLDS = 10


class InnerFolds(NamedTuple):
    """The arguments of `cv` that deal the rows of one resample."""

    folds: Any
    groups: Indices | None = None
    repeats: int = 1


class NoInnerSplit(PenregError):
    """Too few of the user's splits lie within the training rows of this one."""


class Plan(NamedTuple):
    measure: Measure
    #: A number of random folds, "loo", or None for the user's own.
    folds: int | str | None
    #: The number of each used row's group, in one frame.
    groups: Indices | None

    @classmethod
    def of(cls, measure: Measure, folds: Any, groups: Any) -> "Plan":
        """Keep what is needed of the checked arguments of `cv`."""
        is_dealt = isinstance(folds, str | int | np.integer)
        codes = None if groups is None else pd.factorize(groups)[0]
        return cls(measure, folds if is_dealt else None, codes)

    def outer_rounds(
        self, own: Rounds, outcome: Outcome, repeats: int | None, rng: np.random.Generator
    ) -> Rounds:
        """Return the folds of a nested validation. `own` are those of the cross-validation."""
        if self.folds is None:
            if repeats not in (None, 1):
                raise PenregError(
                    "repeats needs a cross-validation with a number of folds: your own folds are "
                    "the same each time."
                )
            return own
        n_units = outcome.n_units if self.groups is None else len(np.unique(self.groups))
        count = min(OUTER_FOLDS, n_units)
        return make_folds(count, outcome, self.groups, 1 if repeats is None else repeats, rng)

    def inner_folds(self, own: Rounds, outcome: Outcome, rows: Indices) -> InnerFolds:
        """Deal a sample as the whole was dealt. Of imputed frames, the first stands for all."""
        rows = rows[: len(rows) // outcome.n_frames]
        if self.folds is None:
            return InnerFolds(_within(own, rows, len(outcome.weights)))
        groups = self.groups if self.groups is not None else outcome.units()
        if groups is not None:
            groups = groups[rows]
        if isinstance(self.folds, str):
            return InnerFolds(self.folds, groups)
        n_units = len(rows) if groups is None else len(np.unique(groups))
        return InnerFolds(min(self.folds, n_units), groups, len(own))

    def require_exchangeable(self, own: Rounds, n_rows: int) -> None:
        """Refuse the bootstrap if some rows may not be trained on to predict others."""
        if self.folds is not None:
            return
        is_partial = any(fold.train is not None for folds in own for fold in folds)
        if is_partial or any(sum(len(fold.test) for fold in folds) < n_rows for folds in own):
            raise PenregError(
                "The splits of this cross-validation keep rows from the fits, as time-ordered "
                "ones do, and the bootstrap would mix them. Use method='nested', which keeps to "
                "those splits."
            )


def _within(own: Rounds, rows: Indices, n_rows: int) -> list[tuple[Indices, Indices]]:
    """Cut each split down to the sample. That keeps whatever it honours, such as time's order."""
    splits = []
    for fold in (fold for folds in own for fold in folds):
        is_held_out = np.zeros(n_rows, dtype=bool)
        is_held_out[fold.test] = True
        train = np.flatnonzero(fold.training_mask(n_rows)[rows])
        test = np.flatnonzero(is_held_out[rows])
        if len(train) and len(test):
            splits.append((train, test))
    if not splits:
        raise NoInnerSplit
    return splits
