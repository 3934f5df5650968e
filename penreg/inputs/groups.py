"""Read `group`: True for the formula's terms, a label for each column, or a dict of named groups.

Named groups may overlap. Each then gets its own copy of a column, and a column's coefficient is the
sum over its copies (the latent group lasso of Jacob, Obozinski and Vert 2009).
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from penreg.arrays import Floats, Indices
from penreg.design import Layout
from penreg.errors import PenregError, listing
from penreg.groupings import columns_of_copies
from penreg.inputs.columns import (
    columns_named,
    counterparts,
    group_codes,
    refuse_columns,
)
from penreg.penalties import Penalty


class ColumnGroups(NamedTuple):
    """As in `Settings`: the group of each copy of a column, and the column of each further copy."""

    groups: Indices
    repeated: Indices | None = None
    #: A name for each group, if the user has given names.
    names: tuple[str, ...] | None = None

    @property
    def column_of_copy(self) -> Indices:
        n_further = 0 if self.repeated is None else len(self.repeated)
        return columns_of_copies(len(self.groups) - n_further, self.repeated)


def read_groups(given: Any, layout: Layout) -> ColumnGroups | None:
    if isinstance(given, Mapping):
        return _of_named(_members_by_name(given, layout), layout)
    if given is None or isinstance(given, bool | np.bool_):
        if not given:
            return None
        codes = layout.term_of_column
    else:
        codes = group_codes(given, layout)
    refuse_columns(codes < 0, layout, "group must have a label for every column")
    return ColumnGroups(pd.factorize(codes)[0].astype(np.intp))


def _members_by_name(given: Mapping[Any, Any], layout: Layout) -> dict[str, Indices]:
    if not given or len(set(map(str, given))) < len(given):
        raise PenregError("group must name one or more groups, each once: {'P1': ['a', 'b']}.")
    find = columns_named("group", layout)
    members = {}
    for name, listed in given.items():
        if not (isinstance(listed, str) or is_list_like(listed)):
            raise PenregError(
                f"group[{name!r}] must list the group's terms or columns, not be {listed!r}. To "
                "give each column a label instead, pass a list or a Series."
            )
        columns = [
            j for one in ([listed] if isinstance(listed, str) else listed) for j in find(one)
        ]
        if not columns:
            raise PenregError(f"group[{name!r}] is empty. List its columns, or leave it out.")
        members[str(name)] = np.unique(np.array(columns, dtype=np.intp))
    return members


def _of_named(members: Mapping[str, Indices], layout: Layout) -> ColumnGroups:
    columns = np.concatenate(list(members.values()))
    groups = np.repeat(np.arange(len(members)), [len(one) for one in members.values()])
    alone = np.setdiff1d(np.arange(len(layout.columns)), columns)
    terms = layout.term_of_column[alone]
    # The columns of a pair of s() can only enter together.
    is_in_pair = np.isin(terms, layout.pairs.shaped)
    is_first = ~is_in_pair | (np.diff(terms, prepend=-1) != 0)
    names_if_alone = [
        layout.terms[terms[k]] if is_in_pair[k] else layout.columns[alone[k]]
        for k in np.flatnonzero(is_first).tolist()
    ]
    if taken := [name for name in names_if_alone if name in members]:
        raise PenregError(
            f"The group {listing(taken)} has the name of a column that is in no group, and so is a "
            "group by itself. Rename the group, or add the column to it."
        )
    columns = np.append(columns, alone)
    groups = np.append(groups, len(members) + np.cumsum(is_first) - 1)
    firsts = np.unique(columns, return_index=True)[1]
    further = np.setdiff1d(np.arange(len(columns)), firsts)
    return ColumnGroups(
        groups[np.append(firsts, further)],
        columns[further] if len(further) else None,
        (*members, *names_if_alone),
    )


def dummies_in_groups(groups: Indices, layout: Layout) -> Indices | None:
    """Return `Settings.factor_of_dummy`, in which a factor has the number of its term."""
    if not (layout.intercept and layout.reference_levels):
        return None
    terms = layout.term_of_column
    is_factor = layout.terms_with_reference()
    is_split = (np.diff(terms) == 0) & (np.diff(groups[: len(terms)]) != 0)
    is_factor[terms[1:][is_split]] = False
    return np.where(is_factor[terms], terms, -1)


def carried_over(given: Any, old: Layout, new: Layout) -> Any:
    """Restate `group` for an encoding that was learned again, and may have other columns."""
    if given is None or isinstance(given, bool | np.bool_):
        return given
    sources = counterparts(new, old)
    if not isinstance(given, Mapping):
        codes = group_codes(given, old)
        alone = codes.max() + 1 + np.arange(len(sources))
        return np.where(sources < 0, alone, codes[sources])
    restated = {
        name: [new.columns[j] for j in np.flatnonzero(np.isin(sources, columns))]
        for name, columns in _members_by_name(given, old).items()
    }
    return {name: columns for name, columns in restated.items() if columns} or False


def require_solvable(
    grouping: ColumnGroups,
    layout: Layout,
    penalty: Penalty,
    factors: Floats | None,
    bounds: Floats | None,
) -> None:
    """`factors` has one for each copy of a column."""
    groups = grouping.groups
    columns = grouping.column_of_copy
    sizes = np.bincount(groups)[groups]

    def refuse(by_copy: Any, fault: str) -> None:
        refuse_columns(np.bincount(columns, by_copy) > 0, layout, fault)

    if bounds is not None:
        is_bounded = np.isfinite(bounds[:, columns]).any(axis=0)
        is_shared = np.bincount(columns)[columns] > 1
        refuse(is_bounded & is_shared, "lower and upper are not supported on a shared column")
        if penalty.orthonormalizes:
            fault = "lower and upper are not supported on a group of several columns"
            refuse(is_bounded & (sizes > 1), f"{fault}, but for penalty=SparseGroup(...)")
    if factors is not None:
        of_group = np.empty(len(groups))
        of_group[groups] = factors
        refuse(factors != of_group[groups], "penalty_factor must be equal within a group")
