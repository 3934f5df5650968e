"""Run the folds of a cross-validation, and take the model that a rule then chooses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np

from penreg.errors import PenregError, listing, require_choice, warn
from penreg.families import Outcome
from penreg.inputs.options import as_floats, require_alpha
from penreg.parallel import single_threaded_blas, thread_count
from penreg.results.clusters import groups_of_fit
from penreg.results.model import Model
from penreg.results.plan import Plan
from penreg.results.reported_path import ReportedPath
from penreg.results.training import Training
from penreg.selection import measures, scorers
from penreg.selection.cross_validate import GAMMAS, Candidates
from penreg.selection.curves import CHOICES, Curves
from penreg.selection.extremes import extreme_in
from penreg.selection.folds import DEFAULT_FOLDS, Splits, split_by
from penreg.selection.validator import Scheme, held_out_curves
from penreg.solver import refit

AnyPath = TypeVar("AnyPath", bound=ReportedPath)


@dataclass(frozen=True, repr=False, eq=False)
class FoldRun(Generic[AnyPath]):
    """A `CrossValidation` without its reports and its validation, which runs folds again."""

    measure: str
    _paths: dict[float, AnyPath]
    _curves: Curves
    _compares_alphas: bool
    #: The rule that is taken when none is named.
    _default: str = "1se"
    #: A result of penreg 0.1.0 has none.
    _plan: Plan | None = None

    def _rule(self, lam: str | None) -> str:
        """Also take R's "lambda.min" and the attribute's "lambda_min"."""
        rule = self._default if lam is None else lam.removeprefix("lambda").lstrip("._")
        require_choice("lam", rule, CHOICES)
        return rule

    def _choice(self, rule: str) -> tuple[Candidates, float]:
        curve, row = self._curves.choice(rule)
        candidates = self._curves.candidates[curve]
        return candidates, float(candidates.lambdas[row])

    @property
    def alpha(self) -> float:
        """The alpha with the best held-out error."""
        return self._choice("min")[0].alpha

    @property
    def path(self) -> AnyPath:
        """The path on all rows, at the best alpha."""
        return self._paths[self.alpha]

    @property
    def _measure(self) -> scorers.Measure:
        return self.measure if self._plan is None else self._plan.measure

    def _bare_model(self, lam: str | float | None, needs_df: bool = False) -> Model:
        if lam is not None and not isinstance(lam, str):
            return self.path._bare_model(lam, self._choice(self._default)[0].gamma, needs_df)
        rule = self._rule(lam)
        candidates, chosen = self._choice(rule)
        chosen_by = f"lambda_{rule} of {self._curves.scheme} cross-validation"
        if lam is None and rule != "1se":
            chosen_by += ", as the model at lambda_1se is empty and plainly worse"
        model = self.path._bare_model(chosen, candidates.gamma, needs_df)
        return replace(model, chosen_by=chosen_by)


def _on_used_rows(folds: Any, groups: Any, training: Training, outcome: Outcome) -> Any:
    """Restate labels or splits, which cover all of the user's rows. `groups` may be clusters."""
    kept = training.of_frame(0).kept
    if folds is None:
        return DEFAULT_FOLDS
    if isinstance(folds, str) and folds == "loo":
        return folds
    if hasattr(folds, "split") and not isinstance(folds, str):
        groups = outcome.kept_together() if groups is None else groups
        return split_by(folds, outcome, groups, kept)
    if isinstance(folds, Iterator | list | tuple):
        folds = list(folds)
    elif not isinstance(folds, str) and not np.ndim(folds):
        return folds
    if groups is not outcome.clusters:
        raise PenregError("Give either your own folds, or groups with a number of folds.")
    if isinstance(folds, list) and folds and isinstance(folds[0], tuple | list):
        return Splits.of(folds, kept)
    return training.labels("folds", folds)


