"""Named terms, joint tests, smooths, and how ratios and forced-in terms are shown."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import penreg

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.normal(size=(600, 3)), columns=list("abc"))
DATA["g"] = RNG.choice(list("uvwx"), 600)
DATA["y"] = DATA["a"] ** 2 + 0.4 * (DATA["g"] == "w") + RNG.normal(size=600)
DATA["case"] = (DATA["y"] > 1).astype(int)
DATA["time"] = RNG.exponential(np.exp(-(DATA["a"] ** 2) / 2))
WIDE = pd.concat([DATA, pd.DataFrame(RNG.normal(size=(600, 120))).add_prefix("z")], axis=1)[:100]
NOISE = " + ".join(f"z{j}" for j in range(120))


def names_in(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


@pytest.mark.parametrize(("cov", "kind"), [("model", "nonrobust"), ("robust", "HC3")])
def test_joint_tests_are_statsmodels_wald_tests(cov, kind):
    tests = penreg.fit("y ~ a + g", DATA).inference(cov=cov).by_term()
    fitted = smf.ols("y ~ a + g", DATA).fit(cov_type=kind, use_t=True)
    expected = fitted.wald_test_terms(scalar=True).table.loc[["a", "g"]]

    assert tests["df"].to_dict() == {"a": 1, "g": 3}
    assert_allclose(tests["statistic"] / tests["df"], expected["statistic"].astype(float))
    assert_allclose(tests["p_value"], expected["pvalue"].astype(float))


def test_a_joint_test_does_not_depend_on_the_coding():
    expected = penreg.fit("y ~ a + g", DATA).inference().by_term().loc["g"]
    onehot = penreg.fit("y ~ a + g", DATA, contrasts="onehot").inference()
    whole = penreg.fit("y ~ a + s(g)", DATA).inference()

    assert_allclose(onehot.by_term().loc["g"], expected)
    assert_allclose(whole.by_term().iloc[-1], expected)
    assert onehot.to_frame()["estimate"].dropna().index.tolist() == ["a"]


def test_named_groups_are_tested_and_can_be_asked_for():
    path = penreg.fit("y ~ a + b + c", DATA, group={"P": ["a", "b"], "Q": ["b", "c"]})
    tests = path.inference(cov="model").by_term()
    expected = smf.ols("y ~ a + b + c", DATA).fit().f_test("b = 0, c = 0")

    assert tests.index.tolist() == ["P", "Q"]
    assert tests.loc["Q", "p_value"] == pytest.approx(expected.pvalue)
    assert path.inference(terms="Q").to_frame().index.tolist() == ["b", "c"]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (f"y ~ a + g + {NOISE}", {}),
        (f"case ~ a + g + {NOISE}", {"family": "binomial"}),
        (f"Surv(time, case) ~ a + g + {NOISE}", {}),
        ("y ~ a + g + b", {}),
    ],
)
def test_named_terms_get_their_rows_of_the_whole_table(formula, options):
    path = penreg.fit(formula, WIDE, n_lambdas=1, **options)
    whole = path.inference()
    named = path.inference(terms=["g"])

    pd.testing.assert_frame_equal(named.to_frame(), whole.to_frame().filter(like="g[", axis=0))
    pd.testing.assert_frame_equal(named.by_term(), whole.by_term().loc[["g"]])


def test_named_terms_lift_the_limit_on_columns():
    X = np.random.default_rng(1).normal(size=(100, 8000))
    y = X[:, 7000] + np.random.default_rng(2).normal(size=100)
    result = penreg.fit_xy(X, y, n_lambdas=1).inference(terms=["x7000", "x3"])
    frame = result.to_frame()

    assert result.method == "debiased" and frame.index.tolist() == ["x3", "x7000"]
    assert ((frame["lower"] < [0, 1]) & (frame["upper"] > [0, 1])).all()


def test_a_smooth_is_tested_as_its_unpenalized_spline():
    path = penreg.fit("y ~ s(a) + s(b, monotone='up') + steps(c, 4)", DATA)
    result = path.inference(cov="model")
    columns = pd.DataFrame(path.at(n_features=1).matrix(DATA))
    is_own = columns.columns.str.startswith("s(a)")
    whole = sm.OLS(DATA["y"], columns).fit()
    rest = sm.OLS(DATA["y"], columns.loc[:, ~is_own]).fit()
    f_value, _, df = whole.compare_f_test(rest)

    assert_allclose(result.by_term().loc["s(a)", ["df", "statistic"]], [df, df * f_value])
    assert "curve" not in str(result) and "steps(c, 4)[>" in str(result)


@pytest.mark.parametrize("n_rows", [600, 100])
def test_a_cox_model_with_smooths_has_a_table_of_hazard_ratios(n_rows):
    data = DATA[:n_rows].assign(status=1)
    path = penreg.fit("Surv(time, status) ~ g + s(a) + s(b)", data, penalty_factor={"g": 0})
    result = pickle.loads(pickle.dumps(path.inference()))
    ratios = result.to_frame(exponentiate=True)
    logs = ["estimate", "lower", "upper"]
    ax = result.plot(Figure().subplots())

    assert result.by_term().loc["s(a)", "p_value"] < 0.01 < result.by_term().loc["s(b)", "p_value"]
    assert_allclose(ratios[logs], np.exp(result.to_frame()[logs]))
    assert f"{ratios.loc['g[T.v]', 'upper']:.2f}"[:-1] in str(result)
    assert "hazard_ratio" in str(result)
    side_by_side = penreg.table({"Cox": result}, exponentiate=True)
    assert side_by_side.to_frame().index.tolist() == [
        *names_in(ax),
        "g[joint test]",
        "s(a)",
        "s(b)",
    ]
    assert f"p = {result.by_term().loc['s(b)', 'p_value']:.3f}" in str(side_by_side)
    assert names_in(ax) == ["g[T.v]", "g[T.w]", "g[T.x]"]
    assert ax.get_xscale() == "log" and ax.get_xlabel().startswith("Hazard ratio")


def test_only_logs_of_ratios_are_exponentiated():
    with pytest.raises(penreg.PenregError, match="Leave exponentiate out"):
        penreg.fit("y ~ a", DATA).inference().to_frame(exponentiate=True)


def test_a_forced_term_is_shown_however_unclear():
    formula = f"y ~ a + {NOISE}"
    frame = penreg.fit(formula, WIDE, n_lambdas=1).inference().to_frame()
    vaguest = frame["p_value"].idxmax()
    result = penreg.fit(formula, WIDE, n_lambdas=1, penalty_factor={vaguest: 0}).inference()

    assert f"\n{vaguest} " in str(result)
    assert names_in(result.plot(Figure().subplots(), most=3))[0] == vaguest


def test_every_term_can_be_forced_in_at_lambda_zero():
    factors = {"a": 0, "g": 0, "b": np.inf}
    path = penreg.fit("y ~ a + g + b", DATA, penalty_factor=factors, lambdas=[0])
    expected = smf.ols("y ~ a + g", DATA).fit().params
    assert_allclose(path.coef(0)[expected.index], expected, atol=1e-5)
    assert_allclose(path.inference().to_frame()["estimate"][expected.index], expected, atol=1e-5)


def test_a_smooth_of_a_yes_or_no_has_its_ratio_and_interval():
    rows = DATA.assign(flag=(DATA["b"] > 0).astype(int))
    path = penreg.fit("case ~ s(flag) + s(a, df=3)", rows, family="binomial")
    result = path.inference()
    plain = penreg.fit("case ~ flag + s(a, df=3)", rows, family="binomial").inference()
    expected = plain.to_frame().loc["flag"]

    table = penreg.table({"Model": path.at(0), "Inference": result}).to_frame()
    ax = result.plot(Figure().subplots())

    assert table.index.tolist() == ["Intercept", "s(flag)", "s(a, df=3)"]
    assert_allclose(table.loc["s(flag)", "Inference"][expected.index], expected, atol=1e-5)
    assert names_in(ax) == ["s(flag)"]
    assert "Not shown: 1 smooth." in [text.get_text() for text in ax.texts]


def test_a_plot_of_curves_alone_is_refused():
    with pytest.raises(penreg.PenregError, match="plot_effect"):
        penreg.fit("y ~ s(a)", DATA).inference().plot()


def test_a_ratio_beyond_the_axis_gets_no_point():
    rows = DATA.assign(tiny=DATA["y"] / 1000)
    result = penreg.fit("Surv(time, time > 0) ~ tiny + b", rows).inference()
    points = result.plot(Figure().subplots()).collections[0].get_offsets()
    assert result.to_frame().loc["tiny", "estimate"] > 30
    assert np.ma.getmaskarray(points)[:, 0].tolist() == [True, False]


def test_filled_gaps_are_noted():
    rows = DATA.assign(b=DATA["b"].mask(DATA["c"] > 1))
    assert "multiply imputed" in penreg.fit("y ~ a + b", rows, missing="mean").inference().notes[0]
    assert not penreg.fit("y ~ a + c", rows, missing="mean").inference().notes


def test_labels_rename_the_rows_of_a_plot_and_the_forced_ones_stay():
    result = penreg.fit("y ~ b + g", DATA, penalty_factor={"b": 0}).inference()
    ax = result.plot(Figure().subplots(), most=2, labels={"b": "Dose", "g": "Group"})
    assert names_in(ax) == ["Dose", "Group: w"]
