"""Solve a problem at the lambdas asked for, and report in the data's units."""

import copy
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.errors import PenregError
from penreg.families import Family, Outcome
from penreg.matrices.base import Matrix
from penreg.parallel import single_threaded_blas
from penreg.progress import Progress
from penreg.solver.cross_products import CrossProducts
from penreg.solver.losses import Loss
from penreg.solver.path import Block, PathLoop
from penreg.solver.problem import NoOptimum, Problem
from penreg.solver.screening import Point
from penreg.solver.separation import is_clearly_finite
from penreg.solver.settings import Settings
from penreg.solver.solutions import Solutions
from penreg.solver.wide_ridge import is_wide_ridge, reduction_of

# A longer jump in lambda is made in steps, or far too many columns would look like candidates.
_LEAST_STEP = 0.6
_MOST_EXPLAINED = 0.999
_FEWEST_LAMBDAS = 5


@single_threaded_blas()
def pose(
    matrix: Matrix,
    outcome: Outcome,
    family: Family,
    settings: Settings,
    products: CrossProducts | None = None,
) -> Problem:
    """Return the problem, with its adaptive weights learned if it has any."""
    problem = Problem(matrix, outcome, family, settings, products)
    if settings.adaptive:
        problem.penalty = problem.penalty._replace(lasso=_adaptive_weights(problem))
    return problem


def _adaptive_weights(problem: Problem) -> Floats:
    """Divide the lasso weights by the sizes of a ridge fit, which nears the MLE as n / p grows."""
    penalty, first = problem.penalty, copy.copy(problem.varied(alpha=0.0, tol=1e-7))
    first.penalty = penalty._replace(ridge=(penalty.lasso > 0).astype(float))
    is_penalized = (penalty.lasso > 0) & (penalty.lower < penalty.upper)
    if not is_penalized.any():
        return penalty.lasso
    curvature = problem.loss.diagonal(problem.base.x)[is_penalized].mean()
    rows = problem.rows_used()
    first.rates = (0.0, curvature * np.count_nonzero(is_penalized) / problem.outputs / rows)
    x = problem.base.x.copy()
    for block in _blocks(first, np.ones(1), problem.base):
        x[block.variables] = block.points[0]
    sizes = penalty.sizes
    magnitudes = np.repeat(penalty.block_norms(x * is_penalized) / np.sqrt(sizes), sizes)
    largest = magnitudes.max() or 1.0
    return penalty.lasso * largest / np.maximum(magnitudes, 1e-12 * largest)


def _blocks(problem: Problem, lambdas: Floats, start: Point) -> Iterator[Block]:
    if not is_wide_ridge(problem):
        return iter(PathLoop(problem, lambdas, start))
    ridge = reduction_of(problem)
    smaller = ridge.reduced(problem)
    first = smaller.point_at(start.lam, ridge.reduce(start.x[None])[0])
    reduced = np.zeros((len(lambdas), len(first.x)))
    solving, count = iter(PathLoop(smaller, lambdas, first)), 0

    def hints(rows: slice) -> Floats:
        nonlocal count
        while count < min(rows.stop, len(lambdas)) and (block := next(solving, None)):
            reduced[count : count + len(block.points), block.variables] = block.points
            count += len(block.points)
        return ridge.expand(reduced[rows])

    return iter(PathLoop(problem, lambdas, start, hints))


def _bridged(problem: Problem, lambdas: Floats, origin: float) -> tuple[Floats, Indices | None]:
    """Return the lambdas with steps between distant ones and, if so, where the given ones are."""
    above = np.minimum(np.concatenate([[origin], lambdas[:-1]]), origin)
    if problem.settings.alpha == 0 or not np.count_nonzero(lambdas <= _LEAST_STEP * above):
        return lambdas, None
    below = np.maximum(lambdas, 1e-6 * origin)
    extra = np.floor(np.log(np.minimum(below / above, 1)) / np.log(_LEAST_STEP)).astype(np.intp)
    steps = [
        a * (b / a) ** (np.arange(1, k + 1) / (k + 1))
        for a, b, k in zip(above, below, extra, strict=True)
    ]
    bridged = np.insert(lambdas, np.repeat(np.arange(len(lambdas)), extra), np.concatenate(steps))
    return bridged, np.cumsum(extra + 1) - 1


