import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from scipy import stats

import penreg

RNG = np.random.default_rng(0)
X = RNG.normal(size=(100, 45))
Y = X[:, 44] + RNG.normal(size=100)
TIMES = penreg.Surv(np.exp(Y), np.ones(100))


@pytest.fixture(scope="module")
def path():
    return penreg.fit_xy(X, Y)


@pytest.mark.parametrize("method", ["debiased", "split"])
def test_the_frame_has_a_row_per_column_and_the_text_states_the_method(path, method):
    result = pickle.loads(pickle.dumps(path.inference(method)))
    frame = result.to_frame()
    assert frame.columns.tolist() == ["estimate", "se", "lower", "upper", "p_value"]
    assert frame.index.tolist() == [f"x{j}" for j in range(45)]
    assert all(label in str(result) for label in ("Method:", "Estimates:", "Assumes:", "x44"))
    assert "x44" in [name.get_text() for name in result.plot(Figure().subplots()).get_yticklabels()]


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_an_interval_excludes_zero_exactly_when_its_test_rejects(path, level):
    frame = path.inference(level=level).to_frame()
    assert (frame["lower"] * frame["upper"] > 0).equals(frame["p_value"] < 1 - level)


@pytest.mark.parametrize("method", ["debiased", "split"])
def test_adjustments_count_only_the_columns_that_are_tested(path, method):
    frames = {
        adjust: path.inference(method, adjust=adjust).to_frame().dropna().sort_values("p_value")
        for adjust in ("bonferroni", "holm", "fdr")
    }
    p = frames["holm"]["p_value"].to_numpy()
    expected = {
        "bonferroni": np.minimum(p * len(p), 1),
        "holm": np.minimum(np.maximum.accumulate(p * np.arange(len(p), 0, -1)), 1),
        "fdr": stats.false_discovery_control(p),
    }
    for adjust, frame in frames.items():
        np.testing.assert_allclose(frame["p_adjusted"], expected[adjust])


def test_column_names_stay_text_in_html():
    html = penreg.fit_xy(pd.DataFrame(X[:, :2], columns=["<i>", "b"]), Y).inference()._repr_html_()
    assert "&lt;i&gt;" in html


@pytest.mark.parametrize(
    ("y", "options", "method"),
    [
        (Y, {}, "debiased"),
        (Y > 0, {"family": "binomial"}, "debiased"),
        (Y, {"lower": 0}, "split"),
        (np.exp(Y), {"family": "gamma"}, "debiased"),
        (
            np.exp(Y / 4),
            {"family": sm.families.InverseGaussian(sm.families.links.Log())},
            "debiased",
        ),
        (TIMES, {}, "debiased"),
    ],
)
def test_the_default_is_debiased_where_that_applies(y, options, method):
    result = penreg.fit_xy(X, y, n_lambdas=2, lambda_min_ratio=0.5, **options).inference()
    assert result.method == method
    assert result.to_frame().loc["x44", "p_value"] < 0.01


@pytest.mark.parametrize(
    ("y", "options", "arguments", "message"),
    [
        (Y, {}, {"method": "exact"}, "method must be one of"),
        (Y, {}, {"level": 95}, "0.95"),
        (Y, {}, {"adjust": "BY"}, "adjust must be one of"),
        (Y, {"alpha": 0}, {"method": "split"}, "ridge.*Use method='debiased'"),
        (Y, {"lower": 0}, {"method": "debiased"}, "bounds.*Use method='split'"),
        (Y, {}, {"cov": "HC1"}, "cov must be one of"),
        (Y, {}, {"terms": ["x45"]}, "terms names 'x45'"),
        (Y, {}, {"terms": []}, "terms names no column"),
        (Y, {}, {"groups": np.zeros(100)}, "one cluster"),
        (np.column_stack([Y, -Y]), {"family": "mgaussian"}, {}, "mgaussian"),
        (Y, {"weights": 1.0 * (np.arange(100) < 12)}, {}, "at least 20 rows"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(y, options, arguments, message):
    with pytest.raises(penreg.PenregError, match=message):
        penreg.fit_xy(X, y, n_lambdas=2, lambda_min_ratio=0.5, **options).inference(**arguments)


def test_past_the_limit_on_columns_debiasing_is_refused_and_the_default_splits():
    wide = np.random.default_rng(1).normal(size=(40, 6001))
    path = penreg.fit_xy(wide, Y[:40], n_lambdas=2)
    with pytest.raises(penreg.PenregError, match="6,001 columns, only for up to 6,000"):
        path.inference("debiased")
    assert path.inference().method == "split"


@pytest.mark.parametrize("method", ["debiased", "split"])
@pytest.mark.parametrize("chunks", [(100, 15), (25, 45)])
def test_dask_data_gives_the_same_table(path, method, chunks):
    lazy = penreg.fit_xy(da.from_array(X, chunks=chunks), Y, n_lambdas=2)
    expected = path.inference(method).to_frame()
    pd.testing.assert_frame_equal(lazy.inference(method).to_frame(), expected, atol=1e-4)
