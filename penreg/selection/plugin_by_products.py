"""The rounds of `plugin.plug_in` for a plain lasso on squared error, from its cross-products.

With few columns, setting up the solver for each round costs many times what the round does. Here
only the loadings read the rows.
"""

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.selection import plugin
from penreg.solver import GramLasso, Problem

# Beyond this the solver's working sets pay, and setting it up costs little beside them.
_MOST_COLUMNS = 600
_DAMPING = 1e-12
_SPARE_ROWS = 3


def is_served(problem: Problem) -> bool:
    """Say whether the rows are independent, and nothing but an intercept is unpenalized."""
    settings = problem.settings
    return (
        problem.products is not None
        and problem.matrix.shape[1] <= _MOST_COLUMNS
        and problem.outcome.n_frames == 1
        and settings.intercept
        and not problem.is_forced()[1:].any()
    )


def plug_in_by_products(problem: Problem) -> plugin.PlugIn:
    """`problem` has one output, standardized columns, and no groups or bounds."""
    rounds = _Rounds(problem)
    penalty = problem.penalty
    is_candidate = (penalty.lasso > 0) & (penalty.lower < penalty.upper)
    multiples = plugin.threshold_multiples(problem, np.ones(len(is_candidate)), is_candidate)
    scores = np.abs(problem.null.gradient) * is_candidate
    first = np.argsort(-scores, kind="stable")[: plugin.FIRST_COLUMNS]
    x = problem.null.x.copy()
    refitted = rounds.least_squares(first[scores[first] > 0], x)
    earlier = None
    for share in plugin.SHARES:
        variances = rounds.score_variances(refitted)[is_candidate]
        thresholds = plugin.thresholds_of(problem, variances, multiples)
        rounds.move_to_lasso(x, share * thresholds, is_candidate)
        selected = 1 + np.flatnonzero(x[1:])
        if earlier is not None and np.array_equal(selected, earlier):
            break
        refitted = rounds.least_squares(selected, x)
        earlier = selected
    loaded, lam = plugin.with_thresholds(problem, thresholds, is_candidate)
    solution = plugin.as_solution(problem, x, lam)
    return plugin.PlugIn(loaded, solution, plugin.as_solution(problem, refitted))


class _Rounds:
    """Points are on the solver's variables: the intercept, and then the centred columns."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        origin = np.zeros(len(problem.null.x))
        self._gram = problem.loss.hessian(origin)
        self._linear = problem.point_at(np.inf, origin).gradient
        outcome = problem.outcome
        self._y = outcome.y[0] - problem.y_origin[0]
        if outcome.offset is not None:
            self._y -= outcome.offset.ravel()
        self._y /= problem.y_scales[0]

    def least_squares(self, variables: Indices, otherwise: Floats) -> Floats:
        if len(variables) > self._problem.rows_used() - _SPARE_ROWS:
            return otherwise.copy()
        x = self._problem.null.x.copy()
        gram = self._gram[variables][:, variables]
        x[variables] = np.linalg.lstsq(gram, -self._linear[variables], rcond=_DAMPING)[0]
        return x

    def move_to_lasso(self, x: Floats, thresholds: Floats, is_candidate: Mask) -> None:
        problem = self._problem
        weights = np.zeros(len(x))
        weights[is_candidate] = thresholds
        lasso = GramLasso(self._gram, weights, np.full(len(x), _DAMPING))
        lasso.lower[:] = problem.penalty.lower
        lasso.upper[:] = problem.penalty.upper
        lasso.minimize(self._linear, 1.0, problem.least_tolerance, x)

    def score_variances(self, x: Floats) -> Floats:
        """Return the robust variance of each variable's score, as `score_noise` would."""
        problem = self._problem
        centre = problem.scaling.centre
        inverse_scale = problem.scaling.inverse_scale
        columns = np.flatnonzero(x[1:])
        slopes = x[1 + columns] * inverse_scale[columns]
        residuals = problem.matrix.columns(columns).times(slopes[None])[0]
        residuals += x[0] - centre[columns] @ slopes
        residuals -= self._y
        weights = (problem.outcome.weights * residuals) ** 2
        sums, squares = problem.matrix.moments(weights)
        about_centre = squares - 2 * centre * sums + centre**2 * weights.sum()
        return np.append(0, about_centre.clip(0) * inverse_scale**2)
