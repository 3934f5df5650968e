"""Problems large enough to be screened on a rounded copy, or solved without a Hessian."""

from dataclasses import replace
from unittest.mock import create_autospec

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import certified, columns, over_families, simulated, violations
from reference.adapter import fit_problem
from scipy import signal, sparse, special

import penreg
from penreg.solver import costs
from penreg.solver.losses.rows import RowLoss
from penreg.solver.newton.loop import Newton
from penreg.solver.newton.upkeep import Experience
from penreg.solver.quadratic import conjugate
from penreg.solver.quadratic.descent.model import Descent
from penreg.solver.quadratic.factored import Factored
from penreg.solver.quadratic.iterated import MatrixFree

WIDE = 3001
OPTIONS = {
    "plain": {},
    "no intercept": {"intercept": False, "weights": True, "offset": True},
    "own units": {"standardize": False, "penalty_factor": np.resize([1, 1e-3, 2, 1], WIDE)},
    "bounds": {"lower": np.resize([0, -np.inf], WIDE), "upper": np.resize([np.inf, 0, 0.1], WIDE)},
}


def watched(monkeypatch, owner, name):
    spy = create_autospec(getattr(owner, name), side_effect=getattr(owner, name))
    monkeypatch.setattr(owner, name, spy)
    return spy


@over_families(["gaussian", "binomial", "multinomial", "mgaussian"])
@pytest.mark.parametrize("options", OPTIONS)
def test_screening_on_a_rounded_copy_misses_no_column(family, options, monkeypatch):
    spy = watched(monkeypatch, RowLoss, "rounded_gradients")
    problem = simulated(family, X=columns(91, WIDE) + 1, **OPTIONS[options])

    certified(problem, 1e-6, n_lambdas=40, lambda_min_ratio=0.05)
    assert spy.called


