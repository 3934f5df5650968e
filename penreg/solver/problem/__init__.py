"""Restate data and options as a standardized problem, and its solutions in the data's units."""
