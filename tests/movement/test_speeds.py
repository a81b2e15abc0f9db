import numpy as np
import pandas as pd
import pytest

from study.movement.fit.speeds import impossible_legs, top_speeds

KM_A_DEGREE = 111.3195  # along the equator


def path(speeds, name="a", step="6h", start=170):
    """Eastward along the equator, across the dateline, at these km/h."""
    km = np.append(0, np.cumsum(speeds)) * (pd.Timedelta(step) / pd.Timedelta("1h"))
    dates = pd.date_range("2020", periods=len(km), freq=step)
    lon = (start + km / KM_A_DEGREE + 180) % 360 - 180
    return pd.DataFrame({"id": name, "date": dates, "lon": lon, "lat": 0.0, "segment": 1})


def swim(steps=200, top=6, seed=0):
    return np.random.default_rng(seed).uniform(0, top, steps)


def test_top_speeds_are_true_and_leap_neither_gaps_nor_animals():
    gapped = pd.concat([path([1, 3], "007"), path([2], "007", start=0).assign(segment=2)])
    table = top_speeds(pd.concat([gapped, path([4, 1, 500, 2], "b")]))
    assert table["id"].tolist() == ["007", "b"]
    np.testing.assert_allclose(table["top_speed_kmh"], [3, 500], rtol=1e-5)
    assert table["top_speed_date"].astype(str).tolist() == ["2020-01-01 06:00:00", "2020-01-01 12:00:00"]


def test_a_ships_leg_is_named_once_with_its_dates_though_it_pauses():
    carried = path([*swim(), *[20] * 6, 3, *[20] * 5, *swim(10)], "carried")
    (note,) = impossible_legs(pd.concat([path(swim(seed=1)), carried]))
    assert note.startswith("carried covers 1,320 km at 20 km/h from 2020-02-20 00:00 to 2020-02-23 00:00 UTC")
    assert "--deployments" in note


CARRIED = {
    "a flight in one step": (1, [path([*swim(), 400, *swim()])]),
    "a drive home": (1, [path([*swim(top=2), 60, 80, 0, 50, *swim(top=0.1)], step="10min")]),
    "a third of the track": (1, [path([*[22] * 100, *swim()])]),
    "there and back": (2, [path([*[20] * 8, *swim(), *[-20] * 8])]),
    "two of three tags": (2, [path([*[20] * 8, *swim()], "a"), path([*[20] * 8, *swim()], "b"), path(swim(), "c")]),
    "a bird on a plane": (1, [path([*([*swim(30), 40, 45] * 6), *swim(30), 600, 700], step="1h")]),
}
ORDINARY = {
    "a migration ten times as fast as the rest": [path([*swim(top=1), *[9] * 60])],
    "a wild fix": [path([*swim(), 40, -40, *swim()])],
    "a dash": [path([*swim(top=2), 30, 35, *swim(top=2)], step="5min")],
    "a fast swimmer's best day": [path([*swim(top=11), *[15] * 4])],
    "a bird's flights": [path([*swim(30), 40, 55, 45] * 6, step="1h")],
    "a flock's migration": [path([*swim(), *[50 + n] * 8, *swim()], str(n)) for n in range(3)],
    "an albatross at sea": [path([*swim(25), *swim(300, 40) + 15])],
    "a single step": [path([100])],
    "a single location": [path([])],
}


@pytest.mark.parametrize("case", CARRIED)
def test_a_carried_tag_is_pointed_out(case):
    count, paths = CARRIED[case]
    assert len(impossible_legs(pd.concat(paths))) == count


@pytest.mark.parametrize("case", ORDINARY)
def test_ordinary_travel_gets_no_note(case):
    assert impossible_legs(pd.concat(ORDINARY[case])) == []


def test_only_the_longest_legs_are_listed():
    notes = impossible_legs(pd.concat(path([*swim(), *[30] * (n if n < 8 else 0)], str(n)) for n in range(20)))
    assert [note[0] for note in notes[:-1]] == list("76543")
    assert notes[-1] == "The tracks have 2 more such legs."
