"""Held-out error along a path, and the models that it chooses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
import pandas as pd

from penreg import report
from penreg.arguments import explains_arguments
from penreg.arrays import Floats
from penreg.errors import PenregError, require_choice, require_number
from penreg.families import Outcome
from penreg.inputs.options import as_floats, require_alpha
from penreg.parallel import limited_threads, single_threaded_blas, thread_count
from penreg.randomness import generator
from penreg.results import optimism, validation
from penreg.results.assessment import Assessment
from penreg.results.chosen_model import offers_model_methods
from penreg.results.held_out import from_nuisances
from penreg.results.intervals import require_interval, with_interval
from penreg.results.lambda_lists import at_each
from penreg.results.model import Model, coefficient_tables
from penreg.results.plan import InnerFolds, Plan
from penreg.results.solved_path import SolvedPath
from penreg.results.training import Training
from penreg.results.weightless import fill_weightless_rows
from penreg.selection import measures, scorers
from penreg.selection.censoring import checked_times
from penreg.selection.cross_validate import GAMMAS, Candidates, training_scores
from penreg.selection.curves import CHOICES, Choice, Curves
from penreg.selection.folds import DEFAULT_FOLDS, Splits, split_by
from penreg.selection.validator import Scheme, held_out_curves
from penreg.solver import refit

if TYPE_CHECKING:
    from matplotlib.axes import Axes


AnyPath = TypeVar("AnyPath", bound=SolvedPath)


def _on_used_rows(folds: Any, groups: Any, training: Training, outcome: Outcome) -> Any:
    """Restate labels or splits, which cover all of the user's rows."""
    if folds is None:
        return DEFAULT_FOLDS
    if isinstance(folds, str) and folds == "loo":
        return folds
    if hasattr(folds, "split") and not isinstance(folds, str):
        groups = outcome.kept_together() if groups is None else groups
        return split_by(folds, outcome, groups, training.kept)
    if isinstance(folds, Iterator | list | tuple):
        folds = list(folds)
    elif not isinstance(folds, str) and not np.ndim(folds):
        return folds
    if groups is not None:
        raise PenregError("Give either your own folds, or groups with a number of folds.")
    if isinstance(folds, list) and folds and isinstance(folds[0], tuple | list):
        return Splits.of(folds, training.kept)
    return training.labels("folds", folds)


@single_threaded_blas()
def run_cross_validation(
    path: AnyPath,
    folds: Any,
    groups: Any,
    measure: Any,
    alphas: Sequence[float] | None,
    repeats: int,
    seed: int | None,
    n_jobs: int | None,
    times: Any = None,
) -> "CrossValidation[AnyPath]":
    problem, training, options = path._problem(reads_rows=True), path._training, path._options
    measure = _read_measure(measure, times, path)
    n_threads = thread_count(n_jobs)
    groups = None if groups is None else training.labels("groups", groups)
    folds = _on_used_rows(folds, groups, training, problem.outcome)
    wanted = [path.alpha] if alphas is None else np.ravel(as_floats("alphas", alphas)).tolist()
    if not wanted:
        raise PenregError("alphas is empty. Give values from 0 to 1, such as [0, 0.5, 1].")
    paths = {alpha: path._with_alpha(require_alpha(alpha)) for alpha in wanted}
    curves, scored = held_out_curves(
        problem,
        {alpha: one._solutions for alpha, one in paths.items()},
        Scheme(folds, _as_scored(measure), groups, repeats, seed, n_threads, options.progress),
        gammas=GAMMAS if options.relax else GAMMAS[:1],
        may_continue=options.is_open_ended,
        most_features=problem.settings.max_features,
    )
    paths = {alpha: one._with_solutions(scored[alpha]) for alpha, one in paths.items()}
    if options.relax:
        curves = _without_impossible_choices(curves, paths)
    default = _default_rule(curves, paths[curves.candidates[curves.best.curve].alpha])
    name = measure if isinstance(measure, str) else measure.name
    plan = Plan.of(measure, folds, groups)
    return CrossValidation(name, paths, curves, alphas is not None, default, plan)


