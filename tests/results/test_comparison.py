import pickle
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.miscmodels.ordinal_model import OrderedModel

import penreg
from penreg import PenregError


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    n = 1200
    frame = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "noise"])
    frame["g"] = rng.choice(["u", "v", "w"], n)
    frame["site"] = rng.choice(list("ABCDEFGH"), n)
    signal = frame.a - 0.5 * frame.b + (frame.g == "v") + frame.site.isin(["A", "B"])
    frame["y"] = 2 * (signal + rng.normal(size=n))
    frame["event"] = (signal + rng.logistic(size=n) > 0).astype(int)
    frame["count"] = rng.poisson(np.exp(signal / 3) * rng.gamma(2, 0.5, n))
    frame["grade"] = pd.cut(frame.y, [-np.inf, 0, 2, np.inf], labels=["low", "mid", "high"])
    frame["time"] = rng.exponential(np.exp(-signal))
    return frame


@pytest.fixture(scope="module")
def path(data):
    return penreg.fit("y ~ a + b + noise + g", data)


@pytest.fixture(scope="module")
def logistic(data):
    return penreg.fit("event ~ a + g", data, family="binomial")


@pytest.fixture(scope="module")
def ols(data):
    return smf.ols("y ~ a + g", data).fit()


def cells(summary):
    """Return the rows by name, with the errors of "a" under "a errors"."""
    found = {}
    name = ""
    for row in ElementTree.fromstring(summary.to_html()).find(".//tbody"):
        first, *others = ("".join(cell.itertext()).strip() for cell in row)
        name = first or f"{name} errors"
        found[name] = others
    return found


def words(summary):
    return " ".join(str(summary).split())


def test_each_result_has_its_own_numbers_and_row_count(path, data):
    cv = path.cv(5)
    inference = path.inference()
    fewer = smf.ols("y ~ a + g", data.head(500)).fit()
    summary = penreg.table({"Lasso": cv, "Debiased": inference, "OLS": fewer})
    rows = cells(summary)
    debiased = inference.to_frame().loc["a"]
    assert rows["a"] == [
        f"{cv.coef()['a']:.3f}",
        f"{debiased.estimate:.3f}***",
        f"{fewer.params['a']:.3f}***",
    ]
    assert rows["a errors"] == ["", f"({debiased.se:.3f})", f"({fewer.bse['a']:.3f})"]
    assert rows["noise"][::2] == [".", ""]
    assert rows["Rows"] == ["1,200", "1,200", "500"]
    assert "Response" not in rows
    frame = summary.to_frame()
    assert frame["Lasso", "estimate"].dropna().to_dict() == cv.coef().to_dict()
    assert frame["OLS", "p_value"].dropna().to_dict() == fewer.pvalues.to_dict()
    assert str(pickle.loads(pickle.dumps(summary))) == str(summary)


def test_an_unpenalized_fit_agrees_with_statsmodels_in_every_row(logistic, data):
    formula = "event ~ a + g"
    glm = smf.glm(formula, data, family=sm.families.Binomial()).fit()
    results = [logistic.at(0), glm, smf.logit(formula, data).fit(disp=0)]
    rows = cells(penreg.table(results, stars=None, digits=2, exponentiate=True))
    for name in "Intercept", "a", "g[T.v]", "Deviance explained", "Rows":
        assert len(set(rows[name])) == 1


def test_statsmodels_intervals_take_the_level_of_the_inference(path, ols):
    summary = penreg.table([path.inference(level=0.9), ols], intervals=True)
    lower, upper = ols.conf_int(0.1).loc["a"]
    assert cells(summary)["a errors"][1] == f"[{lower:.3f}, {upper:.3f}]"
    assert "Intervals of 90% are" in words(summary)
    mixed = penreg.table({"A": path.inference(level=0.9), "B": path.inference()}, intervals=True)
    assert "90% (A) and 95% (B)" in words(mixed)


