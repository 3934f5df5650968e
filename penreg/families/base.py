"""What the solver may ask of a family. A family sees the linear predictor, never X."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Indices
from penreg.design import Design
from penreg.errors import PenregError
from penreg.families.averages import Averages
from penreg.families.kernels import evaluate_predictors
from penreg.families.outcome import Outcome as Outcome
from penreg.families.response import Response
from penreg.reading.entries import Entries

#: A default path ends when a step explains less than this share of the deviance.
LEAST_GAIN = 1e-5
_LEAST_RELATIVE_GAIN = 0.01
ONE_OUTPUT = np.ones((1, 1))
_NO_SHAPE = np.zeros(0)
# A smaller share of a class is what rounding leaves of none.
_LEAST_SHARE = 1e-13
# No real exposures differ by a factor of exp(100).
_WIDEST_LOG_OFFSET = 100
# Of a central difference, as a share of the linear predictor's size.
_DIFFERENCE_STEP = 1e-6


class Curvature(NamedTuple):
    """The loss's second derivative in the linear predictor, or a close upper bound.

    It is the sum over `terms` (weights, mixing) of kron(mixing, diag(weights)), less `R.T @ R`
    for `R = averages.as_rows()`.
    """

    terms: Iterable[tuple[Floats, Floats]]
    averages: Averages | None = None


class Margins(ABC):
    """Differences between entries of the predictor, (outputs, rows), in which the loss only falls.

    The data show separation if the predictor can move so that some margin grows and none shrinks.
    """

    @abstractmethod
    def tightest(self, eta: Floats) -> tuple[Indices, Indices]:
        """Return each row's least margin, as the two entries of the flattened `eta` that differ.

        The entry after the last stands for 0.
        """

    @abstractmethod
    def total(self) -> Floats:
        """Return the gradient in the predictor of a sum of all margins, each counted about once."""

    @abstractmethod
    def least_slope(self, eta: Floats) -> float:
        """Return at most the loss's least slope in a margin, over the root of its row's weight."""

    def row_signs(self) -> Floats | None:
        """Return the direction in which each row's predictor can go until it leaves the loss.

        It is 0 for a row that has none, and None means that no row has one. With several outputs,
        it is (outputs, rows).
        """
        return None


class Nuisance(ABC):
    """What a model holds beside its coefficients: the parameters that its loss has profiled out."""

    #: Its entry in a saved model.
    entry: ClassVar[str]
    #: The types of prediction that it adds.
    prediction_types: ClassVar[tuple[str, ...]] = ()

    @property
    def has_strata(self) -> bool:
        return False

    def require_served(self, design: Design) -> None:  # noqa: B027
        """Raise if these new rows lack something that it needs."""

    def predict(
        self, type: str, eta: Floats, design: Design, times: Any, unseen: str
    ) -> tuple[Floats, pd.Index | None]:
        """Return (kept rows, columns) and any labels of columns, for one of `prediction_types`."""
        raise NotImplementedError

    def risks(self, eta: Floats, strata: pd.Categorical | None, times: Floats) -> Floats:
        """Return a survival model's chance of the event, as (times, rows); NaN where unknown."""
        raise NotImplementedError

    def completed(self, eta: Floats) -> Floats:
        """Return a predictor, (outputs, rows), as the family's `mean` and its measures take it."""
        return eta

    def thresholds(self, classes: Sequence[Any] | None) -> pd.Series | None:
        """Return the thresholds between ordered classes, by name."""
        return None

    def suits(self, classes: Sequence[Any] | None) -> bool:
        """Say whether a saved model with these classes can have it."""
        return True

    @abstractmethod
    def write(self) -> dict[str, Any]:
        """Return its entry, as plain data."""

    @classmethod
    @abstractmethod
    def read(cls, saved: Entries) -> Self:
        """Undo `write`."""


