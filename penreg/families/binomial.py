"""Logistic regression, on two classes or on counts of successes and failures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.errors import PenregError, listing
from penreg.families.base import ONE_OUTPUT, Curvature, Family, Margins, Outcome, outcome_of
from penreg.families.kernels import compiled_loss, exponentiate
from penreg.families.margins import SignedMargins
from penreg.families.response import Response
from penreg.simd.functions import exp, log1p
from penreg.simd.panels import get, put
from penreg.simd.vectors import filled, where

CLASS_MEASURES = ("deviance", "class", "mse", "mae")
# As in glmnet, one confident miss among held-out rows costs at most 23.
_LEAST_SCORED_PROBABILITY = 1e-5
# That must be well below a rare class's share, or all models of it would score the same.
_LEAST_SCORED_MULTIPLE = 0.01
_LEAST_PERCENT_IN_ONE_DECIMAL = 0.1
# So many factors of at most 2 cannot overflow.
_LONGEST_RUN = 512


def negative_entropy(shares: Floats) -> Floats:
    return shares * np.log(shares, out=np.zeros_like(shares), where=shares > 0)


def class_deviances(probabilities: Floats, shares: Floats, rarest_share: float = 1.0) -> Floats:
    """Return each class's part in each row's held-out deviance."""
    least = min(_LEAST_SCORED_PROBABILITY, _LEAST_SCORED_MULTIPLE * rarest_share)
    clipped = np.clip(probabilities, least, 1 - least)
    return 2 * (negative_entropy(shares) - shares * np.log(clipped))


class TwoClasses(Family):
    """What a binary response means, whatever the link."""

    measures = (*CLASS_MEASURES, "auc")

    def read(self, response: Response, like: Sequence[Any] | None = None) -> Outcome:
        remedy = "Give two classes in one column, or cbind(successes, failures)."
        response.require_columns("binomial", [1, 2], remedy)
        if len(response.columns) == 2:
            response = response.ordered_like("binomial", like and like[::-1])
            shares, trials = response.shares("binomial")
            return outcome_of(response, shares[:1], None, response.column_names[::-1], trials)
        codes, classes = response.labels(like)
        if len(classes) > 2:
            raise PenregError(
                f"The response {response.name!r} has {len(classes):,} different values "
                f"({listing(classes)}), but family='binomial' needs two. Use family='multinomial' "
                "for more classes, or cbind(successes, failures) for proportions."
            )
        return outcome_of(response, codes[None].astype(float), None, classes)

    def require_information(self, outcome: Outcome, name: str) -> None:
        counted = outcome.y[0, outcome.weights > 0]
        if outcome.classes is not None and (not counted.any() or (counted == 1).all()):
            raise PenregError(
                f"The response {name!r} has only one class, {outcome.classes[int(counted[0])]!r}, "
                "in the rows that are used. A binomial model needs rows of both classes."
            )

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def can_be_overdispersed(self, outcome: Outcome) -> bool:
        return not outcome.is_whole

    def informative_rows(self, outcome: Outcome) -> float:
        share = float(outcome.y[0] @ outcome.weights)
        events = min(share, 1 - share) * outcome.trials
        if not outcome.has_counts:
            # A share between 0 and 1 stands for at least one of each kind.
            events = max(events, outcome.count(outcome.y[0] % 1 * outcome.weights))
        return min(super().informative_rows(outcome), events)

    def allows_classes(self, outputs: Sequence[Any], classes: Sequence[Any] | None) -> bool:
        return classes is not None and len(classes) == 2

    def facts(self, outcome: Outcome, name: str) -> list[tuple[str, str]]:
        assert outcome.classes is not None
        other, event = outcome.classes
        percent = 100 * outcome.y[0] @ outcome.weights
        shown = f"{percent:.1f}"
        if percent < _LEAST_PERCENT_IN_ONE_DECIMAL:
            shown = np.format_float_positional(percent, precision=2, fractional=False)
        return [("Event", f"{name} = {event} ({shown}%), against {other}")]


@compiled_loss
def _loss(eta: Floats, y: Floats, weights: Floats, shape: Floats, totals: Floats) -> None:
    # Two short loops overlap their rows better than one long one. All is measured from the likelier
    # class, so that small tails keep their digits.
    total = get(totals, 0)
    for i in range(len(weights)):
        value = get(eta, i)
        # Of the less likely class.
        odds = exp(-abs(value))
        total += weights[i] * where(value > 0, 1 - y[0, i], -y[0, i]) * value
        put(eta, i, where(value > 0, odds, -odds))
    # A run of rows of one weight needs one logarithm: that of the product of their 1 + odds.
    product_less_1 = filled(0)
    weight_of_run = 0.0
    for i in range(len(weights)):
        is_counted = weights[i] > 0
        if (is_counted & (weights[i] != weight_of_run)) | (i % _LONGEST_RUN == 0):
            total += weight_of_run * log1p(product_less_1)
            product_less_1 = filled(0)
            weight_of_run = weights[i]
        signed_odds = get(eta, i)
        odds = abs(signed_odds)
        counted_odds = odds * np.float64(is_counted)
        product_less_1 = product_less_1 * (1.0 + counted_odds) + counted_odds
        residual_if_certain = where(signed_odds > 0, 1 - y[0, i], -y[0, i])
        put(eta, i, weights[i] * (residual_if_certain - signed_odds / (1.0 + odds)))
    put(totals, 0, total + weight_of_run * log1p(product_less_1))


@dataclass(frozen=True)
class Binomial(TwoClasses):
    name = "binomial"
    is_linear_in_response = True
    has_canonical_link = True

    @property
    def ratio_name(self) -> str:
        return "odds_ratio"

    def start(self, outcome: Outcome) -> Floats:
        share = outcome.y @ outcome.weights
        shift = 0.0 if outcome.offset is None else outcome.offset @ outcome.weights
        return np.log(share / (1 - share)) - shift

    @property
    def compiled_loss(self) -> Callable[[], int]:
        return _loss

    def least_loss(self, outcome: Outcome) -> float:
        y = outcome.y[0]
        mixed = (y > 0) & (y < 1)
        entropies = negative_entropy(y[mixed]) + negative_entropy(1 - y[mixed])
        return float(-entropies @ outcome.weights[mixed])

    def margins(self, outcome: Outcome) -> Margins:
        return SignedMargins(self, outcome, 1.0 * (outcome.y[0] == 1) - (outcome.y[0] == 0))

    def curvature(self, eta: Floats, outcome: Outcome, rank: int) -> Curvature:
        return Curvature([(self.row_weights(eta[None].copy(), outcome)[0, 0], ONE_OUTPUT)])

    def row_weights(self, eta: Floats, outcome: Outcome) -> Floats:
        odds = exponentiate(np.copysign(eta, -1, out=eta))
        divisors = odds + 1
        divisors *= divisors
        odds /= divisors
        odds *= outcome.weights
        return odds

    def mean(self, eta: Floats) -> Floats:
        return 1 / (1 + np.exp(np.minimum(-eta, 700)))

    def deviances(self, eta: Floats, y: Floats, rarest_share: float = 1.0) -> Floats:
        chance = self.mean(eta[:, 0])
        of_events = class_deviances(chance, y[0], rarest_share)
        return of_events + class_deviances(1 - chance, 1 - y[0], rarest_share)

    def scored_deviances(self, eta: Floats, outcome: Outcome) -> Floats:
        return self.deviances(eta, outcome.y, outcome.rarest_share)
