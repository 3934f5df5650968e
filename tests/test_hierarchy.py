"""hierarchy=True: optimal for the documented penalty, and hierarchical in every model."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import nnls
from scipy.special import expit

import penreg
from penreg import PenregError
from penreg.formula import pairs
from penreg.matrices.paired import Paired
from penreg.sklearn import PenalizedRegressor

ALL_PAIRS = "(a + b + c + g + h)^2"
SHORT = {"n_lambdas": 8, "lambda_min_ratio": 0.02}


def simulated(n=240, seed=0):
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, n))
    b = 0.6 * a + 0.8 * b
    g, h = rng.choice(list("uvw"), n, p=[0.2, 0.5, 0.3]), rng.choice(list("xy"), n)
    eta = 0.5 * a + 0.6 * a * c + 0.8 * b * (g == "v") - 0.7 * (g == "w") * (h == "y")
    data = pd.DataFrame({"a": a + 40, "b": b, "c": np.exp(c / 2), "g": g, "h": h})
    return data.assign(
        y=eta + rng.normal(size=n),
        event=(rng.random(n) < expit(eta)).astype(int),
        count=rng.poisson(np.exp(eta / 2)),
        time=rng.exponential(np.exp(-eta)),
        grade=pd.cut(eta + rng.logistic(size=n), [-np.inf, -1, 1, np.inf]),
        w=rng.uniform(0.5, 2, n),
        o=rng.normal(scale=0.2, size=n),
    )


@pytest.fixture(scope="module")
def data():
    return simulated()


@pytest.fixture(params=["formed", "unformed"])
def storage(request, monkeypatch):
    if request.param == "unformed":
        monkeypatch.setattr(pairs, "_MOST_ENTRIES_FORMED", 0)
        monkeypatch.setattr(pairs, "_LEAST_SAVING", 0)
    return request.param


def terms_in_use(coef):
    names = coef.index[coef != 0].drop("Intercept", errors="ignore")
    return set(names.str.replace(r"\[[^]]*\]", "", regex=True))


def assert_hierarchical(coef):
    """Check every column of coefficients; return how many interactions there were."""
    count = 0
    for _, column in pd.DataFrame(coef).dropna(axis=1).items():
        terms = terms_in_use(column)
        assert {part for term in terms for part in term.split(":")} <= terms
        count += sum(":" in term for term in terms)
    return count


def added_to(known, columns):
    return columns - known @ np.linalg.lstsq(known, columns, rcond=None)[0]


def orthonormal(columns, roots):
    """Return a basis of what the weighted columns add to the constant."""
    rest = added_to(roots[:, None], columns * roots[:, None])
    vectors, sizes, _ = np.linalg.svd(rest, full_matrices=False)
    return vectors[:, sizes > 1e-9]


def interaction_of(one, other, roots):
    """Return what the products of two bases add to them, in columns whose norm is 1."""
    # Of independent variables, these would be orthonormal.
    products = np.einsum("ij,ik->ijk", one, other / roots[:, None]).reshape(len(roots), -1)
    rest = added_to(np.column_stack([roots, one, other]), products)
    norm = (rest.T @ rest + np.eye(rest.shape[1])) / 2
    return rest @ np.linalg.inv(np.linalg.cholesky(norm)).T


def groups_of(data, roots, factors):
    """Return each group's orthonormal blocks side by side, and its weight."""
    columns = {name: data[[name]].to_numpy() for name in "abc"}
    columns |= {name: pd.get_dummies(data[name]).to_numpy(float) for name in "gh"}
    bases = {name: orthonormal(values, roots) for name, values in columns.items()}
    squares = {name: factors.get(name, 1) ** 2 * bases[name].shape[1] for name in bases}
    groups = [(bases[name], np.sqrt(squares[name])) for name in bases]
    for one, other in itertools.combinations(columns, 2):
        own = interaction_of(bases[one], bases[other], roots)
        square = squares[one] + squares[other]
        square += factors.get(f"{one}:{other}", 1) ** 2 * own.shape[1]
        groups.append((np.column_stack([bases[one], bases[other], own]), np.sqrt(square)))
    return groups


