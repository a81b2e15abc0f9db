import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan

from study import InputError, Model
from study.engines import terms


def centre(shape=()):
    return numpyro.sample("centre", dist.Normal().expand(shape))


def observe(location, y):
    numpyro.sample("y", dist.Normal(location), obs=y)


def subsampled(y):
    location = centre()
    with numpyro.plate("rows", len(y), subsample_size=2) as rows:
        observe(location, y[rows])


def nested_scans(y):
    def inner(before, _):
        return numpyro.sample("x", dist.Normal(before)), None

    observe(scan(lambda before, _: scan(inner, before, None, length=2), 0.0, None, length=3)[0], y)


def test_a_density_that_is_not_numpyros_stops_the_run(monkeypatch):
    monkeypatch.setitem(terms._SMOOTH, dist.Poisson, lambda distribution, count: -distribution.rate)
    with pytest.raises(InputError, match="but NumPyro's is"):
        Model(lambda y: numpyro.sample("y", dist.Poisson(jnp.exp(centre())), obs=y)).vet({"y": np.arange(3)}, [])


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (Model(lambda obs=None: observe(centre(), obs)), "observes no data.*'obs' gets nothing.*: y"),
        (Model(lambda *, y=None: observe(centre(), y)), "observes no data"),
        (Model(lambda y: observe(centre((3,)), y)), r"shape \(5,\).*shape \(3,\)"),
        (Model(lambda y: observe(centre((5, 1)), y)), r"shape \(5,\).*shape \(5, 1\)"),
        (Model(lambda y: observe(numpyro.sample("n", dist.Poisson(3)), y)), "'n' is discrete.*no fixed list of values"),
        (Model(subsampled), "plate 'rows' takes a subsample"),
        (Model(nested_scans), "'x' is in a scan or cond inside a scan"),
        (Model(lambda y: observe(centre(), y), integrate=["center"]), "Did you mean 'centre'"),
        (Model(lambda y: observe(centre(), y), medians="center"), "Did you mean 'centre'"),
    ],
)
def test_a_mistaken_model_is_refused(method, message):
    with pytest.raises(InputError, match=message):
        method.outline({"y": np.zeros(5)})


@pytest.mark.parametrize("in_scan", [False, True])
def test_groups_numbered_from_one_are_refused(in_scan):
    def grouped(group, y):
        means = numpyro.sample("means", dist.Normal().expand([3]))

        def observe(_, row):
            return None, numpyro.sample("y", dist.Normal(means[row[0]]), obs=row[1])

        scan(observe, None, (group, y)) if in_scan else observe(None, (group, y))

    group = np.array([1, 2, 3, 3])
    with pytest.raises(InputError, match="'group' runs up to 3 with no 0"):
        Model(grouped).vet({"group": group, "y": np.zeros(4)}, [])
    assert Model(grouped).vet({"group": np.array([1, 2, 2, 1]), "y": np.full(4, 3)}, []) is None
