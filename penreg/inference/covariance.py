"""The errors of every method: the model's, the sandwich (HC3; MacKinnon and White 1985), clustered.

To first order, an estimate's error is the slope of the loss along a line, its *influence*. That is
a sum of scores over the rows. A method supplies the influences, and the variances are made here.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.errors import PenregError
from penreg.inference.blocks import Block
from penreg.inference.estimates import Request
from penreg.inference.expansion import Expansion
from penreg.inference.few_clusters import Clusters

# A row that is fitted by itself has a residual of 0, which says nothing of its variance.
_LEAST_RESIDUAL_SHARE = 0.01
# Under a robust loss, a row would take other rows into the corner if it were left out.
_MOST_LEVERAGE_IF_ROBUST = 0.75
# A sandwich so many times the model's error rests on a few noisy rows, and is itself noisy.
_CLEARLY_LARGER = 1.5
# A joint test holds a score for each row or cluster and column. On more, it is the model's.
_MOST_ENTRIES = 2**27


class Influence(NamedTuple):
    line: Floats
    #: The fit with this estimate in it, if that is not the one that `Covariance` was given.
    fit: Expansion | None = None
    #: Whether the axes span the line, so that the leverages count it already.
    is_fitted: bool = True


class Sandwich(NamedTuple):
    errors: Floats
    df: Floats
    #: For a joint test.
    covariance: Floats | None
    #: The effective number of scores that make up each variance.
    observed_df: Floats


def _can_be_misspecified(fit: Expansion) -> bool:
    """Say whether the variance can be wrong where the mean is right. A yes or no's cannot."""
    outcome = fit.outcome
    weights = outcome.weights[outcome.weights > 0]
    is_weighted = bool(np.ptp(weights) > 1e-12 * weights.max())
    has_events = outcome.balanced_by() is not None
    return is_weighted or not (has_events and outcome.is_whole and fit.family.is_likelihood)


def _unexplained(leverages: Floats) -> Floats:
    return np.maximum(1 - leverages, _LEAST_RESIDUAL_SHARE)


