"""The share of comparable pairs that predictions order rightly, in O(n log n)."""

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.families import Outcome, Survival
from penreg.simd.compiled import kernel


@kernel
def _count_pairs(
    eta: Floats, order: Indices, rows: Indices, amounts: Floats, is_event: Mask
) -> tuple[float, float]:
    """Replay rows joining and leaving a Fenwick tree of ranks, and events compared with it."""
    ranks, rank = np.empty(len(eta), dtype=np.intp), 0
    for i in range(len(order)):
        rank += i == 0 or eta[order[i]] != eta[order[i - 1]]
        ranks[order[i]] = rank
    tree, level = np.zeros(rank + 1), np.zeros(rank + 1)
    present = agreeing = pairs = 0.0
    for step in range(len(rows)):
        at, amount = ranks[rows[step]], amounts[step]
        if is_event[step]:
            below = level[at] / 2
            at -= 1
            while at > 0:
                below += tree[at]
                at -= at & -at
            agreeing += amount * below
            pairs += amount * present
        else:
            present += amount
            level[at] += amount
            while at <= rank:
                tree[at] += amount
                at += at & -at
    return agreeing, pairs


def _shares(eta: Floats, rows: Indices, amounts: Floats, is_event: Mask) -> Floats:
    counts = [_count_pairs(values, np.argsort(values), rows, amounts, is_event) for values in eta]
    least = 1e-12 * np.abs(amounts).max(initial=0) ** 2
    return np.array([agreeing / pairs if pairs > least else np.nan for agreeing, pairs in counts])


def area_under_curve(eta: Floats, outcome: Outcome) -> Floats:
    """Return the AUC of each row of `eta`; NaN if a class is absent."""
    y, n = outcome.y[0], len(outcome.weights)
    amounts = np.concatenate([1 - y, y]) * np.tile(outcome.weights, 2)
    steps = np.flatnonzero(amounts)
    return _shares(eta, steps % n, amounts[steps], steps >= n)


def concordance(eta: Floats, outcome: Survival) -> Floats:
    """Return Harrell's C of each row of `eta`, within strata; NaN if no pair is comparable."""
    is_event = outcome.y[0] * outcome.weights > 0
    if not is_event.any():
        return np.full(len(eta), np.nan)
    first, last = outcome.events.risk_sets.first, outcome.events.risk_sets.last
    at_risk, events = np.flatnonzero(last > first), np.flatnonzero(is_event)
    rows = np.concatenate([at_risk, events, at_risk])
    # Back through time: censored rows join, events are compared, then join; late entrants leave.
    moments = [
        4 * last[at_risk] - 2 * is_event[at_risk],
        4 * last[events] - 1,
        4 * first[at_risk] + 1,
    ]
    kinds = np.repeat([1, 0, -1], [len(at_risk), len(events), len(at_risk)])
    steps = np.argsort(-np.concatenate(moments), kind="stable")
    steps = steps[: np.flatnonzero(kinds[steps] == 0)[-1] + 1]
    amounts = outcome.weights[rows] * np.where(kinds < 0, -1, 1)
    return _shares(eta, rows[steps], amounts[steps], kinds[steps] == 0)
