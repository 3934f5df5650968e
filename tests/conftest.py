import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def d():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 3)), columns=["a", "b", "c"])
    frame["g"] = list("uvw") * 20
    frame["y"] = 2 * frame.a - frame.b + rng.normal(size=60)
    return frame
