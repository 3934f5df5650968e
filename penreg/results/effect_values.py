"""The values of a variable at which its effect is shown, with their weights and the reference."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from penreg.arrays import Floats, Indices
from penreg.errors import PenregError, listing
from penreg.formula.dates import days_in
from penreg.formula.values import Factor, label_of
from penreg.formula.variables import Variable
from penreg.reading.numbers import as_floats
from penreg.results.effect_terms import Variables
from penreg.results.profiles import Profile

_BAND = re.compile(r"(?P<opening>[(\[])(?P<low>[^,]+),(?P<high>[^,]+)(?P<closing>[)\]])")
_CLOSED = {"(]": "right", "[)": "left", "[]": "both", "()": "neither"}
# Sums of weights that should tie with a quantile may round to just below it.
ROUNDING = 1e-9
_LOW_MIDDLE_HIGH = np.array([0.1, 0.5, 0.9])
_POINTS_BETWEEN_VALUES = 40


def quantile_places(weights: Floats, shares: Any) -> Indices:
    """Return the first position by which each of these shares of the weight is reached."""
    return np.searchsorted(np.cumsum(weights) / weights.sum(), np.subtract(shares, ROUNDING))


def has_moments_of_indicator(mean: float, spread: float) -> bool:
    return 0 < mean < 1 and math.isclose(spread**2, mean * (1 - mean), rel_tol=ROUNDING)


@dataclass(frozen=True, eq=False)
class Values:
    """`points` are numbers, days, labels or, for a `factor`, the codes of its levels."""

    name: str
    points: Any
    #: NaN where they are not known.
    weights: Floats
    #: A position in `points`. Effects that average 0 need none.
    reference: int | None
    factor: Variable | None = None

    @classmethod
    def of_profile(cls, name: str, profile: Profile) -> Self:
        if isinstance(profile.values[0], str):
            return cls(name, np.array(profile.values, dtype=object), profile.weights, 0)
        is_indicator = len(profile.values) <= 2
        reference = 0 if is_indicator else int(quantile_places(profile.weights, 0.5))
        return cls(name, np.array(profile.values), profile.weights, reference)

    @classmethod
    def of_moments(cls, name: str, mean: float, spread: float, total_weight: float) -> Self:
        """Return the mean and a standard deviation each side, unless the column is 0 or 1."""
        if has_moments_of_indicator(mean, spread):
            return cls(name, np.array([0.0, 1.0]), total_weight * np.array([1 - mean, mean]), 0)
        return cls(name, mean + spread * np.array([-1, 0, 1]), np.full(3, np.nan), 1)

    @property
    def are_numbers(self) -> bool:
        return bool(self.points.dtype.kind == "f")

    @property
    def known_weights(self) -> Floats:
        """The weights or, if any is unknown, equal ones."""
        return np.ones(len(self.points)) if np.isnan(self.weights).any() else self.weights

    def taken(self, places: Any) -> Self:
        """Return some of the values, among which must be the reference."""
        places = np.asarray(places)
        reference = None if self.reference is None else int(np.argmax(places == self.reference))
        return replace(
            self, points=self.points[places], weights=self.weights[places], reference=reference
        )

    def as_partner(self) -> Self:
        """Return the values to hold it at while another variable moves: of a number, a few."""
        if not self.are_numbers or len(self.points) <= len(_LOW_MIDDLE_HIGH):
            return self
        places = np.unique(quantile_places(self.known_weights, _LOW_MIDDLE_HIGH))
        if len(places) < len(_LOW_MIDDLE_HIGH):
            # Most rows share one value, so the others lie in the tails.
            places = np.union1d(places, [0, len(self.points) - 1])
        return self.taken(places)

    def finer(self) -> Self:
        """Return enough numbers to draw a curve through."""
        n_steps = (len(self.points) - 1) * _POINTS_BETWEEN_VALUES
        places = np.arange(n_steps + 1) / _POINTS_BETWEEN_VALUES
        points = np.interp(places, np.arange(len(self.points)), self.points)
        assert self.reference is not None
        reference = self.reference * _POINTS_BETWEEN_VALUES
        return replace(
            self, points=points, weights=np.full(len(points), np.nan), reference=reference
        )

    def shown(self, variables: Variables) -> list[Any]:
        """Return the values in the data's terms: numbers, dates, labels or intervals."""
        if self.factor is None:
            return list(variables.in_own_units(self.name, self.points).tolist())
        levels = self.factor.levels or []
        labels = [levels[code] for code in self.points.tolist()]
        is_banded = self.factor.node.calls("steps", "cut")
        return list(map(_as_band, labels)) if is_banded else labels


