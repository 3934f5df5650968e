"""Penalized regression from a formula, in the style of R's glmnet."""

from penreg import datasets
from penreg.design import Surv
from penreg.errors import PenregError, PenregWarning

__all__ = ["PenregError", "PenregWarning", "Surv", "datasets"]