def _solutions(
    problem: Problem, lambdas: Floats, blocks: list[Block], are_refits: bool = False, **end: Any
) -> Solutions:
    is_used = np.zeros(len(problem.loss.variables), dtype=bool)
    for block in blocks:
        is_used[block.variables[block.points.any(axis=0)]] = True
    if problem.family.ignores_common_shift:
        is_used = is_used.reshape(-1, problem.outputs).any(axis=1).repeat(problem.outputs)
    (variables,) = is_used.nonzero()
    points = np.zeros((sum([len(block.points) for block in blocks]), len(variables)))
    figures, done = np.empty((2, len(points))), 0
    while blocks:
        block = blocks.pop(0)
        rows, kept = slice(done, done := done + len(block.points)), is_used[block.variables]
        if len(block.variables) == len(variables) == np.count_nonzero(kept):
            points[rows] = block.points
        else:
            points[rows, variables.searchsorted(block.variables[kept])] = block.points[:, kept]
        figures[0, rows], figures[1, rows] = block.losses, block.accuracies
    if problem.family.ignores_common_shift:
        problem.identify(points, variables, (lambdas[:done] == 0) | are_refits)
    sizes = problem.features_in(points != 0, variables)
    explained, kkt = problem.explained(figures[0]), figures[1] * problem.settings.tol
    coefficients = problem.in_data_units(points, variables)
    return Solutions(lambdas[:done], *coefficients, explained, kkt, sizes, **end)


def _unpenalized(
    problem: Problem,
    blocks: Mask,
    start: Floats,
    earlier: Loss | None = None,
    is_known_finite: Callable[[], bool] = lambda: False,
) -> tuple[Block, Loss, Floats]:
    loss, x, value, violation = problem.fit_unpenalized(blocks, start, earlier, is_known_finite)
    whole = np.zeros(len(start))
    whole[loss.variables] = x
    accuracy = np.array([violation / problem.least_tolerance])
    return Block(loss.variables[x != 0], x[x != 0][None], np.array([value]), accuracy), loss, whole


@single_threaded_blas()
def solve(
    problem: Problem,
    lambdas: Floats,
    *,
    start: Solutions | None = None,
    may_level_off: bool = False,
    most_features: int | None = None,
    progress: Progress | None = None,
) -> Solutions:
    """Return the solutions at decreasing lambdas, as far as they go; `ending` says why no further.

    `start` is one solution near the first lambda.
    """
    first = problem.base._replace(lam=problem.largest_lambda())
    if start is not None and 0 < start.lambdas[0] < first.lam:
        x = problem.as_points(start)
        first = problem.point_at(start.lambdas[0], x[0])
    kept: list[Block] = []
    explained: list[float] = []
    ending, has_failed, done = None, False, 0
    try:
        for block in _reported(problem, lambdas, first):
            count, ending = _under_cap(problem, block, most_features)
            for share in problem.explained(block.losses[:count]).tolist() if may_level_off else ():
                explained.append(share)
                may_end = _FEWEST_LAMBDAS <= len(explained) < len(lambdas)
                if may_end and (share > _MOST_EXPLAINED or problem.family.has_levelled(explained)):
                    count = len(explained) - done
                    ending = "the deviance explained has levelled off."
                    break
            kept.append(block.at(slice(count)) if ending else block)
            done += count
            if progress:
                progress.advance(count)
            if ending:
                break
    except NoOptimum as error:
        ending, has_failed = f"at lambda {lambdas[done]:.4g}, {error}", True
    if progress:
        progress.advance(len(lambdas) - done)
    return _solutions(problem, lambdas, kept, ending=ending, has_failed=has_failed)


