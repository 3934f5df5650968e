"""Data whose truth is known, and the bias and variance of fits to it."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from penreg import report
from penreg.api import fit_xy
from penreg.arrays import Floats
from penreg.errors import PenregError, require_choice, require_count, require_number
from penreg.progress import Progress
from penreg.reading.numbers import as_floats
from penreg.results.path import Path

if TYPE_CHECKING:
    from matplotlib.axes import Axes


# The range of the coefficients after the first `n_large`.
_LARGE = (0.5, 1.0)
_PATTERNS = {"mixed": (0.0, 0.3), "moderate": _LARGE, "sparse": (0.0, 0.0)}
_PARTS = {"error": "prediction error", "bias2": "bias²", "variance": "variance", "noise": "noise"}


@dataclass(frozen=True, repr=False, eq=False)
class Simulation:
    """Rows of y = X @ coef + noise, where the noise has standard deviation `sigma`.

    Attributes:
        X: A frame of shape (n, p), with the columns x0, x1, ...
        y: A Series of length n.
        coef: The true coefficients, a Series of length p.
        sigma: In the units of y.
    """

    X: pd.DataFrame
    y: pd.Series
    coef: pd.Series
    sigma: float

    def __repr__(self) -> str:
        return (
            f"<penreg Simulation: {len(self.X):,} rows, {len(self.coef):,} coefficients "
            f"({len(self.nonzero):,} nonzero), sigma = {self.sigma:g}>"
        )

    @property
    def data(self) -> pd.DataFrame:
        """The columns x0, x1, ... and y, for a formula."""
        return pd.concat([self.X, self.y], axis=1)

    @property
    def nonzero(self) -> list[str]:
        """The columns that truly matter, as `plot_path(highlight=...)` takes them."""
        return self.coef.index[self.coef != 0].tolist()


def linear(
    pattern: Any = "mixed",
    *,
    n: int = 50,
    p: int | None = None,
    n_large: int = 10,
    sigma: float = 1.0,
    correlation: float = 0.0,
    seed: int | None = 0,
) -> Simulation:
    """Draw n rows of p standard normal columns (30 by default), and a response.

    The first `n_large` coefficients are uniform from 0.5 to 1. The others are small (0 to 0.3) for
    `pattern="mixed"`, like the first for "moderate", and 0 for "sparse". `pattern` may also be the
    coefficients themselves. Every pair of columns has the same `correlation`. At one seed, the
    patterns share their columns, large coefficients and noise.
    """
    require_count("n", n, 2)
    sigma = require_number("sigma", sigma, 0, np.inf)
    correlation = require_number("correlation", correlation, 0, 1)
    for_coef, for_rows = np.random.default_rng(seed).spawn(2)
    coef = _coefficients(pattern, p, n_large, for_coef)
    draws = for_rows.standard_normal((n, len(coef) + 2))
    X = np.sqrt(1 - correlation) * draws[:, 2:] + np.sqrt(correlation) * draws[:, 1:2]
    names = [f"x{j}" for j in range(len(coef))]
    y = pd.Series(X @ coef + sigma * draws[:, 0], name="y")
    frame = pd.DataFrame(X, columns=names, copy=False)
    return Simulation(frame, y, pd.Series(coef, index=names, name="true"), sigma)


def _coefficients(pattern: Any, p: int | None, n_large: int, rng: np.random.Generator) -> Floats:
    if not isinstance(pattern, str):
        coef = as_floats("pattern", pattern)
        if coef.ndim != 1 or not len(coef) or not np.isfinite(coef).all():
            raise PenregError("pattern must be a name, or a list of finite coefficients.")
        if p not in (None, len(coef)):
            raise PenregError(f"pattern has {len(coef)} coefficients, but p={p}. Leave p out.")
        return coef.copy()
    p = 30 if p is None else p
    require_choice("pattern", pattern, tuple(_PATTERNS))
    require_count("p", p, 1)
    require_count("n_large", n_large, 0)
    large = rng.uniform(*_LARGE, min(n_large, p))
    return np.append(large, rng.uniform(*_PATTERNS[pattern], p - len(large)))


@dataclass(frozen=True, repr=False, eq=False)
class BiasVariance:
    """The expected squared error of predicting a new response at the simulation's rows."""

    _table: pd.DataFrame
    _penalty_name: str
    _facts: tuple[tuple[str, str], ...]

    def __repr__(self) -> str:
        return (
            f"<penreg BiasVariance: {self._penalty_name}, least error {self.best['error']:.4g} at "
            f"lambda = {self.best['lambda']:.4g}>"
        )

    @property
    def table(self) -> pd.DataFrame:
        """A row per `lambda`, with `df` and `error = noise + bias2 + variance`."""
        return self._table.copy()

    @property
    def best(self) -> pd.Series:
        """The row of `table` with the least error."""
        return self.table.iloc[self._table["error"].argmin()]

    def summary(self) -> report.Summary:
        """Return the parts of the error at both ends of the path and at its best."""
        table = self._table
        last = "least squares" if table["lambda"].iloc[-1] == 0 else "smallest lambda"
        rows = table.iloc[[0, table["error"].argmin(), -1]]
        rows = rows.set_axis(["largest lambda", "least error", last])
        title = f"Bias and variance of {self._penalty_name}"
        return report.Summary(title, self._facts, [report.Table(rows, "Expected squared error")])

    def plot(self, x: str = "lambda", *, ax: "Axes | None" = None) -> "Axes":
        """Plot the error and its parts against "lambda" or "df"."""
        require_choice("x", x, ("lambda", "df"))
        table, least = self._table, self.best["error"]
        lines = table.set_index(x)[list(_PARTS)].rename(columns=_PARTS)
        if has_least_squares := table["lambda"].iloc[-1] == 0:
            lines["least squares error"] = table["error"].iloc[-1]
        ax = report.plot_lines(
            lines,
            xlabel="λ" if x == "lambda" else "Degrees of freedom",
            ylabel=f"Squared error of {self._penalty_name}",
            log_x=x == "lambda" and table["lambda"].iloc[0] > 0,
            dashed=["noise", "least squares error"],
            marks={"least error": self.best[x]},
            ax=ax,
        )
        # The bias of a nearly empty model would flatten the trade-off.
        top = 2 * (table["error"].iloc[-1] if has_least_squares else least)
        if 1e-9 * table["error"].max() < top < table["error"].max():
            ax.set_ylim(-0.03 * top, top)
        return ax


