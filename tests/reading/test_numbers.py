import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import penreg
from penreg import PenregError, Surv
from penreg.sklearn import PenalizedRegressor

DAYS = np.arange(1, 61)
TIMES = {
    "durations": [
        pd.to_timedelta(DAYS, "D"),
        DAYS.astype("m8[ns]"),
        [datetime.timedelta(int(days)) for days in DAYS],
        pl.Series(DAYS.astype("m8[ms]")),
        pa.array(DAYS.astype("m8[s]")),
        pd.Categorical(pd.to_timedelta(DAYS, "D")),
    ],
    "dates": [
        DAYS.astype("M8[ns]"),
        pd.to_datetime(DAYS, unit="D", utc=True),
        DAYS.astype("M8[D]").tolist(),
    ],
}


@pytest.mark.parametrize(("kind", "t"), [(kind, t) for kind in TIMES for t in TIMES[kind]])
def test_durations_and_dates_are_refused_until_they_have_a_unit(d, kind, t):
    X, event = d[["a", "b"]], np.ones(60)
    path = penreg.fit_xy(X, d.y)
    cox = penreg.fit_xy(X, Surv(DAYS, event)).at(0.1)
    with_column = {"a": d.a, "y": d.y, "t": t}
    calls = [
        lambda: cox.predict(X, type="survival", times=t),
        lambda: penreg.fit_xy(X, t),
        lambda: penreg.fit_xy(X, Surv(t, event)),
        lambda: penreg.fit_xy(X, d.y, weights=t),
        lambda: penreg.fit_xy(X, d.y, offset=t),
        lambda: penreg.fit_xy(X, d.y, lambdas=t),
        lambda: penreg.fit_xy(X, d.y, upper=t[:2]),
        lambda: penreg.fit_xy(X, d.y, penalty_factor=t[:2]),
        lambda: penreg.fit_xy(with_column, d.y),
        lambda: penreg.fit_xy(np.asarray(t)[:, None], d.y),
        lambda: penreg.fit("y ~ a", d, weights=t),
        lambda: path.cv(alphas=t),
        lambda: path.at(0.1).assess(X, d.y, weights=t),
        lambda: path.at(0.1).assess(X, t),
        lambda: PenalizedRegressor(lam=0.1).fit(X, t),
        lambda: PenalizedRegressor(lam=0.1).fit(X, d.y, sample_weight=t),
        lambda: PenalizedRegressor(lam=0.1).fit(np.asarray(t)[:, None], d.y),
    ]
    if not isinstance(t, pd.Categorical):
        calls.append(lambda: penreg.fit("Surv(t, y > 0) ~ a", with_column))
    for call in calls:
        with pytest.raises(PenregError, match=f"holds {kind}.*unit"):
            call()


@pytest.mark.parametrize("duration", [np.timedelta64(3, "ns"), pd.Timedelta(days=3)])
def test_one_duration_is_not_a_number(d, duration):
    path = penreg.fit("y ~ a + b", d)
    for call in (
        lambda: path.at(duration),
        lambda: path.at(n_features=duration),
        lambda: path.plot_path(marks={"here": duration}),
        lambda: penreg.learning_curve("y ~ a", d, sizes=[duration]),
        lambda: penreg.fit("y ~ a + b", d, upper={"a": duration}),
    ):
        with pytest.raises(PenregError, match="unit"):
            call()
