"""Read the columns of a user's data by name, whatever their dtype, without changing them."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Indices, Mask
from penreg.errors import PenregError, listing, suggestion
from penreg.formula.syntax import Node, spelled
from penreg.formula.values import Factor, Value, as_factor, as_numbers, from_series
from penreg.reading.containers import unwrapped
from penreg.reading.labelled import INVISIBLE, frame_of_columns
from penreg.reading.numbers import why_times_are_not_numbers

KINDS = ("number", "logical", "factor")

_TRUTH = {"false": 0, "0": 0, "true": 1, "1": 1}
_TILE_ENTRIES = 2**20
_TILE_COLUMNS = 2**11
_MOST_JUMPS = 16
# For this share of a frame's columns, all may be read.
_MOST_COLUMNS = 0.9
_FLOAT = np.dtype(float)

Converted = TypeVar("Converted")
Tile = tuple[slice, slice, Floats]


def as_frame(data: Any) -> pd.DataFrame:
    """Return a pandas frame, a dict of columns, a Polars frame or an Arrow table as a frame."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, Mapping):
        return frame_of_columns(data)
    if isinstance(frame := unwrapped(data), pd.DataFrame):
        return frame
    if hasattr(data, "to_pandas") and isinstance(frame := data.to_pandas(), pd.DataFrame):
        return frame
    remedy = {
        "generator": " For imputed frames, use list(frames).",
        "ndarray": " For arrays, use fit_xy.",
        "Series": " For one row of a frame, use frame.iloc[[i]].",
        "list": " Only fit takes a list of imputed frames: give one at a time.",
        "LazyFrame": " Call its collect() first.",
        "str": " Read a file with pandas.read_csv first.",
    }
    kind = type(data).__name__
    if type(data).__module__.startswith("dask"):
        raise PenregError("This takes no Dask data. Load it with .compute(), or take a sample.")
    if isinstance(data, list) and data and isinstance(data[0], Mapping):
        remedy[kind] = " For a list of rows, use pandas.DataFrame(rows)."
    raise PenregError(
        "The data must be a pandas or Polars data frame, an Arrow table or a dict of columns, "
        f"not {kind}.{remedy.get(kind, '')}"
    )


class InfiniteValues(PenregError):
    """A column or a term is infinite in some `rows`."""

    rows: Mask


