"""Held-out error along a path, and the two models that it chooses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from penreg import report
from penreg.arrays import Floats
from penreg.errors import PenregError, require_choice, require_number
from penreg.inputs.options import as_floats, require_alpha
from penreg.parallel import single_threaded_blas, thread_count
from penreg.results.assessment import Assessment
from penreg.results.model import Model, coefficient_table
from penreg.results.training import Training
from penreg.selection import measures
from penreg.selection.cross_validate import GAMMAS, Candidates, training_scores
from penreg.selection.curves import Curves, held_out_curves
from penreg.selection.folds import Splits

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from penreg.results.path import Path


def _on_used_rows(folds: Any, training: Training) -> Any:
    """Restate labels or splits, which cover all of the user's rows."""
    if isinstance(folds, str):
        return folds if folds == "loo" else training.labels("folds", folds)
    if isinstance(folds, Iterator | list | tuple):
        folds = list(folds)
        if folds and isinstance(folds[0], tuple | list):
            return Splits.of(folds, training.kept)
    return training.labels("folds", folds) if np.ndim(folds) else folds


@single_threaded_blas()
def run_cross_validation(
    path: "Path",
    folds: Any,
    groups: Any,
    measure: str | None,
    alphas: Sequence[float] | None,
    repeats: int,
    seed: int | None,
    n_jobs: int | None,
) -> "CrossValidation":
    problem, training, request = path._problem(reads_rows=True), path._training, path._request
    measure, n_threads = measures.choose_measure(problem.family, measure), thread_count(n_jobs)
    folds = _on_used_rows(folds, training)
    groups = None if groups is None else training.labels("groups", groups)
    wanted = [path.alpha] if alphas is None else np.ravel(as_floats("alphas", alphas)).tolist()
    if not wanted:
        raise PenregError("alphas is empty. Give values from 0 to 1, such as [0, 0.5, 1].")
    paths = {alpha: path._with_alpha(require_alpha(alpha)) for alpha in wanted}
    candidates = [
        Candidates(alpha, one.lambdas, gamma)
        for alpha, one in paths.items()
        for gamma in (GAMMAS if request.relax else GAMMAS[:1])
    ]
    curves = held_out_curves(
        problem, candidates, folds, groups, measure, repeats, seed, n_threads, request.progress
    )
    return CrossValidation(measure, paths, curves, alphas is not None)


