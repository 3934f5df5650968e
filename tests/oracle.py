"""The optimality conditions of every model, recomputed from the objective with NumPy alone.

Nothing here comes from penreg, so that it can judge penreg, and any other solver.
Solutions are an array [lambda, 1 + column, output] in the data's units, intercept first.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import oracle_ranks
from scipy import optimize, sparse, special, stats

# The variance function of each family with a log link.
LOG_LINK_VARIANCES = {
    "poisson": lambda mu: mu,
    "gamma": lambda mu: mu**2,
    "inverse_gaussian": lambda mu: mu**3,
    "tweedie": lambda mu: mu**1.5,
    "tweedie_by_name": lambda mu: mu**1.5,
    "negative_binomial": lambda mu: mu + mu**2 / 2,
}
# Of a Cox predictor. Near separation, the risks differ by more than a double can hold.
WIDEST_SPAN_IN_DOUBLES = 600
ROBUST_FAMILIES = ("quantile", "huber")
ROW_PENALTY_FAMILIES = ("multinomial_grouped", "mgaussian", "mgaussian_standardized")
WITHOUT_INTERCEPT = ("cox", "cox_breslow", "ordinal", "finegray", "clogit")


@dataclass(frozen=True)
class Problem:
    """A penalized regression in glmnet's conventions.

    `y` is labels for multinomial, (successes, failures) for binomial counts, and
    ([start,] stop, status) for Cox. `group` is a label per column, for the group lasso.
    `penalty` is ("mcp", concavity), ("scad", concavity) or ("sparse group", within).
    `shape` is (theta,) for "negbin", (threshold,) for "huber" and (tau, bandwidth) for "quantile".
    """

    X: Any
    y: np.ndarray
    family: str = "gaussian"
    alpha: float = 1.0
    weights: Any = None
    offset: Any = None
    strata: Any = None
    intercept: bool = True
    standardize: bool = True
    penalty_factor: Any = None
    lower: Any = -np.inf
    upper: Any = np.inf
    group: Any = None
    penalty: tuple[str, float] = ("elastic net", 0)
    shape: Any = None

    @property
    def has_intercept(self):
        return self.intercept and self.family not in WITHOUT_INTERCEPT

    @property
    def has_counts(self):
        return self.family in ("binomial", "probit") and self.y.ndim == 2

    @cached_property
    def shares(self):
        """Row weights that sum to 1."""
        weights = np.ones(len(self.y)) if self.weights is None else np.asarray(self.weights)
        if self.has_counts:
            weights = weights * self.y.sum(axis=1)
        return weights / weights.sum()

    @cached_property
    def targets(self):
        """What the mean predicts, as [row, output]."""
        if self.family.startswith("multinomial"):
            return (self.y[:, None] == np.unique(self.y)).astype(float)
        if self.family.startswith(("cox", "finegray")):
            return self.y[:, -1:] == 1
        if self.has_counts:
            return self.y[:, :1] / self.y.sum(axis=1, keepdims=True)
        return self.y.reshape(len(self.y), -1).astype(float)

    @cached_property
    def offsets(self):
        shape = self.targets.shape
        return np.zeros(shape) if self.offset is None else np.reshape(self.offset, shape)

    @cached_property
    def means(self):
        return self.X.T @ self.shares

    @cached_property
    def sds(self):
        if sparse.issparse(self.X):
            return np.sqrt(np.maximum(self.X.power(2).T @ self.shares - self.means**2, 0))
        return weighted_sd(self.X, self.shares) * (np.ptp(self.X, axis=0) > 0)

    @cached_property
    def scales(self):
        """The unit in which each column is penalized."""
        return np.where(self.standardize & (self.sds > 0), self.sds, 1.0)

    @cached_property
    def response_scales(self):
        if self.family == "mgaussian_standardized":
            return weighted_sd(self.targets - self.offsets, self.shares)
        return np.ones(self.targets.shape[1])

    @cached_property
    def ridge_divisor(self):
        """glmnet divides the ridge term by the spread of y, for the name "gaussian" alone."""
        z = (self.targets - self.offsets)[:, 0]
        if self.family in ROBUST_FAMILIES:
            deviations = np.abs(z - weighted_median(z, self.shares))
            return weighted_median(deviations, self.shares) / stats.norm.ppf(0.75)
        if self.family != "gaussian":
            return 1.0
        return weighted_sd(z, self.shares) if self.intercept else np.sqrt(self.shares @ z**2)

    @cached_property
    def factors(self):
        """Penalty factors with mean 1, an excluded column counting as 1 in that mean."""
        given = np.ones(self.X.shape[1]) if self.penalty_factor is None else self.penalty_factor
        return given / np.where(np.isinf(given), 1, given).mean()


def weighted_sd(values, shares):
    return np.sqrt(shares @ (values - shares @ values) ** 2)


def weighted_median(values, shares):
    """Return the middle of the values that minimize the weighted absolute error."""
    errors = np.abs(values[:, None] - values) @ shares
    best = values[(errors <= errors.min() * (1 + 1e-12)) & (shares > 0)]
    return (best.min() + best.max()) / 2


def residuals(problem, eta):
    """Return minus the derivative of the loss in `eta`, both as [row, lambda, output]."""
    family, y = problem.family, problem.targets[:, None, :]
    if family.startswith("cox"):
        return cox_residuals(problem, eta[:, :, 0])[:, :, None]
    if family in WITHOUT_INTERCEPT:
        return rank_residuals(problem, eta[:, :, 0])[:, :, None]
    if family in LOG_LINK_VARIANCES:
        # The mean of a separated row can underflow, which would leave 0 / 0.
        mu = np.exp(eta) + np.finfo(float).tiny
        score = (y - mu) * mu / LOG_LINK_VARIANCES[family](mu)
    elif family == "negbin":
        mu = np.exp(eta)
        score = (y - mu) / (1 + mu / problem.shape[0])
    elif family == "huber":
        score = np.clip(y - eta, -problem.shape[0], problem.shape[0])
    elif family == "quantile":
        tau, bandwidth = problem.shape
        # The parabolic kernel is a Beta(2, 2) density.
        score = tau - stats.beta.cdf(eta - y, 2, 2, -bandwidth, 2 * bandwidth)
    elif family == "binomial":
        score = y - special.expit(eta)
    elif family == "probit":
        density = stats.norm.logpdf(eta)
        score = y * np.exp(density - special.log_ndtr(eta))
        score -= (1 - y) * np.exp(density - special.log_ndtr(-eta))
    elif family.startswith("multinomial"):
        score = y - special.softmax(eta, axis=2)
    elif family.startswith(("gaussian", "mgaussian")):
        score = (y - eta) / problem.response_scales
    else:
        raise ValueError(f"unknown family {family!r}")
    return problem.shares[:, None, None] * score


def rank_residuals(problem, eta):
    function = {
        "ordinal": oracle_ranks.ordinal_residuals,
        "finegray": oracle_ranks.fine_gray_residuals,
        "clogit": oracle_ranks.conditional_residuals,
    }[problem.family]
    strata = np.zeros(len(eta)) if problem.strata is None else problem.strata
    result = np.zeros_like(eta)
    for stratum in np.unique(strata[problem.shares > 0]):
        rows = (strata == stratum) & (problem.shares > 0)
        result[rows] = function(problem.y[rows], problem.shares[rows], eta[rows])
    return result


def cox_residuals(problem, eta):
    n = len(eta)
    strata = np.zeros(n) if problem.strata is None else problem.strata
    y = problem.y if problem.y.shape[1] == 3 else np.column_stack([np.zeros(n), problem.y])
    result = np.zeros_like(eta)
    for stratum in np.unique(strata):
        rows = (strata == stratum) & (problem.shares > 0)
        result[rows] = stratum_residuals(
            *y[rows].T, problem.shares[rows], eta[rows], efron=problem.family == "cox"
        )
    return result


def stratum_residuals(start, stop, status, weights, eta, efron):
    """Return each row's observed less expected events under the partial likelihood."""
    if np.ptp(eta, axis=0).max() > WIDEST_SPAN_IN_DOUBLES:
        eta = eta.astype(np.longdouble)
    risk = weights[:, None] * np.exp(eta - eta.max(axis=0))
    event = status == 1
    times, time_of, ties = np.unique(stop[event], return_inverse=True, return_counts=True)

    def total(index, values):
        sums = np.zeros((len(times) + 1, *values.shape[1:]), dtype=risk.dtype)
        np.add.at(sums, index, values)
        return sums

    # A row is at risk at times[first:last].
    first, last = np.searchsorted(times, start, "right"), np.searchsorted(times, stop, "right")
    at_risk = np.cumsum((total(last, risk) - total(first, risk))[::-1], axis=0)[::-1][1:]

    # Efron: the l-th of d tied events sees the risk set less l/d of the tied rows.
    rank = stats.rankdata(time_of, "ordinal") - stats.rankdata(time_of, "min")
    gone = (efron * rank / ties[time_of])[:, None]
    mean_weight = (total(time_of, weights[event])[time_of] / ties[time_of])[:, None]
    hazard = mean_weight / (at_risk[time_of] - gone * total(time_of, risk[event])[time_of])

    cumulative = np.cumsum(total(time_of + 1, hazard), axis=0)
    exposure = cumulative[last] - cumulative[first]
    exposure[event] -= total(time_of, gone * hazard)[time_of]
    return (weights * event)[:, None] - risk * exposure


