"""Release 0.1.0 wrote plain.zarr from this study, and extended.csv after extending it as the test does."""

from study import Estimate, Study


def simulate(rng, size=4, centre=0.0, site="north"):
    return {"y": rng.integers(-50, 50, size) / 8 + centre + (site == "south")}, {"centre": centre}


def means(y, rng):
    assert y[0] < 5
    return {"centre": Estimate(y.mean(), 0.5), "drawn": rng.choice(y, 2)}


STUDY = Study(simulate, {"means": means, "first": lambda y: {"centre": y[0]}})
