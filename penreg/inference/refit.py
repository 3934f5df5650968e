"""The fit without a penalty on some columns, with its errors: the usual regression table."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask, reciprocal
from penreg.errors import PenregError, listing
from penreg.inference import firth
from penreg.inference.blocks import INTERCEPT, Block
from penreg.inference.corners import evened, steadied
from penreg.inference.covariance import Covariance, Influence
from penreg.inference.estimates import Request, plain
from penreg.inference.expansion import Expansion, Variables, inverse_root, is_aliased
from penreg.matrices.base import Matrix
from penreg.matrices.dense import Dense
from penreg.solver import Problem, Solutions, pose, solve

# Where rows separate, a ridge this faint leaves huge estimates to the columns that separate them,
# and the others as they would be in the limit.
_FAINT_RIDGE = 1e-8
# A bias of so many standard errors takes the coverage of a 95% interval to 94%.
_MOST_BIAS = 0.3
# A rare level is biased too, but its interval holds. So only effects of so many errors count.
_CLEAR = 2.5
# The bias, in standard errors, grows as columns / sqrt(events). With so many it needs no check.
_EVENTS_PER_SQUARED_COLUMN = 2
_EVENTS_PER_COLUMN = 10
_SHAPE_TOLERANCE = 1e-5
_MOST_SHAPES = 20


class Refit(NamedTuple):
    blocks: list[Block]
    #: What the estimates are, as in "least squares".
    estimator: str
    #: `Covariance.statement`.
    errors: str
    #: Why the loss has no finite minimum, if it has none.
    failure: str | None
    notes: list[str]


class _Fit:
    """A point on the usable variables, with the inverse information there."""

    def __init__(self, expansion: Expansion, point: Floats) -> None:
        self.expansion = expansion
        self.variables = Variables(expansion)
        self.point = point
        #: The variables that are reported as 0, since only Firth's penalty gave them their sign.
        self.is_reversed = np.zeros(len(point), dtype=bool)
        information = self.variables.information()
        #: What takes each variable to an information of 1.
        self.scales = np.sqrt(reciprocal(information.diagonal()))
        root, self.null_space = inverse_root(information * np.outer(self.scales, self.scales))
        self.root = root * self.scales[:, None]
        if len(point) and not root.size:
            raise PenregError("the loss has no curvature at its minimum, so it gives no errors.")
        self.scale = expansion.scale(root.shape[1])
        self.errors = np.sqrt(self.scale) * np.linalg.norm(self.root, axis=1)

    @classmethod
    def of(cls, problem: Problem, solution: Solutions) -> "_Fit":
        expansion = Expansion(problem, problem.predictors(solution))
        point = problem.as_points(solution)[0, Variables(expansion).index]
        if problem.family.has_corner:
            even = cls(evened(expansion), point)
            # These have a weighted mean square of 1.
            axes = even.root.T * np.sqrt(expansion.information.sum())
            expansion = steadied(expansion, even.variables.lines(axes))
        return cls(expansion, point)

    def by_firth(self) -> "_Fit":
        step = firth.firths_step(self.variables, self.root, self.scale)
        return _Fit(self.expansion.moved(self.variables.line(step)), self.point + step)


def refit(
    problem: Problem,
    columns: Indices,
    request: Request,
    rows: Indices | None = None,
    corrects_bias: bool = True,
) -> Refit:
    """Fit these columns of X, given in order, and return the blocks of `request` among them.

    With `corrects_bias`, Firth's estimate replaces one that is infinite or clearly biased.
    """
    ridge, solution = _solved(_on_columns(problem, columns, rows))
    failure = None if len(solution) else str(solution.ending)
    if failure and problem.family.is_quadratic:
        # No rows can separate, so a ridge would only shrink the estimates.
        raise PenregError(f"least squares has no solution: {failure}")
    if failure:
        solution = _ridge_solution(ridge, _FAINT_RIDGE)
    fit = _Fit.of(ridge, solution)
    estimator = "least squares" if problem.family.is_quadratic else "maximum likelihood"
    if problem.family.has_dispersion and problem.family.variance(np.ones(1)) is None:
        estimator = "M-estimation"
    notes = []
    is_separated = failure is not None and fit.expansion.is_on_link
    if corrects_bias and is_separated and not problem.outcome.groupings:
        fit = _finite(ridge, fit.point)
        estimator = "Firth's penalized likelihood"
        notes = _on_separation(fit)
    elif corrects_bias and not failure and (bias := _clear_bias(fit)) is not None:
        if problem.outcome.groupings:
            # The correction of Fernandez-Val and Weidner (2016).
            fit.point = fit.point - bias
            estimator = "bias-corrected maximum likelihood"
        else:
            fit = fit.by_firth()
            estimator = "Firth's penalized likelihood"
        notes.append("With so few events a column, maximum likelihood would exaggerate effects.")
    request = request if rows is None else request.on_rows(rows)
    if is_separated and request.cov == "robust":
        # Rows that are predicted perfectly have no residuals, so a sandwich sees no noise in them.
        request = replace(request, cov=None)
    axes = fit.variables.lines(fit.root.T)
    covariance = Covariance(fit.expansion, axes, fit.root.shape[1], request)
    blocks = _blocks(fit, covariance, columns, request.terms)
    return Refit(blocks, estimator, covariance.statement, failure, notes)


def values_of(matrix: Matrix, columns: Indices) -> Floats:
    """Return a few columns as the user gave them, with their origin."""
    values = matrix.columns(columns).to_array()
    return values if matrix.origin is None else values + matrix.origin[columns]


def with_further_columns(
    problem: Problem, columns: Indices, further: Mapping[str, Floats]
) -> Problem:
    """Return a problem on a few columns of X, followed by some others with these names."""
    values = np.column_stack([values_of(problem.matrix, columns), *further.values()])
    names = (*(problem.settings.names[j] for j in columns), *further)
    settings = replace(plain(problem, None), names=names)
    return pose(Dense.near_zero(values), problem.outcome, problem.family, settings)


def _on_columns(problem: Problem, columns: Indices, rows: Indices | None) -> Problem:
    """Return a ridge on these columns and rows."""
    matrix = problem.matrix
    outcome = problem.outcome
    products = problem.products if rows is None else None
    if len(columns) < matrix.shape[1]:
        # `Matrix.columns` forgets the origin, on which an intercept or its absence depends.
        is_far = matrix.origin is not None and matrix.origin[columns].any()
        matrix = Dense.near_zero(values_of(matrix, columns)) if is_far else matrix.columns(columns)
        products = None
    if rows is not None:
        matrix = matrix.rows(rows)
        outcome = outcome[rows].reweighted()
    factors = problem.settings.factors
    if factors is not None:
        factors = np.where(factors[columns] < np.inf, 1.0, np.inf)
    names = tuple(problem.settings.names[j] for j in columns)
    settings = replace(plain(problem, factors), names=names, alpha=0.0, lambda_scale="mean")
    return pose(matrix, outcome, problem.family, settings, products)


def _solved(ridge: Problem) -> tuple[Problem, Solutions]:
    """Solve at lambda 0, in turn with a likelihood's own shape, such as theta."""
    solution = solve(ridge, np.zeros(1))
    family = ridge.family
    if not family.without_estimate().lacks_estimate or family.has_corner or ridge.outcome.groupings:
        return ridge, solution
    for _ in range(_MOST_SHAPES):
        if not len(solution):
            break
        eta = ridge.predictors(solution)
        family = ridge.family.with_estimate(eta, ridge.outcome, len(solution.columns))
        if np.allclose(family.shape, ridge.family.shape, rtol=_SHAPE_TOLERANCE, atol=0):
            break
        ridge = pose(ridge.matrix, ridge.outcome, family, ridge.settings)
        solution = solve(ridge, np.zeros(1))
    return ridge, solution


