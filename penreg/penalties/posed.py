"""A penalty as the solver sees it: weights on its variables, with the routines of a `Penalty`."""

import functools
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.penalties.base import ElasticNet, Penalty
from penreg.penalties.concave import add_remainder
from penreg.penalties.lasso import LASSO
from penreg.penalties.sweeps import Addresses, Space, evaluate, new_space, sweep_in
from penreg.penalties.weights import Routine, Weights
from penreg.simd.compiled import call, in_place_kernel, kernel
from penreg.simd.panels import put
from penreg.simd.vectors import LANES, filled

ELASTIC_NET = ElasticNet()
_NOTHING = np.zeros(0)
#: The rows of the table that `PosedPenalty.of` takes, for a variable that no option mentions.
PLAIN_WEIGHTS = np.array([[1], [1], [-np.inf], [np.inf], [1]])


class Strengths(NamedTuple):
    """For each lambda: what multiplies the norm and the ridge, and the violation allowed."""

    l1: Floats
    l2: Floats
    tolerances: Floats

    @classmethod
    def of_one(cls, l1: float, l2: float, tolerance: float) -> "Strengths":
        return cls(*np.array([[l1], [l2], [tolerance]], dtype=float))

    def at(self, rows: slice) -> "Strengths":
        return Strengths(self.l1[rows], self.l2[rows], self.tolerances[rows])


class Evaluation(NamedTuple):
    """A `Sweep` at a single point."""

    value: float
    slopes: Floats
    isotropic: Floats
    radial: Floats


@functools.cache
def _addresses(evaluate: Routine, remainder: Routine | None) -> Addresses:
    if remainder is None:
        return Addresses(evaluate())
    return Addresses(evaluate(), remainder(), add_remainder())


