"""Cox's risk sums, where risks are too far apart for floating point."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import on_rows, simulated
from reference.adapter import fit_problem
from scipy.special import logsumexp

import penreg
from penreg.families import Cox, Survival, cox


@pytest.mark.parametrize("spread", [1, 150, 400, 1e5])
@pytest.mark.parametrize("is_late", [False, True])
def test_loss_and_gradient_are_those_summed_in_logs(spread, is_late):
    rng = np.random.default_rng(0)
    stop, status = rng.integers(1, 15, 40).astype(float), rng.random(40) < 0.7
    start, strata = np.floor(stop * rng.random(40)) * is_late, np.arange(40) % 2
    weights = rng.dirichlet(np.ones(40))
    eta = rng.normal(size=40) + spread * rng.integers(-40, 41, 40) / 10
    outcome = Survival(status[None] * 1.0, weights, 1.0, (), start=start, stop=stop, strata=strata)

    time = stop[status, None]
    at_risk = (start < time) & (time <= stop) & (strata == strata[status, None])
    logs = np.where(at_risk, eta + np.log(weights), -np.inf)
    totals = logsumexp(logs, axis=1)
    gradient = eta[None, None].copy()
    loss = Cox("breslow").evaluate(gradient, outcome)
    assert loss == pytest.approx(weights[status] @ (totals - eta[status]), rel=1e-12)
    expected = weights[status] @ np.exp(logs - totals[:, None]) - weights * status
    assert_allclose(gradient[0, 0], expected, atol=1e-10)

    shares = np.exp(logs - totals[:, None])
    hessian = np.diag(weights[status] @ shares) - shares.T * weights[status] @ shares
    ((diagonal, _),), averages = Cox("breslow").curvature(eta[None], outcome, 40)
    for rows in (averages.as_rows(), averages.of(np.eye(len(eta))).T):
        assert_allclose(np.diag(diagonal) - rows.T @ rows, hessian, atol=1e-10)


@pytest.mark.parametrize("rank", [7, 40])
def test_the_curvature_is_the_same_in_pieces_of_any_size(rank, monkeypatch):
    rng = np.random.default_rng(0)
    status = 1.0 * (rng.random((1, 40)) < 0.7)
    times = {"start": None, "stop": rng.integers(1, 15, 40) * 1.0, "strata": np.arange(40) % 2}
    outcome = Survival(status, rng.dirichlet(np.ones(40)), 1.0, (), **times)
    eta = rng.normal(size=(1, 40))
    at_once = Cox().curvature(eta, outcome, rank).averages.as_rows()

    monkeypatch.setattr(cox, "_ENTRIES_IN_CACHE", 3 * 40)
    assert_allclose(Cox().curvature(eta, outcome, rank).averages.as_rows(), at_once, rtol=1e-13)


def test_a_square_path_goes_to_its_end_though_its_risks_pass_the_range_of_a_float():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(250, 250))
    y = penreg.Surv(rng.exponential(np.exp(-X[:, 0])), rng.random(250) < 0.8)
    path = penreg.fit_xy(X, y, lambda_min_ratio=1e-5)

    assert len(path.lambdas) == 100
    assert np.ptp(path.predict(X, path.lambdas[-1], type="link")) > 1500


@pytest.mark.parametrize("value", [1e2, 1e5, -1e5])
def test_an_extreme_row_that_agrees_with_the_model_changes_nothing(value):
    problem = simulated("cox", 200)
    problem.y[0], problem.X[0, 0] = [0.5, 1] if value > 0 else [30, 0], value
    path, rest = fit_problem(problem), fit_problem(on_rows(problem, slice(1, None)))

    assert_allclose(path.coef(0), rest.coef(0), atol=1e-6)
    curves = [
        one.predict(problem.X[1:4], 0, type="survival", times=[3, 20]) for one in (path, rest)
    ]
    assert_allclose(*curves, atol=1e-6)
    assert path.cv(4).table["mean"].max() < 10


@pytest.mark.filterwarnings("ignore:The path ends early")
def test_times_in_the_order_of_a_column_have_a_path_but_no_unpenalized_fit():
    X = simulated("cox", 60).X
    path = penreg.fit_xy(X, penreg.Surv(np.exp(-X[:, 0]), np.ones(60)))

    assert path.table["deviance_explained"].is_monotonic_increasing
    with pytest.raises(penreg.PenregError, match="no solution"):
        path.at(0)
