"""Cross-validation's curves over all folds and repeats, and the points that they choose."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.errors import PenregError
from penreg.progress import Progress
from penreg.selection import measures
from penreg.selection.cross_validate import Candidates, FoldScores, cross_validate, mean_and_se
from penreg.selection.folds import Fold, make_folds
from penreg.selection.leave_one_out import left_out_predictors
from penreg.solver.degrees import is_linear_smoother
from penreg.solver.problem import Problem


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

    def _losses(self, curve: int) -> Floats:
        losses = -self.means[curve] if self.is_larger_better else self.means[curve]
        return np.where(np.isnan(losses), np.inf, losses)

    def _most_penalized(self, alpha: float, limit: float) -> tuple[int, int]:
        """Return the (curve, row) within `limit` with the largest lambda, then gamma."""
        curves = [k for k, one in enumerate(self.candidates) if one.alpha == alpha]
        is_within = np.array([self._losses(k) <= limit for k in curves])
        row = int(is_within.any(axis=0).argmax())
        return curves[int(is_within[:, row].argmax())], row

    def best_of(self, alpha: float) -> tuple[int, int]:
        least = min(
            self._losses(k).min() for k, one in enumerate(self.candidates) if one.alpha == alpha
        )
        return self._most_penalized(alpha, least)

    @cached_property
    def choices(self) -> dict[str, tuple[int, int]]:
        alphas = sorted({one.alpha for one in self.candidates}, reverse=True)
        curve, row = min(map(self.best_of, alphas), key=lambda at: self._losses(at[0])[at[1]])
        limit = self._losses(curve)[row] + np.nan_to_num(self.ses[curve][row], posinf=0)
        return {
            "min": (curve, row),
            "1se": self._most_penalized(self.candidates[curve].alpha, limit),
        }

    def predictors(self, problem: Problem, curve: int, row: int) -> Iterator[Floats]:
        """Yield each round's held-out linear predictors, as (outputs, rows)."""
        scores = iter(self.scores[curve])
        for folds in self.rounds:
            eta = np.full(problem.outcome.y.shape, np.nan)
            pairs = [(next(scores), fold) for fold in folds]
            parts = problem.matrix.in_parallel(
                lambda pair: pair[0].predictors(problem, pair[1], row), pairs, None
            )
            for fold, part in zip(folds, parts, strict=True):
                eta[:, fold.test] = part
            yield eta


def held_out_curves(
    problem: Problem,
    candidates: Sequence[Candidates],
    folds: Any,
    groups: Any,
    measure: str,
    repeats: int,
    seed: Any,
    n_threads: int | None,
    show_progress: bool | None,
) -> Curves:
    is_loo = isinstance(folds, str)
    if is_loo and groups is None and repeats == 1 and _has_closed_form(problem, candidates):
        return _exact_leave_one_out(problem, candidates[0], measure)
    outcome, rounds = problem.outcome, make_folds(folds, problem.outcome, groups, repeats, seed)
    every = [fold for one in rounds for fold in one]
    n_rows = sum(len(fold.test) for fold in rounds[0])
    # As in glmnet, folds of under three rows are too small for a spread of their own.
    by_row = n_rows < 3 * len(rounds[0]) and measures.is_mean_over_rows(problem.family, measure)
    steps = len(every) * sum(len(one.lambdas) for one in candidates if one.gamma == 1)
    with Progress("Cross-validating", steps, show_progress) as progress:
        scores = cross_validate(problem, candidates, every, measure, by_row, n_threads, progress)
    weights = np.array([outcome.weights[fold.test].sum() for fold in every])
    ends = np.cumsum([0] + [len(one) for one in rounds])
    parts = list(map(slice, ends[:-1], ends[1:]))
    both = [
        np.mean([mean_and_se(one[at], weights[at], n_rows) for at in parts], axis=0)
        for one in scores
    ]
    means, ses = [pair[0] for pair in both], [pair[1] for pair in both]
    if not any(np.isfinite(mean).any() for mean in means):
        cause = "Some held-out prediction overflows or has no fit: look for extreme values"
        if measure in measures.RANKINGS:
            cause = "It needs both events and other rows in a fold: use fewer folds"
        raise PenregError(
            f"No lambda has a finite {measures.LABELS[measure]} in enough folds. {cause}, or use "
            "another measure."
        )
    scheme = "leave-one-out" if is_loo else f"{len(rounds[0])}-fold"
    scheme = "grouped " * (groups is not None) + scheme
    scheme = scheme if len(rounds) == 1 else f"{len(rounds)} times repeated {scheme}"
    notes = _notes(scores, means, measure)
    return Curves(
        candidates, rounds, scores, means, ses, measure in measures.RANKINGS, scheme, notes
    )


def _notes(
    scores: Sequence[Sequence[FoldScores]], means: Sequence[Floats], measure: str
) -> list[str]:
    notes = []
    if unscored := sum(np.isnan(fold.scores).all() for fold in scores[0]):
        notes.append(f"{unscored} folds have no {measures.LABELS[measure]} and are left out.")
    if unsolved := sum(np.isnan(mean).sum() for mean in means):
        notes.append(f"{unsolved} models have no solution in some fold, and cannot be chosen.")
    return notes


def _has_closed_form(problem: Problem, candidates: Sequence[Candidates]) -> bool:
    is_plain = (
        len(candidates) == 1 and problem.outputs == 1 and not problem.matrix.passes_are_costly
    )
    return is_plain and is_linear_smoother(problem.varied(alpha=candidates[0].alpha))


class _Lazy(Sequence[Any]):
    """A sequence with an item per row, made only when asked for."""

    def __init__(self, *arrays: Any, make: Any) -> None:
        self._arrays, self._make = arrays, make

    def __len__(self) -> int:
        return len(self._arrays[0])

    def __getitem__(self, row: Any) -> Any:
        return self._make(*(array[row] for array in self._arrays))


def _exact_leave_one_out(problem: Problem, candidates: Candidates, measure: str) -> Curves:
    outcome, n = problem.outcome, problem.matrix.shape[0]
    eta = left_out_predictors(problem.varied(alpha=0.0), candidates.lambdas)
    losses = measures.row_losses(problem.family, measure, eta, outcome.y)
    mean = measures.weighted_total(losses, outcome.weights)
    se = np.sqrt(measures.weighted_total((losses - mean[:, None]) ** 2, outcome.weights) / (n - 1))
    folds = _Lazy(range(1, n + 1), np.arange(n)[:, None], make=Fold)
    scores = _Lazy(losses.T, [None] * n, eta.T[..., None].transpose(0, 2, 1, 3), make=FoldScores)
    note = "The standardization, and the penalty against the sum of squares, are those of all rows."
    return Curves(
        [candidates], [folds], [scores], [mean], [se], False, "exact leave-one-out", [note]
    )
