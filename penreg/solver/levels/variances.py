"""Estimate the variances of random intercepts, at a fit with little bias.

Source: Schall (1991). A variance is the sum of its squared intercepts over their effective degrees
of freedom. For squared error that fixed point is REML. Any other loss is replaced by its quadratic
approximation until the two agree, which is penalized quasi-likelihood (Breslow and Clayton 1993).

The fit has every column, unpenalized, if the rows allow. Otherwise it has those that forward
selection finds at the universal threshold (Donoho and Johnstone 1994).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.families import Family
from penreg.families.dispersion import dispersion_at, is_estimated
from penreg.penalties import PosedPenalty, Strengths
from penreg.simd.vectors import LANES
from penreg.solver.levels.dispersion import steady_dispersion
from penreg.solver.levels.loss import ProfiledLoss
from penreg.solver.levels.objective import LevelObjective
from penreg.solver.newton.loop import Newton
from penreg.solver.newton.upkeep import Experience

_MOST_COLUMNS = 1000
# The fit leaves this share of the rows spare, and at least so many.
_SPARE_SHARE = 0.2
_SPARE_ROWS = 3
_EVENTS_PER_COLUMN = 5
_ROWS_PER_SELECTED = 4
_SELECTION_ROUNDS = 8
_FIRST_SELECTED = 5
_SKETCHES = 6
# A ridge worth this share of one row keeps the coefficients finite under separation.
_LIGHT_RIDGE = 0.01
_FIT_TOLERANCE = 1e-7
_ROUNDING = 1e-14
_LEAST_EIGENVALUE = 1e-11
# The strengths are searched by their logs, within these multiples of a level's curvature.
_WEAKEST = 1e-11
_STRONGEST = 1e6
_LONGEST_STEP = 2.0
_SETTLED = 1e-7
_SETTLED_IF_APPROXIMATE = 1e-3
_MOST_STEPS = 100
_MOST_APPROXIMATIONS = 40
_LEAST_DF = 1e-9


class Variances(NamedTuple):
    #: For each grouping; NaN for a fixed effect.
    of_groupings: Floats
    #: Of a row of weight 1; NaN where there is none to report.
    dispersion: float
    #: The effective degrees of freedom of all random intercepts.
    df: float


class _Update(NamedTuple):
    """What a fit at some strengths implies."""

    log_strengths: Floats
    dispersion: float
    df_of_levels: Floats


class _LinearModel:
    """The linear mixed model that approximates a loss at one point, in sums by level."""

    def __init__(self, loss: ProfiledLoss, eta: Floats, has_intercept: bool) -> None:
        objective = loss.objective
        outcome = objective.outcome
        self.weights = weights = objective.curvature(eta)[0]
        slopes = objective.family.gradient(eta[None], outcome)
        response = eta - np.divide(slopes, weights, where=weights > 0, out=np.zeros(len(eta)))
        if outcome.offset is not None:
            response -= outcome.offset[0]
        weighted = (weights * response)[None]

        matrix = loss.own_columns()[0]
        sums = objective.indicators.column_sums(matrix.matrix, weights)
        sums = sums if isinstance(sums, np.ndarray) else sums.toarray()
        of_columns = matrix.scaling.products(sums[:, 0].copy(), sums[:, 1:])
        products = matrix.transpose_times(weighted)
        gram = np.block([[matrix.gram(weights), products.T], [products, weighted @ response]])
        used = slice(0 if has_intercept and not objective.holds_intercept else 1, None)
        #: Both have the columns, and then the response.
        self.sums = np.hstack([of_columns, objective.indicators.sums(weighted)])[:, used]
        self.gram = gram[used, used]


class VarianceSearch:
    """`is_usable` flags the variables that can be in a model, and `is_forced` those that must."""

    def __init__(
        self, whole: ProfiledLoss, is_usable: Mask, is_forced: Mask, start: float, fixed_df: int
    ) -> None:
        self._whole = self._loss = whole
        self._is_usable = is_usable
        self._is_forced = is_forced
        self._fixed_df = fixed_df
        self._objective = objective = whole.objective
        outcome = objective.outcome
        self._family = objective.family
        self._n = outcome.n_rows
        #: Whether the weights are such as exposures, and do not count rows.
        self._has_precisions = self._family.has_dispersion or not outcome.is_whole
        self._total_weight = outcome.total_weight if self._has_precisions else outcome.trials
        self._is_random = np.array([grouping.is_random for grouping in outcome.groupings])
        self._random = [objective.indicators.slices[k] for k in np.flatnonzero(self._is_random)]
        self._x = np.zeros(len(is_usable))
        self._x[0] = start
        self._curvature = 2 * objective.loss_scale / objective.link_scale**2
        totals = self._curvature * objective.indicators.totals(outcome.weights)
        largest = np.array([totals[levels].max() for levels in self._random])
        self._lowest = np.log(_WEAKEST * largest)
        self._highest = np.log(_STRONGEST * largest)
        # At first, each factor's variance is that of one row.
        self._log_strengths = np.full(len(self._random), np.log(self._curvature / self._n))

    def run(self) -> tuple[Floats, Variances]:
        """Return the ridge of each level, and the variances that imply it."""
        is_used = self._is_usable.copy() if self._has_room_for_all() else self._is_forced.copy()
        is_used[0] = True
        loss, update = self._estimate(np.flatnonzero(is_used))
        spreads = None
        for _ in range(_SELECTION_ROUNDS if (self._is_usable & ~is_used).any() else 0):
            spreads = self._spreads_of_scores(loss) if spreads is None else spreads
            chosen = self._next_columns(loss, is_used, spreads, update.dispersion)
            if not len(chosen):
                break
            is_used[chosen] = True
            loss, update = self._estimate(np.flatnonzero(is_used))

        variances = update.dispersion / (self._total_weight * np.exp(self._log_strengths))
        of_groupings = np.full(len(self._is_random), np.nan)
        of_groupings[self._is_random] = np.where(self._log_strengths < self._highest, variances, 0)
        found = Variances(of_groupings, update.dispersion, float(update.df_of_levels.sum()))
        self._loss = loss
        return self._with_strengths(self._log_strengths).ridge, found

    def dispersion_of(self, family: Family, df: float) -> float:
        """Return that of another loss of the residuals, at the fit that `run` has ended with."""
        eta = self._loss.predictors(self._fit(self._loss)[None])[0]
        outcome = self._loss.outcome
        eta += family.start(replace(outcome, offset=eta))
        df += len(self._loss.variables) - 1 + self._fixed_df
        return self._dispersion(family, eta, df, has_intercept=True)

    def _dispersion(self, family: Family, eta: Floats, df: float, has_intercept: bool) -> float:
        outcome = self._objective.outcome
        if not family.has_corner:
            return dispersion_at(family, eta, outcome, df, has_intercept)
        # The intercepts are shrunk against the curvature of the rounded loss, not the exact one's.
        is_counted = outcome.weights > 0
        squares = family.gradient(eta, outcome)[is_counted] ** 2 / outcome.weights[is_counted]
        curvatures = replace(self._objective, family=family).curvature(eta[0])[0]
        left = max(self._n - has_intercept - df, 1)
        return float(squares.sum() / curvatures.sum() * outcome.total_weight / left)

    def _has_room_for_all(self) -> bool:
        n = self._n - self._fixed_df
        p = int(np.count_nonzero(self._is_usable[1:]))
        if p > _MOST_COLUMNS or n - p <= max(_SPARE_ROWS, _SPARE_SHARE * n):
            return False
        events = self._family.informative_rows(self._objective.outcome)
        return self._family.is_quadratic or _EVENTS_PER_COLUMN * p <= events

    def _with_strengths(self, log_strengths: Floats) -> LevelObjective:
        ridge = np.zeros(self._objective.indicators.n_levels)
        for levels, strength in zip(self._random, np.exp(log_strengths), strict=True):
            ridge[levels] = strength
        return replace(self._objective, ridge=ridge)

    def _estimate(self, variables: Indices) -> tuple[ProfiledLoss, _Update]:
        """Set the strengths for a fit on these variables, and return its loss at them."""
        family = self._family
        whole = self._whole.rows
        rows = whole if len(variables) == len(whole.variables) else whole.part(variables)
        # A loss without an intercept cannot see one, which the linear model must be told.
        has_intercept = bool(self._is_usable[0]) or not family.has_intercept
        loss = ProfiledLoss(rows, self._with_strengths(self._log_strengths))
        if family.is_quadratic:
            model = _LinearModel(loss, np.zeros(rows.matrix.shape[0]), has_intercept)
            update = self._settle(model, None)
            loss = ProfiledLoss(rows, self._with_strengths(self._log_strengths))
            return loss, update
        loss, update = self._approximated(loss, has_intercept, family.has_dispersion)
        if family.has_dispersion or not is_estimated(family, loss.outcome):
            return loss, update
        # Counts are overdispersed only if they are so beyond what the intercepts can explain.
        eta = loss.predictors(self._fit(loss)[None])[0]
        df = len(variables) - 1 + self._fixed_df + update.df_of_levels.sum()
        if self._dispersion(family, eta, df, has_intercept) > 1:
            return self._approximated(loss, has_intercept, needs_dispersion=True)
        return loss, update

    def _approximated(
        self, loss: ProfiledLoss, has_intercept: bool, needs_dispersion: bool
    ) -> tuple[ProfiledLoss, _Update]:
        """Settle the strengths of a linear model at the fit, and fit again, until they agree."""
        family = self._family
        variance_follows_mean = family.has_log_link and family.variance(np.ones(1)) is not None
        may_run_away = needs_dispersion and variance_follows_mean and self._has_precisions
        dispersion = 1.0
        df = len(loss.variables) - 1 + self._fixed_df
        df_of_levels = 0.0
        for _ in range(_MOST_APPROXIMATIONS):
            eta = loss.predictors(self._fit(loss)[None])[0]
            if needs_dispersion:
                dispersion = self._dispersion(family, eta, df + df_of_levels, has_intercept)
            if may_run_away:
                left = max(self._n - df - has_intercept, 1)
                dispersion = steady_dispersion(loss.objective, eta, left, usual=dispersion)
            earlier = self._log_strengths
            update = self._settle(_LinearModel(loss, eta[0], has_intercept), dispersion)
            df_of_levels = update.df_of_levels.sum()
            objective = self._with_strengths(self._log_strengths)
            loss = ProfiledLoss(loss.rows, objective, loss.last_effects)
            if np.abs(self._log_strengths - earlier).max() < _SETTLED_IF_APPROXIMATE:
                break
        return loss, update

    def _fit(self, loss: ProfiledLoss) -> Floats:
        """Return the coefficients of a loss, all but unpenalized."""
        variables = loss.variables
        room = np.where(self._is_usable[variables], np.inf, 0.0)
        penalty = PosedPenalty.lasso_on(np.zeros(len(variables))).with_weights(
            ridge=(variables > 0).astype(float), lower=-room, upper=room
        )
        scale = self._objective.loss_scale
        tolerance = _FIT_TOLERANCE * np.sqrt(scale * self._curvature)
        strengths = Strengths.of_one(0.0, _LIGHT_RIDGE * self._curvature / self._n, tolerance)
        newton = Newton(loss, penalty, _ROUNDING * scale, Experience(needs_hessian=True))
        self._x[variables] = newton.minimize(strengths, self._x[None, variables]).points[0]
        return self._x[variables]

    def _update(self, model: _LinearModel, log_strengths: Floats, known: float | None) -> _Update:
        """Take one step of Schall's iteration. The dispersion is estimated, unless it is known."""
        system = self._with_strengths(log_strengths).system(model.weights)
        solved = system.solve(model.sums)
        gram = model.gram - model.sums.T @ solved
        values, axes = np.linalg.eigh(gram[:-1, :-1])
        is_real = values > _LEAST_EIGENVALUE * model.weights.sum()
        whitening = axes[:, is_real] / np.sqrt(values[is_real])
        whitened = gram[-1, :-1] @ whitening
        of_columns = solved[:, :-1] @ whitening
        effects = solved[:, -1] - of_columns @ whitened

        dispersion = known
        if dispersion is None:
            squares = max(gram[-1, -1] - whitened @ whitened, _ROUNDING * model.gram[-1, -1])
            used = self._fixed_df + self._objective.holds_intercept + len(whitened)
            left = max(self._n - used, 1)
            dispersion = self._total_weight * squares / left
        df = np.empty(len(self._random))
        implied = self._highest + _LONGEST_STEP
        for k, levels in enumerate(self._random):
            # An estimate's error is far below that of a quadratic approximation to the loss.
            trace = system.trace(levels, rough=not self._family.is_quadratic)
            trace += np.vdot(of_columns[levels], of_columns[levels])
            df[k] = max(levels.stop - levels.start - np.exp(log_strengths[k]) * trace, 0)
            squares = effects[levels] @ effects[levels]
            if df[k] > _LEAST_DF and squares > 0:
                implied[k] = np.log(dispersion * df[k] / (self._total_weight * squares))
        return _Update(implied, float(dispersion), df)

    def _settle(self, model: _LinearModel, dispersion: float | None) -> _Update:
        """Move the strengths to the iteration's fixed point, by Broyden's (1965) method."""
        point = self._log_strengths
        identity = np.eye(len(point))
        jacobian = -identity
        step = earlier = np.zeros(len(point))
        for _ in range(_MOST_STEPS):
            update = self._update(model, point, dispersion)
            wanted = update.log_strengths - point
            if step.any():
                jacobian += np.outer(wanted - earlier - jacobian @ step, step) / (step @ step)
            is_held = np.where(wanted > 0, point >= self._highest, point <= self._lowest)
            free = np.flatnonzero(~is_held)
            proposal = np.zeros(len(point))
            proposal[free] = np.linalg.lstsq(jacobian[np.ix_(free, free)], -wanted[free], None)[0]
            if not proposal @ wanted > 0:
                # Towards a variance of 0 the iteration keeps one pace, so go on ever faster.
                jacobian = -identity
                proposal[free] = (
                    np.sign(wanted[free]) * np.maximum(abs(wanted), 2 * abs(step))[free]
                )
            longest = np.abs(proposal).max()
            if longest < _SETTLED or np.abs(wanted[free]).max() < _SETTLED**1.5:
                break
            proposal *= min(1, _LONGEST_STEP / longest)
            moved = np.clip(point + proposal, self._lowest, self._highest)
            step = moved - point
            point = moved
            earlier = wanted
        self._log_strengths = point
        return update

    def _spreads_of_scores(self, loss: ProfiledLoss) -> Floats:
        """Return about the root of the Hessian's diagonal, from random gradients that have it."""
        objective = loss.objective
        indicators = objective.indicators
        weights = objective.curvature(loss.predictors(self._fit(loss)[None])[0, 0])[0]
        system = objective.system(weights)
        rng = np.random.default_rng(0)
        squares = np.zeros(len(self._x))
        for _ in range(_SKETCHES):
            slopes = np.sqrt(weights) * rng.standard_normal((LANES, len(weights)))
            sides = np.sqrt(objective.ridge)[:, None] * rng.standard_normal(
                (len(objective.ridge), LANES)
            )
            fitted = np.zeros(slopes.shape)
            indicators.add_times(system.solve(sides + indicators.sums(slopes)), fitted)
            squares += (self._whole.rows.gradients(slopes - weights * fitted) ** 2).mean(axis=0)
        return np.sqrt(squares / _SKETCHES)

    def _next_columns(
        self, loss: ProfiledLoss, is_used: Mask, spreads: Floats, dispersion: float
    ) -> Indices:
        """Return the variables with the largest scores, of those that noise would not reach."""
        gradient = self._whole.gradients_at(loss, self._fit(loss)[None])[0]
        candidates = np.flatnonzero(self._is_usable & ~is_used & (spreads > 0))
        noise = np.sqrt(dispersion / self._total_weight) * spreads[candidates]
        scores = np.abs(gradient[candidates]) / noise
        n_used = int(np.count_nonzero(is_used))
        most = min((self._n - self._fixed_df) // _ROWS_PER_SELECTED, _MOST_COLUMNS)
        count = max(min(max(_FIRST_SELECTED, n_used), most - n_used), 0)
        best = np.argsort(-scores)[:count]
        return candidates[best[scores[best] ** 2 > 2 * np.log(len(is_used))]]
