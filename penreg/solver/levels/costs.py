"""What the work on levels costs, in the units of `solver.costs`. None of it changes a solution."""

from penreg.simd.vectors import LANES
from penreg.solver.costs import CALL, FLOP

#: Up to so many levels outside the largest factor, their system is inverted.
MOST_LEVELS_INVERTED = 2000


def dense_table_pays(n_down: int, n_across: int, n_rows: int) -> bool:
    """Say whether the table of two sets of levels is too full for a sparse matrix."""
    return n_across <= MOST_LEVELS_INVERTED and n_down * n_across <= max(3 * n_rows, 2**16)


def steps_worth_a_level_system(n_others: int, n_rows: int) -> int:
    """Return after how many steps a search makes a new system, given the levels to invert."""
    inverted = n_others if n_others <= MOST_LEVELS_INVERTED else 0
    return int(5 + inverted**3 / (20 * inverted**2 + 2000 * n_rows))


def level_search(n_entries: int, n_points: int, is_quadratic: bool) -> float:
    """Return the cost of finding the effects, given the number of ones among the indicators."""
    n_passes = (2 if is_quadratic else 12) * -(-n_points // LANES)
    return n_passes * (5 * CALL + 600 * FLOP * n_entries)
