"""Factors with many levels, rare indicators and word counts, which coordinate descent solves."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import over_families, simulated, violations
from reference.adapter import fit_problem
from scipy import sparse

from penreg.matrices.sparse import Sparse
from penreg.solver import costs
from penreg.solver.quadratic.descent.columns import order_and_blocks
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


def test_each_factor_is_one_block_and_a_number_is_alone():
    matrix = Sparse.of(sparse.csc_array(factors_and_a_number()))
    order, blocks = order_and_blocks(matrix, has_constant=True)
    found = sorted(sorted(block.tolist()) for block in np.split(order, blocks[1:-1]))
    assert found == [list(range(LEVELS - 1)), [LEVELS - 1], list(range(LEVELS, WIDTH))]