@single_threaded_blas()
def run_folds(
    path: AnyPath,
    folds: Any,
    groups: Any,
    measure: Any,
    alphas: Sequence[float] | None,
    repeats: int,
    seed: Any,
    n_jobs: int | None,
    times: Any = None,
) -> FoldRun[AnyPath]:
    problem = path._problem(reads_rows=True)
    training = path._training
    options = path._options
    measure = _read_measure(measure, times, path)
    n_threads = thread_count(n_jobs)
    people = problem.outcome.of_frame(0)
    groups = groups_of_fit(groups, training, people)
    folds = _on_used_rows(folds, groups, training, people)
    wanted = [path.alpha] if alphas is None else np.ravel(as_floats("alphas", alphas)).tolist()
    if not wanted:
        raise PenregError("alphas is empty. Give values from 0 to 1, such as [0, 0.5, 1].")
    paths = {alpha: path._with_alpha(require_alpha(alpha)) for alpha in wanted}
    curves, scored = held_out_curves(
        problem,
        {alpha: one._solutions for alpha, one in paths.items()},
        Scheme(folds, as_scored(measure), groups, repeats, seed, n_threads, options.progress),
        gammas=GAMMAS if options.relax else GAMMAS[:1],
        may_continue=options.is_open_ended,
        most_features=problem.settings.max_features,
    )
    paths = {alpha: one._with_solutions(scored[alpha]) for alpha, one in paths.items()}
    if options.relax:
        curves = _without_impossible_choices(curves, paths)
    _warn_if_cut_short(curves)
    default = _default_rule(curves, paths[curves.candidates[curves.best.curve].alpha])
    name = measure if isinstance(measure, str) else measure.name
    plan = Plan.of(measure, folds, groups)
    return FoldRun(name, paths, curves, alphas is not None, default, plan)


def warn_if_one_row_decides(run: FoldRun[Any]) -> None:
    path = run.path
    deciding = run._curves.fold_that_decides(path._posed)
    extreme = None if deciding is None else extreme_in(path._posed, *deciding)
    if extreme is None:
        return
    row = listing(path._training.index[path._training.kept][[extreme.row]].tolist())
    warn(
        f"Row {row} decides this cross-validation: its value of "
        f"{path._posed.settings.names[extreme.column]!r} lies far from all others. The folds "
        "without it plainly favour a less penalized model. Correct the value if it is a mistake or "
        "a code for missing, or else transform the column."
    )


def _warn_if_cut_short(curves: Curves) -> None:
    best = curves.best
    candidates = curves.candidates[best.curve]
    # That lambda 0 has no solution hides nothing.
    beyond = curves.means[best.curve][best.row + 1 : np.count_nonzero(candidates.lambdas)]
    if candidates.gamma == 1 and len(beyond) and np.isnan(beyond).all():
        warn(
            f"Some fold has no solution below lambda {candidates.lambdas[best.row]:.4g}, where the "
            "best model is, so a better one may be missed. Try other folds, or an alpha below 1."
        )


def _read_measure(given: Any, times: Any, path: ReportedPath) -> scorers.Measure:
    problem = path._problem(reads_rows=True)
    measure = scorers.read_measure(given, times, problem.family, problem.outcome)
    if isinstance(measure, scorers.OwnMeasure) and measure is not given:
        eta = problem.predictors(path._solutions[len(path._solutions) - 1])
        return measure.directed(problem.family, eta, problem.outcome)
    return measure


def as_scored(measure: scorers.Measure) -> scorers.Measure:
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


def _default_rule(curves: Curves, path: ReportedPath) -> str:
    """Return "1se", unless its model leaves out most of a plain signal.

    That happens when folds differ widely in their loss, as with rare claims or an outlier.
    """
    choice = curves.choice("1se")
    used = path._solutions[choice.row].columns
    factors = path._posed.settings.factors
    is_empty = not len(used) or (factors is not None and not factors[used].any())
    # A default grid starts at the empty model or, for ridge, at one that is all but empty.
    is_poor = is_empty or (path._options.lambdas is None and curves.gives_up_most(choice))
    return "paired" if is_poor and curves.is_plainly_beaten(choice) else "1se"
