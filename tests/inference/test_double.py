"""Double selection, against hdmpy and statsmodels."""

import json
import pickle
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from problems import FAMILIES, columns, has_many_outputs, over_families, simulated
from reference.adapter import fit_problem
from reference.make_hdmpy import CASES, draw
from scipy import signal, sparse, special

import penreg
from penreg import PenregError
from penreg.selection.plugin import plug_in
from penreg.selection.plugin_by_products import is_served, plug_in_by_products

HDMPY = json.loads((Path(__file__).parents[1] / "reference" / "hdmpy.json").read_text())


def confounded(n=600, p=30, seed=0):
    """x0 drives the treatment d, and barely the responses. x1 drives those alone."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, p))).add_prefix("x")
    data["state"] = np.arange(n) // 20
    data["year"] = np.arange(n) % 20
    data["d"] = data["x0"] + rng.normal(size=n)
    data["w"] = rng.uniform(0.5, 2, n)
    eta = 0.3 * data["d"] - 0.25 * data["x0"] + 0.8 * data["x1"] + np.sin(data["state"]) / 4
    data["gaussian"] = eta + rng.normal(size=n)
    data["binomial"] = rng.binomial(1, special.expit(eta))
    data["poisson"] = rng.poisson(data["w"] * np.exp(eta))
    return data


CONTROLS = " + ".join(f"x{j}" for j in range(30))


def double(formula, data, terms="d", **options):
    return penreg.fit(formula, data, n_lambdas=2, **options).inference("double", terms=terms)


@pytest.mark.parametrize("case", CASES)
def test_it_has_hdmpy_s_controls_and_estimate_and_the_hc3_error(case):
    X, treatment, y = draw(case)
    name = f"x{X.shape[1]}"
    path = penreg.fit_xy(np.column_stack([X, treatment]), y)
    result = path.inference("double", terms=[name], cov="robust")
    expected = HDMPY[case]
    assert result.selected == [f"x{j}" for j in expected["controls"]]
    found = result.to_frame().loc[name]
    assert found["estimate"] == pytest.approx(expected["estimate"], rel=1e-8)
    design = sm.add_constant(np.column_stack([treatment, X[:, expected["controls"]]]))
    assert found["se"] == pytest.approx(sm.OLS(y, design).fit().HC3_se[1], rel=1e-6)
    # hdmpy's error is HC1.
    assert 1 < found["se"] / expected["se"] < 1.15


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize("levels", ["", " | state"])
def test_it_is_the_usual_fit_on_the_controls_of_both_lassos(family, levels):
    data = confounded(1200)
    path = penreg.fit(f"{family} ~ d + {CONTROLS} + offset(log(w)){levels}", data, family=family)
    result = path.inference("double", terms="d", cov="model")
    assert result.selected == ["x0", "x1"]
    assert dict(result.facts)["For treatment"] == "'x0'"
    fitted = smf.glm(
        f"{family} ~ d + x0 + x1" + (" + C(state)" if levels else ""),
        data,
        family=getattr(sm.families, family.capitalize())(),
        offset=np.log(data["w"]),
    ).fit()
    found = result.to_frame()
    assert list(found.index) == ["d"]
    # Many levels bias a logistic fit, which penreg corrects.
    is_corrected = "bias-corrected" in dict(result.facts)["Method"]
    assert is_corrected <= (family == "binomial" and bool(levels))
    rtol = 0.08 if is_corrected else 1e-5
    assert_allclose(found.loc["d", "estimate"], fitted.params["d"], rtol=rtol)
    assert_allclose(found.loc["d", "se"], fitted.bse["d"], rtol=1e-4)


def test_a_weighted_panel_has_the_clustered_errors_of_the_table_on_its_controls():
    data = confounded()
    ending = "+ cluster(state) | state + year"
    result = double(f"gaussian ~ d + {CONTROLS} {ending}", data, weights="w")
    assert result.selected == ["x0", "x1"]
    formula = "gaussian ~ d + x0 + x1"
    fitted = smf.wls(f"{formula} + C(state) + C(year)", data, weights=data["w"]).fit()
    assert result.to_frame().loc["d", "estimate"] == pytest.approx(fitted.params["d"])
    table = penreg.fit(f"{formula} {ending}", data, weights="w").inference(terms="d")
    assert_allclose(result.to_frame(), table.to_frame(), rtol=1e-7)
    path = penreg.fit(f"gaussian ~ d + {CONTROLS} | state + year", data, weights="w")
    assert_allclose(
        path.inference("double", terms="d", groups="state").to_frame(), result.to_frame()
    )


def test_each_column_of_several_treatments_brings_its_own_controls():
    data = confounded()
    noise = np.random.default_rng(1).normal(size=(2, 600))
    data["arm"] = np.where(
        data["x2"] + noise[0] > 0, "b", np.where(data["x3"] > noise[1], "c", "a")
    )
    result = double(f"gaussian ~ d + arm + {CONTROLS}", data, ["arm", "d"])
    assert result.selected == ["x0", "x1", "x2", "x3"]
    fitted = smf.ols("gaussian ~ d + arm + x0 + x1 + x2 + x3", data).fit()
    found = result.to_frame()["estimate"]
    assert set(found.index) == {"d", "arm[T.b]", "arm[T.c]"}
    assert_allclose(found, fitted.params[found.index])
    assert result.by_term()["df"].to_dict() == {"d": 1, "arm": 2}


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize(
    "options",
    [{"penalty_factor": {"d": 0}}, {"alpha": 0}, {"penalty": "mcp"}, {"standardize": False}],
)
def test_the_path_s_own_penalty_does_not_matter(family, options):
    data = confounded()
    formula = f"{family} ~ d + {CONTROLS}"
    expected = double(formula, data, family=family).to_frame()
    assert_allclose(double(formula, data, family=family, **options).to_frame(), expected, rtol=1e-6)


def test_forced_controls_are_kept_and_excluded_ones_are_not():
    data = confounded()
    factors = {"x5": 0, "x1": np.inf}
    result = double(f"gaussian ~ d + {CONTROLS}", data, penalty_factor=factors)
    assert result.selected == ["x0"]
    assert dict(result.facts)["Forced in"] == "'x5'"
    expected = smf.ols("gaussian ~ d + x0 + x5", data).fit().params["d"]
    assert result.to_frame().loc["d", "estimate"] == pytest.approx(expected)


@pytest.mark.parametrize("controls", ["", " + x9"])
def test_without_controls_it_is_the_simple_regression(controls):
    data = confounded()
    result = double(f"gaussian ~ d{controls}", data)
    assert result.selected == []
    expected = np.polyfit(data["d"], data["gaussian"], 1)[0]
    assert result.to_frame().loc["d", "estimate"] == pytest.approx(expected)


@over_families([family for family in FAMILIES if not has_many_outputs(family)])
def test_every_family_of_one_output_keeps_the_confounder(family):
    X = columns(500, 12, correlation=0)
    X[:, 0] += X[:, 7]
    problem = simulated(family, X=X)
    result = fit_problem(problem, n_lambdas=2).inference("double", terms="x0")
    assert {"x1", "x7"} <= set(result.selected) <= {"x1", "x2", "x7"}
    assert result.to_frame().loc["x0", "lower"] > 0


@pytest.mark.parametrize("storage", [sparse.csc_array, lambda X: da.from_array(X, (200, 11))])
def test_storage_and_a_far_origin_do_not_matter(storage):
    data = confounded(p=10)
    X = data.filter(regex="^(x|d$)").to_numpy()

    def table(X):
        path = penreg.fit_xy(X, data["gaussian"].to_numpy(), n_lambdas=2)
        return path.inference("double", terms="x10", groups=data["state"].to_numpy()).to_frame()

    assert_allclose(table(storage(X + 1e4 * (np.arange(11) > 8))), table(X), rtol=1e-6)


def test_without_an_intercept_a_control_keeps_its_distance_from_zero():
    X = columns(300, 6, correlation=0) + [0, 1000, 0, 0, 0, 0]
    y = X[:, :2] @ [1, 0.01] + np.random.default_rng(1).normal(size=300)
    result = penreg.fit_xy(X, y, intercept=False).inference("double", terms="x0")
    assert result.selected == ["x1"]
    expected = sm.OLS(y, X[:, :2]).fit().params[0]
    assert result.to_frame().loc["x0", "estimate"] == pytest.approx(expected)


def test_it_removes_the_bias_that_one_selection_leaves():
    errors = []
    for seed in range(20):
        data = confounded(200, seed=seed)
        path = penreg.fit(f"gaussian ~ d + {CONTROLS}", data, penalty_factor={"d": 0}, n_lambdas=2)
        single = path.at(criterion="plugin", gamma=0).coef()["d"]
        errors.append([single, path.inference("double", terms="d").to_frame().loc["d", "estimate"]])
    single, both = np.mean(errors, axis=0) - 0.3
    assert single < -0.08 and abs(both) < 0.03


def test_the_result_prints_pickles_and_goes_into_a_table():
    path = penreg.fit(f"gaussian ~ d + {CONTROLS} | state", confounded())
    result = path.inference("double", terms="d")
    assert "2 selected of 30" in str(result)
    unpickled = pickle.loads(pickle.dumps(result))
    assert (unpickled.selected, str(unpickled)) == (result.selected, str(result))
    assert path.inference(terms="d").selected is None
    table = penreg.table({"Lasso": path.at(criterion="plugin"), "Double": unpickled})
    lines = [" ".join(line.split()) for line in str(table).splitlines()]
    assert {"Controls selected 2", "Fixed effects: state Yes Yes"} <= set(lines)


@pytest.mark.parametrize(
    ("formula", "terms", "message"),
    [
        ("d + x0", None, "Name the treatments"),
        ("d + x0", ["Intercept", "d"], "the intercept"),
        ("d * x0", "d", "also in the control 'd:x0'"),
        ("d + I(d^2) + x0", "d", "also in the control"),
        ("year + x0 | year", "year", "absorbed by the fixed effects"),
        ("I(x0 + x1) + x0 + x1 + x2", "I(x0 + x1)", "nothing of it is left"),
        ("d + x0 + (1 | state)", "d", "random intercepts"),
    ],
)
def test_what_has_no_answer_is_refused(formula, terms, message):
    with pytest.raises(PenregError, match=message):
        double(f"gaussian ~ {formula}", confounded(), terms)


def test_a_table_gives_the_reference_level_of_a_treatment_and_not_of_a_control():
    data = confounded()
    data["arm"] = np.where(data["d"] > 0, "new", "control")
    data["sex"] = np.where(data["x1"] > 0, "male", "female")
    table = str(penreg.table([double("gaussian ~ arm + sex + x0", data, "arm")]))
    assert "Reference levels: arm = control." in " ".join(table.split())


@pytest.mark.parametrize("seed", range(6))
def test_the_rounds_on_cross_products_are_those_of_the_solver(seed):
    data = confounded(60 + 100 * seed, p=80, seed=seed)
    data["gaussian"] += data.filter(regex="^x").to_numpy() @ (1 / np.arange(1, 81))
    data["x2"] += 1e4
    data["x3"] = 1.0
    controls = " + ".join(f"x{j}" for j in range(80))
    factors = {"x4": 0.3, "x5": np.inf}
    formula = f"gaussian ~ {controls} + offset(w)"
    problem = penreg.fit(formula, data, weights="w", penalty_factor=factors)._problem()
    assert is_served(problem)
    found = plug_in_by_products(problem)
    expected = plug_in(problem, None)
    assert_allclose(found.solution.lambdas, expected.solution.lambdas, rtol=1e-6)
    assert_allclose(found.problem.penalty.lasso, expected.problem.penalty.lasso, rtol=1e-6)
    assert found.solution.sizes == expected.solution.sizes
    assert_allclose(found.solution.slopes, expected.solution.slopes, atol=1e-4)
    assert_allclose(found.refitted.slopes, expected.refitted.slopes, rtol=1e-6)
    assert_allclose(found.refitted.intercepts, expected.refitted.intercepts, rtol=1e-6)


def test_an_interaction_can_be_a_treatment():
    data = confounded()
    assert list(double("gaussian ~ d * x0 + x1", data, ["d:x0"]).to_frame().index) == ["d:x0"]
    assert len(double("gaussian ~ d * x0 + x1", data, ["d", "d:x0"]).to_frame()) == 2


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_many_weak_confounders_bring_more_controls(family):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 60))
    confounding = X[:, :30].sum(axis=1)
    treatment = 0.05 * confounding + rng.normal(size=2000)
    y = 0.05 * confounding + rng.normal(size=2000)
    y = y > 0 if family == "binomial" else y
    path = penreg.fit_xy(np.column_stack([X, treatment]), y, family=family, n_lambdas=2)
    result = path.inference("double", terms="x60")
    assert "left confounding" in " ".join(result.notes)
    assert sum(int(name[1:]) < 30 for name in result.selected) >= 20
    found = result.to_frame().loc["x60"]
    assert found["lower"] < 0 < found["upper"]
    assert path.inference("double", terms="x60", cov="model").selected == result.selected


def test_intervals_cover_on_wide_data_with_many_weak_confounders():
    """The controls of the plug-in lambda alone cover under half of the time here."""
    rng = np.random.default_rng(0)
    covers = []
    for _ in range(40):
        X = signal.lfilter([np.sqrt(0.75)], [1, -0.5], rng.normal(size=(200, 400)))
        confounding = X @ (1 / np.arange(1, 401))
        treatment, y = confounding + rng.normal(size=(2, 200))
        path = penreg.fit_xy(np.column_stack([X, treatment]), y, n_lambdas=1)
        found = path.inference("double", terms="x400").to_frame().loc["x400"]
        covers.append(found["lower"] < 0 < found["upper"])
    assert np.mean(covers) >= 0.85


def test_controls_that_matter_only_together_are_kept():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"centred": rng.integers(-14, 15, 2000), "z": rng.normal(size=2000)})
    data["year"] = 2009 + data["centred"]
    data["d"] = 1 * (data["centred"] ** 2 / 60 + rng.normal(size=2000) > 1)
    data["y"] = 0.008 * data["centred"] ** 2 + 0.5 * data["z"] + rng.normal(size=2000)

    found = penreg.fit("y ~ d + z + year + I(year^2)", data).inference("double", terms="d")

    expected = smf.ols("y ~ d + z + centred + I(centred**2)", data).fit().params["d"]
    assert found.to_frame().loc["d", "estimate"] == pytest.approx(expected, abs=1e-6)
