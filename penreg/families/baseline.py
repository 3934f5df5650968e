"""A Cox model's baseline hazard, from which new rows get survival curves."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Indices
from penreg.design import Design
from penreg.errors import PenregError, listing
from penreg.families.base import Nuisance
from penreg.families.times import rounding_errors
from penreg.reading.entries import Entries, write_labels
from penreg.reading.levels import as_factor
from penreg.reading.numbers import as_floats

MOST_CURVE_VALUES = 2**28


@dataclass(frozen=True)
class Baseline(Nuisance):
    """For each stratum: the event times, and the cumulative hazard at linear predictor `centre`."""

    centre: float
    strata: tuple[Any, ...] | None
    hazards: tuple[tuple[Floats, Floats], ...]
    #: Each stratum's last observed time. A model of penreg 0.1.0 does not know it.
    follow_up: Floats | None = None

    entry = "baseline"
    prediction_types = ("survival",)

    @property
    def has_strata(self) -> bool:
        return self.strata is not None

    def require_served(self, design: Design) -> None:
        if (self.strata is None) != (design.strata is None):
            raise PenregError(
                "The model has no strata, so it takes none."
                if self.strata is None
                else "The model has strata, so the new rows need theirs: the column in strata(), "
                "or strata= for a model from fit_xy."
            )

    def predict(
        self, type: str, eta: Floats, design: Design, times: Any, unseen: str
    ) -> tuple[Floats, pd.Index]:
        """Return the chance of surviving beyond each time; by default, each time of an event."""
        self.require_served(design)
        if times is None:
            times = np.unique(np.concatenate([steps for steps, _ in self.hazards]))
        times = np.ravel(as_floats("times", times))
        if np.isnan(times).any():
            raise PenregError("times must be numbers, and none may be missing.")
        hazards = self._hazards_of_rows(eta, design.strata, times, unseen)
        # In place, as the curves may fill gigabytes.
        hazards *= -1
        curves = np.exp(hazards, out=hazards)
        return curves.T, pd.Index(times, name="time")

    def risks(self, eta: Floats, strata: pd.Categorical | None, times: Floats) -> Floats:
        return 1 - np.exp(-self._hazards_of_rows(eta, strata, times, "nan"))

    def _hazards_of_rows(self, eta: Floats, strata: Any, times: Floats, unseen: str) -> Floats:
        """Return the cumulative hazards, as (times, rows)."""
        if eta.size * len(times) > MOST_CURVE_VALUES:
            raise PenregError(
                f"times must give at most {MOST_CURVE_VALUES:,} values over all rows; there are "
                f"{len(times):,} times and {eta.size:,} rows. Pass a few times."
            )
        if self.strata is None:
            at_centre = self._cumulative_hazards(np.zeros(1, dtype=np.intp), times)
        else:
            codes, used = pd.factorize(self._strata_of(strata, unseen))
            at_centre = self._cumulative_hazards(used.astype(np.intp), times).take(codes, axis=1)
        with np.errstate(over="ignore"):
            return at_centre * np.exp(np.minimum(eta[0] - self.centre, 700))

    def _strata_of(self, strata: Any, unseen: str) -> Indices:
        """Return the number of each row's stratum, or -1."""
        assert self.strata is not None
        given = as_factor(strata).used()
        codes = given.with_levels(self.strata).codes
        unknown = np.unique(given.codes[(codes < 0) & (given.codes >= 0)])
        if unseen != "nan" and (strange := [given.levels[k] for k in unknown]):
            raise PenregError(
                f"The model has no baseline hazard for the stratum {listing(strange)}. It "
                f"knows {listing(self.strata)}, and does not average their baselines. Correct "
                "it, or pass unseen='nan'. The risks of type='response' need no stratum."
            )
        return codes

    def _cumulative_hazards(self, strata: Indices, times: Floats) -> Floats:
        """Return them as (times, strata). The stratum -1 has none."""
        steps, hazards = map(np.concatenate, zip(*self.hazards, strict=True))
        lengths = [len(one) for one, _ in self.hazards]
        stratum_of_step = np.arange(len(lengths)).repeat(lengths)
        ends = np.full(len(lengths), np.inf)
        moments = earliest = np.unique(steps)
        if self.follow_up is not None:
            # A time that is meant to be one of these may have been rounded to either side.
            moments = np.union1d(moments, self.follow_up)
            errors = rounding_errors(moments)
            earliest = moments - errors
            ends = (moments + errors)[moments.searchsorted(self.follow_up)]
        # These keys order the steps by stratum and then by time.
        keys = stratum_of_step * len(moments) + moments.searchsorted(steps)
        n_passed = earliest.searchsorted(times, side="right")[:, None]
        n_before = keys.searchsorted(strata * len(moments) + n_passed)
        has_begun = n_before > stratum_of_step.searchsorted(strata)
        values = np.where(has_begun, np.append(0, hazards)[n_before], 0)
        values[(times[:, None] > ends[strata]) | (strata < 0)] = np.nan
        return values

    def write(self) -> dict[str, Any]:
        return {
            "centre": float(self.centre),
            "strata": write_labels(self.strata),
            "curves": [
                {"times": times.tolist(), "cumulative_hazard": hazard.tolist()}
                for times, hazard in self.hazards
            ],
            "follow_up": None if self.follow_up is None else self.follow_up.tolist(),
        }

    @classmethod
    def read(cls, saved: Entries) -> Self:
        strata = saved.labels("strata")
        hazards = []
        for curve in saved.parts("curves"):
            times = curve.numbers("times")
            hazard = curve.numbers("cumulative_hazard", len(times), low=0)
            curve.require("times", (times[1:] > times[:-1]).all())
            curve.require("cumulative_hazard", (hazard[1:] >= hazard[:-1]).all())
            hazards.append((times, hazard))
        saved.require("curves", len(hazards) == (1 if strata is None else len(strata)))
        follow_up = None if saved.is_null("follow_up") else saved.numbers("follow_up", len(hazards))
        return cls(saved.number("centre"), strata, tuple(hazards), follow_up)
