"""What every long call on a problem needs around it."""

import functools
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from penreg.parallel import interruptibly, limited_threads
from penreg.solver import costs
from penreg.solver.problem.posed import Problem

Given = ParamSpec("Given")
Result = TypeVar("Result")


def entry_point(
    function: Callable[Concatenate[Problem, Given], Result],
) -> Callable[Concatenate[Problem, Given], Result]:
    """Hold BLAS to one thread while the function runs, and let Ctrl-C through at any time."""

    @functools.wraps(function)
    def entered(problem: Problem, /, *arguments: Given.args, **options: Given.kwargs) -> Result:
        is_long = costs.has_long_kernels(problem.matrix, problem.outputs)
        with limited_threads():
            return interruptibly(is_long, lambda: function(problem, *arguments, **options))

    return entered
