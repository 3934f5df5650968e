"""Run one cross-validation: deal the folds once, then score paths on them for as far as needed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.errors import PenregError
from penreg.progress import Progress
from penreg.selection import measures, scorers
from penreg.selection.continuation import continued, may_improve
from penreg.selection.cross_validate import Candidates, FoldScores, cross_validate
from penreg.selection.curves import Curves, PerRow, Round, over_rounds, weighting_of
from penreg.selection.extremes import farthest_column
from penreg.selection.folds import Fold, make_folds
from penreg.selection.level_scores import notes_on_levels
from penreg.solver import CrossProducts, Problem, Solutions, is_linear_smoother, left_out_predictors

# As in glmnet, folds of fewer rows are too small for a spread of their own.
_FEWEST_ROWS_FOR_SPREAD = 3


@dataclass(frozen=True)
class Scheme:
    """The checked arguments of `cv`. Labels have an entry for each row that is used."""

    folds: Any
    measure: scorers.Measure
    groups: Any = None
    repeats: int = 1
    seed: Any = 0
    n_threads: int | None = None
    progress: bool | None = None


def held_out_curves(
    problem: Problem,
    paths: Mapping[float, Solutions],
    scheme: Scheme,
    gammas: Sequence[float] = (1.0,),
    may_continue: bool = False,
    most_features: int | None = None,
) -> tuple[Curves, dict[float, Solutions]]:
    """Score the path of each alpha at each gamma; return the curves, and the paths as scored.

    With `may_continue`, a path is made longer for as long as that may lower its held-out error.
    """
    validator = _Validator(problem, scheme)
    paths = dict(paths)
    curves = None
    open_alphas = list(paths)
    while open_alphas:
        candidates = [
            Candidates(alpha, path.lambdas, gamma)
            for alpha, path in paths.items()
            for gamma in gammas
        ]
        curves = validator.curves(candidates, curves)
        if not may_continue:
            break
        for alpha in list(open_alphas):
            longer = None
            if _may_improve(problem, paths[alpha], curves, alpha):
                longer = continued(problem.varied(alpha=alpha), paths[alpha], most_features)
            if longer is None:
                open_alphas.remove(alpha)
            else:
                paths[alpha] = longer
    assert curves is not None
    return curves, paths


def _may_improve(problem: Problem, path: Solutions, curves: Curves, alpha: float) -> bool:
    losses = np.min([curves.losses(k) for k in curves.of_alpha(alpha)], axis=0)
    return may_improve(problem, path, losses, curves.margin(curves.best_of(alpha)))


class _Validator:
    def __init__(self, problem: Problem, scheme: Scheme) -> None:
        self._problem = problem
        self._scheme = scheme
        #: The folds of each repeat, dealt when they are first needed.
        self._rounds: list[list[Fold]] = []
        self._held_out: dict[int, CrossProducts] = {}

    def curves(self, candidates: Sequence[Candidates], earlier: Curves | None) -> Curves:
        """Return the curves of these models. `earlier` has those of their first lambdas."""
        if not self._rounds and self._has_closed_form(candidates):
            exact = _exact_leave_one_out(self._problem, candidates[0], str(self._scheme.measure))
            # A row that alone fixes an unpenalized coefficient needs a refit.
            if np.isfinite(exact.means[0]).any():
                return exact
        if not self._rounds:
            scheme = self._scheme
            self._rounds = make_folds(
                scheme.folds, self._problem.outcome, scheme.groups, scheme.repeats, scheme.seed
            )
            earlier = None
        return self._combined(candidates, self._scores(candidates, earlier))

    def _has_closed_form(self, candidates: Sequence[Candidates]) -> bool:
        problem, scheme = self._problem, self._scheme
        if not isinstance(scheme.folds, str) or self._is_grouped or scheme.repeats != 1:
            return False
        if len(candidates) > 1 or problem.outputs > 1 or problem.matrix.passes_are_costly:
            return False
        if problem.outcome.n_frames > 1:
            return False
        if problem.outcome.groupings or scorers.may_lack_value(scheme.measure):
            return False
        return is_linear_smoother(problem.varied(alpha=candidates[0].alpha))

    @property
    def _is_grouped(self) -> bool:
        return self._scheme.groups is not None or self._problem.outcome.clusters is not None

    @property
    def _held_out_rows(self) -> int:
        return sum(len(fold.test) for fold in self._rounds[0]) // self._problem.outcome.n_frames

    @property
    def _spreads_by_row(self) -> bool:
        """Whether the standard error is taken over rows, as the folds are too small or too few."""
        n_folds = len(self._rounds[0])
        has_spread = n_folds > 1 and self._held_out_rows >= _FEWEST_ROWS_FOR_SPREAD * n_folds
        is_mean = scorers.is_mean_over_rows(self._problem.family, self._scheme.measure)
        return is_mean and not has_spread

    def _scores(
        self, candidates: Sequence[Candidates], earlier: Curves | None
    ) -> list[list[FoldScores]]:
        scheme = self._scheme
        folds = [fold for one in self._rounds for fold in one]
        known = None if earlier is None else earlier.scores
        steps = sum(len(one.lambdas) for one in candidates if one.gamma == 1)
        if earlier is not None:
            steps -= sum(len(one.lambdas) for one in earlier.candidates if one.gamma == 1)
        with Progress("Cross-validating", steps * len(folds), scheme.progress) as progress:
            return cross_validate(
                self._problem,
                candidates,
                folds,
                known,
                held_out=self._held_out,
                measure=scheme.measure,
                by_row=self._spreads_by_row,
                n_threads=scheme.n_threads,
                progress=progress,
            )

    def _weighting(self, scores: Sequence[Sequence[FoldScores]]) -> list[Round]:
        is_ranking = scorers.may_lack_value(self._scheme.measure)
        weighting = weighting_of(self._rounds, scores, self._problem.outcome.weights, is_ranking)
        if any(np.count_nonzero(one.shares) < min(2, len(one.shares)) for one in weighting):
            raise self._no_finite_score()
        return weighting

    def _combined(
        self, candidates: Sequence[Candidates], scores: Sequence[Sequence[FoldScores]]
    ) -> Curves:
        weighting = self._weighting(scores)
        means, ses = [], []
        for curve in scores:
            mean, se = over_rounds(weighting, np.array([fold.scores for fold in curve]))
            means.append(mean)
            ses.append(self._se_over_rows(curve, weighting) if self._spreads_by_row else se)
        if not any(np.isfinite(mean).any() for mean in means):
            raise self._no_finite_score()
        return Curves(
            candidates,
            self._rounds,
            scores,
            means,
            ses,
            is_larger_better=scorers.is_larger_better(self._scheme.measure),
            scheme=self._name(),
            notes=self._notes(weighting, means),
            weighting=weighting,
        )

    def _se_over_rows(self, curve: Sequence[FoldScores], weighting: Sequence[Round]) -> Floats:
        folds = iter(curve)
        ses = []
        for one in weighting:
            scored = [next(folds) for _ in one.shares]
            mean = one.mean_and_se(np.array([fold.scores for fold in scored]))[0]
            mean_square = one.mean_and_se(np.array([fold.squares for fold in scored]))[0]
            with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
                variance = np.maximum(mean_square - mean**2, 0)
                ses.append(np.sqrt(one.reuse * variance / (self._held_out_rows - 1)))
        return np.mean(ses, axis=0)

    def _no_finite_score(self) -> PenregError:
        measure = self._scheme.measure
        if isinstance(measure, scorers.OwnMeasure):
            cause = "Make it return a finite number"
        elif isinstance(measure, scorers.AtTimes) and self._problem.outcome.n_strata > 1:
            cause = "It needs events and other rows in a fold, and each stratum's own baseline"
        elif scorers.may_lack_value(measure):
            cause = "It needs both events and other rows in a fold: use fewer folds"
        else:
            cause = "Some held-out prediction overflows or has no fit: look for extreme values"
            if (column := farthest_column(self._problem, self._rounds[0])) is not None:
                cause += f", as in {self._problem.settings.names[column]!r}"
        return PenregError(
            f"No lambda has a finite {scorers.label_of(measure)} in enough folds. {cause}, or use "
            "another measure."
        )

    def _name(self) -> str:
        n_folds = len(self._rounds[0])
        name = "single-split" if n_folds == 1 else f"{n_folds}-fold"
        if isinstance(self._scheme.folds, str):
            name = "leave-one-out"
        if self._is_grouped:
            name = f"grouped {name}"
        return name if len(self._rounds) == 1 else f"{len(self._rounds)} times repeated {name}"

    def _notes(self, weighting: Sequence[Round], means: Sequence[Floats]) -> list[str]:
        notes = notes_on_levels(self._problem, self._rounds)
        if unscored := sum(np.count_nonzero(one.shares == 0) for one in weighting):
            label = scorers.label_of(self._scheme.measure)
            notes.append(f"{unscored} folds have no {label} and are left out.")
        if unsolved := sum(np.isnan(mean).sum() for mean in means):
            notes.append(f"{unsolved} models have no solution in some fold, and cannot be chosen.")
        return notes


def _exact_leave_one_out(problem: Problem, candidates: Candidates, measure: str) -> Curves:
    outcome, n = problem.outcome, problem.matrix.shape[0]
    eta = left_out_predictors(problem.varied(alpha=0.0), candidates.lambdas)
    losses = measures.row_losses(problem.family, measure, eta, outcome)
    mean = measures.weighted_total(losses, outcome.weights)
    variance = measures.weighted_total((losses - mean[:, None]) ** 2, outcome.weights)
    folds = PerRow(range(1, n + 1), np.arange(n)[:, None], make=Fold)
    by_row = eta.transpose(2, 0, 1)[..., None]
    scores = PerRow(losses.T, [None] * n, by_row, make=FoldScores)
    note = "The standardization, and the penalty against the sum of squares, are those of all rows."
    return Curves(
        [candidates],
        [folds],
        [scores],
        [mean],
        [np.sqrt(variance / (problem.rows_used() - 1))],
        is_larger_better=False,
        scheme="exact leave-one-out",
        notes=[note],
        weighting=[Round(outcome.weights)],
    )
