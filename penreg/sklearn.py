"""penreg as scikit-learn estimators, for `Pipeline` and `GridSearchCV`."""

import itertools
import numbers
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from penreg.api import fit_formula, fit_xy
from penreg.arrays import Floats
from penreg.design import Surv
from penreg.errors import PenregError, listing, require_choice, require_number
from penreg.families import choose_family
from penreg.formula import Function, as_frame, given_functions
from penreg.formula.new_levels import NewLevels
from penreg.formula.syntax import names_in, parse_expression
from penreg.inputs.arrays import is_sparse_frame
from penreg.inputs.kept_rows import is_sparse
from penreg.inputs.options import Options, PenaltyOptions
from penreg.inputs.per_row import column_of, is_event_and_time
from penreg.parallel import limited_threads
from penreg.penalties import choose_penalty
from penreg.reading.containers import array_of, unwrapped
from penreg.reading.labelled import (
    RowReader,
    are_same_rows,
    different_rows,
    in_order_of,
    labels_of_rows,
)
from penreg.reading.levels import as_factor
from penreg.reading.numbers import as_floats, refuse_times
from penreg.results.model import Model
from penreg.results.path import Path
from penreg.saved import record, released
from penreg.selection.criteria import CRITERIA
from penreg.selection.curves import CHOICES
from penreg.selection.folds import DEFAULT_FOLDS

__all__ = ["PenalizedClassifier", "PenalizedRegressor"]

_TIGHT_TOL = 1e-10
_REACHABLE_TOL = 1e-6


@dataclass(kw_only=True, eq=False)
class _Parameters(PenaltyOptions):
    lam: float | str | None = None
    formula: str | None = None
    functions: Mapping[str, Function] | None = None
    family: Any = None
    cv: Any = DEFAULT_FOLDS
    measure: Any = None
    fit_intercept: bool = True
    contrasts: str = "treatment"
    missing: str = "raise"
    unseen: str = "raise"
    tol: float = _TIGHT_TOL
    random_state: Any = 0
    n_jobs: int | None = None


if TYPE_CHECKING:
    _TakesParameters = _Parameters
else:

    class _TakesParameters:
        # An estimator must not be a dataclass: Dask would know it by its parameters alone.
        __init__ = _Parameters.__init__


_PASSED_ON = (*(field.name for field in fields(PenaltyOptions)), "missing")


