"""Each row's longitude and latitude, from degrees or from another coordinate system."""

import numpy as np
import pandas as pd
from pyproj import CRS, Transformer
from pyproj.exceptions import CRSError

from ...errors import InputError
from ...io.wording import counted
from .columns import Columns, require_mostly_readable
from .formats import PROJECTED
from .hemispheres import signed

_ROLES = "lon", "lat"
_BEYOND_AREA = 10  # degrees: people stretch a UTM zone over its neighbours
_MOST_KM = 20_000  # from the origin of any map
_ROWS_COUNTED, _FIXES_TO_A_PLACE = 20_000, 10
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
    by_hand, spare_crs = bool(columns.named.keys() & set(_ROLES)), None
    if crs and crs.is_projected and in_degrees and not by_hand:
        crs, spare_crs = None, crs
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
    blank = lon_blank | lat_blank
    if not by_hand:
        _require_moving(columns, lon, lat)
    if not (crs and crs.is_projected):
        lon, lat = signed(columns, "lon", lon), signed(columns, "lat", lat)
    if crs:
        lon, lat = _transformed(columns, lon, lat, crs, [columns.taken[role] for role in _ROLES])
    else:
        _require_degrees(lon, lat, columns.taken)
    positions = pd.DataFrame({"lon": lon, "lat": lat, "blank": blank})
    return _completed(columns, positions, spare_crs) if spare_crs else positions


def _completed(columns: Columns, positions: pd.DataFrame, crs: CRS) -> pd.DataFrame:
    """Rows without degrees take their place from the projected coordinates."""
    degrees = f"'{columns.taken['lon']}' and '{columns.taken['lat']}'"
    grid = Columns(columns.table[positions["blank"]], {})
    x, y = (grid.values(role, PROJECTED[role]) for role in _ROLES)
    if not (placed := (x + y).notna()).any():
        columns.notes.append(f"--crs is not used, since {degrees} are degrees.")
        return positions
    names = [grid.taken[role] for role in _ROLES]
    lon, lat = _transformed(grid, x, y, crs, names)
    columns.notes.append(
        f"'{names[0]}' and '{names[1]}' are used where {degrees} are blank: {counted(placed.sum(), 'row')}."
    )
    positions.update(pd.DataFrame({"lon": lon, "lat": lat, "blank": False})[placed])
    return positions


def _require_moving(columns: Columns, lon: pd.Series, lat: pd.Series) -> None:
    """A column called lon may be the place of capture, beside the fixes under another name."""
    places = (lon.head(_ROWS_COUNTED) + 1j * lat.head(_ROWS_COUNTED)).dropna()
    if not 0 < _FIXES_TO_A_PLACE * (count := places.nunique()) <= len(places):
        return
    top = columns.table.loc[places.index]
    east, north = (
        [
            name
            for name in columns.unused(name=pattern, holding=r"[-+−]?[\d.,]+")
            if top[columns.unique(name)].nunique() > 2 * count
        ]
        for pattern in (r"lon|lng|east|\bx\b", r"lat|north|\by\b")
    )
    if east and north:
        raise InputError(
            f"'{columns.taken['lon']}' and '{columns.taken['lat']}' hold only {counted(count, 'place')}, while "
            f"'{east[0]}' and '{north[0]}' vary. Name the fixes' columns with --column lon=NAME --column lat=NAME."
        )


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


def _transformed(
    columns: Columns, x: pd.Series, y: pd.Series, crs: CRS, names: list[str]
) -> tuple[pd.Series, pd.Series]:
    placed = x.notna() & y.notna() & ((x != 0) | (y != 0))  # 0, 0 is a failed fix in any system
    zone = (crs.utm_zone or "")[:-1]
    for column in columns.called(("zone", "utm zone")) if zone else ():
        zones = columns.table.loc[placed, columns.unique(column)].str.extract(r"^(\d+)")[0].dropna().astype(int)
        if len(others := zones[zones != int(zone)]):
            raise InputError(
                f"'{column}' is {others.iloc[0]} in row {others.index[0]}, but --crs is {crs.name}. "
                "One coordinate system must hold for every row."
            )
    lon, lat, astray = _degrees(x, y, crs)
    if crs.is_projected and _first_off_the_globe(x, y) is None:
        astray[:] = True  # degrees, taken for metres
    if placed.any() and astray[placed].mean() > 0.5:
        row = (placed & astray).idxmax()
        raise InputError(
            f"most positions lie outside the area of {crs.name}, such as {x[row]:.10g}, {y[row]:.10g} in row {row}. "
            f"Check --crs, and that '{names[0]}' runs east and '{names[1]}' north."
        )
    near_origin = placed.any() and (np.maximum(x.abs(), y.abs())[placed] < _MOST_KM).all()
    if near_origin and crs.area_of_use and crs.is_projected and not _degrees(1000 * x, 1000 * y, crs)[2][placed].all():
        row = placed.idxmax()
        raise InputError(
            f"the positions seem to be in kilometres, such as {x[row]:.10g}, {y[row]:.10g} in row {row}, but the unit "
            f"of {crs.name} is the {crs.axis_info[0].unit_name}. Convert them, or give --crs as a PROJ string that "
            "states their unit, such as +units=km."
        )
    return x.mask(placed, lon), y.mask(placed, lat)


def _degrees(x: pd.Series, y: pd.Series, crs: CRS) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Longitude, latitude, and whether that is far outside the system's area."""
    lon, lat = Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform(x.to_numpy(), y.to_numpy())
    astray = ~np.isfinite(lon)
    if area := crs.area_of_use:
        width = (area.east - area.west) % 360 or 360
        astray |= (np.where(astray, 0, lon) - area.west + _BEYOND_AREA) % 360 > width + 2 * _BEYOND_AREA
        astray |= (lat < area.south - _BEYOND_AREA) | (lat > area.north + _BEYOND_AREA)
    return lon, lat, astray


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
