"""What the formula layer and the array interface both make of a user's data."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from penreg.errors import PenregError


class Surv:
    """A survival response: `Surv(time, status)` or `Surv(start, stop, status)`.

    `status` is 0/1, bool or 1/2, the larger value being the event. `strata` gives each row a
    label, and each label has a baseline hazard of its own.

    For competing risks, `status` is the kind of event, with 0 or its first level for censoring, and
    `cause` is the kind of interest. That gives a Fine-Gray model.

    Each argument but `cause` has a value per row. Times are numbers in any one unit, which is then
    that of `times=`.
    """

    cause: Any = None

    def __init__(
        self, *columns: ArrayLike, strata: ArrayLike | None = None, cause: Any = None
    ) -> None:
        if np.ndim(cause):
            raise PenregError("cause must be one value of the status, such as 1 or 'relapse'.")
        if len(columns) not in (2, 3):
            raise PenregError(
                f"Surv takes (time, status) or (start, stop, status), not {len(columns)} columns."
            )
        self.start = columns[0] if len(columns) == 3 else None
        self.stop, self.status = columns[-2:]
        self.strata = strata
        self.cause = cause


@dataclass(frozen=True)
class Group:
    """Columns whose coefficients are penalized by one norm, and so leave 0 together."""

    columns: NDArray[np.intp]
    #: What multiplies the norm. By default, the root of the number of independent columns.
    weight: float | None = None
    #: Whether the columns are made orthonormal. If not, their own sizes express their roughness.
    is_scaled: bool = True
    #: 1 if no coefficient may be negative, and -1 if none may be positive.
    sign: int = 0


@dataclass(frozen=True)
class Term:
    """A term that brings its own penalty. It is selected, counted and shown as a whole."""

    name: str
    columns: range
    #: "smooth", "steps", or "factor" for one that enters whole.
    kind: str
    #: They cover `columns`. A group gets its own copy of any column that an earlier one has.
    groups: tuple[Group, ...]


@dataclass(frozen=True)
class Pairs:
    """The interactions of two variables. There may be a million, so they are held as arrays."""

    #: Their positions among the terms.
    terms: NDArray[np.intp]
    #: For each, the positions of its two main effects; -1 for one that the formula lacks.
    parents: NDArray[np.intp]
    #: Which are pairs of `s()`, and so are selected, counted and shown as a whole.
    is_shaped: NDArray[np.bool_]
    #: How many columns each of the two brings. A main effect may have a reference's dummy besides.
    widths: NDArray[np.intp]
    #: The positions of the interactions of more variables.
    higher_orders: tuple[int, ...] = ()

    @property
    def shaped(self) -> NDArray[np.intp]:
        return self.terms[self.is_shaped]

    def with_parents(self, terms: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return these terms and the main effects of those that are pairs, in order."""
        return np.union1d(terms, self.parents[np.isin(self.terms, terms)])


def _no_pairs() -> Pairs:
    return Pairs(
        np.zeros(0, np.intp),
        np.zeros((0, 2), np.intp),
        np.zeros(0, bool),
        np.zeros((0, 2), np.intp),
    )


