"""`compare_fits`, for finished fits of either kind."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .errors import InputError
from .plans import preset_for

if TYPE_CHECKING:
    import pandas as pd


def compare_fits(*fits: Any) -> pd.DataFrame:
    """One row for each fit, best first. `attrs["verdict"]` says what follows, and `attrs["notes"]` what to beware of.

    fits: folders that `fit_counts` or `fit_tracks` wrote, or what it returned; or one dict of those, by name.
    """
    given = fits[0] if len(fits) == 1 and isinstance(fits[0], Mapping | list | tuple) else fits
    named = []
    for name, fit in given.items() if isinstance(given, Mapping) else enumerate(given, 1):
        is_folder = isinstance(fit, str | os.PathLike)
        if not is_folder and preset_for(fit) is None:
            raise InputError(f"Compare fits of counts or of tracks, or their folders; not a {type(fit).__name__}.")
        named.append((name if isinstance(name, str) else str(fit) if is_folder else f"fit {name}", fit))
    if len(named) < 2:
        raise InputError("Give two or more fits to compare.")
    places = [Path(fit).resolve() if isinstance(fit, str | os.PathLike) else id(fit) for _, fit in named]
    for (name, _), place in zip(named, places, strict=True):
        if places.count(place) > 1:
            raise InputError(f"{name} is given more than once. Give fits that differ.")
    kinds = {preset_for(fit): name for name, fit in named}
    if None in kinds and "counts" not in kinds:
        raise InputError(f"{kinds[None]} is not a folder that holds a finished fit.")
    if "movement" not in kinds:
        from .counts.fit.comparing import compare_counts

        return compare_counts(named)
    if "counts" in kinds:
        raise InputError(f"{kinds['movement']} is a fit of tracks and {kinds['counts']} one of counts. Give one kind.")
    from .movement.fit.comparing import compare_tracks

    return compare_tracks(named)