def test_ratios_come_with_their_intervals_or_delta_errors(logistic):
    inference = logistic.inference()
    own = inference.to_frame().loc["a"]
    summary = penreg.table(inference, exponentiate=True)
    assert cells(summary)["a errors"] == [f"[{np.exp(own.lower):.3f}, {np.exp(own.upper):.3f}]"]
    assert "odds ratios" in words(summary)
    delta = cells(penreg.table(inference, exponentiate=True, intervals=False))
    assert delta["a errors"] == [f"({np.exp(own.estimate) * own.se:.3f})"]


def test_stars_follow_the_limits_and_any_adjustment(path):
    inference = path.inference(adjust="bonferroni")
    own = inference.to_frame().loc["g[T.w]"]
    between = (own.p_value + own.p_adjusted) / 2
    assert "*" in cells(penreg.table(path.inference(), stars=[between]))["g[T.w]"][0]
    assert "*" not in cells(penreg.table(inference, stars=[between]))["g[T.w]"][0]
    assert "*" not in str(penreg.table(inference, stars=None))


def test_sample_splitting_says_how_many_rows_its_estimates_use(path):
    assert "estimated on 600 of the rows" in words(penreg.table(path.inference("split")))


@pytest.mark.parametrize("size", [1e-12, 3e-6, 0.004, 1, 1e3, 1e7, 1e12])
def test_no_estimate_or_error_is_rounded_away(data, size):
    fitted = smf.ols("scaled ~ a", data.assign(scaled=data.y * size)).fit()
    rows = cells(penreg.table(fitted))
    assert float(rows["a"][0].rstrip("*")) == pytest.approx(fitted.params["a"], rel=0.01, abs=0)
    assert float(rows["a errors"][0][1:-1]) == pytest.approx(fitted.bse["a"], rel=0.05, abs=0)


def test_labels_rename_levels_and_join_rows(path, data):
    unnamed = sm.OLS(data.y.to_numpy(), sm.add_constant(data.a.to_numpy())).fit()
    summary = penreg.table([path.at(0.1), unnamed], labels={"a": "Age", "x1": "Age", "g": "Group"})
    rows = cells(summary)
    assert all(rows["Age"]) and all(rows["Intercept"]) and "Group: v" in rows
    assert "Reference levels: Group = u." in words(summary)


def test_terms_choose_and_order_the_rows(path, ols):
    summary = penreg.table([path.at(0.1), ols], terms=["g", "a"], labels={"a": "Age"})
    assert list(summary.to_frame().index) == ["g[T.v]", "g[T.w]", "Age"]
    assert "3 other rows" in words(summary)


def test_different_reference_levels_are_stated(path, data):
    reordered = data.assign(g=pd.Categorical(data.g, ["w", "v", "u"]))
    summary = penreg.table({"A": path.at(0.1), "B": penreg.fit("y ~ g", reordered).at(0.1)})
    assert "g = u (A) and w (B)" in words(summary)


def test_a_wide_model_shows_every_selected_row_and_counts_the_others():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 400))
    model = penreg.fit_xy(X, X[:, :80].sum(axis=1), lambdas=[0.2]).at(0.2)
    summary = penreg.table(model)
    assert model.n_features > 60
    assert [name for name in cells(summary) if re.fullmatch(r"x\d+", name)] == model.selected
    assert f"{400 - model.n_features} rows that no model selects" in words(summary)
    assert len(summary.to_frame()) == 401


def test_a_loaded_model_gives_the_same_table(path, tmp_path):
    path.at(0.1).save(tmp_path / "model.json")
    assert str(penreg.table(penreg.load(tmp_path / "model.json"))) == str(
        penreg.table(path.at(0.1))
    )


def test_smooths_and_steps_are_shown_as_terms(data):
    bent = data.assign(y=data.y + 3 * data.a**2)
    model = penreg.fit("y ~ s(a) + s(noise) + steps(b)", bent, lambdas=[0.3]).at(0.3)
    rows = cells(penreg.table(model))
    assert rows["s(a)"] == ["curved"] and rows["s(noise)"] == ["."]
    bands = [values[0] for name, values in rows.items() if name.startswith("steps(b)")]
    assert bands[0] == "ref."
    assert float(bands[-1]) == pytest.approx(model.coef().filter(like="steps").sum(), abs=1e-3)


