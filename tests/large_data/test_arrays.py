"""A Dask array gives the results of the same numbers in memory."""

import pickle
import subprocess
import sys
import threading

import dask.array as da
import h5py
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from large_data_cases import EXACT, TALL, WIDE, assert_same_cv, assert_same_path, simulated
from numpy.testing import assert_allclose

import penreg
from penreg import PenregError
from penreg.inputs.arrays import as_matrix

both_shapes = pytest.mark.parametrize("shape", [TALL, WIDE], ids=["tall", "wide"])


def halved(X):
    return da.from_array(X, (len(X) // 2, -1) if len(X) > X.shape[1] else (-1, X.shape[1] // 2))


def both_fits(X, y, lazy=None, **options):
    options = EXACT | options
    lazy = halved(X) if lazy is None else lazy
    return penreg.fit_xy(lazy, y, **options), penreg.fit_xy(X, y, **options)


lengths = st.lists(st.integers(0, 6), min_size=1, max_size=3).filter(any).map(tuple)


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(lengths, lengths)
def test_products_of_any_chunking_equal_numpys(heights, widths):
    rng, n, p = np.random.default_rng(0), sum(heights), sum(widths)
    X = rng.normal(size=(n, p)) + 1e4 * (np.arange(p) % 2)
    rows, columns = np.flatnonzero(np.arange(n) % 3 < 2), rng.permutation(p)[: 1 + p // 2]
    matrix = as_matrix(da.from_array(X, (heights, widths))).rows(rows)
    Z = X[rows] - (0 if matrix.origin is None else matrix.origin)
    slopes, weights = rng.normal(size=(2, p)), rng.random(len(rows))

    assert np.abs(Z).max() < 100
    assert_allclose(matrix.times(slopes), slopes @ Z.T, atol=1e-9)
    assert_allclose(matrix.transpose_times(weights[None])[0], weights @ Z, atol=1e-9)
    assert_allclose(matrix.moments(weights), [weights @ Z, weights @ Z**2], atol=1e-9)
    gram = matrix.cross(weights, np.zeros(p), np.ones(p), weights[None])
    bordered = np.column_stack([np.ones(len(Z)), Z, weights])
    assert_allclose(gram, bordered.T * weights @ bordered, atol=1e-9)
    assert_allclose(matrix.columns(columns).to_array(), Z[:, columns])
    assert_allclose(matrix.rows(np.arange(0, len(rows), 2)).to_array(), Z[::2])


@both_shapes
@pytest.mark.parametrize(
    "family", ["gaussian", "binomial", "poisson", "gamma", "multinomial", "mgaussian"]
)
def test_each_family_has_the_path_and_cv_that_it_has_in_memory(shape, family):
    path, expected = both_fits(*simulated(shape, family), family=family)
    assert_same_path(path, expected)
    assert_same_cv(path, expected, 3)


def test_cox_on_wide_data_has_the_path_cv_and_curves_that_it_has_in_memory():
    X, y = simulated(WIDE, "cox")
    path, expected = both_fits(X, y, lambda_min_ratio=0.3)
    assert_same_path(path, expected)
    cv, wanted = assert_same_cv(path, expected, 3)
    curves = cv.predict(halved(X), "min", type="survival")
    assert_allclose(curves, wanted.predict(X, "min", type="survival"), atol=1e-6)


OPTIONS = {
    "elastic net": lambda n, p: {"alpha": 0.5, "lambda_scale": "mean"},
    "ridge": lambda n, p: {"alpha": 0},
    "weights and offset": lambda n, p: {"weights": np.arange(n) % 3, "offset": np.arange(n) / n},
    "factors and bounds": lambda n, p: {"penalty_factor": {"x2": 0, "x0": np.inf}, "lower": -0.2},
    "plain": lambda n, p: {"standardize": False, "intercept": False},
    "group": lambda n, p: {"group": np.arange(p) // 3},
    "adaptive": lambda n, p: {"adaptive": True},
    "relaxed": lambda n, p: {"relax": True, "max_features": 4, "n_lambdas": 4},
}


@pytest.mark.parametrize(
    ("shape", "family"), [(TALL, "gaussian"), (TALL, "poisson"), (WIDE, "gaussian")]
)
@pytest.mark.parametrize("name", OPTIONS)
def test_each_option_has_the_effect_that_it_has_in_memory(shape, family, name):
    path, expected = both_fits(*simulated(shape, family), family=family, **OPTIONS[name](*shape))
    assert_same_path(path, expected)
    assert_same_cv(path, expected, 2)


@both_shapes
def test_later_calls_agree_with_those_in_memory(shape):
    X, y = simulated(shape, "binomial")
    path, expected = both_fits(X, y, family="binomial", alpha=0.8)
    path = pickle.loads(pickle.dumps(path))
    cv, wanted = assert_same_cv(path, expected, 3, measure="auc", n_jobs=2)

    assert_allclose(path.table["df"], expected.table["df"], atol=1e-5)
    assert_allclose(path.coef(0.123), expected.coef(0.123), atol=1e-6)
    assert_allclose(cv.out_of_fold(), wanted.out_of_fold(), atol=1e-6)
    assert_allclose(cv.predict(halved(X)), wanted.predict(X), atol=1e-6)
    assert_allclose(path.predict(halved(X), 10.0), y.mean())
    measures = cv.at().assess(halved(X), da.from_array(y)).measures
    assert_allclose(measures, wanted.at().assess(X, y).measures, atol=1e-6)


@both_shapes
@pytest.mark.parametrize("chunks", [(25, -1), (-1, 7), (45, 7)], ids=["rows", "columns", "both"])
def test_chunking_and_huge_means_do_not_change_the_fit(shape, chunks):
    X, y = simulated(shape)
    X[:, 3] += 1e9
    X[:, 5] = 0.1
    assert_same_path(*both_fits(X, y, da.from_array(X, chunks)))


def test_chunks_of_unknown_size_work_and_stay_unknown():
    X, y = simulated(TALL)
    lazy, chosen = halved(X), X[:, 1] > 0
    lazy_X, lazy_y = lazy[lazy[:, 1] > 0], da.from_array(y, 300)[lazy[:, 1] > 0]
    path = penreg.fit_xy(lazy_X, lazy_y, weights=abs(lazy_y), offset=lazy_y / 9, **EXACT)
    X, y = X[chosen], y[chosen]
    assert_same_path(path, penreg.fit_xy(X, y, weights=abs(y), offset=y / 9, **EXACT))
    assert np.isnan(lazy_X.shape[0])


@pytest.mark.parametrize("storage", ["zarr", "hdf5", "memory map"])
@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_small_types_on_disk_are_fitted_in_double_precision(tmp_path, storage, dtype):
    X, y = simulated(WIDE)
    X = (40 * X).clip(-127, 127).astype(dtype)
    with h5py.File(tmp_path / "X.h5", "w") as file:
        if storage == "zarr":
            lazy = da.from_zarr(zarr.create_array(tmp_path / "X.zarr", data=X, chunks=(60, 150)))
        elif storage == "hdf5":
            lazy = da.from_array(file.create_dataset("X", data=X), chunks=(60, 150))
        else:
            da.to_npy_stack(tmp_path / "X", halved(X), axis=1)
            lazy = da.from_npy_stack(tmp_path / "X", mmap_mode="r")
        assert_same_path(*both_fits(X.astype(float), y, lazy))


@both_shapes
@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_missing_values_are_treated_as_in_memory(shape, missing):
    X, y = simulated(shape)
    X[[0, 41], 3] = X[50, -1] = y[7] = np.nan
    path, expected = both_fits(X, y, missing=missing)
    assert_same_path(path, expected)
    assert str(path.summary(0.5)) == str(expected.summary(0.5))
    assert_allclose(path.predict(halved(X), 0.5), expected.predict(X, 0.5), atol=1e-6)


@pytest.mark.parametrize(("shape", "family"), [(TALL, "gaussian"), (WIDE, "binomial")])
@pytest.mark.parametrize(("value", "fault"), [(np.nan, r"missing \(NaN\)"), (np.inf, "infinite")])
def test_a_value_that_is_not_finite_is_named(shape, family, value, fault):
    X, y = simulated(shape, family)
    X[41, 5] = value
    with pytest.raises(PenregError, match=f"'x5' is {fault} in row 41"):
        penreg.fit_xy(halved(X), y, family=family)


def test_an_infinite_value_is_named_at_prediction_if_its_column_is_used():
    X, y = simulated(TALL)
    model = penreg.fit_xy(X, y).at(0.1)
    X[441, 5] = -np.inf
    assert "x5" not in model.selected and np.isfinite(model.predict(halved(X))).all()

    last = model.selected[-1]
    X[441, int(last[1:])] = -np.inf
    with pytest.raises(PenregError, match=f"'{last}' is infinite in row 441"):
        model.predict(halved(X))


def test_masked_entries_are_missing():
    X, y = simulated(TALL)
    masked = np.ma.masked_greater(X, 3)
    assert_same_path(*both_fits(masked, y, halved(masked), missing="drop"))


@pytest.mark.parametrize(
    ("shape", "chunks", "options", "message"),
    [
        ((600, 8), 300, {"family": "cox"}, "family='cox' is not supported on tall"),
        ((600_000, 7000), 10**5, {}, "over 6,000 coefficients"),
        ((7000, 20_000), 10**4, {"alpha": 0}, r"Ridge \(alpha=0\) is not supported"),
        ((7000, 20_000), 10**4, {"adaptive": True}, "adaptive=True is not supported"),
        ((100, 20_000), 10**4, {"lambdas": [0]}, "Lambda 0 is not supported"),
        ((600_000, 1000), (-1, 1), {}, "chunks of fewer rows"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(shape, chunks, options, message):
    y = simulated((shape[0], 4), options.get("family", "gaussian"))[1]
    with pytest.raises(PenregError, match=message):
        penreg.fit_xy(da.zeros(shape, chunks=chunks), y, **options)


def test_a_fold_that_fails_stops_the_others():
    X, _ = simulated(WIDE)
    path = penreg.fit_xy(halved(X), np.arange(60) < 5, family="binomial", **EXACT)
    with pytest.raises(PenregError, match="Without fold 0"):
        path.cv(np.arange(60) // 10)
    for thread in threading.enumerate():
        if thread.name == "penreg-lockstep":
            thread.join(5)
            assert not thread.is_alive()


def test_dask_is_not_imported_for_data_in_memory():
    script = (
        "import sys, penreg; data = penreg.datasets.prostate();"
        "penreg.fit('lpsa ~ .', data).cv().predict(data); sys.exit('dask' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
