"""A checked survival response, with its events and the rows that each is compared with."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Indices, Mask
from penreg.families.base import (
    Margins,
    Outcome,
)
from penreg.families.risk_sets import RiskSets

_FEWEST_MATCHED_SETS = 15
_ROWS_PER_MATCHED_SET = 10


def are_matched(strata: Indices) -> bool:
    """Say whether there are many strata, and the average row's is small."""
    sizes = np.bincount(strata)
    # A row alone in its stratum says nothing.
    sizes = sizes[sizes > 1]
    is_small = sizes @ sizes <= _ROWS_PER_MATCHED_SET * sizes.sum()
    return bool(is_small and len(sizes) >= _FEWEST_MATCHED_SETS)


class Events:
    """The events of positive weight, in order of time, and the ties among them."""

    def __init__(self, survival: "Survival", risk_sets: RiskSets) -> None:
        is_event = survival.is_event
        self.risk_sets = risk_sets
        rows = np.flatnonzero(is_event)
        self.rows = rows[np.argsort(self.risk_sets.last[rows], kind="stable")]
        self.time = self.risk_sets.last[self.rows] - 1
        ties = np.bincount(self.time)
        self.begins = np.append(0, np.cumsum(ties))
        self.are_tied = len(ties) < len(rows)
        self.observed = survival.weights * is_event
        self.weight_of_time = self.by_time(survival.weights[self.rows])
        self.mean_weight = (self.weight_of_time / ties)[self.time]
        #: Under Efron, the share of its tied rows that each event no longer sees at risk.
        self.gone = (np.arange(len(rows)) - self.begins[self.time]) / ties[self.time]

    def have_rivals(self, weights: Floats) -> Mask:
        """Flag the events at which another row is at risk. The others say nothing."""
        at_risk = self.risk_sets.total_at_risk((weights[None] > 0).astype(float))[0]
        return np.asarray(at_risk[self.time] > 1)

    def by_time(self, per_event: Floats) -> Floats:
        return np.add.reduceat(per_event, self.begins[:-1], axis=-1)


@dataclass(frozen=True, kw_only=True)
class Survival(Outcome):
    """`y` is the status; `strata` numbers each row's stratum among `stratum_names`.

    In a stack, each stratum has a number for each frame, so that no risk set or tie mixes frames.
    """

    start: Floats | None
    stop: Floats
    strata: Indices
    stratum_names: tuple[Any, ...] | None = field(default=None)
    #: Whether the strata are many and small, as matched pairs are.
    is_matched: bool = False

    def __getitem__(self, rows: Any) -> Self:
        start = None if self.start is None else self.start[rows]
        part = super().__getitem__(rows)
        return replace(part, start=start, stop=self.stop[rows], strata=self.strata[rows])

    def as_stack(self, n_frames: int) -> Self:
        frames = np.repeat(np.arange(n_frames), len(self.strata) // n_frames)
        is_matched = are_matched(self.strata[frames == 0])
        strata = self.strata * n_frames + frames
        return replace(super().as_stack(n_frames), strata=strata, is_matched=is_matched)

    def of_frame(self, frame: int) -> Self:
        if self.n_frames == 1:
            return self
        part = super().of_frame(frame)
        return replace(part, strata=part.strata // self.n_frames)

    def units(self) -> Indices | None:
        """A row is compared only within its stratum, of which folds of rows would leave little."""
        return self.strata if self.is_matched and self.clusters is None else self.kept_together()

    def balanced_by(self) -> Indices:
        return self.y[0].astype(np.intp)

    @property
    def is_event(self) -> Mask:
        return (self.y[0] > 0) & (self.weights > 0)

    @property
    def is_censored(self) -> Mask:
        return self.y[0] == 0

    @property
    def n_strata(self) -> int:
        return len(self.stratum_names or [0]) * self.n_frames

    def strata_labels(self) -> pd.Categorical | None:
        if self.stratum_names is None:
            return None
        return pd.Categorical.from_codes(self.strata // self.n_frames, pd.Index(self.stratum_names))

    @cached_property
    def events(self) -> Events:
        return Events(self, RiskSets(self.start, self.stop, self.strata, self.is_event))


@dataclass(frozen=True)
class RiskMargins(Margins):
    """The predictor of each event, less that of any row at risk with it."""

    survival: Survival

    def tightest(self, eta: Floats) -> tuple[Indices, Indices]:
        events = self.survival.events
        counted = np.where(self.survival.weights > 0, eta[0], -np.inf)
        return events.rows, events.risk_sets.highest_at_risk(counted)[events.time]

    def row_signs(self) -> Floats | None:
        return -1.0 * (self.survival.y[0] == 0)

    def total(self) -> Floats:
        events = self.survival.events
        is_counted = (self.survival.weights[None] > 0).astype(float)
        hazards = np.diff(events.begins) / events.risk_sets.total_at_risk(is_counted)
        return (events.observed > 0) - is_counted * events.risk_sets.exposure(hazards)

    def least_slope(self, eta: Floats) -> float:
        """A margin's slope is its event's weight times the other row's share of the risk."""
        is_counted = self.survival.weights > 0
        least_weight = self.survival.weights[is_counted].min()
        return float(least_weight**1.5 * np.exp(-np.ptp(eta[0, is_counted])))
