"""Imputed frames, one under another, as the rows of one fit.

Source: the stacking of Wood, White and Royston (2008). The loss is the mean of the frames' losses.

Invariant: every frame contributes the same people, in the same order.
"""

from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd

from penreg.design import Design, Omissions
from penreg.errors import PenregError, listing
from penreg.families import Outcome
from penreg.inputs.imputed import first_difference
from penreg.results.specification import Specification

ByRow = TypeVar("ByRow", bound=pd.Series | pd.DataFrame)


class UnlikeFrames(PenregError):
    """The frames do not all have the same complete rows. The message names a frame."""


def as_stack(
    outcome: Outcome, design: Design, omissions: Omissions, specification: Specification
) -> Outcome:
    """Return the outcome of the frames, unless they do not all have the same rows to use."""
    n_frames = specification.n_frames
    if omissions.incomplete_rows and specification.options.missing in (None, "raise"):
        raise _remaining_gaps(design, omissions, n_frames)
    is_used = design.kept.copy()
    is_used[design.kept] = outcome.weights > 0
    if difference := first_difference(is_used, n_frames):
        frame, rows = difference
        raise UnlikeFrames(
            f"Row {listing(design.index[np.flatnonzero(rows)].tolist())} has a gap or no weight in "
            f"just one of data[0] and data[{frame}]. Imputed frames must use the same rows: fill "
            "it in, or take it out of all of them."
        )
    return outcome.as_stack(n_frames)


def _remaining_gaps(design: Design, omissions: Omissions, n_frames: int) -> PenregError:
    is_incomplete = ~design.kept
    for rows in design.weightless:
        is_incomplete[rows.positions] = False
    by_frame = is_incomplete.reshape(n_frames, -1)
    frame = int(by_frame.any(axis=1).argmax())
    labels = design.index[np.flatnonzero(by_frame[frame])].tolist()
    return UnlikeFrames(
        f"The imputed frames still have missing values in {listing(omissions.missing_by_column)}, "
        f"first in row {listing(labels)} of data[{frame}]. Impute those too, or pass "
        "missing='drop' to leave out rows that are incomplete in every frame."
    )


def of_people(omissions: Omissions, n_frames: int) -> Omissions:
    def per_frame(counts: dict[str, int]) -> dict[str, int]:
        return {name: round(count / n_frames) for name, count in counts.items()}

    return replace(
        omissions,
        incomplete_rows=omissions.incomplete_rows // n_frames,
        missing_by_column=per_frame(omissions.missing_by_column),
        imputed_by_column=per_frame(omissions.imputed_by_column),
        empty_rows=omissions.empty_rows // n_frames,
        weightless_rows=omissions.weightless_rows // n_frames,
    )


def mean_over_frames(values: ByRow, n_frames: int) -> ByRow:
    """Return a row for each person, given one for each of their copies."""
    if n_frames == 1:
        return values
    means = values.iloc[: len(values) // n_frames].copy()
    means.iloc[:] = values.to_numpy().reshape(n_frames, *means.shape).mean(axis=0)
    return means
