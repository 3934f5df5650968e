import datetime
import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from saved import old_labels

import penreg
from penreg import PenregError, Surv
from penreg.sklearn import PenalizedClassifier


def arrow_backed(array):
    return pd.Series(pd.arrays.ArrowExtensionArray(array))


def ordered_dictionary(labels, levels):
    return pa.array(pd.Categorical(labels, levels, ordered=True))


UNDECLARED = {
    "list": list,
    "text array": np.array,
    "bytes": lambda labels: np.array(labels, dtype="S"),
    "padded": lambda labels: [label + " " * (k % 2) for k, label in enumerate(labels)],
    "Series": pd.Series,
    "Polars": pl.Series,
    "Polars Categorical": lambda labels: pl.Series(labels, dtype=pl.Categorical),
    "Arrow": pa.array,
    "dictionary_encode": lambda labels: pa.array(labels).dictionary_encode(),
    "Arrow-backed": lambda labels: arrow_backed(pa.array(labels).dictionary_encode()),
}
DECLARED = {
    "category": pd.Categorical,
    "Polars Enum": lambda labels, levels: pl.Series(labels, dtype=pl.Enum(levels)),
    "Arrow": ordered_dictionary,
    "Arrow-backed": lambda labels, levels: arrow_backed(ordered_dictionary(labels, levels)),
}


@pytest.fixture
def tissue(d):
    """The first row is a tumour, so neither order of appearance nor of code points is the rule."""
    is_tumour = (d.y > 0).to_numpy(copy=True)
    is_tumour[0] = True
    return is_tumour, np.where(is_tumour, "Tumor", "normal").tolist()


def both_fits(d, y, **options):
    by_formula = penreg.fit("y ~ a + b", {"a": d.a, "b": d.b, "y": y}, **options)
    return by_formula.at(0.05), penreg.fit_xy(d[["a", "b"]], y, **options).at(0.05)


@pytest.mark.parametrize("container", UNDECLARED)
def test_the_event_is_the_later_class_in_alphabetical_order(d, tissue, container):
    is_tumour, labels = tissue
    wanted = penreg.fit_xy(d[["a", "b"]], is_tumour * 1.0, family="binomial").at(0.05)
    y = UNDECLARED[container](labels)
    by_formula, by_arrays = both_fits(d, y, family="binomial")
    for model in (by_formula, by_arrays):
        np.testing.assert_allclose(model.coef(), wanted.coef(), atol=1e-10)
    assert by_arrays.assess(d, y)["auc"] == pytest.approx(wanted.assess(d, is_tumour)["auc"])


@pytest.mark.parametrize("container", DECLARED)
def test_a_category_keeps_its_own_order(d, tissue, container):
    is_tumour, labels = tissue
    wanted = penreg.fit_xy(d[["a", "b"]], ~is_tumour * 1.0, family="binomial").coef(0.05)
    for model in both_fits(d, DECLARED[container](labels, ["Tumor", "normal"]), family="binomial"):
        np.testing.assert_allclose(model.coef(), wanted, atol=1e-10)


def test_an_arrow_table_keeps_the_order_of_a_pandas_category_but_not_of_appearance(d):
    declared = pa.Table.from_pandas(d.assign(g=pd.Categorical(d.g, list("wuv"))))
    assert penreg.fit("y ~ g", declared).coef(0).index[1:].tolist() == ["g[T.u]", "g[T.v]"]
    encoded = pa.table({"y": d.y[::-1], "g": pa.array(d.g[::-1]).dictionary_encode()})
    assert penreg.fit("y ~ g", encoded).coef(0).index[1:].tolist() == ["g[T.v]", "g[T.w]"]


def test_the_partitions_of_a_dask_frame_do_not_order_its_categories(d):
    data = d.sort_values("g", ascending=False, ignore_index=True)
    lazy = dd.from_pandas(data, npartitions=3).astype({"g": "category"})
    assert penreg.fit("y ~ g", lazy).coef(0).index[1:].tolist() == ["g[T.v]", "g[T.w]"]


@pytest.mark.parametrize("container", UNDECLARED)
def test_classes_strata_and_folds_have_the_same_order(d, container):
    labels = UNDECLARED[container](["Mid", "low", "Top"] * 20)
    for model in both_fits(d, labels, family="multinomial"):
        assert model.coef().columns.tolist() == ["low", "Mid", "Top"]

    X, time = d[["a", "b"]], np.exp(d.y).to_numpy()
    cox = penreg.fit_xy(X, Surv(time, np.ones(60), strata=labels)).at(0.05)
    assert "'low', 'Mid', 'Top'" in str(cox.summary())
    by_text = cox.predict(X, type="survival", times=[1], strata=["Mid", "low", "Top"] * 20)
    assert by_text.equals(cox.predict(X, type="survival", times=[1], strata=labels))

    path = penreg.fit_xy(X, d.y)
    pd.testing.assert_frame_equal(path.cv(labels).table, path.cv([1, 0, 2] * 20).table)
    by_number = path.cv(2, groups=[1, 0, 2] * 20)
    pd.testing.assert_frame_equal(path.cv(2, groups=labels).table, by_number.table)


