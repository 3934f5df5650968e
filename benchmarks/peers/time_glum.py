"""Print the seconds of glum's lasso path. This runs in glum's own environment.

Arguments: a folder with X, y and lambdas; "tweedie" or "negbin"; the power or theta.
"""

import sys
import timeit
from pathlib import Path

import glum
import numpy as np


def main(folder: str, family: str, shape: str) -> None:
    X, y, lambdas = (np.fromfile(Path(folder) / name) for name in ("X", "y", "lambdas"))
    X = np.asfortranarray(X.reshape(len(y), -1))
    if family == "tweedie":
        distribution = glum.TweedieDistribution(float(shape))
    else:
        distribution = glum.NegativeBinomialDistribution(1 / float(shape))
    model = glum.GeneralizedLinearRegressor(
        family=distribution,
        l1_ratio=1,
        alpha=list(lambdas),
        alpha_search=True,
        scale_predictors=True,
    )
    print(timeit.timeit(lambda: model.fit(X, y), number=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
