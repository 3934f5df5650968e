"""The few centred columns by which a variable takes part in a pair of `s()`: its margin.

A pair's columns are the products of its two margins, as in a tensor product interaction (Wood
2017, section 5.6.3). Being centred, they add nothing to either main effect. A smooth's margin is a
trend, a bend and a wave, and a factor's has its commonest levels.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from penreg.arrays import Floats
from penreg.formula.smooths import Basis, Distribution
from penreg.formula.values import Factor, Value
from penreg.formula.variables import Variable

_SMOOTH_LABELS = ("trend", "bend", "wave")
# Margins may have one of these widths if all pairs then have few columns, and rows to spare.
_WIDTHS = (12, 6, 3)
_FEW_COLUMNS = 1500
_ROWS_PER_COLUMN = 2
# The second column of a margin is worth far more than the later ones, so it is given up last.
_MOST_COLUMNS_AT_WIDTH_2 = 20_000
# The line may be all but a sum of the curves. What it adds is then left out.
_LEAST_VARIANCE_SHARE = 1e-8


def has_margins(term: Sequence[Variable]) -> bool:
    return len(term) == 2 and bool(term[0].shape or term[1].shape)


def learn_margins(
    pairs: Sequence[Sequence[Variable]],
    values: Mapping[Variable, Value],
    weights: Floats,
    n_frames: int,
) -> None:
    """Set the margin of each variable of these pairs. A row that is not kept has weight 0."""
    fullest = {variable: 0 for pair in pairs for variable in pair}
    for variable in fullest:
        _require_crossable(variable)
        fullest[variable] = _fullest_width(variable)
    is_used = weights > 0
    shapes = Counter((fullest[first], fullest[second]) for first, second in pairs)
    most = _most_width(shapes, int(is_used.sum()) // n_frames)
    shares = weights[is_used] / weights.sum()
    for variable, width in fullest.items():
        value = values[variable]
        if isinstance(value, Factor):
            totals = np.bincount(value.codes[is_used], shares, len(value.levels))
            variable.margin = _of_factor(totals.astype(float), min(width, most))
            continue
        columns = value.reshape(len(value), -1)[is_used]
        loadings = np.eye(variable.width)
        if variable.shape and variable.width > 1:
            loadings = _of_smooth(variable, columns, shares)[:, : min(width, most)]
        variable.margin = np.vstack([-shares @ columns @ loadings, loadings])


def _most_width(shapes: Mapping[tuple[int, int], int], n_rows: int) -> int:
    """`shapes` counts the pairs by the fullest widths of their two margins."""

    def n_columns(most: int) -> int:
        return sum(count * min(a, most) * min(b, most) for (a, b), count in shapes.items())

    for most in _WIDTHS:
        if n_columns(most) <= min(_FEW_COLUMNS, n_rows / _ROWS_PER_COLUMN):
            return most
    return 2 if n_columns(2) <= _MOST_COLUMNS_AT_WIDTH_2 else 1


def _require_crossable(variable: Variable) -> None:
    if variable.shape == "steps":
        raise variable.node.error(
            "steps() cannot be part of an interaction. Cross the column itself, or s() of it."
        )
    if variable.shape and variable.direction:
        raise variable.node.error(
            "A monotone smooth cannot be part of an interaction, which would bend it either way. "
            "Leave out monotone, or cross only the other columns."
        )


def _fullest_width(variable: Variable) -> int:
    if variable.levels is not None:
        return len(variable.levels) - 1
    return min(variable.width, len(_SMOOTH_LABELS)) if variable.shape else variable.width


def _of_factor(shares: Floats, width: int) -> Floats:
    """Return a row for each level. With a column for all but one, it is the first that has none."""
    levels = np.arange(1, len(shares))
    if width < len(levels):
        levels = np.sort(np.argsort(-shares, kind="stable")[:width])
    return (np.arange(len(shares))[:, None] == levels) - shares[levels]


def _of_smooth(variable: Variable, columns: Floats, shares: Floats) -> Floats:
    """Return the sums of a smooth's columns nearest to its position, and to polynomials of rank."""
    basis = Basis.from_numbers(np.array(variable.memory.numbers[-1]))
    line = columns[:, 0]
    distribution = Distribution.of(line, shares)
    ranks = np.cumsum(distribution.shares) - distribution.shares / 2
    centred_ranks = np.interp(line, distribution.values, 2 * ranks - 1)
    _, _, bend, wave = np.polynomial.legendre.legvander(centred_ranks, 3).T
    roots = np.sqrt(shares)[:, None]
    targets = np.column_stack([basis.position_of(line), bend, wave]) * roots
    centred = (columns - shares @ columns) * roots
    sizes = np.abs(centred).max(axis=0)
    scaled = centred / sizes
    loadings = np.linalg.lstsq(scaled.T @ scaled, scaled.T @ targets, _LEAST_VARIANCE_SHARE)[0]
    # Then a pair's coefficient is its effect at one standard deviation of each margin.
    spreads = np.linalg.norm(scaled @ loadings, axis=0)
    return loadings / np.outer(sizes, np.where(spreads > 0, spreads, 1))


def margin_columns(variable: Variable, value: Value) -> Floats:
    """Return (rows, columns). A factor's gap has zeros."""
    margin = variable.margin
    assert margin is not None
    if isinstance(value, Factor):
        return np.vstack([margin, np.zeros(margin.shape[1])])[value.codes]
    return margin[0] + value.reshape(len(value), variable.width) @ margin[1:]


def margin_labels(variable: Variable) -> list[str]:
    margin = variable.margin
    assert margin is not None
    name = variable.label
    if variable.levels is not None:
        return [f"{name}[{variable.levels[level]}]" for level in margin.argmax(axis=0)]
    if margin.shape[1] == 1:
        return [name]
    labels = _SMOOTH_LABELS if variable.shape else range(variable.width)
    return [f"{name}[{label}]" for label in labels[: margin.shape[1]]]