def _as_band(label: str) -> Any:
    if not (band := _BAND.fullmatch(label)):
        return label
    closed: Any = _CLOSED[band["opening"] + band["closing"]]
    try:
        return pd.Interval(float(band["low"]), float(band["high"]), closed)
    except ValueError:
        # It is the user's own label, and only looks like an interval.
        return label


def as_asked(
    variables: Variables, name: str, usual: Values | None, at: Any, reference: Any
) -> Values:
    """Return the values `at`, or the usual ones, with the reference among them."""
    if at is None:
        assert usual is not None
        points = usual.points
    else:
        points = _read(variables, name, usual, "at", list(at) if is_list_like(at) else [at])
    anchor = None
    if reference is not None:
        if is_list_like(reference):
            raise PenregError(f"reference must be one value of {name!r}, not several.")
        anchor = _read(variables, name, usual, "reference", [reference])[0]
    elif usual is None:
        anchor = points[0]
    elif usual.reference is not None:
        anchor = usual.points[usual.reference]
    if anchor is not None and anchor not in points.tolist():
        points = np.concatenate([np.array([anchor], dtype=points.dtype), points])
    are_numbers = points.dtype.kind == "f"
    points = np.unique(points) if are_numbers else pd.unique(points)
    weights = np.full(len(points), np.nan)
    # A number's weight is that of the rows nearest to it among the usual values, not among others.
    if usual is not None and (at is None or not are_numbers):
        weights = pd.Series(usual.weights, usual.points).reindex(points).to_numpy()
    place = None if anchor is None else points.tolist().index(anchor)
    return Values(name, points, weights, place, None if usual is None else usual.factor)


def _read(
    variables: Variables, name: str, usual: Values | None, argument: str, given: list[Any]
) -> Any:
    if not given or pd.isna(pd.Series(given, dtype=object)).any():
        raise PenregError(f"{argument} must give values of {name!r}, with none missing.")
    if usual is not None and usual.factor is not None:
        return _codes(variables, usual, argument, given)
    if name in variables.times:
        return days_in(pd.Series(given), variables.times[name], variables.zones.get(name))
    if name not in variables.labelled:
        numbers = as_floats(argument, given)
        if numbers.ndim > 1 or not np.isfinite(numbers).all():
            raise PenregError(f"{argument} must give finite numbers for {name!r}.")
        return numbers
    labels = [label_of(value) for value in given]
    if usual is not None and (new := [one for one in labels if one not in usual.points.tolist()]):
        raise _not_levels(argument, name, new, usual.points)
    return np.array(labels, dtype=object)


def _codes(variables: Variables, usual: Values, argument: str, given: list[Any]) -> Indices:
    """Take levels as a table shows them, or values of the column, such as an age in a band."""
    factor = usual.factor
    assert factor is not None
    bands = {one: k for k, one in enumerate(usual.shown(variables)) if isinstance(one, pd.Interval)}
    codes = Factor(np.arange(len(given)), given).codes_among(factor.code_of_level)
    for k in np.flatnonzero(codes < 0).tolist():
        if isinstance(given[k], pd.Interval):
            codes[k] = bands.get(given[k], -1)
        elif factor.node.kind != "name" and list(factor.inputs) == [usual.name]:
            value = variables.evaluated(factor, pd.DataFrame({usual.name: [given[k]]}))
            codes[k] = value.codes[0] if isinstance(value, Factor) else -1
    is_new = (codes < 0) | (codes >= len(factor.code_of_level))
    if is_new.any():
        new = [given[k] for k in np.flatnonzero(is_new)]
        raise _not_levels(argument, usual.name, new, factor.code_of_level)
    return codes


def _not_levels(argument: str, name: str, new: list[Any], known: Any) -> PenregError:
    return PenregError(
        f"{argument} has {listing(new)}, which is not a level of {name!r}. Its levels are "
        f"{listing(known, 8)}."
    )
