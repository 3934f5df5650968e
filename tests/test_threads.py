"""penreg keeps to the user's limits on threads, leaves BLAS as it was, and survives a fork."""

import os
import pkgutil
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
from problems import simulated
from threadpoolctl import threadpool_info, threadpool_limits

import penreg
from penreg import blas, parallel
from penreg.parallel import free_threads, limited_threads, thread_map

needs_cores = pytest.mark.skipif(parallel.CORES < 2, reason="needs two cores")
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
PATIENCE = 300

# Large enough that one fit shares its products among threads.
START = """
import os, threading, numpy as np, penreg, threadpoolctl
rng = np.random.default_rng(0)
X = rng.normal(size=(20_000, 30))
y = X[:, 0] + rng.normal(size=len(X))
def workers():
    return sum(thread.name.startswith("penreg") for thread in threading.enumerate())
"""


def printed(script, **variables):
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    done = subprocess.run(
        [sys.executable, "-c", START + textwrap.dedent(script)],
        env=environment | variables,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done.stdout.split()


def blas_threads():
    return {one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"}


@pytest.fixture
def three_blas_threads():
    """Set the limit from a thread that then ends, so that no thread owns the setting."""
    penreg.fit_xy(simulated("gaussian").X, simulated("gaussian").y)
    with ThreadPoolExecutor(1) as pool:
        limiter = pool.submit(threadpool_limits, 3, "blas").result()
    yield
    with limiter:
        pass


def test_blas_is_restored_when_the_first_of_two_overlapping_calls_ends_first(three_blas_threads):
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        first, second = limited_threads(), limited_threads()
        one.submit(first.__enter__).result()
        assert 1 in blas_threads()
        other.submit(second.__enter__).result()
        # The first call's hold is not taken for a limit of the user's.
        assert other.submit(free_threads).result() == one.submit(free_threads).result()
        one.submit(first.__exit__).result()
        other.submit(second.__exit__).result()

        assert blas_threads() == {3}
        with threadpool_limits(2):
            assert blas_threads() == {2}


def test_a_limit_that_ends_during_a_call_is_not_brought_back(three_blas_threads):
    with ThreadPoolExecutor(1) as pool:
        call = limited_threads()
        with threadpool_limits(2):
            pool.submit(call.__enter__).result()
        pool.submit(call.__exit__).result()

    assert blas_threads() == {3}


@pytest.mark.parametrize("n_jobs, threads", [(1, 1), (3, 3), (99, 8), (-1, 8), (-2, 7), (-99, 1)])
def test_n_jobs_counts_as_in_scikit_learn(n_jobs, threads, monkeypatch):
    monkeypatch.setattr(parallel, "CORES", 8)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")

    with limited_threads(n_jobs), limited_threads():
        assert free_threads() == threads


@needs_cores
def test_omp_num_threads_of_1_starts_no_worker():
    script = "penreg.fit_xy(X, y).cv(3).predict(X); print(workers())"
    assert printed(script, OMP_NUM_THREADS="1") == ["0"]


@needs_cores
def test_n_jobs_of_1_and_threadpool_limits_start_no_worker():
    script = """
    from penreg.sklearn import PenalizedClassifier, PenalizedRegressor
    PenalizedRegressor(n_jobs=1, cv=3).fit(X, y).predict(X)
    PenalizedClassifier(n_jobs=1, lam=0.01).fit(X, y > 0).predict(X)
    print(workers())
    with threadpoolctl.threadpool_limits(1):
        path = penreg.fit_xy(X, y)
        path.cv(3).predict(X)
    print(workers())
    path.cv(3, alphas=[0.5, 1], n_jobs=1)
    path.stability(2, n_jobs=1)
    path.inference(n_jobs=1)
    print(workers())
    path.cv(3)
    print(workers() > 0)
    """
    assert printed(script) == ["0", "0", "0", "True"]


def test_every_task_runs_once_even_if_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(parallel, "_pool", lambda process_id: ThreadPoolExecutor(2))
    monkeypatch.setattr(threading.Thread, "start", refuse)
    done = []

    with limited_threads(2):
        assert thread_map(lambda k: done.append(k) or -k, range(5)) == [0, -1, -2, -3, -4]
    assert done == [0, 1, 2, 3, 4]


def test_a_thread_that_outlives_the_main_one_can_cross_validate():
    script = """
    path = penreg.fit_xy(X, y)
    expected = path.cv(3).lambda_min
    def late():
        threading.main_thread().join()
        print(penreg.fit_xy(X, y).cv(3).lambda_min == expected)
    threading.Thread(target=late).start()
    """
    assert printed(script) == ["True"]


@needs_fork
def test_a_child_that_is_forked_while_another_thread_fits_can_fit():
    script = f"""
    import signal, scipy.linalg, scipy.sparse
    survival = penreg.Surv(np.exp(y[:2000]), X[:2000, 1] > 0)
    def work():
        penreg.fit_xy(X[:2000], survival, n_lambdas=3).cv(3).table
    work()
    before, stop = threadpoolctl.threadpool_info(), threading.Event()
    def keep_fitting():
        # These are held while numba loads code and, in Python 3.11, while a table is made.
        from numba.core.compiler_lock import global_compiler_lock
        table_lock = vars(penreg.CrossValidation._table).get("lock", threading.Lock())
        while not stop.is_set():
            work()
            for lock in (global_compiler_lock, table_lock):
                with lock:
                    stop.wait(0.02)
    threading.Thread(target=keep_fitting).start()
    for _ in range(6):
        stop.wait(0.02)
        if not (child := os.fork()):
            signal.alarm({PATIENCE // 3})
            work()
            penreg.fit_xy(X[:200], y[:200] > 0, family="binomial", n_lambdas=3)
            os._exit(threadpoolctl.threadpool_info() != before)
        print(os.waitpid(child, 0)[1])
    stop.set()
    """
    assert printed(script) == ["0"] * 6


def test_a_wait_for_long_work_ends_before_the_work_does_and_then_stops_it():
    may_go_on, cancelled = threading.Event(), threading.Event()
    ending = Future()

    def long_work():
        cancelled.set()
        may_go_on.wait()
        try:
            parallel.check_cancelled()
        except parallel.Cancelled:
            ending.set_result("stopped")
        else:
            ending.set_result("went on")

    with parallel.as_worker(cancelled), pytest.raises(parallel.Cancelled):
        parallel.interruptibly(True, long_work)
    assert not ending.done()
    cancelled.clear()
    may_go_on.set()
    assert ending.result(60) == "stopped"


def test_long_work_keeps_its_limit_on_threads_and_passes_on_its_error():
    with limited_threads(1):
        assert parallel.interruptibly(True, free_threads) == 1
    with pytest.raises(ZeroDivisionError):
        parallel.interruptibly(True, lambda: 1 / 0)


@pytest.mark.parametrize(
    ("kernel", "call"),
    [
        ("numpy.linalg.eigh", lambda path: path.cv("loo")),
        ("numpy.linalg.eigh", lambda path: path.inference()),
        ("penreg.matrices.dense.Dense.cross", lambda path: path.cv()),
    ],
)
def test_large_decompositions_leave_the_calling_thread_free(monkeypatch, kernel, call):
    rng = np.random.default_rng(0)
    path = penreg.fit_xy(rng.normal(size=(200, 10)), rng.normal(size=200), alpha=0)
    original = pkgutil.resolve_name(kernel)
    threads = set()

    def watched(*arguments):
        threads.add(threading.current_thread())
        return original(*arguments)

    monkeypatch.setattr(kernel, watched)
    monkeypatch.setattr("penreg.solver.costs.LARGEST_QUICK_HESSIAN", 5)
    call(path)

    assert threads and threading.current_thread() not in threads


class BlasWithASettingForEachThread(threading.local):
    internal_api = "openblas"
    num_threads = 4

    def set_num_threads(self, count):
        self.num_threads = count


def test_long_work_holds_the_blas_of_its_own_thread_to_one(monkeypatch):
    library = BlasWithASettingForEachThread()
    monkeypatch.setattr(blas._controller(), "lib_controllers", [library])
    monkeypatch.setattr(blas, "_ownership", nullcontext)
    with limited_threads():
        assert parallel.interruptibly(True, lambda: library.num_threads) == 1
    assert library.num_threads == 4
