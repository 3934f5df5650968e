"""`fit` and `fit_xy`: check, encode, solve, wrap."""

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import pandas as pd

from penreg.arguments import explains_arguments, takes
from penreg.errors import PenregError
from penreg.formula import Function, caller_functions
from penreg.inputs.arrays import encode_arrays
from penreg.inputs.options import Options, require_flag
from penreg.parallel import limited_threads
from penreg.results.imputed import pose_imputed
from penreg.results.path import Path
from penreg.results.posing import pose_design, pose_formula
from penreg.results.specification import Specification
from penreg.results.training import snapshot


@dataclass(eq=False)
class _FormulaCall(Options):
    formula: str
    data: Any
    _: KW_ONLY
    weights: Any = None
    contrasts: str = "treatment"


@dataclass(eq=False)
class _ArrayCall(Options):
    X: Any
    y: Any
    _: KW_ONLY
    offset: Any = None
    strata: Any = None
    intercept: bool = True
    weights: Any = None


@explains_arguments()
@takes(_FormulaCall)
def fit(call: _FormulaCall) -> Path:
    """Fit a penalized regression at a whole path of lambdas.

    Args:
        formula: An R formula such as `"y ~ . - id + log(x)"`.
        data: A pandas, Polars or Dask frame, an Arrow table or a dict of columns. Or a list of
            multiply imputed frames, which get one path.
        alpha: The lasso share of the penalty: 1 is the lasso and 0 is ridge.
        penalty: By default the elastic net. Or "mcp", "scad", `MCP(...)` or `SCAD(...)`, which
            shrink large coefficients less, or with `group`, `SparseGroup(...)`.
        family: "gaussian", "binomial", "poisson", "negbin", "gamma", "tweedie", "quantile",
            "huber", "ordinal", "multinomial", "mgaussian" or "cox"; an object with options, such as
            `Quantile(0.9)`; or a statsmodels family. A `Surv(...)` response needs none.
        lambdas: The penalty strengths. By default a grid, from the first that selects nothing down.
        n_lambdas: The most points of the default grid.
        lambda_min_ratio: Its last lambda over its first: by default 0.01 with more columns than
            rows, and else 0.0001.
        lambda_scale: What lambda multiplies: as in "glmnet", the "mean" loss or the "rss".
        weights: A column name, or a weight per row.
        penalty_factor: Multiplies a column's penalty; 0 forces it in and inf excludes it. Like
            `lower` and `upper`, it is a number, one per column, or a dict by term or column name.
        lower: Bounds the coefficients from below, in the data's units.
        upper: Bounds them from above. The two must allow 0.
        max_features: Ends the path before a model with more features.
        standardize: Penalize columns in standard deviations, not in their own units.
        contrasts: "treatment" leaves out each factor's first level; "onehot" keeps every level.
        group: Select whole groups of columns: True for the terms, a label for each column, or a
            dict from a name to the terms or columns of each group, which may overlap.
        hierarchy: Let an interaction into a model only with both its main effects.
        adaptive: Penalize a column less, the larger it is in a first ridge fit.
        relax: Let `cv` also choose how far to undo the shrinkage of the selected features.
        ties: For Cox models, "efron" or "breslow".
        missing: "drop", "mean" or "raise". By default incomplete rows are dropped, with a warning.
        tol: The largest violation of the KKT conditions, as a share of lambda.
        progress: Show a progress bar. By default, on long work in a terminal or notebook.
    """
    # The caller is above the frames of the two decorators.
    functions = caller_functions(3)
    options = Options.among(vars(call))
    return fit_formula(call.formula, call.data, options, call.weights, call.contrasts, functions)


def fit_formula(
    formula: str,
    data: Any,
    options: Options,
    weights: Any,
    contrasts: str,
    functions: Mapping[str, Function],
) -> Path:
    """Fit as `fit` does, given the functions that the formula may call."""
    shown = {"weights": weights, "contrasts": None if contrasts == "treatment" else contrasts}
    on_one_line = re.sub(r"\s*\n\s*", " ", str(formula).strip())
    specification = Specification(
        call=f"fit({', '.join([repr(on_one_line), *options.as_call(shown)])})",
        options=options,
        formula=formula,
        contrasts=contrasts,
        weights=weights if isinstance(weights, str) else None,
        functions=functions,
    )
    pose = pose_imputed if isinstance(data, list | tuple) else pose_formula
    with limited_threads():
        return Path._solved(pose(specification, data, weights))


@explains_arguments()
@takes(_ArrayCall)
def fit_xy(call: _ArrayCall) -> Path:
    """Fit as `fit` does, on a NumPy array, a numeric frame, a SciPy sparse matrix or a Dask array.

    The other options are those of `fit`, but a missing value is an error unless `missing` is given.

    Args:
        X: Of shape (rows, columns). Unnamed columns are x0, x1, ...
        y: Of shape (rows,) or (rows, outputs), or `Surv(...)`.
        offset: Added to the linear predictor, on the scale of the link: a value per row, or a
            column per output.
        strata: A label per row, as `strata()` in a formula: the matched sets of a conditional
            logistic regression with family "binomial", or the strata of a survival model.
        intercept: Whether to fit one. It is never penalized.
    """
    options = Options.among(vars(call))
    require_flag("intercept", call.intercept)
    if options.hierarchy:
        raise PenregError(
            "hierarchy=True needs a formula, which says what the interactions are. Use "
            "fit('y ~ .^2', data, hierarchy=True), or give an estimator formula='.^2'."
        )
    shown = {"weights": call.weights, "offset": call.offset, "strata": call.strata}
    shown["intercept"] = None if call.intercept else False
    text = f"fit_xy({', '.join(['X', 'y', *options.as_call(shown)])})"
    encoded = encode_arrays(
        call.X,
        call.y,
        call.offset,
        call.weights,
        bool(call.intercept),
        options.missing,
        call.strata,
    )
    frame = snapshot(call.X) if isinstance(call.X, pd.DataFrame) else None
    with limited_threads():
        return Path._solved(pose_design(Specification(text, options), *encoded, frame))
