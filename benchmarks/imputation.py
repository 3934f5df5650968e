"""Simulate the coverage of pooled intervals, where a column is missing at random.

python -m benchmarks.imputation [--repeats 400]
"""

import argparse
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

import penreg
from benchmarks.data import draw_columns
from penreg.parallel import single_threaded_blas

N_FRAMES = 5
#: The columns that have gaps. The first has an effect, and the second has none.
EFFECTS = {"x0": 0.5, "x1": 0.0}
#: Many idle predictors add noise to the imputed values, which shrinks their column's effect.
MOST_UNSCREENED = 25
LEAST_CORRELATION = 0.2


class Study(NamedTuple):
    family: str
    method: str | None
    n: int
    p: int


STUDIES = (
    Study("gaussian", None, 200, 10),
    Study("binomial", None, 400, 10),
    Study("cox", None, 300, 10),
    Study("gaussian", "double", 300, 40),
)


def draw(study: Study, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Return data with gaps, and the complete columns from which they are imputed."""
    X = draw_columns("AR(0.5)", study.n, study.p, rng)
    X /= X.std(axis=0)
    eta = EFFECTS["x0"] * X[:, 0] + 0.5 * X[:, 2] - 0.5 * X[:, 4]
    if study.family == "cox":
        times = rng.exponential(np.exp(-eta))
        ends = rng.exponential(2, study.n)
        response = {"time": np.minimum(times, ends), "y": 1.0 * (times < ends)}
        # White and Royston (2009) impute from the status and the Nelson-Aalen hazard.
        order = np.argsort(response["time"])
        hazard = np.empty(study.n)
        hazard[order] = np.cumsum(response["y"][order] / np.arange(study.n, 0, -1))
        known = [hazard, response["y"]]
    elif study.family == "binomial":
        response = {"y": 1.0 * rng.binomial(1, special.expit(eta))}
        known = [response["y"]]
    else:
        response = {"y": eta + rng.normal(size=study.n)}
        known = [response["y"]]
    y = (response["y"] - response["y"].mean()) / response["y"].std()
    X[rng.random(study.n) < special.expit(y + X[:, 2] - 1), : len(EFFECTS)] = np.nan
    data = pd.DataFrame(X).add_prefix("x").assign(**response)
    return data, np.column_stack([np.ones(study.n), predictors_of_gaps(data, study.p), *known])


def predictors_of_gaps(data: pd.DataFrame, p: int) -> pd.DataFrame:
    """Of many columns, keep those that go with the response, the gaps or the columns with gaps."""
    others = data.iloc[:, len(EFFECTS) : p]
    if p <= MOST_UNSCREENED:
        return others
    targets = data[[*EFFECTS, "y"]].assign(gap=data["x0"].isna())
    correlations = pd.concat([others, targets], axis=1).corr().loc[others.columns, targets.columns]
    return others.loc[:, correlations.abs().max(axis=1) > LEAST_CORRELATION]


def imputed(data: pd.DataFrame, known: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    """Draw each column's gaps from the posterior of its regression on the columns before it."""
    frame = data.copy()
    for name in EFFECTS:
        x = frame[name].to_numpy(copy=True)
        is_gap = np.isnan(x)
        seen = known[~is_gap]
        slopes, (squares,), *_ = np.linalg.lstsq(seen, x[~is_gap])
        sd = np.sqrt(squares / rng.chisquare(len(seen) - len(slopes)))
        slopes = rng.multivariate_normal(slopes, sd**2 * np.linalg.inv(seen.T @ seen))
        x[is_gap] = rng.normal(known[is_gap] @ slopes, sd)
        frame[name] = x
        known = np.column_stack([known, x])
    return frame


def coverage(study: Study, repeats: int, rng: np.random.Generator) -> list[dict[str, object]]:
    formula = "Surv(time, y) ~ ." if study.family == "cox" else "y ~ ."
    truth = pd.Series(EFFECTS)
    covers: dict[str, list[pd.Series]] = {"pooled": [], "one frame": []}
    widths: dict[str, list[float]] = {"pooled": [], "one frame": []}
    for _ in range(repeats):
        data, known = draw(study, rng)
        frames = [imputed(data, known, rng) for _ in range(N_FRAMES)]
        for way, given in (("pooled", frames), ("one frame", frames[0])):
            path = penreg.fit(formula, given, family=study.family, n_lambdas=1)
            table = path.inference(study.method, terms=list(EFFECTS), n_jobs=1).to_frame()
            covers[way].append(truth.between(table["lower"], table["upper"]))
            widths[way].append(table.loc["x0", "upper"] - table.loc["x0", "lower"])
    return [
        {
            "family": study.family,
            "method": study.method or "default",
            "shape": f"{study.n} x {study.p}",
            "data": way,
            "nonzero": pd.DataFrame(covers[way])["x0"].mean(),
            "zero": pd.DataFrame(covers[way])["x1"].mean(),
            "width": np.median(widths[way]),
        }
        for way in covers
    ]


@single_threaded_blas()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=400, help="data sets a row")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rows = []
    for number, study in enumerate(STUDIES):
        rows += coverage(study, arguments.repeats, np.random.default_rng([arguments.seed, number]))
    print(pd.DataFrame(rows).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