def _read_measure(given: Any, times: Any, path: SolvedPath) -> scorers.Measure:
    problem = path._problem(reads_rows=True)
    measure = scorers.read_measure(given, times, problem.family, problem.outcome)
    if isinstance(measure, scorers.OwnMeasure) and measure is not given:
        eta = problem.predictors(path._solutions[len(path._solutions) - 1])
        return measure.directed(problem.family, eta, problem.outcome)
    return measure


def _as_scored(measure: scorers.Measure) -> scorers.Measure:
    """Squared errors are pooled over the folds before they are restated."""
    return "mse" if measure in measures.FROM_MSE else measure


def _without_impossible_choices(curves: Curves, paths: dict[float, AnyPath]) -> Curves:
    """A relaxed model may have a fit in every fold, and yet none on all rows."""
    while True:
        for curve, row in {curves.choice(rule) for rule in CHOICES}:
            candidates = curves.candidates[curve]
            path = paths[candidates.alpha]
            if candidates.gamma < 1 and np.isnan(refit(path._posed, path._solutions[row]).kkt[0]):
                break
        else:
            return curves
        means = [mean.copy() for mean in curves.means]
        for relaxed in curves.of_alpha(candidates.alpha)[1:]:
            means[relaxed][row] = np.nan
        curves = replace(curves, means=means)


def _default_rule(curves: Curves, path: SolvedPath) -> str:
    """Return "1se", unless its model is empty although the signal is plain.

    That happens when folds differ widely in their loss, as they do with rare claims.
    """
    choice = curves.choice("1se")
    used = path._solutions[choice.row].columns
    factors = path._posed.settings.factors
    is_empty = not len(used) or (factors is not None and not factors[used].any())
    # A default grid starts at the empty model or, for ridge, at one that is all but empty.
    is_empty = is_empty or (choice.row == 0 and path._options.lambdas is None)
    return "paired" if is_empty and curves.is_plainly_beaten(choice) else "1se"


