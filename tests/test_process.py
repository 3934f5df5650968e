"""How penreg behaves in a program: imports, threads, compiled code, the terminal and Ctrl-C."""

import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_allclose
from problems import simulated
from reference.adapter import fit_problem
from threadpoolctl import threadpool_info

import penreg

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and pseudo-terminals")

DATA = """
import numpy as np, penreg
rng = np.random.default_rng(0)
X = rng.normal(size=(100, 200))
y = X[:, 0] + rng.normal(size=100) > 0
"""


def run(script, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.run([sys.executable, "-c", script], text=True, check=True, **streams)


def test_import_loads_nothing_heavy():
    loaded = run("import sys, penreg; print(*sys.modules)").stdout.split()

    heavy = {"matplotlib", "statsmodels", "sklearn", "dask", "tqdm"}
    assert not (heavy | {"scipy.stats", "scipy.optimize", "scipy.interpolate"}) & set(loaded)


def test_a_second_process_compiles_nothing_and_prints_nothing():
    work = DATA + (
        "penreg.progress._SECONDS_BEFORE_SHOWING = 0\n"
        "penreg.fit_xy(X, y, family='binomial').cv(3, measure='auc')\n"
        "survival = penreg.Surv(np.exp(X[:, 0] + y), y)\n"
        "penreg.fit_xy(X, survival, group=np.arange(200) // 2, n_lambdas=3)\n"
    )
    run(work)

    watched = (
        "from numba.core import event\n"
        "with event.install_recorder('numba:run_pass') as passes:\n"
        f"    exec({work!r})\n"
        "print(len(passes.buffer))"
    )
    second = run(watched)
    assert (second.stdout, second.stderr) == ("0\n", "")


def test_a_pickled_path_cross_validates_alike_in_another_process(tmp_path):
    path, file = fit_problem(simulated("binomial"), n_lambdas=5), tmp_path / "path.pickle"
    file.write_bytes(pickle.dumps(path))

    script = f"import pickle; print(*pickle.load(open({str(file)!r}, 'rb')).cv(3).table['mean'])"
    assert_allclose(list(map(float, run(script).stdout.split())), path.cv(3).table["mean"])


def test_a_warning_from_a_fit_points_to_the_users_line():
    problem = simulated("gaussian", 10, 30)

    with pytest.warns(penreg.PenregWarning, match="one of many") as caught:
        penreg.fit_xy(problem.X, problem.y, lambdas=[0])
    assert caught[0].filename == __file__


def test_fits_on_user_threads_give_their_own_results_and_restore_blas():
    problems = [simulated(family, 100, 300) for family in ("gaussian", "binomial", "cox")]
    shared = fit_problem(problems[1], n_lambdas=8, lambda_min_ratio=0.1, tol=1e-8)

    def work(problem):
        own = fit_problem(problem, n_lambdas=8, lambda_min_ratio=0.1, tol=1e-8)
        return [*own.cv(3).table["mean"], *shared.cv(3).table["mean"], *shared.coef(0.07)]

    expected, limits = list(map(work, problems)), threadpool_info()
    with ThreadPoolExecutor(3) as pool:
        assert_allclose(list(pool.map(work, problems * 2)), expected * 2, atol=1e-7)
    assert threadpool_info() == limits


@posix_only
def test_long_work_draws_a_bar_in_a_terminal_unless_told_not_to():
    import pty
    import termios

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    script = DATA + (
        "import sys; penreg.progress._SECONDS_BEFORE_SHOWING = 0\n"
        "for progress in (None, False):\n"
        "    penreg.fit_xy(X, y, n_lambdas=3, progress=progress).cv(3)\n"
        "    print('|next|', file=sys.stderr, flush=True)\n"
    )
    run(script, stderr=theirs)
    shown, hidden, _ = os.read(ours, 2**16).decode().split("|next|")
    os.close(ours), os.close(theirs)

    assert "Fitting" in shown and "Cross-validating" in shown
    assert not hidden.strip()


@posix_only
def test_ctrl_c_stops_a_fit_and_a_cross_validation_and_leaves_penreg_usable():
    script = DATA + (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "path = penreg.fit_xy(X, y, family='binomial')\n"
        "before, advance = path.cv(3).lambda_min, penreg.progress.Progress.advance\n"
        "big = rng.normal(size=(3000, 1000))\n"
        "def announce(*arguments):\n"
        "    penreg.progress.Progress.advance = advance\n"
        "    print('working', flush=True)\n"
        "for work in (\n"
        "    lambda: penreg.fit_xy(big, np.arange(3000) % 9, family='multinomial'),\n"
        "    lambda: path.cv(repeats=1000),\n"
        "):\n"
        "    penreg.progress.Progress.advance = announce\n"
        "    try:\n"
        "        work()\n"
        "    except KeyboardInterrupt:\n"
        "        print('stopped', flush=True)\n"
        "print(path.cv(3).lambda_min == before)\n"
    )
    child = subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True)
    lines = []
    with child:
        for line in child.stdout:
            lines.append(line.strip())
            if line.startswith("working"):
                child.send_signal(signal.SIGINT)

    assert lines == ["working", "stopped", "working", "stopped", "True"]
