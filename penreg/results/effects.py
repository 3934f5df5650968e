"""Each variable's effect: the change in the linear predictor from its reference to another value.

All other variables stay at their references. Where the variable shares a term with another, its
effect is given again at each value of that partner.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.arrays import Floats
from penreg.errors import PenregError, listing, suggestion, warn
from penreg.formula.variables import Variable
from penreg.results.description import Description
from penreg.results.effect_terms import UsedTerm, Variables
from penreg.results.effect_values import Values, as_asked
from penreg.results.predictors import Stack
from penreg.results.profiles import Profiles, tidied

BASE = "(base)"
_WHY_UNKNOWN = (
    "It was stored by penreg 0.1.0, or its training data could no longer be read when it was taken "
    "from the path."
)


class Effect(NamedTuple):
    """`changes` is (outputs, the partner's values or else 1, the variable's values)."""

    values: Values
    partner: Values | None
    changes: Floats

    @property
    def size(self) -> float:
        """The largest standard deviation over the training rows, among outputs and partners."""
        weights = self.values.known_weights / self.values.known_weights.sum()
        changes = np.where(np.isfinite(self.changes), self.changes, 0)
        deviations = changes - (changes @ weights)[..., None]
        return float(np.sqrt(deviations**2 @ weights).max())


class UnknownValues(PenregError):
    """The model does not know the values of a column."""


class Effects:
    """The effects of one model. `moments` has the mean and the spread of the stack's columns."""

    def __init__(
        self,
        description: Description,
        stack: Stack,
        moments: tuple[Floats, Floats],
        profiles: Profiles | None,
    ) -> None:
        self.description = description
        self.variables = Variables(description.encoder)
        self._stack = stack
        self._profiles = profiles
        self._total_weight = np.nan if profiles is None else profiles.total_weight
        self._terms = self.variables.used_terms(stack)
        self._terms_of: dict[str, list[UsedTerm]] = {}
        for term in self._terms:
            for name in term.variables:
                self._terms_of.setdefault(name, []).append(term)
        by_column = dict(zip(stack.columns.tolist(), zip(*moments, strict=True), strict=True))
        self._moments = {t.variables[0]: by_column[t.start] for t in self._terms if t.coded is None}

    @cached_property
    def used(self) -> list[str]:
        """The variables that the model uses. Fixed effects are shown only when asked for."""
        recipe = self.variables.recipe
        random = [] if recipe is None else recipe.random
        groupings = [name for name, one in self.variables.groupings.items() if one in random]
        return [*self._terms_of, *groupings]

    def resolved(self, given: Any, argument: str = "variable") -> str:
        """Return the variable that a name stands for: its own, its column's or its term's."""
        variables = self.variables
        known = [*variables.names, *variables.groupings]
        name = str(given)
        if name in known:
            return name
        spaceless = name.replace(" ", "")
        for predictor in variables.predictors:
            names = variables.names_in(predictor)
            is_meant = spaceless == predictor.label.replace(" ", "") or name in predictor.inputs
            if is_meant and len(names) == 1:
                return names[0]
        for own, grouping in variables.groupings.items():
            if name in grouping.inputs or spaceless == f"(1|{grouping.label})".replace(" ", ""):
                return own
        hint = suggestion(name, known) or f" It has {listing(known, 10) or 'none'}."
        if ":" in name:
            hint = " An interaction is shown with each of its variables, so name one of those."
        raise PenregError(f"{argument} is {given!r}, but the model has no such variable.{hint}")

    def values_of(self, name: str) -> Values:
        variables = self.variables
        if name in variables.groupings:
            return self._of_grouping(name)
        if name in variables.factors:
            return self._of_factor(name, variables.factors[name])
        if self._profiles is not None and name in self._profiles.columns:
            return Values.of_profile(name, self._profiles.columns[name])
        if name in self._moments:
            mean, spread = self._moments[name]
            return Values.of_moments(name, mean, spread, self._total_weight)
        if name not in self._terms_of:
            raise UnknownValues(f"The model does not use {name!r}: its effect is 0 at every value.")
        raise UnknownValues(
            f"The model does not know which values {name!r} has. {_WHY_UNKNOWN} Fit it again, or "
            f"give the values: effects({name!r}, at=[...])."
        )

    def _of_factor(self, name: str, factor: Variable) -> Values:
        assert self.variables.recipe is not None
        codes = np.arange(len(factor.code_of_level))
        shares = (self.variables.recipe.shares or {}).get(factor, np.full(len(codes), np.nan))
        return Values(name, codes, shares * self._total_weight, 0, factor)

    def _of_grouping(self, name: str) -> Values:
        factor = self.variables.groupings[name]
        codes = np.arange(len(factor.code_of_level))
        weights = np.full(len(codes), np.nan)
        if self._profiles is not None:
            weights = self._profiles.groupings[list(self.variables.groupings).index(name)]
        return Values(name, codes, weights, None, factor)

    def asked_values(self, name: str, at: Any, reference: Any) -> Values:
        try:
            usual = self.values_of(name)
        except UnknownValues:
            if at is None:
                raise
            usual = None
        if usual is not None and at is None and reference is None:
            return usual
        return as_asked(self.variables, name, usual, at, reference)

    def partners_of(self, name: str) -> list[str]:
        names = (other for term in self._terms_of.get(name, ()) for other in term.variables)
        return [other for other in dict.fromkeys(names) if other != name]

    def _partner(self, name: str, other: str) -> Values:
        try:
            return self.values_of(other).as_partner()
        except UnknownValues:
            raise UnknownValues(
                f"The effect of {name!r} depends on {other!r}, whose values the model does not "
                f"know. {_WHY_UNKNOWN} Fit it again."
            ) from None

    def of(self, values: Values) -> list[Effect]:
        """Return the effect with all else at the reference, and then by each partner."""
        name = values.name
        n_outputs = self._stack.slopes.shape[1]
        n_values = len(values.points)
        partners = [self._partner(name, other) for other in self.partners_of(name)]
        ends = np.cumsum([1, *(len(partner.points) for partner in partners)])
        if name in self.variables.groupings:
            by_level = self._stack.effects[self.variables.groupings[name]]
            links = by_level[:, values.points]
        elif name in self._terms_of:
            rows = {name: np.tile(values.points, ends[-1])}
            for partner, end in zip(partners, ends[1:], strict=True):
                held = np.repeat(partner.points[[partner.reference]], ends[-1])
                held[end - len(partner.points) : end] = partner.points
                rows[partner.name] = np.repeat(held, n_values)
            links = self.variables.added_by(self._terms_of[name], rows)
        else:
            links = np.zeros((n_outputs, n_values))
        changes = links.reshape(n_outputs, -1, n_values)
        if values.reference is not None:
            with np.errstate(invalid="ignore"):
                changes = changes - changes[:, :, [values.reference]]
        blocks = zip([None, *partners], np.split(changes, ends[:-1], axis=1), strict=True)
        return [Effect(values, partner, block) for partner, block in blocks]

    def of_all(self) -> list[list[Effect]]:
        """Return the effects of the used variables, and warn of any whose values are unknown."""
        found = []
        unknown = []
        for name in self.used:
            try:
                found.append(self.of(self.values_of(name)))
            except UnknownValues:
                unknown.append(name)
        if unknown:
            warn(
                f"The effects of {listing(unknown)} are left out, as the model does not know the "
                f"values that they depend on. {_WHY_UNKNOWN} Fit it again."
            )
        return found

    def base(self) -> Floats:
        """Return the linear predictor of each output with every variable at its reference."""
        rows = {}
        for name in self._terms_of:
            values = self.values_of(name)
            rows[name] = values.points[[values.reference]]
        return self._stack.intercepts[0] + np.ravel(self.variables.added_by(self._terms, rows))

    def table(self, variable: Any, at: Any, reference: Any) -> pd.DataFrame:
        if isinstance(variable, str | int):
            values = self.asked_values(self.resolved(variable), at, reference)
            return self._frame(self.of(values))
        require_one_variable(at=at, reference=reference)
        if variable is not None:
            each = [self.of(self.values_of(name)) for name in self.listed(variable)]
            return self._frame([effect for effects in each for effect in effects])
        each = self.of_all()
        effects = [effect for effects in each for effect in effects]
        # Without an intercept, as in a Cox model, only differences have a meaning.
        if self.description.family.has_intercept and len(each) == len(self.used):
            whole = Values(BASE, np.array([None]), np.array([self._total_weight]), None)
            effects.insert(0, Effect(whole, None, self.base()[:, None, None]))
        return self._frame(effects)

    def listed(self, given: Any) -> list[str]:
        if not pd.api.types.is_list_like(given) or not len(names := list(given)):
            raise PenregError(f"variable must be a name or a list of names, not {given!r}.")
        return [self.resolved(name) for name in names]

    def _frame(self, effects: Sequence[Effect]) -> pd.DataFrame:
        family = self.description.family
        names = ["variable", "value", "by", "by_value", "output", "effect", "weight", "reference"]
        columns: dict[str, list[Any]] = {name: [] for name in names}
        for effect in effects:
            for name, cells in self._cells(effect).items():
                columns[name] += cells
        if all(effect.partner is None for effect in effects):
            del columns["by"], columns["by_value"]
        if not family.has_many_outputs:
            del columns["output"]
        frame = pd.DataFrame(columns).astype({"effect": float, "weight": float, "reference": bool})
        if family.ratio_name is not None:
            with np.errstate(over="ignore"):
                ratios = np.exp(frame["effect"])
            frame.insert(list(frame.columns).index("weight"), family.ratio_name, ratios)
        return frame

    def _cells(self, effect: Effect) -> dict[str, list[Any]]:
        values, partner, changes = effect
        outputs, held, places = (index.ravel().tolist() for index in np.indices(changes.shape))
        shown = values.shown(self.variables)
        held_at = [None] if partner is None else partner.shown(self.variables)
        # The weight of a pair of values is not known.
        weights = tidied(values.weights) if partner is None else np.full(len(shown), np.nan)
        return {
            "variable": [values.name] * changes.size,
            "value": [shown[k] for k in places],
            "by": [None if partner is None else partner.name] * changes.size,
            "by_value": [held_at[k] for k in held],
            "output": [self.description.outputs[k] for k in outputs],
            "effect": changes.ravel().tolist(),
            "weight": [weights[k] for k in places],
            "reference": [k == values.reference for k in places],
        }


def require_one_variable(**arguments: Any) -> None:
    """Refuse arguments that were given where there are several variables."""
    if given := [name for name, value in arguments.items() if value is not None]:
        raise PenregError(f"{given[0]} is for one variable. Name it first, as in ('age', ...).")
