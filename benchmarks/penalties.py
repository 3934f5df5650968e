"""Time each penalty's default path against penreg's own lasso, and against the peers that have it.

python -m benchmarks.penalties [part of a label ...]

These variables name interpreters: PENREG_SKGLM_PYTHON with skglm and pycasso, PENREG_ADELIE_PYTHON
with adelie, PENREG_RSCRIPT with gglasso, and PENREG_GRPREG_RSCRIPT with grpreg. A peer runs at its
defaults on penreg's lambdas. Where groups overlap, it is given repeated columns.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import penreg
from benchmarks.data import draw_response
from benchmarks.families import SEED, Peer, print_table
from benchmarks.measuring import format_seconds, peak_bytes, warm_seconds

GROUP_SIZE = 5
WITHIN = 0.05
#: A concave path should take at most this multiple of the lasso's time.
MOST_TIME = 4
LEAST_SPEEDUP = 2

INTERPRETERS = {
    "skglm": ("PENREG_SKGLM_PYTHON", "time_penalties.py"),
    "pycasso": ("PENREG_SKGLM_PYTHON", "time_penalties.py"),
    "adelie": ("PENREG_ADELIE_PYTHON", "time_penalties.py"),
    "gglasso": ("PENREG_RSCRIPT", "time_penalties.R"),
    "grpreg": ("PENREG_GRPREG_RSCRIPT", "time_penalties.R"),
}
PENALTIES = {"lasso": None, "mcp": "mcp", "scad": "scad", "sparse": penreg.SparseGroup(WITHIN)}


@dataclass(frozen=True)
class Case:
    family: str
    penalty: str
    #: "", "group" or "overlapping group".
    grouping: str
    peers: tuple[str, ...]

    @property
    def label(self) -> str:
        name = (
            "sparse group lasso" if self.penalty == "sparse" else f"{self.grouping} {self.penalty}"
        )
        return f"{self.family}, {name.strip()}"

    def members(self, p: int) -> np.ndarray:
        """Return a row of columns for each group. Overlapping neighbours share one."""
        size = GROUP_SIZE if self.grouping else 1
        stride = size - (self.grouping == "overlapping group")
        return (np.arange(0, p, stride)[:, None] + np.arange(size)) % p

    def group(self, p: int) -> Any:
        if self.grouping == "overlapping group":
            return {f"group {k}": columns for k, columns in enumerate(self.members(p).tolist())}
        return np.arange(p) // GROUP_SIZE if self.grouping else False


CASES = [
    *(
        Case(family, penalty, grouping, peers)
        for family in ("gaussian", "binomial")
        for penalty, grouping, peers in (
            ("mcp", "", ("pycasso", "skglm", "grpreg")),
            ("scad", "", ("pycasso", "skglm", "grpreg")),
            ("mcp", "group", ("grpreg",)),
            ("scad", "group", ("grpreg",)),
            ("sparse", "group", ("skglm",)),
            ("lasso", "overlapping group", ("adelie", "grpreg", "gglasso")),
        )
    ),
    Case("poisson", "mcp", "", ("pycasso", "grpreg")),
    Case("multinomial", "lasso", "group", ("adelie",)),
    Case("mgaussian", "lasso", "group", ("adelie",)),
]


def peer_seconds(case: Case, X: np.ndarray, y: np.ndarray, path: penreg.Path) -> pd.Series:
    members = case.members(X.shape[1])
    repeated = np.ascontiguousarray(X[:, members.ravel()])
    seconds = {}
    for name in case.peers:
        given = [name, len(X), case.family, case.penalty, members.shape[1], WITHIN]
        peer = Peer(name, *INTERPRETERS[name], lambda path, given=given: given)
        seconds[name] = peer.seconds(repeated, y.astype(float), path)
    return pd.Series(seconds).dropna()


def measure(case: Case, X: np.ndarray) -> dict[str, Any]:
    y = draw_response(case.family, X, np.random.default_rng([SEED, 1]))
    group = case.group(X.shape[1])
    lasso = partial(penreg.fit_xy, X, y, family=case.family, group=group, progress=False)
    fit = partial(lasso, penalty=PENALTIES[case.penalty])
    path = fit()
    seconds = warm_seconds(fit)
    time = seconds / warm_seconds(lasso)
    speedups = peer_seconds(case, X, y, path) / seconds
    misses = {"time": time > MOST_TIME, "peer": speedups.min() < LEAST_SPEEDUP}
    return {
        "lambdas": len(path.lambdas),
        "path": format_seconds(seconds),
        "time / lasso": time,
        "memory / lasso": peak_bytes(fit) / peak_bytes(lasso),
        "peers' time / ours": ", ".join(f"{name} {ratio:.1f}" for name, ratio in speedups.items()),
        "missed": ", ".join(name for name, is_missed in misses.items() if is_missed),
    }


if __name__ == "__main__":
    print_table(CASES, measure, __doc__)