class Table:
    """A frame's columns. `kinds` says what each must be; those that it lacks are found out.

    The frame may be a stack of `n_frames` imputed ones.
    """

    def __init__(
        self, frame: pd.DataFrame, kinds: Mapping[str, str] | None = None, n_frames: int = 1
    ) -> None:
        if frame.columns.nlevels > 1:
            raise PenregError(
                "The data has several levels of column names. Flatten them, as with "
                "data.columns = ['_'.join(map(str, name)) for name in data.columns]."
            )
        self.frame, self.n_rows = frame, len(frame)
        self.n_frames = n_frames
        self.kinds = dict(kinds or {})
        given = frame.columns.to_numpy(dtype=object).tolist()
        self.names = [str(name).strip(INVISIBLE) for name in given]
        self.position = dict(zip(self.names, range(len(given)), strict=True))
        self.repeated: set[str] = set()
        if len(self.position) < len(given):
            self.repeated = {name for name, count in Counter(self.names).items() if count > 1}
        dtypes = frame.dtypes.to_numpy()
        self.non_numeric = {
            self.names[k] for k in np.flatnonzero(dtypes != _FLOAT) if dtypes[k].kind not in "fiu"
        }
        self._series: dict[str, pd.Series] = {}
        self._columns: dict[str, Value] = {}
        self._cached: Floats = np.empty((0, 0))
        self._cached_names: tuple[str, ...] = ()
        self._cached_position: dict[str, int] = {}

    def find(self, name: object) -> str | None:
        cleaned = str(name).strip(INVISIBLE)
        return cleaned if cleaned in self.position else None

    def resolve(self, node: Node) -> str:
        """Return the column that a name in the formula stands for."""
        if (name := self.find(node.value)) is None:
            raise node.error(f"The data has no column {node.value!r}.{self.hint(node.value)}")
        return name

    def hint(self, absent: str) -> str:
        """Return the likeliest reason why a column is absent, after a space."""
        if absent in self.frame.index.names:
            return " It is in the index: use data.reset_index()."
        if len(self.names) == 1 and (separator := re.search(r"[;\t|,]| +", self.names[0])):
            return (
                f" Its only column is {self.names[0][:60]!r}. If that is a whole header line, read "
                f"the file with sep={separator.group()!r}; if a title, with skiprows=."
            )
        if self.frame.iloc[:10, :200].astype(object).eq(absent).to_numpy().any():
            return (
                " That name is in one of the first rows: read the file with skiprows= or header=."
            )
        return suggestion(absent, self.names) or f" Its columns are {listing(self.names, 10)}."

    def require(self, names: Sequence[str]) -> None:
        if absent := [name for name in names if name not in self.position]:
            noun = "column" if len(absent) == 1 else "columns"
            raise PenregError(
                f"The model needs the {noun} {listing(absent, 20)}, which the data lacks."
                + self.hint(absent[0])
            )
        self.require_unique(names)

    def require_unique(self, names: Iterable[object]) -> None:
        if self.repeated and (repeated := self.repeated.intersection(names)):
            raise PenregError(
                f"The data has more than one column named {listing(sorted(repeated))}. "
                "Rename or drop the others."
            )

    def row_name(self, row: Any) -> str:
        return f"row {listing(self.frame.index[[row]].tolist())}"

    def series(self, name: str) -> pd.Series:
        if name not in self._series:
            self.require_unique([name])
            self._series[name] = self.frame.iloc[:, self.position[name]]
        return self._series[name]

    def column(self, name: str) -> Value:
        if name not in self._columns:
            value = self._read(name)
            if isinstance(value, Factor):
                self.kinds.setdefault(name, "logical" if value.is_logical else "factor")
            else:
                self.kinds.setdefault(name, "number")
                self.refuse_infinite(name, value)
            self._columns[name] = value
        return self._columns[name]

    def factor(self, name: str) -> Factor:
        """Return a level for each distinct value, whatever the column's dtype."""
        return self._convert(name, as_factor)

    def _convert(self, name: str, conversion: Callable[[pd.Series], Converted]) -> Converted:
        try:
            return conversion(self.series(name))
        except (TypeError, OverflowError) as error:
            fault = why_times_are_not_numbers(self.series(name)) or (
                f"holds neither numbers nor labels ({error}). Convert it to numbers."
            )
            raise PenregError(
                f"The column {name!r} {fault} Or leave it out with '- {spelled(name)}'."
            ) from error

    def _read(self, name: str) -> Value:
        kind = self.kinds.get(name)
        is_factor = kind in ("factor", "logical")
        if name in self._cached_position and not is_factor:
            return self._cached[:, self._cached_position[name]]
        value = self.factor(name) if is_factor else self._convert(name, from_series)
        if not isinstance(value, Factor) or kind not in ("number", "logical"):
            return value
        if value.is_logical:
            return as_numbers(value) if kind == "number" else value
        value, converted = value.used(), []
        for label in value.labels:
            try:
                converted.append(float(label) if kind == "number" else _TRUTH[label.lower()])
            except (ValueError, KeyError):
                row = self.row_name(np.argmax(value.codes == len(converted)))
                held = "numbers" if kind == "number" else "True and False"
                raise PenregError(
                    f"The column {name!r} held {held} when the model was fitted, but {row} has "
                    f"{label!r}. Correct the value, or make it missing."
                ) from None
        if kind == "number":
            return value.per_row(converted, np.nan)
        return value.recoded(converted, (False, True))

    def refuse_infinite(self, label: str, numbers: Floats, rows: Mask | None = None) -> None:
        infinite = np.isinf(numbers) if numbers.ndim == 1 else np.isinf(numbers).any(axis=1)
        if rows is not None:
            infinite &= rows
        if count := np.count_nonzero(infinite):
            others = f" and {count - 1:,} more" if count > 1 else ""
            error = InfiniteValues(
                f"{label!r} is infinite in {self.row_name(infinite.argmax())}{others}. Correct "
                "the data or the term (log(0) and 1/0 are infinite), or drop the row."
            )
            error.rows = np.asarray(infinite)
            raise error

    def make_numeric(self, names: Sequence[str]) -> None:
        """Convert those of `names` whose dtype is not numeric, so that blocks can hold them."""
        for name in self.non_numeric.intersection(names):
            self.kinds[name] = "number"
            numbers = self.column(name)
            self.frame = self.frame.copy(deep=False)
            self.frame.isetitem(self.position[name], numbers)
            self._series.pop(name, None)

    def block(self, names: tuple[str, ...]) -> Floats | None:
        """Return numeric columns as one array, if that takes at most one copy."""
        if self.n_rows * len(names) <= _TILE_ENTRIES:
            return self._small_block(names)
        selector = self._selector(names)
        if not isinstance(selector, slice):
            return None
        corner = self.frame.iloc[:, selector.start : selector.start + 2].iloc[:1]
        if _gives_views(corner):
            is_float = corner.dtypes.iloc[0] == _FLOAT
            return _floats(self.frame, selector) if is_float else None
        if len(names) < _MOST_COLUMNS * len(self.names) or not _gives_views(corner.iloc[:, :1]):
            return None
        # The columns lie apart, as read_csv leaves them. pandas joins all of them several times
        # quicker than it chooses some.
        numbers = self.frame.copy(deep=False) if self.non_numeric else self.frame
        for place, name in enumerate(self.names):
            if name in self.non_numeric:
                numbers.isetitem(place, np.zeros(self.n_rows))
        return _as_floats(numbers)[:, selector]

    def holds(self, name: str, X: Floats) -> bool:
        """Tell whether a column of `X` may be this column itself, rather than a copy."""
        return np.may_share_memory(X, self.series(name).to_numpy())

    def _small_block(self, names: tuple[str, ...]) -> Floats:
        """Read a small block once, and serve runs of it from there: pandas is slow per call."""
        first = self._cached_position.get(names[0], 0)
        if self._cached_names[first : first + len(names)] != names:
            self._cached, self._cached_names = _floats(self.frame, self._selector(names)), names
            self._cached_position, first = dict(zip(names, itertools.count())), 0
        return self._cached[:, first : first + len(names)]

    def is_row_major(self, names: tuple[str, ...]) -> bool:
        """Tell whether a long run of numeric columns lies in memory row by row."""
        if self.n_rows * len(names) <= _TILE_ENTRIES:
            return False
        down, across = next(self.tiles(names))[2].strides
        return down > max(across, _FLOAT.itemsize)

    def tiles(self, names: tuple[str, ...]) -> Iterator[Tile]:
        """Yield numeric columns in pieces of bounded size, each with its rows and columns."""
        if not names:
            return
        if self.n_rows * len(names) <= _TILE_ENTRIES:
            yield slice(0, self.n_rows), slice(0, len(names)), self._small_block(names)
            return
        height = _TILE_ENTRIES // min(len(names), _TILE_COLUMNS)
        cuts = [*range(0, len(names), _TILE_COLUMNS), len(names)]
        # Adjacent columns are read as a view, which beats gathering them unless runs are short.
        jumps = np.flatnonzero(np.diff([self.position[name] for name in names]) != 1) + 1
        if len(jumps) <= _MOST_JUMPS:
            cuts = sorted({*cuts, *jumps.tolist()})
        groups = [slice(*ends) for ends in itertools.pairwise(cuts)]
        selectors = [self._selector(names[group]) for group in groups]
        for top in range(0, self.n_rows, height):
            rows = slice(top, top + height)
            band = self.frame.iloc[rows]
            for group, selector in zip(groups, selectors, strict=True):
                yield rows, group, _floats(band, selector)

    def _selector(self, names: tuple[str, ...]) -> slice | list[int]:
        first = self.position[names[0]]
        adjacent = slice(first, first + len(names))
        if tuple(self.names[adjacent]) == names:
            return adjacent
        return [self.position[name] for name in names]

    def gaps(self, names: tuple[str, ...], among: Mask | None = None) -> tuple[Mask, Indices]:
        """Return the rows in which numeric columns have a gap, and each column's count of gaps."""
        incomplete = np.zeros(self.n_rows, dtype=bool)
        counts = np.zeros(len(names), dtype=np.intp)
        for rows, columns, tile in self.tiles(names):
            if np.isfinite(tile).all():
                continue
            for column in np.flatnonzero(np.isinf(tile).any(axis=0))[:1]:
                name = names[columns][column]
                self.refuse_infinite(name, as_numbers(from_series(self.series(name))))
            gaps = np.isnan(tile) if among is None else np.isnan(tile) & among[rows, None]
            incomplete[rows] |= gaps.any(axis=1)
            counts[columns] += gaps.sum(axis=0)
        return incomplete, counts

    def means(self, names: tuple[str, ...]) -> dict[str, float]:
        sums, counts = np.zeros(len(names)), np.zeros(len(names))
        for _, columns, tile in self.tiles(names):
            sums[columns] += np.nansum(tile, axis=0)
            counts[columns] += len(tile) - np.isnan(tile).sum(axis=0)
        return dict(zip(names, (sums / counts).tolist(), strict=True))


def _gives_views(part: pd.DataFrame) -> bool:
    return np.may_share_memory(part.to_numpy(), part.to_numpy())


def _floats(frame: pd.DataFrame, selector: slice | list[int]) -> Floats:
    is_run = isinstance(selector, slice)
    return _as_floats(frame.iloc[:, selector] if is_run else frame.take(selector, axis=1))


def _as_floats(part: pd.DataFrame) -> Floats:
    try:
        return part.to_numpy(dtype=float)
    except (TypeError, ValueError):
        # Only pd.NA needs this, and asking for it always would cost a copy and a scan.
        return part.to_numpy(dtype=float, na_value=np.nan)
