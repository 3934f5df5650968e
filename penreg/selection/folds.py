"""Which rows each fold holds out."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.arrays import Indices, Mask
from penreg.errors import PenregError, listing, require_count
from penreg.families import Outcome
from penreg.randomness import generator

DEFAULT_FOLDS = 10
#: Leave-one-out by refitting is refused past this many rows.
MOST_FOLDS = 5000


class Fold(NamedTuple):
    """Sorted row numbers. `train` is None if it is all the other rows."""

    label: Any
    test: Indices
    train: Indices | None = None

    def training_mask(self, n: int) -> Mask:
        mask = np.full(n, self.train is None)
        mask[self.test if self.train is None else self.train] = self.train is not None
        return mask

    def in_every_frame(self, stack: Outcome) -> "Fold":
        train = None if self.train is None else stack.in_every_frame(self.train)
        return Fold(self.label, stack.in_every_frame(self.test), train)


def strata_of(outcome: Outcome) -> Indices | None:
    """Return the class or status of each row, by which samples are balanced."""
    codes = outcome.balanced_by()
    if codes is None:
        return None if outcome.weights.all() else (outcome.weights == 0).astype(np.intp)
    return np.where(outcome.weights > 0, codes, max(len(outcome.y), codes.max()) + 1)


def require_two_of_each_class(outcome: Outcome) -> None:
    if outcome.classes is None or not outcome.needs_every_class:
        return
    y = outcome.y if outcome.weights.all() else outcome.y[:, outcome.weights > 0]
    counts = [(y < 1).sum(), (y > 0).sum()] if len(y) == 1 else (y > 0).sum(axis=1)
    if lone := [label for label, count in zip(outcome.classes, counts, strict=True) if count < 2]:
        raise PenregError(
            f"The class {listing(lone)} has only one row, so the fit that holds it out would never "
            "see that class. Merge it with another class, or leave its row out."
        )


def _from_codes(codes: Indices, labels: Any) -> list[Fold]:
    order = np.argsort(codes.astype(np.min_scalar_type(len(labels)), copy=False), kind="stable")
    return list(map(Fold, labels, np.split(order, np.cumsum(np.bincount(codes))[:-1])))


def _dealt(count: int, strata: Indices | None, size: int, rng: np.random.Generator) -> Indices:
    """Deal `size` units to `count` folds at random, evenly within each stratum."""
    if strata is None:
        # A shuffle waits on memory once its array outgrows the cache, so the codes are narrow.
        one_round = np.arange(count, dtype=np.min_scalar_type(count))
        dealt = np.tile(one_round, -(-size // count))[:size]
        rng.shuffle(dealt)
        return dealt
    order = rng.permutation(size)
    codes = np.empty(size, dtype=np.int16)
    codes[order[np.argsort(strata[order].astype(np.int16), kind="stable")]] = (
        np.arange(size) % count
    )
    return codes  # type: ignore[return-value]


def _random(count: int, outcome: Outcome, groups: Any, rng: np.random.Generator) -> list[Fold]:
    strata, size, unit = strata_of(outcome), len(outcome.weights), "rows"
    if groups is not None:
        member_of, names = pd.factorize(groups)
        size, unit = len(names), "groups"
        if strata is not None:
            # A group is balanced by the rarest class in it.
            rarity = np.argsort(np.argsort(np.bincount(strata)))[strata]
            strata = np.full(size, rarity.max())
            np.minimum.at(strata, member_of, rarity)
    if count > min(size, MOST_FOLDS):
        limit = f"there are {size:,} {unit}" if count > size else f"the limit is {MOST_FOLDS:,}"
        raise PenregError(f"folds={count:,} is too many: {limit}. Use fewer folds.")
    codes = _dealt(count, strata, size, rng)
    return _from_codes(codes if groups is None else codes[member_of], range(1, count + 1))


def _one_each(n: int, groups: Any) -> list[Fold]:
    codes, labels = (np.arange(n), np.arange(1, n + 1)) if groups is None else pd.factorize(groups)
    if len(labels) > MOST_FOLDS:
        raise PenregError(
            f"folds='loo' would refit {len(labels):,} times, and the limit is {MOST_FOLDS:,}. Give "
            "a number of folds; only a gaussian ridge has a shortcut."
        )
    return _from_codes(codes, labels.tolist())


class Splits(NamedTuple):
    """Pairs of training and held-out row numbers, among the rows that are used."""

    pairs: list[tuple[Indices, Indices]]

    @classmethod
    def of(cls, pairs: Any, kept: Mask) -> "Splits":
        """Read pairs that number all of the user's rows, some of which are not `kept`."""
        place = np.where(kept, np.cumsum(kept) - 1, -1)
        try:
            parts = [(place[np.asarray(train)], place[np.asarray(test)]) for train, test in pairs]
        except (IndexError, TypeError, ValueError) as error:
            raise PenregError(
                f"folds must be pairs of training and held-out row numbers: {error}."
            ) from None
        return cls([(train[train >= 0], test[test >= 0]) for train, test in parts])


