"""The little that a model keeps of its training rows, to show effects in the data's terms."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from penreg.arrays import Floats
from penreg.reading.entries import Entries


def tidied(weights: Any) -> Floats:
    """Drop the last digits, in which sums of shares round, so that counts are whole again."""
    return np.array([float(f"{weight:.10g}") for weight in weights.tolist()])


@dataclass(frozen=True, eq=False)
class Profile:
    """Some values of a column, and the training weight at each or nearest to it."""

    #: Labels, or numbers in increasing order. Dates and durations are in days.
    values: tuple[Any, ...]
    weights: Floats

    def write(self) -> dict[str, Any]:
        return {"values": list(self.values), "weights": self.weights.tolist()}

    @classmethod
    def read(cls, saved: Entries, has_labels: bool) -> Self:
        if has_labels:
            values = saved.list_of("values", str)
        else:
            values = saved.numbers("values").tolist()
            saved.require("values", values == sorted(values))
        saved.require("values", 0 < len(values) == len(set(values)))
        weights = saved.numbers("weights", len(values), low=0)
        saved.require("weights", np.any(weights))
        return cls(tuple(values), weights)


@dataclass(frozen=True, eq=False)
class Profiles:
    total_weight: float
    #: By the name of a column. A factor that enters by itself needs none, as its shares are known.
    columns: dict[str, Profile]
    #: For each fixed effect and random intercept, the weight of each level.
    groupings: tuple[Floats, ...]

    def write(self) -> dict[str, Any]:
        return {
            "total_weight": self.total_weight,
            "columns": [{"name": name, **one.write()} for name, one in self.columns.items()],
            "groupings": [{"weights": weights.tolist()} for weights in self.groupings],
        }

    @classmethod
    def read(cls, saved: Entries, labelled: set[str], n_levels: list[int]) -> Self:
        """`labelled` names the columns that hold labels; `n_levels` is of each grouping."""
        columns = {}
        for part in saved.parts("columns"):
            name = part.of_type("name", str)
            columns[name] = Profile.read(part, name in labelled)
        parts = saved.parts("groupings")
        saved.require("groupings", len(parts) == len(n_levels))
        sized = zip(parts, n_levels, strict=True)
        groupings = tuple(part.numbers("weights", size, low=0) for part, size in sized)
        return cls(saved.number("total_weight", 0), columns, groupings)
