"""Turn a formula and a data frame into a design matrix, and do the same to new rows."""

from penreg.formula.encoder import Encoder
from penreg.formula.encoding import encode
from penreg.formula.functions import Function, caller_functions, given_functions
from penreg.formula.table import as_frame
from penreg.formula.variables import own_functions

__all__ = [
    "Encoder",
    "Function",
    "as_frame",
    "caller_functions",
    "encode",
    "given_functions",
    "own_functions",
]
