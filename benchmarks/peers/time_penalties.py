"""Print the seconds of a peer's path, or "inf" past a limit. This runs in the peer's environment.

Arguments: a folder with X, y and lambdas; the peer; the number of rows; the family; the penalty;
the size of a group; and the sparse group lasso's share within groups.
"""

import sys
import time
import timeit
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

CONCAVITIES = {"mcp": 3.0, "scad": 3.7}
LIMIT = 5.0


@dataclass
class Job:
    X: np.ndarray
    y: np.ndarray
    family: str
    penalty: str
    size: int
    within: float

    def standardized(self) -> np.ndarray:
        Z = np.subtract(self.X, self.X.mean(axis=0), order="F")
        Z /= np.sqrt(np.einsum("ij,ij->j", Z, Z) / len(Z))
        return Z

    def pycasso(self, lambdas: np.ndarray) -> None:
        import pycasso

        options = {"family": self.family, "penalty": self.penalty}
        pycasso.Solver(self.X, self.y, lambdas, gamma=CONCAVITIES[self.penalty], **options).train()

    def adelie(self, lambdas: np.ndarray) -> None:
        import adelie

        Z = self.standardized()
        blocks = Z.T.reshape(-1, self.size, len(Z))
        roots = np.linalg.cholesky(blocks @ blocks.transpose(0, 2, 1) / len(Z))
        Z = (np.linalg.inv(roots) @ blocks).reshape(-1, len(Z)).T
        if self.family == "multinomial":
            glm = adelie.glm.multinomial(1.0 * (self.y[:, None] == np.unique(self.y)))
        else:
            glm = getattr(adelie.glm, self.family.replace("mg", "multig"))(self.y)
        # adelie divides the loss by the number of outputs.
        outputs = glm.y.shape[1] if glm.is_multi else 1
        starts = np.arange(0, Z.shape[1], self.size)
        options = {"groups": starts, "penalty": np.full(len(starts), np.sqrt(self.size))}
        adelie.grpnet(
            Z, glm, lmda_path=lambdas / outputs, early_exit=False, progress_bar=False, **options
        )

    def skglm(self, lambdas: np.ndarray) -> None:
        from skglm import datafits, penalties, solvers

        Z = self.standardized()
        n, p = Z.shape
        is_gaussian = self.family == "gaussian"
        y = self.y - self.y.mean() if is_gaussian else 2 * self.y - 1
        groups = np.arange(0, p + 1, self.size, dtype=np.int32), np.arange(p, dtype=np.int32)
        # Its sparse group lasso has no intercept. The columns are centred, and the classes even.
        has_intercept = self.penalty != "sparse"
        slopes = np.zeros(p + has_intercept)
        deadline = time.perf_counter() + LIMIT
        for lam in lambdas:
            if self.penalty == "sparse":
                loss = (datafits.QuadraticGroup if is_gaussian else datafits.LogisticGroup)(*groups)
                of_groups = np.full(p // self.size, (1 - self.within) * np.sqrt(self.size))
                penalty = penalties.WeightedL1GroupL2(
                    lam, of_groups, np.full(p, self.within), *groups
                )
                solver = solvers.GroupBCD(ws_strategy="fixpoint")
            else:
                loss = datafits.Quadratic() if is_gaussian else datafits.Logistic()
                kind = penalties.MCPenalty if self.penalty == "mcp" else penalties.SCAD
                # The logistic loss has a quarter of the curvature.
                penalty = kind(lam, CONCAVITIES[self.penalty] * (1 if is_gaussian else 4))
                solver = solvers.AndersonCD()
            slopes = solver.solve(Z, y, loss, penalty, slopes, Z @ slopes[:p] + slopes[p:].sum())[0]
            if len(lambdas) > 3 and time.perf_counter() > deadline:
                raise TimeoutError


def main(folder: str, peer: str, n: str, family: str, penalty: str, size: str, within: str) -> None:
    warnings.simplefilter("ignore")
    X, y, lambdas = (np.fromfile(Path(folder) / name) for name in ("X", "y", "lambdas"))
    X, y = (values.reshape(int(n), -1).squeeze() for values in (X, y))
    fit = getattr(Job(X, y, family, penalty, int(size), float(within)), peer)
    fit(lambdas[:3])
    try:
        print(min(timeit.repeat(lambda: fit(lambdas), number=1, repeat=2)))
    except TimeoutError:
        print("inf")


if __name__ == "__main__":
    main(*sys.argv[1:])
