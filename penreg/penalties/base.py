"""What a user chooses with `penalty=`, and what the solver may ask of it."""

from dataclasses import dataclass
from typing import ClassVar

from penreg.penalties.group import GROUP
from penreg.penalties.weights import Norm, Routine

_PURE_NAMES = {1.0: "lasso", 0.0: "ridge"}


@dataclass(frozen=True)
class Penalty:
    """A norm on each group of coefficients and, if the penalty is concave, a smooth remainder.

    Its dataclass fields are its parameters, and its saved form. The ridge that `alpha` mixes in,
    the penalty factors, the bounds and the adaptive weights are common to all penalties.
    """

    name: ClassVar[str]
    #: The norm of a group of several variables. That of a single one is its absolute value.
    norm: ClassVar[Norm] = GROUP
    needs_groups: ClassVar[bool] = False

    @property
    def parameter(self) -> float:
        """The number that the compiled routines get."""
        return 0.0

    @property
    def remainder(self) -> Routine | None:
        """What is added to the norm, as `concave.py` describes it."""
        return None

    @property
    def is_convex(self) -> bool:
        return self.remainder is None

    @property
    def orthonormalizes(self) -> bool:
        """Whether a group is rotated to be orthonormal, which would mix up zeros within it."""
        return not self.norm.selects_within_groups

    def label(self, alpha: float, is_grouped: bool) -> str:
        """Return the penalty's name in a summary."""
        name = _PURE_NAMES.get(alpha, f"elastic net (alpha = {alpha:g})")
        return f"group {name}" if is_grouped else name


@dataclass(frozen=True)
class ElasticNet(Penalty):
    """The lasso, ridge and their mixtures (Zou and Hastie 2005), by column or by group."""

    name = "elastic net"
