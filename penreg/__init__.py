"""Penalized regression from a formula, in the style of R's glmnet."""

import importlib
from typing import Any

from penreg import datasets, simulate
from penreg.api import fit, fit_xy
from penreg.design import Surv
from penreg.errors import PenregError, PenregWarning
from penreg.families import Huber, MultiGaussian, Multinomial, Quantile, Tweedie
from penreg.penalties import MCP, SCAD, SparseGroup
from penreg.results.comparison import table
from penreg.results.cross_validation import CrossValidation
from penreg.results.inference import Inference
from penreg.results.model import Model
from penreg.results.path import Path
from penreg.results.plot_coef import plot_coef
from penreg.results.stability import Stability
from penreg.saved.json_file import load
from penreg.teaching.learning import LearningCurve, learning_curve

__version__ = "0.2.0"

__all__ = [
    "MCP",
    "SCAD",
    "CrossValidation",
    "Huber",
    "Inference",
    "LearningCurve",
    "Model",
    "MultiGaussian",
    "Multinomial",
    "Path",
    "PenregError",
    "PenregWarning",
    "Quantile",
    "SparseGroup",
    "Stability",
    "Surv",
    "Tweedie",
    "datasets",
    "fit",
    "fit_xy",
    "learning_curve",
    "load",
    "plot_coef",
    "simulate",
    "table",
]


def __getattr__(name: str) -> Any:
    # scikit-learn is optional, and slow to import.
    if name == "sklearn":
        try:
            return importlib.import_module("penreg.sklearn")
        except ModuleNotFoundError as error:
            if (error.name or "").partition(".")[0] != "sklearn":
                raise
            raise AttributeError(
                "penreg.sklearn needs scikit-learn. Install it, or penreg's extra 'sklearn': "
                'pip install ".[sklearn]" in the folder of penreg.'
            ) from error
    raise AttributeError(f"module 'penreg' has no attribute {name!r}")
