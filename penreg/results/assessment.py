"""How a model does on held-out rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from penreg import report
from penreg.arrays import Floats, Indices
from penreg.assessing import bins as binning
from penreg.assessing import resamples
from penreg.assessing.predictions import Predictions
from penreg.assessing.scores import Score, all_scores, name_at, obstacle_at
from penreg.design import Design
from penreg.errors import PenregError, listing, require_count, require_number, suggestion
from penreg.randomness import generator
from penreg.report.text import capitalized, number_cells, shorten
from penreg.selection import censoring, measures

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CURVES = 12
_LONGEST_NAME = 30
_FEWEST_RESAMPLES = 20


class UnknownMeasure(PenregError, KeyError):
    """A measure that the assessment does not have."""

    __str__ = PenregError.__str__


@dataclass(frozen=True, repr=False, eq=False)
class Assessment:
    """The measures of a model on held-out rows, from `assess` or `validate`.

    `assessment["mse"]` gives one measure, and `assessment["auc", 365]` one at a time.

    Attributes:
        measures: A Series by name. `mae` and `rmse` of a number are in the response's units.
        confusion: For classes, the weight of each observed (row) and predicted (column) class.
        roc: For classes, a frame of the event's curve or, with a `class` column, of each class
            against the rest.
    """

    measures: pd.Series
    confusion: pd.DataFrame | None
    roc: pd.DataFrame | None
    _facts: Sequence[tuple[str, str]]
    _predictions: Predictions | None = None
    #: More columns for the table of measures, such as the limits of intervals.
    _beside: pd.DataFrame | None = None
    _notes: Sequence[str] = ()
    _title: str = "Assessment on new rows"
    _times: tuple[float, ...] = ()

    def __getitem__(self, measure: str | tuple[str, float]) -> Any:
        """Return a number or, for a measure that was taken at several times, a Series by time."""
        name = name_at(*measure) if isinstance(measure, tuple) else measure
        if name in censoring.AT_A_TIME and self._times:
            values = [self[name, time] for time in self._times]
            by_time = pd.Series(values, pd.Index(self._times, name="time"), name=name)
            return values[0] if len(values) == 1 else by_time
        if name not in self.measures:
            known = self.measures.index
            hint = suggestion(name, known)
            if name in censoring.AT_A_TIME and "concordance" in known:
                hint = " For a survival model, give times=."
            raise UnknownMeasure(f"There is no measure {name!r}, only {listing(known, 20)}.{hint}")
        return float(self.measures[name])

    def summary(self) -> report.Summary:
        """Return the measures, and for classes the confusion table, to print or to export."""
        has_columns = self._beside is not None
        tables = [
            report.Table(self.to_frame(), "Measures", main=True, has_unit_per_row=has_columns)
        ]
        if self.confusion is not None:
            tables.append(report.Table(self.confusion, "Observed (rows) against predicted class"))
        return report.Summary(self._title, self._facts, tables, self._notes)

    def to_frame(self) -> pd.DataFrame:
        """Return a row per measure: its `value`, with any interval or optimism beside it."""
        frame = self.measures.to_frame("value")
        return frame if self._beside is None else frame.join(self._beside)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def plot_roc(self, *, ax: "Axes | None" = None) -> "Axes":
        """Plot the ROC curve of the event, or of each class against the rest."""
        if self.roc is None:
            if "class" in self.measures:
                self._rows()
            raise PenregError("An ROC curve needs a model of classes, such as a binomial one.")
        if self.roc.isna().any(axis=1).all():
            raise PenregError("These rows have only one class, so they have no ROC curve.")
        if "class" in self.roc:
            curves = {str(label): part for label, part in self.roc.groupby("class", sort=False)}
        else:
            curves = {f"AUC {self['auc']:.3f}": self.roc}
        return report.plot_roc(curves, ax=ax)

    def calibration(
        self, *, time: float | None = None, output: Any = None, bins: int = 10
    ) -> pd.DataFrame:
        """Return what was predicted and observed in bins of equal weight, with 95% intervals.

        The frame has a row per bin, on the scale of the response; under a log link, per unit of
        exposure. A survival model's risks are those by `time`. `output` picks a class or a
        response.
        """
        return self._one_table(time, output, bins)[0]

    def plot_calibration(
        self,
        *,
        time: float | None = None,
        output: Any = None,
        bins: int = 10,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Plot `calibration`, by default with a curve for every time, class or response."""
        tables, quantity = self._tables(time, output, bins)
        if len(tables) > _MOST_CURVES:
            raise self._needs_choice(tables)
        shown = self.measures.filter(like="calibration_").dropna()
        parts = [
            f"{name.replace('_', ' ')} {number_cells([value])[0]}" for name, value in shown.items()
        ]
        return report.plot_calibration(tables, quantity, capitalized(", ".join(parts)), ax=ax)

    def plot_lift(
        self,
        *,
        time: float | None = None,
        output: Any = None,
        bins: int = 10,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Plot `calibration` bin by bin, against the average of all rows."""
        table, quantity = self._one_table(time, output, bins)
        is_users_name = self._rows().outcome.classes is None and not self._times
        return report.plot_lift(table, quantity if is_users_name else capitalized(quantity), ax=ax)

    def plot_residuals(
        self, *, output: Any = None, bins: int = 10, ax: "Axes | None" = None
    ) -> "Axes":
        """Plot each row's residual against its prediction, with the mean of each bin."""
        predictions = self._rows()
        require_count("bins", bins, 1)
        if predictions.family.is_sum_over_rows:
            outputs = self._outputs(output)
            if len(outputs) > 1:
                raise self._needs_choice(outputs)
            ((label, position),) = outputs.items()
            xlabel = f"Predicted {self._quantity(label)}"
        elif output is not None:
            raise PenregError("This model has one residual for each row, so leave output out.")
        elif np.isnan(self.measures.iloc[0]):
            raise PenregError("These rows have no events, and so no residuals.")
        else:
            position = 0
            xlabel = "Linear predictor"
        residuals = binning.residuals_of(predictions, position)
        return report.plot_residuals(
            residuals.against,
            residuals.values,
            binning.residual_trend(residuals, bins, predictions.outcome.n_frames),
            xlabel=xlabel,
            ylabel=residuals.kind,
            ax=ax,
        )

    def _rows(self) -> Predictions:
        if self._predictions is not None:
            return self._predictions
        if self._beside is None:
            raise PenregError("This assessment was stored by penreg 0.1.0. Assess the rows again.")
        raise PenregError(
            "The bootstrap corrects the measures, and has no held-out prediction for each row. "
            "For curves and plots, use validate(method='nested')."
        )

    def _needs_choice(self, labels: Mapping[str, Any]) -> PenregError:
        if self._times:
            return PenregError(f"Choose a time= among {listing(self._times, 10)}.")
        return PenregError(f"Choose an output= among {listing(labels, 10)}.")

    def _one_table(self, time: Any, output: Any, n_bins: int) -> tuple[pd.DataFrame, str]:
        tables, quantity = self._tables(time, output, n_bins)
        if len(tables) > 1:
            raise self._needs_choice(tables)
        return next(iter(tables.values())), quantity

    def _tables(self, time: Any, output: Any, n_bins: int) -> tuple[dict[str, pd.DataFrame], str]:
        """Return the bins of each curve by its label, and what they are of."""
        predictions = self._rows()
        family = predictions.family
        require_count("bins", n_bins, 1)
        if family.reads_survival:
            if output is not None:
                raise PenregError("A survival model has one output. Choose a time= instead.")
            return self._tables_of_risks(time, n_bins)
        if time is not None:
            raise PenregError(f"time is for survival models, not for the family {family.label}.")
        if not measures.is_mean_over_rows(family, family.measures[0]):
            raise PenregError(
                f"A {family.label} model predicts only how rows compare, so it has no calibration "
                "curve or lift. See calibration_slope and plot_residuals()."
            )
        outputs = self._outputs(output)
        tables = {k: binning.binned_means(predictions, at, n_bins) for k, at in outputs.items()}
        quantity = self._quantity(next(iter(outputs)) if len(outputs) == 1 else None)
        if family.has_log_link and predictions.outcome.offset is not None:
            quantity += " per unit of exposure"
        return tables, quantity

    def _tables_of_risks(self, time: Any, n_bins: int) -> tuple[dict[str, pd.DataFrame], str]:
        predictions = self._rows()
        if not self._times:
            raise PenregError(
                "A survival model is calibrated at a time. Give times= to assess() or validate()."
            )
        if time is not None and require_number("time", time, 0, np.inf) not in self._times:
            raise PenregError(
                f"time must be one of the times that were assessed, {listing(self._times, 10)}, "
                f"not {time!r}."
            )
        tables = {}
        obstacle = None
        for position, one in enumerate(self._times):
            label = f"by time {censoring.time_label(one)}"
            if time is not None and one != time:
                continue
            if reason := obstacle_at(predictions, one, predictions.risks[position]):
                obstacle = f"The risk {label} cannot be assessed: {reason}. Use an earlier time."
            else:
                tables[label] = binning.binned_risks(predictions, position, n_bins)
        if not tables:
            raise PenregError(obstacle)
        return tables, f"risk {next(iter(tables))}" if len(tables) == 1 else "risk"

    def _outputs(self, output: Any) -> dict[str, int]:
        """Return the position of each wanted class or response among the means, by its label."""
        predictions = self._rows()
        outcome = predictions.outcome
        names = list(outcome.classes or outcome.names)
        if len(predictions.scored) == 1:
            # Of two classes, only the second has a chance of its own.
            names = names[-1:]
        if output is not None and output not in names:
            raise PenregError(f"output must be one of {listing(names, 10)}, not {output!r}.")
        return {str(name): k for k, name in enumerate(names) if output is None or name == output}

    def _quantity(self, label: str | None) -> str:
        has_classes = self._rows().outcome.classes is not None
        if label is None:
            return "chance" if has_classes else "value"
        label = shorten(label, _LONGEST_NAME)
        if not has_classes:
            return label
        return f"chance of {shorten(self._rows().outcome.name, _LONGEST_NAME)} = {label}"


def _roc(chances: Floats, order: Indices, shares: Floats, weights: Floats) -> pd.DataFrame:
    """A row is called an event when its probability is at least the threshold."""
    order = order[::-1]
    thresholds = chances[order]
    weights = weights[order]
    shares = shares[order]
    ends = np.flatnonzero(np.append(thresholds[1:] < thresholds[:-1], True))
    curve = {"threshold": np.append(np.inf, thresholds[ends])}
    for name, share in (("false_positive_rate", 1 - shares), ("true_positive_rate", shares)):
        counts = np.append(0, np.cumsum(share * weights)[ends])
        curve[name] = counts / (counts[-1] or np.nan)
    return pd.DataFrame(curve, copy=False)


def _class_tables(predictions: Predictions) -> tuple[pd.DataFrame | None, pd.DataFrame | None]:
    """Return the confusion table and the ROC curves."""
    outcome = predictions.outcome
    if outcome.classes is None:
        return None, None
    chances = predictions.means
    classes = list(outcome.classes)
    y = predictions.family.class_shares(outcome.y, len(classes))
    predicted = measures.likeliest_classes(chances)
    weights = outcome.weights * outcome.total_weight
    counts: Any = np.array([np.bincount(predicted, shares * weights, len(classes)) for shares in y])
    if np.allclose(counts, counts.round(), rtol=0, atol=1e-6):
        counts = counts.round().astype(int)
    confusion = pd.DataFrame(
        counts, pd.Index(classes, name="observed"), pd.Index(classes, name="predicted")
    )
    if len(chances) == 1:
        return confusion, _roc(chances[0], predictions.order_of(chances[0]), y[1], weights)
    curves = [
        _roc(chance, np.argsort(chance), shares, weights)
        for chance, shares in zip(chances, y, strict=True)
    ]
    roc = pd.concat(curves, keys=classes, names=["class"]).reset_index(0).reset_index(drop=True)
    return confusion, roc


def rows_used(design: Design) -> str:
    counts = [f"{design.kept.sum():,} used"]
    if n_incomplete := np.sum(~design.kept) - design.n_weightless:
        counts.append(f"{n_incomplete:,} incomplete left out")
    if design.n_weightless:
        counts.append(f"{design.n_weightless:,} of weight 0 ignored")
    return ", ".join(counts)


def notes_on_gaps(scores: Mapping[str, Score]) -> list[str]:
    names_by_reason: dict[str, list[str]] = {}
    for name, score in scores.items():
        if score.reason:
            names_by_reason.setdefault(score.reason, []).append(name)
    return [f"No value for {', '.join(names)}: {why}." for why, names in names_by_reason.items()]


def assess(
    predictions: Predictions,
    facts: Sequence[tuple[str, str]],
    scores: Mapping[str, Score] | None = None,
) -> Assessment:
    """`scores` take the place of those of the predictions."""
    scores = scores or all_scores(predictions)
    return Assessment(
        pd.Series({name: score.value for name, score in scores.items()}),
        *_class_tables(predictions),
        facts,
        predictions,
        _notes=notes_on_gaps(scores),
        _times=tuple(predictions.times.tolist()),
    )


def with_intervals(
    assessment: Assessment, level: Any, repeats: Any, groups: Any, seed: Any
) -> Assessment:
    hint = "It is the level, such as 0.95."
    if require_number("interval", level, 0, 1, hint) in (0, 1):
        raise PenregError(f"interval must be above 0 and below 1, not {level!r}. {hint}")
    require_count("repeats", repeats, _FEWEST_RESAMPLES)
    predictions = assessment._rows()
    units = resamples.units_of(predictions.outcome, groups)
    limits, counts = resamples.percentile_intervals(
        predictions, units, level, repeats, generator(seed)
    )
    has_value = assessment.measures.notna()
    drawn = "rows" if units.max() + 1 == len(units) else f"{units.max() + 1:,} groups"
    fact = ("Intervals", f"{100 * level:g}%, from {repeats:,} bootstrap resamples of the {drawn}")
    notes = [
        f"No interval for {name}: {resamples.SCALE_CHANGES}."
        if resamples.changes_with_copies(predictions.family, str(name))
        else f"{name} has a value in only {count:,} of the resamples."
        for name, count in counts[has_value & (counts < repeats)].items()
    ]
    return replace(
        assessment,
        _facts=[*assessment._facts, fact],
        _beside=limits.where(has_value, axis=0),
        _notes=[*assessment._notes, *notes],
    )
