"""The levels of one problem: their profiled loss, and their effects at any solution."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.errors import PenregError, listing
from penreg.families import Family
from penreg.matrices.indicators import Indicators
from penreg.solver.levels.fixed import FixedLevels
from penreg.solver.levels.loss import ProfiledLoss
from penreg.solver.levels.objective import LevelObjective
from penreg.solver.levels.system import LevelSystem
from penreg.solver.levels.variances import Variances, VarianceSearch
from penreg.solver.losses.base import Loss
from penreg.solver.losses.gram import GramLoss
from penreg.solver.losses.rows import RowLoss

# The effects are searched to this share of the coefficients' tolerance, within these limits.
_PRECISION_SHARE = 1e-5
_FINEST = 1e-13
_COARSEST = 1e-9


class Effects(NamedTuple):
    """The effects at a few points. Those of each fixed factor average 0."""

    by_level: Floats
    #: The averages that were taken out, which belong to each point's intercept.
    constants: Floats


class _AbsorbedGram(GramLoss):
    """Squared error from the cross-products of what the levels leave of the columns."""

    def __init__(self, profiled: ProfiledLoss, system: LevelSystem) -> None:
        outcome = profiled.outcome
        objective = profiled.objective
        gram = profiled.hessian(np.zeros(len(profiled.variables)))
        # As `evaluate` would at 0, in a third of the memory.
        effects = system.solve(objective.indicators.sums(outcome.weights * outcome.y))
        slopes = np.zeros(outcome.y.shape)
        constant = objective.slopes(slopes, effects)[0]
        super().__init__(gram, -profiled.gradients(slopes, profiled.rows)[0], constant)
        self._profiled = profiled

    def diagonal(self, point: Floats) -> Floats:
        return self._profiled.diagonal(point)


class Levels:
    """Effects are (levels, count), and `indicators.slices` has the levels of each grouping."""

    def __init__(
        self,
        fixed: FixedLevels,
        rows: RowLoss,
        is_usable: Mask,
        is_forced: Mask,
        start: float,
        tol: float,
    ) -> None:
        """`rows` is the loss without levels, for which `start` is about the null intercept."""
        outcome = rows.outcome.with_loss_weights(fixed.outcome.weights)
        self._groupings = outcome.groupings
        self._fixed = fixed
        self._is_usable = is_usable
        self._is_forced = is_forced
        self._start = start
        self._tol = tol
        self._rows = RowLoss(rows.matrix, outcome, rows.family, rows.variables)
        self.perfect = fixed.perfect
        has_random = any(grouping.is_random for grouping in self._groupings)
        indicators = fixed.indicators
        self.indicators = (
            Indicators(self._groupings) if has_random or not indicators else indicators
        )
        self._objective = self._without_ridge(rows.family)
        self.variances = Variances(np.full(len(self._groupings), np.nan), np.nan, 0.0)
        if has_random:
            self._estimate_variances()
        self._system = None
        if rows.is_quadratic:
            self._system = self._objective.system(outcome.weights) if has_random else fixed.system

    @property
    def ridge(self) -> Floats:
        """The strength on each level's effect, which is 0 for a fixed one."""
        return self._objective.ridge

    def _rows_under(self, family: Family) -> RowLoss:
        return RowLoss(self._rows.matrix, self._rows.outcome, family, self._rows.variables)

    def _estimate_variances(self) -> None:
        family = self._rows.family
        # Small levels put their rows in a loss's corner, which would then look free of noise.
        has_corner = family.has_corner
        smooth = family.with_guess(self._rows.outcome) if has_corner else family
        whole = ProfiledLoss(self._rows_under(smooth), self._without_ridge(smooth))
        search = VarianceSearch(
            whole, self._is_usable, self._is_forced, self._start, self._fixed.df
        )
        ridge, self.variances = search.run()
        if has_corner:
            ridge *= search.dispersion_of(family, self.variances.df) / self.variances.dispersion
        if has_corner or not family.has_dispersion:
            self.variances = self.variances._replace(dispersion=np.nan)
        self._objective = replace(self._objective, ridge=ridge)

    def _without_ridge(self, family: Family) -> LevelObjective:
        outcome = self._rows.outcome
        eta = np.full(outcome.y.shape, self._start)
        if outcome.offset is not None:
            eta += outcome.offset
        curvature = family.row_curvatures(eta, outcome).sum()
        excess = family.evaluate(eta[None], outcome)[0] - family.least_loss(outcome)
        loss_scale = float(excess) if excess > 0 else 1.0
        return LevelObjective(
            self.indicators,
            family,
            outcome,
            ridge=np.zeros(self.indicators.n_levels),
            loss_scale=loss_scale,
            link_scale=float(np.sqrt(2 * loss_scale / curvature)),
            precision=float(np.clip(_PRECISION_SHARE * self._tol, _FINEST, _COARSEST)),
        )

    def for_family(self, family: Family) -> "Levels":
        """Return the levels under another shape of their family, with their variances anew."""
        rows = self._rows_under(family)
        return Levels(self._fixed, rows, self._is_usable, self._is_forced, self._start, self._tol)

    def part(self, variables: Indices) -> RowLoss:
        """Return the loss in some variables, without the levels."""
        is_whole = len(variables) == len(self._rows.variables)
        return self._rows if is_whole else self._rows.part(variables)

    def profiled(self) -> ProfiledLoss:
        """Return the loss, with no memory of earlier searches."""
        return ProfiledLoss(self._rows, self._objective, system=self._system)

    def loss(self, by_cross_products: bool) -> Loss:
        if by_cross_products and self._system is not None:
            return _AbsorbedGram(self.profiled(), self._system)
        return self.profiled()

    def effects(self, variables: Indices, points: Floats, are_limits: bool) -> Iterator[Effects]:
        """Yield the effects of a few points at a time. A level without rows gets 0.

        A level that predicts perfectly gets an effect at which its mean is at the limit or, if not
        `are_limits`, the most extreme effect of its factor.
        """
        if not len(points):
            return
        loss = self.profiled()
        if len(variables) < len(loss.variables):
            loss = loss.part(variables)
        weights = self.indicators.totals(self._rows.outcome.weights)
        for effects in loss.effects_along(points):
            if np.isnan(effects).any():
                names = listing(grouping.name for grouping in self._groupings)
                raise PenregError(f"The effects of {names} do not converge. Use a larger lambda.")
            constants = np.zeros(effects.shape[1])
            for k, grouping in enumerate(self._groupings):
                if not grouping.is_random:
                    levels = self.indicators.slices[k]
                    constants += _centre(effects[levels], weights[levels])
                    self._fill_perfect(k, effects[levels], are_limits)
            if not self._rows.family.has_intercept:
                constants[:] = 0
            yield Effects(effects, constants)

    def _fill_perfect(self, k: int, effects: Floats, are_limits: bool) -> None:
        rounds = self.perfect.rounds[k]
        if are_limits and self._fixed.limits:
            effects += self._fixed.limits[k][:, None]
        else:
            effects[rounds > 0] = effects.max(axis=0)
            effects[rounds < 0] = effects.min(axis=0)


def _centre(effects: Floats, weights: Floats) -> Floats:
    """Take the mean out of one factor's effects, and return it."""
    means = weights @ effects / weights.sum()
    effects -= means
    effects[weights == 0] = 0
    return means