class _Penalized(_TakesParameters, BaseEstimator):
    _recorded_as = "Estimator"
    __reduce__ = record.reduced
    __setstate__ = released.take_estimator_state

    #: The column of X that held the sample weights, and so is no feature.
    _weights_column: Any
    #: Likewise for the groups, unless a formula names that column.
    _groups_column: Any = None
    #: The labels of X's columns, if they are not text, which scikit-learn does not keep.
    _column_labels: list[Any] | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.formula is None and self.missing != "mean"
        tags.input_tags.allow_nan = self.missing == "mean"
        tags.input_tags.categorical = tags.input_tags.string = self.formula is not None
        return tags

    def _features(self, X: Any, reset: bool) -> Any:
        """Return X as penreg takes it. A formula finds its columns by name, in any order."""
        if self.formula is None:
            if not is_sparse(X):
                X = unwrapped(X)
                refuse_times("X", X)
            if reset:
                self._column_labels = None
            if isinstance(X, pd.DataFrame):
                X = self._feature_columns(X, reset)
            checked = validate_data(
                self, X, reset=reset, accept_sparse=("csr", "csc"), ensure_min_samples=1 + reset,
                ensure_all_finite="allow-nan" if self.missing == "mean" else True,
            )  # fmt: skip
            if not hasattr(self, "feature_names_in_"):
                return checked
            if is_sparse(checked):
                return X if is_sparse_frame(X) else checked
            return pd.DataFrame(checked, columns=self.feature_names_in_, copy=False)
        frame = pd.DataFrame(X).add_prefix("x") if isinstance(X, np.ndarray) else as_frame(X)
        if self._groups_column is not None:
            frame = frame.drop(columns=self._groups_column, errors="ignore")
        if reset:
            validate_data(self, frame, skip_check_array=True)
        return frame

    def _feature_columns(self, X: pd.DataFrame, reset: bool) -> pd.DataFrame:
        if others := {self._weights_column, self._groups_column} - {None}:
            X = X.drop(columns=list(others), errors="ignore")
        if reset and X.columns.inferred_type != "string":
            self._column_labels = X.columns.tolist()
        return X if self._column_labels is None else in_order_of(self._column_labels, X)

    def _target(self, y: Any, dtype: Any) -> Any:
        if y is None:
            raise PenregError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if isinstance(y, Surv) or is_event_and_time(y):
            raise PenregError(
                f"{type(self).__name__} takes no survival response. Use penreg.fit_xy(X, y)."
            )
        y = unwrapped(y)
        if dtype is float:
            refuse_times("y", y)
        return check_array(y, ensure_2d=False, dtype=dtype, input_name="y", estimator=self)

    def _fit(self, X: Any, y: Any, family: Any, sample_weight: Any, groups: Any) -> Self:
        require_choice("missing", self.missing, ("raise", "mean"))
        require_choice("unseen", self.unseen, ("raise", "average"))
        X = unwrapped(X)
        options = {name: getattr(self, name) for name in _PASSED_ON}
        if self.formula is None:
            options = {name: _by_feature_name(option, X) for name, option in options.items()}
        options["family"] = family
        is_apart = isinstance(groups, str) and groups not in self._named_columns(sample_weight)
        groups = column_of(X, "groups", groups)
        self._groups_column = groups.name if is_apart else None
        weights = column_of(X, "sample_weight", sample_weight)
        is_named = isinstance(sample_weight, str)
        self._weights_column = weights.name if is_named else None
        X = self._features(X, reset=True)
        check_consistent_length(X, y)
        weights = None if weights is None else _weights(weights, len(y))
        if is_named and self.formula is not None:
            weights = sample_weight
        if self.relax and self.lam not in (None, *CHOICES):
            raise PenregError(
                "relax=True needs lam='1se', 'min' or 'paired': CV chooses how far to relax."
            )
        if isinstance(self.lam, str):
            require_choice("lam", self.lam, (*CHOICES, *CRITERIA))
        # Only the model is kept, since a path holds the training rows.
        if self.lam is None or isinstance(self.lam, str):
            self.model_, self.cv_table_ = self._searched(X, y, weights, options, groups)
        else:
            lam = require_number("lam", self.lam, 0, np.inf)
            self.model_ = replace(self._model(X, y, weights, options, lam, 1.0), chosen_by=None)
            self.cv_table_ = None
        self.lambda_ = self.model_.lam
        coef, has_intercept = self.model_.coef(), self.model_._description.has_intercept
        values = coef.to_numpy().reshape(len(coef), -1).T
        self.coef_ = values[:, int(has_intercept) :].copy()
        self.intercept_ = values[:, 0].copy() if has_intercept else np.zeros(len(values))
        return self

    def _named_columns(self, sample_weight: Any) -> set[str]:
        """Return the columns that a formula's fit will look for by name."""
        if self.formula is None:
            return set()
        names = names_in(parse_expression(_sides_of(self.formula)[1]))
        return names | {sample_weight} if isinstance(sample_weight, str) else names

    def _searched(
        self, X: Any, y: Any, weights: Any, options: dict[str, Any], groups: Any
    ) -> tuple[Model, pd.DataFrame | None]:
        """Return the model that `lam` chooses, and the table of any cross-validation."""
        is_convex = choose_penalty(self.penalty).is_convex
        if not is_convex and self.tol != _TIGHT_TOL:
            options = options | {"tol": self.tol}
        chosen, table = self._choose(self._path(X, y, weights, options), len(y), groups)
        if not is_convex:
            # By other steps, a second fit could reach another local minimum than the chosen one.
            return chosen, table
        model = self._model(X, y, weights, options, chosen.lam, chosen.gamma)
        return replace(model, chosen_by=chosen.chosen_by), table

    def _model(
        self, X: Any, y: Any, weights: Any, options: dict[str, Any], lam: float, gamma: float
    ) -> Model:
        def to_within(tol: float) -> Model:
            path = self._path(X, y, weights, options | {"lambdas": [lam], "tol": tol})
            return path.at(lam, gamma=gamma)

        try:
            return to_within(self.tol)
        except PenregError:
            if self.tol != _TIGHT_TOL:
                raise
        # Among nearly collinear columns, rounding errors can exceed the default.
        return to_within(_REACHABLE_TOL)

    def _path(self, X: Any, y: Any, weights: Any, options: dict[str, Any]) -> Path:
        if self.formula is None:
            return fit_xy(
                X, y, weights=weights, intercept=self.fit_intercept, progress=False, **options
            )
        formula, data = _with_response(self.formula, X, y)
        formula += "" if self.fit_intercept else " - 1"
        settled, functions = Options(progress=False, **options), given_functions(self.functions)
        path = fit_formula(formula, data, settled, weights, self.contrasts, functions)
        if path._description.family.reads_strata:
            raise PenregError(
                f"{type(self).__name__} takes no strata(): a model of matched sets gives no row a "
                "class by itself. Use penreg.fit."
            )
        return path

    def _choose(self, path: Path, n_rows: int, groups: Any) -> tuple[Model, pd.DataFrame | None]:
        rule: Any = self.lam
        if rule in CRITERIA:
            return path.at(criterion=rule), None
        folds = DEFAULT_FOLDS if self.cv is None else self.cv
        groups = None if groups is None else RowReader(n_rows, None).column("groups", groups)
        if isinstance(folds, numbers.Integral):
            kept = path._training.kept
            n_units = (
                path._posed.outcome.n_units if groups is None else len(pd.unique(groups[kept]))
            )
            folds = min(int(folds), n_units)
        elif isinstance(folds, Iterable) and not hasattr(folds, "split"):
            folds = [tuple(pair) for pair in folds]
        cv = path.cv(
            folds, groups=groups, measure=self.measure, seed=self.random_state, n_jobs=self.n_jobs
        )
        return cv.at(rule), cv.table

    def _predict(self, X: Any, type: str) -> Floats:
        check_is_fitted(self, "model_")
        X = self._features(X, reset=False)
        try:
            with limited_threads(self.n_jobs):
                values = self.model_.predict(X, type=type, unseen=self.unseen).to_numpy(copy=True)
        except NewLevels as error:
            remedy = (
                "Correct the level, or call set_params(unseen='average') for the average effect."
            )
            if self.unseen == "average":
                remedy = "It was stored without the shares of these levels. Fit it again."
            raise NewLevels(error.findings, remedy) from None
        if len(gaps := np.flatnonzero(np.isnan(values).reshape(len(values), -1).any(axis=1))):
            raise PenregError(
                f"X has a missing value in row {listing(gaps.tolist())}. Fill it in, or fit with "
                "missing='mean'. model_.predict gives NaN for such rows."
            )
        return values


