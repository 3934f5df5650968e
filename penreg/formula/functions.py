"""The allow-list: every function and operator that a formula can apply, apart from the user's."""

import functools
import sys
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.errors import PenregError, listing
from penreg.formula import transforms
from penreg.formula.values import (
    Factor,
    as_factor,
    as_numbers,
    from_series,
    gaps_in,
    label_of,
    logical,
)

Function = Callable[..., Any]


class _Callables(Mapping[str, Function]):
    def __init__(self, scope: Mapping[str, Any]) -> None:
        self._scope = scope

    def __getitem__(self, name: str) -> Function:
        if not callable(found := self._scope[name]):
            raise KeyError(name)
        return found

    def __iter__(self) -> Iterator[str]:
        return (name for name in list(self._scope) if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def caller_functions(depth: int) -> Mapping[str, Function]:
    """Return the functions visible `depth` frames above the caller, Python's built-ins apart."""
    frame = sys._getframe(depth + 1)
    return _Callables(ChainMap(frame.f_locals, frame.f_globals))


def given_functions(functions: Any) -> Mapping[str, Function]:
    """Check a `functions` argument, which stands in for the caller's scope."""
    functions = {} if functions is None else functions
    if not (isinstance(functions, Mapping) and all(map(callable, functions.values()))):
        raise PenregError("functions must be a dict from name to function: {'hinge': hinge}.")
    return functions


def _elementwise(function: Function, arity: int) -> Function:
    """Return `function` on numbers, with a gap in its result wherever an argument has one."""

    def apply(*arguments: Any) -> Any:
        # A further argument to a NumPy function would be an array to overwrite.
        if len(arguments) != arity:
            raise PenregError(f"it takes {arity} argument(s), not {len(arguments)}.")
        numbers = [as_numbers(argument) for argument in arguments]
        if any(number.ndim == 2 for number in numbers):
            numbers = [number[:, None] if number.ndim == 1 else number for number in numbers]
        result = function(*numbers)
        gaps = functools.reduce(np.logical_or, map(np.isnan, numbers))
        if result.dtype == bool and result.ndim == 1:
            return logical(result, gaps)
        return np.where(gaps, np.nan, result)[()]

    return apply


def _is_text(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, Factor) and not value.is_logical)


def _labels(value: Any) -> Any:
    """Return each row's label, with None for a gap."""
    if not isinstance(value, Factor | np.ndarray):
        return label_of(value) if pd.notna(value) else None
    factor = as_factor(value)
    return factor.per_row(np.array(factor.labels, dtype=object), None)


def _equality(function: np.ufunc) -> Function:
    def compare(left: Any, right: Any) -> Any:
        if not (_is_text(left) or _is_text(right)):
            return _elementwise(function, 2)(left, right)
        left, right = _labels(left), _labels(right)
        return logical(function(left, right), pd.isna(left) | pd.isna(right))

    return compare


def _among(x: Any, choices: Any) -> Factor:
    wanted = set(map(label_of, choices if isinstance(choices, list) else [choices]))
    factor = as_factor(x)
    return factor.recoded([label in wanted for label in factor.labels], (False, True))


def _sequence(first: float, last: float) -> list[float]:
    if np.ndim(first) or np.ndim(last) or not 0 <= last - first <= 10_000:
        raise PenregError("inside a call, ':' counts up from one number to another, as in 1:5.")
    return np.arange(first, last + 1e-10).tolist()


def _combine(*items: Any) -> list[Any]:
    flat = [each for item in items for each in (item if isinstance(item, list) else [item])]
    if not all(map(np.isscalar, flat)):
        raise PenregError("a list holds single numbers or strings, not columns.")
    return flat


def _negate(x: Any) -> Any:
    return [-item for item in x] if isinstance(x, list) else _elementwise(np.negative, 1)(x)


def _ifelse(test: Any, yes: Any, no: Any) -> Any:
    test = as_numbers(test)
    if _is_text(yes) or _is_text(no):
        chosen = np.where(test != 0, _labels(yes), _labels(no)).astype(object)
        chosen[np.isnan(test)] = None
        return as_factor(chosen)
    return np.where(np.isnan(test), np.nan, np.where(test != 0, as_numbers(yes), as_numbers(no)))


def _log(x: Any, base: Any = None) -> Any:
    return np.log(as_numbers(x)) if base is None else _log(x) / _log(base)


