"""Make factors inside a formula, and turn them into numbers.

A function that depends on the order of levels takes `order_of` first. In training, `order_of(f)`
stores and returns the labels `f()`, or None; on new rows it returns the stored ones. So new rows
may hold plain text, or only some of the levels.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats
from penreg.errors import PenregError, listing
from penreg.formula.arithmetic import as_typed
from penreg.formula.transforms import Remember, column_of, present_in, whole_number
from penreg.formula.values import Factor, as_factor, as_numbers, gaps_in, label_of

OrderOf = Callable[[Callable[[], list[str] | None]], list[str] | None]

#: With this many significant digits, any two floats differ.
ALL_DIGITS = 17
# As in R, cut(x, 4) widens the range by this share, so that both ends lie inside.
_MARGIN = 1e-3


@dataclass(frozen=True, eq=False)
class Declared(Factor):
    """What R calls a factor: a category or the result of factor(), as opposed to plain text."""

    is_ordered: bool = field(default=False, kw_only=True)


class Treatment(NamedTuple):
    reference: Any = None


def declared(factor: Factor, is_ordered: bool = False) -> Declared:
    return Declared(factor.codes, factor.levels, is_ordered=is_ordered)


def is_ordered(value: Any) -> bool:
    return isinstance(value, Declared) and value.is_ordered


def as_integer(level: Any) -> Any:
    return int(level) if isinstance(level, float) and level.is_integer() else level


def truth_of(text: Any) -> Any:
    """Return the truth value that R writes as this text, or else the argument."""
    return {"TRUE": True, "FALSE": False}.get(text, text) if isinstance(text, str) else text


def _distinct(name: str, items: Any) -> list[Any]:
    if not isinstance(items, list) or len(set(map(label_of, items))) < len(items):
        raise PenregError(f"{name} must be a list without repeats, such as c('low', 'high').")
    return items


def _with_listed_levels(order_of: OrderOf, factor: Factor, levels: Any) -> Factor:
    levels = _distinct("levels", levels)
    if factor.is_logical:
        levels = [bool(v) if v in (0, 1) else v for v in map(truth_of, levels)]

    def check() -> None:
        if unlisted := factor.absent_from(levels):
            raise PenregError(f"the data has {listing(unlisted)}, which levels= does not list.")

    # Only the training rows are checked. In a new row, such a value is a new level.
    order_of(check)
    return factor.with_levels([as_integer(level) for level in levels])


def _with_new_levels(listed: Factor, given: Factor) -> Factor:
    """Give a level of its own to each value of `given` that `listed` has none for."""
    is_new = (listed.codes < 0) & (given.codes >= 0)
    if not is_new.any():
        return listed
    new = Factor(np.where(is_new, given.codes, -1), given.levels).used()
    taken = set(listed.labels)
    labels = [f"{label} (not listed)" if label in taken else label for label in new.labels]
    codes = np.where(is_new, len(listed.levels) + new.codes, listed.codes)
    return Factor(codes, [*listed.levels, *labels])


def _in_order(factor: Factor, order: list[str]) -> Factor:
    if unseen := factor.absent_from(order):
        raise PenregError(
            f"the level {listing(unseen)} has no place among those that the model was fitted on, "
            f"{listing(order, 8)}. Correct the level, or make it missing."
        )
    return factor.with_levels(order)


def positions(factor: Factor, order: list[str]) -> Floats:
    """Return the place of each row's level in `order`, from 1."""
    return _in_order(factor, order).per_row(np.arange(1.0, len(order) + 1), np.nan)


