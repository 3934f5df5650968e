"""Comparisons and choices inside a formula, with R's coercion of truth values, numbers and text."""

from typing import Any

import numpy as np
import pandas as pd

from penreg.errors import PenregError, listing
from penreg.formula.arithmetic import Function, as_typed, elementwise, from_numpy, refuse_lists
from penreg.formula.factors import OrderOf, is_ordered, positions, truth_of
from penreg.formula.values import Factor, as_factor, as_numbers, label_of, logical


def _is_text(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, Factor) and not value.is_logical)


def _is_logical(value: Any) -> bool:
    return isinstance(value, bool) or (isinstance(value, Factor) and value.is_logical)


def _is_na(value: Any) -> bool:
    return isinstance(value, float) and bool(np.isnan(value))


def _labels(value: Any) -> Any:
    """Return each row's label, with None for a gap."""
    if not isinstance(value, Factor | np.ndarray):
        return label_of(value) if pd.notna(value) else None
    factor = as_factor(value)
    return factor.per_row(np.array(factor.labels, dtype=object), None)


def _with_truths(value: Any) -> Any:
    """Return text with R's "TRUE" and "FALSE" spelled as the labels of truth values are."""
    if isinstance(value, Factor):
        return Factor(value.codes, [truth_of(label) for label in value.labels])
    return truth_of(value)


def equal_labels(left: Any, right: Any) -> Any:
    """Compare numbers by value, and anything with text by its label."""
    if not (_is_text(left) or _is_text(right)):
        return from_numpy("equal")(left, right)
    return _same_label(left, right)


def _same_label(left: Any, right: Any) -> Factor:
    left, right = _labels(left), _labels(right)
    return logical(np.equal(left, right), pd.isna(left) | pd.isna(right))


def equal(left: Any, right: Any) -> Any:
    refuse_lists(left, right)
    left, right = (side[0] if isinstance(side, list) else side for side in (left, right))
    if (_is_logical(left) and _is_text(right)) or (_is_text(left) and _is_logical(right)):
        return _same_label(_with_truths(left), _with_truths(right))
    return equal_labels(as_typed(left, right), as_typed(right, left))


def not_equal(left: Any, right: Any) -> Any:
    return from_numpy("logical_not")(equal(left, right))


def among_labels(x: Any, choices: Any) -> Factor:
    wanted = set(map(label_of, choices if isinstance(choices, list) else [choices]))
    factor = as_factor(x)
    return factor.recoded([label in wanted for label in factor.labels], (False, True))


def among(x: Any, choices: Any) -> Factor:
    choices = choices if isinstance(choices, list) else [choices]
    if not (isinstance(x, Factor | np.ndarray) and all(map(np.isscalar, choices))):
        raise PenregError(
            "%in% takes a column, then a list such as c(1, 2). To compare two columns, use ==."
        )
    if not (_is_text(x) or any(map(_is_text, choices))):
        numbers = as_typed(as_numbers(x), choices)
        return logical(np.isin(numbers, as_numbers(choices)), np.isnan(numbers))
    if _is_logical(x):
        return among_labels(x, [truth_of(choice) for choice in choices])
    if not any(map(_is_text, choices)) and not all(map(_is_logical, choices)):
        # Among numbers, TRUE is 1.
        return among_labels(x, as_numbers(choices).tolist())
    in_r = [str(choice).upper() for choice in choices if isinstance(choice, bool)]
    return among_labels(x, choices + in_r)


def ordering(function: np.ufunc) -> Function:
    """Return a comparison of numbers, or of an ordered factor's levels by their positions."""

    def compare(order_of: OrderOf, left: Any, right: Any) -> Any:
        order = order_of(lambda: _shared_order(left, right))
        if order is not None:
            left, right = _rank(left, order), _rank(right, order)
        return elementwise(function, 2)(as_typed(left, right), as_typed(right, left))

    return compare


def _shared_order(left: Any, right: Any) -> list[str] | None:
    factors = [side for side in (left, right) if isinstance(side, Factor) and _is_text(side)]
    if not all(map(is_ordered, factors)):
        raise PenregError(
            "it needs numbers or an ordered factor, and these levels have no order. Make the "
            "column an ordered category, or write ordered(x, levels=c('low', 'high'))."
        )
    if len(factors) == 2 and factors[0].labels != factors[1].labels:
        raise PenregError("the two factors must have the same levels, in the same order.")
    return factors[0].labels if factors else None


def _rank(side: Any, order: list[str]) -> Any:
    if isinstance(side, Factor | np.ndarray):
        return positions(as_factor(side), order)
    if label_of(side) not in order:
        raise PenregError(f"there is no level {label_of(side)!r}, only {listing(order, 8)}.")
    return order.index(label_of(side)) + 1.0


def where(test: Any, yes: Any, no: Any) -> Any:
    """Choose text or numbers for each row. True and False count as 1 and 0."""
    refuse_lists(test, yes, no)
    test = as_numbers(test)
    if _is_text(yes) or _is_text(no):
        chosen = np.where(test != 0, _labels(yes), _labels(no)).astype(object)
        chosen[np.isnan(test)] = None
        return as_factor(chosen)
    return np.where(np.isnan(test), np.nan, np.where(test != 0, as_numbers(yes), as_numbers(no)))


def ifelse(test: Any, yes: Any, no: Any) -> Any:
    chosen = where(test, yes, no)
    if all(_is_logical(choice) or _is_na(choice) for choice in (yes, no)):
        return as_logical(chosen)
    return chosen


def as_logical(x: Any) -> Any:
    return from_numpy("not_equal")(x, 0.0)
