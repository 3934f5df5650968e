"""The results that are pickled in the tests. Run this under a release to write that release's file.

They are fitted from arrays, as a pickled frame is tied to its release of pandas.
"""

import lzma
import pickle
from pathlib import Path

import numpy as np
from scipy import sparse
from statsmodels.genmod import families

import penreg

FOLDER = Path(__file__).parent / "pickles"


def arguments():
    """Return the arguments of `fit_xy` for each case."""
    rng, cases = np.random.default_rng(0), {}
    for shape, (n, p) in {"tall": (60, 4), "wide": (24, 102)}.items():
        X = rng.integers(-3, 4, size=(n, p)).astype(float)
        y = X[:, 0] + 2 * rng.normal(size=n)
        groups, ranks = np.arange(p) // 2, y.argsort().argsort()
        survival = penreg.Surv(1.0 + ranks // 3, np.arange(n) % 4 > 0)
        probit = families.Binomial(families.links.Probit())
        for name, (matrix, response, options) in {
            "gaussian": (X, y, {"weights": 1.0 + np.arange(n) % 2, "offset": X[:, 1]}),
            "ridge": (X, y, {"alpha": 0}),
            "relaxed": (X, y, {"relax": True}),
            "group": (X, y, {"group": groups}),
            "sparse": (sparse.csc_array(X * (abs(X) > 1)), y, {}),
            "mgaussian": (X, np.column_stack([y, y**2]), {"family": "mgaussian"}),
            "binomial": (X, y > 0, {"family": "binomial", "alpha": 0.5}),
            "binomial group": (X, y > 0, {"family": "binomial", "group": groups}),
            "probit": (X, y > 0, {"family": probit}),
            "poisson": (X, np.round(abs(y)), {"family": "poisson"}),
            "gamma": (X, abs(y), {"family": "gamma"}),
            "multinomial": (X, ranks * 3 // n, {"family": "multinomial"}),
            "cox": (X, survival, {"family": "cox"}),
        }.items():
            cases[f"{shape} {name}"] = matrix, response, options
    return cases


def fit(X, y, options):
    return penreg.fit_xy(X, y, n_lambdas=4, lambda_min_ratio=0.2, tol=1e-8, **options)


if __name__ == "__main__":
    paths = {name: fit(*case) for name, case in arguments().items()}
    results = {name: (path, path.cv(3), path.coef().to_numpy()) for name, path in paths.items()}
    FOLDER.mkdir(exist_ok=True)
    with lzma.open(FOLDER / f"{penreg.__version__}.pickle.xz", "xb") as file:
        pickle.dump(results, file)