def test_variances_and_fixed_effects_have_rows(data):
    results = [
        penreg.fit("y ~ a + (1 | site)", data, lambdas=[0]).at(0),
        mixed := smf.mixedlm("y ~ a", data, groups="site").fit(),
        penreg.fit("y ~ a | site", data, lambdas=[0]).at(0),
    ]
    rows = cells(penreg.table(results, labels={"site": "Clinic"}))
    assert rows["Variance: Clinic"][1:] == [f"{mixed.cov_re.iloc[0, 0]:.3f}", ""]
    assert rows["Variance: Clinic"][0] == f"{results[0].variances['site']:.3f}"
    assert rows["Variance: Residual"][1] == f"{mixed.scale:.3f}"
    assert rows["Fixed effects: Clinic"] == ["", "", "Yes"]


def test_thresholds_agree_with_statsmodels_and_are_no_ratios(data):
    ours = penreg.fit("grade ~ a", data, family="ordinal", lambdas=[0]).at(0)
    theirs = OrderedModel(data.grade, data[["a"]], distr="logit").fit(method="bfgs", disp=0)
    frame = (
        penreg.table([ours, theirs], exponentiate=True).to_frame().xs("estimate", axis=1, level=1)
    )
    expected = [np.exp(ours.coef()["a"]), *ours.thresholds]
    np.testing.assert_allclose(frame.T, [expected] * 2, atol=1e-3)


def test_a_shape_of_statsmodels_is_no_ratio(data):
    fitted = smf.negativebinomial("count ~ a", data).fit(disp=0)
    estimates = penreg.table(fitted, exponentiate=True).to_frame()["(1)", "estimate"]
    assert estimates["alpha"] == fitted.params["alpha"]
    assert estimates["a"] == pytest.approx(np.exp(fitted.params["a"]))


def test_theta_agrees_with_statsmodels(data):
    ours = penreg.fit("count ~ a", data, family="negbin", lambdas=[0]).at(0)
    theirs = smf.negativebinomial("count ~ a", data).fit(disp=0)
    theta = float(cells(penreg.table(ours))["Theta"][0])
    assert theta == pytest.approx(1 / theirs.params["alpha"], rel=0.02)


def test_survival_models_count_their_events(data):
    ours = penreg.fit("Surv(time, event) ~ a", data, lambdas=[0]).at(0)
    theirs = smf.phreg("time ~ a", data, status=data.event).fit()
    rows = cells(penreg.table([ours, theirs], exponentiate=True, stars=None, digits=2))
    assert rows["Events"] == [f"{data.event.sum():,}"] * 2
    assert rows["a"][0] == rows["a"][1]


def test_each_output_has_a_column(data):
    ours = penreg.fit("g ~ y", data, family="multinomial", lambdas=[0.01]).at(0.01)
    theirs = sm.MNLogit(data.g, sm.add_constant(data[["y"]])).fit(disp=0)
    frame = penreg.table({"A": ours, "B": theirs}).to_frame()
    assert frame.loc["y", ("A: v", "estimate")] == ours.coef().loc["y", "v"]
    expected = theirs.params.loc["y", 1] - 1.959964 * theirs.bse.loc["y", 1]
    assert frame.loc["y", ("B: w vs u", "lower")] == pytest.approx(expected)


def test_a_regularized_result_and_a_series_have_estimates_alone(data):
    fitted = smf.ols("y ~ a + noise", data).fit_regularized(alpha=0.5)
    rows = cells(penreg.table([fitted, pd.Series({"a": 2, "noise": 0})]))
    assert rows["noise"] == [".", "0.000"] and "a errors" not in rows


