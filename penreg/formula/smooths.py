"""The columns of `s(x)`: a straight line, and curves whose size falls with their roughness.

The line has a lasso penalty and the curves a group penalty, so an effect is zero, straight or
curved (Chouldechova and Hastie 2015). The curves are splines of a value's position among the
training values. That blends its rank with the value itself, taken on a log scale far from the
median, so that skew and outliers do not distort the curves.
"""

from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats
from penreg.errors import PenregError
from penreg.formula.factors import declared
from penreg.formula.transforms import Remember, column_of, whole_number
from penreg.formula.values import Factor

DEFAULT_DF = 12
MOST_DF = 100
#: The penalty on the norm of the curves' coefficients, where that of the line is 1.
CURVE_WEIGHT = 1.5
# Ranks alone would leave the tails too few knots, so the rest of a position is the tamed value.
_SHARE_OF_RANK = 0.4
# No tie takes more than this share of the ranks, and no gap between values more of the positions.
_LARGEST_SHARE = 0.2
_CAPPING_ROUNDS = 20
# Values that differ by this share of their size are tied but for rounding.
_ROUNDING = 1e-15
# Up to this many values at an end are isolated, if their gap is this many ranges of the others.
_MOST_ISOLATED = 2
_ISOLATING_GAP = 4
_FEWEST_VALUES_TO_ISOLATE = 20
# Positions that correlate with the values by more than this add nothing to the line.
_ALIKE = 0.98
# A curve's standard deviation is its roughness, relative to the smoothest's, to minus this power.
_ROUGHNESS_POWER = 0.2
# A curve with under this share of the largest variance is rounding error.
_LEAST_VARIANCE_SHARE = 1e-10
_CUBIC = 3
_VALUES_AT_ONCE = 2**15


class Distribution(NamedTuple):
    """The different values of a column in order, and each one's share of the weight."""

    values: Floats
    shares: Floats

    @classmethod
    def of(cls, x: Floats, weights: Floats | None) -> "Distribution":
        weights = np.ones(len(x)) if weights is None else weights
        counts = ~np.isnan(x) & (weights > 0)
        if not counts.any():
            raise PenregError("it has no values to learn from.")
        values, places = np.unique(x[counts], return_inverse=True)
        is_last = np.append(np.diff(values) > _ROUNDING * np.abs(values[1:]), True)
        tie_of_value = np.cumsum(is_last) - is_last
        totals = np.bincount(tie_of_value[places], weights[counts])
        return cls(values[is_last], totals / totals.sum())

    def capped_shares(self) -> Floats:
        """Return shares in which a spike leaves room for the other values."""
        return _capped(self.shares)

    def bulk(self) -> Floats:
        """Return the least and the greatest value that is not isolated."""
        values = self.values
        if len(values) < _FEWEST_VALUES_TO_ISOLATE:
            return values[[0, -1]]
        gaps = np.diff(values)
        inner_range = values[-1 - _MOST_ISOLATED] - values[_MOST_ISOLATED]
        is_wide = gaps > _ISOLATING_GAP * inner_range
        n_low = np.flatnonzero(is_wide[:_MOST_ISOLATED]).max(initial=-1) + 1
        n_high = np.flatnonzero(is_wide[::-1][:_MOST_ISOLATED]).max(initial=-1) + 1
        return values[[n_low, -1 - n_high]]

    def covariances(self, columns: Floats) -> Floats:
        means = self.shares @ columns
        covariances = np.zeros((len(means), len(means)))
        for first in range(0, len(columns), _VALUES_AT_ONCE):
            some = slice(first, first + _VALUES_AT_ONCE)
            centred = columns[some] - means
            covariances += (centred.T * self.shares[some]) @ centred
        return covariances


def _capped(sizes: Floats) -> Floats:
    """Return shares in proportion to the sizes, except that none is very large."""
    largest = max(_LARGEST_SHARE, 2 / len(sizes))
    capped = sizes
    for _ in range(_CAPPING_ROUNDS):
        capped = np.minimum(sizes, largest * capped.sum())
    return capped / capped.sum()


