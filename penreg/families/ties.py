"""Sums over tied events, for a row of values a model.

Events `begins[t] : begins[t + 1]` share time t, and event e is data row `rows[e]`. Under the rule
of Efron (1977) it sees the share `gone[e]` of the rows that it is tied with as no longer at risk.
"""

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.simd.compiled import kernel


@kernel
def less_those_gone(
    totals: Floats, risks: Floats, rows: Indices, begins: Indices, gone: Floats, out: Floats
) -> None:
    """Fill `out` with the risk that each event competes with, given the total at each time."""
    for model in range(len(out)):
        for time in range(len(begins) - 1):
            first = np.uintp(begins[time])
            end = np.uintp(begins[time + 1])
            tied = 0.0
            for event in range(first, end):
                tied += risks[model, np.uintp(rows[event])]
            for event in range(first, end):
                out[model, event] = totals[model, time] - gone[event] * tied


@kernel
def sum_over_ties(
    hazards: Floats, begins: Indices, gone: Floats, by_time: Floats, spared: Floats
) -> None:
    """Fill in each time's hazard, and the part of it that the rows tied there are spared."""
    for model in range(len(hazards)):
        for time in range(len(begins) - 1):
            whole = part = 0.0
            for event in range(np.uintp(begins[time]), np.uintp(begins[time + 1])):
                whole += hazards[model, event]
                part += hazards[model, event] * gone[event]
            by_time[model, time] = whole
            spared[model, time] = part


@kernel
def spare(spared: Floats, rows: Indices, times: Indices, exposures: Floats) -> None:
    """Take from the exposure of each event's row what it is spared at its own time."""
    for model in range(len(spared)):
        for event in range(len(rows)):
            exposures[model, np.uintp(rows[event])] -= spared[model, np.uintp(times[event])]
