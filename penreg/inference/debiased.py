"""The debiased lasso (Zhang and Zhang 2014; van de Geer et al. 2014): tune a lasso, then `Step`."""

from dataclasses import replace

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.errors import listing
from penreg.inference.blocks import Block
from penreg.inference.estimates import FOLDS, Estimates, Request, best_by_cv, grid, plain
from penreg.inference.step import Step
from penreg.solver import Problem, pose

# The share of its penalty that a clear effect keeps: enough to survive separation.
_EASED = 0.03
# The penalty eases between these shares of the universal threshold, sqrt(2 log p) errors.
_UNCLEAR = 0.65
_CLEAR = 0.85
# So much of an estimate's move between the two starts counts as error. This and the shares above
# were set by simulation, on wide logistic data.
_DOUBTED_SHARE = 0.75


def _lasso(problem: Problem, factors: Floats | None) -> Problem:
    settings = plain(problem, factors)
    return pose(problem.matrix, problem.outcome, problem.family, settings, problem.products)


def _with_earlier(block: Block, earlier: Block | None, selected: Indices) -> Block:
    """In theory the start does not matter. Where it does, that widens the errors."""
    if earlier is None:
        return block
    moves = np.nan_to_num(block.values - earlier.values) * np.isin(block.columns, selected)
    spreads = moves * _DOUBTED_SHARE
    covariance = block.covariance + np.diag(spreads**2)
    if block.coherent is not None:
        # These columns move together, which casts no doubt on their differences.
        together = np.nan_to_num(block.tested - earlier.tested) * _DOUBTED_SHARE
        covariance = block.covariance + np.outer(together, together)
    return replace(block, errors=np.hypot(block.errors, spreads), covariance=covariance)


def _steps(problem: Problem, request: Request) -> tuple[Step, list[Block]]:
    """Return the step from a tuned lasso, and its estimates.

    The lasso is redone with its clear effects hardly penalized: shrunken, they would distort a
    GLM's curvature, and pull every estimate towards 0.
    """
    lasso = _lasso(problem, problem.settings.factors)
    most = (problem.rows_used() - problem.fixed_df) // 2
    lambdas = grid(lasso)
    start = best_by_cv(lasso, lambdas, most, request.tuning)
    step = Step(lasso, start, request, np.zeros(problem.matrix.shape[1], dtype=bool))
    clarities = step.clarities() / np.sqrt(2 * np.log(max(len(step.columns), 2)))
    shares = np.interp(clarities, [_UNCLEAR, _CLEAR], [1, _EASED])
    if (shares == 1).all():
        return step, step.blocks(request.terms)
    selected = start.columns
    is_selected = np.zeros(len(shares) + 1, dtype=bool)
    is_selected[selected] = True
    terms = [term for term in request.terms if is_selected[term].any()]
    earlier = {tuple(block.columns): block for block in step.blocks(terms)}
    del step
    factors = 1.0 if lasso.settings.factors is None else lasso.settings.factors
    eased = _lasso(problem, factors * shares)
    start = best_by_cv(eased, lambdas[lambdas > start.lambdas[0] / 2], most, request.tuning)
    step = Step(eased, start, request, clarities > _CLEAR)
    return step, [
        _with_earlier(block, earlier.get(tuple(block.columns)), selected)
        for block in step.blocks(request.terms)
    ]


def debias(problem: Problem, request: Request) -> Estimates:
    if request.cov == "robust" and not problem.family.has_dispersion:
        # A rare column's rows may have no events, and then leave no residuals for a sandwich.
        request = replace(request, cov=None)
    step, blocks = _steps(problem, request)
    n_selected = np.count_nonzero(step.columns[step.active] >= 0)
    method = (
        f"Debiased lasso, from a lasso of its own that {FOLDS}-fold CV tuned ({n_selected:,} "
        f"nonzero), with nodewise {'least squares' if step.is_exact else 'lassos'}."
    )
    independence = request.independence(problem.outcome)
    assumed = f"The model is right and {independence}; few columns have an effect"
    notes = []
    if not step.is_exact:
        assumed += ", and each column depends on few others"
        notes.append(
            "With so many columns the intervals are approximate, and very small p-values more so."
        )
    stopped = [j for block in blocks for j in block.columns[block.values == 0]]
    if stopped and not problem.family.is_quadratic:
        names = listing(problem.settings.names[j] for j in dict.fromkeys(stopped))
        notes.append(f"Shown as no effect: {names}. Each has too few events to tell its sign.")
    facts = [
        ("Method", method),
        ("Estimates", "Each column's coefficient in the model with all columns, unshrunk."),
        ("Assumes", assumed + "."),
        ("Std. errors", step.covariance.statement),
    ]
    return Estimates("Inference by the debiased lasso", blocks, facts, notes)
