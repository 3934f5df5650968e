"""The frames of an inference, and the parts of them that are printed."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import special

from penreg import report
from penreg.arrays import Floats, Indices, Mask
from penreg.inference.blocks import INTERCEPT, Block
from penreg.report.text import counted

INTERCEPT_NAME = "Intercept"
#: What statsmodels calls each adjustment, and what it controls.
ADJUSTMENTS = {
    "holm": ("holm", "Holm's method, for the chance of any false discovery"),
    "bonferroni": ("bonferroni", "Bonferroni's method, for the chance of any false discovery"),
    "fdr": ("fdr_bh", "Benjamini and Hochberg's method, for the false discovery rate"),
}
_MOST_PRINTED = 40
_MOST_TESTS_PRINTED = 20


def _two_sided(ratios: Floats, df: Floats) -> Floats:
    return 2 * np.where(df < np.inf, special.stdtr(df, -abs(ratios)), special.ndtr(-abs(ratios)))


def estimates_frame(
    blocks: Sequence[Block],
    wanted: Mapping[str, Indices],
    names: Sequence[str],
    level: float,
    adjust: str | None,
) -> pd.DataFrame:
    """Return a row for each wanted column, after the intercept's if that has an estimate."""
    # The intercept's place is the last.
    values, errors, df = np.full((3, len(names) + 1), np.nan)
    for block in blocks:
        values[block.columns] = np.where(np.isnan(block.errors), np.nan, block.values)
        errors[block.columns] = block.errors
        df[block.columns] = block.df
    shown = np.unique(np.concatenate(list(wanted.values())))
    shown = shown[(shown != INTERCEPT) | ~np.isnan(values[shown])]
    values = values[shown]
    errors = errors[shown]
    df = df[shown]
    chance = (1 + level) / 2
    margins = errors * np.where(df < np.inf, special.stdtrit(df, chance), special.ndtri(chance))
    with np.errstate(divide="ignore", invalid="ignore"):
        p_values = _two_sided(values / errors, df)
    columns = {
        "estimate": values,
        "se": errors,
        "lower": values - margins,
        "upper": values + margins,
        "p_value": p_values,
    }
    if adjust is not None:
        columns["p_adjusted"] = _adjusted(np.where(shown == INTERCEPT, np.nan, p_values), adjust)
    labels = [INTERCEPT_NAME if j == INTERCEPT else names[j] for j in shown.tolist()]
    return pd.DataFrame(np.column_stack(list(columns.values())), labels, list(columns))


def _adjusted(p_values: Floats, adjust: str) -> Floats:
    from statsmodels.stats.multitest import multipletests

    is_tested = ~np.isnan(p_values)
    adjusted = p_values.copy()
    if is_tested.any():
        adjusted[is_tested] = multipletests(p_values[is_tested], method=ADJUSTMENTS[adjust][0])[1]
    return adjusted


def adjustment_facts(frame: pd.DataFrame, adjust: str | None) -> list[tuple[str, str]]:
    if adjust is None:
        return []
    tests = counted(int(frame["p_adjusted"].count()), "test")
    return [("Adjusted", f"{ADJUSTMENTS[adjust][1]} in {tests}. The intervals are not.")]


def tests_frame(blocks: Sequence[Block], wanted: Mapping[str, Indices]) -> pd.DataFrame:
    """Return the joint test of each wanted term that has a block."""
    tests = {}
    # Blocks come in the order of the terms, though some terms have none, or lack some columns.
    terms = iter(wanted.items())
    for block in blocks:
        columns = set(block.columns.tolist())
        name = next(name for name, own in terms if columns.issubset(own.tolist()))
        if INTERCEPT not in columns:
            tests[name] = block.test()
    df, statistics, p_values = np.array(list(tests.values())).reshape(-1, 3).T
    columns_by_name = {"df": df.astype(int), "statistic": statistics, "p_value": p_values}
    return pd.DataFrame(columns_by_name, pd.Index(list(tests), name="term"))


def as_ratios(frame: pd.DataFrame) -> pd.DataFrame:
    """Exponentiate. A standard error would stay on the log scale, so it is left out."""
    return pd.DataFrame(_ratio_columns(frame, "estimate"), frame.index)


