"""A Cox model's baseline hazard, from which new rows get survival curves."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.design import Design
from penreg.errors import PenregError, listing
from penreg.reading.levels import as_factor

_MOST_CURVE_VALUES = 2**28


@dataclass(frozen=True)
class Baseline:
    """For each stratum: the event times, and the cumulative hazard at linear predictor `centre`."""

    centre: float
    strata: tuple[Any, ...] | None
    hazards: tuple[tuple[Floats, Floats], ...]

    def all_times(self) -> Floats:
        return np.unique(np.concatenate([times for times, _ in self.hazards]))

    def require_strata(self, design: Design) -> None:
        if (self.strata is None) != (design.strata is None):
            raise PenregError(
                "The model has no strata, so it takes none."
                if self.strata is None
                else "The model has strata, so the new rows need theirs: the column in strata(), "
                "or strata= for a model from fit_xy."
            )

    def survival(self, eta: Floats, design: Design, times: Floats, unseen: str) -> Floats:
        """Return the chance of surviving beyond each time, as (rows, times)."""
        self.require_strata(design)
        if np.isnan(times).any() or len(eta) * len(times) > _MOST_CURVE_VALUES:
            raise PenregError(
                f"times must be numbers, and give at most {_MOST_CURVE_VALUES:,} values over all "
                f"rows; there are {len(times):,} times and {len(eta):,} rows. Pass a few times."
            )
        codes = np.zeros(len(eta), dtype=np.intp)
        if self.strata is not None and design.strata is not None:
            given = as_factor(design.strata).used()
            codes = given.with_levels(self.strata).codes
            unknown = np.unique(given.codes[(codes < 0) & (given.codes >= 0)])
            if unseen != "nan" and (strange := [given.levels[k] for k in unknown]):
                raise PenregError(
                    f"The model has no baseline hazard for the stratum {listing(strange)}. It "
                    f"knows {listing(self.strata)}, and does not average their baselines. Correct "
                    "it, or pass unseen='nan'. The risks of type='response' need no stratum."
                )
        used, codes = np.unique(codes, return_inverse=True)
        cumulative = np.full((len(used), len(times)), np.nan)
        for row in np.flatnonzero(used >= 0):
            steps, hazard = self.hazards[used[row]]
            cumulative[row] = np.append(0, hazard)[np.searchsorted(steps, times, side="right")]
        with np.errstate(over="ignore"):
            return np.exp(-np.exp(np.minimum(eta - self.centre, 700))[:, None] * cumulative[codes])
