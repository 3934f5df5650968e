"""A Dask DataFrame with a formula gives the results of the same frame in memory."""

import pickle
from collections import Counter

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from large_data_cases import EXACT, assert_same_cv, assert_same_path
from numpy.testing import assert_allclose
from pandas.testing import assert_series_equal

import penreg
from penreg import PenregError, PenregWarning


@pytest.fixture
def data():
    rng, n = np.random.default_rng(0), 300
    frame = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "c"])
    frame["count"] = rng.integers(1, 9, n)
    # Sorted, so that no partition has every level.
    frame["region"] = np.sort(rng.choice(["east", "north", "south", "west"], n))
    frame["flag"] = rng.random(n) < 0.4
    frame["y"] = frame.a - frame.b + (frame.region == "west") + rng.normal(size=n)
    frame["sick"] = np.where(frame.y > 0, "yes", "no")
    frame["site"] = rng.integers(0, 4, n)
    return frame.set_axis(pd.Index(np.arange(n) * 2, name="id"))


@pytest.fixture
def on_disk(tmp_path):
    def write(frame):
        for k in range(3):
            frame.iloc[k * len(frame) // 3 : (k + 1) * len(frame) // 3].to_parquet(
                tmp_path / f"part.{k}.parquet"
            )
        return dd.read_parquet(tmp_path)

    return write


def both_fits(formula, lazy, data, **options):
    return (penreg.fit(formula, frame, **EXACT | options) for frame in (lazy, data))


def with_gaps(data):
    data = data.copy()
    data.loc[[0, 250, 598], "a"] = data.loc[[250, 300], "c"] = np.nan
    data.loc[10, "region"] = data.loc[400, "y"] = None
    # This level is only in a row without a response.
    data.loc[400, "region"] = "abroad"
    return data


def cube(x):
    return x**3


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ . - sick - site", {}),
        ("y ~ bs(a, df=4) + scale(b) * region + a:c + C(site)", {"group": True}),
        ("sick ~ a + b + region", {"family": "binomial", "weights": "count"}),
        ("y ~ a + region", {"contrasts": "onehot", "alpha": 0.5}),
        ("count ~ a + flag + offset(b / 9)", {"family": "poisson"}),
        ("cbind(y, c) ~ poly(a, 2) + b - 1", {"family": "mgaussian"}),
    ],
)
def test_fit_cv_predict_and_assess_equal_those_in_memory(data, on_disk, formula, options):
    lazy = on_disk(data)
    path, expected = both_fits(formula, lazy, data, **options)
    assert_same_path(path, expected)
    cv, wanted = assert_same_cv(pickle.loads(pickle.dumps(path)), expected, 3)
    predictions = cv.predict(lazy)
    assert predictions.index.equals(data.index)
    assert_allclose(predictions, wanted.predict(data), atol=1e-6)
    assert_allclose(cv.at().assess(lazy).measures, wanted.at().assess(data).measures, atol=1e-6)


def test_own_functions_and_lazy_weights_work(data, on_disk):
    lazy = on_disk(data)
    path = penreg.fit("y ~ cube(a) + b", lazy, weights=lazy["count"], **EXACT)
    assert_same_path(path, penreg.fit("y ~ cube(a) + b", data, weights="count", **EXACT))


@pytest.mark.parametrize("options", [{"folds": "site"}, {"folds": 2, "groups": "region"}])
def test_folds_and_groups_may_be_columns(data, on_disk, options):
    data = with_gaps(data)
    data["region"] = data["region"].fillna("east")
    fits = both_fits("y ~ a + b", on_disk(data), data, missing="drop")
    cv, wanted = assert_same_cv(*fits, **options)
    assert_series_equal(cv.folds, wanted.folds)


@pytest.mark.filterwarnings("ignore:Dropped the rows in which a term is not defined")
@pytest.mark.parametrize("missing", ["drop", "mean"])
@pytest.mark.parametrize("formula", ["y ~ . - sick", "b ~ a * count + c", "y ~ a + log(b + 2)"])
def test_missing_values_are_treated_and_reported_as_in_memory(data, on_disk, formula, missing):
    data = with_gaps(data).assign(blank=np.nan)
    lazy = on_disk(data)
    path, expected = both_fits(formula, lazy, data, missing=missing)
    assert_same_path(path, expected)
    assert str(path.summary(0.3)) == str(expected.summary(0.3))
    predictions = path.predict(lazy, 0.3, unseen="nan")
    assert_series_equal(predictions, expected.predict(data, 0.3, unseen="nan"), atol=1e-6)


def test_dropping_rows_warns_once_with_every_count(data, on_disk):
    with pytest.warns(PenregWarning, match="4 of 300 rows .* 3 in 'a', 2 in 'c'") as caught:
        penreg.fit("b ~ a + c", on_disk(with_gaps(data)))
    assert len(caught) == 1


def test_a_partition_without_a_complete_row_is_passed_over(data, on_disk):
    data.loc[:198, "a"] = np.nan
    lazy = on_disk(data)
    path, expected = both_fits("sick ~ a + b", lazy, data, missing="drop", family="binomial")
    assert_same_path(path, expected)
    measures = path.at(0.1).assess(lazy).measures
    # On the training rows, the calibration intercept is 0 but for rounding.
    assert_allclose(measures, expected.at(0.1).assess(data).measures, atol=1e-10)


