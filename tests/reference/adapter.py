"""Hand an oracle's Problem to penreg, and penreg's coefficients back to the oracle."""

import numpy as np

import penreg


def family_arguments(name):
    """Return penreg's arguments for one of the oracle's family names."""
    if name in ("gaussian", "binomial", "poisson", "multinomial", "mgaussian", "cox", "gamma"):
        return {"family": name}
    if name in ("negbin", "huber"):
        return {"family": name}
    if name == "quantile":
        return {"family": penreg.Quantile(0.7)}
    if name == "tweedie_by_name":
        return {"family": "tweedie"}
    if name in ("ordinal", "finegray", "clogit"):
        return {"family": name}
    if name == "cox_breslow":
        return {"family": "cox", "ties": "breslow"}
    if name == "multinomial_grouped":
        return {"family": penreg.Multinomial(grouped=True)}
    if name == "mgaussian_standardized":
        return {"family": penreg.MultiGaussian(standardize_response=True)}

    from statsmodels.genmod import families

    objects = {
        "gaussian_object": families.Gaussian(),
        "probit": families.Binomial(families.links.Probit()),
        "negative_binomial": families.NegativeBinomial(alpha=0.5),
        "inverse_gaussian": families.InverseGaussian(families.links.Log()),
        "tweedie": families.Tweedie(var_power=1.5),
    }
    return {"family": objects[name]}


def y_of(problem):
    if problem.family == "finegray":
        return penreg.Surv(*problem.y.T, cause=1)
    is_cox = problem.family.startswith("cox")
    return penreg.Surv(*problem.y.T, strata=problem.strata) if is_cox else problem.y


def sets_of(problem):
    """Return the argument by which a problem's matched sets are given, if it has any."""
    return {"strata": problem.strata} if problem.family == "clogit" else {}


def fit_problem(problem, **options):
    """Return penreg's path for the problem."""
    for name in ("weights", "offset", "penalty_factor", "group"):
        if getattr(problem, name) is not None:
            options[name] = getattr(problem, name)
    for name in ("lower", "upper"):
        if np.isfinite(getattr(problem, name)).any():
            options[name] = getattr(problem, name)
    name, parameter = problem.penalty
    if name != "elastic net":
        kinds = {"mcp": penreg.MCP, "scad": penreg.SCAD, "sparse group": penreg.SparseGroup}
        options["penalty"] = kinds[name](parameter)
    return penreg.fit_xy(
        problem.X,
        y_of(problem),
        alpha=problem.alpha,
        intercept=problem.intercept,
        standardize=problem.standardize,
        **family_arguments(problem.family),
        **sets_of(problem),
        **options,
    )


def as_solutions(problem, coef):
    """Return the coefficients of a Path or a Model as [lambda, 1 + column, output]."""
    values = coef.to_numpy().reshape(len(coef), -1, problem.targets.shape[1])
    if not problem.has_intercept:
        values = np.concatenate([np.zeros_like(values[:1]), values])
    return values.transpose(1, 0, 2)
