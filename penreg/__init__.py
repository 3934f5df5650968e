"""Penalized regression from a formula, in the style of R's glmnet."""

import importlib
from types import ModuleType

from penreg import datasets, simulate
from penreg.api import fit, fit_xy
from penreg.design import Surv
from penreg.errors import PenregError, PenregWarning
from penreg.families import MultiGaussian, Multinomial
from penreg.learning import LearningCurve, learning_curve
from penreg.results.cross_validation import CrossValidation
from penreg.results.inference import Inference
from penreg.results.model import Model, plot_coef
from penreg.results.path import Path
from penreg.results.stability import Stability
from penreg.results.saved import load

__all__ = [
    "CrossValidation",
    "LearningCurve",
    "Inference",
    "Model",
    "MultiGaussian",
    "Multinomial",
    "Path",
    "PenregError",
    "PenregWarning",
    "Stability",
    "Surv",
    "datasets",
    "fit",
    "fit_xy",
    "learning_curve",
    "load",
    "plot_coef",
    "simulate",
]


def __getattr__(name: str) -> ModuleType:
    # scikit-learn is optional, and slow to import.
    if name == "sklearn":
        return importlib.import_module("penreg.sklearn")
    raise AttributeError(f"module 'penreg' has no attribute {name!r}")
