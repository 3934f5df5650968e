"""What the methods of inference share: their result and their tuning."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.errors import PenregError
from penreg.selection.validator import Scheme, held_out_curves
from penreg.solver import Problem, Solutions, require_solved, solve

FOLDS = 5
#: The ratio of neighbouring lambdas on the grids that inference tunes on.
_LAMBDA_STEP = 0.88
_LAMBDA_COUNT = 72


@dataclass(frozen=True)
class Estimates:
    """An estimate and a standard error per column, in the data's units; NaN where there is none."""

    values: Floats
    errors: Floats
    #: Of the t distribution that the intervals use; inf for the normal.
    df: float
    facts: list[tuple[str, str]]
    notes: list[str]
    #: The rows that the estimates come from, unless that is all of them.
    rows: Indices | None = None


class Tuning(NamedTuple):
    """How to run the cross-validations within a method."""

    rng: np.random.Generator
    n_threads: int | None
    progress: bool | None


def grid(problem: Problem) -> Floats:
    """Return lambdas that do not depend on the user's, which may stop short of the best one."""
    count = _LAMBDA_COUNT * (2 if problem.settings.adaptive else 1)
    return problem.largest_lambda() * _LAMBDA_STEP ** np.arange(count)


def best_by_cv(problem: Problem, lambdas: Floats, most_columns: int, tuning: Tuning) -> Solutions:
    """Return the solution with the least held-out deviance, among those that are small enough."""
    solutions = solve(problem, lambdas, may_level_off=True, most_features=most_columns)
    is_small = np.count_nonzero(solutions.slopes[:, 0], axis=1) <= most_columns
    count = int(np.append(is_small, False).argmin())
    if not count:
        require_solved(solutions)
        raise PenregError(
            f"Too many columns have penalty_factor 0 for inference on {problem.rows_used():,} "
            f"rows: at most {most_columns:,} can be in the model. Force fewer in."
        )
    alpha = problem.settings.alpha
    scheme = Scheme(
        FOLDS, "deviance", seed=tuning.rng, n_threads=tuning.n_threads, progress=tuning.progress
    )
    curves, paths = held_out_curves(
        problem,
        {alpha: solutions[:count]},
        scheme,
        may_continue=count == len(solutions) and not solutions.has_failed,
        most_features=most_columns,
    )
    path = paths[alpha]
    is_small = np.count_nonzero(path.slopes[:, 0], axis=1) <= most_columns
    return path[int(np.where(is_small, curves.losses(0), np.inf).argmin())]
