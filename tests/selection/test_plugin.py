"""The plug-in lambda, against hdmpy and against its own definition."""

import json
import pickle
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from problems import columns, over_families, simulated
from reference.adapter import fit_problem
from reference.make_hdmpy import CASES, draw
from scipy import sparse, stats

import penreg
from penreg import PenregError

HDMPY = json.loads((Path(__file__).parents[1] / "reference" / "hdmpy.json").read_text())
SIGNAL = {"x0", "x1", "x2"}


def plugin(X, y, groups=None, **options):
    return penreg.fit_xy(X, y, tol=1e-9, **options).at(criterion="plugin", groups=groups)


def quantile(n, p):
    return 1.1 * stats.norm.isf(0.1 / np.log(n) / (2 * p))


def left_by(basis, X, weights):
    roots = np.sqrt(weights)[:, None]
    return X - basis @ np.linalg.lstsq(roots * basis, roots * X, rcond=None)[0]


def assert_thresholds(scores, thresholds, slopes):
    is_used = slopes != 0
    assert is_used.any() and not is_used.all()
    assert_allclose(scores[is_used], (np.sign(slopes) * thresholds)[is_used], rtol=1e-5)
    assert (np.abs(scores) < thresholds)[~is_used].all()


def panel(n_units=30, n_periods=8, p=20, seed=0):
    """Return columns and errors that both persist within units."""
    rng = np.random.default_rng(seed)
    shape = (n_units, n_periods)
    X = rng.normal(size=(*shape, p)).cumsum(axis=1).reshape(-1, p)
    errors = rng.normal(size=shape).cumsum(axis=1).ravel()
    data = pd.DataFrame(X).add_prefix("x")
    unit, period = np.indices(shape).reshape(2, -1)
    y = X[:, :3] @ [1.5, -1, 1] + unit % 5 + np.sin(period) + errors
    return X, data.assign(y=y, unit=unit, period=period, w=rng.uniform(0.5, 2, len(y)))


@pytest.mark.parametrize("case", CASES)
def test_it_selects_and_refits_as_hdmpy_does(case):
    X, _, y = draw(case)
    path = penreg.fit_xy(X, y)
    refitted = path.at(criterion="plugin", gamma=0).coef().to_numpy()
    assert_allclose(refitted[1:], HDMPY[case]["post_lasso"][1:], atol=1e-8)
    # hdmpy's intercept has only seven digits.
    assert refitted[0] == pytest.approx(y.mean() - X.mean(axis=0) @ refitted[1:], abs=1e-10)


@pytest.mark.parametrize("intercept", [True, False])
def test_thresholds_are_the_loadings_beside_weights_and_forced_columns(intercept):
    problem = simulated("gaussian", 200, 20, weights=True)
    X, y, w = problem.X + np.r_[0, 0, 0, 0, 0, 500, np.zeros(14)], problem.y, problem.weights
    options = {"weights": w, "intercept": intercept, "penalty_factor": {"x1": 0, "x7": np.inf}}
    model = plugin(X, y, **options)
    slopes = model.coef().to_numpy()[-20:]
    forced = np.column_stack([np.ones((200, int(intercept))), X[:, 1]])
    residuals = left_by(np.column_stack([forced, X[:, slopes != 0]]), y[:, None], w)
    loadings = np.linalg.norm(w[:, None] * residuals * left_by(forced, X, w), axis=0)
    scores = (w * (y - model.predict(X))).to_numpy() @ X
    penalized = np.setdiff1d(range(20), [1, 7])
    thresholds = quantile(200, 18) * loadings
    assert_thresholds(scores[penalized], thresholds[penalized], slopes[penalized])
    assert slopes[1] != 0 and slopes[7] == 0


