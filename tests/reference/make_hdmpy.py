"""Store hdmpy's post-lasso and double selection in hdmpy.json. The tests draw the same data."""

import json
from pathlib import Path

import numpy as np

#: The rows, the columns, and how fast the effects decay.
CASES = {
    "tall": (500, 30, 1.0),
    "square": (120, 100, 2.0),
    "wide": (100, 250, 1.5),
    "few": (200, 4, 3.0),
}


def draw(case):
    """Return the controls, the treatment and the response. `RandomState` never changes."""
    n, p, decay = CASES[case]
    rng = np.random.RandomState(p)
    X = rng.normal(size=(n, p))
    for j in range(1, p):
        X[:, j] = 0.5 * X[:, j - 1] + np.sqrt(0.75) * X[:, j]
    effects = np.arange(1, p + 1) ** -decay
    treatment = X @ effects[::-1] + X[:, 0] + rng.normal(size=n)
    y = 1 + 0.5 * treatment + X @ effects + rng.normal(size=n) * (1 + np.abs(X[:, 0])) / 2
    return X, treatment, y


def results(case):
    import hdmpy

    X, treatment, y = draw(case)
    effect = hdmpy.rlassoEffect(X, y, treatment, method="double selection")
    return {
        "post_lasso": np.ravel(hdmpy.rlasso(X, y).est["coefficients"]).tolist(),
        "controls": np.flatnonzero(effect["selection_index"]).tolist(),
        "estimate": np.ravel(effect["alpha"]).item(),
        "se": np.ravel(effect["se"]).item(),
    }


if __name__ == "__main__":
    stored = {case: results(case) for case in CASES}
    Path(__file__).with_name("hdmpy.json").write_text(json.dumps(stored) + "\n")
