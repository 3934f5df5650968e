"""What every family must do."""

from dataclasses import replace

import numpy as np
import oracle
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from problems import FAMILIES, certified, on_rows, over_families, simulated, violations, y_of
from reference.adapter import family_arguments, fit_problem, sets_of
from scipy import special, stats

import penreg
from penreg.families import Outcome, choose_family
from penreg.inputs.arrays import encode_arrays
from penreg.inputs.rows import response_of

LAMBDAS = [0.1, 0.01]
links = sm.families.links


def family_and_outcome(name, n=24):
    """The first row has no weight, and Cox rows enter late, in two strata."""
    problem = simulated(name, n, weights=True)
    problem.weights[0] = 0
    if name.startswith("cox"):
        stop = np.ceil(problem.y[:, 0] / 5)
        y = np.column_stack([np.floor(stop * np.linspace(0, 0.9, n)), stop, problem.y[:, 1]])
        problem = replace(problem, y=y, strata=np.arange(n) % 2)
    if name == "clogit":
        # The curvature is exact only where a set has one case.
        problem = replace(problem, y=1.0 * (np.arange(n) % 5 == 1))
    family = choose_family(**family_arguments(name))
    design = encode_arrays(problem.X, y_of(problem), None, None, True, None, **sets_of(problem))[1]
    # A fit drops rows of weight 0, but a fold gives that weight to the rows that it holds out.
    outcome = family.read(response_of(replace(design, weights=problem.weights), "y"))
    if family.lacks_estimate:
        family = family.with_guess(outcome)
    return family, outcome, np.random.default_rng(0).normal(0, 0.3, outcome.y.shape)


def differences(family, outcome, eta, step=1e-5):
    """Return central differences of the loss and of its gradient, in each entry of `eta`."""
    steps = step * np.eye(eta.size).reshape(eta.size, *eta.shape)
    above, below = eta + steps, eta - steps
    slopes = family.evaluate(above, outcome) - family.evaluate(below, outcome)
    return slopes / (2 * step), (above - below).reshape(eta.size, -1) / (2 * step)


def curvature_matrix(family, outcome, eta, rank):
    terms, averages = family.curvature(eta.copy(), outcome, rank)
    matrix = sum(np.kron(mixing, np.diag(weights)) for weights, mixing in terms)
    if averages is not None:
        by_column = averages.of(np.eye(eta.shape[1])).T
        averages = averages.as_rows()
        np.testing.assert_allclose(by_column, averages, atol=1e-12)
    if family.has_intercept_per_set:
        averages = np.array(
            [matrix.diagonal() * (outcome.strata == k) for k in set(outcome.strata)]
        )
        averages /= np.sqrt(averages.sum(axis=1, keepdims=True) + 1e-300)
    return matrix if averages is None else matrix - averages.T @ averages


@over_families()
def test_gradient_is_the_derivative_of_the_loss(family):
    family, outcome, eta = family_and_outcome(family)
    gradient = eta[None].copy()
    family.evaluate(gradient, outcome)

    assert_allclose(gradient.ravel(), differences(family, outcome, eta)[0], atol=1e-8)
    assert not gradient[0, :, 0].any()


@over_families()
def test_curvature_is_the_second_derivative_or_above_it(family):
    is_exact = family not in ("inverse_gaussian", *oracle.ROBUST_FAMILIES)
    family, outcome, eta = family_and_outcome(family)
    second = differences(family, outcome, eta)[1]

    for rank in (2, 100):
        excess = np.linalg.eigvalsh(curvature_matrix(family, outcome, eta, rank) - second)
        assert excess.min() > -1e-6
    assert excess.max() < (1e-6 if is_exact else 0.1)


@over_families([name for name in FAMILIES if name not in oracle.WITHOUT_INTERCEPT])
def test_loss_above_its_least_is_half_the_mean_deviance(family):
    family, outcome, eta = family_and_outcome(family)

    excess = family.evaluate(eta[None].copy(), outcome) - family.least_loss(outcome)
    assert_allclose(2 * excess, family.deviances(eta[None], outcome.y) @ outcome.weights)


@over_families()
def test_reported_kkt_never_flatters(family):
    problem = simulated(family, alpha=0.7, weights=True, offset=True)
    path = certified(problem, n_lambdas=20)

    assert (violations(problem, path) <= 1.01 * path.table["kkt"] + 1e-7).all()
    assert path.table["kkt"].max() <= 1e-4


