"""Score rows with the fixed effects and random intercepts that other rows have given."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from penreg.arrays import Indices
from penreg.matrices.dense import Dense
from penreg.selection.folds import Fold
from penreg.solver import PerfectLevels, Problem, Solutions


def as_columns(
    problem: Problem, trained: Problem, solutions: Solutions, rows: Indices | None = None
) -> Iterator[tuple[Problem, Solutions]]:
    """Restate a few solutions at a time without levels, each as a column with a slope of 1.

    The problem is only for scoring, on `rows` if they are given. The effects are those of
    `trained`. One held-out event in a level that had none would outweigh all other rows at every
    lambda, so a level that predicts perfectly gets the most extreme finite effect of its factor.
    """
    assert trained.levels is not None
    family = trained.family
    matrix = problem.matrix if rows is None else problem.matrix.rows(rows)
    matrix = matrix.columns(solutions.columns)
    used = slice(None) if rows is None else rows
    first = 0
    for effects, constants in trained.level_effects(solutions, are_limits=False):
        count = effects.shape[1]
        some = slice(first, first + count)
        first += count
        eta = solutions.predictors(matrix, None, some)[:, 0] + constants[:, None]
        trained.levels.indicators.add_times(effects, eta, used)
        values = np.zeros((problem.matrix.shape[0], count))
        values[used] = eta.T
        restated = copy.copy(problem)
        restated.matrix = Dense(values)
        ones = replace(
            solutions[some],
            columns=np.arange(count),
            slopes=np.eye(count)[:, None],
            intercepts=np.zeros((count, 1)),
            by_copy=None,
        )
        if rows is None and not family.is_sum_over_rows:
            # The solver's own loss also has the ridge of the random intercepts.
            whole = ones.predictors(restated.matrix, problem.outcome.offset)
            ones = replace(
                ones, explained=trained.explained(family.evaluate(whole, trained.outcome))
            )
        yield restated, ones


def notes_on_levels(problem: Problem, rounds: Sequence[Sequence[Fold]]) -> list[str]:
    """Count the held-out rows whose level has no fixed effect from the other rows."""
    outcome = problem.outcome
    fixed = [k for k, grouping in enumerate(outcome.groupings) if not grouping.is_random]
    if not fixed:
        return []
    n_held_out = 0
    lacking: dict[int, list[Indices]] = {k: [] for k in fixed}
    perfect: dict[int, list[Indices]] = {k: [] for k in fixed}
    for fold in (fold for folds in rounds for fold in folds):
        n_held_out += len(fold.test)
        is_training = fold.training_mask(len(outcome.weights))
        found = PerfectLevels(outcome.reweighted(is_training), problem.family)
        for k in fixed:
            grouping = outcome.groupings[k]
            held_out = grouping.codes[fold.test]
            is_known = np.zeros(grouping.n_levels, dtype=bool)
            is_known[grouping.codes[is_training]] = True
            lacking[k].append(held_out[~is_known[held_out]])
            perfect[k].append(held_out[found.rounds[k][held_out] != 0])

    notes = []
    for by_grouping, fault, remedy in (
        (lacking, "absent from", "the average effect"),
        (perfect, "predicted perfectly in", "the most extreme finite effect"),
    ):
        for k, pieces in by_grouping.items():
            if len(codes := np.concatenate(pieces)):
                n_rows = math.ceil(len(codes) / outcome.n_frames)
                notes.append(
                    f"Levels of {outcome.groupings[k].name} {fault} some fold's training rows: "
                    f"{len(np.unique(codes)):,}. They get {remedy} there, in {n_rows:,} of "
                    f"{n_held_out // outcome.n_frames:,} held-out rows."
                )
    return notes
