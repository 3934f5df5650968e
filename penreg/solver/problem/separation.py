"""Decide whether an unpenalized loss falls for ever in some direction.

It does if a direction within the bounds makes no margin negative and some margin positive (Albert
and Anderson, 1984). Such directions form a cone, on which the sum of all margins is positive. So
project the gradient of that sum on the cone, by nonnegative least squares: the projection is 0 if
there is no separation, and a separating direction if there is. Margins enter the projection only
once they are violated, and leave once they are slack. So it has a few of them for each variable,
however many rows there are.

Invariant: a direction is called separating only once it violates no margin of any row. Past
`MOST_VARIABLES` the directions come from the fit itself, and may violate one by its error.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.families.base import Margins
from penreg.matrices.standardized import Standardized
from penreg.parallel import check_cancelled
from penreg.solver import costs
from penreg.solver.levels.loss import ProfiledLoss
from penreg.solver.losses.rows import RowLoss
from penreg.solver.problem.flatness import Flatness
from penreg.solver.problem.standardize import StandardForm

#: The projection takes time as the cube of the variables.
MOST_VARIABLES = 1000
# Up to so many, it takes less than a search that runs away.
_MOST_BEFORE_A_FIT = 200
# Near-collinear columns may move the predictor this many times less than their coefficients.
_WORST_CONDITION = 1e3
# Rounding error, in a sum of margins of standardized columns and as a share of the predictor.
_LEAST_TOTAL = 1e-7
_LEAST_MARGIN = 1e-10
_NEW_MARGINS_PER_VARIABLE = 3
_MOST_SUSPECTS = 20
# A move of this share of another is no move.
_STILL = 0.01
# A fit that has run along a separating direction has parted the rows by more than this.
_FAR = 10.0
# It has shrunk no margin by more than this.
_NO_COST = 1e-3


class Ending(NamedTuple):
    """Where a search for the unpenalized fit was four digits before its end, and at its end."""

    loss: RowLoss | ProfiledLoss
    rough: Floats
    point: Floats
    largest_gradient: float


def shows_separation(
    form: StandardForm, ending: Ending, is_known_finite: Callable[[], bool]
) -> bool:
    """Judge the end of a search, by the cheapest test that settles it."""
    loss, point = ending.loss, ending.point
    margins = form.family.margins(form.outcome)
    if margins is None:
        return _is_still_moving(ending)
    if isinstance(loss, ProfiledLoss):
        return _is_still_moving(ending) or _separates_without_levels(form, ending)
    if not _could_be_separated(ending, margins) or is_known_finite():
        return False
    lower, upper = form.penalty.lower[loss.variables], form.penalty.upper[loss.variables]
    is_unbounded = np.where(point > 0, upper == np.inf, lower == -np.inf)
    if _separates(loss, margins, point * is_unbounded):
        return True
    is_large = len(point) > MOST_VARIABLES
    if is_large and _drifts_apart(loss, margins, ending):
        return True
    if len(point) <= costs.LARGEST_HESSIAN:
        flatness = Flatness(loss, point, lower < upper, ending.largest_gradient)
        if flatness.rules_out_separation():
            return False
        if is_large and _has_run_away(loss, margins, flatness.flat_part()):
            return True
    if not is_large:
        return _has_direction(form, loss, margins)
    # A column that separates some rows has lost its curvature.
    flattest = np.argsort(loss.diagonal(point))[:MOST_VARIABLES]
    suspects = np.union1d(np.arange(form.outputs), loss.variables[flattest])
    return _has_direction(form, form.loss_on_rows(suspects), margins)


def _separates_without_levels(form: StandardForm, ending: Ending) -> bool:
    """A long step may take separated rows so far out that the fit stands still."""
    assert isinstance(ending.loss, ProfiledLoss)
    rows = ending.loss.rows
    margins = form.family.margins(rows.outcome)
    if margins is None or len(ending.point) > MOST_VARIABLES:
        return False
    return _could_be_separated(ending, margins) and _has_direction(form, rows, margins)


def _could_be_separated(ending: Ending, margins: Margins) -> bool:
    """Along a separating direction no margin's slope can cancel another's.

    So where the gradient is nearly 0, the slope of some margin is too. That rules out most fits.
    """
    eta = ending.loss.predictors(ending.point[None])[0]
    gradient_norm = np.sqrt(len(ending.point)) * ending.largest_gradient
    return not margins.least_slope(eta) > _WORST_CONDITION * gradient_norm


def _is_still_moving(ending: Ending) -> bool:
    """Towards a finite optimum, the last four digits of the gradient hardly move the fit."""
    etas = ending.loss.predictors(np.stack([ending.rough, ending.point]))
    before, after = etas * (ending.loss.outcome.weights > 0)
    # A fit may be so far out that the effects of its levels cannot be found again.
    return not np.abs(after - before).max() <= _STILL * np.abs(after).max() + 1e-3


def _reach_and_least_margin(loss: RowLoss, margins: Margins, move: Floats) -> tuple[float, float]:
    """Return how far a move parts the rows, and its least change in a margin."""
    eta = _change(loss, move)
    return float(np.ptp(eta)), float(_values(eta, *margins.tightest(eta)).min())


def _drifts_apart(loss: RowLoss, margins: Margins, ending: Ending) -> bool:
    """Say whether the last digits still moved the fit, and shrank hardly any margin."""
    reach, least = _reach_and_least_margin(loss, margins, ending.point - ending.rough)
    return _is_still_moving(ending) and least >= -_STILL * reach


def _has_run_away(loss: RowLoss, margins: Margins, flat_part: Floats) -> bool:
    """One outlier can give any move a long reach, so no margin may shrink by a share of that."""
    reach, least = _reach_and_least_margin(loss, margins, flat_part)
    return reach > _FAR and least >= -_NO_COST


def _separates(loss: RowLoss, margins: Margins, direction: Floats) -> bool:
    """Say whether this very direction shows separation, as a fit that makes no error does."""
    eta = _change(loss, direction)
    values = _values(eta, *margins.tightest(eta))
    total = np.vdot(margins.total(), eta)
    return bool(values.min() >= 0 and total > _LEAST_TOTAL * np.linalg.norm(direction))


def _has_direction(form: StandardForm, loss: RowLoss, margins: Margins) -> bool:
    """Say whether any direction in the loss's variables shows separation, within their bounds."""
    if is_plainly_separated(form, loss):
        return True
    positions = np.arange(len(loss.variables))
    return _has_direction_among(loss, margins, positions, _bounds_of(form, loss))


