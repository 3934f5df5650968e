"""Pairs of `s()`, and products that are left unformed."""

import itertools
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import penreg
from penreg import PenregError
from penreg.formula import encode, margins, pairs
from penreg.matrices.paired import Paired

SHORT = {"n_lambdas": 10, "lambda_min_ratio": 0.01}
with_and_without = pytest.mark.parametrize("hierarchy", [False, True])


def truth(data):
    return data["a"] ** 2 + 2 * data["a"] * data["b"] + data["b"] * (data["g"] == "v")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(-1.5, 1.5, (400, 3)), columns=list("abc"))
    data["g"] = rng.choice(list("uvw"), 400, p=[0.2, 0.5, 0.3])
    data["flag"] = rng.integers(0, 2, 400)
    return data.assign(y=truth(data) + rng.normal(scale=0.3, size=400))


@with_and_without
def test_the_true_pairs_are_found_and_named(data, hierarchy):
    path = penreg.fit("y ~ s(.)^2", data, hierarchy=hierarchy, **SHORT)
    model = path.at(0.04)

    assert [term for term in model.selected if ":" in term] == ["s(a):s(b)", "s(b):g"]
    assert model.n_features == len(model.selected)
    assert np.std(path.cv(3).predict(data, "min") - truth(data)) < 0.25
    summary = str(model.summary())
    assert "s(a):s(b)" in summary
    assert "[trend]" not in summary


def test_a_pair_is_the_product_of_centred_margins(data):
    weights = np.linspace(1, 3, len(data))
    encoder, design, _ = encode("y ~ s(a):g + s(a):c", data, weights=weights)
    X = pd.DataFrame(design.X, columns=encoder.layout.columns)

    is_v = data["g"] == "v"
    trend = X["s(a)[trend]:g[v]"] / (is_v - np.average(is_v, weights=weights))
    assert_allclose(
        X["s(a)[trend]:c"], trend * (data["c"] - np.average(data["c"], weights=weights))
    )
    assert np.average(trend, weights=weights) == pytest.approx(0, abs=1e-12)
    assert np.average(trend**2, weights=weights) == pytest.approx(1)
    assert trend.corr(data["a"]) > 0.99


def test_without_hierarchy_each_pair_is_one_orthonormal_group(data):
    formula = "y ~ s(a):s(b) + s(b):s(g) + c"
    encoder, design, _ = encode(formula, data)
    model = penreg.fit(formula, data, tol=1e-8).at(0.05)

    residuals = data["y"] - model.predict(data)
    for term, size in ((1, 3 * 3), (2, 3 * 2)):
        columns = design.X[:, encoder.layout.term_of_column == term]
        basis = np.linalg.qr(columns - columns.mean(axis=0))[0]
        score = np.linalg.norm(residuals @ basis) / np.sqrt(400)
        assert score == pytest.approx(0.05 * np.sqrt(size))


@with_and_without
def test_no_reference_level_matters(data, hierarchy):
    other = data.assign(g=pd.Categorical(data["g"], list("wuv")))
    options = {"hierarchy": hierarchy, "lambdas": [0.02], "tol": 1e-8}

    expected = penreg.fit("y ~ s(.)^2", data, **options).predict(data)
    assert_allclose(penreg.fit("y ~ s(.)^2", other, **options).predict(other), expected, atol=1e-5)


@with_and_without
def test_new_rows_may_have_gaps_new_levels_and_far_values(data, hierarchy):
    model = penreg.fit("y ~ s(.)^2", data, hierarchy=hierarchy).at(0.04)
    new = data.head(5)

    by_level = [model.predict(new.assign(g=level)) for level in "uvw"]
    average = data["g"].value_counts(normalize=True)[list("uvw")].to_numpy() @ by_level
    assert_allclose(model.predict(new.assign(g="z"), unseen="average"), average)
    with pytest.raises(PenregError, match="has the level 'z'"):
        model.predict(new.assign(g="z"))
    assert model.predict(new.assign(b=np.nan)).isna().all()
    assert_allclose(model.predict(new.assign(a=1e9)), model.predict(new.assign(a=data["a"].max())))


def test_gaps_are_filled_or_dropped_as_in_main_effects(data):
    gappy = data.assign(a=data["a"].mask(data.index < 20), g=data["g"].mask(data.index > 370))
    options = {"hierarchy": True, "lambdas": [0.03], "tol": 1e-8}

    dropped = penreg.fit("y ~ s(.)^2", gappy, missing="drop", **options)
    complete = penreg.fit("y ~ s(.)^2", gappy.dropna(), **options)
    assert_allclose(dropped.predict(gappy), complete.predict(gappy), atol=1e-5)
    filled = penreg.fit("y ~ s(.)^2", gappy, missing="mean", **options)
    by_hand = gappy.fillna({"a": gappy["a"].mean(), "g": "none"})
    expected = penreg.fit("y ~ s(.)^2", by_hand, **options).predict(by_hand)
    assert_allclose(filled.predict(gappy), expected, atol=1e-5)


