"""The terms whose shape is learned: how each is penalized, and what its coefficients amount to."""

from itertools import pairwise

import numpy as np
import pandas as pd

from penreg.arrays import Floats
from penreg.design import Group, Term
from penreg.formula.smooths import CURVE_WEIGHT, Basis
from penreg.formula.steps import merged_label
from penreg.formula.variables import Variable


def shaped_term(name: str, columns: range, variables: list[Variable]) -> Term | None:
    """Return the term of these variables, or None if the options alone decide its penalty."""
    if not any(variable.shape for variable in variables):
        return None
    if len(variables) > 1:
        _refuse_higher_order(name, variables)
        return None
    (variable,) = variables
    places = np.array(columns, dtype=np.intp)
    if variable.shape == "factor":
        return Term(name, columns, "factor", (Group(places),))
    if variable.shape == "steps":
        n_jumps = len(variable.bands) - 1
        signs = [variable.direction if k < n_jumps else 0 for k in range(len(places))]
        jumps = (Group(places[k : k + 1], sign=sign) for k, sign in enumerate(signs))
        return Term(name, columns, "steps", tuple(jumps))
    groups = [Group(places[:1], sign=variable.direction)]
    if len(places) > 1:
        groups.append(Group(places[1:], CURVE_WEIGHT, is_scaled=False, sign=variable.direction))
    return Term(name, columns, "smooth", tuple(groups))


def _refuse_higher_order(name: str, variables: list[Variable]) -> None:
    for variable in variables:
        if variable.shape not in (None, "factor"):
            raise variable.node.error(
                f"This cannot be part of an interaction of three or more variables, as in {name}. "
                "Cross the column itself."
            )


def smooth_on_grid(variable: Variable, n_points: int = 200) -> tuple[Floats, Floats]:
    """Return values across the training range of a smooth's argument, and its columns at them.

    They are closest where the training values were.
    """
    basis = Basis.from_numbers(np.array(variable.memory.numbers[-1]))
    n_knots = len(basis.knots)
    grid = np.interp(np.linspace(0, n_knots - 1, n_points), np.arange(n_knots), basis.knots)
    return grid, basis.columns(grid)


def merged_bands(variable: Variable, jumps: Floats) -> pd.Series:
    """Return the effect of each run of bands with no jump in it, relative to the first band."""
    bands = variable.bands
    n_jumps = len(bands) - 1
    effects = np.append(0, np.cumsum(jumps[:n_jumps]))
    starts = np.append(0, 1 + np.flatnonzero(jumps[:n_jumps]))
    labels = [merged_label(bands[start:end]) for start, end in pairwise([*starts, len(bands)])]
    labels += (variable.levels or [])[len(bands) :]
    return pd.Series(np.append(effects[starts], jumps[n_jumps:]), index=labels)