def is_separated_by(form: StandardForm, variables: Indices) -> bool:
    """Say whether these variables show separation, if they are few enough to tell without a fit."""
    margins = form.family.margins(form.outcome)
    if margins is None or form.outcome.groupings or len(variables) > _MOST_BEFORE_A_FIT:
        return False
    return _has_direction(form, form.loss_on_rows(variables), margins)


def is_plainly_separated(form: StandardForm, loss: RowLoss) -> bool:
    """Say whether a few columns show separation by themselves, which takes no fit to see."""
    margins = form.family.margins(form.outcome)
    if margins is None:
        return False
    bounds = _bounds_of(form, loss)
    matrix = loss.matrix
    if matrix.scaling.basis is not None and np.isinf(bounds).all() and loss.coordinates.is_whole:
        # A group's axes mix its levels, and span the same fits.
        matrix = Standardized(matrix.matrix, replace(matrix.scaling, basis=None))
        variables = np.arange(matrix.shape[1] * loss.outputs)
        loss = RowLoss(matrix, loss.outcome, loss.family, variables)
        bounds = np.repeat([[-np.inf], [np.inf]], len(variables), axis=1)
    suspects = _lopsided(loss, margins)
    positions = np.append(np.arange(loss.outputs), suspects)
    return len(suspects) > 0 and _has_direction_among(loss, margins, positions, bounds)


def _bounds_of(form: StandardForm, loss: RowLoss) -> Floats:
    return np.array([form.penalty.lower[loss.variables], form.penalty.upper[loss.variables]])


