"""The controls of double selection (Belloni, Chernozhukov and Hansen 2014).

A lasso for the response drops a confounder whose own effect is small, however closely it follows
the treatment. So a second lasso selects for the treatment, and a control is left out only if it is
weak in both. For other families than the gaussian, that one is weighted by each row's information
(Belloni, Chernozhukov and Wei 2016).
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.families import Outcome
from penreg.families.gaussian import Gaussian
from penreg.inference.estimates import Request, plain
from penreg.inference.references import left_in_residuals, references_among
from penreg.inference.refit import values_of
from penreg.selection.plugin import PlugIn, plug_in
from penreg.selection.plugin_by_products import is_served, plug_in_by_products
from penreg.selection.score_noise import slopes_and_information, unpenalized_levels
from penreg.solver import CrossProducts, Problem, pose

_NONE = np.zeros(0, dtype=np.intp)


class Controls(NamedTuple):
    """Columns of X."""

    forced: Indices
    for_response: Indices
    for_treatments: Indices
    #: The values of further controls, by name, that stand for reference levels.
    references: Mapping[str, Floats]
    #: Added where the rest leave confounding.
    weak: Indices = _NONE

    @property
    def selected(self) -> Indices:
        return np.unique(np.concatenate([self.for_response, self.for_treatments, self.weak]))

    @property
    def columns(self) -> Indices:
        return np.union1d(self.forced, self.selected)


def select_controls(
    problem: Problem, treatments: Indices, is_candidate: Mask, request: Request
) -> tuple[Controls, list[PlugIn]]:
    """Return the controls, and each treatment's lasso. Only the factors of the penalty count."""
    is_forced = (problem.scaling.inverse_scale > 0) & ~is_candidate
    is_forced[treatments] = False
    forced = np.flatnonzero(is_forced)
    if not is_candidate.any():
        return Controls(forced, _NONE, _NONE, {}), []
    given = 1.0 if problem.settings.factors is None else problem.settings.factors
    factors = np.where(is_candidate, given, np.inf)
    factors[forced] = 0
    clusters = problem.outcome.units() if request.clusters is None else request.clusters

    of_response, weights = _for_response(problem, treatments, factors, clusters)
    # A loss that no shift changes, as Cox's, has an intercept in all but name.
    has_constant = problem.settings.intercept or not problem.family.has_intercept
    settings = replace(plain(problem, factors), intercept=has_constant)
    lassos = []
    for column in treatments.tolist():
        outcome = _as_response(problem, column, weights)
        posed = pose(problem.matrix, outcome, Gaussian(), settings, _products_for(problem, column))
        lassos.append(_plug_in(posed, clusters))
    for_treatments = np.unique(np.concatenate([lasso.solution.columns for lasso in lassos]))
    for_treatments = for_treatments[is_candidate[for_treatments]]
    for_response = of_response.solution.columns[is_candidate[of_response.solution.columns]]
    offered = references_among(request.layout, is_candidate)
    references = left_in_residuals(offered, [of_response, *lassos])
    return Controls(forced, for_response, for_treatments, references), lassos


def _for_response(
    problem: Problem, treatments: Indices, factors: Floats, clusters: Indices | None
) -> tuple[PlugIn, Floats]:
    """Return the lasso for the response, and each row's information at its refit."""
    if not problem.family.is_quadratic:
        # To leave a cause out of a nonlinear model would change the effects of all others.
        is_penalized = (factors > 0) & (factors < np.inf)
        factors = factors.copy()
        factors[treatments] = factors[is_penalized].mean()
    settings = plain(problem, factors)
    posed = pose(problem.matrix, problem.outcome, problem.family, settings, problem.products)
    found = _plug_in(posed, clusters)
    if problem.family.is_quadratic and not problem.outcome.groupings:
        return found, problem.outcome.weights
    return found, slopes_and_information(posed, found.refitted)[1]


def _plug_in(problem: Problem, clusters: Indices | None) -> PlugIn:
    if clusters is None and is_served(problem):
        return plug_in_by_products(problem)
    return plug_in(problem, clusters)


def _as_response(problem: Problem, column: int, weights: Floats) -> Outcome:
    name = problem.settings.names[column]
    return Outcome(
        values_of(problem.matrix, np.array([column])).T,
        weights / weights.sum(),
        problem.outcome.total_weight,
        (name,),
        name=name,
        groupings=unpenalized_levels(problem),
    )


def _products_for(problem: Problem, column: int) -> CrossProducts | None:
    """Return the cross-products with a column as the response, if the problem's own hold them."""
    products = problem.products
    origin = 0.0 if problem.matrix.origin is None else problem.matrix.origin[column]
    if products is None or (origin and not problem.settings.intercept):
        return None
    order = np.append(np.arange(1 + problem.matrix.shape[1]), 1 + column)
    return replace(products, sums=products.sums[np.ix_(order, order)], origin=np.array([origin]))