def _ridge_solution(ridge: Problem, lam: float) -> Solutions:
    solution = solve(ridge, np.array([lam]))
    if not len(solution):
        raise PenregError(str(solution.ending))
    return solution


def _finite(ridge: Problem, limit: Floats) -> _Fit:
    """Return Firth's fit, given the huge estimates of one that separates the rows."""
    fit = _Fit.of(ridge, _ridge_solution(ridge, 1 / ridge.outcome.trials)).by_firth()
    # The penalty adds half an event to a few rows that have none, and so can find a raised risk.
    is_reversed = (fit.point * limit < 0) & (np.abs(fit.point) > fit.errors)
    fit.is_reversed = is_reversed & (fit.variables.index > 0)
    return fit


def _on_separation(fit: _Fit) -> list[str]:
    notes = [
        "The data show separation: some rows can be predicted perfectly, so maximum likelihood "
        "has no finite estimate. The columns concerned may have much larger effects than shown."
    ]
    if fit.is_reversed.any():
        names = fit.expansion.problem.settings.names
        shown = listing([names[j - 1] for j in fit.variables.index[fit.is_reversed]])
        notes.append(f"Shown as no effect: {shown}. Firth's estimate points against the data.")
    return notes


def _clear_bias(fit: _Fit) -> Floats | None:
    """Return the leading term of the estimates' bias, if it exaggerates a clear effect."""
    expansion = fit.expansion
    is_slope = fit.variables.index > 0
    size = np.count_nonzero(is_slope) + expansion.problem.fixed_df
    enough = max(_EVENTS_PER_COLUMN * size, _EVENTS_PER_SQUARED_COLUMN * size**2)
    if expansion.family.has_dispersion or not is_slope.any():
        return None
    if round(expansion.family.informative_rows(expansion.outcome)) >= enough:
        return None
    bias = -fit.scale * fit.root @ firth.penalty_slopes(fit.variables, fit.root)
    is_clear = is_slope & (np.abs(fit.point) > _CLEAR * fit.errors) & ~is_aliased(fit.null_space)
    is_exaggerated = bias * np.sign(fit.point) > _MOST_BIAS * fit.errors
    return bias if (is_clear & is_exaggerated).any() else None


