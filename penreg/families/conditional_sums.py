"""The exact likelihood of which rows of a set are its cases, given how many are.

That is the chance of the observed responses under independent logistic chances, divided by the
chance of their sum. Any constant may be added to a set's predictors, so take one at which the
expected sum is near the observed. The chance of the sum is then not small, and is found to the last
digits by inverting its characteristic function (Fernandez and Williams 2010). That takes a few
dozen frequencies at most, so the time is linear in the rows, whatever the number of cases.

Here the rows are sorted, set s is `begins[s] : begins[s + 1]`, and its cases come first. Each has
both cases and controls. A panel has a row of lanes for each of its rows, and a model in each lane.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.simd.compiled import inlined, kernel, subroutine
from penreg.simd.functions import exp, log
from penreg.simd.panels import add_to, get, new_panels, put
from penreg.simd.vectors import LANES, any_lane, filled, larger, lesser, store_some, where

# The expected sum may miss the observed by this much.
_LARGEST_MISS = 0.5
_NEWTON_STEPS = 6
_MOST_STEPS = 200
# Minus the log of a chance that is lost in rounding.
_LOG_OF_NEGLIGIBLE = 42.0
_NEGLIGIBLE_SQUARE = math.exp(-2 * _LOG_OF_NEGLIGIBLE)


class SortedSets(NamedTuple):
    """The rows of the sets that have both cases and controls, and each set's cases and weight."""

    rows: Indices
    begins: Indices
    cases: Indices
    weights: Floats


@kernel
def evaluate_sets(eta: Floats, sets: SortedSets, largest: int, losses: Floats) -> None:
    """Fill in the loss of each row of `eta`, and make it the gradient in the rows of the sets.

    `largest` is the size of the largest set.
    """
    panels = new_panels(4, largest)
    values = panels[0]
    for first in range(0, len(eta), LANES):
        models = eta[first : first + LANES]
        total = filled(0)
        for s in range(len(sets.cases)):
            rows = sets.rows[sets.begins[s] : sets.begins[s + 1]]
            for i in range(len(rows)):
                for lane in range(LANES):
                    values[i, lane] = models[min(lane, len(models) - 1), np.uintp(rows[i])]
            if sets.cases[s] == 1:
                loss = _one_case(values, len(rows))
            else:
                loss = _several_cases(panels, len(rows), sets.cases[s])
            weight = sets.weights[s]
            total += weight * loss
            for i in range(len(rows)):
                for lane in range(len(models)):
                    models[lane, np.uintp(rows[i])] = weight * values[i, lane]
        store_some(losses, first, total, len(models))


@inlined
def _one_case(values: Floats, size: int) -> Any:
    """Return the loss, which is a softmax's, and overwrite the predictors with its slopes."""
    highest = get(values, 0)
    for i in range(1, size):
        highest = larger(highest, get(values, i))
    shortfall = highest - get(values, 0)
    of_controls = filled(0)
    for i in range(1, size):
        odds = exp(get(values, i) - highest)
        put(values, i, odds)
        of_controls += odds
    of_all = of_controls + exp(-shortfall)
    share = 1.0 / of_all
    put(values, 0, -of_controls * share)
    for i in range(1, size):
        put(values, i, get(values, i) * share)
    return shortfall + log(of_all)


@subroutine
def _several_cases(panels: Floats, size: int, cases: int) -> Any:
    """Return the loss, and overwrite the predictors in `panels[0]` with its slopes."""
    values = panels[0]
    chances = panels[1]
    complements = panels[2]
    ratios = panels[3]
    shift = _balance(values, size, cases, chances, complements)
    of_sum = _chance_of_sum(chances, complements, size, cases, ratios)
    loss = log(of_sum)
    share = 1.0 / of_sum
    for i in range(size):
        logit = get(values, i) + shift
        likelier = larger(get(chances, i), get(complements, i))
        loss += larger(-logit if i < cases else logit, 0.0) - log(likelier)
        # The chance, given the sum, that the row is what it is not.
        other = -get(complements, i) if i < cases else get(chances, i)
        put(values, i, other * larger(get(ratios, i), 0.0) * share)
    return loss


