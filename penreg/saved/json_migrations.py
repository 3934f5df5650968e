"""Bring the file of an earlier format up to the current one, before it is read."""

from collections.abc import Callable

from penreg.errors import PenregError
from penreg.formula.migration import upgrade_saved
from penreg.inputs.arrays import apart_from_intercept
from penreg.reading.entries import Entries

VERSION = 2


def _restate_expressions(entries: Entries) -> None:
    if entries.is_null("formula"):
        return
    formula = entries.part("formula")
    own = formula.list_of("functions", str)
    for variable in formula.parts("variables"):
        variable.of_type("code", str)
        variable.of_type("state", list)
        try:
            upgrade_saved(variable.saved, own)
        except PenregError:
            variable.require("code", False)


def _rename_intercept_column(entries: Entries) -> None:
    """Version 1 gave a matrix's column "Intercept" the same name as the model's own."""
    if entries.is_null("matrix"):
        return
    matrix = entries.part("matrix")
    if matrix.is_null("names") or not matrix.of_type("intercept", bool):
        return
    columns = tuple(matrix.list_of("names", str))
    renamed = dict(zip(columns, apart_from_intercept(columns), strict=True))
    names = entries.part("coefficients").list_of("names", str)
    names[:] = [renamed.get(name, name) for name in names]


def _mark_shares_unknown(entries: Entries) -> None:
    if not entries.is_null("formula"):
        entries.part("formula").saved["shares"] = None


def _add_weightless_levels(entries: Entries) -> None:
    if not entries.is_null("formula"):
        entries.part("formula").saved["weightless_levels"] = None


def _add_levels(entries: Entries) -> None:
    entries.saved["levels"] = {"effects": [], "variances": [], "dispersion": None}
    if not entries.is_null("formula"):
        entries.part("formula").saved.update(fixed=[], random=[])


def _add_hierarchy(entries: Entries) -> None:
    entries.part("fit").saved["hierarchy"] = False
    if not entries.is_null("formula"):
        for variable in entries.part("formula").parts("variables"):
            variable.saved["margin"] = None


def _keep_cox_conventions(entries: Entries) -> None:
    """Users hold cut-offs on the risks of version 1, which did not record the follow-up."""
    if not entries.is_null("baseline"):
        family = entries.part("family").saved
        family.setdefault("event_is_two", False)
        family.update(is_centred=False, ends_with_follow_up=False)
        entries.part("baseline").saved["follow_up"] = None


def _add_penalty(entries: Entries) -> None:
    entries.part("fit").saved.update(penalty={"name": "elastic net"}, selected_groups=None)


def _mark_profiles_unknown(entries: Entries) -> None:
    entries.saved["profiles"] = None


#: What turns a file of each version into the next. A step edits `entries.saved` in place.
_STEPS: dict[int, list[Callable[[Entries], None]]] = {
    1: [
        _restate_expressions,
        _mark_shares_unknown,
        _add_weightless_levels,
        _rename_intercept_column,
        _add_levels,
        _keep_cox_conventions,
        _add_penalty,
        _mark_profiles_unknown,
        _add_hierarchy,
    ],
}


def migrate(entries: Entries, version: int) -> None:
    for earlier in range(version, VERSION):
        for step in _STEPS[earlier]:
            step(entries)
