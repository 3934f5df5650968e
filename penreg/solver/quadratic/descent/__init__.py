"""Coordinate descent on sparse columns, with a lambda in each lane."""
