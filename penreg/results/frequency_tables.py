"""Notice rows that are the cells of a frequency table, and so are no sample of observations."""

from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Indices
from penreg.errors import warn
from penreg.solver import Problem

# In a table, a pattern of the predictors has equally many rows of each of several classes. By
# chance, that holds for at most half of the rows.
_LEAST_EVEN_SHARE = 0.7
_LEAST_MEAN_COUNT = 2


def warn_if_frequency_table(problem: Problem, call: str, groups: Any) -> None:
    """A held-out cell has only its rivals in the training rows, and its residual is all noise.

    Clusters or `groups` are trusted to keep rivals together.
    """
    if groups is None and problem.outcome.units() is None and _is_frequency_table(problem):
        warn(
            f"The rows look like a frequency table, with counts as weights. But {call} takes each "
            "row for one observation, and so misses clear effects. Repeat each row by its count, "
            "or give a row for each pattern of the predictors, with cbind() of the classes' counts."
        )


def _numbered(columns: list[Any]) -> Indices:
    """Give rows the same number if they are equal in every column."""
    return pd.Series(columns[0]).groupby(columns, sort=False).ngroup().to_numpy()


def _is_frequency_table(problem: Problem) -> bool:
    outcome = problem.outcome
    n_columns = problem.matrix.shape[1]
    if outcome.classes is None or outcome.total_weight < _LEAST_MEAN_COUNT * outcome.n_rows:
        return False
    if problem.matrix.passes_are_costly or not outcome.is_whole or outcome.has_sampling_weights:
        return False
    slopes = np.random.default_rng(0).random((1, n_columns)) * problem.scaling.inverse_scale
    # Rounding to single precision hides the order in which a product was summed.
    keys = [problem.matrix.times(slopes)[0].astype(np.float32)]
    keys += [grouping.codes for grouping in outcome.groupings]
    patterns = _numbered(keys)
    kinds = _numbered(list(outcome.y))
    n_kinds = kinds.max() + 1
    cells, n_of_cell = np.unique(patterns * n_kinds + kinds, return_counts=True)
    pattern_of_cell = cells // n_kinds
    n_classes = np.bincount(pattern_of_cell)[pattern_of_cell]
    is_even = (n_classes > 1) & (n_of_cell * n_classes == np.bincount(patterns)[pattern_of_cell])
    return n_of_cell[is_even].sum() > _LEAST_EVEN_SHARE * len(patterns)