class Basis(NamedTuple):
    """Each curve is a spline of the position, which rises smoothly from knot to knot."""

    #: Where the line levels off. Otherwise one wild value would decide its scale, and the
    #: prediction for that row would decide a cross-validation.
    line_ends: Floats
    knots: Floats
    positions: Floats
    #: A row for each B-spline, and a column for each curve.
    coefficients: Floats

    @classmethod
    def from_numbers(cls, numbers: Floats) -> "Basis":
        n_knots, n_splines = numbers[:2].astype(int)
        line_ends, knots, positions, coefficients = np.split(
            numbers[2:], np.cumsum([2, n_knots, n_knots])
        )
        return cls(line_ends, knots, positions, coefficients.reshape(n_splines, -1))

    def to_numbers(self) -> Floats:
        sizes = [len(self.knots), len(self.coefficients)]
        return np.concatenate(
            [sizes, self.line_ends, self.knots, self.positions, self.coefficients.ravel()]
        )

    def position_of(self, x: Floats) -> Floats:
        from scipy.interpolate import PchipInterpolator

        # Cubes must not overflow. A power of 2 changes no digit, so knots stay apart.
        unit = np.exp2(np.floor(np.log2(self.knots[-1] - self.knots[0])))
        return PchipInterpolator(self.knots / unit, self.positions)(x / unit)

    def spline(self) -> Any:
        from scipy.interpolate import BSpline

        degree = len(self.coefficients) - len(self.knots) + 1
        return BSpline(np.pad(self.positions, degree, mode="edge"), self.coefficients, degree)

    def curves(self, x: Floats) -> Floats:
        return self.spline()(self.position_of(x))

    def columns(self, x: Floats) -> Floats:
        """Return the line and then the curves. All are level beyond the training range."""
        line = np.clip(x, *self.line_ends)
        if not self.coefficients.size:
            return line[:, None]
        return np.column_stack([line, self.curves(np.clip(x, self.knots[0], self.knots[-1]))])


def smooth(
    weights: Floats | None,
    remember: Remember,
    x: Any,
    df: Any = None,
    *,
    monotone: Any = None,
    **others: Any,
) -> Floats | Factor:
    """Return the columns of a number. A factor stays as it is, to enter whole."""
    if others or isinstance(df, Factor) or np.ndim(df):
        raise PenregError(
            "it takes one column, df= (the most degrees of freedom) and monotone=. For two "
            "columns, write s(a) + s(b)."
        )
    if isinstance(x, Factor):
        if df is not None or monotone is not None:
            raise PenregError("df and monotone are for numbers. For ordered levels, use steps().")
        return declared(x)
    x = column_of(x)
    df = DEFAULT_DF if df is None else whole_number("df", df, 1, MOST_DF)
    basis = Basis.from_numbers(
        remember(lambda: _basis(Distribution.of(x, weights), df, bool(monotone)).to_numbers())
    )
    return basis.columns(x)


def _basis(distribution: Distribution, df: int, is_monotone: bool) -> Basis:
    values = distribution.values
    if df == 1 or len(values) <= 2:
        return Basis(distribution.bulk(), values[[0, -1]], np.array([0.0, 1.0]), np.zeros((2, 0)))
    if not is_monotone:
        return _by_roughness(distribution, *_knots(distribution, df + 1))
    if len(values) <= df or df == 2:
        return _rising(distribution, *_knots(distribution, df), degree=1)
    return _rising(distribution, *_knots(distribution, df - 1), degree=2)


