"""What was asked of a fit, apart from its data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from penreg.formula import Function
from penreg.inputs.options import Options


@dataclass(frozen=True, eq=False)
class Specification:
    #: As a summary shows it.
    call: str
    options: Options
    #: None for a fit on arrays, to which the fields below do not apply.
    formula: str | None = None
    contrasts: str = "treatment"
    #: The name of the column of weights, unless they were given by row.
    weights: str | None = None
    #: The user's own functions that the formula calls.
    functions: Mapping[str, Function] = field(default_factory=dict)
    #: How many imputed frames the data is a stack of.
    n_frames: int = 1
