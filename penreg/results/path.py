"""The result of a fit, and the ways to resample it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from penreg.arguments import ExplainsMethods, explains_arguments
from penreg.parallel import limited_threads
from penreg.results.cross_validation import CrossValidation
from penreg.results.fold_runs import run_folds, warn_if_one_row_decides
from penreg.results.frequency_tables import warn_if_frequency_table
from penreg.results.inference import Inference, run_inference
from penreg.results.reported_path import ReportedPath
from penreg.results.stability import Stability, run_stability
from penreg.selection.folds import DEFAULT_FOLDS


@dataclass(frozen=True, repr=False, eq=False)
class Path(ReportedPath, ExplainsMethods):
    """Solutions at decreasing lambdas. `at` gives any one of them, or one in between."""

    @explains_arguments()
    def cv(
        self,
        folds: Any = DEFAULT_FOLDS,
        *,
        groups: Any = None,
        measure: str | Callable[..., float] | None = None,
        times: Any = None,
        alphas: Sequence[float] | None = None,
        repeats: int = 1,
        seed: Any = 0,
        n_jobs: int | None = None,
    ) -> "CrossValidation[Path]":
        """Return the held-out error at each lambda.

        `folds` is a count, "loo", a label per row, a column name or a scikit-learn splitter. Rows
        with the same label in `groups` stay together. `alphas` are compared on the same folds.
        A default grid is continued while its best lambda is at its end.

        `measure` is a name, or a function of the response and its prediction. A survival model's
        "auc" and "brier" are taken at `times`.
        """
        with limited_threads(n_jobs):
            run = run_folds(self, folds, groups, measure, alphas, repeats, seed, n_jobs, times)
            warn_if_one_row_decides(run)
            warn_if_frequency_table(self._posed, "cv()", groups)
        return CrossValidation(**vars(run))

    def stability(
        self,
        fits: int = 100,
        *,
        n_features: int | None = None,
        threshold: float = 0.75,
        groups: Any = None,
        seed: int | None = 0,
        n_jobs: int | None = None,
    ) -> Stability:
        """Return how often each term is among the first `n_features` to enter, on half the rows.

        By default that is as many as keep the expected number of false selections to 1. Terms that
        reach `threshold` are selected. Rows with the same label in `groups` stay together.
        """
        with limited_threads(n_jobs):
            warn_if_frequency_table(self._posed, "stability()", groups)
            return run_stability(self, fits, n_features, threshold, groups, seed, n_jobs)

    @explains_arguments()
    def inference(
        self,
        method: str | None = None,
        *,
        groups: Any = None,
        cov: str | None = None,
        terms: Any = None,
        level: float = 0.95,
        adjust: str | None = None,
        seed: int | None = 0,
        n_jobs: int | None = None,
    ) -> Inference:
        """Return a table of intervals and p-values that allow for selection.

        The default `method`, "debiased", uses all rows: it is the usual regression table where
        information is plentiful, and otherwise the debiased lasso. "split" selects on half of them.
        "double" gives the effects of the treatments in `terms`, with controls chosen from the rest.

        `groups` clusters the errors. `cov` is "model" or "robust"; by default each error is the
        larger of the two. `terms` limits the work and the table to those names. `adjust` adds
        p-values adjusted by "holm", "bonferroni" or "fdr".
        """
        with limited_threads(n_jobs):
            if cov != "model" or method == "split":
                warn_if_frequency_table(self._posed, "this inference()", groups)
            return run_inference(self, method, groups, cov, terms, level, adjust, seed, n_jobs)