def _lopsided(loss: RowLoss, margins: Margins) -> Indices:
    """Find a few variables that vary only on rows of one sign, as a level without events does."""
    signs = margins.row_signs()
    if signs is None:
        return np.zeros(0, dtype=np.intp)
    is_lopsided = np.zeros(len(loss.variables), dtype=bool)
    is_used = is_lopsided.copy()
    _, outputs = loss.coordinates.columns_and_outputs()
    for sign in (-1, 1):
        others = np.atleast_2d(signs != sign) * loss.outcome.weights
        sums = loss.gradients(others)[0]
        squares = loss.coordinates.of_variables(np.array(list(map(loss.matrix.squares, others))))[0]
        # The two sides are equal if the column is constant on the other rows.
        is_lopsided |= sums**2 >= (1 - _LEAST_TOTAL) * squares * others.sum(axis=1)[outputs]
        is_used |= squares > 0
    # The first variables stand for the intercepts.
    is_used[: loss.outputs] = False
    return np.flatnonzero(is_lopsided & is_used)[:_MOST_SUSPECTS]


def _has_direction_among(
    loss: RowLoss, margins: Margins, positions: Indices, lower_and_upper: Floats
) -> bool:
    from scipy.optimize import nnls

    lower, upper = lower_and_upper[:, positions]
    size = len(positions)
    target = loss.gradients(margins.total())[0, positions]
    on_all = np.zeros(len(loss.variables))
    unit = np.eye(size)
    bounds = np.concatenate([unit[lower > -np.inf], -unit[upper < np.inf]])
    held = np.zeros((0, size))
    known = np.zeros(0, dtype=np.intp)
    length = np.inf
    while True:
        check_cancelled()
        constraints = np.concatenate([bounds, held])
        multipliers = np.zeros(0)
        if len(constraints):
            multipliers = nnls(constraints.T, -target, maxiter=50 * len(constraints))[0]
        direction = target + multipliers @ constraints
        earlier_length = length
        length = float(np.linalg.norm(direction))
        if length < _LEAST_TOTAL + _LEAST_MARGIN * np.linalg.norm(target):
            return False
        if length < earlier_length:
            # While the projection shortens, no set of margins can come back.
            is_binding = multipliers[len(bounds) :] > 0
            held = held[is_binding]
            known = known[is_binding]
        on_all[positions] = direction
        eta = _change(loss, on_all)
        higher, lesser = margins.tightest(eta)
        values = _values(eta, higher, lesser) / np.abs(eta).max()
        keys = higher * (eta.size + 1) + lesser
        violated = np.flatnonzero(values < -_LEAST_MARGIN)
        if not len(violated):
            return True
        # Equal rows have equal margins, and one of them will do.
        worst_first = violated[np.unique(values[violated], return_index=True)[1]]
        new = worst_first[~np.isin(keys[worst_first], known)][: _NEW_MARGINS_PER_VARIABLE * size]
        if not len(new):
            # Only the projection's own rounding is left.
            return bool(values.min() > -np.sqrt(_LEAST_MARGIN))
        known = np.append(known, keys[new])
        rows = _gradients(loss, higher[new]) - _gradients(loss, lesser[new])
        held = np.concatenate([held, rows[:, positions]])


def _change(loss: RowLoss, direction: Floats) -> Floats:
    """Return the change in the predictor, which leaves out the offset."""
    return loss.matrix.times(loss.coordinates.coefficients(direction[None]))


def _values(eta: Floats, higher: Indices, lesser: Indices) -> Floats:
    entries = np.append(eta, 0.0)
    return entries[higher] - entries[lesser]


def _gradients(loss: RowLoss, entries: Indices) -> Floats:
    """Return the gradient in the variables of these entries of the flattened predictor."""
    outputs, rows = np.divmod(entries, loss.matrix.shape[0])
    distinct, places = np.unique(rows, return_inverse=True)
    values = loss.matrix.matrix.rows(distinct).to_array()
    standardized = loss.matrix.scaling.products(np.ones(len(distinct)), values)
    columns, output_of_variable = loss.coordinates.columns_and_outputs()
    # The entry after the last, which stands for 0, belongs to no output.
    return standardized[np.ix_(places, columns)] * (outputs[:, None] == output_of_variable)
