"""The methods of inference, and which of them a problem allows."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from penreg.errors import PenregError, require_choice
from penreg.inference import double, full_sample, split
from penreg.inference.estimates import Estimates, Request
from penreg.inference.levels import require_supported_levels
from penreg.inference.pooling import on_each_frame
from penreg.solver import Problem

_FEWEST_ROWS = 20


class Method(NamedTuple):
    #: Returns what rules the method out, if anything does.
    obstacle: Callable[[Problem, Request], str | None]
    run: Callable[[Problem, Request], Estimates]


#: In order of preference.
METHODS = {
    "debiased": Method(full_sample.obstacle, partial(on_each_frame, full_sample.estimate)),
    "split": Method(split.obstacle, split.split),
    "double": Method(double.obstacle, partial(on_each_frame, double.estimate)),
}


def choose_method(problem: Problem, request: Request, method: str | None) -> str:
    if method is not None:
        require_choice("method", method, tuple(METHODS))
    _require_supported(problem)
    require_supported_levels(problem, request)
    obstacles = {name: one.obstacle(problem, request) for name, one in METHODS.items()}
    possible = [name for name, obstacle in obstacles.items() if obstacle is None]
    if possible and (method is None or method in possible):
        return method or possible[0]
    refusals = [
        f"method={name!r} is not supported for {obstacle}."
        for name, obstacle in obstacles.items()
        if obstacle is not None and method in (None, name)
    ]
    raise PenregError(" ".join(refusals + [f"Use method={name!r}." for name in possible]))


def _require_supported(problem: Problem) -> None:
    if problem.family.has_many_outputs:
        raise PenregError(
            f"inference() is not supported for family {problem.family.name!r}, which has several "
            "outputs. Fit one output at a time, or use stability()."
        )
    if problem.rows_used() < _FEWEST_ROWS:
        raise PenregError(
            f"inference() needs at least {_FEWEST_ROWS} rows, not {problem.rows_used()}: it tunes "
            "the lasso by cross-validation, and its intervals are for large samples."
        )
