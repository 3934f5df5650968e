"""Turn solutions of a problem into what users hold: models, tables and plots."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from penreg import report
from penreg.arrays import Floats, Indices
from penreg.design import Layout
from penreg.errors import PenregError, listing, require_choice, suggestion
from penreg.families import Nuisance
from penreg.groupings import positions_by_code
from penreg.inputs.group_values import over_copies, per_copy
from penreg.inputs.groups import ColumnGroups
from penreg.results.description import Description
from penreg.results.level_effects import LevelEffects, with_effects
from penreg.results.model import Coefficients, Model
from penreg.results.shapes import as_term_sizes
from penreg.selection.targets import l1_norms
from penreg.solver import Problem, Settings, Solutions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PREDICTORS_AT_ONCE = 8
_AXIS_LABELS = {
    "lambda": "log(λ)",
    "norm": "L1 norm",
    "deviance": "Share of deviance explained",
    "df": "Degrees of freedom",
}


def on_scale(problem: Problem, solutions: Solutions, standardized: bool) -> tuple[Floats, Floats]:
    """Return slopes and intercepts in the data's units, or per standard deviation at the means."""
    columns, slopes, origin = solutions.columns, solutions.slopes, problem.matrix.origin
    shift = np.zeros(len(columns)) if origin is None else origin[columns]
    intercepts = problem.family.reported_intercepts(
        solutions.intercepts - slopes @ shift, problem.settings.intercept
    )
    if not standardized:
        return slopes, intercepts
    at_means = intercepts + slopes @ (problem.moments.means[columns] + shift)
    return slopes * problem.moments.spreads[columns], at_means


def nuisances(problem: Problem, solutions: Solutions) -> Iterator[Nuisance]:
    """Yield the nuisance parameters at each of some solutions, as `with_effects` returns those."""
    origin = problem.matrix.origin
    slopes, intercepts = on_scale(problem, solutions, False)
    # The model's constant may not be the solver's.
    constants = intercepts - solutions.intercepts
    if origin is not None:
        constants += slopes @ origin[solutions.columns]
    for eta, constant in zip(_each_predictor(problem, solutions), constants, strict=True):
        yield problem.family.nuisance(eta + constant[:, None], problem.outcome)


def _each_predictor(problem: Problem, solutions: Solutions) -> Iterator[Floats]:
    if problem.outcome.groupings:
        yield from (problem.predictors(solutions[row]) for row in range(len(solutions)))
        return
    matrix = problem.matrix.columns(solutions.columns)
    for first in range(0, len(solutions), _PREDICTORS_AT_ONCE):
        rows = slice(first, first + _PREDICTORS_AT_ONCE)
        yield from solutions.predictors(matrix, problem.outcome.offset, rows)


def make_model(
    description: Description,
    problem: Problem,
    solution: Solutions,
    df: float,
    gamma: float,
    chosen_by: str | None,
) -> Model:
    solution, effects = with_effects(problem, solution)
    columns, origin = solution.columns, problem.matrix.origin
    shift = 0.0 if origin is None else origin[columns]
    slopes, intercepts = on_scale(problem, solution, False)
    means, spreads = problem.moments.means[columns] + shift, problem.moments.spreads[columns]
    nuisance = None
    if problem.family.nuisance_class is not None:
        (nuisance,) = nuisances(problem, solution)
    if solution.lambdas[0] == 0:
        description = _with_aliased_columns(description, problem, solution)
    return Model(
        float(solution.lambdas[0]),
        problem.settings.alpha,
        gamma,
        float(df),
        int(solution.sizes[0]),
        float(solution.explained[0]),
        chosen_by,
        description,
        Coefficients(columns, slopes[0], intercepts[0], means, spreads),
        nuisance,
        _selected_groups(description, solution),
        LevelEffects.of(problem, effects),
    )


def _selected_groups(description: Description, solution: Solutions) -> tuple[str, ...] | None:
    if description.group_names is None:
        return None
    return tuple(description.feature_names(solution.on_copies.columns))


