"""Run R glmnet, adelie and scikit-learn, each in a process that times itself.

A request is a line of JSON, and so is its answer, after an "@". Arrays travel as files of
float64 in Fortran order.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.measuring import CORES, best_of
from benchmarks.workloads import Job

FOLDER = Path(__file__).parent
SETUP_LIMIT = 120.0
# A peer stops itself at its limit when it can. Killing it costs a restart, so that waits.
KILL_AFTER = 1.5


class PeerError(Exception):
    """The peer could not do what was asked."""


class OverLimit(PeerError):
    """The peer ran out of time."""


def write_job(job: Job, folder: Path) -> dict[str, Any]:
    """Write the job's arrays, and return the request that loads them."""
    problem, X = job.problem, job.problem.X
    arrays = {"y": problem.y, "folds": job.folds}
    if sparse.issparse(X):
        arrays |= {"data": X.data, "indices": X.indices, "indptr": X.indptr}
    else:
        arrays["X"] = X
    for name in ("weights", "group", "lower", "upper"):
        if np.ndim(getattr(problem, name)):
            arrays[name] = getattr(problem, name)
    for name, values in arrays.items():
        np.asarray(values, float).ravel(order="F").tofile(folder / name)
    return {
        "folder": str(folder),
        "shapes": {name: values.shape for name, values in arrays.items()},
        "shape": X.shape,
        "order": "F" if sparse.issparse(X) or X.flags.f_contiguous else "C",
        "family": problem.family,
        "alpha": problem.alpha,
        "relax": job.relax,
    }


@dataclass
class Peer:
    """A tool in its own process, started again after a kill."""

    name: str
    command: list[str]
    can_fit: Callable[[Job], bool]
    threaded_tasks: tuple[str, ...]
    version: str = ""
    process: subprocess.Popen | None = None
    loaded: dict[str, Any] | None = None

    def start(self) -> subprocess.Popen:
        if self.process is None:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                process_group=0,
            )
            about = self.ask("about", SETUP_LIMIT)
            self.version = about["version"]
            self.threaded_tasks = self.threaded_tasks if about["threads"] else ()
        return self.process

    def stop(self) -> None:
        process, self.process, self.loaded = self.process, None, None
        if process is not None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def ask(self, action: str, limit: float, **arguments: Any) -> dict[str, Any]:
        process = self.start()
        assert process.stdin and process.stdout
        killer = threading.Timer(limit + KILL_AFTER, self.stop)
        killer.start()
        try:
            with suppress(BrokenPipeError):
                request = {"action": action, "limit": limit, **arguments}
                print(json.dumps(request), file=process.stdin, flush=True)
            line = next((line for line in process.stdout if line.startswith("@")), None)
        finally:
            killer.cancel()
            killer.join()
        if line is None:
            killed = self.process is None
            self.stop()
            raise OverLimit if killed else PeerError("its process ended")
        answer = json.loads(line[1:])
        if "error" in answer:
            raise OverLimit if answer["seconds"] >= limit else PeerError(answer["error"])
        return answer

    def load(self, written: dict[str, Any]) -> None:
        if self.loaded is not written:
            self.ask("load", SETUP_LIMIT, **written)
            self.loaded = written

    def time(self, task: str, lambdas: np.ndarray, threads: int, limit: float) -> float:
        request = {"lambdas": lambdas.tolist(), "threads": threads}
        return best_of(lambda: self.ask(task, limit, **request)["seconds"])

    def thread_counts(self, task: str) -> list[int]:
        return sorted({1, CORES}, reverse=True) if task in self.threaded_tasks else [1]

    def solutions(self, positions: np.ndarray) -> tuple[int, np.ndarray]:
        """Return how many lambdas the last path reached, and its solutions at those positions."""
        assert self.loaded
        answer = self.ask("solutions", SETUP_LIMIT, positions=positions.tolist())
        values = np.fromfile(Path(self.loaded["folder"]) / "solutions")
        return answer["reached"], values.reshape(answer["shape"], order="F")


def glmnet_can_fit(job: Job) -> bool:
    return job.problem.group is None


def adelie_can_fit(job: Job) -> bool:
    return not job.relax and job.problem.family not in ("multinomial", "gamma")


def sklearn_can_fit(job: Job) -> bool:
    problem = job.problem
    plain = not job.relax and problem.group is None and np.ndim(problem.lower) == 0
    plain = plain and problem.weights is None  # enet_path takes none
    return plain and problem.family in ("gaussian", "mgaussian") and problem.alpha > 0


def all_peers() -> list[Peer]:
    rscript = os.environ.get("PENREG_RSCRIPT", "Rscript")
    adelie_python = os.environ.get("PENREG_ADELIE_PYTHON", sys.executable)
    server = str(FOLDER / "serve.py")
    return [
        Peer("glmnet", [rscript, str(FOLDER / "serve.R")], glmnet_can_fit, ("cv",)),
        Peer("adelie", [adelie_python, server, "adelie"], adelie_can_fit, ("path", "cv")),
        Peer("scikit-learn", [sys.executable, server, "sklearn"], sklearn_can_fit, ("cv",)),
    ]
