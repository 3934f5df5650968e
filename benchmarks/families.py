"""Time each family's default lasso path against one of penreg's own, and against a peer.

python -m benchmarks.families [part of a label ...]

PENREG_RSCRIPT names an Rscript with conquer, and PENREG_GLUM_PYTHON a Python with glum. A peer runs
at its defaults on penreg's lambdas, and glum is given the theta that penreg has to estimate.
"""

import argparse
import os
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import penreg
from benchmarks.data import draw_columns, draw_response
from benchmarks.measuring import describe_machine, format_seconds, peak_bytes, warm_seconds

PEERS = Path(__file__).parent / "peers"
SHAPES = {"tall": (5000, 200), "wide": (300, 5000)}
SEED = 0
THETA = 2.0
#: penreg should take at most this multiple of its baseline's memory, and beat a peer by this one.
MOST_MEMORY = 2
LEAST_SPEEDUP = 3

Fit = Callable[[], penreg.Path]
#: Draws a response for these columns, and returns the call that fits it.
Task = Callable[[np.ndarray, np.random.Generator], Fit]


def task(family: Any, draw: Callable[[np.ndarray, np.random.Generator], Any]) -> Task:
    return lambda X, rng: partial(penreg.fit_xy, X, draw(X, rng), family=family, progress=False)


def heavy_tailed(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return draw_response("gaussian", X, rng) + 0.5 * rng.standard_t(2, len(X))


def means(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.exp(0.5 + 0.4 * draw_response("gaussian", X, rng))


def counts(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.negative_binomial(THETA, THETA / (THETA + means(X, rng))).astype(float)


def amounts(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sum a Poisson number of exponential claims, which is Tweedie with power 1.5."""
    roots = np.sqrt(means(X, rng))
    return rng.gamma(rng.poisson(roots), roots)


def grades(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.digitize(draw_response("gaussian", X, rng), [-2, -0.5, 0.5, 2])


def survival(X: np.ndarray, rng: np.random.Generator) -> penreg.Surv:
    return penreg.Surv(*draw_response("cox", X, rng).T)


def competing_risks(X: np.ndarray, rng: np.random.Generator) -> penreg.Surv:
    """Take the times of `survival`, and give some of its events another cause."""
    times, is_event = draw_response("cox", X, rng).T
    return penreg.Surv(times, is_event * rng.choice([1, 1, 2], len(X)), cause=1)


def matched_sets(cases: int, size: int) -> Task:
    def draw(X: np.ndarray, rng: np.random.Generator) -> Fit:
        latent = draw_response("gaussian", X, rng).reshape(-1, size)
        y = (latent >= np.sort(latent)[:, [-cases]]).ravel()
        sets = np.arange(len(X)) // size
        return partial(penreg.fit_xy, X, y, strata=sets, family="binomial", progress=False)

    return draw


@dataclass(frozen=True)
class Peer:
    name: str
    #: The environment variable that names its interpreter.
    variable: str
    script: str
    arguments: Callable[[penreg.Path], list[Any]]

    def seconds(self, X: np.ndarray, y: np.ndarray, path: penreg.Path) -> float:
        """Return NaN if no interpreter is named."""
        if self.variable not in os.environ:
            return np.nan
        with tempfile.TemporaryDirectory() as folder:
            for name, values in {"X": X, "y": y, "lambdas": path.lambdas}.items():
                values.tofile(Path(folder) / name)
            command = [
                os.environ[self.variable],
                PEERS / self.script,
                folder,
                *self.arguments(path),
            ]
            return float(subprocess.check_output(list(map(str, command)), text=True))


conquer = partial(Peer, "conquer", "PENREG_RSCRIPT", "time_conquer.R")
glum = partial(Peer, "glum", "PENREG_GLUM_PYTHON", "time_glum.py")
LOGISTIC = task("binomial", partial(draw_response, "binomial"))


@dataclass(frozen=True)
class Case:
    label: str
    task: Task
    #: It needs a `task` that `task()` has made.
    peer: Peer | None = None
    baseline: Task = LOGISTIC
    #: The target, as a multiple of the baseline's time.
    most_time: float = 4


def cases() -> list[Case]:
    return [
        Case("quantile 0.5", task("quantile", heavy_tailed), conquer(lambda _: [0.5])),
        Case("quantile 0.9", task(penreg.Quantile(0.9), heavy_tailed), conquer(lambda _: [0.9])),
        Case("huber", task("huber", heavy_tailed)),
        Case("negbin", task("negbin", counts), glum(lambda path: ["negbin", path.at(1).theta])),
        Case("tweedie", task("tweedie", amounts), glum(lambda _: ["tweedie", 1.5])),
        Case("ordinal, 5 grades", task("ordinal", grades)),
        Case(
            "Fine-Gray", task("cox", competing_risks), baseline=task("cox", survival), most_time=2
        ),
        Case("conditional, 1 case of 2", matched_sets(1, 2)),
        Case("conditional, 2 cases of 5", matched_sets(2, 5)),
        Case("conditional, 20 cases of 50", matched_sets(20, 50)),
    ]


def measure(case: Case, X: np.ndarray) -> dict[str, Any]:
    fit: Any = case.task(X, np.random.default_rng([SEED, 1]))
    baseline = case.baseline(X, np.random.default_rng([SEED, 1]))
    path = fit()
    seconds = warm_seconds(fit)
    time = seconds / warm_seconds(baseline)
    memory = peak_bytes(fit) / peak_bytes(baseline)
    speedup = np.nan if case.peer is None else case.peer.seconds(*fit.args, path) / seconds
    misses = {
        "time": time > case.most_time,
        "memory": memory > MOST_MEMORY,
        "peer": speedup < LEAST_SPEEDUP,
    }
    return {
        "lambdas": len(path.lambdas),
        "path": format_seconds(seconds),
        "time / baseline": time,
        "memory / baseline": memory,
        "peer": "" if case.peer is None else case.peer.name,
        "peer's time / ours": speedup,
        "missed": ", ".join(name for name, is_missed in misses.items() if is_missed),
    }


def print_table(cases: list[Any], measure: Callable[..., Any], description: str | None) -> None:
    """Measure the cases that the command line names, on each shape."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("labels", nargs="*", default=[""])
    labels = parser.parse_args().labels
    print(describe_machine())
    rows = {}
    for shape, (n, p) in SHAPES.items():
        X = draw_columns("AR(0.5)", n, p, np.random.default_rng(SEED))
        for case in cases:
            if any(label in f"{shape}, {case.label}" for label in labels):
                rows[f"{shape}, {n:,} x {p:,}", case.label] = measure(case, X)
    table = pd.DataFrame.from_dict(rows, orient="index")
    print(table.to_string(float_format="{:.1f}".format, na_rep=""))


if __name__ == "__main__":
    print_table(cases(), measure, __doc__)
