"""Quadratic models of the loss, and the methods that minimize them under a penalty."""
