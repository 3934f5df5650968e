"""Simulate how much noise `at(fdr=0.1)` and `at(criterion="plugin")` select.

    python -m benchmarks.false_discoveries [--repeats 100]

Each data set has 10 columns with an effect and 190 that are independent of them and the response.
"""

import argparse
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

import penreg
from benchmarks.data import draw_columns

RATE = 0.1
N_ROWS = 300
N_TRUE = 10
N_NOISE = 190
#: The middle effect, for each family.
EFFECTS = {"gaussian": 0.3, "binomial": 0.7, "poisson": 0.2, "cox": 0.35}


class Case(NamedTuple):
    family: str = "gaussian"
    noise: str = "independent"
    options: dict[str, Any] | None = None
    #: Columns and errors then have half of their variance between so many clusters.
    n_clusters: int | None = None
    has_unequal_variances: bool = False
    strength: float = 1.0


CASES = {
    "Lasso": Case(),
    "Lasso, no effects": Case(strength=0),
    "Lasso, correlated noise": Case(noise="AR(0.8)"),
    "Lasso, unequal variances": Case(has_unequal_variances=True),
    "Lasso, 50 clusters": Case(n_clusters=50, strength=2),
    "Lasso, 15 clusters": Case(n_clusters=15, strength=2),
    "Elastic net": Case(options={"alpha": 0.5}),
    "Elastic net, correlated noise": Case(noise="AR(0.8)", options={"alpha": 0.5}),
    "MCP": Case(options={"penalty": "mcp"}),
    "SCAD, correlated noise": Case(noise="AR(0.8)", options={"penalty": "scad"}),
    "Groups of two": Case(options={"group": np.arange(N_TRUE + N_NOISE) // 2}),
    "Logistic": Case("binomial"),
    "Logistic MCP": Case("binomial", options={"penalty": "mcp"}),
    "Poisson": Case("poisson"),
    "Cox": Case("cox"),
    "Cox, correlated noise": Case("cox", "AR(0.8)"),
}


def draw(case: Case, rng: np.random.Generator) -> tuple[np.ndarray, Any, np.ndarray | None]:
    """Return X, y and the clusters."""

    def columns_and_errors(n: int) -> np.ndarray:
        noise = draw_columns(case.noise, n, N_NOISE, rng)
        return np.hstack([rng.normal(size=(n, N_TRUE)), noise, rng.normal(size=(n, 1))])

    values = columns_and_errors(N_ROWS)
    clusters = None
    if case.n_clusters:
        clusters = np.arange(N_ROWS) % case.n_clusters
        values = (values + columns_and_errors(case.n_clusters)[clusters]) / np.sqrt(2)
    X = values[:, :-1]
    errors = values[:, -1]
    if case.has_unequal_variances:
        # A tenth of the rows is noisy in the response and in every column.
        scales = np.where(np.arange(N_ROWS) % 10, 0.7, 2.3)
        X = X * scales[:, None]
        errors = errors * scales
    eta = X[:, :N_TRUE] @ np.linspace(0.5, 1.5, N_TRUE) * EFFECTS[case.family] * case.strength
    responses = {
        "gaussian": eta + errors,
        "binomial": rng.binomial(1, special.expit(eta)),
        "poisson": rng.poisson(np.exp(0.5 + eta)),
        "cox": penreg.Surv(rng.exponential(np.exp(-eta)), rng.random(N_ROWS) < 0.75),
    }
    return X, responses[case.family], clusters


def one_data_set(case: Case, rng: np.random.Generator) -> dict[str, float]:
    X, y, clusters = draw(case, rng)
    options = {"n_lambdas": 40, "lambda_min_ratio": 0.04, **(case.options or {})}
    path = penreg.fit_xy(X, y, family=case.family, **options)
    by_rate = path.at(fdr=RATE, groups=clusters).coef().to_numpy()[-X.shape[1] :] != 0
    plugin = path.at(criterion="plugin", groups=clusters).coef().to_numpy()[-X.shape[1] :] != 0
    n_true = N_TRUE if case.strength else 0
    return {
        "fdr: share false": by_rate[n_true:].sum() / max(by_rate.sum(), 1),
        "fdr: true found": by_rate[:n_true].sum(),
        "plugin: any false": plugin[n_true:].any(),
        "plugin: true found": plugin[:n_true].sum(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=100, help="data sets a row")
    repeats = parser.parse_args().repeats
    rows = {}
    for seed, (name, case) in enumerate(CASES.items()):
        rng = np.random.default_rng(seed)
        rows[name] = pd.DataFrame([one_data_set(case, rng) for _ in range(repeats)]).mean()
    print(pd.DataFrame(rows).T.round(3).to_string())


if __name__ == "__main__":
    main()
