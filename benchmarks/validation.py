"""Time validation and assessment against their targets, and measure the bias of validation.

python -m benchmarks.validation [cost] [rows] [bias] [--draws 20]

A cross-validation here is the fit and its `cv()`, since a resample repeats both.
"""

import argparse
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import penreg
from benchmarks.measuring import describe_machine, format_seconds, peak_bytes, seconds, warm_seconds

MOST_NESTED = 12
RESAMPLES = 200
MOST_BOOTSTRAP = 220
MOST_ASSESSING = 10
#: The bias that is allowed, as a share of the apparent optimism.
MOST_BIAS = 0.25
N_SIGNALS = 5
USUAL_SLOPE = 0.6
TIMES = [0.3, 0.6, 1.0]
LEFT_SIDES = {
    "gaussian": "y",
    "binomial": "y",
    "poisson": "y",
    "cox": "Surv(time, y)",
    "finegray": "Surv(time, y, cause=1)",
}


def true_predictor(X: Any, slope: float) -> Any:
    return slope * X[:, :N_SIGNALS].sum(axis=1)


def draw(
    family: str, n: int, p: int, rng: np.random.Generator, slope: float = USUAL_SLOPE
) -> pd.DataFrame:
    X = rng.normal(size=(n, p))
    eta = true_predictor(X, slope)
    response: dict[str, Any] = {}
    if family == "gaussian":
        response["y"] = eta + rng.normal(size=n)
    elif family == "binomial":
        response["y"] = rng.binomial(1, expit(eta))
    elif family == "poisson":
        response["y"] = rng.poisson(np.exp(eta / 2))
    else:
        ends = [rng.uniform(0, 3, n), rng.exponential(np.exp(-eta))]
        if family == "finegray":
            ends.append(rng.exponential(3, n))
        response["time"] = np.min(ends, axis=0)
        response["y"] = np.argmin(ends, axis=0)
    return pd.DataFrame(X).add_prefix("x").assign(**response)


def fit(family: str, data: pd.DataFrame, **options: Any) -> penreg.Path:
    if "time" not in data:
        options["family"] = family
    return penreg.fit(f"{LEFT_SIDES[family]} ~ .", data, progress=False, **options)


def verdict(value: float, most: float) -> str:
    return "met" if value <= most else "MISSED"


def cost() -> None:
    print(f"\nIn cross-validations: nested at most {MOST_NESTED}, bootstrap {MOST_BOOTSTRAP}")
    for family, n, p in [("gaussian", 2000, 50), ("binomial", 1000, 20), ("cox", 400, 15)]:
        data = draw(family, n, p, np.random.default_rng(0))
        times = TIMES if family == "cox" else None
        unit = warm_seconds(lambda: fit(family, data).cv())  # noqa: B023
        validate = partial(fit(family, data).cv().validate, times=times)
        nested = warm_seconds(validate) / unit
        bootstrap = seconds(partial(validate, "bootstrap", repeats=RESAMPLES)) / unit
        print(
            f"{family:9}{n:6,} x {p:<4} one takes {format_seconds(unit):>8}   "
            f"nested {nested:5.1f} {verdict(nested, MOST_NESTED):7}"
            f"bootstrap {bootstrap:4.0f} {verdict(bootstrap, MOST_BOOTSTRAP)}"
        )


