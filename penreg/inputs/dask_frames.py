"""Encode a Dask DataFrame with a formula. The design stays lazy; the response comes to the driver.

The encoding is learned by the in-memory code on a thin frame. That has the real values of the
columns that something is learned from, and for each other column a constant with the same gaps.
"""

import itertools
import uuid
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.dispatch import concat
from dask.dataframe.utils import has_known_categories
from dask.task_spec import Alias, Task, TaskRef

from penreg.arrays import Floats, Indices, Mask
from penreg.design import Design, Omissions, Surv, require_weight
from penreg.errors import PenregError, listing
from penreg.formula import Encoder, misreads
from penreg.formula.coding import Block, Coded, CodedTerm
from penreg.formula.functions import Function
from penreg.formula.learning import Learner, ResponseCheck
from penreg.formula.new_levels import NewLevels
from penreg.formula.origins import with_origins
from penreg.formula.roles import Roles
from penreg.formula.table import Table
from penreg.formula.values import as_numbers
from penreg.formula.variables import Variable
from penreg.formula.weightless_levels import with_weightless_levels
from penreg.formula.weights import read_weights, weightless_rows
from penreg.inputs.lazy import GraphStep
from penreg.inputs.weightless import rows_in_memory
from penreg.matrices.base import DataChanged
from penreg.matrices.chunked_passes import Graph, Held
from penreg.matrices.paired import Paired


def _partitions(frame: Any, names: Iterable[str]) -> list[Any]:
    """Return the delayed partitions of those of these columns that the frame has."""
    wanted, pairs = set(names), zip(frame.columns, Table(frame._meta).names, strict=True)
    columns = list(dict.fromkeys(column for column, name in pairs if name in wanted))
    # A full optimization would merge the partitions of a narrow selection.
    return frame[columns].simplify().to_delayed(optimize_graph=False)


def _on_partitions(
    function: Callable[..., Held], partitions: list[Any], *others: list[Held]
) -> list[Any]:
    """Return `function` of each partition, and of its entry in each of `others`."""
    graph = Graph(partitions[0].dask)
    tasks = [
        graph.add("read", function, TaskRef(part.key), *entries)
        for part, *entries in zip(partitions, *others, strict=True)
    ]
    return [result.value for result in graph.compute(tasks)]


def _lacks_an_order(meta: pd.Series, parts: Iterable[pd.Series]) -> bool:
    """Tell whether each partition has found and sorted its own categories.

    Dask does not know those of a Parquet file either, but they come in the order that was saved.
    """
    if not isinstance(meta.dtype, pd.CategoricalDtype) or has_known_categories(meta):
        return False
    return all(
        part.cat.categories.is_monotonic_increasing and not part.cat.ordered for part in parts
    )


def _inputs(variables: Iterable[Variable]) -> list[str]:
    return [name for variable in variables for name in variable.inputs]


def _checksums(table: Table, names: Iterable[str]) -> dict[str, int]:
    checksums = {}
    for name in names:
        column = table.frame.iloc[:, table.position[name]]
        if column.dtype.kind == "O" and column.dtype not in ("string", "str", "category"):
            column = column.astype(object).map(repr)
        checksums[name] = zlib.crc32(
            pd.util.hash_pandas_object(column, index=False).to_numpy().data
        )
    return checksums


def _require_unchanged(table: Table, checksums: dict[str, int]) -> None:
    for name, checksum in _checksums(table, checksums).items():
        if checksum != checksums[name]:
            raise DataChanged.at(f"the column {name!r}")


class _Survey(NamedTuple):
    """What the driver needs of one partition. Only the first three cover rows of weight 0."""

    labels: pd.Index
    is_weightless: Mask
    checksums: dict[str, int]
    real: pd.DataFrame
    #: A bit per row, for the other columns that have gaps.
    gaps: dict[str, Any]
    totals: dict[str, float]


def _survey(
    real: set[str],
    plain: set[str],
    checked: list[str],
    scans: bool,
    weights_name: str | None,
    part: pd.DataFrame,
    weights: Held,
) -> Held:
    table = Table(part)
    labels = part.index
    checksums = _checksums(table, checked)
    is_weightless = weightless_rows(table, weights_name, weights.value)
    if is_weightless.any():
        part = part.iloc[~is_weightless]
        table = Table(part)
    kept = part.iloc[:, sorted(table.position[name] for name in real)].copy()
    gaps, totals = {}, {}
    for name in table.position.keys() - real if scans else ():
        column = part.iloc[:, table.position[name]]
        is_gap = column.isna().to_numpy()
        if name in plain:
            totals[name] = float(np.nansum(as_numbers(table.column(name))))
        elif pd.api.types.is_string_dtype(column):
            is_gap = is_gap | column.str.strip().eq("").to_numpy(dtype=bool, na_value=True)
        if is_gap.any():
            gaps[name] = np.packbits(is_gap)
    return Held(_Survey(labels, is_weightless, checksums, kept, gaps, totals))


