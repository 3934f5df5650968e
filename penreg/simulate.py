"""Data whose truth is known, and the bias and variance of fits to it."""

from penreg.teaching.simulate import BiasVariance, Simulation, bias_variance, linear

__all__ = ["BiasVariance", "Simulation", "bias_variance", "linear"]