def bias_variance(
    simulation: Simulation,
    *,
    alpha: float = 0.0,
    lambdas: Any = None,
    lambda_scale: str = "glmnet",
    repeats: int | None = None,
    seed: int | None = 0,
    progress: bool | None = None,
) -> BiasVariance:
    """Split the prediction error along a path into noise, squared bias and variance.

    The columns stay fixed and the noise is drawn anew. Ridge (the default) is exact; other
    penalties are fitted to 200 responses, and any penalty to `repeats` if that is given. A lambda
    means what it does in a fit to `simulation.data`. The default lambdas end with least squares,
    if there are rows enough.
    """
    if not isinstance(simulation, Simulation):
        raise PenregError(
            f"bias_variance needs the truth, so it takes the result of simulate.linear, not a "
            f"{type(simulation).__name__}. For real data, use cv() or learning_curve."
        )
    X, sigma = simulation.X.to_numpy(), simulation.sigma
    truth, (n, p) = X @ simulation.coef.to_numpy(), X.shape
    ratio = 1e-6 if alpha == 0 else None
    path = fit_xy(
        X, simulation.y, alpha=alpha, lambdas=lambdas, lambda_scale=lambda_scale,
        lambda_min_ratio=ratio, progress=False,
    )  # fmt: skip
    grid = np.append(path.lambdas, 0) if lambdas is None and n > p + 1 else path.lambdas
    if alpha == 0 and repeats is None:
        method, parts = "exact", _exact_ridge(X, truth, sigma, grid * path._posed.rates[1])
    else:
        repeats = 200 if repeats is None else repeats
        require_count("repeats", repeats, 2)
        method = f"{repeats:,} simulated responses"
        with Progress("Simulating", repeats, progress) as bar:
            parts = _simulated(X, truth, sigma, path, grid, repeats, seed, bar)
    df, bias2, variance = parts
    table = pd.DataFrame(
        {"lambda": grid, "df": df, "noise": sigma**2, "bias2": bias2, "variance": variance}
    )
    data = f"{n:,} rows, {p:,} columns ({len(simulation.nonzero):,} matter), sigma = {sigma:g}"
    facts = (("Data", data), ("Method", method), ("Lambda scale", lambda_scale))
    name = path._description.penalty_name(path.alpha)
    return BiasVariance(table.assign(error=sigma**2 + bias2 + variance), name, facts)


def _exact_ridge(X: Floats, truth: Floats, sigma: float, l2: Floats) -> tuple[Floats, ...]:
    """Ridge keeps a share of each principal component of the response, and all of its mean."""
    n, centred = len(X), truth - truth.mean()
    components, sizes, _ = np.linalg.svd((X - X.mean(axis=0)) / X.std(axis=0), full_matrices=False)
    is_real = sizes > 1e-10 * sizes[0]
    squares, signal = sizes[is_real] ** 2, centred @ components[:, is_real]
    kept = squares / (squares + n * l2[:, None])
    bias2 = (1 - kept) ** 2 @ signal**2 / n
    return kept.sum(axis=1), bias2, sigma**2 * (1 + (kept**2).sum(axis=1)) / n


def _simulated(
    X: Floats,
    truth: Floats,
    sigma: float,
    path: Path,
    grid: Floats,
    repeats: int,
    seed: int | None,
    progress: Progress,
) -> tuple[Floats, ...]:
    # glmnet's scale divides the ridge term by sd(y), and the penalty must not vary with the draw.
    l1, l2 = path._posed.rates
    penalty: Any = {"alpha": l1 / (l1 + l2), "lambdas": grid * (l1 + l2), "lambda_scale": "mean"}
    rng, df = np.random.default_rng(seed), np.zeros(len(grid))
    misses, squares = np.zeros((len(X), len(grid))), np.zeros(len(grid))
    for _ in range(repeats):
        y = truth + sigma * rng.standard_normal(len(X))
        refit = path._refitted(outcome=replace(path._posed.outcome, y=y[None]), **penalty)
        coef = refit.coef().to_numpy()
        miss = coef[0] + X @ coef[1:] - truth[:, None]
        misses += miss
        squares += (miss**2).mean(axis=0)
        df += refit.table["df"].to_numpy()
        progress.advance(1)
    # The square of a mean miss holds 1 / repeats of the variance, which is not bias.
    mean_square, square_of_mean = squares / repeats, ((misses / repeats) ** 2).mean(axis=0)
    variance = np.clip((mean_square - square_of_mean) * repeats / (repeats - 1), 0, mean_square)
    return df / repeats, mean_square - variance, variance
