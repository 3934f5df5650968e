"""Predictions for rows with new levels, gaps and absent columns."""

import json
import lzma
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from saved import pickled
from scipy import sparse

import penreg
from penreg import PenregError
from penreg.sklearn import PenalizedClassifier, PenalizedRegressor


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    n = 240
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc"))
    data["g"] = rng.choice(list("uvw"), n, p=[0.5, 0.3, 0.2])
    data["h"] = rng.choice(list("pq"), n, p=[0.3, 0.7])
    data["w"] = rng.uniform(0.1, 1, n) + 2 * (data.g == "w")
    effect = data.g.map({"u": 0, "v": 1, "w": -1.5}) * (1 + data.b + (data.h == "p"))
    data["y"] = 6 * data.a + effect + rng.normal(size=n)
    data["kind"] = pd.cut(effect + rng.normal(size=n), [-99, -0.5, 0.5, 99], labels=list("xyz"))
    data["time"] = rng.exponential(np.exp(-effect / 2))
    data["status"] = rng.random(n) < 0.8
    return data


def averaged(result, new, shares, name="g", **options):
    """The definition: the mean link over the levels, weighted as the training rows are."""
    links = [
        share * result.predict(new.assign(**{name: level}), type="link", **options)
        for level, share in shares.items()
    ]
    return sum(links) / shares.sum()


@pytest.mark.parametrize("contrasts", ["treatment", "onehot"])
@pytest.mark.parametrize(
    "formula",
    ["y ~ a + g", "y ~ g - 1", "y ~ b * g * h", "y ~ h:g", "y ~ c + g:poly(b, 2)", "y ~ h / g",
     "y ~ C(g, ref='w', levels=c('v', 'w', 'u'))", "y ~ factor(g, levels=c('w', 'u', 'v'))",
     "kind ~ g * b",
     "y ~ factor(g, levels=c('w', 'u', 'v'), labels=c('x', 'y', 'new'))",
     "Surv(time, status) ~ g * h"],
)  # fmt: skip
def test_a_new_level_gets_the_weighted_average_effect(rows, formula, contrasts, tmp_path):
    options = {"family": "multinomial"} if formula.startswith("kind") else {}
    path = penreg.fit(formula, rows, weights="w", contrasts=contrasts, n_lambdas=8, **options)
    model = path.at(path.lambdas[3])
    model.save(tmp_path / "model.json")
    shares = rows.groupby("g").w.sum()
    new = rows.head(9)
    is_new = new.index % 2 == 0
    mixed = new.assign(g=new.g.mask(is_new, "new"))

    copies = [penreg.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))]
    for result in (path, model, *copies):
        link = result.predict(mixed, type="link", unseen="average")
        assert_allclose(link[is_new], averaged(result, new, shares)[is_new], atol=1e-12)
        assert_allclose(link[~is_new], result.predict(new, type="link")[~is_new], atol=1e-12)


def test_new_levels_of_two_factors_are_averaged_in_turn(rows):
    model = penreg.fit("y ~ b * g * h", rows).at(0.001)
    new = rows.head(4).assign(h="new")

    wanted = averaged(model, new, rows.g.value_counts(), unseen="average")

    assert_allclose(model.predict(new.assign(g="new"), unseen="average"), wanted)
    with pytest.raises(PenregError, match=r"(?s)'g' has the level.*'h' has the.*unseen='average'"):
        model.predict(new.assign(g="new"))


def test_counts_of_trials_weigh_in_the_average():
    data = pd.DataFrame({"g": list("uvw"), "yes": [10, 3, 1], "no": [80, 2, 4]})
    model = penreg.fit("cbind(yes, no) ~ g", data, family="binomial", tol=1e-10).at(0)

    link = model.predict({"g": "new"}, type="link", unseen="average")

    assert_allclose(link, np.log(data.yes / data.no) @ [0.9, 0.05, 0.05], rtol=1e-6)


def test_many_new_levels_keep_a_sparse_design_sparse():
    rng = np.random.default_rng(0)
    codes = rng.integers(1500, size=6000)
    data = pd.DataFrame({"g": [f"g{k}" for k in codes], "y": np.sin(codes)})
    model = penreg.fit("y ~ g", data, lambdas=[0.002]).at(0.002)

    predicted = model.predict({"g": ["new"] * 2_000_000}, unseen="average")

    assert model.n_features > 500
    assert_allclose(predicted, data.y.mean())


def test_a_gap_in_a_factor_that_had_none_is_averaged_under_mean(rows):
    new = rows.head(3)
    filling = penreg.fit("y ~ a + g * b", rows, missing="mean").at(0.01)
    dropping = penreg.fit("y ~ a + g * b", rows).at(0.01)

    assert_allclose(
        filling.predict(new.assign(g=None)), averaged(filling, new, rows.g.value_counts())
    )
    assert dropping.predict(new.assign(g=None), unseen="average").isna().all()
    assert filling.predict(new.assign(g="new"), unseen="nan").isna().all()
    with pytest.raises(PenregError, match="It knows 'u', 'v', 'w'\\."):
        filling.predict(new.assign(g="new"))


