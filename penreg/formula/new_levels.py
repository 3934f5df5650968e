"""Match the levels of new rows with those of the training rows."""

from collections.abc import Mapping

import numpy as np

from penreg.arrays import Mask
from penreg.errors import PenregError, listing
from penreg.formula.recipe import Recipe
from penreg.formula.table import Table
from penreg.formula.values import Factor
from penreg.formula.variables import AVERAGE_LEVEL, MISSING_LEVEL, Variable

UNSEEN_CHOICES = ("raise", "average", "nan")
_KNOWN_LEVELS_SHOWN = 8


class NewLevels(PenregError):
    """Complete rows have levels for which the model has no effect."""

    def __init__(self, findings: list[str], remedy: str) -> None:
        super().__init__(findings, remedy)
        self.findings = findings
        self.remedy = remedy

    def __str__(self) -> str:
        return "\n".join([*self.findings, self.remedy])


def matched(
    variable: Variable, given: Factor, unseen: str, recipe: Recipe
) -> tuple[Factor, Mask | None]:
    """Return `given` in the training levels, and any rows whose level is new and gets no effect."""
    assert variable.levels is not None
    code_of = variable.code_of_level
    levels = variable.levels
    average = code_of.get(AVERAGE_LEVEL, -1)
    if variable in recipe.groupings:
        # Their effects average 0, so they need no shares.
        average = len(levels)
        levels = [*levels, AVERAGE_LEVEL]
    new_level = average if unseen == "average" or variable in recipe.random else -1
    gap = code_of.get(MISSING_LEVEL, average) if recipe.means is not None else -1
    codes = given.codes_among(code_of)
    if weightless := (recipe.weightless_levels or {}).get(variable.label):
        codes = np.where(codes < 0, given.codes_among(dict.fromkeys(weightless, average)), codes)
    codes[codes < 0] = new_level
    factor = Factor(given.per_row(codes, gap), levels)
    if (codes >= 0).all() or not given.counts[codes < 0].any():
        return factor, None
    return factor, given.per_row(codes < 0, False)


def refuse_new_levels(
    table: Table, new_levels: Mapping[Variable, tuple[Factor, Mask]], among: Mask, unseen: str
) -> None:
    """Raise one error for all factors that have a new level `among` some rows."""
    findings = []
    for variable, (given, is_new) in new_levels.items():
        rows = np.flatnonzero(is_new & among)
        if not len(rows):
            continue
        labels = [given.labels[code] for code in dict.fromkeys(given.codes[rows].tolist())]
        known = [level for level in variable.code_of_level if level != AVERAGE_LEVEL]
        findings.append(
            f"{variable.label!r} has the level {listing(labels)} ({table.row_name(rows[0])}), "
            f"which the model was not fitted on. It knows {listing(known, _KNOWN_LEVELS_SHOWN)}."
        )
    if not findings:
        return
    remedy = (
        "Correct the level, or pass unseen='average' to give it the training rows' average effect, "
        "or unseen='nan' to predict NaN for such rows."
    )
    if unseen == "average":
        remedy = (
            "The model was stored by penreg 0.1.0 without the shares of these levels, so it has no "
            "average effect. Fit it again, or pass unseen='nan' to predict NaN for such rows."
        )
    raise NewLevels(findings, remedy)
