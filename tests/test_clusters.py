"""`cluster(id)` equals `groups="id"` wherever rows are dealt."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold, KFold

import penreg
from penreg import PenregError
from penreg.sklearn import PenalizedRegressor


@pytest.fixture(scope="module")
def visits():
    rng = np.random.default_rng(0)
    person = rng.permutation(np.repeat(np.arange(30), 4))
    data = pd.DataFrame(rng.normal(size=(120, 4)), columns=list("abcd"))
    data["y"] = data["a"] + rng.normal(size=30)[person] + rng.normal(size=120)
    return data.assign(id=[f"{'pP'[k % 2]}{k}" for k in person])


@pytest.fixture(scope="module")
def paths(visits):
    return penreg.fit("y ~ . + cluster(id)", visits), penreg.fit("y ~ . - id", visits)


def assert_same_cv(one, other):
    pd.testing.assert_frame_equal(one.table, other.table)
    assert one.folds.equals(other.folds)


@pytest.mark.parametrize("folds", [5, "loo", GroupKFold(4)])
def test_cv_deals_clusters_as_it_deals_groups(paths, folds):
    clustered, plain = paths
    assert_same_cv(clustered.cv(folds), plain.cv(folds, groups="id"))


def test_a_ridge_leaves_out_clusters_and_not_rows(visits):
    cv = penreg.fit("y ~ . + cluster(id)", visits, alpha=0, n_lambdas=5).cv("loo")
    assert cv.folds.equals(visits["id"].rename("fold"))


def test_stability_halves_clusters(paths):
    clustered, plain = paths
    assert clustered.stability(10).table.equals(plain.stability(10, groups="id").table)


@pytest.mark.parametrize(("method", "repeats"), [("nested", 1), ("bootstrap", 3)])
def test_validation_resamples_clusters(paths, method, repeats):
    clustered, plain = paths
    found = clustered.cv(3).validate(method, repeats=repeats)
    expected = plain.cv(3, groups="id").validate(method, repeats=repeats)
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame())


@pytest.mark.parametrize("how", [{}, {"method": "split"}, {"method": "double", "terms": "a"}])
def test_inference_clusters_its_errors(paths, how):
    clustered, plain = paths
    found = clustered.inference(**how).to_frame()
    assert found.equals(plain.inference(groups="id", **how).to_frame())
    assert not found.equals(plain.inference(**how).to_frame())


def test_prediction_intervals_rest_on_held_out_clusters(paths, visits):
    clustered, plain = paths
    new = visits.drop(columns="id")
    expected = plain.cv(groups="id").predict(new, interval=0.9)
    assert clustered.cv().predict(new, interval=0.9).equals(expected)


def test_a_saved_model_resamples_the_clusters_of_new_rows(paths, visits, tmp_path):
    clustered, plain = paths
    clustered.at(0.1).save(tmp_path / "model.json")
    model = penreg.load(tmp_path / "model.json")
    how = {"interval": 0.9, "repeats": 50}
    expected = plain.at(0.1).assess(visits, groups="id", **how).to_frame()
    assert model.assess(visits, **how).to_frame().equals(expected)

    anonymous = visits.drop(columns="id")
    assert model.assess(anonymous)["mse"] == expected.iloc[:, 0]["mse"]
    assert model.assess(anonymous, groups=visits["id"], **how).to_frame().equals(expected)
    with pytest.raises(PenregError, match="lack the column 'id'"):
        model.assess(anonymous, **how)


def test_a_pickled_path_keeps_its_clusters(paths):
    assert_same_cv(pickle.loads(pickle.dumps(paths[0])).cv(), paths[0].cv())


def test_the_summary_counts_clusters(paths):
    assert "30, by id" in str(paths[0].summary())


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ a + b{} | id",
        "y ~ a + b{} + (1 | id)",
        "Surv(exp(y), b > -1) ~ a + c{} + strata(d > 0)",
    ],
)
def test_clusters_go_with_other_roles(visits, formula):
    found = penreg.fit(formula.format(" + cluster(id)"), visits, n_lambdas=5).cv(3)
    assert_same_cv(found, penreg.fit(formula.format(""), visits, n_lambdas=5).cv(3, groups="id"))


def test_a_row_that_is_not_used_needs_no_cluster(visits):
    data = visits.assign(w=1.0)
    data.loc[[0, 1], "id"] = None
    data.loc[0, "a"] = np.nan
    data.loc[1, "w"] = 0
    how = {"weights": "w", "missing": "drop"}
    expected = penreg.fit("y ~ . - id", data, **how).cv(groups="id")
    assert_same_cv(penreg.fit("y ~ . + cluster(id)", data, **how).cv(), expected)


def test_whole_numbers_too_large_for_a_float_stay_apart(visits):
    data = visits.assign(id=2**60 + pd.factorize(visits["id"])[0])
    assert "30, by id" in str(penreg.fit("y ~ . + cluster(id)", data).summary())


def test_clusters_of_a_dask_frame(paths, visits):
    dd = pytest.importorskip("dask.dataframe")
    lazy = dd.from_pandas(visits, npartitions=2)
    cv = penreg.fit("y ~ . + cluster(id)", lazy, n_lambdas=3).cv(3)
    assert cv.folds.equals(paths[0].cv(3).folds)
    assert "30 groups" in str(cv.assess(lazy, interval=0.9, repeats=50).summary())


def test_an_estimator_reads_clusters_from_its_formula(visits):
    X, y = visits.drop(columns="y"), visits["y"]
    found = PenalizedRegressor(formula=". + cluster(id)", cv=40).fit(X, y)
    expected = PenalizedRegressor(formula=". - id", cv=40).fit(X, y, groups="id")
    assert found.cv_table_.equals(expected.cv_table_)
    np.testing.assert_array_equal(found.predict(X.drop(columns="id")), expected.predict(X))


def test_a_learning_curve_holds_out_whole_clusters(visits):
    """The rows of a cluster are copies, so a wide fit predicts those that it has seen."""
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.normal(size=(30, 41))).add_prefix("x").assign(id=range(30))
    data = pd.concat([people] * 4, ignore_index=True)
    how = {"lam": 1e-3, "sizes": [90]}
    assert penreg.learning_curve("x0 ~ . - id", data, **how).table["held_out"][0] < 0.1
    assert penreg.learning_curve("x0 ~ . + cluster(id)", data, **how).table["held_out"][0] > 0.5
    with pytest.raises(PenregError, match="the same cluster"):
        penreg.learning_curve(["y ~ a", "y ~ a + cluster(id)"], visits)


def test_matched_sets_lie_within_clusters(visits):
    data = visits.sort_values("id").assign(pair=np.arange(120) // 2, case=np.arange(120) % 2)
    cv = penreg.fit("case ~ a + b + strata(pair) + cluster(id)", data, family="binomial").cv(3)
    assert cv.folds.groupby(data["id"]).nunique().max() == 1
    with pytest.raises(PenregError, match="parts the rows of a matched set"):
        penreg.fit("case ~ a + b + strata(id) + cluster(pair)", data, family="binomial")


def test_groups_and_folds_may_hold_whole_clusters(paths, visits):
    clustered, plain = paths
    site = pd.factorize(visits["id"])[0] % 6
    assert_same_cv(clustered.cv(3, groups=site), plain.cv(3, groups=site))
    assert_same_cv(clustered.cv(site), plain.cv(site))


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_groups_and_folds_may_not_part_a_cluster(paths, visits):
    path = paths[0]
    by_row = np.arange(120) % 5
    for folds in (by_row, KFold(3)):
        with pytest.raises(PenregError, match="part the rows of the cluster '[pP]"):
            path.cv(folds)
    with pytest.raises(PenregError, match="groups parts rows"):
        path.cv(3, groups=by_row)
    with pytest.raises(PenregError, match="groups parts rows"):
        path.stability(groups=by_row)
    with pytest.raises(PenregError, match="groups parts rows"):
        path.at(0.1).assess(visits, interval=0.9, groups=by_row)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ a + cluster(id) + cluster(b)", "takes one cluster"),
        ("y ~ a + cluster(id, b)", "name of one column"),
        ("y ~ a + cluster(b > 0)", "name of one column"),
        ("y ~ a + cluster()", "name of one column"),
        ("y ~ a + cluster(ID)", "no column 'ID'"),
        ("y ~ a * cluster(id)", "a term of its own"),
        ("y ~ (a + b + cluster(id))^2", "a term of its own"),
        ("y ~ a + log(cluster(id))", "a term of its own"),
        ("y ~ a | id + cluster(id)", "before the"),
        ("y ~ a + cluster(gappy)", r"cluster\(gappy\) is missing in row 3"),
        ("y ~ a + cluster(one)", "all rows in one cluster"),
    ],
)
def test_a_cluster_term_that_cannot_be_used(visits, formula, message):
    data = visits.assign(gappy=visits["id"].mask(visits.index == 3, " "), one=1)
    with pytest.raises(PenregError, match=message):
        penreg.fit(formula, data)


def test_spaces_and_accents_make_no_new_group(paths, visits):
    plain = paths[1]
    expected = plain.cv(groups="id")
    is_odd = visits.index % 2 == 1
    for one, other in [("", " "), ("\u00e9", "e\u0301")]:
        assert_same_cv(plain.cv(groups=visits["id"] + np.where(is_odd, one, other)), expected)


@pytest.mark.parametrize("argument", ["groups", "folds"])
def test_lists_are_no_labels(paths, argument):
    with pytest.raises(PenregError, match=f"{argument} holds a list"):
        paths[1].cv(**{argument: pd.Series([[k % 3] for k in range(120)])})


@pytest.mark.parametrize("cov, units", [(None, "clusters"), ("model", "rows")])
def test_a_table_says_which_units_its_errors_take_to_be_independent(paths, cov, units):
    assert f"the {units} are independent" in dict(paths[0].inference(cov=cov).facts)["Assumes"]


def test_criteria_refuse_clusters_that_have_no_intercepts(visits):
    with pytest.raises(PenregError, match="take the rows for independent"):
        penreg.fit("y ~ . + cluster(id)", visits).at(criterion="bic")

    by_row = visits.assign(id=np.arange(120), event=True, y=np.exp(visits["y"]))
    assert penreg.fit("y ~ a + b + cluster(id)", by_row).at(criterion="bic").selected[0] == "a"
    formula = "Surv(y, event) ~ a + b + strata(id) + cluster(id)"
    assert "a" in penreg.fit(formula, by_row.assign(id=visits["id"])).at(criterion="bic").selected
    clustered = penreg.fit("y ~ . + cluster(id) + (1 | id)", visits).criteria()
    assert clustered.equals(penreg.fit("y ~ . + (1 | id)", visits).criteria())
