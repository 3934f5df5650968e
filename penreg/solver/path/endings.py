"""Where a path ends before its last lambda."""

import numpy as np

from penreg.arrays import Floats, Indices, count_leading
from penreg.solver.path.batches import Batch
from penreg.solver.problem.posed import Problem

# glmnet's rules for the end of a default grid.
_MOST_EXPLAINED = 0.999
_FEWEST_LAMBDAS = 5
# So many nonzero variables are quick to solve for, so a path with pairs goes on.
_FEW_VARIABLES = 200
# On wide data, a robust lasso with more features for each row passes through the outliers too.
_CROWDED = 0.5


class Limits:
    """Decides where a path ends before its last lambda, and why."""

    def __init__(
        self, problem: Problem, n_lambdas: int, may_level_off: bool, most_features: int | None
    ) -> None:
        self.ending: str | None = None
        self._problem = problem
        self._n_lambdas = n_lambdas
        self._may_level_off = may_level_off
        self._most_features = most_features
        self._explained: list[float] = []

    def kept_of(self, batch: Batch) -> Batch:
        """Return as much of the next batch as belongs to the path."""
        problem = self._problem
        if self._most_features is not None:
            sizes = problem.features_in(batch.points != 0, batch.variables)
            if (count := count_leading(sizes <= self._most_features)) < len(sizes):
                self.ending = f"the next model has over {self._most_features:,} features."
                batch = batch.at(slice(count))
        if self._may_level_off:
            for row, share in enumerate(problem.explained(batch.losses).tolist()):
                self._explained.append(share)
                if ending := self._ending_at(batch, row):
                    self.ending = ending
                    return batch.at(slice(row + 1))
        return batch

    def _ending_at(self, batch: Batch, row: int) -> str | None:
        """Return why a default grid ends with this solution, if it does."""
        if not _FEWEST_LAMBDAS <= len(self._explained) < self._n_lambdas:
            return None
        if self._has_levelled(batch.points[row], batch.variables):
            return "the deviance explained has levelled off."
        if self._has_enough(batch, row):
            return "many pairs have entered. cv() goes further if that helps."
        if self._is_crowded(batch, row):
            return "the model has a feature for every two rows, and fits outliers."
        return None

    def _has_enough(self, batch: Batch, row: int) -> bool:
        problem = self._problem
        enough = problem.settings.enough_features
        if enough is None:
            return False
        is_nonzero = batch.points[[row]] != 0
        n_nonzero = np.count_nonzero(is_nonzero)
        if n_nonzero <= _FEW_VARIABLES:
            return False
        size = problem.features_in(is_nonzero, batch.variables)[0]
        return bool(size >= enough or n_nonzero > _CROWDED * problem.rows_used())

    def _is_crowded(self, batch: Batch, row: int) -> bool:
        problem = self._problem
        n, p = problem.matrix.shape
        if not problem.family.has_corner or p < n or problem.settings.alpha < 1:
            return False
        size = int(problem.features_in(batch.points[[row]] != 0, batch.variables)[0])
        return size > _CROWDED * n

    def _has_levelled(self, point: Floats, variables: Indices) -> bool:
        if self._explained[-1] > _MOST_EXPLAINED:
            return True
        if not self._problem.family.has_levelled(self._explained):
            return False
        penalty = self._problem.penalty
        if penalty.kind.is_convex and not self._is_held_by_bounds(point, variables):
            return True
        # Such a path stands still between two entries, so it goes on until all have entered.
        n_usable = np.count_nonzero(penalty.lower < penalty.upper)
        # Where groups overlap, it is arbitrary which of a column's copies are nonzero.
        has_overlap = self._problem.settings.repeated is not None
        return not has_overlap and bool(np.count_nonzero(point) >= n_usable)

    def _is_held_by_bounds(self, point: Floats, variables: Indices) -> bool:
        """Say whether some coefficients have entered, and each of them is at a bound."""
        penalty = self._problem.penalty
        has_entered = (point != 0) & (penalty.lasso[variables] > 0)
        is_at_bound = (point == penalty.lower[variables]) | (point == penalty.upper[variables])
        return bool(has_entered.any() and is_at_bound[has_entered].all())
