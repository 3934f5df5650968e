"""Read a fitted statsmodels result into the columns of a table."""

from typing import Any

import numpy as np
import pandas as pd

from penreg.errors import PenregError
from penreg.reading.levels import label_of
from penreg.report.labels import factors_in
from penreg.report.side_by_side import RESPONSE, ZERO, Entry, rows_of

# What exp(coefficient) is, by the class of the model.
_RATIO_NAMES = {
    "Logit": "odds_ratio",
    "ConditionalLogit": "odds_ratio",
    "MNLogit": "relative_risk_ratio",
    "Poisson": "rate_ratio",
    "ConditionalPoisson": "rate_ratio",
    "NegativeBinomial": "rate_ratio",
    "NegativeBinomialP": "rate_ratio",
    "GeneralizedPoisson": "rate_ratio",
    "PHReg": "hazard_ratio",
}


def is_from_statsmodels(result: Any) -> bool:
    return type(result).__module__.startswith("statsmodels.") and hasattr(result, "params")


def entries_of_statsmodels(result: Any, level: float) -> list[Entry]:
    model = result.model
    kind = type(model).__name__
    if model.endog is None:
        raise PenregError(
            f"table() needs the rows of a statsmodels result, and this {kind} has lost them to "
            "remove_data(). Fit it again, or give its params."
        )
    names = _names(result)
    estimates = np.reshape(np.asarray(result.params), (len(names), -1))
    columns: dict[str, Any] = {"word": np.where(estimates == 0, ZERO, "")}
    # A regularized fit has no standard errors.
    if hasattr(result, "conf_int"):
        limits = np.reshape(np.asarray(result.conf_int(1 - level)), (-1, len(names), 2))
        columns = {
            "se": np.reshape(np.asarray(result.bse), estimates.shape),
            "lower": limits[..., 0].T,
            "upper": limits[..., 1].T,
            "p_value": np.reshape(np.asarray(result.pvalues), estimates.shape),
        }
    n_coefficients = len(names)
    if kind in (*_RATIO_NAMES, "MixedLM", "OrderedModel"):
        # Shapes, variances and thresholds follow the coefficients.
        n_coefficients = model.exog.shape[1]
    entries = []
    for position, output in enumerate(_outputs(result, estimates.shape[1])):
        own = {name: values[:, position] for name, values in columns.items()}
        rows = rows_of(pd.Series(estimates[:, position], names), **own)
        entry = Entry(
            _facts(result),
            rows.iloc[:n_coefficients],
            _others(result, rows.iloc[n_coefficients:]),
            output,
            level,
            _ratio_name(model),
            _references(model, names),
            _remarks(result),
        )
        entries.append(entry)
    return entries


def _names(result: Any) -> list[str]:
    is_labelled = isinstance(result.params, pd.Series | pd.DataFrame)
    names = result.params.index if is_labelled else result.model.data.param_names
    return ["Intercept" if name == "const" else str(name) for name in names]


def _references(model: Any, names: list[str]) -> dict[str, str]:
    """statsmodels sorts capitals first, so its reference levels need not be penreg's."""
    # The attribute has another name from statsmodels 0.15 on.
    design = getattr(model.data, "model_spec", getattr(model.data, "design_info", None))
    contrasts = {part for name in names for part in factors_in(name)}
    references = {}
    for factor, info in getattr(design, "factor_infos", {}).items():
        levels = info.categories or ()
        absent = [one for one in levels if (factor.name(), f"T.{one}") not in contrasts]
        if len(absent) == 1:
            references[factor.name()] = label_of(absent[0])
    return references


def _outputs(result: Any, n_outputs: int) -> list[str | None]:
    if type(result.model).__name__ == "MNLogit":
        # No public attribute has the classes for every kind of input.
        base, *others = result.model._ynames_map.values()
        return [f"{name} vs {base}" for name in others]
    if n_outputs == 1:
        return [None]
    return [str(name) for name in pd.DataFrame(result.params).columns]


def _others(result: Any, rows: pd.DataFrame) -> pd.DataFrame:
    """Two models hold parameters on another scale than the one that readers expect."""
    kind = type(result.model).__name__
    if kind == "MixedLM":
        variances = rows["estimate"] * result.scale
        variances.index = variances.index.str.replace(r"(.*) Var$", r"Variance: \1", regex=True)
        return rows_of(pd.concat([variances, pd.Series({"Variance: Residual": result.scale})]))
    if kind == "OrderedModel":
        thresholds = result.model.transform_threshold_params(np.asarray(result.params))[1:-1]
        names = [f"Threshold: {name.replace('/', '|')}" for name in rows.index]
        return rows_of(pd.Series(thresholds, names))
    return rows


def _ratio_name(model: Any) -> str | None:
    if type(model).__name__ == "OrderedModel":
        return "odds_ratio" if model.distr.name == "logistic" else None
    if type(model).__name__ not in ("GLM", "GEE"):
        return _RATIO_NAMES.get(type(model).__name__)
    link = type(model.family.link).__name__.lower()
    if link == "log":
        is_count = type(model.family).__name__ in ("Poisson", "NegativeBinomial")
        return "rate_ratio" if is_count else "mean_ratio"
    return "odds_ratio" if link == "logit" else None


def _facts(result: Any) -> dict[str, str]:
    model = result.model
    kind = type(model).__name__
    facts = {"Method": kind, "Rows": f"{len(model.endog):,}"}
    if kind in ("GLM", "GEE"):
        facts["Method"] += f", {type(model.family).__name__}"
    if kind == "PHReg":
        facts["Events"] = f"{np.count_nonzero(model.status):,}"
    # A response without a name is called y.
    elif isinstance(model.endog_names, str) and not isinstance(model.data.orig_endog, np.ndarray):
        facts[RESPONSE] = model.endog_names
    if kind in ("OLS", "WLS") and hasattr(result, "rsquared"):
        facts["Deviance explained"] = f"{result.rsquared:.1%}"
    if kind == "GLM" and hasattr(result, "deviance"):
        facts["Deviance explained"] = f"{1 - result.deviance / result.null_deviance:.1%}"
    if kind in ("Logit", "Probit") and hasattr(result, "prsquared"):
        facts["Deviance explained"] = f"{result.prsquared:.1%}"
    return facts


def _remarks(result: Any) -> list[str]:
    kind = getattr(result, "cov_type", "nonrobust")
    return [] if kind == "nonrobust" else [f"{kind} standard errors."]
