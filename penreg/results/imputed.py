"""Pose one fit on a list of imputed frames."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from penreg.errors import PenregError
from penreg.formula import Encoder
from penreg.formula.learning import Learner
from penreg.formula.table import Table
from penreg.formula.weights import read_weights
from penreg.inputs.imputed import matched_frames, require_same_text, rows_that_differ
from penreg.report.contents import counts_by_column
from penreg.results.posing import Posed, pose_formula
from penreg.results.specification import Specification
from penreg.results.stacks import UnlikeFrames


def pose_imputed(specification: Specification, given: Sequence[Any], weights: Any) -> Posed:
    frames = matched_frames(given)
    if len(frames) == 1:
        return pose_formula(specification, frames[0], weights)
    _refuse_misreads(specification, frames[0], weights)
    by_row = read_weights(weights, Table(frames[0]))[1]
    tiled = weights if by_row is None else np.tile(by_row, len(frames))
    try:
        posed = pose_formula(replace(specification, n_frames=len(frames)), pd.concat(frames), tiled)
    except UnlikeFrames:
        raise
    except PenregError:
        _raise_fault_of_frame(specification, frames, weights)
        raise

    description = posed.description
    assert isinstance(description.encoder, Encoder)
    recipe = description.encoder.recipe
    require_same_text(frames, recipe.kinds)
    differences = rows_that_differ(frames, [*recipe.plain, *recipe.kinds])
    how = f"differ in {counts_by_column(differences)}" if differences else "are all alike"
    fact = ("Frames", f"{len(frames):,} imputed, which {how}")
    return posed._replace(description=replace(description, facts=(*description.facts, fact)))


def _missing_in_one_frame(specification: Specification) -> str:
    """Gaps are judged on the stack."""
    return "mean" if specification.options.missing == "mean" else "drop"


def _refuse_misreads(specification: Specification, frame: pd.DataFrame, weights: Any) -> None:
    """In a stack, an identifier would pass for a factor, and a row of totals for a person."""
    assert specification.formula is not None
    Learner(
        specification.formula,
        frame,
        weights,
        specification.contrasts,
        _missing_in_one_frame(specification),
        specification.functions,
        assume_finite=True,
        check_response=None,
    )


def _raise_fault_of_frame(
    specification: Specification, frames: list[pd.DataFrame], weights: Any
) -> None:
    """Raise the error of the first frame that fails by itself, if one does."""
    options = replace(specification.options, missing=_missing_in_one_frame(specification))
    for k, frame in enumerate(frames):
        try:
            pose_formula(replace(specification, options=options), frame, weights)
        except PenregError as error:
            raise PenregError(f"In data[{k}]: {error}") from None
