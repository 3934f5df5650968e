"""Factors with many levels: as one group, and under losses that a rare level leaves flat."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from problems import over_families, simulated, violations
from reference.adapter import fit_problem
from scipy import sparse

import penreg
from penreg import PenregError
from penreg.solver.problem import separation
from penreg.solver.quadratic import conjugate


def design(levels=70, n=700, first=1, seed=0):
    """Return two numbers, a factor's dummies, and another factor's dummies times a number."""
    rng = np.random.default_rng(seed)
    chances = rng.dirichlet(np.full(levels, 3))
    dummies, others = np.eye(levels)[rng.choice(levels, (2, n), p=chances)]
    parts = [rng.normal(size=(n, 2)), dummies[:, first:], others * rng.normal(0.5, 1, (n, 1))]
    groups = np.repeat([0, 1, 2], [part.shape[1] for part in parts])
    order = rng.permutation(len(groups))
    return np.hstack(parts)[:, order], groups[order]


@over_families(["gaussian", "binomial", "poisson", "multinomial", "cox"])
@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("options", [{"weights": True}, {"alpha": 0.5}])
def test_a_sparse_factor_is_solved_as_one_group(family, first, options):
    X, groups = design(first=first)
    problem = simulated(family, X=X, group=groups, **options)
    stored = replace(problem, X=sparse.csc_array(X))
    path = fit_problem(stored, n_lambdas=12, lambda_min_ratio=0.002)
    assert violations(problem, path).max() < 1.01e-4
    assert path.table["nonzero"].iloc[-1] >= 2


@settings(max_examples=20, derandomize=True, database=None, deadline=None)
@given(st.integers(66, 140), st.integers(0, 1), st.booleans(), st.integers(0, 99))
def test_sparse_and_dense_groups_give_the_same_fit(levels, first, intercept, seed):
    X, groups = design(levels, first=first, seed=seed)
    y = X @ np.random.default_rng(seed).normal(size=len(groups)) + np.sin(np.arange(len(X)))
    options = {"group": groups, "intercept": intercept, "n_lambdas": 6, "tol": 1e-8}
    dense, stored = (penreg.fit_xy(Z, y, **options) for Z in (X, sparse.csc_array(X)))
    assert_allclose(stored.lambdas, dense.lambdas)
    between = np.sqrt(dense.lambdas[2] * dense.lambdas[3])
    assert_allclose(stored.predict(X, between), dense.predict(X, between), atol=1e-6)
    assert stored.at(between).df == pytest.approx(dense.at(between).df, rel=1e-5)


@pytest.mark.parametrize("choice", [{"criterion": "plugin"}, {"fdr": 0.1}])
@pytest.mark.parametrize("intercept", [True, False])
def test_sparse_groups_have_the_noise_of_dense_ones(choice, intercept):
    X, groups = design(levels=12)
    y = X @ np.resize([1, -1, 0.5], len(groups)) + np.sin(np.arange(len(X)))
    options = {"group": groups, "intercept": intercept}
    models = [penreg.fit_xy(Z, y, **options).at(**choice) for Z in (X, sparse.csc_array(X))]
    assert models[0].lam == pytest.approx(models[1].lam, rel=1e-4)
    assert_allclose(models[0].coef(), models[1].coef(), atol=1e-3)


def one_factor(levels, n):
    rng = np.random.default_rng(0)
    codes = rng.permutation(n) % levels
    signal = rng.normal(size=levels)[codes]
    columns = {"g": pd.Categorical(codes), "y": signal + rng.normal(size=n)}
    return pd.DataFrame(columns | {"event": signal + rng.logistic(size=n) > 0})


def test_a_factor_of_thousands_of_levels_shrinks_its_means_by_one_share():
    levels = 5000
    data = one_factor(levels, 20_000)
    deviations = data.groupby("g", observed=True).y.transform("mean") - data.y.mean()
    lam = 0.3 * deviations.std(ddof=0) / np.sqrt(levels - 1)
    fitted = penreg.fit("y ~ g", data, group=True, lambdas=[lam], tol=1e-8).predict(data, lam)
    assert_allclose(fitted, data.y.mean() + 0.7 * deviations, atol=1e-6)


def test_a_group_too_large_to_factorize_is_refused():
    X = np.random.default_rng(0).normal(size=(20, 2001))
    with pytest.raises(PenregError, match=r"'x0'.* has 2,001 columns"):
        penreg.fit_xy(X, X[:, 0], group=np.zeros(2001))


def test_steps_on_a_curved_loss_do_not_shrink_to_nothing(monkeypatch):
    steps = []
    run = conjugate.run
    monkeypatch.setattr(conjugate, "run", lambda *given: steps.append(run(*given)) or steps[-1])
    path = penreg.fit("event ~ g", one_factor(3000, 30_000), group=True, family="binomial")
    assert 0 < sum(count for count, _ in steps) < 5 * len(path.lambdas)


@pytest.mark.parametrize("group", [False, True])
def test_a_level_without_events_shows_separation_before_any_search(monkeypatch, group):
    monkeypatch.setattr(separation, "shows_separation", lambda *_: pytest.fail("It searched."))
    with pytest.raises(PenregError, match="separation"):
        penreg.fit("event ~ g", one_factor(300, 1500), family="binomial", group=group).at(0)


@pytest.mark.parametrize("seed", [1, 11])
def test_huber_crosses_the_straight_stretches_of_rare_levels(seed):
    rng = np.random.default_rng(seed)
    levels = 600
    chances = 1 / np.arange(1, levels + 1)
    codes = rng.choice(levels, 5000, p=chances / chances.sum())
    y = np.exp(0.6 * rng.normal(size=levels)[codes]) * rng.lognormal(0, 1.3, len(codes))
    data = pd.DataFrame({"g": pd.Categorical(codes), "y": y})
    assert penreg.fit("y ~ g", data, family="huber").cv(3).table["mean"].notna().all()


@pytest.mark.parametrize(("seed", "n"), [(1, 150), (15, 80)])
def test_a_quantile_crosses_a_long_and_nearly_flat_stretch(seed, n):
    rng = np.random.default_rng(seed)
    g = np.minimum(rng.zipf(1.4, n), 90)
    h = rng.zipf(2, n) % 20
    log_income = 1.5 * rng.normal(size=n)
    data = pd.DataFrame({"g": [f"g{k}" for k in g], "h": [f"h{k}" for k in h]})
    data["income"] = np.exp(log_income + 10)
    data["age"] = rng.normal(45, 12, n)
    data["rare"] = (rng.random(n) < 0.01) * 1
    data["y"] = np.exp(7 + rng.normal(size=91)[g] + 0.4 * log_income + 1.8 * rng.normal(size=n))
    cv = penreg.fit("y ~ .", data, family="quantile", adaptive=True).cv()
    assert cv.table["mean"].notna().all()