def test_assessments_stand_side_by_side(logistic, data):
    results = {"Few": logistic.at(0.1).assess(data.head(300)), "All": logistic.at(0).assess(data)}
    rows = cells(penreg.table(results))
    assert rows["auc"] == [f"{result['auc']:.3f}" for result in results.values()]
    assert rows["Rows"] == ["300", "1,200"]


def test_validations_and_measures_at_a_time_keep_their_intervals_and_reasons(data):
    cv = penreg.fit("Surv(time, event) ~ a + b", data.head(200), n_lambdas=10).cv(3)
    held_out = cv.assess(data.tail(300), times=[1, 1e6], interval=0.9, repeats=20)
    validated = cv.validate(times=[1])
    summary = penreg.table({"Test": held_out, "Nested": validated})
    rows = cells(summary)
    for name in validated.measures.index:
        shown = [float(cell) for cell in rows[name]]
        assert shown == pytest.approx([held_out[name], validated[name]], abs=5e-4)
    own = held_out.to_frame().loc["concordance"]
    assert rows["concordance errors"] == [f"[{own.lower:.3f}, {own.upper:.3f}]", ""]
    assert rows["Rows"] == ["300", "200"]
    for phrase in "Intervals of 90%", "Test: No value for", "Nested: validated (nested":
        assert phrase in words(summary)
    assert "apparent" in validated.summary().to_latex()


def test_clusters_are_counted_beside_the_rows(data):
    clustered = penreg.fit("y ~ a + cluster(site)", data).inference()
    plain = penreg.fit("y ~ a", data)
    rows = cells(penreg.table([clustered, plain.inference(groups="site"), plain.inference()]))
    assert rows["Clusters"] == ["8", "8", ""]


def test_a_variables_label_stands_for_its_smooth_and_its_steps(data):
    model = penreg.fit("y ~ s(a, df=3) + steps(b, breaks=c(0))", data).at(0.01)
    assert {"Age", "Dose: (0,inf]"} <= set(
        cells(penreg.table(model, labels={"a": "Age", "b": "Dose"}))
    )


def test_effects_become_a_table_of_ratios(data):
    model = penreg.fit("count ~ a * g", data, family="poisson", lambdas=[0]).at(0)
    summary = penreg.table(model.effects(), exponentiate=True, labels={"g": "Group"})
    assert summary.to_frame()["(1)", "estimate"].sum() == pytest.approx(
        model.effects()["rate_ratio"].sum()
    )
    assert cells(summary)["Group: u"] == ["ref."]


def test_a_tariff_alone_merges_its_bands_and_beside_another_keeps_them():
    rows = pd.DataFrame({"age": np.arange(60), "claims": np.repeat([1, 1, 3], 20)})
    path = penreg.fit("claims ~ steps(age, breaks=c(19, 39, 49))", rows, family="poisson")
    rates = path.at(0.001).effects()

    alone = cells(penreg.table(rates, exponentiate=True, digits=1, terms="age"))
    assert alone == {"age[(-inf,39]]": ["ref."], "age[(39,inf]]": ["3.0"]}
    both = cells(penreg.table([rates, rates], exponentiate=True, digits=1))
    assert both["age[(39,49]]"] == ["3.0", "3.0"]


def test_effects_on_several_outputs_have_a_column_each(data):
    model = penreg.fit("cbind(y, a) ~ g", data, family="mgaussian", lambdas=[0]).at(0)
    means = data.groupby("g")[["y", "a"]].mean()
    expected = [f"{value:.3f}" for value in means.loc["v"] - means.loc["u"]]
    assert cells(penreg.table(model.effects()))["g[v]"] == expected


@pytest.mark.parametrize(
    "options, message",
    [
        ({"exponentiate": True}, "needs coefficients that are logs"),
        ({"terms": ["nosie"]}, "Did you mean 'noise'"),
        ({"terms": []}, "terms is empty"),
        ({"labels": {"a": "X", "b": "X"}}, "several rows named 'X'"),
        ({"intervals": 0.9}, "True or False"),
        ({"digits": -1}, "digits must be"),
        ({"stars": [5]}, "Each of stars"),
        ({"label": {}}, "Did you mean 'labels'"),
    ],
)
def test_a_bad_option_is_explained(path, options, message):
    with pytest.raises(PenregError, match=message):
        penreg.table(path.at(0.1), **options)