def test_assess_cv_dask_and_estimators_average_alike(rows):
    data = rows[["a", "b", "g", "y"]]
    new = data.head(20).assign(g=["new", "v"] * 10)
    lazy = dd.from_pandas(new, npartitions=3)
    cv = penreg.fit("y ~ a + g * b", data).cv()
    wanted = cv.predict(new, unseen="average")
    from_dask = penreg.fit("y ~ a + g * b", dd.from_pandas(data, npartitions=2), tol=1e-9)
    estimator = PenalizedRegressor(formula="~ a + g * b", lam=cv.lambda_1se, unseen="average")

    assert_allclose(cv.predict(lazy, unseen="average"), wanted)
    assert_allclose(from_dask.predict(new, cv.lambda_1se, unseen="average"), wanted, atol=1e-3)
    assert_allclose(estimator.fit(data, data.y).predict(new), wanted, atol=1e-3)
    for given in (new, lazy):
        assert cv.assess(given, unseen="average")["mse"] == pytest.approx(
            np.mean((new.y - wanted) ** 2)
        )


def test_an_estimator_refuses_a_new_level_unless_it_is_made_to_average(rows):
    estimator = PenalizedClassifier(formula="~ g", lam=0.01).fit(rows[["g"]], rows.kind)
    new = pd.DataFrame({"g": ["new"]})

    with pytest.raises(PenregError, match=r"set_params\(unseen='average'\)"):
        estimator.predict(new)
    assert estimator.set_params(unseen="average").predict_proba(new).sum() == pytest.approx(1)
    with pytest.raises(PenregError, match="unseen must be one of 'raise', 'average'"):
        estimator.set_params(unseen="nan").fit(rows[["g"]], rows.kind)


def test_a_new_stratum_has_a_risk_but_no_survival_curve(rows):
    model = penreg.fit("Surv(time, status) ~ g + strata(h)", rows).at(0.01)
    new = rows.head(2).assign(h=["p", "new"])

    assert model.predict(new, unseen="average").equals(model.predict(rows.head(2)))
    with pytest.raises(PenregError, match="no baseline hazard for the stratum 'new'"):
        model.predict(new, type="survival", times=[1], unseen="average")


def as_version_1(model, file):
    model.save(file)
    saved = json.loads(file.read_text())
    del saved["formula"]["shares"]
    file.write_text(json.dumps(saved | {"version": 1, "baseline": None}))
    return penreg.load(file)


@pytest.mark.parametrize("formula", ["y ~ a + g", "y ~ g * b", "y ~ g - 1"])
def test_shares_are_recovered_from_a_version_1_file(rows, formula, tmp_path):
    model = penreg.fit(formula, rows, weights="w").at(0.01)
    new = rows.head(3).assign(g="new")

    old = as_version_1(model, tmp_path / "old.json")
    old.save(tmp_path / "again.json")

    for loaded in (old, penreg.load(tmp_path / "again.json")):
        assert_allclose(loaded.predict(new, unseen="average"), model.predict(new, unseen="average"))


def test_shares_that_a_version_1_file_lacks_are_not_guessed(rows, tmp_path):
    model = penreg.fit("y ~ h + g:b", rows).at(0.001)
    old = as_version_1(model, tmp_path / "old.json")
    new = rows.head(3).assign(h="new")

    assert_allclose(old.predict(new, unseen="average"), model.predict(new, unseen="average"))
    with pytest.raises(PenregError, match=r"(?s)'g' has the level.*Fit it again"):
        old.predict(new.assign(g="new"), unseen="average")


@pytest.mark.parametrize("kind", ["model", "path", "cv"])
def test_shares_are_recovered_from_a_released_pickle(kind):
    (file,) = pickled.FOLDER.glob("49d4e34.*")
    release = pickle.loads(lzma.decompress(file.read_bytes()))
    if pd.__version__ < release["pandas"].partition(".")[0]:
        pytest.skip("pandas does not open the frames of its later releases")
    result = pickle.loads(release["results"][kind, "formula polars"][0])
    training = pickled.FORMULAS["formula polars"][1].to_pandas().dropna()
    options = {"lam": "min"} if kind == "cv" else {}

    predicted = result.predict(training.assign(region="new"), unseen="average", **options)

    shares = training.region.value_counts()
    assert_allclose(predicted, averaged(result, training, shares, "region", **options))
    assert not np.allclose(predicted, result.predict(training, **options))


def test_terms_without_a_coefficient_are_not_needed(rows):
    model = penreg.fit("y ~ c + a + g + log(w) + b:h", rows).at(n_features=1)
    new = rows.head(6)
    wanted = model.coef()["Intercept"] + model.coef()["a"] * new.a
    spoiled = new.assign(c=[np.nan, np.inf] * 3, g="new", w=0, b="text")

    for given in (new[["a", "y"]], spoiled, dd.from_pandas(spoiled, npartitions=2)):
        assert_allclose(model.predict(given), wanted)
        assert model.assess(given)["mse"] == pytest.approx(np.mean((new.y - wanted) ** 2))
    with pytest.raises(PenregError, match="needs the column 'a',"):
        model.predict(new[["c"]])


