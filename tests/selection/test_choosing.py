"""Every way of `at` to choose a model, against closed forms."""

from dataclasses import replace

import numpy as np
import oracle
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from problems import MAIN_FAMILIES, columns, has_many_outputs, over_families, simulated
from reference.adapter import as_solutions, fit_problem
from scipy import linalg, special

import penreg

SINGLE_OUTPUT = [name for name in MAIN_FAMILIES if not has_many_outputs(name)]


def violation(problem, model):
    return oracle.kkt_violation(problem, [model.lam], as_solutions(problem, model.coef()))[0]


def orthogonal_path(slopes, **options):
    """The lasso's solution is then `slopes`, each moved lambda towards 0."""
    X = linalg.hadamard(16)[:, 1 : 1 + len(slopes)].astype(float)
    return penreg.fit_xy(X, X @ slopes + 0.1 * linalg.hadamard(16)[:, -1], **options)


def standardized(problem):
    return (problem.X - problem.means) / problem.sds


@over_families(MAIN_FAMILIES)
@pytest.mark.parametrize("alpha", [1, 0])
def test_a_lambda_off_the_grid_is_solved_for(family, alpha):
    problem = simulated(family, alpha=alpha, weights=True, offset=True)
    path = fit_problem(problem, lambdas=[0.1, 0.05])

    for lam in (1e6, 0.17, 0.07, 1e-7, 1e-300):
        assert violation(problem, path.at(lam)) < 1.01e-4


@pytest.mark.parametrize("lambdas", [None, [2.5], [100.0], [0.0]], ids=str)
def test_n_features_ends_where_the_next_feature_enters(lambdas):
    path = orthogonal_path([4, -3, 2, 1], lambdas=lambdas)

    for size, lam in enumerate([4, 3, 2, 1, 0]):
        model = path.at(n_features=size)
        assert model.selected == [f"x{j}" for j in range(size)]
        assert model.lam == pytest.approx(lam, rel=2e-4)
    assert path.at(df=2).lam == path.at(n_features=2).lam
    with pytest.raises(penreg.PenregError, match="largest on this path has 4"):
        path.at(n_features=5)


def test_n_features_names_the_sizes_around_a_tie():
    with pytest.raises(penreg.PenregError, match="nearest sizes are 1 and 3"):
        orthogonal_path([4, 2, -2, 1]).at(n_features=2)


@over_families([*MAIN_FAMILIES, "multinomial_grouped"])
@pytest.mark.parametrize("p", [8, 200])
def test_n_features_for_every_family(family, p):
    problem = simulated(family, 50, p, alpha=0.8)
    path = fit_problem(problem, n_lambdas=4, lambda_min_ratio=0.3, tol=1e-8)
    model = path.at(n_features=6)

    assert len(model.selected) == model.n_features == 6
    assert violation(problem, model) < 2e-8
    assert path.at(model.lam * 0.999).n_features != 6


@pytest.mark.parametrize("p", [8, 60, 300])
@pytest.mark.parametrize("alpha", [0, 0.4])
@over_families(["gaussian", "binomial"])
def test_df_is_the_trace_of_the_hat_matrix(family, alpha, p):
    problem = simulated(family, 50, p, alpha=alpha, weights=True)
    path = fit_problem(problem, n_lambdas=5, lambda_min_ratio=0.01, lambda_scale="mean", tol=1e-9)

    for model in (path.at(path.lambdas[2]), path.at(df=4.5)):
        coef = model.coef().to_numpy()
        Z = np.column_stack([np.ones(50), standardized(problem)])[:, coef != 0]
        chance = special.expit(coef[0] + problem.X @ coef[1:])
        hessian = (
            Z.T * problem.shares * (1 if family == "gaussian" else chance * (1 - chance))
        ) @ Z
        ridge = np.diag(model.lam * (1 - alpha) * (np.arange(len(hessian)) > 0))
        assert model.df == pytest.approx(np.trace(np.linalg.solve(hessian + ridge, hessian)) - 1)
    assert model.df == pytest.approx(4.5, abs=0.5 if alpha else 1e-6)
    assert path.table["df"][2] == pytest.approx(path.at(path.lambdas[2]).df)


@over_families(MAIN_FAMILIES)
def test_ridge_reaches_any_df_up_to_the_unpenalized_fit(family):
    path = fit_problem(simulated(family, alpha=0), n_lambdas=5)
    most = {"multinomial": 12, "mgaussian": 18}.get(family, 6)

    for df in (0.01, 3, most):
        assert path.at(df=df).df == pytest.approx(df, abs=1e-3)
    with pytest.raises(penreg.PenregError, match=f"largest has {most}"):
        path.at(df=most + 1)


def test_fraction_on_orthogonal_columns():
    path = orthogonal_path([4, -3, 2, 1])

    assert [path.at(fraction=s).lam for s in (0, 0.1, 0.6, 1)] == pytest.approx([4, 3, 1, 0])


@over_families(MAIN_FAMILIES)
@pytest.mark.parametrize("alpha", [1, 0])
def test_fraction_is_the_share_of_the_unpenalized_norm(family, alpha):
    path = fit_problem(simulated(family, X=columns(120, 6) * np.arange(1, 7), alpha=alpha))
    models = path.at(fraction=0.4), path.at(0)

    part, whole = (model.coef(standardized=True)[-6:].abs().to_numpy().sum() for model in models)
    assert part / whole == pytest.approx(0.4)


