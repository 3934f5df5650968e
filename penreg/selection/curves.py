"""Cross-validation's curves over all folds and repeats, and the points that they choose."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats
from penreg.selection.cross_validate import Candidates, FoldScores
from penreg.selection.folds import Fold
from penreg.solver import Problem

#: The rules by which cross-validation chooses a model.
CHOICES = ("1se", "min", "paired")
# The best model is plainly better than another if it leads by this many paired standard errors.
_PLAIN_LEAD = 3.0
_FEWEST_FOLDS_TO_OUTVOTE = 4
# Of a typical fold's loss.
_LARGE_GAIN = 0.02


class Choice(NamedTuple):
    """One model: a curve, and the row of its lambda."""

    curve: int
    row: int


class Round(NamedTuple):
    """How the folds of one repeat count towards a mean and its standard error."""

    #: Each fold's share of the held-out weight. It is 0 for a fold on which no model has a score.
    shares: Floats
    #: How many times a row is held out, on average, if it is at all. It is 1 unless folds overlap.
    reuse: float = 1.0

    def mean_and_se(self, table: Floats) -> tuple[Floats, Floats]:
        """Combine a row of scores for each fold, as glmnet does."""
        is_counted = self.shares > 0
        shares = self.shares[is_counted]
        table = table[is_counted]
        with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
            # A matrix product could round equal columns differently, and so break ties.
            mean = (shares[:, None] * table).sum(axis=0)
            spread = shares @ (table - mean) ** 2
            return mean, np.sqrt(self.reuse * spread / (len(shares) - 1))


def weighting_of(
    rounds: Sequence[Sequence[Fold]],
    scores: Sequence[Sequence[FoldScores]],
    weights: Floats,
    is_ranking: bool,
) -> list[Round]:
    """All models are compared on the same folds: those on which the measure has a meaning."""
    by_fold = zip(*scores, strict=True)
    weighting = []
    for folds in rounds:
        shares = np.array([weights[fold.test].sum() for fold in folds])
        if is_ranking:
            has_no_pairs = [all(one.has_no_pairs for one in next(by_fold)) for _ in folds]
            shares[has_no_pairs] = 0
        weighting.append(Round(shares / (shares.sum() or 1.0), _reuse(folds, len(weights))))
    return weighting


def _reuse(folds: Sequence[Fold], n_rows: int) -> float:
    is_held_out = np.zeros(n_rows, dtype=bool)
    for fold in folds:
        is_held_out[fold.test] = True
    return sum(len(fold.test) for fold in folds) / int(np.count_nonzero(is_held_out))


def over_rounds(rounds: Sequence[Round], table: Floats) -> tuple[Floats, Floats]:
    """Return the mean and the standard error of a row for each fold, averaged over the repeats."""
    ends = np.cumsum([len(one.shares) for one in rounds])
    parts = np.split(table, ends[:-1])
    each = [one.mean_and_se(part) for one, part in zip(rounds, parts, strict=True)]
    means, ses = np.mean(each, axis=0)
    return means, ses


class PerRow(Sequence[Any]):
    """A sequence with an item per row, made only when asked for."""

    def __init__(self, *arrays: Any, make: Any) -> None:
        self._arrays = arrays
        self._make = make

    def __len__(self) -> int:
        return len(self._arrays[0])

    def __getitem__(self, row: Any) -> Any:
        return self._make(*(array[row] for array in self._arrays))


@dataclass(frozen=True)
class Curves:
    """`scores[c]` has curve c on every fold of every round, in order."""

    candidates: Sequence[Candidates]
    rounds: Sequence[Sequence[Fold]]
    scores: Sequence[Sequence[FoldScores]]
    means: Sequence[Floats]
    ses: Sequence[Floats]
    is_larger_better: bool
    scheme: str
    notes: Sequence[str]
    weighting: Sequence[Round] = ()

    def _as_losses(self, scores: Floats) -> Floats:
        return -scores if self.is_larger_better else scores

    def losses(self, curve: int) -> Floats:
        """Return a curve's means, signed so that less is better; inf where there is none."""
        losses = self._as_losses(self.means[curve])
        return np.where(np.isnan(losses), np.inf, losses)

    def of_alpha(self, alpha: float) -> list[int]:
        return [k for k, one in enumerate(self.candidates) if one.alpha == alpha]

    def table_of(self, curve: int) -> Floats:
        """Return a curve's scores, as (folds, lambdas)."""
        return np.array([fold.scores for fold in self.scores[curve]])

    def margin(self, choice: Choice) -> float:
        """Return a model's standard error, or 0 if it has none."""
        return float(np.nan_to_num(self.ses[choice.curve][choice.row], posinf=0))

    def _most_penalized(self, curves: list[int], is_allowed: Any) -> Choice:
        """Return the allowed model with the largest lambda, and then the largest gamma."""
        is_allowed = np.array(is_allowed)
        row = int(is_allowed.any(axis=0).argmax())
        return Choice(curves[int(is_allowed[:, row].argmax())], row)

    def _within(self, alpha: float, limit: float) -> Choice:
        curves = self.of_alpha(alpha)
        return self._most_penalized(curves, [self.losses(k) <= limit for k in curves])

    def best_of(self, alpha: float) -> Choice:
        return self._within(alpha, min(self.losses(k).min() for k in self.of_alpha(alpha)))

    @cached_property
    def best(self) -> Choice:
        alphas = sorted({one.alpha for one in self.candidates}, reverse=True)
        return min(map(self.best_of, alphas), key=lambda at: self.losses(at.curve)[at.row])

    def _paired_differences(self, curve: int) -> tuple[Floats, Floats]:
        """Return by how much each of a curve's models loses to the best, with standard errors."""
        of_best = self.table_of(self.best.curve)[:, self.best.row, None]
        with np.errstate(invalid="ignore"):
            differences = self._as_losses(self.table_of(curve) - of_best)
        return over_rounds(self.weighting, differences)

    @cached_property
    def _paired(self) -> Choice:
        curves = self.of_alpha(self.candidates[self.best.curve].alpha)
        is_allowed = []
        for curve in curves:
            differences, ses = self._paired_differences(curve)
            is_close = differences <= np.nan_to_num(ses, posinf=0)
            is_allowed.append(is_close & np.isfinite(self.losses(curve)))
        return self._most_penalized(curves, is_allowed)

    def choice(self, rule: str) -> Choice:
        """Return the model that one of `CHOICES` picks, at the best alpha."""
        best = self.best
        if rule == "min":
            return best
        if rule == "paired":
            return self._paired
        limit = self.losses(best.curve)[best.row] + self.margin(best)
        return self._within(self.candidates[best.curve].alpha, limit)

    def is_plainly_beaten(self, choice: Choice) -> bool:
        differences, ses = self._paired_differences(choice.curve)
        return bool(differences[choice.row] > _PLAIN_LEAD * ses[choice.row])

    def gives_up_most(self, choice: Choice) -> bool:
        """Say whether a model's loss is nearer to that of the first lambda than to the best."""
        losses = self.losses(choice.curve)
        best = self.losses(self.best.curve)[self.best.row]
        return bool(losses[choice.row] > (losses[0] + best) / 2)

    def fold_that_decides(self, problem: Problem) -> tuple[Fold, Floats] | None:
        """Return a fold without which a less penalized model would plainly beat the best.

        With it come the squared distances of that model's predictors from the best's, by row.
        """
        folds = self.rounds[0]
        if len(folds) < _FEWEST_FOLDS_TO_OUTVOTE or isinstance(folds, PerRow):
            return None
        losses = self._as_losses(self.table_of(self.best.curve)[: len(folds), self.best.row :])
        with np.errstate(invalid="ignore", over="ignore"):
            changes = np.nan_to_num(losses - losses[:, :1], nan=np.inf, posinf=np.inf)
            row = int(np.median(changes, axis=0).argmin())
            deciding = int(changes[:, row].argmax())
            gains = -np.delete(changes[:, row], deciding)
            is_plain = gains.mean() > _PLAIN_LEAD * gains.std(ddof=1) / np.sqrt(len(gains))
            is_large = gains.mean() > _LARGE_GAIN * abs(np.median(losses[:, 0]))
        if not (is_plain and is_large):
            return None
        fold = folds[deciding]
        scores = self.scores[self.best.curve][deciding]
        best, freer = (scores.predictors(problem, fold, self.best.row + k) for k in (0, row))
        return fold, np.sum((freer - best) ** 2, axis=0)

    def predictors(
        self, problem: Problem, choice: Choice, is_completed: bool = False
    ) -> Iterator[Floats]:
        """Yield each round's held-out linear predictors, as (outputs, rows).

        With `is_completed`, each has the nuisance parameters of the fit that held it out.
        """
        of_fold = FoldScores.completed_predictors if is_completed else FoldScores.predictors
        scores = iter(self.scores[choice.curve])
        for folds in self.rounds:
            pairs = [(next(scores), fold) for fold in folds]
            parts = problem.matrix.in_parallel(
                lambda pair: of_fold(pair[0], problem, pair[1], choice.row), pairs, None
            )
            eta = np.full((len(parts[0]), len(problem.outcome.weights)), np.nan)
            for fold, part in zip(folds, parts, strict=True):
                eta[:, fold.test] = part
            yield eta
