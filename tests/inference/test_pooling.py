"""Inference on imputed frames: against R's mice, and against each frame by itself."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import penreg

MICE = json.loads((Path(__file__).parents[1] / "reference" / "mice.json").read_text())
FRAMES = [pd.DataFrame(frame).assign(site=np.arange(120) % 15) for frame in MICE["frames"].values()]
MODELS = {
    "gaussian": ("y ~ x + z + kind", {}),
    "poisson": ("visits ~ x + z + kind", {"family": "poisson"}),
    "cox": ("Surv(time, status) ~ x + z + kind", {}),
}


@pytest.mark.parametrize("model", MODELS)
def test_tables_and_joint_tests_are_those_of_mice(model):
    formula, options = MODELS[model]
    result = penreg.fit(formula, FRAMES, tol=1e-9, **options).inference(cov="model")
    expected = MICE[model]
    table = result.to_frame()
    for column in table:
        np.testing.assert_allclose(table[column], expected[column], rtol=1e-5, err_msg=column)
    tests = result.by_term()
    assert tests.loc["kind", "statistic"] == pytest.approx(2 * expected["kind"]["f"], rel=1e-5)
    assert tests.loc["kind", "p_value"] == pytest.approx(expected["kind"]["p_value"], rel=1e-5)
    assert tests.loc["x", "p_value"] == pytest.approx(table.loc["x", "p_value"])


WAYS = {
    "default": ("y ~ x + z + kind", {}, {"adjust": "holm"}),
    "clusters": ("y ~ x + z + kind + cluster(site)", {}, {}),
    "groups": ("Surv(time, status) ~ x + z + kind", {}, {"groups": np.arange(120) // 4}),
    "fixed effects": ("visits ~ x + kind | site", {"family": "poisson"}, {"cov": "robust"}),
    "debiased": ("y ~ x + z + bs(time, 32)", {}, {"terms": ["x", "z"]}),
    "double": ("y ~ x + z + kind + cluster(site)", {}, {"method": "double", "terms": ["x"]}),
    "split": ("y ~ x + z + kind + cluster(site)", {}, {"method": "split"}),
}


def inference_on(data, way):
    formula, options, how = WAYS[way]
    return penreg.fit(formula, data, tol=1e-9, n_lambdas=2, **options).inference(**how)


@pytest.mark.parametrize("way", WAYS)
def test_identical_frames_give_the_table_of_one(way):
    found = inference_on([FRAMES[0]] * 3, way)
    expected = inference_on(FRAMES[0], way)
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame(), rtol=1e-6)
    pd.testing.assert_frame_equal(found.by_term(), expected.by_term(), rtol=1e-6)
    assert found.rows.equals(expected.rows)
    assert dict(set(found.facts) ^ set(expected.facts)).keys() == {"Frames", "Pooled"}


@pytest.mark.parametrize("way", ["clusters", "groups", "fixed effects", "debiased", "double"])
def test_the_pooled_variance_is_that_within_frames_and_between_them(way):
    each = pd.DataFrame([inference_on(frame, way).to_frame().loc["x"] for frame in FRAMES])
    pooled = inference_on(FRAMES, way).to_frame().loc["x"]
    between = each["estimate"].var() * (1 + 1 / 5)
    total = (each["se"] ** 2).mean() + between
    assert pooled["estimate"] == pytest.approx(each["estimate"].mean())
    assert pooled["se"] == pytest.approx(np.sqrt(total))
    # Few clusters or rows can only lower Rubin's degrees of freedom.
    least = stats.t.ppf(0.975, 4 * (total / between) ** 2) * pooled["se"]
    assert pooled["upper"] - pooled["estimate"] >= least * (1 - 1e-9)


def test_the_selected_controls_are_those_of_any_frame():
    signals = [FRAMES[0].assign(a=0.0, b=0.0).assign(**{name: FRAMES[0]["time"]}) for name in "ab"]
    frames = [one.assign(y=one["y"] + one["time"]) for one in signals]
    assert penreg.fit("y ~ x + a + b", frames).inference("double", terms="x").selected == ["a", "b"]


def test_a_split_selects_once_for_all_frames():
    result = inference_on(FRAMES, "split")
    columns = result.to_frame().dropna().index
    matrices = [penreg.fit(WAYS["split"][0], one).at(0).matrix(one) for one in FRAMES]
    estimates = [
        np.linalg.lstsq(X.loc[result.rows, ["Intercept", *columns]], one["y"][result.rows])[0][1:]
        for X, one in zip(matrices, FRAMES, strict=True)
    ]
    np.testing.assert_allclose(result.to_frame().loc[columns, "estimate"], np.mean(estimates, 0))


@pytest.mark.parametrize("n_frames", [2, 3, 5])
def test_a_joint_test_has_a_value_with_few_frames_and_clusters(n_frames):
    path = penreg.fit("y ~ x + z + kind", FRAMES[:n_frames], n_lambdas=2)
    test = path.inference(groups=np.arange(120) % 6).by_term().loc["kind"]
    assert stats.f.sf(test["statistic"] / 2, 2, 5) < test["p_value"] < 1


def test_a_column_that_some_frame_cannot_estimate_is_named():
    frames = [one.assign(rare=(one.index < 2 * k) * 1.0) for k, one in enumerate(FRAMES)]
    result = penreg.fit("y ~ x + rare", frames).inference()
    assert result.to_frame()["estimate"].isna().to_dict() == {
        "Intercept": False,
        "x": False,
        "rare": True,
    }
    assert "No pooled estimate for 'rare'" in str(result)


def test_a_pooled_result_is_pickled_and_set_in_a_table():
    result = inference_on(FRAMES, "default")
    assert str(pickle.loads(pickle.dumps(result))) == str(result)
    assert "120" in str(penreg.table({"Pooled": result}))