def test_thresholds_in_a_panel_are_of_sums_by_cluster_within_fixed_effects():
    X, data = panel()
    y, w = data["y"].to_numpy(), data["w"].to_numpy()
    path = penreg.fit("y ~ . + cluster(unit) | unit + period", data, weights="w", tol=1e-9)
    model = path.at(criterion="plugin")
    slopes = model.coef().to_numpy()[1:]
    dummies = pd.get_dummies(data[["unit", "period"]].astype(str)).to_numpy(float)
    residuals = left_by(np.column_stack([dummies, X[:, slopes != 0]]), y[:, None], w)
    within = left_by(dummies, X, w)
    by_row = w[:, None] * residuals * within
    by_unit = by_row.reshape(30, 8, -1).sum(axis=1)
    shares = w.reshape(30, 8).sum(axis=1) / w.sum()
    spread = ((by_unit - np.outer(shares, by_unit.sum(axis=0))) ** 2).sum(axis=0)
    variances = np.maximum(spread / (1 - shares @ shares), (by_row**2).sum(axis=0) * 240 / 204)
    scores = (w * (y - model.predict(data))).to_numpy() @ X
    assert_thresholds(scores, quantile(240, 20) * np.sqrt(variances), slopes)
    assert set(model.selected) == SIGNAL

    plain = penreg.fit("y ~ . | unit + period", data, weights="w", tol=1e-9)
    assert_allclose(plain.at(criterion="plugin", groups="unit").coef(), model.coef())
    assert plain.at(criterion="plugin").lam < 0.9 * model.lam


def test_logistic_thresholds_take_the_larger_of_the_robust_and_the_pooled_noise():
    problem = simulated("binomial", 600, 20)
    X, y = problem.X, problem.y
    model = plugin(X, y, family="binomial")
    slopes = model.coef().to_numpy()[1:]
    means = sm.Logit(y, sm.add_constant(X[:, slopes != 0])).fit(disp=0).predict()
    information = means * (1 - means)
    squares = left_by(np.ones((600, 1)), X, information) ** 2
    pooled = information @ squares * ((y - means) ** 2).sum() / information.sum()
    variances = np.maximum((y - means) ** 2 @ squares, pooled)
    scores = (y - model.predict(X)).to_numpy() @ X
    assert_thresholds(scores, quantile(600, 20) * np.sqrt(variances), slopes)


def test_a_rare_column_without_events_is_not_selected():
    rng = np.random.default_rng(0)
    X = (rng.random((2000, 40)) < 0.02).astype(float)
    assert plugin(X, rng.random(2000) < 0.02, family="binomial").selected == []


@over_families()
def test_every_family_finds_the_signal_and_no_noise(family):
    X = columns(600, 15, correlation=0)
    path = fit_problem(simulated(family, X=X, weights=True, offset=True), n_lambdas=20)
    assert {"x0", "x1"} <= set(path.at(criterion="plugin").selected) <= SIGNAL


@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 0.5},
        {"penalty": "mcp"},
        {"penalty": "scad"},
        {"standardize": False},
        {"group": np.arange(30) // 3},
        {"group": {"a": ["x0", "x1"], "b": ["x1", "x2"], "c": ["x3", "x4"]}},
        {"lower": -5, "upper": 5},
    ],
)
def test_other_penalties_find_the_signal_and_no_noise(options):
    problem = simulated("gaussian", X=columns(300, 30, correlation=0))
    coef = plugin(problem.X, problem.y, **options).coef()[1:]
    assert set(coef.index[coef != 0]) == SIGNAL


def test_a_group_s_threshold_is_that_of_its_chi_square():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 12))
    y = X[:, 0] + 2 * rng.normal(size=20_000)
    model = plugin(X, y, group=np.arange(12) // 4)
    length = 1.1 * 2 * np.sqrt(stats.chi2.isf(0.1 / np.log(20_000) / 3, 4) / 20_000)
    assert model.lam * np.sqrt(4) == pytest.approx(length, rel=0.02)


def test_smooths_and_steps_are_selected_whole():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(-2, 2, (500, 4)), columns=list("abcd"))
    data["y"] = data["a"] ** 2 + (data["b"] > 0) + rng.normal(size=500)
    path = penreg.fit("y ~ s(a) + steps(b) + s(c) + steps(d)", data)
    assert path.at(criterion="plugin").selected == ["s(a)", "steps(b)"]