class PosedPenalty:
    """`Weights` describes the arrays."""

    def __init__(self, weights: Weights, kind: Penalty = ELASTIC_NET) -> None:
        self.weights = weights
        self.kind = kind
        self.starts = weights.starts
        self.lasso = weights.lasso
        self.ridge = weights.ridge
        self.lower = weights.lower
        self.upper = weights.upper
        self.units = weights.units
        self.n_groups = len(weights.starts) - 1
        self.has_groups = self.n_groups < len(weights.lasso)
        self._inverse_lasso: Floats | None = None
        self.norm = kind.norm if self.has_groups else LASSO

    @classmethod
    def of(cls, starts: Indices, table: Floats, kind: Penalty = ELASTIC_NET) -> "PosedPenalty":
        """`table` has rows of lasso and ridge weights, lower and upper bounds, and units."""
        lasso, ridge, lower, upper, units = table
        return cls(
            Weights(starts, lasso, ridge, lower, upper, units, _NOTHING, kind.parameter), kind
        )

    @classmethod
    def lasso_on(cls, lasso: Floats) -> "PosedPenalty":
        """Return the plain lasso with these weights, and no bounds."""
        table = PLAIN_WEIGHTS.repeat(len(lasso), axis=1)
        table[0] = lasso
        return cls.of(np.arange(len(lasso) + 1), table)

    def with_weights(self, **changes: Any) -> "PosedPenalty":
        return PosedPenalty(self.weights._replace(**changes), self.kind)

    @property
    def addresses(self) -> Addresses:
        return _addresses(self.norm.evaluate, self.kind.remainder)

    @property
    def sizes(self) -> Indices:
        return self.starts[1:] - self.starts[:-1]

    def of_groups(self, per_variable: Floats) -> Floats:
        """Return the value that the variables of each group share."""
        return per_variable[self.starts[:-1]] if self.has_groups else per_variable

    def of_variables(self, per_group: Any) -> Any:
        return per_group.repeat(self.sizes) if self.has_groups else per_group

    def variables_in(self, groups: Mask) -> Indices:
        return self.of_variables(groups).nonzero()[0]

    def any_in_group(self, flags: Mask) -> Mask:
        return np.logical_or.reduceat(flags, self.starts[:-1]) if self.has_groups else flags

    def unpenalized(self) -> Mask:
        """Return the groups that are in every model."""
        return self.any_in_group((self.lasso == 0) & (self.lower < self.upper))

    def is_free(self, x: Floats) -> Mask:
        """Flag the variables that `x` holds neither at 0 nor at a bound."""
        return ((x != 0) | (self.lasso == 0)) & (self.lower < x) & (x < self.upper)

    def lengths(self, values: Floats) -> Floats:
        """Return each group's Euclidean norm."""
        if not self.has_groups:
            return np.abs(values)
        return np.sqrt(np.add.reduceat(values**2, self.starts[:-1]))

    def part(self, groups: Mask) -> "PosedPenalty":
        variables = self.variables_in(groups)
        starts = np.arange(len(variables) + 1)
        if self.has_groups:
            starts = np.append(0, np.cumsum(self.sizes[groups]))
        curvatures = self.weights.null_curvatures
        weights = Weights(
            starts,
            self.lasso[variables],
            self.ridge[variables],
            self.lower[variables],
            self.upper[variables],
            self.units[variables],
            curvatures[variables] if len(curvatures) else curvatures,
            self.weights.parameter,
        )
        return PosedPenalty(weights, self.kind)

    def without_norm(self) -> "PosedPenalty":
        """Return the same penalty for l1 = 0, at which only its ridge and bounds matter."""
        if not self.has_groups:
            return PosedPenalty(self.weights)
        # The tolerance is for the length of a whole group.
        units = self.units * self.of_variables(np.sqrt(self.sizes))
        return PosedPenalty(self.weights._replace(starts=np.arange(len(units) + 1), units=units))

    def without_remainder(self) -> "PosedPenalty":
        """Return the convex part of a concave penalty."""
        return PosedPenalty(self.weights)

    def remainder_gradient(self, l1: float, x: Floats) -> Floats:
        no_bound = np.full(len(x), np.inf)
        whole = self.with_weights(lower=-no_bound, upper=no_bound)
        no_loss = np.zeros(len(x))
        of_norm = whole.without_remainder().evaluate(l1, 0.0, x, no_loss).slopes
        return whole.evaluate(l1, 0.0, x, no_loss).slopes - of_norm

    def dual_norms(self, gradient: Floats, l1: float = 0.0) -> Floats:
        """Return the size of each group's gradient at 0, as `Norm.dual_norms` does."""
        out = np.empty(len(gradient))
        _dual_norms(self.norm.dual_norms(), self.weights, gradient, l1, out)
        return out[: self.n_groups]

    def entry_shares(self, gradient: Floats, l1: float) -> Floats:
        """Return each penalized group's dual norm over its threshold; above 1, it leaves 0."""
        return self._over_thresholds(self.dual_norms(gradient, l1), l1)

    def _over_thresholds(self, by_group: Floats, l1: float) -> Floats:
        if self._inverse_lasso is None:
            lasso = self.of_groups(self.lasso)
            self._inverse_lasso = 1 / np.where(lasso > 0, lasso, np.inf)
        by_group *= self._inverse_lasso
        by_group *= 1 / l1
        return by_group

    def first_entry(self, gradient: Floats) -> float:
        """Return the l1 below which some penalized group leaves 0, at this gradient."""
        return float(self._over_thresholds(self.dual_norms(gradient), 1.0).max())

    def evaluate(self, l1: float, l2: float, x: Floats, gradient: Floats) -> Evaluation:
        """Return the penalty at one point, where the loss has this gradient."""
        slopes = np.array(gradient)
        isotropic, radial = np.zeros((2, self.n_groups))
        point = np.ascontiguousarray(x)
        ridges = np.full(LANES, float(l2))
        space = new_space(self.weights, self.addresses)
        value = _evaluate_one(
            self.weights, self.addresses, space, l1, ridges, point, slopes, isotropic, radial
        )
        return Evaluation(value, slopes, isotropic, radial)

    def curvature(self, l1: float, l2: float, x: Floats, free: Indices) -> tuple[Floats, Floats]:
        """Return the Hessian in some free variables, leaving out any curvature that is negative.

        It is `diag(diagonal) - radial.T @ radial`, where `radial` has a row for each group.
        """
        diagonal, entries, group = self.curvature_by_group(l1, l2, x, free)
        if not (self.has_groups and l1 > 0):
            return diagonal, np.zeros((0, len(free)))
        used, row = np.unique(group, return_inverse=True)
        radial = np.zeros((len(used), len(free)))
        radial[row, np.arange(len(free))] = entries
        return diagonal, radial

    def curvature_by_group(
        self, l1: float, l2: float, x: Floats, free: Indices
    ) -> tuple[Floats, Floats, Indices]:
        """Return that diagonal, the one entry in each column of `radial`, and its group."""
        diagonal = l2 * self.ridge[free]
        if not (self.has_groups and l1 > 0):
            return diagonal, np.zeros(len(free)), free
        found = self.evaluate(l1, l2, x, np.zeros(len(x)))
        group = self.starts.searchsorted(free, side="right") - 1
        across = np.maximum(found.isotropic[group], 0)
        lengths = self.lengths(x)[group]
        lengths[lengths == 0] = 1
        lost_along = np.clip(-found.radial[group] * lengths**2, 0, across)
        return diagonal + across, np.sqrt(lost_along) * x[free] / lengths, group


@in_place_kernel
def _dual_norms(address: int, weights: Weights, gradient: Floats, l1: float, out: Floats) -> None:
    call(address, (weights, gradient, l1, out))


@in_place_kernel
def _evaluate_one(
    weights: Weights,
    addresses: Addresses,
    space: Space,
    l1: float,
    l2: Floats,
    x: Floats,
    slopes: Floats,
    isotropic: Floats,
    radial: Floats,
) -> float:
    sweep = sweep_in(space, weights, addresses)
    put(sweep.l1, 0, filled(l1))
    for j in range(len(x)):
        put(sweep.points, j, filled(x[j]))
        put(sweep.slopes, j, filled(slopes[j]))
    evaluate(weights, addresses, l2, sweep)
    for j in range(len(x)):
        slopes[j] = sweep.slopes[j, 0]
    for group in range(min(len(isotropic), len(sweep.isotropic))):
        isotropic[group] = sweep.isotropic[group, 0]
        radial[group] = sweep.radial[group, 0]
    return sweep.values[0]


@kernel
def subtract_radial(system: Floats, radial: Floats) -> None:
    """Subtract `radial.T @ radial`, for rows as sparse as those of `PosedPenalty.curvature`."""
    for row in radial:
        for i in range(len(row)):
            if row[i] != 0:
                for j in range(len(row)):
                    system[i, j] -= row[i] * row[j]
