"""One solution, with no training rows."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from penreg import report
from penreg.arguments import ExplainsMethods, explains_arguments
from penreg.arrays import Floats, Indices, Mask
from penreg.assessing.predictions import Predictions
from penreg.design import Design
from penreg.errors import PenregError, require_choice
from penreg.families import Nuisance, Outcome
from penreg.formula import Encoder
from penreg.formula.new_levels import UNSEEN_CHOICES
from penreg.inputs.arrays import ArrayEncoder
from penreg.inputs.per_row import with_offset_in_order
from penreg.inputs.rows import response_of
from penreg.inputs.weightless import encode_with_weights
from penreg.parallel import single_threaded_blas
from penreg.report.text import capitalized
from penreg.results.assessment import Assessment, assess, rows_used, with_intervals
from penreg.results.boundary import plot_boundary
from penreg.results.by_term import design_frame, term_frames
from penreg.results.clusters import groups_of_new_rows
from penreg.results.coefficient_tables import coefficient_tables, plot_side_by_side
from penreg.results.description import Description
from penreg.results.effect_plots import plot_effect
from penreg.results.effects import Effects
from penreg.results.level_effects import LevelEffects, groupings_of
from penreg.results.predictors import (
    Stack,
    linear_predictors,
    mark_gaps,
    narrowed,
    with_recovered_shares,
)
from penreg.results.profiles import Profiles
from penreg.selection.censoring import checked_times
from penreg.selection.measures import likeliest_classes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Coefficients:
    """`slopes` is (outputs, columns), for the columns that are used, in the data's units."""

    columns: Indices
    slopes: Floats
    intercepts: Floats
    means: Floats
    spreads: Floats

    def __post_init__(self) -> None:
        # Products round by memory layout, so a loaded model must have the layout of a fitted one.
        for name, values in list(vars(self).items()):
            object.__setattr__(self, name, np.array(values, order="C"))

    def on_scale(self, standardized: bool) -> tuple[Indices, Floats, Floats]:
        if not standardized:
            return self.columns, self.slopes, self.intercepts
        return self.columns, self.slopes * self.spreads, self.intercepts + self.slopes @ self.means


