"""Models whose levels or coefficients version 0.1.0 named otherwise.

Run with that version, this writes them to `v1_labels`, with their predictions.
"""

import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd

import penreg

FOLDER = Path(__file__).parent / "v1_labels"
DAYS = pd.to_datetime(["2021-02-01 00:00", "2021-02-02 00:00", "2021-02-02 09:30"])
WAITS = pd.to_timedelta(["1D", "-36h", "90min"])
LEVELS = {
    "day_ns": DAYS.as_unit("ns"),
    "day_s": DAYS.as_unit("s"),
    "day_zoned": DAYS.tz_localize("Europe/Paris"),
    "day_category": pd.Categorical(DAYS),
    "wait_ns": WAITS.as_unit("ns"),
    "wait_s": WAITS.as_unit("s"),
    "wait_category": pd.Categorical(WAITS),
    "dose": np.array([0.1, 0.7, 2], dtype=np.float32),
    "price": np.array([Decimal("1.50"), Decimal("2.00"), Decimal("0.10")]),
    "code": np.array([b"a", b"b ", "é".encode()], dtype=object),
}


def rows():
    k = np.arange(90)
    picks = {name: (k * 7 // (j + 2)) % 3 for j, name in enumerate(LEVELS)}
    frame = pd.DataFrame({name: LEVELS[name][pick] for name, pick in picks.items()})
    return frame.assign(Intercept=np.cos(k), y=2 + np.sin(k**2), event=k % 4 > 0)


def fitted():
    terms = " + ".join(f"C({name})" for name in LEVELS)
    strata = "strata(C(day_ns), C(wait_s), C(dose))"
    data = rows()
    return {
        "factors": penreg.fit(f"y ~ {terms}", data, alpha=0),
        "reference": penreg.fit(
            'y ~ C(day_s, ref="2021-02-02 00:00:00")'
            " + factor(dose, levels=c(2, 0.10000000149011612, 0.699999988079071))",
            data,
            alpha=0,
        ),
        "strata": penreg.fit(f"Surv(y, event) ~ Intercept + {strata}", data, alpha=0),
        "matrix": penreg.fit_xy(data[["Intercept", "dose"]], data.y, alpha=0),
    }


def predictions(name, model):
    options = {"type": "survival", "times": [1.05]} if name == "strata" else {}
    return model.predict(rows(), **options).to_numpy().ravel().tolist()


if __name__ == "__main__":
    expected = {}
    for name, path in fitted().items():
        path.at(0.1).save(FOLDER / f"{name}.json")
        expected[name] = predictions(name, path.at(0.1))
    (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")
