"""Simulate the coverage of intervals and the stability bound, and time both tools.

python -m benchmarks.inference [columns] [families] [unequal] [rare] [confounded] [clusters]
                               [panels] [stability] [table] [cost] [--method split|naive]
"""

import argparse
import itertools
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm

import penreg
from benchmarks.data import draw_columns, draw_response
from benchmarks.inference_studies import STUDIES, Draw, Study, plain
from benchmarks.measuring import describe_machine, format_seconds, peak_bytes, warm_seconds
from penreg.parallel import single_threaded_blas

Row = dict[str, Any]
FALSE_DISCOVERY_RATE = 0.1
# Data sets that are quick, or that have a single effect of interest, are drawn more often. Of the
# latter, only a few columns are judged.
FEW_COLUMNS = 20
MORE_IF_FEW = 5
MORE_IF_ABOUT_FIRST = 3


def naive_table(study: Study) -> pd.DataFrame:
    """Refit what CV selects on the same rows, as if the columns had been chosen beforehand."""
    cv = study.fit(n_lambdas=25, lambda_min_ratio=0.03).cv(5, n_jobs=1)
    selected = np.flatnonzero(cv.coef("min").to_numpy()[1:])
    family = getattr(sm.families, study.family.capitalize())()
    with warnings.catch_warnings(action="ignore"):
        fitted = sm.GLM(study.y, sm.add_constant(study.X[:, selected]), family).fit(maxiter=25)
    frame = pd.DataFrame(fitted.conf_int()[1:], [f"x{j}" for j in selected], ["lower", "upper"])
    return frame.assign(p_adjusted=np.nan)


def judged(study: Study, method: str | None) -> pd.DataFrame:
    """Return a row for each column that gets an interval."""
    truth = pd.Series(study.beta).add_prefix("x")
    if method == "naive":
        frame = naive_table(study)
    else:
        path = study.fit(n_lambdas=1)
        terms = truth.index[:FEW_COLUMNS] if study.is_about_first else None
        options = {"groups": study.groups, "terms": terms, "adjust": "fdr", "n_jobs": 1}
        frame = path.inference(method, **options).to_frame()
    frame = frame.reindex(truth.index)
    is_watched = truth != 0
    if study.is_about_first:
        is_watched.iloc[1:] = False
    columns = {
        "is_watched": is_watched,
        "is_zero": truth == 0,
        "covers": (frame["lower"] <= truth) & (truth <= frame["upper"]),
        "width": frame["upper"] - frame["lower"],
        "is_found": frame["p_adjusted"] < FALSE_DISCOVERY_RATE,
    }
    return pd.DataFrame(columns).dropna()


@single_threaded_blas()
def coverage(draw: Draw, repeats: int, rng: np.random.Generator, method: str | None) -> Row:
    first = draw(rng)
    if len(first.beta) <= FEW_COLUMNS:
        repeats *= MORE_IF_FEW
    elif first.is_about_first:
        repeats *= MORE_IF_ABOUT_FIRST
    studies = itertools.chain([first], (draw(rng) for _ in range(repeats - 1)))
    tables = [judged(study, method) for study in studies]
    false_shares = [
        (table["is_found"] & table["is_zero"]).sum() / max(table["is_found"].sum(), 1)
        for table in tables
    ]
    whole = pd.concat(tables)
    effects = whole[whole["is_watched"]]
    return {
        "data sets": repeats,
        "nonzero %": 100 * effects["covers"].mean(),
        "zero %": 100 * whole.loc[whole["is_zero"], "covers"].mean(),
        "width": effects["width"].median(),
        "false %": 100 * np.mean(false_shares),
        "found %": 100 * effects["is_found"].mean(),
    }


def coverage_rows(part: str, method: str | None, repeats: int, seed: int) -> Iterator[Row]:
    for number, (label, draw) in enumerate(STUDIES[part].items()):
        rng = np.random.default_rng([seed, number])
        yield {"study": label} | coverage(draw, repeats, rng, method)