def _round(x: Any, digits: float = 0) -> Any:
    return np.round(as_numbers(x), int(digits))


def _clip(x: Any, low: Any, high: Any) -> Any:
    low, high = (None if bound is None else as_numbers(bound) for bound in (low, high))
    return np.clip(as_numbers(x), low, high)


def _as_numeric(x: Any) -> Any:
    if isinstance(x, Factor) and not x.is_logical:
        return x.used().per_row([float(label) for label in x.used().labels], np.nan)
    return as_numbers(x)


class _Treatment(NamedTuple):
    reference: Any = None


def _factor(x: Any, levels: Any = None, labels: Any = None) -> Factor:
    factor = as_factor(x)
    if levels is not None:
        levels = _distinct("levels", levels)
        known = set(map(label_of, levels))
        if unlisted := [label for label in factor.used().labels if label not in known]:
            raise PenregError(f"the data has {listing(unlisted)}, which levels= does not list.")
        factor = factor.with_levels([_as_integer(level) for level in levels])
    if labels is None:
        return factor
    if levels is None or len(_distinct("labels", labels)) != len(levels):
        raise PenregError("labels= needs levels= beside it, with one label for each level.")
    return Factor(factor.codes, labels)


def _as_integer(level: Any) -> Any:
    return int(level) if isinstance(level, float) and level.is_integer() else level


def _distinct(name: str, items: Any) -> list[Any]:
    if not isinstance(items, list) or len(set(map(label_of, items))) < len(items):
        raise PenregError(f"{name} must be a list without repeats, such as c('low', 'high').")
    return items


def _relevel(remember: transforms.Remember, x: Any, ref: Any) -> Factor:
    factor = as_factor(x)

    def check() -> list[float]:
        if label_of(ref) not in (present := factor.used().labels):
            raise PenregError(f"there is no level {label_of(ref)!r}, only {listing(present)}.")
        return []

    # New rows need not have the reference level, so only the training rows are checked.
    remember(check)
    return factor.with_levels(sorted(factor.levels, key=lambda v: label_of(v) != label_of(ref)))


def _contrast(
    remember: transforms.Remember,
    x: Any,
    contrast: Any = None,
    levels: Any = None,
    *,
    ref: Any = None,
    reference: Any = None,
) -> Factor:
    if contrast is not None and not isinstance(contrast, _Treatment):
        raise PenregError("name the reference level as in C(g, ref='b') or C(g, Treatment('b')).")
    named = [each for each in (ref, reference, contrast and contrast.reference) if each is not None]
    return _relevel(remember, _factor(x, levels), *named) if named else _factor(x, levels)


def _cut(
    x: Any, breaks: Any, labels: Any = None, *, right: bool = True, include_lowest: bool = False
) -> Factor:
    if not isinstance(breaks, list) or len(breaks) < 2 or not (np.diff(breaks) > 0).all():
        raise PenregError("breaks must be rising numbers, such as c(0, 18, 65, Inf).")
    x, n_bins = as_numbers(x), len(breaks) - 1
    codes = np.searchsorted(breaks, x, side="left" if right else "right") - 1
    brackets = [["(", "]"] if right else ["[", ")"] for _ in range(n_bins)]
    if include_lowest:
        codes[x == breaks[0 if right else -1]] = 0 if right else n_bins - 1
        brackets[0 if right else -1] = ["[", "]"]
    if labels is None:
        edges = [label_of(float(edge)) for edge in breaks]
        labels = [f"{a}{edges[k]},{edges[k + 1]}{b}" for k, (a, b) in enumerate(brackets)]
    if len(_distinct("labels", labels)) != n_bins:
        raise PenregError(f"{n_bins} intervals need {n_bins} labels.")
    return Factor(np.where(codes < n_bins, codes, -1), labels)


