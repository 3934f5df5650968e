"""What the array interface does to the rows of X, for a Dask array, in few passes."""

import dask
import dask.array as da
import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.errors import PenregError
from penreg.inputs.lazy import GraphStep


def with_known_shape(X: da.Array, argument: str) -> da.Array:
    if not isinstance(X, da.Array):
        raise PenregError(
            f"{argument} is a Dask {type(X).__name__}, but fit_xy and its models take a Dask "
            "array. Use penreg.fit with a formula, or convert with .to_dask_array(lengths=True)."
        )
    if not isinstance(X._meta, np.ndarray):
        raise PenregError(
            f"The chunks of {argument} are {type(X._meta).__name__}, which is not supported. "
            "Convert them to NumPy arrays with .map_blocks(...)."
        )
    if np.ma.isMA(X._meta):
        X = da.ma.filled(X.astype(float), np.nan)
    # Dask writes the sizes into the array that it is asked about.
    return X.copy().compute_chunk_sizes() if np.isnan(X.shape).any() else X


def gaps_and_infinities(X: da.Array) -> tuple[Mask, Mask]:
    """Return which rows have a NaN, and which an infinity."""
    if X.dtype.kind != "f":
        return np.zeros(len(X), dtype=bool), np.zeros(len(X), dtype=bool)
    return dask.compute(da.isnan(X).any(axis=1), da.isinf(X).any(axis=1))


def gap_counts_and_totals(X: da.Array) -> tuple[Indices, Floats]:
    return dask.compute(da.isnan(X).sum(axis=0), da.nansum(X, axis=0, dtype=float))


def kept_rows(X: da.Array, kept: Mask) -> da.Array:
    """Return `X[kept]` in the same chunks, whose sizes are known without a pass."""
    masks = np.split(kept, np.cumsum(X.chunks[0])[:-1])
    bits = [np.packbits(mask) for mask in masks]
    heights = tuple(int(np.count_nonzero(mask)) for mask in masks)
    lazy_bits = da.from_array(np.concatenate(bits), chunks=(tuple(map(len, bits)),))
    return da.blockwise(
        GraphStep(_chosen_rows), "ij", X, "ij", lazy_bits, "i", align_arrays=False,
        adjust_chunks={"i": heights}, meta=X._meta,
    )  # fmt: skip


def _chosen_rows(chunk: np.ndarray, bits: np.ndarray) -> np.ndarray:
    return chunk[np.flatnonzero(np.unpackbits(bits))]
