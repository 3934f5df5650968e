"""Intervals and p-values for the coefficients, as a table that states what they mean."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from penreg import report
from penreg.arguments import explains_arguments
from penreg.arrays import Indices
from penreg.design import Layout
from penreg.errors import PenregError, require_choice, require_number
from penreg.groupings import positions_by_code
from penreg.inference.blocks import INTERCEPT
from penreg.inference.estimates import Estimates, Request, Tuning
from penreg.inference.methods import METHODS, choose_method
from penreg.inputs.columns import columns_named
from penreg.parallel import single_threaded_blas, thread_count
from penreg.randomness import generator
from penreg.report.labels import Labels
from penreg.report.text import capitalized, counted
from penreg.results import inference_tables as tables
from penreg.results.clusters import cluster_codes
from penreg.results.shapes import is_shown_apart
from penreg.results.solved_path import SolvedPath
from penreg.solver import Settings, entry_point

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Inference(report.Summary):
    """Intervals and p-values, from `Path.inference`.

    Its frame has a row per column, in the data's units on the scale of the link: `estimate`, `se`,
    `lower`, `upper` and `p_value`, with NaN where there is no estimate.

    Attributes:
        method: "debiased", "split" or "double".
        level: The coverage of the intervals, such as 0.95.
        rows: The labels of the rows that the estimates come from: for "split", the second half.
    """

    method: str = ""
    level: float = 0.95
    rows: Any = None
    # For `penreg.table`.
    _response: str | None = None
    _ratio_name: str | None = None
    _references: tuple[tuple[str, str], ...] = ()
    # A result of penreg 0.1.0 has its estimates in its main table, and no tests.
    _estimates: pd.DataFrame | None = None
    _tests: pd.DataFrame | None = None
    _forced: tuple[str, ...] = ()
    #: The term of each column that means nothing alone, as a smooth's do.
    _curves: tuple[tuple[str, str], ...] = ()
    _selected: tuple[str, ...] | None = None
    _fixed_effects: tuple[str, ...] = ()

    @property
    def selected(self) -> list[str] | None:
        """The columns that double selection chose as controls; None for any other method."""
        return None if self._selected is None else list(self._selected)

    @explains_arguments()
    def to_frame(self, *, exponentiate: bool = False) -> pd.DataFrame:
        """Return every row at full precision.

        With `exponentiate`, the estimates and intervals are odds, rate or hazard ratios.
        """
        frame = super().to_frame() if self._estimates is None else self._estimates.copy()
        if not exponentiate:
            return frame
        if self._ratio_name is None:
            raise PenregError(
                "exponentiate=True needs coefficients that are logs of odds, rate or hazard "
                "ratios, and this result's are not known to be. Leave exponentiate out."
            )
        return tables.as_ratios(frame)

    def by_term(self) -> pd.DataFrame:
        """Return a test that all coefficients are 0, for each term or group.

        `statistic` is Wald's chi-squared, on `df` coefficients.
        """
        if self._tests is None:
            raise PenregError("This result is from penreg 0.1.0. Run inference() again.")
        return self._tests.copy()

    def summary(self) -> "Inference":
        """Return this result, which is its own summary."""
        return self

    @explains_arguments()
    def plot(
        self, ax: "Axes | None" = None, *, most: int = 30, labels: Mapping[str, str] | None = None
    ) -> "Axes":
        """Plot the estimates with their intervals, as ratios where the link has them.

        Of more than `most`, those that are forced in are shown, and the clearest. A curve has no
        one estimate, and is left out. `labels` renames the rows, as in `penreg.table`.
        """
        frame = self.to_frame().dropna(subset="estimate")
        smooths = {term for column, term in self._curves if column in frame.index}
        frame = frame.drop(index=[tables.INTERCEPT_NAME, *dict(self._curves)], errors="ignore")
        if frame.empty:
            raise PenregError(
                "There is no coefficient to plot. For smooths, by_term() has their tests, and a "
                "model's plot_effect() draws them."
            )
        what = capitalized((self._ratio_name or "coefficient").replace("_", " "))
        names = Labels(labels)
        always = [names(name) for name in frame.index.intersection(list(self._forced))]
        frame = frame.rename(index=names)
        names.warn_if_unused()
        return report.plot_intervals(
            frame,
            xlabel=f"{what}, with its {self.level * 100:.4g}% interval",
            most=most,
            always=always,
            are_logs=self._ratio_name is not None,
            remark=f"Not shown: {counted(len(smooths), 'smooth')}." if smooths else "",
            ax=ax,
        )


@single_threaded_blas()
def run_inference(
    path: SolvedPath,
    method: str | None,
    groups: Any,
    cov: str | None,
    terms: Any,
    level: float,
    adjust: str | None,
    seed: int | None,
    n_jobs: int | None,
) -> Inference:
    layout = path._description.layout
    if not layout.columns:
        raise PenregError("inference() needs predictors, and the formula has none.")
    level = require_number("level", level, 0.01, 1 - 1e-12, "For 95% intervals, it is 0.95.")
    if adjust is not None:
        require_choice("adjust", adjust, tuple(tables.ADJUSTMENTS))
    if cov is not None:
        require_choice("cov", cov, ("model", "robust"))
    problem = path._problem(reads_rows=True)
    blocks = _wanted(terms, layout, problem.settings)
    clusters = cluster_codes(groups, path._training, problem.outcome.of_frame(0))
    tuning = Tuning(generator(seed), thread_count(n_jobs), path._options.progress, clusters)
    request = Request(layout, list(blocks.values()), terms is not None, cov, tuning)
    method = choose_method(problem, request, method)
    found = entry_point(METHODS[method].run, is_spectral=True)(problem, request)
    if groups is not None and clusters is not None:
        count = ("Clusters", f"{len(np.unique(clusters)):,}, by groups")
        found = replace(found, facts=[count, *found.facts])
    return _summarized(path, found, blocks, method, level, adjust)


def _user_groups(layout: Layout, settings: Settings) -> dict[str, Indices]:
    """Return the groups of the option `group`, unless they are terms and have no other name."""
    if settings.groups is None or settings.are_groups_implied or settings.hierarchy:
        return {}
    groups = {}
    column_of_copy = settings.column_of_copy
    for number, copies in enumerate(positions_by_code(settings.groups, settings.groups.max() + 1)):
        columns = column_of_copy[copies]
        terms = np.unique(layout.term_of_column[columns])
        if layout.is_shaped[terms].any() or not len(columns):
            continue
        if settings.group_names is not None:
            groups[settings.group_names[number]] = np.sort(columns)
        elif len(terms) > 1:
            groups[" + ".join(layout.columns[j] for j in columns)] = np.sort(columns)
    return groups


def _wanted(terms: Any, layout: Layout, settings: Settings) -> dict[str, Indices]:
    """Return the columns of each term or group that is asked for, by name."""
    groups = _user_groups(layout, settings)
    is_wanted = np.full(len(layout.columns), terms is None)
    wants_intercept = terms is None
    if terms is not None:
        names = list(terms) if pd.api.types.is_list_like(terms) else [terms]
        find = columns_named("terms", layout)
        for name in names:
            if name == tables.INTERCEPT_NAME and settings.intercept:
                wants_intercept = True
            else:
                is_wanted[groups[name] if name in groups else find(name)] = True
        if not is_wanted.any():
            raise PenregError("terms names no column. Name a predictor, or leave it out for all.")
    groups = {name: columns for name, columns in groups.items() if is_wanted[columns].all()}
    is_grouped = np.zeros(len(is_wanted), dtype=bool)
    for columns in groups.values():
        is_grouped[columns] = True

    blocks = {}
    if wants_intercept and settings.intercept:
        blocks[tables.INTERCEPT_NAME] = np.array([INTERCEPT])
    wanted = np.flatnonzero(is_wanted)
    used, numbers = np.unique(layout.term_of_column[wanted], return_inverse=True)
    sizes = np.bincount(layout.term_of_column)
    for term, places in zip(used.tolist(), positions_by_code(numbers, len(used)), strict=True):
        columns = wanted[places]
        if len(columns) < sizes[term]:
            blocks[" + ".join(layout.columns[j] for j in columns)] = columns
        elif len(columns) > 1 or not is_grouped[columns[0]]:
            blocks[layout.terms[term]] = columns
    return blocks | groups


def _notes_on_gaps(facts: Sequence[tuple[str, str]]) -> list[str]:
    if "Imputed" not in dict(facts):
        return []
    return [
        "Filled gaps count as if they were measured, which can bias estimates and intervals. To "
        "allow for them, fit a list of multiply imputed frames."
    ]


def _summarized(
    path: SolvedPath,
    found: Estimates,
    blocks: dict[str, Indices],
    method: str,
    level: float,
    adjust: str | None,
) -> Inference:
    description = path._description
    layout = description.layout
    ratio_name = description.family.ratio_name
    is_curve = is_shown_apart(layout)
    for term in layout.shaped.values():
        # A smooth of one column, as that of a 0/1 variable is, has a slope to report.
        is_curve[term.columns] &= term.kind != "steps" and is_curve[term.columns].size > 1
    curves = {
        layout.columns[j]: layout.terms[layout.term_of_column[j]] for j in np.flatnonzero(is_curve)
    }
    factors = path._posed.settings.factors
    is_forced = np.zeros(len(layout.columns), dtype=bool) if factors is None else factors == 0
    forced = tuple(layout.columns[j] for j in np.flatnonzero(is_forced))
    forced_terms = [name for name, columns in blocks.items() if is_forced[columns].all()]

    frame = tables.estimates_frame(found.blocks, blocks, layout.columns, level, adjust)
    tests = tables.tests_frame(found.blocks, blocks)
    printed = [
        *tables.estimates_table(frame, level, ratio_name, forced, curves),
        *tables.tests_table(tests, forced_terms, curves),
    ]
    training = path._training.of_frame(0)
    rows = training.index[training.kept]
    return Inference(
        found.title,
        [*description.facts, *found.facts, *tables.adjustment_facts(frame, adjust)],
        printed,
        [*found.notes, *_notes_on_gaps(description.facts)],
        method,
        level,
        rows if found.rows is None else rows[found.rows],
        description.encoder.response_name,
        ratio_name,
        tuple(layout.reference_levels.items()),
        frame,
        tests,
        forced,
        tuple(curves.items()),
        found.selected,
        tuple(one.name for one in path._posed.outcome.groupings if not one.is_random),
    )
