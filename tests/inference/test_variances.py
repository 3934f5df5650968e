"""Standard errors where the variance is not the model's, and for a family that a user wrote."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import minimize

import penreg
from penreg.families.base import ONE_OUTPUT, Curvature


@pytest.fixture(scope="module")
def pseudo_huber():
    text = (Path(__file__).parents[2] / "docs/extending.md").read_text()
    code = next(
        block for block in re.findall(r"```python\n(.*?)```", text, re.S) if "Huber" in block
    )
    names = {"__name__": __name__}
    exec(code.partition("\ndata = ")[0], names)
    return names["PseudoHuber"]


@pytest.mark.parametrize(("method", "p"), [("debiased", 20), ("debiased", 160), ("split", 20)])
def test_intervals_cover_a_noisy_treated_tenth(method, p):
    rng, covers = np.random.default_rng(0), 0
    for _ in range(40):
        X = rng.normal(size=(300, p))
        X[:, 0] = np.arange(300) < 30
        y = 3 * X[:, 0] + X[:, 1] + rng.normal(size=300) * (1 + 3 * X[:, 0])
        row = penreg.fit_xy(X, y, n_lambdas=1).inference(method).to_frame().loc["x0"]
        covers += row["lower"] < 3 < row["upper"]
    # At 93%, fewer than 33 of 40 cover once in 200 runs. The model's errors cover about 21.
    assert covers >= 33


def test_overdispersed_counts_get_at_least_the_quasi_poisson_error():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 8))
    y = rng.poisson(np.exp(1 + X[:, 0] / 2) * rng.exponential(size=400))
    design = sm.add_constant(X)
    quasi = sm.GLM(y, design, sm.families.Poisson()).fit(scale="X2", tol=1e-12)
    bread = np.linalg.inv(design.T * quasi.mu @ design)
    leverages = quasi.mu * (design @ bread * design).sum(axis=1)
    hc3 = np.linalg.norm(bread @ design.T * (y - quasi.mu) / (1 - leverages), axis=1)
    errors = penreg.fit_xy(X, y, family="poisson").inference().to_frame()["se"]
    np.testing.assert_allclose(errors, np.maximum(quasi.bse, hc3), rtol=1e-5)


def test_a_level_with_one_row_keeps_the_models_error():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.arange(50) == 0, rng.normal(size=50)])
    y = rng.normal(size=50)
    errors = penreg.fit_xy(X, y).inference().to_frame()["se"]
    assert errors["x0"] == pytest.approx(sm.OLS(y, sm.add_constant(X)).fit().bse[1])


@pytest.mark.parametrize("is_bound", [False, True])
def test_a_users_family_gets_its_m_estimate_and_errors(pseudo_huber, is_bound):
    @dataclass(frozen=True)
    class Bounded(pseudo_huber):
        def curvature(self, eta, outcome, rank):
            return Curvature([(outcome.weights, ONE_OUTPUT)])

    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 5))
    y = X[:, 0] - X[:, 1] + rng.standard_t(2, size=300)
    result = penreg.fit_xy(X, y, family=Bounded() if is_bound else pseudo_huber()).inference()
    frame, design = result.to_frame(), sm.add_constant(X)
    beta = minimize(lambda b: np.hypot(1, y - design @ b).sum(), np.zeros(design.shape[1])).x
    np.testing.assert_allclose(frame["estimate"], beta, atol=1e-5)

    roots = np.hypot(1, y - design @ beta)
    slopes, curvatures = (y - design @ beta) / roots, roots**-3
    bread = np.linalg.inv(design.T * curvatures @ design)
    leverages = curvatures * (design @ bread * design).sum(axis=1)
    hc3 = np.linalg.norm(bread @ design.T * slopes / (1 - leverages), axis=1)
    scale = slopes @ slopes / (len(y) - len(beta)) / curvatures.mean()
    expected = np.maximum(hc3, np.sqrt(scale * bread.diagonal()))
    np.testing.assert_allclose(frame["se"], expected, rtol=1e-4)


def test_a_fault_in_a_family_is_not_blamed_on_the_data():
    class Faulty(sm.families.Gamma):
        is_broken = False

        def resid_dev(self, endog, mu, *more):
            if Faulty.is_broken and np.shape(mu)[-1] == 49:
                raise ValueError("the true cause")
            return super().resid_dev(endog, mu, *more)

    rng = np.random.default_rng(0)
    X = rng.normal(size=(99, 3))
    path = penreg.fit_xy(X, rng.gamma(9, np.exp(X[:, 0])), family=Faulty(sm.families.links.Log()))
    Faulty.is_broken = True
    with pytest.raises(ValueError, match="the true cause"):
        path.inference("split")


@pytest.mark.parametrize("link", ["Logit", "Probit", "Cauchy"])
def test_a_binomial_that_statsmodels_has_used_is_as_good_as_new(link):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    y = (X[:, 0] + rng.logistic(size=200) > 0).astype(float)
    used, new = (sm.families.Binomial(getattr(sm.families.links, link)()) for _ in range(2))
    sm.GLM(rng.integers(1, 9, size=(30, 2)), np.ones((30, 1)), used).fit()
    got, expected = (penreg.fit_xy(X, y, family=family) for family in (used, new))
    assert got.table.equals(expected.table)
    assert got.inference().to_frame().equals(expected.inference().to_frame())
    assert len(used.n) == 30


def test_an_error_that_a_few_noisy_rows_decide_has_few_degrees_of_freedom():
    rng = np.random.default_rng(0)
    is_treated = 1.0 * (np.arange(300) < 10)
    y = rng.normal(size=300) * (1 + 5 * is_treated)
    row = penreg.fit_xy(is_treated[:, None], y).inference().to_frame().loc["x0"]
    # These are the quantiles of t on 20 and on 2 degrees of freedom.
    assert 2.08 < (row["upper"] - row["estimate"]) / row["se"] < 4.3


@pytest.mark.parametrize(("n", "p", "noisier"), [(200, 30, 1), (200, 30, 4), (100, 3, 4)])
def test_a_medians_errors_are_near_its_spread_with_few_rows_a_column(n, p, noisier):
    rng, rows = np.random.default_rng(0), []
    for _ in range(60):
        X = rng.normal(size=(n, p))
        X[:, 0] = np.arange(n) < n / 5
        y = rng.normal(size=n) * np.where(X[:, 0], noisier, 1)
        result = penreg.fit_xy(X, y, family="quantile").inference(terms="x0")
        rows.append(result.to_frame().loc["x0", ["estimate", "se"]])
    estimates, errors = np.transpose(rows)
    assert 0.9 < errors.mean() / estimates.std() < 2
    assert np.mean(np.abs(estimates) < 1.96 * errors) >= 0.9


@pytest.mark.parametrize("p", [2, 40])
def test_a_rare_level_of_outliers_has_an_error_like_that_of_least_squares(p):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(150, p)), rng.normal(size=150)
    X[:, 0] = np.arange(150) < 2
    y[:2] = [-3, 5]
    errors = [
        penreg.fit_xy(X, y, family=family).inference(terms="x0").to_frame().loc["x0", "se"]
        for family in ("gaussian", "huber")
    ]
    assert 0.5 < errors[1] / errors[0] < 2


@pytest.mark.parametrize(("n", "p", "noisier"), [(2000, 3, 30), (600, 40, 10)])
def test_a_medians_error_allows_for_a_far_noisier_half(n, p, noisier):
    rng, errors = np.random.default_rng(0), []
    for _ in range(15):
        X = rng.normal(size=(n, p))
        X[:, 0] = np.arange(n) % 2
        y = rng.normal(size=n) * np.where(X[:, 0], noisier, 1)
        errors.append(penreg.fit_xy(X, y, family="quantile").inference().to_frame().loc["x0", "se"])
    # The median of m normal values has a variance of pi / 2m times theirs.
    assert 0.9 < np.median(errors) / np.sqrt(np.pi / n * (1 + noisier**2)) < 1.4
