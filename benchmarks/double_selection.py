"""Simulate the coverage of double selection under confounding, and time it against hdmpy.

    python -m benchmarks.double_selection [coverage] [speed] [--repeats 300] [--rows name ...]

"speed" needs hdmpy. In each simulation the same controls drive the treatment and the response, with
effects that decay as 1 / j^2, so that some are always too weak to select; for weak confounders, as
1 / j.
"""

import argparse
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import signal, special

import penreg
from benchmarks.data import draw_columns
from benchmarks.measuring import describe_machine, format_seconds, seconds, warm_seconds

N_CONTROLS = 100
SHAPES = ((500, 50), (5000, 200), (50_000, 50), (200, 500), (300, 2000))


class Case(NamedTuple):
    family: str = "gaussian"
    n_rows: int = 300
    #: Errors and controls then have a part that their cluster shares.
    n_clusters: int | None = None
    #: The clusters are then units with fixed effects, followed through periods that have them too.
    is_panel: bool = False
    has_unequal_variances: bool = False
    is_binary: bool = False
    is_weighted: bool = False
    n_controls: int = N_CONTROLS
    decay: float = 2.0


CASES = {
    "Linear": Case(),
    "Linear, wide": Case(n_rows=100, n_controls=200),
    "Linear, unequal variances": Case(has_unequal_variances=True),
    "Linear, weights": Case(is_weighted=True),
    "Linear, binary treatment": Case(is_binary=True, has_unequal_variances=True),
    "Linear, 50 clusters": Case(n_rows=500, n_clusters=50),
    "Linear, 15 clusters": Case(n_clusters=15),
    "Linear, panel of 50": Case(n_rows=500, n_clusters=50, is_panel=True),
    "Linear, panel of 15": Case(n_clusters=15, is_panel=True),
    "Logistic": Case("binomial", 500),
    "Logistic, 50 clusters": Case("binomial", 500, 50),
    "Logistic, panel of 50": Case("binomial", 1000, 50, is_panel=True),
    "Poisson": Case("poisson"),
    "Poisson, overdispersed": Case("poisson", has_unequal_variances=True),
    "Poisson, 15 clusters": Case("poisson", n_clusters=15),
    "Poisson, panel of 50": Case("poisson", 500, 50, is_panel=True),
    "Gamma": Case("gamma"),
    "Median": Case("quantile"),
    "Cox": Case("cox"),
    "Weak confounders, 1,000 x 50": Case(n_rows=1000, n_controls=50, decay=1.0),
    "Weak confounders, 300 x 100": Case(decay=1.0),
    "Weak confounders, 200 x 400": Case(n_rows=200, n_controls=400, decay=1.0),
    "Weak confounders, panel of 50": Case(n_rows=500, n_clusters=50, is_panel=True, decay=1.0),
    "Weak confounders, logistic": Case("binomial", 500, decay=1.0),
    "Weak confounders, Poisson": Case("poisson", decay=1.0),
}


def draw_correlated(case: Case, width: int, rng: np.random.Generator) -> np.ndarray:
    """Return columns of variance 1 that are correlated between the rows of a cluster."""
    values = draw_columns("AR(0.5)" if width > 1 else "independent", case.n_rows, width, rng)
    if case.n_clusters is None:
        return values
    blocks = values.reshape(case.n_clusters, -1, width)
    if case.is_panel:
        blocks[:, 1:] *= np.sqrt(1 - 0.8**2)
        return signal.lfilter([1], [1, -0.8], blocks, axis=1).reshape(values.shape)
    shared = draw_columns("AR(0.5)", case.n_clusters, width, rng)
    return (np.sqrt(0.7) * blocks + np.sqrt(0.3) * shared[:, None]).reshape(values.shape)


