"""What the methods of inference share: their request, their result and their tuning."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask, count_leading
from penreg.design import Layout
from penreg.errors import PenregError
from penreg.families import Outcome
from penreg.inference.blocks import Block
from penreg.selection.validator import Scheme, held_out_curves
from penreg.solver import Problem, Settings, Solutions, require_solved, solve

FOLDS = 5
# Where rows separate, Firth's estimate leaves about this much. Held-out rows may separate too, and
# then favour ever larger estimates, from which no step along one column leads back.
_LEAST_DEVIANCE_PER_COLUMN = 0.5
#: The ratio of neighbouring lambdas on the grids that inference tunes on.
_LAMBDA_STEP = 0.88
_LAMBDA_COUNT = 72


@dataclass(frozen=True)
class Estimates:
    """What a method returns. A column in none of the blocks has no estimate."""

    title: str
    #: In the order of `Request.terms`, with at most one for each.
    blocks: list[Block]
    facts: list[tuple[str, str]]
    notes: list[str]
    #: The rows that the estimates come from, unless that is all of them.
    rows: Indices | None = None
    #: The controls that double selection chose.
    selected: tuple[str, ...] | None = None


class Tuning(NamedTuple):
    """How to run the cross-validations within a method."""

    rng: np.random.Generator
    n_threads: int | None
    progress: bool | None
    #: The rows' clusters, which no fold may part.
    groups: Indices | None = None


@dataclass(frozen=True)
class Request:
    """What a method is asked for."""

    layout: Layout
    #: The columns of each block that is wanted. `INTERCEPT` is a block by itself.
    terms: list[Indices]
    #: Whether the user named them.
    are_named: bool
    #: "model", "robust", or None for the larger of the two.
    cov: str | None
    tuning: Tuning

    @property
    def clusters(self) -> Indices | None:
        return self.tuning.groups

    def independence(self, outcome: Outcome) -> str:
        """The model's errors take no account of clusters."""
        if self.clusters is not None and self.cov != "model":
            return "the clusters are independent"
        has_sets = outcome.clusters is None and outcome.units() is not None
        return f"the {'matched sets' if has_sets else 'rows'} are independent"

    def on_rows(self, rows: Indices) -> "Request":
        if self.clusters is None:
            return self
        return replace(self, tuning=self.tuning._replace(groups=self.clusters[rows]))


def plain(problem: Problem, factors: Floats | None) -> Settings:
    """Return the settings of a plain lasso: what is estimated does not depend on the penalty."""
    settings = problem.settings
    return Settings(
        settings.names,
        # Only unstandardized can a constant column stand in for the intercept.
        standardize=settings.intercept or settings.standardize or not problem.family.has_intercept,
        intercept=settings.intercept,
        factors=factors,
        tol=settings.tol,
    )


def grid(problem: Problem) -> Floats:
    """Return lambdas that do not depend on the user's, which may stop short of the best one."""
    count = _LAMBDA_COUNT * (2 if problem.settings.adaptive else 1)
    return problem.largest_lambda() * _LAMBDA_STEP ** np.arange(count)


def _are_modest(problem: Problem, solutions: Solutions, most_columns: int) -> Mask:
    """Flag the solutions that have few enough columns and, but for the first, separate no rows."""
    n_columns = np.count_nonzero(solutions.slopes[:, 0], axis=1)
    deviances = 2 * problem.outcome.trials * problem.excess_losses(solutions.explained)
    has_known_scale = problem.outcome.is_whole and not problem.family.has_dispersion
    is_separating = has_known_scale & (deviances < _LEAST_DEVIANCE_PER_COLUMN * n_columns)
    is_separating[:1] = False
    return (n_columns <= most_columns) & ~is_separating


def best_by_cv(problem: Problem, lambdas: Floats, most_columns: int, tuning: Tuning) -> Solutions:
    """Return the solution with the least held-out deviance, among those that are modest."""
    solutions = solve(problem, lambdas, may_level_off=True, most_features=most_columns)
    count = count_leading(_are_modest(problem, solutions, most_columns))
    if not count:
        require_solved(solutions)
        raise PenregError(
            f"Too many columns have penalty_factor 0 for inference on {problem.rows_used():,} "
            f"rows: at most {most_columns:,} can be in the model. Force fewer in."
        )
    alpha = problem.settings.alpha
    folds = FOLDS if tuning.groups is None else min(FOLDS, len(np.unique(tuning.groups)))
    scheme = Scheme(
        folds,
        "deviance",
        groups=tuning.groups,
        seed=tuning.rng,
        n_threads=tuning.n_threads,
        progress=tuning.progress,
    )
    curves, paths = held_out_curves(
        problem,
        {alpha: solutions[:count]},
        scheme,
        may_continue=count == len(solutions) and not solutions.has_failed,
        most_features=most_columns,
    )
    path = paths[alpha]
    is_modest = _are_modest(problem, path, most_columns)
    return path[int(np.where(is_modest, curves.losses(0), np.inf).argmin())]
