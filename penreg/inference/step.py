"""One Newton step from a lasso fit, along each column's nodewise residual.

With z the residual of column x, r the lasso's residual and H the projection on the other selected
columns, the step is `z @ r / (z @ (I - H) @ x)`. The usual formula leaves H out, and so undoes too
little of the shrinkage: the other selected columns have absorbed part of x. Where the loss is far
from quadratic along that step, `lines` corrects its length.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.inference.blocks import INTERCEPT, Block
from penreg.inference.corners import evened, is_in_few_rows
from penreg.inference.cosines import Cosines
from penreg.inference.covariance import Covariance, Influence
from penreg.inference.estimates import Request
from penreg.inference.expansion import (
    LEAST_VARIANCE,
    Expansion,
    Variables,
    inverse_root,
    is_aliased,
    reciprocal,
)
from penreg.inference.lines import Line
from penreg.inference.nodewise import Nodewise
from penreg.inference.references import references_among
from penreg.parallel import thread_map
from penreg.solver import Problem, Solutions

#: For a whole table, time and memory grow with the square of the number of columns.
MOST_COLUMNS = 6000
# With so many rows, the nodewise lassos would differ little from least squares.
_ROWS_PER_COLUMN_IF_EXACT = 10
# Each wanted column reads about so many rows of the cosines.
_ROWS_READ = 30
# Columns such as a year and its square are in every regression, if each has so many rows.
_ROWS_PER_CURVE_COLUMN = 10
_COLUMNS_PER_TASK = 128
# A correlation of two estimates. Levels of equal size have 0.5.
_MOSTLY_SHARED = 0.8


class _Steps(NamedTuple):
    """For each column of a term: its coefficient in the lasso, and the way on from there."""

    starts: Floats
    scores: Floats
    #: The information of each direction with its own column.
    overlaps: Floats
    #: A sparse row of coefficients for each column, if there are several.
    directions: Any


def _in_curves(request: Request, columns: Indices, n_rows: int) -> Mask:
    """Flag columns such as a year and its square, as the rows allow. No lasso would find them."""
    layout = request.layout
    flags = np.append(layout.is_in_curve[layout.term_of_column], False)[columns]
    return flags & (_ROWS_PER_CURVE_COLUMN * np.count_nonzero(flags) <= n_rows)


class Step:
    """Everything here is by position among the usable variables, scaled to unit information."""

    def __init__(
        self, problem: Problem, start: Solutions, request: Request, is_clear: Mask
    ) -> None:
        """The columns of X in `is_clear` are surely in the model, as if they were forced in."""
        self._request = request
        self._fit = Expansion(problem, problem.predictors(start))
        fit = evened(self._fit) if is_in_few_rows(self._fit) else self._fit
        self._variables = variables = Variables(fit)
        #: The column of X at each position, and -1 for the ones.
        self.columns = variables.index - 1
        size = len(self.columns)
        n_rows = problem.rows_used() - problem.fixed_df
        self.is_exact = size <= min(n_rows / _ROWS_PER_COLUMN_IF_EXACT, MOST_COLUMNS)
        n_read = _ROWS_READ * sum(map(len, request.terms))
        is_whole = self.is_exact or size <= min(n_read, MOST_COLUMNS + 1)
        self._cosines = Cosines(variables, is_whole)
        self._scales = scales = self._cosines.scales
        self._units = np.append(0, problem.scaling.inverse_scale)[variables.index] * scales
        self._scores = -variables.products(fit.slopes[None])[0] * scales
        self._point = problem.as_points(start)[0, variables.index] * reciprocal(scales)
        self._is_free = problem.penalty.lasso[variables.index] == 0
        self._is_free |= np.append(is_clear, False)[self.columns]
        self.active = np.flatnonzero((self._point != 0) | self._is_free)
        self._is_forced_regressor = self._is_free | _in_curves(request, self.columns, n_rows)

        root, null_space = inverse_root(self._cosines.among(self.active))
        self._inverse = root @ root.T
        self._is_aliased = is_aliased(null_space)
        axes = variables.lines(root.T * scales[self.active], self.active)
        has_baseline = not fit.family.is_sum_over_rows
        self.covariance = Covariance(fit, axes, root.shape[1], request, is_overfitted=has_baseline)
        # A baseline hazard or thresholds overfit with the selected columns, which narrows errors.
        # They widen as HC3's would.
        left = 1 - root.shape[1] / n_rows if has_baseline else 1.0
        self._overfit = 1 / left**2
        if self.is_exact:
            root, null_space = inverse_root(self._cosines.among(np.arange(size)))
            self._exact_residuals = root @ root.T * ~is_aliased(null_space)[:, None]
            return
        # A column that lives on a few heavy rows has large cosines with the others by chance.
        heaviness = variables.squares(fit.information**2)
        heaviness *= reciprocal(variables.squares(fit.information))
        total = fit.information.sum() * n_rows / problem.rows_used()
        self._effective_rows = np.maximum(total * reciprocal(heaviness), 1)
        self._sums = self._cosines.of_combinations(self._sums_of_dummies())

    def _sums_of_dummies(self) -> Any:
        """Return the factors' sums, as sparse rows of coefficients by position."""
        layout = self._request.layout
        is_usable = np.zeros(len(layout.columns) + 1, dtype=bool)
        is_usable[self.columns] = self._units > 0
        sums = references_among(layout, is_usable[:INTERCEPT]).sums
        # The ones have no unit, so they get no coefficient.
        by_position = sums[:, self.columns].multiply(reciprocal(self._units)).tocsr()
        by_position.eliminate_zeros()
        return by_position

    def clarities(self) -> Floats:
        """Return how many errors from 0 each column of X is, in a step on the selected ones."""
        active = self.active
        values = self._point[active] + self._inverse @ self._scores[active]
        errors = np.sqrt(self.covariance.scale * self._inverse.diagonal())
        clarities = np.zeros(len(self._request.layout.columns) + 1)
        clarities[self.columns[active]] = np.abs(values) * reciprocal(errors)
        return clarities[:INTERCEPT]

    def blocks(self, terms: list[Indices]) -> list[Block]:
        """Return the estimates for these sets of columns of X."""
        position_of = np.full(len(self._request.layout.columns) + 1, -1)
        position_of[self.columns] = np.arange(len(self.columns))
        # The intercept's place is the last.
        position_of[-1] = -1
        tasks: list[list[Indices]] = []
        n_columns = _COLUMNS_PER_TASK
        for term in terms:
            positions = position_of[term]
            positions = positions[positions >= 0]
            if not len(positions):
                continue
            if n_columns >= _COLUMNS_PER_TASK:
                tasks.append([])
                n_columns = 0
            tasks[-1].append(positions)
            n_columns += len(positions)
        found = thread_map(self._blocks, tasks, self._request.tuning.n_threads)
        return list(chain.from_iterable(found))

    def _blocks(self, terms: list[Indices]) -> list[Block]:
        from scipy import sparse

        positions = np.concatenate(terms)
        if self.is_exact:
            residuals = projected = sparse.csr_array(self._exact_residuals[positions])
        else:
            term_of = np.append(self._request.layout.term_of_column, -1)[self.columns]
            nodewise = Nodewise(
                self._cosines, self._sums, self._is_forced_regressor, term_of, self._effective_rows
            )
            residuals = nodewise.residuals(positions)
            projected = self._off_the_selected(residuals, positions)
        overlaps = projected.multiply(self._cosines.rows(positions)).sum(axis=1)
        scores = residuals @ self._scores
        is_known = overlaps >= LEAST_VARIANCE
        projected = projected[np.flatnonzero(is_known)]
        lines = self._lines(projected)
        scores = scores[is_known]
        overlaps = overlaps[is_known]
        blocks = []
        begin = 0
        for term in terms:
            kept = term[is_known[begin : begin + len(term)]]
            first = np.count_nonzero(is_known[:begin])
            begin += len(term)
            if not len(kept):
                continue
            own = slice(first, first + len(kept))
            directions = projected[own] if len(kept) > 1 else None
            steps = _Steps(self._point[kept], scores[own], overlaps[own], directions)
            block = self._block(kept, steps, islice(lines, len(kept)))
            if directions is not None and not self._fit.family.is_quadratic:
                block = self._with_test_of_contrasts(block, kept, steps)
            blocks.append(block)
        return blocks

    def _lines(self, directions: Any) -> Iterator[Floats]:
        return chain.from_iterable(self._variables.lines(directions.multiply(self._scales).tocsr()))

    def _products(self, directions: Any) -> Floats:
        support = np.unique(directions.indices)
        dense = directions[:, support].toarray()
        return np.asarray(dense @ self._cosines.among(support) @ dense.T)

    def _with_test_of_contrasts(self, block: Block, positions: Indices, steps: _Steps) -> Block:
        """Test a term from its best known column, if the others share most of its error.

        They do where the reference level is rare. Each search then stops where those few rows
        have it stop, and loses what the other levels say of each other.
        """
        from scipy import sparse

        products = self._products(steps.directions)
        sizes = np.sqrt(products.diagonal())
        gains = self._units[positions] / steps.overlaps
        best = np.argmin(gains * sizes)
        is_shared = np.abs(products[best]) > _MOSTLY_SHARED * sizes * sizes[best]
        is_shared[best] = False
        if not is_shared.any():
            return block
        # Each such direction loses its projection on the best one.
        mixing = np.eye(len(positions))
        mixing[is_shared, best] = -products[is_shared, best] / products[best, best]
        contrasts = steps._replace(
            starts=mixing @ (steps.starts * steps.overlaps) / steps.overlaps,
            scores=mixing @ steps.scores,
            directions=sparse.csr_array(mixing) @ steps.directions,
        )
        found = self._block(positions, contrasts, self._lines(contrasts.directions))
        back = np.linalg.inv(mixing) * np.outer(gains, 1 / gains)
        covariance = back @ found.covariance @ back.T
        coherent = back @ found.values
        return replace(block, coherent=coherent, covariance=covariance, joint_df=found.joint_df)

    def _block(self, positions: Indices, steps: _Steps, lines: Iterator[Floats]) -> Block:
        values = np.empty(len(positions))
        variances = np.empty(len(positions))

        def influences() -> Iterator[Influence]:
            for k, on_rows in enumerate(lines):
                j = positions[k]
                start = steps.starts[k]
                # What the coefficient gains for each unit of length.
                gain = self._variables.fit.along(on_rows) / steps.overlaps[k]
                line = Line(self._fit, on_rows, steps.scores[k], self.covariance.scale)
                length, end, information = line.step(start / gain)
                values[k] = self._units[j] * (start + gain * length)
                gain *= self._units[j]
                variances[k] = self._overfit * gain**2 / information
                is_fitted = bool(self._point[j]) or self._is_free[j]
                yield Influence(on_rows * (gain / information), end, is_fitted)

        sandwich = self.covariance.sandwich(influences(), len(positions))
        inverse = np.sqrt(np.outer(variances, variances))
        if steps.directions is not None:
            products = self._products(steps.directions)
            inverse *= products / np.sqrt(np.outer(products.diagonal(), products.diagonal()))
        return self.covariance.block(self.columns[positions], values, inverse, sandwich)

    def _off_the_selected(self, residuals: Any, positions: Indices) -> Any:
        """Return `(I - H) @ z` for each residual z; a column's own H leaves that column out."""
        from scipy import sparse

        active = self.active
        inverse = self._inverse
        fits = residuals @ self._cosines.rows(active).T @ inverse
        for row, own in zip(*np.nonzero(positions[:, None] == active), strict=True):
            if not self._is_aliased[own]:
                fits[row] -= fits[row, own] / inverse[own, own] * inverse[own]
        starts = np.arange(len(positions) + 1) * len(active)
        parts = (fits.ravel(), np.tile(active, len(positions)), starts)
        return residuals - sparse.csr_array(parts, shape=residuals.shape)
