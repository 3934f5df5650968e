"""Correct a procedure's apparent measures for their optimism, by the bootstrap.

Sources: Harrell, Lee and Mark (1996) and, for wide data, the .632+ of Efron and Tibshirani (1997).

The first scores a resample's model on all rows, of which it has seen 63%. A model that can learn
its rows by heart does too well on those, so the second scores only the rows that were left out.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from penreg.arrays import Indices
from penreg.assessing import resamples
from penreg.assessing.predictions import Predictions
from penreg.assessing.scores import Score, all_scores
from penreg.errors import PenregError, require_count
from penreg.report.text import counted
from penreg.results.assessment import Assessment, notes_on_gaps
from penreg.results.procedure import Procedure
from penreg.results.validation import TITLE, series_of, with_optimism

DEFAULT_RESAMPLES = 200
# In simulations Harrell's estimate misses a fifth of the optimism at 3, and half below 1.
_FEWEST_ROWS_PER_COLUMN = 2
#: The share of the rows that a resample holds.
_IN_SAMPLE = 0.632
_SHUFFLES = 20


def bootstrap(procedure: Procedure, repeats: int | None, rng: np.random.Generator) -> Assessment:
    repeats = DEFAULT_RESAMPLES if repeats is None else repeats
    require_count("repeats", repeats, 1)
    procedure.plan.require_exchangeable(procedure.rounds, len(procedure.all_rows))
    if procedure.path._posed.matrix.passes_are_costly:
        raise PenregError(
            "The bootstrap repeats rows, which Dask data cannot. Use method='nested', or load the "
            "data with .compute()."
        )
    units = resamples.units_of(procedure.outcome, procedure.plan.groups)
    is_wide = _is_wide(procedure)
    table, failures = _resampled(procedure, units, repeats, is_wide, rng)
    fitted = procedure.predicted(procedure.model, procedure.all_rows)[1]
    apparent = all_scores(fitted)
    if is_wide:
        values = _632_plus(series_of(apparent), table.mean(), _without_information(fitted, rng))
    else:
        values = series_of(apparent) - table.mean()

    notes = []
    if failures:
        notes.append(f"The fit failed on {counted(len(failures), 'resample')}. {failures[0]}")
    scores = dict(apparent)
    for name, count in table.count().to_dict().items():
        if apparent[name].reason is not None:
            continue
        if resamples.changes_with_copies(fitted.family, name):
            scores[name] = Score(np.nan, resamples.SCALE_CHANGES)
        elif count < resamples.LEAST_SHARE_DEFINED * len(table):
            scores[name] = Score(np.nan, f"only {count:,} of the resamples have one")
        else:
            scores[name] = Score(values[name])
            if count < len(table):
                notes.append(f"{name} has a value in only {count:,} of the resamples.")

    method = ".632+ bootstrap, for wide data" if is_wide else "optimism bootstrap"
    method += f", with {counted(len(table), 'resample')}"
    if units.max() + 1 < len(units):
        method += f" of {units.max() + 1:,} groups"
    return Assessment(
        series_of(scores),
        None,
        None,
        procedure.facts(method, f"{len(units):,}"),
        _beside=with_optimism(series_of(apparent), series_of(scores)),
        _notes=[*notes, *notes_on_gaps(scores)],
        _title=TITLE,
        _times=tuple(procedure.times.tolist()),
    )


def _is_wide(procedure: Procedure) -> bool:
    problem = procedure.path._posed
    outcome = problem.outcome
    n_columns = problem.matrix.shape[1] + sum(one.n_levels for one in outcome.groupings)
    return problem.family.informative_rows(outcome) < _FEWEST_ROWS_PER_COLUMN * n_columns


def _resampled(
    procedure: Procedure, units: Indices, repeats: int, is_wide: bool, rng: np.random.Generator
) -> tuple[pd.DataFrame, list[str]]:
    """Return a row of measures for each resample, and why any others have none."""
    measured = _on_rows_left_out if is_wide else _optimism
    results = []
    failures = []
    with procedure.progress(repeats) as progress:
        for _ in range(repeats):
            try:
                results.append(measured(procedure, resamples.drawn_rows(units, rng), rng))
            except PenregError as error:
                failures.append(str(error))
            if len(failures) > (1 - resamples.LEAST_SHARE_DEFINED) * repeats:
                raise PenregError(
                    f"The procedure fails on most resamples, so use method='nested'. {failures[0]}"
                )
            progress.advance()
    return pd.DataFrame(results), failures


def _optimism(procedure: Procedure, rows: Indices, rng: np.random.Generator) -> dict[str, float]:
    """Return by how much a resample's model does better on that resample than on all rows."""
    model = procedure.repeated_on(rows, rng)
    predicted, on_all = procedure.predicted(model, procedure.all_rows)
    on_sample = resamples.values_of(on_all[predicted.searchsorted(rows)])
    return {name: on_sample[name] - value for name, value in resamples.values_of(on_all).items()}


def _on_rows_left_out(
    procedure: Procedure, rows: Indices, rng: np.random.Generator
) -> dict[str, float]:
    left_out = np.setdiff1d(procedure.all_rows, rows)
    if not len(left_out):
        raise PenregError("A resample left no row out: there are too few rows or groups.")
    return resamples.values_of(procedure.predicted(procedure.repeated_on(rows, rng), left_out)[1])


def _without_information(fitted: Predictions, rng: np.random.Generator) -> pd.Series:
    """Return the measures of the predictions when they are paired with responses at random."""
    outcome = fitted.outcome
    results = []
    for _ in range(_SHUFFLES):
        shuffled = replace(outcome[rng.permutation(len(fitted))], offset=outcome.offset)
        results.append(resamples.values_of(replace(fitted, outcome=shuffled)))
    return pd.DataFrame(results).mean()


def _632_plus(apparent: pd.Series, left_out: pd.Series, uninformed: pd.Series) -> pd.Series:
    """Trust the rows left out the more, the nearer they come to what chance would give."""
    room = uninformed - apparent
    overfitting = ((left_out - apparent) / room).clip(0, 1).where(room != 0).fillna(0)
    weight = _IN_SAMPLE / (1 - (1 - _IN_SAMPLE) * overfitting)
    added = (weight - _IN_SAMPLE) * overfitting * room.where(overfitting > 0, 0)
    return apparent + _IN_SAMPLE * (left_out - apparent) + added