def _sides_of(formula: str) -> tuple[str, str]:
    left, tilde, right = (part.strip() for part in str(formula).partition("~"))
    return (left, right) if tilde else ("", left)


def _with_response(formula: str, X: pd.DataFrame, y: Any) -> tuple[str, pd.DataFrame]:
    """Return a whole formula, and a frame that holds y under a name of its own."""
    left, right = _sides_of(formula)
    if not re.fullmatch(r"[\w.]*|`[^`]+`", left):
        raise PenregError(
            f"The response is the y that is passed to fit, so the formula cannot compute {left}. "
            f"Write '~ {right}', and transform y beforehand."
        )
    # A column that the left side names is the response, so it must not be a predictor too.
    X = X.drop(columns=left.strip("`"), errors="ignore") if left else X
    name = left.strip("`") or "y"
    responses = {name: y} if y.ndim == 1 else {f"{name}{k}": v for k, v in enumerate(y.T)}
    while X.columns.isin(responses).any():
        responses = {f"{key}_": values for key, values in responses.items()}
    left = ", ".join(key if key.isidentifier() else f"`{key}`" for key in responses)
    data = pd.concat([X, pd.DataFrame(responses, index=X.index)], axis=1)
    return f"{left if y.ndim == 1 else f'cbind({left})'} ~ {right}", data


