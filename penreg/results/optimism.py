"""Correct a procedure's apparent measures for their optimism, by the bootstrap.

Source: Harrell, Lee and Mark (1996).

It scores a resample's model on all rows, of which that has seen 63%. A model that can learn its
rows by heart does too well on those. Scoring only the others, as .632+ does, errs the other way
wherever more rows would help much. And where the signal is weak, a resample's fewer distinct rows
choose a simpler model, with less optimism. In both cases each resample leaves out a fold instead.
"""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from penreg.arrays import Indices
from penreg.assessing import resamples
from penreg.assessing.scores import Score
from penreg.errors import PenregError, require_count
from penreg.report.text import counted
from penreg.results.assessment import Assessment, notes_on_gaps
from penreg.results.plan import OUTER_FOLDS
from penreg.results.procedure import Procedure
from penreg.results.solved_path import SolvedPath
from penreg.results.validation import TITLE, nested, series_of, with_optimism

DEFAULT_RESAMPLES = 200
# In simulations the bootstrap misses 0.15 of the optimism at 5, a quarter at 2, and half below 1.
_FEWEST_ROWS_PER_COLUMN = 5
# Of the likelihood ratio statistic, to which noise adds 1. It misses a fifth at 4, and half at 1.5.
_LEAST_SIGNAL_PER_COLUMN = 4


def bootstrap(procedure: Procedure, repeats: int | None, rng: np.random.Generator) -> Assessment:
    repeats = DEFAULT_RESAMPLES if repeats is None else repeats
    require_count("repeats", repeats, 1)
    procedure.plan.require_exchangeable(procedure.rounds, len(procedure.all_rows))
    units = resamples.units_of(procedure.outcome.of_frame(0), procedure.plan.groups)
    if obstacle := _obstacle(procedure, units):
        return _without_replacement(procedure, repeats, obstacle, rng)
    table, failures = _resampled(procedure, units, repeats, rng)
    apparent = procedure.apparent()
    values = series_of(apparent) - table.mean()

    notes = []
    if failures:
        notes.append(f"The fit failed on {counted(len(failures), 'resample')}. {failures[0]}")
    scores = dict(apparent)
    for name, count in table.count().to_dict().items():
        if apparent[name].reason is not None:
            continue
        if resamples.changes_with_copies(procedure.path._posed.family, name):
            scores[name] = Score(np.nan, resamples.SCALE_CHANGES)
        elif count < resamples.LEAST_SHARE_DEFINED * len(table):
            scores[name] = Score(np.nan, f"only {count:,} of the resamples have one")
        else:
            scores[name] = Score(values[name])
            if count < len(table):
                notes.append(f"{name} has a value in only {count:,} of the resamples.")

    method = f"optimism bootstrap, with {counted(len(table), 'resample')}"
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


def _obstacle(procedure: Procedure, units: Indices) -> str | None:
    """Say why the bootstrap would miss much of the optimism, if it would."""
    problem = procedure.path._posed
    outcome = problem.outcome
    n_columns = problem.matrix.shape[1] + sum(one.n_levels for one in outcome.groupings)
    needed = _FEWEST_ROWS_PER_COLUMN * n_columns
    n_units = units.max() + 1
    if min(n_units, problem.family.informative_rows(outcome)) < needed:
        drawn = "rows" if n_units == len(units) else "groups"
        scarce = drawn if n_units < needed else "events"
        return f"There are fewer than {_FEWEST_ROWS_PER_COLUMN} {scarce} for each column"
    n_slopes = problem.matrix.shape[1] * problem.outputs
    if _likelihood_ratio(procedure.path) < _LEAST_SIGNAL_PER_COLUMN * n_slopes:
        return "The signal is weak for so many columns"
    return None


def _likelihood_ratio(path: SolvedPath) -> float:
    """Return the statistic of the path's least penalized model, against the null model."""
    problem = path._problem()
    outcome = problem.outcome
    null, left = problem.excess_losses(np.array([0, path._solutions.explained[-1]]))
    if problem.family.has_dispersion:
        return outcome.n_rows * (null - left) / left if left > 0 else np.inf
    return 2 * (null - left) * outcome.trials


def _without_replacement(
    procedure: Procedure, repeats: int, obstacle: str, rng: np.random.Generator
) -> Assessment:
    n_rounds = None if procedure.plan.folds is None else math.ceil(repeats / OUTER_FOLDS)
    result = nested(procedure, n_rounds, rng)
    note = (
        f"{obstacle}, so the bootstrap would miss much of the optimism. Each resample leaves out a "
        "fold instead."
    )
    return replace(result, _notes=[note, *result._notes])


def _resampled(
    procedure: Procedure, units: Indices, repeats: int, rng: np.random.Generator
) -> tuple[pd.DataFrame, list[str]]:
    """Return a row of optimisms for each resample, and why any others have none."""
    results = []
    failures = []
    with procedure.progress(repeats) as progress:
        for _ in range(repeats):
            try:
                results.append(_optimism(procedure, resamples.drawn_counts(units, rng), rng))
            except PenregError as error:
                failures.append(str(error))
            if len(failures) > (1 - resamples.LEAST_SHARE_DEFINED) * repeats:
                raise PenregError(
                    f"The procedure fails on most resamples, so use method='nested'. {failures[0]}"
                )
            progress.advance()
    return pd.DataFrame(results), failures


def _optimism(procedure: Procedure, counts: Indices, rng: np.random.Generator) -> dict[str, float]:
    """Return by how much a resample's model does better on that resample than on all rows."""
    counts = np.tile(counts, procedure.outcome.n_frames)
    model = procedure.repeated_on(counts, rng)
    predicted, on_all = procedure.predicted(model, procedure.all_rows)
    on_sample = resamples.values_of(on_all.repeated(counts[predicted]))
    return {name: on_sample[name] - value for name, value in resamples.values_of(on_all).items()}
