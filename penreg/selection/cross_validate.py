"""Refit a problem without each fold, and score the rows that were held out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import groupby
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.errors import PenregError
from penreg.families import Family, Nuisance, Outcome
from penreg.matrices.base import Matrix, Sums
from penreg.progress import Progress
from penreg.selection import measures
from penreg.selection.folds import Fold
from penreg.selection.level_scores import as_columns
from penreg.selection.samples import posed_again, training_sample
from penreg.selection.scorers import Measure, Scorer
from penreg.solver import (
    CrossProducts,
    Problem,
    Solutions,
    entry_point,
    refit,
    scoring_by_rows_pays,
    solve,
)

#: The shares of the penalized fit that a relaxed cross-validation tries.
GAMMAS = (1.0, 0.75, 0.5, 0.25, 0.0)
_PREDICTORS_AT_ONCE = 2**17
# Smaller fits spend their time in Python, where threads only queue for the interpreter.
_WORK_WORTH_THREADS = 20_000
_SHARE_KEPT_AS_PRODUCTS = 0.1


@dataclass(frozen=True)
class Candidates:
    """The models of one curve: an alpha, its lambdas and, if relaxed, a gamma."""

    alpha: float
    lambdas: Floats
    gamma: float = 1.0


@dataclass(frozen=True)
class FoldScores:
    """One curve on one fold. Lambdas that the fold could not solve score NaN."""

    scores: Floats
    #: The weighted mean of the rows' squared losses, if the folds are too small for a spread.
    squares: Floats | None
    #: The fold's solutions or, if they take less room, their predictors for the held-out rows.
    kept: Solutions | Floats
    #: The solution at the last lambda, from which the curve would go on.
    last: Solutions | None = None

    @property
    def has_no_pairs(self) -> bool:
        """Whether there are models, but no two held-out rows for a ranking to compare."""
        return len(self.kept) > 0 and bool(np.isnan(self.scores).all())

    def followed_by(self, more: "FoldScores") -> "FoldScores":
        scores = np.append(self.scores, more.scores)
        squares = None
        if self.squares is not None and more.squares is not None:
            squares = np.append(self.squares, more.squares)
        parts: Any = [self.kept, more.kept]
        if not len(more.kept):
            return FoldScores(scores, squares, self.kept)
        if isinstance(self.kept, Solutions):
            return FoldScores(scores, squares, Solutions.joined(parts), more.last)
        return FoldScores(scores, squares, np.concatenate(parts), more.last)

    def predictors(self, problem: Problem, fold: Fold, row: int) -> Floats:
        """Return the held-out rows' linear predictors, (outputs, rows), at one lambda."""
        if row >= len(self.kept):
            return np.full((problem.outputs, len(fold.test)), np.nan)
        if not isinstance(self.kept, Solutions):
            return self.kept[row]
        one = self.kept[row]
        if problem.outcome.groupings:
            # The effects of all levels at every lambda would take too much room to keep.
            trained = posed_again(problem, training_sample(problem, fold)[0])
            ((problem, one),) = as_columns(problem, trained, one, fold.test)
        held_out = _part(problem.matrix, fold.test, one.columns)
        return one.predictors(held_out, problem.outcome[fold.test].offset)[0]

    def completed_predictors(self, problem: Problem, fold: Fold, row: int) -> Floats:
        """Return those predictors, with the nuisance parameters of the training rows."""
        nuisance, eta = self.with_nuisance(problem, fold, row)
        return nuisance.completed(eta)

    def with_nuisance(self, problem: Problem, fold: Fold, row: int) -> tuple[Nuisance, Floats]:
        """Return the nuisance parameters of the training rows, and the held-out predictors."""
        if not isinstance(self.kept, Solutions):
            raise PenregError(
                "This cross-validation was stored by penreg 0.1.0 without its folds' models. Run "
                "cv.path.cv() again."
            )
        outcome = problem.outcome
        training_rows = np.flatnonzero(fold.training_mask(len(outcome.weights)))
        all_rows = Fold(fold.label, np.arange(len(outcome.weights)), training_rows)
        eta = self.predictors(problem, all_rows, row)
        trained = outcome.reweighted(fold.training_mask(len(outcome.weights)))
        return problem.family.nuisance(eta, trained), eta[:, fold.test]


