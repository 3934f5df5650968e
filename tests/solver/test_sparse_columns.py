"""Factors with many levels, rare indicators and word counts, which coordinate descent solves."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import over_families, simulated, violations
from reference.adapter import fit_problem
from scipy import sparse

import penreg
from penreg.matrices.scaling import Scaling
from penreg.matrices.sparse import Sparse
from penreg.solver import costs
from penreg.solver.quadratic.descent import sweeps
from penreg.solver.quadratic.descent.columns import arranged, blocks_of
from penreg.solver.quadratic.descent.model import Descent

LEVELS = 61
WIDTH = 2 * (LEVELS - 1) + 1
OPTIONS = {
    "plain": {},
    "elastic net": {"alpha": 0.3, "weights": True},
    "ridge": {"alpha": 0.0},
    "no intercept": {"intercept": False, "offset": True},
    "own units": {"standardize": False, "penalty_factor": np.resize([1, 0.1, 2, np.inf], WIDTH)},
    "bounds": {"lower": np.resize([0, -np.inf], WIDTH), "upper": np.resize([np.inf, 0, 1], WIDTH)},
}


def factors_and_a_number(n=400, seed=0):
    rng = np.random.default_rng(seed)
    dummies = [np.eye(LEVELS)[rng.permutation(n) % LEVELS, 1:] for _ in range(2)]
    return np.column_stack([dummies[0], rng.normal(3, 2, n), dummies[1]])


def nested_factors(n=600, children=4):
    """Return the dummies of towns, of their counties, and of those counties' states."""
    towns = np.random.default_rng(0).permutation(n) % (24 * children)
    factors = (towns, towns // children, towns // (4 * children))
    return np.column_stack([np.eye(codes.max() + 1)[codes, 1:] for codes in factors])


def worst_violation_by_descent(problem, **options):
    proposals = []
    propose = Descent.propose
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(costs, "LARGEST_HESSIAN", 0)
        patch.setattr(costs, "cross_products_pay", lambda *given: False)
        patch.setattr(Descent, "propose", lambda *given: proposals.append(propose(*given)))
        path = fit_problem(replace(problem, X=sparse.csc_array(problem.X)), **options)
    assert proposals
    assert not path._solutions.has_failed
    return violations(problem, path).max()


@over_families(["gaussian", "binomial", "poisson", "multinomial", "gamma"])
@pytest.mark.parametrize("options", OPTIONS)
def test_every_option_is_solved_on_factors(family, options):
    problem = simulated(family, X=factors_and_a_number(), **OPTIONS[options])
    assert worst_violation_by_descent(problem, n_lambdas=12, lambda_min_ratio=0.01) < 1.01e-4


@over_families(["cox", "ordinal", "probit"])
def test_families_whose_row_weights_are_only_a_bound_are_solved(family):
    problem = simulated(family, X=factors_and_a_number())
    assert worst_violation_by_descent(problem, n_lambdas=12, lambda_min_ratio=0.05) < 1.01e-4


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 1000),
    n_classes=st.integers(2, 6),
    alpha=st.sampled_from([1.0, 0.9, 0.2]),
    unit=st.sampled_from([1e-8, 1.0, 1e8]),
)
def test_any_number_of_classes_is_solved_on_word_counts(seed, n_classes, alpha, unit):
    rng = np.random.default_rng(seed)
    X = unit * rng.poisson(2 / np.arange(1, 81), size=(150, 80))
    problem = replace(
        simulated("multinomial", X=X / unit, alpha=alpha), X=X, y=rng.permutation(150) % n_classes
    )
    assert worst_violation_by_descent(problem, n_lambdas=10, lambda_min_ratio=0.01) < 1.01e-4


@over_families(["gaussian", "binomial", "poisson", "multinomial"])
@pytest.mark.parametrize("options", ["plain", "elastic net", "ridge", "no intercept"])
def test_nested_factors_are_solved(family, options):
    problem = simulated(family, X=nested_factors(), **OPTIONS[options])
    assert worst_violation_by_descent(problem, n_lambdas=12, lambda_min_ratio=1e-3) < 1.01e-4


def test_nested_factors_take_about_as_few_sweeps_as_one_factor(monkeypatch):
    counts, run = [], sweeps.run
    monkeypatch.setattr(sweeps, "run", lambda *given: counts.append(run(*given)) or counts[-1])
    X = nested_factors(n=3000, children=30)
    y = X @ np.random.default_rng(0).normal(size=X.shape[1])
    worst_violation_by_descent(replace(simulated("gaussian", X=X), y=y), n_lambdas=32)
    # Without leaders, some proposals take over a hundred.
    assert max(count for count, _ in counts) < 30


@pytest.mark.parametrize("options", [{}, {"alpha": 0.99}, {"lower": -3.0, "upper": 4.0}])
def test_levels_that_lack_most_classes_take_few_sweeps(monkeypatch, options):
    counts, run = [], sweeps.run
    monkeypatch.setattr(sweeps, "run", lambda *given: counts.append(run(*given)) or counts[-1])
    rng = np.random.default_rng(0)
    X = np.eye(150)[np.arange(600) % 150, 1:]
    problem = replace(simulated("multinomial", X=X, **options), y=rng.integers(8, size=len(X)))

    assert worst_violation_by_descent(problem, n_lambdas=32, lambda_min_ratio=1e-4) < 1.01e-4
    # One class at a time, the first two take over 3,000.
    assert sum(count for count, _ in counts) < 1000