@pytest.mark.parametrize("gap", ["", " ", None, np.nan])
def test_blank_text_is_a_missing_class(d, tissue, gap):
    labels = [gap, *tissue[1][1:]]
    with pytest.raises(PenregError, match="missing in row 0"):
        penreg.fit_xy(d[["a", "b"]], labels, family="binomial")
    dropped = penreg.fit_xy(d[["a", "b"]], labels, family="binomial", missing="drop")
    without = penreg.fit_xy(d[["a", "b"]][1:], labels[1:], family="binomial")
    np.testing.assert_allclose(dropped.coef(0.05), without.coef(0.05))


@pytest.mark.parametrize("formula", [None, "~ a + b"])
def test_the_classifier_keeps_the_order_of_scikit_learn(d, tissue, formula):
    is_tumour, labels = tissue
    classifier = PenalizedClassifier(lam=0.05, formula=formula).fit(d[["a", "b"]], labels)
    assert classifier.classes_.tolist() == ["Tumor", "normal"]
    wanted = penreg.fit_xy(d[["a", "b"]], is_tumour, family="binomial").predict(d, 0.05)
    np.testing.assert_allclose(classifier.predict_proba(d[["a", "b"]])[:, 0], wanted, atol=1e-4)


DAYS = pd.to_datetime(["2021-01-01", "2021-02-01", "2021-03-01"] * 20)
SAME_DAYS = [
    *(DAYS.as_unit(unit) for unit in ("s", "ms", "us", "ns")),
    DAYS.date,
    pd.Categorical(DAYS),
    DAYS.tz_localize("Asia/Tokyo"),
    pl.Series(DAYS.date.tolist()),
    DAYS.strftime("%Y-%m-%d"),
]
WAITS = pd.to_timedelta([1, 2, 30] * 20, "D")
SAME_WAITS = [WAITS.as_unit("s"), WAITS.as_unit("ns"), [datetime.timedelta(w.days) for w in WAITS]]
DOSES = np.array([0.05, 0.1, 0.7] * 20)
SAME_DOSES = [
    DOSES,
    DOSES.astype(np.float32),
    pd.array(DOSES, dtype="Float32"),
    pd.Categorical(DOSES.astype(np.float32)),
    pl.Series(DOSES, dtype=pl.Float32),
]


@pytest.mark.parametrize(
    ("columns", "labels"),
    [
        (SAME_DAYS, ["2021-02-01", "2021-03-01"]),
        (SAME_WAITS, ["2 days", "30 days"]),
        (SAME_DOSES, ["0.1", "0.7"]),
    ],
)
def test_levels_are_labelled_as_typed_and_match_in_any_resolution(d, columns, labels):
    means = d.groupby("g").y.transform("mean")
    for column in columns:
        model = penreg.fit("y ~ C(x)", {"y": d.y, "x": column}, tol=1e-10).at(0)
        assert model.coef().index[1:].tolist() == [f"C(x)[T.{label}]" for label in labels]
        for new in columns:
            np.testing.assert_allclose(model.predict({"x": new}), means, atol=1e-8)


def test_a_fraction_matches_its_single_precision_rounding(d):
    thirds = np.array([1 / 3, 2 / 3, 0.1] * 20)
    versions = [thirds, thirds.astype(np.float32), thirds.astype(np.float32).astype(float)]
    for column in versions:
        model = penreg.fit("y ~ C(x)", {"y": d.y, "x": column}).at(0.01)
        for new in versions:
            assert model.predict({"x": new}).equals(model.predict({"x": column}))


@pytest.mark.parametrize(
    ("known", "new"),
    [(["1.1", "2.1", "3.1"], "1.10"), (["7", "8", "9"], "007"), ([2**24, 1, 2], 2**24 + 1)],
)
def test_a_level_that_only_looks_like_a_known_one_is_new(d, known, new):
    model = penreg.fit("y ~ C(x)", {"y": d.y, "x": known * 20}, alpha=0).at(0.01)
    assert model.predict({"x": [new]}, unseen="nan").isna().all()


@pytest.mark.parametrize("name", ["factors", "reference", "strata", "matrix"])
def test_a_model_saved_with_the_old_labels_matches_the_same_rows(name):
    model = penreg.load(old_labels.FOLDER / f"{name}.json")
    expected = json.loads((old_labels.FOLDER / "expected.json").read_text())[name]
    predicted = np.array(old_labels.predictions(name, model))
    np.testing.assert_allclose(predicted, expected, rtol=1e-10)
