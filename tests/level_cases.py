"""Panels with effects by level, and the same models written with dummies."""

import numpy as np
import pandas as pd

import penreg

SLOPES = ["a", "b", "c"]


def panel(n=400, people=25, seed=1):
    rng = np.random.default_rng(seed)
    person = rng.integers(people, size=n)
    year = rng.integers(5, size=n)
    ability = rng.normal(size=people)
    ability = (0.5 * (ability - ability.mean()) / ability.std())[person]
    X = rng.normal(size=(n, 3)) + ability[:, None] * [1, 0.5, 0]
    offset = rng.normal(scale=0.2, size=n)
    eta = X @ [0.4, -0.5, 0] + ability + 0.15 * (year - 2) + offset
    return pd.DataFrame(X * [1, 10, 0.1] + [0, 5, 0], columns=SLOPES).assign(
        person=person,
        year=2000 + year,
        o=offset,
        w=rng.integers(1, 4, size=n).astype(float),
        y=eta + rng.normal(size=n),
        count=rng.poisson(np.exp(eta)),
        event=(rng.random(n) < 1 / (1 + np.exp(-eta))).astype(int),
        cost=rng.gamma(3, np.exp(eta) / 3),
        time=rng.exponential(np.exp(-eta)),
        status=(rng.random(n) < 0.8).astype(int),
    )


def with_dummies(formula, data, factors, lam, **options):
    """Return the model with unpenalized dummies, at the lambda that matches `lam` without them."""
    terms = [f"C({name})" for name in factors]
    formula = " + ".join([formula, *terms])
    n_dummies = sum(data[name].nunique() - 1 for name in factors)
    # Penalty factors are rescaled to a mean of 1.
    lam = lam * len(SLOPES) / (len(SLOPES) + n_dummies)
    free = dict.fromkeys(terms, 0)
    return penreg.fit(formula, data, lambdas=[lam], penalty_factor=free, **options).at(lam)
