"""Learn the profiles of a model's columns from the training rows, when the model is asked for."""

from contextlib import suppress

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Indices
from penreg.errors import PenregError
from penreg.formula.dates import days_in
from penreg.formula.table import Table
from penreg.formula.values import as_numbers
from penreg.formula.variables import MISSING_LEVEL
from penreg.results.description import Description
from penreg.results.effect_terms import Variables
from penreg.results.effect_values import ROUNDING, has_moments_of_indicator
from penreg.results.model import Model
from penreg.results.profiles import Profile, Profiles, tidied
from penreg.results.training import Training
from penreg.solver import Problem

_MOST_VALUES = 20
_DECILES = np.arange(10) / 10 - ROUNDING
# Sorting more numbers than these would take longer than the fit, so rows are sampled.
_MOST_ENTRIES = 1_000_000
# A fit from cross-products is over in the time that it takes to sort so many, and this share of X.
_ENTRIES_OF_ANY_FIT = 100_000
_SHARE_OF_ENTRIES = 0.1
# Carrying weights along makes a sort so many times slower.
_COST_OF_WEIGHTS = 3
# With few columns, those that a model does not use get a profile too.
_FEW_COLUMNS = 50
# The mean and standard deviation of a straight term are enough to show its effect.
_MOST_STRAIGHT = 100


