"""Simulate the coverage of intervals and the stability bound, and time both tools.

python -m benchmarks.inference [coverage] [separable] [unequal] [rare] [stability] [cost]
"""

import argparse
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import special

import penreg
from benchmarks.data import draw_columns, draw_response
from benchmarks.measuring import describe_machine, format_seconds, warm_seconds
from penreg.parallel import single_threaded_blas

#: The middle effect per standard deviation: about five standard errors on independent columns.
EFFECTS = {"gaussian": 0.4, "binomial": 0.9, "poisson": 0.3}
#: Effects lie on random columns, or on adjacent ones, where they mask each other.
COLUMNS = ("independent", "AR(0.8)", "AR(0.5), adjacent")
SHAPES = ((200, 40), (200, 300))
TRUE_EFFECTS = 6
#: The family, method, rows and columns of each simulation with unequal variances or rare columns.
UNEQUAL = (
    *(("gaussian", "debiased", 300, p) for p in (20, 200)),
    *(("poisson", "debiased", 300, p) for p in (20, 200)),
    *((family, "split", 300, 20) for family in ("gaussian", "poisson", "gamma")),
)
RARE = tuple(itertools.product(("binomial", "poisson"), ["debiased"], [1000], (2, 30)))
Sample = tuple[np.ndarray, np.ndarray, np.ndarray]


def draw(
    family: str, columns: str, n: int, p: int, rng: np.random.Generator, strength: float = 1.0
) -> Sample:
    """Return X, y and the coefficients, of which a few are 0.5 to 1.5 times the middle effect."""
    X, beta = draw_columns(columns.partition(",")[0], n, p, rng), np.zeros(p)
    X /= X.std(axis=0)
    sizes = strength * EFFECTS[family] * np.linspace(0.5, 1.5, TRUE_EFFECTS)
    among = TRUE_EFFECTS if columns.endswith("adjacent") else p
    beta[rng.choice(among, TRUE_EFFECTS, replace=False)] = sizes * rng.choice([-1, 1], TRUE_EFFECTS)
    eta = X @ beta
    if family == "gaussian":
        return X, eta + rng.normal(size=n), beta
    if family == "binomial":
        return X, rng.binomial(1, special.expit(eta)), beta
    return X, rng.poisson(np.exp(0.5 + eta)), beta


def cells(repeats: int, seed: int) -> Iterator[tuple[dict[str, object], list[Sample]]]:
    for number, (family, columns, (n, p)) in enumerate(itertools.product(EFFECTS, COLUMNS, SHAPES)):
        rng = np.random.default_rng([seed, number])
        label: dict[str, object] = {"family": family, "columns": columns, "shape": f"{n} x {p}"}
        yield label, [draw(family, columns, n, p, rng) for _ in range(repeats)]


def naive_intervals(path: penreg.Path, X: np.ndarray, y: np.ndarray, family: str) -> np.ndarray:
    """Refit what CV selects on the same rows, as if the columns had been chosen beforehand."""
    selected = np.flatnonzero(path.cv(5, n_jobs=1).coef("min").to_numpy()[1:])
    design, ends = sm.add_constant(X[:, selected]), np.full((X.shape[1], 2), np.nan)
    with warnings.catch_warnings(action="ignore"):
        fitted = sm.GLM(y, design, getattr(sm.families, family.capitalize())()).fit(maxiter=25)
    ends[selected] = fitted.conf_int()[1:]
    return ends


def coverage(samples: list[Sample], family: str, methods: tuple[str, ...]) -> pd.DataFrame:
    """Return a row per method. Coverage is among the coefficients that get an interval."""
    ends: dict[str, list[np.ndarray]] = {method: [] for method in methods}
    for X, y, _ in samples:
        path = penreg.fit_xy(X, y, family=family, n_lambdas=25, lambda_min_ratio=0.03)
        for method in methods:
            ends[method].append(
                naive_intervals(path, X, y, family)
                if method == "naive"
                else path.inference(method, n_jobs=1).to_frame()[["lower", "upper"]].to_numpy()
            )
    truth, rows = np.concatenate([beta for _, _, beta in samples]), {}
    for method, parts in ends.items():
        lower, upper = np.concatenate(parts).T
        is_given, covers = ~np.isnan(lower), (lower <= truth) & (truth <= upper)
        rows[method] = {
            "nonzero": covers[is_given & (truth != 0)].mean(),
            "zero": covers[is_given & (truth == 0)].mean(),
            "width": np.median((upper - lower)[is_given & (truth != 0)]),
            "given": is_given[truth != 0].mean(),
        }
    return pd.DataFrame(rows).T


def false_selections(samples: list[Sample], family: str) -> dict[str, float]:
    """Return the bounds, and the mean numbers of false and true selections."""
    false, true = [], []
    for X, y, beta in samples:
        stability = penreg.fit_xy(X, y, family=family, n_lambdas=2).stability(n_jobs=1)
        effects = beta[[int(name[1:]) for name in stability.selected]]
        false.append(np.count_nonzero(effects == 0))
        true.append(np.count_nonzero(effects))
    bounds = {"bound": stability.bound, "unimodal bound": stability.unimodal_bound}
    return bounds | {"false": float(np.mean(false)), "true": float(np.mean(true))}