def _weights_by_partition(frame: Any, roles: Roles, weights: Any) -> list[Held] | None:
    """Cut up weights that are given by row, if any is 0. That costs a pass over the response."""
    if weights is None or roles.weights or not pd.Series(np.ravel(weights)).eq(0).any():
        return None
    parts = _on_partitions(Held, _partitions(frame, _inputs(roles.responses)))
    _, values = read_weights(weights, Table(concat(parts)))
    assert values is not None
    ends = itertools.accumulate(map(len, parts[:-1]))
    return [Held(piece) for piece in np.split(values, list(ends))]


class TrainingFrame:
    """A Dask DataFrame, with the checksums that show whether a column is still as it was fitted."""

    def __init__(self, frame: Any, roles: Roles, scans: bool, weights: list[Held] | None) -> None:
        self._frame, self.columns, self._meta = frame, frame.columns, Table(frame._meta)
        meta, whole = self._meta, [*roles.responses, *roles.offsets, *roles.strata]
        whole += [roles.weights] if roles.weights else []
        whole += [v for v in roles.predictors.values() if v.node.kind != "name"]
        used = {*_inputs(roles.predictors.values()), *(t for t in roles.terms if type(t) is str)}
        real = {*_inputs(whole), *misreads.unnamed_columns(meta), *(used & meta.non_numeric)}
        # The passes over the design check the plain columns.
        plain = used - real
        checked = [name for name in meta.position if name not in plain]
        weights_name = roles.weights.node.value if roles.weights else None
        partitions = _partitions(frame, meta.names if scans else checked)
        self._surveys: list[_Survey] = _on_partitions(
            partial(_survey, real, plain, checked, scans, weights_name),
            partitions,
            weights or [Held(None)] * len(partitions),
        )
        self.lengths = [len(survey.labels) for survey in self._surveys]
        self.checksums = [survey.checksums for survey in self._surveys]

    def weightless_rows(self) -> tuple[pd.Index, Mask] | None:
        """Return the label of every row, and which have weight 0, if any has. Call this first."""
        is_weightless = np.concatenate([survey.is_weightless for survey in self._surveys])
        if not is_weightless.any():
            return None
        require_weight(is_weightless)
        first, *others = (survey.labels for survey in self._surveys)
        return first.append(others), is_weightless

    def take_thin(self) -> pd.DataFrame:
        """Return the thin frame, without the rows of weight 0, and let go of its parts."""
        surveys, self._surveys = self._surveys, []
        real = Table(concat([survey.real for survey in surveys]))
        for name in self._meta.non_numeric & real.position.keys():
            parts = (survey.real.iloc[:, real.position[name]] for survey in surveys)
            if _lacks_an_order(self._meta.frame.iloc[:, self._meta.position[name]], parts):
                # The partitions' categories were joined as they came; pandas sorts a column's.
                column = real.series(name)
                in_order = column.cat.reorder_categories(column.cat.categories.sort_values())
                real.frame.isetitem(real.position[name], in_order)
        columns = [
            real.frame.iloc[:, real.position[name]].array
            if name in real.position
            else self._stand_in(name, surveys)
            for name in self._meta.names
        ]
        thin = pd.DataFrame(dict(enumerate(columns)), index=real.frame.index, copy=False)
        thin.columns = self.columns
        return thin

    def _stand_in(self, name: str, surveys: list[_Survey]) -> Any:
        """Return a column that has this one's gaps and mean, and takes at most a byte a row."""
        lengths = [len(survey.real) for survey in surveys]
        n = sum(lengths)
        total = sum(survey.totals.get(name, 0.0) for survey in surveys)
        if not any(name in survey.gaps for survey in surveys):
            return np.broadcast_to(total / max(n, 1), n)
        none = np.zeros(1, dtype=np.uint8)
        pairs = zip(surveys, lengths, strict=True)
        gaps = np.concatenate([np.unpackbits(s.gaps.get(name, none), count=k) for s, k in pairs])
        mean = total / max(n - int(np.count_nonzero(gaps)), 1)
        return pd.arrays.FloatingArray(np.broadcast_to(mean, n), gaps.view(bool))

    def __getitem__(self, column: str) -> Any:
        """Return a column's values, by position."""
        name = str(self._meta.find(column))
        parts = _on_partitions(Held, _partitions(self._frame, [name]))
        if list(map(len, parts)) != self.lengths:
            raise DataChanged.at("the number of rows")
        for part, checksums in zip(parts, self.checksums, strict=True):
            _require_unchanged(Table(part), {name: checksums[name]} if name in checksums else {})
        values = concat(parts)[column]
        return values.array if values.dtype == "category" else values.to_numpy()

    def take(self, positions: Indices) -> Any:
        """Return these rows, given in increasing order, as a Dask DataFrame."""
        begins = np.cumsum([0, *self.lengths[:-1]])
        pieces = np.split(positions, positions.searchsorted(begins[1:]))
        partitions = _partitions(self._frame, self._meta.names)
        taken = [
            dask.delayed(pd.DataFrame.take)(part, piece - begin)
            for part, piece, begin in zip(partitions, pieces, begins, strict=True)
            if len(piece)
        ]
        return dd.from_delayed(taken, meta=self._frame._meta, verify_meta=False)


