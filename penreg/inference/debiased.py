"""The debiased lasso (Zhang and Zhang 2014; van de Geer et al. 2014): tune a lasso, then `Step`."""

from dataclasses import replace

import numpy as np

from penreg.arrays import Floats
from penreg.inference.blocks import Block
from penreg.inference.estimates import FOLDS, Estimates, Request, best_by_cv, grid, plain
from penreg.inference.step import Step
from penreg.solver import Problem, pose

# The share of its penalty that a clear effect keeps: enough to survive separation.
_EASED = 0.03


def _lasso(problem: Problem, factors: Floats | None) -> Problem:
    settings = plain(problem, factors)
    return pose(problem.matrix, problem.outcome, problem.family, settings, problem.products)


def _with_earlier(block: Block, earlier: Floats) -> Block:
    """In theory the start does not matter. Where it does, the variance between starts counts."""
    spreads = np.nan_to_num(block.values - earlier[block.columns]) / 2
    covariance = block.covariance + np.diag(spreads**2)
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
    step = Step(lasso, start, request)
    is_clear = step.clear_effects(np.sqrt(2 * np.log(max(len(step.columns), 1))))
    if not is_clear.any():
        return step, step.blocks(request.terms)
    earlier = np.full(len(is_clear), np.nan)
    selected = np.intersect1d(start.columns, np.concatenate(request.terms))
    for block in step.blocks(list(selected[:, None])):
        earlier[block.columns] = block.values
    del step
    factors = 1.0 if lasso.settings.factors is None else lasso.settings.factors
    eased = _lasso(problem, factors * np.where(is_clear, _EASED, 1.0))
    start = best_by_cv(eased, lambdas[lambdas > start.lambdas[0] / 2], most, request.tuning)
    step = Step(eased, start, request)
    return step, [_with_earlier(block, earlier) for block in step.blocks(request.terms)]


def debias(problem: Problem, request: Request) -> Estimates:
    step, blocks = _steps(problem, request)
    n_selected = np.count_nonzero(step.columns[step.active] >= 0)
    method = (
        f"Debiased lasso, from a lasso of its own that {FOLDS}-fold CV tuned ({n_selected:,} "
        f"nonzero), with nodewise {'least squares' if step.is_exact else 'lassos'}."
    )
    assumed = f"The model is right and {request.independence}; few columns have an effect"
    notes = []
    if not step.is_exact:
        assumed += ", and each column depends on few others"
        notes.append(
            "With so many columns the intervals are approximate, and very small p-values more so."
        )
    facts = [
        ("Method", method),
        ("Estimates", "Each column's coefficient in the model with all columns, unshrunk."),
        ("Assumes", assumed + "."),
        ("Std. errors", step.covariance.statement),
    ]
    return Estimates("Inference by the debiased lasso", blocks, facts, notes)