def _ratio_columns(frame: pd.DataFrame, name: str) -> dict[str, Floats]:
    estimates, _, lower, upper, *p_values = frame.to_numpy().T
    with np.errstate(over="ignore"):
        ratios = {name: np.exp(estimates), "lower": np.exp(lower), "upper": np.exp(upper)}
    return ratios | dict(zip(frame.columns[-len(p_values) :], p_values, strict=True))


def _clearest(p_values: Floats, is_candidate: Mask, is_first: Mask, most: int) -> Indices:
    """Return all candidates in order or, of too many, those that go first and the clearest."""
    rows = np.flatnonzero(is_candidate)
    if len(rows) <= most:
        return rows
    order = np.argsort(np.where(is_first[rows], -np.inf, p_values[rows]), kind="stable")
    return rows[order[: max(most, np.count_nonzero(is_first[rows]))]]


def _is_among(frame: pd.DataFrame, names: Collection[str]) -> Mask:
    """On a small table, `Index.isin` would take as long as the fit."""
    wanted = set(names)
    return np.array([name in wanted for name in frame.index.tolist()], dtype=bool)


def _footer(n_cut: int, noun: str, others: list[str], has_forced: bool, remedy: str) -> str:
    hidden = [f"{counted(n_cut, noun)} with larger p-values", *others] if n_cut else others
    if not hidden:
        return ""
    order = ""
    if n_cut and has_forced:
        order = "Forced-in terms first, then the smallest p-values. "
    elif n_cut:
        order = "Smallest p-values first. "
    return f"{order}Not shown: {' and '.join(hidden)}; {remedy} has every row."


def estimates_table(
    frame: pd.DataFrame,
    level: float,
    ratio_name: str | None,
    forced: Collection[str],
    curves: Collection[str],
) -> list[report.Table]:
    estimates, errors, _, _, p_values, *_ = frame.to_numpy().T
    is_curve = _is_among(frame, curves)
    is_missing = np.isnan(estimates) & ~is_curve
    is_candidate = ~(is_curve | is_missing)
    if is_curve.all():
        return []
    is_forced = _is_among(frame, forced)
    is_first = is_forced | _is_among(frame, [INTERCEPT_NAME])
    shown = _clearest(p_values, is_candidate, is_first, _MOST_PRINTED)
    others = []
    if is_curve.any():
        others.append(f"{counted(int(is_curve.sum()), 'column')} of smooths")
    if is_missing.any():
        others.append(f"{counted(int(is_missing.sum()), 'column')} without an estimate")
    n_cut = int(is_candidate.sum()) - len(shown)
    footer = _footer(n_cut, "column", others, bool(is_forced.any()), "to_frame()")
    intervals = f"with {level * 100:.4g}% intervals"
    caption = f"Coefficients, {intervals}"
    if ratio_name is not None:
        logs = {"estimate": estimates, "se": errors}
        frame = pd.DataFrame(logs | _ratio_columns(frame, ratio_name), frame.index)
        caption = f"Coefficients, and {ratio_name.replace('_', ' ')}s {intervals}"
    return [report.Table(frame, caption, main=True, shown=shown, footer=footer)]


def tests_table(
    tests: pd.DataFrame, forced: Collection[str], curves: Mapping[str, str]
) -> list[report.Table]:
    """Return the table of the terms that the coefficients' own tests do not settle."""
    is_joint = (tests["df"].to_numpy() > 1) | _is_among(tests, curves.values())
    if not is_joint.any():
        return []
    is_forced = _is_among(tests, forced)
    p_values = tests["p_value"].to_numpy()
    shown = _clearest(p_values, is_joint, is_forced, _MOST_TESTS_PRINTED)
    n_cut = int(is_joint.sum()) - len(shown)
    footer = _footer(n_cut, "term", [], bool(is_forced.any()), "by_term()")
    if np.isnan(p_values[shown]).any():
        footer += "\nA term has no test if it has more columns than the clusters can bear."
    caption = "Joint tests that a term has no effect (Wald)"
    return [report.Table(tests, caption, shown=shown, footer=footer.strip())]
