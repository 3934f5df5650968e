"""MCP and SCAD, against closed forms and R's grpreg."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import Problem, kkt_violation
from problems import certified, columns, response, simulated
from reference.adapter import as_solutions, fit_problem
from reference.cases import gaps, grpreg_cases
from scipy import sparse

import penreg

N = 64
# Least squares on orthonormal columns gives these, in every piece of either penalty.
UNSHRUNK = np.array([0.2, -0.7, 0.9, -1.2, 1.6, 2.5])
LAMBDA = 0.5


def orthonormal():
    centred = columns(N, len(UNSHRUNK))
    X = np.linalg.qr(centred - centred.mean(axis=0))[0] * np.sqrt(N)
    return X, 3 + X @ UNSHRUNK


def firm_threshold(size, lam, concavity):
    return np.minimum(np.maximum(size - lam, 0) / (1 - 1 / concavity), size)


def scad_threshold(size, lam, concavity):
    middle = ((concavity - 1) * size - concavity * lam) / (concavity - 2)
    return np.where(size <= 2 * lam, np.maximum(size - lam, 0), np.minimum(middle, size))


THRESHOLDS = pytest.mark.parametrize(
    ("penalty", "threshold", "concavity"),
    [
        ("mcp", firm_threshold, 3),
        (penreg.MCP(1.5), firm_threshold, 1.5),
        ("scad", scad_threshold, 3.7),
        (penreg.SCAD(concavity=2.5), scad_threshold, 2.5),
    ],
)


@THRESHOLDS
def test_orthonormal_columns_are_thresholded_one_by_one(penalty, threshold, concavity):
    path = penreg.fit_xy(*orthonormal(), penalty=penalty, tol=1e-9)
    expected = np.sign(UNSHRUNK) * threshold(np.abs(UNSHRUNK), LAMBDA, concavity)

    assert_allclose(path.coef(LAMBDA)[1:], expected, atol=1e-7)


@THRESHOLDS
def test_orthonormal_groups_are_thresholded_by_their_length(penalty, threshold, concavity):
    path = penreg.fit_xy(*orthonormal(), penalty=penalty, group=[0, 0, 1, 1, 2, 2], tol=1e-9)
    lengths = np.linalg.norm(UNSHRUNK.reshape(3, 2), axis=1).repeat(2)
    expected = UNSHRUNK * threshold(lengths, LAMBDA * np.sqrt(2), concavity) / lengths

    assert_allclose(path.coef(LAMBDA)[1:], expected, atol=1e-7)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize("kind", [penreg.MCP, penreg.SCAD])
def test_a_huge_concavity_is_the_lasso(family, kind):
    X = columns(100, 8)
    lasso = penreg.fit_xy(X, response(family, X), family=family, tol=1e-8, n_lambdas=10)
    options = {"family": family, "tol": 1e-8, "lambdas": lasso.lambdas, "penalty": kind(1e9)}

    assert_allclose(
        penreg.fit_xy(X, response(family, X), **options).coef(), lasso.coef(), atol=1e-6
    )


@pytest.mark.parametrize("penalty", ["mcp", "scad"])
def test_strong_signals_get_the_least_squares_fit_on_the_true_columns(penalty):
    X = columns(150, 400)
    y = X[:, :3] @ [3, -3, 2] + np.random.default_rng(1).normal(size=len(X))
    model = penreg.fit_xy(X, y, penalty=penalty, tol=1e-8).at(0.4)
    expected = np.linalg.lstsq(np.column_stack([np.ones(len(X)), X[:, :3]]), y, rcond=None)[0]

    assert list(model.selected) == ["x0", "x1", "x2"]
    assert_allclose(model.coef()[:4], expected, atol=1e-6)


@pytest.mark.parametrize("penalty", ["mcp", "scad"])
def test_one_lambda_alone_gets_the_solution_that_the_path_leads_to(penalty):
    X = columns(60, 150, correlation=0.6)
    y = response("gaussian", X)
    path = penreg.fit_xy(X, y, penalty=penalty, tol=1e-8)
    lam = path.lambdas[45]
    alone = penreg.fit_xy(X, y, penalty=penalty, tol=1e-8, lambdas=[lam])

    assert_allclose(alone.coef(lam), path.coef(lam), atol=1e-6)


def test_a_default_grid_levels_off_only_once_every_column_is_in():
    X, y = orthonormal()
    path = penreg.fit_xy(X, y + columns(N, 1, seed=1)[:, 0], penalty="mcp")

    assert len(path.lambdas) < 100
    assert path.table["nonzero"].iloc[-1] == len(UNSHRUNK)
    # Before the last column entered, the deviance had stood still.
    assert (path.table.query("0 < nonzero < 6")["deviance_explained"].diff().abs() < 1e-7).any()


def on_rare_columns(family, seed):
    rng = np.random.default_rng(seed)
    X = sparse.csc_array(rng.random((200, 200)) < 0.02, dtype=float)
    eta = 2 * X[:, :20] @ rng.normal(size=(20, 3))
    responses = {
        "binomial": eta[:, 0] + rng.logistic(size=200) > 0,
        "poisson": rng.poisson(np.exp(eta[:, 0].clip(-2, 2) - 1)),
        "multinomial": (eta + rng.gumbel(size=eta.shape)).argmax(axis=1),
    }
    return X, responses[family].astype(int)


@pytest.mark.parametrize(
    ("family", "alpha", "seed"),
    [("binomial", 1, 10), ("poisson", 1, 1), ("poisson", 1, 2), ("multinomial", 0.5, 1)],
)
def test_columns_that_separate_some_rows_do_not_run_away(family, alpha, seed):
    problem = Problem(*on_rare_columns(family, seed), family, alpha=alpha, penalty=("mcp", 3))

    path = fit_problem(problem)

    solutions = as_solutions(problem, path.coef())
    assert "converge" not in str(path.summary())
    assert np.abs(solutions).max() < 1e4
    assert kkt_violation(problem, path.lambdas, solutions).max() < 1.01e-4


@pytest.mark.parametrize("family", ["binomial", "cox"])
def test_a_tiny_alpha_is_solved(family):
    problem = simulated(family, X=columns(150, 12, 0.6), penalty=("mcp", 3), alpha=1e-6)

    certified(problem, 1e-4, lambdas=[1e-7])


@pytest.mark.parametrize("case", grpreg_cases("concave.json"), ids=lambda case: case.name)
def test_where_the_objective_is_convex_the_path_is_grpregs(case):
    path = fit_problem(case.problem, lambdas=case["lambdas"], tol=1e-9)

    assert gaps(case.problem, as_solutions(case.problem, path.coef()), case["coef"]).max() < 1e-5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: penreg.MCP(1), "concavity"),
        (lambda: penreg.SCAD(2), "concavity"),
        (lambda: penreg.MCP("3"), "concavity"),
        (lambda: penreg.MCP(np.nan), "concavity"),
        (lambda: penreg.fit_xy(*orthonormal(), penalty="mpc"), "'mcp'"),
        (lambda: penreg.fit_xy(*orthonormal(), penalty="ridge"), "alpha=0"),
        (lambda: penreg.fit_xy(*orthonormal(), penalty=0.1), "lambdas"),
        (lambda: penreg.fit_xy(*orthonormal(), penalty="mcp", alpha=0), "only the ridge"),
        (lambda: penreg.fit_xy(*orthonormal(), concavity=3), r"MCP\(concavity="),
    ],
)
def test_bad_parameters_are_named(make, message):
    with pytest.raises(penreg.PenregError, match=message):
        make()


@pytest.mark.parametrize("penalty", ["mcp", "scad"])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_year_and_its_square_are_fitted_as_if_they_were_centred(family, penalty):
    rng = np.random.default_rng(0)
    centred = rng.integers(-14, 15, 2000)
    z = rng.normal(size=2000)
    means = np.exp(0.008 * centred**2 - 0.5 + 0.5 * z)
    y = rng.poisson(means) if family == "poisson" else rng.random(2000) < means / (1 + means)
    frame = {"year": 2009 + centred, "centred": centred, "z": z, "y": y}

    path = penreg.fit("y ~ year + I(year^2) + z", frame, family=family, penalty=penalty)

    unpenalized = penreg.fit("y ~ centred + I(centred^2) + z", frame, family=family).at(0)
    assert_allclose(path.predict(frame, path.lambdas[-1]), unpenalized.predict(frame), rtol=1e-2)
