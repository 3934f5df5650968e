"""Degrees of freedom where a factorization at every lambda would cost more than the fit."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from problems import simulated
from reference.adapter import fit_problem
from scipy import sparse
from scipy.special import expit

import penreg
from penreg.results import solved_path
from penreg.solver import Headroom
from penreg.solver.degrees import freedom, hat_traces


def hat_trace(X, coef, lam, alpha, family):
    """Return the elastic net's trace under lambda_scale="mean", less the intercept."""
    used = X[:, coef[1:] != 0]
    chances = expit(coef[0] + X @ coef[1:])
    weights = np.ones(len(X)) if family == "gaussian" else chances * (1 - chances)
    centred = (used - weights @ used / weights.sum()) / used.std(axis=0)
    rows = centred * np.sqrt(weights / len(X))[:, None]
    squares = np.linalg.eigvalsh(rows @ rows.T if len(rows) < len(rows.T) else rows.T @ rows)
    return np.sum(squares / (squares + lam * (1 - alpha)))


def assert_near_hat_traces(X, family, alpha, rtol):
    rng = np.random.default_rng(1)
    dense = X.toarray() if sparse.issparse(X) else X
    eta = dense[:, :40] @ rng.normal(size=40)
    y = eta / eta.std() + rng.normal(size=len(eta))
    y = y if family == "gaussian" else y > 0
    path = penreg.fit_xy(X, y, family=family, alpha=alpha, lambda_scale="mean")
    table = path.table.iloc[[30, 53, 76, -3]]
    expected = [
        hat_trace(dense, path.coef(lam).to_numpy(), lam, alpha, family) for lam in table["lambda"]
    ]
    assert_allclose(table["df"], expected, rtol=rtol)
    return path.at(table["lambda"].iloc[-1]).df, expected[-1]


@pytest.mark.parametrize("alpha", [0, 0.3])
def test_a_long_path_interpolates_df_and_a_model_has_it_exactly(alpha):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 900)) + rng.normal(size=(300, 3)) @ rng.normal(size=(3, 900)) / 3
    assert_allclose(*assert_near_hat_traces(X, "binomial", alpha, rtol=0.005), rtol=1e-6)


@pytest.mark.parametrize(("family", "alpha"), [("gaussian", 0), ("binomial", 0.05)])
def test_df_of_thousands_of_sparse_columns_is_estimated(family, alpha):
    rng = np.random.default_rng(0)
    X = sparse.csc_array(rng.normal(size=(800, 3000)) * (rng.random((800, 3000)) < 0.02))
    assert_allclose(*assert_near_hat_traces(X, family, alpha, rtol=0.03), rtol=0.03)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ g + h", {"group": True}),
        ("y ~ g + h", {"alpha": 0, "contrasts": "onehot"}),
        ("y ~ g | h", {"alpha": 0.2}),
        ("count ~ g + (1 | h)", {"family": "poisson", "alpha": 0}),
        ("kind ~ g + h", {"family": "multinomial", "alpha": 0.1}),
        ("kind ~ g + h", {"family": "ordinal", "alpha": 0}),
        ("Surv(time, event) ~ g + h", {"family": "cox", "alpha": 0.1}),
    ],
)
def test_estimates_agree_with_exact_traces_in_every_kind_of_model(formula, options, monkeypatch):
    rng = np.random.default_rng(0)
    g, h = rng.integers(60, size=(2, 900))
    eta = rng.normal(size=60)[g] / 2 + rng.normal(size=60)[h] / 2
    data = pd.DataFrame({"g": pd.Categorical(g), "h": pd.Categorical(h)}).assign(
        y=eta + rng.normal(size=900),
        count=rng.poisson(np.exp(eta)),
        kind=np.digitize(eta + rng.logistic(size=900), [-1, 1]),
        time=rng.exponential(np.exp(-eta)),
        event=1,
    )
    path = penreg.fit(formula, data, n_lambdas=24, **options)
    monkeypatch.setattr(freedom, "_WORK_ALWAYS_DONE", np.inf)
    exact = path._degrees(path._solutions)
    monkeypatch.setattr(freedom, "_WORK_ALWAYS_DONE", 0)
    monkeypatch.setattr(freedom, "_WORK_ON_SMALL_MODELS", 0)
    monkeypatch.setattr(freedom, "_WORK_ON_NODES", 0)
    monkeypatch.setattr(hat_traces, "_WORK_ALWAYS_EXACT", 0)
    monkeypatch.setattr(hat_traces, "_PRODUCTS_FOR_EXACT", 0)
    assert exact[-1] > 40
    assert_allclose(path.table["df"], exact, rtol=0.03, atol=0.5)


