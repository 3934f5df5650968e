"""Problems on which solvers stall or stop short, judged by the oracle."""

from dataclasses import replace
from unittest.mock import create_autospec

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from problems import (
    FAMILIES,
    MAIN_FAMILIES,
    certified,
    columns,
    has_many_outputs,
    over_families,
    simulated,
    violations,
)
from reference.adapter import fit_problem
from scipy import sparse

import penreg
from penreg.solver import costs
from penreg.solver.quadratic import iterated

over_tolerances = pytest.mark.parametrize("tol", [1e-4, 1e-8])


def dependent_columns():
    X = columns(80, 12)
    X[:, 4], X[:, 5], X[:, 6], X[:, 7] = X[:, 0], -2 * X[:, 0], X[:, 1] + X[:, 2], 0.1
    return X


def rare_indicators():
    X = (np.random.default_rng(0).random((100, 60)) < 0.03).astype(float)
    X[:, :3] = columns(100, 3)
    return X


DESIGNS = {
    "wide": lambda: columns(30, 1500),
    "square": lambda: columns(50, 50),
    "dependent": dependent_columns,
    "correlation 0.999": lambda: columns(100, 25, 0.999),
    "wide, correlation 0.999": lambda: columns(30, 200, 0.999),
    "wild units": lambda: (columns(90, 9) + 5) * 10.0 ** np.linspace(-40, 40, 9),
    "rare indicators": rare_indicators,
}


@over_families(MAIN_FAMILIES)
@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(("alpha", "tol"), [(1, 1e-4), (1, 1e-8), (0.3, 1e-6), (0, 1e-6)])
def test_hard_design(family, design, alpha, tol):
    certified(simulated(family, X=DESIGNS[design](), alpha=alpha), tol, n_lambdas=20)


@over_families(MAIN_FAMILIES)
@pytest.mark.parametrize("intercept", [True, False])
def test_unstandardized_columns_in_mixed_units(family, intercept):
    X = (columns(90, 7) + 2) * 10.0 ** np.arange(-3, 4)
    problem = simulated(family, X=X, alpha=0.5, standardize=False, intercept=intercept)

    certified(problem, 1e-6, n_lambdas=20)


@over_families(["binomial", "probit", "multinomial", "multinomial_grouped"])
@over_tolerances
def test_separable_classes_have_a_path_but_no_unpenalized_fit(family, tol):
    problem = simulated(family)
    cuts = [-0.5, 0.5] if has_many_outputs(family) else [0]
    problem = replace(problem, y=np.digitize(problem.X[:, 0] - problem.X[:, 1], cuts))

    path = certified(problem, tol, n_lambdas=30)
    assert path.table["deviance_explained"].iloc[-1] > 0.98
    with pytest.raises(penreg.PenregError, match="separation"):
        path.at(0)


@over_families(["binomial", "poisson", "cox", "probit", "multinomial"])
def test_one_level_without_events_has_no_unpenalized_fit(family):
    problem = simulated(family)
    problem.X[:, 5] = (problem.y.reshape(120, -1)[:, -1] == 0) & (np.arange(120) < 30)

    with pytest.raises(penreg.PenregError, match="separation"):
        certified(problem, n_lambdas=20).at(0)


@over_families(["gaussian", "mgaussian", "gamma", "poisson"])
@pytest.mark.parametrize("unit", [1e-20, 1e30])
@pytest.mark.parametrize("p", [6, 300])
def test_units_of_the_response_only_rescale_the_lasso(family, unit, p):
    problem = simulated(family, 60, p)
    options = {"n_lambdas": 5, "lambda_min_ratio": 0.05, "tol": 1e-8}
    plain = fit_problem(problem, **options).coef().to_numpy()[1:]

    scaled = fit_problem(replace(problem, y=problem.y * unit), **options).coef().to_numpy()[1:]
    assert_allclose(scaled / (unit if "gaussian" in family else 1), plain, atol=1e-6)


