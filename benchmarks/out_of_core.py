"""Measure fits on data on disk: passes, time and peak memory, at full size and at a tenth of it.

This needs Linux.
"""

import argparse
import multiprocessing
import os
import resource
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import zarr

import penreg
from benchmarks.measuring import describe_machine
from benchmarks.render import markdown_table, write_section

PAGE = Path(__file__).parents[1] / "docs" / "large-data.md"
MOST_BYTES = 2e9
PATIENTS, VARIANTS_PER_CHUNK, CAUSES = 2000, 10_000, 100
COLUMNS, ROWS_PER_CHUNK = 50, 100_000

Counted = Callable[[Any], Any]


def write_genotypes(folder: Path, variants: int) -> None:
    rng, risk = np.random.default_rng(0), np.zeros(PATIENTS)
    shape, chunks = (PATIENTS, variants), (PATIENTS, VARIANTS_PER_CHUNK)
    X = zarr.create_array(folder / "X", shape=shape, chunks=chunks, dtype="i1", compressors=None)
    for start in range(0, variants, VARIANTS_PER_CHUNK):
        frequencies = rng.integers(13, 128, VARIANTS_PER_CHUNK, dtype=np.uint8)
        alleles = rng.integers(0, 256, (2, *chunks), dtype=np.uint8) < frequencies
        X[:, start : start + VARIANTS_PER_CHUNK] = chunk = alleles.sum(axis=0, dtype=np.int8)
        causes = chunk[:, :: variants // CAUSES]
        risk += (causes - causes.mean(axis=0)) @ rng.normal(0, 0.4, causes.shape[1])
    np.save(folder / "y.npy", risk + rng.logistic(size=PATIENTS) > 0)


def table_chunk(number: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(number)
    X = rng.standard_normal((ROWS_PER_CHUNK, COLUMNS))
    return X, X @ 0.7 ** np.arange(COLUMNS) + rng.standard_normal(ROWS_PER_CHUNK)


def write_array(folder: Path, rows: int) -> None:
    shape, chunks, y = (rows, COLUMNS), (ROWS_PER_CHUNK, COLUMNS), np.empty(rows)
    X = zarr.create_array(folder / "X", shape=shape, chunks=chunks, dtype="f8", compressors=None)
    for start in range(0, rows, ROWS_PER_CHUNK):
        at = slice(start, start + ROWS_PER_CHUNK)
        X[at], y[at] = table_chunk(start)
    np.save(folder / "y.npy", y)


def write_parquet(folder: Path, rows: int) -> None:
    for start in range(0, rows, ROWS_PER_CHUNK):
        X, y = table_chunk(start)
        frame = pd.DataFrame(X, index=range(start, start + len(y))).add_prefix("x").assign(y=y)
        frame.to_parquet(folder / f"{start:012}.parquet", compression=None, use_dictionary=False)


def open_array(folder: Path, counted: Counted) -> tuple[da.Array, np.ndarray]:
    X = da.from_zarr(str(folder / "X"))
    return X.map_blocks(counted, meta=X._meta), np.load(folder / "y.npy")


def logistic_lasso(folder: Path, counted: Counted) -> penreg.Path:
    return penreg.fit_xy(*open_array(folder, counted), family="binomial", max_features=100)


def logistic_cv(folder: Path, counted: Counted) -> penreg.Path:
    return logistic_lasso(folder, counted).cv().path


def gaussian_cv(folder: Path, counted: Counted) -> penreg.Path:
    return penreg.fit_xy(*open_array(folder, counted)).cv().path


def formula_cv(folder: Path, counted: Counted) -> penreg.Path:
    def read(file: Path, columns: list[str] | None = None) -> pd.DataFrame:
        part = pd.read_parquet(file, columns=columns)
        counted(part.drop(columns="y", errors="ignore"))
        return part

    files = sorted(folder.glob("*.parquet"))
    frame = dd.from_map(read, files, meta=pd.read_parquet(files[0]).iloc[:0])
    return penreg.fit("y ~ .", frame).cv().path


class Workload(NamedTuple):
    title: str
    write: Callable[[Path, int], None]
    run: Callable[[Path, Counted], penreg.Path]
    #: The length of the long side, and the bytes on disk for each unit of it.
    size: int
    unit_bytes: int
    most_passes: int | None


WORKLOADS = {
    "wide": Workload(
        "Logistic lasso to 100 features, int8 Zarr",
        *(write_genotypes, logistic_lasso, 1_000_000, PATIENTS, 12),
    ),
    "wide-cv": Workload(
        "The same with 10-fold CV",
        *(write_genotypes, logistic_cv, 1_000_000, PATIENTS, None),
    ),
    "tall": Workload(
        "Gaussian path and 10-fold CV, float64 Zarr",
        *(write_array, gaussian_cv, 20_000_000, 8 * (COLUMNS + 1), 2),
    ),
    "formula": Workload(
        "The same from `y ~ .`, Parquet",
        *(write_parquet, formula_cv, 20_000_000, 8 * (COLUMNS + 1), 2),
    ),
}


class Measurement(NamedTuple):
    shape: tuple[int, int]
    features: int
    passes: float
    seconds: float
    user_seconds: float
    peak_bytes: int


def measure(name: str, folder: Path) -> Measurement:
    entries = []

    def counted(chunk: Any) -> Any:
        entries.append(chunk.size)
        return chunk

    # Compiling, once ever, is no part of the fit.
    X = np.random.default_rng(0).normal(size=(100, 400))
    penreg.fit_xy(X, X[:, 0] > 0, family="binomial")
    start = time.perf_counter()
    user_start = os.times().user
    path = WORKLOADS[name].run(folder, counted)
    seconds = time.perf_counter() - start
    user_seconds = os.times().user - user_start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    n, p = path._posed.matrix.shape
    features = path.table["nonzero"].iloc[-1]
    return Measurement((n, p), features, sum(entries) / n / p, seconds, user_seconds, peak)


def in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def evict(folder: Path) -> None:
    """Leave the files on disk alone. Otherwise only the small ones would be read from memory."""
    os.sync()
    for file in filter(Path.is_file, folder.rglob("*")):
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def on_disk(name: str, size: int, parent: Path) -> Measurement:
    """Write the data, measure the fit in a process of its own, and delete the data."""
    needed, free = 1.2 * size * WORKLOADS[name].unit_bytes, shutil.disk_usage(parent).free
    if needed > free:
        sys.exit(f"{needed / 1e9:.1f} GB are needed in {parent}, which has {free / 1e9:.1f} GB.")
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        in_new_process(WORKLOADS[name].write, Path(folder), size)
        evict(Path(folder))
        return in_new_process(measure, name, Path(folder))


def cells(workload: Workload, size: int, found: Measurement, tenth: Measurement) -> list[str]:
    def with_growth(text: str, field: str) -> str:
        growth = getattr(found, field) / getattr(tenth, field)
        return text if found is tenth else f"{text} ({growth:.1f}x)"

    verdict = "none"
    if workload.most_passes:
        is_met = found.passes <= workload.most_passes and found.peak_bytes < MOST_BYTES
        verdict = f"{workload.most_passes} passes, 2 GB: {'met' if is_met else '**missed**'}"
    return [
        workload.title,
        "{:,} x {:,}".format(*found.shape),
        f"{size * workload.unit_bytes / 1e9:.1f} GB",
        str(found.features),
        f"{found.passes:.1f}",
        with_growth(f"{found.seconds:.1f} s", "seconds"),
        with_growth(f"{found.user_seconds:.1f} s", "user_seconds"),
        with_growth(f"{found.peak_bytes / 1e9:.2f} GB", "peak_bytes"),
        verdict,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--quick", action="store_true", help="run only a tenth of each size")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()))
    parser.add_argument("--write", action="store_true", help=f"put the table in {PAGE.name}")
    arguments, rows = parser.parse_args(), []
    for name in arguments.only:
        workload, found = WORKLOADS[name], []
        for size in [workload.size // 10, workload.size][: 1 if arguments.quick else 2]:
            found.append(on_disk(name, size, arguments.folder))
            rows.append(cells(workload, size, found[-1], found[0]))
            print(" | ".join(rows[-1]), flush=True)
    if arguments.write:
        header = ["Fit", "Size", "On disk", "Features", "Passes", "Time", "User time"]
        header += ["Peak memory", "Target"]
        text = f"Measured by `python -m benchmarks.out_of_core --write` on {describe_machine()}."
        write_section(PAGE, "out-of-core", f"{text}\n\n{markdown_table(header, rows)}")


if __name__ == "__main__":
    main()
