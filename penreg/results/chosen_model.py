"""Let a result that chooses a model answer for it."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from penreg.arguments import explains_arguments
from penreg.results.model import Model

Chooser = TypeVar("Chooser", bound=type)

_LAM = inspect.Parameter(
    "lam", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=str | float | None
)


def offers_model_methods(chooser: Chooser) -> Chooser:
    """Give a class each public method and property of `Model` that it does not define itself.

    A method gains the keyword `lam`, and runs on `self.at(lam)`. A property is of `self.at()`.
    """
    for name, member in vars(Model).items():
        if name.startswith("_") or hasattr(chooser, name):
            continue
        if isinstance(member, property):
            setattr(chooser, name, _chosen_property(name, member))
        elif inspect.isfunction(member):
            setattr(chooser, name, _chosen_method(member, chooser))
    return chooser


def _chosen_property(name: str, original: property) -> property:
    summary = f"`Model.{name}` at the default choice."
    return property(lambda self: getattr(self.at(), name), doc=f"{summary}\n\n{original.__doc__}")


def _chosen_method(original: Callable[..., Any], chooser: type) -> Callable[..., Any]:
    def method(self: Any, *arguments: Any, lam: str | float | None = None, **options: Any) -> Any:
        return original(self.at(lam), *arguments, **options)

    name = original.__name__
    signature = inspect.signature(original)
    parameters = sorted([*signature.parameters.values(), _LAM], key=lambda one: one.kind)
    method.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    method.__name__ = name
    method.__qualname__ = f"{chooser.__name__}.{name}"
    method.__doc__ = f"Call `Model.{name}` on the model at `lam`.\n\n{inspect.getdoc(original)}"
    return explains_arguments()(method)
