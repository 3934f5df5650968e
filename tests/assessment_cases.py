"""Rows with a response for every family, for the tests of assessment and validation."""

import numpy as np
import pandas as pd
from scipy.special import expit

import penreg

#: The left side and the options of a fit to `rows`.
FAMILIES = {
    "gaussian": ("y", {}),
    "binomial": ("sick", {"family": "binomial"}),
    "poisson": ("count", {"family": "poisson"}),
    "gamma": ("cost", {"family": "gamma"}),
    "negbin": ("count", {"family": "negbin"}),
    "tweedie": ("claim", {"family": "tweedie"}),
    "huber": ("y", {"family": "huber"}),
    "quantile": ("y", {"family": penreg.Quantile(0.8)}),
    "mgaussian": ("cbind(y, cost)", {"family": "mgaussian"}),
    "multinomial": ("grade", {"family": "multinomial"}),
    "ordinal": ("grade", {"family": "ordinal"}),
    "cox": ("Surv(time, status == 1)", {}),
    "finegray": ("Surv(time, status, cause=1)", {}),
    "clogit": ("sick", {"family": "binomial"}),
}


def rows(n=200, seed=0):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "c"])
    d["g"] = rng.choice(list("uvw"), n)
    d["set"] = np.arange(n) // 5
    d["w"] = rng.integers(1, 4, n)
    d["years"] = rng.uniform(0.2, 2, n)
    eta = 0.8 * d.a - 0.5 * d.b
    d["y"] = eta + rng.normal(size=n)
    d["sick"] = rng.binomial(1, expit(1.5 * eta))
    d["count"] = rng.poisson(d.years * np.exp(eta) * rng.gamma(3, 1 / 3, n))
    d["cost"] = rng.gamma(2, np.exp(eta) / 2)
    d["claim"] = d.cost * (d["count"] > 0)
    d["grade"] = np.digitize(2 * eta + rng.logistic(size=n), [-1, 1])
    ends = [rng.uniform(0, 4, n), rng.exponential(np.exp(-eta)), rng.exponential(4, n)]
    d["time"] = np.min(ends, axis=0)
    d["status"] = np.argmin(ends, axis=0)
    return d


def fit(name, data, right="a + b + c", **options):
    left, own = FAMILIES[name]
    right += " + strata(set)" if name == "clogit" else ""
    return penreg.fit(f"{left} ~ {right}", data, **own, **options)


def model(name, right="a + b + c", lam=0.03):
    return fit(name, rows(), right, lambdas=[lam]).at(lam)
