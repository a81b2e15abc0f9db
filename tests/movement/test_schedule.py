from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from study import InputError
from study.io.durations import seconds_in
from study.movement.fit.schedule import schedule, usual_gap
from study.movement.reader import read_tracks


def track(hours, name="a", start="2016-03-11"):
    lon, lat = np.random.default_rng(0).normal(0, 0.05, (2, len(hours))).cumsum(1) + np.array([[70], [-60]])
    dates = pd.Timestamp(start) + pd.to_timedelta(hours, "h").round("s")
    return pd.DataFrame({"id": name, "date": dates, "lc": "A", "lon": lon, "lat": lat})


def planned(*tables, step="6h"):
    seconds = seconds_in(step, "--step")
    return schedule(read_tracks(tables), seconds, usual_gap(seconds))


@pytest.mark.parametrize("step", ["6h", "0.25d", "360 min", "6 Hours", timedelta(hours=6), np.timedelta64(6, "h")])
def test_spellings_of_a_step(step):
    assert seconds_in(step, "--step") == 21_600


@pytest.mark.parametrize(("step", "cause"), [(6, "no unit"), ("0h", "between"), ("-6h", "positive"), ("6km", "unit")])
def test_bad_steps(step, cause):
    with pytest.raises(InputError, match=cause):
        seconds_in(step, "--step")


def test_the_grid_is_exact_and_each_fix_keeps_its_time():
    plan = planned(track(np.sort(np.random.default_rng(1).uniform(0, 30, 200))), step="20min")
    dates = plan.locations["date"]
    assert (dates == dates.dt.floor("20min")).all() and (dates.diff()[1:] == pd.Timedelta("20min")).all()
    np.testing.assert_allclose((plan.data.fixes["date"] - dates[0]) / pd.Timedelta("20min"), plan.tracks.time)
    assert 0 <= plan.tracks.time[0] < 1 and len(dates) - 2 < plan.tracks.time[-1] <= len(dates) - 1


def test_the_grid_follows_a_tags_timetable():
    plan = planned(track(6 * np.arange(20), start="2016-03-11 02:00"))
    np.testing.assert_array_equal(plan.tracks.time, np.arange(20))


def test_a_long_gap_splits_a_track_and_a_stray_fix_is_listed():
    plan = planned(track(np.r_[0:100:2.5, 500, 1000:1100:2.5]))
    assert plan.locations["segment"].unique().tolist() == [1, 2] and len(plan.locations) < 40
    assert plan.data.left_out[["row", "reason"]].values.tolist() == [[41, "too few fixes between gaps of over 7d"]]


def test_hopeless_animals_are_named_and_the_others_kept():
    hours = np.arange(0, 100, 2.5)
    plan = planned(track(hours), track(hours[:5], "brief"), track(hours, "still").assign(lon=70, lat=-60))
    assert plan.locations["id"].unique().tolist() == ["a"] and len(plan.data.left_out) == 45
    assert plan.skipped["brief"].startswith("too short") and plan.skipped["still"].startswith("motionless")


@pytest.mark.parametrize(("step", "cause"), [("1min", "too short for these data"), ("30d", "a is too short")])
def test_an_absurd_step_is_refused_with_a_better_one(step, cause):
    with pytest.raises(InputError, match=f"{cause}.*--step 3h"):
        planned(track(np.arange(0, 100, 2.5)), step=step)
