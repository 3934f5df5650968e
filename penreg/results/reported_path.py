"""The coefficients, predictions, summary and plot of a whole path."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from penreg import report
from penreg.arguments import explains_arguments
from penreg.errors import require_number
from penreg.reading.numbers import refuse_times
from penreg.report.text import capitalized
from penreg.results import fitted
from penreg.results.lambda_lists import listed_lambdas
from penreg.results.level_effects import groupings_of
from penreg.results.model import Model
from penreg.results.predictors import Stack
from penreg.results.solved_path import SolvedPath
from penreg.solver import refit

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class ReportedPath(SolvedPath):
    """All of a `Path` but its resampling, whose results hold paths and so come between the two."""

    @explains_arguments()
    def coef(
        self, lam: Any = None, *, standardized: bool = False, gamma: float = 1.0
    ) -> pd.Series | pd.DataFrame:
        """Return the coefficients at `lam`, or a frame with a column per lambda (and output).

        The frame has the lambdas of the path, or those of a list. With `gamma` below 1, a lambda
        whose features have no unpenalized fit gets NaN.
        """
        if is_list_like(lam):
            return self._at_lambdas(listed_lambdas(lam)).coef(
                standardized=standardized, gamma=gamma
            )
        if lam is not None:
            return self._bare_model(lam, gamma).coef(standardized=standardized)
        description = self._description
        solutions = self._solutions
        if require_number("gamma", gamma, 0, 1) < 1:
            solutions = solutions.blended(refit(self._problem(), solutions), gamma)
        solutions = self._with_effects(solutions)[0]
        values = description.table(
            solutions.columns, *fitted.on_scale(self._posed, solutions, standardized), standardized
        )
        values[:, np.isnan(solutions.intercepts).ravel()] = np.nan
        columns = pd.Index(self.lambdas, name="lambda")
        if description.family.has_many_outputs:
            columns = pd.MultiIndex.from_product(
                [columns, description.outputs], names=["lambda", "output"]
            )
        return pd.DataFrame(values, index=description.index.view(), columns=columns, copy=False)

    @explains_arguments(forwards_to=Model.predict)
    def predict(
        self, new: Any, lam: Any = None, *, gamma: float = 1.0, **options: Any
    ) -> pd.Series | pd.DataFrame:
        """Return `Model.predict` at `lam`, or a column per lambda of a list or of the path."""
        if is_list_like(lam):
            return self._at_lambdas(listed_lambdas(lam)).predict(new, gamma=gamma, **options)
        if lam is not None:
            return self._bare_model(lam, gamma).predict(new, **options)
        lambdas = self.lambdas.tolist()
        if gamma != 1:
            predictions = [self._bare_model(lam, gamma).predict(new, **options) for lam in lambdas]
        else:
            solutions, effects = self._with_effects(self._solutions)
            stack = Stack(
                solutions.columns,
                *fitted.on_scale(self._posed, solutions, False),
                dict(zip(groupings_of(self._description.encoder), effects, strict=True)),
            )
            if self._description.family.needs_nuisance(options.get("type", "response")):
                stack = stack._replace(nuisances=fitted.nuisances(self._problem(), solutions))
            predictions = self._bare_model(lambdas[0])._predict_each(stack, new, **options)
        return pd.concat(predictions, axis=1, keys=lambdas, names=["lambda"])

    def summary(self, lam: float | None = None, *, gamma: float = 1.0) -> report.Summary:
        """Return a digest of the path, or the summary of the model at `lam`."""
        if lam is not None:
            return self._bare_model(lam, gamma, needs_df=True).summary()
        description = self._description
        solutions = self._solutions
        digest = report.path_digest(self.table, fitted.entering(description, solutions))
        title = f"{capitalized(description.penalty_name(self.alpha))} path"
        notes = [f"The path ends here: {solutions.ending}"] if solutions.ending else []
        return report.Summary(title, description.facts, [digest], notes)

    def plot_path(
        self,
        x: str = "lambda",
        *,
        standardized: bool = True,
        highlight: Any = None,
        output: Any = None,
        marks: Mapping[str, float] | None = None,
        max_labels: int = 15,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Plot the coefficients against "lambda" (its log), "norm", "deviance" or "df".

        `highlight` names the terms or columns to colour, `output` picks one class or response, and
        `marks` maps labels to lambdas at which to draw a line.
        """
        problem = self._posed
        solutions = self._solutions
        refuse_times("marks", list((marks or {}).values()))
        positions = fitted.axis_values(x, problem, solutions, lambda: self._df)
        with np.errstate(divide="ignore"):
            logs = -np.log(solutions.lambdas)
            placed = {
                k: float(np.interp(-np.log(v), logs, positions)) for k, v in (marks or {}).items()
            }
        return fitted.plot_solutions(
            self._description, problem, solutions, x, positions, placed, standardized=standardized,
            highlight=highlight, output=output, max_labels=max_labels, ax=ax,
        )  # fmt: skip
