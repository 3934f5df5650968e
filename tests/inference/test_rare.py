"""Columns that mark a few rows, along which the loss is far from quadratic."""

import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import penreg

MARK = np.array([1.0] * 5 + [0.0] * 1000)


def events(marked):
    return np.array(marked + [1] * 10 + [0] * 990)


def first_row(y, family, n_noise, seed=0):
    X = np.column_stack([MARK, np.random.default_rng(0).normal(size=(1005, n_noise))])
    path = penreg.fit_xy(X, y, family=family, n_lambdas=1)
    return path.inference(seed=seed).to_frame().loc["x0"]


@pytest.mark.parametrize("seed", range(5))
def test_a_two_by_two_table_gets_woolfs_interval_for_any_seed(seed):
    row = first_row(events([1, 1, 0, 0, 0]), "binomial", 0, seed)
    margin = 1.959964 * np.sqrt(1 / 2 + 1 / 3 + 1 / 10 + 1 / 990)
    expected = 66 * np.exp([0, -margin, margin])
    np.testing.assert_allclose(np.exp(row[["estimate", "lower", "upper"]]), expected, rtol=1e-5)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("n_noise", [3, 30, 600])
@pytest.mark.parametrize(
    ("family", "marked"),
    [("binomial", [1, 1, 0, 0, 0]), ("poisson", [1, 1, 0, 0, 0]), ("poisson", [20, 25, 18, 9, 30])],
)
def test_among_noise_columns_it_stays_near_the_fit_without_them(family, marked, n_noise, seed):
    y = events(marked)
    alone = sm.GLM(y, sm.add_constant(MARK), getattr(sm.families, family.capitalize())()).fit()
    row = first_row(y, family, n_noise, seed)
    assert row["lower"] < alone.params[1] < row["upper"]
    assert 0.9 * alone.bse[1] < row["se"] < 1.5


@pytest.mark.parametrize("n_noise", [0, 3, 30])
def test_rows_that_are_all_events_get_about_firths_estimate(n_noise):
    row = first_row(events([1] * 5), "binomial", n_noise)
    assert row["estimate"] == pytest.approx(np.log(5.5 / 0.5 * 990.5 / 10.5), abs=0.5)
    assert row["p_value"] < 0.001


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("n_noise", [0, 3, 30])
def test_a_few_rows_without_events_show_no_effect(family, n_noise):
    row = first_row(events([0] * 5), family, n_noise)
    assert -3 < row["estimate"] < 0.01
    assert row["p_value"] > 0.5


def test_among_noise_columns_two_events_are_no_clearer_than_their_likelihood_ratio():
    y = events([1, 1, 0, 0, 0])
    alone = sm.GLM(y, sm.add_constant(MARK), sm.families.Binomial()).fit()
    row = first_row(y, "binomial", 30)
    assert 2.5 < row["estimate"] / row["se"] < 1.1 * np.sqrt(alone.null_deviance - alone.deviance)


@pytest.mark.parametrize(("seed", "n_frames"), [(0, 1), (1, 1), (2, 1), (3, 2)])
def test_a_rare_reference_level_leaves_a_joint_test_most_of_its_evidence(seed, n_frames):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(300, 40))).add_prefix("x")
    data["g"] = rng.choice(list("bcd"), 300)
    data["y"] = (rng.logistic(size=300) < data["x0"] + 1.2 * (data["g"] == "c") - 1.2).astype(int)
    data.loc[:2, ["g", "y"]] = ["a", 0]
    true_model = sm.Logit.from_formula("y ~ g + x0", data[3:]).fit(disp=False)
    expected = true_model.wald_test_terms(scalar=True).table.loc["g", "statistic"]

    given = data if n_frames == 1 else [data] * n_frames
    result = penreg.fit("y ~ .", given, family="binomial", n_lambdas=1).inference(terms="g")

    assert "debiased" in result.title
    assert expected / 2 < result.by_term().loc["g", "statistic"] < 1.5 * expected


def test_a_debiased_estimate_that_stops_at_zero_is_zero_and_is_named():
    X = np.column_stack([MARK, np.random.default_rng(0).normal(size=(1005, 10))])
    result = penreg.fit_xy(X, events([0] * 5), family="binomial", n_lambdas=1).inference()
    assert result.to_frame().loc["x0", "estimate"] == 0
    assert any(note.startswith("Shown as no effect: 'x0'.") for note in result.notes)


def test_few_rows_that_separate_are_no_clearer_than_a_permutation_test():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(24, 3))
    score = 2.5 * X[:, 0] + X[:, 1]
    y = score > 1
    X += np.outer(y, [1, 0.4, 0])

    row = penreg.fit_xy(X, y, family="binomial").inference().to_frame().loc["x0"]

    assert 1 / math.comb(len(y), int(y.sum())) < row["p_value"] < 0.2
    assert row["estimate"] < 6


def _with_a_rare_level_without_events():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=600), "rare": np.arange(600) < 15})
    data["y"] = (rng.logistic(size=600) < data["x"] / 2 - 3) & ~data["rare"]
    return data.assign(w=rng.uniform(0.5, 1.5, 600))


def test_the_scale_of_sampling_weights_does_not_matter():
    data = _with_a_rare_level_without_events()
    small, large = (
        penreg.fit("y ~ x + rare", data, family="binomial", weights=data["w"] * scale).inference()
        for scale in (1, 1000)
    )

    np.testing.assert_allclose(large.to_frame(), small.to_frame(), rtol=1e-4)
    assert large.to_frame()["p_value"].iloc[1:].max() > 0.3


@pytest.mark.parametrize("levels", ["", "| g"])
def test_robust_errors_find_no_effect_in_a_few_rows_without_events(levels):
    data = _with_a_rare_level_without_events().assign(g=np.arange(600) % 2)
    path = penreg.fit(f"y ~ x + rare {levels}", data, family="binomial")

    row = path.inference(cov="robust").to_frame().loc["rare[T.True]"]

    # Half an event is added to 15 rows.
    assert row["se"] == pytest.approx(np.sqrt(1 / 0.5 + 1 / 15.5), rel=0.1)
