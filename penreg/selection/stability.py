"""Stability selection: which terms enter the path first, on complementary halves of the rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.errors import PenregError
from penreg.progress import Progress
from penreg.selection.cross_validate import problem_on
from penreg.selection.folds import Fold, make_folds
from penreg.solver.problem import Problem
from penreg.solver.solutions import Solutions
from penreg.solver.solve import pose, solve

# All fits share the lambdas `top * _RATIO ** step`, where a step is any whole number.
_RATIO = 0.88
# A fit ends this many steps below its own first lambda: at 1e-4 of it, or 1e-8 if adaptive.
_MOST_STEPS = 72
_STEPS_AT_ONCE = 6


@dataclass(frozen=True)
class Terms:
    """The units that are selected: the terms of the formula, or the groups."""

    of_column: Indices
    is_forced: Mask
    is_candidate: Mask

    @classmethod
    def of(cls, problem: Problem, of_column: Indices) -> "Terms":
        settings, is_used = problem.settings, problem.scaling.inverse_scale > 0
        if settings.bounds is not None:
            is_used &= settings.bounds[0] < settings.bounds[1]
        is_free = is_used & (settings.factors is not None and settings.factors == 0)
        is_forced = np.bincount(of_column, is_free) > 0
        return cls(of_column, is_forced, (np.bincount(of_column, is_used) > 0) & ~is_forced)


class Entries(NamedTuple):
    """The first terms to enter one fit's path, in order, and the step at which each did."""

    terms: Indices
    steps: Indices


def worst_case_bound(per_fit: int, candidates: int, threshold: float) -> float:
    """Return Meinshausen and Bühlmann's bound on the expected number of false selections."""
    return per_fit**2 / (candidates * (2 * threshold - 1))


def unimodal_bound(per_fit: int, candidates: int, threshold: float, pairs: int) -> float:
    """Return Shah and Samworth's bound for unimodal frequencies; NaN where it does not apply."""
    share, half_step = per_fit / candidates, 1 / (2 * pairs)
    # Their thresholds are frequencies that can occur.
    threshold = np.ceil(threshold / half_step - 1e-9) * half_step
    least = 0.5 + max(1.5 * half_step, min(share**2, half_step + 0.75 * share**2))
    if share > 3**-0.5 or threshold <= least:
        return np.nan
    if threshold <= 0.75 + 1e-12:
        return float(per_fit * share / (2 * (2 * threshold - 1 - half_step)))
    return float(per_fit * share * 4 * (1 - threshold + half_step) / (1 + 1 / pairs))


def problem_of_rows(problem: Problem, rows: Indices) -> Problem:
    """Return the problem on a copy of these rows: standardized and, if adaptive, weighted anew."""
    outcome = problem.outcome[rows].reweighted()
    if not problem.family.is_quadratic:
        problem.family.require_information(outcome, "the response")
    return pose(problem.matrix.rows(rows), outcome, problem.family, problem.settings)


def _halves(problem: Problem, first: Fold, second: Fold) -> Any:
    """Yield the problem on each half, copying rows only where that is cheaper than masking them."""
    matrix = problem.matrix
    if problem.products is None and not matrix.passes_are_costly:
        yield problem_of_rows(problem, first.test)
        yield problem_of_rows(problem, second.test)
        return
    rest, products = problem_on(problem, first)
    yield rest
    if products is None:
        yield problem_on(problem, second)[0]
    else:
        yield pose(matrix, problem.outcome, problem.family, problem.settings, products)


def _sizes(half: Problem, solutions: Solutions, terms: Terms) -> tuple[Indices, Floats]:
    """Return the candidates that the solutions use, and their squared sizes at each lambda."""
    columns = solutions.columns
    used, places = np.unique(terms.of_column[columns], return_inverse=True)
    sizes = np.zeros((len(used), len(solutions)))
    np.add.at(sizes, places, ((solutions.slopes * half.moments.spreads[columns]) ** 2).sum(1).T)
    is_candidate = terms.is_candidate[used]
    return used[is_candidate], sizes[is_candidate]


def _first_entries(half: Problem, terms: Terms, count: int, top: float, guess: int) -> Entries:
    """Follow the path until `count` terms have entered, which is likely by step `guess`.

    `top` is the l1 strength at step 0. Of terms that enter together, the larger go first.
    """
    top /= half.rates[0]
    step = int(np.floor(np.log(half.largest_lambda() / top) / np.log(_RATIO))) + 1
    limit, start = step + _MOST_STEPS * (2 if half.settings.adaptive else 1), None
    entered: dict[int, int] = {}
    while len(entered) < count and step < limit:
        steps = np.arange(step, min(max(guess + 1, step + _STEPS_AT_ONCE), limit))
        solutions = solve(half, top * _RATIO**steps, start=start)
        if len(solutions):
            used, sizes = _sizes(half, solutions, terms)
            first = (sizes > 0).argmax(axis=1)
            at_entry = sizes[np.arange(len(used)), first]
            for k in np.lexsort((-at_entry, first)).tolist():
                if at_entry[k] > 0:
                    entered.setdefault(int(used[k]), step + int(first[k]))
        if solutions.has_failed or len(entered) >= count:
            break
        step, start = step + len(steps), solutions[len(steps) - 1]
    return Entries(*np.array([list(entered), list(entered.values())], dtype=np.intp)[:, :count])


def selection_frequencies(
    problem: Problem,
    terms: Terms,
    per_fit: int,
    pairs: int,
    groups: Any,
    seed: Any,
    n_threads: int | None,
    progress: Progress,
) -> tuple[Floats, Floats]:
    """Return lambdas and, for each, the share of fits that each term has entered by then."""
    top = problem.largest_lambda()

    def run(rng: np.random.Generator, guess: int) -> list[Entries]:
        folds = make_folds(2, problem.outcome, groups, 1, rng)[0]
        try:
            both = [
                _first_entries(half, terms, per_fit, top * problem.rates[0], guess)
                for half in _halves(problem, *folds)
            ]
        except PenregError as error:
            raise PenregError(f"stability() fails on half of the rows: {error}") from None
        progress.advance(2)
        return both

    # The first pair shows the others how far to go, which spares them most restarts.
    pilot, *others = np.random.default_rng(seed).spawn(pairs)
    fits = run(pilot, 0)
    guess = 1 + int(max(fit.steps.max(initial=0) for fit in fits))
    for both in problem.matrix.in_parallel(lambda rng: run(rng, guess), others, n_threads):
        fits += both
    entered, steps = map(np.concatenate, zip(*fits, strict=True))
    first = steps.min(initial=1) - 1
    counts = np.zeros((steps.max(initial=0) - first + 1, len(terms.is_forced)))
    np.add.at(counts, (steps - first, entered), 1)
    counts[0, terms.is_forced] = len(fits)
    return top * _RATIO ** (first + np.arange(len(counts))), counts.cumsum(axis=0) / len(fits)
