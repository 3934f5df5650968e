"""Storages of the design matrix behind one interface. A matrix never sees the response."""
