"""Time penreg beside its peers (`run`, `render`) and against its own targets (`overheads`)."""

import sys
from pathlib import Path

# The tests' oracle judges each tool's solutions. It is imported here as pytest imports it.
sys.path.append(str(Path(__file__).parents[1] / "tests"))