@dataclass(frozen=True, repr=False, eq=False)
class Model(ExplainsMethods):
    """The fit at one lambda, from `at` or `penreg.load`. It holds no training rows.

    Attributes:
        lam: The penalty's strength, on the fit's `lambda_scale`.
        alpha: The lasso's share of the penalty, from 0 to 1.
        gamma: The penalized fit's share in a relaxed model, and else 1.
        df: The effective degrees of freedom, without the intercept.
        n_features: The length of `selected`.
        deviance_explained: The share of the null deviance, on the training rows.
        chosen_by: How lambda was chosen, in words, or None.
    """

    lam: float
    alpha: float
    gamma: float
    df: float
    n_features: int
    deviance_explained: float
    chosen_by: str | None
    _description: Description
    _coefficients: Coefficients
    _nuisance: Nuisance | None
    #: Of named groups. Where those overlap, the columns do not tell which are used.
    _selected_groups: tuple[str, ...] | None = None
    _levels: LevelEffects = LevelEffects()
    #: None in a model of 0.1.0, and in one that is made only to predict.
    _profiles: Profiles | None = None
    #: Set by `penreg.saved`, which makes models and so lies above them.
    _write: ClassVar[Callable[["Model", str | os.PathLike[str]], None]]

    def __repr__(self) -> str:
        return f"<penreg Model: {self._label}, {self.n_features:,} selected>"

    @property
    def _penalty_name(self) -> str:
        return "relaxed " * (self.gamma < 1) + self._description.penalty_name(self.alpha)

    @property
    def theta(self) -> float:
        """The negative binomial's estimate, with which the variance is mean + mean² / theta."""
        family: Any = self._description.family
        if not hasattr(family, "theta"):
            raise AttributeError(f"Only family='negbin' has a theta, not {family.label}.")
        return float(family.theta)

    @property
    def _label(self) -> str:
        family = self._description.family.label
        # A link or a rule for ties must not run into the penalty's name.
        separator = "; " if "," in family else " "
        return f"{family}{separator}{self._penalty_name}, lambda = {self.lam:.4g}"

    @property
    def selected(self) -> list[str]:
        """The names of the columns that are used, or of their terms or groups.

        A term is named under `group` or `hierarchy`, and if it comes from `s()` or `steps()`.
        """
        if self._selected_groups is not None:
            return list(self._selected_groups)
        return self._description.feature_names(self._coefficients.columns)

    @property
    def variances(self) -> pd.Series:
        """A Series of each random intercept's variance on the link's scale, and any "Residual"."""
        return self._levels.named_variances(self._description.encoder)

    def level_effects(self, factor: str) -> pd.Series:
        """Return a Series by level of fixed effects or random intercepts, on the link's scale."""
        return self._levels.of_factor(self._description.encoder, factor)

    @property
    def thresholds(self) -> pd.Series | None:
        """The c of an ordinal model, in logit P(Y <= k) = c[k] - link; None for any other."""
        if self._nuisance is None:
            return None
        return self._nuisance.thresholds(self._description.classes)

    @explains_arguments()
    def coef(self, *, standardized: bool = False) -> pd.Series | pd.DataFrame:
        """Return the coefficients in the data's units, on the scale of the link.

        The result is a Series by column, with any intercept first, or a frame with a column per
        output. With `standardized`, slopes are per standard deviation and the intercept is at the
        means.
        """
        description = self._description
        values = description.table(*self._coefficients.on_scale(standardized), standardized)
        return description.per_output(values, description.index)

    @explains_arguments()
    def predict(
        self,
        new: Any,
        *,
        type: str = "response",
        times: Any = None,
        unseen: str = "raise",
        offset: Any = None,
        strata: Any = None,
    ) -> pd.Series | pd.DataFrame:
        """Return a prediction for each row of `new`, NaN for an incomplete one.

        `type` is "response", "link" or "class"; "survival" (Cox) or "incidence" (Fine-Gray) at
        `times`; or "probability" within a matched set. A formula reads its offset and strata from
        `new`; a model from `fit_xy` takes them as arguments.

        "terms" gives a frame of the intercept, each term and any offset, which sum to the link.

        Only the terms with a nonzero coefficient are read. A level that the training rows lacked
        is an error, unless `unseen` is "average", for the factor's average effect, or "nan".

        The result has the index of `new`. It is a Series, or a frame with a column for each class,
        response or time. "response" is in the response's units, or a probability, or a relative
        hazard; `times` are in the units of the training times.
        """
        return self._predict_each(self._stack(), new, type, times, unseen, offset, strata)[0]

    def _predict_each(
        self,
        stack: Stack,
        new: Any,
        type: str = "response",
        times: Any = None,
        unseen: str = "raise",
        offset: Any = None,
        strata: Any = None,
    ) -> list[pd.Series | pd.DataFrame]:
        """Predict with each of several sets of coefficients, reading `new` once."""
        require_choice("type", type, self._prediction_types())
        if times is not None and type in ("response", "link", "terms", "class"):
            raise PenregError(
                "times is only for the type='survival' of a Cox model, or Fine-Gray's 'incidence'."
            )
        whole = stack
        encoder, stack = self._narrowed(whole, unseen)
        # A row that one model cannot predict may be complete for another.
        keep_gaps = len(stack.slopes) > 1
        design = _encode(encoder, new, unseen, keep_gaps=keep_gaps, offset=offset, strata=strata)
        design = with_offset_in_order(design, self._description.outputs)
        etas = linear_predictors(design, stack)
        mark_gaps(etas, design, stack, encoder)
        if type == "terms":
            return [*term_frames(self._description, whole, encoder, stack, design, etas)]
        if stack.nuisances is None:
            return [self._prediction(design, eta, type, times, unseen) for eta in etas]
        return [
            replace(self, _nuisance=nuisance)._prediction(design, eta, type, times, unseen)
            for eta, nuisance in zip(etas, stack.nuisances, strict=True)
        ]

    def _has_new_levels(self, new: Any, unseen: str) -> list[Mask]:
        """For each grouping, flag the complete rows of `new` whose level has no effect."""
        encoder, stack = self._narrowed(self._stack(), unseen)
        codes = _encode(encoder, new, unseen).level_codes
        return [codes[one] == effects.shape[1] for one, effects in stack.effects.items()]

    def _prediction(
        self, design: Design, eta: Floats, type: str, times: Any, unseen: str
    ) -> pd.Series | pd.DataFrame:
        description, family = self._description, self._description.family
        if type != "link":
            eta = self._completed(eta)
        if type == "class":
            codes = np.full(len(design.kept), -1)
            codes[design.kept] = np.where(np.isnan(eta[0]), -1, likeliest_classes(family.mean(eta)))
            labels = pd.Series(description.classes).reindex(codes)
            return labels.set_axis(design.index).rename(description.encoder.response_name)
        if self._nuisance is not None and type in self._nuisance.prediction_types:
            values, columns = self._nuisance.predict(type, eta, design, times, unseen)
            if columns is None:
                return description.per_output(_on_all_rows(values, design), design.index)
            return pd.DataFrame(_on_all_rows(values, design), index=design.index, columns=columns)
        with np.errstate(over="ignore"):
            values = eta if type == "link" else family.mean(eta)
        return description.per_output(_on_all_rows(values.T, design), design.index)

    def _completed(self, eta: Floats) -> Floats:
        """Return a linear predictor as the family's mean and its measures take it."""
        return eta if self._nuisance is None else self._nuisance.completed(eta)

    def _prediction_types(self) -> list[str]:
        types = ["response", "link", "terms"]
        if self._description.classes is not None:
            types.append("class")
        if self._nuisance is not None:
            types.extend(self._nuisance.prediction_types)
        return types

    def _narrowed(self, stack: Stack, unseen: str) -> tuple[Encoder | ArrayEncoder, Stack]:
        require_choice("unseen", unseen, UNSEEN_CHOICES)
        return narrowed(self._encoder_with_shares(), stack, unseen)

    def _encoder_with_shares(self) -> Encoder | ArrayEncoder:
        own = self._coefficients
        return with_recovered_shares(self._description.encoder, own.columns, own.means)

    @explains_arguments()
    def matrix(self, new: Any, *, unseen: str = "raise") -> pd.DataFrame:
        """Return the design of new rows, with a column for each of `coef`; NaN if incomplete."""
        require_choice("unseen", unseen, UNSEEN_CHOICES)
        return design_frame(self._description, self._encoder_with_shares(), new, unseen)

    @explains_arguments()
    def effects(
        self, variable: Any = None, *, at: Any = None, reference: Any = None
    ) -> pd.DataFrame:
        """Return a variable's effect at each value or level, through all of its terms.

        `effect` is the change in the link from the `reference` row, with other variables at their
        references. Its ratio follows, if the link has one, and then the training `weight`. In an
        interaction, further rows give the effect where the partner `by` is at `by_value`.

        Args:
            variable: A column's name, or a list. By default all that the model uses, after a row
                "(base)" for the link with each at its reference.
            at: The values to show. By default all, or the deciles of a number that has many.
            reference: By default the first level, the lower of two numbers, or else the median.
        """
        return self._effects().table(variable, at, reference)

    @explains_arguments()
    def plot_effect(
        self,
        variable: Any = None,
        *,
        by: str | None = None,
        reference: Any = None,
        most: int | None = None,
        ax: "Axes | None" = None,
    ) -> Any:
        """Plot a variable's `effects`, with a line for each value of its strongest partner or `by`.

        `most` limits its levels, to 30 by default. A list of variables gives an array of axes, and
        so does no variable, for the `most` strongest, which are 9 by default.
        """
        return plot_effect(self._effects(), variable, by, reference, most, ax)

    def _effects(self) -> Effects:
        own = self._coefficients
        moments = (own.means, own.spreads)
        description = replace(self._description, encoder=self._encoder_with_shares())
        return Effects(description, self._stack(), moments, self._profiles)

    def _read(
        self, encoder: Encoder | ArrayEncoder, new: Any, unseen: str, **per_row: Any
    ) -> tuple[Design, Outcome]:
        """Encode rows that come with their response."""
        description = self._description

        def encode(rows: Any) -> Design:
            design = _encode(encoder, rows, unseen, response=True, **per_row)
            return with_offset_in_order(design, description.outputs)

        if isinstance(encoder, ArrayEncoder):
            design = encode(new)
        else:
            design = encode_with_weights(encode, encoder.recipe, new, per_row.pop("weights", None))
        if not design.kept.any():
            raise PenregError("The rows that were given include no complete one.")
        if self._nuisance is not None:
            self._nuisance.require_served(design)
        if design.strata is not None and not description.family.reads_strata:
            raise PenregError("The model has no strata, so it takes none.")
        response = response_of(design, description.encoder.response_name)
        return design, description.family.read(response, description.classes or description.outputs)

    def _stack(self) -> Stack:
        columns, slopes, intercepts = self._coefficients.on_scale(False)
        groupings = groupings_of(self._description.encoder)
        effects = {g: one[None] for g, one in zip(groupings, self._levels.effects, strict=True)}
        return Stack(columns, slopes[None], intercepts[None], effects)

    def _predictors(self, design: Design) -> Floats:
        """Return the linear predictors of the kept rows, as (outputs, rows)."""
        return linear_predictors(design, self._stack())[0]

    @explains_arguments()
    @single_threaded_blas()
    def assess(
        self,
        new: Any,
        y: Any = None,
        *,
        times: Any = None,
        interval: float | None = None,
        repeats: int = 1000,
        groups: Any = None,
        seed: Any = 0,
        weights: Any = None,
        offset: Any = None,
        strata: Any = None,
        unseen: str = "raise",
    ) -> Assessment:
        """Return every measure of the family on held-out rows, with tables and plots.

        A survival model also gets its AUC and Brier score at each of `times`. An `interval` such as
        0.95 adds limits from `repeats` bootstrap resamples of the rows, or of whole `groups`.

        A formula reads the response from `new`; a model from `fit_xy` takes it as `y`.
        """
        family = self._description.family
        encoder, stack = self._narrowed(self._stack(), unseen)
        per_row = {"y": y, "weights": weights, "offset": offset, "strata": strata}
        design, outcome = self._read(encoder, new, unseen, **per_row)
        eta = linear_predictors(design, stack)[0]
        times = checked_times(times, family, outcome)
        predictions = Predictions.of(family, self._nuisance, eta, outcome, times)
        result = assess(predictions, [("Model", self._label), ("Rows", rows_used(design))])
        if interval is None:
            if groups is not None:
                raise PenregError(
                    "groups is for the resampling of an interval. Give interval= too."
                )
            return result
        groups = groups_of_new_rows(groups, encoder, new, design)
        return with_intervals(result, interval, repeats, groups, seed)

    def summary(self) -> report.Summary:
        """Return the fit's facts, and its coefficients on both scales."""
        df = f"{self.df:.4g}"
        facts = [
            ("Lambda", f"{self.lam:.5g}" + (f", {self.chosen_by}" if self.chosen_by else "")),
            *([("Gamma", f"{self.gamma:g}")] if self.gamma < 1 else []),
            ("Selected", f"{self.n_features:,}, with {df} degree{'s' * (df != '1')} of freedom"),
            ("Deviance explained", f"{self.deviance_explained:.2%}"),
        ]
        title = f"{capitalized(self._penalty_name)} model" if self.lam else "Unpenalized model"
        tables = coefficient_tables({"": self}, "Coefficients")
        return report.Summary(title, [*self._description.facts, *facts], tables)

    def plot_coef(
        self, *, standardized: bool = True, most: int = 30, ax: "Axes | None" = None
    ) -> "Axes":
        """Plot the `most` largest coefficients."""
        return plot_side_by_side({"": self.coef(standardized=standardized)}, standardized, most, ax)

    def plot_boundary(self, data: Any, y: Any = None, *, ax: "Axes | None" = None) -> "Axes":
        """Plot the decision boundary of a classifier of two features, over the rows of `data`.

        The features may enter through any transform. A model from `fit_xy` also needs `y`.
        """
        read = partial(self._read, self._description.encoder, unseen="raise", y=y)
        return plot_boundary(self._description, read, self.predict, data, ax)

    def save(self, file: str | os.PathLike[str]) -> None:
        """Write the model as JSON, for `penreg.load`. If that fails, an old file stays whole."""
        self._write(file)


def _encode(
    encoder: Encoder | ArrayEncoder,
    new: Any,
    unseen: str,
    response: bool = False,
    keep_gaps: bool = False,
    **per_row: Any,
) -> Design:
    if isinstance(encoder, ArrayEncoder):
        if response and per_row["y"] is None:
            raise PenregError("A model from fit_xy needs the response: pass y after X.")
        return encoder.transform(new, keep_gaps=keep_gaps, **per_row)
    if given := [name for name, values in per_row.items() if values is not None]:
        raise PenregError(
            f"{given[0]} is for models from fit_xy. A formula reads it from the new rows."
        )
    return encoder.transform(new, unseen=unseen, response=response, keep_gaps=keep_gaps)


def _on_all_rows(values: Floats, design: Design) -> Floats:
    if len(values) == len(design.kept):
        return values
    spread = np.full((len(design.kept), values.shape[1]), np.nan)
    spread[design.kept] = values
    return spread
