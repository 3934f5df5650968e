"""The rows that belong together: those of `cluster(id)` in a formula, or of `groups=` in a call."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Indices
from penreg.design import Design
from penreg.errors import PenregError
from penreg.families import Outcome
from penreg.formula import Encoder, as_frame
from penreg.formula.syntax import spelled
from penreg.formula.table import Table
from penreg.inputs.arrays import ArrayEncoder
from penreg.inputs.lazy import is_dask
from penreg.reading.levels import lie_within
from penreg.results.training import Training, labels_in, labels_of_new_rows, require_alike


def cluster_column(encoder: Encoder | ArrayEncoder) -> str | None:
    return encoder.recipe.cluster if isinstance(encoder, Encoder) else None


def _term(column: str) -> str:
    return f"cluster({spelled(column)})"


def with_clusters(outcome: Outcome, column: str, frame: Any, design: Design) -> Outcome:
    """Give the outcome of a design its clusters, which are read as `groups=column` would be."""
    term = _term(column)
    clusters = labels_in(frame, term, column, design)
    if outcome.n_frames > 1:
        require_alike(term, clusters, design.index[design.kept], outcome.n_frames)
    if len(clusters.categories) < 2:
        raise PenregError(
            f"{term} puts all rows in one cluster, which leaves nothing to hold out or to compare. "
            "Name a column with several values, or take the term out."
        )
    sets = outcome.kept_together()
    if sets is not None and not lie_within(sets, clusters):
        raise PenregError(
            f"{term} parts the rows of a matched set. Give all rows of a set one label, or take "
            "the term out, as each set stays whole without it."
        )
    return replace(outcome, clusters=clusters)


def cluster_facts(encoder: Encoder | ArrayEncoder, outcome: Outcome) -> list[tuple[str, str]]:
    column = cluster_column(encoder)
    return [] if column is None else [("Clusters", f"{outcome.n_units:,}, by {column}")]


def groups_of_fit(given: Any, training: Training, outcome: Outcome) -> pd.Categorical | None:
    """Return a label for each row that is used: from `groups`, or else its cluster.

    Of imputed frames, `outcome` is that of one.
    """
    if given is None:
        return outcome.clusters
    return _holding(outcome.clusters, training.labels("groups", given, in_order=False))


def cluster_codes(given: Any, training: Training, people: Outcome) -> Indices | None:
    """Number the `groups_of_fit`, as the units that a variance takes to be independent."""
    labels = groups_of_fit(given, training, people)
    if labels is None:
        return None
    if len(labels.categories) < 2:
        raise PenregError("groups puts all rows in one cluster. Clustered errors need several.")
    sets = people.kept_together()
    if sets is not None and not lie_within(sets, labels):
        raise PenregError("groups parts the rows of a matched set. Give them one label.")
    return labels.codes.astype(np.intp)


def groups_of_new_rows(
    given: Any, encoder: Encoder | ArrayEncoder, new: Any, design: Design
) -> pd.Categorical | None:
    """Do as `groups_of_fit` does, for the rows that `design` has encoded from `new`."""
    column = cluster_column(encoder)
    clusters = None
    if column is not None and Table(new._meta if is_dask(new) else as_frame(new)).find(column):
        clusters = labels_of_new_rows(_term(column), column, new, design)
    if given is not None:
        return _holding(clusters, labels_of_new_rows("groups", given, new, design))
    if column is not None and clusters is None:
        raise PenregError(
            f"The formula has {_term(column)}, so an interval resamples whole clusters, but these "
            f"rows lack the column {column!r}. Add it, or give groups= a label for each row."
        )
    return clusters


def _holding(clusters: pd.Categorical | None, groups: pd.Categorical) -> pd.Categorical:
    if clusters is not None and not lie_within(clusters, groups):
        raise PenregError(
            "groups parts rows that the formula's cluster() keeps together. Leave groups out, or "
            "give larger groups that hold whole clusters."
        )
    return groups