def gradients(problem, solutions):
    """Return the loss gradient in the intercept and the standardized coefficients."""
    n, p = problem.X.shape
    count, _, outputs = solutions.shape
    slopes = solutions[:, 1:].transpose(1, 0, 2).reshape(p, -1)
    eta = (problem.X @ slopes).reshape(n, count, outputs) + solutions[:, 0]
    r = residuals(problem, eta + problem.offsets[:, None, :]).reshape(n, -1)
    total = r.sum(axis=0) * problem.has_intercept
    columns = (problem.X.T @ r - np.outer(problem.means, total)) / problem.scales[:, None]
    return -np.vstack([total, columns]).reshape(p + 1, count, outputs).transpose(1, 0, 2)


def null_solution(problem):
    """Return the fit with the offset and the intercept alone."""
    solution = np.zeros((1, problem.X.shape[1] + 1, problem.targets.shape[1]))
    if problem.has_intercept and problem.family in ROBUST_FAMILIES:
        reach = np.abs(problem.targets - problem.offsets).max() + problem.shape[-1]
        solution[0, 0] = optimize.brentq(
            lambda b: residuals(problem, (problem.offsets + b)[:, None, :]).sum(), -reach, reach
        )
    elif problem.has_intercept:
        mean = problem.shares @ problem.targets
        solution[0, 0] = optimize.least_squares(
            lambda b: residuals(problem, (problem.offsets + b)[:, None, :]).sum(axis=(0, 1)),
            np.log(mean) if problem.family in LOG_LINK_VARIANCES else np.zeros_like(mean),
            gtol=1e-14,
        ).x
    return solution


