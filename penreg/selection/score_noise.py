"""How large the score of a column without an effect is by chance.

A column enters a model when its score, the loss's slope in its coefficient, passes its threshold.
That score is a sum over rows of the column times the row's slope, so it is about normal. Whatever
is unpenalized (intercepts, fixed effects, forced-in columns) is fitted exactly, so only the part of
the column that those leave over adds to its variance.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.errors import PenregError, listing
from penreg.groupings import Grouping
from penreg.matrices.base import Matrix
from penreg.matrices.dense import Dense
from penreg.matrices.indicators import Indicators
from penreg.matrices.sparse import Sparse
from penreg.matrices.standardized import Standardized
from penreg.solver import LevelSystem, Problem, Solutions

_ENTRIES_AT_ONCE = 2**19
# A column that keeps less than this share of its variance is determined by the unpenalized ones.
_LEAST_SHARE_LEFT = 1e-10


class ScoreNoise(NamedTuple):
    """For each group of the penalty, its score's squared length is `variances` times a chi-square.

    That is exact for one normal score. For several it matches two moments (Satterthwaite 1946).
    """

    variances: Floats
    df: Floats
    #: The groups that are penalized, and can enter.
    is_candidate: Mask


def require_served(problem: Problem, choice: str) -> None:
    """Refuse the fits in which noise does not enter by passing a threshold that is known."""
    settings = problem.settings
    random = [grouping.name for grouping in problem.outcome.groupings if grouping.is_random]
    if settings.alpha == 0:
        obstacle = "ridge (alpha=0), which keeps every feature"
    elif settings.adaptive:
        obstacle = "adaptive=True, whose weights were learned from the response"
    elif settings.parents is not None:
        obstacle = "hierarchy=True, under which a pair enters on the strength of its main effects"
    elif problem.penalty.norm.selects_within_groups:
        obstacle = "SparseGroup, which has two thresholds for each column"
    elif random:
        obstacle = f"random intercepts ({listing(random)}), though it is with cluster()"
    else:
        return
    raise PenregError(f"{choice} is not supported with {obstacle}. For this fit, use cv().")


def score_noise(
    problem: Problem, solution: Solutions, clusters: Indices | None, *, is_robust_only: bool = False
) -> ScoreNoise:
    """Return the noise that one solution's residuals imply, from the largest of three estimates.

    The robust one takes each row's own squared slope. The pooled one takes the variance that the
    family gives the row, which guards against columns with few rows or events. The third adds up
    the scores within `clusters`. Imputed frames add the variance between them, by Rubin's rules.
    """
    slopes, information = slopes_and_information(problem, solution)
    projection = _Projection(problem, information)
    n_rows = problem.outcome.count(information)
    n_frames = problem.outcome.n_frames
    # Fixed effects shrink the residuals of single rows, though not their sums by cluster.
    inflation = n_frames * n_rows / max(n_rows - problem.fixed_df, 1)
    dispersions = (slopes**2).sum(axis=1) / information.sum()

    parts = []
    for columns, scales in projection.blocks():
        coefficients, left = projection.fitted(columns)
        variances = np.empty((columns.shape[1], problem.outputs))
        for output, own in enumerate(slopes):
            variance = inflation * _squares_left(columns, own**2, projection.basis, coefficients)
            if not is_robust_only:
                variance = np.maximum(variance, inflation * dispersions[output] * left)
            if clusters is not None:
                sums = _ClusterSums(clusters, own, information)
                variance = np.maximum(variance, sums.variances(columns, projection, coefficients))
            if n_frames > 1:
                variance += _between_frames(columns, own, n_frames, projection.basis, coefficients)
            variances[:, output] = variance
        variances[left * scales**2 < _LEAST_SHARE_LEFT * information.sum()] = 0
        parts.append(variances * scales[:, None] ** 2)
    of_intercepts = np.zeros((1, problem.outputs))
    return _by_group(problem, np.concatenate([of_intercepts, *parts]), slopes)


def sizes_within_levels(problem: Problem) -> Floats:
    """Return each group's number of columns, each counted by its variance within levels.

    That of a group which the levels determine is infinite, so that no score over it is large.
    """
    penalty = problem.penalty
    if not unpenalized_levels(problem):
        return penalty.sizes.astype(float)
    weights = problem.outcome.weights
    blocks = _Projection(problem, weights).blocks()
    variances = np.concatenate([[1.0], *(columns.moments(weights)[1] for columns, _ in blocks)])
    sizes = np.add.reduceat(variances, penalty.starts[:-1])
    return np.where(sizes > _LEAST_SHARE_LEFT, sizes, np.inf)


def slopes_and_information(problem: Problem, solution: Solutions) -> tuple[Floats, Floats]:
    """Return the rows' weighted slopes of the loss, as (outputs, rows), and their curvatures."""
    family = problem.family
    outcome = problem.outcome if problem.fixed is None else problem.fixed.outcome
    eta = problem.predictors(solution)
    if family.is_quadratic or family.has_many_outputs:
        information = outcome.weights
    elif family.is_sum_over_rows:
        information = family.information(eta, outcome).clip(0)
    else:
        information = family.row_curvatures(eta, outcome)
    family.evaluate(eta[None], outcome)
    return eta / problem.y_scales[:, None], information


