"""Follow a problem down its lambdas, on working sets that are checked against all columns."""