def test_a_penalty_factor_multiplies_the_threshold():
    X = np.linalg.qr(sm.add_constant(columns(400, 10)))[0][:, 1:] * 20
    y = X[:, :2] @ [1, 1] + np.random.default_rng(1).normal(size=400)
    unshrunk = X.T @ y / 400
    plain = unshrunk - plugin(X, y).coef().to_numpy()[1:]
    halved = unshrunk - plugin(X, y, penalty_factor={"x0": 0.5}).coef().to_numpy()[1:]
    assert_allclose(halved[:2] / plain[:2], np.array([0.5, 1]) / 0.95)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("groups", [None, np.arange(400) // 4])
@pytest.mark.parametrize("storage", [sparse.csc_array, lambda X: da.from_array(X, (150, 12))])
def test_storage_does_not_matter(family, groups, storage):
    problem = simulated(family, X=columns(400, 12).clip(0))
    options = {"family": family, "penalty_factor": {"x5": 0}, "n_lambdas": 2}
    expected = plugin(problem.X, problem.y, groups, **options)
    assert expected.n_features > 1
    found = plugin(storage(problem.X), problem.y, groups, **options)
    assert_allclose(found.coef(), expected.coef(), atol=1e-7)


def test_the_model_is_like_any_other(tmp_path):
    data = panel()[1]
    path = penreg.fit("y ~ . - w + cluster(unit) | unit + period", data)
    before = path.coef()
    model = path.at(criterion="plugin")
    assert "the plug-in, with loadings by cluster" in str(model.summary())
    model.save(tmp_path / "model.json")
    unpickled = pickle.loads(pickle.dumps(path))
    others = [penreg.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))]
    for other in [*others, unpickled.at(criterion="plugin")]:
        assert_allclose(other.predict(data), model.predict(data))
    assert model.assess(data)["r2"] > 0.8
    assert len(model.effects("x0")) > 1
    pd.testing.assert_frame_equal(path.coef(), before)


def test_a_response_without_noise_and_a_copy_of_a_forced_column_do_no_harm():
    X = columns(100, 10)
    X[:, 9] = 2 * X[:, 8]
    model = plugin(X, X[:, 0] - X[:, 1], penalty_factor={"x8": 0})
    assert_allclose(model.coef(), np.r_[0, 1, -1, np.zeros(8)], atol=1e-4)
    assert "x9" not in model.selected


@pytest.mark.parametrize("way", [{"criterion": "plugin"}, {"fdr": 0.1}])
@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x0 + x1", {"alpha": 0}, "ridge"),
        ("y ~ x0 + x1", {"adaptive": True}, "adaptive=True"),
        ("y ~ x0 * x1", {"hierarchy": True}, "hierarchy=True"),
        ("y ~ x0 + C(period)", {"group": True, "penalty": penreg.SparseGroup()}, "SparseGroup"),
        ("y ~ x0 + (1 | unit)", {}, "random intercepts"),
    ],
)
def test_fits_without_known_thresholds_are_refused(formula, options, message, way):
    with pytest.raises(PenregError, match=f"not supported with {message}"):
        penreg.fit(formula, panel()[1], n_lambdas=3, **options).at(**way)


def test_groups_must_be_several_and_of_use():
    path = penreg.fit("y ~ x0 + x1", panel()[1])
    with pytest.raises(PenregError, match="one cluster"):
        path.at(criterion="plugin", groups=np.zeros(240))
    with pytest.raises(PenregError, match="groups is only for"):
        path.at(criterion="bic", groups="unit")


def test_what_fixed_effects_absorb_of_a_column_does_not_bear_on_the_choice():
    states = penreg.datasets.castle()
    formula = "law ~ state:trend + region:factor(year) + cluster(state) | state + year"
    chosen = [
        penreg.fit(formula, states.assign(trend=states.year - origin)).at(criterion="plugin")
        for origin in (0, 2005)
    ]
    assert chosen[0].selected == chosen[1].selected
