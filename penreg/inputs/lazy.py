"""Recognize Dask objects without importing Dask, and refuse the fits that they cannot serve."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from penreg.design import Design
from penreg.errors import PenregError
from penreg.families import Family
from penreg.formula import Encoder
from penreg.matrices.base import Matrix
from penreg.solver import LARGEST_HESSIAN, Settings, dual_ridge_pays


def is_dask(value: Any) -> bool:
    return type(value).__module__.startswith("dask.")


def is_dask_frame(value: Any) -> bool:
    return is_dask(value) and type(value).__name__ == "DataFrame"


def computed(value: Any) -> Any:
    return value.compute() if is_dask(value) else value


@dataclass(frozen=True, eq=False)
class GraphStep:
    """A function of penreg's in a Dask graph that a result holds. It is pickled as a record."""

    function: Callable[..., Any]
    first_arguments: tuple[Any, ...] = ()

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.function(*self.first_arguments, *arguments, **options)


class FrameEncoder(Encoder):
    """A formula's encoder that also takes a Dask DataFrame, whose design it leaves lazy."""

    def transform(
        self, new: Any, *, unseen: str = "raise", response: bool = False, keep_gaps: bool = False
    ) -> Design:
        if not is_dask_frame(new):
            return super().transform(new, unseen=unseen, response=response, keep_gaps=keep_gaps)
        from penreg.inputs.dask_frames import transform_partitions

        return transform_partitions(self, new, response, unseen=unseen, keep_gaps=keep_gaps)


def require_servable(
    matrix: Matrix, family: Family, outputs: int, settings: Settings, has_zero_lambda: bool
) -> None:
    """Refuse a fit that needs all rows at once, or would take thousands of passes."""
    if not matrix.passes_are_costly:
        return
    n, p = matrix.shape
    data = f"Dask data of {n:,} rows and {p:,} columns"
    if matrix.split_by_rows and not family.is_sum_over_rows:
        raise PenregError(
            f"family={family.name!r} is not supported on tall {data}: its loss is not a sum over "
            "rows. Load the data with .compute(), or a sample of its rows."
        )
    if settings.n_copies * (1 if family.is_quadratic else outputs) <= LARGEST_HESSIAN:
        return
    if matrix.split_by_rows:
        raise PenregError(
            f"A model with over {LARGEST_HESSIAN:,} coefficients is not supported on tall {data}. "
            "Use fewer columns, or a sample of the rows."
        )
    has_kernel = dual_ridge_pays(matrix) and settings.bounds is None
    for option, is_refused in (
        ("Lambda 0", has_zero_lambda),
        ("Ridge (alpha=0)", settings.alpha == 0 and not has_kernel),
        ("adaptive=True", settings.adaptive and not has_kernel),
    ):
        if is_refused:
            raise PenregError(
                f"{option} is not supported on this {data}: it fits every column at once, which "
                "would take thousands of passes. Use the plain lasso or the elastic net."
            )
