"""What make_ranks.R wrote: the data, two new rows, and R's results."""

import json
from pathlib import Path

import pandas as pd

R = json.loads((Path(__file__).parent / "ranks.json").read_text())
DATA = pd.DataFrame(R["data"])
NEW = pd.DataFrame(R["new"])
