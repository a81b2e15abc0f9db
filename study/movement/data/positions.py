"""Each row's longitude and latitude, from degrees or from another coordinate system."""

import numpy as np
import pandas as pd
from pyproj import CRS, Transformer
from pyproj.exceptions import CRSError

from ...errors import InputError
from .columns import Columns, require_mostly_readable
from .formats import PROJECTED

_ROLES = "lon", "lat"
_BEYOND_AREA = 10  # degrees: people stretch a UTM zone over its neighbours
_CRS_ADVICE = "Give the code of their coordinate system as --crs EPSG:CODE"


def coordinate_system(name: str | None) -> CRS | None:
    if name is None:
        return None
    try:
        crs = CRS.from_user_input(name)
    except CRSError:
        raise InputError(f"--crs '{name}' is not a known coordinate system. Write it as EPSG:CODE.") from None
    if not (crs.is_projected or crs.is_geographic):
        raise InputError(f"--crs '{name}' is {crs.name}, which does not give places on a map.")
    return crs


def read_positions(columns: Columns, crs: CRS | None) -> pd.DataFrame:
    """`lon` and `lat` in WGS 84, and `blank` where the row has none."""
    lon, lat = (columns.values(role) for role in _ROLES)
    in_degrees = columns.taken.keys() >= set(_ROLES) and _first_off_the_globe(lon, lat) is None
    if crs and crs.is_projected and in_degrees and not columns.named.keys() & set(_ROLES):
        columns.notes.append(
            f"--crs is not used, since '{columns.taken['lon']}' and '{columns.taken['lat']}' are degrees."
        )
        crs = None
    elif crs and not columns.taken.keys() & set(_ROLES):
        lon, lat = (columns.values(role, PROJECTED[role]) for role in _ROLES)
    if missing := [role for role in _ROLES if role not in columns.taken]:
        _require_no_grid(columns)
        if unnamed := [role for role in missing if not columns.has_header(role)]:
            columns.refuse_missing(*unnamed)
        return pd.DataFrame({"lon": lon, "lat": lat, "blank": True})
    lon_blank, lat_blank = (
        require_mostly_readable(columns, role, columns.table[columns.taken[role]], values)
        for role, values in zip(_ROLES, (lon, lat), strict=True)
    )
    if crs:
        lon, lat = _transformed(columns, lon, lat, crs)
    else:
        _require_degrees(lon, lat, columns.taken)
    return pd.DataFrame({"lon": lon, "lat": lat, "blank": lon_blank | lat_blank})


def _require_no_grid(columns: Columns) -> None:
    east, north = (columns.called(sum(PROJECTED[role], ())) for role in _ROLES)
    if east and north:
        raise InputError(
            f"the positions seem to be in '{east[0]}' and '{north[0]}'. {_CRS_ADVICE}; longitude and latitude have "
            "the code 4326."
        )


def _first_off_the_globe(lon: pd.Series, lat: pd.Series) -> int | None:
    """Its row, if most positions are not degrees. A code for a failed fix, such as 200, 200, counts once."""
    placed = lon.notna() & lat.notna() & (lon != 0)
    outside = placed & ((lon.abs() > 360) | (lat.abs() > 90))
    return outside.idxmax() if (lon + lat)[outside].nunique() > (placed & ~outside).sum() else None


def _transformed(columns: Columns, x: pd.Series, y: pd.Series, crs: CRS) -> tuple[pd.Series, pd.Series]:
    placed = x.notna() & y.notna() & ((x != 0) | (y != 0))  # 0, 0 is a failed fix in any system
    zone = (crs.utm_zone or "")[:-1]
    for column in columns.called(("zone", "utm zone")) if zone else ():
        zones = columns.table.loc[placed, columns.unique(column)].str.extract(r"^(\d+)")[0].dropna().astype(int)
        if len(others := zones[zones != int(zone)]):
            raise InputError(
                f"'{column}' is {others.iloc[0]} in row {others.index[0]}, but --crs is {crs.name}. "
                "One coordinate system must hold for every row."
            )
    lon, lat = Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform(x.to_numpy(), y.to_numpy())
    astray = ~np.isfinite(lon)
    if area := crs.area_of_use:
        width = (area.east - area.west) % 360 or 360
        astray |= (np.where(astray, 0, lon) - area.west + _BEYOND_AREA) % 360 > width + 2 * _BEYOND_AREA
        astray |= (lat < area.south - _BEYOND_AREA) | (lat > area.north + _BEYOND_AREA)
    if crs.is_projected and _first_off_the_globe(x, y) is None:
        astray[:] = True  # degrees, taken for metres
    if placed.any() and astray[placed].mean() > 0.5:
        row = (placed & astray).idxmax()
        raise InputError(
            f"most positions lie outside the area of {crs.name}, such as {x[row]:.10g}, {y[row]:.10g} in row {row}. "
            f"Check --crs, and that '{columns.taken['lon']}' runs east and '{columns.taken['lat']}' north."
        )
    return x.mask(placed, lon), y.mask(placed, lat)


def _require_degrees(lon: pd.Series, lat: pd.Series, columns: dict[str, str]) -> None:
    placed = lon.notna() & lat.notna()
    lon, lat = lon[placed], lat[placed]
    past_pole = lat[lat.abs().between(90, 360, inclusive="right")]
    # A typing error or a code such as 99 gives one such value; swapped columns give many.
    if (past_pole.nunique() >= 3 or len(past_pole) > len(lat) / 2) and (lon[past_pole.index].abs() <= 90).all():
        raise InputError(
            f"longitude and latitude look swapped: '{columns['lat']}' is beyond 90° in {len(past_pole):,} rows, "
            f"such as {past_pole.iloc[0]:g} in row {past_pole.index[0]}. Correct those rows or, if the whole "
            f"columns are swapped, give --column lon={columns['lat']!r} --column lat={columns['lon']!r}."
        )
    if (row := _first_off_the_globe(lon, lat)) is not None:
        raise InputError(
            f"most positions are not degrees, such as {lon[row]:.10g}, {lat[row]:.10g} in row {row}. {_CRS_ADVICE}."
        )
