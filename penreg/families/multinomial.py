"""Several classes, each with coefficients of its own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.errors import PenregError, listing
from penreg.families.base import Curvature, Family, Margins, Outcome, outcome_of
from penreg.families.binomial import CLASS_MEASURES, class_deviances, negative_entropy
from penreg.families.kernels import compiled_loss, exponentiate
from penreg.families.margins import ClassMargins
from penreg.families.response import Response
from penreg.simd.functions import exp, log
from penreg.simd.panels import get, put
from penreg.simd.vectors import filled, larger, where

MOST_CLASSES = 200
# The product of so many sums of odds, each at most the number of classes, cannot overflow.
_LONGEST_RUN = 32


@compiled_loss
def _loss(eta: Floats, y: Floats, weights: Floats, shape: Floats, totals: Floats) -> None:
    # Three short loops overlap their rows better than one long one.
    total = get(totals, 0)
    # The classes' panels lie end to end.
    height = eta.shape[1]
    for i in range(len(weights)):
        highest = get(eta, i)
        for k in range(1, len(eta)):
            highest = larger(highest, get(eta, k * height + i))
        observed = filled(0)
        for k in range(len(eta)):
            value = get(eta, k * height + i) - highest
            put(eta, k * height + i, value)
            observed += y[k, i] * value
        total -= weights[i] * observed
    for k in range(len(eta)):
        for row in range(k * height, k * height + len(weights)):
            put(eta, row, exp(get(eta, row)))
    # A run of rows of one weight needs one logarithm: that of the product of their sums.
    product = filled(1)
    weight_of_run = 0.0
    for i in range(len(weights)):
        is_counted = weights[i] > 0
        if (is_counted & (weights[i] != weight_of_run)) | (i % _LONGEST_RUN == 0):
            total += weight_of_run * log(product)
            product = filled(1)
            weight_of_run = weights[i]
        sum_of_odds = get(eta, i)
        for k in range(1, len(eta)):
            sum_of_odds += get(eta, k * height + i)
        product *= where(is_counted, sum_of_odds, 1.0)
        share = weights[i] / sum_of_odds
        for k in range(len(eta)):
            row = k * height + i
            put(eta, row, share * get(eta, row) - weights[i] * y[k, i])
    put(totals, 0, total + weight_of_run * log(product))


@dataclass(frozen=True)
class Multinomial(Family):
    """Softmax regression. With `grouped`, a column enters for all classes or none."""

    grouped: bool = False

    name = "multinomial"
    measures = CLASS_MEASURES
    is_linear_in_response = True
    has_many_outputs = True
    ignores_common_shift = True

    @property
    def label(self) -> str:
        return self.name + (", grouped" if self.grouped else "")

    @property
    def groups_outputs(self) -> bool:
        return self.grouped

    def read(self, response: Response, like: Sequence[Any] | None = None) -> Outcome:
        if len(response.columns) > 1:
            response = response.ordered_like(self.name, like)
            shares, trials = response.shares(self.name)
            shares[0, trials == 0] = 1
            names = response.column_names
            return outcome_of(response, shares, names, names, trials)
        codes, classes = response.labels(like)
        if like is None and len(classes) > min(MOST_CLASSES, max(10, len(codes) / 2)):
            raise PenregError(
                f"The response {response.name!r} has {len(classes):,} different values in "
                f"{len(codes):,} rows. family='multinomial' takes at most {MOST_CLASSES} classes, "
                "with several rows each. Merge some, or use family='gaussian' for measurements."
            )
        y = (codes == np.arange(len(classes))[:, None]).astype(float)
        return outcome_of(response, y, classes, classes)

    def require_information(self, outcome: Outcome, name: str) -> None:
        if len(outcome.y) == 1:
            raise PenregError(
                f"The response {name!r} has only one class, {outcome.names[0]!r}. "
                "A multinomial model needs at least two."
            )
        if empty := [outcome.names[k] for k in np.flatnonzero(outcome.y @ outcome.weights == 0)]:
            raise PenregError(
                f"The response {name!r} has no row of positive weight in class {listing(empty)}. "
                "Leave that class out, or merge it with another."
            )

    def allows_classes(self, outputs: Sequence[Any], classes: Sequence[Any] | None) -> bool:
        return classes == outputs and len(outputs) > 1

    def reported_intercepts(self, intercepts: Floats, has_intercept: bool) -> Floats:
        return (intercepts - intercepts.mean(axis=-1, keepdims=True)) * has_intercept

    def facts(self, outcome: Outcome, name: str) -> list[tuple[str, str]]:
        shares = zip(outcome.names, outcome.y @ outcome.weights, strict=True)
        return [("Classes", ", ".join(f"{label} ({share:.1%})" for label, share in shares))]

    def start(self, outcome: Outcome) -> Floats:
        start = np.log(outcome.y @ outcome.weights)
        if outcome.offset is not None:
            start -= outcome.offset @ outcome.weights
        return start - start.mean()

    @property
    def compiled_loss(self) -> Callable[[], int]:
        return _loss

    def least_loss(self, outcome: Outcome) -> float:
        return float(-negative_entropy(outcome.y).sum(axis=0) @ outcome.weights)

    def margins(self, outcome: Outcome) -> Margins:
        return ClassMargins(self, outcome)

    def curvature(self, eta: Floats, outcome: Outcome, rank: int) -> Curvature:
        def pairs() -> Iterator[tuple[Floats, Floats]]:
            chances, unit = self.mean(eta), np.eye(len(eta))
            for first, second in combinations(range(len(eta)), 2):
                contrast = unit[first] - unit[second]
                weights = outcome.weights * chances[first] * chances[second]
                yield weights, np.outer(contrast, contrast)

        return Curvature(pairs())

    def row_weights(self, eta: Floats, outcome: Outcome) -> Floats:
        eta -= eta.max(axis=1, keepdims=True)
        odds = exponentiate(eta)
        odds *= 1 / odds.sum(axis=1, keepdims=True)
        return odds

    def mean(self, eta: Floats) -> Floats:
        odds = np.exp(eta - eta.max(axis=-2, keepdims=True))
        return odds / odds.sum(axis=-2, keepdims=True)

    def variance(self, mean: Floats) -> Floats:
        # Summed over the classes, Pearson's statistic is that of Poisson counts.
        return mean

    def can_be_overdispersed(self, outcome: Outcome) -> bool:
        return not outcome.is_whole

    def free_outputs(self, outcome: Outcome) -> int:
        return len(outcome.y) - 1

    def deviances(self, eta: Floats, y: Floats, rarest_share: float = 1.0) -> Floats:
        return class_deviances(self.mean(eta), y, rarest_share).sum(axis=1)

    def scored_deviances(self, eta: Floats, outcome: Outcome) -> Floats:
        return self.deviances(eta, outcome.y, outcome.rarest_share)
