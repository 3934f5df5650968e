"""R's transforms that learn from the training rows: scale, poly, bs and ns.

Each takes `remember` first. In training, `remember(f)` stores and returns the numbers `f()`; on
new rows it returns the stored ones. A row's result depends on that row and those numbers alone.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.errors import PenregError
from penreg.formula.limits import MAX_BASIS_COLUMNS
from penreg.formula.values import as_numbers

Remember = Callable[[Callable[[], Any]], Floats]


def column_of(x: Any) -> Floats:
    numbers = as_numbers(x)
    if numbers.ndim != 1:
        raise PenregError("it takes one column of numbers.")
    return numbers


def present_in(x: Floats) -> Floats:
    present = x[~np.isnan(x)]
    if not len(present):
        raise PenregError("it has no values to learn from.")
    return present


def whole_number(name: str, value: Any, least: int, most: int = MAX_BASIS_COLUMNS) -> int:
    if np.ndim(value) or value not in range(least, most + 1):
        raise PenregError(f"{name} must be a whole number from {least} to {most}.")
    return int(value)


def summary(statistic: Callable[..., Any]) -> Callable[..., float]:
    """Return a transform that gives `statistic` of the training rows."""

    def transform(remember: Remember, x: Any, *arguments: Any, na_rm: bool = True) -> float:
        if arguments:
            raise PenregError(
                "it summarizes one column. For each row's least or greatest, use pmin or pmax."
            )
        (value,) = remember(lambda: [statistic(present_in(column_of(x)))])
        return value

    return transform


def quantile(
    remember: Remember, x: Any, probs: Any = None, *, na_rm: bool = True, names: bool = False
) -> float | list[float]:
    shares = as_numbers([0, 0.25, 0.5, 0.75, 1] if probs is None else probs)
    if shares.ndim and not isinstance(probs, list | None):
        raise PenregError("probs must be a number, or a list such as c(0.25, 0.75).")
    values = remember(lambda: _quantiles(present_in(column_of(x)), np.atleast_1d(shares)))
    return values.tolist() if shares.ndim else values[0]


def _quantiles(x: Floats, shares: Floats) -> Floats:
    """Return R's type 7, with its rounding: that decides the side of a break for a row on it."""
    if not ((shares >= 0) & (shares <= 1)).all():
        raise PenregError("probs must be from 0 to 1.")
    x = np.sort(x)
    rank = 1 + (len(x) - 1) * shares
    below = x[np.floor(rank).astype(np.intp) - 1]
    above = x[np.ceil(rank).astype(np.intp) - 1]
    return np.where(below == above, below, (1 - rank % 1) * below + rank % 1 * above)


def extremes(remember: Remember, x: Any, *, na_rm: bool = True) -> float | list[float]:
    return quantile(remember, x, [0.0, 1.0])


def center(remember: Remember, x: Any) -> Floats:
    return scale(remember, x, scale=False)


def scale(remember: Remember, x: Any, center: Any = True, scale: Any = True) -> Floats:
    x = column_of(x)

    def learn() -> list[float]:
        present = present_in(x)
        middle = present.mean() if center is True else float(center)
        if scale is not True:
            return [middle, float(scale) or 1.0]
        if center is True and np.ptp(present) == 0:
            return [present[0], 1.0]
        return [middle, np.sqrt(np.sum((present - middle) ** 2) / max(1, len(present) - 1)) or 1.0]

    middle, spread = remember(learn)
    return (x - middle) / spread


def poly(remember: Remember, x: Any, degree: Any = 1, *, raw: bool = False) -> Floats:
    """Return polynomials in x that are orthonormal over the training rows."""
    x, degree = column_of(x), whole_number("degree", degree, 1, 50)
    if raw:
        return np.column_stack([x**power for power in range(1, degree + 1)])
    shifts, norms = remember(lambda: _recurrence(present_in(x), degree)).reshape(2, degree + 1)
    columns = [np.zeros_like(x), np.full_like(x, 1 / norms[0])]
    for k in range(degree):
        columns.append(((x - shifts[k]) * columns[-1] - norms[k] * columns[-2]) / norms[k + 1])
    return np.column_stack(columns[2:])


