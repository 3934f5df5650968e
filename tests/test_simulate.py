import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

import penreg
from penreg import PenregError
from penreg.simulate import bias_variance, linear


@pytest.mark.parametrize(
    ("pattern", "low", "high"), [("mixed", 0, 0.3), ("moderate", 0.5, 1), ("sparse", 0, 0)]
)
def test_each_pattern_has_ten_large_coefficients_and_twenty_of_its_own(pattern, low, high):
    simulation = linear(pattern)
    assert simulation.data.shape == (50, 31)
    assert simulation.coef[:10].between(0.5, 1).all()
    assert simulation.coef[10:].between(low, high).all()
    assert len(simulation.nonzero) == (30 if high else 10)
    assert simulation.X.equals(linear("mixed").X)


def test_the_rows_follow_the_stated_model():
    simulation = linear([2, 0, -1], n=20_000, sigma=3, correlation=0.6, seed=1)
    assert simulation.X.cov().to_numpy() == pytest.approx(0.6 + 0.4 * np.eye(3), abs=0.03)
    assert (simulation.y - simulation.X @ [2, 0, -1]).std() == pytest.approx(3, rel=0.02)


@settings(max_examples=25, derandomize=True, database=None, deadline=None)
@given(
    st.integers(5, 30),
    st.integers(1, 40),
    st.floats(0.01, 100),
    st.floats(0.1, 3),
    st.floats(0, 0.9),
)
def test_exact_ridge_follows_from_its_hat_matrix(n, p, lam, sigma, correlation):
    simulation = linear(n=n, p=p, sigma=sigma, correlation=correlation)
    X = simulation.X.to_numpy()
    Z, truth = (X - X.mean(axis=0)) / X.std(axis=0), X @ simulation.coef.to_numpy()
    hat = 1 / n + Z @ np.linalg.solve(Z.T @ Z + lam * np.eye(p), Z.T)

    row = bias_variance(simulation, lambdas=[lam], lambda_scale="rss").best

    assert row["df"] == pytest.approx(np.trace(hat) - 1)
    assert row["bias2"] == pytest.approx(np.mean((hat @ truth - truth) ** 2))
    assert row["variance"] == pytest.approx(sigma**2 * np.sum(hat**2) / n)
    assert row["error"] == pytest.approx(sigma**2 + row["bias2"] + row["variance"])


@pytest.mark.parametrize("scale", ["glmnet", "rss"])
def test_simulated_ridge_agrees_with_exact_ridge(scale):
    options = {"lambdas": [0, 0.3, 3, 30], "lambda_scale": scale}
    exact = bias_variance(linear(sigma=1.5), **options).table
    simulated = bias_variance(linear(sigma=1.5), repeats=600, **options).table
    assert simulated["df"].to_numpy() == pytest.approx(exact["df"])
    for part in ("bias2", "variance"):
        assert simulated[part].to_numpy() == pytest.approx(exact[part], rel=0.05, abs=0.005)


@pytest.mark.parametrize("alpha", [0, 0.5, 1])
def test_without_noise_the_bias_is_the_error_of_the_fit_at_that_lambda(alpha):
    simulation = linear(sigma=0)
    model = penreg.fit("y ~ .", simulation.data, alpha=alpha).at(0.3)
    row = bias_variance(simulation, alpha=alpha, lambdas=[0.3], repeats=2).best
    assert row["bias2"] == pytest.approx(model.assess(simulation.data)["mse"], rel=1e-3)
    assert row["variance"] == pytest.approx(0, abs=1e-12)


def test_least_squares_ends_the_default_path_only_if_it_is_unique():
    assert "least squares" in bias_variance(linear()).summary().to_frame().index
    assert bias_variance(linear(n=20), alpha=1, repeats=3).table["lambda"].min() > 0


@pytest.mark.parametrize("x", ["lambda", "df"])
def test_the_plot_draws_the_table(x):
    result = bias_variance(linear())
    lines = result.plot(x, ax=Figure().subplots()).lines
    for line, part in zip(lines, ["error", "bias2", "variance", "noise"], strict=False):
        assert line.get_xydata().tolist() == result.table[[x, part]].to_numpy().tolist()


@pytest.mark.parametrize(("call", "message"), [
    (lambda: linear("dense"), "pattern must be one of"),
    (lambda: linear([1, np.nan]), "finite coefficients"),
    (lambda: linear([1, 2], p=3), "2 coefficients"),
    (lambda: linear(sigma=-1), "sigma"),
    (lambda: bias_variance(linear().data), "needs the truth"),
    (lambda: bias_variance(linear(), repeats=1), "repeats"),
])  # fmt: skip
def test_bad_input_is_named(call, message):
    with pytest.raises(PenregError, match=message):
        call()
