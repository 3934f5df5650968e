"""The traces along a long path, from those at a few of its lambdas.

For a random design of n rows, the trace is the sum of h / (h + c) over the eigenvalues c of the
penalty's curvature, where h = g (1 - trace / n) and g is the loss's curvature in one variable
(Dobriban and Wager 2018). The c jump as variables enter, but are known at every lambda. For any
design, the g that gives the true trace changes smoothly, so it is g that is interpolated.
"""

from collections.abc import Callable

import numpy as np

from penreg.arrays import Floats, Indices

# Each set of nodes holds the one before. It is enough if that one foretold it to within this share.
_ROUNDS = ((2, 0.0), (3, 0.001), (5, 0.01), (9, np.inf), (17, np.inf), (33, np.inf))
_HIGHEST_DEGREE = 8
# Without some, g would be lost to rounding or noise where the trace comes near to n.
_SPARE_ROWS = 1.02
_MOST_NEWTON_STEPS = 100
# The error that is left after a Newton step is about the square of its share.
_LAST_STEP = 3e-3


def interpolated(
    logs: Floats,
    traces_at: Callable[[Indices], Floats],
    eigenvalues_at: Callable[[int], Floats],
    n_rows: float,
    affordable: float,
    noise: float,
) -> Floats:
    """Return the trace at each of `logs` of lambdas. It is NaN where the form does not apply.

    Up to `affordable` nodes are taken even if fewer would do. `noise` is the share of a trace by
    which `traces_at` may itself be wrong.
    """
    n_rows *= _SPARE_ROWS
    traces = np.full(len(logs), np.nan)
    log_curvatures = np.full(len(logs), np.nan)

    def foretold(places: Indices) -> Floats:
        curvatures = np.exp(_curve(logs, log_curvatures)[places])
        pairs = zip(places.tolist(), curvatures, strict=True)
        return np.array([_trace(eigenvalues_at(at), curvature, n_rows) for at, curvature in pairs])

    is_enough = False
    for count, tolerance in _ROUNDS:
        if is_enough and count > affordable:
            break
        new = _nodes(logs, count)
        new = new[np.isnan(traces[new])]
        traces[new] = traces_at(new)
        if tolerance and not is_enough:
            is_enough = bool(np.all(np.abs(foretold(new) / traces[new] - 1) <= tolerance + noise))
        for at in new.tolist():
            log_curvatures[at] = np.log(_curvature(eigenvalues_at(at), traces[at], n_rows))
        if not np.isfinite(log_curvatures).any():
            return traces
    rest = np.flatnonzero(np.isnan(traces))
    traces[rest] = foretold(rest)
    return traces


def _nodes(logs: Floats, count: int) -> Indices:
    """Return the places of those that lie nearest to so many of Chebyshev's points."""
    points = logs.min() + np.ptp(logs) * (1 + np.polynomial.chebyshev.chebpts2(count)) / 2
    return np.unique(np.abs(logs - points[:, None]).argmin(axis=1))


def _curve(logs: Floats, values: Floats) -> Floats:
    """Fill the gaps between values with a polynomial, and straight lines through its errors."""
    known = np.flatnonzero(np.isfinite(values))
    x, first = np.unique(logs[known], return_index=True)
    y = values[known[first]]
    degree = min(len(x) - 1, _HIGHEST_DEGREE)
    trend = np.polynomial.Chebyshev.fit(x, y, degree, domain=[logs.min() - 1, logs.max()])
    return trend(logs) + np.interp(logs, x, y - trend(x), left=np.nan, right=np.nan)


def _curvature(eigenvalues: Floats, trace: float, n_rows: float) -> float:
    """Return the g that gives this trace, or NaN if none does."""
    if not np.count_nonzero(eigenvalues == 0) < trace < min(len(eigenvalues), n_rows):
        return np.nan
    return _root(eigenvalues, 0.0, trace) / (1 - trace / n_rows)


def _trace(eigenvalues: Floats, curvature: float, n_rows: float) -> float:
    h = _root(eigenvalues, n_rows / curvature, n_rows)
    return float(np.sum(h / (h + eigenvalues))) if h > 0 else np.nan


def _root(eigenvalues: Floats, slope: float, wanted: float) -> float:
    """Solve sum(h / (h + c)) + slope h = wanted. That is concave, so Newton's steps only rise."""
    positive = eigenvalues[eigenvalues > 0]
    wanted -= len(eigenvalues) - len(positive)
    h = 0.0
    for _ in range(_MOST_NEWTON_STEPS):
        inverses = 1 / (h + positive)
        step = (wanted - h * (inverses.sum() + slope)) / (positive @ inverses**2 + slope)
        h += step
        if not step > _LAST_STEP * h:
            break
    return float(h)
