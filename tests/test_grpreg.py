"""penreg's group lasso gives R grpreg's numbers. reference/README.md describes the results."""

from dataclasses import replace

import numpy as np
import oracle
import pytest
from reference.adapter import as_solutions, fit_problem
from reference.cases import gaps, grpreg_cases

TOL = 1e-8
CASES = grpreg_cases()
# At its last lambda, grpreg is further from the optimum than the agreement that is asked for.
GRPREG_STOPS_SHORT = "birthwt-binomial-elastic_net"


def grpreg_misses(case):
    """At some lambdas of the gaussian elastic net, grpreg leaves out groups that belong in."""
    return case.problem.family == "gaussian" and case.problem.alpha < 1


def over(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def ridge_multiple(problem, solution):
    """Return the multiple of penreg's ridge term that grpreg's solution answers.

    grpreg scales that term by its bound on the loss's curvature, and not by the spread of y.
    """
    if problem.family == "gaussian":
        return problem.ridge_divisor
    if problem.family == "binomial":
        return 0.25
    return np.exp(solution[0] + problem.X @ solution[1:]).max()


def equivalents(case):
    """Yield each of grpreg's solutions with its problem and lambda in penreg's terms."""
    problem = case.problem
    for lam, solution in zip(case["lambdas"], case["coef"], strict=True):
        l1 = lam * problem.alpha
        l2 = lam * (1 - problem.alpha) * ridge_multiple(problem, solution)
        yield replace(problem, alpha=l1 / (l1 + l2)), np.array([l1 + l2]), solution[None]


@over([case for case in CASES if not grpreg_misses(case)])
def test_oracle_accepts_grpregs_solutions_and_rejects_them_for_a_tenth_more_lambda(case):
    for problem, lambdas, solution in equivalents(case):
        assert oracle.kkt_violation(problem, lambdas, solution) < 1e-4
        assert oracle.kkt_violation(problem, 1.1 * lambdas, solution) > 1e-2


@over(CASES)
def test_oracle_rejects_grpregs_solutions_for_other_groups(case):
    problem, lambdas, solution = list(equivalents(case))[-1]
    regrouped = replace(problem, group=np.roll(problem.group, 1))

    assert oracle.kkt_violation(regrouped, lambdas, solution) > 0.1


@over(CASES)
def test_coefficients_are_optimal_and_are_grpregs(case):
    violations_where_apart = []
    for problem, lambdas, theirs in equivalents(case):
        ours = as_solutions(problem, fit_problem(problem, lambdas=lambdas, tol=TOL).coef())

        assert oracle.kkt_violation(problem, lambdas, ours) < 2 * TOL
        if gaps(problem, ours, theirs) > 1e-5:
            violations_where_apart.append(oracle.kkt_violation(problem, lambdas, theirs))

    stops_short = case.name == GRPREG_STOPS_SHORT
    assert bool(violations_where_apart) == (grpreg_misses(case) or stops_short)
    least = 1000 * TOL if stops_short else 0.1
    assert all(violation > least for violation in violations_where_apart)


@over([case for case in CASES if case.problem.alpha == 1])
def test_warm_started_path_is_grpregs(case):
    path = fit_problem(case.problem, lambdas=case["lambdas"], tol=TOL)

    assert gaps(case.problem, as_solutions(case.problem, path.coef()), case["coef"]).max() < 1e-5


@over(CASES)
def test_default_grid_starts_where_grpregs_does(case):
    path = fit_problem(case.problem, n_lambdas=3, lambda_min_ratio=0.5)

    assert path.lambdas[0] == pytest.approx(case["lambda_max"], rel=1e-5)
