import numpy as np
import pytest
import statsmodels.api as sm
from scipy import special

import penreg

FAMILIES = sm.families
TWEEDIE = FAMILIES.Tweedie(var_power=1.5)


def dispersion(X, y, **options):
    """Solve AIC = deviance / dispersion + 2k, where GCV = deviance N / (N - k)^2."""
    path = penreg.fit_xy(X, y, **options)
    first = path.criteria("aic", "gcv").iloc[0]
    outputs = y.shape[1] if options["family"] == "multinomial" else 1
    size, used = len(X) * outputs, first["df"] + outputs
    return first["gcv"] * (size - used) ** 2 / size / (first["aic"] - 2 * used)


def claims(rng, n):
    return rng.gamma(rng.poisson(0.05, n), 100)


def clumps(rng, n):
    return rng.poisson(3 * rng.exponential(size=n))


@pytest.mark.parametrize(
    ("family", "model", "draw"),
    [
        (TWEEDIE, TWEEDIE, claims),
        ("gamma", FAMILIES.Gamma(FAMILIES.links.Log()), lambda rng, n: rng.gamma(0.3, size=n)),
        ("poisson", FAMILIES.Poisson(), clumps),
        (FAMILIES.NegativeBinomial(alpha=0.1), FAMILIES.NegativeBinomial(alpha=0.1), clumps),
    ],
)
def test_it_is_pearsons(family, model, draw):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1000, 4)), draw(rng, 1000)
    expected = sm.GLM(y, sm.add_constant(X), model).fit(scale="X2", tol=1e-12).scale
    assert dispersion(X, y, family=family) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("alpha", [0, 1])
def test_a_level_without_counts_leaves_it_at_pearsons_limit(alpha):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1000, 4)), clumps(rng, 1000)
    X[:, 0] = np.arange(1000) < 5
    y[:5] = 0
    others = sm.GLM(y[5:], sm.add_constant(X[5:, 1:]), FAMILIES.Poisson()).fit()
    expected = others.pearson_chi2 / (1000 - 5)
    assert dispersion(X, y, family="poisson", alpha=alpha) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("family", ["binomial", "multinomial"])
def test_overdispersed_successes_get_pearsons(family):
    rng = np.random.default_rng(0)
    X, trials = rng.normal(size=(200, 3)), rng.integers(5, 30, 200)
    successes = rng.binomial(trials, special.expit(X[:, 0] + rng.normal(size=200)))
    y = np.column_stack([successes, trials - successes])
    fitted = sm.GLM(y, sm.add_constant(X), FAMILIES.Binomial()).fit(tol=1e-12)
    expected = fitted.pearson_chi2 / fitted.df_resid
    assert dispersion(X, y, family=family) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("mean", [0.03, 1, 50])
def test_it_is_one_for_poisson_counts_as_rows_frequencies_or_rates(mean):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(1000, 4)), rng.integers(1, 20, 1000)
    means = mean * np.exp(X[:, 0])
    counts, rates = rng.poisson(means), rng.poisson(means * weights) / weights
    assert dispersion(X, counts, family="poisson") == pytest.approx(1)
    assert dispersion(X, counts, family="poisson", weights=weights) == pytest.approx(1)
    assert dispersion(X, rates, family="poisson", weights=weights) == pytest.approx(1)


@pytest.mark.parametrize(
    ("family", "draw", "shape"),
    [
        (TWEEDIE, claims, (2000, 20)),
        ("poisson", clumps, (500, 20)),
        ("poisson", clumps, (150, 200)),
    ],
)
def test_bic_leaves_noise_out(family, draw, shape):
    kept = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=shape), draw(rng, shape[0])
        path = penreg.fit_xy(X, y, family=family, n_lambdas=20, lambda_min_ratio=0.1)
        kept += bool(path.at(criterion="bic").selected)
    assert kept <= 1


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("scale", [0.001, 1000])
def test_sampling_weights_give_it_their_design_effect(family, scale):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(2000, 20)), scale * rng.lognormal(sigma=0.7, size=2000)
    means = special.expit(X[:, 0])
    y = rng.poisson(means) if family == "poisson" else rng.binomial(1, means)
    expected = weights @ weights / weights.sum()
    assert dispersion(X, y, family=family, weights=weights) == pytest.approx(expected)
    selected = penreg.fit_xy(X, y, family=family, weights=weights).at(criterion="bic").selected
    assert "x0" in selected
    assert len(selected) <= 3


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_small_rates_and_shares_get_the_quasi_likelihood_s_errors_and_choice(family):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 10))
    y = rng.poisson(np.exp((X[:, 0] - X[:, 1]) / 2)) / 1000
    in_statsmodels = FAMILIES.Poisson() if family == "poisson" else FAMILIES.Binomial()
    expected = sm.GLM(y, sm.add_constant(X), in_statsmodels).fit(scale="X2")

    path = penreg.fit_xy(X, y if family == "poisson" else np.c_[y, 1 - y], family=family)

    assert path.at(criterion="bic").selected == ["x0", "x1"]
    errors = path.inference(cov="model").to_frame()["se"]
    np.testing.assert_allclose(errors, expected.bse, rtol=1e-4)


def test_rates_that_were_saved_with_few_digits_are_still_counts():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 5))
    exposures = rng.uniform(1, 50, 400)
    rates = rng.poisson(exposures * np.exp(1.5 * X[:, 0] - 4)) / exposures

    assert dispersion(X, rates.round(4), family="poisson", weights=exposures) == pytest.approx(1)


def test_counts_of_successes_keep_their_floor_under_sampling_weights():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 5))
    successes = rng.binomial(3, special.expit(4 * X[:, 0]))
    y = np.c_[successes, 3 - successes]
    weights = rng.uniform(0.7, 1.3, 400)

    assert dispersion(X, y, family="binomial", weights=weights) == pytest.approx(1)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_numbers_near_1_are_not_taken_for_rounded_counts(family):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 5))
    y = 1 - 0.03 * np.exp((X[:, 0] + rng.normal(size=400)) / 3)

    path = penreg.fit_xy(X, y if family == "poisson" else np.c_[y, 1 - y], family=family)

    assert "x0" in path.at(criterion="bic").selected
