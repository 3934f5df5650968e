"""Simulated problems of every family, and the oracle's verdict on penreg's paths."""

from dataclasses import replace

import numpy as np
import oracle
import pytest
from reference.adapter import as_solutions, fit_problem
from reference.adapter import y_of as y_of
from scipy import special

MAIN_FAMILIES = ("gaussian", "binomial", "poisson", "multinomial", "mgaussian", "cox", "gamma")
FAMILIES = (
    *MAIN_FAMILIES,
    "multinomial_grouped",
    "mgaussian_standardized",
    "cox_breslow",
    "gaussian_object",
    "probit",
    "negative_binomial",
    "inverse_gaussian",
    "tweedie",
    "tweedie_by_name",
    "negbin",
    "quantile",
    "huber",
    "ordinal",
    "finegray",
    "clogit",
)
#: Each norm, for 300 columns.
WIDE_OPTIONS = (
    {},
    {"group": np.arange(300) // 3},
    {"group": np.arange(300) // 3, "penalty": ("sparse group", 0.3)},
)


def has_many_outputs(family):
    return family.startswith(("multinomial", "mgaussian"))


def over_families(families=FAMILIES):
    return pytest.mark.parametrize("family", families)


def columns(n, p, correlation=0.3, seed=0):
    rng = np.random.default_rng(seed)
    shared = rng.normal(size=(n, 1))
    return np.sqrt(1 - correlation) * rng.normal(size=(n, p)) + np.sqrt(correlation) * shared


def response(family, X, seed=0):
    """Return a response that depends on the first three columns. Cox times have ties."""
    rng, n = np.random.default_rng([seed, 1]), len(X)
    Z = X[:, :3] - X[:, :3].mean(axis=0)
    Z = Z / np.where(Z.std(axis=0) > 0, Z.std(axis=0), 1)
    etas = Z @ np.array([[0.8, -0.6, 0.1], [-0.6, 0.1, 0.7], [0.4, 0.5, -0.5]])[: Z.shape[1]]
    eta = etas[:, 0]
    if family.startswith("gaussian"):
        return 1 + 2 * eta + rng.normal(size=n)
    if family in oracle.ROBUST_FAMILIES:
        return 1 + 2 * eta + rng.standard_t(3, n)
    if family == "negbin":
        return rng.poisson(np.exp(0.7 + 0.7 * eta) * rng.gamma(4, 1 / 4, n)).astype(float)
    if family.startswith("mgaussian"):
        return (etas + rng.normal(size=(n, 3))) * [1, 3, 0.5] + [0, 5, -1]
    if family == "ordinal":
        return np.r_[0, 1, 2, 3, np.digitize(1.5 * eta + rng.logistic(size=n), [-1, 0, 2])[4:]]
    if family == "finegray":
        latent = rng.exponential(np.exp([np.ones(n), -eta, 0.5 + eta]))
        return np.column_stack(
            [np.ceil(20 * latent.min(axis=0)), np.r_[1, 1, latent.argmin(0)[2:]]]
        )
    if family in ("binomial", "probit", "clogit"):
        return np.r_[0, 1, 0, 1, rng.random(n - 4) < special.expit(1.5 * eta[4:])]
    if family.startswith("multinomial"):
        return np.r_[0, 1, 2, 0, 1, 2, (etas + rng.gumbel(size=(n, 3))).argmax(axis=1)[6:]]
    if family.startswith("cox"):
        times = np.ceil(20 * rng.exponential(np.exp(-eta)))
        return np.column_stack([times, np.r_[1, 1, rng.random(n - 2) < 0.75]])
    if family in ("gamma", "inverse_gaussian"):
        return rng.gamma(6, np.exp(0.5 * eta) / 6)
    return rng.poisson(np.exp(0.7 + 0.7 * eta)).astype(float)


def simulated(family, n=120, p=6, *, X=None, seed=0, **options):
    """Return a problem. True as `weights` or `offset` draws them."""
    X = columns(n, p, seed=seed) if X is None else X
    rng = np.random.default_rng([seed, 2])
    if options.get("weights") is True:
        options["weights"] = rng.uniform(0.3, 3, len(X))
    if family == "clogit":
        options["strata"] = sets = np.arange(len(X)) // 5
        if options.get("weights") is not None:
            options["weights"] = options["weights"][5 * sets]
    if options.get("offset") is True:
        options["offset"] = rng.normal(0, 0.3, (len(X), 3) if has_many_outputs(family) else len(X))
    return oracle.Problem(X, response(family, X.astype(float), seed), family, **options)


def on_rows(problem, rows):
    per_row = {name: getattr(problem, name) for name in ("X", "y", "weights", "offset", "strata")}
    return replace(problem, **{k: v[rows] for k, v in per_row.items() if v is not None})


def violations(problem, path):
    problem = replace(problem, shape=path._description.family.shape)
    return oracle.kkt_violation(problem, path.lambdas, as_solutions(problem, path.coef()))


def certified(problem, tol=1e-4, **options):
    """Return the problem's path, once the oracle has accepted every solution."""
    path = fit_problem(problem, tol=tol, **options)
    # The margin is for the oracle's own rounding.
    assert violations(problem, path).max() < 1.01 * tol + 1e-8
    return path
