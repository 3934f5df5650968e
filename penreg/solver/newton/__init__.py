"""The Newton loop, which solves a batch of lambdas on one working set."""
