"""The share of comparable pairs that predictions order rightly, in O(n log n).

Source: the concordance of Harrell and others (1982), counted in the tree of Fenwick (1994).

Invariant: when an event is compared, the tree holds the weight of just those rows that it should
outrank.
"""

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.families import Outcome, Survival
from penreg.simd.compiled import kernel

_ROUNDING = 1e-12


@kernel
def _count_pairs(
    eta: Floats, order: Indices, rows: Indices, amounts: Floats, is_event: Mask
) -> tuple[float, float]:
    """Replay rows joining and leaving a Fenwick tree of ranks, and events compared with it."""
    ranks = np.empty(len(eta), dtype=np.intp)
    rank = 0
    for i in range(len(order)):
        if i == 0 or eta[order[i]] != eta[order[i - 1]]:
            rank += 1
        ranks[order[i]] = rank
    tree = np.zeros(rank + 1)
    tied = np.zeros(rank + 1)
    present = agreeing = pairs = 0.0
    for step in range(len(rows)):
        at = ranks[rows[step]]
        amount = amounts[step]
        if is_event[step]:
            below = tied[at] / 2
            at -= 1
            while at > 0:
                below += tree[at]
                at -= at & -at
            agreeing += amount * below
            pairs += amount * present
        else:
            present += amount
            tied[at] += amount
            while at <= rank:
                tree[at] += amount
                at += at & -at
    return agreeing, pairs


def _shares(eta: Floats, rows: Indices, amounts: Floats, is_event: Mask) -> Floats:
    counts = [_count_pairs(values, np.argsort(values), rows, amounts, is_event) for values in eta]
    least = _ROUNDING * np.abs(amounts).max(initial=0) ** 2
    return np.array([agreeing / pairs if pairs > least else np.nan for agreeing, pairs in counts])


@kernel
def _weight_in_order(values: Floats, order: Indices, higher: Floats, lower: Floats) -> float:
    """Sum `higher[i] * lower[j]` over the pairs in which i has the larger value; half if tied."""
    total = 0.0
    below = 0.0
    tied_higher = 0.0
    tied_lower = 0.0
    previous = np.nan
    for row in order:
        if values[row] != previous:
            total += tied_higher * (below + tied_lower / 2)
            below += tied_lower
            tied_higher = 0.0
            tied_lower = 0.0
            previous = values[row]
        tied_higher += higher[row]
        tied_lower += lower[row]
    return total + tied_higher * (below + tied_lower / 2)


def share_in_order(values: Floats, order: Indices, cases: Floats, controls: Floats) -> float:
    """Return the AUC, given each row's weight on either side, and the order that sorts `values`."""
    pairs = cases.sum() * controls.sum()
    if not pairs:
        return np.nan
    return _weight_in_order(np.ascontiguousarray(values), order, cases, controls) / pairs


def area_under_curve(eta: Floats, outcome: Outcome) -> Floats:
    """Return the AUC of each row of `eta`; NaN if a class is absent."""
    cases = outcome.y[0] * outcome.weights
    controls = (1 - outcome.y[0]) * outcome.weights
    return np.array([share_in_order(one, np.argsort(one), cases, controls) for one in eta])


def normalized_gini(predicted: Floats, y: Floats, weights: Floats) -> Floats:
    """Return the area between the diagonal and the Lorenz curve of each row of `predicted`.

    It is a share of the area for a perfect order, and NaN if `y` is constant.
    """
    if not np.ptp(y[weights > 0]):
        return np.full(len(predicted), np.nan)
    excess = weights * (y - np.average(y, weights=weights))

    def area(values: Floats) -> float:
        return _weight_in_order(np.ascontiguousarray(values), np.argsort(values), excess, weights)

    return np.array([area(one) if np.ptp(one) else 0.0 for one in predicted]) / area(y)


def concordance(eta: Floats, outcome: Survival) -> Floats:
    """Return Harrell's C of each row of `eta`, within strata; NaN if no pair is comparable."""
    is_event = outcome.y[0] * outcome.weights > 0
    if not is_event.any():
        return np.full(len(eta), np.nan)
    first = outcome.events.risk_sets.first
    last = outcome.events.risk_sets.last
    at_risk = np.flatnonzero(last > first)
    events = np.flatnonzero(is_event)
    # Back through time, each time has four stages: late entrants leave, censored rows join, events
    # are compared, and then they join too.
    n_stages = 4
    leaving = n_stages * first[at_risk] + 1
    joining = n_stages * last[at_risk] - np.where(is_event[at_risk], 2, 0)
    compared = n_stages * last[events] - 1
    rows = np.concatenate([at_risk, events, at_risk])
    counts = [len(at_risk), len(events), len(at_risk)]
    is_compared = np.repeat([False, True, False], counts)
    amounts = outcome.weights[rows] * np.repeat([1, 1, -1], counts)
    steps = np.argsort(-np.concatenate([joining, compared, leaving]), kind="stable")
    steps = steps[: np.flatnonzero(is_compared[steps])[-1] + 1]
    return _shares(eta, rows[steps], amounts[steps], is_compared[steps])
