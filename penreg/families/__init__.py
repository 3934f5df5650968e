"""Losses on the linear predictor, one file a family."""

import copy
from typing import Any

from penreg.errors import PenregError, listing, require_choice, suggestion
from penreg.families.base import Family, Nuisance, Outcome
from penreg.families.binomial import Binomial
from penreg.families.cox import Cox, Survival
from penreg.families.gamma import Gamma
from penreg.families.gaussian import Gaussian, MultiGaussian
from penreg.families.glm import BinaryGlm, Glm
from penreg.families.multinomial import Multinomial
from penreg.families.poisson import Poisson
from penreg.families.response import Response

__all__ = [
    "BY_NAME",
    "Binomial",
    "Cox",
    "Family",
    "Gaussian",
    "Glm",
    "MultiGaussian",
    "Multinomial",
    "Nuisance",
    "Outcome",
    "Poisson",
    "Response",
    "Survival",
    "choose_family",
]

BY_NAME: dict[str, type[Family]] = {
    family.name: family
    for family in (Gaussian, Binomial, Poisson, Multinomial, MultiGaussian, Cox, Gamma)
}


def choose_family(family: Any, ties: Any = "efron", is_survival: bool = False) -> Family:
    """Return the family that a user's `family` argument means. A survival response implies Cox."""
    require_choice("ties", ties, ("efron", "breslow"))
    if family == "cox" or (is_survival and family == "gaussian"):
        return Cox(ties, is_centred=True, ends_with_follow_up=True)
    chosen = _family_of(family)
    if is_survival and not chosen.reads_survival:
        raise PenregError(f"A Surv response needs family='cox', not {family!r}.")
    return chosen


def _family_of(family: Any) -> Family:
    if isinstance(family, type):
        family = family()
    if isinstance(family, Family):
        return family
    if isinstance(family, str) and family in BY_NAME:
        return BY_NAME[family]()
    if all(hasattr(family, part) for part in ("link", "variance", "resid_dev")):
        from statsmodels.genmod import families

        kind = BinaryGlm.of if isinstance(family, families.Binomial) else Glm
        return kind(copy.deepcopy(family))
    hint = " Logistic regression is 'binomial'." if "logi" in str(family).lower() else ""
    if not hint and isinstance(family, str):
        hint = suggestion(family, BY_NAME)
    raise PenregError(
        f"family must be one of {listing(BY_NAME, len(BY_NAME))} or a statsmodels family object, "
        f"not {family!r}.{hint}"
    )
