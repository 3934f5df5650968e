"""Learn an encoding from training rows: transforms, the rows to keep, levels and coding."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

import numpy as np

from penreg.arrays import Floats, Mask
from penreg.design import Design, Omissions, require_weight
from penreg.errors import PenregError, require_choice
from penreg.formula import dates, incomplete, misreads
from penreg.formula.coding import Block, Plain, code_terms
from penreg.formula.encoder import Encoder, Rows
from penreg.formula.functions import Function
from penreg.formula.margins import has_margins, learn_margins
from penreg.formula.problems import Problems
from penreg.formula.recipe import Recipe
from penreg.formula.roles import Roles
from penreg.formula.table import Table, as_frame
from penreg.formula.terms import Part, Term, by_degree, parts_of
from penreg.formula.values import Factor, Value, gaps_in
from penreg.formula.variables import MISSING_LEVEL, Variable
from penreg.formula.weights import read_weights, rows_without_trials, weightless_rows

MISSING_CHOICES = ("drop", "mean", "raise")
_ALWAYS_SCANNED_ENTRIES = 2**18
_COLUMNS_TRIED_FOR_TOTALS = 4

#: Raises if the response of a design, given with its name, cannot be fitted.
ResponseCheck = Callable[[Design, str], None] | None


class Learner:
    """Learns the `encoder`, and holds the `rows`, `weights` and `omissions` that it came from.

    Rows of weight 0 are taken out first. Only `index` and `is_weightless` cover them.
    """

    def __init__(
        self,
        formula: str,
        data: Any,
        weights: Any,
        contrasts: str,
        missing: str | None,
        functions: Mapping[str, Function],
        assume_finite: bool,
        check_response: ResponseCheck,
        n_frames: int = 1,
        reads_counts: bool = False,
    ) -> None:
        require_choice("contrasts", contrasts, ("treatment", "onehot"))
        if missing is not None:
            require_choice("missing", missing, MISSING_CHOICES)
        table = Table(as_frame(data), n_frames=n_frames)
        self.missing = missing
        weights_name, self.weights = read_weights(weights, table)
        self.index = table.frame.index
        self.is_weightless = weightless_rows(table, weights_name, self.weights)
        if self.is_weightless.any():
            require_weight(self.is_weightless)
            table = self._without(table, self.is_weightless)
        roles = Roles(formula, table, weights_name, functions)
        if reads_counts and (is_empty := rows_without_trials(roles, table)).any():
            self.is_weightless[~self.is_weightless] = is_empty
            table = self._without(table, is_empty)
            roles = Roles(formula, table, weights_name, functions)
        self.table = table
        self.roles = roles
        if table.n_rows == 0:
            raise PenregError("The data has no rows.")
        self.values: dict[Variable, Value] = {}
        self.means: dict[str, float] | None = {} if missing == "mean" else None
        self.formula = formula
        self.problems = Problems()

        self._pass_over_unnamed_columns()
        self._evaluate_variables()
        self.gappy = self._scan_plain_columns(assume_finite)
        if self.means is not None:
            self._impute()
        kept, omissions = self._choose_rows()
        if kept.any():
            self._check_rows(kept)
        if self.problems.errors:
            self._check_response(check_response)
            raise self.problems.as_error(formula, has_terms_left=bool(roles.terms))
        self._learn_shapes(kept)
        self._learn_levels(kept)
        self._learn_margins(kept)
        self.omissions = dataclasses.replace(omissions, reason_by_unused_column=roles.unused)
        self.encoder = Encoder(self._recipe(self._blocks(onehot=contrasts == "onehot")))
        fill = {name: self.means[name] for name in self.gappy} if self.means else {}
        self.rows = Rows(table, self.values, kept, fill)

    def _without(self, table: Table, is_weightless: Mask) -> Table:
        self.weights = None if self.weights is None else self.weights[~is_weightless]
        return Table(table.frame.iloc[~is_weightless], n_frames=table.n_frames)

    def _recipe(self, blocks: list[Block]) -> Recipe:
        roles = self.roles
        kinds = self.table.kinds
        return Recipe(
            self.formula,
            roles.intercept,
            blocks,
            roles.offsets,
            roles.strata,
            roles.response_name,
            roles.is_survival,
            roles.responses,
            roles.weights,
            {name: kinds.get(name, "factor") for v in self.values for name in v.inputs},
            self.means,
            cause=roles.cause,
            fixed=roles.fixed,
            random=roles.random,
            cluster=roles.cluster,
        )

    def _check_response(self, check: ResponseCheck) -> None:
        """Ask whether the response could be fitted once the predictors were put right."""
        recipe = dataclasses.replace(self._recipe([]), fixed=[], random=[])
        if check is None or not all(variable in self.values for variable in recipe.variables):
            return
        values = {variable: self.values[variable] for variable in recipe.variables}
        kept = ~self._lost_anyway()
        if kept.any():
            with self.problems.noting():
                design = Encoder(recipe).assemble(Rows(self.table, values, kept, {}), self.weights)
                check(design, recipe.response_name)

    def _lost_anyway(self) -> Mask:
        """Return the rows that lack something other than a predictor."""
        lost = np.zeros(self.table.n_rows, dtype=bool)
        if self.weights is not None:
            lost |= np.isnan(self.weights)
        for variable in self.values.keys() - self.roles.predictors.values():
            lost |= gaps_in(self.values[variable])
        return lost

    def _leave_out_unusable(self) -> None:
        """Go on without the parts that have problems, to find those of the others."""
        self._leave_out(dict.fromkeys(self.problems.parts, "unusable"))

    def warn_of_dropped_rows(self) -> None:
        if self.missing is None and self.omissions.incomplete_rows:
            incomplete.warn_of_loss(self.omissions, self.table.n_rows)
        if self.missing == "mean" and self.omissions.incomplete_rows:
            is_usable = ~self._lost_anyway()
            predictors = self.roles.predictors.values()
            incomplete.warn_of_undefined(
                {v: gaps_in(self.values[v]) & is_usable for v in predictors}
            )

    def _plain(self) -> tuple[str, ...]:
        text = self.table.non_numeric
        return tuple([t for t in self.roles.terms if type(t) is str and t not in text])

    def _leave_out(self, reasons: Mapping[Part, str], as_ones: bool = False) -> None:
        """Remove the terms that have these parts or, if they are columns of ones, the parts."""
        if not reasons:
            return
        roles = self.roles
        for part, reason in reasons.items():
            roles.unused[part if isinstance(part, str) else part.label] = reason
        gone = {*reasons, *(call for call, name in roles.smoothed.items() if name in reasons)}
        for part in gone:
            if variable := roles.predictors.pop(part, None):
                self.values.pop(variable, None)
        terms: dict[Term, None] = {}
        for term in roles.terms:
            rest = tuple(part for part in parts_of(term) if part not in gone)
            if rest and (as_ones or len(rest) == len(parts_of(term))):
                terms[rest if len(rest) > 1 else rest[0]] = None
        roles.terms = by_degree(terms)

    def _leave_out_empty(self, names: Iterable[str]) -> None:
        reasons: dict[Part, str] = dict.fromkeys(names, "empty")
        for name, node in self.roles.named.items():
            if name in reasons:
                message = f"The column {name!r} is empty. Take it out of the formula."
                self.problems.add(node.error(message), name)
        misreads.check_shift(self.table, reasons)
        self._leave_out(reasons)

    def _pass_over_unnamed_columns(self) -> None:
        roles = self.roles
        reasons: dict[Part, str] = {}
        if unnamed := misreads.unnamed_columns(self.table):
            used = {*roles.terms, *roles.predictors, *roles.smoothed.values()} - roles.named.keys()
            for name in unnamed:
                if name in used:
                    with self.problems.noting(name):
                        reasons[name] = misreads.why_unnamed_is_unused(self.table, name)
        self._leave_out(reasons)
        for name in sorted(self.table.repeated):
            if name in roles.terms:
                with self.problems.noting(name):
                    self.table.require_unique([name])
        self._leave_out_unusable()

    def _evaluate_variables(self) -> None:
        roles, table = self.roles, self.table
        weights = [roles.weights] if roles.weights else []
        for variable in (*roles.responses, *roles.offsets, *roles.strata, *weights):
            with self.problems.noting():
                value = variable.learn(table)
                if variable.node.kind == "name":
                    may_be_numbers = variable not in roles.strata
                    misreads.check_text(table, variable.label, may_be_numbers=may_be_numbers)
                self.values[variable] = value
        for variable in roles.groupings:
            with self.problems.noting():
                self.values[variable] = variable.learn(table)
        empty = []
        for part, variable in roles.predictors.items():
            column = part if isinstance(part, str) else roles.smoothed.get(part)
            with self.problems.noting(column or part):
                if variable.shape and column and gaps_in(table.column(column)).all():
                    empty.append(column)
                    continue
                self.values[variable] = value = variable.learn(table)
                if isinstance(part, str):
                    misreads.check_text(table, part, from_dot=part not in roles.named)
                    if gaps_in(value).all():
                        empty.append(part)
        self._leave_out_unusable()
        self._leave_out_empty(empty)

    def _scan_plain_columns(self, assume_finite: bool) -> tuple[str, ...]:
        """Leave out the empty ones, and return those that have gaps."""
        n_rows = self.table.n_rows
        # Where rows go anyway, the one warning must count every column.
        if (
            assume_finite
            and self.means is None
            and n_rows * len(self.roles.terms) > _ALWAYS_SCANNED_ENTRIES
            and not any(gaps_in(value).any() for value in self.values.values())
            and (self.weights is None or not np.isnan(self.weights).any())
        ):
            return ()
        plain = self._plain()
        try:
            _, counts = self.table.gaps(plain)
        except PenregError:
            # The scan stops at the first infinity, and other columns may have one too.
            for name in plain:
                with self.problems.noting(name):
                    self.table.column(name)
            self._leave_out_unusable()
            plain = self._plain()
            _, counts = self.table.gaps(plain)
        self._leave_out_empty(plain[k] for k in np.flatnonzero(counts == n_rows))
        return tuple(plain[k] for k in np.flatnonzero((counts > 0) & (counts < n_rows)))

    def _impute(self) -> None:
        """Put the mean in a numeric column's gaps, and give a factor's gaps a level."""
        assert self.means is not None
        self.means |= self.table.means(self._plain())
        groupings = [variable for variable in self.roles.groupings if variable in self.values]
        for variable in (*self.roles.predictors.values(), *groupings):
            if isinstance(value := self.values[variable], Factor):
                self.values[variable] = _with_missing_level(value)
                continue
            for name in variable.inputs:
                if self.table.kinds.get(name) == "number" and name not in self.means:
                    column = self.table.column(name)
                    if not isinstance(column, Factor) and not np.isnan(column).all():
                        self.means[name] = float(np.nanmean(column))
            for name, kind in variable.memory.times.items():
                days = dates.days_in(self.table.series(name), kind, variable.memory.zones.get(name))
                if not np.isnan(days).all():
                    self.means[name] = float(np.nanmean(days))
            self.values[variable] = variable.learn(self.table, self.means)

    def _choose_rows(self) -> tuple[Mask, Omissions]:
        """Return the complete rows, and an account of the others."""
        table, roles = self.table, self.roles
        gaps = {v: rows for v, value in self.values.items() if (rows := gaps_in(value)).any()}
        unfilled = self.gappy if self.means is None else ()
        unweighted = np.isnan(self.weights) if self.weights is not None else np.False_
        lost = functools.reduce(np.logical_or, gaps.values(), table.gaps(unfilled)[0] | unweighted)
        kept, imputed = ~lost, {}
        if self.means is not None:
            filled = dict.fromkeys([*roles.predictors.values(), *roles.groupings], kept)
            imputed = incomplete.count_gaps(table, self.gappy, filled, kept)
        if kept.all():
            return kept, Omissions(imputed_by_column=imputed)

        row_labels = [name for name, why in roles.unused.items() if why == misreads.ROW_LABELS]
        without_response = gaps.get(roles.responses[0], np.zeros_like(kept))
        empty = incomplete.empty_rows(table, without_response, row_labels)
        dropped = lost & ~empty
        by_column = incomplete.count_gaps(table, unfilled, gaps, dropped)
        by_column |= incomplete.count_undefined(table, gaps)
        if count := int(np.count_nonzero(unweighted & dropped)):
            by_column["(weights)"] = count
        omissions = Omissions(int(dropped.sum()), by_column, imputed, int(empty.sum()))
        try:
            incomplete.check_loss(omissions, table.n_rows, self.missing)
        except PenregError as error:
            self.problems.add(error, *self._too_gappy(unfilled, empty))
            self._leave_out_unusable()
        return kept, omissions

    def _too_gappy(self, plain: tuple[str, ...], empty: Mask) -> list[Part]:
        if self.missing == "raise":
            return []
        values: dict[Part, Value] = {name: self.table.column(name) for name in plain}
        values |= {part: self.values[variable] for part, variable in self.roles.predictors.items()}
        return incomplete.too_gappy(values, self._lost_anyway(), empty)

    def _check_rows(self, kept: Mask) -> None:
        roles, table = self.roles, self.table
        first, last = int(kept.argmax()), len(kept) - 1 - int(kept[::-1].argmax())
        read = [name for variable in self.values for name in variable.inputs if name in table.kinds]
        plain = (term for term in roles.terms if type(term) is str)
        some = itertools.islice(plain, _COLUMNS_TRIED_FOR_TOTALS)
        with self.problems.noting():
            misreads.check_totals(table, dict.fromkeys([*read, *some]), last)
        if self.problems.errors:
            return
        for variable in (
            *roles.predictors.values(),
            *roles.offsets,
            *roles.strata,
            *roles.groupings,
        ):
            if variable.own:
                value = (
                    variable.evaluate(table) if self.means is not None else self.values[variable]
                )
                for row in (first, int(np.flatnonzero(kept)[kept.sum() // 2]), last):
                    variable.check_row_by_row(table, value, row)

    def _weights_of(self, kept: Mask) -> Floats:
        """Return a weight for each row, which is 0 unless it is kept."""
        given = self.values[self.roles.weights] if self.roles.weights else self.weights
        weights = kept.astype(float)
        # The family refuses bad weights, with the right words.
        if isinstance(given, np.ndarray) and given.ndim == 1:
            weights[kept] = np.nan_to_num(np.abs(given[kept]), posinf=1)
        return weights

    def _learn_margins(self, kept: Mask) -> None:
        predictors = self.roles.predictors
        if not any(variable.shape for variable in predictors.values()):
            return
        crossed = ([predictors[p] for p in t] for t in self.roles.terms if type(t) is tuple)
        if pairs := list(filter(has_margins, crossed)):
            learn_margins(pairs, self.values, self._weights_of(kept), self.table.n_frames)

    def _learn_shapes(self, kept: Mask) -> None:
        """Place the knots and bands again, by the weights of the rows that are kept."""
        shaped = [variable for variable in self.roles.predictors.values() if variable.shape]
        if not shaped or ((weights := self._weights_of(kept)) == 1).all():
            return
        for variable in shaped:
            has_levels = isinstance(self.values[variable], Factor)
            value = variable.learn(self.table, None if has_levels else self.means, weights)
            if isinstance(value, Factor) and self.means is not None:
                value = _with_missing_level(value)
            self.values[variable] = value

    def _learn_levels(self, kept: Mask) -> None:
        """Keep the levels that complete rows have, and leave out a factor with only one."""
        constant: dict[Part, str] = {}
        for part, variable in self.roles.predictors.items():
            if isinstance(self.values[variable], Factor) and self._keep_levels(variable, kept) == 1:
                constant[part] = "one level"
        self._leave_out(constant, as_ones=True)
        for groupings in (self.roles.fixed, self.roles.random):
            for variable in list(groupings):
                if self._keep_levels(variable, kept) == 1:
                    groupings.remove(variable)
                    del self.values[variable]
                    self.roles.unused[variable.label] = "one level"
        for variable in self.roles.groupings:
            # A path keeps these codes, so they take the narrowest type that holds them.
            factor = cast(Factor, self.values[variable])
            codes = factor.codes.astype(np.min_scalar_type(-1 - len(factor.levels)))
            self.values[variable] = Factor(codes, factor.levels)

    def _keep_levels(self, variable: Variable, kept: Mask) -> int:
        value = self.values[variable]
        assert isinstance(value, Factor)
        codes = value.codes if kept.all() else np.where(kept, value.codes, -1)
        self.values[variable] = factor = Factor(codes, value.labels).used()
        variable.levels = list(factor.levels)
        return len(variable.levels)

    def _blocks(self, onehot: bool) -> list[Block]:
        roles, text = self.roles, self.table.non_numeric
        if roles.is_null_model:
            return []
        if not roles.terms:
            unused = "; ".join(f"{name!r}: {why}" for name, why in list(roles.unused.items())[:5])
            raise PenregError(
                f"The formula has no predictors{f' left ({unused})' if unused else ''}. "
                "Add one or, for a model with only an intercept, write '~ 1'."
            )
        if not roles.predictors:
            return [Plain(cast(tuple[str, ...], tuple(roles.terms)))]
        # A numeric column that is also in an interaction bears on how that is coded.
        needed = [t for t in roles.terms if type(t) is not str or t in roles.predictors]
        variables = [tuple(roles.predictors[part] for part in parts_of(t)) for t in needed]
        coded = dict(zip(needed, code_terms(variables, roles.intercept, onehot), strict=True))
        blocks: list[Block] = []
        for is_plain, run in itertools.groupby(
            roles.terms, lambda t: type(t) is str and t not in text
        ):
            terms = cast(tuple[str, ...], tuple(run))
            blocks += [Plain(terms)] if is_plain else [coded[term] for term in terms]
        return blocks


def _with_missing_level(factor: Factor) -> Factor:
    levels = list(dict.fromkeys([*factor.labels, MISSING_LEVEL]))
    return Factor(np.where(factor.codes < 0, levels.index(MISSING_LEVEL), factor.codes), levels)
