"""The results that are pickled in the tests, and what each must always say.

To store a release's pickles, run this file under that release: `python pickled.py <commit>`. A
stored file is never written again.
"""

import lzma
import pickle
import sys
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from statsmodels.genmod import families

import penreg
from penreg.sklearn import PenalizedClassifier, PenalizedRegressor

FOLDER = Path(__file__).parent / "pickles"
sys.path.insert(0, str(FOLDER.parents[1]))

from saved import cases  # noqa: E402

GRID = {"n_lambdas": 4, "lambda_min_ratio": 0.2, "tol": 1e-8}
#: `fit` finds a formula's own functions among its caller's names.
hinge = cases.hinge


def array_cases():
    """Return X, y and the options of `fit_xy` for each case."""
    rng = np.random.default_rng(0)
    found = {}
    for shape, (n, p) in {"tall": (60, 4), "wide": (24, 102)}.items():
        X = rng.integers(-3, 4, size=(n, p)).astype(float)
        y = X[:, 0] + 2 * rng.normal(size=n)
        groups = np.arange(p) // 2
        ranks = y.argsort().argsort()
        times, status = 1.0 + ranks // 3, np.arange(n) % 4 > 0
        probit = families.Binomial(families.links.Probit())
        thinned = sparse.csc_array(X * (abs(X) > 1))
        chunks = (20, -1) if shape == "tall" else (-1, 34)
        factors = np.r_[0, 2, np.ones(p - 3), np.inf]
        for name, case in {
            "gaussian": (X, y, {"weights": 1.0 + np.arange(n) % 2, "offset": X[:, 1]}),
            "ridge": (X, y, {"alpha": 0}),
            "relaxed": (X, y, {"relax": True}),
            "adaptive": (X, y, {"adaptive": True}),
            "bounded": (X, y, {"lower": -0.1, "upper": 0.6, "penalty_factor": factors}),
            "raw": (X + 1e6, y, {"standardize": False, "lambda_scale": "rss"}),
            "no intercept": (X.astype(np.int8), y, {"intercept": False}),
            "group": (X, y, {"group": groups}),
            "sparse": (thinned, y, {}),
            "sparse group": (thinned, y > 0, {"family": "binomial", "group": groups}),
            "dask": (da.from_array(X, chunks=chunks), y, {}),
            "dask binomial": (da.from_array(X, chunks=chunks), y > 0, {"family": "binomial"}),
            "mgaussian": (X, np.column_stack([y, y**2]), {"family": "mgaussian"}),
            "binomial": (X, y > 0, {"family": "binomial", "alpha": 0.5}),
            "binomial ridge": (X, y > 0, {"family": "binomial", "alpha": 0}),
            "probit": (X, y > 0, {"family": probit}),
            "poisson": (X, np.round(abs(y)), {"family": "poisson"}),
            "gamma": (X, abs(y), {"family": "gamma"}),
            "multinomial": (X, ranks * 3 // n, {"family": "multinomial"}),
            "cox": (X + 5, penreg.Surv(times, status), {"family": "cox"}),
            "cox late entry": (X, penreg.Surv(times / 3, times, status + 1), {"ties": "breslow"}),
        }.items():
            found[f"{shape} {name}"] = case
    return found


def formula_cases():
    """Return the formula, the data and the options of `fit` for each case."""
    rows = cases.rows(80)
    found = {name: (formula, rows, options) for name, (formula, options) in cases.FORMULAS.items()}
    found["quantile knots"] = ("y ~ ns(a, knots=quantile(a, c(.33, .66))) + b", rows, {})
    found["expressions"] = (
        "y ~ round(a, 1) + I(flag == 'True') + relevel(factor(grade), 2) + ifelse(a > 0, b, 0)",
        rows,
        {},
    )
    plain = rows[["y", "a", "b", "region"]]
    found["polars"] = ("y ~ .", pl.from_pandas(plain), {})
    found["dask"] = ("y ~ .", dd.from_pandas(plain, npartitions=2), {})
    return {f"formula {name}": case for name, case in found.items()}


def estimator_cases():
    """Return an estimator, X and y for each case."""
    rows = cases.rows(80)
    numbers, mixed = rows[["a", "b", "dose"]], rows[["a", "b", "region"]]
    return {
        "regressor": (PenalizedRegressor(cv=3, lam="min"), numbers.to_numpy(), rows.y),
        "regressor formula": (PenalizedRegressor(formula="~ . + I(a^2)", lam=0.05), mixed, rows.y),
        "regressor outputs": (PenalizedRegressor(lam=0.05), numbers, rows[["y", "z"]]),
        "regressor family": (PenalizedRegressor(family="gamma", lam="bic"), numbers, rows.cost),
        "classifier": (PenalizedClassifier(lam=0.02), sparse.csr_array(numbers), rows.sick),
        "classifier formula": (
            PenalizedClassifier(formula="~ .", family=penreg.Multinomial(True), cv=3, lam="min"),
            mixed,
            rows.grade,
        ),
    }


ARRAYS, FORMULAS, ESTIMATORS = array_cases(), formula_cases(), estimator_cases()


def fitted(name):
    if name in ARRAYS:
        X, y, options = ARRAYS[name]
        return penreg.fit_xy(X, y, **GRID, **options)
    formula, data, options = FORMULAS[name]
    return penreg.fit(formula, data, **GRID, **options)


def predictions(name, result, **options):
    if name in FORMULAS:
        return np.asarray(result.predict(cases.rows(80).dropna().head(12), **options))
    X, _, given = ARRAYS[name]
    offset = given["offset"][:12] if "offset" in given else None
    return np.asarray(result.predict(X[:12], offset=offset, **options))


def of_model(name, model):
    said = {"coef": np.asarray(model.coef()), "df": model.df}
    said["link"] = predictions(name, model, type="link")
    said["response"] = predictions(name, model)
    if "cox" in name:
        said["survival"] = predictions(name, model, type="survival", times=[2, 5, 1000])
    return said


def of_path(name, path):
    between = 0.9 * path.lambdas[-1]
    return {
        "coef": path.coef().to_numpy(),
        "table": path.table.drop(columns="kkt").to_numpy(),
        "predictions": predictions(name, path),
        "between": predictions(name, path, lam=between),
        "cv": path.cv(np.arange(len(path.cv(2).folds)) % 3).table["mean"].to_numpy(),
    }


def of_cross_validation(name, cv):
    return {
        "table": cv.table.to_numpy(),
        "scores": cv.scores.to_numpy(),
        "folds": pd.factorize(np.ravel(cv.folds), sort=True)[0],
        "lambdas": [cv.lambda_min, cv.lambda_1se, cv.gamma_min, cv.gamma_1se, cv.alpha],
        "out_of_fold": cv.out_of_fold("min").to_numpy(),
        "default": predictions(name, cv),
        "min": predictions(name, cv, lam="min"),
    }


def of_estimator(name, estimator):
    X = ESTIMATORS[name][1][:12]
    predict = getattr(estimator, "predict_proba", estimator.predict)
    return {"predictions": predict(X), "coef": estimator.coef_, "lambda": estimator.lambda_}


def of_table(name, result):
    table = result.table if hasattr(result, "table") else result.to_frame()
    return {"table": table.select_dtypes(["number", "bool"]).to_numpy(dtype=float)}


SAYS = {
    "model": of_model,
    "path": of_path,
    "cv": of_cross_validation,
    "estimator": of_estimator,
    "other": of_table,
}


def results():
    """Yield the kind, the name and the result of every case."""
    for name in [*ARRAYS, *FORMULAS]:
        path = fitted(name)
        yield "path", name, path
        yield "cv", name, path.cv(3)
        yield "model", name, path.at(path.lambdas[-1])
    yield "cv", "tall ridge, leave-one-out", fitted("tall ridge").cv("loo")
    yield "cv", "tall binomial, alphas", fitted("tall binomial").cv(3, alphas=[0.2, 1], repeats=2)
    yield "cv", "formula gamma, by column", fitted("formula gamma").cv("region")
    X, y, _ = ARRAYS["tall ridge"]
    yield "cv", "tall ridge, default grid", penreg.fit_xy(X, y, alpha=0, n_lambdas=10).cv(3)
    # Folds that differ in their noise make lambda_1se empty, although the signal is plain.
    folds = np.arange(len(y)) % 5
    uneven = X[:, 0] + 0.1 * y + 8 * (folds == 0) * (-1.0) ** np.arange(len(y))
    yield "cv", "tall relaxed, empty choice", penreg.fit_xy(X, uneven, n_lambdas=10).cv(folds)
    for name, (estimator, X, y) in ESTIMATORS.items():
        yield "estimator", name, estimator.fit(X, y)
    rows = cases.rows(80)
    path = penreg.fit("sick ~ a + b + dose + region", rows, family="binomial")
    simulation = penreg.simulate.linear(n=20, p=5, n_large=2)
    others = {
        "stability": path.stability(10),
        "inference": path.inference(),
        "assessment": path.at(0.02).assess(rows),
        "summary": path.summary(),
        "learning curve": penreg.learning_curve("y ~ a + b", rows, lam=0.1, sizes=[20, 40]),
        "bias and variance": penreg.simulate.bias_variance(simulation, lambdas=[0.1, 1]),
    }
    for name, result in others.items():
        yield "other", name, result


def said_by(kind, name, result):
    """Return all that a result says. What follows a comma in its name is no part of the case."""
    said = SAYS[kind](name.partition(",")[0], result)
    return {key: np.asarray(values, dtype=float).tolist() for key, values in said.items()}


if __name__ == "__main__":
    stored = {
        (kind, name): (pickle.dumps(result), said_by(kind, name, result))
        for kind, name, result in results()
    }
    with lzma.open(FOLDER / f"{sys.argv[1]}.pickle.xz", "xb") as file:
        pickle.dump({"pandas": pd.__version__, "results": stored}, file)
