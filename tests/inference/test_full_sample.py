"""The default method: separation, bias, clusters, and what noise columns may not do."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import linalg, optimize, sparse, special, stats

import penreg
from penreg.solver.problem.posed import NoOptimum, Problem


def firths_logistic(design, y):
    """Firth's own algorithm: each row gains its leverage in trials, half of them events."""
    beta = np.zeros(design.shape[1])
    for _ in range(2000):
        chances = special.expit(design @ beta)
        weights = chances * (1 - chances)
        inverse = np.linalg.inv(design.T * weights @ design)
        leverages = weights * (design @ inverse * design).sum(axis=1)
        beta += inverse @ design.T @ (y - chances + leverages * (0.5 - chances)) / 2
    return beta, np.sqrt(inverse.diagonal())


@pytest.mark.parametrize("kind", ["a level of events", "complete", "few events a column"])
def test_separated_or_thin_logistic_data_get_firths_table(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 16 if kind.startswith("few") else 3))
    X[:, 2] = np.arange(200) < 15
    y = {
        "a level of events": (X[:, 0] + rng.logistic(size=200) > 0) | (X[:, 2] > 0),
        "complete": X[:, 0] > 0,
        "few events a column": 1.5 * X[:, 0] + rng.logistic(size=200) > 0,
    }[kind]
    result = penreg.fit_xy(X, y, family="binomial", lambdas=[0.05]).inference()
    beta, errors = firths_logistic(sm.add_constant(X), y)

    assert_allclose(result.to_frame()["estimate"], beta, rtol=1e-4, atol=1e-4)
    assert_allclose(result.to_frame()["se"], errors, rtol=1e-4)
    assert "Firth" in result.title
    assert ("separation" in str(result)) != kind.startswith("few")


def test_a_cox_group_without_events_gets_firths_finite_estimate():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.arange(80) < 15, rng.normal(size=80)])
    times = rng.exponential(np.exp(-X[:, 1]))
    is_event = X[:, 0] == 0

    def penalized_loss(beta):
        shares = (times >= times[is_event, None]) * np.exp(X @ beta)
        totals = shares.sum(axis=1)
        shares /= totals[:, None]
        information = X.T * shares.sum(axis=0) @ X - (shares @ X).T @ (shares @ X)
        loss = np.log(totals).sum() - (X[is_event] @ beta).sum()
        return loss - np.linalg.slogdet(information)[1] / 2

    result = penreg.fit_xy(X, penreg.Surv(times, is_event), lambdas=[0.1]).inference()
    expected = optimize.minimize(penalized_loss, np.zeros(2)).x
    assert_allclose(result.to_frame()["estimate"], expected, atol=1e-3)


def clustered(n=240, p=4):
    rng = np.random.default_rng(0)
    groups = rng.geometric(0.2, n).clip(max=12)
    X = rng.normal(size=(n, p)) + rng.normal(size=(13, p))[groups]
    return X, X[:, 0] + rng.normal(size=13)[groups] + rng.normal(size=n), groups


def test_clustered_errors_are_the_jackknifes_with_bell_and_mccaffreys_degrees_of_freedom():
    X, y, groups = clustered()
    frame = penreg.fit_xy(X, y).inference(groups=groups, cov="robust").to_frame()
    design = sm.add_constant(X)
    influences = np.linalg.pinv(design)
    changes = []
    parts = []
    for label in np.unique(groups):
        own = groups == label
        changes.append(np.linalg.lstsq(design[~own], y[~own], rcond=None)[0] - influences @ y)
        residuals = (np.eye(len(y)) - design @ influences)[own]
        parts.append(influences[:, own] @ linalg.inv(linalg.sqrtm(residuals[:, own])) @ residuals)
    products = np.einsum("gji,hji->jgh", parts, parts)
    df = np.einsum("jgg->j", products) ** 2 / (products**2).sum(axis=(1, 2))

    assert_allclose(frame["se"], np.linalg.norm(changes, axis=0), rtol=1e-6)
    assert_allclose(frame["upper"] - frame["estimate"], stats.t.ppf(0.975, df) * frame["se"])


def test_a_design_too_large_for_the_jackknife_gets_a_scaled_sandwich_and_says_so(monkeypatch):
    X, y, groups = clustered()
    path = penreg.fit_xy(X, y)
    assert "(CR3)" in str(path.inference(groups=groups))

    monkeypatch.setattr("penreg.inference.few_clusters._MOST_ENTRIES", 0)
    result = path.inference(groups=groups, cov="robust")
    clustering = {"groups": groups, "use_correction": False}
    plain = sm.OLS(y, sm.add_constant(X)).fit(cov_type="cluster", cov_kwds=clustering)
    n_clusters = len(np.unique(groups))

    assert_allclose(result.to_frame()["se"], plain.bse * n_clusters / (n_clusters - 1), rtol=1e-6)
    assert "too large for CR3" in str(result)


def test_a_treatment_of_one_cluster_gets_under_two_degrees_of_freedom():
    X, y, groups = clustered()
    X[:, 1] = groups == 1
    row = penreg.fit_xy(X, y).inference(groups=groups).to_frame().loc["x1"]
    assert row["upper"] - row["estimate"] > stats.t.ppf(0.975, 2) * row["se"]


def test_copies_of_rows_add_no_precision_once_clustered():
    X, y, _ = clustered(80)
    copies = np.arange(80).repeat(4)
    once = penreg.fit_xy(X, y).inference(cov="robust")
    path = penreg.fit_xy(X[copies], y[copies])

    assert_allclose(
        path.inference(groups=copies, cov="robust").to_frame()["se"], once.to_frame()["se"]
    )
    assert set(np.bincount(copies[path.inference("split", groups=copies).rows])) == {0, 4}


@pytest.mark.parametrize("storage", [sparse.csr_array, lambda X: da.from_array(X, (60, 4))])
def test_storage_does_not_change_a_clustered_table(storage):
    X, y, groups = clustered()
    expected = penreg.fit_xy(X + 1e3, y, n_lambdas=1).inference(groups=groups).to_frame()
    frame = penreg.fit_xy(storage(X + 1e3), y, n_lambdas=1).inference(groups=groups).to_frame()
    pd.testing.assert_frame_equal(frame, expected, rtol=1e-5)


def test_noise_columns_create_no_discoveries_among_correlated_ones():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(240, 3))
    X = factors @ rng.normal(size=(3, 110)) + 0.7 * rng.normal(size=(240, 110))
    y = factors[:, 0] + rng.logistic(size=240) > 1
    counts = []
    for n_noise in (0, 20):
        columns = np.hstack([X, rng.normal(size=(240, n_noise))])
        path = penreg.fit_xy(columns, y, family="binomial", n_lambdas=1)
        counts.append((path.inference(adjust="fdr").to_frame()["p_adjusted"] < 0.1).sum())
    assert counts[1] <= counts[0]


def test_a_ridge_never_stands_in_for_least_squares(monkeypatch):
    def fail(*arguments):
        raise NoOptimum("the fit does not converge.")

    path = penreg.fit("lpsa ~ . - train", penreg.datasets.prostate())
    monkeypatch.setattr(Problem, "fit_unpenalized", fail)

    with pytest.raises(penreg.PenregError, match="least squares has no solution"):
        path.inference()
