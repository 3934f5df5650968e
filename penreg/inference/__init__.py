"""Intervals and p-values that allow for selection: the debiased lasso and sample splitting."""