@over_families([name for name in FAMILIES if name not in ("cox", "finegray", "clogit")])
def test_whole_weights_are_repeated_rows_and_zero_deletes_a_row(family):
    counts = np.arange(120) % 4
    problem = simulated(family, alpha=0.5, offset=True)
    weighted = fit_problem(replace(problem, weights=counts), n_lambdas=5, tol=1e-9)
    repeated = fit_problem(on_rows(problem, np.repeat(range(120), counts)), n_lambdas=5, tol=1e-9)

    assert_allclose(weighted.lambdas, repeated.lambdas)
    assert_allclose(weighted.coef(), repeated.coef(), atol=1e-7)
    assert_allclose(*(p.table["deviance_explained"] for p in (weighted, repeated)), atol=1e-7)


@over_families()
@pytest.mark.parametrize("rows", [slice(0, 1), slice(50, 51)])
def test_a_wild_row_without_weight_changes_nothing(family, rows):
    problem = simulated(family, alpha=0.5, weights=True)
    problem.weights[rows], problem.X[rows] = 0, 1e6 * np.array([1, -1, 1, 1, 1, 1])
    without = on_rows(problem, problem.weights > 0)

    paths = [fit_problem(one, lambdas=LAMBDAS, tol=1e-9) for one in (problem, without)]
    assert_allclose(paths[0].coef(), paths[1].coef(), atol=1e-7)


@pytest.mark.parametrize(
    ("data", "ours", "theirs"),
    [
        ("gaussian", "gaussian", sm.families.Gaussian()),
        ("binomial", "binomial", sm.families.Binomial()),
        ("poisson", "poisson", sm.families.Poisson()),
        ("gamma", "gamma", sm.families.Gamma(links.Log())),
        ("binomial", None, sm.families.Binomial(links.Probit())),
        ("binomial", None, sm.families.Binomial(links.CLogLog())),
        ("binomial", None, sm.families.Binomial(links.Cauchy())),
        ("poisson", None, sm.families.Poisson(links.Sqrt())),
        ("poisson", None, sm.families.NegativeBinomial(alpha=0.4)),
        ("poisson", None, sm.families.Tweedie(var_power=1.3)),
        ("gamma", None, sm.families.Gaussian(links.Log())),
        ("gamma", None, sm.families.InverseGaussian(links.Log())),
    ],
)
@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
def test_lambda_0_is_statsmodels_fit(data, ours, theirs):
    problem = simulated(data, 300, 4, weights=True, offset=True)
    X, y, weights, offset = problem.X, problem.y, problem.weights, 0.1 * problem.offset
    glm = sm.GLM(y, sm.add_constant(X), theirs, offset=offset, var_weights=weights)
    expected = glm.fit(tol=1e-14, maxiter=500)

    model = penreg.fit_xy(X, y, family=ours or theirs, weights=weights, offset=offset).at(0)
    assert_allclose(model.coef(), expected.params, atol=1e-6)
    assert_allclose(model.predict(X, offset=offset), expected.fittedvalues, rtol=1e-5)
    assert model.deviance_explained == pytest.approx(1 - expected.deviance / expected.null_deviance)


@over_families(["multinomial", "multinomial_grouped"])
def test_multinomial_at_lambda_0_has_statsmodels_probabilities(family):
    problem = simulated(family)
    expected = sm.MNLogit(problem.y, sm.add_constant(problem.X)).fit(disp=False).predict()

    assert_allclose(fit_problem(problem).predict(problem.X, 0), expected, atol=1e-7)


@over_families(["mgaussian", "mgaussian_standardized"])
def test_mgaussian_at_lambda_0_is_least_squares_on_each_response(family):
    problem = simulated(family)
    expected = np.linalg.lstsq(sm.add_constant(problem.X), problem.y, rcond=None)[0]

    assert_allclose(fit_problem(problem).coef(0), expected, atol=1e-9)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_cox_at_lambda_0_is_phreg_with_late_entry_strata_and_offset(ties):
    problem = simulated("cox", 200, offset=True)
    X, (stop, status), strata = problem.X, problem.y.T, np.arange(200) % 3
    start = np.floor(stop * np.linspace(0, 0.9, 200)) + 0.5
    phreg = sm.PHReg(stop, X, status, entry=start, strata=strata, offset=problem.offset, ties=ties)

    y = penreg.Surv(start, stop, status, strata=strata)
    path = penreg.fit_xy(X, y, offset=problem.offset, ties=ties)
    assert_allclose(path.coef(0), phreg.fit().params, atol=1e-6)


