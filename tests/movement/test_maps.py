from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex

from study.analysis.figures.style import BLUE, GREEN, VERMILION
from study.movement.data.projection import EARTH, Projection, nearest_turn
from study.movement.report.colours import state_colours, state_legend
from study.movement.report.land import land_share
from study.movement.report.maps import maps
from study.movement.report.view import MapView

ALONG = np.linspace(0, 1, 60)
PATHS = {
    "dateline": (nearest_turn(178 + 4 * ALONG), -17 + ALONG),
    "migration": (-64 - 17 * ALONG, -66 + 64 * ALONG),
    "past the pole": (nearest_turn(250 * ALONG), 84 + 5.9 * np.sin(3 * ALONG)),
    "round Antarctica": (nearest_turn(360 * ALONG), -62 + 4 * np.sin(15 * ALONG)),
    "a field": (10 + 0.001 * ALONG, 50 + 0.001 * np.sin(6 * ALONG)),
}


def fit_of(*names):
    tracks = (pd.DataFrame({"id": name, "lon": PATHS[name][0], "lat": PATHS[name][1], "p2": ALONG}) for name in names)
    states = pd.concat(tracks, ignore_index=True).eval("p1 = 1 - p2").assign(segment=1)
    for end, shift in (("lower", -0.02), ("upper", 0.02)):
        states[[f"lon_{end}", f"lat_{end}"]] = states[["lon", "lat"]] + shift
    return SimpleNamespace(states=states, fixes=states, projection=Projection.suiting(states))


def drawn(name):
    axes = maps(fit_of(name), {name: [name]}, "Map").axes[0]
    return axes, MapView.around(*PATHS[name], (np.ptp(axes.get_xlim()), np.ptp(axes.get_ylim())))


@pytest.mark.parametrize("path", PATHS)
def test_labels_stand_where_they_say_and_the_scale_bar_is_true(path):
    axes, view = drawn(path)
    labels = {text.get_text(): complex(*text.get_position()) for text in axes.texts}
    kinds = []
    for label, place in labels.items():
        number, sign, hemisphere = label.partition("°")
        if hemisphere:
            kinds.append(int(hemisphere in "NS"))
            said = float(number) * (-1 if hemisphere in "SW" else 1)
            assert nearest_turn(view.to_lonlat(np.array(place))[kinds[-1]] - said) == pytest.approx(0, abs=1e-6)
        elif not sign:
            length, unit = label.replace(",", "").split()
    assert min(np.bincount(kinds)) >= 2
    (lon, lat), on_map = PATHS[path], view(*PATHS[path])
    assert view.shows(on_map).all()
    metres_an_inch = EARTH.inv(lon[:-1], lat[:-1], lon[1:], lat[1:])[2] / abs(np.diff(on_map))
    metres = float(length) * {"km": 1000, "m": 1}[unit]
    np.testing.assert_allclose(np.ptp(axes.lines[0].get_xdata()) * metres_an_inch, metres, rtol=0.03)


def test_north_is_up_along_a_migration():
    view = MapView.around(*PATHS["migration"], (8, 6))
    lon, lat = view.to_lonlat(np.array([0, 0.01j]))
    assert EARTH.inv(lon[0], lat[0], lon[1], lat[1])[0] == pytest.approx(0, abs=3)


@pytest.mark.parametrize(
    ("lon", "lat", "across", "is_land"),
    [
        pytest.param(150.228, -36.256, 0.2, True, id="Montague Island"),
        pytest.param(150.21, -36.256, 0.2, False, id="the sea beside it"),
        pytest.param(180, 67, 10, True, id="Chukotka at the dateline"),
        pytest.param(-179.9, 71.2, 3, True, id="Wrangel Island"),
        pytest.param(-87, 47.5, 10, False, id="Lake Superior"),
        pytest.param(0, -90, 40, True, id="the South Pole"),
        pytest.param(0, 90, 40, False, id="the North Pole"),
        pytest.param(10, 50, 0.0001, True, id="a field"),
    ],
)
def test_land_and_water_are_where_they_should_be(lon, lat, across, is_land):
    ends = EARTH.fwd([lon] * 2, [lat] * 2, [0, 180], [55_000 * across] * 2)[:2]
    view = MapView.around(*np.array(ends), (3, 3))
    grid = view.grid(67)
    share = land_share(*view.to_lonlat(grid), abs(view.inch) / 67)
    assert ((share[99:102, 99:102] > 0.5) == is_land).all()
    assert abs(grid[100, 100] - view(lon, lat)) < 0.01


def test_an_ellipse_reaches_the_limits_of_its_location():
    axes, view = drawn("dateline")
    ellipses = axes.patches[-1]
    lon, lat = (each[30] for each in PATHS["dateline"])
    for reach, inside in ((0.019, True), (0.03, False)):
        place = view(lon, lat + reach)
        assert ellipses.get_path().contains_point((place.real, place.imag)) == inside


def test_animals_on_one_map_differ_in_colour_and_number_wherever_they_are():
    figure = maps(fit_of(*PATHS), {"": list(PATHS)}, "All")
    (legend,) = figure.legends
    assert [text.get_text() for text in legend.texts] == [f"{n}: {name}" for n, name in enumerate(PATHS, 1)]
    rings = {text.get_text(): text.get_bbox_patch() for text in figure.axes[0].texts if text.get_bbox_patch()}
    colours = [to_hex(rings[str(number)].get_edgecolor()) for number in range(1, 6)]
    assert colours == [line.get_color() for line in legend.legend_handles]
    assert len(set(colours)) == 5


def test_an_even_chance_of_transit_and_rest_is_not_coloured_as_search():
    states = pd.DataFrame([*np.eye(3), [0.5, 0, 0.5]], columns=["p1", "p2", "p3"])
    legend = state_legend(states)
    colours = [to_hex(colour) for colour in state_colours(states)]
    assert colours == [BLUE, VERMILION, GREEN, legend["state uncertain"].get_color()]
    assert set(legend) - set(state_legend(states[["p1", "p2"]])) == {"resting (state 3)"}