def _choice_name(lam: str) -> str:
    """Also take R's "lambda.min" and the attribute's "lambda_min"."""
    name = lam.removeprefix("lambda").lstrip("._")
    require_choice("lam", name, ("1se", "min"))
    return name


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation:
    """Held-out error at each lambda.

    `lambda_min` has the best mean; `lambda_1se` is the largest within one standard error of it,
    at the same alpha. `coef`, `predict` and `at` take "1se" (the default), "min" or a lambda.
    """

    measure: str
    _paths: dict[float, "Path"]
    _curves: Curves
    _compares_alphas: bool

    def __repr__(self) -> str:
        return (
            f"<penreg CrossValidation: {self._curves.scheme}, {self.measure}, lambda_min = "
            f"{self.lambda_min:.4g}, lambda_1se = {self.lambda_1se:.4g}>"
        )

    def _choice(self, name: str) -> tuple[Candidates, float]:
        curve, row = self._curves.choices[name]
        candidates = self._curves.candidates[curve]
        return candidates, float(candidates.lambdas[row])

    @property
    def lambda_min(self) -> float:
        return self._choice("min")[1]

    @property
    def lambda_1se(self) -> float:
        return self._choice("1se")[1]

    @property
    def gamma_min(self) -> float:
        return self._choice("min")[0].gamma

    @property
    def gamma_1se(self) -> float:
        return self._choice("1se")[0].gamma

    @property
    def alpha(self) -> float:
        """The alpha with the best held-out error."""
        return self._choice("min")[0].alpha

    @property
    def path(self) -> "Path":
        """The path on all rows, at the best alpha."""
        return self._paths[self.alpha]

    def _labels(self, candidates: Candidates) -> dict[str, float]:
        labels = {"alpha": candidates.alpha} if self._compares_alphas else {}
        return labels | ({"gamma": candidates.gamma} if self.path._request.relax else {})

    @cached_property
    def _table(self) -> pd.DataFrame:
        curves = self._curves
        frames = [
            pd.DataFrame(
                self._labels(one)
                | {"lambda": one.lambdas, "mean": mean, "se": se}
                | {"nonzero": self._paths[one.alpha]._solutions.sizes}
            )
            for one, mean, se in zip(curves.candidates, curves.means, curves.ses, strict=True)
        ]
        return pd.concat(frames, ignore_index=True)

    @property
    def table(self) -> pd.DataFrame:
        """A row per lambda, and per alpha and gamma where those are compared."""
        return self._table.copy()

    @property
    def scores(self) -> pd.DataFrame:
        """The measure in each fold: a row per row of `table`, a column per fold (and repeat)."""
        curves = self._curves
        labels = [(k, fold.label) for k, folds in enumerate(curves.rounds, 1) for fold in folds]
        columns = pd.MultiIndex.from_tuples(labels, names=["repeat", "fold"])
        values = np.vstack([np.array([fold.scores for fold in one]).T for one in curves.scores])
        return pd.DataFrame(
            values, columns=columns if len(curves.rounds) > 1 else columns.droplevel()
        )

    def _per_repeat(self, results: list[Any]) -> pd.Series | pd.DataFrame:
        if len(results) == 1:
            return results[0]
        return pd.concat(results, axis=1, keys=range(1, len(results) + 1), names=["repeat"])

    @property
    def folds(self) -> pd.Series | pd.DataFrame:
        """The fold that last holds out each row of the data, NaN if none; a column per repeat."""
        training, results = self.path._training, []
        for folds in self._curves.rounds:
            codes, used = np.full(len(training.kept), -1), np.flatnonzero(training.kept)
            for code, fold in enumerate(folds):
                codes[used[fold.test]] = code
            labels = pd.Series([fold.label for fold in folds], name="fold")
            results.append(labels.reindex(codes).set_axis(training.index.view()))
        return self._per_repeat(results)

    def out_of_fold(
        self, lam: str | float = "1se", *, type: str = "response"
    ) -> pd.Series | pd.DataFrame:
        """Return each row's prediction from the fit that held it out; a column per repeat.

        `lam` is "1se", "min" or one of the path's lambdas, and `type` "response" or "link".
        A Cox model's risks are relative to the fit's average row, so that folds are comparable.
        """
        require_choice("type", type, ("response", "link"))
        curve, row = self._curves.choices[_choice_name(lam) if isinstance(lam, str) else "1se"]
        if not isinstance(lam, str):
            lam = require_number("lam", lam, 0, np.inf)
            rows = np.flatnonzero(self._curves.candidates[curve].lambdas == lam)
            if not len(rows):
                raise PenregError(
                    f"lam must be '1se', 'min' or one of the path's lambdas, not {lam!r}."
                )
            row = int(rows[0])
        path, results = self.path, []
        problem, training = path._problem(reads_rows=True), path._training
        for eta in self._curves.predictors(problem, curve, row):
            values = np.full((len(training.kept), len(eta)), np.nan)
            with np.errstate(over="ignore"):
                values[training.kept] = (eta if type == "link" else problem.family.mean(eta)).T
            results.append(path._description.per_output(values, training.index))
        return self._per_repeat(results)

    def at(self, lam: str | float = "1se") -> Model:
        """Return the model on all rows at "1se", "min" or a lambda."""
        if not isinstance(lam, str):
            return self.path.at(lam, gamma=self.gamma_1se)
        name = _choice_name(lam)
        candidates, chosen = self._choice(name)
        model = self.path.at(chosen, gamma=candidates.gamma)
        return replace(model, chosen_by=f"lambda_{name} of {self._curves.scheme} cross-validation")

    def coef(
        self, lam: str | float = "1se", *, standardized: bool = False
    ) -> pd.Series | pd.DataFrame:
        return self.at(lam).coef(standardized=standardized)

    def predict(
        self, new: Any, lam: str | float = "1se", **options: Any
    ) -> pd.Series | pd.DataFrame:
        """Return `Model.predict` at `lam`."""
        return self.at(lam).predict(new, **options)

    @property
    def selected(self) -> list[str]:
        """`Model.selected` at lambda_1se."""
        return self.at().selected

    def assess(
        self, new: Any, y: Any = None, *, lam: str | float = "1se", **options: Any
    ) -> Assessment:
        """Return `Model.assess` at `lam`."""
        return self.at(lam).assess(new, y, **options)

    def _rows(self, points: Sequence[tuple[int, int]]) -> pd.DataFrame:
        begins = np.cumsum([0] + [len(one.lambdas) for one in self._curves.candidates])
        return self._table.iloc[[begins[curve] + row for curve, row in points]]

    def summary(self) -> report.Summary:
        """Return the two choices, and their coefficients on both scales."""
        curves, description = self._curves, self.path._description
        names = {"lambda_min": "min", "lambda_1se": "1se"}
        models = {label: self.at(name) for label, name in names.items()}
        choices = self._rows([curves.choices[name] for name in names.values()]).set_axis(
            list(names)
        )
        tables = [report.Table(choices, "Choices")]
        if description.family.has_many_outputs:
            for label, model in reversed(models.items()):
                tables.append(coefficient_table({"": model}, f"Coefficients at {label}"))
        else:
            tables.append(coefficient_table(models, "Coefficients"))
        if self._compares_alphas:
            best = self._rows([curves.best_of(alpha) for alpha in self._paths])
            tables.insert(0, report.Table(best, "Best model at each alpha", show_index=False))
        facts = [("Cross-validation", curves.scheme), ("Measure", measures.LABELS[self.measure])]
        relaxed = "relaxed " * self.path._request.relax
        title = f"Cross-validated {relaxed}{description.penalty_name(self.alpha)}"
        return report.Summary(title, [*description.facts, *facts], tables, self._notes(models))

    def _notes(self, models: dict[str, Model]) -> list[str]:
        notes, lambdas = list(self._curves.notes), self.path.lambdas
        if len(lambdas) > 1 and self.lambda_min == lambdas[-1] > 0:
            remedy = "A smaller lambda may do better: lower lambda_min_ratio, or give lambdas."
            if self.path._solutions.ending:
                remedy = f"The path ends there: {self.path._solutions.ending}"
            notes.append(f"lambda_min is the smallest lambda on the grid. {remedy}")
        elif len(lambdas) > 1 and self.lambda_min == lambdas[0] and models["lambda_min"].n_features:
            notes.append(
                "lambda_min is the largest lambda on the grid. A larger one may do better."
            )
        if empty := [label for label, model in models.items() if not model.n_features]:
            notes.append(f"The model at {' and '.join(empty)} is empty: it selects no feature.")
        return notes

    def _marks(self) -> dict[str, float]:
        return {"lambda_min": self.lambda_min, "lambda_1se": self.lambda_1se}

    def plot(self, *, train: bool = False, ax: "Axes | None" = None) -> "Axes":
        """Plot the held-out error with its standard error; `train` adds the training error."""
        curves, path, first = self._curves, self.path, self._curves.choices["min"][0]
        shown = [
            k
            for k, one in enumerate(curves.candidates)
            if one.alpha == self.alpha or one.gamma == 1
        ]
        shown.sort(key=lambda k: (k != first, curves.candidates[k].alpha != self.alpha))
        lines = [
            report.Curve(
                ", ".join(f"{k} = {v:g}" for k, v in self._labels(curves.candidates[at]).items()),
                curves.candidates[at].lambdas,
                curves.means[at],
                curves.ses[at],
            )
            for at in shown
        ]
        trained: Floats | None = None
        if train:
            trained = training_scores(path._problem(reads_rows=True), path._solutions, self.measure)
        label = measures.LABELS[self.measure]
        return report.plot_cv(
            lines, measure=label[0].upper() + label[1:], marks=self._marks(),
            sizes=path._solutions.sizes, size_label=path._description.size_label, train=trained,
            ax=ax,
        )  # fmt: skip

    def plot_path(self, x: str = "lambda", **options: Any) -> "Axes":
        """Return `Path.plot_path` with both lambdas marked."""
        options.setdefault("marks", self._marks())
        return self.path.plot_path(x, **options)