def _contrasts(fit: _Fit, positions: Indices) -> tuple[Floats, Mask]:
    """Return what takes the variables to these coefficients, and flag those that it determines.

    Where columns are aliased, it keeps the part of the coefficients that the data determine.
    """
    problem = fit.expansion.problem
    index = fit.variables.index
    units = np.append(1, problem.scaling.inverse_scale)[index]
    contrasts = np.zeros((len(positions), len(index)))
    contrasts[np.arange(len(positions)), positions] = units[positions]
    if index[positions[0]] == 0:
        origin = 0.0 if problem.matrix.origin is None else problem.matrix.origin
        contrasts[0, 1:] = -(problem.scaling.centre + origin)[index[1:] - 1] * units[1:]
    if not fit.null_space.size:
        return contrasts, np.ones(len(positions), dtype=bool)
    scaled = contrasts * fit.scales
    sizes = np.linalg.norm(scaled, axis=1, keepdims=True)
    unknown = scaled @ fit.null_space * reciprocal(sizes)
    axes, amounts, _ = np.linalg.svd(unknown)
    known = axes[:, np.count_nonzero(is_aliased(amounts[:, None])) :]
    is_known = ~is_aliased(unknown) & (sizes[:, 0] > 0)
    return sizes * known @ known.T @ (contrasts * reciprocal(sizes)), is_known


def _blocks(
    fit: _Fit, covariance: Covariance, columns: Indices, terms: list[Indices]
) -> list[Block]:
    problem = fit.expansion.problem
    fitted = np.append(INTERCEPT, columns)[fit.variables.index]
    position_of = {column: position for position, column in enumerate(fitted.tolist())}
    wanted = []
    for term in terms:
        positions = np.array([position_of[j] for j in term.tolist() if j in position_of])
        if len(positions):
            wanted.append((positions, *_contrasts(fit, positions)))
    wanted = [parts for parts in wanted if parts[1].any()]
    if not wanted:
        return []
    roots = [contrasts @ fit.root for _, contrasts, _ in wanted]
    lines = chain.from_iterable(fit.variables.lines(np.concatenate(roots) @ fit.root.T))
    blocks = []
    for (positions, contrasts, is_known), root in zip(wanted, roots, strict=True):
        values = contrasts @ fit.point
        if fitted[positions[0]] == INTERCEPT:
            values += problem.y_origin
        values[fit.is_reversed[positions]] = 0
        influences = map(Influence, islice(lines, len(positions)))
        sandwich = covariance.sandwich(influences, len(positions)) if covariance.is_robust else None
        block = covariance.block(fitted[positions], values, root @ root.T, sandwich)
        blocks.append(replace(block, errors=np.where(is_known, block.errors, np.nan)))
    return blocks
