"""All that led from the data to a cross-validation's model, to be repeated on other rows.

Invariant: a resample's model has seen nothing of the other rows: not their levels, knots, means or
scales, and not the lambda, alpha or gamma that all rows chose.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.assessing.predictions import Predictions
from penreg.assessing.scores import Score, all_scores
from penreg.errors import PenregError
from penreg.families import Outcome
from penreg.progress import Progress
from penreg.results.fold_runs import FoldRun, run_folds
from penreg.results.held_out import predicted_rows
from penreg.results.model import Model
from penreg.results.plan import InnerFolds, Plan, Rounds
from penreg.results.reported_path import ReportedPath
from penreg.selection import scorers
from penreg.selection.censoring import checked_times


@dataclass(frozen=True)
class Procedure:
    run: FoldRun[Any]
    #: A rule such as "min", None for the default rule, or a lambda.
    lam: str | float | None
    model: Model
    plan: Plan
    times: Floats

    @classmethod
    def of(cls, run: FoldRun[Any], lam: str | float | None, times: Any) -> "Procedure":
        if run._plan is None:
            raise PenregError(
                "This cross-validation was stored by penreg 0.1.0, which did not keep how its "
                "folds were dealt. Fit and cross-validate again."
            )
        problem = run.path._problem(reads_rows=True)
        times = checked_times(times, problem.family, problem.outcome)
        return cls(run, lam, run._bare_model(lam), run._plan, times)

    @property
    def path(self) -> ReportedPath:
        return self.run.path

    @property
    def rounds(self) -> Rounds:
        """The folds of the cross-validation on all rows."""
        return self.run._curves.rounds

    @property
    def _has_given_lambda(self) -> bool:
        return self.lam is not None and not isinstance(self.lam, str)

    @property
    def _compares_curves(self) -> bool:
        return len(self.run._curves.candidates) > 1

    @property
    def outcome(self) -> Outcome:
        return self.path._posed.outcome

    @property
    def all_rows(self) -> Indices:
        return np.arange(len(self.outcome.weights))

    @cached_property
    def _measure(self) -> scorers.Measure:
        return scorers.for_resamples(self.plan.measure, self.outcome)

    def repeated_on(self, counts: Indices, rng: np.random.Generator) -> Model:
        """Return the model of a sample that has each row so many times.

        A row enters once, with its weight multiplied. That keeps its copies in one fold, makes no
        ties among survival times, and leaves a matched set its size.
        """
        rows = np.flatnonzero(counts)
        folds = self.plan.inner_folds(self.rounds, self.outcome, rows)
        factors = counts if counts.max() > 1 else None
        path = self.path._refitted(rows, counts=factors, relearn=True, progress=False)
        if path._description.classes != self.outcome.classes:
            # A class that these rows lack must keep its place among the predictions.
            groupings = path._posed.outcome.groupings
            outcome = replace(self.outcome[rows].reweighted(counts[rows]), groupings=groupings)
            path = path._refitted(outcome=outcome)
        return self._chosen(path, folds, rng)

    def _chosen(self, path: ReportedPath, inner: InnerFolds, rng: np.random.Generator) -> Model:
        if self._has_given_lambda and not self._compares_curves:
            return path._bare_model(self.lam)
        alphas = list(self.run._paths) if self.run._compares_alphas else None
        measure = self._measure
        again = run_folds(
            path, inner.folds, inner.groups, measure, alphas, inner.repeats, rng, None
        )
        return again._bare_model(self.lam)

    def predicted(self, model: Model, rows: Indices) -> tuple[Indices, Predictions]:
        return predicted_rows(self.path, model, rows, self.times)

    def apparent(self) -> dict[str, Score]:
        return all_scores(self.predicted(self.model, self.all_rows)[1])

    def progress(self, total: int) -> Progress:
        return Progress("Validating", total, self.path._options.progress)

    def facts(self, method: str, rows: str) -> list[tuple[str, str]]:
        model = ("Model", self.model._label)
        return [model, ("Choice", self._how_chosen()), ("Validation", method), ("Rows", rows)]

    def _how_chosen(self) -> str:
        scheme = f"{self.run._curves.scheme} cross-validation"
        if self.lam is None:
            return f"the default rule of {scheme}, made again in every resample"
        if isinstance(self.lam, str):
            return f"lambda_{self.run._rule(self.lam)} of {scheme}, made again in every resample"
        others = f"; alpha and gamma by {scheme}" if self._compares_curves else ""
        return f"lambda as given, in every resample{others}"
