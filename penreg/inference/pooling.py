"""Combine the estimates from imputed frames by Rubin's (1987) rules.

A coefficient has the degrees of freedom of Barnard and Rubin (1999). A joint test is the D1 of Li,
Raghunathan and Rubin (1991), with the degrees of freedom of Reiter (2007) in small samples.

Invariant: where the frames agree, the result is that of any one of them.
"""

import copy
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.errors import PenregError, listing
from penreg.inference.blocks import INTERCEPT, Block
from penreg.inference.estimates import Estimates, Request
from penreg.inference.expansion import inverse_root
from penreg.selection.samples import posed_again
from penreg.solver import Problem

# A variance between frames that is below this share of the one within them is rounding error.
_LEAST_INCREASE = 1e-12
# The degrees of freedom of a joint test match two moments of an F, which exist only above this.
_LEAST_DF = 4


def on_each_frame(
    run: Callable[[Problem, Request], Estimates], problem: Problem, request: Request
) -> Estimates:
    """Run a method on each imputed frame by itself, and pool. On other data, just run it."""
    n_frames = problem.outcome.n_frames
    if n_frames == 1:
        return run(problem, request)
    frames = []
    for k, rows in enumerate(np.split(np.arange(problem.matrix.shape[0]), n_frames)):
        # With the same random folds, the estimates differ only through what was imputed.
        tuning = request.tuning._replace(rng=copy.deepcopy(request.tuning.rng))
        matrix = problem.matrix.rows(rows)
        try:
            alone = posed_again(problem, matrix=matrix, outcome=problem.outcome.of_frame(k))
            frames.append(run(alone, replace(request, tuning=tuning)))
        except PenregError as error:
            raise PenregError(f"In data[{k}]: {error}") from None
    return _pooled(frames, request.layout.columns)


def _pooled(frames: Sequence[Estimates], names: Sequence[str]) -> Estimates:
    """Pool the terms that every frame can estimate in the same way. `names` are the columns'."""
    by_frame = [{_estimated(block): block for block in one.blocks} for one in frames]
    shared = set.intersection(*map(set, by_frame))
    keys = [key for block in frames[0].blocks if (key := _estimated(block)) in shared]
    blocks = [_pooled_block([one[key] for one in by_frame]) for key in keys]

    notes = _notes(frames)
    lost = {j for one in by_frame for columns, _ in one.keys() - shared for j in columns}
    if lost := lost - {INTERCEPT}:
        notes.append(
            f"No pooled estimate for {listing([names[j] for j in sorted(lost)])}: the frames "
            "differ in which of the term's columns they can estimate. Merge rare levels."
        )
    how = f"By Rubin's rules over {len(frames):,} frames, with Barnard-Rubin degrees of freedom."
    facts = [*_facts(frames), ("Pooled", how)]
    pooled = replace(frames[0], blocks=blocks, facts=facts, notes=notes)
    if pooled.selected is None:
        return pooled
    in_any = {name for one in frames for name in one.selected or ()}
    columns = [name for name in names if name in in_any]
    return replace(pooled, selected=(*columns, *sorted(in_any.difference(columns))))


def _estimated(block: Block) -> tuple[tuple[int, ...], tuple[bool, ...]]:
    return tuple(block.columns.tolist()), tuple(np.isnan(block.errors).tolist())


def _facts(frames: Sequence[Estimates]) -> list[tuple[str, str]]:
    return [
        (
            label,
            text if all((label, text) in one.facts for one in frames) else f"In data[0]: {text}",
        )
        for label, text in frames[0].facts
    ]


def _notes(frames: Sequence[Estimates]) -> list[str]:
    counts = Counter(note for one in frames for note in one.notes)
    return [
        note if count == len(frames) else f"In {count:,} of {len(frames):,} frames: {note}"
        for note, count in counts.items()
    ]


