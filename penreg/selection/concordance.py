"""The share of comparable pairs that predictions order rightly, in O(n log n).

Source: the concordance of Harrell and others (1982), counted in a tree of sums by rank.

Invariant: when an event is compared, the tree holds the weight of just those rows that it should
outrank.
"""

from collections.abc import Iterable

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.families import Family, Outcome, Survival
from penreg.simd.compiled import kernel

_ROUNDING = 1e-12
# A node of the tree has eight children, which fill a line of the cache.
_BITS = 3
_CHILDREN = 2**_BITS


@kernel
def _count_pairs(
    eta: Floats, order: Indices, rows: Indices, amounts: Floats, is_event: Mask
) -> tuple[float, float]:
    """Replay rows joining and leaving a tree of ranks, and events compared with it.

    Every step visits every level, so the processor can foresee it and overlap its reads.
    """
    ranks = np.empty(len(eta), dtype=np.intp)
    rank = 0
    for i in range(len(order)):
        if i == 0 or eta[order[i]] != eta[order[i - 1]]:
            rank += 1
        ranks[order[i]] = rank
    n_levels = 1
    while rank >> (_BITS * n_levels):
        n_levels += 1
    begins = np.zeros(n_levels + 1, dtype=np.intp)
    for level in range(n_levels):
        n_parents = (rank >> (_BITS * (level + 1))) + 1
        begins[level + 1] = begins[level] + _CHILDREN * n_parents
    tree = np.zeros(begins[n_levels])
    present = 0.0
    agreeing = 0.0
    pairs = 0.0
    for step in range(len(rows)):
        node = ranks[rows[step]]
        amount = amounts[step]
        if is_event[step]:
            below = tree[node] / 2
            for level in range(n_levels):
                place = node % _CHILDREN
                first = begins[level] + node - place
                for sibling in range(_CHILDREN):
                    total = tree[np.uintp(first + sibling)]
                    below += total if sibling < place else 0.0
                node >>= _BITS
            agreeing += amount * below
            pairs += amount * present
        else:
            present += amount
            for level in range(n_levels):
                tree[np.uintp(begins[level] + node)] += amount
                node >>= _BITS
    return agreeing, pairs


@kernel
def _weight_in_order(values: Floats, order: Indices, higher: Floats, lower: Floats) -> float:
    """Sum `higher[i] * lower[j]` over the pairs in which i has the larger value; half if tied.

    Return NaN if `order` does not sort the values.
    """
    total = 0.0
    below = 0.0
    tied_higher = 0.0
    tied_lower = 0.0
    previous = -np.inf
    for row in order:
        if values[row] < previous:
            return np.nan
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
    """Return the AUC, given each row's weight on either side. `order` may sort `values`."""
    pairs = cases.sum() * controls.sum()
    if not pairs:
        return np.nan
    values = np.ascontiguousarray(values)
    in_order = _weight_in_order(values, order, cases, controls)
    if np.isnan(in_order):
        in_order = _weight_in_order(values, np.argsort(values), cases, controls)
    return in_order / pairs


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


def concordance(
    family: Family, eta: Floats, outcome: Survival, orders: Iterable[Indices] | None = None
) -> Floats:
    """Return Harrell's C of each row of `eta`, within strata; NaN if no pair is comparable.

    `orders` sort the rows of `eta`, if that has been done.
    """
    if not outcome.is_event.any():
        return np.full(len(eta), np.nan)
    rivals = outcome.weights
    if not family.reads_survival:
        # A matched set's weight repeats the set, and not the rows within it.
        rivals = (rivals > 0) / len(rivals)
    rows, amounts, is_compared = _steps(outcome, rivals)
    least = _ROUNDING * outcome.weights.max() * rivals.max()
    shares = []
    for values, order in zip(eta, orders or map(np.argsort, eta), strict=True):
        agreeing, pairs = _count_pairs(values, order, rows, amounts, is_compared)
        shares.append(agreeing / pairs if pairs > least else np.nan)
    return np.array(shares)


def _steps(outcome: Survival, rivals: Floats) -> tuple[Indices, Floats, Mask]:
    """Return each step's row and weight, and whether it compares that row or adds it to the tree.

    Back through time, each time has four stages: late entrants leave, censored rows join, events
    are compared, and then they join too.
    """
    is_event = outcome.is_event
    first = outcome.events.risk_sets.first
    last = outcome.events.risk_sets.last
    at_risk = np.flatnonzero(last > first)
    events = np.flatnonzero(is_event)
    late = at_risk[first[at_risk] > 0]
    n_stages = 4
    joining = n_stages * last[at_risk] - 2 * is_event[at_risk]
    compared = n_stages * last[events] - 1
    leaving = n_stages * first[late] + 1
    rows = np.concatenate([at_risk, events, late])
    amounts = np.concatenate([rivals[at_risk], outcome.weights[events], -rivals[late]])
    is_compared = np.repeat([False, True, False], [len(at_risk), len(events), len(late)])
    order = np.argsort(np.concatenate([joining, compared, leaving]), kind="stable")[::-1]
    return rows[order], amounts[order], is_compared[order]
