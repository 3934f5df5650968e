"""The oracle's losses that compare rows with each other, each written out from its definition.

Each function takes `eta` as [row, lambda], and returns minus the derivative of the loss in it.
"""

import numpy as np
from scipy import optimize, special


def ordinal_terms(thresholds, grades, eta):
    """Return each row's chance, and the densities at the thresholds above and below it."""
    ends = np.r_[-np.inf, thresholds, np.inf]
    upper, lower = ends[grades + 1] - eta, ends[grades] - eta
    chances = special.expit(upper) * special.expit(-lower) * -np.expm1(lower - upper)
    return chances, *(special.expit(z) * special.expit(-z) for z in (upper, lower))


def ordinal_thresholds(grades, weights, eta):
    """Solve the likelihood equations, in the first threshold and the logs of the gaps."""

    def unpacked(free):
        return np.cumsum(np.r_[free[0], np.exp(free[1:])])

    def loss_and_slopes(free):
        chances, above, below = ordinal_terms(unpacked(free), grades, eta)
        scores = np.bincount(grades, weights * above / chances)[:-1]
        scores -= np.bincount(grades, weights * below / chances)[1:]
        slopes = -np.cumsum(scores[::-1])[::-1] * np.r_[1, np.exp(free[1:])]
        return -weights @ np.log(chances), slopes

    start = np.r_[np.median(eta) - 1, np.zeros(grades.max() - 1)]
    with np.errstate(all="ignore"):
        rough = optimize.minimize(loss_and_slopes, start, jac=True, tol=1e-7).x
        return unpacked(optimize.root(lambda free: loss_and_slopes(free)[1], rough, tol=1e-14).x)


def ordinal_residuals(y, weights, eta):
    grades = np.unique(y, return_inverse=True)[1]
    result = np.empty_like(eta)
    for k, one in enumerate(eta.T):
        thresholds = ordinal_thresholds(grades, weights, one)
        chances, above, below = ordinal_terms(thresholds, grades, one)
        result[:, k] = weights * (below - above) / chances
    return result


def uncensored_before(times, status, weights):
    """Return the Kaplan-Meier curve of censoring just before each time. Events come first."""
    curve = np.ones(len(times))
    for time in np.unique(times[status == 0]):
        censored = weights[(times == time) & (status == 0)].sum()
        curve[times > time] *= 1 - censored / (censored + weights[times > time].sum())
    return curve


def fine_gray_residuals(y, weights, eta):
    """The cause is 1, and ties are Efron's."""
    times, status = y.T
    curve = uncensored_before(times, status, weights)
    risks = weights[:, None] * np.exp(eta - eta.max(axis=0))
    result = (weights * (status == 1))[:, None] + np.zeros_like(eta)
    for time in np.unique(times[status == 1]):
        is_tied = (times == time) & (status == 1)
        at_risk = np.where(times >= time, 1, (status > 1) * curve[is_tied][0] / curve)
        for gone in np.arange(is_tied.sum()) / is_tied.sum():
            rivals = (at_risk - gone * is_tied)[:, None] * risks
            result -= weights[is_tied].mean() * rivals / rivals.sum(axis=0)
    return result


def log_symmetric_sums(eta, count):
    """Return, for each first part of the rows, the log sum of the odds of all subsets by size."""
    sums = np.full((len(eta) + 1, count + 1, *eta.shape[1:]), -np.inf)
    sums[:, 0] = 0
    for i, row in enumerate(eta):
        sums[i + 1, 1:] = np.logaddexp(sums[i, 1:], sums[i, :-1] + row)
    return sums


def conditional_residuals(y, weights, eta):
    """Return those of one matched set, by the recursion of Gail, Lubin and Rubinstein (1981)."""
    cases = int(y.sum())
    if cases in (0, len(y)):
        return np.zeros_like(eta)
    before, after = log_symmetric_sums(eta, cases), log_symmetric_sums(eta[::-1], cases)[::-1]
    of_others = special.logsumexp(before[:-1, :cases] + after[1:, cases - 1 :: -1], axis=1)
    return weights[:, None] * (y[:, None] - np.exp(eta + of_others - before[-1, cases]))
