"""Plain loops over one vector, which the compiler vectorizes. Slices would compile far slower."""

from penreg.arrays import Floats
from penreg.simd.compiled import subroutine


@subroutine
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@subroutine
def copy(source: Floats, target: Floats) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@subroutine
def add_multiple(target: Floats, multiple: float, values: Floats) -> None:
    if multiple != 0:
        for i in range(len(values)):
            target[i] += multiple * values[i]
