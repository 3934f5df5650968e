import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import sparse

import penreg
from penreg import PenregError, PenregWarning

OLD_FILES = Path(__file__).parents[1] / "saved" / "v1"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    n = 401
    data = pd.DataFrame(
        {
            "a": rng.lognormal(size=n),
            "b": rng.normal(size=n),
            "k": rng.integers(1, 6, n),
            "male": (rng.random(n) < 0.7).astype(int),
            "flag": rng.random(n) < 0.4,
            "g": rng.choice(["p", "q", "r"], n),
            "h": rng.choice(["u", "v"], n),
            "site": rng.choice(list("ABCDEFGH"), n),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n), "D"),
            "w": rng.integers(1, 4, n).astype(float),
        }
    )
    signal = 0.5 * np.log(data.a) + 0.4 * data.b * (data.g == "q") + 0.2 * data.k
    signal += 0.5 * (data.site < "D") + 0.3 * data.male + 0.3 * (data.h == "v")
    data["y"] = signal + 0.3 * rng.normal(size=n)
    data["claims"] = rng.poisson(data.w * np.exp(signal - 1))
    data["time"] = rng.exponential(np.exp(-signal))
    data["dead"] = (rng.random(n) < 0.8).astype(int)
    data["kind"] = pd.cut(data.y, [-9, 0.8, 1.5, 9], labels=["low", "mid", "high"]).astype(str)
    return data


def inside(value):
    """Return a value of the column, given one of a table of effects."""
    if isinstance(value, pd.Interval):
        return value.right if np.isfinite(value.right) else value.left + 1
    return value


def assert_agrees_with_predictions(model, data):
    """Each row is the difference between the predictions for two rows of data."""
    table = model.effects()
    if "by" not in table:
        table = table.assign(by=None, by_value=None)
    anchors = table[table.reference & table.by.isna()]
    usual = data.iloc[0].to_dict()
    usual |= {row.variable: inside(row.value) for row in anchors.itertuples()}
    rows = table[table.variable.isin(anchors.variable)]
    assert len(rows) > len(anchors)
    held = [
        usual if pd.isna(row.by) else usual | {row.by: inside(row.by_value)}
        for row in rows.itertuples()
    ]
    moved = [
        one | {row.variable: inside(row.value)}
        for one, row in zip(held, rows.itertuples(), strict=True)
    ]
    before = model.predict(pd.DataFrame(held), type="link")
    expected = model.predict(pd.DataFrame(moved), type="link") - before
    if "output" in table:
        expected = [expected.iloc[k][output] for k, output in enumerate(rows.output)]
    np.testing.assert_allclose(rows.effect, expected, atol=1e-9)


FORMULAS = [
    ("y ~ a + b + male + g + flag + C(k)", {}),
    ("y ~ ns(a, 3) + poly(b, 2) + I(b^3) + log(k)", {}),
    ("y ~ s(a) + s(g) + steps(b, breaks=5) + steps(k)", {}),
    ("y ~ cut(a, c(0, 1, 2, Inf)) * g + b * g + g:h:b + a:b", {}),
    ("y ~ cut(a, c(0, 1, 2, Inf)) * h + g:b - 1", {}),
    ("y ~ I(b / a) + k + I(k > 3) + g + I(g == 'q'):b + flag + I(!flag):b", {}),
    ("y ~ k + C(k) + ns(day, 2) + g:as.numeric(day)", {}),
    ("y ~ (s(a) + s(b) + s(g))^2", {"hierarchy": True}),
    ("y ~ (a + b + k)^2", {"hierarchy": True}),
    ("y ~ log(a) + g + (1 | site) | h", {}),
    ("claims ~ log(a) + b * g + offset(log(w))", {"family": "poisson"}),
    ("Surv(time, dead) ~ ns(a, 2) + g + strata(h)", {}),
    ("k ~ log(a) + b * h", {"family": "ordinal"}),
    ("Surv(time, k - 1, cause=2) ~ log(a) + g", {}),
    ("dead ~ log(a) + g + strata(site)", {"family": "binomial"}),
    ("claims ~ log(a) + g", {"family": "negbin"}),
    ("claims ~ log(a) + g", {"family": "tweedie"}),
    ("y ~ log(a) + g", {"family": "quantile"}),
    ("kind ~ log(a) + b * h", {"family": "multinomial"}),
    ("cbind(y, time) ~ log(a) + g", {"family": "mgaussian"}),
]


