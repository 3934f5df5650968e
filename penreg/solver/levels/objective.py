"""A family's loss as a function of the levels' effects, plus the ridge on the random ones."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numba import types

from penreg.arrays import Floats, Indices
from penreg.families import Family, Outcome
from penreg.families.averages import Averages
from penreg.families.kernels import ROWS_AT_ONCE
from penreg.matrices.base import Sums, even_slices, sum_in_threads
from penreg.matrices.indicators import CODES, Indicators
from penreg.parallel import free_threads
from penreg.reading.levels import lie_within
from penreg.simd.compiled import (
    ANY_MATRIX,
    ANY_VECTOR,
    OUT_MATRIX,
    OUT_VECTOR,
    VECTOR,
    call,
    kernel_for,
)
from penreg.simd.panels import add_to, get, new_panels, read_panel
from penreg.simd.vectors import LANES
from penreg.solver import costs
from penreg.solver.levels.system import LevelSystem

# A row keeps this share of the mean curvature, so that no level with rows is flat.
_LEAST_CURVATURE = 1e-8
_ROWS_WORTH_A_THREAD = 2**14


@dataclass(frozen=True, eq=False)
class LevelObjective:
    """Predictors are (count, rows), with the offset and without the effects, (levels, count)."""

    indicators: Indicators
    family: Family
    outcome: Outcome
    #: For each level; 0 for a fixed effect.
    ridge: Floats
    #: What the loss can gain at most, and the change in the predictor that would take.
    loss_scale: float
    link_scale: float
    #: A search ends with this share of the root of `loss_scale` left to gain.
    precision: float

    @property
    def holds_intercept(self) -> bool:
        """Fixed effects make up for any change in the intercept, so the loss is flat in it."""
        return not all(grouping.is_random for grouping in self.outcome.groupings)

    @cached_property
    def _nestings(self) -> list[tuple[slice, Indices]]:
        """The levels of each random intercept that lie within strata, and their strata plus 1."""
        sets = self.family.compared_sets(self.outcome)
        if sets is None:
            return []
        is_compared = sets >= 0
        nestings = []
        for grouping, levels in zip(self.outcome.groupings, self.indicators.slices, strict=True):
            codes = grouping.codes[is_compared]
            if grouping.is_random and lie_within(codes, sets[is_compared]):
                set_of_level = np.zeros(grouping.n_levels, dtype=np.intp)
                set_of_level[codes] = 1 + sets[is_compared]
                nestings.append((levels, set_of_level))
        return nestings

    def centred(self, effects: Floats) -> Floats:
        """Take out, in place, what a stratum's nested random intercepts have in common.

        The loss does not see it, so it is 0 at the optimum, and a `system` would take it for steep.
        """
        for levels, set_of_level in self._nestings:
            sizes = np.bincount(set_of_level)[set_of_level]
            for lane in effects[levels].T:
                lane -= np.bincount(set_of_level, lane)[set_of_level] / sizes
        return effects

    def system(self, curvatures: Floats, damping: Floats | float = 0.0) -> LevelSystem:
        is_used_often = not self.family.is_quadratic
        ridge = self.ridge + damping
        return LevelSystem(self.indicators, curvatures, ridge, is_used_often)

    def curvature(
        self, eta: Floats, rank: int = 1, least_share: float = _LEAST_CURVATURE
    ) -> tuple[Floats, Averages | None]:
        """Return the weights and the averages of `Curvature`, at one predictor with its effects."""
        weights = self.outcome.weights
        if self.family.is_quadratic:
            return weights, None
        terms, averages = self.family.curvature(eta[None], self.outcome, rank)
        curvatures = next(iter(terms))[0]
        return np.maximum(curvatures, least_share * curvatures.sum() * weights), averages

    def with_effects(self, eta: Floats, effects: Floats) -> Floats:
        whole = eta.copy()
        self.indicators.add_times(effects, whole)
        return whole

    def slopes(self, eta: Floats, effects: Floats) -> Floats:
        """Overwrite `eta` with the gradient in the predictor, and return the values."""
        self.indicators.add_times(effects, eta)
        return self.family.evaluate(eta[:, None], self.outcome) + self._penalties(effects)

    def _penalties(self, effects: Floats) -> Floats | float:
        return self.ridge @ effects**2 / 2 if self.ridge.any() else 0.0

    def evaluate(self, eta: Floats, effects: Floats) -> tuple[Floats, Floats]:
        """Return the values and their gradients in the effects, for up to eight predictors."""
        family = self.family
        if family.compiled_loss is None:
            slopes = eta.copy()
            return self.slopes(slopes, effects), self._with_ridge(
                self.indicators.sums(slopes), effects
            )
        count = len(eta)
        panel = np.ascontiguousarray(effects)
        if count < LANES:
            panel = np.zeros((len(effects), LANES))
            panel[:, :count] = effects
        loss = family.compiled_loss()

        def of_rows(rows: slice) -> Sums:
            losses = np.zeros(LANES)
            gradients = np.zeros(panel.shape)
            _evaluate_by_level(
                loss,
                eta[:, rows],
                self.indicators.codes[:, rows],
                panel,
                self.outcome.y[:, rows],
                self.outcome.weights[rows],
                family.shape,
                losses,
                gradients,
            )
            return losses, gradients

        n_rows = eta.shape[1]
        share = max(-(-n_rows // free_threads()), _ROWS_WORTH_A_THREAD)
        losses, gradients = sum_in_threads(of_rows, even_slices(n_rows, share))
        values = losses[:count] + self._penalties(effects)
        return values, self._with_ridge(gradients[:, :count], effects)

    def _with_ridge(self, gradients: Floats, effects: Floats) -> Floats:
        return gradients + self.ridge[:, None] * effects if self.ridge.any() else gradients

    @property
    def steps_worth_a_system(self) -> int:
        indicators = self.indicators
        n_others = indicators.n_levels - indicators.n_in_largest
        return costs.steps_worth_a_level_system(n_others, len(self.outcome.weights))


@kernel_for(
    types.intp,
    ANY_MATRIX,
    CODES,
    OUT_MATRIX,
    ANY_MATRIX,
    ANY_VECTOR,
    VECTOR,
    OUT_VECTOR,
    OUT_MATRIX,
)
def _evaluate_by_level(
    loss: int,
    eta: Floats,
    codes: Any,
    effects: Floats,
    y: Floats,
    weights: Floats,
    shape: Floats,
    losses: Floats,
    gradients: Floats,
) -> None:
    """Add the effects, judge the predictor and sum its gradient by level, in one pass."""
    panels = new_panels(1, ROWS_AT_ONCE)
    panel = panels[0]
    for begin in range(0, len(weights), ROWS_AT_ONCE):
        end = min(begin + ROWS_AT_ONCE, len(weights))
        read_panel(eta[:, begin:end].T, 0, panel)
        for factor in range(len(codes)):
            for i in range(end - begin):
                add_to(panel, i, get(effects, codes[factor, begin + i]))
        call(loss, (panels, y[:, begin:end], weights[begin:end], shape, losses))
        for factor in range(len(codes)):
            for i in range(end - begin):
                add_to(gradients, codes[factor, begin + i], get(panel, i))