def _under_cap(problem: Problem, block: Block, most: int | None) -> tuple[int, str | None]:
    """Return how many of a block's solutions to keep and, if not all, why."""
    if most is not None:
        fits = problem.features_in(block.points != 0, block.variables) <= most
        if not fits.all():
            return int(fits.argmin()), f"the next model has over {most:,} features."
    return len(block.points), None


def solve_near(problem: Problem, lambdas: Floats, known: Solutions) -> Solutions:
    """Return the solutions at all these lambdas, starting from the nearest known one, or raise."""
    above = np.flatnonzero(known.lambdas >= lambdas[0] * 0.95)
    solutions = solve(problem, lambdas, start=known[int(above[-1])] if len(above) else None)
    require_solved(solutions)
    return solutions


def require_solved(solutions: Solutions) -> None:
    if solutions.has_failed:
        raise PenregError(f"There is no solution: {solutions.ending} Use a larger lambda.")


def _reported(problem: Problem, lambdas: Floats, first: Point) -> Iterator[Block]:
    """Yield the solutions at exactly these lambdas, or raise `NoOptimum`."""
    positive = lambdas[: np.count_nonzero(lambdas)]
    if len(positive):
        steps, wanted = _bridged(problem, positive, first.lam)
        done = 0
        for block in _blocks(problem, steps, first):
            begin, done = done, done + len(block.points)
            if wanted is None:
                yield block
            elif len(rows := wanted[(wanted >= begin) & (wanted < done)] - begin):
                yield block.at(rows)
        if done < len(steps):
            raise NoOptimum(f"the fit does not converge to tol={problem.settings.tol:g}.")
    if len(positive) < len(lambdas):
        everything = np.ones(len(problem.penalty.starts) - 1, dtype=bool)
        everything[problem.aliased(everything)] = False
        block = _unpenalized(problem, everything, problem.base.x)[0]
        yield block.at(np.zeros(len(lambdas) - len(positive), dtype=np.intp))


@single_threaded_blas()
def refit(problem: Problem, solutions: Solutions) -> Solutions:
    """Return the unpenalized fit on the features of each solution; NaN where there is none."""
    penalty, outputs = problem.penalty, problem.outputs
    most = problem.rows_used() - 3
    nothing = np.full(1, np.nan)
    missing = Block(np.zeros(0, dtype=np.intp), np.zeros((1, 0)), nothing, nothing)
    blocks, earlier, refitted = list[Block](), None, problem.base.x
    variables, points = problem.as_compact_points(solutions)
    supports, forced = np.count_nonzero(solutions.slopes, axis=1) > 0, penalty.unpenalized()
    changes: Any = np.diff(supports.astype(np.int8), axis=0, prepend=0)
    has_changed, has_shrunk = changes.any(axis=1), (changes < 0).any(axis=1)
    # If all these columns together show no separation, one test serves every refit.
    is_known_finite = cache(partial(is_clearly_finite, problem, variables))
    for row in range(len(solutions)):
        # More columns cannot undo separation.
        if row and not (has_changed[row] and (has_shrunk[row] or blocks[-1] is not missing)):
            blocks.append(blocks[-1])
            continue
        x, block = np.zeros(len(refitted)), missing
        x[variables] = points[row]
        is_used = x.reshape(-1, outputs).any(axis=1).repeat(outputs)
        is_used[:outputs] = True
        if np.count_nonzero(supports[row]) <= most:
            with suppress(NoOptimum):
                start = x if row == 0 or has_shrunk[row] else refitted
                chosen = forced | penalty.any_in_block(is_used)
                block, earlier, refitted = _unpenalized(
                    problem, chosen, start, earlier, is_known_finite
                )
        blocks.append(block)
    refits = _solutions(problem, solutions.lambdas, blocks, are_refits=True)
    refits.intercepts[np.isnan(refits.kkt)] = np.nan
    return refits
