"""What fixed effects take out of a problem: rows that they predict perfectly, and columns."""

from dataclasses import replace

import numpy as np

from penreg.arrays import Floats, Mask
from penreg.errors import PenregError, listing
from penreg.families import Family, Outcome
from penreg.matrices.base import Matrix
from penreg.matrices.indicators import Indicators
from penreg.solver.levels.system import LevelSystem

# Cross-products keep no digit of a spread within levels that is under this share of the whole.
_LEAST_SPREAD = 1e-6
_CONTRASTS = 2


class PerfectLevels:
    """The levels whose effect is infinite, such as those with no events, and their rows.

    The loss of such rows is 0 in the limit, whatever the coefficients. Without them, levels of
    another factor may become perfect in turn.
    """

    def __init__(self, outcome: Outcome, family: Family) -> None:
        #: For each grouping and level: 0, or the sign of its effect times the round that found it.
        self.rounds = [np.zeros(grouping.n_levels, dtype=np.intp) for grouping in outcome.groupings]
        #: The weights of the rows that are left.
        self.weights = outcome.weights
        self.n_rounds = 0
        has_fixed = not all(grouping.is_random for grouping in outcome.groupings)
        margins = family.margins(outcome) if has_fixed else None
        signs = None if margins is None else margins.row_signs()
        while signs is not None and self._find_more(outcome, signs):
            self.n_rounds += 1

    def _find_more(self, outcome: Outcome, signs: Floats) -> bool:
        is_counted = self.weights > 0
        is_perfect = np.zeros(len(signs), dtype=bool)
        for grouping, rounds in zip(outcome.groupings, self.rounds, strict=True):
            if grouping.is_random:
                continue
            counts = np.bincount(grouping.codes, is_counted, grouping.n_levels)
            totals = np.bincount(grouping.codes, is_counted * signs, grouping.n_levels)
            is_new = (np.abs(totals) == counts) & (counts > 0)
            rounds[is_new] = np.sign(totals[is_new]) * (self.n_rounds + 1)
            is_perfect |= is_new[grouping.codes]
        if not is_perfect.any():
            return False
        self.weights = np.where(is_perfect, 0.0, self.weights)
        return True


class FixedLevels:
    """The part of a problem that its fixed effects settle, before any coefficient is fitted."""

    def __init__(self, matrix: Matrix, spreads: Floats, outcome: Outcome, family: Family) -> None:
        self.perfect = PerfectLevels(outcome, family)
        fixed = [grouping for grouping in outcome.groupings if not grouping.is_random]
        weights = self.perfect.weights
        if not weights.any():
            raise PenregError(
                f"The fixed effects ({listing(grouping.name for grouping in fixed)}) predict "
                f"{outcome.name!r} perfectly: it does not vary within their levels, so there is "
                "nothing to fit. Leave them out."
            )
        #: The rows that levels predict perfectly have no weight here, and the others keep theirs.
        self.outcome = replace(outcome, weights=weights)
        #: How many degrees of freedom the levels that are left use, beside the intercept's.
        self.df = 0
        #: Of the fixed effects alone, and their system at the rows' weights.
        self.indicators: Indicators | None = None
        self.system: LevelSystem | None = None
        if fixed:
            self.indicators = indicators = Indicators(fixed)
            no_ridge = np.zeros(indicators.n_levels)
            shares = indicators.totals(weights)
            self.system = LevelSystem(indicators, weights, no_ridge, shares, is_used_often=False)
            self.df = self.system.rank - 1
        self.is_absorbed = self._absorbed(matrix, spreads)

    def _absorbed(self, matrix: Matrix, spreads: Floats) -> Mask:
        """Flag the columns that vary, but are sums of fixed effects.

        Only these have the product 0 with random vectors that sum to 0 within every level.
        """
        if self.indicators is None or self.system is None:
            return np.zeros(len(spreads), dtype=bool)
        weights = self.outcome.weights
        rng = np.random.default_rng(0)
        is_absorbed = np.ones(len(spreads), dtype=bool)
        for _ in range(_CONTRASTS):
            contrast = rng.uniform(-0.5, 0.5, (1, len(weights)))
            np.divide(contrast, np.sqrt(weights), where=weights > 0, out=contrast)
            means = self.system.solve_freely(self.indicators.sums(contrast * weights))
            self.indicators.add_times(-means, contrast)
            contrast *= weights
            is_absorbed &= np.abs(matrix.transpose_times(contrast)[0]) < _LEAST_SPREAD * spreads
        return is_absorbed
