"""Training and held-out error against the number of training rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from penreg import report
from penreg.arrays import Indices, Mask
from penreg.assessing.resamples import units_of
from penreg.design import Design, Omissions
from penreg.errors import PenregError, require_choice, require_count, require_number, suggestion
from penreg.families import Outcome
from penreg.formula import Encoder, as_frame, caller_functions, encode
from penreg.inputs.options import Options
from penreg.progress import Progress
from penreg.randomness import generator
from penreg.reading.numbers import refuse_times
from penreg.report.text import counted
from penreg.results.path import Path
from penreg.results.posing import encoding_for, pose_design
from penreg.results.refitting import reposed
from penreg.results.specification import Specification
from penreg.selection import measures
from penreg.selection.curves import CHOICES
from penreg.selection.folds import make_folds, strata_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_N_SIZES = 8
_FEWEST_UNITS = 10


@dataclass(frozen=True, repr=False, eq=False)
class LearningCurve:
    """Training and held-out error at each sample size, for each formula.

    Attributes:
        measure: The name of the error, such as "mse".
    """

    measure: str
    _table: pd.DataFrame
    _facts: tuple[tuple[str, str], ...]

    def __repr__(self) -> str:
        sizes, count = self._table["size"], self._table["formula"].nunique()
        return (
            f"<penreg LearningCurve: {self.measure} of {counted(count, 'formula')}, "
            f"{sizes.min():,} to {sizes.max():,} training rows>"
        )

    @property
    def table(self) -> pd.DataFrame:
        """A row per `formula` and `size`: `train`, `held_out` and the latter's `se`."""
        return self._table.copy()

    @property
    def _label(self) -> str:
        label = measures.LABELS[self.measure]
        return label[0].upper() + label[1:]

    def summary(self) -> report.Summary:
        """Return `table` with the facts of the fits, to print or to export."""
        headers = {"held_out": "held out"}
        table = report.Table(self._table, self._label, show_index=False, headers=headers)
        return report.Summary("Learning curve", self._facts, [table])

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Plot held-out (solid) and training (dashed) error, in a colour per formula."""
        lines, colour_of, is_alone = {}, {}, self._table["formula"].nunique() == 1
        for formula, part in self._table.set_index("size").groupby("formula", sort=False):
            for column, kind in (("held_out", "held out"), ("train", "training")):
                name = kind if is_alone else f"{kind}: {formula}"
                lines[name], colour_of[name] = part[column], formula
        held_out = self._table["held_out"]
        ax = report.plot_lines(
            pd.DataFrame(lines),
            xlabel="Training rows",
            ylabel=self._label,
            log_x=True,
            log_y=held_out.max() > 20 * held_out.min() > 0,
            dashed=list(lines)[1::2],
            colour_of=colour_of,
            ax=ax,
        )
        sizes = np.unique(self._table["size"])
        ticks = sizes[:: 1 + len(sizes) // 12]
        ax.set_xticks(ticks, [f"{size:,}" for size in ticks])
        ax.set_xticks([], minor=True)
        return ax


class _Candidate:
    """One formula, encoded once on all rows."""

    def __init__(
        self, encoder: Encoder, design: Design, omissions: Omissions, options: Options, frame: Any
    ) -> None:
        self.encoder = encoder
        self._posed = pose_design(Specification("", options), encoder, design, omissions, frame)
        self.family = self._posed.problem.family
        self.outcome = self._posed.problem.outcome
        #: Which rows of the data the outcome covers.
        self.kept = self._posed.training.kept
        self._design = design

    def _among_kept(self, rows: Indices) -> Mask:
        chosen = np.zeros(len(self.kept), dtype=bool)
        chosen[rows] = True
        return chosen[self.kept]

    def errors(
        self, train: Indices, test: Indices, lam: float | str | None, measure: str, seed: int | None
    ) -> list[float]:
        """Fit on the rows `train` of the data, and return the error on those and on `test`."""
        path = Path._solved(reposed(self._posed, np.flatnonzero(self._among_kept(train))))
        n_units = path._posed.outcome.n_units
        if lam is None or isinstance(lam, str):
            model = path.cv(min(10, n_units), measure=measure, seed=seed).at(lam)
        else:
            model = path.at(lam)
        eta = model._completed(model._predictors(self._design))[
            None, :, self.kept[self._design.kept]
        ]
        return [
            measures.score(self.family, measure, eta[..., rows], self.outcome[rows].reweighted())[0]
            for rows in map(self._among_kept, (train, test))
        ]


def learning_curve(
    formulas: str | Sequence[str] | Mapping[str, str],
    data: Any,
    *,
    lam: float | str | None = None,
    sizes: Sequence[int] | None = None,
    folds: int = 5,
    repeats: int = 1,
    measure: str | None = None,
    seed: int | None = 0,
    weights: Any = None,
    contrasts: str = "treatment",
    progress: bool | None = None,
    **options: Any,
) -> LearningCurve:
    """Return the training and held-out error of each formula at growing sample sizes.

    Each fold is held out in turn, and the formulas are fitted to the same nested samples of the
    other rows. Levels and knots are learned once, on all rows.

    Args:
        formulas: One formula, a list, or a dict by label. They share one response.
        lam: A lambda (0 is the unpenalized fit), or "1se", "min" or "paired" to choose it by
            cross-validation within each sample. By default it is the default of `cv().at()`.
        sizes: The numbers of training rows. By default eight, up to all that a fold leaves,
            without any at which a sample cannot be fitted; the summary says why.
            A sample also takes the rest of its last cluster or matched set.
        options: Passed to `penreg.fit`, such as `alpha` or `family`.
    """
    functions = caller_functions(1)
    frame = as_frame(data)
    settled = _options(lam, options)
    how = {"weights": weights, "contrasts": contrasts, "missing": settled.missing}
    how |= encoding_for(settled)
    candidates = {
        label: _Candidate(*encode(formula, frame, functions=functions, **how), settled, frame)
        for label, formula in _labelled(formulas).items()
    }
    first = next(iter(candidates.values()))
    measure = measures.choose_measure(first.family, measure)
    rows, outcome = _shared_rows(list(candidates.values()))
    units = units_of(outcome, None)
    splits = _splits(outcome, folds, repeats, seed)
    widest = max(len(one.encoder.layout.columns) for one in candidates.values())
    fewest = max(_FEWEST_UNITS, 2 * (widest + 1) if lam == 0 else 0)
    rows_per_unit = len(units) / len(np.unique(units))
    counts = _sizes(sizes, round(fewest * rows_per_unit), min(len(train) for train, _ in splits))
    records = []
    failures = []
    with Progress("Learning curve", len(candidates) * len(counts), progress) as bar:
        for label, one in candidates.items():
            for size in counts:
                samples = [(rows[_first(a, size, units)], rows[b]) for a, b in splits]
                try:
                    errors = np.array([one.errors(a, b, lam, measure, seed) for a, b in samples])
                except PenregError as error:
                    message = f"Fitting {label!r} to {size:,} rows: {error}"
                    if sizes is not None:
                        raise PenregError(f"{message} Or give larger sizes.") from None
                    if size == counts[-1]:
                        raise PenregError(message) from None
                    failures.append(message)
                else:
                    records.append((label, size, *errors.mean(axis=0), _se(errors[:, 1], folds)))
                bar.advance(1)
    facts: tuple[tuple[str, str], ...] = (
        ("Family", first.family.label),
        ("Lambda", _how_chosen(lam)),
        ("Rows", f"{len(rows):,}, in {folds} folds" + f", {repeats} times" * (repeats > 1)),
    )
    if failures:
        facts += (("Left out", f"{counted(len(failures), 'size')}. {failures[-1]}"),)
    table = pd.DataFrame(records, columns=["formula", "size", "train", "held_out", "se"])
    return LearningCurve(measure, table, facts)


def _how_chosen(lam: float | str | None) -> str:
    if lam is None:
        return "by cross-validation, within each sample"
    return f"lambda_{lam}, within each sample" if isinstance(lam, str) else f"{lam:g}"


def _se(errors: Any, folds: int) -> float:
    """Repeats hold out the same rows again, so they do not count as more folds."""
    with np.errstate(invalid="ignore", over="ignore"):
        return errors.std(ddof=1) / np.sqrt(folds)


def _options(lam: Any, options: dict[str, Any]) -> Options:
    known = [field.name for field in fields(Options)]
    if unknown := [name for name in options if name not in known]:
        raise PenregError(f"There is no option {unknown[0]!r}.{suggestion(unknown[0], known)}")
    if isinstance(lam, str):
        require_choice("lam", lam, CHOICES)
    elif lam is not None:
        options = options | {"lambdas": [require_number("lam", lam, 0, np.inf)]}
    return Options(**options, progress=False)


def _labelled(formulas: Any) -> Mapping[str, str]:
    if not isinstance(formulas, Mapping):
        listed = formulas if isinstance(formulas, list | tuple) else [formulas]
        formulas = {str(formula): formula for formula in listed}
    if not formulas:
        raise PenregError("formulas is empty. Give one or more, such as ['y ~ x', 'y ~ .'].")
    return formulas


def _shared_rows(candidates: list[_Candidate]) -> tuple[Indices, Outcome]:
    """Return the rows of the data that every formula can use, and their response."""
    if len(names := {one.encoder.response_name for one in candidates}) > 1:
        raise PenregError(
            f"Errors compare only on one response, and the formulas have {sorted(names)}."
        )
    if len({one.encoder.recipe.cluster for one in candidates}) > 1:
        raise PenregError(
            "The formulas are compared on the same folds, so give them all the same cluster()."
        )
    first = candidates[0]
    usable = np.all([one.kept for one in candidates], axis=0)
    return np.flatnonzero(usable), first.outcome[usable[first.kept]]


def _first(train: Indices, size: int, units: Indices) -> Indices:
    """Return the first `size` rows, and the rest of the last one's unit."""
    return train[np.isin(units[train], units[train[:size]])]


