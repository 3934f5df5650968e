import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse, special, stats

import penreg
from penreg.inference.cosines import Cosines
from penreg.inference.expansion import Expansion, Variables
from penreg.inference.nodewise import Nodewise


def sample(family, n, p, seed=0, rho=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    X[:, 1:] = rho * X[:, :-1] + np.sqrt(1 - rho**2) * X[:, 1:]
    beta = np.zeros(p)
    beta[:4] = np.array([1, 0.6, -1.2, 0.8]) * (0.35 if family == "poisson" else 1)
    eta = X @ beta
    if family == "gaussian":
        return X, eta + rng.normal(size=n), beta
    y = rng.binomial(1, special.expit(eta)) if family == "binomial" else rng.poisson(np.exp(eta))
    return X, y, beta


def debiased(X, y, **options):
    return penreg.fit_xy(X, y, n_lambdas=2, **options).inference("debiased").to_frame()


@pytest.mark.parametrize("intercept", [True, False])
def test_with_many_rows_it_is_least_squares(intercept):
    X, y, _ = sample("gaussian", 60, 8, rho=0.6)
    X = X * np.logspace(-3, 3, 8) + 50
    frame = debiased(X, y, intercept=intercept)
    ols = sm.OLS(y, sm.add_constant(X) if intercept else X).fit()
    errors, t = np.maximum(ols.bse, ols.HC3_se), stats.t(ols.df_resid)
    ends = t.ppf([0.025, 0.975]) * errors[:, None] + ols.params[:, None]
    expected = np.column_stack([ols.params, errors, ends, 2 * t.sf(abs(ols.params / errors))])
    np.testing.assert_allclose(frame, expected, rtol=1e-4)


def test_weights_get_the_larger_of_the_classical_and_the_hc3_error_at_any_scale():
    X, y, _ = sample("gaussian", 80, 6)
    weights, offset = np.random.default_rng(1).exponential(size=(2, 80))
    wls = sm.WLS(y - offset, sm.add_constant(X), weights).fit()
    frame = debiased(X, y, weights=1000 * weights, offset=offset)
    np.testing.assert_allclose(frame["estimate"], wls.params, rtol=1e-6)
    np.testing.assert_allclose(frame["se"], np.maximum(wls.bse, wls.HC3_se), rtol=1e-6)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_with_many_rows_it_is_maximum_likelihood(family):
    X, y, _ = sample(family, 3000, 8, rho=0.5)
    offset = 0.2 * X[:, 5]
    kind = getattr(sm.families, family.capitalize())()
    mle = sm.GLM(y, sm.add_constant(X), kind, offset=offset).fit()
    frame = debiased(X, y, family=family, offset=offset)
    np.testing.assert_allclose(frame["estimate"], mle.params, atol=1e-7)
    np.testing.assert_allclose(frame["se"], mle.bse, rtol=0.08)


def test_counts_of_successes_weigh_their_trials():
    X, _, beta = sample("binomial", 300, 5)
    successes = np.random.default_rng(1).binomial(20, special.expit(X @ beta))
    y = np.column_stack([successes, 20 - successes])
    mle = sm.GLM(y, sm.add_constant(X), sm.families.Binomial()).fit()
    np.testing.assert_allclose(debiased(X, y, family="binomial")["se"], mle.bse, rtol=0.15)


def test_overdispersed_counts_widen_the_intervals():
    X, y, _ = sample("poisson", 500, 6)
    plain, clumped = debiased(X, y, family="poisson"), debiased(X, 9 * y, family="poisson")
    np.testing.assert_allclose(clumped["se"], plain["se"], rtol=0.15)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize("rho", [0, 0.5])
def test_wide_intervals_cover_nonzero_and_zero_coefficients(family, rho):
    covers = []
    for seed in range(15):
        X, y, beta = sample(family, 150, 160, seed, rho)
        frame = debiased(X, y, family=family)
        covers.append(((frame["lower"] <= beta) & (beta <= frame["upper"])).to_numpy())
    # Of 60 intervals that cover 93% of the time, fewer than 51 do so once in 100 runs.
    assert np.sum(covers, axis=0)[:4].sum() >= 51
    assert 0.93 <= np.mean(covers, axis=0)[4:].mean() <= 0.985


@pytest.mark.parametrize("is_whole", [True, False])
def test_a_nodewise_row_is_least_squares_on_few_columns_that_include_the_neighbours(is_whole):
    X, y, _ = sample("gaussian", 80, 120, rho=0.7)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    problem = penreg.fit_xy(X, y, n_lambdas=1, intercept=False)._problem()
    cosines = Cosines(Variables(Expansion(problem, np.zeros((1, 80)))), is_whole)
    no_sums = cosines.of_combinations(sparse.csr_array((0, 120)))
    nodewise = Nodewise(cosines, no_sums, np.arange(120) == 7, np.arange(120), np.full(120, 80))
    rows = nodewise.residuals(np.arange(20, 60)).toarray()
    for j, row in enumerate(rows, 20):
        others = np.setdiff1d(np.flatnonzero(row), j)
        assert {7, j - 1, j + 1} <= set(others) and len(others) < 27
        np.testing.assert_allclose(X @ row, sm.OLS(X[:, j], X[:, others]).fit().resid, atol=1e-8)


def test_units_storage_and_the_penalty_do_not_change_the_tests():
    X, y, _ = sample("gaussian", 80, 120, rho=0.5)
    expected = debiased(X, y)["p_value"]
    for frame in (
        debiased(X * np.logspace(-4, 4, 120) + 1e3, 1e3 * y + 1e6),
        debiased(sparse.csr_array(X), y),
        debiased(X, y, alpha=0),
        debiased(X, y, group=np.arange(120) // 3, adaptive=True),
    ):
        np.testing.assert_allclose(frame["p_value"], expected, atol=2e-3)


@pytest.mark.parametrize("p", [10, 120])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_columns_without_a_coefficient_of_their_own_get_no_estimate(p, family):
    X, y, _ = sample(family, 100, p)
    X[:, 5], X[:, 6] = 2 * X[:, 0], 3.0
    factors = {"x7": np.inf, "x8": 0}
    result = penreg.fit_xy(X, y, family=family, n_lambdas=2, penalty_factor=factors).inference()
    frame = result.to_frame()
    assert frame.index[frame["estimate"].isna()].tolist() == ["x0", "x5", "x6", "x7"]
    assert "'x0', 'x5': each is a combination" in " ".join(result.notes)


@pytest.mark.parametrize("n_noise", [100, 400])
def test_a_year_and_its_square_confound_nothing(n_noise):
    n_covered = 0
    for seed in range(5):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame(rng.normal(size=(300, n_noise))).add_prefix("x")
        centred = rng.integers(-14, 15, 300)
        data["year"] = 2009 + centred
        data["d"] = 1 * (centred**2 / 60 + rng.normal(size=300) > 1)
        data["y"] = 0.008 * centred**2 + rng.normal(size=300)

        found = penreg.fit("y ~ . + I(year^2)", data).inference(terms="d").to_frame().loc["d"]

        n_covered += found["lower"] < 0 < found["upper"]
    assert n_covered >= 4
