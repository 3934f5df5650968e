"""From a specification and data to a posed problem: encode, check, standardize, describe."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from penreg import report
from penreg.design import Design, Layout, Omissions
from penreg.errors import PenregError, listing
from penreg.families import choose_family, family_for
from penreg.formula import Encoder, as_frame, encode, own_functions
from penreg.formula.left_side import refuse_summed_response
from penreg.formula.origins import centred_labels
from penreg.inputs.arrays import ArrayEncoder, as_matrix
from penreg.inputs.kept_rows import without_weightless
from penreg.inputs.lazy import FrameEncoder, computed, is_dask_frame, require_servable
from penreg.inputs.options import Options
from penreg.inputs.per_row import with_offset_in_order
from penreg.inputs.rows import response_of
from penreg.parallel import single_threaded_blas
from penreg.results.clusters import cluster_column, cluster_facts, with_clusters
from penreg.results.description import Description
from penreg.results.level_effects import level_facts, require_levels_served
from penreg.results.specification import Specification
from penreg.results.stacks import as_stack, of_people
from penreg.results.training import ENTRIES_WORTH_COPYING, Training, snapshot
from penreg.solver import NotFinite, Problem, pose


class Posed(NamedTuple):
    """All of a fit but its solutions."""

    specification: Specification
    description: Description
    training: Training
    problem: Problem


def encoding_for(options: Options) -> dict[str, Any]:
    """Return the arguments of `encode` that follow from the penalty and the family."""
    family = choose_family(options.family, options.ties)
    return {"hierarchy": options.hierarchy, "reads_counts": "class" in family.measures}


def pose_formula(
    specification: Specification, data: Any, weights: Any, written_for: Layout | None = None
) -> Posed:
    """Learn the encoding of a formula from the data, and pose its problem.

    Scanning large columns for gaps costs a pass, so it is done only if posing without it fails.
    """
    # The formula layer refuses what is not text.
    formula: Any = specification.formula
    options = specification.options
    frame = data if is_dask_frame(data) else as_frame(data)
    # Gaps in imputed frames are judged later, with the words that suit them.
    is_lenient = specification.n_frames > 1 and options.missing in (None, "raise")

    def check_response(design: Design, name: str) -> None:
        family = family_for(design, options.family, options.ties)
        family.require_information(family.read(response_of(design, name)), name)

    def attempt(assume_finite: bool) -> Posed:
        with _suspecting_gaps(assume_finite):
            encoder, design, omissions, kept_frame = _encode(
                formula,
                frame,
                specification.n_frames,
                weights=computed(weights),
                contrasts=specification.contrasts,
                missing="drop" if is_lenient else options.missing,
                functions=specification.functions,
                assume_finite=assume_finite,
                check_response=check_response,
                **encoding_for(options),
            )
        # An encoding that drops a row for a gap has scanned every column, and given its warning.
        has_gaps = bool(omissions.incomplete_rows or omissions.empty_rows)
        return pose_design(
            # A path must not hold on to all that its caller could see.
            replace(specification, functions=own_functions(formula, specification.functions)),
            FrameEncoder(encoder.recipe),
            design,
            omissions,
            kept_frame,
            is_unscanned=assume_finite and not has_gaps,
            written_for=written_for,
        )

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


def _encode(
    formula: str, frame: Any, n_frames: int, **how: Any
) -> tuple[Encoder, Design, Omissions, Any]:
    """Return what `encode` does, and the frame in which later calls look up columns."""
    if is_dask_frame(frame):
        from penreg.inputs.dask_frames import encode_partitions

        return encode_partitions(formula, frame, **how)
    return *encode(formula, frame, n_frames=n_frames, **how), snapshot(frame)


@single_threaded_blas()
def pose_design(
    specification: Specification,
    encoder: Encoder | ArrayEncoder,
    design: Design,
    omissions: Omissions,
    frame: Any,
    *,
    is_unscanned: bool = False,
    written_for: Layout | None = None,
) -> Posed:
    """Pose the problem of encoded rows.

    `frame` is the data in which later calls look up columns, or None. `written_for` has the columns
    that the options refer to, if those are not the encoder's.
    """
    options = specification.options
    family = family_for(design, options.family, options.ties)
    if isinstance(encoder, Encoder) and (family.has_many_outputs or "class" in family.measures):
        refuse_summed_response(encoder.recipe, family.label)
    options = options.settled(family, encoder.layout, written_for)
    settings = options.settings(encoder.layout, family)
    is_borrowed = isinstance(design.X, np.ndarray)
    if is_borrowed and design.X.size <= ENTRIES_WORTH_COPYING:
        design = replace(design, X=np.array(design.X, dtype=float))
        is_borrowed = False
    with _suspecting_gaps(is_unscanned):
        response = response_of(design, encoder.response_name)
        if design.offset_names is not None:
            design = with_offset_in_order(design, family.read(response).names)
            response = response_of(design, encoder.response_name)
        outcome = family.read(response)
        if specification.n_frames > 1:
            outcome = as_stack(outcome, design, omissions, specification)
        family = family.fitted_to(response)
        family.require_information(outcome, encoder.response_name)
        if isinstance(encoder, Encoder):
            encoder = encoder.with_shares(design, outcome.weights)
            if groupings := encoder.groupings_of(design):
                outcome = replace(outcome, groupings=groupings)
                require_levels_served(outcome, family)
        if not outcome.weights.all():
            # Only the family knows that a row of counts with no trials has no weight.
            design = without_weightless(design, outcome.weights == 0)
            outcome = outcome[outcome.weights > 0]
        if (column := cluster_column(encoder)) is not None:
            outcome = with_clusters(outcome, column, frame, design)
        matrix = as_matrix(design.X)
    has_zero = options.lambdas is not None and not options.lambdas[-1]
    require_servable(matrix, family, len(outcome.y), settings, has_zero)
    try:
        with _suspecting_gaps(is_unscanned):
            problem = pose(matrix, outcome, family, settings, least_ratio=_least_ratio(options))
    except NotFinite as error:
        raise _unusable(design, int(error.columns[0]), settings.names) from None
    omissions = replace(omissions, weightless_rows=design.n_weightless)
    return Posed(
        replace(specification, options=options),
        describe(specification.call, encoder, problem, of_people(omissions, outcome.n_frames)),
        Training(problem, is_borrowed and not design.is_own_copy, design, frame),
        problem,
    )


def describe(
    call: str, encoder: Encoder | ArrayEncoder, problem: Problem, omissions: Omissions
) -> Description:
    family = problem.family
    outcome = problem.outcome
    settings = problem.settings
    omissions = _with_constant_columns(omissions, problem)
    facts = report.data_facts(
        call=call,
        family=family.label,
        n_rows=problem.matrix.shape[0] // outcome.n_frames,
        layout=replace(encoder.layout, intercept=settings.intercept),
        omissions=omissions,
        response_facts=family.facts(outcome, encoder.response_name),
    )
    if isinstance(encoder, Encoder) and (centred := centred_labels(encoder.recipe)):
        facts = [*facts, ("Centred in pairs", f"{listing(centred)}, being far from 0")]
    return Description(
        encoder,
        family,
        outcome.names,
        outcome.classes,
        None if settings.are_groups_implied else settings.groups,
        settings.adaptive,
        (*facts, *cluster_facts(encoder, outcome), *level_facts(problem)),
        settings.penalty,
        settings.group_names,
        settings.hierarchy,
    )


def _least_ratio(options: Options) -> float:
    if options.lambdas is None:
        return options.lambda_min_ratio or 0.0
    return float(options.lambdas[-1] / (options.lambdas[0] or 1.0))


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
    settings = problem.settings
    moments = problem.moments
    origin = problem.matrix.origin
    set_name = problem.family.compared_set_name
    if settings.names and not problem.scaling.inverse_scale.any():
        rows = (
            f"within any {set_name}" if problem.is_unseen.any() else "over the rows that are used"
        )
        if problem.is_unseen.any() and problem.fixed_df:
            rows = "beyond what the fixed effects explain"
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
    if settings.crossed is not None:
        # Under hierarchy, a combination of levels that no row has still gets an effect.
        is_constant &= settings.crossed[0, : len(is_constant)] < 0
    reasons = {settings.names[j]: "constant" for j in np.flatnonzero(is_constant)}
    for j in np.flatnonzero(problem.is_unseen):
        kind = "aliased" if problem.scaling.inverse_scale[j] else "constant"
        reasons[settings.names[j]] = f"{kind} within each {set_name}"
    if problem.fixed is not None:
        absorbed = np.flatnonzero(problem.fixed.is_absorbed)
        reasons |= {settings.names[j]: "absorbed by fixed effects" for j in absorbed}
    return replace(omissions, reason_by_unused_column=omissions.reason_by_unused_column | reasons)
