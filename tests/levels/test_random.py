"""Random intercepts against statsmodels' MixedLM, closed forms and their own equations."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from level_cases import SLOPES, panel

import penreg
from penreg.solver.levels.objective import LevelObjective
from penreg.solver.levels.system import LevelSystem


def test_at_lambda_0_a_gaussian_fit_is_that_of_mixedlm():
    data = panel()
    model = penreg.fit("y ~ a + b + c + (1 | person)", data).at(0)
    expected = smf.mixedlm("y ~ a + b + c", data, groups="person").fit(gtol=1e-10)

    np.testing.assert_allclose(model.coef(), expected.fe_params, rtol=1e-5)
    variances = [expected.cov_re.iloc[0, 0], expected.scale]
    np.testing.assert_allclose(model.variances[["person", "Residual"]], variances, rtol=1e-5)
    np.testing.assert_allclose(model.predict(data), expected.fittedvalues, atol=1e-5)
    assert f"person (25 levels, variance {variances[0]:.4g})" in str(model.summary())


def _restricted_deviance(data, fixed, factors, variances):
    """Return -2 times the restricted log-likelihood, from the covariance of all rows."""
    covariance = np.diag(variances["Residual"] / data.w)
    for name in factors:
        covariance += variances[name] * np.equal.outer(*[data[name].to_numpy()] * 2)
    inverse = np.linalg.inv(covariance)
    information = fixed.T @ inverse @ fixed
    residuals = data.y - fixed @ np.linalg.solve(information, fixed.T @ inverse @ data.y)
    logs = np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(information)[1]
    return logs + residuals @ inverse @ residuals


@pytest.mark.parametrize(
    ("terms", "random"),
    [
        ("a + (1 | person) + (1 | year)", ["person", "year"]),
        ("a + (1 | person) | year", ["person"]),
        ("a + (1 | year) | person", ["year"]),
        ("0 + a + (1 | person)", ["person"]),
    ],
)
def test_variances_maximize_the_restricted_likelihood(terms, random):
    data = panel(n=200, people=15).assign(y=lambda d: d.y + 0.4 * (d.year % 2))
    variances = penreg.fit(f"y ~ {terms}", data, weights="w").at(0).variances
    fixed = data[["a"]].to_numpy()
    if not terms.endswith(")"):
        fixed = np.hstack([fixed, pd.get_dummies(data[terms.split()[-1]], dtype=float)])
    elif not terms.startswith("0"):
        fixed = np.hstack([fixed, np.ones((200, 1))])

    best = _restricted_deviance(data, fixed, random, variances)
    for name in variances.index:
        for factor in (0.999, 1.001):
            moved = variances * np.where(variances.index == name, factor, 1)
            assert _restricted_deviance(data, fixed, random, moved) > best


def test_a_level_keeps_the_share_of_its_mean_residual_that_its_size_implies():
    data = panel(people=80)
    model = penreg.fit("y ~ a + b + c + (1 | person)", data).at(0.05)
    between, within = model.variances
    residuals = data.y - model.predict(data.assign(person=-1))
    by_level = residuals.groupby(data.person).agg(["mean", "size"])
    kept = between / (between + within / by_level["size"])
    np.testing.assert_allclose(model.level_effects("person"), kept * by_level["mean"], atol=1e-9)


@pytest.mark.parametrize("unseen", ["raise", "average", "nan"])
def test_a_new_level_gets_0(unseen):
    data = panel()
    model = penreg.fit("count ~ a + (1 | person)", data, family="poisson").at(0.01)
    new = pd.DataFrame({"a": [1.0, 1.0], "person": ["new", None]})
    links = model.predict(new, type="link", unseen=unseen)
    np.testing.assert_allclose(links, [model.coef().sum(), np.nan])


def test_levels_that_differ_less_than_by_chance_have_variance_0():
    data = panel().assign(y=lambda d: d.y - d.groupby("year").y.transform("mean"))
    model = penreg.fit("y ~ c + (1 | year)", data).at(0)
    assert model.variances["year"] == 0
    np.testing.assert_allclose(model.coef(), smf.ols("y ~ c", data).fit().params, atol=1e-6)


@pytest.mark.parametrize(("response", "family"), [("count", "poisson"), ("event", "binomial")])
def test_other_families_solve_the_penalized_equations_and_schalls(response, family):
    data = panel()
    formula = f"{response} ~ a + b + c + (1 | person) + offset(o)"
    path = penreg.fit(formula, data, family=family, tol=1e-8)
    variance = path.at(0).variances["person"]
    Z = pd.get_dummies(data.person, dtype=float).to_numpy()
    for lam in (0.05, 0):
        effects = path.at(lam).level_effects("person").to_numpy()
        means = path.predict(data, lam).to_numpy()
        np.testing.assert_allclose(Z.T @ (data[response] - means), effects / variance, atol=1e-6)

    columns = np.hstack([Z, data[SLOPES], np.ones((len(data), 1))])
    weights = means if family == "poisson" else means * (1 - means)
    system = columns.T * weights @ columns + np.diag([1 / variance] * 25 + [0] * 4)
    df = 25 - np.linalg.inv(system).diagonal()[:25].sum() / variance
    assert variance == pytest.approx(effects @ effects / df, rel=2e-3)


@pytest.mark.parametrize(("response", "family"), [("cost", "gamma"), ("Surv(time, status)", "cox")])
def test_the_variance_is_recovered_on_a_log_scale(response, family):
    data = panel(n=4000, people=200)
    formula = f"{response} ~ a + b + (1 | person) + offset(o) | year"
    model = penreg.fit(formula, data, family=family, lambdas=[0]).at(0)
    assert model.variances["person"] == pytest.approx(0.25, abs=0.05)


def test_on_wide_data_the_variances_are_near_those_of_the_true_columns():
    rng = np.random.default_rng(0)
    person = np.arange(240) % 40
    X = rng.normal(size=(240, 600))
    X[:, 0] = rng.normal(size=40)[person]
    y = X[:, :4] @ [2, 1, -1, 1] + rng.normal(size=40)[person] + rng.normal(size=240)
    data = pd.DataFrame(X).add_prefix("x").assign(person=person, y=y)
    found = penreg.fit("y ~ . + (1 | person)", data, lambdas=[0.2]).at(0.2).variances
    expected = penreg.fit("y ~ x0 + x1 + x2 + x3 + (1 | person)", data).at(0).variances
    np.testing.assert_allclose(found, expected, rtol=0.15)


@pytest.mark.parametrize(("family", "dispersion"), [("tweedie", 40), ("gamma", 5)])
def test_skewed_amounts_in_small_levels_do_not_pass_for_their_intercepts(family, dispersion):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=5000), "g": rng.integers(1500, size=5000)})
    means = np.exp(data["x"] / 2)
    amounts = {
        "tweedie": rng.gamma(rng.poisson(means**0.5 / 20), 20 * means**0.5),
        "gamma": rng.gamma(1 / 5, 5 * means),
    }
    model = penreg.fit("y ~ x + (1 | g)", data.assign(y=amounts[family]), family=family).at(0)
    assert model.variances["g"] < 0.5
    assert model.variances["Residual"] == pytest.approx(dispersion, rel=0.2)


@pytest.mark.parametrize(("response", "family"), [("event", "binomial"), ("count", "poisson")])
def test_whole_weights_count_rows_and_the_scale_of_others_does_not_matter(response, family):
    def variance(data, weights):
        path = penreg.fit(f"{response} ~ a + (1 | person)", data, family=family, weights=weights)
        return path.at(0).variances["person"]

    data = panel()
    repeated = data.loc[data.index.repeat(data["w"])]
    assert variance(data, "w") == pytest.approx(variance(repeated, None), rel=0.01)
    sampling = np.random.default_rng(0).uniform(0.5, 2, len(data))
    assert variance(data, 1000 * sampling) == pytest.approx(variance(data, sampling), rel=1e-4)


def test_nearly_normal_amounts_in_small_crossed_levels_get_the_variances_of_their_logs():
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.integers(150, size=(400, 2)), columns=["g", "h"])
    effects = rng.normal(size=(2, 150))
    data["y"] = np.exp(effects[0, data["g"]] + effects[1, data["h"]]) * rng.gamma(50, 1 / 50, 400)
    data["x"] = rng.normal(size=400)
    gamma = penreg.fit("y ~ x + (1 | g) + (1 | h)", data, family="gamma").at(0).variances
    logs = penreg.fit("log(y) ~ x + (1 | g) + (1 | h)", data).at(0).variances
    np.testing.assert_allclose(gamma, logs, rtol=0.15)


def claims(seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=3000), "g": rng.integers(100, size=3000)})
    data["years"] = rng.uniform(0.02, 0.2, 3000)
    data["count"] = rng.poisson(data["years"] * np.exp(1 + rng.normal(size=100)[data["g"]] / 2))
    return data.assign(rate=data["count"] / data["years"], amount=rng.gamma(data["count"], 1000))


def test_a_rate_with_short_exposures_has_the_variance_of_its_counts():
    counts = penreg.fit("count ~ x + offset(log(years)) + (1 | g)", claims(), family="poisson")
    rates = penreg.fit("rate ~ x + (1 | g)", claims(), family="poisson", weights="years")
    assert rates.at(0).variances["g"] == pytest.approx(counts.at(0).variances["g"], rel=0.01)


def test_overdispersion_does_not_pass_for_the_variance_of_poisson_intercepts():
    formula = "I(amount / {}) ~ x + offset(log(years)) + (1 | g)"
    paths = [penreg.fit(formula.format(unit), claims(), family="poisson") for unit in (1, 100)]
    variances = [path.at(0).variances["g"] for path in paths]
    assert variances[0] == pytest.approx(variances[1], rel=0.02)
    assert variances[0] == pytest.approx(0.25, abs=0.15)


@pytest.mark.parametrize("seed", range(4))
def test_large_crossed_intercepts_of_exponential_amounts_do_not_pass_for_dispersion(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.integers(200, size=(600, 2)), columns=["g", "h"])
    effects = rng.normal(size=(2, 200))
    data["y"] = rng.exponential(np.exp(effects[0, data["g"]] + effects[1, data["h"]]))
    data["x"] = rng.normal(size=600)
    variances = penreg.fit("y ~ x + (1 | g) + (1 | h)", data, family="gamma").at(0).variances
    np.testing.assert_allclose(variances, 1, atol=0.5)


def test_patients_within_strata_take_no_longer_to_find_than_crossed_ones(monkeypatch):
    rng = np.random.default_rng(0)
    patient = rng.integers(300, size=3000)
    data = pd.DataFrame({"x": rng.normal(size=3000), "patient": patient, "event": True})
    data["time"] = rng.exponential(np.exp(data["x"] + rng.normal(size=300)[patient] / 2))
    calls = []
    evaluate = LevelObjective.evaluate
    monkeypatch.setattr(
        LevelObjective, "evaluate", lambda *args: calls.append(1) or evaluate(*args)
    )
    formula = "Surv(time, event) ~ x + strata(centre) + (1 | patient)"

    penreg.fit(formula, data.assign(centre=rng.integers(30, size=3000)), n_lambdas=5)
    n_if_crossed = len(calls)
    nested = penreg.fit(formula, data.assign(centre=patient // 10), n_lambdas=5)

    assert len(calls) - n_if_crossed < 1.5 * n_if_crossed
    # At the optimum, each effect is its variance times its rows' martingale residuals.
    model = nested.at(nested.lambdas[-1])
    rows = data.assign(centre=patient // 10, risk=model.predict(data.assign(centre=patient // 10)))
    rows = rows.sort_values("time", ascending=False)
    steps = 1 / rows.groupby("centre")["risk"].cumsum()
    residuals = 1 - rows["risk"] * steps[::-1].groupby(rows["centre"]).cumsum()
    expected = model.variances["patient"] * residuals.groupby(rows["patient"]).sum()
    np.testing.assert_allclose(model.level_effects("patient"), expected, atol=1e-4)


def test_large_crossed_factors_get_about_the_variances_of_exact_traces(monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=6000), "user": np.arange(6000) // 5})
    data["item"] = rng.integers(800, size=6000)
    effects = rng.normal(size=1200)[data["user"]] + rng.normal(size=800)[data["item"]]
    data["y"] = rng.poisson(np.exp((data["x"] + effects) / 2))

    def variances():
        formula = "y ~ x + (1 | user) + (1 | item)"
        return penreg.fit(formula, data, family="poisson", lambdas=[0.01]).at(0.01).variances

    estimated = variances()
    trace = LevelSystem.trace
    monkeypatch.setattr(LevelSystem, "trace", lambda self, levels, rough: trace(self, levels))
    exact = variances()

    assert not estimated.equals(exact)
    np.testing.assert_allclose(estimated, exact, rtol=0.003)
