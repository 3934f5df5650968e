"""Fill a design matrix, dense, sparse or unformed, from the values of its variables."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.errors import PenregError
from penreg.formula.coding import Block, Coded, CodedTerm, Plain, Product
from penreg.formula.limits import beyond_memory
from penreg.formula.margins import margin_columns
from penreg.formula.pairs import entries_if_unformed, unformed, width_of_piece
from penreg.formula.table import Table
from penreg.formula.values import Factor, Value
from penreg.formula.variables import Variable

_SPARSE_FROM_ENTRIES = 2**17
_SPARSE_BELOW_DENSITY = 0.15
_MOST_DUMMIES_COMPARED = 8


def build_matrix(
    blocks: Sequence[Block],
    table: Table,
    values: Mapping[Variable, Value],
    kept: Mask,
    fill: Mapping[str, float],
) -> Any:
    """Return the design of the `kept` rows. `values` cover those rows; `fill` replaces gaps."""
    n_rows = int(np.count_nonzero(kept))
    if not blocks:
        return np.zeros((n_rows, 0))
    is_whole = n_rows == table.n_rows and not fill
    if is_whole and len(blocks) == 1 and isinstance(blocks[0], Plain):
        X = table.block(blocks[0].names)
        if X is not None:
            return X if X.flags.forc else X.copy(order="K")

    pieces = [p for b in blocks for p in (b.products if isinstance(b, CodedTerm) else [b])]
    widths = list(map(width_of_piece, pieces))
    n_columns, per_row = sum(widths), sum(map(_entries_per_row, pieces))
    is_sparse = (
        n_rows * n_columns >= _SPARSE_FROM_ENTRIES and per_row < _SPARSE_BELOW_DENSITY * n_columns
    )
    # A sparse entry takes three times the room while it is built.
    n_entries = n_rows * (3 * per_row if is_sparse else n_columns)
    n_unformed = entries_if_unformed(pieces, n_rows, n_entries)
    if excess := beyond_memory(8 * (n_unformed or n_entries)):
        raise PenregError(
            f"The formula expands to {n_columns:,} columns. On {n_rows:,} rows they need {excess}. "
            "Use fewer terms or rows."
        )

    margin_of = functools.cache(lambda variable: margin_columns(variable, values[variable]))

    def write(piece: Plain | Product, out: Floats) -> Floats:
        if isinstance(piece, Plain):
            _copy_columns(table, piece.names, kept, fill, out)
        elif piece[0].is_margin:
            _write_products([margin_of(coded.variable) for coded in piece], out)
        elif piece[0].variable.shape == "steps":
            _write_steps(piece[0].variable, values[piece[0].variable], out)
        elif _is_few_dummies(piece, values) and out.strides[0] == out.itemsize:
            codes: Any = values[piece[0].variable].codes.astype(np.int8)  # type: ignore[union-attr]
            for level, column in enumerate(out.T, not piece[0].full):
                np.equal(codes, level, out=column)
        else:
            for rows, columns, entries in _entries(piece, values):
                out[rows, columns] = entries
        return out

    if n_unformed:
        return unformed(pieces, n_rows, write)
    if not is_sparse:
        # Copying in the order of the source is several times quicker than transposing it.
        widest = pieces[widths.index(max(widths))]
        by_row = isinstance(widest, Plain) and table.is_row_major(widest.names)
        X = np.zeros((n_rows, n_columns), order="C" if by_row else "F")
        for piece, width, end in zip(pieces, widths, itertools.accumulate(widths), strict=True):
            write(piece, X[:, end - width : end])
        return X

    from scipy import sparse

    parts = []
    for piece, width in zip(pieces, widths, strict=True):
        if isinstance(piece, Plain) or not any(map(_has_dummies, piece)):
            parts.append(sparse.csc_array(write(piece, np.zeros((n_rows, width), order="F"))))
        else:
            parts.append(sparse.csc_array(_coordinates(piece, values), shape=(n_rows, width)))
    return sparse.hstack(parts, format="csc")


def _coordinates(product: Product, values: Mapping[Variable, Value]) -> tuple[Floats, Any]:
    """Return the entries of a product with dummies, and their rows and columns."""
    rows, columns, entries = zip(*_entries(product, values), strict=True)
    where = np.concatenate(rows, dtype=np.int32), np.concatenate(columns, dtype=np.int32)
    return entries[0] if len(entries) == 1 else np.concatenate(entries), where


def _is_few_dummies(piece: Product, values: Mapping[Variable, Value]) -> bool:
    """Say whether comparing with each level is quicker than placing each row's entry."""
    is_factor = len(piece) == 1 and isinstance(values[piece[0].variable], Factor)
    return is_factor and piece[0].width <= _MOST_DUMMIES_COMPARED


def _entries_per_row(piece: Plain | Product) -> int:
    if isinstance(piece, Plain):
        return len(piece.names)
    return math.prod(1 if _has_dummies(coded) else coded.width for coded in piece)


def _has_dummies(coded: Coded) -> bool:
    is_factor = coded.variable.levels is not None
    return is_factor and coded.variable.shape != "steps" and not coded.is_margin


def _write_products(margins: list[Floats], out: Floats) -> None:
    """The first margin varies fastest."""
    choices = itertools.product(*(margin.T for margin in reversed(margins)))
    for column, choice in zip(out.T, choices, strict=True):
        column[:] = functools.reduce(np.multiply, choice)


def _write_steps(variable: Variable, value: Value, out: Floats) -> None:
    """Flag the rows from each band on, and then those of each level that has no place in order."""
    assert isinstance(value, Factor)
    n_bands = len(variable.bands)
    bands = np.where(value.codes < n_bands, value.codes, 0)
    for level, column in enumerate(out.T, 1):
        column[:] = bands >= level if level < n_bands else value.codes == level


def _copy_columns(
    table: Table, names: tuple[str, ...], kept: Mask, fill: Mapping[str, float], out: Floats
) -> None:
    fillers = np.array([fill.get(name, np.nan) for name in names]) if fill else None
    for rows, columns, tile in table.tiles(names):
        top = rows.start
        if len(out) < len(kept):
            top, tile = np.count_nonzero(kept[:top]), tile[kept[rows]]
        if fillers is not None:
            tile = np.where(np.isnan(tile), fillers[columns], tile)
        out[top : top + len(tile), columns] = tile


def _entries(
    product: Product, values: Mapping[Variable, Value]
) -> Iterator[tuple[Indices | slice, Indices | int, Floats]]:
    """Yield rows, columns and entries, once for each combination of the numeric columns."""
    stride = 1
    column: Any = 0
    coded_rows: Any = True
    numeric = []
    for coded in product:
        value = values[coded.variable]
        if isinstance(value, Factor):
            position = value.codes - (not coded.full)
            column, coded_rows = column + stride * position, coded_rows & (position >= 0)
        else:
            if coded.is_centred:
                value = value - coded.origin
            numeric.append([(stride * k, x) for k, x in enumerate(np.atleast_2d(value.T))])
        stride *= coded.width
    rows: Indices | slice = slice(None)
    if coded_rows is not True:
        rows = np.flatnonzero(coded_rows)
        column = column[rows]
    for choice in itertools.product(*numeric):
        try:
            with np.errstate(over="raise"):
                factors = [x[rows] for _, x in choice] or [np.ones(len(column))]
                entries = functools.reduce(np.multiply, factors)
        except FloatingPointError:
            label = CodedTerm((product,)).label
            raise PenregError(f"{label} is too large for a float. Rescale its columns.") from None
        yield rows, column + sum(shift for shift, _ in choice), entries
