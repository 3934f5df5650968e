"""Tables and plots, made from plain data. Only drawing a plot imports matplotlib."""

from penreg.report.contents import coefficient_table, data_facts, path_digest
from penreg.report.plot_assessments import plot_calibration, plot_lift, plot_residuals
from penreg.report.plot_classes import plot_boundary, plot_roc
from penreg.report.plot_curves import Curve, plot_cv, plot_lines
from penreg.report.plot_estimates import plot_coefficients, plot_intervals
from penreg.report.plot_paths import plot_path, plot_stability
from penreg.report.shapes import pair_table, smooth_table, steps_table
from penreg.report.summary import Summary
from penreg.report.table import Table

__all__ = [
    "Curve",
    "Summary",
    "Table",
    "coefficient_table",
    "data_facts",
    "pair_table",
    "path_digest",
    "plot_boundary",
    "plot_calibration",
    "plot_coefficients",
    "plot_cv",
    "plot_intervals",
    "plot_lift",
    "plot_lines",
    "plot_path",
    "plot_residuals",
    "plot_roc",
    "plot_stability",
    "smooth_table",
    "steps_table",
]
