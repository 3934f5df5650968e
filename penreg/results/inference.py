"""Intervals and p-values for the coefficients, as a table that states what they mean."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from penreg import report
from penreg.errors import PenregError, listing, require_choice, require_number
from penreg.inference import debiased, split
from penreg.inference.estimates import Estimates, Tuning
from penreg.parallel import thread_count
from penreg.randomness import generator
from penreg.report.text import counted
from penreg.results.solved_path import SolvedPath
from penreg.solver import Problem

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# In order of preference: what rules each method out, and the method.
_METHODS = {
    "debiased": (debiased.obstacle, debiased.debias),
    "split": (split.obstacle, split.split),
}
# What statsmodels calls each adjustment, and what it controls.
_ADJUSTMENTS = {
    "holm": ("holm", "Holm's method, for the chance of any false discovery"),
    "bonferroni": ("bonferroni", "Bonferroni's method, for the chance of any false discovery"),
    "fdr": ("fdr_bh", "Benjamini and Hochberg's method, for the false discovery rate"),
}
_FEWEST_ROWS = 20
_MOST_PRINTED = 40


@dataclass(frozen=True, eq=False, repr=False)
class Inference(report.Summary):
    """A summary whose frame has a row per column, with NaN where there is no estimate."""

    method: str = ""
    level: float = 0.95
    #: The labels of the rows that the estimates come from: for "split", the second half.
    rows: Any = None
    # For `penreg.table`.
    _response: str | None = None
    _ratio_name: str | None = None
    _references: tuple[tuple[str, str], ...] = ()

    def plot(self, ax: "Axes | None" = None, *, most: int = 30) -> "Axes":
        """Plot the estimates with their intervals; of more than `most`, the clearest."""
        frame = self.to_frame().dropna(subset="estimate")
        label = f"Coefficient, with its {self.level * 100:.4g}% interval ({self.method})"
        return report.plot_intervals(frame, xlabel=label, most=most, ax=ax)


def run_inference(
    path: SolvedPath,
    method: str | None,
    level: float,
    adjust: str | None,
    seed: int | None,
    n_jobs: int | None,
) -> Inference:
    if not path._description.layout.columns:
        raise PenregError("inference() needs predictors, and the formula has none.")
    layout = path._description.layout
    if shaped := [layout.terms[k] for k in np.flatnonzero(layout.is_shaped).tolist()]:
        raise PenregError(
            f"inference() is not supported with s() or steps(), as in {listing(shaped)}: their "
            "shapes were chosen on these rows. Fix the shapes with ns() or cut(), or use "
            "stability()."
        )
    level = require_number("level", level, 0.01, 1 - 1e-12, "For 95% intervals, it is 0.95.")
    if adjust is not None:
        require_choice("adjust", adjust, tuple(_ADJUSTMENTS))
    method, training = _choose_method(path._posed, method), path._training
    tuning = Tuning(generator(seed), thread_count(n_jobs), path._options.progress)
    found = _METHODS[method][1](path._problem(reads_rows=True), tuning)
    frame = _frame(found, level, adjust, pd.Index(path._description.layout.columns))
    facts = [*path._description.facts, *found.facts]
    if adjust is not None:
        tests = counted(int(frame["p_value"].count()), "test")
        facts.append(("Adjusted", f"{_ADJUSTMENTS[adjust][1]} in {tests}. The intervals are not."))
    rows = training.index[training.kept]
    return Inference(
        "Inference by " + ("the debiased lasso" if method == "debiased" else "sample splitting"),
        facts,
        [_table(frame, level)],
        found.notes,
        method,
        level,
        rows if found.rows is None else rows[found.rows],
        path._description.encoder.response_name,
        path._description.family.ratio_name,
        tuple(layout.reference_levels.items()),
    )


def _choose_method(problem: Problem, method: str | None) -> str:
    if method is not None:
        require_choice("method", method, tuple(_METHODS))
    if problem.outcome.groupings:
        raise PenregError(
            "inference() is not supported with fixed effects or random intercepts. Use "
            "stability(), or write a factor of few levels as C(g), with a penalty_factor of 0."
        )
    if problem.family.has_many_outputs:
        raise PenregError(
            f"inference() is not supported for family {problem.family.name!r}, which has several "
            "outputs. Fit one output at a time, or use stability()."
        )
    if problem.rows_used() < _FEWEST_ROWS:
        raise PenregError(
            f"inference() needs at least {_FEWEST_ROWS} rows, not {problem.rows_used()}: it tunes "
            "the lasso by cross-validation, and its intervals are for large samples."
        )
    obstacles = {name: obstacle(problem) for name, (obstacle, _) in _METHODS.items()}
    possible = [name for name, obstacle in obstacles.items() if obstacle is None]
    if possible and (method is None or method in possible):
        return method or possible[0]
    refusals = [
        f"method={name!r} is not supported for {obstacle}."
        for name, obstacle in obstacles.items()
        if obstacle is not None
    ]
    raise PenregError(" ".join(refusals + [f"Use method={name!r}." for name in possible]))


def _frame(found: Estimates, level: float, adjust: str | None, names: pd.Index) -> pd.DataFrame:
    from scipy import stats

    distribution = stats.t(found.df) if found.df < np.inf else stats.norm
    margins = distribution.isf((1 - level) / 2) * found.errors
    with np.errstate(divide="ignore", invalid="ignore"):
        p_values = 2 * distribution.sf(np.abs(found.values / found.errors))
    columns = {
        "estimate": found.values,
        "se": found.errors,
        "lower": found.values - margins,
        "upper": found.values + margins,
        "p_value": p_values,
    }
    if adjust is not None:
        from statsmodels.stats.multitest import multipletests

        is_tested, adjusted = ~np.isnan(p_values), p_values.copy()
        if is_tested.any():
            name = _ADJUSTMENTS[adjust][0]
            adjusted[is_tested] = multipletests(p_values[is_tested], method=name)[1]
        columns["p_adjusted"] = adjusted
    return pd.DataFrame(columns, index=names)


def _table(frame: pd.DataFrame, level: float) -> report.Table:
    shown = np.flatnonzero(frame["estimate"].notna())
    hidden = [f"{counted(len(frame) - len(shown), 'column')} without an estimate"]
    hidden, order = hidden * (len(shown) < len(frame)), ""
    if len(shown) > _MOST_PRINTED:
        clarity = (frame["estimate"] / frame["se"]).abs().to_numpy()[shown]
        hidden.insert(0, f"{counted(len(shown) - _MOST_PRINTED, 'column')} with larger p-values")
        shown = shown[np.argsort(-clarity, kind="stable")[:_MOST_PRINTED]]
        order = "Smallest p-values first. "
    footer = f"{order}Not shown: {' and '.join(hidden)}; to_frame() has every row."
    caption = f"Coefficients, with {level * 100:.4g}% intervals"
    return report.Table(frame, caption, main=True, shown=shown, footer=footer * bool(hidden))