def test_an_empty_model_needs_only_its_offset(rows):
    new = rows.head(4)
    model = penreg.fit("y ~ a + g + offset(b)", rows, missing="mean").at(99)
    plain = penreg.fit("y ~ a + g", rows).at(99)

    assert_allclose(model.predict(new[["b"]]), (rows.y - rows.b).mean() + new.b)
    for given in (new[["c"]], dd.from_pandas(new[["c"]], npartitions=2)):
        assert_allclose(plain.predict(given), [rows.y.mean()] * 4)


def test_an_estimator_with_a_formula_needs_only_the_terms_that_it_uses(rows):
    estimator = PenalizedRegressor(formula="~ a + c + g", lam=3).fit(rows, rows.y)

    assert_allclose(estimator.predict(rows[["a"]].assign(c=np.nan)), estimator.predict(rows))


CONTAINERS = {
    "frame": lambda X: X,
    "array": pd.DataFrame.to_numpy,
    "sparse": lambda X: sparse.csr_array(X.to_numpy()),
    "dask": lambda X: da.from_array(X.to_numpy(), chunks=(2, 2)),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_each_lambda_of_a_matrix_fit_needs_only_its_own_columns(rows, container):
    X = rows[["c", "a", "b", "w"]]
    path = penreg.fit_xy(X, rows.y, lambdas=[99, 3, 0.001], penalty_factor=[1, 1, 1, np.inf])
    new = X.head(4).mask(np.eye(4, dtype=bool))
    coef = path.coef().to_numpy()
    wanted = coef[0] + new.fillna(0).to_numpy() @ coef[1:]
    wanted[coef[1:] != 0] = np.nan

    given = CONTAINERS[container](new)

    assert np.isnan(wanted).sum(axis=0).tolist() == [0, 1, 3]
    assert_allclose(path.predict(given), wanted)
    for column, lam in enumerate(path.lambdas):
        assert_allclose(path.predict(given, lam), wanted[:, column])


@pytest.mark.parametrize("missing", [None, "mean"])
def test_a_matrix_fit_finds_its_used_columns_by_name(rows, missing):
    model = penreg.fit_xy(rows[["c", "a", "b"]], rows.y, missing=missing).at(3)
    new = rows.head(3).assign(a=[1, np.nan, 2], c="text")
    a = new.a.fillna(rows.a.mean()) if missing else new.a

    for given in (new, new[["a"]], new[["c", "a", "b"]]):
        assert_allclose(model.predict(given), model.coef()["Intercept"] + model.coef()["a"] * a)
    with pytest.raises(PenregError, match="'a' is infinite"):
        model.predict(new.assign(a=np.inf))


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize("type", ["link", "class"])
def test_a_path_predicts_as_each_of_its_models_does(rows, type, is_lazy):
    formula = "I(y > 0) ~ a + c + g * b + log(w) + h + offset(time / 99)"
    path = penreg.fit(formula, rows, family="binomial", n_lambdas=6, lambda_min_ratio=0.003)
    new = rows.head(9).copy()
    for row, name in enumerate(["a", "b", "c", "g", "w", "time"]):
        new.loc[row, name] = np.nan
    new.loc[7, "h"] = "new"
    given = dd.from_pandas(new, npartitions=3) if is_lazy else new

    predicted = path.predict(given, type=type, unseen="nan")

    assert predicted.isna().sum().iloc[[0, -1]].tolist() == [1, 7]
    for lam in path.lambdas:
        alone = path.predict(new, lam, type=type, unseen="nan")
        pd.testing.assert_series_equal(predicted[lam], alone, check_names=False)


@pytest.mark.parametrize("column", ["a", "c", "w"])
def test_a_level_that_only_incomplete_rows_have_gives_nan(rows, column):
    data = rows.copy()
    data.loc[5, ["g", column]] = ["south", -1 if column == "w" else np.nan]
    factors = {"c": np.inf, "log(w)": np.inf}
    path = penreg.fit("y ~ a + c + log(w) + g", data, missing="drop", penalty_factor=factors)

    for given in (data, dd.from_pandas(data, npartitions=2)):
        assert np.flatnonzero(path.predict(given, 0.01).isna()).tolist() == [5]
    assert np.flatnonzero(path.predict(data).isna().any(axis=1)).tolist() == [5]
    assert "239 used" in str(path.at(0.01).assess(data))
    with pytest.raises(PenregError, match="'south'"):
        path.predict(rows.assign(g="south"), 0.01)


@pytest.mark.parametrize("term", ["C(code)", "(1 | code)"])
def test_codes_that_have_lost_their_leading_zeros_keep_their_levels(term):
    rng = np.random.default_rng(0)
    numbers = np.repeat(np.arange(1, 21), 10)
    data = pd.DataFrame({"x": rng.normal(size=200), "code": [f"{k:03}" for k in numbers]})
    data["y"] = 3 * rng.normal(size=21)[numbers] + rng.normal(size=200)
    model = penreg.fit(f"y ~ x + {term}", data).at(0.001)

    assert model.predict(data.assign(code=numbers)).equals(model.predict(data))
