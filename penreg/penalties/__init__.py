"""Penalties, one file each. docs/extending.md says how to add one."""

from typing import Any

from penreg.errors import PenregError, suggestion
from penreg.penalties.base import ElasticNet, Penalty
from penreg.penalties.mcp import MCP
from penreg.penalties.posed import PosedPenalty, Strengths
from penreg.penalties.scad import SCAD
from penreg.penalties.sparse_group import SparseGroup

__all__ = [
    "BY_NAME",
    "MCP",
    "SCAD",
    "ElasticNet",
    "Penalty",
    "PosedPenalty",
    "SparseGroup",
    "Strengths",
    "choose_penalty",
]

BY_NAME: dict[str, type[Penalty]] = {
    penalty.name: penalty for penalty in (ElasticNet, MCP, SCAD, SparseGroup)
}

# What other packages call the members of the elastic net, which `alpha` chooses among here.
_ALPHA_BY_NAME = {
    **dict.fromkeys(("lasso", "l1"), "alpha=1"),
    **dict.fromkeys(("ridge", "l2"), "alpha=0"),
    **dict.fromkeys(("elasticnet", "enet"), "an alpha between 0 and 1"),
}


def choose_penalty(penalty: Any) -> Penalty:
    """Return the penalty that a user's `penalty` argument means."""
    if penalty is None:
        return ElasticNet()
    if isinstance(penalty, type) and issubclass(penalty, Penalty):
        return penalty()
    if isinstance(penalty, Penalty):
        return penalty
    name = penalty.lower() if isinstance(penalty, str) else ""
    if name in BY_NAME:
        return BY_NAME[name]()
    hint = suggestion(name, BY_NAME) if name else " The strength of a penalty is lambdas."
    if name in _ALPHA_BY_NAME:
        hint = f" For {penalty!r}, leave penalty out and pass {_ALPHA_BY_NAME[name]}."
    raise PenregError(
        "penalty must be None, 'mcp', 'scad', penreg.MCP(...), penreg.SCAD(...) or "
        f"penreg.SparseGroup(...), not {penalty!r}.{hint}"
    )
