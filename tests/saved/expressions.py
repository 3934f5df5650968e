"""A model of penreg 0.1.0 whose expressions have since changed their meaning.

Run under that release, this wrote the files of `FOLDER`. They are never written again.
"""

import functools
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import penreg

FOLDER = Path(__file__).parent / "v1_expressions"
TERMS = [
    "round(a, 1)",
    "I(2 * -round(a, digits = 1)^2 - (k - 1) * a)",
    "ifelse(a > 0, TRUE, FALSE):k",
    "I(flag == 'TRUE' | a > 0.5)",
    "I(a * (flag != 'FALSE') * k)",
    "I(flag %in% 1 | k %in% (1:2 + 1) | k %in% [10])",
    "relevel(factor(k), 2)",
    "floor(log(`body mass`, 10))",
    "cut(a, c(-Inf, mean(a) / 3, Inf), right = F)",
    "ns(a, knots = quantile(a, c(.33, .66)))",
    "interaction(a, k)",
]
FORMULA = "y ~ " + " + ".join(TERMS)
#: The release had no function of this name.
interaction = functools.partial(np.hypot)


def rows():
    i = np.arange(60)
    columns = {
        "a": np.round((i * 7 % 30 - 14.5) / 10, 2),
        "k": np.array([1, 2, 3, 10, 3])[i % 5],
        "flag": i % 3 == 0,
        "body mass": np.array([5, 1000, 50, 2000])[i % 4],
        "y": np.sin(i),
    }
    return pd.DataFrame(columns)


if __name__ == "__main__":
    model = penreg.fit(FORMULA, rows(), alpha=0).at(0.1)
    FOLDER.mkdir()
    model.save(FOLDER / "model.json")
    (FOLDER / "model.pickle").write_bytes(pickle.dumps(model))
    said = {"names": model.coef().index.tolist(), "predictions": model.predict(rows()).tolist()}
    (FOLDER / "expected.json").write_text(json.dumps(said) + "\n")