def residuals_of(family, data, eta):
    if family == "cox":
        risks = data["w"].to_numpy() * np.exp(eta)
        is_at_risk = data["time"].to_numpy()[:, None] >= data["time"].to_numpy()
        hazards = (data["w"] * data["event"]).to_numpy() / (risks @ is_at_risk)
        return data["event"].to_numpy() - np.exp(eta) * (is_at_risk @ hazards)
    mean = {"gaussian": eta, "binomial": expit(eta), "poisson": np.exp(eta)}[family]
    return data[RESPONSES[family]].to_numpy() - mean


def assert_optimal(path, data, family, factors=None, scale=1.0):
    """No group's score is above its threshold, and those at it can make up the whole fit."""
    shares = data["w"].to_numpy() / data["w"].sum()
    roots = np.sqrt(shares)
    groups = groups_of(data, roots, factors or {})
    for lam, eta in path.predict(data, type="link").items():
        residuals = roots * residuals_of(family, data, eta.to_numpy())
        directions = [np.zeros(len(data))]
        for basis, weight in groups:
            scores = basis.T @ residuals
            excess = np.linalg.norm(scores) / lam - weight * scale
            assert excess < 1e-5
            if weight == 0:
                directions += [*basis.T, *-basis.T]
            elif excess > -1e-5:
                directions.append(basis @ scores)
        fit = eta.to_numpy() - data["o"].to_numpy()
        assert nnls(np.transpose(directions), roots * (fit - shares @ fit))[1] < 1e-5


RESPONSES = {"gaussian": "y", "binomial": "event", "poisson": "count", "cox": "Surv(time, event)"}


def fitted(data, family="gaussian", **options):
    formula = f"{RESPONSES[family]} ~ {ALL_PAIRS} + offset(o)"
    return penreg.fit(formula, data, family=family, weights="w", hierarchy=True, **SHORT | options)


@pytest.mark.parametrize("family", RESPONSES)
def test_solutions_are_optimal_and_hierarchical(data, family, storage):
    path = fitted(data, family, tol=1e-8)

    assert isinstance(path._posed.matrix, Paired) == (storage == "unformed")
    assert_optimal(path, data, family)
    assert assert_hierarchical(path.coef()) > 10
    assert path.table["nonzero"].tolist() == [len(terms_in_use(c)) for _, c in path.coef().items()]
    assert path.table["nonzero"][0] == 0 < path.at(0.999 * path.lambdas[0]).n_features


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_penalty_factors_weigh_each_part_of_a_group(data, family):
    factors = {"a": 0, "b": 0, "a:b": 0, "g": 2, "a:c": 0.5}
    path = fitted(data, family, tol=1e-8, penalty_factor=factors)

    mean_factor = (0.5 + 2 * 2 + 14) / 20
    assert_optimal(path, data, family, factors, scale=1 / mean_factor)
    assert path.at(path.lambdas[0]).selected == ["a", "b", "a:b"]


def test_an_excluded_main_effect_takes_its_interactions_with_it(data):
    model = fitted(data, penalty_factor={"c": np.inf}).at(1e-3)

    assert len(model.selected) == 10
    assert not any("c" in term for term in model.selected)


def test_lambda_0_is_least_squares(data):
    model = fitted(data).at(0)

    plain = penreg.fit(f"y ~ {ALL_PAIRS} + offset(o)", data, weights="w", lambdas=[0])
    assert_allclose(model.coef(), plain.coef(0), rtol=1e-6)
    assert model.df == 20


def test_the_fit_depends_on_no_origin_unit_or_reference_level(data):
    other = data.assign(a=data["a"] * 1e-3 - 2, g=pd.Categorical(data["g"], list("wuv")))

    expected = fitted(data, tol=1e-8).predict(data)
    assert_allclose(fitted(other, tol=1e-8).predict(other), expected, atol=1e-5)
    assert_allclose(fitted(data, tol=1e-8, contrasts="onehot").predict(data), expected, atol=1e-5)


