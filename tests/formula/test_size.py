import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from penreg import PenregError
from penreg.formula import encode, limits, table


def numbers(n_rows, n_columns, order="F"):
    values = np.asarray(np.random.default_rng(0).random((n_rows, n_columns)), order=order)
    frame = pd.DataFrame(values, columns=[f"x{k}" for k in range(n_columns)], copy=False)
    frame["y"] = np.sin(np.arange(n_rows))
    return values, frame


def encode_traced(formula, frame, **options):
    tracemalloc.start()
    try:
        return encode(formula, frame, **options)[1].X, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(pd.__version__ < "3", reason="pandas 2 copies a slice of columns")
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_float_block_is_not_copied(order):
    values, frame = numbers(30_000, 40, order)

    assert np.shares_memory(encode("y ~ .", frame)[1].X, values)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("missing", ["drop", "mean"])
@pytest.mark.parametrize("step", [1, -1])
def test_tiles_of_a_large_frame_land_in_their_places(monkeypatch, order, missing, step):
    monkeypatch.setattr(table, "_TILE_ENTRIES", 100)
    monkeypatch.setattr(table, "_TILE_COLUMNS", 8)
    frame = numbers(50, 30, order)[1]
    frame.iloc[[3, 20, 49], 9] = frame.iloc[21, 28] = np.nan
    names = [f"x{k}" for k in range(30)[::step] if k != 5]

    X = encode("y ~ " + "+".join(names), frame, missing=missing)[1].X

    used = frame[names]
    assert_allclose(X, used.dropna() if missing == "drop" else used.fillna(used.mean()))


@pytest.mark.parametrize("formula", ["y ~ .", "y ~ . - x7", "y ~ . + x1:x2"])
@pytest.mark.parametrize("with_gap", [False, True])
def test_a_fragmented_frame_is_copied_once(monkeypatch, formula, with_gap):
    monkeypatch.setattr(table, "_TILE_ENTRIES", 2**14)
    values, whole = numbers(30_000, 40)
    whole.iloc[5, 3] = np.nan if with_gap else 0
    frame = pd.DataFrame({name: whole[name].to_numpy() for name in whole}, copy=False)

    assert encode_traced(formula, frame, missing="drop")[1] < 1.5 * values.nbytes


def test_assume_finite_skips_the_scan_only_if_no_row_goes_anyway():
    frame = numbers(10_000, 40)[1]
    frame.iloc[5, 20] = np.nan

    assert np.isnan(encode("y ~ .", frame, assume_finite=True)[1].X[5, 20])
    frame.loc[6, "y"] = np.nan
    omissions = encode("y ~ .", frame, missing="drop", assume_finite=True)[2]
    assert omissions.missing_by_column == {"x20": 1, "y": 1}


def test_five_thousand_written_terms():
    values, frame = numbers(10, 5_000)

    X = encode("y ~ " + " + ".join(frame.columns[-2::-1]), frame)[1].X

    assert_array_equal(X, values[:, ::-1])


def test_many_levels_are_sparse_and_small():
    codes = np.arange(200_000) % 10_000
    frame = pd.DataFrame({"g": codes, "x": np.cos(codes), "y": np.sin(codes)})

    X, peak = encode_traced("y ~ x + C(g)", frame)

    assert (X.format, X.shape) == ("csc", (200_000, 10_000))
    assert_array_equal(X @ np.arange(10_000.0), codes)
    assert peak < 100e6


@pytest.mark.parametrize(
    ("right", "words"),
    [
        (".^3", "1,333,335,000 terms"),
        (".:.", "4,000,000 terms"),
        (".^1000", "1,000 variables"),
        ("*".join(f"x{k}" for k in range(30)), "11 variables"),
        ("C(x0):C(x1):C(x2):C(x3) + 0", "6,250,000 columns"),
    ],
)
def test_a_formula_past_a_limit_is_refused_with_the_count(right, words):
    with pytest.raises(PenregError, match=words):
        encode(f"y ~ {right}", numbers(50, 2_000)[1])


@pytest.mark.parametrize(
    ("right", "words"), [(".^2", "210 columns"), ("bs(x0, 200)", "200 columns")]
)
def test_a_design_past_memory_is_refused(monkeypatch, right, words):
    monkeypatch.setattr(limits, "MEMORY_BYTES", 1e6)

    with pytest.raises(PenregError, match=f"{words}.*this machine has"):
        encode(f"y ~ {right}", numbers(1_000, 20)[1])


def test_importing_loads_no_heavy_module():
    script = "import sys, penreg.formula; print({'scipy.interpolate', 'polars'} & set(sys.modules))"

    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
