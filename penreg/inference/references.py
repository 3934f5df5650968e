"""A factor's reference level has no column, and may confound as any other level may.

Its effect is then spread over all the factor's dummies, of which no lasso selects enough. So double
selection is offered the reference's own dummy, which is 1 less their sum. The debiased lasso takes
the sum itself, which is as good beside an intercept.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from penreg.arrays import Floats, Mask
from penreg.design import Layout
from penreg.selection.plugin import PlugIn
from penreg.selection.score_noise import slopes_and_information

# The chance of taking any needless reference for one response. That would cost only a column.
_LEVEL = 0.01
_SUMS_AT_ONCE = 16
_LEAST_SHARE = 1e-10


class References(NamedTuple):
    #: Those that the levels' own dummies would have.
    names: list[str]
    #: A sparse row for each factor, with a 1 at each of its dummies among the columns of X.
    sums: Any


def references_among(layout: Layout, is_usable: Mask) -> References:
    """Return those of the factors with several usable dummies. A lone dummy is its own sum."""
    from scipy import sparse

    is_factor = layout.terms_with_reference()
    is_factor &= np.bincount(layout.term_of_column, is_usable, len(layout.terms)) > 1
    dummies = np.flatnonzero(is_usable & is_factor[layout.term_of_column])
    terms, rows = np.unique(layout.term_of_column[dummies], return_inverse=True)
    factors = [layout.terms[term] for term in terms]
    names = [f"{factor}[{layout.reference_levels[factor]}]" for factor in factors]
    shape = (len(terms), len(is_usable))
    return References(names, sparse.csr_array((np.ones(len(rows)), (rows, dummies)), shape))


def left_in_residuals(references: References, lassos: list[PlugIn]) -> dict[str, Floats]:
    """Return the references' own dummies that predict what some lasso on one matrix has left."""
    names, sums = references
    if not names:
        return {}
    matrix = lassos[0].problem.matrix
    threshold = -special.ndtri(_LEVEL / (2 * len(names)))
    fits = [slopes_and_information(lasso.problem, lasso.refitted) for lasso in lassos]
    found = {}
    for first in range(0, len(names), _SUMS_AT_ONCE):
        some = sums[first : first + _SUMS_AT_ONCE]
        values = 1 - matrix.times(some.toarray())
        if matrix.origin is not None:
            values -= (some @ matrix.origin)[:, None]
        stands_out = [_stands_out(values, *fit, threshold) for fit in fits]
        for row in np.flatnonzero(np.any(stands_out, axis=0)):
            found[names[first + row]] = values[row].copy()
    return found


def _stands_out(values: Floats, slopes: Floats, information: Floats, threshold: float) -> Mask:
    """Flag the rows of 0s and 1s whose score is so many of its standard errors from 0."""
    slopes = slopes.ravel()
    shares = values @ information / information.sum()
    centred = values - shares[:, None]
    variances = centred**2 @ information * (slopes @ slopes) / information.sum()
    is_clear = np.abs(centred @ slopes) > threshold * np.sqrt(variances)
    return is_clear & (shares > _LEAST_SHARE)
