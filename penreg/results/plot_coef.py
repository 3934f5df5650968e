"""Plot the coefficients of any results against each other."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from penreg.errors import PenregError
from penreg.results.coefficient_tables import plot_side_by_side
from penreg.results.model import Model

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_coef(
    models: Mapping[str, Any] | Sequence[Any],
    *,
    standardized: bool = False,
    most: int = 30,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the coefficients of several models side by side.

    `models` is a list, or a dict by label, of models, cross-validations (at their default choice)
    or coefficients by name, such as the true ones. Those are drawn as they are given.
    """
    if not isinstance(models, Mapping):
        listed = models if isinstance(models, list | tuple) else [models]
        listed = [_comparable(model) for model in listed]
        labels = [_label(model) for model in listed]
        if len(set(labels)) < len(labels):
            labels = [f"{k}. {label}" for k, label in enumerate(labels, 1)]
        models = dict(zip(labels, listed, strict=True))
    if not models:
        raise PenregError("models is empty. Give a dict from a label to a Model.")
    coefficients = {}
    for label, given in models.items():
        model = _comparable(given)
        is_model = isinstance(model, Model)
        coefficients[label] = model.coef(standardized=standardized) if is_model else model
    return plot_side_by_side(coefficients, standardized, most, ax)


def _comparable(model: Any) -> Model | pd.Series | pd.DataFrame:
    if isinstance(model, Model | pd.Series | pd.DataFrame):
        return model
    if isinstance(model, Mapping):
        return pd.Series(model)
    if hasattr(model, "lambda_1se"):
        return model.at()
    raise PenregError(
        f"Cannot plot the coefficients of a {type(model).__name__}. Give a Model, as from "
        "path.at(...), a CrossValidation, or a Series or dict of coefficients by name."
    )


def _label(model: Model | pd.Series | pd.DataFrame) -> str:
    if isinstance(model, Model):
        return f"{model._penalty_name}, lambda = {model.lam:.3g}" if model.lam else "unpenalized"
    return str(model.name) if isinstance(model, pd.Series) and model.name is not None else "given"
