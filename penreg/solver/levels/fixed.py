"""What fixed effects take out of a problem: rows that they predict perfectly, and columns."""

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.errors import PenregError, listing
from penreg.families import Family, Outcome
from penreg.groupings import Grouping
from penreg.matrices.base import Matrix
from penreg.matrices.indicators import Indicators
from penreg.solver.levels.system import LevelSystem

# Cross-products keep no digit of a spread within levels that is under this share of the whole.
_LEAST_SPREAD = 1e-6
_CONTRASTS = 2
# A margin that exceeds the log of the number of rows by this much is on its way to infinity.
_FAR_MARGIN = 6.0
_SETTLED = 1e-3
_MOST_STEPS = 60
#: This far out on the link, a mean is at its limit but for rounding.
_AS_GOOD_AS_INFINITE = 40.0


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
        self.signs = None if margins is None else margins.row_signs()
        while self.signs is not None and self._find_more(outcome, self.signs):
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


def _separating_effects(
    indicators: Indicators, signs: Floats, is_counted: Mask
) -> tuple[Floats, Mask]:
    """Return effects that grow without bound, and the rows that they predict perfectly.

    Levels of two factors can do that together, though neither does alone. Which rows they separate
    depends only on the signs, so Newton's method finds out on a simple loss with those signs:
    `exp(-sign * eta)`, and `eta**2 / 2` where the sign is 0.
    """
    effects = np.zeros((indicators.n_levels, 1))
    no_ridge = np.zeros(indicators.n_levels)
    eta = np.zeros(len(signs))
    far = _FAR_MARGIN + np.log(len(signs))
    for _ in range(_MOST_STEPS):
        curvatures = np.exp(-signs * eta, where=is_counted, out=np.zeros(len(eta)))
        descents = curvatures * np.where(signs == 0, -eta, signs)
        system = LevelSystem(indicators, curvatures, no_ridge, is_used_often=False)
        step = system.solve(indicators.sums(descents[None]))
        change = np.zeros((1, len(eta)))
        indicators.add_times(step, change)
        effects += step
        eta += change[0]
        is_far = is_counted & (signs * eta > far)
        if np.abs(change[0]).max(where=is_counted & ~is_far, initial=0) < _SETTLED:
            break
    return effects, is_far


def _rank_within(sets: Indices, fixed: list[Grouping], weights: Floats) -> int:
    """Count the effects that a loss can tell apart if it compares rows only within sets."""
    weights = np.where(sets < 0, 0.0, weights)
    of_sets = Grouping("sets", np.maximum(sets, 0), int(sets.max()) + 1, is_random=False)
    indicators = Indicators([*fixed, of_sets])
    system = LevelSystem(indicators, weights, np.zeros(indicators.n_levels), is_used_often=False)
    return system.rank - int(np.count_nonzero(system.diagonal[indicators.slices[-1]]))


class FixedLevels:
    """The part of a problem that its fixed effects settle, before any coefficient is fitted."""

    def __init__(self, matrix: Matrix, spreads: Floats, outcome: Outcome, family: Family) -> None:
        self.perfect = PerfectLevels(outcome, family)
        fixed = [grouping for grouping in outcome.groupings if not grouping.is_random]
        weights = self.perfect.weights
        #: Of the fixed effects alone.
        self.indicators = indicators = Indicators(fixed) if fixed else None
        signs = self.perfect.signs
        separating = None
        if indicators and len(fixed) > 1 and signs is not None and signs.any():
            separating, is_separated = _separating_effects(indicators, signs, weights > 0)
            weights = np.where(is_separated, 0.0, weights)
            separating = separating if is_separated.any() else None
        if not weights.any():
            raise PenregError(
                f"The fixed effects ({listing(grouping.name for grouping in fixed)}) predict "
                f"{outcome.name!r} perfectly: it does not vary within their levels, so there is "
                "nothing to fit. Leave them out."
            )
        #: The rows that levels predict perfectly have no weight here, and the others keep theirs.
        self.outcome = outcome.with_loss_weights(weights)
        #: How many degrees of freedom the levels that are left use, beside the intercept's.
        self.df = 0
        self.system: LevelSystem | None = None
        if indicators:
            no_ridge = np.zeros(indicators.n_levels)
            self.system = LevelSystem(indicators, weights, no_ridge, is_used_often=False)
            self.df = self.system.rank - 1
            sets = family.compared_sets(outcome)
            if sets is not None and sets.max() > 0:
                self.df = _rank_within(sets, fixed, weights)
        self.is_absorbed = self._absorbed(matrix, spreads)
        #: For each fixed factor, what to add to its effects to take the perfect rows to the limit.
        self.limits: list[Floats] = []
        if signs is not None:
            self.limits = self._limits(separating)

    def _limits(self, separating: Floats | None) -> list[Floats]:
        indicators = self.indicators
        assert indicators is not None and self.system is not None
        shared = np.zeros(indicators.n_levels)
        if separating is not None:
            # Only the part that the other rows cannot see may grow.
            eta = np.zeros(self.outcome.y.shape)
            indicators.add_times(separating, eta)
            seen = self.system.solve(indicators.sums(eta * self.outcome.weights))
            shared = _AS_GOOD_AS_INFINITE / _FAR_MARGIN * (separating - seen)[:, 0]
            # One factor's effects may have risen by what another's have fallen.
            totals = indicators.totals(self.outcome.weights)
            for levels in indicators.slices:
                shared[levels] -= np.average(shared[levels], weights=totals[levels])
        # A level must outweigh all that became perfect only without its rows.
        unit = _AS_GOOD_AS_INFINITE + len(indicators.slices) * np.abs(shared).max()
        perfect = self.perfect
        return [
            shared[levels] + np.sign(rounds) * unit * (1 + perfect.n_rounds - np.abs(rounds))
            for levels, rounds in zip(indicators.slices, perfect.rounds, strict=False)
        ]

    def contrasts(self, count: int, seed: int) -> Floats:
        """Return random vectors that sum to 0 within every level."""
        assert self.indicators is not None and self.system is not None
        weights = self.outcome.weights
        vectors = np.random.default_rng(seed).uniform(-1, 1, (count, len(weights)))
        np.divide(vectors, np.sqrt(weights), where=weights > 0, out=vectors)
        means = self.system.solve(self.indicators.sums(vectors * weights))
        self.indicators.add_times(-means, vectors)
        vectors *= weights
        return vectors

    def _absorbed(self, matrix: Matrix, spreads: Floats) -> Mask:
        """Flag the columns that vary, but are sums of fixed effects: no contrast sees them."""
        if self.system is None:
            return np.zeros(len(spreads), dtype=bool)
        products = [matrix.transpose_times(self.contrasts(1, k))[0] for k in range(_CONTRASTS)]
        return np.abs(products).max(axis=0) < _LEAST_SPREAD * spreads
