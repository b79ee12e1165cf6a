"""A model keeps the first time zone that it sees, and converts later times to it."""

import datetime
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import onlinebayes as ob
from onlinebayes.adapters import dask as on_dask
from onlinebayes.adapters.river import NegativeBinomialRegressor
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.formula import parse

NEW_YORK = "America/New_York"
DAILY = "s(ts, period='1d')"


def noons(zone):
    return pd.DatetimeIndex(["2024-01-15 12:00", "2024-07-15 12:00"]).tz_localize(zone)


def offsets_only(moments):
    return [datetime.datetime.fromisoformat(each.isoformat()) for each in moments]


def trained(moments):
    reader = Encoder([parse(f"y ~ ts + {DAILY}")])
    reader.read({"y": 1, "ts": moments})
    return reader


def hours(reader, moments):
    return (reader.read_features({"ts": moments})[:, 1] % 1 * 24).round(6).tolist()


FORMS = {
    "pandas": lambda ts: [pd.DataFrame({"ts": ts})],
    "polars": lambda ts: [pl.from_pandas(pd.DataFrame({"ts": ts}))],
    "arrow": lambda ts: [pa.table({"ts": ts})],
    "objects": lambda ts: [{"ts": pd.Series(list(ts), dtype=object)}],
    "offsets": lambda ts: [{"ts": offsets_only(ts)}],
    "timestamps": lambda ts: [{"ts": each} for each in ts],
    "datetimes": lambda ts: [{"ts": each} for each in ts.to_pydatetime()],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata", "America/Chicago", None])
@pytest.mark.parametrize("first", [NEW_YORK, f"dateutil/{NEW_YORK}", "UTC", "+03:00"])
def test_one_instant_is_one_row_in_any_zone(first, zone, form):
    reader = trained(noons(first))
    later = noons(first).tz_convert(zone) if zone else noons(None)
    coded = np.concatenate([reader.read_features(batch) for batch in FORMS[form](later)])
    np.testing.assert_array_equal(coded, reader.read_features({"ts": noons(first)}))
    assert hours(reader, later) == [12, 12]


@pytest.mark.parametrize("singly", [True, False])
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("zone", [NEW_YORK, "Europe/London", "Europe/Berlin", "Australia/Sydney"])
def test_offsets_that_change_with_daylight_saving_keep_their_wall_clock(zone, step, singly):
    first, second = offsets_only(noons(zone))[::step]
    reader = trained([first])
    assert hours(reader, second if singly else [second]) == [12]
    rows, _ = reader.read({"y": 1, "ts": second if singly else [first, second]})
    np.testing.assert_allclose(rows[:, 1] % 1, 0.5)
    assert hours(reader, noons(zone)) == [12, 12]
    with pytest.raises(ob.DataError, match="do not say when their clocks change"):
        hours(reader, noons("Asia/Tokyo"))


def test_utc_is_not_taken_for_a_neighbours_winter_time():
    winter = noons("Europe/Berlin")[:1]
    assert hours(trained(offsets_only(winter)), winter.tz_convert("UTC")) == [12]
    assert hours(trained(winter.tz_convert("UTC")), offsets_only(winter)) == [11]
    assert hours(trained(noons("UTC")), noons("Europe/London")) == [12, 11]


@pytest.mark.parametrize("text", ["2024-03-10 02:30", "2024-11-03 01:30"])
def test_a_skipped_or_repeated_naive_hour_is_read_alike_in_rows_and_batches(text):
    reader, moment = trained(noons(NEW_YORK)), datetime.datetime.fromisoformat(text)
    np.testing.assert_array_equal(*(reader.read_features({"ts": ts}) for ts in (moment, [moment])))


@pytest.mark.parametrize("ts", [noons("UTC"), noons("UTC")[0]])
def test_a_zone_after_naive_times_is_refused(ts):
    with pytest.raises(ob.DataError, match=r"'ts', row 0: .*earlier times had none"):
        hours(trained(noons(None)), ts)


def test_an_old_vocabulary_keeps_the_next_zone_that_it_learns():
    reader = trained(noons("UTC"))
    reader.restore(replace(reader.vocabulary(), zones={}))
    assert hours(reader, noons("Asia/Tokyo")) == [12, 12]
    mark = reader.mark()
    reader.read({"y": 1, "ts": noons(NEW_YORK)[0]})
    assert hours(reader, noons("UTC")) == [7, 8]
    reader.undo(mark)
    assert hours(reader, noons("UTC")) == [12, 12]


def hourly():
    ts = pd.date_range("2020-02-20", "2020-03-30", freq="h", tz=NEW_YORK)
    mean = np.exp(2 + 1.5 * np.cos((ts.hour - 12) * np.pi / 12))
    return pd.DataFrame({"ts": ts, "y": np.random.default_rng(0).poisson(mean)})


def in_zone(rows, zone):
    return rows.assign(ts=rows["ts"].dt.tz_convert(zone))


def counts(rows):
    return ob.NegativeBinomialRegression(f"y ~ {DAILY}").update(rows)


@pytest.mark.parametrize(
    "fit",
    [
        lambda a, b: ob.from_bytes(counts(a).to_bytes()).update(in_zone(b, "UTC")),
        lambda a, b: ob.merge([counts(a), counts(in_zone(b, "US/Eastern"))]),
        lambda a, b: ob.merge([counts(a.assign(ts=offsets_only(a["ts"]))), counts(b)]),
        lambda a, b: on_dask.update(counts(a), dd.from_pandas(in_zone(b, "UTC"), 2)),
        lambda a, b: on_dask.update(counts([]), dd.from_pandas(pd.concat([a, b]), 3)),
    ],
)
def test_the_zone_is_saved_merged_and_sent_to_partitions(fit):
    rows = hourly()
    forecasts = fit(rows[:300], rows[300:]).predict(in_zone(rows, "Asia/Tokyo"))
    np.testing.assert_allclose(forecasts, counts(rows).predict(rows), rtol=0.03)


def test_periods_on_different_clocks_are_not_merged():
    with pytest.raises(ob.DataError, match=r"America/New_York in .*, but Asia/Tokyo in"):
        ob.merge([counts(hourly()), counts(in_zone(hourly(), "Asia/Tokyo"))])


def test_river_rows_are_converted():
    local, mixed = (NegativeBinomialRegressor(DAILY) for _ in range(2))
    for place, (ts, y) in enumerate(hourly()[:200].itertuples(index=False)):
        local.learn_one({"ts": ts}, y)
        mixed.learn_one({"ts": ts.tz_convert("UTC") if place % 2 else ts}, y)
    assert mixed.predict_one({"ts": ts.tz_convert("UTC")}) == local.predict_one({"ts": ts})