@pytest.mark.parametrize(("formula", "options"), FORMULAS)
def test_effects_are_differences_of_predictions_also_when_stored(data, formula, options, tmp_path):
    model = penreg.fit(formula, data, lambdas=[0.004], **options).at(0.004)
    assert_agrees_with_predictions(model, data)
    model.save(tmp_path / "model.json")
    for stored in (penreg.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        pd.testing.assert_frame_equal(stored.effects(), model.effects())


def test_a_tariff_has_the_rate_ratios_of_statsmodels_and_each_levels_weight(data):
    formula = "claims ~ g + male"
    theirs = smf.glm(formula, data, family=sm.families.Poisson(), var_weights=data.w).fit().params
    path = penreg.fit(formula, data, family="poisson", weights="w", lambdas=[0], tol=1e-10)
    table = path.at(0).effects().set_index(["variable", "value"])

    assert list(table) == ["effect", "rate_ratio", "weight", "reference"]
    expected = [theirs["g[T.q]"], theirs["g[T.r]"]]
    np.testing.assert_allclose(table.loc["g", "rate_ratio"], np.exp([0, *expected]))
    np.testing.assert_allclose(table.loc["male", "rate_ratio"], np.exp([0, theirs["male"]]))
    assert table.loc["(base)", "rate_ratio"].item() == pytest.approx(np.exp(theirs["Intercept"]))
    for name in ("g", "male"):
        assert table.loc[name, "weight"].to_dict() == data.groupby(name).w.sum().to_dict()
    assert set(table.index[table.reference]) == {("g", "p"), ("male", 0)}


def test_a_curve_has_the_hazard_ratios_of_statsmodels(data):
    X = np.column_stack([data.b, data.b**2])
    line, bend = sm.PHReg(data.time, X, data.dead, ties="efron").fit().params
    model = penreg.fit("Surv(time, dead) ~ poly(b, 2)", data, lambdas=[0], tol=1e-10).at(0)
    table = model.effects("b", at=[2, -1, 0], reference=1)
    b = np.array([-1, 0, 1, 2])
    assert table.value.tolist() == b.tolist()
    expected = np.exp(line * (b - 1) + bend * (b**2 - 1))
    np.testing.assert_allclose(table.hazard_ratio, expected, rtol=1e-6)
    assert "(base)" not in set(model.effects().variable)


def test_base_and_ratios_multiply_to_the_prediction(data):
    formula = "claims ~ steps(a, breaks=c(1, 2)) + g + (1 | site) + offset(log(w))"
    model = penreg.fit(formula, data, family="poisson", lambdas=[0.01]).at(0.01)
    ratios = model.effects().set_index(["variable", "value"]).rate_ratio
    bands = ratios["a"].set_axis(pd.IntervalIndex(ratios["a"].index))
    rates = ratios["(base)"].item() * bands.loc[data.a].to_numpy()
    rates = rates * data.g.map(ratios["g"]) * data.site.map(ratios["site"])
    np.testing.assert_allclose(rates * data.w, model.predict(data))


def test_a_number_is_shown_at_its_deciles_with_the_weight_of_the_nearest_rows(data):
    repeated = data.loc[data.index.repeat(data.w)]
    deciles = np.quantile(repeated.a, np.arange(11) / 10, method="inverted_cdf")
    nearest = np.abs(repeated.a.to_numpy()[:, None] - deciles).argmin(axis=1)
    for formula in ("y ~ a", "y ~ log(a)"):
        table = penreg.fit(formula, data, weights="w").at(0.01).effects("a")
        np.testing.assert_allclose(table.value, deciles)
        np.testing.assert_allclose(table.weight, np.bincount(nearest))
        assert table.value[table.reference].item() == deciles[5]


def test_dropped_and_weightless_rows_have_no_part(data):
    extra = data.head(2).assign(a=1e6, b=[np.nan, 0], w=[1.0, 0.0])
    tables = [
        penreg.fit("y ~ log(a) + b + g", rows, weights="w", missing="drop").at(0.01).effects()
        for rows in (data, pd.concat([extra, data], ignore_index=True))
    ]
    pd.testing.assert_frame_equal(*tables)


def test_filled_gaps_are_a_level_or_count_at_the_mean(data):
    gappy = data.assign(g=data.g.mask(data.index < 30), a=data.a.mask(data.index > 390))
    for formula in ("y ~ log(a) + g", "y ~ log(a) + g + I(g == 'q'):b"):
        model = penreg.fit(formula, gappy, missing="mean", lambdas=[0.001]).at(0.001)
        table = model.effects("g").head(4)
        assert table.value.tolist() == ["p", "q", "r", "(missing)"]
        assert table.weight.iloc[-1] == 30
        links = model.predict(pd.DataFrame({"a": 1, "b": data.b.median(), "g": [None, "p"]}))
        assert table.effect.iloc[-1] == pytest.approx(links[0] - links[1])
        assert model.effects("a").weight.sum() == pytest.approx(len(data))


def test_random_intercepts_are_listed_and_fixed_effects_only_on_request(data):
    model = penreg.fit("y ~ k + (1 | k) + (1 | site) | g", data).at(0.01)
    assert set(model.effects().variable) - {"k"} == {"(base)", "(1 | k)", "site"}
    for name in ("site", "g"):
        table = model.effects(name).set_index("value")
        assert table.effect.to_dict() == model.level_effects(name).to_dict()
        assert table.weight.to_dict() == data[name].value_counts().to_dict()
        assert not table.reference.any()


def test_values_and_references_are_given_in_the_datas_terms(data):
    formula = "y ~ steps(a, breaks=c(1, 2)) + g + C(k) + ns(day, 2)"
    model = penreg.fit(formula, data, lambdas=[0]).at(0)
    coef = model.coef()
    table = model.effects("g", reference="r")
    assert table.effect.tolist() == pytest.approx([0, *coef[["g[T.q]", "g[T.r]"]]] - coef["g[T.r]"])
    assert model.effects("k", at=3).value.tolist() == ["1", "3"]
    bands = model.effects("a", at=[5, pd.Interval(1, 2)], reference=1.5)
    assert bands.value.tolist() == [pd.Interval(2, np.inf), pd.Interval(1, 2)]
    assert bands.weight.tolist() == [(data.a > 2).sum(), data.a.between(1, 2).sum()]
    days = pd.to_datetime(["2020-06-01", "2021-06-01"])
    links = model.predict(data.iloc[[0, 0]].assign(day=days)).to_numpy()
    table = model.effects("ns(day,2)", at=["2021-06-01"], reference=days[0])
    assert table.value.tolist() == days.tolist()
    assert table.effect.tolist() == pytest.approx(links - links[0])


def test_a_variable_that_is_not_used_has_no_effect(data):
    model = penreg.fit("y ~ log(a) + b + g", data).at(100)
    assert model.effects().effect.tolist() == pytest.approx([data.y.mean()])
    table = model.effects(["a", "b", "g"])
    assert len(table) == 25
    assert not table.effect.any()


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_arrays_keep_their_own_units(data, storage):
    X = np.column_stack([data.k + 1e9, data.male, data.a])
    model = penreg.fit_xy(storage(X), data.y).at(0.01)
    table = model.effects("x0")
    assert table.value.tolist() == [1e9 + k for k in range(1, 6)]
    slopes = np.diff(table.effect)
    np.testing.assert_allclose(slopes, model.coef()["x0"], rtol=1e-5)


def test_weak_columns_among_many_are_shown_by_mean_and_standard_deviation():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 120))
    X[:, 0] = np.arange(30) % 3 == 0
    factors = np.append([1e6, 1e6], np.ones(118))
    model = penreg.fit_xy(X, rng.normal(size=30), alpha=0, penalty_factor=factors).at(1)
    assert model.effects("x0")[["value", "weight"]].to_numpy().tolist() == [[0, 20], [1, 10]]
    steps = X[:, 1].std() * np.array([-1, 0, 1])
    np.testing.assert_allclose(model.effects("x1").value, X[:, 1].mean() + steps)
    np.testing.assert_allclose(model.effects("x1").effect, model.coef()["x1"] * steps)