def test_gaussian_criteria_are_their_textbook_formulas():
    problem = simulated("gaussian", p=20)
    path = fit_problem(problem, n_lambdas=20)
    rss = ((path.predict(problem.X).to_numpy().T - problem.y) ** 2).sum(axis=1)
    noise, k = sm.OLS(problem.y, sm.add_constant(problem.X)).fit().scale, path.table["nonzero"] + 1

    expected = {
        "aic": rss / noise + 2 * k,
        "aicc": rss / noise + 2 * k + 2 * k * (k + 1) / (120 - k - 1),
        "bic": rss / noise + np.log(120) * k,
        "ebic": rss / noise + np.log(120) * k + np.log(20) * (k - 1),
        "gcv": rss / 120 / (1 - k / 120) ** 2,
    }
    for name, values in expected.items():
        assert_allclose(path.criteria()[name], values)
        assert path.at(criterion=name).lam == path.lambdas[values.argmin()]


@over_families(["binomial", "poisson"])
def test_aic_differs_from_the_null_models_as_in_statsmodels(family):
    problem = simulated(family)
    theirs = getattr(sm.families, family.capitalize())()
    null, full = (
        sm.GLM(problem.y, sm.add_constant(problem.X)[:, :k], theirs).fit() for k in (1, 7)
    )

    aic = fit_problem(problem, lambdas=[100, 0]).criteria("aic")["aic"]
    assert aic[1] - aic[0] == pytest.approx(full.aic - null.aic)


@over_families(["gaussian", "binomial", "poisson", "cox", "mgaussian", "multinomial"])
def test_ebic_finds_the_few_true_features_among_more_columns_than_rows(family):
    path = fit_problem(
        simulated(family, X=columns(400, 450, 0)), n_lambdas=15, lambda_min_ratio=0.15
    )
    selected = path.at(criterion="ebic").selected

    assert "x0" in selected and len(selected) <= 6


@over_families(MAIN_FAMILIES)
def test_gamma_blends_with_the_unpenalized_fit_on_the_selected_columns(family):
    problem = simulated(family, p=12, weights=True, offset=True)
    path = fit_problem(problem, tol=1e-9)
    model = path.at(n_features=3)
    only = replace(problem, X=problem.X[:, [int(name[1:]) for name in model.selected]])
    refit = fit_problem(only, lambdas=[0]).predict(only.X, 0, type="link", offset=problem.offset)

    how = {"type": "link", "offset": problem.offset}
    blend = path.predict(problem.X, model.lam, gamma=0.3, **how)
    assert_allclose(blend, 0.3 * model.predict(problem.X, **how) + 0.7 * refit, atol=1e-6)
    assert path.at(1e6, gamma=0).n_features == 0


@over_families(MAIN_FAMILIES)
def test_max_features_cuts_the_path_before_the_first_larger_model(family):
    problem = simulated(family, 50, 100)
    capped = fit_problem(problem, max_features=7, tol=1e-8)
    longer = fit_problem(problem, max_features=15, tol=1e-8).table["nonzero"]

    assert len(capped.lambdas) == (longer > 7).argmax()
    assert capped.cv(3).at("min").n_features <= 7


def test_adaptive_lasso_shrinks_each_slope_by_lambda_over_its_relative_size():
    slopes = np.array([4, -3, 2, 1.0])

    coef = orthogonal_path(slopes, adaptive=True, lambdas=[0.5]).coef(0.5)[1:]
    assert_allclose(coef, np.sign(slopes) * np.maximum(abs(slopes) - 0.5 * 4 / abs(slopes), 0))


@over_families(SINGLE_OUTPUT)
def test_groups_make_the_coding_of_a_factor_and_a_curve_irrelevant(family):
    problem = simulated(family)
    data = pd.DataFrame(problem.X[:, 1:4], columns=list("abc"))
    data["g"] = np.array(list("uvwx"))[np.digitize(problem.X[:, 0], [-0.7, 0, 0.7])]
    data[["y", "status"]] = problem.y if family == "cox" else np.column_stack([problem.y] * 2)
    left = "Surv(y, status)" if family == "cox" else "y"
    options = {"family": family, "group": True, "n_lambdas": 6, "tol": 1e-9}

    first = penreg.fit(f"{left} ~ g + poly(a, 3) + b + c", data, **options)
    for right, contrasts in [
        ("C(g, Treatment('w')) + bs(a, df=3) + b + c", "treatment"),
        ("c + g + b + poly(a, 3, raw=True)", "onehot"),
    ]:
        other = penreg.fit(f"{left} ~ {right}", data, contrasts=contrasts, **options)
        links = [path.predict(data, type="link") for path in (first, other)]
        assert_allclose(links[0] - links[0].mean(), links[1] - links[1].mean(), atol=1e-6)
    assert first.at(0).selected == ["g", "poly(a, 3)", "b", "c"]
    assert first.at(0).n_features == 4 and first.at(0).df == pytest.approx(8, abs=1e-3)


def test_excluded_columns_count_for_neither_fraction_nor_criteria():
    problem = simulated("gaussian", 30, 200, penalty_factor=np.r_[np.ones(5), np.full(195, np.inf)])
    alone = replace(problem, X=problem.X[:, :5], penalty_factor=None)
    paths = [fit_problem(one, lambdas=[1, 0.1, 0.01], tol=1e-9) for one in (problem, alone)]

    assert_allclose(*(path.criteria() for path in paths))
    assert_allclose(*(path.at(fraction=0.5).lam for path in paths))


def test_a_criterion_that_prefers_to_fit_the_noise_says_so():
    path = fit_problem(simulated("cox", X=columns(60, 500, 0)))

    with pytest.warns(penreg.PenregWarning, match="fits the noise"):
        path.at(criterion="aic")