def test_a_factor_of_many_levels_gives_sparse_chunks_and_the_same_fit(on_disk):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": rng.integers(0, 120, 30_000), "year": rng.normal(2e6, 1, 30_000)})
    data["y"] = data.g % 3 + data.year + rng.normal(size=len(data))
    assert_same_path(*both_fits("y ~ C(g) + year", on_disk(data), data))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ regoin", {}, "Did you mean 'region'"),
        ("y ~ a + b", {}, "'b' is infinite in row 500"),
        ("y ~ a + c", {"missing": "raise"}, "3 in 'a', 2 in 'c', 1 in 'y'"),
        ("Surv(count, flag) ~ site", {}, "family='cox' is not supported on tall"),
    ],
)
def test_bad_input_gets_the_usual_error(data, on_disk, formula, options, message):
    data = with_gaps(data)
    data.loc[500, "b"] = np.inf
    with pytest.raises(PenregError, match=message):
        penreg.fit(formula, on_disk(data), **options)


def test_new_rows_get_the_usual_errors(data, on_disk):
    model = penreg.fit("y ~ a + region", data.iloc[:200]).at(0.1)
    with pytest.raises(PenregError, match="needs the column 'a'"):
        model.predict(on_disk(data).drop(columns="a"))
    with pytest.raises(PenregError, match="has the level 'west'"):
        model.predict(on_disk(data))


def test_a_cox_model_assesses_a_dask_frame(data, on_disk):
    model = penreg.fit("Surv(count, flag) ~ a + b + strata(region)", data).at(0.001)
    assert_allclose(model.assess(on_disk(data)).measures, model.assess(data).measures)


def test_fit_xy_refuses_a_dask_frame_with_the_remedy(data, on_disk):
    with pytest.raises(PenregError, match="to_dask_array"):
        penreg.fit_xy(on_disk(data)[["a", "b"]], data.y)


@pytest.mark.parametrize("column", ["a", "y", "site"])
def test_a_file_that_changes_after_the_fit_stops_cv(data, tmp_path, column):
    file = tmp_path / "data.parquet"
    data.to_parquet(file, compression=None, use_dictionary=False)
    path = penreg.fit("y ~ a + b", dd.read_parquet(file))
    data.iloc[:2, data.columns.get_loc(column)] += 1
    data.to_parquet(file, compression=None, use_dictionary=False)
    with pytest.raises(PenregError, match="has changed"):
        path.cv("site")


def test_a_gaussian_path_with_its_cv_reads_the_numeric_predictors_twice(data):
    reads = Counter()

    def read(k, columns=None):
        part = data.iloc[100 * k : 100 * k + 100][list(data if columns is None else columns)]
        reads.update((k, name) for name in part)
        return part

    lazy = dd.from_map(read, range(3), meta=data.iloc[:0])
    penreg.fit("y ~ a * b + c + region", lazy).cv()
    assert {reads[k, name] for k in range(3) for name in "abc"} == {2}


def test_empty_rows_are_not_reported_as_missing_values(data, on_disk):
    data = data[["y", "region", "sick"]].copy()
    data.loc[[4, 500], ["y", "region", "sick"]] = [np.nan, None, " "]
    path, expected = both_fits("y ~ region", on_disk(data), data)
    assert str(path.summary(0.1)) == str(expected.summary(0.1))


def test_filtered_joined_and_categorical_frames_work(data, on_disk):
    sites = pd.DataFrame({"site": range(4), "size": [3.0, 1, 4, 1.5]})
    lazy = on_disk(data).astype({"region": "category", "count": "Int64"})
    lazy = lazy[lazy.a > -1].merge(sites, on="site")
    path, expected = both_fits("y ~ region + count + size + a", lazy, lazy.compute())
    assert_same_path(path, expected)
    assert_same_cv(path, expected, "region")


@pytest.mark.parametrize("ordered", [False, True])
def test_the_categories_of_a_parquet_file_keep_their_order(data, on_disk, ordered):
    data = data.assign(
        dose=pd.cut(data.b, 3, labels=["low", "mid", "high"]).cat.as_unordered(),
        status=pd.Categorical.from_codes((data.y > data.y.median()) * 1, ["control", "case"]),
    )
    if ordered:
        data["dose"] = data.dose.cat.as_ordered()
    assert_same_path(*both_fits("status ~ dose + a", on_disk(data), data, family="binomial"))


def test_rows_that_come_in_another_order_each_time_are_refused(data):
    rng = np.random.default_rng(0)
    lazy = dd.from_map(lambda _: data.sample(frac=1, random_state=rng), [0], meta=data.iloc[:0])
    with pytest.raises(PenregError, match="another order each time"):
        penreg.fit("y ~ a + b", lazy)


def test_a_loaded_model_predicts_on_a_dask_frame(data, on_disk, tmp_path_factory):
    file, gappy = tmp_path_factory.mktemp("saved") / "model.json", with_gaps(data)
    model = penreg.fit("y ~ a + poly(b, 2) + region", data).at(0.01)
    model.save(file)
    predicted = penreg.load(file).predict(on_disk(gappy), unseen="nan")
    assert_series_equal(predicted, model.predict(gappy, unseen="nan"))
