"""The solutions of one fit at decreasing lambdas, and the models that they give."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from penreg.arguments import explains_arguments
from penreg.arrays import Floats, Indices
from penreg.errors import PenregError, require_choice, require_count, require_number, warn
from penreg.inputs.options import Options
from penreg.parallel import single_threaded_blas
from penreg.progress import Progress
from penreg.report.text import counted
from penreg.results import fitted
from penreg.results.against_noise import by_fdr, by_plugin, clusters_of
from penreg.results.description import Description
from penreg.results.level_effects import with_effects
from penreg.results.model import Model
from penreg.results.posing import Posed
from penreg.results.profiling import Profiler
from penreg.results.refitting import reposed
from penreg.results.specification import Specification
from penreg.results.training import Training
from penreg.results.unposed import Unposed
from penreg.selection import targets
from penreg.selection.continuation import continued, may_improve
from penreg.selection.criteria import (
    CRITERIA,
    criterion_values,
    dispersion,
    is_saturated,
    warn_if_saturated,
)
from penreg.selection.folds import DEFAULT_FOLDS
from penreg.selection.validator import Scheme, held_out_curves
from penreg.solver import (
    Problem,
    Solutions,
    are_counts,
    degrees_of_freedom,
    free_coefficients,
    refit,
    require_solved,
    solve,
    solve_near,
)


def _require_lambda(lam: Any) -> float:
    hint = ""
    if isinstance(lam, str):
        hint = "For 'min' and '1se', use cv().at(...)."
    elif is_list_like(lam):
        hint = "A model has one lambda; coef and predict take a list."
    return require_number("lam", lam, 0, np.inf, hint)


def _warn_if_not_unique(problem: Problem, solutions: Solutions) -> None:
    if solutions.lambdas[-1] == 0:
        columns = problem.features_in(
            problem.penalty.lower[None] < problem.penalty.upper, problem.loss.variables
        )[0]
        if columns + problem.fixed_df + problem.settings.intercept > problem.rows_used():
            warn(
                "With more columns than rows, the fit at lambda 0 is one of many that fit equally "
                "well. Any lambda above 0 makes it unique."
            )


@dataclass(frozen=True, repr=False, eq=False)
class SolvedPath:
    """The part of a `Path` that solves and chooses, which is all that a refit needs."""

    _specification: Specification
    _description: Description
    _training: Training
    _posed: Problem
    _solutions: Solutions
    #: Then the degrees of freedom need neither the rows nor a posed problem.
    _df_are_counts: bool
    _models: dict[tuple[float, float], Model] = field(default_factory=dict)

    @classmethod
    @single_threaded_blas()
    def _solved(cls, posed: Posed) -> Self:
        problem = posed.problem
        options = posed.specification.options
        lambdas = options.lambdas
        most = problem.settings.max_features
        if lambdas is None:
            lambdas = problem.default_lambdas(options.n_lambdas, options.lambda_min_ratio)
        with Progress("Fitting", len(lambdas), options.progress) as progress:
            may_level_off = options.lambdas is None
            solutions = solve(
                problem, lambdas, may_level_off=may_level_off, most_features=most, progress=progress
            )
        if options.lambdas is not None or not len(solutions):
            require_solved(solutions)
        if not len(solutions):
            raise PenregError(
                f"Even the first model, at lambda {lambdas[0]:.4g}, has more than "
                f"max_features={most} features. Raise max_features or the lambdas; ridge (alpha=0) "
                "keeps every feature."
            )
        if solutions.has_failed:
            warn(f"The path ends early: {solutions.ending}")
        _warn_if_not_unique(problem, solutions)
        return cls(*posed, solutions, are_counts(problem))

    def _refitted(self, rows: Indices | None = None, **changes: Any) -> Self:
        """Return the path of the same specification on other data. See `reposed`."""
        posed = Posed(self._specification, self._description, self._training, self._posed)
        return self._solved(reposed(posed, rows, **changes))

    @property
    def _options(self) -> Options:
        return self._specification.options

    def __repr__(self) -> str:
        description = self._description
        lambdas = self.lambdas
        n = self._posed.rows_used()
        p = self._posed.matrix.shape[1]
        span = f"from {lambdas[0]:.4g} to " if len(lambdas) > 1 else "of "
        span += f"{lambdas[-1]:.4g}"
        return (
            f"<penreg Path: {description.family.label} {description.penalty_name(self.alpha)}, "
            f"{counted(n, 'row')} x {counted(p, 'column')}, {counted(len(lambdas), 'lambda')} "
            f"{span}>"
        )

    def _problem(self, reads_rows: bool = False) -> Problem:
        """Return the problem for more solving; cross-products need no rows for that."""
        if reads_rows or self._posed.products is None:
            self._training.require_unchanged()
        return self._posed.posed if isinstance(self._posed, Unposed) else self._posed

    def _with_effects(self, solutions: Solutions) -> tuple[Solutions, list[Floats]]:
        has_levels = bool(self._posed.outcome.groupings)
        return with_effects(self._problem(), solutions) if has_levels else (solutions, [])

    def _with_alpha(self, alpha: float) -> Self:
        if alpha == self.alpha:
            return self
        specification = replace(self._specification, options=replace(self._options, alpha=alpha))
        problem = self._problem().varied(alpha=alpha)
        return self._solved(Posed(specification, self._description, self._training, problem))

    def _with_solutions(self, solutions: Solutions) -> Self:
        if solutions is self._solutions:
            return self
        return replace(self, _solutions=solutions, _models={})

    @property
    def alpha(self) -> float:
        """The lasso's share of the penalty: 1 is the lasso and 0 is ridge."""
        return self._posed.settings.alpha

    @property
    def lambdas(self) -> Floats:
        """An array of shape (lambdas,), largest first, on the fit's `lambda_scale`."""
        return self._solutions.lambdas.copy()

    @cached_property
    def _df(self) -> Floats:
        return self._degrees(self._solutions)

    def _degrees(self, solutions: Solutions) -> Floats:
        if self._df_are_counts:
            return free_coefficients(self._posed, solutions)
        return degrees_of_freedom(self._problem(), solutions)

    @property
    def table(self) -> pd.DataFrame:
        """A row per `lambda`, with `nonzero`, `df`, `deviance_explained` (a share) and `kkt`.

        `kkt` is the worst violation of optimality, as a share of lambda.
        """
        solutions = self._solutions
        return pd.DataFrame(
            {
                "lambda": solutions.lambdas,
                "nonzero": solutions.sizes,
                "df": self._df,
                "deviance_explained": solutions.explained,
                "kkt": solutions.kkt,
            }
        )

    @explains_arguments()
    def at(
        self,
        lam: float | None = None,
        *,
        n_features: int | None = None,
        df: float | None = None,
        fraction: float | None = None,
        criterion: str | None = None,
        fdr: float | None = None,
        groups: Any = None,
        gamma: float = 1.0,
    ) -> Model:
        """Return one model, chosen in one of six ways. Off the grid it is solved for.

        `n_features` gives the least penalized model of the first stretch of that size, `df` the
        one with those effective degrees of freedom, `fraction` the one with that share of the
        unpenalized fit's L1 norm, and `criterion` ("aic", "aicc", "bic", "ebic" or "gcv") the best
        on the grid. `gamma` below 1 relaxes it towards the unpenalized fit on its features.

        `criterion="plugin"` gives each column a penalty just above its noise. `fdr` gives the last
        model of the grid whose estimated share of noise among its features is within that. For
        these two, rows with the same label in `groups` are a cluster, as with `cluster(id)`.
        """
        ways = {
            "lam": lam,
            "n_features": n_features,
            "df": df,
            "fraction": fraction,
            "criterion": criterion,
            "fdr": fdr,
        }
        given = [name for name, value in ways.items() if value is not None]
        if len(given) != 1:
            raise PenregError(
                f"Choose the model by exactly one of {', '.join(ways)}, or by cv(); "
                f"{' and '.join(given) + ' were' if given else 'none was'} given."
            )
        gamma = require_number("gamma", gamma, 0, 1)
        if criterion is not None:
            require_choice("criterion", criterion, (*CRITERIA, "plugin"))
        if criterion == "plugin" or fdr is not None:
            return self._profiled(self._against_noise(fdr, groups, gamma))
        if groups is not None:
            raise PenregError(f"groups is only for criterion='plugin' and fdr, not for {given[0]}.")
        if lam is not None:
            return self._profiled(self._bare_model(lam, gamma, needs_df=True))
        if criterion is not None:
            path, values = self._continued_for([criterion])
            model = path._at_lambda(path.lambdas[values[criterion].argmin()], gamma)
            warn_if_saturated(criterion, self._posed, model.df)
            chosen_by = f"the best by {criterion.upper().replace('AICC', 'AICc')}"
            return self._profiled(replace(model, chosen_by=chosen_by))
        chosen_by = f"chosen for {given[0]} = {ways[given[0]]}"
        return self._profiled(self._model(self._search(n_features, df, fraction), gamma, chosen_by))

    def _against_noise(self, fdr: float | None, groups: Any, gamma: float) -> Model:
        problem = self._problem(reads_rows=True)
        clusters = clusters_of(groups, self._training, problem)
        if fdr is None:
            choice = by_plugin(problem, clusters)
        else:
            choice = by_fdr(problem, self._solutions, self._options, fdr, clusters)
        path = replace(self, _posed=choice.problem)
        return path._model(choice.solution, gamma, choice.chosen_by)

    def _bare_model(self, lam: Any, gamma: Any = 1.0, needs_df: bool = False) -> Model:
        """Return a model for coefficients and predictions, which need neither profiles nor `df`."""
        gamma = require_number("gamma", gamma, 0, 1)
        return self._at_lambda(_require_lambda(lam), gamma, needs_df)

    def _profiled(self, model: Model) -> Model:
        return replace(model, _profiles=self._profiler.profiles_for(model))

    @cached_property
    def _profiler(self) -> Profiler:
        return Profiler(self._description, self._posed, self._training)

    def _search(self, n_features: Any, df: Any, fraction: Any) -> Solutions:
        problem = self._problem()
        known = self._solutions
        if fraction is not None:
            return targets.with_fraction(problem, known, require_number("fraction", fraction, 0, 1))
        if df is not None:
            df = require_number("df", df, 0, np.inf)
            if (
                not are_counts(problem)
                or problem.outputs > 1
                or problem.settings.bounds is not None
                or problem.settings.features is not None
            ):
                return targets.with_df(problem, known, df)
            if not df.is_integer():
                raise PenregError(
                    f"The lasso's df is its number of features, so it cannot be {df}."
                )
            n_features = int(df)
        require_count("n_features", n_features, 0)
        return targets.with_n_features(problem, known, n_features)

    def _at_lambda(self, lam: float, gamma: float, needs_df: bool = True) -> Model:
        rows = np.flatnonzero(np.abs(self._solutions.lambdas - lam) <= 1e-14 * lam)
        if not len(rows):
            solution = solve_near(self._problem(), np.array([lam]), self._solutions)
            _warn_if_not_unique(self._posed, solution)
            return self._model(solution[0], gamma, needs_df=needs_df)
        model = self._models.get((lam, gamma))
        if model is None or (needs_df and np.isnan(model.df)):
            model = self._model(self._solutions[int(rows[0])], gamma, needs_df=needs_df)
            self._models[lam, gamma] = model
        return model

    def _at_lambdas(self, lambdas: list[Any]) -> Self:
        """Return the path at just these lambdas, in their order."""
        parts = []
        for given in lambdas:
            lam = _require_lambda(given)
            rows = np.flatnonzero(self._solutions.lambdas == lam)
            if len(rows):
                parts.append(self._solutions[int(rows[0])])
            else:
                parts.append(solve_near(self._problem(), np.array([lam]), self._solutions))
                _warn_if_not_unique(self._posed, parts[-1])
        return self._with_solutions(Solutions.joined(parts))

    def _model(
        self, solution: Solutions, gamma: float, chosen_by: str | None = None, needs_df: bool = True
    ) -> Model:
        needs_rows = gamma < 1 or self._posed.family.nuisance_class is not None
        needs_rows |= bool(self._posed.outcome.groupings)
        problem = self._problem() if needs_rows else self._posed
        df = self._degrees(solution)[0] if needs_df or self._df_are_counts else np.nan
        if gamma < 1:
            refitted = refit(problem, solution)
            if np.isnan(refitted.kkt[0]):
                raise PenregError(
                    f"The {solution.sizes[0]:,} features at lambda {solution.lambdas[0]:.4g} have "
                    "no unpenalized fit to relax towards: they are too many for the rows, show "
                    "separation, or do not converge. Use gamma=1 or a larger lambda."
                )
            if not np.isnan(df):
                rank = self._degrees(replace(refitted, lambdas=np.zeros(1)))[0].round()
                df = gamma * df + (1 - gamma) * rank
            solution = problem.with_deviances(solution.blended(refitted, gamma))
        return fitted.make_model(self._description, problem, solution, df, gamma, chosen_by)

    def criteria(self, *names: str) -> pd.DataFrame:
        """Return a row per `lambda`, with `df` and the information criteria named, or all.

        A default grid is continued for as long as one of them may still improve.
        """
        path, values = self._continued_for(names or CRITERIA)
        return pd.DataFrame({"lambda": path.lambdas, "df": path._df, **values})

    def _continued_for(self, criteria: Sequence[str]) -> tuple[Self, dict[str, Floats]]:
        """Return the path as far as these criteria need it, and their values along it."""
        for name in criteria:
            require_choice("criterion", name, CRITERIA)
        path = self
        problem = self._problem()
        while True:
            solutions = path._solutions
            df = path._df
            values = criterion_values(criteria, problem, solutions, df, lambda: self._dispersion)
            may_go_on = self._options.is_open_ended and not is_saturated(problem, df[-1])
            if not (may_go_on and any(may_improve(problem, solutions, v) for v in values.values())):
                return path, values
            longer = continued(problem, solutions, problem.settings.max_features)
            if longer is None:
                return path, values
            path = path._with_solutions(longer)

    @cached_property
    def _dispersion(self) -> float:
        return dispersion(self._problem(), self._best_by_cv)

    @single_threaded_blas()
    def _best_by_cv(self) -> Solutions:
        problem = self._problem(reads_rows=True)
        folds = min(DEFAULT_FOLDS, problem.outcome.n_units)
        scheme = Scheme(folds, problem.family.measures[0], progress=self._options.progress)
        curves, scored = held_out_curves(
            problem,
            {self.alpha: self._solutions},
            scheme,
            may_continue=self._options.is_open_ended,
            most_features=problem.settings.max_features,
        )
        return scored[self.alpha][curves.best.row]