@pytest.mark.parametrize("group", [None, np.arange(WIDE) // 5])
def test_columns_that_rounding_cannot_tell_apart_are_checked_exactly(group, monkeypatch):
    spy, X = watched(monkeypatch, RowLoss, "rounded_gradients"), columns(91, WIDE)
    X[:, 750:1500] = X[:, :750] + 1e-5 * X[:, 750:1500]
    X[5, 1500::7] = 1e6
    weights = np.arange(91) != 5

    certified(simulated("gaussian", X=X, weights=weights, group=group), 1e-7, n_lambdas=40)
    assert spy.called


@over_families(["gaussian", "binomial", "mgaussian", "multinomial_grouped"])
@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("options", ["plain", "no intercept", "bounds"])
def test_steps_without_a_hessian_reach_a_tight_tolerance(family, storage, options, monkeypatch):
    monkeypatch.setattr(costs, "LARGEST_HESSIAN", 0)
    has_sweeps = storage == "sparse" and family in ("gaussian", "binomial")
    spy = watched(monkeypatch, Descent if has_sweeps else MatrixFree, "propose")
    X = columns(300, WIDE, 0.0) * (np.random.default_rng(0).random((300, WIDE)) < 0.1)
    problem = simulated(family, X=X, alpha=0.9, **OPTIONS[options])

    given = replace(problem, X=sparse.csc_array(X) if storage == "sparse" else X)
    path = fit_problem(given, tol=1e-8, n_lambdas=6, lambda_min_ratio=0.15)
    assert violations(problem, path).max() < 2e-8
    assert spy.called


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("gaussian", {"group": np.arange(WIDE) // 5}),
        ("binomial", {"group": np.arange(WIDE) % 700, "weights": True}),
        ("gaussian", {"alpha": 0.5, **OPTIONS["bounds"]}),
        ("mgaussian", {}),
        ("mgaussian", OPTIONS["bounds"]),
    ],
)
def test_common_factors_in_the_columns_are_found_and_stepped_around(family, options, monkeypatch):
    monkeypatch.setattr(costs, "LARGEST_HESSIAN", 0)
    spy, rng = watched(monkeypatch, conjugate, "run"), np.random.default_rng(0)
    X = rng.normal(size=(200, WIDE)) + rng.normal(size=(200, 3)) @ rng.normal(size=(3, WIDE))

    certified(simulated(family, X=X, **options), 1e-7, n_lambdas=10, lambda_min_ratio=0.02)
    found = {len(call.args[2].vectors) for call in spy.call_args_list}
    assert (9 if family == "mgaussian" else 3) in found


@over_families(["gaussian", "binomial", "multinomial_grouped"])
@pytest.mark.parametrize("group", [None, np.arange(420) // 3])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_square_matrix_is_rounded_without_a_copy(family, group, dtype, monkeypatch):
    monkeypatch.setattr(Experience, "best_kind", lambda *given: MatrixFree)
    monkeypatch.setattr(costs, "screening_pays", lambda *given: False)
    monkeypatch.setattr(costs, "cross_products_pay", lambda *given: False)
    spy = watched(monkeypatch, RowLoss, "rounded_source")
    X = (100 + columns(700, 420)).astype(dtype)
    problem = simulated(family, X=X.astype(float), alpha=0.5, group=group)

    path = fit_problem(replace(problem, X=X), n_lambdas=8, lambda_min_ratio=0.1)
    assert violations(problem, path).max() < 1.01e-4
    assert spy.call_args.args[0].matrix.copied is None


@over_families(["gaussian", "binomial"])
@pytest.mark.parametrize("size", [1, 4])
def test_df_is_the_trace_of_the_hat_matrix_when_coefficients_outnumber_rows(family, size):
    n, p, alpha = 60, 800, 0.02
    X = columns(n, p).reshape(n, -1, size)
    # Orthonormal groups, so that the penalty is on the coefficients themselves.
    X = np.sqrt(n) * np.hstack([np.linalg.qr(g - g.mean(axis=0))[0] for g in X.swapaxes(0, 1)])
    problem = simulated(family, X=X, alpha=alpha, group=np.arange(p) // size if size > 1 else None)
    path = fit_problem(problem, lambdas=[0.3], lambda_scale="mean", tol=1e-9)

    coef = path.coef(0.3).to_numpy()
    used, chances = np.flatnonzero(coef), special.expit(coef[0] + X @ coef[1:])
    weights = np.ones(n) if family == "gaussian" else chances * (1 - chances)
    design = np.column_stack([np.ones(n), X])[:, used]
    hessian, curvature = design.T * weights @ design / n, np.zeros((len(used), len(used)))
    for at in np.arange(1, len(used)).reshape(-1, size):
        norm, own = np.linalg.norm(coef[used[at]]), coef[used[at]]
        across = (np.eye(size) - np.outer(own, own) / norm**2) / norm
        curvature[np.ix_(at, at)] = 0.3 * size**0.5 * (alpha * across + (1 - alpha) * np.eye(size))
    assert len(used) > 2 * n
    expected = np.trace(np.linalg.solve(hessian + curvature, hessian)) - 1
    assert_allclose(path.table["df"], expected, rtol=1e-6)


@pytest.mark.parametrize("shape", [(400, 200), (90, 300)])
@pytest.mark.parametrize("alpha", [0.05, 0.5])
@pytest.mark.parametrize("options", [{}, {"lower": -0.05, "upper": 0.2}])
def test_an_elastic_net_on_squared_error_takes_about_one_step_a_batch(
    shape, alpha, options, monkeypatch
):
    monkeypatch.setattr(Experience, "best_kind", lambda *given: Factored)
    batches = watched(monkeypatch, Newton, "minimize")
    steps = watched(monkeypatch, Factored, "propose")
    X = columns(*shape).cumsum(axis=1)[:, ::-1] + 3 * columns(*shape)

    certified(simulated("gaussian", X=X, alpha=alpha, **options), 1e-4, lambda_min_ratio=0.002)
    assert steps.call_count <= 1.5 * batches.call_count


@pytest.mark.parametrize("seed", [3, 12, 33])
def test_a_wide_cox_path_goes_on_after_a_batch_is_given_up(seed):
    rng = np.random.default_rng(seed)
    X = signal.lfilter([1], [1, -0.9], rng.normal(size=(200, 8000)))
    noise = penreg.Surv(rng.exponential(size=200), rng.random(200) < 0.75)

    assert len(penreg.fit_xy(X, noise, family="cox", n_lambdas=30).lambdas) == 30