def unpenalized_levels(problem: Problem) -> tuple[Grouping, ...]:
    """Return the fixed effects, and any strata or sets, which act as fixed effects do."""
    sets = problem.family.compared_sets(problem.outcome)
    if sets is None or sets.max() <= 0:
        return problem.outcome.groupings
    name = problem.family.compared_set_name
    of_sets = Grouping(name, sets + 1, int(sets.max()) + 2, is_random=False)
    return (*problem.outcome.groupings, of_sets)


class _Projection:
    """Weighted least squares on all that is unpenalized.

    Levels are taken out of the columns that `blocks` yields. The rest is left to the caller, as
    `basis`, so that a sparse matrix can stay sparse.
    """

    def __init__(self, problem: Problem, weights: Floats) -> None:
        self._problem = problem
        self._weights = weights
        self._columns = Standardized(problem.matrix, problem.scaling)
        self._has_constant = problem.settings.intercept or not problem.family.has_intercept
        groupings = unpenalized_levels(problem)
        self._levels: tuple[Indicators, LevelSystem] | None = None
        if groupings:
            indicators = Indicators(groupings)
            no_ridge = np.zeros(indicators.n_levels)
            system = LevelSystem(indicators, weights, no_ridge, is_used_often=True)
            self._levels = (indicators, system)

        forced = 1 + np.flatnonzero(problem.is_forced()[problem.outputs :: problem.outputs])
        vectors = np.ones((int(self._has_constant and not groupings), len(weights)))
        if len(forced):
            vectors = np.vstack([vectors, self._within_levels(forced)])
        sizes, axes = np.linalg.eigh((vectors * weights) @ vectors.T)
        is_real = sizes > _LEAST_SHARE_LEFT * weights.sum()
        #: Rows that are orthonormal under the weights.
        self.basis = (axes[:, is_real] / np.sqrt(sizes[is_real])).T @ vectors

    def _within_levels(self, index: Indices) -> Floats:
        vectors = self._columns.vectors(index)
        if self._levels is not None:
            indicators, system = self._levels
            indicators.add_times(-system.solve(indicators.sums(vectors * self._weights)), vectors)
        return vectors

    def fitted(self, columns: Matrix) -> tuple[Floats, Floats]:
        """Return the coefficients of a block on `basis`, and its residual sums of squares."""
        problem = self._problem
        has_own_weights = self._weights is problem.outcome.weights
        if columns is problem.matrix and has_own_weights and _is_constant(self.basis):
            return self.basis[:, :1] * problem.moments.means, problem.moments.spreads**2
        coefficients, squares = _products(columns, self._weights, self.basis)
        return coefficients, squares - (coefficients**2).sum(axis=0)

    def blocks(self) -> Iterator[tuple[Matrix, Floats]]:
        """Yield the solver's columns but the ones, each block with what standardizes it."""
        matrix = self._problem.matrix
        scaling = self._problem.scaling
        has_same_span = self._has_constant or matrix.origin is None
        if self._levels is None and scaling.basis is None and has_same_span:
            yield matrix, scaling.inverse_scale
            return
        if self._levels is None and isinstance(matrix, Sparse) and has_same_span:
            for columns in scaling.uncentred_blocks(matrix, _ENTRIES_AT_ONCE):
                yield columns, np.ones(columns.shape[1])
            return
        step = max(1, _ENTRIES_AT_ONCE // matrix.shape[0])
        for first in range(1, scaling.width, step):
            index = np.arange(first, min(first + step, scaling.width))
            yield Dense(self._within_levels(index).T), np.ones(len(index))


def _is_constant(basis: Floats) -> bool:
    return len(basis) == 1 and not np.ptp(basis)


def _products(columns: Matrix, weights: Floats, basis: Floats) -> tuple[Floats, Floats]:
    """Return the columns' weighted products with `basis`, and with themselves."""
    sums, squares = columns.moments(weights)
    if _is_constant(basis):
        return basis[:, :1] * sums, squares
    return columns.transpose_times(basis * weights), squares


def _squares_left(columns: Matrix, weights: Floats, basis: Floats, coefficients: Floats) -> Floats:
    """Return the weighted sums of squares of `columns - basis.T @ coefficients`."""
    products, squares = _products(columns, weights, basis)
    changes = (basis * weights) @ basis.T @ coefficients - 2 * products
    return (squares + (changes * coefficients).sum(axis=0)).clip(0)


def _between_frames(
    columns: Matrix, slopes: Floats, n_frames: int, basis: Floats, coefficients: Floats
) -> Floats:
    by_frame = n_frames * slopes * np.eye(n_frames).repeat(len(slopes) // n_frames, axis=1)
    scores = columns.transpose_times(by_frame) - by_frame @ basis.T @ coefficients
    return (1 + 1 / n_frames) * scores.var(axis=0, ddof=1)


class _ClusterSums:
    def __init__(self, clusters: Indices, slopes: Floats, information: Floats) -> None:
        grouping = Grouping("clusters", clusters, int(clusters.max()) + 1, is_random=False)
        self._indicators = Indicators([grouping])
        self._slopes = slopes
        self._shares = self._indicators.totals(information) / information.sum()
        if np.count_nonzero(self._shares) < 2:
            raise PenregError(
                "All rows that bear on the fit lie in one cluster, so the noise between clusters "
                "cannot be estimated. Cluster by something finer, or leave the clusters out."
            )

    def variances(self, columns: Matrix, projection: _Projection, coefficients: Floats) -> Floats:
        """Return the variance of each column's score, from the spread of its sums by cluster.

        Squares about 0 would count an effect as noise: among G clusters no score could then pass
        the root of G standard errors.
        """
        stored = self._indicators.column_sums(columns, self._slopes)[:, 1:]
        sums = Dense(stored) if isinstance(stored, np.ndarray) else Sparse.of(stored)
        basis = self._indicators.sums(projection.basis * self._slopes).T
        ones = np.ones(len(self._shares))
        totals = sums.transpose_times(ones[None])[0] - basis.sum(axis=1) @ coefficients
        basis = np.vstack([basis, self._shares])
        squares = _squares_left(sums, ones, basis, np.vstack([coefficients, totals]))
        return squares / (1 - self._shares @ self._shares)


def _by_group(problem: Problem, variances: Floats, slopes: Floats) -> ScoreNoise:
    """A group's columns count as uncorrelated, and its outputs as correlated like their slopes."""
    penalty = problem.penalty
    partners = variances
    if penalty.has_groups and problem.outputs > 1:
        partners = variances @ np.nan_to_num(np.corrcoef(slopes)) ** 2
    totals = np.add.reduceat(variances.ravel(), penalty.starts[:-1])
    squares = np.add.reduceat((variances * partners).ravel(), penalty.starts[:-1])
    can_enter = penalty.any_in_group((penalty.lasso > 0) & (penalty.lower < penalty.upper))
    df = np.divide(totals**2, squares, out=np.ones(len(totals)), where=squares > 0)
    return ScoreNoise(totals / df, df, can_enter)
