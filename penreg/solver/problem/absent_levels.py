"""Give a level that the training rows lack, as a fold may, its factor's average effect.

A group's penalty pulls every level to that average. Left at 0, the level's coefficient would give
it the effect of whichever level is the reference.

Invariant: the fit on the training rows stays as it is.
"""

from collections.abc import Iterator

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.solver.problem.settings import Settings
from penreg.solver.problem.standardize import StandardForm

# A smaller share of the rows' weight is rounding error.
_LEAST_SHARE = 1e-11
# In a table of copies, this stands for the intercept.
_CONSTANT = -1


def with_absent_levels(
    form: StandardForm, copies: Indices, slopes: Floats, intercepts: Floats
) -> tuple[Indices, Floats, Floats]:
    """Complete what `StandardForm.in_data_units` returns."""
    settings = form.settings
    if settings.factor_of_dummy is None or settings.groups is None:
        return copies, slopes, intercepts
    means = form.moments.means
    shares = means if form.matrix.origin is None else means + form.matrix.origin
    factor_of_copy = _incomplete_factors(settings.factor_of_dummy, shares)[settings.column_of_copy]
    groups = np.intersect1d(settings.groups[copies], settings.groups[factor_of_copy >= 0])
    if not len(groups):
        return copies, slopes, intercepts

    wider = np.union1d(copies, np.flatnonzero(np.isin(settings.groups, groups)))
    columns = settings.column_of_copy[wider]
    effects = np.zeros((*intercepts.shape, len(wider) + 1))
    effects[..., wider.searchsorted(copies)] = slopes
    mean_before = effects[..., :-1] @ means[columns]
    for group in groups:
        for table in _tables(settings, group, factor_of_copy):
            places = np.where(table == _CONSTANT, _CONSTANT, wider.searchsorted(table))
            effects[..., places] = _averaged(effects[..., places], shares[columns[places[0, 1:]]])
    slopes = effects[..., :-1]
    return wider, slopes, intercepts + (mean_before - slopes @ means[columns])


def _incomplete_factors(factor_of_dummy: Indices, shares: Floats) -> Indices:
    """Return each column's factor if that lacks a level, and otherwise -1."""
    numbers = 1 + factor_of_dummy
    lacks_reference = np.bincount(numbers, shares) > 1 - _LEAST_SHARE
    lacks_another = np.bincount(numbers, shares < _LEAST_SHARE) > 0
    return np.where((lacks_reference | lacks_another)[numbers], factor_of_dummy, -1)


def _tables(settings: Settings, group: int, factor_of_copy: Indices) -> Iterator[Indices]:
    """Yield a table of a group's copies for each incomplete factor, with a column for each level.

    The first row is the main effect, and any others are its interaction with a partner.
    """
    assert settings.factor_of_dummy is not None
    members = np.flatnonzero(settings.groups == group)
    if settings.crossed is not None and settings.crossed[0, members[0]] >= 0:
        products = members[settings.crossed[0, members] >= 0]
        first, second = map(np.unique, settings.crossed[:, products])
        pair = np.block([[_CONSTANT, first], [second[:, None], products.reshape(len(second), -1)]])
        yield from (table for table in (pair, pair.T) if factor_of_copy[table[0, 1]] >= 0)
        return
    members = members[factor_of_copy[members] >= 0]
    for factor in np.unique(factor_of_copy[members]):
        dummies = members[factor_of_copy[members] == factor]
        if len(dummies) == np.count_nonzero(settings.factor_of_dummy == factor):
            yield np.append(_CONSTANT, dummies)[None]


def _averaged(effects: Floats, shares: Floats) -> Floats:
    """Along the last axis are the reference's effect, and each other level's difference from it."""
    differences = effects[..., 1:]
    average = (differences @ shares)[..., None]
    differences[..., shares < _LEAST_SHARE] = average
    if shares.sum() > 1 - _LEAST_SHARE:
        effects[..., :1] += average
        differences -= average
    return effects
