"""Held-out error along a path, and the models that it chooses."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from penreg import report
from penreg.arguments import ExplainsMethods, explains_arguments
from penreg.arrays import Floats
from penreg.assessing.resamples import units_of
from penreg.errors import PenregError, require_choice, require_number
from penreg.parallel import limited_threads
from penreg.randomness import generator
from penreg.results import optimism, validation
from penreg.results.assessment import Assessment
from penreg.results.chosen_model import offers_model_methods
from penreg.results.coefficient_tables import coefficient_tables
from penreg.results.fold_runs import AnyPath, FoldRun, as_scored
from penreg.results.held_out import from_nuisances
from penreg.results.intervals import require_interval, warn_of_new_levels, with_interval
from penreg.results.lambda_lists import at_each
from penreg.results.model import Model
from penreg.results.procedure import Procedure
from penreg.results.stacks import mean_over_frames
from penreg.results.weightless import fill_weightless_rows
from penreg.selection import measures, scorers
from penreg.selection.cross_validate import Candidates, training_scores
from penreg.selection.curves import Choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@offers_model_methods
@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation(FoldRun[AnyPath], ExplainsMethods):
    """Held-out error at each lambda.

    `lambda_min` has the best mean. `lambda_1se` is the largest within one standard error of it,
    and `lambda_paired` the largest whose fold-by-fold difference from it is within one standard
    error of those differences. `coef`, `predict` and `at` take "1se", "min", "paired" or a lambda.
    By default they take "1se", or "paired" if that model leaves out most of a plain signal.
    Every other method of `Model` takes that choice as `lam=`.

    Attributes:
        measure: The name of the held-out measure, such as "mse" or "deviance".
    """

    def __repr__(self) -> str:
        lambdas = ", ".join(f"{label} = {lam:.4g}" for label, lam in self._marks().items())
        if self._default != "1se":
            lambdas += " (the default)"
        return f"<penreg CrossValidation: {self._curves.scheme}, {self.measure}, {lambdas}>"

    @property
    def _shown_rules(self) -> list[str]:
        return list(dict.fromkeys(["min", "1se", self._default]))

    @property
    def lambda_min(self) -> float:
        """The lambda with the best mean, on the fit's `lambda_scale`."""
        return self._choice("min")[1]

    @property
    def lambda_1se(self) -> float:
        """The largest lambda whose mean is within one standard error of the best."""
        return self._choice("1se")[1]

    @property
    def lambda_paired(self) -> float:
        """The largest lambda within one standard error of the best, compared fold by fold."""
        return self._choice("paired")[1]

    @property
    def gamma_min(self) -> float:
        """The penalized fit's share in the model at "min": 1, unless `relax=True`."""
        return self._choice("min")[0].gamma

    @property
    def gamma_1se(self) -> float:
        """The penalized fit's share in the model at "1se": 1, unless `relax=True`."""
        return self._choice("1se")[0].gamma

    def _labels(self, candidates: Candidates) -> dict[str, float]:
        labels = {"alpha": candidates.alpha} if self._compares_alphas else {}
        return labels | ({"gamma": candidates.gamma} if self.path._options.relax else {})

    def _restated(self, scores: Floats) -> Floats:
        if self._measure not in measures.FROM_MSE:
            return scores
        return measures.from_mse(self.measure, scores, self.path._posed.outcome)

    def _curve(self, curve: int) -> tuple[Floats, Floats]:
        """Return a curve's means and standard errors, in the measure that was asked for."""
        means = self._curves.means[curve]
        ses = self._curves.ses[curve]
        if self._measure not in measures.FROM_MSE:
            return means, ses
        return self._restated(means), np.abs(self._restated(means + ses) - self._restated(means))

    @cached_property
    def _table(self) -> pd.DataFrame:
        curves = self._curves
        frames = [
            pd.DataFrame(
                self._labels(one)
                | {"lambda": one.lambdas, "mean": mean, "se": se}
                | {"nonzero": self._paths[one.alpha]._solutions.sizes}
            )
            for k, one in enumerate(curves.candidates)
            for mean, se in [self._curve(k)]
        ]
        return pd.concat(frames, ignore_index=True)

    @property
    def table(self) -> pd.DataFrame:
        """The `mean`, `se` and `nonzero` at each `lambda`, and any `alpha` and `gamma`."""
        return self._table.copy()

    @property
    def scores(self) -> pd.DataFrame:
        """The measure in each fold: a row per row of `table`, a column per fold (and repeat)."""
        curves = self._curves
        labels = [(k, fold.label) for k, folds in enumerate(curves.rounds, 1) for fold in folds]
        columns = pd.MultiIndex.from_tuples(labels, names=["repeat", "fold"])
        values = np.vstack([curves.table_of(k).T for k in range(len(curves.candidates))])
        return pd.DataFrame(
            self._restated(values),
            columns=columns if len(curves.rounds) > 1 else columns.droplevel(),
        )

    def _per_repeat(self, results: list[Any]) -> pd.Series | pd.DataFrame:
        if len(results) == 1:
            return results[0]
        return pd.concat(results, axis=1, keys=range(1, len(results) + 1), names=["repeat"])

    @property
    def folds(self) -> pd.Series | pd.DataFrame:
        """The fold that last holds out each row of the data, NaN if none; a column per repeat."""
        training = self.path._training
        used = np.flatnonzero(training.kept)
        results = []
        for folds in self._curves.rounds:
            codes = np.full(len(training.kept), -1)
            for code, fold in enumerate(folds):
                codes[used[fold.test]] = code
            labels = pd.Series([fold.label for fold in folds], name="fold")
            by_row = labels.reindex(codes).set_axis(training.index.view())
            results.append(by_row.iloc[: len(codes) // training.n_frames])
        return self._per_repeat(results)

    def out_of_fold(
        self, lam: str | float | None = None, *, type: str = "response", times: Any = None
    ) -> pd.Series | pd.DataFrame:
        """Return each row's prediction from the fit that held it out; a column per repeat.

        `lam` is a rule such as "min" or one of the path's lambdas; `type` is "response" or "link",
        or one that the family adds, such as "survival" at `times`, from each fit's own baseline.
        A Cox model's risks are relative to the fit's average row, so that folds are comparable.
        A row of weight 0 is in no fold, and is predicted by the fit on all rows. The predictions
        for a row's imputed copies are averaged.
        """
        n_frames = self.path._training.n_frames
        by_round = self._held_out(lam, type, times)
        return self._per_repeat([mean_over_frames(one, n_frames) for one in by_round])

    def _held_out(self, lam: str | float | None, type: str, times: Any) -> list[Any]:
        nuisance_class = self.path._description.family.nuisance_class
        added_types = nuisance_class.prediction_types if nuisance_class else ()
        require_choice("type", type, ("response", "link", *added_types))
        if times is not None and type not in added_types:
            raise PenregError("times is only for the curves of a survival model.")
        is_rule = lam is None or isinstance(lam, str)
        curve, row = self._curves.choice(self._rule(lam if isinstance(lam, str) else None))
        if not is_rule:
            lam = require_number("lam", lam, 0, np.inf)
            rows = np.flatnonzero(self._curves.candidates[curve].lambdas == lam)
            if not len(rows):
                raise PenregError(
                    f"lam must be '1se', 'min', 'paired' or one of the path's lambdas, not {lam!r}."
                )
            row = int(rows[0])
        if type in added_types:
            return list(from_nuisances(self.path, self._curves, Choice(curve, row), type, times))
        path = self.path
        problem = path._problem(reads_rows=True)
        training = path._training
        is_completed = problem.family.needs_nuisance(type)
        width = len(problem.outcome.classes or ()) if is_completed else problem.outputs
        outside_folds = np.full((len(training.kept), width), np.nan)
        if training.weightless:
            candidates = self._curves.candidates[curve]
            model = path.at(float(candidates.lambdas[row]), gamma=candidates.gamma)
            fill_weightless_rows(outside_folds, model, training, type)
        results = []
        for eta in self._curves.predictors(problem, Choice(curve, row), is_completed):
            values = outside_folds.copy()
            with np.errstate(over="ignore"):
                values[training.kept] = (eta if type == "link" else problem.family.mean(eta)).T
            results.append(path._description.per_output(values, training.index))
        return results

    @explains_arguments()
    def at(self, lam: str | float | None = None) -> Model:
        """Return the model on all rows at "1se", "min", "paired" or a lambda."""
        return self.path._profiled(self._bare_model(lam, needs_df=True))

    @explains_arguments()
    def coef(self, lam: Any = None, *, standardized: bool = False) -> pd.Series | pd.DataFrame:
        """Return `Model.coef` at `lam`, or a column for each of a list."""
        return at_each(lam, lambda one: self._bare_model(one).coef(standardized=standardized))

    @explains_arguments(forwards_to=Model.predict)
    def predict(
        self, new: Any, lam: Any = None, *, interval: float | None = None, **options: Any
    ) -> pd.Series | pd.DataFrame:
        """Return `Model.predict` at `lam`, or a column for each of a list.

        With an `interval` such as 0.9, return a frame of `fit`, `lower` and `upper`, between which
        a new response falls with that chance. It rests on the out-of-fold residuals.
        """
        if interval is None:
            return at_each(lam, lambda one: self._bare_model(one).predict(new, **options))
        problem = self.path._posed
        level = require_interval(interval, problem.family, options.get("type", "response"))

        groups = None if self._plan is None else self._plan.groups
        units = units_of(problem.outcome.of_frame(0), groups)

        def bounded(one: str | float | None) -> pd.DataFrame:
            model = self._bare_model(one)
            fits = model.predict(new, **options)
            held_out = np.column_stack(self._held_out(one, "response", None))[
                self.path._training.kept
            ]
            held_out = held_out.reshape(len(held_out), len(self._curves.rounds), -1)
            outcome = problem.outcome
            varies_by_row = model.selected or outcome.groupings or outcome.offset is not None
            if not varies_by_row:
                # A constant cannot overfit, and the folds' models may have had a slope.
                constant = problem.family.mean(model._coefficients.intercepts)
                held_out = np.where(np.isnan(held_out), np.nan, constant.ravel())
            if outcome.groupings:
                flags = model._has_new_levels(new, options.get("unseen", "raise"))
                for grouping, is_new in zip(outcome.groupings, flags, strict=True):
                    warn_of_new_levels(grouping, is_new, self._curves.rounds[0])
            return with_interval(fits, held_out, outcome, problem.family, level, units)

        return at_each(lam, bounded)

    @explains_arguments()
    def validate(
        self,
        method: str = "nested",
        *,
        lam: str | float | None = None,
        repeats: int | None = None,
        times: Any = None,
        seed: Any = 0,
        n_jobs: int | None = None,
    ) -> Assessment:
        """Return `Model.assess` of the whole procedure, on rows that took no part in it.

        Each resample learns the encoding again, fits, cross-validates as this result did, and takes
        the model at `lam`. `method="nested"` holds out ten folds (or your own), `repeats` times
        (once by default). "bootstrap" subtracts the optimism found in `repeats` resamples (200).
        """
        require_choice("method", method, validation.METHODS)
        run = validation.nested if method == "nested" else optimism.bootstrap
        with limited_threads(n_jobs):
            return run(Procedure.of(self, lam, times), repeats, generator(seed))

    if TYPE_CHECKING:
        # The members that `offers_model_methods` adds.
        def __getattr__(self, name: str) -> Any: ...

    def _rows(self, points: Sequence[Choice]) -> pd.DataFrame:
        begins = np.cumsum([0] + [len(one.lambdas) for one in self._curves.candidates])
        return self._table.iloc[[begins[curve] + row for curve, row in points]]

    def summary(self) -> report.Summary:
        """Return the choices, and their coefficients on both scales."""
        curves = self._curves
        description = self.path._description
        models = {f"lambda_{rule}": self._bare_model(rule) for rule in self._shown_rules}
        choices = self._rows([curves.choice(rule) for rule in self._shown_rules])
        choices = choices.set_axis(list(models))
        tables = [report.Table(choices, "Choices")]
        if description.family.has_many_outputs:
            for label, model in reversed(models.items()):
                tables += coefficient_tables({"": model}, f"Coefficients at {label}")
        else:
            tables += coefficient_tables(models, "Coefficients")
        if self._compares_alphas:
            best = self._rows([curves.best_of(alpha) for alpha in self._paths])
            tables.insert(0, report.Table(best, "Best model at each alpha", show_index=False))
        facts = [("Cross-validation", curves.scheme), ("Measure", scorers.label_of(self._measure))]
        relaxed = "relaxed " if self.path._options.relax else ""
        title = f"Cross-validated {relaxed}{description.penalty_name(self.alpha)}"
        return report.Summary(title, [*description.facts, *facts], tables, self._notes(models))

    def _notes(self, models: dict[str, Model]) -> list[str]:
        notes = [*self._curves.notes, *self._notes_on_grid(models["lambda_min"])]
        if self._default != "1se":
            notes.append(
                "The default model is the one at lambda_paired. The folds differ so much that "
                "lambda_1se leaves out most of a plain signal: fold by fold, lambda_min beats it "
                "by over three standard errors."
            )
            return notes
        if empty := [label for label, model in models.items() if not model.n_features]:
            notes.append(f"The model at {' and '.join(empty)} is empty: it selects no feature.")
        return notes

    def _notes_on_grid(self, best: Model) -> list[str]:
        """Say where limits that the user has set keep the best model from being found."""
        lambdas = self.path.lambdas
        options = self.path._options
        solutions = self.path._solutions
        if len(lambdas) == 1:
            return []
        if best.lam == lambdas[0] and best.n_features and options.lambdas is not None:
            return ["lambda_min is the largest of your lambdas. A larger one may do better."]
        if not best.lam == lambdas[-1] > 0:
            return []
        at_the_end = "lambda_min is the smallest lambda on the grid."
        is_capped = self.path._posed.settings.max_features is not None
        if solutions.ending and (solutions.has_failed or is_capped):
            return [f"{at_the_end} The path ends there: {solutions.ending}"]
        if options.is_open_ended:
            return []
        limit = "lambda_min_ratio" if options.lambdas is None else "lambdas"
        return [f"{at_the_end} A smaller one may do better: leave out {limit}, and cv() finds it."]

    def _marks(self) -> dict[str, float]:
        return {f"lambda_{rule}": self._choice(rule)[1] for rule in self._shown_rules}

    def plot(self, *, train: bool = False, ax: "Axes | None" = None) -> "Axes":
        """Plot the held-out error with its standard error; `train` adds the training error."""
        curves = self._curves
        path = self.path
        first = curves.best.curve
        shown = [
            k
            for k, one in enumerate(curves.candidates)
            if one.alpha == self.alpha or one.gamma == 1
        ]
        shown.sort(key=lambda k: (k != first, curves.candidates[k].alpha != self.alpha))
        lines = [
            report.Curve(
                ", ".join(f"{k} = {v:g}" for k, v in self._labels(curves.candidates[at]).items()),
                curves.candidates[at].lambdas,
                *self._curve(at),
            )
            for at in shown
        ]
        trained: Floats | None = None
        if train:
            problem = path._problem(reads_rows=True)
            trained = training_scores(problem, path._solutions, as_scored(self._measure))
            trained = self._restated(trained)
        label = scorers.label_of(self._measure)
        return report.plot_cv(
            lines, measure=label[0].upper() + label[1:], marks=self._marks(),
            sizes=path._solutions.sizes, size_label=path._description.size_label, train=trained,
            perfect=1.0 if self._measure == "r2" else 0.0, ax=ax,
        )  # fmt: skip

    def plot_path(self, x: str = "lambda", **options: Any) -> "Axes":
        """Return `Path.plot_path` with the chosen lambdas marked."""
        options.setdefault("marks", self._marks())
        return self.path.plot_path(x, **options)
