"""The coefficients of one model or of several, side by side in a summary or a plot."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np
import pandas as pd

from penreg import report
from penreg.arrays import Floats
from penreg.formula import Encoder
from penreg.results.description import Description
from penreg.results.shapes import is_shown_apart, pair_tables, shape_tables

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Coef: TypeAlias = pd.Series | pd.DataFrame


class HasCoefficients(Protocol):
    """What the tables need of a `Model`, which prints them and so lies above this module."""

    @property
    def _description(self) -> Description: ...

    @property
    def thresholds(self) -> pd.Series | None: ...

    def coef(self, *, standardized: bool = False) -> Coef: ...


def _side_by_side(coefficients: Mapping[str, Coef]) -> pd.DataFrame:
    """Return a column per label and output."""
    frames = []
    for label, coef in coefficients.items():
        if isinstance(coef, pd.Series):
            frames.append(coef.to_frame(label))
        else:
            frames.append(coef.add_prefix(f"{label}: ") if label else coef)
    return frames[0] if len(frames) == 1 else pd.concat(frames, axis=1).fillna(0.0)


def _note_on_curves(description: Description, coefficients: Coef) -> str:
    """Point from the used columns of a spline or a polynomial to their variable's effects."""
    if not isinstance(description.encoder, Encoder):
        return ""
    layout = description.layout
    slopes = pd.DataFrame(coefficients).to_numpy()[int(description.has_intercept) :]
    used_terms = set(layout.term_of_column[slopes.any(axis=1)].tolist())
    for variable in description.encoder.recipe.predictors:
        is_basis = variable.width > 1 and variable.shape is None
        name = next(iter(variable.inputs))
        if is_basis and used_terms.intersection((layout.terms_of_variable or {}).get(name, ())):
            return (
                f"The columns of a curve mean little alone. For the curve, see effects({name!r})."
            )
    return ""


def coefficient_tables(models: Mapping[str, HasCoefficients], caption: str) -> list[report.Table]:
    """Return the coefficients, followed by the tables that stand for those of smooths and steps."""
    description = next(iter(models.values()))._description
    n_intercepts = int(description.has_intercept)
    is_printed = np.append(np.ones(n_intercepts, dtype=bool), ~is_shown_apart(description.layout))
    in_units = {label: model.coef() for label, model in models.items()}
    standardized = {label: model.coef(standardized=True) for label, model in models.items()}
    table = report.coefficient_table(
        _side_by_side(in_units),
        _side_by_side(standardized),
        has_intercept=description.has_intercept,
        ratio_name=description.family.ratio_name,
        caption=caption,
        printed=np.flatnonzero(is_printed),
    )
    if note := _note_on_curves(description, table.frame["coef"]):
        table = replace(table, footer=f"{table.footer}\n{note}".strip())
    tables = [table]
    thresholds = {label or "threshold": model.thresholds for label, model in models.items()}
    if all(column is not None for column in thresholds.values()):
        tables.append(report.Table(pd.DataFrame(thresholds), "Thresholds"))
    if is_printed.all():
        return tables

    def slopes(coefficients: Mapping[str, Coef]) -> dict[str, Floats]:
        return {label: coef.to_numpy()[n_intercepts:] for label, coef in coefficients.items()}

    pairs = pair_tables(description.layout, slopes(standardized))
    return [*tables, *shape_tables(description, slopes(in_units)), *pairs]


def plot_side_by_side(
    coefficients: Mapping[str, Coef], standardized: bool, most: int, ax: "Axes | None"
) -> "Axes":
    frame = _side_by_side(coefficients).drop(index="Intercept", errors="ignore")
    xlabel = "Standardized coefficient" if standardized else "Coefficient"
    return report.plot_coefficients(frame, xlabel=xlabel, most=most, ax=ax)