def rows(n: int = 1_000_000, p: int = 20) -> None:
    print(f"\nAssessing {n:,} x {p}, against predicting: under {MOST_ASSESSING} times")
    for family in LEFT_SIDES:
        rng = np.random.default_rng(0)
        model = fit(family, draw(family, 5000, p, rng), lambdas=[1e-3]).at(1e-3)
        new = draw(family, n, p, rng)
        curves = {"cox": "survival", "finegray": "incidence"}.get(family)
        times = TIMES if curves else None
        assess = partial(model.assess, times=times)
        predicting = warm_seconds(
            partial(model.predict, new, type=curves or "response", times=times)
        )
        ratio = warm_seconds(partial(assess, new)) / predicting
        per_row = [peak_bytes(partial(assess, new[:size])) / size for size in (n // 10, n)]
        print(
            f"{family:9} predicting takes {format_seconds(predicting):>8}   "
            f"{ratio:5.1f} {verdict(ratio, MOST_ASSESSING):7}"
            f"bytes a row: {per_row[0]:.0f} on a tenth, {per_row[1]:.0f} on all"
        )


class Setting(NamedTuple):
    family: str
    n: int
    p: int
    measures: tuple[str, ...]
    slope: float = USUAL_SLOPE


SETTINGS = [
    Setting("binomial", 100, 200, ("auc", "mse")),
    Setting("binomial", 100, 200, ("auc", "mse"), 1.5),
    Setting("binomial", 200, 30, ("auc", "mse")),
    Setting("binomial", 200, 16, ("auc", "mse")),
    Setting("binomial", 200, 16, ("auc", "mse"), 0.2),
    Setting("gaussian", 80, 200, ("mse",)),
    Setting("gaussian", 150, 70, ("mse",)),
    Setting("gaussian", 150, 30, ("mse",)),
]


def one_draw(setting: Setting, seed: int) -> pd.DataFrame:
    """Return each estimate of the measures, and their truth on many new rows."""
    family, n, p, _, slope = setting
    rng = np.random.default_rng(seed)

    def arrays(n_rows: int) -> tuple[Any, Any]:
        data = draw(family, n_rows, p, rng, slope).to_numpy()
        return data[:, :-1], data[:, -1]

    train = arrays(n)
    test = arrays(2000)
    grid: dict[str, Any] = {"n_lambdas": 8, "lambda_min_ratio": 0.1}
    cv = penreg.fit_xy(*train, family=family, progress=False, **grid).cv(n_jobs=1)
    repeated: dict[str, Any] = {"lam": "min", "seed": seed, "n_jobs": 1}
    bootstrap = cv.validate("bootstrap", repeats=5, **repeated)
    # On wide data the bootstrap has just made these very resamples.
    nested = (bootstrap if "outer folds" in str(bootstrap) else cv.validate(**repeated)).to_frame()
    # How much easier the training rows happen to be. Its mean is 0, so it only removes noise.
    luck = of_true_model(setting, *train) - of_true_model(setting, *test)
    estimates = {
        "truth": cv.assess(*test, lam="min").measures + luck,
        "apparent": nested["apparent"],
        "nested": nested["value"],
        "bootstrap": bootstrap.measures,
    }
    return pd.DataFrame(estimates).loc[list(setting.measures)]


def of_true_model(setting: Setting, X: Any, y: Any) -> pd.Series:
    eta = true_predictor(X, setting.slope)
    if setting.family == "gaussian":
        return pd.Series({"mse": np.mean((y - eta) ** 2)})
    return pd.Series({"mse": np.mean((y - expit(eta)) ** 2), "auc": roc_auc_score(y, eta)})


def bias(draws: int) -> None:
    print(f"\nBias as a share of the apparent optimism, in {draws} draws: within {MOST_BIAS}")
    for setting in SETTINGS:
        table = pd.concat([one_draw(setting, seed) for seed in range(draws)])
        for measure in setting.measures:
            found = table.loc[[measure]]
            errors = found.sub(found["truth"], axis=0)
            shares = errors / errors["apparent"].mean()
            line = (
                f"{setting.family:9}{setting.n:4} x {setting.p:<4}slope {setting.slope} "
                f"{measure:4} truth {found['truth'].mean():.3f}, "
                f"apparent {found['apparent'].mean():.3f}  "
            )
            for method in ("nested", "bootstrap"):
                share = shares[method].mean()
                se = shares[method].sem()
                is_clear = not MOST_BIAS < abs(share) < MOST_BIAS + 2 * se
                line += f" {method} {share:+.2f} (se {se:.2f}) "
                line += f"{verdict(abs(share), MOST_BIAS) if is_clear else 'unclear':7}"
            print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["cost", "rows", "bias"])
    parser.add_argument("--draws", type=int, default=20)
    arguments = parser.parse_args()
    parts = {"cost": cost, "rows": rows, "bias": partial(bias, arguments.draws)}
    print(describe_machine())
    for name in arguments.parts:
        parts[name]()


if __name__ == "__main__":
    main()
