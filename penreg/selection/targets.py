"""Find the lambda at which a path has a given size, degrees of freedom or L1 norm."""

from collections.abc import Callable

import numpy as np

from penreg.arrays import Floats
from penreg.errors import PenregError
from penreg.selection.criteria import usable_columns
from penreg.solver import Problem, Solutions, degrees_of_freedom, solve, solve_near

# Which columns are in near a knot depends on digits that the default tolerance leaves open.
_FINE_TOL = 1e-8
_LEAST_LAMBDA_SHARE = 1e-6
_POINTS_PER_ROUND = 15


def with_n_features(problem: Problem, known: Solutions, wanted: int) -> Solutions:
    """Return the least penalized solution of the first stretch with `wanted` features."""
    if problem.settings.alpha == 0:
        raise PenregError(
            "n_features needs alpha above 0: ridge keeps every feature. Use at(df=...) for ridge."
        )
    problem, top = problem.varied(tol=_FINE_TOL), problem.largest_lambda()
    if known.lambdas[0] < top * (1 - 1e-9):
        known = solve(problem, np.array([top]))
    if known.sizes[0] > wanted:
        raise PenregError(
            f"No model has n_features={wanted}: the {known.sizes[0]} with penalty_factor 0 are in "
            "every model."
        )
    while _end_of_stretch(known, wanted) is None:
        last = known[len(known) - 1]
        further = last
        if last.lambdas[0] > _LEAST_LAMBDA_SHARE * top:
            further = solve(problem, last.lambdas[0] * 0.9 ** np.arange(1, 9), start=last)
        if further is last or not len(further):
            return _at_the_end(problem, known, wanted)
        known = Solutions.joined([known, further])
    while True:
        end = _end_of_stretch(known, wanted)
        assert end is not None
        (high, low), (before, after) = (
            known.lambdas[end - 1 : end + 1],
            known.sizes[end - 1 : end + 1],
        )
        if high <= low * (1 + (1e-4 if before == wanted else 1e-7)):
            break
        between = np.linspace(high, low, _POINTS_PER_ROUND + 2)[1:-1]
        known = Solutions.joined([known[end - 1], solve_near(problem, between, known), known[end]])
    if before != wanted:
        raise PenregError(
            f"No lambda gives n_features={wanted}: several features enter together at lambda "
            f"{high:.4g}. The nearest sizes are {before} and {after}."
        )
    return known[end - 1]


def _end_of_stretch(known: Solutions, wanted: int) -> int | None:
    """Return the first row that is past the first stretch of this size."""
    is_past = np.maximum.accumulate(known.sizes >= wanted) & (known.sizes != wanted)
    return int(is_past.argmax()) if is_past.any() else None


def _at_the_end(problem: Problem, known: Solutions, wanted: int) -> Solutions:
    if known.sizes[-1] != wanted:
        raise PenregError(
            f"No model has n_features={wanted}: the largest on this path has {known.sizes.max()}."
        )
    unpenalized = solve(problem, np.zeros(1))
    is_same_size = len(unpenalized) and unpenalized.sizes[0] == wanted
    return unpenalized if is_same_size else known[len(known) - 1]


def _where(
    problem: Problem,
    known: Solutions,
    name: str,
    size: Callable[[Solutions], Floats],
    wanted: float,
) -> Solutions:
    """Return the solution whose `size`, which grows as lambda falls, is `wanted`."""
    from scipy.optimize import brentq

    fine, top = problem.varied(tol=_FINE_TOL), problem.largest_lambda()
    tried: dict[float, tuple[float, Solutions]] = {}

    def excess(log_lambda: float) -> float:
        if log_lambda not in tried:
            solution = solve_near(fine, np.exp([log_lambda]), known)
            tried[log_lambda] = (float(size(solution)[0]) - wanted, solution)
        return tried[log_lambda][0]

    high = low = float(np.log(top))
    while excess(high) > 1e-6:
        if high > np.log(top) + 25:
            least = excess(high) + wanted
            raise PenregError(f"No model has {name}={wanted:g}: the smallest has {least:.4g}.")
        low, high = high, high + 2
    while excess(low) < -1e-9:
        if low < np.log(top) - 30:
            most = excess(low) + wanted
            raise PenregError(f"No model has {name}={wanted:g}: the largest has {most:.4g}.")
        high, low = low, low - (2 if problem.settings.alpha == 0 else 0.7)
    if excess(high) < 0 < excess(low):
        brentq(excess, low, high, xtol=1e-9)
    return min(tried.values(), key=lambda trial: abs(trial[0]))[1]


def with_df(problem: Problem, known: Solutions, wanted: float) -> Solutions:
    """Where the degrees of freedom jump over `wanted`, the nearer side is returned."""
    return _where(problem, known, "df", lambda s: degrees_of_freedom(problem, s), wanted)


def l1_norms(problem: Problem, solutions: Solutions) -> Floats:
    """Return the L1 norms of the coefficients, on the scale that is penalized."""
    scales = problem.moments.spreads[solutions.columns] if problem.settings.standardize else 1.0
    return np.abs(solutions.slopes * scales).sum(axis=(1, 2))


def with_fraction(problem: Problem, known: Solutions, wanted: float) -> Solutions:
    if (
        usable_columns(problem) + problem.fixed_df + problem.settings.intercept
        > problem.rows_used()
    ):
        raise PenregError(
            "fraction is relative to the unpenalized fit, which is not unique with more columns "
            "than rows. Use at(n_features=...) or at(df=...)."
        )
    unpenalized = solve(problem, np.zeros(1))
    if not len(unpenalized):
        raise PenregError(
            f"fraction is relative to the unpenalized fit, but {unpenalized.ending} "
            "Use at(n_features=...) or at(df=...)."
        )
    whole = l1_norms(problem, unpenalized)[0]
    if wanted == 1 or whole == 0:
        return unpenalized
    return _where(problem, known, "fraction", lambda s: l1_norms(problem, s) / whole, wanted)
