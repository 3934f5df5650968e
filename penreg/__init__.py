"""Penalized regression from a formula, in the style of R's glmnet."""

from penreg import datasets
from penreg.api import fit, fit_xy
from penreg.design import Surv
from penreg.errors import PenregError, PenregWarning
from penreg.families import MultiGaussian, Multinomial
from penreg.results.cross_validation import CrossValidation
from penreg.results.model import Model, plot_coef
from penreg.results.path import Path
from penreg.results.saved import load

__all__ = [
    "CrossValidation",
    "Model",
    "MultiGaussian",
    "Multinomial",
    "Path",
    "PenregError",
    "PenregWarning",
    "Surv",
    "datasets",
    "fit",
    "fit_xy",
    "load",
    "plot_coef",
]
