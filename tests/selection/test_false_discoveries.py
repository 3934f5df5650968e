"""The marginal false discovery rate, against its formula and by simulation."""

import numpy as np
import pandas as pd
import pytest
from problems import columns, over_families, simulated
from reference.adapter import fit_problem
from scipy import stats

import penreg
from penreg import PenregError


def rates_by_formula(path, X, y, sides=2):
    """For columns of -1 and 1 in equal numbers, the robust and the pooled noise are the same."""
    n, p = X.shape
    sizes = path.table["nonzero"].to_numpy()
    squares = (path.predict(X).sub(y, axis=0) ** 2).sum().to_numpy()
    deviations = np.sqrt(n * squares / (n - 1 - sizes))
    expected = p * sides * stats.norm.sf(n * path.lambdas * path.alpha / deviations)
    return np.where(sizes > 0, expected / np.maximum(sizes, 1), 0)


def signs(n=200, p=40):
    rng = np.random.default_rng(0)
    X = rng.permuted(np.tile(np.resize([-1.0, 1.0], n)[:, None], p), axis=0)
    return X, X[:, :6] @ np.linspace(0.2, 1, 6) + rng.normal(size=n)


@pytest.mark.parametrize("fdr", [0.01, 0.1, 0.5])
@pytest.mark.parametrize(
    "options", [{}, {"alpha": 0.5}, {"penalty": "mcp"}, {"penalty": "scad"}, {"lower": 0}]
)
def test_it_is_the_last_lambda_at_which_breheny_s_estimate_is_within_the_rate(options, fdr):
    X, y = signs()
    path = penreg.fit_xy(X, y, **options)
    rates = rates_by_formula(path, X, y, sides=1 if "lower" in options else 2)
    last = np.flatnonzero(rates <= fdr)[-1]
    model = path.at(fdr=fdr)
    assert model.lam == path.lambdas[last]
    assert model.chosen_by.endswith(f"the estimated rate is {rates[last]:.2g}")


def test_a_high_rate_at_the_top_of_the_path_hides_no_clear_effects():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(300, 60))
        y = rng.exponential(np.exp(0.7 * X[:, :5].sum(axis=1)))
        selected = penreg.fit_xy(X, y, family="gamma").at(fdr=0.1).selected
        assert {"x0", "x1", "x2", "x3", "x4"} <= set(selected), seed


def test_forced_columns_are_no_discoveries():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 60))
    forced = {f"x{j}": 0 for j in range(30)}
    path = penreg.fit_xy(X, X[:, :30].sum(axis=1) + rng.normal(size=300), penalty_factor=forced)
    assert path.at(fdr=0.1).selected == list(forced)


@over_families()
def test_every_family_finds_the_signal_and_little_noise(family):
    path = fit_problem(simulated(family, X=columns(400, 15, correlation=0)), n_lambdas=40)
    selected = path.at(fdr=0.05).selected
    assert {"x0", "x1"} <= set(selected) and len(selected) <= 4


def share_of_noise(model, n_true):
    is_noise = [int(name[1:]) >= n_true for name in model.selected]
    return np.mean(is_noise) if is_noise else 0.0


@pytest.mark.parametrize("family", ["gaussian", "binomial", "cox"])
@pytest.mark.parametrize("correlation", [0, 0.7])
def test_the_rate_holds(family, correlation):
    shares = []
    for seed in range(25):
        X = np.hstack([columns(200, 3, 0, seed + 100), columns(200, 60, correlation, seed)])
        path = fit_problem(simulated(family, X=X, seed=seed), n_lambdas=25, lambda_min_ratio=0.1)
        shares.append(share_of_noise(path.at(fdr=0.2), 3))
    assert 0 < np.mean(shares) < 0.2


def test_the_rate_holds_in_clusters_only_if_they_are_named():
    rng = np.random.default_rng(0)
    school = np.arange(400) // 10
    shares = []
    for _ in range(15):
        X = rng.normal(size=(40, 30))[school] + rng.normal(size=(400, 30))
        y = X[:, :3].sum(axis=1) + rng.normal(size=40)[school] + rng.normal(size=400)
        path = penreg.fit_xy(X, y, n_lambdas=25, lambda_min_ratio=0.02)
        shares.append([share_of_noise(path.at(fdr=0.1, groups=g), 3) for g in (None, school)])
    ignored, named = np.mean(shares, axis=0)
    assert named < 0.1 and ignored > 0.3


def test_a_default_grid_is_continued_but_the_user_s_is_not():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 20))
    y = X[:, :2] @ [1000, 1] + 0.1 * rng.normal(size=200)
    path = penreg.fit_xy(X, y)
    assert path.at(path.lambdas[-1]).selected == ["x0"]
    assert path.at(fdr=0.01).selected == ["x0", "x1"]
    assert penreg.fit_xy(X, y, lambdas=[500, 100]).at(fdr=0.01).lam == 100
    with pytest.raises(PenregError, match="even the first"):
        penreg.fit_xy(X, y, lambdas=[1e-4]).at(fdr=0.01)


def test_fixed_effects_give_what_forced_dummies_do():
    X, y = signs()
    data = pd.DataFrame(X).add_prefix("x").assign(y=y, pair=np.arange(200) // 4)
    data["pair"] = data["pair"].astype("category")
    absorbed = penreg.fit("y ~ . | pair", data).at(fdr=0.2)
    forced = penreg.fit("y ~ .", data, penalty_factor={"pair": 0}).at(fdr=0.2)
    assert absorbed.selected == [name for name in forced.selected if name.startswith("x")]


@pytest.mark.parametrize("fdr", [0, 1, 10, "0.1", np.nan])
def test_a_rate_is_a_share(fdr):
    with pytest.raises(PenregError, match="fdr"):
        penreg.fit_xy(*signs()).at(fdr=fdr)