class Covariance:
    """The errors around one fit, as `request.cov` and `request.clusters` ask.

    `axes` are batches of `rank` lines in all, which span the fitted columns and have the identity
    as their information. They are read only if a sandwich is needed, as it is by default where
    the fit `is_overfitted`.
    """

    def __init__(
        self,
        fit: Expansion,
        axes: Iterable[Floats],
        rank: int,
        request: Request,
        is_overfitted: bool = False,
    ) -> None:
        self._fit = fit
        self._cov = request.cov
        clusters = request.clusters
        random = [grouping for grouping in fit.outcome.groupings if grouping.is_random]
        if clusters is None and random:
            clusters = random[0].codes
        self._is_clustered = clusters is not None
        self.scale = fit.scale(rank, weights_are_counts=request.cov == "model")
        n_used = rank + fit.problem.fixed_df + (fit.problem.fixed_df > 0)
        n_left = max(int(np.count_nonzero(fit.outcome.weights)) - n_used, 1)
        if random:
            n_left = min(n_left, max(random[0].n_levels - 1, 1))
        self._df = n_left if fit.family.has_dispersion else np.inf
        self.is_robust = request.cov == "robust" or (
            request.cov is None
            and (self._is_clustered or is_overfitted or _can_be_misspecified(fit))
        )
        self._clusters = None
        if not self.is_robust:
            return
        codes = clusters if self._is_clustered else fit.outcome.units()
        self._level_factors = 1 / np.sqrt(_unexplained(self._level_leverages(codes)))
        if codes is not None:
            self._clusters = Clusters(np.unique(codes, return_inverse=True)[1], fit, axes, rank)
            if self._clusters.count < 2:
                raise PenregError(
                    "Clustered errors need at least 2 clusters that say something of the "
                    "coefficients, and groups gives 1. Use smaller clusters."
                )
            return
        self._leverages = np.zeros(len(fit.slopes))
        for lines in axes:
            whitened = fit.whitened(lines)
            self._leverages += np.einsum("ki,ki->i", whitened, whitened)

    def _level_leverages(self, clusters: Indices | None) -> Floats:
        """Levels that lie within clusters take nothing from the clusters' sums."""
        reaches = np.zeros(len(self._fit.slopes))
        for codes, reach in self._fit.level_reaches():
            if clusters is not None:
                cluster_of_level = np.zeros(codes.max() + 1, dtype=np.intp)
                cluster_of_level[codes] = clusters
                n_outside = np.bincount(codes, cluster_of_level[codes] != clusters)
                reach = reach * (n_outside[codes] > 0)
            reaches += reach
        return reaches * self._fit.information

    @property
    def statement(self) -> str:
        """Say what the errors are, for a summary."""
        if not self.is_robust:
            return "The model's."
        sandwich = "sandwich (HC3) estimate"
        reason = "which allows for unequal variances, weights and overdispersion. Each row counts "
        reason += "as one observation."
        if self._clusters is not None:
            unit = "clusters" if self._is_clustered else "matched sets"
            correction = "CR3" if self._clusters.is_jackknife else "too large for CR3"
            sandwich = f"clustered ({correction}) estimate, on {self._clusters.count:,} {unit}"
            reason = "with Satterthwaite's degrees of freedom."
        larger = "" if self._cov else "larger of the model's and the "
        return f"The {larger}{sandwich}, {reason}"

    def _scores(self, influence: Influence) -> tuple[Floats, float]:
        """Return corrected scores, whose squares sum to the variance, and degrees of freedom."""
        fit = influence.fit or self._fit
        scores = fit.scores(influence.line[None])[0]
        whitened = fit.whitened(influence.line[None])[0]
        shares = whitened**2
        shares /= shares.sum() or 1.0
        # What the line itself explains is not noise.
        total = scores.sum()
        clusters = self._clusters
        if clusters is None:
            leverages = self._leverages if influence.is_fitted else self._leverages + shares
            if fit.family.has_corner:
                leverages = np.minimum(leverages, _MOST_LEVERAGE_IF_ROBUST)
            scores -= total * shares
            return scores * self._level_factors / _unexplained(leverages), self._df
        sums = clusters.sums(clusters.corrected(scores, whitened) * self._level_factors)
        shares = clusters.sums(shares)
        sums -= total * shares
        if not influence.is_fitted:
            sums /= _unexplained(shares)
        return sums, clusters.df(whitened)

    def sandwich(self, influences: Iterable[Influence], size: int) -> Sandwich | None:
        """Read the influences of one term's `size` estimates. None is for the model's errors."""
        variances = np.empty(size)
        df = np.empty(size)
        observed_df = np.empty(size)
        held = []
        for k, influence in enumerate(influences):
            if self.is_robust:
                scores, df[k] = self._scores(influence)
                squares = scores**2
                variances[k] = squares.sum()
                squares /= variances[k] or 1.0
                observed_df[k] = 1 / (squares @ squares) if variances[k] else np.inf
                if 1 < size <= _MOST_ENTRIES / len(scores):
                    held.append(scores)
        if not self.is_robust:
            return None
        stacked = np.array(held)
        return Sandwich(np.sqrt(variances), df, stacked @ stacked.T if held else None, observed_df)

    def block(
        self, columns: Indices, values: Floats, inverse: Floats, sandwich: Sandwich | None
    ) -> Block:
        """Return one term's estimates with their errors, given their inverse information."""
        covariance = self.scale * inverse
        errors = np.sqrt(covariance.diagonal())
        if sandwich is None:
            df = np.full(len(columns), self._df)
            return Block(columns, values, errors, df, covariance, self._df)
        df = sandwich.df
        if self._cov is None and self._clusters is None:
            is_uneven = sandwich.errors > _CLEARLY_LARGER * errors
            df = np.where(is_uneven, np.minimum(df, sandwich.observed_df), df)
        errors = sandwich.errors if self._cov else np.maximum(errors, sandwich.errors)
        if len(columns) == 1:
            return Block(columns, values, errors, df, errors[None] ** 2, df[0])
        model = Block(columns, values, errors, df, covariance, self._df)
        if sandwich.covariance is None:
            return model
        return self._with_joint_sandwich(model, sandwich.covariance)

    def _with_joint_sandwich(self, model: Block, covariance: Floats) -> Block:
        """By default, the joint test is the less significant of the two."""
        by_model = model.test()
        robust = replace(model, covariance=covariance)
        if self._clusters is not None:
            # Hotelling's T-squared, as in Pustejovsky and Tipton (2018).
            df = 1 / np.mean(1 / model.df)
            left = df - by_model.df + 1
            if left < 1:
                return replace(model, joint_df=np.nan)
            robust = replace(robust, covariance=robust.covariance * df / left, joint_df=left)
        return robust if self._cov or robust.test().p_value > by_model.p_value else model
