"""How often each term is selected on half of the rows, and which terms are stable."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from penreg import report
from penreg.arrays import Floats, Indices
from penreg.errors import PenregError, require_count, require_number
from penreg.parallel import thread_count
from penreg.progress import Progress
from penreg.report.text import counted, first_few
from penreg.results.clusters import groups_of_fit
from penreg.results.description import Description
from penreg.results.solved_path import SolvedPath
from penreg.selection.stability import (
    Terms,
    selection_frequencies,
    unimodal_bound,
    worst_case_bound,
)
from penreg.solver import Settings

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FEWEST_ROWS = 8
_UNSELECTED_ROWS = 10


def run_stability(
    path: SolvedPath,
    fits: int,
    n_features: int | None,
    threshold: float,
    groups: Any,
    seed: int | None,
    n_jobs: int | None,
) -> "Stability":
    problem, description = path._problem(reads_rows=True), path._description
    if path.alpha == 0:
        raise PenregError(
            "stability() is not supported for ridge (alpha=0), which keeps every feature. Fit with "
            "alpha above 0."
        )
    require_count("fits", fits, 2)
    if fits % 2:
        raise PenregError(f"fits must be even, not {fits}: each split gives two halves.")
    hint = "The bound on false selections needs more than half of the fits."
    threshold = require_number("threshold", threshold, 0.51, 1, hint)
    if problem.rows_used() < _FEWEST_ROWS:
        raise PenregError(
            f"stability() needs at least {_FEWEST_ROWS} rows to halve, not {problem.rows_used()}."
        )
    of_column, names = _units(description, problem.settings)
    terms = Terms.of(problem, of_column)
    per_fit = _per_fit(n_features, terms, threshold, problem.settings.max_features)
    groups = groups_of_fit(groups, path._training, problem.outcome.of_frame(0))
    with Progress("Subsampling", fits, path._options.progress) as progress:
        curves = selection_frequencies(
            problem, terms, per_fit, fits // 2, groups, seed, thread_count(n_jobs), progress
        )
    title = f"Stability selection for the {description.penalty_name(path.alpha)}"
    return Stability(fits, per_fit, threshold, title, description.facts, names, terms, *curves)


def _units(description: Description, settings: Settings) -> tuple[Indices, pd.Index]:
    """Return the term, or the group, of each copy of a column, and their names."""
    layout, groups = description.layout, description.groups
    if groups is None:
        terms = layout.term_of_column[settings.column_of_copy]
        used, of_copy = np.unique(terms, return_inverse=True)
        return of_copy, pd.Index(layout.terms, name="term")[used]
    if settings.features is not None:
        groups = np.unique(settings.features[groups], return_inverse=True)[1]
    members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    names = [" + ".join(description.feature_names(copies)) for copies in members]
    return groups, pd.Index(names, name="term")


def _per_fit(asked: Any, terms: Terms, threshold: float, max_features: int | None) -> int:
    candidates = int(terms.is_candidate.sum())
    if candidates < 2:
        raise PenregError(
            f"stability() needs at least 2 penalized terms to choose among, not {candidates}."
        )
    if asked is None:
        most = int(np.sqrt((2 * threshold - 1) * candidates) + 1e-9)
        room = most if max_features is None else max_features - int(terms.is_forced.sum())
        return max(1, min(most, room))
    require_count("n_features", asked, 1)
    if asked >= candidates:
        raise PenregError(
            f"n_features={asked} would let every fit select all {candidates:,} penalized terms. "
            "Use fewer."
        )
    return int(asked)


@dataclass(frozen=True, repr=False, eq=False)
class Stability:
    """How often each term is selected on half of the rows, from `Path.stability`.

    Attributes:
        fits: The number of half-samples.
        n_features: Each selects this many terms, the first to enter its path.
        threshold: A term is stable if at least this share of them select it.
    """

    fits: int
    n_features: int
    threshold: float
    _title: str
    _facts: tuple[tuple[str, str], ...]
    _names: pd.Index
    _terms: Terms
    _lambdas: Floats
    _frequencies: Floats

    def __repr__(self) -> str:
        return (
            f"<penreg Stability: {len(self.selected):,} of {counted(len(self._names), 'term')} in "
            f"at least {self.threshold:.0%} of {self.fits:,} fits, at most {self.bound:.3g} "
            "expected to be false>"
        )

    @property
    def table(self) -> pd.DataFrame:
        """A row per term, most frequent first: `frequency`, `selected` and `forced` in."""
        final = self._frequencies[-1]
        columns = {
            "frequency": final,
            "selected": final >= self.threshold - 1e-12,
            "forced": self._terms.is_forced,
        }
        # Among equally frequent terms, those that enter earlier go first.
        order = np.lexsort((-self._frequencies.sum(axis=0), -final))
        return pd.DataFrame(columns, index=self._names).iloc[order]

    @property
    def selected(self) -> list[str]:
        """The stable terms, most frequent first. Terms that are forced in are among them."""
        table = self.table
        return table.index[table["selected"]].tolist()

    @property
    def _candidates(self) -> int:
        return int(self._terms.is_candidate.sum())

    @property
    def bound(self) -> float:
        """The most false selections to expect, if the terms without an effect are exchangeable."""
        return worst_case_bound(self.n_features, self._candidates, self.threshold)

    @property
    def unimodal_bound(self) -> float:
        """A lower `bound`, if their frequencies are unimodal too; NaN where it does not apply."""
        return unimodal_bound(self.n_features, self._candidates, self.threshold, self.fits // 2)

    def summary(self) -> report.Summary:
        """Return the stable terms, the runners-up, and the bound with what it assumes."""
        table, forced = self.table, int(self._terms.is_forced.sum())
        stable = int(table["selected"].sum())
        bound = f"At most {self.bound:.3g} expected (Meinshausen and Bühlmann)"
        if self.unimodal_bound < self.bound:
            bound += f"; {self.unimodal_bound:.3g} if frequencies are unimodal (Shah and Samworth)"
        facts = [
            *self._facts,
            (
                "Fits",
                f"{self.fits:,} on complementary halves, each selecting the first "
                f"{self.n_features:,} of {self._candidates:,} penalized terms to enter",
            ),
            ("Threshold", f"{self.threshold * 100:.3g}% of fits"),
            ("Selected", first_few(self.selected, 140) or "none"),
            ("False ones", bound),
        ]
        shown = min(stable + _UNSELECTED_ROWS, len(table))
        hidden = f"Not shown: {counted(len(table) - shown, 'less frequent term')}."
        frame = table if forced else table.drop(columns="forced")
        printed = report.Table(
            frame, main=True, shown=range(shown), footer=hidden * (shown < len(table)),
            percent=("frequency",),
        )  # fmt: skip
        return report.Summary(self._title, facts, [printed], self._notes(stable - forced))

    def _notes(self, stable: int) -> list[str]:
        notes = [
            "The bound assumes independent rows, that terms without an effect are all equally "
            "likely to be selected, and that the fits do no worse than chance. Otherwise it counts "
            "only terms that a fit selects less often than the average term, so it may not cover "
            "one that is correlated with a real effect, or has more columns than the others."
        ]
        if stable >= self.n_features - 1 and self.n_features + 1 < self._candidates:
            notes.append(
                f"Each fit has room for only {counted(self.n_features, 'term')}, so real effects "
                "may be crowded out. A larger n_features finds more, with a larger bound."
            )
        return notes

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the share of fits that each term has entered by each lambda."""
        is_drawn = ~self._terms.is_forced
        names, frequencies = self._names[is_drawn].tolist(), self._frequencies[:, is_drawn]
        return report.plot_stability(self._lambdas, frequencies, names, self.threshold, ax=ax)
