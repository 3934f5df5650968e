"""Refit a problem without each fold, and score the rows that were held out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.errors import PenregError
from penreg.families import Family, Outcome
from penreg.matrices.base import Matrix, Sums
from penreg.progress import Progress
from penreg.selection import measures
from penreg.selection.folds import Fold
from penreg.solver.cross_products import CrossProducts
from penreg.solver.problem import Problem
from penreg.solver.solutions import Solutions
from penreg.solver.solve import pose, refit, solve

#: The shares of the penalized fit that a relaxed cross-validation tries.
GAMMAS = (1.0, 0.75, 0.5, 0.25, 0.0)
_PREDICTORS_AT_ONCE = 2**17
# Smaller fits spend their time in Python, where threads only queue for the interpreter.
_WORK_WORTH_THREADS = 20_000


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

    def predictors(self, problem: Problem, fold: Fold, row: int) -> Floats:
        """Return the held-out rows' linear predictors, (outputs, rows), at one lambda."""
        if row >= len(self.kept):
            return np.full((problem.outputs, len(fold.test)), np.nan)
        if not isinstance(self.kept, Solutions):
            return self.kept[row]
        one = self.kept[row]
        held_out = _part(problem.matrix, fold.test, one.columns)
        return one.predictors(held_out, problem.outcome[fold.test].offset)[0]


def _part(matrix: Matrix, rows: Indices, columns: Indices) -> Matrix:
    if len(columns) == matrix.shape[1]:
        return matrix.rows(rows)
    is_narrower = len(columns) * matrix.shape[0] < len(rows) * matrix.shape[1]
    if is_narrower or matrix.is_sparse or matrix.passes_are_costly and not matrix.split_by_rows:
        return matrix.columns(columns).rows(rows)
    return matrix.rows(rows).columns(columns)


def problem_on(
    problem: Problem, fold: Fold, wants_held_out: bool = True
) -> tuple[Problem, CrossProducts | None]:
    """Return the problem on the fold's training rows, and the held-out rows' cross-products."""
    matrix, outcome, whole = problem.matrix, problem.outcome, problem.products
    held_out = None
    if whole is not None and fold.train is None:
        held_out = CrossProducts.of(matrix.rows(fold.test), outcome[fold.test], whole.origin)
        rest = _remainder(problem, fold, whole, whole - held_out)
        held_out = held_out if wants_held_out else None
        if rest is not None:
            return pose(matrix, outcome, problem.family, problem.settings, rest), held_out
    training = outcome.reweighted(fold.training_mask(matrix.shape[0]))
    if not problem.family.is_quadratic:
        problem.family.require_information(training, training.name)
    return pose(matrix, training, problem.family, problem.settings), held_out


def _remainder(
    problem: Problem, fold: Fold, whole: CrossProducts, rest: CrossProducts
) -> CrossProducts | None:
    """Return `rest`, the whole less the fold, unless extreme rows in the fold make it inexact."""
    variations = rest.sums.diagonal() - rest.sums[0] ** 2 / rest.weight
    is_doubtful = variations < 1e-6 * whole.sums.diagonal()
    if not np.count_nonzero(is_doubtful[1:]):
        return rest
    if is_doubtful[whole.of_y].any():
        return None
    doubtful = np.flatnonzero(is_doubtful[whole.of_x] & (problem.moments.spreads > 0))
    if len(doubtful):
        weights = problem.outcome.weights * fold.training_mask(problem.matrix.shape[0])
        if problem.matrix.columns(doubtful).moments(weights)[1].any():
            return None
        # They are 0 in every training row, as the dummy of a rare level is.
        rest.sums[1 + doubtful] = rest.sums[:, 1 + doubtful] = 0
    return rest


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
        losses = measures.row_losses(family, measure, eta, outcome.y)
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


def _score(
    problem: Problem,
    trained: Problem,
    fold: Fold,
    products: CrossProducts | None,
    solutions: Solutions,
    measure: str,
    by_row: bool,
) -> FoldScores:
    family, outcome = problem.family, problem.outcome
    if products is not None and measure != "mae" and not by_row:
        return FoldScores(products.mean_squared_errors(solutions), None, solutions)
    held_out = outcome[fold.test]
    if measure == "deviance" and not family.is_sum_over_rows:
        return FoldScores(_added_deviances(problem, trained, fold, solutions), None, solutions)
    matrix = _part(problem.matrix, fold.test, solutions.columns)
    scores, squares = _scores_on(matrix, held_out, family, measure, solutions, by_row)
    if len(fold.test) < len(solutions.columns):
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


def training_scores(problem: Problem, solutions: Solutions, measure: str) -> Floats:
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


def cross_validate(
    problem: Problem,
    curves: Sequence[Candidates],
    folds: Sequence[Fold],
    measure: str,
    by_row: bool,
    n_threads: int | None,
    progress: Progress,
) -> list[list[FoldScores]]:
    """Return the scores of each curve on each fold. Curves of one alpha are consecutive."""

    def run(fold: Fold) -> list[FoldScores]:
        try:
            # A few rows take less room than their cross-products, and are scored sooner.
            has_few_rows = len(fold.test) + 200 < matrix.shape[1] and not matrix.passes_are_costly
            trained, products = problem_on(problem, fold, not has_few_rows)
        except PenregError as error:
            raise PenregError(f"Without fold {fold.label}: {error} Or use other folds.") from None
        results = []
        for curve in curves:
            if curve.gamma == 1:
                varied = trained.varied(alpha=curve.alpha)
                blend = solutions = solve(varied, curve.lambdas, progress=progress)
                refits = None
            else:
                refits = refit(varied, solutions) if refits is None else refits
                blend = solutions.blended(refits, curve.gamma)
                if not problem.family.is_sum_over_rows:
                    blend = varied.with_deviances(blend)
            result = _score(problem, trained, fold, products, blend, measure, by_row)
            if refits is not None:
                result.scores[np.isnan(blend.intercepts[:, 0])] = np.nan
            padded = (
                _padded(values, len(curve.lambdas)) for values in (result.scores, result.squares)
            )
            results.append(FoldScores(*padded, result.kept))  # type: ignore[call-arg]
        return results

    matrix = problem.matrix
    work = matrix.stored * (matrix.shape[1] / 300 if problem.products else 4 * problem.outputs)
    if n_threads is None and work < _WORK_WORTH_THREADS and not matrix.passes_are_costly:
        n_threads = 1
    by_fold = matrix.in_parallel(run, folds, n_threads)
    return [list(scores) for scores in zip(*by_fold, strict=True)]


def mean_and_se(
    scores: Sequence[FoldScores], weights: Floats, n_rows: int
) -> tuple[Floats, Floats]:
    """Combine the folds of one repeat, as glmnet does. A fold with no score at all is left out."""
    table = np.array([fold.scores for fold in scores])
    counted = ~np.isnan(table).all(axis=1)
    if counted.sum() < 2:
        return np.full((2, table.shape[1]), np.nan)  # type: ignore[return-value]
    shares = weights[counted] / weights[counted].sum()
    with np.errstate(invalid="ignore", over="ignore"):
        mean = (shares[:, None] * table[counted]).sum(axis=0)
        if scores[0].squares is None:
            return mean, np.sqrt(shares @ (table[counted] - mean) ** 2 / (len(shares) - 1))
        squares = shares @ np.array([fold.squares for fold in scores])[counted]
        return mean, np.sqrt(np.maximum(squares - mean**2, 0) / (n_rows - 1))
