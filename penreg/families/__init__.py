"""Losses on the linear predictor, one file a family."""

import copy
from typing import Any

from penreg.design import Design, Surv
from penreg.errors import PenregError, listing, require_choice, suggestion
from penreg.families.base import Family, Nuisance, Outcome
from penreg.families.binomial import Binomial
from penreg.families.conditional import ConditionalLogit
from penreg.families.cox import Cox
from penreg.families.fine_gray import FineGray
from penreg.families.gamma import Gamma
from penreg.families.gaussian import Gaussian, MultiGaussian
from penreg.families.glm import BinaryGlm, Glm
from penreg.families.huber import Huber
from penreg.families.multinomial import Multinomial
from penreg.families.negbin import NegativeBinomial
from penreg.families.ordinal import Ordinal
from penreg.families.poisson import Poisson
from penreg.families.quantile import Quantile
from penreg.families.response import Response
from penreg.families.survival import Survival
from penreg.families.tweedie import Tweedie

__all__ = [
    "BY_NAME",
    "Binomial",
    "Cox",
    "Family",
    "Gaussian",
    "Glm",
    "Huber",
    "MultiGaussian",
    "Multinomial",
    "Nuisance",
    "Outcome",
    "Poisson",
    "Quantile",
    "Response",
    "Survival",
    "Tweedie",
    "choose_family",
    "family_for",
]

BY_NAME: dict[str, type[Family]] = {
    family.name: family
    for family in (
        Gaussian,
        Binomial,
        Poisson,
        Multinomial,
        MultiGaussian,
        Cox,
        Gamma,
        NegativeBinomial,
        Tweedie,
        Quantile,
        Huber,
        Ordinal,
        FineGray,
        ConditionalLogit,
    )
}


def family_for(design: Design, family: Any, ties: Any) -> Family:
    """Return the family that `family` means for these rows: their form may imply another."""
    is_survival = isinstance(design.response, Surv)
    if is_survival and family in ("gaussian", "cox"):
        return choose_family("cox" if design.cause is None else "finegray", ties)
    chosen = choose_family(family, ties)
    if is_survival and not chosen.reads_survival:
        raise PenregError(f"A Surv response needs family='cox', not {family!r}.")
    if design.strata is None or chosen.reads_strata:
        return chosen
    if isinstance(chosen, Binomial):
        if ties != "efron":
            raise PenregError(
                "ties is for survival models. A conditional logistic regression always has the "
                "exact likelihood, so leave ties out."
            )
        return ConditionalLogit()
    raise PenregError(
        f"strata() is only for Cox models, whose response is Surv(time, status), and for the "
        f"matched sets of family='binomial', not for family {chosen.label!r}."
    )


def choose_family(family: Any, ties: Any = "efron") -> Family:
    """Return the family that a user's `family` argument names."""
    require_choice("ties", ties, ("efron", "breslow"))
    if family == "cox":
        return Cox(ties, is_centred=True, ends_with_follow_up=True)
    if family == "finegray":
        return FineGray(ties)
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
    if "quasi" in str(family).lower():
        hint = (
            " A quasi family has the coefficients of 'poisson' or 'binomial', and the errors of "
            "inference() allow for overdispersion. To model that in counts, use 'negbin'."
        )
    if not hint and isinstance(family, str):
        hint = suggestion(family, BY_NAME)
    raise PenregError(
        f"family must be one of {listing(BY_NAME, len(BY_NAME))} or a statsmodels family object, "
        f"not {family!r}.{hint}"
    )
