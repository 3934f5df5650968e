"""Assess a whole procedure, by repeating on resamples all of it that looked at the data.

Sources: nested cross-validation (Varma and Simon 2006), and the optimism bootstrap (Efron 1983;
Harrell, Lee and Mark 1996).

Invariant: a resample's model has seen nothing of the other rows: not their levels, knots, means or
scales, and not the lambda, alpha or gamma that all rows chose.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Indices
from penreg.assessing import resamples
from penreg.assessing.predictions import Predictions
from penreg.assessing.scores import Score, all_scores
from penreg.errors import PenregError, require_count
from penreg.families import Outcome
from penreg.progress import Progress
from penreg.report.text import counted
from penreg.results.assessment import Assessment, assess, notes_on_gaps
from penreg.results.held_out import predicted_rows
from penreg.results.model import Model
from penreg.results.plan import InnerFolds, NoInnerSplit, Plan, Rounds
from penreg.results.solved_path import SolvedPath
from penreg.selection.folds import Fold

METHODS = ("nested", "bootstrap")
DEFAULT_RESAMPLES = 200


@dataclass(frozen=True)
class Procedure:
    """All that led from the data to a model."""

    path: SolvedPath
    model: Model
    plan: Plan
    #: The folds of the cross-validation on all rows.
    rounds: Rounds
    #: Cross-validates a path on the given folds, and returns the model that it chooses.
    choose: Callable[[Any, InnerFolds, np.random.Generator], Model]
    #: How the choice is made, for the summary.
    choice: str
    times: Floats

    @property
    def outcome(self) -> Outcome:
        return self.path._posed.outcome

    @property
    def all_rows(self) -> Indices:
        return np.arange(len(self.outcome.weights))

    def repeated_on(self, rows: Indices, rng: np.random.Generator) -> Model:
        folds = self.plan.inner_folds(self.rounds, self.outcome, rows)
        path = self.path._refitted(rows, relearn=True, progress=False)
        if path._description.classes != self.outcome.classes:
            # A class that these rows lack must keep its place among the predictions.
            groupings = path._posed.outcome.groupings
            outcome = replace(self.outcome[rows].reweighted(), groupings=groupings)
            path = path._refitted(outcome=outcome)
        return self.choose(path, folds, rng)

    def predicted(self, model: Model, rows: Indices) -> tuple[Indices, Predictions]:
        return predicted_rows(self.path, model, rows, self.times)

    def apparent(self) -> dict[str, Score]:
        return all_scores(self.predicted(self.model, self.all_rows)[1])

    def progress(self, total: int) -> Progress:
        return Progress("Validating", total, self.path._options.progress)

    def facts(self, method: str, rows: str) -> list[tuple[str, str]]:
        model = ("Model", self.model._label)
        return [model, ("Choice", self.choice), ("Validation", method), ("Rows", rows)]


def _values(scores: dict[str, Score]) -> pd.Series:
    return pd.Series({name: score.value for name, score in scores.items()})


def _beside(apparent: pd.Series, validated: pd.Series) -> pd.DataFrame:
    return pd.DataFrame({"apparent": apparent, "optimism": apparent - validated})


def nested(procedure: Procedure, repeats: int | None, rng: np.random.Generator) -> Assessment:
    """Predict each outer fold by the procedure on the other rows, and average over the repeats."""
    rounds = procedure.plan.outer_rounds(procedure.rounds, procedure.outcome, repeats, rng)
    notes: list[str] = []
    with procedure.progress(sum(map(len, rounds))) as progress:
        first, n_rows = _held_out(procedure, rounds[0], rng, progress, notes)
        by_round = [all_scores(first)]
        for folds in rounds[1:]:
            by_round.append(all_scores(_held_out(procedure, folds, rng, progress, notes)[0]))
    scores = {}
    for name in by_round[0]:
        each = [one[name] for one in by_round]
        values = [score.value for score in each if score.reason is None]
        scores[name] = Score(float(np.mean(values))) if values else each[0]

    method = f"nested, with {counted(len(first.families), 'outer fold')}"
    if procedure.plan.folds is None:
        method += " of your own"
    elif procedure.plan.groups is not None:
        method += " of whole groups"
    if len(rounds) > 1:
        method += f", {len(rounds)} times"
        notes.append("The measures are means over the repeats. All else is of the first.")
    facts = procedure.facts(method, f"{n_rows:,} held out, of {len(procedure.all_rows):,}")
    result = assess(first, facts, scores)
    return replace(
        result,
        _title="Validation of the whole procedure",
        _beside=_beside(_values(procedure.apparent()), result.measures),
        _notes=[*dict.fromkeys(notes), *result._notes],
    )


def _held_out(
    procedure: Procedure,
    folds: Any,
    rng: np.random.Generator,
    progress: Progress,
    notes: list[str],
) -> tuple[Predictions, int]:
    """Return one repeat's predictions, and for how many different rows. Add to the notes."""
    parts = []
    rows = []
    n_unpredicted = 0
    for fold in folds:
        try:
            predicted, part = _one_fold(procedure, fold, rng)
        except NoInnerSplit:
            notes.append(
                f"Split {fold.label} is left out: no other split lies within its training rows, "
                "so lambda cannot be chosen there."
            )
        else:
            n_unpredicted += len(fold.test) - len(predicted)
            rows.append(predicted)
            parts.append(part)
        progress.advance()
    if not parts:
        raise PenregError(
            "No split of this cross-validation has another within its training rows, on which to "
            "choose lambda. Give cv() at least 3 folds or, in time's order, 2 growing splits."
        )
    if n_unpredicted:
        notes.append(
            f"{counted(n_unpredicted, 'held-out row')} had no prediction, as a term has no value "
            "there, and are left out."
        )
    held_out = np.concatenate(rows)
    family = procedure.model._description.family
    pooled = Predictions.pooled(parts, family, procedure.outcome[held_out])
    return pooled, len(np.unique(held_out))


