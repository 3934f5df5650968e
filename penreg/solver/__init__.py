"""The solver's facade: all that the rest of penreg may import of it.

`pose` restates data as a `Problem`, and `solve` follows it down its lambdas to give `Solutions`.
docs/architecture.md has a map of the folders behind this.
"""

from penreg.solver.costs import LARGEST_HESSIAN, dual_ridge_pays, scoring_by_rows_pays
from penreg.solver.degrees.freedom import are_counts, degrees_of_freedom, free_coefficients
from penreg.solver.degrees.headroom import Headroom
from penreg.solver.degrees.spectrum import is_linear_smoother, left_out_predictors
from penreg.solver.levels.fixed import PerfectLevels
from penreg.solver.levels.system import LevelSystem
from penreg.solver.path.refit import refit
from penreg.solver.path.solve import pose, require_solved, solve, solve_near
from penreg.solver.problem.cross_products import CrossProducts
from penreg.solver.problem.entry import entry_point
from penreg.solver.problem.posed import Problem
from penreg.solver.problem.settings import Settings
from penreg.solver.problem.solutions import Solutions
from penreg.solver.problem.standardize import LARGEST_GROUP, NotFinite
from penreg.solver.quadratic.factored import GramLasso

__all__ = [
    "LARGEST_GROUP",
    "Headroom",
    "LARGEST_HESSIAN",
    "CrossProducts",
    "GramLasso",
    "LevelSystem",
    "NotFinite",
    "PerfectLevels",
    "Problem",
    "Settings",
    "Solutions",
    "are_counts",
    "degrees_of_freedom",
    "dual_ridge_pays",
    "entry_point",
    "free_coefficients",
    "is_linear_smoother",
    "left_out_predictors",
    "pose",
    "refit",
    "require_solved",
    "scoring_by_rows_pays",
    "solve",
    "solve_near",
]
