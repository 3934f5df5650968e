"""Pose a problem, and solve it at the lambdas asked for."""

import copy
from collections.abc import Iterator, Sequence

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.errors import PenregError
from penreg.families import Family, Outcome
from penreg.matrices.base import Matrix
from penreg.parallel import interruptibly, single_threaded_blas
from penreg.penalties.adaptive import reweighted
from penreg.progress import Progress
from penreg.solver import costs
from penreg.solver.path.batches import Batch, as_solutions
from penreg.solver.path.endings import Limits
from penreg.solver.path.loop import PathLoop
from penreg.solver.path.pilot import with_shape
from penreg.solver.path.pooling import pooled
from penreg.solver.path.wide_ridge import is_wide_ridge, reduction_of
from penreg.solver.problem.cross_products import CrossProducts
from penreg.solver.problem.entry import entry_point
from penreg.solver.problem.posed import NoOptimum, Problem, Rates
from penreg.solver.problem.settings import Settings
from penreg.solver.problem.solutions import Point, Solutions

# A step is the ratio of a lambda to the one before. Past a long one, further lambdas are put in, or
# far too many columns would look like candidates.
_LONG_STEP = 0.6
# Long steps overshoot near separation, and may miss a concave penalty's nearest minimum.
_SHORT_STEP = 0.9
_SHORTEST_STEP = 0.98
_DEEPEST_STEP = 1e-6
# A known solution at this share of a lambda is as good a start as one above it.
_NEAR = 0.95
_FIRST_FIT_TOL = 1e-7


@single_threaded_blas()
def pose(
    matrix: Matrix,
    outcome: Outcome,
    family: Family,
    settings: Settings,
    products: CrossProducts | None = None,
    least_ratio: float = 0.0,
) -> Problem:
    """Return the problem, with its family's shape and any adaptive weights learned."""

    def posed() -> Problem:
        shaped = with_shape(matrix, outcome, family, settings) if family.lacks_estimate else family
        problem = Problem(matrix, outcome, shaped, settings, products, least_ratio)
        if settings.adaptive:
            problem.penalty = reweighted(problem.penalty, _light_ridge(problem))
        return problem

    return interruptibly(costs.has_long_kernels(matrix, len(outcome.y)), posed)


def _light_ridge(problem: Problem) -> Floats:
    """Return a ridge fit that exists on wide data, and nears the unpenalized one as rows grow."""
    penalty = problem.penalty
    x = problem.base.x.copy()
    is_penalized = (penalty.lasso > 0) & (penalty.lower < penalty.upper)
    if not is_penalized.any():
        return x
    curvature = problem.loss.diagonal(x)[is_penalized].mean()
    n_columns = np.count_nonzero(is_penalized) / problem.outputs
    ridge = copy.copy(problem.varied(alpha=0.0, tol=_FIRST_FIT_TOL))
    ridge.penalty = penalty.with_weights(ridge=(penalty.lasso > 0).astype(float))
    ridge.rates = Rates(0.0, curvature * n_columns / problem.rows_used())
    for batch in _follow(ridge, np.ones(1), problem.base):
        x[batch.variables] = batch.points[0]
    return x


def _follow(
    problem: Problem, lambdas: Floats, start: Point, retries: bool = True
) -> Iterator[Batch]:
    if is_wide_ridge(problem) and costs.dual_path_pays(problem.matrix):
        return _follow_wide_ridge(problem, lambdas, start)
    on_pools = pooled(problem, len(lambdas))
    if on_pools is None:
        return iter(PathLoop(problem, lambdas, start, retries=retries))
    first = on_pools.point_at(start.lam, start.x)
    # This part of the loss is the same at every point.
    within_pools = start.loss - first.loss
    batches = PathLoop(on_pools, lambdas, first, retries=retries)
    return (batch._replace(losses=batch.losses + within_pools) for batch in batches)


def _follow_wide_ridge(problem: Problem, lambdas: Floats, start: Point) -> Iterator[Batch]:
    """The reduced problem's solutions are only checked on the whole one."""
    ridge = reduction_of(problem)
    reduced = ridge.reduced(problem)
    first = reduced.point_at(start.lam, ridge.reduce(start.x[None])[0])
    batches = iter(PathLoop(reduced, lambdas, first))
    points = np.zeros((len(lambdas), len(first.x)))
    n_known = 0

    def hints(rows: slice) -> Floats:
        nonlocal n_known
        while n_known < min(rows.stop, len(lambdas)) and (batch := next(batches, None)):
            points[n_known : n_known + len(batch.points), batch.variables] = batch.points
            n_known += len(batch.points)
        return ridge.expand(points[rows])

    return iter(PathLoop(problem, lambdas, start, hints))


