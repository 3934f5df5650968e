"""Responses, weights, offsets and labels: whatever has one value per row."""

from typing import Any

import numpy as np
import pandas as pd

from penreg.design import Design, Surv
from penreg.errors import PenregError
from penreg.families import Response
from penreg.reading.labelled import columns_of


def response_of(design: Design, name: str) -> Response:
    """Return the response of a design, whose parts have a value per kept row."""
    y: Any = design.response
    index = design.index if design.kept.all() else design.index[design.kept]
    survival = None
    names: list[Any]
    if isinstance(y, Surv):
        columns = [np.asarray(part) for part in (y.start, y.stop) if part is not None]
        columns.append(y.status if isinstance(y.status, pd.Categorical) else np.asarray(y.status))
        survival, names = Surv(*columns, strata=design.strata), []
    else:
        columns = columns_of(y)
        names = (
            y.columns.tolist()
            if isinstance(y, pd.DataFrame)
            else [f"y{k}" for k in range(len(columns))]
        )
    if len(set(names)) < len(names):
        raise PenregError(f"The response {name!r} has two columns of one name. Rename one.")
    return Response(
        name,
        columns,
        names,
        design.weights,
        design.offset,
        index,
        survival,
        design.strata,
        design.cause,
    )