class Profiler:
    """The models of a path share one, so that each column is read once."""

    def __init__(self, description: Description, problem: Problem, training: Training) -> None:
        self._variables = Variables(description.encoder)
        self._matrix = problem.matrix
        self._moments = problem.moments
        self._training = training
        self._known: dict[str, Profile] = {}
        outcome = problem.outcome
        self._total_weight = float(outcome.total_weight)
        self._weights = outcome.weights * outcome.total_weight
        self._groupings = tuple(
            tidied(np.bincount(grouping.codes, self._weights, len(factor.code_of_level)))
            for grouping, factor in zip(
                outcome.groupings, self._variables.groupings.values(), strict=True
            )
        )
        self._are_weights_equal = not np.ptp(self._weights)
        self._sample = self._sampled_rows(is_quick=problem.family.is_quadratic)
        self._sample_weights = self._weights[self._sample]
        self._reached_in_any_order = np.arange(1.0, len(self._sample) + 1)

    def _sampled_rows(self, is_quick: bool) -> Indices:
        """Return all rows or, if that would cost more than the fit, one from each run of them."""
        n_rows, n_columns = self._matrix.shape
        entries: float = _MOST_ENTRIES
        if is_quick:
            affordable = _ENTRIES_OF_ANY_FIT + _SHARE_OF_ENTRIES * n_rows * n_columns
            entries = min(
                entries, affordable / (1 if self._are_weights_equal else _COST_OF_WEIGHTS)
            )
        n_variables = len(self._variables.plain) + len(self._variables.coded)
        size = int(entries // np.clip(n_variables, 1, _MOST_STRAIGHT))
        if n_rows <= size:
            return np.arange(n_rows)
        edges = np.arange(size + 1) * n_rows // size
        return np.random.default_rng(0).integers(edges[:-1], edges[1:])

    def profiles_for(self, model: Model) -> Profiles:
        coded = self._coded_names(model)
        straight = self._straight_columns(model)
        # A model needs no rows, so it is still made if they have changed or are gone.
        with suppress(PenregError, OSError):
            self._learn(
                [name for name in coded if name not in self._known],
                {name: j for name, j in straight.items() if name not in self._known},
            )
        columns = {name: self._known[name] for name in (*straight, *coded) if name in self._known}
        return Profiles(self._total_weight, columns, self._groupings)

    def _coded_names(self, model: Model) -> list[str]:
        coded = self._variables.coded
        if len(coded) <= _FEW_COLUMNS and not self._matrix.passes_are_costly:
            return list(coded)
        terms = self._variables.used_terms(model._stack()) if coded else []
        used = {name for term in terms for name in term.variables}
        return [name for name in coded if name in used]

    def _straight_columns(self, model: Model) -> dict[str, int]:
        """Return the strongest of the columns that enter only as they are, with their places."""
        variables = self._variables
        if self._matrix.passes_are_costly:
            return {}
        places = variables.plain_places
        wanted = np.arange(len(places))
        if len(places) > _FEW_COLUMNS:
            columns, slopes, _ = model._coefficients.on_scale(standardized=True)
            sizes = np.zeros(self._matrix.shape[1])
            sizes[columns] = np.abs(slopes).max(axis=0)
            strongest = np.argsort(-sizes[places], kind="stable")[:_MOST_STRAIGHT]
            wanted = np.sort(strongest[sizes[places[strongest]] > 0])
        named = {variables.plain[k]: int(places[k]) for k in wanted.tolist()}
        return {name: j for name, j in named.items() if name not in variables.coded}

    def _learn(self, coded: list[str], straight: dict[str, int]) -> None:
        if not coded and not straight:
            return
        self._training.require_unchanged()
        if straight:
            columns = self._design_columns(np.array(list(straight.values())))
            for (name, place), x in zip(straight.items(), columns, strict=True):
                self._known[name] = self._of_indicator(place, x) or self._of_numbers(x)
        if coded and self._training.frame is not None:
            self._known |= self._of_frame(coded)

    def _design_columns(self, places: Indices) -> Floats:
        """Return (columns, sampled rows), by way of the smaller copy."""
        whole = self._matrix
        n_rows, n_columns = whole.shape
        if len(self._sample) == n_rows:
            part = whole.columns(places)
        elif len(self._sample) / n_rows < len(places) / n_columns:
            part = whole.rows(self._sample).columns(places)
        else:
            part = whole.columns(places).rows(self._sample)
        values = np.ascontiguousarray(part.to_array().T)
        return values if whole.origin is None else values + whole.origin[places, None]

    def _of_indicator(self, place: int, x: Floats) -> Profile | None:
        """The mean of a 0/1 column gives its weights, even if the sample misses its few ones."""
        origin = self._matrix.origin
        share = self._moments.means[place] + (0.0 if origin is None else origin[place])
        if not has_moments_of_indicator(share, self._moments.spreads[place]) or (x != x**2).any():
            return None
        return Profile((0.0, 1.0), tidied(self._total_weight * np.array([1 - share, share])))

    def _of_frame(self, names: list[str]) -> dict[str, Profile]:
        variables = self._variables
        assert variables.recipe is not None
        frame = self._training.frame
        if not isinstance(frame, pd.DataFrame):
            frame = pd.DataFrame({name: frame[name] for name in names})
        table = Table(frame, variables.recipe.kinds)
        rows = np.flatnonzero(self._training.kept)
        means = variables.recipe.means or {}
        profiles = {}
        for name in names:
            if name in variables.labelled:
                factor = table.factor(name)
                labels = np.array([MISSING_LEVEL, *factor.labels], dtype=object)
                totals = np.bincount(factor.codes[rows] + 1, self._weights, len(labels))
                # Gaps come last, as in a factor of the formula.
                order = np.roll(np.arange(len(labels)), -1)
                order = order[totals[order] > 0]
                profiles[name] = Profile(tuple(labels[order]), tidied(totals[order]))
                continue
            if name in variables.times:
                x = days_in(table.series(name), variables.times[name], variables.zones.get(name))
            else:
                x = as_numbers(table.column(name))
            x = x[rows[self._sample]]
            x = np.where(np.isnan(x), means.get(name, np.nan), x)
            if not np.isnan(x).all():
                profiles[name] = self._of_numbers(x)
        return profiles

    def _of_numbers(self, x: Floats) -> Profile:
        """Return each value of the sampled rows or, if there are many, their deciles."""
        if self._are_weights_equal:
            # Sorting is several times quicker than finding the order.
            x = np.sort(x)
            reached = self._reached_in_any_order
        else:
            order = np.argsort(x)
            x = x[order]
            reached = np.cumsum(self._sample_weights[order])
        to_whole = self._total_weight / reached[-1]
        x = x[: x.searchsorted(np.nan)]
        is_before_change = x[1:] != x[:-1]
        if np.count_nonzero(is_before_change) < _MOST_VALUES:
            values = [*x[:-1][is_before_change].tolist(), x.item(-1)]
            borders = np.array(values[:-1])
        else:
            deciles = x[reached.searchsorted(_DECILES * reached[len(x) - 1])]
            values = sorted({*deciles.tolist(), x.item(-1)})
            halves = np.array(values) / 2
            borders = halves[:-1] + halves[1:]
        ends = np.array([*x.searchsorted(borders, side="right").tolist(), len(x)])
        weights = reached[ends - 1] * to_whole
        weights[1:] -= weights[:-1].copy()
        return Profile(tuple(values), tidied(weights))