def stability_rows(repeats: int, seed: int) -> Iterator[Row]:
    """Yield the bounds, and the mean numbers of false and true selections."""
    for number, (label, draw) in enumerate(STUDIES["columns"].items()):
        rng = np.random.default_rng([seed, number])
        false = []
        true = []
        for _ in range(max(1, repeats // 5)):
            study = draw(rng)
            stability = study.fit(n_lambdas=2).stability(n_jobs=1)
            effects = study.beta[[int(name[1:]) for name in stability.selected]]
            false.append(np.count_nonzero(effects == 0))
            true.append(np.count_nonzero(effects))
        bounds = {"bound": stability.bound, "unimodal bound": stability.unimodal_bound}
        yield {"study": label} | bounds | {"false": np.mean(false), "true": np.mean(true)}


def statsmodels_table(study: Study) -> object:
    """Fit with statsmodels' quickest class, and the errors that penreg's default needs."""
    design = sm.add_constant(study.X)
    if study.family == "gaussian":
        return sm.OLS(study.y, design).fit(cov_type="HC3").bse
    if study.family == "binomial":
        return sm.Logit(study.y, design).fit(disp=False).bse
    if study.family == "poisson":
        return sm.Poisson(study.y, design).fit(disp=False, cov_type="HC0").bse
    if study.family == "gamma":
        return sm.GLM(study.y, design, sm.families.Gamma(sm.families.links.Log())).fit().bse
    return sm.PHReg(study.y.stop, study.X, study.y.status, ties="efron").fit().bse


def table_rows(seed: int) -> Iterator[Row]:
    """Time a full-sample table against statsmodels' fit, and weigh its memory against X's."""
    families = ("gaussian", "binomial", "poisson", "gamma")
    sizes = ((5000, 20), (50_000, 50), (500_000, 20))
    for family, (n, p) in [*itertools.product(families, sizes), ("cox", sizes[0])]:
        study = plain(family, "AR(0.5)", n, p, np.random.default_rng(seed))
        table = study.fit(n_lambdas=1).inference
        took = warm_seconds(table)
        theirs = warm_seconds(partial(statsmodels_table, study))
        yield {
            "study": f"{family}, {n:,} x {p}",
            "penreg": format_seconds(took),
            "statsmodels": format_seconds(theirs),
            "speed-up": theirs / took,
            "memory / X": peak_bytes(table) / study.X.nbytes,
        }


def cost_rows(seed: int) -> Iterator[Row]:
    """Time stability against a whole default fit, and debiasing against a 10-fold CV."""
    workloads = [("stability", shape) for shape in ((100, 10), (100_000, 50), (500, 5000))]
    for (tool, (n, p)), family in itertools.product(
        [*workloads, ("debiased", (500, 2000))], ("gaussian", "binomial")
    ):
        rng = np.random.default_rng(seed)
        X = draw_columns("AR(0.5)", n, p, rng)
        fit = partial(penreg.fit_xy, X, draw_response(family, X, rng), family=family)
        path = fit()
        took = warm_seconds(path.stability if tool == "stability" else path.inference)
        unit_took = warm_seconds(fit if tool == "stability" else path.cv)
        yield {
            "study": f"{tool}, {family}, {n:,} x {p:,}",
            "time": format_seconds(took),
            "path or CV": format_seconds(unit_took),
            "ratio": took / unit_took,
            "limit": 50 if tool == "stability" else 20,
        }


def print_rows(rows: Iterator[Row]) -> None:
    for number, row in enumerate(rows):
        label = row.pop("study")
        if number == 0:
            print(" " * 48 + "".join(f"{name:>15}" for name in row))
        cells = (f"{value:.3g}" if isinstance(value, float) else value for value in row.values())
        print(f"{label:<48}" + "".join(f"{cell:>15}" for cell in cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="by default all")
    parser.add_argument("--method", choices=["split", "naive"], help="for the part columns")
    parser.add_argument("--repeats", type=int, default=40, help="data sets a row, at the least")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    parts: dict[str, Callable[[int], Iterator[Row]]] = {
        part: partial(coverage_rows, part, given.method, given.repeats) for part in STUDIES
    }
    parts["stability"] = partial(stability_rows, given.repeats)
    parts |= {"table": table_rows, "cost": cost_rows}
    print(describe_machine())
    for name in given.parts or parts:
        print(f"\n{name}")
        print_rows(parts[name](given.seed))


if __name__ == "__main__":
    main()
