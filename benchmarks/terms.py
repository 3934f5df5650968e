"""Smooth terms: their accuracy against gradient boosting, and their speed against mgcv.

    python -m benchmarks.terms [--tuning] [--splits 1] [--only accuracy | speed]

PENREG_RSCRIPT names an Rscript with mgcv.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import penreg
from benchmarks import tables
from benchmarks.measuring import format_seconds, warm_seconds

ROWS = 5000
TERMS = 10
MGCV = """
suppressMessages(library(mgcv))
given <- commandArgs(trailingOnly = TRUE)
data <- read.csv(given[1])
formula <- reformulate(sprintf("s(%s)", setdiff(names(data), "y")), "y")
cat(system.time(gam(formula, data = data, family = given[2], select = TRUE))[["elapsed"]])
"""


def additive_table(family: str) -> pd.DataFrame:
    """Three curved effects and two straight ones. The other columns have none."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (ROWS, TERMS))
    eta = np.sin(2 * X[:, 0]) + X[:, 1] ** 2 / 2 - np.abs(X[:, 2]) + (X[:, 3] - X[:, 4]) / 2
    is_binary = family == "binomial"
    y = (eta > rng.logistic(size=ROWS)).astype(int) if is_binary else rng.normal(eta)
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def mgcv_seconds(data: pd.DataFrame, family: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "data.csv")
        data.to_csv(file, index=False)
        script = Path(folder, "fit.R")
        script.write_text(MGCV)
        command = [os.environ.get("PENREG_RSCRIPT", "Rscript"), str(script), str(file), family]
        return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def print_speed(family: str) -> None:
    data = additive_table(family)
    path = warm_seconds(lambda: penreg.fit("y ~ s(.)", data, family=family))
    mgcv = mgcv_seconds(data, family)
    print(
        f"{family}, {ROWS:,} rows and {TERMS} terms: a path takes {format_seconds(path)} and mgcv "
        f"with select=TRUE {format_seconds(mgcv)}, or {mgcv / path:.0f} times as long"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true", help="the tables that set the defaults")
    parser.add_argument("--splits", type=int, default=1, choices=range(1, tables.PARTS + 1))
    parser.add_argument("--only", choices=("accuracy", "speed"))
    given = parser.parse_args()
    if given.only != "speed":
        print("Held-out loss at lambda_min, over that of HistGradientBoosting")
        predictors = {formula: tables.at_lambda_min(formula) for formula in ("y ~ .", "y ~ s(.)")}
        sources = tables.TUNING if given.tuning else tables.REPORTED
        tables.print_ratios(predictors, sources, given.splits)
    if given.only != "accuracy":
        for family in ("gaussian", "binomial"):
            print_speed(family)


if __name__ == "__main__":
    main()
