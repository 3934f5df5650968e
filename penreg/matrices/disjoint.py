"""Make a large group orthonormal without a factorization, if no two of its columns share a row.

Source: the unbalanced Haar basis (Girardi and Sweldens 1997).

Such columns, as the dummies of a factor, have the covariance I - v v' once their mean squares are
1, where v holds their means. So v is one principal axis, and any basis across v gives the others.
Contrasts between halves, then quarters and so on take L log L entries for L columns.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.matrices.base import Matrix
from penreg.matrices.scaling import LEAST_VARIANCE_SHARE, Scaling
from penreg.matrices.sparse import Sparse

# Up to so many columns, a factorization is as quick.
_LARGEST_FACTORED = 64
# A contrast needs some weight on each side.
_LEAST_MEAN = 1e-50


def disjoint_groups(matrix: Matrix, columns: Indices, groups: Indices) -> Mask:
    """Flag the large groups whose columns share no row. `groups` has one for each of `columns`."""
    is_disjoint = (np.bincount(groups) > _LARGEST_FACTORED) & isinstance(matrix, Sparse)
    for group in np.flatnonzero(is_disjoint):
        assert isinstance(matrix, Sparse)
        rows = matrix.columns(columns[groups == group]).lines.places
        is_disjoint[group] = np.bincount(rows).max(initial=0) <= 1
    return is_disjoint


def _contrasts(means: Floats) -> list[Any]:
    """Return orthonormal columns across `means`: a sparse array for each width of block."""
    from scipy import sparse

    places = np.arange(len(means))
    by_width = []
    half = 1
    while half < len(means):
        # The last block may lack a second half.
        n_blocks = (len(means) + half - 1) // (2 * half)
        rows = places[: 2 * half * n_blocks]
        sides = rows // half
        squares = np.bincount(sides, means[rows] ** 2)
        own = squares[sides]
        other = squares[sides ^ 1]
        signs = 1 - 2 * (sides % 2)
        entries = signs * means[rows] * np.sqrt(other / (own * (own + other)))
        begins = np.append(rows[:: 2 * half], len(rows))
        by_width.append(sparse.csc_array((entries, rows, begins), (len(means), n_blocks)))
        half *= 2
    return by_width


def _axes(means: Floats, keeps_constant: bool) -> Any:
    """Return the principal axes as columns, each divided by its standard deviation."""
    from scipy import sparse

    means = np.where(np.abs(means) < _LEAST_MEAN, _LEAST_MEAN, means)
    axes = _contrasts(means)
    square = means @ means
    is_constant = 1 - square <= LEAST_VARIANCE_SHARE
    if keeps_constant or not is_constant:
        variance = 1.0 if is_constant else 1 - square
        axes.append(sparse.csc_array(means[:, None] / np.sqrt(square * variance)))
    return sparse.hstack(axes, format="csc")


def on_principal_axes(
    scaling: Scaling, groups: Indices, is_disjoint: Mask, means: Floats, keeps_constant: bool
) -> tuple[Scaling, Indices]:
    """Return what `Scaling.orthonormalized` does, from its result with these groups left as is.

    Their columns must be scaled to a mean square of 1. With `keeps_constant`, a direction that is
    constant is kept, and measured about 0.
    """
    from scipy import sparse

    assert scaling.basis is not None
    basis = scaling.basis.in_scipy()
    scaled_means = scaling.rotated(np.append(0, means * scaling.inverse_scale)[None])[0]
    groups = np.append(-1, groups)
    pieces = []
    new_groups = []
    done = 0
    for group in np.flatnonzero(is_disjoint):
        begin, end = groups.searchsorted([group, group + 1])
        if begin < end:
            rotated = basis[:, begin:end] @ _axes(scaled_means[begin:end], keeps_constant)
            pieces += [basis[:, done:begin], rotated]
            new_groups += [groups[done:begin], np.full(rotated.shape[1], group)]
            done = end
    whole = sparse.hstack([*pieces, basis[:, done:]], format="csc")
    return replace(scaling, basis=Sparse.of(whole)), np.concatenate([*new_groups, groups[done:]])[
        1:
    ]