def test_what_no_row_shows_depends_on_no_origin_or_reference_level(data):
    """The level z has one row, and so no slope; and no row has both u and x."""
    rows = data[(data["g"] != "u") | (data["h"] != "x")].copy()
    rows.loc[rows.index[0], "g"] = "z"
    new = data.assign(g=np.resize(list("zu"), len(data)), h="x")

    def recoded(frame):
        return frame.assign(
            a=frame["a"] - 40,
            g=pd.Categorical(frame["g"], list("zwuv")),
            h=pd.Categorical(frame["h"], list("yx")),
        )

    path = fitted(rows, tol=1e-9)
    assert {"a:g", "g:h"} <= set(path.at(path.lambdas[-1]).selected)
    other = fitted(recoded(rows), tol=1e-9)
    assert_allclose(other.predict(recoded(new)), path.predict(new), atol=1e-5)
    assert_allclose(other.predict(recoded(new), 0), path.predict(new, 1e-8), atol=1e-3)
    assert "constant" not in str(other.summary()) + str(path.summary())


def test_a_family_without_an_intercept_ignores_its_removal(data):
    options = {"hierarchy": True, "tol": 1e-9, **SHORT}
    usual = penreg.fit("Surv(time, event) ~ (b + g + h)^2", data, **options)
    without = penreg.fit("Surv(time, event) ~ 0 + (b + g + h)^2", data, **options)

    assert_allclose(without.predict(data), usual.predict(data), rtol=1e-5)


def test_a_slope_that_rests_on_two_close_rows_is_shrunk(data):
    rows = data.copy()
    rows.loc[:1, "g"] = "z"
    rows.loc[:1, "b"] = [0.5, 0.501]
    rows.loc[:1, "y"] = [-1, 1]
    model = penreg.fit("y ~ b * g", rows, hierarchy=True).at(0.03)

    assert "b:g" in model.selected
    assert abs(model.coef()["b:g[T.z]"]) < 1


def moved(data, **shifts):
    """Return numbers on a grid that survives the shifts exactly, before and after those."""
    near = data.assign(**{name: (data[name] * 64).round() / 64 for name in shifts})
    return near, near.assign(**{name: near[name] + shift for name, shift in shifts.items()})


@pytest.mark.parametrize("shifts", [{"a": 1e6}, {"b": -1e9}, {"a": 1e9, "b": 1e7, "c": 1e9}])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_columns_far_from_0_get_their_interactions(data, shifts, family, storage):
    near, far = moved(data, **shifts)
    formula = f"{RESPONSES[family]} ~ {ALL_PAIRS}"
    options = {"family": family, "hierarchy": True, "tol": 1e-9, **SHORT}
    expected = penreg.fit(formula, near, **options)
    path = penreg.fit(formula, far, **options)
    assert_allclose(path.predict(far), expected.predict(near), atol=1e-5)
    assert_allclose(path.cv(3).table["mean"], expected.cv(3).table["mean"], atol=1e-6)
    products = path.coef().index.str.contains(":")
    assert_allclose(path.coef()[products], expected.coef()[products], atol=1e-6)
    assert {"a:c", "b:g"} <= set(path.at(path.lambdas[-1]).selected)


