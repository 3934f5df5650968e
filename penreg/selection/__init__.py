"""Choosing among the models of a path: folds, measures, cross-validation, criteria, stability."""