def call_own(function: Function, *arguments: Any, **options: Any) -> Any:
    """Call a user's function on pandas Series that it is free to change."""
    first = arguments[0] if arguments else None
    if not (isinstance(first, Factor) or (isinstance(first, np.ndarray) and first.ndim)):
        raise PenregError("its first argument must be a column.")
    n_rows = len(gaps_in(first))

    def given(value: Any) -> Any:
        if isinstance(value, Factor):
            return pd.Series(np.asarray(value.to_categorical()))
        if isinstance(value, np.ndarray):
            return pd.Series(value, copy=True) if value.ndim == 1 else value.copy()
        return _as_integer(value)

    result = function(*map(given, arguments), **{key: given(v) for key, v in options.items()})
    if np.ndim(result) not in (1, 2) or len(result) != n_rows:
        raise PenregError("it must return one value, or one row of numbers, for each row.")
    value = np.array(result, float) if np.ndim(result) == 2 else from_series(pd.Series(result))
    # A comparison inside the function would turn a gap into False.
    columns = [v for v in (*arguments, *options.values()) if isinstance(v, Factor | np.ndarray)]
    gaps = functools.reduce(np.logical_or, map(gaps_in, columns))
    if isinstance(value, Factor):
        return Factor(np.where(gaps, -1, value.codes), value.levels)
    return np.where(gaps if value.ndim == 1 else gaps[:, None], np.nan, value)


_NUMPY = """abs absolute arccos arccosh arcsin arcsinh arctan arctan2 arctanh cbrt ceil cos cosh
    deg2rad divide exp exp2 expm1 fabs floor floor_divide hypot log log10 log1p log2 logaddexp
    logical_and logical_not logical_or logical_xor maximum minimum mod multiply negative power
    rad2deg reciprocal rint sign sin sinh sqrt square add subtract tan tanh trunc"""
_SAME_IN_R = "abs cos cosh exp expm1 floor log10 log1p log2 sign sin sinh sqrt tan tanh trunc"
_R_NAMES = {
    **{name: name for name in _SAME_IN_R.split()},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{"ceiling": "ceil", "pmin": "minimum", "pmax": "maximum"},
}


def _numpy(name: str) -> Function:
    return _elementwise(getattr(np, name), getattr(np, name).nin)


OPERATORS: dict[str, Function] = {
    **{"+": _numpy("add"), "-": _numpy("subtract"), "*": _numpy("multiply")},
    **{"/": _numpy("divide"), "^": _numpy("power")},
    **{"%%": _numpy("mod"), "%/%": _numpy("floor_divide")},
    **{"&": _numpy("logical_and"), "|": _numpy("logical_or")},
    **{"<": _numpy("less"), "<=": _numpy("less_equal")},
    **{">": _numpy("greater"), ">=": _numpy("greater_equal")},
    **{"==": _equality(np.equal), "!=": _equality(np.not_equal)},
    **{"%in%": _among, ":": _sequence},
}
SIGNS: dict[str, Function] = {"-": _negate, "+": as_numbers, "!": _numpy("logical_not")}

# These take `remember` first.
LEARNERS: dict[str, Function] = {
    **{name: getattr(transforms, name) for name in ("scale", "center", "poly", "bs", "ns")},
    **{
        prefix + name: transforms.summary(getattr(np, name))
        for name in ("mean", "median", "min", "max")
        for prefix in ("", "np.")
    },
    "sd": transforms.summary(lambda x: np.std(x, ddof=1)),
    "np.std": transforms.summary(np.std),
    "quantile": transforms.summary(np.quantile),
    "standardize": transforms.scale,
    "C": _contrast,
    "relevel": _relevel,
}
FUNCTIONS: dict[str, Function] = {
    **{f"np.{name}": _numpy(name) for name in _NUMPY.split()},
    **{name: _numpy(numpy_name) for name, numpy_name in _R_NAMES.items()},
    **dict.fromkeys(("ifelse", "np.where"), _ifelse),
    **dict.fromkeys(("round", "np.round"), _round),
    **dict.fromkeys(("factor", "as.factor"), _factor),
    **dict.fromkeys(("is.na", "np.isnan"), lambda x: logical(gaps_in(x))),
    **{"I": lambda x: x, "log": _log, "np.clip": _clip, "as.numeric": _as_numeric},
    **{"c": _combine, "cut": _cut, "Treatment": _Treatment},
    **LEARNERS,
}
# These read a column's values as levels, whatever they look like.
FACTOR_MAKERS = ("C", "factor", "as.factor", "relevel")
CONSTANTS: dict[str, Any] = {
    **dict.fromkeys(("TRUE", "True"), True),
    **dict.fromkeys(("FALSE", "False"), False),
    **dict.fromkeys(("NULL", "None"), None),
    **dict.fromkeys(("NA", "np.nan"), np.nan),
    **dict.fromkeys(("Inf", "np.inf"), np.inf),
    **dict.fromkeys(("pi", "np.pi"), np.pi),
    "np.e": np.e,
}
