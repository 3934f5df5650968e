"""Read an argument that has a value for each column, where a dict may also name groups."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.design import Layout
from penreg.inputs.columns import counterparts, one_number, per_column
from penreg.inputs.groups import ColumnGroups, carried_over, read_groups
from penreg.solver import Settings


def _named_groups_and_rest(given: Any, grouping: ColumnGroups | None) -> tuple[dict[str, Any], Any]:
    """Part the entries of a dict that name groups from the others."""
    if grouping is None or grouping.names is None or not isinstance(given, Mapping):
        return {}, given
    names = set(grouping.names)
    of_groups = {name: value for name, value in given.items() if name in names}
    return of_groups, {name: value for name, value in given.items() if name not in names}


def per_copy(
    argument: str, given: Any, grouping: ColumnGroups | None, layout: Layout, default: float
) -> Floats:
    """Do as `per_column` does, for each copy of a column. A dict may also name groups."""
    of_groups, rest = _named_groups_and_rest(given, grouping)
    values = per_column(argument, rest, layout, default)
    if grouping is None:
        return values
    values = values[grouping.column_of_copy]
    if of_groups and grouping.names is not None:
        if_unnamed = per_column(argument, rest, layout, np.nan)[grouping.column_of_copy]
        is_open = np.isnan(if_unnamed) & (values == default)
        by_group = np.array(
            [one_number(f"{argument}[{n!r}]", of_groups.get(n, default)) for n in grouping.names]
        )
        values[is_open] = by_group[grouping.groups[is_open]]
    return values


def over_copies(pick: np.ufunc, by_copy: Floats, grouping: ColumnGroups | None) -> Floats:
    """Return the `np.minimum` or `np.maximum` of each column's copies."""
    if grouping is None or grouping.repeated is None:
        return by_copy
    by_column = by_copy[: -len(grouping.repeated)].copy()
    pick.at(by_column, grouping.repeated, by_copy[len(by_column) :])
    return by_column


def with_group_factors(
    settings: Settings, grouping: ColumnGroups | None, by_copy: Floats | None
) -> Settings:
    """Add the factors of groups that overlap. Shaped terms may have renumbered them."""
    if by_copy is None or grouping is None or grouping.repeated is None:
        return settings
    assert grouping.names is not None and settings.group_names is not None
    by_name = {grouping.names[g]: f for g, f in zip(grouping.groups, by_copy, strict=True)}
    of_columns = settings.factor_of_each_group()
    named = zip(settings.group_names, of_columns, strict=True)
    return replace(settings, group_factors=np.array([by_name.get(n, f) for n, f in named]))


def values_carried_over(
    argument: str, given: Any, default: float, group: Any, old: Layout, new: Layout
) -> Any:
    """Restate such an argument for an encoding that was learned again, given the old `group`."""
    grouping = read_groups(group, old)
    sources = counterparts(new, old)
    of_groups, rest = _named_groups_and_rest(given, grouping)
    if grouping is None or grouping.repeated is None or not of_groups:
        values = per_copy(argument, given, grouping, old, default)[: len(old.columns)]
        return np.append(values, default)[sources]
    # One value for a column cannot say what each of its groups has.
    values = np.append(per_column(argument, rest, old, np.nan), np.nan)[sources]
    of_columns = {new.columns[j]: values[j] for j in np.flatnonzero(~np.isnan(values))}
    regrouped = read_groups(carried_over(group, old, new), new)
    return of_columns | _named_groups_and_rest(of_groups, regrouped)[0]
