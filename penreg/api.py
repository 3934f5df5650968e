"""`fit` and `fit_xy`: check, encode, solve, wrap."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from penreg import report
from penreg.arguments import explains_arguments, takes
from penreg.design import Design, Omissions, Surv
from penreg.errors import PenregError, listing
from penreg.families import choose_family
from penreg.formula import Encoder, Function, as_frame, caller_functions, encode
from penreg.formula.left_side import refuse_summed_response
from penreg.inputs.arrays import ArrayEncoder, as_matrix, encode_arrays
from penreg.inputs.kept_rows import without_weightless
from penreg.inputs.lazy import FrameEncoder, computed, is_dask_frame, require_servable
from penreg.inputs.options import Options, require_flag
from penreg.inputs.per_row import with_offset_in_order
from penreg.inputs.rows import response_of
from penreg.parallel import single_threaded_blas
from penreg.results.description import Description
from penreg.results.path import Path, Request, solve_path
from penreg.results.training import ENTRIES_WORTH_COPYING, Training, snapshot
from penreg.solver.problem import Problem
from penreg.solver.solve import pose
from penreg.solver.standardize import NotFinite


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
    intercept: bool = True
    weights: Any = None


@explains_arguments()
@takes(_FormulaCall)
def fit(call: _FormulaCall) -> Path:
    """Fit a penalized regression at a whole path of lambdas.

    Args:
        formula: An R formula such as `"y ~ . - id + log(x)"`.
        data: A pandas, Polars or Dask frame, an Arrow table or a dict of columns.
        alpha: The lasso share of the penalty: 1 is the lasso and 0 is ridge.
        family: "gaussian", "binomial", "poisson", "multinomial", "mgaussian", "cox", "gamma",
            `Multinomial(...)`, `MultiGaussian(...)` or a statsmodels family object.
        lambdas: The penalty strengths. By default there are up to `n_lambdas`, from the first that
            selects nothing down to `lambda_min_ratio` times that.
        lambda_scale: What lambda multiplies: as in "glmnet", the "mean" loss or the "rss".
        weights: A column name, or a weight per row.
        penalty_factor: Multiplies a column's penalty; 0 forces it in and inf excludes it. Like
            `lower` and `upper`, it is a number, one per column, or a dict by term or column name.
        lower: Bounds the coefficients from below, in the data's units, as `upper` does from above.
        max_features: Ends the path before a model with more features.
        standardize: Penalize columns in standard deviations, not in their own units.
        contrasts: "treatment" leaves out each factor's first level; "onehot" keeps every level.
        group: Select whole terms, by the group lasso.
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
    """Fit as `fit` does, given the functions that the formula may call.

    Scanning large columns for gaps costs a pass, so it is done only if fitting without it fails.
    """
    frame = data if is_dask_frame(data) else as_frame(data)
    shown = {"weights": weights, "contrasts": None if contrasts == "treatment" else contrasts}
    call = f"fit({', '.join([repr(formula), *options.as_call(shown)])})"

    def check_response(design: Design, name: str) -> None:
        family = choose_family(options.family, options.ties, isinstance(design.response, Surv))
        family.require_information(family.read(response_of(design, name)), name)

    def attempt(assume_finite: bool) -> Path:
        with _suspecting_gaps(assume_finite):
            encoder, design, omissions, kept_frame = _encode(
                formula, frame, weights=computed(weights), contrasts=contrasts,
                missing=options.missing, functions=functions, assume_finite=assume_finite,
                check_response=check_response,
            )  # fmt: skip
        # An encoding that drops a row for a gap has scanned every column, and given its warning.
        has_gaps = bool(omissions.incomplete_rows or omissions.empty_rows)
        return fit_design(
            call, FrameEncoder(encoder.recipe), design, omissions, options, kept_frame,
            is_unscanned=assume_finite and not has_gaps,
        )  # fmt: skip

    if options.missing != "mean":
        with suppress(_GapsSuspected):
            return attempt(assume_finite=True)
    return attempt(assume_finite=False)


class _GapsSuspected(Exception):
    """A fault in the data that may lie in rows which a scan for gaps would drop."""


@contextmanager
def _suspecting_gaps(is_unscanned: bool) -> Iterator[None]:
    try:
        yield
    except PenregError as error:
        if is_unscanned:
            raise _GapsSuspected from error
        raise


def _encode(formula: str, frame: Any, **how: Any) -> tuple[Encoder, Design, Omissions, Any]:
    """Return what `encode` does, and the frame in which later calls look up columns."""
    if is_dask_frame(frame):
        from penreg.inputs.dask_frames import encode_partitions

        return encode_partitions(formula, frame, **how)
    return *encode(formula, frame, **how), snapshot(frame)


@explains_arguments()
@takes(_ArrayCall)
def fit_xy(call: _ArrayCall) -> Path:
    """Fit as `fit` does, on a NumPy array, a numeric frame, a SciPy sparse matrix or a Dask array.

    `y` has a value per row, or a column per output, or is `Surv(...)`. `group` takes a label per
    column. A missing value is an error unless `missing` says what to do.
    """
    options = Options.among(vars(call))
    require_flag("intercept", call.intercept)
    shown = {"weights": call.weights, "offset": call.offset}
    shown["intercept"] = None if call.intercept else False
    text = f"fit_xy({', '.join(['X', 'y', *options.as_call(shown)])})"
    encoded = encode_arrays(
        call.X, call.y, call.offset, call.weights, bool(call.intercept), options.missing
    )
    frame = snapshot(call.X) if isinstance(call.X, pd.DataFrame) else None
    return fit_design(text, *encoded, options, frame)