def encode_partitions(
    formula: str,
    frame: Any,
    *,
    weights: Any,
    contrasts: str,
    missing: str | None,
    functions: Mapping[str, Function],
    assume_finite: bool,
    check_response: ResponseCheck,
    hierarchy: bool,
    reads_counts: bool,
) -> tuple[Encoder, Design, Omissions, TrainingFrame]:
    """Return what `formula.encode` does, and the frame for later calls.

    With `assume_finite`, a gap may go unseen until the design is read, which raises `DataChanged`.
    After that or any other error, call again without.
    """
    meta = Table(frame._meta)
    roles = Roles(
        formula, meta, meta.find(weights) if isinstance(weights, str) else None, functions
    )
    if roles.groupings:
        names = listing(grouping.label for grouping in roles.groupings)
        raise PenregError(
            f"Fixed effects and random intercepts ({names}) are not supported on Dask data: each "
            "level needs all of its rows at once. Load the data with .compute()."
        )

    pieces = _weights_by_partition(frame, roles, weights)
    if pieces is not None:
        weights = np.concatenate([piece.value[piece.value != 0] for piece in pieces])

    def learn(scans: bool) -> tuple[Learner, TrainingFrame, tuple[pd.Index, Mask] | None]:
        surveyed = TrainingFrame(frame, roles, scans, pieces)
        weightless = surveyed.weightless_rows()
        thin = surveyed.take_thin()
        learner = Learner(
            formula,
            thin,
            weights,
            contrasts,
            missing,
            functions,
            not scans,
            check_response,
            reads_counts=reads_counts,
        )
        return learner, surveyed, weightless

    learner, surveyed, weightless = learn(scans=not assume_finite)
    if assume_finite and not learner.rows.kept.all():
        # An account of missing values must count them in every column.
        del learner, surveyed
        learner, surveyed, weightless = learn(scans=True)
    encoder, recipe = learner.encoder, learner.encoder.recipe
    without_columns = Encoder(replace(recipe, blocks=[]))
    design = without_columns.assemble(learner.rows, learner.weights)
    index, is_weightless = weightless or (learner.index, np.zeros_like(learner.is_weightless))
    is_weightless[~is_weightless] = learner.is_weightless
    design = design.with_weightless_rows(index, is_weightless)
    # The response ties each partition's rows to those on the driver.
    responses = _inputs(recipe.responses)
    witnesses = [{name: sums[name] for name in responses} for sums in surveyed.checksums]
    partitions = _partitions(frame, [*_needed(encoder), *responses])
    ends = itertools.accumulate(surveyed.lengths[:-1])
    kept = np.split(design.kept, list(ends))

    def moments_of(numbers: list[Variable]) -> Iterable[tuple[Floats, Floats]]:
        """The thin frame has only stand-ins for most numbers, so this takes a pass."""
        blocks: list[Block] = [CodedTerm(((Coded(number, True),),)) for number in numbers]
        X = _lazy_design(Encoder(replace(recipe, blocks=blocks)), partitions, kept, witnesses)
        cuts = np.cumsum([number.width for number in numbers[:-1]], dtype=int)
        means, spreads = dask.compute(X.mean(axis=0), X.std(axis=0))
        return zip(np.split(means, cuts), np.split(spreads, cuts), strict=True)

    if hierarchy:
        encoder = Encoder(with_origins(recipe, moments_of))
    if encoder.layout.columns:
        design = replace(design, X=_lazy_design(encoder, partitions, kept, witnesses))
    for rows in design.weightless:
        encoder = with_weightless_levels(encoder, rows_in_memory(surveyed, rows.positions))
    learner.warn_of_dropped_rows()
    return encoder, design, learner.omissions, surveyed