def _part(matrix: Matrix, rows: Indices, columns: Indices) -> Matrix:
    if len(columns) == matrix.shape[1]:
        return matrix.rows(rows)
    is_narrower = len(columns) * matrix.shape[0] < len(rows) * matrix.shape[1]
    if is_narrower or matrix.is_sparse or matrix.passes_are_costly and not matrix.split_by_rows:
        return matrix.columns(columns).rows(rows)
    return matrix.rows(rows).columns(columns)


def _loss_sums(
    matrix: Matrix,
    outcome: Outcome,
    family: Family,
    measure: str,
    solutions: Solutions,
    powers: int,
) -> Sums:
    totals = np.empty((powers, len(solutions)))
    for rows, eta in _in_batches(solutions, matrix, outcome):
        losses = measures.row_losses(family, measure, eta, outcome)
        for power in range(powers):
            with np.errstate(over="ignore"):
                totals[power, rows] = measures.weighted_total(
                    losses ** (power + 1), outcome.weights
                )
    return (totals,)


def _in_batches(
    solutions: Solutions, matrix: Matrix, outcome: Outcome
) -> Iterator[tuple[slice, Floats]]:
    step = max(4, _PREDICTORS_AT_ONCE // outcome.y.size)
    for at in range(0, len(solutions), step):
        rows = slice(at, at + step)
        yield rows, solutions.predictors(matrix, outcome.offset, rows)


class _FoldScorer:
    """Fits the rows outside one fold, and scores the fold."""

    def __init__(
        self,
        problem: Problem,
        fold: Fold,
        measure: Measure,
        by_row: bool,
        held_out: CrossProducts | None,
    ) -> None:
        self._problem = problem
        self._fold = fold
        self._measure = measure
        self._by_row = by_row
        matrix = problem.matrix
        has_few_rows = scoring_by_rows_pays(matrix, len(fold.test))
        try:
            sample, held_out = training_sample(problem, fold, held_out)
            self.products = None if has_few_rows else held_out
            # Free them before the fold makes a matrix of the same size.
            del held_out
            self._trained = posed_again(problem, sample)
        except PenregError as error:
            raise PenregError(f"Without fold {fold.label}: {error} Or use other folds.") from None

    def of_alpha(
        self, curves: Sequence[Candidates], known: Sequence[FoldScores], progress: Progress
    ) -> list[FoldScores]:
        """Score one alpha at each gamma, the first being 1. `known` may have the first lambdas."""
        lambdas = curves[0].lambdas[len(known[0].scores) if known else 0 :]
        if not len(lambdas):
            return list(known)
        trained = self._trained.varied(alpha=curves[0].alpha)
        start = known[0].last if known else None
        solutions = solve(trained, lambdas, start=start, progress=progress)
        last = solutions[len(solutions) - 1] if len(solutions) else None
        # Nuisance parameters are estimated later, from the predictors of the training rows.
        has_nuisance = trained.family.nuisance_class is not None
        keeps_rows = len(self._fold.test) < len(solutions.columns) and not has_nuisance
        if known:
            keeps_rows = not isinstance(known[0].kept, Solutions)
        results = [self._score(solutions, keeps_rows)]
        if len(curves) > 1:
            refits = refit(trained, solutions)
            for curve in curves[1:]:
                blend = solutions.blended(refits, curve.gamma)
                if not trained.family.is_sum_over_rows:
                    blend = trained.with_deviances(blend)
                results.append(self._score(blend, keeps_rows))
                results[-1].scores[np.isnan(blend.intercepts[:, 0])] = np.nan
        count = len(lambdas)
        results = [
            FoldScores(_padded(one.scores, count), _padded(one.squares, count), one.kept, last)
            for one in results
        ]
        return list(map(FoldScores.followed_by, known, results)) if known else results

    def _score(self, solutions: Solutions, keeps_rows: bool) -> FoldScores:
        problem = self._problem
        if not (problem.outcome.groupings and len(solutions)):
            return self._score_on(problem, solutions, keeps_rows)
        rows = self._fold.test if problem.family.is_sum_over_rows else None
        restated = as_columns(problem, self._trained, solutions, rows)
        parts = (self._score_on(*pair, keeps_rows=False) for pair in restated)
        if problem.family.predicts_through_nuisance:
            solutions = _without_constant(problem.matrix, solutions)
        return replace(reduce(FoldScores.followed_by, parts), kept=solutions)

    def _score_on(self, problem: Problem, solutions: Solutions, keeps_rows: bool) -> FoldScores:
        fold = self._fold
        measure = self._measure
        if self.products is not None and measure in ("mse", "deviance") and not self._by_row:
            return FoldScores(self.products.mean_squared_errors(solutions), None, solutions)
        if problem.family.predicts_through_nuisance:
            # Its folds' links must be on the scale of a model's, which has no constant.
            solutions = _without_constant(problem.matrix, solutions)
        if isinstance(measure, Scorer):
            judged = _judged(problem, self._trained, fold.test, measure, solutions)
            return FoldScores(judged, None, solutions)
        if problem.family.predicts_through_nuisance:
            trained = self._trained.outcome
            means, of_squares = _completed_scores(problem, trained, fold.test, measure, solutions)
            return FoldScores(means, of_squares if self._by_row else None, solutions)
        if measure == "deviance" and not problem.family.is_sum_over_rows:
            deviances = _added_deviances(problem, self._trained, fold, solutions)
            return FoldScores(deviances, None, solutions)
        held_out = problem.outcome[fold.test]
        matrix = _part(problem.matrix, fold.test, solutions.columns)
        scores, squares = _scores_on(
            matrix, held_out, self._trained.family, measure, solutions, self._by_row
        )
        if keeps_rows and len(solutions):
            return FoldScores(scores, squares, solutions.predictors(matrix, held_out.offset))
        return FoldScores(scores, squares, solutions)


def _scores_on(
    matrix: Matrix,
    outcome: Outcome,
    family: Family,
    measure: str,
    solutions: Solutions,
    by_row: bool = False,
) -> tuple[Floats, Floats | None]:
    if measures.is_mean_over_rows(family, measure):
        (sums,) = matrix.sum_over_rows(_loss_sums, outcome, family, measure, solutions, 1 + by_row)
        sums /= outcome.weights.sum()
        return sums[0], sums[1] if by_row else None
    scores = np.empty(len(solutions))
    for rows, eta in _in_batches(solutions, matrix, outcome):
        scores[rows] = measures.score(family, measure, eta, outcome)
    return scores, None


def _on_all_rows(matrix: Matrix, solutions: Solutions) -> tuple[Matrix, Solutions]:
    """Return a matrix and solutions that share their columns, copying at most half of them."""
    if 2 * len(solutions.columns) < matrix.shape[1]:
        return matrix.columns(solutions.columns), solutions
    everything = np.arange(matrix.shape[1])
    return matrix, replace(solutions, columns=everything, slopes=solutions.on_columns(everything))


def _without_constant(matrix: Matrix, solutions: Solutions) -> Solutions:
    origin = np.zeros(matrix.shape[1]) if matrix.origin is None else matrix.origin
    return replace(solutions, intercepts=solutions.slopes @ origin[solutions.columns])


def _completed_scores(
    problem: Problem, trained: Outcome, rows: Indices | slice, measure: str, solutions: Solutions
) -> tuple[Floats, Floats]:
    """Return some rows' mean loss and squared loss, at the nuisance parameters of `trained`."""
    family = problem.family
    scored = problem.outcome[rows].reweighted()
    matrix, solutions = _on_all_rows(problem.matrix, solutions)
    scores = np.empty(len(solutions))
    squares = np.empty(len(solutions))
    for at, etas in _in_batches(solutions, matrix, problem.outcome):
        completed = [family.nuisance(eta, trained).completed(eta[:, rows]) for eta in etas]
        losses = measures.row_losses(family, measure, np.array(completed), scored)
        scores[at] = measures.weighted_total(losses, scored.weights)
        squares[at] = measures.weighted_total(losses**2, scored.weights)
    return scores, squares


def _judged(
    problem: Problem, trained: Problem, rows: Indices, scorer: Scorer, solutions: Solutions
) -> Floats:
    family = trained.family
    judge = scorer.judge(family, problem.outcome, rows)
    scores = np.empty(len(solutions))
    if not scorer.needs_nuisance(family):
        matrix = _part(problem.matrix, rows, solutions.columns)
        for at, etas in _in_batches(solutions, matrix, problem.outcome[rows]):
            scores[at] = [judge(None, eta) for eta in etas]
        return scores
    matrix, solutions = _on_all_rows(problem.matrix, solutions)
    for at, etas in _in_batches(solutions, matrix, problem.outcome):
        scores[at] = [judge(family.nuisance(eta, trained.outcome), eta[:, rows]) for eta in etas]
    return scores


def training_scores(problem: Problem, solutions: Solutions, measure: Measure) -> Floats:
    parts = [(problem, solutions)]
    restated = as_columns(problem, problem, solutions) if problem.outcome.groupings else parts
    return np.concatenate([_training_scores(*pair, measure) for pair in restated])


def _training_scores(problem: Problem, solutions: Solutions, measure: Measure) -> Floats:
    if isinstance(measure, Scorer):
        return _judged(problem, problem, np.arange(problem.matrix.shape[0]), measure, solutions)
    if problem.family.predicts_through_nuisance:
        return _completed_scores(problem, problem.outcome, slice(None), measure, solutions)[0]
    matrix, solutions = _on_all_rows(problem.matrix, solutions)
    return _scores_on(matrix, problem.outcome, problem.family, measure, solutions)[0]


def _added_deviances(
    problem: Problem, trained: Problem, fold: Fold, solutions: Solutions
) -> Floats:
    """A fold's own risk sets are too small, so score what its rows add to the training rows'."""
    family, both = problem.family, problem.outcome
    weight = both.weights[fold.test].sum() * both.total_weight
    if fold.train is not None:
        is_used = fold.training_mask(len(both.weights))
        is_used[fold.test] = True
        both = both.reweighted(is_used)
    matrix, solutions = _on_all_rows(problem.matrix, solutions)
    added = -2 * trained.total_weight * trained.excess_losses(solutions.explained)
    for rows, eta in _in_batches(solutions, matrix, both):
        added[rows] += measures.total_deviance(family, eta, both)
    return added / weight


def _padded(values: Any, length: int) -> Any:
    if values is None or len(values) == length:
        return values
    return np.append(values, np.full(length - len(values), np.nan))


@entry_point
def cross_validate(
    problem: Problem,
    curves: Sequence[Candidates],
    folds: Sequence[Fold],
    known: Sequence[Sequence[FoldScores]] | None,
    *,
    held_out: dict[int, CrossProducts],
    measure: Measure,
    by_row: bool,
    n_threads: int | None,
    progress: Progress,
) -> list[list[FoldScores]]:
    """Return the scores of each curve on each fold, given any that are `known` at first lambdas.

    The curves of one alpha are consecutive. `held_out` keeps the folds' cross-products, if they
    are small, so that more lambdas take no pass over the rows.
    """
    matrix = problem.matrix
    are_small = len(folds) * matrix.shape[1] ** 2 <= _SHARE_KEPT_AS_PRODUCTS * matrix.stored

    def run(number: int) -> list[FoldScores]:
        scorer = _FoldScorer(problem, folds[number], measure, by_row, held_out.get(number))
        if are_small and scorer.products is not None:
            held_out[number] = scorer.products
        results: list[FoldScores] = []
        for _, run_of_alpha in groupby(curves, key=lambda curve: curve.alpha):
            same_alpha = list(run_of_alpha)
            positions = slice(len(results), len(results) + len(same_alpha))
            earlier = [curve[number] for curve in known[positions]] if known else []
            results += scorer.of_alpha(same_alpha, earlier, progress)
        return results

    work = matrix.stored * (matrix.shape[1] / 300 if problem.products else 4 * problem.outputs)
    if n_threads is None and work < _WORK_WORTH_THREADS and not matrix.passes_are_costly:
        n_threads = 1
    by_fold = matrix.in_parallel(run, range(len(folds)), n_threads)
    return [list(scores) for scores in zip(*by_fold, strict=True)]
