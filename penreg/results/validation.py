"""Assess a whole procedure, by repeating on resamples all of it that looked at the data.

Source: the nested cross-validation of Varma and Simon (2006).
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Indices
from penreg.assessing.predictions import Predictions
from penreg.assessing.scores import Score, all_scores
from penreg.errors import PenregError
from penreg.progress import Progress
from penreg.report.text import counted
from penreg.results.assessment import Assessment, assess
from penreg.results.plan import NoInnerSplit
from penreg.results.procedure import Procedure
from penreg.selection.folds import Fold

METHODS = ("nested", "bootstrap")
TITLE = "Validation of the whole procedure"


def series_of(scores: dict[str, Score]) -> pd.Series:
    return pd.Series({name: score.value for name, score in scores.items()})


def with_optimism(apparent: pd.Series, validated: pd.Series) -> pd.DataFrame:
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
    facts = procedure.facts(method, f"{n_rows:,} held out, of {procedure.outcome.n_rows:,}")
    result = assess(first, facts, scores)
    return replace(
        result,
        _title=TITLE,
        _beside=with_optimism(series_of(procedure.apparent()), result.measures),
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
    n_frames = procedure.outcome.n_frames
    if n_unpredicted := math.ceil(n_unpredicted / n_frames):
        notes.append(
            f"{counted(n_unpredicted, 'held-out row')} had no prediction, as a term has no value "
            "there, and are left out."
        )
    held_out = np.concatenate(rows)
    family = procedure.model._description.family
    pooled = Predictions.pooled(parts, family, procedure.outcome[held_out])
    return pooled, len(np.unique(held_out)) // n_frames


def _one_fold(
    procedure: Procedure, fold: Fold, rng: np.random.Generator
) -> tuple[Indices, Predictions]:
    counts = fold.training_mask(len(procedure.all_rows)).astype(np.intp)
    try:
        return procedure.predicted(procedure.repeated_on(counts, rng), fold.test)
    except NoInnerSplit:
        raise
    except PenregError as error:
        raise PenregError(f"The procedure fails without outer fold {fold.label}. {error}") from None
