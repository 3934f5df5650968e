"""The workloads of each suite, and the problem that each one stands for."""

import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from oracle import Problem
from reference.adapter import family_arguments, fit_problem

import penreg
from benchmarks import data

FOLDS = 10
GROUP_SIZE = 5
N_LAMBDAS = 100
SPARSE_KINDS = ("word counts", "rare binary")
#: The left side of a formula, where the response has several columns.
LEFT_SIDES = {"cox": "Surv(y, y2)", "mgaussian": "cbind(y, y2, y3)"}
#: What a workload's name says of a field that is not at its default.
UNUSUAL_FIELDS = {
    "alpha": "alpha {:g}",
    "effects": "{} effects",
    "signal": "signal {:g}",
    "group_size": "groups of {}",
    "n_lambdas": "{} lambdas",
    "least_ratio": "to {:g}",
}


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
    effects: int = data.TRUE_EFFECTS
    signal: float = 1.0
    group_size: int = GROUP_SIZE
    n_lambdas: int = N_LAMBDAS
    #: The last lambda as a share of the first; 0 leaves it at the default.
    least_ratio: float = 0.0

    @property
    def name(self) -> str:
        words = [self.family.replace("_", " ")]
        if self.real:
            words.append(self.real)
        else:
            words[0] += f" {self.n:,} x {self.p:,}"
            if self.density:
                kind = self.columns if self.columns in SPARSE_KINDS else "sparse"
                words.append(f"{kind} {self.density:.1%}")
            else:
                words.append(f"factors of {self.levels} levels" if self.levels else self.columns)
        usual = Workload(self.family)
        words += [
            text.format(getattr(self, field))
            for field, text in UNUSUAL_FIELDS.items()
            if getattr(self, field) != getattr(usual, field)
        ]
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
    #: The options that make the grid of lambdas.
    grid: dict[str, Any]

    def fit(self, lambdas: np.ndarray | None) -> Any:
        options = {"relax": self.relax, "progress": False}
        options |= self.grid if lambdas is None else {"lambdas": lambdas}
        if self.frame is None:
            return fit_problem(self.problem, **options)
        options |= family_arguments(self.problem.family)
        left = LEFT_SIDES.get(self.problem.family, "y")
        return penreg.fit(f"{left} ~ .", self.frame, alpha=self.problem.alpha, **options)

    def run(self, task: str, lambdas: np.ndarray) -> Any:
        path = self.fit(lambdas)
        if self.relax:
            path.coef(gamma=0)  # penreg refits on demand, and glmnet at once
        return path if task == "path" else path.cv(self.folds)


def draw_design(workload: Workload, rng: np.random.Generator) -> Any:
    n, p = workload.n, workload.p
    if workload.density:
        return data.draw_sparse(workload.columns, n, p, workload.density, rng)
    X = data.draw_columns(workload.columns, n, p, rng)
    return np.asfortranarray(X) if "Fortran order" in workload.options else X


def make_job(workload: Workload, seed: int) -> Job:
    rng, options = workload.random(seed), workload.options
    if workload.real:
        frame, response = data.load_real(workload.real)
        X, y = frame.to_numpy(float), response.to_numpy()
    else:
        if workload.levels:
            has_numbers = "only factors" not in options
            frame = data.draw_frame(workload.n, workload.p, workload.levels, rng, has_numbers)
            if "nested" in options:
                # Labels that differ only in their last digit share a level.
                frame["x1"] = frame["x0"].str[:-1]
            X = data.encode(frame)
            # The peers get the storage that their users would choose.
            X = X.toarray(order="F") if workload.levels < 10 else X
        else:
            X = draw_design(workload, rng)
            frame = pd.DataFrame(X).add_prefix("x") if "formula" in options else None
        causes = X[:, : workload.levels - 1] if "effects in one" in options else X
        is_rare = "5% events" in options
        y = data.draw_response(
            workload.family, causes, rng, is_rare, workload.effects, workload.signal
        )
    n, p = X.shape
    settings: dict[str, Any] = {}
    if "weights" in options:
        settings["weights"] = rng.gamma(2, size=n)
    if "bounds" in options:
        settings |= {"lower": np.resize([0, -0.2], p), "upper": np.full(p, 0.3)}
    if "group" in options:
        settings["group"] = np.arange(p) // workload.group_size
    responses = dict(zip(("y", "y2", "y3"), y.reshape(n, -1).T, strict=False))
    return Job(
        Problem(X, y, workload.family, workload.alpha, **settings),
        folds=rng.permutation(n) % FOLDS,
        relax="relaxed" in options,
        frame=frame.assign(**responses) if "formula" in options else None,
        grid={"n_lambdas": workload.n_lambdas, "lambda_min_ratio": workload.least_ratio or None},
    )


FORMULA, FORTRAN, RARE = ("formula",), ("Fortran order",), ("5% events",)
GROUP = ("group",)
TWO_FACTORS = ("only factors", "effects in one", "formula")
NESTED = ("only factors", "nested", "formula")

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
    "cliffs": [
        Workload("multinomial", 6_000, 2, levels=800, effects=400, options=TWO_FACTORS),
        Workload("poisson", 5_000, 2, levels=500, effects=250, options=TWO_FACTORS),
        Workload("binomial", 3_000, 2, levels=700, effects=350, options=TWO_FACTORS),
        Workload("gaussian", 6_000, 2, levels=800, effects=400, options=TWO_FACTORS),
        Workload("gaussian", 20_000, 2, levels=2_000, effects=400, options=NESTED),
        Workload("binomial", 20_000, 2, levels=2_000, effects=400, options=NESTED),
        Workload("multinomial", 1_000, 900, "rare binary", density=0.01),
        Workload("binomial", 2_000, 1_500, "rare binary", density=0.005),
        Workload("gaussian", 4_000, 10_000, "word counts", density=0.006, effects=300),
        Workload("binomial", 4_000, 10_000, "word counts", density=0.006, effects=300),
        Workload("gaussian", 5_000, 5_000, "int8", least_ratio=0.05),
        Workload("gaussian", 33, 8_000, group_size=40, options=GROUP),
        Workload("cox", 300, 300, "independent"),
        Workload("gaussian", 3_000, 2, alpha=0, levels=1_700, effects=400, options=TWO_FACTORS),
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