class Family(ABC):
    """A loss on the linear predictor `eta`, which includes the offset.

    The loss is half the deviance per unit of weight, plus `least_loss`. A family is a frozen
    dataclass, and its fields are what a saved model holds of it.
    """

    name: ClassVar[str]
    #: The first is the default.
    measures: ClassVar[tuple[str, ...]] = ("deviance", "mse", "mae")
    #: Its curvature is the weights, so cross-products hold all that the solver needs.
    is_quadratic: ClassVar[bool] = False
    is_sum_over_rows: ClassVar[bool] = True
    #: Rows with one predictor have the loss of their mean response, but for a constant.
    is_linear_in_response: ClassVar[bool] = False
    #: Rows that differ only in their offsets have the loss of one row with their mean exposure.
    pools_exposures: ClassVar[bool] = False
    has_intercept: ClassVar[bool] = True
    has_many_outputs: ClassVar[bool] = False
    #: Its response is a `Surv`.
    reads_survival: ClassVar[bool] = False
    reads_strata: ClassVar[bool] = False
    has_ordered_classes: ClassVar[bool] = False
    #: Its curvature is that of the predictor less its weighted mean in each of `compared_sets`.
    has_intercept_per_set: ClassVar[bool] = False
    #: What users call one of `compared_sets`.
    compared_set_name: ClassVar[str] = "risk set"
    #: The class of what `nuisance` returns, for a family that has such parameters.
    nuisance_class: ClassVar[type[Nuisance] | None] = None
    #: A row is predicted and scored by itself, but from what `Nuisance.completed` returns.
    predicts_through_nuisance: ClassVar[bool] = False
    #: Its curvature is exact and does not depend on the response, so it is also its information.
    has_canonical_link: ClassVar[bool] = False
    #: Adding one number to all outputs of a row changes nothing, as in softmax.
    ignores_common_shift: ClassVar[bool] = False
    #: Its curvature lies within a narrow band of residuals, so the Hessian changes quickly.
    has_corner: ClassVar[bool] = False
    #: If not, the information never gives the variance of the estimates, and a sandwich must.
    is_likelihood: ClassVar[bool] = True

    @property
    def label(self) -> str:
        return self.name

    @property
    def ratio_name(self) -> str | None:
        """What the exponential of a coefficient is called, if it means anything."""
        return None

    @property
    def has_log_link(self) -> bool:
        """Whether the mean is the predictor's exponential, so that an offset gives an exposure."""
        return self.ratio_name in ("rate_ratio", "mean_ratio")

    @property
    def added_measures(self) -> tuple[str, ...]:
        """What an assessment gives after `measures`."""
        if not self.is_sum_over_rows:
            return ("calibration_slope",)
        errors = () if "class" in self.measures else ("rmse", "r2")
        if self.has_many_outputs:
            return errors
        return (*errors, "gini", "calibration_slope", "calibration_intercept")

    @property
    def has_dispersion(self) -> bool:
        """Whether the size of the noise must be estimated, as the mean does not fix it."""
        return self.is_quadratic

    @property
    def groups_outputs(self) -> bool:
        """Whether a column enters for all outputs at once."""
        return False

    @abstractmethod
    def read(self, response: Response, like: Sequence[Any] | None = None) -> Outcome:
        """Check a response. `like` gives the classes or outputs of the model that it is for."""

    def fitted_to(self, response: Response) -> Self:
        """Return the family with what it must remember of a response in order to read new rows."""
        return self

    @property
    def lacks_estimate(self) -> bool:
        """Whether its `shape` is yet to be learned, which `pose` does by a pilot fit."""
        return False

    def with_guess(self, outcome: Outcome) -> Self:
        """Return the family with a shape from which to start a pilot fit."""
        raise NotImplementedError

    def pilot_rows(self, outcome: Outcome) -> float:
        """Return the size of the sample for estimating the shape."""
        return float(outcome.n_rows)

    def with_estimate(self, eta: Floats, outcome: Outcome, n_columns: int) -> Self:
        """Return the family with the shape that suits the predictor of a pilot fit."""
        raise NotImplementedError

    def without_estimate(self) -> Self:
        """Return the family as the user gave it, to be fitted to other rows."""
        return self

    def require_information(self, outcome: Outcome, name: str) -> None:
        """Raise if there is nothing in the response to fit."""
        Response.require_variation(outcome.y, outcome.weights, outcome.offset, name)

    @abstractmethod
    def start(self, outcome: Outcome) -> Floats:
        """Return a guess at the intercepts of the model without columns."""

    @property
    def compiled_loss(self) -> Callable[[], int] | None:
        """The loss as `kernels.py` describes it. A family without one overrides `evaluate`."""
        return None

    @property
    def shape(self) -> Floats:
        """The parameters that `compiled_loss` takes."""
        return _NO_SHAPE

    def evaluate(self, eta: Floats, outcome: Outcome) -> Floats:
        """Return the loss of each model in `eta`, which is (models, outputs, rows).

        `eta` is overwritten with the gradient. A row without weight must contribute exactly 0.
        """
        assert self.compiled_loss is not None
        losses = np.empty(len(eta))
        evaluate_predictors(
            self.compiled_loss(), eta, outcome.y, outcome.weights, self.shape, losses
        )
        return losses

    @abstractmethod
    def curvature(self, eta: Floats, outcome: Outcome, rank: int) -> Curvature:
        """Return the curvature at one (outputs, rows) predictor, in at most `rank` averages."""

    def row_curvatures(self, eta: Floats, outcome: Outcome) -> Floats:
        """Return each row's weight in `curvature`, at a predictor of one output."""
        weights, _ = next(iter(self.curvature(eta, outcome, 1).terms))
        return weights

    def row_weights(self, eta: Floats, outcome: Outcome) -> Floats:
        """Return each row's weight in the curvature, or the probabilities of its classes.

        Both those and `eta` are (models, outputs, rows), and `eta` may be overwritten.
        """
        for of_model in eta:
            of_model[:] = self.row_curvatures(of_model, outcome)
        return eta

    @abstractmethod
    def mean(self, eta: Floats) -> Floats:
        """Return the prediction on the scale of the response. Outputs are the last axis but one."""

    def deviances(self, eta: Floats, y: Floats) -> Floats:
        """Return the deviance of each row, as (models, rows), for scoring held-out rows."""
        raise NotImplementedError

    def scored_deviances(self, eta: Floats, outcome: Outcome) -> Floats:
        """Return `deviances`, for a family that needs more of the outcome than its `y`."""
        return self.deviances(eta, outcome.y)

    def row_scores(self, measure: str, eta: Floats, y: Floats) -> Floats:
        """Return each row's loss, as (models, rows), by one of `measures` that is its own."""
        raise NotImplementedError

    def errors(self, eta: Floats, y: Floats) -> Floats:
        """Return what "mse" squares and "mae" adds up, as (models, outputs, rows)."""
        return self.mean(eta) - y

    def class_shares(self, y: Floats, n_classes: int) -> Floats:
        """Return each row's share in each class, as (classes, rows)."""
        return np.vstack([1 - y, y]) if len(y) == 1 else y

    def variance(self, mean: Floats) -> Floats | None:
        """Return the response's variance at a dispersion of 1; None for a loss that has none."""
        return None

    def can_be_overdispersed(self, outcome: Outcome) -> bool:
        """Say whether these are counts, which may vary more than their mean implies."""
        return False

    def free_outputs(self, outcome: Outcome) -> int:
        """Return how many outputs of a row can vary independently."""
        return len(outcome.y)

    def informative_rows(self, outcome: Outcome) -> float:
        """Return the size of the sample for estimating coefficients: its rows, or its events."""
        return float(outcome.n_rows)

    def obstacle_to_inference(self, outcome: Outcome) -> str | None:
        """Return what would make normal intervals untrue on these rows, if anything would."""
        return None

    def gradient(self, eta: Floats, outcome: Outcome) -> Floats:
        """Return each row's weighted slope of the loss, at a predictor of one output."""
        slopes = eta[None].copy()
        self.evaluate(slopes, outcome)
        return slopes[0, 0]

    def information(self, eta: Floats, outcome: Outcome) -> Floats:
        """Return each row's weighted second derivative, or its expected value, for one output.

        Standard errors rest on it, so unlike `curvature` it may not be an upper bound.
        """
        return self.observed_information(eta, outcome)

    def observed_information(self, eta: Floats, outcome: Outcome) -> Floats:
        """Return the second derivative at the rows' own responses, which may be negative."""
        if self.has_canonical_link:
            return self.row_curvatures(eta, outcome)
        step = _DIFFERENCE_STEP * (np.abs(eta).mean() or 1.0)
        above = self.gradient(eta + step, outcome)
        below = self.gradient(eta - step, outcome)
        return (above - below) / (2 * step)

    def score_residuals(self, eta: Floats, outcome: Outcome, lines: Floats) -> Floats:
        """Return each row's own part in the loss's slope along `lines`, which are (count, rows).

        It is the change in that slope with the log of the row's weight.
        """
        return lines * self.gradient(eta, outcome)

    def least_loss(self, outcome: Outcome) -> float:
        """Return the loss of a perfect fit."""
        return 0.0

    def margins(self, outcome: Outcome) -> Margins | None:
        """Return the margins that decide on separation. Without them, the fit's drift does."""
        return None

    def compared_sets(self, outcome: Outcome) -> Indices | None:
        """Number the sets of rows within which alone the loss compares predictors; -1 for none.

        None means that the loss sees every difference between two rows.
        """
        return None

    def nuisance(self, eta: Floats, outcome: Outcome) -> Nuisance:
        """Estimate the nuisance parameters, given a model's predictor for its training rows."""
        raise NotImplementedError

    def needs_nuisance(self, type: str) -> bool:
        """Say whether this type of prediction depends on more than the linear predictor."""
        if self.predicts_through_nuisance:
            return type in ("response", "class")
        return self.nuisance_class is not None and type in self.nuisance_class.prediction_types

    def reported_intercepts(self, intercepts: Floats, has_intercept: bool) -> Floats:
        """Return a model's constants, given the solver's in the data's units; outputs are last."""
        return intercepts * has_intercept

    def allows_classes(self, outputs: Sequence[Any], classes: Sequence[Any] | None) -> bool:
        """Say whether a saved model with these outputs can have these classes."""
        return classes is None

    def n_profiled(self, outcome: Outcome) -> int:
        """Return how many nuisance parameters the criteria count."""
        return 0

    def criterion_size(self, outcome: Outcome, n_rows: int) -> int:
        """Return the n of BIC."""
        return n_rows

    def response_scales(self, spreads: Floats) -> Floats:
        """Return the unit in which a quadratic loss fits each response, given its spread."""
        return np.ones(len(spreads))

    def ridge_divisor(self, spreads: Floats) -> float:
        """Return what glmnet's scale divides the ridge term of a quadratic loss by."""
        return 1.0

    def location_and_scale(self, outcome: Outcome) -> tuple[float, float] | None:
        """Return those of the response less its offset, for any other loss of the residual alone.

        The solver subtracts the first, to keep digits, and divides the ridge term by the second.
        """
        return None

    def residual_sizes(self, eta: Floats, outcome: Outcome) -> Floats:
        """Return what a loss with a corner knows of each row's spread; by default, nothing."""
        return np.ones(len(outcome.weights))

    def widened(self, factor: float) -> tuple[Self, float]:
        """Return the family with its corner so much wider, and the factor in its slopes."""
        raise NotImplementedError

    def has_levelled(self, explained: Sequence[float]) -> bool:
        """Say whether a default path with these shares of deviance explained should end."""
        # A few extreme rows may hold nearly all of the deviance, which makes every gain small.
        least = min(LEAST_GAIN, _LEAST_RELATIVE_GAIN * explained[-1])
        return explained[-1] - explained[-2] <= least

    def facts(self, outcome: Outcome, name: str) -> list[tuple[str, str]]:
        """Return what a summary should say of the response."""
        return []