def _recurrence(x: Floats, degree: int) -> list[float]:
    """Return the shifts, then the norms, of the three-term recurrence."""
    if (distinct := len(np.unique(x))) <= degree:
        raise PenregError(f"degree must be less than the number of distinct values, {distinct}.")
    middle = x.mean()
    x = x - middle
    shifts, norms = [0.0], [np.sqrt(len(x))]
    previous, current = np.zeros_like(x), np.full_like(x, 1 / norms[0])
    for _ in range(degree):
        following = (x - shifts[-1]) * current - norms[-1] * previous
        norms.append(np.linalg.norm(following))
        previous, current = current, following / norms[-1]
        shifts.append(np.sum(x * current**2))
    return [middle + shift for shift in shifts] + norms


def bs(
    remember: Remember,
    x: Any,
    df: Any = None,
    knots: Any = None,
    degree: Any = 3,
    intercept: bool = False,
    Boundary_knots: Any = None,
) -> Floats:
    """Return B-splines, whose end pieces continue as polynomials beyond the boundary."""
    from scipy.interpolate import BSpline

    x, degree = column_of(x), whole_number("degree", degree, 1, 10)
    fixed = degree + bool(intercept)
    breaks = remember(lambda: _breaks(present_in(x), df, fixed, knots, Boundary_knots))
    basis = np.eye(len(breaks) + degree - 1)[:, 0 if intercept else 1 :]
    return BSpline(np.pad(breaks, degree, mode="edge"), basis, degree)(x)


def ns(
    remember: Remember,
    x: Any,
    df: Any = None,
    knots: Any = None,
    intercept: bool = False,
    Boundary_knots: Any = None,
) -> Floats:
    """Return natural cubic splines, which continue as straight lines beyond the boundary."""
    from scipy.interpolate import BSpline

    x, fixed = column_of(x), 1 + bool(intercept)
    breaks = remember(lambda: _breaks(present_in(x), df, fixed, knots, Boundary_knots))
    padded, ends = np.pad(breaks, 3, mode="edge"), breaks[[0, -1]]
    basis = np.eye(len(breaks) + 2)[:, 0 if intercept else 1 :]
    curvature_at_ends = BSpline(padded, basis, 3)(ends, nu=2)
    without_curvature = np.linalg.qr(curvature_at_ends.T, mode="complete")[0][:, 2:]
    spline = BSpline(padded, basis @ without_curvature, 3)
    inside = np.clip(x, *ends)
    values, beyond = spline(inside), np.flatnonzero(x != inside)
    values[beyond] += (x - inside)[beyond, None] * spline(inside[beyond], nu=1)
    return values


def _breaks(x: Floats, df: Any, fixed: int, knots: Any, boundary: Any) -> list[float]:
    """Return the boundary knots with the interior ones between them."""
    ends = np.array([x.min(), x.max()]) if boundary is None else np.sort(as_numbers(boundary))
    if ends.shape != (2,) or not ends[0] < ends[1]:
        raise PenregError("a spline needs a range of values, between two boundary knots.")
    low, high = ends
    if knots is not None:
        inner = np.sort(np.atleast_1d(as_numbers(knots)))
        whole_number("the number of knots", len(inner), 0)
    else:
        count = 0 if df is None else whole_number("df", df, fixed) - fixed
        inner = np.quantile(x[(low <= x) & (x <= high)], np.linspace(0, 1, count + 2)[1:-1])
        # As in R, a quantile on the boundary moves an eighth of the way to the next knot.
        if (inner > low).any():
            inner[inner == low] += (inner[inner > low].min() - low) / 8
        if (inner < high).any():
            inner[inner == high] -= (high - inner[inner < high].max()) / 8
    if not ((low < inner) & (inner < high)).all():
        raise PenregError(
            f"the knots must lie strictly between {low:g} and {high:g}. Give such knots=, or a "
            "smaller df."
        )
    return [low, *inner, high]
