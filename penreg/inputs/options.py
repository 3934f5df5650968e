"""Check the options of a fit, and expand them to one value per column."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Floats
from penreg.design import Layout
from penreg.errors import (
    PenregError,
    listing,
    require_choice,
    require_count,
    require_number,
)
from penreg.families import Family
from penreg.formula.learning import MISSING_CHOICES
from penreg.inputs.columns import refuse_columns
from penreg.inputs.group_values import (
    over_copies,
    per_copy,
    values_carried_over,
    with_group_factors,
)
from penreg.inputs.groups import (
    ColumnGroups,
    carried_over,
    dummies_in_groups,
    read_groups,
    require_solvable,
)
from penreg.inputs.hierarchy import require_main_effects, with_hierarchy
from penreg.inputs.shapes import with_shaped_terms
from penreg.penalties import Penalty, choose_penalty
from penreg.reading.numbers import as_floats
from penreg.solver import Settings

MOST_LAMBDAS = 10_000
# A default path goes on until this share of the pairs, and at least this many, have entered.
_USUAL_SHARE_OF_PAIRS = 0.15
_FEW_PAIRS = 30
_LONGEST_SHOWN = 120


@dataclass(kw_only=True, eq=False)
class PenaltyOptions:
    """The arguments of `fit` and `fit_xy` that the estimators also take, and pass on as they are.

    A field here, with its line in the docstring of `fit`, declares an option for all four.
    """

    alpha: float = 1.0
    penalty: Any = None
    lambda_scale: str = "glmnet"
    penalty_factor: Any = None
    lower: Any = None
    upper: Any = None
    max_features: int | None = None
    standardize: bool = True
    group: Any = False
    hierarchy: bool = False
    adaptive: bool = False
    relax: bool = False


@dataclass(kw_only=True, eq=False)
class _FamilyAndGrid:
    family: Any = "gaussian"
    lambdas: Any = None
    n_lambdas: int = 100
    lambda_min_ratio: float | None = None


@dataclass(kw_only=True, eq=False)
class Options(PenaltyOptions, _FamilyAndGrid):
    """The arguments that `fit` and `fit_xy` share, as given."""

    ties: str = "efron"
    missing: str | None = None
    tol: float = 1e-4
    progress: bool | None = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Options":
        """Return copies of these arguments, which the user is then free to change."""
        given = [name for name, default in _DEFAULTS.items() if arguments[name] is not default]
        return Options(**{name: _copied(arguments[name]) for name in given})

    def __post_init__(self) -> None:
        require_alpha(self.alpha)
        require_count("n_lambdas", self.n_lambdas, 1)
        require_number("n_lambdas", self.n_lambdas, 1, MOST_LAMBDAS)
        if self.lambda_min_ratio is not None:
            require_number("lambda_min_ratio", self.lambda_min_ratio, 1e-15, 1 - 1e-9)
        require_choice("lambda_scale", self.lambda_scale, ("glmnet", "mean", "rss"))
        if self.max_features is not None:
            require_count("max_features", self.max_features, 0)
        if self.missing is not None:
            require_choice("missing", self.missing, MISSING_CHOICES)
        require_number("tol", self.tol, 1e-12, 0.1, "It is the KKT violation as a share of lambda.")
        for name in ("standardize", "hierarchy", "adaptive", "relax"):
            require_flag(name, getattr(self, name))

    def settled(self, family: Family, layout: Layout, written_for: Layout | None) -> "Options":
        """Return the options as a path keeps them. `written_for` has the columns that they name."""
        options = copy.copy(self)
        if not isinstance(self.family, str):
            options.family = family
        options.relax = bool(self.relax)
        options.lambdas = self._given_lambdas()
        if self.lambdas is None and not layout.columns:
            # Without columns, every lambda gives the same model.
            options.lambdas = np.zeros(1)
        if written_for is not None:
            options._carry_over(written_for, layout)
        return options

    def _carry_over(self, old: Layout, new: Layout) -> None:
        """Restate what is given by column, as an encoding learned again may have other columns."""
        for name, default in (("penalty_factor", 1.0), ("lower", -np.inf), ("upper", np.inf)):
            if (given := getattr(self, name)) is not None:
                setattr(self, name, values_carried_over(name, given, default, self.group, old, new))
        self.group = carried_over(self.group, old, new)

    def _given_lambdas(self) -> Floats | None:
        if self.lambdas is None:
            return None
        lambdas = np.atleast_1d(as_floats("lambdas", self.lambdas))
        if lambdas.ndim > 1 or not 1 <= len(lambdas) <= MOST_LAMBDAS:
            raise PenregError(f"lambdas must be a list of 1 to {MOST_LAMBDAS:,} numbers.")
        if len(bad := lambdas[~(np.isfinite(lambdas) & (lambdas >= 0))]):
            raise PenregError(f"lambdas must be finite and 0 or more, not {listing(bad.tolist())}.")
        return np.sort(lambdas)[::-1].copy()

    @property
    def is_open_ended(self) -> bool:
        """Whether the user has left it to penreg where the grid ends."""
        return self.lambdas is None and self.lambda_min_ratio is None

    def as_call(self, others: Mapping[str, Any]) -> list[str]:
        """Return the arguments that differ from their defaults, as a summary shows them."""
        changed = {"alpha": float(self.alpha)} | {
            name: value
            for name, value in vars(self).items()
            if name not in ("alpha", "progress")
            and (type(value) is not type(_DEFAULTS[name]) or value != _DEFAULTS[name])
        }
        changed |= {name: value for name, value in others.items() if value is not None}
        return [f"{name}={_shown(value)}" for name, value in changed.items()]

    def settings(self, layout: Layout, family: Family) -> Settings:
        penalty = choose_penalty(self.penalty)
        if self.hierarchy:
            self._require_hierarchy_served(penalty, layout, family)
        grouping = read_groups(True if self.hierarchy else self.group, layout)
        self._refuse_combinations(penalty, grouping)
        factors = self._factors(layout, grouping)
        bounds = self._bounds(layout, grouping)
        if grouping is not None:
            require_solvable(grouping, layout, penalty, factors, bounds)
            are_all_alone = np.bincount(grouping.groups).max(initial=0) <= 1
            # With several outputs, even a group of one column ties its coefficients together.
            is_needed = family.has_many_outputs or (self.hierarchy and len(layout.pairs.terms))
            if are_all_alone and grouping.names is None and not is_needed:
                grouping = None
        groups, repeated, group_names = grouping or (None, None, None)
        settings = Settings(
            names=layout.columns,
            alpha=float(self.alpha),
            lambda_scale=self.lambda_scale,
            standardize=bool(self.standardize),
            intercept=layout.intercept and family.has_intercept,
            factors=None if factors is None else over_copies(np.minimum, factors, grouping),
            bounds=bounds,
            groups=groups,
            adaptive=bool(self.adaptive),
            max_features=self.max_features,
            tol=float(self.tol),
            penalty=penalty,
            repeated=repeated,
            group_names=group_names,
            enough_features=self._enough_features(layout),
        )
        settings = with_group_factors(
            with_shaped_terms(settings, layout, family), grouping, factors
        )
        if settings.groups is not None and penalty.orthonormalizes:
            settings = replace(settings, factor_of_dummy=dummies_in_groups(settings.groups, layout))
        return with_hierarchy(settings, layout) if self.hierarchy else settings

    def _enough_features(self, layout: Layout) -> int | None:
        n_pairs = len(layout.pairs.terms if self.hierarchy else layout.pairs.shaped)
        if not n_pairs or not self.is_open_ended or self.alpha == 0:
            return None
        n_entered = max(min(n_pairs, _FEW_PAIRS), int(_USUAL_SHARE_OF_PAIRS * n_pairs))
        return len(layout.terms) - n_pairs + n_entered

    def _require_hierarchy_served(self, penalty: Penalty, layout: Layout, family: Family) -> None:
        if not (self.group is None or isinstance(self.group, bool | np.bool_)):
            raise PenregError(
                "hierarchy=True is not supported with groups of your own: it makes a group of each "
                "term. Leave out group."
            )
        if not self.standardize:
            raise PenregError(
                "hierarchy=True is not supported with standardize=False: an interaction is "
                "penalized together with its main effects, on one scale."
            )
        if not penalty.orthonormalizes:
            raise PenregError(
                f"hierarchy=True is not supported with penalty={penalty!r}, which could keep an "
                "interaction and drop its main effects."
            )
        if family.has_intercept and not layout.intercept:
            raise PenregError(
                "hierarchy=True is not supported without an intercept, which lies within every "
                "main effect. Keep the intercept."
            )
        require_main_effects(layout)

    def _refuse_combinations(self, penalty: Penalty, grouping: ColumnGroups | None) -> None:
        if self.adaptive and (self.alpha == 0 or not self.standardize):
            raise PenregError(
                "adaptive=True is not supported with alpha=0 or standardize=False: it reweights "
                "the lasso penalty by standardized coefficients."
            )
        if grouping is not None and not self.standardize:
            raise PenregError(
                "group is not supported with standardize=False: a group's columns are penalized "
                "together, on one scale."
            )
        if penalty.needs_groups and grouping is None:
            raise PenregError(
                f"penalty={penalty!r} needs groups. Pass group=True for the formula's terms, a "
                "label for each column, or a dict of named groups."
            )
        if self.alpha == 0 and penalty != choose_penalty(None):
            raise PenregError(
                f"penalty={penalty!r} is not supported with alpha=0, which leaves only the ridge. "
                "Use an alpha above 0, or leave penalty out."
            )

    def _factors(self, layout: Layout, grouping: ColumnGroups | None) -> Floats | None:
        """Return the penalty factor of each copy of a column."""
        if self.penalty_factor is None:
            return None
        factors = per_copy("penalty_factor", self.penalty_factor, grouping, layout, 1.0)
        least = over_copies(np.minimum, factors, grouping)
        refuse_columns(
            ~(least >= 0), layout, "penalty_factor must be 0 or more (inf excludes a column)"
        )
        if not ((factors > 0) & (factors < np.inf)).any():
            lambdas = self._given_lambdas()
            if lambdas is not None and not lambdas.any() and (factors == 0).any():
                # At lambda 0, only the exclusions matter.
                return np.where(factors == 0, 1.0, np.inf)
            raise PenregError(
                "penalty_factor leaves no column to penalize: all are 0 or inf. For an unpenalized "
                "fit, use lambdas=[0]."
            )
        return factors / np.where(np.isinf(factors), 1, factors).mean()

    def _bounds(self, layout: Layout, grouping: ColumnGroups | None) -> Floats | None:
        if self.lower is None and self.upper is None:
            return None
        lower = per_copy("lower", self.lower, grouping, layout, -np.inf)
        upper = per_copy("upper", self.upper, grouping, layout, np.inf)
        lower = over_copies(np.maximum, lower, grouping)
        upper = over_copies(np.minimum, upper, grouping)
        refuse_columns(
            ~(lower <= 0), layout, "lower must be 0 or less, since the path starts from 0"
        )
        refuse_columns(
            ~(upper >= 0), layout, "upper must be 0 or more, since the path starts from 0"
        )
        bounds = np.array([lower, upper])
        return bounds if np.isfinite(bounds).any() else None


_DEFAULTS = {field.name: field.default for field in fields(Options)}


def _copied(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _copied(item) for name, item in value.items()}
    if isinstance(value, Iterator | set):
        return list(value)
    return value.copy() if isinstance(value, list | np.ndarray | pd.Series) else value


def require_alpha(alpha: Any) -> float:
    hint = (
        "alpha is the lasso share of the penalty: 1 is the lasso and 0 is ridge. scikit-learn's "
        "alpha is the strength, which is lambda here: pass it as lambdas=[...] with "
        "lambda_scale='mean'. To compare several, use cv(alphas=[...])."
    )
    return require_number("alpha", alpha, 0, 1, hint)


def require_flag(argument: str, value: Any) -> None:
    if not (isinstance(value, int | np.bool_) and value in (0, 1)):
        raise PenregError(f"{argument} must be True or False, not {value!r}.")


def _shown(value: Any) -> str:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Family | Penalty):
        return repr(value)
    is_short = isinstance(value, list | tuple | dict) and len(value) <= 4
    is_short = is_short and len(repr(value)) <= _LONGEST_SHOWN
    if is_short or isinstance(value, str | int | float):
        return repr(value)
    return (
        f"<{len(value):,} values>"
        if isinstance(value, list | tuple | dict | np.ndarray | pd.Series)
        else f"<{type(value).__name__}>"
    )