def factor(
    order_of: OrderOf, x: Any, levels: Any = None, labels: Any = None, *, ordered: Any = None
) -> Factor:
    result = given = as_factor(x)
    if levels is not None:
        result = _with_listed_levels(order_of, result, levels)
    elif labels is not None:
        present = result.used().labels
        result = result.with_levels(order_of(lambda: present) or [])
    elif not result.is_logical:
        result = result.used()
    if labels is not None:
        if not isinstance(labels, list) or len(labels) != len(result.levels):
            raise PenregError(f"labels= needs one label for each level: {listing(result.labels)}.")
        # Levels that are given the same label merge.
        merged = list({label_of(label): label for label in labels}.values())
        result = Factor(result.codes, labels).with_levels(merged)
    if levels is not None or labels is not None:
        result = _with_new_levels(result, given)
    return declared(result, is_ordered(x) if ordered is None else bool(ordered))


def ordered(order_of: OrderOf, x: Any, levels: Any = None, labels: Any = None) -> Factor:
    return factor(order_of, x, levels, labels, ordered=True)


def keeping_levels(order_of: OrderOf, x: Any, levels: Any = None, labels: Any = None) -> Factor:
    """Return R's as.factor, which leaves a factor's unused levels in."""
    if isinstance(x, Declared) and levels is None and labels is None:
        return x
    return factor(order_of, x, levels, labels)


def as_character(x: Any) -> Factor:
    found = as_factor(x)
    return as_factor(found.per_row(np.array(found.labels, dtype=object), None))


def _with_reference(remember: Remember, x: Factor, ref: Any) -> Factor:
    ref = truth_of(ref) if x.is_logical else ref
    code = Factor(np.zeros(1, dtype=np.intp), [ref]).with_levels(x.levels).codes[0]
    label = label_of(ref) if code < 0 else x.labels[code]

    def check() -> list[float]:
        if label not in (present := x.used().labels):
            raise PenregError(f"there is no level {label!r}, only {listing(present)}.")
        return []

    # New rows need not have the reference level, so only the training rows are checked.
    remember(check)
    return declared(x.with_levels(sorted(x.levels, key=lambda level: label_of(level) != label)))


def relevel(remember: Remember, x: Any, ref: Any) -> Factor:
    """Put a level first. As in R, a number is the level's position in a factor."""
    found = as_factor(x)
    is_position = isinstance(ref, float) and ref in range(1, len(found.levels) + 1)
    is_text = any(isinstance(level, str) for level in found.levels)
    if is_position and (isinstance(x, Declared) or (is_text and label_of(ref) not in found.labels)):
        ref = found.levels[int(ref) - 1]
    return _with_reference(remember, found, ref)


def contrast(
    order_of: OrderOf,
    remember: Remember,
    x: Any,
    contrast: Any = None,
    levels: Any = None,
    *,
    ref: Any = None,
    reference: Any = None,
) -> Factor:
    """Return patsy's C, whose reference is always a label."""
    if contrast is not None and not isinstance(contrast, Treatment):
        raise PenregError("name the reference level as in C(g, ref='b') or C(g, Treatment('b')).")
    named = [each for each in (ref, reference, contrast and contrast.reference) if each is not None]
    found = as_factor(x)
    if levels is not None:
        found = _with_new_levels(_with_listed_levels(order_of, found, levels), found)
    return _with_reference(remember, found, *named) if named else declared(found, is_ordered(x))


def interaction(first: Any, *others: Any, sep: str = ".", drop: bool = True) -> Factor:
    """Return a level for each combination that occurs, the first factor varying fastest."""
    crossed = as_factor(first)
    for other in map(as_factor, others):
        size = len(crossed.levels)
        gaps = gaps_in(crossed) | gaps_in(other)
        pairs = as_factor(np.where(gaps, np.nan, other.codes.astype(float) * size + crossed.codes))
        members = (divmod(int(pair), size) for pair in pairs.levels)
        labels = [f"{crossed.labels[fast]}{sep}{other.labels[slow]}" for slow, fast in members]
        if len(set(labels)) < len(labels):
            raise PenregError(f"{sep!r} in the levels gives two of them one name. Choose a sep=.")
        crossed = Factor(pairs.codes, labels)
    return declared(crossed)