def test_counts_of_successes_are_their_rows_written_out():
    problem, trials = simulated("binomial"), np.arange(120) % 5
    successes = np.random.default_rng(0).binomial(trials, 0.3 + 0.4 * problem.y)
    rows = np.r_[np.repeat(range(120), successes), np.repeat(range(120), trials - successes)]
    options = {"family": "binomial", "lambdas": LAMBDAS, "tol": 1e-9}

    counted = penreg.fit_xy(problem.X, np.column_stack([successes, trials - successes]), **options)
    written = penreg.fit_xy(problem.X[rows], np.arange(len(rows)) < successes.sum(), **options)
    assert_allclose(counted.coef(), written.coef(), atol=1e-8)


@pytest.mark.parametrize("link", ["Probit", "CLogLog", "LogLog", "Logit"])
def test_binary_links_keep_the_pull_of_a_confident_miss(link):
    family = choose_family(sm.families.Binomial(getattr(links, link)()))
    y = np.array([0.0, 1.0])
    outcome = family.read(response_of(encode_arrays(y[:, None], y, None, None, True, None)[1], "y"))
    log_chance = {
        "Probit": stats.norm.logcdf,
        "CLogLog": stats.gumbel_l.logcdf,
        "LogLog": stats.gumbel_r.logcdf,
        "Logit": special.log_expit,
    }
    mirror = {"CLogLog": "LogLog", "LogLog": "CLogLog"}.get(link, link)
    eta = np.array([[40.0, -40.0]]) / (1 if link == "Logit" else 4)

    gradient = eta[None].copy()
    expected = -(log_chance[mirror](-eta[0, 0]) + log_chance[link](eta[0, 1])) / 2
    assert family.evaluate(gradient, outcome) == pytest.approx(expected)
    assert_allclose(gradient.ravel(), differences(family, outcome, eta)[0], rtol=1e-5)


def test_oracle_is_not_blind_to_these_problems():
    problem = simulated("poisson")
    path = fit_problem(problem, lambdas=LAMBDAS)

    assert violations(oracle.Problem(problem.X, problem.y + 1, "poisson"), path).min() > 1


@pytest.mark.parametrize(
    ("data", "family"),
    [
        ("poisson", sm.families.Poisson(links.Identity())),
        ("poisson", sm.families.Poisson(links.Sqrt())),
        ("gamma", sm.families.Gamma()),
        ("gamma", sm.families.Gamma(links.Identity())),
        ("gamma", sm.families.InverseGaussian()),
        ("binomial", sm.families.Binomial(links.Log())),
    ],
)
@pytest.mark.filterwarnings("ignore:The path ends early")
@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
def test_a_link_that_allows_impossible_means_never_returns_one(data, family):
    problem = simulated(data, 300, 4)
    path = penreg.fit_xy(problem.X, problem.y, family=family)

    assert (path.predict(problem.X) > 0).all(axis=None)
    assert path.table["deviance_explained"].is_monotonic_increasing
    if data == "gamma":
        glm = sm.GLM(problem.y, sm.add_constant(problem.X), family)
        assert_allclose(glm.score(path.coef(0).to_numpy(), scale=1), 0, atol=1e-6)


@pytest.mark.parametrize("pattern", [[1], [1, 0, 1, 1, 0], [1, 1, 2, 0, 2, 5]])
def test_the_softmax_loss_is_that_of_each_row_whatever_the_runs_of_weights(pattern):
    rng = np.random.default_rng(0)
    weights = np.resize(pattern, 300).astype(float)
    y = np.eye(200)[rng.integers(200, size=300)].T.copy()
    eta = rng.normal(size=(3, 200, 300)) * np.array([0, 1, 300])[:, None, None]
    expected = -(y * special.log_softmax(eta, axis=1)).sum(axis=1) @ weights

    losses = choose_family("multinomial").evaluate(eta, Outcome(y, weights, 1.0, ()))
    assert_allclose(losses, expected, rtol=1e-12)