def null_curvatures(problem):
    """Return each row's second derivative of the loss at the null model, as [row, output]."""
    eta = (problem.offsets + null_solution(problem)[0, 0])[:, None, :]
    if problem.family.startswith(("cox", "finegray")):
        events = problem.shares[:, None] * problem.targets
        return events - residuals(problem, eta)[:, 0]
    steps = 1e-5 * np.eye(eta.shape[2]) * problem.response_scales
    changes = residuals(problem, eta - steps) - residuals(problem, eta + steps)
    observed = np.einsum("ikk->ik", changes) / 2e-5
    if problem.family != "inverse_gaussian":
        return observed
    # This loss is not convex in every row.
    return np.maximum(observed, 0.05 * problem.shares[:, None] * np.exp(-eta[:, 0]))


def column_curvatures(problem):
    """Return the loss's curvature in each penalized coefficient there, as [column, output]."""
    X = problem.X.toarray() if sparse.issparse(problem.X) else problem.X
    is_centred = problem.intercept or problem.family in WITHOUT_INTERCEPT
    Z = (X - problem.means * is_centred) / problem.scales
    return (Z**2).T @ null_curvatures(problem)


def concave_slopes(problem, thresholds, scaled_sizes):
    """Return the slope of the penalty, given its slope at 0."""
    name, concavity = problem.penalty
    if name == "mcp":
        return np.maximum(thresholds - scaled_sizes / concavity, 0)
    falling = np.maximum(concavity * thresholds - scaled_sizes, 0) / (concavity - 1)
    return np.where(scaled_sizes <= thresholds, thresholds, falling)


def unblocked(problem, slope, beta, columns=slice(None)):
    """Return a slope without the parts that point out of the bounds; inf for a point outside."""
    p = problem.X.shape[1]
    lower = np.broadcast_to(problem.lower, p)[columns, None]
    upper = np.broadcast_to(problem.upper, p)[columns, None]
    at_lower, at_upper = beta <= lower * (1 - 1e-9), beta >= upper * (1 - 1e-9)
    slope = np.where((at_lower & (slope > 0)) | (at_upper & (slope < 0)), 0, slope)
    return np.where((beta < lower * (1 + 1e-9)) | (beta > upper * (1 + 1e-9)), np.inf, slope)