def _splits(
    outcome: Outcome, folds: int, repeats: int, seed: int | None
) -> list[tuple[Indices, Indices]]:
    """Return (train, test) pairs. Any first part of `train` is a sample balanced by class."""
    require_count("folds", folds, 2)
    n, strata = len(outcome.weights), strata_of(outcome)
    rng, splits = generator(seed), []
    units = units_of(outcome, None)
    _, first_rows, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    for fold in (f for one in make_folds(folds, outcome, None, repeats, seed) for f in one):
        rows = np.flatnonzero(fold.training_mask(n))
        # Each unit's first row stands for it.
        train = rng.permutation(np.intersect1d(rows, first_rows))
        if strata is not None:
            by_class = pd.Series(train).groupby(strata[train])
            # Cross-validation within a sample needs two rows of each class.
            place = (by_class.cumcount() - 1).clip(lower=0) / by_class.transform("size")
            train = train[np.argsort(place.to_numpy(), kind="stable")]
        turns = np.zeros(len(first_rows), dtype=np.intp)
        turns[unit_of_row[train]] = np.arange(len(train))
        splits.append((rows[np.argsort(turns[unit_of_row[rows]], kind="stable")], fold.test))
    return splits


def _sizes(sizes: Any, fewest: int, most: int) -> list[int]:
    if sizes is None:
        least = min(max(fewest, most // 20), most)
        return np.unique(np.geomspace(least, most, _N_SIZES).round().astype(int)).tolist()
    refuse_times("sizes", sizes)
    sizes = np.ravel(sizes).tolist()
    for size in sizes:
        require_count("Each of sizes", size, 2)
    if not sizes or max(sizes) > most:
        raise PenregError(
            f"sizes must be numbers of rows up to {most:,}, which each fold leaves to train on."
        )
    return sorted(set(sizes))
