"""Add the penalties that terms bring with them to the settings that the options have made."""

from dataclasses import replace
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.design import Group, Layout
from penreg.errors import PenregError, listing
from penreg.families import Family
from penreg.inputs.columns import refuse_columns
from penreg.solver import Settings


def with_shaped_terms(settings: Settings, layout: Layout, family: Family) -> Settings:
    """Return settings in which each shaped term has its own groups, and counts as one feature."""
    if not (layout.shaped or len(layout.pairs.shaped)):
        return settings
    own = [group for term in layout.shaped.values() for group in term.groups]
    _refuse_unsolvable(settings, layout, family, own)
    settings = replace(settings, bounds=_with_signs(settings, own))
    if len(layout.pairs.shaped):
        settings = _with_whole_pairs(settings, layout)
    if not own:
        return settings
    if settings.groups is None and all(_is_plain(group) for group in own):
        return replace(settings, features=_features_of_columns(layout))
    return _with_groups(settings, layout, own)


def _with_whole_pairs(settings: Settings, layout: Layout) -> Settings:
    """Make a group of each pair of `s()`. The option `group` may have done so already."""
    term_of_column = layout.term_of_column
    is_in_pair = np.isin(term_of_column, layout.pairs.shaped)
    continues = is_in_pair & (np.diff(term_of_column, prepend=-1) == 0)
    if settings.factors is not None:
        differs = np.append(False, settings.factors[1:] != settings.factors[:-1])
        refuse_columns(continues & differs, layout, "penalty_factor must be equal within a group")
    if settings.groups is None:
        if not continues.any():
            return settings
        return replace(settings, groups=np.cumsum(~continues) - 1, are_groups_implied=True)
    is_split = continues & (np.diff(settings.groups[: len(continues)], prepend=-1) != 0)
    refuse_columns(is_split, layout, "group must keep the columns of a pair of s() together")
    return settings


def _is_plain(group: Group) -> bool:
    return len(group.columns) == 1 and group.weight is None and group.is_scaled


def _features_of_columns(layout: Layout) -> Indices:
    features = np.arange(len(layout.columns))
    for term in layout.shaped.values():
        features[term.columns] = term.columns.start
    return features


def _with_signs(settings: Settings, own: list[Group]) -> Floats | None:
    signed = [group for group in own if group.sign]
    if not signed:
        return settings.bounds
    unbounded = np.array([[-np.inf], [np.inf]]).repeat(len(settings.names), axis=1)
    bounds = unbounded if settings.bounds is None else settings.bounds.copy()
    for group in signed:
        bounds[0 if group.sign > 0 else 1, group.columns] = 0
    return bounds


def _with_groups(settings: Settings, layout: Layout, own: list[Group]) -> Settings:
    """Number the groups so that those of a term are adjacent, in the place of its first column."""
    n_columns = len(layout.columns)
    given = np.arange(n_columns) if settings.groups is None else settings.groups
    is_shaped = np.isin(layout.term_of_column, list(layout.shaped))[settings.column_of_copy]
    first_own = given.max() + 1
    columns = np.concatenate([settings.column_of_copy[~is_shaped], *(g.columns for g in own)])
    own_numbers = np.repeat(first_own + np.arange(len(own)), [len(g.columns) for g in own])
    numbers = np.append(given[~is_shaped], own_numbers)
    # A feature keeps the number that the options gave to its first column.
    own_features = [given[t.columns.start] for t in layout.shaped.values() for _ in t.groups]
    features = np.append(np.arange(first_own), own_features)
    weights = np.append(np.full(first_own, np.nan), np.array([g.weight for g in own], dtype=float))

    used = np.unique(numbers)
    used = used[np.argsort(features[used], kind="stable")]
    renumbered = np.zeros(len(features), dtype=np.intp)
    renumbered[used] = np.arange(len(used))
    firsts = np.unique(columns, return_index=True)[1]
    further = np.setdiff1d(np.arange(len(columns)), firsts)
    unscaled = np.zeros(n_columns, dtype=bool)
    for group in own:
        unscaled[group.columns] |= not group.is_scaled
    names = None
    if settings.group_names is not None:
        own_names = []
        for term in layout.shaped.values():
            name = settings.group_names[given[term.columns.start]]
            is_in_no_group = name == layout.columns[term.columns.start]
            own_names += [term.name if is_in_no_group else name] * len(term.groups)
        names = tuple(np.array([*settings.group_names, *own_names], dtype=object)[used])
    return replace(
        settings,
        groups=renumbered[numbers[np.append(firsts, further)]],
        repeated=columns[further] if len(further) else None,
        group_names=names,
        group_weights=weights[used],
        unscaled=unscaled if unscaled.any() else None,
        features=features[used],
        are_groups_implied=settings.groups is None or settings.are_groups_implied,
    )


def _refuse_unsolvable(
    settings: Settings, layout: Layout, family: Family, own: list[Group]
) -> None:
    is_smooth = layout.is_shaped.copy()
    is_smooth[[position for position, t in layout.shaped.items() if t.kind == "steps"]] = False

    def named(is_meant: Any) -> str:
        return listing([layout.terms[k] for k in np.flatnonzero(is_meant).tolist()])

    if family.has_many_outputs:
        raise PenregError(
            f"s() and steps() are for families of one output, not family={family.name!r}. "
            f"Use ns() or cut() in place of {named(layout.is_shaped)}."
        )
    if not settings.standardize and is_smooth.any():
        raise PenregError(
            f"s() is not supported with standardize=False: it sets the scale of its own penalty. "
            f"See {named(is_smooth)}."
        )
    if settings.groups is not None:
        _refuse_regrouping(settings.groups, settings.column_of_copy, layout)
    is_bounded: Any = np.zeros(len(layout.columns), dtype=bool)
    if settings.bounds is not None:
        is_bounded = np.isfinite(settings.bounds).any(axis=0)
    is_refused = is_smooth & (np.bincount(layout.term_of_column, is_bounded) > 0)
    if is_refused.any():
        raise PenregError(
            f"lower and upper are not supported on {named(is_refused)}. Give them by name to the "
            "other terms. For a smooth that only rises, write s(x, monotone='up')."
        )
    for group in own:
        if settings.factors is not None and len(set(settings.factors[group.columns])) > 1:
            is_member = np.isin(np.arange(len(layout.columns)), group.columns)
            refuse_columns(is_member, layout, "penalty_factor must be equal within a group")


def _refuse_regrouping(groups: Indices, column_of_copy: Indices, layout: Layout) -> None:
    term_of_copy = layout.term_of_column[column_of_copy]
    term_of_group = np.empty(groups.max() + 1, dtype=np.intp)
    term_of_group[groups] = term_of_copy
    is_mixed = np.bincount(groups, term_of_copy != term_of_group[groups]) > 0
    if len(mixed := term_of_copy[is_mixed[groups] & layout.is_shaped[term_of_copy]]):
        raise PenregError(
            f"group puts {layout.terms[mixed[0]]!r} with other terms, but it has a penalty of its "
            "own. Leave it out of that group."
        )
