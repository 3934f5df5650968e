"""The workloads of each suite, and the problem that each one stands for."""

import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from oracle import Problem
from reference.adapter import fit_problem

import penreg
from benchmarks import data

FOLDS = 10
GROUP_SIZE = 5


@dataclass(frozen=True)
class Workload:
    """A kind of problem. With `levels`, p counts the columns of a frame, two thirds factors."""

    family: str
    n: int = 0
    p: int = 0
    columns: str = "AR(0.5)"
    alpha: float = 1.0
    options: tuple[str, ...] = ()
    density: float = 0.0
    levels: int = 0
    real: str = ""

    @property
    def name(self) -> str:
        words = [self.family.replace("_", " ")]
        if self.real:
            words.append(self.real)
        else:
            words[0] += f" {self.n:,} x {self.p:,}"
            if self.density:
                words.append(f"sparse {self.density:.1%}")
            else:
                words.append(f"factors of {self.levels} levels" if self.levels else self.columns)
        if self.alpha != 1:
            words.append(f"alpha {self.alpha:g}")
        return ", ".join([*words, *self.options])

    def reshaped(self, seed: int) -> "Workload":
        """Return the workload in a new shape of about the same cost."""
        rows, columns = 2 ** self.random(seed).uniform([-1, -0.3], [1, 0.3])
        return replace(self, n=round(self.n * rows), p=round(self.p * columns / rows**0.7))

    def random(self, seed: int) -> np.random.Generator:
        return np.random.default_rng([seed, zlib.crc32(self.name.encode())])


@dataclass(frozen=True)
class Job:
    """A workload with its data drawn. penreg gets `frame` if there is one; peers get the matrix."""

    problem: Problem
    folds: np.ndarray
    relax: bool
    frame: pd.DataFrame | None

    def fit(self, lambdas: np.ndarray | None) -> Any:
        options = {"lambdas": lambdas, "relax": self.relax, "progress": False}
        if self.frame is None:
            return fit_problem(self.problem, **options)
        family, alpha = self.problem.family, self.problem.alpha
        return penreg.fit("y ~ .", self.frame, family=family, alpha=alpha, **options)

    def run(self, task: str, lambdas: np.ndarray) -> Any:
        path = self.fit(lambdas)
        if self.relax:
            path.coef(gamma=0)  # penreg refits on demand, and glmnet at once
        return path if task == "path" else path.cv(self.folds)


def draw_design(workload: Workload, rng: np.random.Generator) -> Any:
    n, p = workload.n, workload.p
    if workload.density:
        return data.draw_sparse(n, p, workload.density, rng)
    X = data.draw_columns(workload.columns, n, p, rng)
    return np.asfortranarray(X) if "Fortran order" in workload.options else X


def make_job(workload: Workload, seed: int) -> Job:
    rng, options = workload.random(seed), workload.options
    if workload.real:
        frame, response = data.load_real(workload.real)
        X, y = frame.to_numpy(float), response.to_numpy()
    else:
        if workload.levels:
            frame = data.draw_frame(workload.n, workload.p, workload.levels, rng)
            X = data.encode(frame)
            # The peers get the storage that their users would choose.
            X = X.toarray(order="F") if workload.levels < 10 else X
        else:
            X = draw_design(workload, rng)
            frame = pd.DataFrame(X).add_prefix("x") if "formula" in options else None
        y = data.draw_response(workload.family, X, rng, rare="5% events" in options)
    n, p = X.shape
    settings: dict[str, Any] = {}
    if "weights" in options:
        settings["weights"] = rng.gamma(2, size=n)
    if "bounds" in options:
        settings |= {"lower": np.resize([0, -0.2], p), "upper": np.full(p, 0.3)}
    if "group" in options:
        settings["group"] = np.arange(p) // GROUP_SIZE
    return Job(
        Problem(X, y, workload.family, workload.alpha, **settings),
        folds=rng.permutation(n) % FOLDS,
        relax="relaxed" in options,
        frame=frame.assign(y=y) if "formula" in options else None,
    )