@offers_model_methods
@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation(Generic[AnyPath]):
    """Held-out error at each lambda.

    `lambda_min` has the best mean. `lambda_1se` is the largest within one standard error of it,
    and `lambda_paired` the largest whose fold-by-fold difference from it is within one standard
    error of those differences. `coef`, `predict` and `at` take "1se", "min", "paired" or a lambda.
    By default they take "1se", or "paired" if that model is empty and plainly worse than the best.
    Every other method of `Model` takes that choice as `lam=`.
    """

    measure: str
    _paths: dict[float, AnyPath]
    _curves: Curves
    _compares_alphas: bool
    #: The rule that is taken when none is named.
    _default: str = "1se"
    #: A result of penreg 0.1.0 has none.
    _plan: Plan | None = None

    def __repr__(self) -> str:
        lambdas = ", ".join(f"{label} = {lam:.4g}" for label, lam in self._marks().items())
        if self._default != "1se":
            lambdas += " (the default)"
        return f"<penreg CrossValidation: {self._curves.scheme}, {self.measure}, {lambdas}>"

    def _rule(self, lam: str | None) -> str:
        """Also take R's "lambda.min" and the attribute's "lambda_min"."""
        rule = self._default if lam is None else lam.removeprefix("lambda").lstrip("._")
        require_choice("lam", rule, CHOICES)
        return rule

    @property
    def _shown_rules(self) -> list[str]:
        return list(dict.fromkeys(["min", "1se", self._default]))

    def _choice(self, rule: str) -> tuple[Candidates, float]:
        curve, row = self._curves.choice(rule)
        candidates = self._curves.candidates[curve]
        return candidates, float(candidates.lambdas[row])

    @property
    def lambda_min(self) -> float:
        return self._choice("min")[1]

    @property
    def lambda_1se(self) -> float:
        return self._choice("1se")[1]

    @property
    def lambda_paired(self) -> float:
        return self._choice("paired")[1]

    @property
    def gamma_min(self) -> float:
        return self._choice("min")[0].gamma

    @property
    def gamma_1se(self) -> float:
        return self._choice("1se")[0].gamma

    @property
    def alpha(self) -> float:
        """The alpha with the best held-out error."""
        return self._choice("min")[0].alpha

    @property
    def path(self) -> AnyPath:
        """The path on all rows, at the best alpha."""
        return self._paths[self.alpha]

    def _labels(self, candidates: Candidates) -> dict[str, float]:
        labels = {"alpha": candidates.alpha} if self._compares_alphas else {}
        return labels | ({"gamma": candidates.gamma} if self.path._options.relax else {})

    @property
    def _measure(self) -> scorers.Measure:
        return self.measure if self._plan is None else self._plan.measure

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
        """A row per lambda, and per alpha and gamma where those are compared."""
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
        training, results = self.path._training, []
        for folds in self._curves.rounds:
            codes, used = np.full(len(training.kept), -1), np.flatnonzero(training.kept)
            for code, fold in enumerate(folds):
                codes[used[fold.test]] = code
            labels = pd.Series([fold.label for fold in folds], name="fold")
            results.append(labels.reindex(codes).set_axis(training.index.view()))
        return self._per_repeat(results)

    def out_of_fold(
        self, lam: str | float | None = None, *, type: str = "response", times: Any = None
    ) -> pd.Series | pd.DataFrame:
        """Return each row's prediction from the fit that held it out; a column per repeat.

        `lam` is a rule such as "min" or one of the path's lambdas; `type` is "response" or "link",
        or one that the family adds, such as "survival" at `times`, from each fit's own baseline.
        A Cox model's risks are relative to the fit's average row, so that folds are comparable.
        A row of weight 0 is in no fold, and is predicted by the fit on all rows.
        """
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
            by_round = from_nuisances(self.path, self._curves, Choice(curve, row), type, times)
            return self._per_repeat(list(by_round))
        path, results = self.path, []
        problem, training = path._problem(reads_rows=True), path._training
        is_completed = problem.family.needs_nuisance(type)
        width = len(problem.outcome.classes or ()) if is_completed else problem.outputs
        outside_folds = np.full((len(training.kept), width), np.nan)
        if training.weightless:
            candidates = self._curves.candidates[curve]
            model = path.at(float(candidates.lambdas[row]), gamma=candidates.gamma)
            fill_weightless_rows(outside_folds, model, training, type)
        for eta in self._curves.predictors(problem, Choice(curve, row), is_completed):
            values = outside_folds.copy()
            with np.errstate(over="ignore"):
                values[training.kept] = (eta if type == "link" else problem.family.mean(eta)).T
            results.append(path._description.per_output(values, training.index))
        return self._per_repeat(results)

    @explains_arguments()
    def at(self, lam: str | float | None = None) -> Model:
        """Return the model on all rows at "1se", "min", "paired" or a lambda."""
        return self.path._profiled(self._bare_model(lam))

    def _bare_model(self, lam: str | float | None) -> Model:
        if lam is not None and not isinstance(lam, str):
            return self.path._bare_model(lam, self._choice(self._default)[0].gamma)
        rule = self._rule(lam)
        candidates, chosen = self._choice(rule)
        chosen_by = f"lambda_{rule} of {self._curves.scheme} cross-validation"
        if lam is None and rule != "1se":
            chosen_by += ", as the model at lambda_1se is empty and plainly worse"
        return replace(self.path._bare_model(chosen, candidates.gamma), chosen_by=chosen_by)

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

        def bounded(one: str | float | None) -> pd.DataFrame:
            fits = self._bare_model(one).predict(new, **options)
            held_out = self.out_of_fold(one).to_numpy()[self.path._training.kept]
            held_out = held_out.reshape(len(held_out), len(self._curves.rounds), -1)
            return with_interval(fits, held_out, problem.outcome, problem.family, level)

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
        the model at `lam`. `method="nested"` holds out folds like this result's, `repeats` times
        (once by default). "bootstrap" subtracts the optimism found in `repeats` resamples (200).
        """
        require_choice("method", method, validation.METHODS)
        if self._plan is None:
            raise PenregError(
                "This cross-validation was stored by penreg 0.1.0, which did not keep how its "
                "folds were dealt. Fit and cross-validate again."
            )
        with limited_threads(n_jobs):
            problem = self.path._problem(reads_rows=True)
            procedure = validation.Procedure(
                self.path,
                self._bare_model(lam),
                self._plan,
                self._curves.rounds,
                partial(self._chosen_again, lam),
                self._how_chosen(lam),
                checked_times(times, problem.family, problem.outcome),
            )
            run = validation.nested if method == "nested" else optimism.bootstrap
            return run(procedure, repeats, generator(seed))

    def _chosen_again(self, lam: Any, path: AnyPath, inner: InnerFolds, seed: Any) -> Model:
        is_given = lam is not None and not isinstance(lam, str)
        if is_given and len(self._curves.candidates) == 1:
            return path._bare_model(lam, 1.0)
        alphas = list(self._paths) if self._compares_alphas else None
        again = run_cross_validation(
            path, inner.folds, inner.groups, self._measure, alphas, inner.repeats, seed, None
        )
        return again._bare_model(lam)

    def _how_chosen(self, lam: Any) -> str:
        scheme = f"{self._curves.scheme} cross-validation"
        if lam is not None and not isinstance(lam, str):
            others = f"; alpha and gamma by {scheme}" if len(self._curves.candidates) > 1 else ""
            return f"lambda as given, in every resample{others}"
        rule = "the default rule" if lam is None else f"lambda_{self._rule(lam)}"
        return f"{rule} of {scheme}, made again in every resample"

    if TYPE_CHECKING:
        # The members that `offers_model_methods` adds.
        def __getattr__(self, name: str) -> Any: ...

    def _rows(self, points: Sequence[Choice]) -> pd.DataFrame:
        begins = np.cumsum([0] + [len(one.lambdas) for one in self._curves.candidates])
        return self._table.iloc[[begins[curve] + row for curve, row in points]]

    def summary(self) -> report.Summary:
        """Return the choices, and their coefficients on both scales."""
        curves, description = self._curves, self.path._description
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
        relaxed = "relaxed " * self.path._options.relax
        title = f"Cross-validated {relaxed}{description.penalty_name(self.alpha)}"
        return report.Summary(title, [*description.facts, *facts], tables, self._notes(models))

    def _notes(self, models: dict[str, Model]) -> list[str]:
        notes = [*self._curves.notes, *self._notes_on_grid(models["lambda_min"])]
        if self._default != "1se":
            notes.append(
                "The default model is the one at lambda_paired. The folds differ so much that "
                "lambda_1se leaves out a plain signal: fold by fold, lambda_min beats it by over "
                "three standard errors."
            )
            return notes
        if empty := [label for label, model in models.items() if not model.n_features]:
            notes.append(f"The model at {' and '.join(empty)} is empty: it selects no feature.")
        return notes

    def _notes_on_grid(self, best: Model) -> list[str]:
        """Say where limits that the user has set keep the best model from being found."""
        lambdas, options = self.path.lambdas, self.path._options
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
        curves, path, first = self._curves, self.path, self._curves.best.curve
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
            trained = training_scores(problem, path._solutions, _as_scored(self._measure))
            trained = self._restated(trained)
        label = scorers.label_of(self._measure)
        return report.plot_cv(
            lines, measure=label[0].upper() + label[1:], marks=self._marks(),
            sizes=path._solutions.sizes, size_label=path._description.size_label, train=trained,
            ax=ax,
        )  # fmt: skip

    def plot_path(self, x: str = "lambda", **options: Any) -> "Axes":
        """Return `Path.plot_path` with the chosen lambdas marked."""
        options.setdefault("marks", self._marks())
        return self.path.plot_path(x, **options)