@dataclass(frozen=True)
class Layout:
    """The columns of a design matrix, the intercept apart, and the terms they come from."""

    columns: tuple[str, ...]
    terms: tuple[str, ...]
    term_of_column: NDArray[np.intp]
    intercept: bool
    reference_levels: dict[str, str] = field(default_factory=dict)
    #: The positions of the terms that a column of the data, or a function of it, is a part of.
    terms_of_variable: dict[str, list[int]] | None = None
    #: The main effects that bring their own penalty, by their position in `terms`.
    shaped: dict[int, Term] = field(default_factory=dict)
    pairs: Pairs = field(default_factory=_no_pairs)

    @cached_property
    def is_in_curve(self) -> NDArray[np.bool_]:
        """Flag the terms that bend one variable's effect together, as `x` and `I(x^2)` do."""
        terms_of_variable = self.terms_of_variable or {}
        n_names = Counter(term for terms in terms_of_variable.values() for term in terms)
        position_of = {name: position for position, name in enumerate(self.terms)}
        flags = np.zeros(len(self.terms), dtype=bool)
        for name, terms in terms_of_variable.items():
            # A function of one variable is listed under that, and under its own label.
            own = {t for t in terms if n_names[t] == 2 and self.terms[t] in terms_of_variable}
            if name in position_of:
                own.add(position_of[name])
            if len(own) > 1:
                flags[list(own)] = True
        return flags

    def terms_with_reference(self) -> NDArray[np.bool_]:
        """Flag the main effects of factors in which a reference level has no column."""
        return np.array([term in self.reference_levels for term in self.terms], dtype=bool)

    @cached_property
    def is_shaped(self) -> NDArray[np.bool_]:
        """Flag the terms of `s()` and `steps()`, and their pairs."""
        flags = np.zeros(len(self.terms), dtype=bool)
        flags[list(self.shaped)] = True
        flags[self.pairs.shaped] = True
        return flags


@dataclass(frozen=True)
class Omissions:
    """What was left out of the training data or filled in, for the summary."""

    incomplete_rows: int = 0
    missing_by_column: dict[str, int] = field(default_factory=dict)
    imputed_by_column: dict[str, int] = field(default_factory=dict)
    empty_rows: int = 0
    reason_by_unused_column: dict[str, str] = field(default_factory=dict)
    weightless_rows: int = 0


@dataclass(frozen=True)
class Weightless:
    """Rows of weight 0. Nothing is learned from them: they are kept only to be predicted."""

    #: Among all of the input rows.
    positions: NDArray[np.intp]
    #: Their own rows of these. A formula has no need of them, since it reads the frame.
    X: Any = None
    offset: NDArray[np.float64] | None = None


def require_weight(is_weightless: NDArray[np.bool_]) -> None:
    if is_weightless.all():
        raise PenregError("Every row has weight 0, so none is left. Check the weights.")


@dataclass(frozen=True)
class Design:
    """Encoded rows. `index` and `kept` cover every input row; the rest, the kept rows only."""

    # A float64 array in C or Fortran order, a CSC array or `Paired`. It may be the user's data.
    X: Any
    index: pd.Index
    kept: NDArray[np.bool_]
    # A named column per response: float64, bool or categorical.
    response: pd.DataFrame | Surv | None = None
    offset: NDArray[np.float64] | None = None
    weights: NDArray[np.float64] | None = None
    strata: pd.Categorical | None = None
    # Whether X is known not to be the user's data, and so cannot change.
    is_own_copy: bool = field(default=False, kw_only=True)
    # Among competing risks, the status of interest.
    cause: Any = field(default=None, kw_only=True)
    # The names that the columns of the offset came with, until they are in the outputs' order.
    offset_names: list[Any] | None = field(default=None, kw_only=True)
    # The index that X came with or, if it had none, that an argument beside it did.
    row_labels: pd.Index | None = field(default=None, kw_only=True)
    # Where missing="mean" filled an array in memory: sparse flags, with a row per input row.
    filled_cells: Any = field(default=None, kw_only=True)
    # The training rows that are not kept because they have no weight.
    weightless: tuple[Weightless, ...] = ()
    # For each factor of a formula, the position of each row's level.
    level_codes: dict[Any, NDArray[np.intp]] = field(default_factory=dict)
    # Where incomplete rows are kept: the rows that lack each term, and hold zeros for it.
    gaps_by_term: dict[int, NDArray[np.intp]] = field(default_factory=dict)

    @property
    def n_weightless(self) -> int:
        return sum(len(rows.positions) for rows in self.weightless)

    def with_weightless_rows(self, index: pd.Index, is_weightless: NDArray[np.bool_]) -> "Design":
        """Give a place to the rows that were taken out of `index` before this was encoded."""
        if not is_weightless.any():
            return self
        kept = ~is_weightless
        kept[~is_weightless] = self.kept
        weightless = Weightless(np.flatnonzero(is_weightless))
        return replace(self, index=index, kept=kept, weightless=(weightless,))
