"""A checked response, with all else that belongs to its rows."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Indices, effective_size
from penreg.groupings import Grouping

# A weight within this share of a whole number is one, but for rounding.
_ROUNDING = 1e-9
# Rates are often saved with few digits. Other numbers lie 0.25 from a whole one, on average.
_ROUNDING_OF_RATES = 0.1


@dataclass(frozen=True)
class Outcome:
    """A checked response. `y` and `offset` are (outputs, rows); the weights sum to 1."""

    y: Floats
    weights: Floats
    total_weight: float
    names: tuple[Any, ...]
    offset: Floats | None = None
    classes: tuple[Any, ...] | None = None
    #: Of the whole response, as `names` are of its outputs.
    name: str = "y"
    #: The rows' levels, for fixed effects and random intercepts.
    groupings: tuple[Grouping, ...] = ()
    #: Each row's label in the formula's `cluster()`. A sample of rows keeps the unused categories.
    clusters: pd.Categorical | None = None
    #: Imputed frames are stacked one under another, each with the same people in the same order.
    #: A person's copies share one row's weight, and count as one row.
    n_frames: int = 1
    #: The share of the rarest class. A subset of the rows keeps that of the whole.
    rarest_share: float = 1.0
    #: Whether shares were given as columns of whole counts.
    has_whole_trials: bool = False
    #: Whether a fit fails on rows that lack one of the classes.
    needs_every_class: ClassVar[bool] = True

    def __getitem__(self, rows: Any) -> Self:
        """Return some rows, each with the weight that it has in the whole."""
        offset = None if self.offset is None else self.offset[:, rows]
        groupings = tuple([grouping.of_rows(rows) for grouping in self.groupings])
        return replace(
            self,
            y=self.y[:, rows],
            weights=self.weights[rows],
            offset=offset,
            groupings=groupings,
            clusters=None if self.clusters is None else self.clusters[rows],
        )

    def as_stack(self, n_frames: int) -> Self:
        """Take the rows for those of so many imputed frames."""
        return replace(self, n_frames=n_frames, total_weight=self.total_weight / n_frames)

    def of_frame(self, frame: int) -> Self:
        """Return one frame of a stack, as if it had been given alone."""
        if self.n_frames == 1:
            return self
        n_people = len(self.weights) // self.n_frames
        part = self[frame * n_people : (frame + 1) * n_people].reweighted()
        return replace(part, n_frames=1, total_weight=part.total_weight * self.n_frames)

    def in_every_frame(self, rows: Indices) -> Indices:
        """Return the positions of all copies of these rows of the first frame."""
        n_people = len(self.weights) // self.n_frames
        return np.concatenate([rows + frame * n_people for frame in range(self.n_frames)])

    def count(self, flags: Any) -> int:
        """Count the rows that are flagged. In a stack, that is the average over the frames."""
        return round(np.count_nonzero(flags) / self.n_frames)

    @property
    def n_rows(self) -> int:
        """The number of rows with weight, and in a stack, of people."""
        return self.count(self.weights)

    @property
    def is_whole(self) -> bool:
        """Whether the response holds whole numbers, and no shares or rates."""
        return not (self.y % 1)[:, self.weights > 0].any()

    def _given_weights(self) -> Floats:
        """Return the weights on the user's scale, times any trials."""
        return self.weights * (self.total_weight * self.n_frames)

    @property
    def has_sampling_weights(self) -> bool:
        """Weights with fractions cannot count rows, nor can they be the trials of whole numbers."""
        counts = self._given_weights()
        has_fractions = not np.allclose(counts, counts.round(), rtol=_ROUNDING, atol=0)
        return has_fractions and self.is_whole

    @property
    def has_counts(self) -> bool:
        """Whether the response holds counts: by itself, or times its trials or its weights."""
        if self.is_whole or self.has_whole_trials:
            return True
        y = self.y if self.classes is None else np.vstack([self.y, 1 - self.y[:1]])
        counts = y * self._given_weights()
        nearest = np.where(counts > 0, counts.round().clip(1), 0)
        is_near = np.abs(counts - nearest)[counts > 0].mean() < _ROUNDING_OF_RATES
        # An index that stays near 1 counts nothing.
        return bool(is_near and np.ptp(nearest[:, self.weights > 0]) > 0)

    @property
    def trials(self) -> float:
        """The number of observations. Weights that average below 1 can only be relative."""
        if self.has_sampling_weights:
            return effective_size(self.weights) / self.n_frames
        return max(self.total_weight, float(self.n_rows))

    def balanced_by(self) -> Indices | None:
        """Number the kinds of row, such as classes, of which each fold should get its share."""
        if self.classes is None:
            return None
        return (self.y[0] > 0.5).astype(np.intp) if len(self.y) == 1 else self.y.argmax(axis=0)

    def kept_together(self) -> Indices | None:
        """Number the sets of rows that no sample may part: clusters, or else matched sets."""
        return None if self.clusters is None else self.clusters.codes.astype(np.intp)

    def units(self) -> Indices | None:
        """Number the sets of rows that are drawn whole and taken as independent, by default."""
        return self.kept_together()

    @property
    def n_units(self) -> int:
        """The number of parts that can be dealt to folds: those sets, or else the rows."""
        people = self.of_frame(0)
        sets = people.units()
        return people.count(people.weights if sets is None else np.bincount(sets, people.weights))

    @property
    def n_strata(self) -> int:
        """The number of baseline hazards."""
        return 1

    def strata_labels(self) -> pd.Categorical | None:
        """Return each row's stratum as a nuisance's predictions take it, if the rows have any."""
        return None

    def with_loss_weights(self, weights: Floats) -> Self:
        """Return the outcome in which rows that are predicted perfectly have left the loss."""
        return replace(self, weights=weights)

    def reweighted(self, factors: Any = 1.0) -> Self:
        """Return the outcome with its weights multiplied by `factors`, summing to 1 again."""
        weights = self.weights * factors
        share = weights.sum()
        weights /= share
        return replace(self, weights=weights, total_weight=self.total_weight * share)
