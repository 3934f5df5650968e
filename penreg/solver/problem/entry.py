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
    function: Callable[Concatenate[Problem, Given], Result], *, is_spectral: bool = False
) -> Callable[Concatenate[Problem, Given], Result]:
    """Hold BLAS to one thread while the function runs, and let Ctrl-C through at any time.

    `is_spectral` says that it decomposes the products of all columns, even of sparse ones.
    """

    @functools.wraps(function)
    def entered(problem: Problem, /, *arguments: Given.args, **options: Given.kwargs) -> Result:
        is_long = costs.has_long_kernels(problem.matrix, problem.outputs, is_spectral)
        with limited_threads():
            return interruptibly(is_long, lambda: function(problem, *arguments, **options))

    return entered
