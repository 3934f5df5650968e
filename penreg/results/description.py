"""What every result of one fit shares, apart from the training rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Indices
from penreg.design import Layout
from penreg.families import Family
from penreg.formula import Encoder
from penreg.formula.origins import uncentre
from penreg.inputs.arrays import ArrayEncoder
from penreg.penalties import ElasticNet, Penalty


@dataclass(frozen=True)
class Description:
    encoder: Encoder | ArrayEncoder
    family: Family
    #: A name per output: the response, the responses, or the classes of a multinomial model.
    outputs: tuple[Any, ...]
    classes: tuple[Any, ...] | None
    #: Under a group penalty, the group number of each copy of a column, as in `Settings`.
    groups: Indices | None
    is_adaptive: bool
    #: The opening lines of every summary.
    facts: tuple[tuple[str, str], ...]
    penalty: Penalty = ElasticNet()
    group_names: tuple[str, ...] | None = None
    is_hierarchical: bool = False

    @property
    def layout(self) -> Layout:
        return self.encoder.layout

    @property
    def has_intercept(self) -> bool:
        return self.layout.intercept and self.family.has_intercept

    @cached_property
    def index(self) -> pd.Index:
        """The names of the coefficients."""
        return pd.Index(("Intercept",) * self.has_intercept + self.layout.columns)

    @property
    def size_label(self) -> str:
        """What a model's size counts."""
        if self.is_hierarchical:
            return "Nonzero terms"
        if self.groups is not None:
            return "Nonzero groups"
        # A smooth or steps counts once, but each dummy of a factor counts too.
        return "Nonzero features" if self.layout.is_shaped.any() else "Nonzero coefficients"

    def penalty_name(self, alpha: float) -> str:
        name = self.penalty.label(alpha, is_grouped=self.groups is not None)
        if self.is_hierarchical:
            name = f"hierarchical {name}"
        return f"adaptive {name}" if self.is_adaptive else name

    def feature_names(self, columns: Indices) -> list[str]:
        """Name these copies of columns: by their groups if those have names or are terms."""
        if self.groups is not None and self.group_names is not None:
            groups = np.unique(self.groups[columns]).tolist()
            return list(dict.fromkeys(self.group_names[k] for k in groups))
        layout = self.layout
        if self.is_hierarchical:
            terms = layout.pairs.with_parents(layout.term_of_column[columns])
            return [layout.terms[k] for k in terms.tolist()]
        is_by_term = self.groups is not None and len(layout.terms) < len(layout.columns)
        if not (is_by_term or layout.is_shaped.any()):
            return [layout.columns[j] for j in columns.tolist()]
        pairs = zip(columns.tolist(), layout.term_of_column[columns].tolist(), strict=True)
        names = (
            layout.terms[k] if is_by_term or layout.is_shaped[k] else layout.columns[j]
            for j, k in pairs
        )
        return list(dict.fromkeys(names))

    def table(
        self, columns: Indices, slopes: Floats, intercepts: Floats, standardized: bool
    ) -> Floats:
        """Return a row per coefficient, given slopes whose last axis is `columns`."""
        values = np.zeros((len(self.index), intercepts.size))
        values[columns + self.has_intercept] = slopes.reshape(intercepts.size, len(columns)).T
        if isinstance(self.encoder, Encoder) and not standardized:
            constants = uncentre(self.encoder.recipe, values[int(self.has_intercept) :])
            intercepts = intercepts + constants.reshape(intercepts.shape)
        if self.has_intercept:
            values[0] = self.family.reported_intercepts(intercepts, has_intercept=True).ravel()
        return values

    def per_output(self, values: Floats, index: pd.Index) -> pd.Series | pd.DataFrame:
        """Wrap (rows, outputs) as a Series, or as a frame for a family with several outputs."""
        # Before pandas 3, renaming the result's index would rename the one that it was given.
        index = index.view()
        if self.family.has_many_outputs:
            return pd.DataFrame(values, index=index, columns=list(self.outputs), copy=False)
        if values.shape[1] > 1:
            # One predictor gives the chance of each ordered class.
            return pd.DataFrame(values, index=index, columns=list(self.classes or ()), copy=False)
        return pd.Series(values[:, 0], index=index, name=self.outputs[0], copy=False)
