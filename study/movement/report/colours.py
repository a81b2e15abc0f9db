"""The colours of behavioural states, and of animals."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex, to_rgb, to_rgba_array
from matplotlib.lines import Line2D

from ...analysis.figures.style import BLUE, COLOURS, GREEN, VERMILION, swatch
from ..tables import STATE_NAMES

_STATES = dict(zip(STATE_NAMES, (BLUE, VERMILION, GREEN), strict=True))
_UNCERTAIN = "#c2c2c2"  # a grey, since any hue would blend with one state's colour into another's


def state_chances(states: pd.DataFrame) -> np.ndarray:
    """(location, state) posterior probabilities."""
    return states.filter([f"p{number + 1}" for number in range(len(_STATES))]).to_numpy(float)


def state_colours(states: pd.DataFrame) -> np.ndarray:
    """The colour of each location's likeliest state, which fades as the next likeliest draws level with it."""
    chances = state_chances(states)
    lead = np.diff(np.sort(chances)[:, -2:])
    return lead * to_rgba_array([*_STATES.values()])[chances.argmax(axis=1), :3] + (1 - lead) * to_rgb(_UNCERTAIN)


def state_legend(states: pd.DataFrame) -> dict[str, Line2D]:
    named = list(_STATES.items())[: state_chances(states).shape[1]]
    colours = {f"{name} (state {number})": colour for number, (name, colour) in enumerate(named, 1)}
    return {label: swatch(colour, "o", "") for label, colour in (colours | {"state uncertain": _UNCERTAIN}).items()}


def animal_colours(count: int) -> list[str]:
    """Colours that colour-blind readers can tell apart, while those last. After twenty they repeat."""
    many = [*colormaps["tab10"](range(10)), *colormaps["tab20b"]([0, 4, 8, 12, 16, 2, 6, 10, 14, 19])]
    palette = COLOURS if count <= len(COLOURS) else [to_hex(colour) for colour in many]
    return [palette[number % len(palette)] for number in range(count)]
