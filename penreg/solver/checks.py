"""Check the optimality conditions on the blocks outside a working set, all of which are at 0."""

from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.compiled import kernel, subroutine
from penreg.lanes.vectors import LANES
from penreg.penalty import Penalty
from penreg.solver.losses import Loss
from penreg.solver.row_loss import RowLoss
from penreg.solver.steps import Search

NOTHING = np.zeros(0, dtype=np.intp)
# Rounding is given up once it leaves this share of the blocks in doubt.
_MOST_DOUBTFUL = 0.1


class Verdict(NamedTuple):
    """For each lambda, the gradient on all variables and the worst violation."""

    gradients: Floats
    violations: Floats
    #: The blocks that are at fault at the first lambda that fails.
    missed: Indices = NOTHING
    is_exact: bool = True


class Checker:
    """On a large dense matrix, a block is cleared by its rounded gradient and a bound on the error.

    Only those that this leaves in doubt have their exact gradient found.
    """

    def __init__(self, loss: Loss, penalty: Penalty, n_lambdas: int) -> None:
        self._loss, self._penalty = loss, penalty
        firsts = penalty.starts[:-1] if penalty.has_groups else slice(None)
        # The third row is what a block's gradient may be off by, for each 1 of a lambda's error.
        self._by_block = np.zeros((3, len(penalty.starts) - 1))
        self._by_block[0], self._by_block[1] = penalty.lasso[firsts], penalty.units[firsts]
        self._rounded: RowLoss | None = None
        if isinstance(loss, RowLoss) and loss.matrix.is_worth_rounding(n_lambdas // LANES):
            self._rounded, self._by_block[2] = loss, penalty.block_norms(loss.rounding_units())

    def verdict(self, part: Loss, blocks: Mask, search: Search) -> Verdict:
        """Judge a search on `part`, which has these blocks."""
        loss, no_errors = self._rounded, np.zeros(len(search.points))
        if loss is None:
            gradients = self._loss.gradients_at(part, search.points)
            return self._judged(search, blocks, gradients, no_errors)[0]
        residuals = loss.residuals_at(part, search.points)
        gradients, errors = loss.rounded_gradients(residuals)
        verdict, is_clear = self._judged(search, blocks, gradients, errors)
        if len(verdict.missed):
            doubtful = self._penalty.variables_of(~is_clear)
            gradients[:, doubtful] = loss.part(doubtful).gradients(residuals)
            verdict = self._judged(search, is_clear, gradients, no_errors)[0]
            if len(doubtful) > _MOST_DOUBTFUL * len(loss.variables):
                self._rounded = None
        return verdict._replace(is_exact=False)

    def _judged(
        self, search: Search, is_exempt: Mask, gradients: Floats, errors: Floats
    ) -> tuple[Verdict, Mask]:
        """Return the verdict, and the blocks that are clear at every lambda."""
        violations, firsts = search.violations.copy(), np.empty(len(is_exempt), dtype=np.int32)
        failed = _find_faults(
            self._penalty, self._by_block, is_exempt, search.strengths, gradients, errors,
            violations, firsts,
        )  # fmt: skip
        missed = (firsts <= failed).nonzero()[0] if failed < len(gradients) else NOTHING
        return Verdict(gradients, violations, missed), firsts == len(gradients)


@subroutine
def _fill_pulls(penalty: Penalty, gradient: Floats, out: Floats) -> None:
    """Fill `out`, which has room for every variable, as `pulls` does."""
    starts, lower, upper = penalty.starts, penalty.lower, penalty.upper
    for j in range(len(gradient)):
        out[j] = max(gradient[j] if lower[j] < 0 else 0.0, -gradient[j] if upper[j] > 0 else 0.0)
    if len(starts) > len(gradient):
        return
    for block in range(len(starts) - 1):
        at, end, total = np.uintp(starts[block]), np.uintp(starts[block + 1]), 0.0
        # The second exit stops LLVM from vectorizing a loop too short to gain by it.
        while at < end and total != np.inf:
            total += out[at] * out[at]
            at += np.uintp(1)
        out[block] = total
    for block in range(len(starts) - 1):
        out[block] = np.sqrt(out[block])


@kernel
def _pulls(penalty: Penalty, gradient: Floats, l1: float, out: Floats) -> None:
    _fill_pulls(penalty, gradient, out)
    has_groups = len(penalty.starts) <= len(gradient)
    for block in range(len(penalty.starts) - 1 if l1 else 0):
        lasso = penalty.lasso[np.uintp(penalty.starts[block] if has_groups else block)]
        out[block] = out[block] / (l1 * lasso) if lasso > 0 else 0.0


def entry_strengths(penalty: Penalty, gradient: Floats, l1: float = 1.0) -> Floats:
    """Return the share of `l1` below which each penalized block leaves 0, at this gradient."""
    _pulls(penalty, gradient, l1, out := np.empty(len(gradient)))
    return out[: len(penalty.starts) - 1]


def pulls(penalty: Penalty, gradient: Floats) -> Floats:
    """Return the size of each block's gradient at 0, in the directions that bounds allow."""
    return entry_strengths(penalty, gradient, 0.0)


@kernel
def _find_faults(
    penalty: Penalty,
    by_block: Floats,
    is_exempt: Mask,
    strengths: Floats,
    gradients: Floats,
    errors: Floats,
    violations: Floats,
    firsts: Any,
) -> int:
    """Raise `violations` to the blocks' own; return the first row that fails, or else their count.

    `firsts` gets the first row, or that count, at which each block may be in violation.
    """
    lasso, units, doubts, count = by_block[0], by_block[1], by_block[2], len(gradients)
    sizes, failed = np.empty(gradients.shape[1]), count
    for block in range(len(firsts)):
        firsts[block] = count
    for row in range(count - 1, -1, -1):
        _fill_pulls(penalty, gradients[row], sizes)
        # Sizes order as their bits do, and a maximum of integers vectorizes.
        bits: Any = np.float64(violations[row]).view(np.int64)
        l1, error = strengths[0, row], errors[row]
        for block in range(len(lasso)):
            excess = (sizes[block] + error * doubts[block] - l1 * lasso[block]) * units[block]
            is_clear = is_exempt[block] | (excess <= 0)
            firsts[block] = firsts[block] if is_clear else row
            bits = max(bits, np.float64(0.0 if is_clear else abs(excess)).view(np.int64))
        violations[row] = np.int64(bits).view(np.float64)
        failed = failed if violations[row] <= strengths[2, row] else row
    return failed