def column_distances(problem, l1, l2, gradient, b, beta):
    """Return the worst distance of 0 from the subdifferential, over columns or their entries."""
    by_row = problem.family in ROW_PENALTY_FAMILIES

    def size(values):
        return np.linalg.norm(values, axis=2, keepdims=True) if by_row else np.abs(values)

    is_used = ~(np.isinf(problem.factors) | (problem.sds == 0))[:, None]
    factors = np.where(is_used, problem.factors[:, None], 0)
    l1, norm = l1 * factors, size(b)
    if problem.penalty[0] in ("mcp", "scad"):
        curvatures = column_curvatures(problem)
        curvatures = curvatures.mean(axis=1, keepdims=True) if by_row else curvatures
        l1 = concave_slopes(problem, l1, curvatures * norm)
    slope = gradient * is_used + l2 * factors * b + l1 * b / np.where(norm > 0, norm, 1)
    slope = np.where(is_used | (beta == 0), unblocked(problem, slope, beta), np.inf)
    return np.maximum(size(slope) - l1 * (norm == 0), 0).max(axis=(1, 2))


def group_distances(problem, l1, l2, gradient, b, beta, columns):
    """Do the same for one group, whose arrays are [lambda, column or axis, output]."""

    def size(values):
        return np.linalg.norm(values, axis=(1, 2), keepdims=True)

    if np.isinf(problem.factors[columns[0]]):
        return np.where(beta[:, columns].any(axis=(1, 2)), np.inf, 0)
    name, within = problem.penalty
    l1, l2 = l1 * problem.factors[columns[0]], l2 * problem.factors[columns[0]]
    gradient, b, beta = gradient[:, columns], b[:, columns], beta[:, columns]
    if name == "sparse group":
        of_each = l1 * within / np.sqrt(b.shape[2])
        slope = gradient + l2 * b + of_each * np.sign(b)
        slope = np.where(b == 0, slope - np.clip(slope, -of_each, of_each), slope)
        l1 = l1 * (1 - within) * np.sqrt(len(columns))
    else:
        Z = (problem.X[:, columns] - problem.means[columns]) / problem.scales[columns]
        _, d, Vt = np.linalg.svd(np.sqrt(problem.shares)[:, None] * Z, full_matrices=False)
        rank = np.sum(d > 1e-8 * d[0])
        if len(columns) > 1:
            gradient, b = Vt[:rank] / d[:rank, None] @ gradient, Vt[:rank] * d[:rank, None] @ b
        l1, slope = l1 * np.sqrt(rank), gradient + l2 * np.sqrt(rank) * b
        if name in ("mcp", "scad"):
            curvature = null_curvatures(problem).sum(axis=0).mean()
            if rank == 1:
                curvature = column_curvatures(problem)[columns].mean()
            l1 = concave_slopes(problem, l1, curvature * size(b))
    slope = slope + l1 * b / np.where(size(b) > 0, size(b), 1)
    if slope.shape == beta.shape:
        slope = unblocked(problem, slope, beta, columns)
    return np.maximum(size(slope) - l1 * (size(b) == 0), 0).ravel()


def distances(problem, lambdas, solutions):
    """Return, per lambda, how far 0 is from the subdifferential in the worst entry or group."""
    full_gradient = gradients(problem, solutions)
    beta = solutions[:, 1:]
    b = beta * problem.scales[:, None] / problem.response_scales
    lam = np.reshape(lambdas, (-1, 1, 1))
    strengths = lam * problem.alpha, lam * (1 - problem.alpha) / problem.ridge_divisor
    point = (problem, *strengths, full_gradient[:, 1:], b, beta)
    if problem.group is None:
        each = [column_distances(*point)]
    else:
        labels = np.asarray(problem.group)
        each = [group_distances(*point, np.flatnonzero(labels == k)) for k in np.unique(labels)]
    return np.max([*each, np.abs(full_gradient[:, 0]).max(axis=1)], axis=0)


def kkt_violation(problem, lambdas, solutions):
    """Return each solution's worst violation as a share of lambda, clamped to [1e-4 g, g].

    g is the largest gradient at the null model. A solution outside its bounds gets inf.
    """
    largest = distances(problem, [0.0], null_solution(problem))[0]
    if largest < 1e-6 * np.max(lambdas) and problem.alpha > 0:
        # Bounds keep every column out, so g is only rounding error.
        largest = np.max(lambdas)
    return distances(problem, lambdas, solutions) / np.clip(lambdas, 1e-4 * largest, largest)