def test_dask_frames_have_effects(data):
    dd = pytest.importorskip("dask.dataframe")
    formula = "y ~ log(a) + male + g"
    lazy = penreg.fit(formula, dd.from_pandas(data, 2), lambdas=[0.01], tol=1e-10).at(0.01)
    model = penreg.fit(formula, data, lambdas=[0.01], tol=1e-10).at(0.01)
    pd.testing.assert_frame_equal(lazy.effects(), model.effects())


@pytest.mark.parametrize("name", ["binomial", "cox", "gaussian_group", "xy_named"])
def test_a_version_1_file_shows_its_straight_terms_and_factors(name):
    model = penreg.load(OLD_FILES / f"{name}.json")
    coef = model.coef()
    table = model.effects("a")
    np.testing.assert_allclose(np.diff(table.effect) / np.diff(table.value), coef["a"])
    if levels := [label for label in coef.index if label.startswith("region[T.")]:
        np.testing.assert_allclose(model.effects("region").effect, [0, *coef[levels]])
    assert model.effects().weight.isna().all()


def test_a_model_is_still_made_after_its_data_has_changed():
    X = np.random.default_rng(0).normal(size=(70_000, 2))
    spread = X[:, 0].std()
    path = penreg.fit_xy(X, X[:, 0], lambdas=[0.1])
    X *= 100
    np.testing.assert_allclose(np.diff(path.at(0.1).effects("x0").value), spread)


