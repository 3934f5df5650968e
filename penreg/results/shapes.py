"""Show smooths and steps as terms, in tables and plots, since their columns mean little alone."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from penreg import report
from penreg.arrays import Floats, Indices, Mask
from penreg.design import Layout, Term
from penreg.formula import Encoder
from penreg.formula.shapes import merged_bands, smooth_on_grid
from penreg.formula.variables import Variable
from penreg.report.side_by_side import REFERENCE, ZERO, rows_of
from penreg.results.description import Description
from penreg.solver import Problem


def is_shown_apart(layout: Layout) -> Mask:
    """Flag the columns that the tables below stand for."""
    flags = np.zeros(len(layout.columns), dtype=bool)
    for term in layout.shaped.values():
        flags[term.columns] = term.kind != "factor"
    return flags | np.isin(layout.term_of_column, layout.pairs.shaped)


def pair_tables(layout: Layout, standardized: Mapping[str, Floats]) -> list[report.Table]:
    """Return the table of the pairs of `s()`, given each model's slopes per standard deviation."""
    pairs = layout.pairs.shaped
    if not len(pairs):
        return []
    sizes = {
        label: np.sqrt(np.bincount(layout.term_of_column, slopes**2)[pairs])
        for label, slopes in standardized.items()
    }
    return [report.pair_table(pd.DataFrame(sizes, index=[layout.terms[k] for k in pairs.tolist()]))]


def shape_tables(description: Description, slopes: Mapping[str, Floats]) -> list[report.Table]:
    """Return the tables of smooths and of steps, given each model's slopes on all columns."""
    tables = []
    if smooths := list(_terms_of_kind(description, "smooth")):
        frames = {label: _smooths(smooths, values) for label, values in slopes.items()}
        tables.append(report.smooth_table(frames))
    for term, variable in _terms_of_kind(description, "steps"):
        for label, values in slopes.items():
            effects = merged_bands(variable, values[term.columns])
            caption = f"{term.name} at {label}" if label else term.name
            tables.append(report.steps_table(effects, description.family.ratio_name, caption))
    return tables


def shaped_rows(description: Description, slopes: Floats) -> pd.DataFrame:
    """Return the rows of `penreg.table` for smooths, steps and pairs."""
    layout = description.layout
    rows: dict[str, tuple[float, str]] = {}
    for term, variable in _terms_of_kind(description, "smooth"):
        shape, slope, _ = _smooth(variable, slopes[term.columns])
        rows[term.name] = slope, {"zero": ZERO, "straight": "", "curved": "curved"}[shape]
    for term, variable in _terms_of_kind(description, "steps"):
        if not slopes[term.columns].any():
            rows[term.name] = 0.0, ZERO
            continue
        effects = merged_bands(variable, slopes[term.columns])
        for position, (band, effect) in enumerate(effects.items()):
            rows[f"{term.name}[{band}]"] = effect, "" if position else REFERENCE
    used = set(layout.term_of_column[slopes != 0].tolist())
    for pair in layout.pairs.shaped.tolist():
        rows[layout.terms[pair]] = (np.nan, "selected") if pair in used else (0.0, ZERO)
    frame = pd.DataFrame.from_dict(rows, orient="index", columns=["estimate", "word"])
    return rows_of(frame["estimate"], word=frame["word"])


def _terms_of_kind(description: Description, kind: str) -> Iterator[tuple[Term, Variable]]:
    encoder = description.encoder
    if not isinstance(encoder, Encoder):
        return
    variables = {variable.label: variable for variable in encoder.recipe.predictors}
    for term in encoder.layout.shaped.values():
        if term.kind == kind:
            yield term, variables[term.name]


def _smooths(smooths: list[tuple[Term, Variable]], slopes: Floats) -> pd.DataFrame:
    rows = {term.name: _smooth(variable, slopes[term.columns]) for term, variable in smooths}
    return pd.DataFrame.from_dict(rows, orient="index", columns=["shape", "slope", "range"])


def _smooth(variable: Variable, slopes: Floats) -> tuple[str, float, float]:
    if not slopes.any():
        return "zero", 0.0, 0.0
    _, columns = smooth_on_grid(variable)
    extent = float(np.ptp(columns @ slopes))
    return ("curved", np.nan, extent) if slopes[1:].any() else ("straight", slopes[0], extent)


def as_term_sizes(
    layout: Layout, problem: Problem, columns: Indices, slopes: Floats, shown: Floats
) -> tuple[Indices, Floats, list[str]]:
    """Return the lines of a path plot: a column that stands for each, its values and its name.

    `slopes` and `shown` are (lambdas, columns). A shaped term has one line, which is the standard
    deviation of its effect over the training rows. Any other column has its line in `shown`.
    """
    terms = layout.term_of_column[columns]
    shown = shown.copy()
    names = [layout.columns[j] for j in columns.tolist()]
    is_drawn = np.ones(len(columns), dtype=bool)
    for position in np.unique(terms[layout.is_shaped[terms]]).tolist():
        (places,) = (terms == position).nonzero()
        (covariances,) = problem.matrix.crosses(
            columns[None, places], problem.outcome.weights, problem.moments.means
        )
        own = slopes[:, places]
        variances = ((own @ covariances) * own).sum(axis=1)
        shown[:, places[0]] = np.sqrt(np.maximum(variances, 0))
        names[places[0]] = layout.terms[position]
        is_drawn[places[1:]] = False
    return columns[is_drawn], shown[:, is_drawn], [names[k] for k in np.flatnonzero(is_drawn)]