def _needed(encoder: Encoder) -> list[str]:
    recipe = encoder.recipe
    return [*recipe.plain, *_inputs([*recipe.predictors, *recipe.offsets, *recipe.groupings])]


def _design_of(
    encoder: Encoder, bits: Any, checksums: dict[str, int], part: pd.DataFrame, **how: Any
) -> Any:
    _require_unchanged(Table(part), checksums)
    rows = np.flatnonzero(np.unpackbits(bits))
    X = encoder.transform(part if len(rows) == len(part) else part.iloc[rows], **how).X
    return X.to_array() if isinstance(X, Paired) else X


def _lazy_design(
    encoder: Encoder,
    partitions: list[Any],
    kept: list[Mask],
    checksums: list[dict[str, int]],
    **how: Any,
) -> da.Array:
    if len(partitions) != len(kept):
        raise DataChanged.at("the number of partitions")
    name = f"penreg_encode-{uuid.uuid4().hex}"
    # dd.from_delayed can give an alias another key than its own, and fusing tasks then loses it.
    tasks = {
        key: Alias(key, task.target) if isinstance(task, Alias) else task
        for key, task in partitions[0].dask.items()
    }
    design_of = GraphStep(_design_of, (encoder,))
    for k, (part, mask, sums) in enumerate(zip(partitions, kept, checksums, strict=True)):
        encode = partial(design_of, np.packbits(mask), sums, **how)
        tasks[name, k, 0] = Task((name, k, 0), encode, TaskRef(part.key))
    heights = tuple(int(np.count_nonzero(mask)) for mask in kept)
    return da.Array(tasks, name, (heights, (len(encoder.layout.columns),)), dtype=float)


def _without_matrix(encoder: Encoder, response: bool, part: pd.DataFrame, **how: Any) -> Held:
    design = encoder.transform(part, response=response, **how)
    # A worker has copies of the variables, so only their positions identify them.
    codes = {k: design.level_codes[v] for k, v in enumerate(encoder.recipe.groupings)}
    checksums = _checksums(Table(part), _needed(encoder))
    return Held((replace(design, X=None, level_codes=codes), checksums))


def transform_partitions(encoder: Encoder, frame: Any, response: bool, **how: Any) -> Design:
    """Return what `Encoder.transform` does. One pass finds the complete rows."""
    # On no rows, this reports absent columns against all that the frame has.
    encoder.transform(frame._meta, response=response, **how)
    recipe = encoder.recipe
    others = _inputs(recipe.variables if response else recipe.strata)
    read = partial(_without_matrix, encoder, response, **how)
    partitions = _partitions(frame, [*_needed(encoder), *others])
    try:
        found = _on_partitions(read, partitions)
    except NewLevels:
        if recipe.whole is None:
            raise
        # A gap in a term that the model does not use can excuse a new level.
        partitions = _partitions(frame, [*recipe.whole.plain, *_inputs(recipe.whole.variables)])
        found = _on_partitions(read, partitions)
    designs = [design for design, _ in found]
    kept = [design.kept for design in designs]
    filled = [design for design in designs if design.kept.any()] or designs[:1]
    per_row = {
        field: _stacked([getattr(design, field) for design in filled])
        for field in ("response", "offset", "weights", "strata")
    }
    per_row["level_codes"] = {
        grouping: _stacked([design.level_codes[k] for design in filled])
        for k, grouping in enumerate(recipe.groupings)
    }
    X = _lazy_design(encoder, partitions, kept, [checksums for _, checksums in found], **how)
    index = designs[0].index.append([design.index for design in designs[1:]])
    return Design(X, index, np.concatenate(kept), gaps_by_term=_stacked_gaps(designs), **per_row)


def _stacked_gaps(designs: Sequence[Design]) -> dict[int, Indices]:
    pieces: dict[int, list[Indices]] = {}
    top = 0
    for design in designs:
        for term, rows in design.gaps_by_term.items():
            pieces.setdefault(term, []).append(top + rows)
        top += int(np.count_nonzero(design.kept))
    return {term: np.concatenate(rows) for term, rows in pieces.items()}


def _stacked(parts: Sequence[Any]) -> Any:
    first = parts[0]
    if isinstance(first, Surv):
        fields = ("stop", "status") if first.start is None else ("start", "stop", "status")
        return Surv(*(_stacked([getattr(part, field) for part in parts]) for field in fields))
    if isinstance(first, pd.DataFrame):
        return pd.concat(parts, ignore_index=True)
    if isinstance(first, pd.Categorical):
        return pd.api.types.union_categoricals(parts)
    return None if first is None else np.concatenate(parts)