@pytest.mark.parametrize("alpha", [1, 0.5])
def test_an_estimate_reaches_the_flat_directions_of_many_groups(alpha, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 1500))
    Y = X[:, :10].sum(axis=1, keepdims=True) + rng.normal(size=(100, 3))
    path = penreg.fit_xy(X, Y, family="mgaussian", alpha=alpha, n_lambdas=10)
    last = path._solutions[len(path.lambdas) - 1]
    monkeypatch.setattr(hat_traces, "_WORK_ALWAYS_EXACT", np.inf)
    exact = path._degrees(last)
    monkeypatch.setattr(hat_traces, "_WORK_ALWAYS_EXACT", 0)
    monkeypatch.setattr(hat_traces, "_PRODUCTS_FOR_EXACT", 0)
    assert_allclose(path._degrees(last), exact, rtol=0.03)


def test_coefficients_and_predictions_do_not_wait_for_df(monkeypatch):
    data = penreg.datasets.prostate()
    cv = penreg.fit("lpsa ~ . - train", data, alpha=0.5).cv()
    with monkeypatch.context() as patched:
        patched.delattr(solved_path, "degrees_of_freedom")
        assert cv.predict(data).equals(cv.path.predict(data, cv.lambda_1se))
        assert cv.coef().equals(cv.path.coef(cv.lambda_1se))
        assert "lambda_1se" in str(cv.summary())
    assert cv.at().df == pytest.approx(cv.path.table.set_index("lambda")["df"][cv.lambda_1se])


def test_headroom_is_what_least_squares_gains_though_groups_overlap_on_dependent_columns():
    rng = np.random.default_rng(7)
    X = rng.normal(size=(80, 6)) * 10.0 ** rng.integers(-2, 3, 6)
    X[:, 2] = X[:, 0] - X[:, 1]
    y = X[:, 0] / X[:, 0].std() + rng.normal(size=80)
    frame = pd.DataFrame(X, columns=list("abcdef"))
    groups = {"P": list("abc"), "Q": list("bcd"), "R": list("abcd")}
    path = penreg.fit_xy(frame, y, group=groups, n_lambdas=10)
    least = np.sum(sm.OLS(y, sm.add_constant(np.delete(X, 2, axis=1))).fit().resid ** 2)
    squares = np.sum((y - path.predict(frame, path.lambdas[1])) ** 2)
    headroom = Headroom(path._posed, path._solutions[1])
    assert headroom.of_all_columns() == pytest.approx(1 - least / squares, abs=1e-3)


def test_a_curvature_that_rounding_has_made_negative_takes_one_degree_of_freedom():
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    ridge = 1e-13
    system = (axes * [1.0, 2.0, -1e-9]) @ axes.T + ridge * np.eye(3)

    assert hat_traces._trace_of_inverse(system, np.sqrt(ridge) * np.eye(3)) == pytest.approx(1)


@pytest.mark.parametrize(
    ("family", "n", "seed"), [("ordinal", 70, 38), *(("cox", 40, seed) for seed in range(6))]
)
def test_unshrunk_groups_that_separate_the_rows_have_a_table(family, n, seed):
    problem = simulated(family, n, 80, seed=seed, group=np.arange(80) // 4, penalty=("mcp", 3))
    table = fit_problem(problem, n_lambdas=3).table

    assert table["df"].between(0, 4 * table["nonzero"] + 1e-6).all()


@pytest.mark.parametrize("options", [{"group": True}, {"alpha": 0.5}])
def test_a_relaxed_model_has_the_rank_of_its_columns_as_df(options):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.choice(list("pqr"), 200), "b": rng.choice(list("uvw"), 200)})
    frame["copy"] = frame["a"]
    frame["y"] = 1.0 * (frame["a"] == "p") + (frame["b"] == "u") + rng.normal(size=200)
    path = penreg.fit("y ~ .", frame, contrasts="onehot", **options)

    relaxed = path.at(path.lambdas[-1], gamma=0)

    assert np.count_nonzero(relaxed.coef().drop("Intercept")) > 4
    assert relaxed.df == pytest.approx(4, abs=1e-3)
