"""Any family and link of statsmodels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.errors import PenregError
from penreg.families.base import (
    ONE_OUTPUT,
    Curvature,
    Family,
    Margins,
    Outcome,
    log_mean_start,
    outcome_of,
)
from penreg.families.binomial import Binomial, TwoClasses, negative_entropy
from penreg.families.gaussian import Gaussian
from penreg.families.links import LOG_TAILS, Tails
from penreg.families.margins import SignedMargins
from penreg.families.poisson import Poisson
from penreg.families.response import Response

# So far out, the mean of every link of statsmodels is within `_AT_THE_LIMIT` of any limit it has.
_FAR_PREDICTOR = 1e30
_AT_THE_LIMIT = 1e-9


@dataclass(frozen=True)
class Glm(Family):
    """`model` is the statsmodels family object."""

    model: Any

    name = "glm"
    is_linear_in_response = True

    def _is(self, *kinds: str) -> bool:
        return any(kind.__name__ in kinds for kind in type(self.model).__mro__)

    @property
    def _link_name(self) -> str:
        return type(self.model.link).__name__.lower()

    @property
    def _power(self) -> float:
        """The power of the mean in the variance, as far as it decides the response's range."""
        if self._is("Tweedie"):
            return float(self.model.var_power)
        return 0 if self._is("Gaussian") else 2 if self._is("Gamma", "InverseGaussian") else 1

    @property
    def label(self) -> str:
        shape = ""
        if self._is("Tweedie"):
            shape = f"(var_power={self.model.var_power:g})"
        elif self._is("NegativeBinomial"):
            shape = f"(alpha={self.model.alpha:g})"
        return f"{type(self.model).__name__}{shape}, {self._link_name} link"

    @property
    def ratio_name(self) -> str | None:
        if self._link_name == "log":
            return "rate_ratio" if self._is("Poisson", "NegativeBinomial") else "mean_ratio"
        return "odds_ratio" if self._link_name == "logit" else None

    @property
    def has_dispersion(self) -> bool:
        return not self._is("Binomial", "Poisson", "NegativeBinomial")

    def read(self, response: Response, like: Sequence[Any] | None = None) -> Outcome:
        response.require_columns(self.label, [1], "Give one column of numbers.")
        y, remedy = response.numbers(self.label), f"The family {self.label} cannot have that."
        if self._power >= 2:
            response.refuse(y <= 0, "is not positive", remedy)
        elif self._power > 0:
            response.refuse(y < 0, "is negative", remedy)
        return outcome_of(response, y)

    def start(self, outcome: Outcome) -> Floats:
        mean = outcome.y @ outcome.weights
        if self._link_name == "log" and mean > 0:
            return log_mean_start(outcome)
        if not np.allclose(self.mean(self.model.link(mean)), mean, rtol=1e-6, atol=0):
            raise PenregError(
                f"The response {outcome.name!r} has the mean {mean[0]:.4g}, which the "
                f"{self._link_name} link cannot give. Use another link."
            )
        shift = 0.0 if outcome.offset is None else outcome.offset @ outcome.weights
        return self.model.link(mean) - shift

    def _is_possible(self, mean: Floats) -> Any:
        return np.isfinite(mean) & (mean > 0 if self._power else True)

    def _slopes(self, eta: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Return the derivative of each row's loss, and its expected second derivative."""
        mean, rate = self.mean(eta), self.model.link.inverse_deriv(eta)
        gain = rate / self.model.variance(mean)
        return (mean - y) * gain, rate * gain

    def evaluate(self, eta: Floats, outcome: Outcome) -> Floats:
        counted = outcome.weights > 0
        with np.errstate(all="ignore"):
            deviances, slopes = self._deviances_and_slopes(eta, outcome.y)
            if not counted.all():
                deviances[:, ~counted] = slopes[:, :, ~counted] = 0
            np.multiply(slopes, outcome.weights, out=eta)
            return deviances @ outcome.weights / 2

    def _deviances_and_slopes(self, eta: Floats, y: Floats) -> tuple[Floats, Floats]:
        return self.deviances(eta, y), self._slopes(eta, y)[0]

    def curvature(self, eta: Floats, outcome: Outcome, rank: int) -> Curvature:
        step = 1e-6 * (np.abs(eta) + 1e-3 * np.abs(eta).mean()) + 1e-10 * (eta == 0)
        with np.errstate(all="ignore"):
            slope, expected = self._slopes(eta, outcome.y)
            change = self._slopes(eta + step, outcome.y)[0] - slope
            # Where all predictors are next to 0, the step is too short to show above rounding.
            observed = np.where(np.abs(change) > 1e-13 * np.abs(slope), change / step, expected)
            # Where the loss is not convex, a share of the expected curvature keeps steps downhill.
            weights = np.fmax(observed, 0.05 * expected)[0] * outcome.weights
        return Curvature([(np.where(np.isfinite(weights), weights, 0), ONE_OUTPUT)])

    def mean(self, eta: Floats) -> Floats:
        return np.asarray(self.model.link.inverse(eta))

    def deviances(self, eta: Floats, y: Floats) -> Floats:
        with np.errstate(all="ignore"):
            mean = self.mean(eta[:, 0])
            deviances = self.model.resid_dev(np.broadcast_to(y, mean.shape), mean) ** 2
        is_possible = self._is_possible(mean) & ~np.isnan(deviances)
        if abs(getattr(self.model.link, "power", 1)) != 1:
            # Squaring a negative root would give the loss a second valley.
            is_possible &= eta[:, 0] > 0
        return np.where(is_possible, deviances, np.inf)

    def margins(self, outcome: Outcome) -> Margins | None:
        """A row is fitted ever better if its response is the limit of the mean, at either end."""
        y = outcome.y[0]
        if not self._power and y.min() < 0:
            # Rows beyond the limit can outweigh the others, which no margins express.
            return None
        signs = np.zeros(len(y))
        for sign in (-1.0, 1.0):
            with np.errstate(all="ignore"):
                # Some links overflow far out, but have reached their limit by then.
                means = self.mean(sign * np.array([700.0, _FAR_PREDICTOR]))
            for limit in (0, 1):
                if (np.abs(means - limit) < _AT_THE_LIMIT).any():
                    signs[y == limit] = sign
        return SignedMargins(self, outcome, signs)

    def variance(self, mean: Floats) -> Floats:
        return np.asarray(self.model.variance(mean))

    def can_be_overdispersed(self, outcome: Outcome) -> bool:
        return not self.has_dispersion

    def informative_rows(self, outcome: Outcome) -> float:
        if self._is("Poisson", "NegativeBinomial"):
            return Poisson().informative_rows(outcome)
        return super().informative_rows(outcome)

    def information(self, eta: Floats, outcome: Outcome) -> Floats:
        return self._slopes(eta, outcome.y)[1][0] * outcome.weights

    def has_levelled(self, explained: Sequence[float]) -> bool:
        if self._is("Gaussian"):
            return Gaussian().has_levelled(explained)
        if self._is("Poisson"):
            return Poisson().has_levelled(explained)
        return super().has_levelled(explained)


@dataclass(frozen=True)
class BinaryGlm(TwoClasses, Glm):
    """statsmodels' Binomial, with any link."""

    @staticmethod
    def of(model: Any) -> "BinaryGlm":
        # A statsmodels fit leaves its rows' trials on the family. Here they are weights.
        model.n = 1
        family = BinaryGlm(model)
        if family._link_name == "probit":
            return _Probit(model)
        return _WithTails(model) if family._link_name in LOG_TAILS else family

    def _is_possible(self, mean: Floats) -> Any:
        return (mean >= 0) & (mean <= 1)


@dataclass(frozen=True)
class _WithTails(BinaryGlm):
    """A link whose chances are known by their logs."""

    def _slopes(self, eta: Floats, y: Floats) -> tuple[Floats, Floats]:
        return _binary_slopes(LOG_TAILS[self._link_name](eta), y)

    def deviances(self, eta: Floats, y: Floats) -> Floats:
        return _binary_deviances(LOG_TAILS[self._link_name](eta), y)

    def _deviances_and_slopes(self, eta: Floats, y: Floats) -> tuple[Floats, Floats]:
        tails = LOG_TAILS[self._link_name](eta)
        return _binary_deviances(tails, y), _binary_slopes(tails, y)[0]


@dataclass(frozen=True)
class _Probit(_WithTails):
    evaluate, least_loss = Family.evaluate, Binomial.least_loss

    @property
    def compiled_loss(self) -> Callable[[], int]:
        from penreg.families.probit import loss

        return loss


def _binary_slopes(tails: Tails, y: Floats) -> tuple[Floats, Floats]:
    event, other, density = tails
    up, down = np.exp(density - event), np.exp(density - other)
    return (1 - y) * down - y * up, up * down


def _binary_deviances(tails: Tails, y: Floats) -> Floats:
    event, other, _ = tails
    return 2 * (negative_entropy(y) + negative_entropy(1 - y) - y * event - (1 - y) * other)[:, 0]
