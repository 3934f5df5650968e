"""Declare a function's arguments by a record, and explain those of other packages."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from penreg.errors import PenregError, listing, suggestion

Arguments = ParamSpec("Arguments")
Record = TypeVar("Record")
Result = TypeVar("Result")

# Our names for each of theirs. The first that the function takes is meant.
_OUR_NAMES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("s", "lambda", "lambda_", "lam", "lambdas"), ("lam", "lambdas")),
    **dict.fromkeys(("nlambda", "n_alphas"), ("n_lambdas",)),
    **dict.fromkeys(("nfolds", "foldid", "cv", "n_splits"), ("folds",)),
    **dict.fromkeys(("type_measure", "scoring"), ("measure",)),
    **dict.fromkeys(("dfmax", "pmax"), ("max_features", "n_features")),
    **dict.fromkeys(("newx", "newdata"), ("new",)),
    **dict.fromkeys(("l1_ratio", "l1_wt", "alpha"), ("alpha", "alphas")),
    "x": ("X", "new"),
    "alphas": ("lambdas", "lam"),
    "eps": ("lambda_min_ratio",),
    "thresh": ("tol",),
    "lower_limits": ("lower",),
    "upper_limits": ("upper",),
    "newoffset": ("offset",),
    "newstrata": ("strata",),
    "cox_ties": ("ties",),
    "fit_intercept": ("intercept",),
    "sample_weight": ("weights",),
    "normalize": ("standardize", "standardized"),
    "random_state": ("seed",),
    "n_repeats": ("repeats",),
    "parallel": ("n_jobs",),
    "trace_it": ("progress",),
    "verbose": ("progress",),
    "na_action": ("missing",),
    "cluster": ("groups",),
    "vcov": ("cov",),
}
# What to do where the function has no such argument under any name.
_ADVICE: dict[str, str] = {
    **{
        name: f"It belongs to cross-validation: path.cv({name}=...)."
        for name in ("folds", "measure", "repeats", "seed", "n_jobs")
    },
    **{
        name: f"It belongs to the fit: fit(..., {name}=...)."
        for name in (
            *("family", "weights", "n_lambdas", "lambda_min_ratio", "penalty_factor", "lower"),
            *("upper", "max_features", "standardize", "relax", "ties", "tol", "progress"),
            "penalty",
        )
    },
    "alpha": "The lasso's share is fit(..., alpha=...), and the strength is path.at(lam).",
    "lam": "Lambdas are fitted by fit(..., lambdas=...), and one is chosen by path.at(lam).",
    "offset": "Put it in the formula, as in 'y ~ x + offset(log(years))', or give it to fit_xy.",
    "exposure": "Its log is an offset, as in 'y ~ x + offset(log(years))'.",
    "intercept": "To leave the intercept out, end the formula with '- 1'.",
    "strata": "Put it in the formula: 'Surv(time, status) ~ x + strata(g)'.",
    "groups": "Put it in the formula, as in 'y ~ x + cluster(id)', or give cv(groups=...).",
    "gamma": "To relax, use path.at(lam, gamma=...). MCP's gamma is penreg.MCP(concavity=...).",
    "X": "For a matrix and a response, call fit_xy(X, y).",
    "y": "For a matrix and a response, call fit_xy(X, y).",
    "exclude": "Give those columns a penalty_factor of inf.",
    "concavity": "It belongs to the penalty: penalty=penreg.MCP(concavity=...).",
    "within": "It belongs to the penalty: penalty=penreg.SparseGroup(within=...).",
    "positive": "For coefficients of 0 or more, fit with lower=0.",
    "c": "The strength is lambda, which is 1 / (C * rows): path.at(lam).",
    "type_multinomial": "Use family=penreg.Multinomial(grouped=True).",
    "standardize_response": "Use family=penreg.MultiGaussian(standardize_response=True).",
    "keep": "The held-out predictions are always there: cv.out_of_fold().",
    "interval": "It rests on held-out errors: path.cv().predict(new, interval=0.9).",
    "exponentiate": "Ratios come from to_frame(exponentiate=True) and penreg.table.",
    "exact": "A lambda off the grid is always solved for. Leave it out.",
    **dict.fromkeys(("maxit", "max_iter"), "A fit runs until it meets tol. Leave it out."),
}


# Where to find a method that only some results have.
_METHODS_ELSEWHERE: dict[str, str] = {
    **{
        name: f"It belongs to the path that fit returns: path.{name}(), or cv.path.{name}()."
        for name in ("inference", "stability")
    },
    "validate": "It repeats the choice of lambda too, so call path.cv().validate().",
}


class ExplainsMethods:
    """A result that says which other result has a method that it lacks."""

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name in _METHODS_ELSEWHERE:
                fault = f"A {type(self).__name__} has no {name}()."
                raise AttributeError(f"{fault} {_METHODS_ELSEWHERE[name]}")
            # This raises the first error again, which may be a property's own.
            return object.__getattribute__(self, name)


class UnknownArgument(PenregError, TypeError):
    """A keyword that the function does not take."""


def explains_arguments(
    forwards_to: Callable[..., Any] | None = None,
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Make a function answer an unknown keyword with the right one. It adds one stack frame.

    `forwards_to` is the function that receives its `**options`.
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        known = dict.fromkeys(_keywords(function) + _keywords(forwards_to or function))

        @functools.wraps(function)
        def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            if unknown := [name for name in kwargs if name not in known]:
                faults = [_explained(name, function.__name__, known) for name in unknown]
                raise UnknownArgument("\n".join(faults))
            return function(*args, **kwargs)

        return checked

    return decorate


def takes(
    record: Callable[Arguments, Record],
) -> Callable[[Callable[[Record], Result]], Callable[Arguments, Result]]:
    """Give a function of one dataclass that class's fields as arguments. It adds a stack frame."""

    def decorate(function: Callable[[Record], Result]) -> Callable[Arguments, Result]:
        returned = inspect.signature(function).return_annotation
        signature = inspect.signature(record).replace(return_annotation=returned)
        required = [one.name for one in signature.parameters.values() if one.default is one.empty]

        @functools.wraps(function)
        def called(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            if len(args) + len(kwargs.keys() & required) != len(required):
                raise TypeError(
                    f"{function.__name__}() takes {' and '.join(required)}, and all else by name."
                )
            return function(record(*args, **kwargs))

        called.__signature__ = signature  # type: ignore[attr-defined]
        called.__annotations__ = {one.name: one.annotation for one in signature.parameters.values()}
        called.__annotations__["return"] = returned
        return called

    return decorate


def _keywords(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [one.name for one in parameters if one.kind != one.VAR_KEYWORD and one.name != "self"]


def _explained(name: str, function: str, known: Collection[str]) -> str:
    fault = f"{function}() has no argument {name!r}."
    theirs = name.replace(".", "_").casefold()
    candidates = _OUR_NAMES.get(theirs, (theirs,))
    for ours in candidates:
        if ours in known:
            return f"{fault} Here it is called {ours!r}."
    if candidates[0] in _ADVICE:
        return f"{fault} {_ADVICE[candidates[0]]}"
    return fault + (suggestion(name, known) or f" It takes {listing(known, len(known))}.")
