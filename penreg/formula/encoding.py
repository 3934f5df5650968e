"""Encode the training rows of a frame in memory, by what `learning` finds in them."""

import dataclasses
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from penreg.design import Design, Omissions
from penreg.formula.encoder import Encoder
from penreg.formula.functions import Function
from penreg.formula.learning import Learner, ResponseCheck
from penreg.formula.origins import with_origins
from penreg.formula.table import as_frame
from penreg.formula.weightless_levels import with_weightless_levels

_NO_FUNCTIONS: Mapping[str, Function] = MappingProxyType({})


def encode(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    contrasts: str = "treatment",
    missing: str | None = None,
    functions: Mapping[str, Function] = _NO_FUNCTIONS,
    assume_finite: bool = False,
    check_response: ResponseCheck = None,
    n_frames: int = 1,
    hierarchy: bool = False,
    reads_counts: bool = False,
) -> tuple[Encoder, Design, Omissions]:
    """Learn how to encode `data`, and encode it.

    `weights` is a column name or one value per row. With `assume_finite`, large numeric columns
    may reach the design unscanned: if it holds NaN or inf, call again without. With
    `reads_counts`, the columns of `cbind` count trials, and a row without any has no weight.
    `data` may be a stack of `n_frames` imputed frames. Under `hierarchy`, pairs get `origins`.

    One error reports every problem. If there is any, `check_response` may add its own.
    """
    frame = as_frame(data)
    learner = Learner(
        formula,
        frame,
        weights,
        contrasts,
        missing,
        functions,
        assume_finite,
        check_response,
        n_frames,
        reads_counts,
    )
    encoder = learner.encoder
    if hierarchy:
        encoder = Encoder(with_origins(encoder.recipe, learner.rows.moments))
    design = encoder.assemble(learner.rows, learner.weights)
    design = design.with_weightless_rows(learner.index, learner.is_weightless)
    plain = encoder.recipe.plain
    if isinstance(design.X, np.ndarray) and not (plain and learner.table.holds(plain[0], design.X)):
        design = dataclasses.replace(design, is_own_copy=True)
    learner.warn_of_dropped_rows()
    if design.weightless:
        encoder = with_weightless_levels(encoder, [frame.iloc[learner.is_weightless]])
    return encoder, design, learner.omissions