def draw(case: Case, effect: float, rng: np.random.Generator) -> pd.DataFrame:
    n = case.n_rows
    X = draw_correlated(case, case.n_controls, rng)
    confounding = X @ np.arange(1, case.n_controls + 1) ** -case.decay
    spreads = np.sqrt((1 + X[:, 0] ** 2) / 2) if case.has_unequal_variances else 1.0
    treatment = confounding + spreads * draw_correlated(case, 1, rng)[:, 0]
    data = pd.DataFrame(X).add_prefix("x")
    levels = 0.0
    if case.n_clusters:
        data["unit"], periods = np.divmod(np.arange(n), n // case.n_clusters)
    if case.is_panel:
        data["period"] = periods
        levels = rng.normal(size=case.n_clusters)[data["unit"]] / 2 + periods / periods.max() - 0.5
    treatment = (treatment + levels > 1).astype(float) if case.is_binary else treatment + levels
    if case.has_unequal_variances:
        spreads = np.sqrt((1 + treatment**2) / (1 + np.mean(treatment**2)))
    eta = effect * treatment + (1.0 if case.family == "gaussian" else 0.4) * confounding + levels
    noise = spreads * draw_correlated(case, 1, rng)[:, 0]
    if case.is_weighted:
        data["w"] = rng.lognormal(0, 0.7, n)
    return data.assign(d=treatment, **draw_response(case, eta, noise, rng))


def draw_response(
    case: Case, eta: np.ndarray, noise: np.ndarray, rng: np.random.Generator
) -> dict[str, Any]:
    match case.family:
        case "binomial":
            return {"y": (special.expit(eta) > special.ndtr(noise)).astype(int)}
        case "poisson":
            means = np.exp(eta)
            if case.n_clusters:
                means *= np.exp(noise / 2 - 1 / 8)
            elif case.has_unequal_variances:
                means *= rng.gamma(2, 0.5, len(eta))
            return {"y": rng.poisson(means)}
        case "gamma":
            return {"y": rng.gamma(2, np.exp(eta) / 2)}
        case "cox":
            times = rng.exponential(np.exp(-eta))
            ends = rng.exponential(3, len(eta))
            return {"y": np.minimum(times, ends), "event": times < ends}
    return {"y": eta + noise}


def fit(case: Case, data: pd.DataFrame) -> penreg.Path:
    formula = ("Surv(y, event)" if case.family == "cox" else "y") + " ~ ."
    if case.n_clusters:
        formula += " + cluster(unit)"
    if case.is_panel:
        formula += " | unit + period"
    weights = "w" if case.is_weighted else None
    return penreg.fit(formula, data, family=case.family, weights=weights, n_lambdas=1)


def one_data_set(case: Case, effect: float, rng: np.random.Generator) -> dict[str, float]:
    result = fit(case, draw(case, effect, rng)).inference("double", terms="d")
    double = result.to_frame().loc["d"]
    return {
        "covers": double["lower"] <= effect <= double["upper"],
        "width": double["upper"] - double["lower"],
        "bias": double["estimate"] - effect,
        "controls": len(result.selected or ()),
        "weak added": "Weak" in dict(result.facts),
    }


def coverage_table(names: list[str], repeats: int) -> pd.DataFrame:
    """The effect is 0 in every other data set, and 0.3 in the rest."""
    rows = {}
    for name in names:
        rng = np.random.default_rng(list(CASES).index(name))
        found = pd.DataFrame(one_data_set(CASES[name], 0.3 * (k % 2), rng) for k in range(repeats))
        by_effect = {"zero": found["covers"][::2].mean(), "nonzero": found["covers"][1::2].mean()}
        rows[name] = by_effect | dict(found.mean())
    return pd.DataFrame(rows).T


def speed_row(n: int, p: int) -> dict[str, Any]:
    """Time the inference, and also the default fit before it, whose path it does not read."""
    import hdmpy

    data = draw(Case(n_rows=n, n_controls=p), 0.3, np.random.default_rng(0))
    X = data.drop(columns=["y", "d"]).to_numpy()
    path = penreg.fit("y ~ .", data)
    estimates = {}

    def ours() -> None:
        result = path.inference("double", terms="d")
        estimates["ours"] = result.to_frame().loc["d", "estimate"]

    def theirs() -> None:
        found = hdmpy.rlassoEffect(X, data["y"].to_numpy(), data["d"].to_numpy())
        estimates["theirs"] = np.ravel(found["alpha"]).item()

    our_time = warm_seconds(ours)
    fit_time = warm_seconds(lambda: penreg.fit("y ~ .", data))
    their_time = seconds(theirs)
    return {
        "shape": f"{n:,} x {p:,}",
        "penreg": format_seconds(our_time),
        "hdmpy": format_seconds(their_time),
        "ratio": their_time / our_time,
        "with the fit": their_time / (our_time + fit_time),
        "same estimate": np.isclose(estimates["ours"], estimates["theirs"], rtol=1e-6),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="coverage or speed; by default speed")
    parser.add_argument("--repeats", type=int, default=300, help="data sets a row")
    parser.add_argument("--rows", nargs="*", default=list(CASES), choices=CASES, metavar="name")
    arguments = parser.parse_args()
    print(describe_machine())
    if "coverage" in arguments.parts:
        print(coverage_table(arguments.rows, arguments.repeats).round(3).to_string())
    if "speed" in arguments.parts or not arguments.parts:
        table = pd.DataFrame(speed_row(n, p) for n, p in SHAPES)
        print(table.round(1).to_string(index=False))


if __name__ == "__main__":
    main()