def _with_aliased_columns(
    description: Description, problem: Problem, solution: Solutions
) -> Description:
    """Name the columns that the unpenalized fit has left out, though a penalized one may not."""
    aliased = np.setdiff1d(
        problem.aliased(problem.penalty.lower < problem.penalty.upper) - 1, solution.columns
    )
    if not len(aliased):
        return description
    names = listing(problem.settings.names[j] for j in aliased)
    cause = f"other columns determine within each {problem.family.compared_set_name}"
    if problem.fixed_df:
        cause = "other columns and the fixed effects determine"
    fact = ("Aliased", f"{names}, which {cause}")
    return replace(description, facts=(*description.facts, fact))


def entering(description: Description, solutions: Solutions) -> list[list[str]]:
    """Return, for each lambda, the features that are used there for the first time."""
    if description.group_names is not None:
        solutions = solutions.on_copies
    is_used = solutions.slopes.any(axis=1)
    first = np.where(is_used.any(axis=0), is_used.argmax(axis=0), -1)
    entries = []
    seen: set[str] = set()
    for row in range(len(solutions)):
        # The columns of a term need not enter together.
        names = description.feature_names(solutions.columns[first == row])
        entries.append([name for name in names if name not in seen])
        seen.update(names)
    return entries


def axis_values(x: str, problem: Problem, solutions: Solutions, df: Any) -> Floats:
    require_choice("x", x, tuple(_AXIS_LABELS))
    if x == "lambda":
        with np.errstate(divide="ignore"):
            return np.log(solutions.lambdas)
    return (
        l1_norms(problem, solutions) if x == "norm" else df() if x == "df" else solutions.explained
    )


def plot_solutions(
    description: Description,
    problem: Problem,
    solutions: Solutions,
    x: str,
    positions: Floats,
    marks: Mapping[str, float],
    *,
    standardized: bool,
    highlight: Any,
    output: Any,
    max_labels: int,
    ax: "Axes | None",
) -> "Axes":
    layout, columns, outputs = description.layout, solutions.columns, description.outputs
    slopes = on_scale(problem, solutions, standardized)[0]
    if output is not None and output not in outputs:
        raise PenregError(
            f"output={output!r} is not an output.{suggestion(output, map(str, outputs))}"
        )
    shown = range(len(outputs)) if output is None else [outputs.index(output)]
    names = [layout.columns[j] for j in columns.tolist()]
    if description.group_names is not None:
        copies = positions_by_code(problem.settings.column_of_copy, len(layout.columns))
        names = [_with_its_groups(description, j, copies[j]) for j in columns.tolist()]
    values = (slopes if output is None else slopes[:, shown]).reshape(len(slopes), -1)
    ylabel = "Standardized coefficient" if standardized else "Coefficient"
    if layout.is_shaped.any():
        own = solutions.slopes[:, 0]
        columns, values, names = as_term_sizes(layout, problem, columns, own, values)
        ylabel += ", or SD of a term's effect"
    if len(shown) > 1:
        names = [f"{name}: {outputs[k]}" for k in shown for name in names]
    chosen = None
    if highlight is not None:
        chosen = np.tile(_chosen(highlight, layout, problem.settings), len(shown))
    return report.plot_path(
        positions,
        values,
        names,
        solutions.sizes,
        xlabel=_AXIS_LABELS[x],
        ylabel=ylabel,
        marks=marks,
        size_label=description.size_label,
        numbers=np.add.outer(np.arange(len(shown)) * len(layout.columns), columns).ravel(),
        highlight=chosen,
        max_labels=max_labels,
        title=None if output is None else str(output),
        ax=ax,
    )


def _with_its_groups(description: Description, column: int, copies: Indices) -> str:
    name = description.layout.columns[column]
    groups = description.feature_names(copies)
    return name if groups == [name] else f"{name} ({', '.join(groups)})"


def _chosen(highlight: Any, layout: Layout, settings: Settings) -> Any:
    """Return a flag per column, given names of groups, terms or columns, or flags."""
    highlight = [highlight] if isinstance(highlight, str) else highlight
    if not isinstance(highlight, Mapping) and np.asarray(highlight).dtype != bool:
        highlight = dict.fromkeys(highlight, 1)
    grouping = None
    if settings.groups is not None:
        grouping = ColumnGroups(settings.groups, settings.repeated, settings.group_names)
    flags = per_copy("highlight", highlight, grouping, layout, 0.0)
    return over_copies(np.maximum, flags, grouping) > 0
