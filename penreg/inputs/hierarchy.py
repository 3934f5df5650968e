"""Make each interaction's group hold its main effects too, so that it cannot enter without them."""

from dataclasses import replace

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.design import Layout, Pairs
from penreg.errors import PenregError, listing
from penreg.solver import LARGEST_GROUP, Settings

# At 1, pairs of noise come in before the curves of the main effects are fitted.
_WEIGHT_OF_SHAPED_PAIRS = 2.0


def require_main_effects(layout: Layout) -> None:
    pairs = layout.pairs
    if pairs.higher_orders:
        raise PenregError(
            "hierarchy=True is not supported with interactions of three or more variables, as in "
            f"{listing(layout.terms[k] for k in pairs.higher_orders)}. Keep to pairs."
        )
    if len(orphans := pairs.terms[(pairs.parents < 0).any(axis=1)]):
        raise PenregError(
            f"hierarchy=True needs both main effects of {_named(layout, orphans)} in the formula. "
            "Write a * b for a:b. To leave a column out of all pairs, write (. - a)^2."
        )


def with_hierarchy(settings: Settings, layout: Layout) -> Settings:
    """Return settings with copies of main effects, given ones in which no group spans two terms."""
    pairs = layout.pairs
    settings = replace(settings, hierarchy=True, are_groups_implied=True)
    if settings.groups is None or not len(pairs.terms):
        return settings
    groups = settings.groups
    # Of a smooth, which has two groups, the line stands for the term.
    first_columns = layout.term_of_column.searchsorted(np.arange(len(layout.terms)))
    group_of_term = groups[first_columns]
    sizes = np.bincount(groups)
    parents = np.full((len(sizes), 2), -1)
    parents[group_of_term[pairs.terms]] = group_of_term[pairs.parents]
    pair_weights = np.ones(len(sizes))
    pair_weights[group_of_term[pairs.shaped]] = _WEIGHT_OF_SHAPED_PAIRS

    counts = sizes[group_of_term[pairs.parents]]
    _refuse_large(layout, sizes[group_of_term[pairs.terms]] + counts.sum(axis=1))
    _refuse_bounds(settings, layout, first_columns)
    further = group_of_term[pairs.terms].repeat(counts.sum(axis=1))
    return replace(
        settings,
        groups=np.append(groups, further),
        repeated=_runs(first_columns[pairs.parents].ravel(), counts.ravel()),
        parents=parents,
        pair_weights=pair_weights,
        crossed=_crossed(layout, first_columns, counts),
        factors=_inherited(settings.factors, layout, pairs, first_columns),
    )


def _crossed(layout: Layout, first_columns: Indices, counts: Indices) -> Indices:
    """Return `Settings.crossed`, given how many columns the main effects of each pair have."""
    n_columns = len(layout.columns)
    widths = layout.pairs.widths
    first_copies = n_columns + counts.cumsum().reshape(-1, 2) - widths
    # A pair of smooths is made of other columns than its main effects.
    lengths = widths.prod(axis=1) * ~layout.pairs.is_shaped
    places = _runs(np.zeros_like(lengths), lengths)
    slow, fast = np.divmod(places, widths[:, 0].repeat(lengths))
    crossed = np.full((2, n_columns + counts.sum()), -1)
    products = _runs(first_columns[layout.pairs.terms], lengths)
    crossed[:, products] = first_copies.repeat(lengths, axis=0).T + np.array([fast, slow])
    return crossed


def _runs(starts: Indices, lengths: Indices) -> Indices:
    """Return so many consecutive numbers from each start."""
    return (starts - (lengths.cumsum() - lengths)).repeat(lengths) + np.arange(lengths.sum())


def _inherited(
    factors: Floats | None, layout: Layout, pairs: Pairs, first_columns: Indices
) -> Floats | None:
    """Return the penalty factors, in which an excluded main effect excludes its interactions."""
    if factors is None:
        return None
    of_term = factors[first_columns]
    of_parents = of_term[pairs.parents].max(axis=1)
    is_excluded = of_parents == np.inf
    if len(forced := pairs.terms[(of_term[pairs.terms] == 0) & (of_parents > 0) & ~is_excluded]):
        raise PenregError(
            f"penalty_factor forces in {_named(layout, forced)}, which under hierarchy=True needs "
            "both its main effects. Give those the factor 0 too. To force in only a main effect, "
            "name it as the formula does, as in {'s(age)': 0}."
        )
    return np.where(np.isin(layout.term_of_column, pairs.terms[is_excluded]), np.inf, factors)


def _refuse_large(layout: Layout, sizes: Indices) -> None:
    if len(large := layout.pairs.terms[sizes > LARGEST_GROUP]):
        raise PenregError(
            f"With its main effects, {_named(layout, large)} has over {LARGEST_GROUP:,} columns, "
            "and no more can enter together. Leave it out, or merge rare levels."
        )


def _refuse_bounds(settings: Settings, layout: Layout, first_columns: Indices) -> None:
    if settings.bounds is None:
        return
    crossed = np.union1d(layout.pairs.terms, layout.pairs.parents)
    is_bounded = np.isfinite(settings.bounds[:, first_columns[crossed]]).any(axis=0)
    if is_bounded.any():
        raise PenregError(
            "Under hierarchy=True, lower and upper are not supported on an interaction or its main "
            f"effects. See {_named(layout, crossed[is_bounded])}."
        )


def _named(layout: Layout, terms: Indices) -> str:
    return listing([layout.terms[k] for k in terms.tolist()])
