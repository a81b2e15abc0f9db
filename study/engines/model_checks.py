"""Mistakes in a NumPyro model that an engine would fit without complaint, or report far from their cause."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpyro import handlers

from ..errors import InputError


class CheckedSites(handlers.Messenger):
    """Raises inside the model, so that the error points at the user's line."""

    def process_message(self, site: dict[str, Any]) -> None:
        if site["type"] == "param":
            raise InputError(
                f"'{site['name']}' is a numpyro.param, which no engine fits. Make it a sample site: "
                "the ml engine ignores its prior"
            )
        if site["type"] == "sample" and site["is_observed"]:
            _check_shapes(site["name"], np.shape(site["value"]), site["fn"].shape())


def _check_shapes(name: str, observed: tuple[int, ...], expected: tuple[int, ...]) -> None:
    try:
        # A column against a row broadcasts to a square, in which every value is counted many times.
        is_sound = np.broadcast_shapes(observed, expected) in (observed, expected)
    except ValueError:
        is_sound = False
    if not is_sound:
        raise InputError(f"site '{name}' observes data of shape {observed}, but its distribution has shape {expected}")


def require_observations(trace: Mapping[str, Any], unfilled: Iterable[str], entries: Iterable[str]) -> None:
    if not any(site["type"] == "sample" and site["is_observed"] for site in trace.values()):
        hint = "".join(f" Its argument '{name}' gets nothing." for name in unfilled)
        raise InputError(
            f"the model observes no data, so its fit would be the prior.{hint} Give a site obs=, from an argument "
            f"(before any *) that is named after an entry of the data: {', '.join(entries)}"
        )
