import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import sparse

import penreg
from penreg.selection.halves import halving
from penreg.selection.stability import unimodal_bound


def sample(n=200, p=30, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return X, X[:, 0] - X[:, 1], rng


def gaussian(n=200, p=30, seed=0):
    X, eta, rng = sample(n, p, seed)
    return X, eta + rng.normal(size=n)


def with_factor():
    X, eta, rng = sample(300, 12)
    data = pd.DataFrame(X).add_prefix("x").assign(site=rng.choice(list("abcd"), 300))
    return data.assign(y=eta + 2 * (data["site"] == "c") + rng.normal(size=300))


RESPONSES = {
    "gaussian": lambda eta, rng: eta + rng.normal(size=len(eta)),
    "binomial": lambda eta, rng: 2 * eta + rng.logistic(size=len(eta)) > 0,
    "poisson": lambda eta, rng: rng.poisson(np.exp(eta / 2)),
    "gamma": lambda eta, rng: rng.gamma(3, np.exp(eta / 2)),
    "cox": lambda eta, rng: penreg.Surv(rng.exponential(np.exp(-eta)), rng.random(len(eta)) < 0.8),
    "multinomial": lambda eta, rng: np.digitize(2 * eta + rng.normal(size=len(eta)), [-1, 1]),
    "mgaussian": lambda eta, rng: eta[:, None] + rng.normal(size=(len(eta), 2)),
    sm.families.Tweedie(var_power=1.5): lambda eta, rng: rng.poisson(np.exp(eta / 2)),
}


@pytest.mark.parametrize("family", RESPONSES, ids=lambda family: str(family)[:11])
def test_every_family_finds_the_two_real_effects(family):
    X, eta, rng = sample()
    result = penreg.fit_xy(X, RESPONSES[family](eta, rng), family=family, n_lambdas=3).stability(20)
    assert sorted(result.table.index[:2]) == ["x0", "x1"]
    assert {"x0", "x1"} <= set(result.selected)
    assert result.table["frequency"].sum() == pytest.approx(result.n_features)


@pytest.mark.parametrize("shape", [(200, 30), (60, 150), (6000, 12)])
@pytest.mark.parametrize("options", [{}, {"alpha": 0.4}, {"adaptive": True}, {"lower": 0}])
def test_each_fit_selects_its_quota_and_the_strongest_effect_is_stable(shape, options):
    X, y = gaussian(*shape)
    result = penreg.fit_xy(X, y + X[:, 0], **options).stability(20, n_features=2)
    assert result.selected[0] == "x0"
    assert result.table["frequency"].sum() == pytest.approx(2)


@pytest.mark.parametrize("p", [20, 150])
def test_two_fits_select_the_first_terms_of_the_paths_of_the_two_halves(p):
    X, y = gaussian(120, p)
    X[60:] = np.roll(X[60:], 5, axis=1)
    half = np.repeat([0, 1], 60)
    expected = []
    for rows in (half == 0, half == 1):
        expected += penreg.fit_xy(X[rows], y[rows]).at(n_features=2).selected
    table = penreg.fit_xy(X, y).stability(2, n_features=2, groups=half).table
    assert table["frequency"][lambda f: f > 0].to_dict() == dict.fromkeys(expected, 0.5)


@pytest.mark.parametrize("options", [{}, {"alpha": 0.3}, {"upper": 0.2}, {"standardize": False}])
def test_cross_products_and_the_path_loop_give_the_same_frequencies(options):
    X, y = gaussian()
    X, y = X * np.linspace(1, 2, 30), y / y.std()
    options = {"lambda_scale": "mean", "tol": 1e-8, **options}
    by_gram, by_rows = (
        penreg.fit_xy(X, y, family=family, **options).stability(20).table.sort_index()
        for family in ("gaussian", sm.families.Gaussian())
    )
    assert np.abs(by_gram["frequency"] - by_rows["frequency"]).max() <= 0.15
    assert by_gram["selected"].equals(by_rows["selected"])


@pytest.mark.parametrize("shape", [(101, 5), (6000, 5), (40, 150)])
def test_halves_are_complementary(shape):
    X, y = gaussian(*shape)
    problem, rng = penreg.fit_xy(X, y)._posed, np.random.default_rng(0)
    halves = list(halving(problem, None, rng)(rng))
    rows = np.array([half.total_weight for half in halves])
    assert rows == pytest.approx(len(y) / 2, abs=0.51)
    assert rows @ [half.moments.means for half in halves] == pytest.approx(X.sum(axis=0))


def test_halves_share_a_rare_class_evenly():
    X, _, rng = sample()
    problem = penreg.fit_xy(X, np.arange(200) < 6, family="binomial", n_lambdas=2)._posed
    halves = halving(problem, None, rng)
    assert {half.outcome.y.sum() for _ in range(10) for half in halves(rng)} == {3}


def test_the_result_depends_on_the_seed_and_not_on_threads_storage_or_lambdas():
    X, y = gaussian(80, 150)
    table = penreg.fit_xy(X, y).stability(20, n_jobs=1).table
    for path in (
        penreg.fit_xy(sparse.csr_array(X), y),
        penreg.fit_xy(X, y, lambdas=[5.0]),
        penreg.fit_xy(X, y, lambda_scale="rss"),
    ):
        pd.testing.assert_frame_equal(path.stability(20, n_jobs=2).table, table, check_like=True)
    assert not penreg.fit_xy(X, y).stability(20, seed=1).table.equals(table)


@pytest.mark.parametrize("group", [False, True])
def test_a_factor_counts_as_one_term(group):
    result = penreg.fit("y ~ .", with_factor(), group=group).stability(20, n_features=3)
    assert sorted(result.selected) == ["site", "x0", "x1"]
    assert len(result.table) == 13


def test_groups_of_arrays_are_named_by_their_columns():
    X, y = gaussian()
    result = penreg.fit_xy(X, y, group=np.arange(30) // 2).stability(20)
    assert result.selected[0] == "x0 + x1"
    assert len(result.table) == 15


def test_forced_and_excluded_terms_take_no_place_and_are_not_candidates():
    X, y = gaussian()
    path = penreg.fit_xy(X, y, penalty_factor={"x5": 0, "x1": np.inf})
    result = path.stability(20, n_features=3, threshold=0.9)
    table = result.table
    assert table.loc["x5"].tolist() == [1, True, True]
    assert table.loc["x1", "frequency"] == 0
    assert table.loc[~table["forced"], "frequency"].sum() == pytest.approx(3)
    assert result.bound == pytest.approx(9 / (28 * 0.8))


@settings(derandomize=True, database=None, deadline=None, max_examples=15)
@given(st.integers(10, 60), st.floats(0.6, 1))
def test_the_default_quota_is_the_largest_with_a_bound_of_one(p, threshold):
    result = penreg.fit_xy(*gaussian(40, p), n_lambdas=2).stability(2, threshold=threshold)
    assert (
        result.bound <= 1 + 1e-6 < (result.n_features + 1) ** 2 / (p * (2 * threshold - 1)) + 1e-6
    )


def test_the_unimodal_bound_follows_its_two_branches():
    assert unimodal_bound(10, 100, 0.75, 50) == pytest.approx(1 / (2 * 0.49))
    assert unimodal_bound(10, 100, 0.9, 50) == pytest.approx(4 * 0.11 / 1.02)
    assert np.isnan(unimodal_bound(70, 100, 0.9, 50))


def test_false_selections_stay_below_the_bound():
    results = [
        penreg.fit_xy(*gaussian(100, 60, seed), n_lambdas=2).stability(40, n_features=8)
        for seed in range(15)
    ]
    false = [len(set(result.selected) - {"x0", "x1"}) for result in results]
    assert np.mean(false) < results[0].unimodal_bound < results[0].bound


def test_it_prints_plots_and_pickles():
    result = pickle.loads(pickle.dumps(penreg.fit_xy(*gaussian()).stability(20)))
    summary = result.summary()
    assert "assumes" in str(summary) and "Meinshausen" in summary._repr_html_()
    assert len(summary.to_frame()) == 30
    assert "2 of 30 terms" in repr(result)
    assert "x0" in [text.get_text() for text in result.plot(Figure().subplots()).texts]


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"alpha": 0}, {}, "ridge"),
        ({}, {"fits": 5}, "even"),
        ({}, {"threshold": 0.5}, "threshold"),
        ({}, {"n_features": 30}, "all 30"),
        ({"penalty_factor": [1] + [np.inf] * 29}, {}, "at least 2 penalized terms"),
    ],
)
def test_what_cannot_work_is_refused_by_name(options, arguments, message):
    with pytest.raises(penreg.PenregError, match=message):
        penreg.fit_xy(*gaussian(), **options).stability(**arguments)


@pytest.mark.parametrize(("p", "chunks"), [(150, (80, 50)), (10, (20, 10))])
def test_dask_data_gives_the_same_frequencies(p, chunks):
    X, y = gaussian(80, p)
    lazy, loaded = (
        penreg.fit_xy(data, y, n_lambdas=2).stability(6).table
        for data in (da.from_array(X, chunks=chunks), X)
    )
    pd.testing.assert_frame_equal(lazy, loaded, check_like=True)