def test_what_is_no_result_is_explained(path, data):
    with pytest.raises(PenregError, match=r"path\.cv\(\)"):
        penreg.table({"Lasso": path})
    with pytest.raises(PenregError, match="fitted statsmodels"):
        penreg.table(smf.ols("y ~ a", data))
    emptied = smf.ols("y ~ a", data).fit()
    emptied.remove_data()
    with pytest.raises(PenregError, match="remove_data"):
        penreg.table(emptied)
    with pytest.raises(PenregError, match="empty"):
        penreg.table({})


def test_a_term_of_several_columns_has_a_row_for_its_joint_test(data):
    formula = "event ~ a + g + ns(noise, 3) + b * site"
    inference = penreg.fit(formula, data, family="binomial", n_lambdas=1).inference()
    p_values = inference.by_term()["p_value"]
    summary = penreg.table(inference, exponentiate=True, labels={"g": "Group"})
    rows = cells(summary)
    assert rows["Group: joint test"] == ["p < 0.001"]
    assert rows["ns(noise, 3)[joint test]"] == [f"p = {p_values['ns(noise, 3)']:.3f}"]
    assert rows["b:site[joint test]"] == [f"p = {p_values['b:site']:.3f}"]
    assert "a[joint test]" not in rows
    only_g = penreg.table(inference, terms="g").to_frame()
    assert only_g.index.tolist() == ["g[T.v]", "g[T.w]", "g[joint test]"]


@pytest.mark.parametrize("name", ["Arm: A|B", "arm [2]", "1) arm"])
def test_a_label_reaches_the_levels_of_a_factor_whose_name_has_punctuation(data, name):
    model = penreg.fit(f"y ~ a * `{name}`", data.rename(columns={"g": name})).at(0)
    rows = cells(penreg.table(model, labels={name: "Arm"}))
    assert {"Arm: v", "Arm: w", "a × Arm: v"} <= rows.keys()


def test_the_reference_level_of_statsmodels_is_its_own(data):
    data = data.assign(g=data.g.replace("v", "V"))
    results = {"ours": penreg.fit("y ~ g", data).inference(), "OLS": smf.ols("y ~ g", data).fit()}
    assert "g = u (ours) and V (OLS)." in " ".join(str(penreg.table(results)).split())


def test_labels_do_not_join_a_slope_to_a_difference_of_slopes(data):
    results = [penreg.fit(formula, data).at(0) for formula in ("y ~ g * a", "y ~ g + g:a")]
    estimates = penreg.table(results, labels={"g": "G"}).to_frame().xs("estimate", axis=1, level=1)
    slope = results[1].coef()["g[v]:a"]
    assert estimates.loc["G = v × a"].tolist() == pytest.approx([np.nan, slope], nan_ok=True)
    assert estimates.loc["G: v × a"].notna().tolist() == [True, False]


def test_an_interaction_has_its_rows_together_however_it_is_spelled(data):
    results = [penreg.fit(formula, data).inference() for formula in ("y ~ g * a", "y ~ a * g")]
    frame = penreg.table(results).to_frame()
    main_effects = ["Intercept", "g[T.v]", "g[T.w]", "g[joint test]", "a"]
    assert frame.index.tolist() == [*main_effects, "g[T.v]:a", "g[T.w]:a", "g:a[joint test]"]
    np.testing.assert_allclose(frame["(1)"], frame["(2)"], rtol=1e-5)


def test_columns_whose_names_only_look_like_one_interaction_stay_apart():
    frame = penreg.table([pd.Series({"Na:K": 1.0}), pd.Series({"K:Na": 2.0})]).to_frame()
    assert frame.index.tolist() == ["Na:K", "K:Na"]
