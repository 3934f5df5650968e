"""Fits on a cluster of two processes on this machine."""

import gc
import os

import dask.array as da
import dask.dataframe as dd
import pandas as pd
import pytest
import zarr
from distributed import Client, LocalCluster
from large_data_cases import EXACT, TALL, WIDE, assert_same_cv, assert_same_path, simulated

import penreg


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    # Without a dashboard the scheduler still answers HTTP, by default on a fixed port.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as c,
    ):
        yield c


def task_counts(client):
    prefixes = client.run_on_scheduler(
        lambda dask_scheduler: {
            name: prefix.state_counts["memory"]
            for name, prefix in dask_scheduler.task_prefixes.items()
        }
    )
    return pd.Series(prefixes, dtype=int).reindex(["penreg_visit", "itself"], fill_value=0)


def test_a_wide_fit_and_its_cv_run_on_the_cluster(client, tmp_path):
    X, y = simulated(WIDE, "binomial")
    lazy = da.from_zarr(zarr.create_array(tmp_path / "X", data=X, chunks=(60, 100)))
    before = task_counts(client)
    path, expected = (penreg.fit_xy(x, y, family="binomial", **EXACT) for x in (lazy, X))
    assert_same_path(path, expected)
    assert_same_cv(path, expected, 3)
    assert (task_counts(client) - before)["penreg_visit"] >= 12


def test_a_formula_runs_on_the_cluster_and_sends_the_response_once(client, tmp_path):
    X, y = simulated(TALL, "poisson")
    data = pd.DataFrame(X).add_prefix("x").assign(y=y, g=list("abc") * 200)
    dd.from_pandas(data, 2).to_parquet(tmp_path)
    before = task_counts(client)
    path, expected = (
        penreg.fit("y ~ .", frame, family="poisson", **EXACT)
        for frame in (dd.read_parquet(tmp_path), data)
    )
    assert_same_path(path, expected)
    done = task_counts(client) - before
    # Each partition gets the weights, the null model's residuals and the response.
    assert done["itself"] == 6 < done["penreg_visit"] / 2


def test_a_fit_outlives_a_worker_that_dies_in_the_middle(client, tmp_path):
    X, y = simulated(TALL, "binomial")
    log, driver = tmp_path / "reads", os.getpid()

    def read(chunk, block_id):
        if block_id == (0, 0) and os.getpid() != driver:
            with log.open("a") as file:
                print(os.getpid(), file=file)
            if len(log.read_text().split()) == 6:
                os._exit(1)
        return chunk

    lazy = da.from_array(X, (150, -1)).map_blocks(read, meta=X[:0])
    path, expected = (penreg.fit_xy(x, y, family="binomial", **EXACT) for x in (lazy, X))

    readers = log.read_text().split()
    assert len(readers) > 6 and readers[5] not in readers[6:]
    assert_same_path(path, expected)


def test_data_that_is_persisted_on_the_cluster_works(client):
    X, y = simulated(TALL)
    data = pd.DataFrame(X).add_prefix("x").assign(y=y)
    expected = penreg.fit_xy(X, y, **EXACT)
    from_array = penreg.fit_xy(da.from_array(X, (300, 4)).persist(), y, **EXACT)
    from_frame = penreg.fit("y ~ .", dd.from_pandas(data, 2).persist(), **EXACT)
    gc.collect()
    assert_same_cv(from_array, expected, 3)
    assert_same_cv(from_frame, expected, 3)