@np.errstate(divide="ignore", invalid="ignore")
def _pooled_block(blocks: Sequence[Block]) -> Block:
    n_frames = len(blocks)
    values = np.array([block.values for block in blocks])
    tested = np.array([block.tested for block in blocks])
    between = _between(values)
    within = np.mean([block.errors**2 for block in blocks], axis=0)
    complete_df = _harmonic_mean([block.df for block in blocks])
    df = _barnard_rubin(between.diagonal() / within, complete_df, n_frames)

    covariance = np.mean([block.covariance for block in blocks], axis=0)
    rank, increase = _mean_increase(_between(tested), covariance)
    complete_joint_df = float(_harmonic_mean([block.joint_df for block in blocks]))
    return Block(
        blocks[0].columns,
        values.mean(axis=0),
        np.sqrt(within + between.diagonal()),
        df,
        (1 + increase) * covariance,
        _joint_df(increase, complete_joint_df, n_frames, rank),
        tested.mean(axis=0),
    )


def _between(values: Floats) -> Floats:
    n_frames = len(values)
    deviations = values - values.mean(axis=0)
    # The second factor allows for the error in the mean of so few frames.
    return np.asarray(deviations.T @ deviations / (n_frames - 1) * (1 + 1 / n_frames))


def _harmonic_mean(df: Sequence[Any]) -> Floats:
    return 1 / np.mean(1 / np.array(df, dtype=float), axis=0)


def _mean_increase(between: Floats, within: Floats) -> tuple[int, float]:
    """Return the rank of `within`, and the mean share by which `between` adds to it."""
    variances = within.diagonal()
    scales = 1 / np.sqrt(np.where(variances > 0, variances, np.inf))
    root = scales[:, None] * inverse_root(within * np.outer(scales, scales))[0]
    rank = root.shape[1]
    return rank, float(np.vdot(root, between @ root)) / max(rank, 1)


def _adjusted(complete_df: Any) -> Any:
    """Return df (df + 1) / (df + 3), also where it is infinite."""
    return complete_df * (1 - 2 / (complete_df + 3))


def _barnard_rubin(increases: Any, complete_df: Any, n_frames: int) -> Floats:
    missing_shares = increases / (1 + increases)
    observed_df = _adjusted(complete_df) * (1 - missing_shares)
    df = 1 / (missing_shares**2 / (n_frames - 1) + 1 / observed_df)
    return np.where(increases > _LEAST_INCREASE, df, complete_df)


def _joint_df(increase: float, complete_df: float, n_frames: int, rank: int) -> float:
    if rank <= 1 or increase <= _LEAST_INCREASE:
        return float(_barnard_rubin(np.float64(increase), complete_df, n_frames))
    between_df = rank * (n_frames - 1)
    if between_df <= _LEAST_DF:
        large_sample_df = between_df * (1 + 1 / rank) * (1 + 1 / increase) ** 2 / 2
    else:
        a = increase * between_df / (between_df - 2)
        large_sample_df = _LEAST_DF + (between_df - _LEAST_DF) * (1 + 1 / a) ** 2
        if _LEAST_DF * (1 + a) < _adjusted(complete_df) < np.inf:
            return _reiter(a, _adjusted(complete_df), between_df)
    # Where Reiter's formula has no value, the two are joined as Barnard and Rubin join them.
    return float(1 / (1 / large_sample_df + (1 + increase) / _adjusted(complete_df)))


def _reiter(a: float, adjusted_df: float, between_df: int) -> float:
    """Return the degrees of freedom for a small sample, from a series in the increase `a`."""
    c1 = adjusted_df - 2 * (1 + a)
    c2 = adjusted_df - 4 * (1 + a)
    terms = (
        c1 / ((1 + a) ** 2 * c2),
        8 * c1 / ((1 + a) * c2**2),
        4 / ((1 + a) * c2),
        4 / (c1 * c2),
        16 * c1 / c2**3,
        8 / c2**2,
    )
    z = 1 / c2 + a**2 * sum(terms) / (between_df - _LEAST_DF)
    return _LEAST_DF + 1 / z