def test_coefficients_of_far_columns_are_on_the_formulas_own_products(data, tmp_path):
    _, far = moved(data, a=1e6, c=2e4)
    formula = "y ~ (a + I(2 * c) + g)^2"
    path = penreg.fit(formula, far, hierarchy=True, tol=1e-9, **SHORT)
    model = path.at(path.lambdas[-1])
    own_columns = penreg.fit(formula, far, lambdas=[1.0]).at(1.0).matrix(far)
    assert_allclose(own_columns @ model.coef(), model.predict(far), atol=1e-4)
    assert_allclose(model.matrix(far), own_columns, rtol=0)
    assert_allclose(path.coef().iloc[:, -1], model.coef(), rtol=1e-12)
    assert "Centred in pairs" in str(model.summary())
    model.save(tmp_path / "model.json")
    for restored in (penreg.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert_allclose(restored.predict(far), model.predict(far), rtol=0)
        assert_allclose(restored.coef(), model.coef(), rtol=0)


def test_far_columns_of_dask_data_get_their_interactions(data):
    dd = pytest.importorskip("dask.dataframe")
    near, far = moved(data, a=1e9, c=1e8)
    options = {"hierarchy": True, "tol": 1e-9, **SHORT}
    path = penreg.fit(f"y ~ {ALL_PAIRS}", dd.from_pandas(far, npartitions=3), **options)
    expected = penreg.fit(f"y ~ {ALL_PAIRS}", near, **options)
    assert_allclose(path.predict(far), expected.predict(near), atol=1e-5)


def test_correlated_main_effects_of_opposite_sign_bring_in_no_interaction():
    rng = np.random.default_rng(0)
    a, noise = rng.normal(size=(2, 500))
    data = pd.DataFrame({"a": a, "b": 0.8 * a + 0.6 * noise})
    data["y"] = data["a"] - data["b"]

    path = penreg.fit("y ~ a * b", data, hierarchy=True)
    assert path.at(path.lambdas[-1]).selected == ["a", "b"]


def test_a_pure_interaction_is_reported_with_its_main_effects():
    data = pd.DataFrame(list(itertools.product([-1.0, 1.0], repeat=3)) * 4, columns=list("abc"))
    data["y"] = data["a"] * data["b"]

    model = penreg.fit("y ~ .^2", data, hierarchy=True).at(0.2)
    assert model.selected == ["a", "b", "a:b"]
    assert model.n_features == 3
    assert model.coef()["a:b"] == pytest.approx(1 - 0.2 * np.sqrt(3), abs=1e-4)


def test_nested_factors_have_no_interaction(data):
    nested = data.assign(k=data["g"] + data["h"])

    path = penreg.fit("y ~ g * k", nested, hierarchy=True)
    assert assert_hierarchical(path.coef()) == 0


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (f"y ~ {ALL_PAIRS}", {"alpha": 0.5}),
        (f"y ~ {ALL_PAIRS}", {"penalty": "mcp"}),
        (f"y ~ {ALL_PAIRS}", {"adaptive": True}),
        (f"y ~ {ALL_PAIRS}", {"family": "huber"}),
        (f"y ~ {ALL_PAIRS}", {"family": "quantile"}),
        (f"count ~ {ALL_PAIRS}", {"family": "negbin"}),
        (f"count ~ {ALL_PAIRS}", {"family": "tweedie"}),
        (f"time ~ {ALL_PAIRS}", {"family": "gamma"}),
        (f"grade ~ {ALL_PAIRS}", {"family": "ordinal"}),
        ("g ~ (a + b + y)^2", {"family": "multinomial"}),
        ("y ~ (a + b + c)^2 + (1 | g)", {}),
        ("y ~ (a + b + c)^2 | g", {}),
        ("y ~ ns(a, 3) * c + g * b", {}),
        ("y ~ (s(a) + s(b) + s(c) + s(g) + s(h))^2", {}),
        ("event ~ s(a) * c + s(b) * g", {"family": "binomial"}),
    ],
)
def test_hierarchy_holds_with_other_families_penalties_and_terms(data, formula, options):
    path = penreg.fit(formula, data, hierarchy=True, **SHORT, **options)

    assert assert_hierarchical(path.coef()) > 0
    assert np.isfinite(path.cv(3).table["mean"]).all()


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_relaxed_fit_is_the_unpenalized_one_on_the_selected_terms(data, family, storage):
    path = fitted(data, family, relax=True)
    model = path.at(path.lambdas[3], gamma=0)

    formula = f"{RESPONSES[family]} ~ {' + '.join(model.selected)} + offset(o)"
    plain = penreg.fit(formula, data, family=family, weights="w", lambdas=[0]).at(0)
    assert_allclose(model.predict(data), plain.predict(data), atol=1e-6)
    assert model.df == plain.df
    assert assert_hierarchical(path.coef(gamma=0.5)) > 0
    assert_hierarchical(path.cv(3).coef("min"))


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_fold_is_fitted_as_its_training_rows_alone_would_be(data, family, storage):
    folds = np.arange(len(data)) % 3
    path = fitted(data, family, tol=1e-8)
    lam = path.lambdas[4]

    alone = fitted(data[folds != 0], family, tol=1e-8).predict(data[folds == 0], lam)
    assert_allclose(path.cv(folds).out_of_fold(lam)[folds == 0], alone, atol=1e-5)


def test_results_speak_of_terms(data):
    path = fitted(data)
    model = path.at(criterion="bic")
    frequencies = path.stability(fits=10, n_features=5).table["frequency"]

    assert {"a", "c", "a:c", "b", "g", "b:g"} <= set(model.selected)
    assert "Hierarchical lasso model" in str(model.summary())
    assert len(path.at(n_features=4).selected) == 4
    assert fitted(data, max_features=4).table["nonzero"].max() <= 4
    assert len(frequencies) == 15
    for term, frequency in frequencies.items():
        assert frequency <= frequencies[term.split(":")].min()


