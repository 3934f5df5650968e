"""Inference beside fixed effects and a random intercept."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import penreg


def panel(n_units=20, n_years=25, seed=0):
    rng = np.random.default_rng(seed)
    unit, year = np.divmod(np.arange(n_units * n_years), n_years)
    effects = rng.normal(size=n_units)[unit] / 2
    data = pd.DataFrame(rng.normal(size=(len(unit), 2)) + effects[:, None], columns=["a", "b"])
    eta = data["a"] / 2 + effects
    return data.assign(
        unit=unit,
        year=year,
        size=rng.normal(size=n_units)[unit],
        y=eta + rng.normal(size=len(unit)),
        count=rng.poisson(np.exp(eta)),
        case=1 * (eta + rng.logistic(size=len(unit)) > 0),
        time=rng.exponential(np.exp(-eta)),
        status=1,
    )


@pytest.mark.parametrize(
    ("response", "family", "factors"),
    [
        ("y", "gaussian", ["unit", "year"]),
        ("count", "poisson", ["unit", "year"]),
        ("Surv(time, status)", "cox", ["unit"]),
    ],
)
def test_fixed_effects_give_the_table_of_their_dummies_without_them(response, family, factors):
    data = panel()
    formula = f"{response} ~ a + b | {' + '.join(factors)}"
    frame = penreg.fit(formula, data, family=family).inference(cov="model").to_frame()
    dummies = "a + b" + "".join(f" + C({name})" for name in factors)
    if family == "cox":
        expected = smf.phreg(f"time ~ {dummies}", data).fit()
    else:
        kind = getattr(sm.families, family.capitalize())()
        expected = smf.glm(f"{response} ~ {dummies}", data, family=kind).fit(tol=1e-12)

    assert frame.index.tolist() == ["a", "b"]
    assert_allclose(frame["estimate"], expected.params[-2:], atol=1e-6)
    assert_allclose(frame["se"], expected.bse[-2:], rtol=1e-5)


def test_clustered_errors_beside_fixed_effects_are_near_the_jackknifes():
    data = panel(n_years=6)
    path = penreg.fit("y ~ a + b + size + cluster(unit) | unit + year", data)
    result = path.inference(cov="robust")
    fits = [
        smf.ols("y ~ a + b + C(unit) + C(year)", data[data["unit"] != k]).fit().params[["a", "b"]]
        for k in range(-1, 20)
    ]
    jackknife = np.linalg.norm(np.array(fits[1:]) - fits[0].to_numpy(), axis=0)

    assert_allclose(result.to_frame()["se"][:2], jackknife, rtol=0.04)
    assert "'size': absorbed" in " ".join(result.notes)


def test_the_bias_of_logistic_fixed_effects_is_corrected():
    data = panel(400, 10)
    fixed = penreg.fit("case ~ a + b | unit", data, family="binomial", lambdas=[0.0])
    conditional = penreg.fit("case ~ a + b + strata(unit)", data, family="binomial", lambdas=[0.0])
    row = fixed.inference().to_frame().loc["a"]

    assert fixed.coef(0)["a"] - conditional.coef(0)["a"] > row["se"]
    assert abs(row["estimate"] - conditional.coef(0)["a"]) < 0.1 * row["se"]


def test_a_random_intercept_gives_the_mixed_models_table_with_clustered_errors():
    data = panel().sample(300, random_state=0)
    path = penreg.fit("y ~ a + size + (1 | unit)", data)
    mixed = smf.mixedlm("y ~ a + size", data, groups="unit").fit(method="powell", ftol=1e-12)
    design = mixed.model.exog
    shared = mixed.cov_re.to_numpy().item() * (data["unit"].values[:, None] == data["unit"].values)
    whitening = np.linalg.inv(np.linalg.cholesky(shared + mixed.scale * np.eye(300)))
    design, y = whitening @ design, whitening @ data["y"]
    changes = [
        sm.OLS(y[data["unit"] != k], design[data["unit"] != k]).fit().params - mixed.fe_params
        for k in range(20)
    ]
    model = path.inference(cov="model").to_frame()
    robust = path.inference(cov="robust").to_frame()

    assert_allclose(model["estimate"], mixed.fe_params, atol=1e-4)
    assert_allclose(model["se"], np.sqrt(np.linalg.inv(design.T @ design).diagonal()), rtol=1e-3)
    assert_allclose(robust["se"], np.linalg.norm(changes, axis=0), rtol=1e-3)


@pytest.mark.parametrize(
    ("formula", "family", "groups", "message"),
    [
        ("case ~ a | unit", "binomial", None, r"4 rows for each level.*strata\(g\)"),
        ("Surv(time, status) ~ a | unit", "cox", None, "20 events for each level"),
        ("case ~ a + (1 | unit)", "binomial", None, "only for family='gaussian'"),
        ("y ~ a + (1 | unit) + (1 | year)", "gaussian", None, "for one factor"),
        ("y ~ a + (1 | unit)", "gaussian", "year", "part the rows of a level of 'unit'"),
    ],
)
def test_levels_that_would_spoil_the_intervals_are_refused(formula, family, groups, message):
    with pytest.raises(penreg.PenregError, match=message):
        penreg.fit(formula, panel(40, 3), family=family, n_lambdas=1).inference(groups=groups)


@pytest.mark.parametrize("family", ["gamma", "tweedie"])
def test_errors_of_amounts_match_their_spread_with_two_rows_a_level(family):
    rng, tables = np.random.default_rng(0), []
    for _ in range(15):
        data = pd.DataFrame(rng.normal(size=(800, 10))).add_prefix("x")
        data["pair"] = np.arange(800) // 2
        data["y"] = rng.gamma(0.5, np.exp(rng.normal(size=400))[data["pair"]])
        tables.append(penreg.fit("y ~ . | pair", data, family=family).inference().to_frame())
    table = pd.concat(tables)
    assert table["se"].mean() == pytest.approx(table["estimate"].std(), rel=0.15)


def test_rows_of_negative_curvature_count_against_the_information_within_levels():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=400), "g": np.arange(400) // 20})
    data["y"] = rng.wald(np.exp(0.3 * data["x"]), 1)
    family = sm.families.InverseGaussian(sm.families.links.Log())
    fitted = smf.glm("y ~ x + C(g)", data, family=family).fit(tol=1e-12)
    hessian = fitted.model.hessian(fitted.params, scale=fitted.scale, observed=True)
    table = penreg.fit("y ~ x | g", data, family=family).inference(cov="model").to_frame()
    assert table.loc["x", "se"] == pytest.approx(np.linalg.inv(-hessian)[-1, -1] ** 0.5, rel=1e-4)
