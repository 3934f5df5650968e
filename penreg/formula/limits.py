"""How large a formula may grow."""

import math
import os

MAX_INTERACTIONS = 250_000
# All pairs of some variables, as in `.^2`, are cheaper to list than other interactions.
MAX_PAIRS = 1_000_000
MAX_DEGREE = 10
MAX_CODED_COLUMNS = 2_000_000
MAX_BASIS_COLUMNS = 500

MEMORY_BYTES = (
    os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf
)


def beyond_memory(n_bytes: float) -> str:
    """Return words for a size that this machine cannot hold, or "" if it can."""
    if n_bytes <= MEMORY_BYTES:
        return ""
    return f"{n_bytes / 1e9:,.1f} GB, and this machine has {MEMORY_BYTES / 1e9:,.1f} GB"
