import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

from study import InputError, Model


def centre(shape=()):
    return numpyro.sample("centre", dist.Normal().expand(shape))


def observe(location, y):
    numpyro.sample("y", dist.Normal(location), obs=y)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (Model(lambda obs=None: observe(centre(), obs)), "observes no data.*'obs' gets nothing.*: y"),
        (Model(lambda *, y=None: observe(centre(), y)), "observes no data"),
        (Model(lambda y: observe(centre((3,)), y)), r"shape \(5,\).*shape \(3,\)"),
        (Model(lambda y: observe(centre((5, 1)), y)), r"shape \(5,\).*shape \(5, 1\)"),
        (Model(lambda y: observe(centre() + numpyro.param("shift", 0.0), y)), "'shift' is a numpyro.param"),
        (Model(lambda y: observe(numpyro.sample("z", dist.Bernoulli(0.5)), y)), "'z' is discrete"),
        (Model(lambda y: observe(centre(), y), medians="center"), "Did you mean 'centre'"),
    ],
)
def test_a_mistaken_model_is_refused(method, message):
    with pytest.raises(InputError, match=message):
        method.outline({"y": np.zeros(5)})