def _require_one_order(**arguments: Any) -> None:
    """Refuse the same rows in two orders. Other labels may be a pipeline's new numbering."""
    labelled = [
        (name, labels)
        for name, value in arguments.items()
        if (labels := labels_of_rows(value)) is not None
    ]
    for (name, labels), (other, others) in itertools.combinations(labelled, 2):
        if not labels.equals(others) and are_same_rows(labels, others):
            raise different_rows(other, name)


def _by_feature_name(option: Any, X: Any) -> Any:
    """Rename a Series that has the labels of X's columns, if scikit-learn drops those labels."""
    if not (isinstance(option, pd.Series) and isinstance(X, pd.DataFrame)):
        return option
    if X.columns.inferred_type == "string" or not option.index.isin(X.columns).all():
        return option
    return option.rename({label: f"x{j}" for j, label in enumerate(X.columns)})


def _grades_of(y: Any) -> pd.Index | None:
    """Return the levels of an ordered category, whose order scikit-learn's checks would lose."""
    y = unwrapped(y)
    column = array_of(y.iloc[:, 0] if isinstance(y, pd.DataFrame) and y.shape[1] == 1 else y)
    return column.categories if isinstance(column, pd.Categorical) and column.ordered else None


def _weights(sample_weight: Any, n_rows: int) -> Floats:
    sample_weight = as_floats("sample_weight", sample_weight)
    if not sample_weight.ndim:
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (n_rows,) or not weights.any():
        raise PenregError(
            f"sample_weight must have one weight for each of the {n_rows:,} rows, not all zero."
        )
    return weights


class PenalizedRegressor(RegressorMixin, _Penalized):
    """Ridge, lasso or elastic net regression, for one response or several.

    Args:
        alpha: The lasso share of the penalty, which scikit-learn calls `l1_ratio`.
        lam: The strength, which scikit-learn calls `alpha`: a number; "1se", "min" or "paired",
            to choose it by cross-validation; or a criterion such as "bic". By default it is the
            default of `CrossValidation.at`.
        formula: The predictors, such as "~ . + poly(age, 2)". An array's columns are x0, x1, ...
        functions: Your own functions that the formula calls, such as {"hinge": hinge}.
        family: As for `penreg.fit`. By default "gaussian", or "mgaussian" for a y with columns.
        cv: A number of folds, "loo", a splitter, or (train, test) pairs of row numbers.
        missing: "raise", or "mean" to impute.
        unseen: For a factor's new level: "raise", or the factor's "average" effect.
        tol: For the final fit, tight enough that equivalent fits agree as scikit-learn expects.
            Where rounding puts the default out of reach, it is 1e-6. The search for lambda has
            the usual tolerance. Under MCP or SCAD its choice is kept as it is, so a tol that you
            give is the search's.
        random_state: Seeds the folds.

    The other arguments are those of `penreg.fit` and `Path.cv`. Fitting sets `model_` (a
    `penreg.Model`), `lambda_`, `coef_`, `intercept_` and `cv_table_` (None without CV).
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        family = choose_family("mgaussian" if self.family is None else self.family)
        tags.target_tags.multi_output = family.has_many_outputs
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to X of shape (rows, columns), and y of shape (rows,) or (rows, responses).

        `sample_weight` has a weight per row. Rows with the same label in `groups` share a fold.
        """
        _require_one_order(X=X, y=y, sample_weight=sample_weight, groups=groups)
        y = self._target(y, float)
        y = y[:, 0] if y.shape[1:] == (1,) else y
        family = self.family
        if family is None:
            family = "gaussian" if y.ndim == 1 else "mgaussian"
        if "class" in choose_family(family).measures:
            raise PenregError(f"For family={family!r}, use PenalizedClassifier.")
        with limited_threads(self.n_jobs):
            self._fit(X, y, family, sample_weight, groups)
        if len(self.coef_) == 1:
            self.coef_, self.intercept_ = self.coef_[0], self.intercept_[0]
        return self

    def predict(self, X: Any) -> Floats:
        """Return the predicted response, of shape (rows,) or (rows, responses)."""
        return self._predict(X, "response")