@single_threaded_blas()
def fit_design(
    call: str,
    encoder: Encoder | ArrayEncoder,
    design: Design,
    omissions: Omissions,
    options: Options,
    frame: Any,
    *,
    is_unscanned: bool = False,
) -> Path:
    """Fit encoded rows. `frame` is the data in which later calls look up columns, or None."""
    family = choose_family(options.family, options.ties, isinstance(design.response, Surv))
    if isinstance(encoder, Encoder) and (family.has_many_outputs or "class" in family.measures):
        refuse_summed_response(encoder.recipe, family.label)
    request, settings = Request.of(options), options.settings(encoder.layout, family)
    is_borrowed = isinstance(design.X, np.ndarray)
    if is_borrowed and design.X.size <= ENTRIES_WORTH_COPYING:
        design, is_borrowed = replace(design, X=np.array(design.X, dtype=float)), False
    with _suspecting_gaps(is_unscanned):
        response = response_of(design, encoder.response_name)
        if design.offset_names is not None:
            design = with_offset_in_order(design, family.read(response).names)
            response = response_of(design, encoder.response_name)
        outcome, family = family.read(response), family.fitted_to(response)
        family.require_information(outcome, encoder.response_name)
        if isinstance(encoder, Encoder):
            encoder = encoder.with_shares(design, outcome.weights)
        if not outcome.weights.all():
            # Only the family knows that a row of counts with no trials has no weight.
            design = without_weightless(design, outcome.weights == 0)
            outcome = outcome[outcome.weights > 0]
        matrix = as_matrix(design.X)
    has_zero = request.lambdas is not None and not request.lambdas[-1]
    require_servable(matrix, family, len(outcome.y), settings, has_zero)
    try:
        with _suspecting_gaps(is_unscanned):
            problem = pose(matrix, outcome, family, settings)
    except NotFinite as error:
        raise _unusable(design, int(error.columns[0]), settings.names) from None
    omissions = _with_constant_columns(omissions, problem)
    n_weightless = sum(len(rows.positions) for rows in design.weightless)
    omissions = replace(omissions, weightless_rows=n_weightless)
    facts = report.data_facts(
        call=call,
        family=family.label,
        n_rows=problem.matrix.shape[0],
        layout=replace(encoder.layout, intercept=settings.intercept),
        omissions=omissions,
        response_facts=family.facts(outcome, encoder.response_name),
    )
    description = Description(
        encoder,
        family,
        outcome.names,
        outcome.classes,
        settings.groups,
        settings.adaptive,
        tuple(facts),
    )
    training = Training(problem, is_borrowed, design, frame)
    return solve_path(description, training, problem, request)


def _unusable(design: Design, column: int, names: tuple[str, ...]) -> PenregError:
    with np.errstate(invalid="ignore"):
        values = as_matrix(design.X, near_zero=False).columns(np.array([column])).to_array()[:, 0]
    for is_bad, fault, remedy in (
        (np.isinf(values), "infinite", "Correct the values or leave the rows out."),
        (
            np.isnan(values),
            "missing (NaN)",
            "Fill them in, or pass missing='drop' or missing='mean'.",
        ),
    ):
        if is_bad.any():
            rows = listing(design.index[design.kept][is_bad].tolist())
            return PenregError(f"The column {names[column]!r} is {fault} in row {rows}. {remedy}")
    return PenregError(
        f"The column {names[column]!r} is too large or too small to square in floating point "
        f"({np.abs(values).max():.3g}). Give it in other units."
    )


def _with_constant_columns(omissions: Omissions, problem: Problem) -> Omissions:
    """Note the constant columns, which get no coefficient, unless that would be a wrong model."""
    settings, moments, origin = problem.settings, problem.moments, problem.matrix.origin
    if settings.names and not problem.scaling.inverse_scale.any():
        rows = "within any risk set" if problem.is_unseen.any() else "over the rows that are used"
        raise PenregError(
            f"No predictor varies {rows} ({listing(settings.names)}), so there is nothing to fit."
        )
    is_constant = (moments.spreads == 0) & (problem.scaling.inverse_scale == 0)
    if problem.family.has_intercept and not settings.intercept:
        levels = moments.means if origin is None else moments.means + origin
        is_wanted = True if settings.factors is None else settings.factors < np.inf
        if own := [
            settings.names[j] for j in np.flatnonzero(is_constant & (levels != 0) & is_wanted)
        ]:
            raise PenregError(
                f"The column {listing(own)} is constant, so it cannot be standardized, and the "
                "model has no intercept to take its place. Keep the intercept, or pass "
                "standardize=False."
            )
    reasons = {settings.names[j]: "constant" for j in np.flatnonzero(is_constant)}
    for j in np.flatnonzero(problem.is_unseen):
        kind = "aliased" if problem.scaling.inverse_scale[j] else "constant"
        reasons[settings.names[j]] = f"{kind} within each risk set"
    return replace(omissions, reason_by_unused_column=omissions.reason_by_unused_column | reasons)
