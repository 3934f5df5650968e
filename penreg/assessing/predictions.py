"""Held-out responses, with all that a model predicts for them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.families import Family, Nuisance, Outcome


@dataclass(frozen=True, eq=False)
class Predictions:
    """Arrays have the rows as their last axis. The outcome's weights sum to 1."""

    family: Family
    outcome: Outcome
    eta: Floats
    #: The predictor with the nuisance parameters, if the family's mean needs those.
    completed: Floats | None
    times: Floats
    #: The chance of the event by each of the times.
    risks: Floats
    #: If several fits have each predicted some rows: each row's fit, and each fit's family.
    fits: Indices | None = None
    families: tuple[Family, ...] = ()

    @classmethod
    def of(
        cls,
        family: Family,
        nuisance: Nuisance | None,
        eta: Floats,
        outcome: Outcome,
        times: Floats,
    ) -> Self:
        completed = None
        risks = np.zeros((0, eta.shape[1]))
        if nuisance is not None and family.predicts_through_nuisance:
            completed = nuisance.completed(eta)
        if nuisance is not None and len(times):
            risks = nuisance.risks(eta, outcome.strata_labels(), times)
        return cls(family, replace(outcome, groupings=()), eta, completed, times, risks)

    @classmethod
    def pooled(cls, parts: Sequence["Predictions"], family: Family, outcome: Outcome) -> Self:
        """Join the predictions of several fits. `outcome` has their rows, in that order."""
        completed = [part.completed for part in parts if part.completed is not None]
        return cls(
            family,
            replace(outcome, groupings=()).reweighted(),
            np.hstack([part.eta for part in parts]),
            np.hstack(completed) if completed else None,
            parts[0].times,
            np.hstack([part.risks for part in parts]),
            np.repeat(np.arange(len(parts)), [len(part) for part in parts]),
            tuple(part.family for part in parts),
        )

    def __len__(self) -> int:
        return self.eta.shape[1]

    def __getitem__(self, rows: Indices) -> Self:
        return replace(
            self,
            outcome=self.outcome[rows].reweighted(),
            eta=self.eta.take(rows, axis=1),
            completed=None if self.completed is None else self.completed.take(rows, axis=1),
            risks=self.risks.take(rows, axis=1),
            fits=None if self.fits is None else self.fits[rows],
        )

    def repeated(self, counts: Indices) -> Self:
        """Return the sample that has each row so many times, as weights."""
        rows = np.flatnonzero(counts)
        part = self[rows]
        return replace(part, outcome=part.outcome.reweighted(counts[rows]))

    @property
    def scored(self) -> Floats:
        """The predictor as the family's mean and its measures take it."""
        return self.eta if self.completed is None else self.completed

    @property
    def means(self) -> Floats:
        with np.errstate(over="ignore"):
            return self.family.mean(self.scored)

    @property
    def observed(self) -> Floats:
        """What the means predict: the responses, or each row's share in each class."""
        outcome = self.outcome
        if outcome.classes is None or len(self.scored) == 1:
            return outcome.y
        return self.family.class_shares(outcome.y, len(outcome.classes))

    @cached_property
    def order(self) -> Indices:
        """The rows, by their first predictor."""
        return np.argsort(self.eta[0])

    def order_of(self, values: Floats) -> Indices:
        """Sort values. That takes one pass if they rise with the predictor, as most do."""
        in_order = values[self.order]
        if (in_order[1:] >= in_order[:-1]).all():
            return self.order
        return np.argsort(values)

    def by_fit(self) -> list[tuple[Any, "Predictions"]]:
        """Return the rows of each fit, and their predictions."""
        if self.fits is None:
            return [(slice(None), self)]
        parts: list[tuple[Any, Predictions]] = []
        for fit, family in enumerate(self.families):
            rows = np.flatnonzero(self.fits == fit)
            parts.append((rows, replace(self[rows], family=family, fits=None)))
        return parts
