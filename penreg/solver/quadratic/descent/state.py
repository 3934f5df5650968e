"""The records that coordinate descent works on.

Its unknowns are the steps from a centre, in float32. That is enough, because each lane is scaled so
that its violation starts at 1, and the Newton loop starts again from an exact gradient.

Columns are scaled but not centred, so that they stay sparse. Each output then has a constant of its
own in place of its intercept. A panel holds the outputs one after the other.
"""

from typing import Any, NamedTuple

from penreg.arrays import Floats, Indices, Mask, Singles

#: Far from the ends of float32, so that products stay finite.
HUGE = 1e25
TINY = 1e-25


class Columns(NamedTuple):
    """Compressed columns. Column 0 stands for the constant, and has no entries."""

    begins: Indices
    rows: Any
    data: Singles
    #: What would have to be subtracted from each column, to make it the loss's own.
    means: Floats
    #: So many columns after the constant are in no factor.
    n_alone: int
    n_rows: int
    outputs: int
    has_constant: bool


class Blocks(NamedTuple):
    """Block b has the columns `members[begins[b] : begins[b + 1]]`, which share no row.

    Its leader has one value in all their rows: it is the constant, or a dummy of a coarser factor.
    """

    leaders: Indices
    begins: Indices
    members: Indices


class Variables(NamedTuple):
    """In the order of the panels."""

    #: Whether the loss has the variable, and the bounds let it move.
    is_used: Mask
    #: The penalty's, over that of the loss's first variable.
    units: Singles
    #: Whether any that is used has a bound.
    has_bounds: bool


class ByColumn(NamedTuple):
    """Panels with a row for each output and column."""

    steps: Singles
    #: Where the sweep before this one ended.
    before: Singles
    #: The objective's slope at the centre, as if the variable were above 0, and below.
    slopes_above: Singles
    slopes_below: Singles
    #: The steps that lead to 0 and to the two bounds.
    to_zero: Singles
    to_lower: Singles
    to_upper: Singles
    #: How much the steps had changed the loss's slope, when its block was reached.
    changes: Singles
    #: The Hessian's entry with the constant.
    sums: Singles
    #: Its diagonal. For a column that is in no factor, that is with the constant following.
    curvatures: Singles
    ridges: Singles
    #: 1 / (curvatures + ridges).
    inverses: Singles


class ByRow(NamedTuple):
    """Panels for the rows of the data. `eta` is how far the steps move a predictor."""

    #: Each row's weight, and then its `eta` in the same cache line. Under softmax, they are those
    #: that one class feels.
    pairs: Singles
    #: Every output's `eta`, as the sweep before this one left it.
    before: Singles


class Classes(NamedTuple):
    """What softmax needs besides. With one output, all are empty."""

    #: A class's probability, or above 1/2 that less 1, which keeps the digits that matter.
    chances: Singles
    #: Between sweeps, a row's mean of these under its chances is 0.
    eta: Singles
    #: For each row of the data: that mean within a sweep, and its own weight.
    mean: Singles
    weights: Singles


class Lanes(NamedTuple):
    """Each has a number for each lambda."""

    #: The worst violation that the last sweep met, and the one at which to stop.
    violation: Singles
    goal: Singles
    #: The part of the constant's step that `eta` still lacks.
    pending: Singles


class State(NamedTuple):
    columns: Columns
    blocks: Blocks
    variables: Variables
    by_column: ByColumn
    by_row: ByRow
    classes: Classes
    lanes: Lanes
    #: Under softmax, the columns whose nonzero classes were last found to gain by moving together.
    is_tied: Mask
