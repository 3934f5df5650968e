"""Notice rows that are the cells of a frequency table, and so are no sample of observations."""

import numpy as np

from penreg.errors import warn
from penreg.solver import Problem

# Most patterns of the predictors then have a row for each of several classes.
_MOST_PATTERNS_PER_ROW = 0.75
_LEAST_MEAN_COUNT = 2


def warn_if_frequency_table(problem: Problem, call: str) -> None:
    """A held-out cell has only its rivals in the training rows, and its residual is all noise."""
    if _is_frequency_table(problem):
        warn(
            f"The rows look like a frequency table, with counts as weights. But {call} takes each "
            "row for one observation, and so misses clear effects. Repeat each row by its count, "
            "or give a row for each pattern of the predictors, with cbind() of the classes' counts."
        )


def _is_frequency_table(problem: Problem) -> bool:
    outcome = problem.outcome
    n_rows, n_columns = problem.matrix.shape
    if outcome.classes is None or outcome.total_weight < _LEAST_MEAN_COUNT * n_rows:
        return False
    if problem.matrix.passes_are_costly or not outcome.is_whole or outcome.has_sampling_weights:
        return False
    slopes = np.random.default_rng(0).random((1, n_columns)) * problem.scaling.inverse_scale
    # Rounding to single precision hides the order in which a product was summed.
    keys = [problem.matrix.times(slopes)[0].astype(np.float32)]
    keys += [grouping.codes for grouping in outcome.groupings]
    n_patterns = np.unique(keys, axis=1).shape[1]
    n_cells = np.unique([*keys, *outcome.y], axis=1).shape[1]
    return n_cells == n_rows and n_patterns <= _MOST_PATTERNS_PER_ROW * n_rows