def _bridged(lambdas: Floats, origin: float, least_step: float) -> tuple[Floats, Indices | None]:
    """Return the lambdas with steps between distant ones and, if so, where the given ones are."""
    above = np.minimum(np.concatenate([[origin], lambdas[:-1]]), origin)
    if not np.count_nonzero(lambdas <= least_step * above):
        return lambdas, None
    ratios = np.minimum(np.maximum(lambdas, _DEEPEST_STEP * origin) / above, 1)
    counts = np.floor(np.log(ratios) / np.log(least_step)).astype(np.intp)
    steps = [
        high * ratio ** (np.arange(1, count + 1) / (count + 1))
        for high, ratio, count in zip(above, ratios, counts, strict=True)
    ]
    bridged = np.insert(lambdas, np.repeat(np.arange(len(lambdas)), counts), np.concatenate(steps))
    return bridged, np.cumsum(counts + 1) - 1


def _least_steps(settings: Settings) -> list[float]:
    """Return the least ratio of a lambda to the one before: at first, and after each stall."""
    if settings.alpha == 0:
        # A ridge has no candidates, so it tries any step at once.
        return [0.0, _LONG_STEP]
    if settings.penalty.is_convex:
        return [_LONG_STEP, _SHORT_STEP, _SHORTEST_STEP]
    return [_SHORT_STEP, _SHORTEST_STEP]


def _in_steps(
    problem: Problem, lambdas: Floats, start: Point, least_steps: Sequence[float]
) -> Iterator[Batch]:
    """Yield the solutions at positive lambdas. Where a search stalls, go on in shorter steps."""
    least_step, *shorter = least_steps
    steps, wanted = _bridged(lambdas, start.lam, least_step)
    # A long step is not worth a second try, as short ones are both surer and quicker.
    is_coarse = bool(shorter) and bool((steps[1:] <= _SHORT_STEP * steps[:-1]).any())
    end = 0
    for batch in _follow(problem, steps, start, retries=not is_coarse):
        begin = end
        end += len(batch.points)
        if wanted is None:
            yield batch
        elif len(rows := wanted[(wanted >= begin) & (wanted < end)] - begin):
            yield batch.at(rows)
    if end == len(steps):
        return
    if not shorter:
        raise NoOptimum(f"the fit does not converge to tol={problem.settings.tol:g}.")
    if end:
        start = problem.point_at(steps[end - 1], batch.last_point(len(start.x)))
    n_solved = end if wanted is None else int(wanted.searchsorted(end))
    yield from _in_steps(problem, lambdas[n_solved:], start, shorter)


def _batches_at(problem: Problem, lambdas: Floats, first: Point) -> Iterator[Batch]:
    """Yield the solutions at exactly these lambdas, or raise `NoOptimum`."""
    positive = lambdas[: np.count_nonzero(lambdas)]
    if len(positive):
        yield from _in_steps(problem, positive, first, _least_steps(problem.settings))
    if len(positive) < len(lambdas):
        is_used = np.ones(len(problem.loss.variables), dtype=bool)
        is_used[problem.aliased(is_used)] = False
        batch = Batch.of(problem.fit_unpenalized(is_used, problem.base.x), problem.least_tolerance)
        yield batch.at(np.zeros(len(lambdas) - len(positive), dtype=np.intp))


@entry_point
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
        first = problem.point_at(start.lambdas[0], problem.as_points(start)[0])
    limits = Limits(problem, len(lambdas), may_level_off, most_features)
    batches: list[Batch] = []
    n_solved = 0
    failure = None
    try:
        for batch in _batches_at(problem, lambdas, first):
            batches.append(limits.kept_of(batch))
            n_solved += len(batches[-1].points)
            if progress:
                progress.advance(len(batches[-1].points))
            if limits.ending:
                break
    except NoOptimum as error:
        failure = f"at lambda {lambdas[n_solved]:.4g}, {error}"
    if progress:
        progress.advance(len(lambdas) - n_solved)
    ending = failure or limits.ending
    return as_solutions(problem, lambdas, batches, ending=ending, has_failed=failure is not None)


def solve_near(problem: Problem, lambdas: Floats, known: Solutions) -> Solutions:
    """Return the solutions at all these lambdas, starting from the nearest known one, or raise."""
    # A concave path is followed only downwards.
    least = lambdas[0] * (_NEAR if problem.settings.penalty.is_convex else 1.0)
    above = np.flatnonzero(known.lambdas >= least)
    solutions = solve(problem, lambdas, start=known[int(above[-1])] if len(above) else None)
    require_solved(solutions)
    return solutions


def require_solved(solutions: Solutions) -> None:
    if solutions.has_failed:
        raise PenregError(f"There is no solution: {solutions.ending} Use a larger lambda.")
