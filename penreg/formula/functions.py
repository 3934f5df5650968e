"""The allow-list: every function and operator that a formula can apply, apart from the user's."""

import functools
import sys
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from penreg.errors import PenregError
from penreg.formula import arithmetic, conditions, dates, factors, smooths, steps, transforms
from penreg.formula.arithmetic import Function, from_numpy
from penreg.formula.values import Factor, from_series, gaps_in, logical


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
        return factors.as_integer(value)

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


def _unique(items: Any) -> list[Any]:
    if not isinstance(items, list):
        raise PenregError("it takes a list, as in unique(quantile(x, c(0, 0.5, 1))).")
    return list(dict.fromkeys(items))


_NUMPY = """abs absolute arccos arccosh arcsin arcsinh arctan arctan2 arctanh cbrt ceil cos cosh
    deg2rad divide exp exp2 expm1 fabs floor floor_divide hypot log log10 log1p log2 logaddexp
    logical_and logical_not logical_or logical_xor maximum minimum mod multiply negative power
    rad2deg reciprocal rint sign sin sinh sqrt square add subtract tan tanh trunc"""
_SAME_IN_R = "abs cos cosh exp expm1 floor log10 log1p log2 sign sin sinh sqrt tan tanh trunc"
_R_NAMES = {
    **{name: name for name in _SAME_IN_R.split()},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    **{"ceiling": "ceil", "xor": "logical_xor"},
}
_SCIPY_NAMES = {
    "plogis": "expit",
    "qlogis": "logit",
    "pnorm": "ndtr",
    "qnorm": "ndtri",
    "lgamma": "gammaln",
}

# These take `order_of` first.
ORDERINGS: dict[str, Function] = {
    "<": conditions.ordering(np.less),
    "<=": conditions.ordering(np.less_equal),
    ">": conditions.ordering(np.greater),
    ">=": conditions.ordering(np.greater_equal),
}
OPERATORS: dict[str, Function] = {
    "+": from_numpy("add"),
    "-": from_numpy("subtract"),
    "*": from_numpy("multiply"),
    "/": from_numpy("divide"),
    "^": from_numpy("power"),
    "%%": from_numpy("mod"),
    "%/%": from_numpy("floor_divide"),
    "&": from_numpy("logical_and"),
    "|": from_numpy("logical_or"),
    "==": conditions.equal,
    "!=": conditions.not_equal,
    "%in%": conditions.among,
    ":": arithmetic.sequence,
    **ORDERINGS,
}
SIGNS: dict[str, Function] = {
    "-": from_numpy("negative"),
    "+": from_numpy("positive"),
    "!": from_numpy("logical_not"),
}

# These are terms of their own. They take the weights of the training rows, and then `remember`.
SHAPES: dict[str, Function] = {"s": smooths.smooth, "steps": steps.steps}
# These take `remember` first.
LEARNERS: dict[str, Function] = {
    **SHAPES,
    **{name: getattr(transforms, name) for name in ("scale", "center", "poly", "bs", "ns")},
    **{
        prefix + name: transforms.summary(getattr(np, name))
        for name in ("mean", "median", "min", "max")
        for prefix in ("", "np.")
    },
    "sd": transforms.summary(lambda x: np.std(x, ddof=1)),
    "var": transforms.summary(lambda x: np.var(x, ddof=1)),
    "IQR": transforms.summary(lambda x: np.ptp(np.quantile(x, [0.25, 0.75]))),
    "np.std": transforms.summary(np.std),
    "quantile": transforms.quantile,
    "range": transforms.extremes,
    "standardize": transforms.scale,
    "C": factors.contrast,
    "relevel": factors.relevel,
    "cut": factors.cut,
}
# These take `order_of` first, and then `remember` if they are also learners.
LEVEL_READERS: dict[str, Function] = {
    "C": factors.contrast,
    "factor": factors.factor,
    "droplevels": factors.factor,
    "as.factor": factors.keeping_levels,
    "ordered": factors.ordered,
    "as.ordered": factors.ordered,
    "as.numeric": factors.as_numeric,
    "as.double": factors.as_numeric,
    "as.integer": factors.as_whole,
}
OFFERED: dict[str, Function] = {
    **{f"np.{name}": from_numpy(name) for name in _NUMPY.split()},
    **{name: from_numpy(numpy_name) for name, numpy_name in _R_NAMES.items()},
    **{name: arithmetic.from_scipy(scipy_name) for name, scipy_name in _SCIPY_NAMES.items()},
    **dict.fromkeys(("is.na", "np.isnan"), lambda x: logical(gaps_in(x))),
    "I": lambda x: x,
    "c": arithmetic.combine,
    "seq": arithmetic.sequence,
    "unique": _unique,
    "log": arithmetic.log,
    "round": arithmetic.r_round,
    "signif": arithmetic.signif,
    "pmin": arithmetic.row_extreme(np.minimum, np.fmin),
    "pmax": arithmetic.row_extreme(np.maximum, np.fmax),
    "np.round": arithmetic.numpy_round,
    "np.clip": arithmetic.clip,
    "np.where": conditions.where,
    "ifelse": conditions.ifelse,
    "as.logical": conditions.as_logical,
    "as.character": factors.as_character,
    "interaction": factors.interaction,
    "Treatment": factors.Treatment,
    "as.Date": dates.as_date,
    "difftime": dates.difftime,
    **LEARNERS,
    **LEVEL_READERS,
}
FUNCTIONS: dict[str, Function] = {
    **OFFERED,
    # What stored expressions of the first release are restated with.
    "v1.equal": conditions.equal_labels,
    "v1.isin": conditions.among_labels,
    **{
        f"v1.{name}": from_numpy(name)
        for name in ("less", "less_equal", "greater", "greater_equal")
    },
    "v1.log": arithmetic.log_ratio,
}
# These read a column's values as levels, whatever they look like.
FACTOR_MAKERS = (
    *("C", "factor", "as.factor", "ordered", "as.ordered", "droplevels", "relevel"),
    *("interaction", "as.character"),
)
# These take text that looks like numbers or dates.
CONVERTERS = ("as.numeric", "as.double", "as.integer", "as.Date", "difftime")
CONSTANTS: dict[str, Any] = {
    **dict.fromkeys(("TRUE", "True"), True),
    **dict.fromkeys(("FALSE", "False"), False),
    **dict.fromkeys(("NULL", "None"), None),
    **dict.fromkeys(("NA", "np.nan"), np.nan),
    **dict.fromkeys(("Inf", "np.inf"), np.inf),
    **dict.fromkeys(("pi", "np.pi"), np.pi),
    "np.e": np.e,
}
