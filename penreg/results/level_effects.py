"""What a model holds of its fixed effects and random intercepts, and what a summary says."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from penreg.arrays import Floats
from penreg.errors import PenregError, listing
from penreg.families import Family, Outcome
from penreg.formula import Encoder
from penreg.formula.variables import Variable
from penreg.inputs.arrays import ArrayEncoder
from penreg.reading.entries import Entries
from penreg.report.text import counted, shorten
from penreg.solver import Problem, Solutions

_LONGEST_NAME = 40


def groupings_of(encoder: Encoder | ArrayEncoder) -> list[Variable]:
    return encoder.recipe.groupings if isinstance(encoder, Encoder) else []


def with_effects(problem: Problem, solutions: Solutions) -> tuple[Solutions, list[Floats]]:
    """Return the solutions with the average fixed effect in their intercepts, and the effects.

    Those of each grouping are (lambdas, levels).
    """
    if not problem.outcome.groupings:
        return solutions, []
    assert problem.levels is not None
    parts = list(problem.level_effects(solutions, are_limits=True))
    effects = np.hstack([part.by_level for part in parts])
    intercepts = solutions.intercepts + np.concatenate([part.constants for part in parts])[:, None]
    by_grouping = [effects[levels].T.copy() for levels in problem.levels.indicators.slices]
    return replace(solutions, intercepts=intercepts), by_grouping


@dataclass(frozen=True, eq=False)
class LevelEffects:
    #: For each grouping of the formula, the effect of each level.
    effects: tuple[Floats, ...] = ()
    #: For each random intercept.
    variances: tuple[float, ...] = ()
    #: Beside random intercepts, in a family whose mean does not fix it.
    dispersion: float | None = None

    @classmethod
    def of(cls, problem: Problem, by_grouping: list[Floats]) -> Self:
        """`by_grouping` is from `with_effects`, at one solution."""
        if not problem.outcome.groupings:
            return cls()
        assert problem.levels is not None
        of_groupings, dispersion, _ = problem.levels.variances
        variances = tuple(of_groupings[~np.isnan(of_groupings)].tolist())
        return cls(
            tuple(effects[0] for effects in by_grouping),
            variances,
            None if np.isnan(dispersion) else dispersion,
        )

    def named_variances(self, encoder: Encoder | ArrayEncoder) -> pd.Series:
        random = encoder.recipe.random if isinstance(encoder, Encoder) else []
        names = [grouping.label for grouping in random]
        values = list(self.variances)
        if self.dispersion is not None:
            names.append("Residual")
            values.append(self.dispersion)
        return pd.Series(values, index=names, name="variance", dtype=float)

    def of_factor(self, encoder: Encoder | ArrayEncoder, name: str) -> pd.Series:
        groupings = groupings_of(encoder)
        labels = [grouping.label for grouping in groupings]
        if not isinstance(name, str) or name not in labels:
            known = f"It has them for {listing(labels)}." if labels else "Its formula has no |."
            raise PenregError(
                f"The model has no fixed effects or random intercepts for {name!r}. {known}"
            )
        k = labels.index(name)
        levels = pd.Index(groupings[k].levels or [], name=name)
        return pd.Series(self.effects[k], index=levels, name="effect", copy=True)

    def write(self) -> dict[str, Any]:
        return {
            "effects": [{"by_level": effects.tolist()} for effects in self.effects],
            "variances": list(self.variances),
            "dispersion": self.dispersion,
        }

    @classmethod
    def read(cls, saved: Entries, encoder: Encoder | ArrayEncoder) -> Self:
        groupings = groupings_of(encoder)
        parts = saved.parts("effects")
        saved.require("effects", len(parts) == len(groupings))
        n_random = len(encoder.recipe.random) if isinstance(encoder, Encoder) else 0
        return cls(
            tuple(
                part.numbers("by_level", len(grouping.code_of_level))
                for part, grouping in zip(parts, groupings, strict=True)
            ),
            tuple(saved.numbers("variances", n_random, low=0).tolist()),
            None if saved.is_null("dispersion") else saved.number("dispersion", 0),
        )


def require_levels_served(outcome: Outcome, family: Family) -> None:
    """Refuse the levels that a family cannot have, or that the rows cannot tell from noise."""
    if family.has_many_outputs:
        names = listing(grouping.name for grouping in outcome.groupings)
        raise PenregError(
            f"Fixed effects and random intercepts ({names}) are not supported for family "
            f"{family.name!r}, which has several outputs. Fit one output at a time, or use C()."
        )
    for grouping in outcome.groupings:
        if grouping.is_random and family.has_intercept_per_set:
            raise PenregError(
                f"A random intercept for {grouping.name!r} is not supported beside matched sets: "
                "its variance would come out too small. Write it as a factor, with C(), or as a "
                "fixed effect, after a bar."
            )
        is_per_row = np.bincount(grouping.codes).max() == 1
        if is_per_row and (family.has_dispersion or not grouping.is_random):
            raise PenregError(
                f"Each row has its own level of {grouping.name!r}, so the levels' effects cannot "
                "be told from the noise. Name a factor whose levels have several rows."
            )


def level_facts(problem: Problem) -> list[tuple[str, str]]:
    groupings = problem.outcome.groupings
    if not groupings:
        return []
    levels = problem.levels
    assert levels is not None and problem.fixed is not None
    fixed = []
    random = []
    perfect = []
    for k, grouping in enumerate(groupings):
        name = shorten(grouping.name, _LONGEST_NAME)
        size = counted(int(np.count_nonzero(np.bincount(grouping.codes))), "level")
        if grouping.is_random:
            random.append(f"{name} ({size}, variance {levels.variances.of_groupings[k]:.4g})")
            continue
        fixed.append(f"{name} ({size})")
        if count := int(np.count_nonzero(levels.perfect.rounds[k])):
            perfect.append(f"{counted(count, 'level')} of {name}")
    facts = [("Fixed effects", ", ".join(fixed))]
    n_left = problem.fixed.outcome.n_rows
    if n_left < problem.outcome.count(levels.perfect.weights):
        perfect.append("some combinations of levels")
    if perfect:
        rows = counted(problem.rows_used() - n_left, "row")
        text = f"{' and '.join(perfect)}, with {rows}, which do not bear on the coefficients"
        facts.append(("Predict perfectly", text))
    facts.append(("Random intercepts", ", ".join(random)))
    if not np.isnan(levels.variances.dispersion):
        label = "Residual variance" if problem.family.is_quadratic else "Dispersion"
        facts.append((label, f"{levels.variances.dispersion:.4g}"))
    return [(label, text) for label, text in facts if text]
