"""The choices of `at` that compare each feature's score with noise: the plug-in, and by `fdr`."""

from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Indices
from penreg.errors import require_number
from penreg.inputs.options import Options
from penreg.results.clusters import cluster_codes
from penreg.results.frequency_tables import warn_if_frequency_table
from penreg.results.training import Training
from penreg.selection.false_discoveries import with_rate
from penreg.selection.plugin import plug_in
from penreg.solver import Problem, Solutions


class Choice(NamedTuple):
    #: What `solution` solves.
    problem: Problem
    solution: Solutions
    chosen_by: str


def clusters_of(groups: Any, training: Training, problem: Problem) -> Indices | None:
    """Number the sets of rows that are not independent: groups, clusters or matched sets."""
    people = problem.outcome.of_frame(0)
    codes = cluster_codes(groups, training, people)
    if codes is None:
        codes = people.units()
    return None if codes is None else np.tile(codes, problem.outcome.n_frames)


def by_plugin(problem: Problem, clusters: Indices | None) -> Choice:
    warn_if_frequency_table(problem, "the plug-in", clusters)
    found = plug_in(problem, clusters)
    return Choice(found.problem, found.solution, f"the plug-in, with loadings{_how(clusters)}")


def by_fdr(
    problem: Problem, path: Solutions, options: Options, fdr: Any, clusters: Indices | None
) -> Choice:
    hint = "It is the share of the selected features that may be noise, such as 0.1."
    fdr = require_number("fdr", fdr, 1e-12, 1 - 1e-12, hint)
    warn_if_frequency_table(problem, "the false discovery rate", clusters)
    solution, rate = with_rate(problem, path, fdr, clusters, options.is_open_ended)
    chosen_by = f"chosen for fdr = {fdr:g}; the estimated rate{_how(clusters)} is {rate:.2g}"
    return Choice(problem, solution, chosen_by)


def _how(clusters: Indices | None) -> str:
    return "" if clusters is None else " by cluster"
