"""The norm of a pair's group, which holds an interaction and a copy of each of its main effects.

Source: Lim and Hastie (2015). Here the squared norm is the sum of three variances: that of each
main effect, and that of what the interaction adds to the two. So it depends on no origin, unit or
reference level. The group's squared weight is likewise the sum of the three's own.

Invariant: a pair is never a cheaper way to the main effects alone, however they are correlated. It
enters only by a score of the interaction itself.
"""

from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.solver.problem.settings import Settings

# A share of a standardized column's variance below this is rounding error.
_LEAST_VARIANCE = 1e-12
_LEAST_INTERACTION = 1e-11
# This share of an interaction's variance is what it would be if the main effects were independent.
# On the rows alone, a level's slope would cost nothing where its few rows have nearly one value.
_SHARE_IF_INDEPENDENT = 0.5
_COPIES_IF_TWO_NUMBERS = 3


def norms_of_pairs(
    settings: Settings, copies: Indices, covariances: Floats, inverse_scales: Floats
) -> Floats:
    """Turn the covariances within each row of `copies`, a group, into the matrix of its norm.

    `inverse_scales` has one for each copy.
    """
    assert settings.groups is not None and settings.parents is not None
    assert settings.crossed is not None
    parents = settings.parents[settings.groups[copies[:, 0]]]
    (pairs,) = (parents[:, 0] >= 0).nonzero()
    columns = settings.column_of_copy[copies[pairs]]
    is_first = settings.groups[columns] == parents[pairs, :1]
    is_second = settings.groups[columns] == parents[pairs, 1:]
    scales = _outer(inverse_scales[copies[pairs]], inverse_scales[copies[pairs]])
    if_independent = _if_independent(settings.crossed, copies[pairs], covariances[pairs])
    correlations = covariances[pairs] * scales
    norms = _norms(correlations, if_independent * scales, is_first, is_second)
    if copies.shape[1] > _COPIES_IF_TWO_NUMBERS:
        _keep_to_what_rows_show(norms, correlations)
    covariances[pairs] = norms / np.where(scales > 0, scales, 1)
    return covariances


def _outer(left: Any, right: Any) -> Any:
    return left[:, :, None] * right[:, None, :]


def _if_independent(crossed: Indices, copies: Indices, covariances: Floats) -> Floats:
    """Return the covariances of the products of centred, independent main effects, or else 0."""
    is_product = crossed[0, copies] >= 0
    products = _outer(is_product, is_product).astype(float)
    pairs = np.arange(len(copies))[:, None, None]
    for members in crossed[:, copies]:
        # The copies of a pair's main effects are consecutive, and its last.
        places = np.where(is_product, members - copies[:, -1:] - 1, 0)
        products *= covariances[pairs, places[:, :, None], places[:, None, :]]
    return products


def _norms(correlations: Floats, if_independent: Floats, is_first: Mask, is_second: Mask) -> Floats:
    is_main = is_first | is_second
    among_mains = correlations * _outer(is_main, is_main)
    # This takes the coefficients of a fit to those of its projection on the main effects.
    projection = np.linalg.pinv(among_mains, _LEAST_VARIANCE, hermitian=True) @ correlations
    is_product = ~is_main
    projection = np.where(is_product[:, None, :], projection, np.eye(is_main.shape[1]))
    between = correlations * (_outer(is_first, is_second) | _outer(is_second, is_first))
    norms = correlations - projection.swapaxes(1, 2) @ between @ projection

    added = (correlations - correlations @ projection) * _outer(is_product, is_product)
    shares = _SHARE_IF_INDEPENDENT * if_independent.any(axis=(1, 2), keepdims=True)
    norms += shares * (if_independent - (added + added.swapaxes(1, 2)) / 2)
    # Nested factors have no interaction, and nor has a column that is constant in a fold.
    norms[np.einsum("gii->gi", added).max(axis=1) < _LEAST_INTERACTION] = 0
    return norms


def _keep_to_what_rows_show(norms: Floats, correlations: Floats) -> None:
    """Leave each norm only the coefficients that are the cheapest of all with their fit.

    Those are the ones that a penalty chooses. Without one, nothing would hold the others.
    """
    variances, axes = np.linalg.eigh(correlations)
    is_unseen = variances <= _LEAST_VARIANCE * variances[:, -1:]
    (pairs,) = is_unseen.any(axis=1).nonzero()
    n_unseen = is_unseen.sum(axis=1).max(initial=0)
    unseen = (axes * is_unseen[:, None, :])[pairs, :, :n_unseen]
    slopes, sizes, _ = np.linalg.svd(norms[pairs] @ unseen, full_matrices=False)
    slopes *= (sizes > _LEAST_VARIANCE * variances[pairs, -1:])[:, None, :]
    projection = np.eye(norms.shape[1]) - slopes @ slopes.swapaxes(1, 2)
    norms[pairs] = projection @ norms[pairs] @ projection


def weights_of_pairs(settings: Settings, groups: Indices, weights: Floats) -> Floats:
    """Return the weight of each variable's group, with its penalty factor.

    `groups` has the group of each variable, and `weights` its weight as a group like any other.
    """
    assert settings.groups is not None and settings.parents is not None
    assert settings.pair_weights is not None
    n_groups = len(settings.parents)
    factors = np.nan_to_num(settings.factor_of_each_group(), posinf=1)
    by_group = np.zeros(n_groups)
    by_group[groups] = weights * factors[groups]

    (pairs,) = (settings.parents[:, 0] >= 0).nonzero()
    parents = settings.parents[pairs]
    ranks = np.bincount(groups, minlength=n_groups)
    own_ranks = np.maximum(ranks[pairs] - ranks[parents].sum(axis=1), 1)
    own_squares = own_ranks * (settings.pair_weights[pairs] * factors[pairs]) ** 2
    by_group[pairs] = np.sqrt(own_squares + (by_group[parents] ** 2).sum(axis=1))
    return by_group[groups]


def with_parents(parents: Indices, groups: Indices, flags: Mask) -> tuple[Indices, Mask]:
    """Add the main effects of pairs to some groups, each with a column of flags, and sort them."""
    related = np.column_stack([groups, parents[groups]])
    sources, _ = (related >= 0).nonzero()
    related = related[related >= 0]
    order = np.argsort(related, kind="stable")
    return related[order], flags[:, sources[order]]