def split_by(splitter: Any, outcome: Outcome, groups: Any, kept: Mask) -> Splits:
    """Return a scikit-learn splitter's splits of the rows that are used."""
    n, strata = len(outcome.weights), strata_of(outcome)
    y = outcome.y[0] if outcome.balanced_by() is None else strata
    try:
        pairs = list(splitter.split(np.empty((n, 0)), y, groups))
    except (TypeError, ValueError) as error:
        raise PenregError(f"The splitter given as folds cannot split: {error}") from None
    # A splitter that was given its folds beforehand numbers the dropped rows too.
    numbers_all_rows = any(np.max(rows, initial=0) >= n for pair in pairs for rows in pair)
    return Splits.of(pairs, kept if numbers_all_rows else np.ones(n, dtype=bool))


def _as_repeats(folds: list[Fold], n: int) -> list[list[Fold]]:
    """Cut a run of splits into repeats, if it holds out the same rows once in each."""
    rounds: list[list[Fold]] = [[]]
    counts = np.zeros(n, dtype=np.intp)
    for fold in folds:
        if (counts[fold.test] >= len(rounds)).any():
            rounds.append([])
        counts[fold.test] += 1
        rounds[-1].append(fold._replace(label=len(rounds[-1]) + 1))
    is_even = np.isin(counts, (0, len(rounds))).all()
    return rounds if is_even and min(map(len, rounds)) > 1 else [folds]


def _from_splits(splits: Splits, n: int) -> list[Fold]:
    folds = []
    for label, (train, test) in enumerate(splits.pairs, 1):
        if not len(train) or len(np.union1d(train, test)) < len(train) + len(test):
            raise PenregError(
                f"Split {label} of folds must have training rows, and name no row twice: a row "
                "cannot be both trained on and held out."
            )
        is_rest = len(train) + len(test) == n
        folds.append(Fold(label, np.sort(test), None if is_rest else np.sort(train)))
    return folds


def _require_whole_sets(rounds: list[list[Fold]], sets: Indices, outcome: Outcome) -> None:
    sizes = np.bincount(sets)
    parts = (rows for one in rounds for fold in one for rows in (fold.test, fold.train))
    for rows in (rows for rows in parts if rows is not None):
        present, firsts, counts = np.unique(sets[rows], return_index=True, return_counts=True)
        is_parted = counts < sizes[present]
        if not is_parted.any():
            continue
        if outcome.clusters is None:
            raise PenregError(
                "These folds or groups part the rows of a matched set, and the likelihood is of "
                "whole sets. Give all rows of a set one label, use a splitter by groups such as "
                "GroupKFold, or give just a number of folds, which keeps each set whole."
            )
        parted = outcome.clusters[rows[firsts[is_parted]]].tolist()
        raise PenregError(
            f"These folds part the rows of the cluster {listing(parted)}, which the formula's "
            "cluster() keeps together. Give just a number of folds, or a splitter by groups such "
            "as GroupKFold, or take cluster() out of the formula."
        )


def make_folds(
    folds: Any, outcome: Outcome, groups: Any, repeats: int, seed: Any
) -> list[list[Fold]]:
    """Return the folds of each repeat. Labels and `groups` have an entry per row that is used.

    Of imputed frames the first is dealt, and each row's copies follow it.
    """
    if outcome.n_frames > 1:
        rounds = make_folds(folds, outcome.of_frame(0), groups, repeats, seed)
        return [[fold.in_every_frame(outcome) for fold in one] for one in rounds]
    require_count("repeats", repeats, 1)
    require_two_of_each_class(outcome)
    n = len(outcome.weights)
    sets = outcome.kept_together()
    is_count = not isinstance(folds, Splits | str) and not np.ndim(folds)
    is_dealt_by_set = is_count and (groups is None or groups is outcome.clusters)
    groups = outcome.units() if groups is None else groups
    if is_count:
        require_count("folds", folds, 2)
        rng = generator(seed)
        rounds = [_random(folds, outcome, groups, rng) for _ in range(repeats)]
    elif repeats > 1:
        raise PenregError("repeats needs a number of folds: these folds are the same each time.")
    elif isinstance(folds, str):
        rounds = [_one_each(n, groups)]
    elif isinstance(folds, Splits):
        rounds = _as_repeats(_from_splits(folds, n), n)
    else:
        codes, labels = pd.factorize(folds, sort=True)
        if len(labels) > MOST_FOLDS:
            raise PenregError(
                f"folds has {len(labels):,} different labels, and at most {MOST_FOLDS:,} folds are "
                "refitted. To keep rows with one label together, pass the labels as groups."
            )
        rounds = [_from_codes(codes, labels.tolist())]
    if sets is not None and not is_dealt_by_set:
        _require_whole_sets(rounds, sets, outcome)
    rounds = [[fold for fold in one if outcome.weights[fold.test].any()] for one in rounds]
    if min(map(len, rounds)) < (1 if isinstance(folds, Splits) else 2):
        raise PenregError("folds must make at least 2 folds that hold rows of positive weight.")
    return rounds
