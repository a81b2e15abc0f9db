"""Student t errors of the Argos location classes (Jonsen 2016, Table 1). The shares are those of the R package bsam."""

from typing import NamedTuple


class ArgosClass(NamedTuple):
    """Scales in km and degrees of freedom, eastward (x) and northward (y), and the class's share of fixes."""

    scale_x: float
    scale_y: float
    df_x: float
    df_y: float
    share: float


ARGOS = {
    "3": ArgosClass(0.29, 0.12, 3.07, 2.08, 0.03),
    "2": ArgosClass(0.31, 0.26, 1.22, 6.31, 0.04),
    "1": ArgosClass(0.90, 0.46, 2.30, 3.90, 0.059),
    "0": ArgosClass(2.16, 1.61, 0.91, 1.01, 0.145),
    "A": ArgosClass(0.51, 0.51, 0.79, 1.06, 0.371),
    "B": ArgosClass(4.20, 3.04, 1.08, 1.33, 0.353),
}
USUAL_SHARES = tuple(each.share for each in ARGOS.values())
