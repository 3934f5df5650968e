"""Where fixed effects and random intercepts allow intervals that hold."""

import numpy as np

from penreg.errors import PenregError, listing
from penreg.inference.estimates import Request
from penreg.reading.levels import lie_within
from penreg.solver import Problem

# Estimating a level's effect from few rows biases the slopes, unless the model is of a mean that
# is linear or log-linear (Neyman and Scott 1948). For a yes or no, the leading term is corrected,
# which is enough while the levels are fewer than the cube of their size (Hahn and Newey 2004).
_ROWS_PER_LEVEL_IF_CORRECTED = 4
_EVENTS_PER_LEVEL = 20


def require_supported_levels(problem: Problem, request: Request) -> None:
    if any(grouping.is_random for grouping in problem.outcome.groupings):
        _require_one_linear_intercept(problem, request)
    elif problem.fixed is not None:
        _require_large_levels(problem)


def _require_one_linear_intercept(problem: Problem, request: Request) -> None:
    first, *others = problem.outcome.groupings
    if others or not problem.family.is_quadratic:
        raise PenregError(
            "inference() supports random intercepts only for family='gaussian', for one factor, "
            "and without fixed effects. Use fixed effects, as in y ~ x | g, or else cluster(g)."
        )
    if request.clusters is not None and not lie_within(first.codes, request.clusters):
        raise PenregError(
            f"The clusters part the rows of a level of {first.name!r}, which share a random "
            "intercept. Give larger clusters, or none: errors are then clustered by that factor."
        )


def _require_large_levels(problem: Problem) -> None:
    assert problem.fixed is not None
    family = problem.family
    outcome = problem.fixed.outcome
    has_events = outcome.balanced_by() is not None
    if not (has_events or family.has_corner):
        return
    size = family.informative_rows(outcome)
    needed = _EVENTS_PER_LEVEL
    noun = "events" if has_events else "informative rows"
    if has_events and family.is_sum_over_rows:
        size = max(float(np.count_nonzero(outcome.weights)), outcome.trials * outcome.weights.sum())
        needed = max(_ROWS_PER_LEVEL_IF_CORRECTED, round(problem.fixed_df ** (1 / 3)))
        noun = "rows"
    if size >= needed * problem.fixed_df:
        return
    names = listing(grouping.name for grouping in outcome.groupings)
    raise PenregError(
        f"inference() needs {needed} {noun} for each level of {names} in family "
        f"{family.label!r}, and there are {size / problem.fixed_df:.1f}: with fewer, fixed effects "
        "bias the coefficients. Merge levels, use cluster(g) alone or, in a binomial or Cox model, "
        "write strata(g) in their place."
    )
