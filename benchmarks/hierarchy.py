"""Pairs under hierarchy: accuracy and speed against gradient boosting, and memory.

    python -m benchmarks.hierarchy [accuracy] [speed] [memory] [--tuning] [--splits 1]

The targets are a loss of at most 0.95 of boosting's, a time of at most its own, and 1 GB.
Accuracy takes some minutes for each split, and so is measured only if it is named.
"""

import argparse
import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.model_selection import cross_val_score

import penreg
from benchmarks import tables
from benchmarks.measuring import warm_seconds

FOLDS = 10
QUICK_PARTS = ("speed", "memory")


def accuracy(sources: tuple[tables.Source, ...], splits: int) -> None:
    print("Held-out loss over that of boosting")
    predictors = {
        "s(.)": tables.at_lambda_min("y ~ s(.)"),
        "s(.)^2": tables.at_lambda_min("y ~ s(.)^2", hierarchy=True),
    }
    tables.print_ratios(predictors, sources, splits)


def friedman(family: str) -> pd.DataFrame:
    """Return 5,000 rows of Friedman's (1991) test function, in which 5 of 20 columns matter."""
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(5000, 20))
    a, b, c, d, e = X.T[:5]
    y = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e
    if family == "binomial":
        y = rng.binomial(1, expit((y - y.mean()) / 2.5))
    else:
        y += rng.normal(size=len(y))
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def speed(family: str) -> None:
    data = friedman(family)
    boosting = tables.boosting_model(family)
    ours = warm_seconds(
        lambda: penreg.fit("y ~ s(.)^2", data, family=family, hierarchy=True).cv(FOLDS)
    )
    theirs = warm_seconds(
        lambda: cross_val_score(boosting, data.drop(columns="y"), data["y"], cv=FOLDS)
    )
    print(f"{FOLDS}-fold CV on 5,000 x 20, {family}: {ours / theirs:.2f} of boosting's time")


def peak_bytes_of_process() -> int:
    """Linux counts in kilobytes."""
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def peaks_around_fit(formula: str) -> tuple[int, int]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 1000))
    a, b, c, d = X.T[:4]
    data = pd.DataFrame(X).add_prefix("x").assign(y=a + b + a * b + c * d + rng.normal(size=1000))
    before = peak_bytes_of_process()
    penreg.fit(formula, data, hierarchy=True)
    return before, peak_bytes_of_process()


def memory(formula: str) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        before, after = pool.submit(peaks_around_fit, formula).result()
    print(
        f"{formula} on 1,000 x 1,000: {(after - before) / 1e9:.2f} GB, "
        f"in a process of {after / 1e9:.2f} GB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=QUICK_PARTS)
    parser.add_argument("--tuning", action="store_true", help="the tables that fixed the defaults")
    parser.add_argument("--splits", type=int, default=1)
    arguments = parser.parse_args()
    if "memory" in arguments.parts:
        memory("y ~ .^2")
        memory("y ~ s(.)^2")
    if "speed" in arguments.parts:
        speed("gaussian")
        speed("binomial")
    if "accuracy" in arguments.parts:
        accuracy(tables.TUNING if arguments.tuning else tables.REPORTED, arguments.splits)


if __name__ == "__main__":
    main()
