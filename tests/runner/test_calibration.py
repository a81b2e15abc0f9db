import jax
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import study
from study import Model, Study


def simulate(key, centre=0.0):
    return {"y": centre + jax.random.normal(key, (10,))}, {"centre": centre}


def normal(y, *, noise=1.0):
    numpyro.sample("y", dist.Normal(numpyro.sample("centre", dist.Normal(0, 1)), noise), obs=y)


def with_unknown_noise(y):
    normal(y, noise=numpyro.sample("noise", dist.LogNormal(0, 0.5)))


@pytest.mark.slow
def test_calibration_passes_right_models_and_flags_a_wrong_one(toy, fitted_here):
    methods = {
        "right": Model(normal, "laplace"),
        "overconfident": Model(normal, "laplace", priors={"noise": 0.5}),
        "draws_its_own_data": Model(with_unknown_noise, "laplace"),
    }
    store = fitted_here(Study(simulate, methods), mode="calibration", replicates=300)
    ranks = store.estimates().groupby(["method", "quantity"], observed=True)["estimate"]
    uniform = ranks.apply(lambda rank: stats.kstest(rank, "uniform").pvalue) > 0.01
    assert uniform.to_dict() == {
        ("draws_its_own_data", "centre"): True,
        ("draws_its_own_data", "noise"): True,
        ("overconfident", "centre"): False,
        ("right", "centre"): True,
    }
    verdicts = study.table(store).set_index("method")["verdict"]
    assert (verdicts["right"], verdicts["overconfident"]) == ("pass", "fail")
    assert "tests the model" in store.attrs["calibration"]["right"]
    assert "site 'noise'" in store.attrs["calibration"]["draws_its_own_data"]
    replayed = study.replay(store, study=Study(simulate, methods), replicate=3, method="right")
    assert (replayed.data["y"] == replayed.posteriors["right"]["observed_data"]["y"].to_numpy()).all()
    assert replayed.truth["centre"] != 0
    assert ranks.mean().to_numpy() == pytest.approx(0.5, abs=0.06)