def coverage_table(repeats: int, seed: int) -> pd.DataFrame:
    rows = []
    for label, samples in cells(repeats, seed):
        table = coverage(samples, str(label["family"]), ("debiased", "split", "naive"))
        rows += [label | {"method": method} | dict(row) for method, row in table.iterrows()]
    return pd.DataFrame(rows).sort_values("method", kind="stable")


def separable_table(repeats: int, seed: int) -> pd.DataFrame:
    """Cover the hardest case known: wide logistic data, with effects twice as large."""
    rng = np.random.default_rng(seed)
    samples = [draw("binomial", "independent", *SHAPES[1], rng, 2.0) for _ in range(repeats)]
    return coverage(samples, "binomial", ("debiased", "split")).reset_index(names="method")


def draw_trial(family: str, n: int, p: int, rng: np.random.Generator) -> Sample:
    """Return data whose first column marks a treated tenth, which is much noisier than the rest."""
    X, _, beta = draw("poisson", "independent", n, p, rng)
    is_treated = np.arange(n) < n // 10
    X[:, 0] = is_treated
    beta[0] = 1.0
    eta = X @ beta
    if family == "gaussian":
        return X, eta + rng.normal(size=n) * np.where(is_treated, 4, 1), beta
    shapes = np.where(is_treated, 1.0, 16.0)
    means = np.exp(0.5 + eta) * rng.gamma(shapes, 1 / shapes)
    return X, rng.poisson(means) if family == "poisson" else means, beta


def draw_rare(family: str, n: int, p: int, rng: np.random.Generator) -> Sample:
    """Return rare events and columns that mark 1% of the rows each. The first has an effect."""
    X = rng.permuted(np.tile(np.arange(n)[:, None] < n // 100, p), axis=0).astype(float)
    beta = np.zeros(p)
    beta[0] = 3.0
    eta = X @ beta - 3.5
    y = rng.binomial(1, special.expit(eta)) if family == "binomial" else rng.poisson(np.exp(eta))
    return X, y, beta


def first_column(samples: list[Sample], family: str, method: str) -> dict[str, float]:
    """Return the coverage and width for the first column, and the coverage for the others."""
    covers, widths = [], []
    for X, y, beta in samples:
        # A split gives the first column an interval only if it is selected.
        forced = {"x0": 0} if method == "split" else None
        path = penreg.fit_xy(X, y, family=family, n_lambdas=1, penalty_factor=forced)
        frame = path.inference(method, n_jobs=1).to_frame()
        is_covered = (frame["lower"] <= beta) & (beta <= frame["upper"])
        covers.append(np.where(frame["se"].isna(), np.nan, is_covered))
        widths.append((frame["upper"] - frame["lower"]).iloc[0])
    first, others = np.split(np.array(covers), [1], axis=1)
    return {"first": np.nanmean(first), "width": np.median(widths), "others": np.nanmean(others)}


def first_column_table(
    draw_one: Callable[..., Sample], cases: Iterable[tuple[Any, ...]], repeats: int, seed: int
) -> pd.DataFrame:
    rows = []
    for number, (family, method, n, p) in enumerate(cases):
        rng = np.random.default_rng([seed, number])
        samples = [draw_one(family, n, p, rng) for _ in range(repeats)]
        label = {"family": family, "method": method, "shape": f"{n} x {p}"}
        rows.append(label | first_column(samples, family, method))
    return pd.DataFrame(rows)


def stability_table(repeats: int, seed: int) -> pd.DataFrame:
    return pd.DataFrame(
        label | false_selections(samples, str(label["family"]))
        for label, samples in cells(max(1, repeats // 5), seed)
    )


def cost_table(repeats: int, seed: int) -> pd.DataFrame:
    """Time stability against a whole default fit, and debiasing against a 10-fold CV."""
    workloads = [("stability", shape) for shape in ((100, 10), (100_000, 50), (500, 5000))]
    rows = []
    for (tool, (n, p)), family in itertools.product(
        [*workloads, ("debiased", (500, 2000))], ("gaussian", "binomial")
    ):
        rng = np.random.default_rng(seed)
        X = draw_columns("AR(0.5)", n, p, rng)
        fit = partial(penreg.fit_xy, X, draw_response(family, X, rng), family=family)
        path = fit()
        work, unit = (path.stability, fit) if tool == "stability" else (path.inference, path.cv)
        took, unit_took = warm_seconds(work), warm_seconds(unit)
        rows.append(
            {"tool": tool, "family": family, "shape": f"{n:,} x {p:,}"}
            | {"time": format_seconds(took), "path or CV": format_seconds(unit_took)}
            | {"ratio": took / unit_took, "limit": 50 if tool == "stability" else 20}
        )
    return pd.DataFrame(rows)


def main() -> None:
    parts: dict[str, Callable[[int, int], pd.DataFrame]] = {
        "coverage": coverage_table,
        "separable": separable_table,
        "unequal": partial(first_column_table, draw_trial, UNEQUAL),
        "rare": partial(first_column_table, draw_rare, RARE),
        "stability": stability_table,
        "cost": cost_table,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--repeats", type=int, default=80, help="data sets a cell")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print(describe_machine())
    for name in arguments.parts or parts:
        make = partial(parts[name], arguments.repeats, arguments.seed)
        table = make() if name == "cost" else single_threaded_blas()(make)()
        print(f"\n{name}\n{table.round(3).to_string(index=False)}", flush=True)


if __name__ == "__main__":
    main()
