import json

import numpy as np
import pandas as pd
import pytest

from study.movement.fit.geojson import write_geojson


@pytest.fixture
def written(tmp_path):
    def features(lon, lat, **columns):
        dates = pd.date_range("2020", periods=len(lon), freq="D")
        states = {"id": "a", "date": dates, "lon": lon, "lat": lat, "state": 1.25, "segment": 1, "x": 0.0} | columns
        write_geojson(pd.DataFrame(states).astype({"lon": float, "lat": float}), tmp_path / "tracks.geojson")
        collection = json.loads((tmp_path / "tracks.geojson").read_text(encoding="utf-8"))
        assert collection["type"] == "FeatureCollection"
        return collection["features"]

    return features


def test_points_carry_their_states_and_ids_stay_text(written):
    ids = ["007", "007", 'é"\n\\']
    line, *points = written([1, 2, 3], [4, 5, 6], id=ids, p1=0.75, p2=0.25)
    assert line["properties"] == {"id": "007", "start": "2020-01-01T00:00:00Z", "end": "2020-01-02T00:00:00Z"}
    assert [point["properties"]["id"] for point in points] == ids
    assert points[1] == {
        "type": "Feature",
        "geometry": {"type": "Point", "coordinates": [2, 5]},
        "properties": {
            "id": "007",
            "date": "2020-01-02T00:00:00Z",
            "state": 1.25,
            "segment": 1,
            "p1": 0.75,
            "p2": 0.25,
        },
    }


@pytest.mark.parametrize("lon", [[179, -177, 179], [179, 183, 179], [-181, -177, -181]])
def test_a_path_is_cut_where_it_crosses_the_dateline(written, lon):
    line, *points = written(lon, [0, 4, 8])
    parts = [[[179, 0], [180, 1]], [[-180, 1], [-177, 4], [-180, 7]], [[180, 7], [179, 8]]]
    assert line["geometry"] == {"type": "MultiLineString", "coordinates": parts}
    assert [point["geometry"]["coordinates"][0] for point in points] == [179, -177, 179]


@pytest.mark.parametrize("lon", [[179, 180, 179], [179, 179.9999999, -180], [180, 180, -179]])
def test_a_path_that_touches_the_dateline_keeps_its_length(written, lon):
    lines = written(lon, [0, 0, 0])[0]["geometry"]["coordinates"]
    lengths = [abs(np.diff(line, axis=0)).sum() for line in lines]
    assert min(lengths) > 0
    assert sum(lengths) == pytest.approx(abs(np.diff(np.unwrap(lon, period=360))).sum())


def test_greenwich_is_no_cut_but_a_gap_is(written):
    line = written([359, 1, 5, 6], [0, 0, 0, 0], segment=[1, 1, 2, 2])[0]
    assert line["geometry"]["coordinates"] == [[[-1, 0], [1, 0]], [[5, 0], [6, 0]]]


def test_every_location_of_a_long_track_is_written(written):
    lon = np.linspace(0, 1, 9000).round(6)
    assert [point["geometry"]["coordinates"][0] for point in written(lon, lon)[1:]] == lon.tolist()
