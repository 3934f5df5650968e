"""How a model does on held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from penreg import report
from penreg.arrays import Floats
from penreg.design import Design
from penreg.errors import PenregError
from penreg.families import Family, Outcome
from penreg.selection import measures

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class Assessment:
    """`assessment["mse"]` gives one of the `measures`.

    For classes, `confusion` has the weight of each observed (row) and predicted (column) class,
    and `roc` the curve of the event or, with a `class` column, of each class against the rest.
    """

    measures: pd.Series
    confusion: pd.DataFrame | None
    roc: pd.DataFrame | None
    _facts: Sequence[tuple[str, str]]

    def __getitem__(self, measure: str) -> float:
        return float(self.measures[measure])

    def summary(self) -> report.Summary:
        tables = [report.Table(self.to_frame(), "Measures", main=True)]
        if self.confusion is not None:
            tables.append(report.Table(self.confusion, "Observed (rows) against predicted class"))
        return report.Summary("Assessment on new rows", self._facts, tables)

    def to_frame(self) -> pd.DataFrame:
        return self.measures.to_frame("value")

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def plot_roc(self, *, ax: "Axes | None" = None) -> "Axes":
        if self.roc is None:
            raise PenregError("An ROC curve needs a binomial or multinomial model.")
        if "class" in self.roc:
            curves = {str(label): part for label, part in self.roc.groupby("class", sort=False)}
        else:
            curves = {f"AUC {self['auc']:.3f}": self.roc}
        return report.plot_roc(curves, ax=ax)


def _roc(chances: Floats, shares: Floats, weights: Floats) -> pd.DataFrame:
    """A row is called an event when its probability is at least the threshold."""
    negated, rank = np.unique(-chances, return_inverse=True)
    curve = {"threshold": np.append(np.inf, -negated)}
    for name, share in (("false_positive_rate", 1 - shares), ("true_positive_rate", shares)):
        counts = np.append(0, np.cumsum(np.bincount(rank, share * weights)))
        curve[name] = counts / (counts[-1] or np.nan)
    return pd.DataFrame(curve)


def _rows_used(design: Design) -> str:
    counts = [f"{design.kept.sum():,} used"]
    if n_incomplete := np.sum(~design.kept) - design.n_weightless:
        counts.append(f"{n_incomplete:,} incomplete left out")
    if design.n_weightless:
        counts.append(f"{design.n_weightless:,} of weight 0 ignored")
    return ", ".join(counts)


def assess(
    family: Family, eta: Floats, outcome: Outcome, design: Design, facts: Sequence[tuple[str, str]]
) -> Assessment:
    scores = {name: measures.score(family, name, eta[None], outcome)[0] for name in family.measures}
    facts = [*facts, ("Rows", _rows_used(design))]
    if outcome.classes is None:
        return Assessment(pd.Series(scores), None, None, facts)
    chances, classes = family.mean(eta), list(outcome.classes)
    y = family.class_shares(outcome.y, len(classes))
    predicted, weights = measures.likeliest_classes(chances), outcome.weights * outcome.total_weight
    counts: Any = np.array([np.bincount(predicted, shares * weights, len(classes)) for shares in y])
    if np.allclose(counts, counts.round(), rtol=0, atol=1e-6):
        counts = counts.round().astype(int)
    confusion = pd.DataFrame(
        counts, pd.Index(classes, name="observed"), pd.Index(classes, name="predicted")
    )
    # Of two classes, only the second may have a chance of its own.
    curves = [_roc(*pair, weights) for pair in zip(chances, y[-len(chances) :], strict=True)]
    roc = curves[0]
    if len(curves) > 1:
        roc = pd.concat(curves, keys=classes, names=["class"]).reset_index(0).reset_index(drop=True)
    return Assessment(pd.Series(scores), confusion, roc, facts)