@pytest.mark.parametrize("unit", [1e-60, 1e60])
@pytest.mark.parametrize("standardize", [True, False])
def test_units_beyond_single_precision_are_solved(unit, standardize):
    X = factors_and_a_number()
    problem = simulated("gaussian", X=X, standardize=standardize)
    problem = replace(problem, X=X / unit if standardize else X, y=problem.y * unit)
    assert worst_violation_by_descent(problem, n_lambdas=12, lambda_min_ratio=0.01) < 1.01e-4


@over_families(["gaussian", "binomial", "multinomial"])
@pytest.mark.parametrize("alpha", [1.0, 0.3, 0.0])
def test_a_tolerance_below_single_precision_is_reached(family, alpha):
    problem = simulated(family, X=factors_and_a_number(), alpha=alpha)
    options = {"n_lambdas": 8, "lambda_min_ratio": 0.02, "tol": 1e-10}
    assert worst_violation_by_descent(problem, **options) < 2e-10


@over_families(["binomial", "multinomial"])
def test_the_row_weights_of_many_rows_are_put_together_from_tiles(family, monkeypatch):
    monkeypatch.setattr(costs, "MANY_ROWS", 0)
    problem = simulated(family, X=factors_and_a_number(n=9000))
    assert worst_violation_by_descent(problem, n_lambdas=6, lambda_min_ratio=0.1) < 1.01e-4


@over_families(["gaussian", "binomial"])
def test_a_huge_value_in_a_held_out_row_does_not_reach_the_sweeps(family, monkeypatch):
    monkeypatch.setattr(costs, "LARGEST_HESSIAN", 0)
    monkeypatch.setattr(costs, "cross_products_pay", lambda *given: False)
    problem = simulated(family, X=factors_and_a_number())
    X = problem.X.copy()
    X[0, 3] = 1e30
    path = fit_problem(replace(problem, X=sparse.csc_array(X)), n_lambdas=8, lambda_min_ratio=0.1)
    assert path.cv(np.arange(len(X)) % 4, measure="mae").at("min").lam > 0


def blocks_by_leader(X):
    """Return the sets of the columns of X that each leads. The constant is column -1."""
    scaling = Scaling.identity(X.shape[1])
    columns, places, begins = arranged(
        Sparse.of(sparse.csc_array(X)), scaling, np.ones(len(X), bool), 1, True
    )
    blocks = blocks_of(columns, begins, may_nest=True)
    original = np.argsort(places) - 1
    members = np.split(original[blocks.members], blocks.begins[1:-1])
    return sorted(zip(original[blocks.leaders], map(sorted, members), strict=True))


def test_each_factor_is_one_block_and_a_number_is_in_none():
    factors = [(-1, list(range(LEVELS - 1))), (-1, list(range(LEVELS, WIDTH)))]
    assert blocks_by_leader(factors_and_a_number()) == factors


def test_a_dummy_leads_those_that_are_nested_in_it():
    codes = np.arange(60) % 6
    X = np.column_stack([np.eye(3)[codes // 2, 1:], np.eye(6)[codes, 1:]])[:, ::-1]
    assert blocks_by_leader(X) == [(-1, [0, 1, 2, 3, 4]), (-1, [5, 6]), (5, [0, 1]), (6, [2, 3])]


@pytest.mark.parametrize("value", [1, 0.37])
@pytest.mark.parametrize("choices", [[0.1], [0.1, 0.3, 0.7]])
def test_sparse_cross_products_are_accurate_on_many_rows(choices, value):
    n = 500_000
    rng = np.random.default_rng(0)
    levels = rng.integers(3, size=n)
    weights = rng.choice(choices, n)
    dummies = Sparse.of(sparse.csc_array(value * np.eye(3)[levels]))

    gram = dummies.cross(weights, np.zeros(3), np.ones(3), np.zeros((0, n)))

    totals = np.array([math.fsum(weights[levels == level]) for level in range(3)])
    np.testing.assert_allclose(gram[0], [totals.sum(), *value * totals], rtol=3e-14)
    np.testing.assert_allclose(gram[1:, 1:], np.diag(value**2 * totals), rtol=3e-14)


@pytest.mark.parametrize("seed", [1, 13])
def test_a_column_that_is_constant_within_levels_leaves_least_squares_as_it_is(seed):
    n = 300_000
    rng = np.random.default_rng(seed)
    levels = rng.integers(50, size=n)
    x = rng.normal(size=n)
    rate = rng.random(50).round(2)[levels]
    frame = {"g": levels, "x": x, "rate": rate, "y": rate + x + rng.normal(size=n)}

    with_rate = penreg.fit("y ~ C(g) + rate + x", frame).at(0)

    without = penreg.fit("y ~ x | g", frame).at(0)
    np.testing.assert_allclose(with_rate.predict(frame), without.predict(frame), atol=1e-7)
