"""Double selection: the unpenalized fit on the treatments and the controls that two lassos keep."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.design import Layout
from penreg.errors import PenregError, listing
from penreg.inference import full_sample
from penreg.inference.blocks import INTERCEPT
from penreg.inference.controls import Controls, select_controls
from penreg.inference.estimates import Estimates, Request
from penreg.inference.refit import Refit, refit, with_further_columns
from penreg.inference.weak_controls import (
    differs_from_all_controls,
    leaves_confounding,
    may_differ_from_all_controls,
    weak_controls,
)
from penreg.solver import Problem

_MOST_NAMED = 20
_SPARE_ROWS = 5
# Up to so many columns, the fit on all of them costs about as much as the selection.
_MOST_COMPARED = 200
_ON_WEAK_CONTROLS = (
    "The controls of the plug-in lambda seem to have left confounding, so weaker ones "
    "were added. Where many controls matter a little, compare with method='debiased'."
)
_ON_SEPARATION = (
    "The data show separation: some rows can be predicted perfectly. The estimates are those of "
    "the other rows, and a treatment that itself separates has a huge one that means nothing."
)


def obstacle(problem: Problem, request: Request) -> str | None:
    if not request.are_named:
        return "all terms at once. Name the treatments, as in terms=['law']; the rest are controls"
    if request.terms[0][0] == INTERCEPT:
        return "the intercept, whose meaning depends on the controls. Take it out of terms"
    if any(grouping.is_random for grouping in problem.outcome.groupings):
        return "random intercepts, only for fixed effects and cluster()"
    return full_sample.obstacle(problem, request)


def estimate(problem: Problem, request: Request) -> Estimates:
    layout = request.layout
    treatments = np.unique(np.concatenate(request.terms))
    is_usable = problem.scaling.inverse_scale > 0
    varying = treatments[is_usable[treatments]]
    if not len(varying):
        raise PenregError(
            f"There is no estimate for {_named(layout, treatments)}: a treatment must not be "
            "constant, absorbed by the fixed effects or strata, or excluded by penalty_factor."
        )
    is_candidate = is_usable.copy()
    is_candidate[treatments] = False
    if problem.settings.factors is not None:
        is_candidate &= problem.settings.factors > 0
    _require_apart(layout, treatments, is_candidate)

    controls, found = _selected_and_fitted(problem, varying, is_candidate, request)
    notes = [*found.notes, *_on_missing(layout, treatments, controls, found)]
    if len(controls.weak):
        notes.append(_ON_WEAK_CONTROLS)
    if found.failure and problem.outcome.groupings:
        notes.append(_ON_SEPARATION)
    method = (
        "Lassos at the plug-in lambda select controls for the response and for each treatment. "
        f"The treatments are then fitted beside all of those, by {found.estimator}."
    )
    independence = request.independence(problem.outcome)
    assumed = f"The controls hold every confounder, few of them matter, and {independence}."
    facts = [
        ("Method", method),
        *_control_facts(layout, controls, int(np.count_nonzero(is_candidate))),
        ("Assumes", assumed),
        ("Std. errors", found.errors),
    ]
    selected = (*(layout.columns[j] for j in controls.selected), *controls.references)
    return Estimates("Inference by double selection", found.blocks, facts, notes, selected=selected)


def _selected_and_fitted(
    problem: Problem, treatments: Indices, is_candidate: Mask, request: Request
) -> tuple[Controls, Refit]:
    controls, lassos = select_controls(problem, treatments, is_candidate, request)
    columns = np.union1d(treatments, controls.columns)
    references = controls.references
    found = _last_fit(problem, columns, references, request)
    if leaves_confounding(
        problem, columns, references, is_candidate, lassos, found.blocks, request
    ):
        weak = np.setdiff1d(weak_controls(problem, lassos, len(columns)), columns)
        controls = controls._replace(weak=weak)
        found = _last_fit(problem, np.union1d(columns, weak), references, request)
    if len(controls.selected) >= np.count_nonzero(is_candidate):
        return controls, found
    every = np.union1d(columns, np.flatnonzero(is_candidate))
    with_all = _better_fit_on_all(problem, every, found, request)
    if with_all is None:
        return controls, found
    return controls._replace(weak=np.setdiff1d(every, columns), references={}), with_all


def _better_fit_on_all(
    problem: Problem, every: Indices, found: Refit, request: Request
) -> Refit | None:
    """Return the fit beside all controls, if the rows allow one and it contradicts `found`."""
    if len(every) > _MOST_COMPARED or not full_sample.is_plentiful(problem, len(every)):
        return None
    if not may_differ_from_all_controls(problem, every, found.blocks):
        return None
    with_all = _last_fit(problem, every, {}, request)
    is_better = not with_all.failure and differs_from_all_controls(found.blocks, with_all.blocks)
    return with_all if is_better else None


def _named(layout: Layout, columns: Indices) -> str:
    return listing((layout.columns[j] for j in columns), _MOST_NAMED) or "None"


def _require_apart(layout: Layout, treatments: Indices, is_candidate: Mask) -> None:
    """Refuse controls such as `law:income` or `I(law^2)`, which change when the treatment does."""
    terms_of_variable = layout.terms_of_variable or {}
    for term in np.unique(layout.term_of_column[treatments]).tolist():
        sharing = [set(terms) for terms in terms_of_variable.values() if term in terms]
        # A plain column is listed under no variable, and has its variable's name.
        plain = terms_of_variable.get(layout.terms[term], [])
        holders = list(set.intersection(*sharing)) if sharing else plain
        columns = np.flatnonzero(np.isin(layout.term_of_column, holders) & is_candidate)
        if len(columns):
            raise PenregError(
                f"The treatment {layout.terms[term]!r} is also in the control "
                f"{listing(layout.columns[j] for j in columns)}, so selection would change what "
                "its coefficient means. Name that in terms too, or take it out of the formula."
            )


def _last_fit(
    problem: Problem, columns: Indices, references: Mapping[str, Floats], request: Request
) -> Refit:
    n_rows = problem.rows_used() - problem.fixed_df
    n_columns = len(columns) + len(references)
    if n_columns > n_rows - _SPARE_ROWS:
        raise PenregError(
            f"Double selection keeps {n_columns:,} columns, too many for {n_rows:,} rows net "
            "of any fixed effects. Name fewer terms, or force fewer in."
        )
    try:
        if references:
            return _beside_references(problem, columns, references, request)
        return refit(problem, columns, request)
    except PenregError as error:
        raise PenregError(f"Double selection cannot fit the columns it keeps: {error}") from None


def _beside_references(
    problem: Problem, columns: Indices, references: Mapping[str, Floats], request: Request
) -> Refit:
    extended = with_further_columns(problem, columns, references)
    terms = [np.flatnonzero(np.isin(columns, term)) for term in request.terms]
    found = refit(extended, np.arange(extended.matrix.shape[1]), replace(request, terms=terms))
    blocks = [replace(block, columns=columns[block.columns]) for block in found.blocks]
    return found._replace(blocks=blocks)


def _on_missing(layout: Layout, treatments: Indices, controls: Controls, found: Refit) -> list[str]:
    """Return a note on the treatments without an estimate. Raise if that is all of them."""
    missing = treatments
    for block in found.blocks:
        missing = np.setdiff1d(missing, block.columns[~np.isnan(block.errors)])
    note = (
        f"No estimate for {_named(layout, missing)}: nothing of it is left beside the controls, "
        "the other treatments and any fixed effects."
    )
    if len(missing) == len(treatments):
        raise PenregError(
            f"{note} Take what determines it out of the formula. Controls kept: "
            f"{_named(layout, controls.columns)}."
        )
    return [note] if len(missing) else []


def _control_facts(layout: Layout, controls: Controls, n_candidates: int) -> list[tuple[str, str]]:
    facts = [
        ("Controls", f"{len(controls.selected):,} selected of {n_candidates:,}"),
        ("For response", _named(layout, controls.for_response)),
        ("For treatment", _named(layout, controls.for_treatments)),
    ]
    if controls.references:
        facts.append(("References", listing(controls.references, _MOST_NAMED)))
    if len(controls.weak):
        facts.append(("Weak", _named(layout, controls.weak)))
    if len(controls.forced):
        facts.append(("Forced in", _named(layout, controls.forced)))
    return facts
