import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import penreg
from penreg.formula import encode

# The clocks go forward on 14 March in New York, and on 28 March in Berlin.
CLOCKS = pd.Series(pd.date_range("2021-03-10", periods=25))


@pytest.fixture(params=["Europe/Berlin", "America/New_York", "UTC+05:30"])
def data(request):
    return pd.DataFrame({"day": CLOCKS.dt.tz_localize(request.param), "y": np.arange(25.0)})


@pytest.mark.parametrize(
    "term",
    [
        "I(day >= '2021-03-30')",
        "I(day <= '2021-03-12')",
        "I(day == '2021-03-30')",
        "I(day %in% c('2021-03-12', '2021-03-30'))",
        "I(day > as.Date('2021-03-30'))",
        "as.numeric(as.Date(day))",
        "as.numeric(as.Date(max(day)) - as.Date(day))",
    ],
)
def test_local_midnights_are_the_days_that_they_show(data, term):
    without_zone = data.assign(day=CLOCKS)
    expected = encode(f"y ~ {term}", without_zone)[1].X
    encoder, design, _ = encode(f"y ~ {term}", data)
    assert_array_equal(design.X, expected)
    for day in CLOCKS, CLOCKS.astype(str), data.day.dt.tz_convert("UTC"), data.day.astype(str):
        assert_array_equal(encoder.transform({"day": day}).X, expected)


def test_a_difference_is_the_time_that_has_passed(data):
    data["start"] = data.day.dt.tz_convert("Asia/Tokyo").iloc[0]
    hours = encode("y ~ difftime(day, start, units='hours')", data)[1].X[:, 0]
    assert_allclose(hours, (data.day - data.start) / pd.Timedelta(hours=1), atol=1e-6)


def test_the_date_of_text_with_an_offset_is_the_one_that_is_written(data):
    days = encode("y ~ as.numeric(as.Date(day))", data.astype({"day": str}))[1].X[:, 0]
    assert_array_equal(days, (CLOCKS - pd.Timestamp(0)).dt.days)


def test_a_saved_model_and_its_effects_keep_the_zone(data, tmp_path):
    data["y"] = 10.0 * (CLOCKS >= "2021-03-30")
    penreg.fit("y ~ as.numeric(day >= '2021-03-30')", data).at(0).save(tmp_path / "model.json")
    model = penreg.load(tmp_path / "model.json")
    days = ["2021-03-29 23:59", "2021-03-30"]
    assert_allclose(model.predict({"day": days}), [0, 10], atol=1e-6)
    effects = model.effects("day", at=days)
    assert effects["value"].tolist()[-1] == pd.Timestamp("2021-03-30")
    assert np.ptp(effects["effect"]) == pytest.approx(10)


@pytest.mark.parametrize(
    "format", ["%Y-%m-%dT%H:%M:%SZ", "%Y%m%dT%H%M%S%z", "%Y-%m-%d%z", "%a %b %d %H:%M:%S %z %Y"]
)
def test_text_in_any_format_has_the_date_that_is_written(data, format):
    data["day"] = data.day.dt.strftime(format)
    days = encode(f"y ~ as.numeric(as.Date(day, '{format}'))", data)[1].X[:, 0]
    assert_array_equal(days, (CLOCKS - pd.Timestamp(0)).dt.days)


@pytest.mark.parametrize("dtype", [object, "timestamp[us, tz=Europe/Berlin][pyarrow]"])
def test_the_zone_is_found_in_any_storage_and_after_a_gap(dtype):
    day = CLOCKS.dt.tz_localize("Europe/Berlin").where(CLOCKS.index > 0).astype(dtype)
    design = encode("y ~ as.numeric(as.Date(day))", {"day": day, "y": range(25)}, missing="drop")[1]
    assert_array_equal(design.X[:, 0], (CLOCKS - pd.Timestamp(0)).dt.days[1:])


def test_a_column_in_several_zones_is_refused():
    texts = CLOCKS.dt.tz_localize("Europe/Berlin").astype(str)
    data = {"day": [datetime.datetime.fromisoformat(text) for text in texts], "y": range(25)}
    with pytest.raises(penreg.PenregError, match="one time zone"):
        encode("y ~ as.numeric(as.Date(day))", data)
