"""The loss of the coefficients, with the levels' effects at their best for each point.

Its gradient is the family's own at those effects. Its Hessian is that of the columns less their
projection on the levels, as in the theorem of Frisch, Waugh and Lovell.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.families.averages import Averages
from penreg.matrices.gram import square_of, standardize_gram
from penreg.matrices.standardized import Standardized
from penreg.simd.vectors import LANES
from penreg.solver import costs
from penreg.solver.levels.objective import LevelObjective
from penreg.solver.levels.search import LevelSearch
from penreg.solver.levels.system import LevelSystem
from penreg.solver.losses.base import Loss
from penreg.solver.losses.rows import RowLoss

_APPROACH = np.geomspace(1 / 64, 1, 19)


class _Known(NamedTuple):
    """One of the last points that were solved, from whose effects the next searches start."""

    point: Floats
    effects: Floats


class ProfiledLoss(Loss):
    """`rows` is the loss without the effects."""

    def __init__(
        self,
        rows: RowLoss,
        objective: LevelObjective,
        start: Floats | None = None,
        system: LevelSystem | None = None,
    ) -> None:
        """`start` has effects from which to search. Under squared error, `system` is exact."""
        self.rows = rows
        self.objective = objective
        self.outcome = rows.outcome
        self.variables = rows.variables
        self.outputs = 1
        self.is_quadratic = rows.is_quadratic
        if start is None:
            start = np.zeros((objective.indicators.n_levels, 1))
        self._known = [_Known(np.zeros(len(self.variables)), start[:, 0])]
        self._system = system
        self._constant_hessian: Floats | None = None

    @property
    def last_effects(self) -> Floats:
        return self._known[-1].effects[:, None]

    def _exact_system(self) -> LevelSystem:
        if self._system is None:
            self._system = self.objective.system(self.outcome.weights)
        return self._system

    def _solved(self, points: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Yield the predictors and the effects of a few points at a time; NaN where none exist."""
        found: list[_Known] = []
        for first in range(0, len(points), LANES):
            some = points[first : first + LANES]
            eta = self.rows.predictors(some)[:, 0]
            if self.is_quadratic:
                residuals = self.outcome.y - eta
                residuals *= self.outcome.weights
                sides = self.objective.indicators.sums(residuals)
                del residuals
                yield eta, self._exact_system().solve(sides)
                continue
            yield eta, self._searched(some, eta, found)
            del eta
        if found:
            self._known = found

    def _searched(self, points: Floats, eta: Floats, found: list[_Known]) -> Floats:
        """Return the effects for these predictors, and add those that exist to `found`."""
        candidates = [*self._known, *found[-LANES:]]
        known_points = np.array([one.point for one in candidates])
        nearest = [((known_points - point) ** 2).sum(axis=1).argmin() for point in points]
        starts = np.column_stack([candidates[at].effects for at in nearest])
        search = LevelSearch(self.objective, eta, starts, self._system)
        del starts
        is_solved = search.run()
        if is_solved.any():
            found += map(_Known, points[is_solved], search.effects.T[is_solved])
            self._system = search.system
        return np.where(is_solved, search.effects, np.nan)

    def effects(self, points: Floats) -> Floats:
        """Return the effects at each point, as (levels, points)."""
        with np.errstate(all="ignore"):
            effects = np.hstack([effects for _, effects in self._solved(points)])
            if not self.is_quadratic and np.isnan(effects).any():
                # Large coefficients are reached by way of smaller ones, as on a path.
                for share in _APPROACH:
                    effects = np.hstack([effects for _, effects in self._solved(share * points)])
        return effects

    def effects_along(self, points: Floats) -> Iterator[Floats]:
        """Yield the effects at a few of many points at a time."""
        batches = np.split(points, range(LANES, len(points), LANES))
        if not self.is_quadratic or len(batches) == 1:
            yield from map(self.effects, batches)
            return
        # They are linear in the coefficients, so one pass over the rows serves all points.
        matrix, places = self.own_columns()
        indicators = self.objective.indicators
        sums = indicators.column_sums(matrix.matrix, self.outcome.weights)
        of_response = indicators.sums(self.outcome.weights * self.outcome.y)
        for some in batches:
            coefficients = np.zeros((len(some), matrix.shape[1]))
            coefficients[:, places] = some
            unscaled = np.column_stack(matrix.scaling.unscaled(coefficients))
            yield self._exact_system().solve(of_response - sums @ unscaled.T)

    def predictors(self, points: Floats) -> Floats:
        """Return what `RowLoss.predictors` does, with the effects."""
        eta = self.rows.predictors(points)[:, 0]
        self.objective.indicators.add_times(self.effects(points), eta)
        return eta[:, None]

    def gradients(self, slopes: Floats, columns: RowLoss) -> Floats:
        """Return the gradients in the variables of `columns`, given those in the predictor."""
        gradients = columns.gradients(slopes)
        if self.objective.holds_intercept and columns.variables[0] == 0:
            gradients[:, 0] = 0
        return gradients

    def _evaluate(self, points: Floats, columns: RowLoss) -> tuple[Floats, Floats]:
        losses = []
        gradients = []
        # A trial may overflow; the safeguard then rejects it.
        with np.errstate(all="ignore"):
            for eta, effects in self._solved(points):
                is_lost = np.isnan(effects[0])
                eta[is_lost] = 0
                effects[:, is_lost] = 0
                losses.append(np.where(is_lost, np.inf, self.objective.slopes(eta, effects)))
                gradients.append(self.gradients(eta, columns))
                # The next predictors must not be made beside these.
                del eta
        return np.concatenate(losses), np.concatenate(gradients)

    def evaluate(self, points: Floats) -> tuple[Floats, Floats]:
        return self._evaluate(points, self.rows)

    def gradients_at(self, part: Loss, points: Floats) -> Floats:
        assert isinstance(part, ProfiledLoss)
        return part._evaluate(points, self.rows)[1]

    def _curvature(self, point: Floats, rank: int) -> tuple[Floats, Averages | None]:
        if self.is_quadratic:
            return self.outcome.weights, None
        eta = self.predictors(point[None])[0, 0]
        # A guess that has no effects can still use the curvature of no predictor at all.
        return self.objective.curvature(np.nan_to_num(eta), rank)

    def own_columns(self) -> tuple[Standardized, Indices]:
        """Return a matrix of the ones and these variables alone, and where each variable is."""
        matrix = self.rows.matrix
        columns = self.rows.coordinates.columns_and_outputs()[0]
        needed = np.union1d(0, columns)
        if len(needed) < matrix.shape[1]:
            matrix = matrix.columns(needed)
        return matrix, needed.searchsorted(columns)

    def hessian(self, point: Floats, rough: bool = False) -> Floats:
        if self._constant_hessian is not None:
            return self._constant_hessian
        matrix, places = self.own_columns()
        indicators = self.objective.indicators
        weights, averages = self._curvature(point, costs.curvature_rank(matrix.matrix, len(point)))
        if not self.is_quadratic:
            self._system = self.objective.system(weights)
        system = self._exact_system()

        absorbed = system.absorbed_products(matrix.matrix)
        scaling = matrix.scaling
        standardize_gram(absorbed, 1.0, scaling.centre, scaling.inverse_scale, absorbed)
        hessian = matrix.gram(weights) - scaling.rotated_gram(absorbed)
        if averages is not None:
            rows = averages.as_rows()
            projections = np.zeros(rows.shape)
            indicators.add_times(system.solve(indicators.sums(rows)), projections)
            means = matrix.transpose_times(rows - weights * projections)
            hessian -= means.T @ means
        if self.objective.holds_intercept:
            # Any curvature is an upper bound of none, and keeps the intercept where it is.
            hessian[0] = 0
            hessian[:, 0] = 0
            hessian[0, 0] = weights.sum()
        hessian = square_of(hessian, places)
        if self.is_quadratic:
            self._constant_hessian = hessian
        return hessian

    def random_products(self, rng: np.random.Generator, count: int) -> Floats:
        return self.rows.random_products(rng, count)

    def diagonal(self, point: Floats) -> Floats:
        """Return the diagonal that the columns would have beside dummies, an upper bound."""
        squares = self.rows.matrix.squares(self._curvature(point, 1)[0])
        return self.rows.coordinates.of_variables(squares[None])[0]

    def on(self, rows: RowLoss) -> "ProfiledLoss":
        """Return the loss on other columns, whose searches start where this one's have ended."""
        return ProfiledLoss(rows, self.objective, self.last_effects, self._system)

    def part(self, variables: Indices, earlier: Loss | None = None) -> "ProfiledLoss":
        nearest = earlier if isinstance(earlier, ProfiledLoss) else self
        return nearest.on(self.rows.part(variables, nearest.rows))

    def widened(self, factor: float) -> "ProfiledLoss | None":
        if (rows := self.rows.widened(factor)) is None:
            return None
        objective = replace(self.objective, family=rows.family, outcome=rows.outcome)
        return ProfiledLoss(rows, objective, self.last_effects)

    def is_worth_restricting(self, variables: Indices) -> bool:
        return self.rows.is_worth_restricting(variables)

    def evaluation_cost(self, count: int) -> float:
        n_entries = self.objective.indicators.codes.size
        search = costs.level_search(n_entries, count, self.is_quadratic)
        return self.rows.evaluation_cost(count) + search

    def hessian_cost(self) -> float:
        return 3 * self.rows.hessian_cost() + self.evaluation_cost(1)