def _one_fold(
    procedure: Procedure, fold: Fold, rng: np.random.Generator
) -> tuple[Indices, Predictions]:
    training_rows = np.flatnonzero(fold.training_mask(len(procedure.all_rows)))
    try:
        return procedure.predicted(procedure.repeated_on(training_rows, rng), fold.test)
    except NoInnerSplit:
        raise
    except PenregError as error:
        raise PenregError(f"The procedure fails without outer fold {fold.label}. {error}") from None


def bootstrap(procedure: Procedure, repeats: int | None, rng: np.random.Generator) -> Assessment:
    """Subtract by how much a resample's model does better on that resample than on all rows."""
    repeats = DEFAULT_RESAMPLES if repeats is None else repeats
    require_count("repeats", repeats, 1)
    plan = procedure.plan
    plan.require_exchangeable(procedure.rounds, len(procedure.all_rows))
    if procedure.path._posed.matrix.passes_are_costly:
        raise PenregError(
            "The bootstrap repeats rows, which Dask data cannot. Use method='nested', or load the "
            "data with .compute()."
        )
    units = resamples.units_of(procedure.outcome, plan.groups)
    gaps = []
    failures = []
    with procedure.progress(repeats) as progress:
        for _ in range(repeats):
            try:
                gaps.append(_optimism(procedure, resamples.drawn_rows(units, rng), rng))
            except PenregError as error:
                failures.append(str(error))
            if len(failures) > (1 - resamples.LEAST_SHARE_DEFINED) * repeats:
                raise PenregError(
                    f"The procedure fails on most resamples, so use method='nested'. {failures[0]}"
                )
            progress.advance()
    return _corrected(procedure, pd.DataFrame(gaps), failures, units)


def _optimism(procedure: Procedure, rows: Indices, rng: np.random.Generator) -> dict[str, float]:
    model = procedure.repeated_on(rows, rng)
    predicted, on_all = procedure.predicted(model, procedure.all_rows)
    on_sample = resamples.values_of(on_all[predicted.searchsorted(rows)])
    return {name: on_sample[name] - value for name, value in resamples.values_of(on_all).items()}


def _corrected(
    procedure: Procedure, gaps: pd.DataFrame, failures: list[str], units: Indices
) -> Assessment:
    apparent = procedure.apparent()
    counts = gaps.count()
    notes = []
    if failures:
        notes.append(f"The fit failed on {counted(len(failures), 'resample')}. {failures[0]}")
    scores = {}
    for name, score in apparent.items():
        lacking = f"only {counts[name]:,} of the resamples have one"
        if score.reason is not None:
            scores[name] = score
        elif resamples.changes_with_copies(procedure.model._description.family, name):
            scores[name] = Score(np.nan, resamples.TIES_FROM_COPIES)
        elif counts[name] < resamples.LEAST_SHARE_DEFINED * len(gaps):
            scores[name] = Score(np.nan, lacking)
        else:
            scores[name] = Score(score.value - gaps[name].mean())
            if counts[name] < len(gaps):
                notes.append(f"{name} has a value in only {counts[name]:,} of the resamples.")
    method = f"optimism bootstrap, with {counted(len(gaps), 'resample')}"
    if units.max() + 1 < len(units):
        method += f" of {units.max() + 1:,} groups"
    return Assessment(
        _values(scores),
        None,
        None,
        procedure.facts(method, f"{len(units):,}"),
        _beside=_beside(_values(apparent), _values(scores)),
        _notes=[*notes, *notes_on_gaps(scores)],
        _title="Validation of the whole procedure",
        _times=tuple(procedure.times.tolist()),
    )
