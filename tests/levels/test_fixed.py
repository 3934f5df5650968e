"""Fixed effects against unpenalized dummies, in penreg and in statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from level_cases import SLOPES, panel, with_dummies

import penreg
from penreg import PenregError

CLOGLOG = sm.families.Binomial(sm.families.links.CLogLog())
RESPONSES = [
    ("y", "gaussian"),
    ("count", "poisson"),
    ("event", "binomial"),
    ("event", CLOGLOG),
    ("cost", "gamma"),
    ("Surv(time, status)", "cox"),
]


@pytest.mark.parametrize(("response", "family"), RESPONSES)
@pytest.mark.parametrize(("lam", "alpha"), [(0.0, 1.0), (0.03, 1.0), (0.05, 0.5)])
def test_fixed_effects_equal_unpenalized_dummies(response, family, lam, alpha):
    data = panel()
    formula = f"{response} ~ a + b + c + offset(o)"
    options = {"family": family, "alpha": alpha, "weights": "w", "tol": 1e-8}
    model = penreg.fit(f"{formula} | person + year", data, lambdas=[lam], **options).at(lam)
    expected = with_dummies(formula, data, ["person", "year"], lam, **options)

    np.testing.assert_allclose(model.coef()[SLOPES], expected.coef()[SLOPES], atol=1e-6)
    assert set(model.coef().index) <= {"Intercept", *SLOPES}
    np.testing.assert_allclose(model.predict(data), expected.predict(data), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "options", [{"penalty": "mcp"}, {"standardize": False}, {"lower": 0}, {"alpha": 0}]
)
def test_penalties_and_options_act_as_beside_dummies(options):
    data = panel()
    model = penreg.fit("y ~ a + b + c | person", data, tol=1e-9, **options).at(0.1)
    if "lower" in options:
        options = {"lower": dict.fromkeys(SLOPES, 0)}
    expected = with_dummies("y ~ a + b + c", data, ["person"], 0.1, tol=1e-9, **options)
    np.testing.assert_allclose(model.coef()[SLOPES], expected.coef()[SLOPES], atol=1e-6)


def test_three_factors_of_which_one_is_nested_match_least_squares():
    data = panel().assign(team=lambda d: d.person // 5)
    path = penreg.fit("y ~ a + b + c | team + year + person", data, lambdas=[0])
    expected = smf.ols("y ~ a + b + c + C(person) + C(year)", data).fit()

    np.testing.assert_allclose(path.predict(data, 0), expected.fittedvalues, atol=1e-9)
    used = expected.df_model + 1
    criteria = path.criteria("aic", "gcv").iloc[0]
    assert criteria["df"] == 3
    assert criteria["aic"] == pytest.approx(expected.df_resid + 2 * used)
    assert criteria["gcv"] == pytest.approx(expected.ssr * len(data) / expected.df_resid**2)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_wide_path_is_optimal_in_the_columns_and_in_every_level(family):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(120, 300))
    person = np.arange(120) % 12
    y = rng.poisson(np.exp(1 + 0.5 * X[:, 0] + person / 12))
    data = pd.DataFrame(X).add_prefix("x").assign(person=person, y=y)
    path = penreg.fit("y ~ . | person", data, family=family, n_lambdas=15, lambda_min_ratio=0.1)

    residuals = y[:, None] - path.predict(data).to_numpy()
    scores = ((X - X.mean(axis=0)) / X.std(axis=0)).T @ residuals / 120 / path.lambdas
    slopes = path.coef().to_numpy()[1:]
    assert np.abs(scores).max() <= 1 + 2e-4
    np.testing.assert_allclose(scores[slopes != 0], np.sign(slopes[slopes != 0]), atol=2e-4)
    by_level = pd.DataFrame(residuals).groupby(person).sum() / 120 / path.lambdas
    np.testing.assert_allclose(by_level, 0, atol=1e-4)


def test_a_sparse_design_with_groups_matches_least_squares_and_selects_terms():
    data = panel(n=4000).assign(job=np.arange(4000) * 7 % 300)
    path = penreg.fit("y ~ a + C(job) | person", data, group=True, n_lambdas=5)
    dummies = pd.get_dummies(data[["a", "job", "person"]], columns=["job", "person"], dtype=float)
    expected = dummies @ np.linalg.lstsq(dummies, data.y, rcond=1e-10)[0]
    assert path._posed.matrix.is_sparse
    np.testing.assert_allclose(path.predict(data, 0), expected, atol=1e-7)
    assert path.at(0.1).selected == ["a"]


def test_a_column_that_is_a_sum_of_fixed_effects_gets_0_and_is_named():
    data = panel().assign(age=lambda d: d.year - 1950 - d.person * 0.7)
    model = penreg.fit("y ~ a + age | person + year", data).at(0)
    assert model.coef()["age"] == 0
    assert "age (absorbed by fixed effects)" in str(model.summary())
    with pytest.raises(PenregError, match="No predictor varies beyond .* fixed effects"):
        penreg.fit("y ~ age | person + year", data)


@pytest.mark.parametrize(
    ("response", "family", "oracle"),
    [("event", "binomial", smf.logit), ("count", "poisson", smf.poisson)],
)
def test_levels_that_predict_perfectly_leave_the_fit_and_are_counted(response, family, oracle):
    data = panel()
    is_perfect = data.person < 2
    data.loc[is_perfect, response] = 0
    model = penreg.fit(f"{response} ~ a + b | person", data, family=family).at(0)
    expected = oracle(f"{response} ~ a + b + C(person)", data[~is_perfect]).fit(disp=0)

    np.testing.assert_allclose(model.coef()[["a", "b"]], expected.params[["a", "b"]], rtol=1e-6)
    assert model.predict(data)[is_perfect].max() < 1e-12
    assert f"2 levels of person, with {is_perfect.sum()} rows" in str(model.summary())


def test_a_level_can_become_perfect_once_another_factor_has_taken_its_other_rows():
    data = panel()
    data.loc[data.year == 2000, "event"] = 1
    data.loc[(data.person == 3) & (data.year > 2000), "event"] = 0
    model = penreg.fit("event ~ a | person + year", data, family="binomial").at(0)
    settled = data[(data.year == 2000) | (data.person == 3)]
    np.testing.assert_allclose(model.predict(settled), settled.event, atol=1e-12)
    assert "and 1 level of year" in str(model.summary())


def test_rows_that_only_two_factors_together_predict_perfectly_leave_the_fit():
    data = panel()
    # Two groups of people have their own years, but for rows of the first that all count 0.
    is_link = data.index.isin(data.index[data.person < 10][:6])
    data["year"] += 10 * ((data.person >= 10) | is_link)
    data.loc[is_link, "count"] = 0
    model = penreg.fit("count ~ a + b | person + year", data, family="poisson").at(0)
    expected = penreg.fit("count ~ a + b | person + year", data[~is_link], family="poisson").at(0)

    np.testing.assert_allclose(model.predict(data[~is_link]), expected.predict(data[~is_link]))
    assert model.predict(data[is_link]).max() < 1e-12
    assert "some combinations of levels, with 6 rows" in str(model.summary())


def test_a_column_that_others_and_the_levels_determine_is_left_out_at_lambda_0():
    data = panel().assign(rest=lambda d: 10 * d.person - d.a)
    model = penreg.fit("count ~ a + rest + b | person", data, family="poisson").at(0)
    expected = penreg.fit("count ~ a + b | person", data, family="poisson").at(0)
    np.testing.assert_allclose(model.coef().drop("rest"), expected.coef(), rtol=1e-6)
    assert "'rest', which other columns and the fixed effects" in str(model.summary())


@pytest.mark.parametrize(
    ("left", "family"),
    [
        ("y", "huber"),
        ("y", "quantile"),
        ("I(round(3 * cost))", "negbin"),
        ("I(cost * event)", "tweedie"),
        ("I(pmin(count, 3))", "ordinal"),
        ("Surv(time, I(status * (1 + event)), cause=2)", "cox"),
    ],
)
def test_every_other_family_equals_its_dummies_and_takes_random_intercepts(left, family):
    data = panel(people=12)
    formula = f"{left} ~ a + b + c"
    options = {"family": family, "lambdas": [0.01], "tol": 1e-8}
    path = penreg.fit(f"{formula} | person", data, **options)
    expected = with_dummies(formula, data, ["person"], 0.01, family=family, tol=1e-8)
    np.testing.assert_allclose(path.coef(0.01)[SLOPES], expected.coef()[SLOPES], atol=1e-5)
    links = path.predict(data, 0.01, type="link") - expected.predict(data, type="link")
    assert np.ptp(links) < 1e-4

    cv = penreg.fit(f"{formula} + (1 | person)", data, family=family, lambdas=[0.01]).cv(3)
    plain = penreg.fit(formula, data, family=family, lambdas=[0.01]).cv(3)
    assert 0.03 < cv.variances["person"] < 1
    assert cv.table["mean"][0] < plain.table["mean"][0]


def test_poisson_margins_are_exact_where_levels_differ_by_many_powers_of_ten():
    data = panel()
    data["trade"] = data.cost * 10.0 ** (data.person / 3 + data.year - 2000)
    path = penreg.fit("trade ~ a + b + c | person + year", data, family="poisson", n_lambdas=10)
    for lam in (path.lambdas[3], 0):
        totals = data.assign(fit=path.predict(data, lam)).groupby("person").sum()
        np.testing.assert_allclose(totals.fit, totals.trade, rtol=1e-5)
    np.testing.assert_allclose(path.coef().iloc[:, 3], path.coef(path.lambdas[3]))


def test_a_cox_level_without_events_has_no_risk():
    data = panel()
    data.loc[data.person == 0, "status"] = 0
    model = penreg.fit("Surv(time, status) ~ a + b | person", data).at(0)
    expected = penreg.fit("Surv(time, status) ~ a + b + C(person)", data[data.person > 0]).at(0)
    np.testing.assert_allclose(model.coef(), expected.coef()[["a", "b"]], rtol=1e-6)
    assert "1 level of person" in str(model.summary())
    assert (
        (model.predict(data[data.person == 0], type="survival", times=[1]) > 1 - 1e-9).all().all()
    )


def test_a_cox_level_whose_one_row_fails_first_does_not_bear_on_the_coefficients():
    data = panel()
    first = data.time.nsmallest(2).index
    data.loc[first, "person"] = [100, 101]
    data.loc[first, "status"] = 1
    formula = "Surv(time, status) ~ a + b | person"
    expected = penreg.fit(formula, data.drop(index=first), lambdas=[0]).coef(0)
    np.testing.assert_allclose(penreg.fit(formula, data, lambdas=[0]).coef(0), expected, rtol=1e-5)


def test_separation_within_levels_is_refused_at_lambda_0():
    data = panel().assign(event=lambda d: (d.a > d.groupby("person").a.transform("median")) * 1)
    with pytest.raises(PenregError, match="separation"):
        penreg.fit("event ~ a + b | person", data, family="binomial", lambdas=[0])


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_column_without_events_is_refused_beside_nearly_collinear_ones(family):
    n = 200_000
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=n), "g": rng.integers(20, size=n)})
    data["year"] = rng.integers(2019, 2024, n)
    data["rare"] = 1 * (data.index < 15)
    odds = np.exp(-2 + 0.3 * data["x"] + 0.05 * (data["year"] - 2021) ** 2)
    data["y"] = (rng.random(n) < odds / (1 + odds)) * (1 - data["rare"])

    with pytest.raises(PenregError, match="separation"):
        penreg.fit("y ~ x + rare + year + I(year^2) | g", data, family=family, lambdas=[0])


def test_a_new_level_raises_or_gets_the_average_effect():
    data = panel()
    model = penreg.fit("y ~ a | person + year", data, weights="w").at(0.01)
    new = data.head(2).assign(person=[999, 1])
    with pytest.raises(PenregError, match="'person' has the level '999'.*\n.*unseen='average'"):
        model.predict(new)

    as_everyone = model.predict(data.assign(a=new.a[0], year=new.year[0]))
    average = np.average(as_everyone, weights=data.w)
    assert model.predict(new, unseen="average")[0] == pytest.approx(average)
    assert model.predict(new, unseen="nan").isna().tolist() == [True, False]


def test_effects_without_columns_are_the_means_of_the_levels():
    data = panel()
    model = penreg.fit("y ~ 1 | person", data).at(0)
    means = data.groupby("person").y.mean()
    assert model.coef()["Intercept"] == pytest.approx(data.y.mean())
    np.testing.assert_allclose(model.level_effects("person"), means - data.y.mean())


def test_criteria_count_no_level_that_the_strata_determine():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.normal(size=600), "ward": rng.integers(12, size=600)})
    data = data.assign(site=data["ward"] // 3, time=rng.exponential(np.exp(-data["a"])), status=1)
    path = penreg.fit("Surv(time, status) ~ a + strata(site) | ward", data, lambdas=[0.0])
    criteria = path.criteria("aic", "bic").iloc[0]
    # One slope, and two contrasts among the three wards of each of four sites.
    assert criteria["bic"] - criteria["aic"] == pytest.approx((np.log(600) - 2) * (1 + 4 * 2))


@pytest.mark.parametrize("seed", [2, 3, 4])
def test_levels_that_separate_together_leave_each_factor_s_average_at_0(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"a": rng.normal(size=6000)})
    data = data.assign(g=rng.integers(1500, size=6000), h=rng.integers(750, size=6000))
    effects = rng.normal(size=1500)[data["g"]] + rng.normal(size=750)[data["h"]]
    data["k"] = rng.poisson(np.exp(0.5 * data["a"] + 0.4 * effects))

    model = penreg.fit("k ~ a | g + h", data, family="poisson", lambdas=[0.01]).at(0.01)

    assert "combinations of levels" in " ".join(str(model.summary()).split())
    for name in "gh":
        assert abs(model.level_effects(name).median()) < 0.15
