"""The families and links that a saved model can name, with their parameters."""

import numbers
from typing import Any

from penreg.errors import PenregError, listing
from penreg.families import BY_NAME, Family, Glm, choose_family
from penreg.reading.entries import Entries
from penreg.reading.parameters import read_named, write_named

_DISTRIBUTIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Binomial", "Gamma", "Gaussian", "InverseGaussian", "Poisson"), ()),
    "NegativeBinomial": ("alpha",),
    "Tweedie": ("var_power",),
}
_LINKS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Identity", "Log", "LogC", "Sqrt", "InversePower", "InverseSquared"), ()),
    **dict.fromkeys(("Logit", "Probit", "Cauchy", "CLogLog", "LogLog", "CDFLink"), ()),
    "Power": ("power",),
    "NegativeBinomial": ("alpha",),
}


def write_family(family: Family) -> dict[str, Any]:
    if isinstance(family, Glm):
        return _write_statsmodels(family.model)
    if type(family) is not BY_NAME.get(family.name):
        raise _custom(family)
    return write_named(family)


def read_family(saved: Entries) -> Family:
    name = saved.of_type("name", str)
    if name == Glm.name:
        return choose_family(_read_statsmodels(saved))
    family = read_named(saved, BY_NAME)
    if family.lacks_estimate:
        raise PenregError("The saved model is damaged: its family lacks the estimate of its fit.")
    return family


def _write_statsmodels(model: Any) -> dict[str, Any]:
    saved = {
        "name": "glm",
        "distribution": _write_part(model, _DISTRIBUTIONS),
        "link": _write_part(model.link, _LINKS),
    }
    # An object of a known class may still have been given another variance or distribution.
    rebuilt = _read_statsmodels(Entries(saved))
    if _state(model.link) != _state(rebuilt.link):
        raise _custom(model.link)
    variance, usual = model.variance, rebuilt.variance
    if type(variance) is not type(usual) or _state(variance) != _state(usual):
        raise _custom(model)
    return saved


def _write_part(part: Any, allowed: dict[str, tuple[str, ...]]) -> dict[str, Any]:
    # statsmodels' lower-case links are subclasses that add only a warning.
    known = [kind.__name__ for kind in type(part).__mro__[:2] if kind.__name__ in allowed]
    if not known or not type(part).__module__.startswith("statsmodels.genmod.families."):
        raise _custom(part)
    return {"name": known[0], **{key: float(getattr(part, key)) for key in allowed[known[0]]}}


def _state(part: Any) -> dict[str, Any]:
    return {k: v if isinstance(v, numbers.Real) else type(v) for k, v in vars(part).items()}


def _read_statsmodels(saved: Entries) -> Any:
    from statsmodels.genmod import families

    link = _read_part(saved.part("link"), _LINKS, families.links)
    distribution = saved.part("distribution")
    return _read_part(distribution, _DISTRIBUTIONS, families, link=link, check_link=False)


def _read_part(
    saved: Entries, allowed: dict[str, tuple[str, ...]], module: Any, **options: Any
) -> Any:
    name = saved.of_type("name", str)
    saved.require("name", name in allowed)
    for key in allowed[name]:
        options[key] = saved.number(key)
        saved.require(key, {"alpha": options[key] > 0, "power": options[key] != 0}.get(key, True))
    return getattr(module, name)(**options)


def _custom(part: Any) -> PenregError:
    return PenregError(
        f"The model's {type(part).__name__} is a custom family or link, and a saved model holds no "
        f"code. Use a family that penreg names, or statsmodels' own ({listing(_DISTRIBUTIONS, 7)}) "
        "with one of its links; or pickle the model."
    )