def _knots(distribution: Distribution, most: int) -> tuple[Floats, Floats]:
    """Return values whose positions are spread evenly from 0 to 1, and those positions."""
    values = distribution.values
    shares = distribution.capped_shares()
    ranks = np.cumsum(shares) - shares / 2
    low, median, high = np.interp([0.25, 0.5, 0.75], ranks, values)
    gaps = _capped(np.diff(np.arcsinh((values - median) / (high - low))))
    tamed = np.append(0, np.cumsum(gaps))
    positions = _SHARE_OF_RANK * _from_0_to_1(ranks) + (1 - _SHARE_OF_RANK) * _from_0_to_1(tamed)
    if len(values) <= most:
        return values, positions
    places = np.interp(np.linspace(0, 1, most), positions, np.arange(len(values)))
    # Where several fall on one value, they move on to its neighbours.
    order = np.arange(most)
    skipped = np.maximum.accumulate(np.rint(places).astype(np.intp) - order)
    chosen = order + np.minimum(skipped, len(values) - most)
    return values[chosen], positions[chosen]


def _from_0_to_1(rising: Floats) -> Floats:
    return (rising - rising[0]) / (rising[-1] - rising[0])


def _by_roughness(distribution: Distribution, knots: Floats, positions: Floats) -> Basis:
    """Return uncorrelated natural cubic splines, smoothest first (Demmler and Reinsch 1975)."""
    splines = Basis(distribution.bulk(), knots, positions, np.eye(len(knots) + _CUBIC - 1))
    bends = splines.spline()(positions, nu=2)
    natural = np.linalg.qr(bends[[0, -1]].T, mode="complete")[0][:, 2:]
    at_values = splines.curves(distribution.values)
    covariances = distribution.covariances(at_values)
    variances, axes = np.linalg.eigh(natural.T @ covariances @ natural)
    is_real = variances > _LEAST_VARIANCE_SHARE * variances[-1]
    whitened = natural @ axes[:, is_real] / np.sqrt(variances[is_real])
    roughness, axes = np.linalg.eigh(_roughness(positions, bends @ whitened))
    curves = whitened @ axes
    curves *= np.where(curves[-1] < at_values.T.dot(distribution.shares) @ curves, -1, 1)
    # The first is the position itself, which has no roughness.
    roughness[0] = roughness[min(1, len(roughness) - 1)] or 1.0
    curves *= (roughness / roughness[0]) ** -_ROUGHNESS_POWER

    line = _from_0_to_1(np.clip(distribution.values, *splines.line_ends))
    pair = np.column_stack([line, at_values @ curves[:, 0]])
    with_line = distribution.covariances(pair)
    repeats_line = with_line[0, 1] ** 2 > _ALIKE**2 * with_line[0, 0] * with_line[1, 1]
    curves = curves[:, 1:] if repeats_line else curves[:, :-1]
    return _centred(splines, curves, distribution.shares @ at_values)


def _roughness(positions: Floats, bends: Floats) -> Floats:
    """Return the integrals of products of second derivatives, which are straight between knots."""
    widths = np.diff(positions)
    middles = (bends[1:] + bends[:-1]) / 2
    changes = np.diff(bends, axis=0)
    return (middles.T * widths) @ middles + (changes.T * widths) @ changes / 12


def _rising(distribution: Distribution, knots: Floats, positions: Floats, degree: int) -> Basis:
    """Return I-splines (Ramsay 1988), whose sum rises wherever their coefficients are positive.

    The norm of those coefficients is in proportion to the root mean square of the sum's slope.
    """
    n_splines = len(knots) + degree - 1
    splines = Basis(distribution.bulk(), knots, positions, np.eye(n_splines))
    padded = splines.spline().t
    widths = padded[degree + 1 : -1] - padded[1 : -degree - 1]
    curves = np.tri(n_splines, n_splines - 1, -1) * np.sqrt(widths)
    at_values = splines.curves(distribution.values)
    curves /= np.sqrt(np.linalg.eigvalsh(distribution.covariances(at_values @ curves))[-1])
    return _centred(splines, curves, distribution.shares @ at_values)


def _centred(splines: Basis, curves: Floats, spline_means: Floats) -> Basis:
    """B-splines add up to 1, so a shift of all their coefficients shifts the curve."""
    return splines._replace(coefficients=curves - spline_means @ curves)
