"""Stability selection: which terms enter the path first, on complementary halves of the rows."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.errors import PenregError
from penreg.parallel import single_threaded_blas
from penreg.progress import Progress
from penreg.randomness import generator
from penreg.selection.halves import halving
from penreg.solver import Problem, solve

#: The first terms to enter one fit's path, each with the step at which it did.
Entries = dict[int, int]

# All fits share the lambdas `top * _RATIO ** step`, where a step is any whole number.
_RATIO = 0.88
# A fit ends this many steps below its own first lambda: at 1e-4 of it, or 1e-8 if adaptive.
_MOST_STEPS = 72
_STEPS_AT_ONCE = 6
# Smaller fits spend their time in Python, where threads only wait for each other.
_ENTRIES_WORTH_THREADS = 2**16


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
        factors = settings.factor_of_each_copy()
        is_used = is_used[settings.column_of_copy] & (factors < np.inf)
        is_forced = np.bincount(of_column, is_used & (factors == 0)) > 0
        is_possible = np.bincount(of_column, is_used) > 0
        return cls(of_column, is_forced, is_possible & ~is_forced)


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


def _solved(half: Problem, batches: Iterable[Floats]) -> Iterator[tuple[Indices, Floats]]:
    """Yield the copies of columns that each batch of lambdas uses, and their squared slopes."""
    start = None
    for lambdas in batches:
        solutions = solve(half, lambdas, start=start)
        copies = solutions.on_copies
        spreads = half.moments.spreads[half.settings.column_of_copy[copies.columns]]
        yield copies.columns, ((copies.slopes * spreads) ** 2).sum(axis=1)
        if solutions.has_failed:
            return
        start = solutions[len(lambdas) - 1]


def _first_entries(half: Problem, terms: Terms, count: int, top: float, guess: int) -> Entries:
    """Follow the path until `count` terms have entered, which is likely by step `guess`.

    `top` is the l1 strength at step 0. Of terms that enter together, the larger go first, but
    under hierarchy a pair follows its main effects.
    """
    top /= half.rates.l1
    step = math.floor(math.log(half.largest_lambda() / top, _RATIO)) + 1
    limit = step + _MOST_STEPS * (2 if half.settings.adaptive else 1)
    ends = [step, *range(max(guess + 1, step + _STEPS_AT_ONCE), limit, _STEPS_AT_ONCE), limit]
    batches = (top * _RATIO ** np.arange(begin, end) for begin, end in pairwise(ends))
    solved = _solved(half, batches)
    is_pair = np.zeros(len(terms.is_forced), dtype=bool)
    is_pair[terms.of_column[half.settings.interaction_columns]] = True
    entered: dict[int, int] = {}
    for begin, (columns, squares) in zip(ends, solved, strict=False):
        of_column = terms.of_column[columns]
        for step, row in enumerate(squares * terms.is_candidate[of_column], begin):
            sizes = np.bincount(of_column, row)
            (used,) = sizes.nonzero()
            for term in used[np.lexsort((-sizes[used], is_pair[used]))].tolist():
                entered.setdefault(term, step)
                if len(entered) == count:
                    return entered
    return entered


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
    dealer, pilot, *others = generator(seed).spawn(1 + pairs)
    halves = halving(problem, groups, dealer)
    if n_threads is None and problem.matrix.stored < _ENTRIES_WORTH_THREADS:
        n_threads = 1

    def run(rng: np.random.Generator, guess: int) -> list[Entries]:
        try:
            both = [
                _first_entries(half, terms, per_fit, top * problem.rates.l1, guess)
                for half in halves(rng)
            ]
        except PenregError as error:
            raise PenregError(f"stability() fails on half of the rows: {error}") from None
        progress.advance(2)
        return both

    # The first pair shows the others how far to go, which spares them most restarts.
    with single_threaded_blas():
        fits = run(pilot, 0)
        guess = 1 + max(max(fit.values(), default=0) for fit in fits)
        for both in problem.matrix.in_parallel(lambda rng: run(rng, guess), others, n_threads):
            fits += both
    entered, steps = (
        np.array([item for fit in fits for item in fit.items()], np.intp).reshape(-1, 2).T
    )
    first = steps.min(initial=1) - 1
    counts = np.zeros((steps.max(initial=0) - first + 1, len(terms.is_forced)))
    np.add.at(counts, (steps - first, entered), 1)
    counts[0, terms.is_forced] = len(fits)
    return top * _RATIO ** (first + np.arange(len(counts))), counts.cumsum(axis=0) / len(fits)