FORMULA, FORTRAN, RARE = ("formula",), ("Fortran order",), ("5% events",)

# Outside "core", the fastest peer needs some tenths of a second for a path.
SUITES = {
    "core": [
        Workload("gaussian", 300, 20),
        Workload("gaussian", 100_000, 200),
        Workload("gaussian", 5_000, 1_000, "AR(0.8)"),
        Workload("gaussian", 500, 20_000),
        Workload("binomial", 300, 20),
        Workload("binomial", 50_000, 100),
        Workload("binomial", 5_000, 500, "AR(0.8)"),
        Workload("binomial", 500, 20_000),
    ],
    "families": [
        Workload("poisson", 15_000, 60),
        Workload("poisson", 250, 6_000),
        Workload("multinomial", 5_000, 40),
        Workload("multinomial", 200, 3_000),
        Workload("multinomial_grouped", 3_000, 40),
        Workload("multinomial_grouped", 200, 2_000),
        Workload("mgaussian", 10_000, 70),
        Workload("mgaussian", 200, 3_000),
        Workload("cox", 4_000, 40),
        Workload("cox", 120, 1_500),
        Workload("gamma", 3_000, 30),
        Workload("gamma", 80, 600),
        Workload("probit", 3_000, 30),
    ],
    "designs": [
        Workload("gaussian", 30_000, 120, "independent", options=FORTRAN),
        Workload("gaussian", 400, 400, "independent"),
        Workload("gaussian", 300, 12_000, "latent-factor"),
        Workload("gaussian", 400, 10_000, "genotype", options=FORTRAN),
        Workload("binomial", 6_000, 80, "latent-factor", options=FORTRAN),
        Workload("binomial", 700, 700, "independent"),
        Workload("binomial", 400, 8_000, "genotype"),
        Workload("binomial", 15_000, 60, options=RARE),
        Workload("binomial", 600, 4_000, options=RARE + FORTRAN),
    ],
    "options": [
        Workload("gaussian", 400, 10_000, alpha=0.5),
        Workload("binomial", 10_000, 80, alpha=0.5),
        Workload("gaussian", 300, 3_000, alpha=0),
        Workload("binomial", 5_000, 80, alpha=0),
        Workload("binomial", 300, 3_000, alpha=0),
        Workload("gaussian", 400, 8_000, options=("group",)),
        Workload("gaussian", 400, 4_000, "latent-factor", options=("group",)),
        Workload("binomial", 10_000, 60, options=("group",)),
        Workload("gaussian", 200, 1_000, options=("relaxed",)),
        Workload("binomial", 2_000, 30, options=("relaxed",)),
        Workload("gaussian", 300, 5_000, options=("bounds", "weights")),
        Workload("binomial", 10_000, 80, options=("bounds", "weights")),
    ],
    "sparse": [
        Workload("gaussian", 100_000, 1_000, density=0.01),
        Workload("gaussian", 1_500, 15_000, density=0.01),
        Workload("binomial", 40_000, 500, density=0.01),
        Workload("binomial", 1_500, 15_000, density=0.01),
    ],
    "formula": [
        Workload("gaussian", 400, 10_000, options=FORMULA),
        Workload("gaussian", 40_000, 36, levels=6, options=FORMULA),
        Workload("binomial", 12_000, 24, levels=5, options=FORMULA),
        Workload("binomial", 40_000, 6, levels=200, options=FORMULA),
    ],
    "real": [
        Workload("gaussian", real="prostate"),
        Workload("gaussian", real="diabetes"),
        Workload("binomial", real="breast cancer"),
        Workload("binomial", real="digits"),
        Workload("poisson", real="RAND health", options=FORMULA),
        Workload("multinomial", real="1996 election"),
    ],
}