def cut(
    remember: Remember,
    x: Any,
    breaks: Any,
    labels: Any = None,
    *,
    right: bool = True,
    include_lowest: bool = False,
    dig_lab: Any = 6,
    ordered_result: bool = False,
    v1: bool = False,
) -> Any:
    x = column_of(x)
    if isinstance(breaks, list) and not v1:
        x = as_typed(x, breaks)
    if isinstance(breaks, float):
        count = whole_number("the number of intervals", breaks, 2)
        edges = remember(lambda: _equal_intervals(present_in(x), count))
        # A new value beyond the training range joins the interval at that end.
        codes = np.searchsorted(edges[1:-1], x, side="left" if right else "right")
        codes[np.isnan(x)] = -1
    else:
        edges = np.sort(as_numbers(breaks if isinstance(breaks, list) else []))
        if len(edges) < 2 or not (np.diff(edges) > 0).all():
            raise PenregError(
                "breaks must be a number of intervals, or different numbers such as "
                "c(0, 18, 65, Inf). For quantiles that tie, write unique(quantile(...))."
            )
        codes = np.searchsorted(edges, x, side="left" if right else "right") - 1
        if include_lowest:
            codes[x == edges[0 if right else -1]] = 0 if right else len(edges) - 2
        codes[codes == len(edges) - 1] = -1
    if labels is False:
        return np.where(codes < 0, np.nan, codes + 1)
    if labels is None:
        digits = whole_number("dig.lab", dig_lab, 1, ALL_DIGITS)
        labels = interval_labels(edges, digits, right, include_lowest)
    if len(_distinct("labels", labels)) != len(edges) - 1:
        raise PenregError(f"{len(edges) - 1} intervals need {len(edges) - 1} labels.")
    return Declared(codes, labels, is_ordered=bool(ordered_result))


def _equal_intervals(x: Floats, count: int) -> Floats:
    if np.ptp(x) == 0:
        raise PenregError("it needs a range of values.")
    edges = np.linspace(x.min(), x.max(), count + 1)
    edges[0] -= _MARGIN * np.ptp(x)
    edges[-1] += _MARGIN * np.ptp(x)
    return edges


def interval_labels(edges: Floats, least_digits: int, right: bool, closed: bool) -> list[str]:
    for digits in range(least_digits, ALL_DIGITS + 1):
        shown = [e if e.is_integer() else float(f"{e:.{digits}g}") for e in edges.tolist()]
        if len(set(shown)) == len(shown):
            break
    brackets = ["(]" if right else "[)"] * (len(edges) - 1)
    if closed:
        brackets[0 if right else -1] = "[]"
    return [
        f"{opening}{label_of(shown[k])},{label_of(shown[k + 1])}{closing}"
        for k, (opening, closing) in enumerate(map(tuple, brackets))
    ]


def _spelled_number(label: str) -> float | None:
    try:
        return float(label)
    except ValueError:
        return None


def as_numeric(order_of: OrderOf, x: Any) -> Any:
    """Return the number that each label spells or, if none of a factor's does, its position."""
    if not isinstance(x, Factor):
        return x if isinstance(x, list) else as_numbers(x)[()]
    is_words = not x.is_logical and all(_spelled_number(label) is None for label in x.labels)
    if order := order_of(lambda: x.labels if isinstance(x, Declared) and is_words else None):
        return positions(x, order)
    if x.is_logical:
        return as_numbers(x)
    x = x.used()
    if words := [label for label in x.labels if _spelled_number(label) is None]:
        raise PenregError(
            f"{listing(words, 3)} is not a number. Correct it or, for the position of each level, "
            "write as.integer(factor(x))."
        )
    return x.per_row([float(label) for label in x.labels], np.nan)


def as_whole(order_of: OrderOf, x: Any) -> Any:
    """Return R's as.integer: a factor's positions, or numbers without their fractions."""
    if order := order_of(lambda: x.labels if isinstance(x, Declared) else None):
        return positions(as_factor(x), order)
    return np.trunc(as_numeric(order_of, x))
