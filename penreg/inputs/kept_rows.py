"""Take rows out of a design, whatever its storage: incomplete ones, and those of weight 0."""

import sys
import tempfile
from dataclasses import replace
from typing import Any

import numpy as np

from penreg.arrays import Mask
from penreg.design import Design, Surv, Weightless, require_weight
from penreg.inputs.lazy import is_dask
from penreg.matrices.paired import Paired

_ENTRIES_COPIED_AT_ONCE = 2**20


def is_sparse(X: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(X)


def per_row_parts(design: Design) -> list[Any]:
    """Return the columns of the response, then the offset and the weights. Any may be None."""
    y = design.response
    response = [y.start, y.stop, y.status] if isinstance(y, Surv) else [y]
    return [*response, design.offset, design.weights]


def without_rows(design: Design, is_dropped: Mask) -> Design:
    """Drop some more rows. `is_dropped` covers the rows that are still kept."""
    if not is_dropped.any():
        return design
    stays = ~is_dropped
    kept = design.kept.copy()
    kept[design.kept] = stays
    *y, offset, weights, strata = (
        None if part is None else part[stays] for part in [*per_row_parts(design), design.strata]
    )
    return replace(
        design,
        X=rows_of(design.X, stays),
        kept=kept,
        response=y[0] if len(y) == 1 else Surv(*(part for part in y if part is not None)),
        offset=offset,
        weights=weights,
        strata=strata,
        level_codes={factor: codes[stays] for factor, codes in design.level_codes.items()},
    )


def without_weightless(design: Design, is_weightless: Mask) -> Design:
    """Drop rows as `without_rows` does, and set aside what it takes to predict them."""
    if not is_weightless.any():
        return design
    require_weight(is_weightless)
    weightless = Weightless(
        np.flatnonzero(design.kept)[is_weightless],
        rows_of(design.X, is_weightless),
        None if design.offset is None else design.offset[is_weightless],
    )
    return replace(without_rows(design, is_weightless), weightless=(*design.weightless, weightless))


def without_zero_weights(design: Design) -> Design:
    return design if design.weights is None else without_weightless(design, design.weights == 0)


def rows_of(X: Any, chosen: Mask) -> Any:
    if isinstance(X, Paired):
        return X.rows(np.flatnonzero(chosen))
    if is_dask(X):
        from penreg.inputs.dask_arrays import kept_rows

        return kept_rows(X, chosen)
    if is_sparse(X):
        return X.tocsr()[chosen]
    if isinstance(X.base, np.memmap) and chosen.any():
        return _rows_on_disk(X, chosen)
    return X[chosen]


def _rows_on_disk(X: Any, chosen: Mask) -> Any:
    """Copy rows of a memory map to a temporary one, since they may not fit in memory."""
    rows = np.flatnonzero(chosen)
    step = max(1, _ENTRIES_COPIED_AT_ONCE // X.shape[1])
    with tempfile.TemporaryFile() as file:
        # Writing reports a full disk, where filling a map would end the process.
        for top in range(0, len(rows), step):
            file.write(X[rows[top : top + step]].tobytes())
        file.flush()
        return np.asarray(np.memmap(file, X.dtype, "r+", shape=(len(rows), X.shape[1])))