def outcome_of(
    response: Response,
    y: Floats,
    names: Sequence[Any] | None = None,
    classes: Sequence[Any] | None = None,
    trials: Floats | None = None,
) -> Outcome:
    """Join `y` to the response's weights and offset. A row of counts weighs its `trials`."""
    weights = response.checked_weights(trials)
    total = float(weights.sum())
    weights /= total
    return Outcome(
        np.ascontiguousarray(y),
        weights,
        total,
        (response.name,) if names is None else tuple(names),
        response.checked_offset(len(y)),
        None if classes is None else tuple(classes),
        response.name,
        rarest_share=1.0 if classes is None else _rarest_share(y @ weights, total),
        has_whole_trials=trials is not None and _are_whole(trials) and _are_whole(y * trials),
    )


def _are_whole(counts: Floats) -> bool:
    return np.allclose(counts, counts.round(), atol=0)


def _rarest_share(shares: Floats, total_weight: float) -> float:
    """A class that the rows lack counts as one observation."""
    shares = np.append(shares, 1 - shares)
    return float(np.where(shares > _LEAST_SHARE, shares, 1 / total_weight).min())


def log_mean_start(outcome: Outcome) -> Floats:
    """Return the intercept at which a log link predicts the mean response."""
    start = np.log(outcome.y @ outcome.weights)
    if outcome.offset is None:
        return start
    counted = outcome.weights > 0
    offset = outcome.offset[:, counted]
    if np.ptp(offset) > _WIDEST_LOG_OFFSET:
        raise PenregError(
            f"The offset runs from {offset.min():.4g} to {offset.max():.4g}, but it is added to "
            "the log of the mean. For an exposure, give its log: offset(log(exposure))."
        )
    return start - offset.max() - np.log(np.exp(offset - offset.max()) @ outcome.weights[counted])
