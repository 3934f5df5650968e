"""Times that differ only by rounding, as `exit - entry` does for ages with one decimal."""

import numpy as np

from penreg.arrays import Floats

# Half of a float's digits, as in R's survival package.
_SHARE_OF_TIME = 1.5e-8
# Dates in seconds, and very many distinct times, are that close in earnest.
_SHARE_OF_MEAN_GAP = 1e-6
# A few hundred units in the last place are rounding in any data.
_LEAST_SHARE = 1e-13


def rounding_errors(distinct: Floats) -> Floats:
    """Return how far a time may be from each of these sorted times, and still be the same."""
    sizes = np.abs(distinct)
    mean_gap = np.ptp(distinct) / len(distinct)
    errors = np.minimum(_SHARE_OF_TIME * sizes, _SHARE_OF_MEAN_GAP * mean_gap)
    return np.maximum(errors, _LEAST_SHARE * np.maximum(sizes, sizes[len(sizes) // 2]))


def with_ties_restored(times: Floats) -> Floats:
    """Replace each run of times that differ only by rounding with the earliest of them."""
    distinct = np.unique(times)
    is_new = np.append(True, np.diff(distinct) > rounding_errors(distinct)[1:])
    if is_new.all():
        return times
    # Among a million times a few are this close by chance, and those are quicker to search.
    moved = distinct[~is_new]
    earliest = distinct[is_new][np.cumsum(is_new)[~is_new] - 1]
    is_moved = np.isin(times, moved)
    restored = times.copy()
    restored[is_moved] = earliest[np.searchsorted(moved, times[is_moved])]
    return restored