def test_whole_weights_act_as_repeated_rows(data):
    counts = 1 + (data["a"] > 0.5).to_numpy()
    options = {"hierarchy": True, "lambdas": [0.03], "tol": 1e-8}

    weighted = penreg.fit("y ~ s(.)^2", data, weights=counts, **options)
    repeated = penreg.fit("y ~ s(.)^2", data.loc[data.index.repeat(counts)], **options)
    assert_allclose(weighted.predict(data), repeated.predict(data), atol=1e-5)


def test_margins_narrow_as_levels_and_pairs_multiply(data, monkeypatch):
    many = data.assign(k=pd.Categorical(np.minimum(np.arange(400) // 5, 30)))

    columns = encode("y ~ s(flag):s(k)", many)[0].layout.columns
    assert len(columns) == 12
    assert "s(flag):k[30]" in columns
    monkeypatch.setattr(margins, "_FEW_COLUMNS", 5)
    monkeypatch.setattr(margins, "_MOST_COLUMNS_AT_WIDTH_2", 5)
    layout = encode("y ~ s(.)^2", many)[0].layout
    assert layout.columns[-15:-13] == ("s(a):s(b)", "s(a):s(c)")


@with_and_without
def test_a_model_survives_saving_and_pickling(data, hierarchy, tmp_path):
    path = penreg.fit("y ~ s(.)^2", data, hierarchy=hierarchy, **SHORT)
    model = path.at(path.lambdas[-1])
    model.save(tmp_path / "model.json")
    new = data.assign(g=data["g"].replace("u", "z"))

    for restored in (penreg.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert restored.predict(new, unseen="average").equals(model.predict(new, unseen="average"))
        assert str(restored.summary()) == str(model.summary())


@with_and_without
def test_plots_and_stability_speak_of_terms(data, hierarchy):
    path = penreg.fit("y ~ s(.)^2", data, hierarchy=hierarchy, **SHORT)

    labels = {text.get_text() for text in path.plot_path().texts}
    assert "s(a):s(b)" in labels
    assert not any("[" in label for label in labels)
    assert "s(a):s(b)" in path.stability(fits=6, n_features=5).selected


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ s(a):s(b):s(c)", {}, "three or more variables"),
        ("y ~ s(a):steps(b)", {}, r"steps\(\) cannot be part of an interaction"),
        ("y ~ s(a, monotone='up') * s(b)", {}, "A monotone smooth cannot"),
        ("y ~ s(a):s(b)", {"lower": 0}, "lower and upper are not supported"),
        ("y ~ s(a):s(b)", {"standardize": False}, "standardize=False"),
        ("y ~ s(a):s(b)", {"group": [1] * 5 + [2] * 4}, "keep the columns of a pair"),
        ("y ~ s(a):s(b)", {"penalty_factor": [1] * 5 + [2] * 4}, "equal within a group"),
    ],
)
def test_what_a_pair_cannot_do_is_refused(data, formula, options, message):
    with pytest.raises(PenregError, match=message):
        penreg.fit(formula, data, **options)


@pytest.mark.parametrize(
    "right", [".^2", "s(.)^2", "g:a + ns(b, 3):g + a:b:c", "0 + g:factor(flag)"]
)
def test_unformed_products_are_the_formed_ones(data, right, monkeypatch):
    expected = encode(f"y ~ {right}", data)[1].X
    monkeypatch.setattr(pairs, "_MOST_ENTRIES_FORMED", 0)
    monkeypatch.setattr(pairs, "_LEAST_SAVING", 0)

    X = encode(f"y ~ {right}", data)[1].X
    assert isinstance(X, Paired)
    assert_allclose(X.to_array(), expected, rtol=1e-14)


def test_pairs_are_listed_in_rs_order(data):
    layout = encode("y ~ c + (b + a + c)^2", data)[0].layout

    assert layout.terms == ("c", "b", "a", "b:a", "c:b", "c:a")


def test_many_pairs_are_solved_and_predicted_without_being_formed():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(2000, 150))
    data = pd.DataFrame(Z).add_prefix("x").assign(y=Z[:, 3] * Z[:, 140] + rng.normal(size=2000))
    penreg.fit("y ~ .^2", data, lambdas=[0.5])

    tracemalloc.start()
    model = penreg.fit("y ~ .^2", data, lambdas=[0.06]).at(0.06)
    residuals = (data["y"] - model.predict(data)).to_numpy()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.25 * 8 * 2000 * 11_325
    assert "x3:x140" in model.selected
    for j, k in itertools.combinations(range(0, 150, 3), 2):
        product = Z[:, j] * Z[:, k]
        assert abs(product @ residuals) / 2000 <= 0.06 * product.std() * (1 + 1e-3)
