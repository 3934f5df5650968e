"""penreg gives R glmnet's numbers. reference/README.md describes the stored results."""

from dataclasses import replace

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from problems import violations as violations_along
from reference.adapter import as_solutions, fit_problem
from reference.cases import gaps, glmnet_cases

TOL = 1e-8
AGREEMENT = 1e-5

# Here glmnet is further than AGREEMENT from the optimum, and the KKT conditions decide.
GLMNET_MISSES = {
    "cox_wide-weighted_lasso",
    *(
        f"{name}-no_intercept"
        for name in ("gamma", "gamma_skewed", "inverse_gaussian", "negative_binomial", "tweedie")
    ),
}

FITS, GRIDS, CVS = map(glmnet_cases, ("fits", "grids", "cvs"))
# glmnet returns nothing for a few problems that bound an unpenalized column.
SOLVED_BY_R = [case for case in FITS if "coef" in case.stored]


def over(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def fit(case):
    return fit_problem(case.problem, lambdas=case["lambdas"], relax=case.relax, tol=TOL)


def violations(case, solutions, **changes):
    return oracle.kkt_violation(replace(case.problem, **changes), case["lambdas"], solutions)


def accuracy_of_r(case):
    """glmnet stops short of the optimum for Cox models and for non-canonical links."""
    exact = ("gaussian", "mgaussian", "binomial", "multinomial", "poisson")
    return 1e-5 if case.problem.family.startswith(exact) else 3e-3


def named(*names):
    by_name = {case.name: case for case in FITS}
    return [by_name[name] for name in names]


@over(SOLVED_BY_R)
def test_oracle_accepts_glmnets_solutions_and_rejects_them_moved_by_a_percent(case):
    right = violations(case, case["coef"]).max()
    wrong = violations(case, case["coef"] * 1.01).max()

    assert right < accuracy_of_r(case)
    assert wrong > max(accuracy_of_r(case), 10 * right)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("gaussian-elastic_net", {"family": "gaussian_object"}),
        ("gaussian-elastic_net", {"alpha": 0.6}),
        ("gaussian-no_intercept", {"intercept": True}),
        ("gaussian-no_standardize", {"standardize": True}),
        ("binomial-weights", {"weights": None}),
        ("binomial-lasso", {"family": "probit"}),
        ("poisson-offset", {"offset": None}),
        ("poisson-penalty_factor", {"penalty_factor": None}),
        ("poisson-bounds", {"lower": -np.inf, "upper": np.inf}),
        ("poisson-lasso", {"lower": 0.0}),
        ("multinomial-lasso", {"family": "multinomial_grouped"}),
        ("mgaussian-lasso", {"family": "mgaussian_standardized"}),
        ("cox-lasso", {"family": "cox_breslow"}),
        ("cox_strata-lasso", {"strata": None}),
    ],
)
def test_oracle_rejects_the_solution_of_a_neighbouring_problem(name, change):
    (case,) = named(name)

    assert violations(case, case["coef"], **change).max() > 0.03


@over(named("gaussian-lasso", "binomial_wide-lasso", "mgaussian-lasso", "cox-lasso"))
def test_oracle_rejects_the_solutions_of_other_lambdas(case):
    assert (violations(case, np.roll(case["coef"], 1, axis=0)) > 0.1).all()


@over(FITS)
def test_coefficients_are_optimal_and_are_glmnets(case):
    path = fit(case)
    ours = as_solutions(case.problem, path.coef())

    assert violations(case, ours).max() < 2 * TOL
    if "coef" in case.stored:
        apart = gaps(case.problem, ours, case["coef"]) > AGREEMENT
        apart |= abs(path.table["deviance_explained"] - case["deviance_explained"]) > AGREEMENT
        assert apart.any() == (case.name in GLMNET_MISSES)
        assert (violations(case, case["coef"])[apart] > 1000 * TOL).all()


@over([case for case in SOLVED_BY_R if case.relax and case.name not in GLMNET_MISSES])
@pytest.mark.parametrize("gamma", [0, 0.25])
def test_relaxed_fit_blends_glmnets_fit_and_refit(case, gamma):
    path = fit(case)
    models = [path.at(lam, gamma=gamma) for lam in case["lambdas"]]

    ours = np.concatenate([as_solutions(case.problem, model.coef()) for model in models])
    expected = gamma * case["coef"] + (1 - gamma) * case["refit"]
    assert gaps(case.problem, ours, expected).max() < AGREEMENT


@over(GRIDS)
def test_default_grid_is_glmnets(case):
    path = fit_problem(case.problem, tol=1e-6)
    lambdas = path.lambdas

    expected = np.geomspace(case["first"], case["last"], case.stored["length"])
    if "impossible_deviance_explained" in case.stored:
        # glmnet's path ended because its risk sums broke down; this one goes on, and is optimal.
        assert violations_along(case.problem, path).max() < 2e-6
        lambdas = lambdas[: len(expected)]
    assert_allclose(lambdas, expected, rtol=1e-5)


def cross_validate(case):
    return fit(case).cv(np.array(case.model["folds"]), measure=case.stored["measure"])


@over([case for case in CVS if not case.relax])
def test_cv_curve_and_chosen_lambdas_are_glmnets(case):
    cv = cross_validate(case)

    # glmnet sums these errors over both classes.
    doubled = case.problem.family == "binomial" and case.stored["measure"] in ("mse", "mae")
    for column in ("mean", "se"):
        assert_allclose(cv.table[column] * (1 + doubled), case[column], rtol=1e-5, atol=1e-5)
    assert (cv.lambda_min, cv.lambda_1se) == (case["lambda.min"], case["lambda.1se"])


@over([case for case in CVS if case.relax])
def test_relaxed_cv_curves_and_chosen_pairs_are_glmnets(case):
    cv = cross_validate(case)

    for gamma, curve in zip(case["gamma"], case.stored["curves"], strict=True):
        ours = cv.table[cv.table["gamma"] == gamma]
        # glmnet takes 1e-5 for a gamma of 0.
        for column in ("mean", "se"):
            assert_allclose(ours[column], curve[column], rtol=1e-4 if gamma == 0 else 1e-5)
    assert (cv.lambda_min, cv.gamma_min) == (case["lambda.min"], case["gamma.min"])
    assert (cv.lambda_1se, cv.gamma_1se) == (case["lambda.1se"], case["gamma.1se"])