def test_a_default_path_ends_among_the_pairs_and_cv_goes_further_if_that_helps():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, 16))
    y = np.einsum("ij,jk,ik->i", X, np.triu(rng.normal(size=(16, 16)), 1), X)
    data = pd.DataFrame(X).add_prefix("x").assign(y=y + rng.normal(size=800))

    path = penreg.fit("y ~ .^2", data, hierarchy=True)
    whole = penreg.fit("y ~ .^2", data, hierarchy=True, lambda_min_ratio=1e-4)
    assert 16 + 30 <= path.table["nonzero"].iloc[-1] < 100
    assert whole.table["nonzero"].iloc[-1] > 125
    assert path.cv(3).table["mean"].min() == pytest.approx(whole.cv(3).table["mean"].min(), 0.01)


def test_results_survive_saving_and_pickling(data, storage, tmp_path):
    cv = fitted(data).cv(3)
    model = cv.at("min")
    model.save(tmp_path / "model.json")
    loaded = penreg.load(tmp_path / "model.json")
    unpickled = pickle.loads(pickle.dumps(cv))

    assert loaded.selected == model.selected
    assert str(loaded.summary()) == str(model.summary())
    assert loaded.predict(data).equals(model.predict(data))
    assert_allclose(unpickled.path.coef(0.05), cv.path.coef(0.05))


def test_an_estimator_fits_the_same_model(data):
    columns = data[["a", "b", "c", "g"]]
    estimator = PenalizedRegressor(formula=".^2", hierarchy=True, lam=0.1).fit(columns, data["y"])

    path = penreg.fit("y ~ (a + b + c + g)^2", data, hierarchy=True, tol=1e-8)
    assert_allclose(estimator.predict(columns), path.predict(data, 0.1), atol=1e-6)


def test_dask_data_give_the_same_fit(data, storage):
    dd = pytest.importorskip("dask.dataframe")

    lazy = fitted(dd.from_pandas(data.drop(columns="grade"), 3), tol=1e-8)
    assert_allclose(lazy.predict(data), fitted(data, tol=1e-8).predict(data), atol=1e-5)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ a + a:b", {}, "needs both main effects of 'a:b'"),
        ("y ~ 0 + g * b", {}, "without an intercept"),
        ("y ~ a * b * c", {}, "three or more variables, as in 'a:b:c'"),
        ("y ~ a * b", {"group": [1, 1, 2]}, "groups of your own"),
        ("y ~ a * b", {"standardize": False}, "hierarchy=True is not supported with standardize"),
        ("y ~ a * b", {"penalty": penreg.SparseGroup()}, "could keep an interaction"),
        ("y ~ a * b", {"lower": {"a": 0}}, "not supported on an interaction or its main effects"),
        ("y ~ a * b", {"penalty_factor": {"a:b": 0}}, "forces in 'a:b'"),
    ],
)
def test_what_cannot_be_hierarchical_is_refused(data, formula, options, message):
    with pytest.raises(PenregError, match=message):
        penreg.fit(formula, data, hierarchy=True, **options)


def test_a_matrix_has_no_hierarchy(data):
    with pytest.raises(PenregError, match="needs a formula"):
        penreg.fit_xy(data[["a", "b"]], data["y"], hierarchy=True)


@pytest.mark.parametrize("seed", range(3))
def test_relaxed_fits_do_not_depend_on_the_origin_of_a_year(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(500, 3)), columns=["a", "b", "c"])
    frame["year"] = rng.integers(1995, 2024, 500)
    frame["rare"] = 1 * (rng.random(500) < 0.01)
    shares = 1 / np.arange(1, 16) ** 2
    frame["region"] = pd.Categorical(rng.choice(15, 500, p=shares / shares.sum()))
    frame["y"] = frame["a"] + rng.normal(size=500)

    predictions = []
    for table in (frame, frame.assign(year=frame["year"] - 2009)):
        path = penreg.fit("y ~ .^2", table, hierarchy=True, n_lambdas=20)
        predictions.append([path.at(lam, gamma=0).predict(table) for lam in path.lambdas[:12]])

    assert_allclose(*predictions, atol=1e-4)
