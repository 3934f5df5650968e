"""Groups on ill-conditioned data, where splitting takes the place of conjugate steps."""

import numpy as np
import pytest
from problems import certified, columns, over_families, simulated
from scipy import signal

from penreg.matrices.triangular import root_of_inverse
from penreg.solver import costs
from penreg.solver.newton.upkeep import Experience
from penreg.solver.quadratic import conjugate, splitting
from penreg.solver.quadratic.splitting import Split

P = 45
GROUP = np.arange(P) // 4
OPTIONS = {
    "plain": {},
    "elastic net": {"alpha": 0.5, "weights": True, "intercept": False},
    "unpenalized group": {"penalty_factor": (GROUP > 0) * 1.0},
    "sparse groups": {"penalty": ("sparse group", 0.5)},
    "bounds": {"penalty": ("sparse group", 0.5), "lower": np.resize([0, -np.inf], P), "upper": 0.2},
}


@pytest.fixture
def always_split(monkeypatch):
    """Return a list that gets the number of iterations of each round of splitting."""
    choose = Experience.best_kind
    make_trial = splitting._Splitting.make_trial
    rounds = []

    def best_kind(experience, loss, penalty, count):
        return Split if penalty.has_groups else choose(experience, loss, penalty, count)

    monkeypatch.setattr(Experience, "best_kind", best_kind)
    monkeypatch.setattr(
        splitting._Splitting,
        "make_trial",
        lambda *given: rounds.append(make_trial(*given)) or rounds[-1],
    )
    return rounds


@over_families(["gaussian", "binomial", "mgaussian", "multinomial_grouped", "cox"])
@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("n", [30, 90])
def test_splitting_reaches_the_optimum(family, options, n, always_split):
    problem = simulated(family, X=columns(n, P, correlation=0.8), group=GROUP, **OPTIONS[options])

    certified(problem, 1e-7, n_lambdas=20, lambda_min_ratio=0.02)
    assert always_split


def test_a_system_that_cannot_be_factored_is_left_to_conjugate_steps(always_split, monkeypatch):
    monkeypatch.setattr(splitting, "root_of_inverse", lambda system: root_of_inverse(-system))

    certified(simulated("binomial", X=columns(90, P), group=GROUP), 1e-7, n_lambdas=20)
    assert not always_split


@pytest.mark.parametrize(("family", "n"), [("gaussian", 250), ("cox", 300)])
def test_on_square_data_splitting_is_chosen_and_spares_steps(family, n, monkeypatch):
    X = signal.lfilter([1], [1, -0.9], columns(n, 240, correlation=0), axis=1)
    problem = simulated(family, X=X, group=np.arange(240) // 10)
    run = conjugate.run
    counts = []

    def counted(*given):
        count, is_far = run(*given)
        counts[-1] += count
        return count, is_far

    monkeypatch.setattr(conjugate, "run", counted)
    counts.append(0)
    certified(problem, 1e-4)
    monkeypatch.setattr(costs, "splitting_factor", lambda size: np.inf)
    counts.append(0)
    certified(problem, 1e-4)

    with_splitting, without = counts
    assert with_splitting < 0.7 * without


def test_the_root_of_an_inverse_is_numpys():
    X = columns(40, 19)

    root = root_of_inverse(X.T @ X)

    np.testing.assert_allclose(root @ root.T, np.linalg.inv(X.T @ X), atol=1e-12)
