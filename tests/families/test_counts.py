"""The negative binomial with theta estimated, and Tweedie by name."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from problems import columns
from scipy import stats
from sklearn.linear_model import TweedieRegressor

import penreg

REFERENCE = Path(__file__).parents[1] / "reference"


def sample(n=400, p=5, theta=2.0, seed=0):
    X = columns(n, p, seed=seed)
    means = np.exp(1 + X[:, :3] @ [0.6, -0.6, 0.3])
    return X, np.random.default_rng([seed, 1]).negative_binomial(theta, theta / (theta + means))


def test_negbin_at_lambda_0_is_glm_nb():
    expected = json.loads((REFERENCE / "robust.json").read_text())["negbin"]
    quine = pd.read_csv(REFERENCE / "data" / "quine.csv")
    X, y = quine.iloc[:, 1:], quine["y.days"]
    model = penreg.fit_xy(X, y, family="negbin").at(0)

    assert_allclose(model.coef(), expected["coef"], atol=1e-6)
    assert model.theta == pytest.approx(expected["theta"], rel=1e-6)
    assert model.deviance_explained == pytest.approx(expected["explained"], rel=1e-6)
    assert model.assess(X, y)["nll"] == pytest.approx(-expected["loglik"] / len(y))
    assert "rate_ratio" in model.summary().to_frame()


def test_negbin_with_an_offset_is_statsmodels_fit():
    X, y = sample()
    offset = np.linspace(-0.5, 0.5, len(y))
    expected = sm.NegativeBinomial(y, sm.add_constant(X), offset=offset).fit(disp=False, gtol=1e-8)
    model = penreg.fit_xy(X, y, family="negbin", offset=offset).at(0)

    assert_allclose([*model.coef(), 1 / model.theta], expected.params, atol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_theta_is_sane_to_the_end_of_a_wide_path(seed):
    path = penreg.fit_xy(*sample(200, 1000, seed=seed), family="negbin")

    assert path.table["nonzero"].iloc[-1] > 150
    assert 1 < path.at(path.lambdas[-1]).theta < 4


def test_counts_without_extra_variance_get_the_poisson_fit():
    X = columns(300, 3)
    y = np.random.default_rng(1).binomial(5, stats.norm.cdf(0.3 * X[:, 0]))
    model = penreg.fit_xy(X, y, family="negbin").at(0.01)

    assert_allclose(model.coef(), penreg.fit_xy(X, y, family="poisson").coef(0.01), atol=1e-5)
    assert "no more than a Poisson's" in str(model.summary())


@pytest.mark.parametrize("family", ["negbin", "tweedie"])
def test_a_level_of_zeros_has_a_path_but_no_unpenalized_fit(family):
    X, y = sample()
    X[:, 4] = np.arange(len(y)) < 20
    y[:20] = 0
    path = penreg.fit_xy(X, y, family=family)

    assert path.coef(path.lambdas[-1])["x4"] < -2
    with pytest.raises(penreg.PenregError, match="separation"):
        path.at(0)


@pytest.mark.parametrize("p", [5, 100])
def test_each_fold_learns_theta_and_is_scored_by_the_full_likelihood(p):
    X, y = sample(200, p)
    folds = np.arange(200) % 4
    options = {"family": "negbin", "lambdas": [0.1], "tol": 1e-9}
    scores = []
    for fold in range(4):
        model = penreg.fit_xy(X[folds != fold], y[folds != fold], **options).at(0.1)
        chances = model.theta / (model.theta + model.predict(X[folds == fold]))
        scores.append(-stats.nbinom.logpmf(y[folds == fold], model.theta, chances).mean())

    table = penreg.fit_xy(X, y, **options).cv(folds).table
    assert table["mean"].item() == pytest.approx(np.mean(scores), rel=1e-7)


def test_theta_is_stored_and_a_file_without_it_is_refused(tmp_path):
    file = tmp_path / "model.json"
    model = penreg.fit_xy(*sample(), family="negbin").at(0.01)
    model.save(file)

    assert penreg.load(file).theta == pickle.loads(pickle.dumps(model)).theta == model.theta
    saved = json.loads(file.read_text())
    for theta in (None, -1):
        saved["family"]["theta"] = theta
        file.write_text(json.dumps(saved))
        with pytest.raises(penreg.PenregError, match="damaged"):
            penreg.load(file)


def test_other_families_have_no_theta():
    assert not hasattr(penreg.fit_xy(*sample(), family="poisson").at(0.01), "theta")


@pytest.mark.parametrize("power", [1.05, 1.5, 1.95])
def test_tweedie_is_statsmodels_fit_and_scikit_learns_ridge(power):
    X, counts = sample()
    y = counts * np.linspace(0.5, 2, len(counts))
    weights = 1 + np.arange(len(y)) % 3
    options = {"family": penreg.Tweedie(power), "weights": weights, "tol": 1e-9}
    path = penreg.fit_xy(X, y, alpha=0, standardize=False, **options)
    family = sm.families.Tweedie(var_power=power)
    glm = sm.GLM(y, sm.add_constant(X), family, var_weights=weights).fit(tol=1e-14)
    ridge = TweedieRegressor(power=power, alpha=0.1, solver="newton-cholesky", tol=1e-12)
    ridge.fit(X, y, weights)

    assert_allclose(path.coef(0), glm.params, atol=1e-6)
    assert path.at(0).deviance_explained == pytest.approx(1 - glm.deviance / glm.null_deviance)
    assert_allclose(path.coef(0.1), np.r_[ridge.intercept_, ridge.coef_], atol=1e-6)


@pytest.mark.parametrize(
    ("family", "value", "message"),
    [
        ("negbin", -1, "negative in row 7. .*0 or more"),
        ("negbin", 0.5, r"not a whole number in row 7. .*offset\(log\(exposure\)\)"),
        ("tweedie", -1, "negative in row 7. .*0 or more"),
        ("gamma", 0, "not positive in row 7. .*family='tweedie'"),
    ],
)
def test_a_response_that_does_not_fit_names_its_row_and_the_remedy(family, value, message):
    X, y = sample()
    y = y + 1.0
    y[7] = value

    with pytest.raises(penreg.PenregError, match=message):
        penreg.fit_xy(X, y, family=family)


@pytest.mark.parametrize("power", [0.5, 1, 2, 3, "1.5"])
def test_other_powers_point_to_their_families(power):
    with pytest.raises(penreg.PenregError, match="poisson.*gamma.*statsmodels"):
        penreg.Tweedie(power)


@pytest.mark.parametrize("n", [400, 3000])
@pytest.mark.parametrize("large", [300, 10**4, 10**6, 10**8])
def test_a_large_count_in_a_level_of_its_own_leaves_theta_the_likeliest(n, large):
    levels = np.r_[2, np.arange(n - 1) % 2]
    y = np.random.default_rng(0).negative_binomial(4, 4 / (6 + levels))
    y[0] = large
    means = (np.bincount(levels, y) / np.bincount(levels))[levels]
    thetas = np.geomspace(0.01, 1e6, 2000)[:, None]
    likeliest = thetas[stats.nbinom.logpmf(y, thetas, thetas / (thetas + means)).sum(1).argmax()]

    path = penreg.fit_xy(np.eye(3)[levels, 1:], y, family="negbin", n_lambdas=5)

    assert path.at(path.lambdas[-1]).theta == pytest.approx(likeliest[0], rel=0.01)


def test_a_light_row_whose_mean_overflows_leaves_theta_alone():
    X, y = sample()
    weights = np.r_[1e-12, np.ones(len(y) - 1)]
    without = penreg.fit_xy(X[1:], y[1:], family="negbin", lambdas=[0]).at(0)
    X[0] = 1e4 * np.sign(without.coef().to_numpy()[1:])

    model = penreg.fit_xy(X, y, family="negbin", weights=weights, lambdas=[0]).at(0)

    assert model.theta == pytest.approx(without.theta, rel=1e-4)
