"""Measure what penreg costs around the solver, and how it grows, each beside its target."""

import argparse
import inspect
import io
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import penreg
from benchmarks import data
from benchmarks.measuring import describe_machine, peak_bytes, seconds, warm_seconds
from benchmarks.render import PAGE, markdown_table, write_section
from benchmarks.verdicts import SPARE_BYTES
from benchmarks.workloads import Job, Workload, make_job

ROOT = Path(__file__).parents[1]


class Figure(NamedTuple):
    """A measured value and the most that it may be."""

    what: str
    value: float
    target: float
    unit: str

    def cells(self) -> list[str]:
        verdict = "met" if self.value <= self.target else "MISSED"
        return [self.what, f"{self.value:.3g}{self.unit}", f"{self.target:.3g}{self.unit}", verdict]


def simulated(family: str, n: int, p: int, *options: str) -> Job:
    return make_job(Workload(family, n, p, options=options), seed=0)


def many_levels(n: int, n_factors: int, n_levels: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return factors of text, and a response that depends on the first."""
    codes = rng.integers(n_levels, size=(n_factors, n))
    labels = np.array([f"level{k}" for k in range(n_levels)], dtype=object)
    frame = pd.DataFrame({f"g{k}": labels[of_factor] for k, of_factor in enumerate(codes)})
    return frame.assign(y=rng.normal(size=n_levels)[codes[0]] + rng.normal(size=n))


def run_python(code: str, **environment: str) -> str:
    """Run the code in a new process, and return what it printed."""
    command = [sys.executable, "-c", inspect.cleandoc(code)]
    return subprocess.check_output(command, cwd=ROOT, env=os.environ | environment, text=True)


def renamed(frame: pd.DataFrame) -> pd.DataFrame:
    same = frame.copy(deep=False)
    same.columns = list(frame.columns)
    return same


def formula() -> Iterator[Figure]:
    for n, p in [(300, 20), (500, 50_000), (1_000_000, 50)]:
        job = simulated("gaussian", n, p, "formula")
        X, shape = job.problem.X, f"{n:,} x {p:,}"
        from_frame = partial(penreg.fit, "y ~ .", job.frame, progress=False)
        from_array = partial(penreg.fit_xy, X, job.problem.y, progress=False)
        frame_time, array_time = warm_seconds(from_frame), warm_seconds(from_array)
        if n == 300:
            extra = 1000 * (frame_time - array_time)
            yield Figure(f"`fit` less `fit_xy`, {shape}", extra, 3, " ms")
        else:
            yield Figure(f"`fit` over `fit_xy`, {shape}", frame_time / array_time, 1.25, "x")
            # A new frame has nothing cached, such as the table of its names.
            first_time = seconds(partial(penreg.fit, "y ~ .", renamed(job.frame), progress=False))
            yield Figure(f"The same on its first call, {shape}", first_time / array_time, 1.25, "x")
            copies = (peak_bytes(from_frame) - peak_bytes(from_array)) / X.nbytes
            yield Figure(f"Further copies of X in `fit`, {shape}", copies, 1, "")


def encoding() -> Iterator[Figure]:
    rng = np.random.default_rng(0)
    frame = data.draw_frame(1_000_000, 2, 10, rng).rename(columns={"x0": "y"})
    # Through the public interface, so the time includes a fit at one lambda.
    spent = warm_seconds(lambda: penreg.fit("y ~ x1", frame, lambdas=[1.0], progress=False))
    yield Figure("Encode and fit a 10-level text column of a million rows", spent, 1, " s")


def factor_memory() -> Iterator[Figure]:
    rng = np.random.default_rng(0)
    frame = many_levels(400_000, 2, 2_000, rng)
    # An entry is a float and the number of its row.
    sparse_bytes = 12 * 2 * len(frame)
    fit = partial(penreg.fit, "y ~ .", frame, progress=False)
    fit()
    ratio = (peak_bytes(fit) - SPARE_BYTES) / sparse_bytes
    yield Figure("Memory past 16 MB over sparse size, 2 factors of 2,000 levels", ratio, 5, "x")


def gram() -> Iterator[Figure]:
    for n, p in [(100_000, 200), (1_000_000, 50)]:
        job = simulated("gaussian", n, p)
        product = warm_seconds(partial(np.matmul, job.problem.X.T, job.problem.X))
        path = warm_seconds(partial(job.fit, None))
        yield Figure(f"Gaussian path over `X.T @ X`, {n:,} x {p}", path / product, 2, "x")


def growth() -> Iterator[Figure]:
    steps = {"rows": [(20_000, 100), (200_000, 100)], "columns": [(300, 5_000), (300, 50_000)]}
    for family in ("gaussian", "binomial"):
        for what, shapes in steps.items():
            small, big = (warm_seconds(partial(simulated(family, *s).fit, None)) for s in shapes)
            n, p = shapes[0]
            yield Figure(f"Ten times the {what} of {family} {n:,} x {p:,}", big / small, 12, "x")


def process_gigabytes(code: str) -> float:
    """Return the peak resident memory of a process that runs the code. This needs Linux."""
    # getrusage would count the peak of this process too, which a child inherits.
    status = run_python(inspect.cleandoc(code) + "\nprint(open('/proc/self/status').read())")
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9


def sparse_memory() -> Iterator[Figure]:
    peak = process_gigabytes("""
        import numpy as np, penreg
        from benchmarks import data
        rng = np.random.default_rng(0)
        X = data.draw_sparse("normal", 100_000, 100_000, 5e-4, rng)
        penreg.fit_xy(X, X[:, :1000] @ rng.normal(size=1000) + rng.normal(size=100_000))
    """)
    yield Figure("Process memory, sparse 100,000 x 100,000, 5 million nonzeros", peak, 1.5, " GB")


def levels_memory() -> Iterator[Figure]:
    peak = process_gigabytes("""
        import numpy as np, penreg
        from benchmarks import data
        rng = np.random.default_rng(0)
        frame = data.draw_frame(1_000_000, 2, 10_000, rng)
        effects = rng.normal(size=10_000)[frame["x1"].factorize()[0]]
        penreg.fit("y ~ .", frame.assign(y=frame["x0"] + effects + rng.normal(size=len(frame))))
    """)
    yield Figure("Process memory, 10,000 levels on a million rows", peak, 2, " GB")


def script() -> Iterator[Figure]:
    ours = """
        import penreg
        print(penreg.fit("lpsa ~ . - train", penreg.datasets.prostate()).cv().summary())
    """
    theirs = """
        import pandas as pd
        from sklearn.linear_model import LassoCV
        data = pd.read_csv("penreg/datasets/prostate.csv")
        X = data.drop(columns=["lpsa", "train"])
        model = LassoCV(cv=10).fit((X - X.mean()) / X.std(), data["lpsa"])
        print(pd.Series(model.coef_, X.columns))
    """
    times = [[seconds(partial(run_python, code)) for code in (ours, theirs)] for _ in range(5)]
    our_time, their_time = np.min(times, axis=0)
    yield Figure("Whole prostate script; target: pandas and `LassoCV`", our_time, their_time, " s")


def compiling() -> Iterator[Figure]:
    for family, response in [("gaussian", "lpsa"), ("binomial", "svi")]:
        code = f"""
            import penreg
            data = penreg.datasets.prostate()
            path = penreg.fit("{response} ~ . - train", data, family="{family}")
            print(path.cv().summary())
        """
        with tempfile.TemporaryDirectory() as cache:
            first = seconds(partial(run_python, code, NUMBA_CACHE_DIR=cache))
            second = seconds(partial(run_python, code, NUMBA_CACHE_DIR=cache))
            saves = run_python(code, NUMBA_CACHE_DIR=cache, NUMBA_DEBUG_CACHE="1")
        what = f"First {family} script ever ({first:.1f} s) over the second"
        yield Figure(what, first / second, 6, "x")
        yield Figure("Kernels that a second process compiles", saves.count("data saved"), 0, "")


def draw_path(path: Any) -> None:
    from matplotlib import figure

    path.plot_path(ax=figure.Figure().subplots()).figure.savefig(io.BytesIO())


def results() -> Iterator[Figure]:
    job = simulated("gaussian", 500, 50_000)
    fit_time, path = warm_seconds(partial(job.fit, None)), job.fit(None)
    lam = path.lambdas[len(path.lambdas) // 2]
    calls = {
        "summary()": lambda path: str(path.summary()),
        "coef()": lambda path: path.coef(),
        "predict()": lambda path: path.predict(job.problem.X, lam),
        "plot_path()": draw_path,
    }
    for name, call in calls.items():
        call(path)
        # On a new path each time, so that nothing is answered from a cache.
        spent = min(seconds(partial(call, job.fit(None))) for _ in range(2))
        yield Figure(f"`{name}`, 50,000 columns; target: the fit", spent, fit_time, " s")


def first_calls() -> Iterator[Figure]:
    """Each penalty but the lasso needs a trace for its degrees of freedom."""
    frame = many_levels(1_000, 8, 450, np.random.default_rng(0))
    fits = {"ridge, 3,000 dummies": (partial(penreg.fit, "y ~ .", frame, alpha=0), frame[:5])}
    for family, n, p, alpha in [
        ("binomial", 500, 20_000, 0.5),
        ("binomial", 700, 700, 0),
        ("binomial", 50_000, 100, 0.5),
    ]:
        problem = simulated(family, n, p).problem
        fit = partial(penreg.fit_xy, problem.X, problem.y, family=family, alpha=alpha)
        fits[f"{family} {n:,} x {p:,}, alpha {alpha}"] = (fit, problem.X[:5])
    calls = {
        "predict()": lambda path, new: path.predict(new),
        "at()": lambda path, _: path.at(path.lambdas[-1]),
        "summary()": lambda path, _: str(path.summary()),
    }
    for what, (fit, new) in fits.items():
        fit_time = warm_seconds(partial(fit, progress=False))
        for name, call in calls.items():
            spent = min(seconds(partial(call, fit(progress=False), new)) for _ in range(2))
            yield Figure(f"First `{name}` over the fit, {what}", spent / fit_time, 1, "x")


def one_row() -> Iterator[Figure]:
    rng = np.random.default_rng(0)
    frames = {
        "20 numbers": pd.DataFrame(rng.normal(size=(300, 20))).add_prefix("x"),
        "20 numbers and factors": data.draw_frame(300, 20, 4, rng),
    }
    for name, frame in frames.items():
        path = penreg.fit("y ~ .", frame.assign(y=frame["x0"] + rng.normal(size=300)))
        spent = warm_seconds(partial(path.at(path.lambdas[-1]).predict, frame.iloc[:1]))
        yield Figure(f"Predict one row of {name}", 1000 * spent, 2, " ms")


MEASUREMENTS = (
    formula,
    encoding,
    gram,
    growth,
    script,
    compiling,
    results,
    first_calls,
    one_row,
    factor_memory,
    levels_memory,
    sparse_memory,
)


def main() -> None:
    by_name = {measurement.__name__: measurement for measurement in MEASUREMENTS}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overheads", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name))
    parser.add_argument(
        "--write",
        nargs="?",
        type=Path,
        const=PAGE,
        metavar="PAGE",
        help="put the table in PAGE (default: benchmarks/results.md)",
    )
    options = parser.parse_args()
    rows = [["Measurement", "Measured", "At most", "Target"]]
    layout = "{:66}{:>10}{:>10}{:>8}"
    print(describe_machine(), layout.format(*rows[0]), sep="\n")
    for name in options.only:
        for figure in by_name[name]():
            rows.append(figure.cells())
            print(layout.format(*(cell.replace("`", "") for cell in rows[-1])), flush=True)
    if options.write:
        source = f"Measured by `python -m benchmarks.overheads` on {describe_machine()}."
        table = markdown_table(rows[0], rows[1:])
        write_section(options.write, "overheads", f"{source}\n\n{table}")


if __name__ == "__main__":
    main()
