"""Several lambdas where one is usual, as R's `s = c(1, 10)`."""

from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd
from pandas.api.types import is_list_like

from penreg.errors import PenregError


def listed_lambdas(lambdas: Iterable[Any]) -> list[Any]:
    if not (listed := list(lambdas)):
        raise PenregError("lam is an empty list. Give one lambda or more.")
    return listed


def at_each(lam: Any, result_at: Callable[[Any], Any]) -> pd.Series | pd.DataFrame:
    """Return the result at one lambda, or those at a list of them side by side."""
    if not is_list_like(lam):
        return result_at(lam)
    lambdas = listed_lambdas(lam)
    return pd.concat([result_at(one) for one in lambdas], axis=1, keys=lambdas, names=["lambda"])