@pytest.mark.parametrize("p", [6, 300])
def test_a_huge_mean_of_the_response_changes_no_slope(p):
    problem = simulated("gaussian", 60, p, alpha=0.5)
    problem = replace(problem, y=np.round(8 * problem.y))
    paths = [fit_problem(replace(problem, y=problem.y + mean), tol=1e-8) for mean in (0, 1e10)]

    assert_allclose(paths[1].coef()[1:], paths[0].coef()[1:], atol=1e-5)


@over_families(MAIN_FAMILIES)
def test_wide_ridge_with_forced_and_excluded_columns(family):
    factors = np.r_[0, np.inf, np.linspace(0.1, 5, 598)]
    problem = simulated(family, 40, 600, alpha=0, penalty_factor=factors, weights=True, offset=True)

    certified(problem, 1e-7, lambdas=[100, 1, 0.01])


@over_families([name for name in MAIN_FAMILIES if not has_many_outputs(name)])
@over_tolerances
@pytest.mark.parametrize(("n", "p"), [(80, 12), (40, 240)])
def test_groups_with_dependent_columns(family, tol, n, p):
    X = columns(n, p, 0.9)
    X[:, 2], X[:, 3], X[:, 4], X[:, 7] = X[:, 0] - X[:, 1], X[:, 0], 1.0, X[:, 1]
    problem = simulated(family, X=X, alpha=0.9, group=np.arange(p) // 6, weights=True)

    certified(problem, tol, n_lambdas=15)


@pytest.mark.parametrize("seed", [0, 1, 3])
def test_a_forced_column_does_not_drift_along_the_shift_that_softmax_cannot_see(seed):
    X, factors = columns(700, 90, 0.99, seed), np.r_[0, np.ones(89)]
    problem = simulated("multinomial_grouped", X=X, seed=seed, penalty_factor=factors)

    certified(problem, 1e-8, n_lambdas=12)


@over_families([*MAIN_FAMILIES, "multinomial_grouped"])
@over_tolerances
@pytest.mark.parametrize("p", [8, 160])
def test_tight_bounds_on_correlated_columns(family, tol, p):
    lower, upper = np.resize([-0.05, 0, -np.inf, 0], p), np.resize([0.1, np.inf, 0, 0], p)
    problem = simulated(family, X=columns(50, p, 0.9), lower=lower, upper=upper)

    certified(problem, tol, n_lambdas=15)


@over_families(MAIN_FAMILIES)
@over_tolerances
def test_working_sets_too_large_for_a_hessian(family, tol, monkeypatch):
    monkeypatch.setattr(costs, "LARGEST_HESSIAN", 10)
    propose = create_autospec(iterated.MatrixFree.propose, side_effect=iterated.MatrixFree.propose)
    monkeypatch.setattr(iterated.MatrixFree, "propose", propose)
    problem = simulated(family, X=columns(150, 200, 0.5), alpha=0.9, weights=True)

    certified(problem, tol, n_lambdas=10, lambda_min_ratio=0.05)
    assert propose.called


@over_families(["gaussian", "binomial"])
def test_large_sparse_problem_with_thousands_of_features(family):
    rng = np.random.default_rng(0)
    X = sparse.random_array((4000, 8000), density=0.002, format="csc", random_state=rng)
    y = X @ rng.normal(size=8000) + rng.normal(size=4000)
    problem = replace(simulated(family), X=X, y=y if family == "gaussian" else y > 0, alpha=0.5)

    assert certified(problem, n_lambdas=6, lambda_min_ratio=0.05).table["nonzero"].max() > 2000


@over_families(["gaussian", "binomial", "poisson", "huber"])
def test_a_column_that_its_bound_keeps_out_gives_the_null_model(family):
    for seed in range(5):
        problem = simulated(family, 60, 1, seed=seed, offset=True, upper=0)
        path = fit_problem(problem, n_lambdas=8, tol=1e-6)

        assert not path.table["nonzero"].any()
        assert path.lambdas[0] > 1e-6


@settings(max_examples=120, derandomize=True, database=None, deadline=None)
@given(st.data())
def test_any_family_with_any_options_is_solved(data):
    def draw(*choices):
        return data.draw(st.sampled_from(choices))

    family, n, p, seed = draw(*FAMILIES), draw(25, 70), draw(1, 2, 9, 80), draw(*range(50))
    rng = np.random.default_rng(seed)
    X = (columns(n, p, draw(0, 0.95), seed) + draw(0, 3)) * rng.uniform(0.1, 10, p)
    options = {"alpha": draw(1, 0.5, 0.01, 0), "intercept": draw(True, True, False)}
    options |= {name: True for name in ("weights", "offset") if draw(False, True)}
    if draw(False, False, True) and not has_many_outputs(family):
        options |= {"group": rng.integers(0, 1 + p // 3, p), "intercept": True}
    else:
        options["standardize"] = draw(True, False)
        if draw(False, True):
            options["penalty_factor"] = np.r_[1, rng.choice([0.2, 1, 4, np.inf], p - 1)]
        if draw(False, True):
            options |= {"lower": -rng.choice([0, 0.1, np.inf], p), "upper": rng.uniform(0.01, 1, p)}
    problem = simulated(family, X=X, seed=seed, **options)
    given_as = replace(problem, X=draw(np.asarray, sparse.csr_array)(X))

    path = fit_problem(given_as, n_lambdas=8, tol=1e-6)
    assert violations(problem, path).max() < 1.1e-6


@pytest.mark.parametrize(
    ("family", "n", "p", "density"), [("cox", 500, 1000, 0.003), ("binomial", 900, 600, 0.006)]
)
@pytest.mark.parametrize("seed", [1, 7, 8])
def test_a_coarse_grid_is_solved_near_separation(family, n, p, density, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) * (rng.random((n, p)) < density)
    if family == "cox":
        noise = np.column_stack([rng.exponential(size=n), rng.random(n) < 0.75])
    else:
        noise = rng.random(n) < 0.5
    problem = replace(simulated(family, X=X), y=noise)

    path = fit_problem(replace(problem, X=sparse.csc_array(X)), n_lambdas=8)
    assert len(path.lambdas) == 8
    assert violations(problem, path).max() < 1.01e-4


@pytest.mark.parametrize("options", [{}, {"lower": 0}, {"group": True}])
def test_collinear_dummies_are_fitted_though_long_sums_of_weights_are_rounded(options):
    n = 100_000
    for seed in (0, 1, 12):
        rng = np.random.default_rng(seed)
        a, b, c = (rng.integers(n_levels, size=n) for n_levels in (5, 4, 7))
        y = rng.normal(size=(5, 4))[a, b] + rng.normal(size=n)
        weights = rng.choice([1, 3, 7], n)
        frame = {"a": a, "b": b, "c": c, "y": y}

        formula = "y ~ C(a) * C(b) + C(c)"
        path = penreg.fit(
            formula, frame, contrasts="onehot", weights=weights, lambdas=[0], **options
        )

        X = np.hstack([np.eye(20)[4 * a + b], np.eye(7)[c, 1:]])
        weighted = X.T * weights
        assert_allclose(
            path.predict(frame, 0), X @ np.linalg.solve(weighted @ X, weighted @ y), atol=1e-6
        )


def test_a_path_goes_on_where_a_few_rows_hold_nearly_all_of_the_deviance():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    y = np.exp(X[:, 0] / 2) * rng.gamma(20, 1 / 20, len(X))
    y[:2] = 1e-8
    family = sm.families.InverseGaussian(sm.families.links.Log())
    assert penreg.fit_xy(X, y, family=family).coef().loc["x0"].iloc[-1] > 0.35