class PenalizedClassifier(ClassifierMixin, _Penalized):
    """Penalized logistic regression, for two classes or more.

    The arguments and fitted attributes are those of `PenalizedRegressor`, and `classes_`. By
    default the family is "binomial" for two classes and "multinomial" for more. With
    "ordinal", y is integers or an ordered category, and `model_.thresholds` are the intercepts.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to X of shape (rows, columns), and the labels y of shape (rows,).

        `sample_weight` has a weight per row. Rows with the same label in `groups` share a fold.
        """
        _require_one_order(X=X, y=y, sample_weight=sample_weight, groups=groups)
        grades = _grades_of(y)
        y = column_or_1d(self._target(y, None), warn=True)
        # scikit-learn's check refuses bytes, which are text here.
        if infer_dtype(y) != "bytes":
            check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        self.classes_ = classes
        if sample_weight is not None:
            # A class that only rows of weight 0 have is no class of the model.
            weights = _weights(column_of(unwrapped(X), "sample_weight", sample_weight), len(y))
            self.classes_ = classes[np.unique(codes[weights != 0])]
        family = self.family
        if family is None:
            family = "multinomial" if len(self.classes_) > 2 else "binomial"
        if "class" not in choose_family(family).measures:
            raise PenregError(f"For family={family!r}, use PenalizedRegressor.")
        labels = pd.Categorical.from_codes(codes, classes).set_categories(self.classes_)
        if len(as_factor(labels).levels) < len(self.classes_):
            raise PenregError(
                f"y has a blank class, or classes that differ only in spaces: "
                f"{listing(self.classes_.tolist())}. Correct them, as with .str.strip()."
            )
        if grades is not None and choose_family(family).has_ordered_classes:
            labels = labels.set_categories(grades[grades.isin(self.classes_)], ordered=True)
        with limited_threads(self.n_jobs):
            return self._fit(X, labels, family, sample_weight, groups)

    def decision_function(self, X: Any) -> Floats:
        """Return the linear predictor: one for two classes, else a column per class.

        For ordered classes, the columns are the logs of their probabilities.
        """
        check_is_fitted(self, "model_")
        if self.model_.thresholds is not None:
            logs = np.log(np.maximum(self.predict_proba(X), np.finfo(float).tiny))
            return logs[:, 1] - logs[:, 0] if len(self.classes_) == 2 else logs
        eta = self._predict(X, "link")
        return eta[:, 1] - eta[:, 0] if eta.shape[1:] == (2,) else eta

    def predict_proba(self, X: Any) -> Floats:
        """Return probabilities of shape (rows, classes), in the order of `classes_`."""
        chances = self._predict(X, "response")
        if self.model_.thresholds is not None:
            grades = self.model_._description.classes or ()
            return chances[:, as_factor(self.classes_).with_levels(grades).codes]
        return chances if chances.ndim == 2 else np.column_stack([1 - chances, chances])

    def predict(self, X: Any) -> Any:
        """Return the likeliest of `classes_` for each row, of shape (rows,)."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]