def test_a_file_without_profiles_does_what_it_can(data, tmp_path):
    model = penreg.fit("y ~ log(a) + b + g", data).at(0.001)
    model.save(tmp_path / "model.json")
    saved = json.loads((tmp_path / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(saved | {"profiles": None}))
    old = penreg.load(tmp_path / "model.json")
    with pytest.warns(PenregWarning, match="'a'.*left out"):
        assert set(old.effects().variable) == {"b", "g"}
    with pytest.raises(PenregError, match=r"0\.1\.0.*at=\["):
        old.effects("a")
    effects = old.effects("a", at=[1, np.e]).effect
    assert effects.tolist() == pytest.approx([0, model.coef()["log(a)"]])


@pytest.mark.parametrize(
    "change", [{"values": [2, 1]}, {"values": ["a", "b"]}, {"weights": [1]}, {"name": "other"}]
)
def test_a_damaged_profile_is_refused(data, tmp_path, change):
    penreg.fit("y ~ male", data).at(0.01).save(tmp_path / "model.json")
    saved = json.loads((tmp_path / "model.json").read_text())
    saved["profiles"]["columns"][0] |= change
    (tmp_path / "model.json").write_text(json.dumps(saved))
    with pytest.raises(PenregError, match=r"damaged.*profiles"):
        penreg.load(tmp_path / "model.json")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"variable": "mael"}, "Did you mean 'male'"),
        ({"variable": "b:g"}, "name one of those"),
        ({"variable": []}, "a name or a list"),
        ({"at": [1]}, "at is for one variable"),
        ({"variable": "g", "reference": "z"}, "'z', which is not a level of 'g'"),
        ({"variable": "b", "at": [1, None]}, "none missing"),
        ({"variable": "b", "at": [np.inf]}, "finite numbers"),
        ({"variable": "b", "reference": [1, 2]}, "one value"),
    ],
)
def test_bad_arguments_are_explained(data, arguments, message):
    model = penreg.fit("y ~ male + b * g", data, lambdas=[0.01]).at(0.01)
    with pytest.raises(PenregError, match=message):
        model.effects(**arguments)


def test_a_long_column_is_profiled_from_a_sample_of_its_rows():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 3, size=(30_000, 50)).astype(float)
    table = penreg.fit_xy(X, X[:, 7], lambdas=[0.1]).at(0.1).effects("x7")
    assert table.value.tolist() == [0, 1, 2]
    assert table.weight.sum() == pytest.approx(len(X))
    np.testing.assert_allclose(table.weight, np.bincount(X[:, 7].astype(int)), rtol=0.03)


def test_a_rare_indicator_in_a_long_column_has_its_exact_weights():
    X = np.random.default_rng(0).normal(size=(30_000, 20))
    X[:, 0] = np.arange(len(X)) < 2
    table = penreg.fit_xy(X, X[:, 0] + X[:, 1], lambdas=[0]).at(0).effects("x0")
    assert table.value.tolist() == [0, 1]
    assert table.weight.tolist() == [29_998, 2]


def test_an_indicator_of_gaps_has_its_own_rows(data):
    gappy = data.assign(b=data.b.mask(data.index < 30))
    model = penreg.fit("y ~ b + is.na(b)", gappy, missing="mean", lambdas=[0]).at(0)
    table = model.effects("is.na(b)")
    assert table.effect.tolist() == [0, model.coef()["is.na(b)[T.True]"]]
    assert table.weight.tolist() == [len(data) - 30, 30]


def test_durations_and_functions_of_your_own(data):
    def is_q(g):
        return np.asarray(g == "q", dtype=float)

    waits = data.assign(wait=pd.to_timedelta(data.k, "h"))
    model = penreg.fit("y ~ as.numeric(wait) + is_q(g)", waits, lambdas=[0]).at(0)
    _, per_day, of_q = model.coef()
    table = model.effects("wait")
    assert table.value.tolist() == [pd.Timedelta(hours=k) for k in range(1, 6)]
    np.testing.assert_allclose(np.diff(table.effect), per_day / 24)
    np.testing.assert_allclose(model.effects("g").effect, [0, of_q, 0])
    assert model.plot_effect("wait").get_xlabel() == "Days"