@inlined
def _balance(values: Floats, size: int, cases: int, chances: Floats, complements: Floats) -> Any:
    """Return a shift at which the chances about add up to the cases, and fill them in."""
    highest = get(values, 0)
    lowest = get(values, 0)
    mean = filled(0)
    for i in range(size):
        highest = larger(highest, get(values, i))
        lowest = lesser(lowest, get(values, i))
        mean += get(values, i)
    logit = math.log(cases / (size - cases))
    too_low = logit - highest
    too_high = logit - lowest
    shift = logit - mean * (1 / size)
    for step in range(_MOST_STEPS):
        excess = filled(-cases)
        variance = filled(0)
        for i in range(size):
            shifted = get(values, i) + shift
            small = exp(-abs(shifted))
            large = 1.0 / (1.0 + small)
            small *= large
            put(chances, i, where(shifted > 0, large, small))
            put(complements, i, where(shifted > 0, small, large))
            excess += get(chances, i)
            variance += small * large
        is_off = abs(excess) > _LARGEST_MISS
        if not any_lane(is_off):
            return shift
        too_low = where(excess < 0, shift, too_low)
        too_high = where(excess > 0, shift, too_high)
        proposal = (too_low + too_high) * 0.5
        if step < _NEWTON_STEPS:
            newton = shift - excess / variance
            proposal = where((newton > too_low) & (newton < too_high), newton, proposal)
        shift = where(is_off, proposal, shift)
    # Predictors so far apart that no float lies between them have no loss.
    return where(is_off, np.nan, shift)


@inlined
def _frequencies(size: int, cases: int) -> int:
    """Return a period at which no other likely sum is taken for the observed one.

    Bernstein's inequality says how far a sum can stray. An odd period keeps each factor from 0.
    """
    variance = cases * (size - cases) / size + _LARGEST_MISS
    third = _LOG_OF_NEGLIGIBLE / 3
    reach = third + math.sqrt(third**2 + 2 * _LOG_OF_NEGLIGIBLE * variance) + 2
    return min(max(cases, size - cases) + 1, math.ceil(reach)) | 1


@inlined
def _chance_of_sum(
    chances: Floats, complements: Floats, size: int, cases: int, of_others: Floats
) -> Any:
    """Return the chance that the rows add up to the cases.

    Fill `of_others` with the chance that the others do, if a case is taken for a control or a
    control for a case.
    """
    period = _frequencies(size, cases)
    of_sum = filled(1 / period)
    for i in range(size):
        put(of_others, i, of_sum)
    for frequency in range(1, period // 2 + 1):
        angle = 2 * math.pi * frequency / period
        cos = math.cos(angle)
        sin = math.sin(angle)
        # Negative frequencies give the conjugates, so each counts twice.
        phase = -2 * math.pi * (frequency * cases % period) / period
        real = filled(2 * math.cos(phase) / period)
        imaginary = filled(2 * math.sin(phase) / period)
        for i in range(size):
            own_real = get(complements, i) + cos * get(chances, i)
            own_imaginary = sin * get(chances, i)
            product = real * own_real - imaginary * own_imaginary
            imaginary = real * own_imaginary + imaginary * own_real
            real = product
        # The characteristic function only shrinks from here on.
        if not any_lane(real * real + imaginary * imaginary > _NEGLIGIBLE_SQUARE):
            break
        of_sum += real
        turned_real = real * cos - imaginary * sin
        turned_imaginary = real * sin + imaginary * cos
        for i in range(size):
            own_real = get(complements, i) + cos * get(chances, i)
            own_imaginary = sin * get(chances, i)
            if i < cases:
                product = real * own_real + imaginary * own_imaginary
            else:
                product = turned_real * own_real + turned_imaginary * own_imaginary
            add_to(of_others, i, product / (own_real * own_real + own_imaginary * own_imaginary))
    return of_sum
